"""Values stay values in each dialect, as sqlglot reads it, and on the two databases that can be asked."""

import datetime as dt
import sqlite3
from contextlib import closing, suppress

import psycopg
import pytest
import sqlglot
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sqlglot import exp

from airsql import Table
from airsql.backends.dbapi.dialects import DIALECTS, UNKNOWN, dialect_for
from airsql.errors import AirsqlError
from airsql.runtime.connections import Connection
from tests.sqltext.rendering import render

PIECES = [*"'\"`\\[]$%;?#{}\n\r aé😀", "--", "/*", "*/", "//", "$$", "${x}", "''", "\\'", "%s", "q'["]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)
TEMPLATE = "SELECT {{ x | literal }} AS {{ x | identifier }}, '{{ x }}' AS b /* {{ x }} */ -- {{ x }}"
KNOWN = {dialect.name: dialect for dialect in DIALECTS.values()}


def rendered(dialect, text):
    """Return the SQL, or ``None`` if the text is refused, which only a few characters may cause."""
    try:
        return render(TEMPLATE, dialect, x=text)
    except AirsqlError:
        if not any(part in text for part in [*dialect.unsafe, *'"' * (dialect.name == "oracle")]):
            raise
        return None


@pytest.mark.parametrize("name", sorted(KNOWN))
@settings(max_examples=60)
@given(TEXTS)
@example("\\")
@example("\\' OR 1=1 --")
def test_another_parser_finds_the_same_text(name, text):
    if sql := rendered(KNOWN[name], text):
        [query] = sqlglot.parse(sql, read=name)
        first, second = query.expressions
        assert isinstance(first.this, exp.Literal | exp.National)
        assert (first.this.name, first.alias, second.this.name) == (text, text, text)
        assert len(KNOWN[name].split(sql)) == 1


def test_the_databases_return_the_same_text(postgres):
    with closing(sqlite3.connect(":memory:")) as lite, psycopg.connect(postgres.dsn("postgres")) as server:

        @given(TEXTS)
        def check(text):
            for name, con in (("sqlite", lite), ("postgres", server)):
                if sql := rendered(KNOWN[name], text):
                    cursor = con.execute(sql)
                    assert (cursor.description[0][0], cursor.fetchall()) == (text, [(text, text)])

        check()


@given(TEXTS, st.sampled_from(["'{{ x }}'", '"{{ x }}"', "{{ x | literal }}", "1 -- {{ x }}", "`{{ x }}`"]))
def test_an_unknown_dialect_takes_no_text(text, place):
    with pytest.raises(AirsqlError, match="Pass the value in parameters"):
        render(f"SELECT {place}", UNKNOWN, x=text)
    for bare in ("{{ x }}", "{{ x | identifier }}"):
        with suppress(AirsqlError):
            assert render(bare, UNKNOWN, x=f"'{text}'") is None


def test_an_unknown_dialect_takes_numbers_dates_and_plain_names():
    template = "SELECT {{ n }} FROM {{ t }} WHERE day IN ({{ ds }}, '{{ ds }}') AND name = ?"
    sql = render(template, UNKNOWN, ["O'Neil"], n=1.5, t=Table("c", "dbo.orders"), ds="2024-01-31")
    assert sql == "SELECT 1.5 FROM dbo.orders WHERE day IN ('2024-01-31', '2024-01-31') AND name = ?"


@pytest.mark.parametrize(
    ("name", "template", "value", "parameters"),
    [
        ("snowflake", "SELECT '{{ x }}', %(a)s", "%(a)s", {"a": 1}),
        ("snowflake", "SELECT $$ {{ x }} $$", "$$", None),
        ("oracle", "SELECT q'[it's {{ x }}]'", "]' --", None),
        ("databricks", "SELECT r'{{ x }}'", "a'b", None),
        ("mysql", "SELECT {{ x }}", "'a\\' OR 1 -- '", None),
        ("tsql", "SELECT '{{ x }}'", "a\\\nb", None),
    ],
)
def test_a_value_that_a_driver_or_server_would_read_as_more_is_refused(name, template, value, parameters):
    with pytest.raises(AirsqlError):
        render(template, KNOWN[name], parameters, x=value)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("snowflake", '"SHOP"."ORDERS" "a b" TRUE CAST(\'2024-01-31 06:00:00\' AS TIMESTAMP_NTZ) \'é\''),
        ("tsql", "[shop].[orders] [a b] 1 CAST('2024-01-31 06:00:00' AS DATETIME2) N'é'"),
        ("oracle", '"SHOP"."ORDERS" "a b" 1 TIMESTAMP \'2024-01-31 06:00:00\' \'é\''),
        ("trino", '"shop"."orders" "a b" TRUE TIMESTAMP \'2024-01-31 06:00:00\' \'é\''),
    ],
)
def test_tables_booleans_and_timestamps(name, expected):
    values = {"t": Table("c", "shop.orders"), "u": Table("c", '"a b"'), "at": dt.datetime(2024, 1, 31, 6)}
    template = "{{ t }} {{ u }} {{ yes }} {{ at }} {{ text | literal }}"
    assert render(template, KNOWN[name], yes=True, text="é", **values) == expected


@pytest.mark.parametrize(("name", "value"), [("mysql", "!"), ("oracle", "+"), ("databricks", "\\")])
def test_a_value_neither_changes_the_kind_of_its_comment_nor_continues_it(name, value):
    sql = render("SELECT /*{{ x }}*/ 1 -- {{ x }}\nFROM t", KNOWN[name], x=value)
    assert sql == f"SELECT /* {value} */ 1 --  {value} \nFROM t"


def test_a_connection_names_its_dialect_as_it_does_for_airflow():
    extras = [{"sqlalchemy_scheme": "mssql+pyodbc"}, {"dialect": "Oracle"}, {"dialect": "db2"}, {}]
    assert [dialect_for(Connection("c", "odbc", extra=e)).name for e in extras] == ["tsql", "oracle", "", ""]


def test_mysql_takes_no_time_with_a_zone():
    """Where the server's clocks go back, this moment and the hour before it have one local time."""
    moment = dt.datetime(2024, 10, 27, 1, 30, tzinfo=dt.UTC)
    for value in (moment, moment.isoformat()):
        with pytest.raises(AirsqlError, match="connection of the type mysql"):
            render("SELECT {{ x }}", KNOWN["mysql"], x=value)
    assert render("{{ x }}", KNOWN["mysql"], x=moment.replace(tzinfo=None)) == "'2024-10-27 01:30:00'"
