"""A folder of SQL files as a task group."""

from datetime import UTC, datetime

import pytest
from airflow.sdk import DAG

import airsql
from airsql import Table, sql
from airsql.errors import AirsqlError

CHAIN = {
    "a.sql": "SELECT 1 AS id",
    "b.sql": "SELECT * FROM {{ ref('a') }}",
    "c.sql": "SELECT * FROM {{ ref('b') }}",
    "d.sql": "SELECT 1 AS id",
}


def edges(group):
    return {task.label: sorted(each.label for each in task.upstream_list) for task in group}


def test_models_run_in_order_with_their_options_and_macros(project, pg, run_dag):
    pg.rows("CREATE TABLE raw AS SELECT 250 AS cents, 1 AS id")
    files = {
        "macros/money.sql": "{% macro paid() %}SELECT id, cents FROM {{ ref('stg') }}{% endmacro %}",
        "staging/stg.sql": "\ufeff{{ config(mode='view') }} TABLE {{ ref('raw') }} -- it's {# ref('x') #}",
        "keys.sql": "SELECT {{ n }} AS id, {% raw %}'{{ ref(1) }}'{% endraw %} AS note",
        "paid.sql": """{{- config(
            mode="merge", conflict_columns=["id"], schema="marts", retries=0, grants={"select": ["public"]},
            checks=[references("id", ref("keys"), warn=false), "SELECT count(*) > 0 FROM {{ ref('other') }}"],
            variables={"unused": {"a": 1}},
        ) -}}\r\n{% import "macros/money.sql" as money %}{{ money.paid() }};""",
        "other.sql": "SELECT 1 AS id",
    }
    group = project(
        files, pg.conn_id, schema="s", sources={"raw": Table(pg.conn_id, "raw")}, variables={"n": 1}
    )
    assert edges(group) == {"stg": [], "keys": [], "other": [], "paid": ["keys", "other", "stg"]}
    run = run_dag(group.dag).check()
    assert pg.rows("TABLE marts.paid") == [(1, 250)]
    assert Table.from_xcom(run.xcom(group["paid"].operator.task_id)) == group.tables["paid"]


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("+b", {"a": [], "b": ["a"]}),
        ("b+ d", {"b": [], "c": ["b"], "d": []}),
        (["a", "c*"], {"a": [], "c": ["a"]}),
    ],
)
def test_a_selection_keeps_the_order_of_its_models(project, select, expected):
    assert edges(project(CHAIN, select=select)) == expected


def test_a_selected_model_waits_for_a_source_behind_one_that_is_not(tmp_path):
    (tmp_path / "a.sql").write_text("{{ config(mode='view') }} TABLE {{ ref('raw') }}")
    (tmp_path / "b.sql").write_text(CHAIN["b.sql"])
    with DAG("selected"):
        raw = sql.replicate(Table("there", "raw"), Table("here", "raw"))
        group = sql.models(tmp_path, conn_id="here", sources={"raw": raw}, select="b")
    assert edges(group) == {"b": ["replicate_raw"]}


@pytest.mark.parametrize("mode", ["'append'", "'merge', conflict_columns='id'"])
def test_a_model_that_was_a_view_never_writes_the_table_beneath_it(project, pg, mode):
    pg.rows("CREATE TABLE a AS SELECT 1 AS id; CREATE VIEW b AS TABLE a")
    group = project(CHAIN | {"b.sql": f"{{{{ config(mode={mode}) }}}}" + CHAIN["b.sql"]}, pg.conn_id)
    with pytest.raises(AirsqlError, match="Drop the view first"):
        airsql.run(group["b"])
    assert pg.rows("TABLE a") == [(1,)]


def test_a_view_of_every_column_lets_a_model_drop_one(project, pg):
    for columns in ("1 AS id, 2 AS old", "1 AS id, 3 AS new"):
        files = {"a.sql": f"SELECT {columns}", "b.sql": "{{ config(mode='view') }}" + CHAIN["b.sql"]}
        airsql.run(project(files, pg.conn_id)["b"], upstream=True)
    assert pg.rows("TABLE b") == [(1, 3)]


@pytest.mark.parametrize("db", ["pg", "bq", "duck"], indirect=True)
def test_a_models_columns_stand_in_its_querys_order(project, db):
    for columns in ("1 AS a, 3 AS c, 4 AS d", "1 AS a, 2 AS b, 3 AS c, 4 AS d", "4 AS d, 1 AS a, 'x' AS c"):
        group = project({"m.sql": f"SELECT {columns}"}, db.conn_id, schema=db.schema)
        airsql.run(group["m"])
        assert db.rows(f"SELECT * FROM {db.schema}.m") == db.rows(f"SELECT {columns}")


def test_a_union_keeps_its_order_as_both_its_tables_gain_a_column(project, pg):
    union = "{{ config(mode='view') }} TABLE {{ ref('a') }} UNION ALL TABLE {{ ref('b') }}"
    for first in ("1 AS x, 3 AS z", "1 AS x, 2 AS y, 3 AS z"):
        files = {"a.sql": f"SELECT {first}", "b.sql": "TABLE {{ ref('a') }}", "u.sql": union}
        airsql.run(project(files, pg.conn_id)["u"], upstream=True)
    assert pg.rows("TABLE u") == [(1, 2, 3)] * 2


