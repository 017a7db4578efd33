"""Values arrive exactly or are refused by column, on a server whose own mode would cut them short."""

import datetime as dt
import random
from decimal import Decimal

import pandas as pd
import pytest

from airsql.errors import AirsqlError
from airsql.runtime.connections import Endpoint
from tests.backends.mysql.running import execute, first_poll, read, wait_for
from tests.replication.replicas import Replica
from tests.sqltext.rendering import render
from tests.write.desk import Desk

WIDE = "9" * 35 + "." + "1" * 30
TEXT = "\N{GRINNING FACE} \\N\t'\"\\\n\r "
EDGES = {
    "bigint unsigned": ("18446744073709551615", 2**64 - 1),
    "decimal(65,30)": (WIDE, Decimal(WIDE)),
    "time(6)": ("'-838:59:58.000001'", -dt.timedelta(hours=838, minutes=59, seconds=58, microseconds=1)),
    "tinyint(1)": ("1", True),
    "bit(64)": ("b'" + "1" * 64 + "'", 2**64 - 1),
    "bit(1)": ("1", True),
    "float": ("1.2345677614212036", 1.2345677614212036),
    "enum('2','1')": ("'1'", "1"),
    "set('a','b')": ("'a,b'", "a,b"),
    "json": ("'{\"a\": 1.10}'", '{"a": 1.10}'),
    "year": ("2155", 2155),
    "varchar(20)": (f"X'{TEXT.encode().hex()}'", TEXT),
    "varbinary(4)": ("X'00ff5c09'", b"\0\xff\\\t"),
    "timestamp(6)": ("'2024-03-31 01:30:00.000001'", dt.datetime(2024, 3, 31, 1, 30, 0, 1, dt.UTC)),
}


async def test_edge_values_survive_every_route(desk, maria, add_connection):
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(EDGES))
    maria.rows(f"CREATE TABLE src ({columns}); CREATE TABLE t LIKE src; INSERT INTO src () VALUES ()")
    maria.rows(f"INSERT INTO src VALUES ({', '.join(sql for sql, _ in EDGES.values())})")
    expected = [tuple(value for _, value in EDGES.values()), (None,) * len(EDGES)]
    elsewhere = Desk(maria)
    elsewhere.endpoint = Endpoint(add_connection(maria.connection), {})
    for on in (desk, elsewhere):
        await desk.write("SELECT * FROM src", "truncate", on=on)
        assert (await desk.merge("SELECT * FROM src", ["c0"], on=on)).facts["row_count"] == 0
        maria.rows("DROP TABLE IF EXISTS fresh")
        await desk.write("SELECT * FROM src", "append", desk.table("fresh"), on=on)
        for table in ("src", "t", "fresh"):
            assert await read(maria.conn_id, f"SELECT * FROM {table} ORDER BY c0 DESC") == expected


async def test_edge_values_survive_the_later_runs_of_a_replica(maria, add_connection):
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(EDGES))
    maria.rows(f"CREATE TABLE src (id int PRIMARY KEY, {columns}); INSERT INTO src (id) VALUES (1)")
    replica = Replica(maria, maria, add_connection(maria.connection), cursor="id", lookback=0)
    await replica.run()
    maria.rows(f"INSERT INTO src VALUES (2, {', '.join(sql for sql, _ in EDGES.values())})")
    await replica.run()
    expected = (2, *(value for _, value in EDGES.values()))
    assert await read(maria.conn_id, "SELECT * FROM copy WHERE id = 2") == [expected]


async def test_a_statement_and_a_sensor_get_floats_and_bits_exactly(maria):
    maria.rows("CREATE TABLE t (f float, b bit(8)); INSERT INTO t VALUES (0.1, 0), (16777216, 1)")
    assert await execute(maria.conn_id, "SELECT * FROM t ORDER BY f DESC") == [(16777216, 1), (0.1, 0)]
    assert await execute(maria.conn_id, "SELECT f FROM t ORDER BY f DESC LIMIT 1") == [(16777216,)]
    assert await wait_for(maria.conn_id, "SELECT MIN(b), MAX(f) FROM t", bool) == (0, 16777216)
    with pytest.raises(AirsqlError, match="misprint 'f'"):
        await execute(maria.conn_id, "DELETE FROM t RETURNING f")
    assert await execute(maria.conn_id, "DELETE FROM t; SELECT ROW_COUNT()") == [(2,)]