def test_a_column_that_moves_keeps_what_it_had_or_stays(project, pg):
    def build(columns):
        airsql.run(project({"m.sql": f"SELECT {columns}"}, pg.conn_id)["m"])

    build("1 AS a, 3 AS c")
    pg.rows(
        "CREATE UNIQUE INDEX i ON m (a, c); COMMENT ON COLUMN m.c IS 'c'; GRANT SELECT (c) ON m TO PUBLIC"
    )
    pg.rows("CREATE VIEW w AS TABLE m")
    build("1 AS a, 2 AS b, 3 AS c")
    kept = "pg_get_indexdef('i'::regclass), col_description(attrelid, attnum), cardinality(attacl)"
    assert pg.rows(f"SELECT {kept} FROM pg_attribute WHERE attrelid = 'm'::regclass AND attname = 'c'") == [
        ("CREATE UNIQUE INDEX i ON public.m USING btree (a, c)", "c", 1)
    ]
    pg.rows("ALTER TABLE m ADD CHECK (a > 0)")
    with pytest.raises(AirsqlError, match=r"'a' cannot move .* losing constraint m_a_check"):
        build("2 AS b, 3 AS c, 1 AS a")
    assert (pg.rows("TABLE m"), pg.rows("TABLE w")) == ([(1, 2, 3)], [(1, 3)])


def test_a_partitioned_table_takes_new_columns_only_at_the_end(project, pg):
    def build(columns):
        airsql.run(project({"m.sql": f"SELECT 1 AS part, {columns}"}, pg.conn_id)["m"])

    pg.rows("CREATE TABLE m (part int, c int) PARTITION BY LIST (part)")
    pg.rows("CREATE TABLE one PARTITION OF m DEFAULT; CREATE UNIQUE INDEX i ON one (c)")
    with pytest.raises(AirsqlError, match=r"'c' cannot move .* losing index i"):
        build("2 AS b, 3 AS c")
    pg.rows("DROP INDEX i")
    with pytest.raises(AirsqlError, match=r"Moving 'c' .* put new ones last.* partitions"):
        build("2 AS b, 3 AS c")
    build("3 AS c, 2 AS b")
    assert pg.rows("TABLE m") == [(1, 3, 2)]


def test_one_dates_rows_are_not_put_under_another_runs_tasks(project, pg, run_dag):
    from airflow.models import DagRun
    from airflow.utils.session import create_session

    dated = {
        "a.sql": "SELECT {{ ds }}::date AS day",
        "view.sql": "{{ config(mode='view') }} SELECT {{ day }}::date AS day",
        "slice.sql": "{{ config(replace_where='day = {{ ds }}') }} SELECT {{ ds }}::date AS day",
        "undated.sql": "SELECT 1 AS id",
    }
    readers = {f"after_{name}": f"TABLE {{{{ ref('{name[:-4]}') }}}}" for name in dated}
    dag = project(dated | readers, pg.conn_id, variables={"day": "{{ ds }}"}).dag
    run_dag(dag, logical_date=datetime(2024, 1, 1, tzinfo=UTC)).check()
    with create_session() as session:
        session.query(DagRun).filter_by(dag_id=dag.dag_id).one().state = "running"
    errors = run_dag(dag, logical_date=datetime(2024, 1, 2, tzinfo=UTC)).errors
    assert sorted(errors) == ["models.a", "models.view"]
    assert "another run of this DAG" in str(errors["models.a"])
    assert pg.rows("SELECT a.day::text, view.day::text FROM a, view") == [("2024-01-01", "2024-01-01")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.sql": "\nTABLE {{ ref('c') }}"}, r"circle: .*line 2 of a\.sql refers to c"),
        (
            {"e.sql": "\n\n{{ ref('aa') }}"},
            r"line 3 of e\.sql: There is no model or source 'aa'. Did you mean",
        ),
        ({"sub/A.sql": ""}, r"a\.sql and sub/A\.sql would both"),
        ({"e.sql": "{{ config(table_name='a') }}"}, "would both write a"),
        ({"e.sql": "{{ config(checks=[not_null('id', warn='false')]) }}"}, "true or false"),
        ({"e.sql": "{{ config(indexes=[{'columns': ['id']}]) }}"}, "a list of names"),
        ({"e.sql": "{{ config(partition_by={'field': 'day'}) }}"}, "takes a column's name"),
        ({"e.sql": "{{ config(table_name='raw') }}"}, r"source 'given' is the table of e\.sql"),
        ({"e.v2.sql": ""}, "would name a schema"),
        ({"e.sql": "{{ config(database='other') }}"}, "in one database"),
        ({"e.sql": "{{ ref(name) }}"}, "one name in quotes"),
        ({"e.sql": "\n{{ config(materialized='view') }}"}, r"line 2 of e\.sql: materialized .* Use mode"),
        ({"e.sql": "{{ config(mode='merge') }}"}, r"e\.sql: .* needs conflict_columns"),
        ({"e.sql": "{{ config(mode='table') }}"}, "mode must be one of"),
        ({"e.sql": "{{ config(mode=ds) }}"}, "takes constants"),
        ({"e.sql": "{% if x %}{{ config(mode='view') }}{% endif %}"}, "outside any block"),
    ],
)
def test_a_mistake_fails_the_parse_with_its_place(project, files, message):
    with pytest.raises(AirsqlError, match=message):
        project(CHAIN | files, sources={"given": Table("none", "raw")})