async def test_the_clock_is_the_servers_and_a_moment_stays_the_same(desk, maria):
    moment = dt.datetime(2024, 1, 1, 0, 0, 0, 1, dt.UTC)
    desk.create("at timestamp(6), made datetime DEFAULT NOW()")
    await desk.write(pd.DataFrame({"at": [moment]}), "append")
    template = "INSERT INTO t (at) VALUES ({{ moment }}), ({{ text }}); SELECT DISTINCT at FROM t"
    script = render(template, desk.dialect, moment=moment, text="2023-12-31T19:00:00.000001-05:00")
    assert await execute(maria.conn_id, script) == [(moment,)]
    assert await execute(maria.conn_id, "SET time_zone = '-03:00'; SELECT MAX(at) FROM t") == [(moment,)]
    assert await execute(maria.conn_id, "SET time_zone = 'SYSTEM'; SELECT MAX(at) FROM t") == [(moment,)]
    maria.rows("CREATE PROCEDURE west() SET time_zone = '-03:00'")
    assert await execute(maria.conn_id, "CALL west(); SELECT MAX(at) FROM t") == [(moment,)]
    with pytest.raises(AirsqlError, match="ambiguous"):
        await execute(maria.conn_id, "SET STATEMENT time_zone = '-03:00' FOR SELECT at FROM t")
    ahead = "ROUND(TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), made) / 30) / 2"
    assert desk.rows(f"at, {ahead}") == [(moment, Decimal("5.5"))] * 3


@pytest.mark.parametrize(
    ("type_", "value"),
    [("date", "'0000-00-00'"), ("datetime", "'2024-00-10'"), ("date", "'0000-01-01'"), ("tinyint(1)", "2")],
)
async def test_a_value_that_arrow_lacks_is_refused_by_column(maria, type_, value):
    maria.rows(f"CREATE TABLE t (odd {type_}); INSERT INTO t VALUES ({value})")
    with pytest.raises(AirsqlError, match="Column 'odd'"):
        await read(maria.conn_id, "SELECT * FROM t")


async def test_nothing_is_cut_short_or_rounded(desk, maria):
    moment = dt.datetime(2024, 1, 1, 0, 0, 0, 500)
    unfit = [
        ("varchar(2)", "abc"),
        ("varchar(2)", "ab "),
        ("tinytext", "x" * 256),
        ("text", "x" * 65_537),
        ("blob", b"x" * 65_537),
        ("varbinary(2)", b"abc"),
        ("varchar(9) CHARACTER SET latin1", "\N{GRINNING FACE}"),
        ("text CHARACTER SET utf8mb3", "\N{GRINNING FACE}"),
        ("enum('a','b')", "2"),
        ("set('a','b')", "c"),
        ("tinyint", 128),
        ("int unsigned", -1),
        ("bit(2)", 4),
        ("year", 24),
        ("float", 0.1 + 0.2),
        ("float(5,2)", 0.125),
        ("decimal(4,1)", Decimal("0.25")),
        ("datetime", moment),
        ("timestamp(6)", dt.datetime(1960, 1, 1)),
        ("binary(3)", b"a"),
        ("json", "{"),
    ]
    for type_, value in unfit:
        maria.rows(f"CREATE OR REPLACE TABLE t (odd {type_})")
        for source in (f"SELECT {desk.dialect.literal(value)} AS odd", pd.DataFrame({"odd": [value]})):
            with pytest.raises(AirsqlError, match="odd"):  # noqa: PT012
                await desk.write(source, "append")
                pytest.fail(f"{type_} took {value!r:.50}")
    with pytest.raises(AirsqlError, match="odd"):
        await desk.write(pd.DataFrame({"odd": [float("inf")]}), "append", desk.table("fresh"))
    with pytest.raises(AirsqlError, match="Data too long for column 'v'"):
        await execute(maria.conn_id, "CREATE TABLE short (v char(1)); INSERT INTO short VALUES ('ab')")


@pytest.mark.parametrize("route", [read, execute, first_poll])
async def test_a_result_that_the_server_cuts_short_is_refused(maria, route):
    for sql in (
        "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 2000) SELECT n FROM r",
        "SELECT LENGTH(GROUP_CONCAT(MD5(seq))) AS n FROM seq_1_to_40000",
        "SELECT LENGTH(REPEAT('x', 99999999 + seq)) AS n FROM seq_1_to_1",
    ):
        with pytest.raises(AirsqlError, match="cut the result short"):
            await route(maria.conn_id, sql)
    assert await route(maria.conn_id, "SELECT 1 / 0 AS n, CAST('1x' AS SIGNED) AS m") == [(None, 1)]


async def test_many_rows_are_streamed_in_batches(desk, maria, add_connection):
    elsewhere = Desk(maria)
    elsewhere.endpoint = Endpoint(add_connection(maria.connection), {})
    await desk.write("SELECT seq AS id, MD5(seq) AS v FROM seq_1_to_70000", "append", on=elsewhere)
    assert desk.rows("COUNT(DISTINCT id), SUM(v = MD5(id))") == [(70_000, 70_000)]


async def test_keys_match_by_the_columns_collation(desk):
    desk.create("id varchar(5) CHARACTER SET latin1 COLLATE latin1_swedish_ci, v varchar(5)", [("a", "x")])
    await desk.merge(pd.DataFrame({"id": ["A"], "v": ["X"]}))
    assert desk.rows() == [("a", "X")]
    with pytest.raises(AirsqlError, match=r"Cannot convert|Incorrect string"):
        await desk.merge(pd.DataFrame({"id": ["\N{GRINNING FACE}"], "v": ["X"]}))
    twins = pd.DataFrame({"id": ["b", "B", "b "], "v": ["1", "2", "3"]})
    with pytest.raises(AirsqlError, match="several source rows have the key id=b"):
        await desk.merge(twins)
    for _ in range(2):
        await desk.merge(twins, table=desk.table("fresh"))
    assert len(desk.rows(table=desk.table("fresh"))) == 3


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES", "ANSI_QUOTES", "ANSI,NO_BACKSLASH_ESCAPES"])
async def test_template_values_stay_values(desk, maria, mode):
    chance, pieces = random.Random(mode), [*"\\'\"`;#\n%?é", "-- ", "/*", "*/", "\N{GRINNING FACE}"]
    values = ["".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(60)]
    template = "SELECT '{{ x }}', {{ x | literal }} /* {{ x }} */ # {{ x }}\n, 1 AS `a{{ x | length }}`"
    maria.rows(f"SET GLOBAL sql_mode = '{mode}'")
    try:
        queries = [render(template, desk.dialect, x=value) for value in values]
        found = await execute(maria.conn_id, " UNION ALL ".join(queries), read_only=True)
    finally:
        maria.rows("SET GLOBAL sql_mode = ''")
    assert found == [(value, value, 1) for value in values]


@pytest.mark.parametrize("mode", ["EMPTY_STRING_IS_NULL", "ORACLE", "ANSI"])
async def test_no_mode_of_the_server_makes_a_session_lax(maria, mode):
    maria.rows(f"CREATE TABLE t (v char(1)); SET GLOBAL sql_mode = '{mode}', GLOBAL time_zone = '-03:30'")
    try:
        assert await execute(maria.conn_id, "SELECT '', @@time_zone") == [("", "-03:30")]
        with pytest.raises(AirsqlError, match="Data too long"):
            await execute(maria.conn_id, "INSERT INTO t VALUES ('ab')")
    finally:
        maria.rows("SET GLOBAL sql_mode = '', GLOBAL time_zone = '+05:30'")


async def test_a_scripts_character_set_changes_no_text(desk, maria):
    for setting in ("SET NAMES gbk", "/*!40101 SET NAMES latin1 */", "SET character_set_results = ascii"):
        script = render(setting + "; SELECT '{{ x }}', LENGTH('{{ x }}')", desk.dialect, x="é€'")
        assert await execute(maria.conn_id, script) == [("é€'", 6)]


async def test_a_value_cannot_turn_its_comment_into_sql(desk, maria):
    for value in ("! + 1", "M! + 1"):
        assert await execute(maria.conn_id, render("SELECT 1 /*{{ x }}*/", desk.dialect, x=value)) == [(1,)]


async def test_a_value_is_refused_where_its_meaning_would_depend_on_the_server(desk, maria):
    for template in ('SELECT "{{ x }}"', "SELECT 1 /*! {{ x }} */"):
        with pytest.raises(AirsqlError, match=r"double quotes|/\*! comment"):
            render(template, desk.dialect, x="\\")
    with pytest.raises(AirsqlError, match="double quotes"):
        render("SELECT 1 AS {{ x }}", desk.dialect, x='"a\\", 2 -- "')
    with pytest.raises(AirsqlError, match="set NO_BACKSLASH_ESCAPES"):
        await execute(maria.conn_id, r"SET sql_mode = 'NO_BACKSLASH_ESCAPES'; SELECT '\\'")
