"""Scripts are one transaction where BigQuery allows, and each statement's rows can be had."""

from contextlib import nullcontext

import pytest

from airsql.backends.google.bigquery import DIALECT, leftovers, scripts
from airsql.errors import AirsqlError
from tests.backends.google.running import Run, next_try

DML = "DELETE FROM d.t WHERE TRUE"


@pytest.mark.parametrize(
    ("sql", "writes", "atomicity", "wrapped"),
    [
        ("SELECT 'DELETE'; (SELECT 2)", False, "STATEMENT", False),
        ("DECLARE x INT64; CREATE TEMP TABLE a AS SELECT 1; DROP TABLE a", False, "STATEMENT", False),
        ("IF CASE WHEN a THEN b ELSE c END THEN SELECT 1; END IF", False, "STATEMENT", False),
        (DML, True, "STATEMENT", False),
        (f"CREATE TEMP FUNCTION f() AS (1); {DML}", True, "STATEMENT", False),
        ("create or replace table d.t as select 1", True, "STATEMENT", False),
        (f"{DML}; SELECT 1", True, "TRANSACTION", True),
        (f"DECLARE x INT64; {DML}", True, "TRANSACTION", True),
        (f"IF x THEN {DML}; ELSE {DML}; END IF", True, "TRANSACTION", True),
        (f"IF CASE WHEN a THEN start ELSE copy END THEN {DML}; END IF", True, "TRANSACTION", True),
        (f"again: LOOP {DML}; LEAVE again; END LOOP", True, "TRANSACTION", True),
        (f"DECLARE x INT64; begin; {DML}; commit transaction", True, "TRANSACTION", False),
        (f"DECLARE x INT64; SET x = 1; BEGIN; {DML}; COMMIT", True, "TRANSACTION", False),
        (f"BEGIN TRANSACTION; {DML}; COMMIT; {DML}", True, "NONE", False),
        (f"BEGIN; {DML}; COMMIT; BEGIN; {DML}; COMMIT", True, "NONE", False),
        (f"BEGIN BEGIN TRANSACTION; {DML}; COMMIT; END", True, "NONE", False),
        (f"{DML}; IF x THEN RETURN; END IF; {DML}", True, "NONE", False),
        (f"BEGIN {DML}; EXCEPTION WHEN ERROR THEN SELECT 1; END", True, "NONE", False),
        ("BEGIN SELECT 1; EXCEPTION WHEN ERROR THEN DROP TABLE t; END", True, "NONE", False),
        (f"{DML}; DROP TABLE d.t", True, "NONE", False),
        ("CALL d.p()", True, "NONE", False),
        ("EXECUTE IMMEDIATE 'SELECT 1'", True, "NONE", False),
        ("SOMETHING NEW", True, "NONE", False),
    ],
)
def test_what_a_script_may_change(sql, writes, atomicity, wrapped):
    statements = DIALECT.split(sql)
    plan = scripts.plan(statements, autocommit=False)
    assert (plan.writes, plan.atomicity.name) == (writes, atomicity)
    assert (plan.sql != ";\n".join(statements)) == wrapped


def test_what_a_script_reads_into_a_variable_is_inside_its_transaction():
    plan = scripts.plan(["DECLARE x INT64", "SET @@time_zone = 'UTC'", "SET x = 1", DML], autocommit=False)
    assert plan.sql.splitlines()[2] == "BEGIN TRANSACTION; SET x = 1;"


@pytest.mark.parametrize(("autocommit", "left"), [(False, []), (True, [(7,)])])
async def test_a_failing_script_is_rolled_back_unless_it_autocommits(bq, table, autocommit, left):
    sql = f"DECLARE x INT64 DEFAULT 7; INSERT INTO {table} VALUES (x); SELECT ERROR('no good')"
    with pytest.raises(AirsqlError, match="no good"):
        await Run(bq.conn_id, sql, autocommit=autocommit)
    assert bq.rows("SELECT n FROM t") == left


async def test_each_statement_gives_its_own_result(bq, table):
    sql = f"""
        DECLARE x INT64 DEFAULT 2;
        -- A comment; and a statement on
        SELECT
            'before' AS moment, COUNT(*) AS n FROM {table};
        INSERT INTO {table} VALUES (1), (x); SELECT 'after', COUNT(*) FROM {table};
        IF x > 5 THEN SELECT 'big'; ELSE SELECT 'small'; END IF
    """
    outcome = await Run(bq.conn_id, sql, fetch=[0, 1, 2, 3, 4, 6])
    assert [(result.rows, result.row_count) for result in outcome.results] == [
        ([], None),
        ([("before", 0)], 1),
        ([], 2),
        ([("after", 2)], 1),
        ([], None),
        ([("small",)], 1),
    ]
    assert outcome.facts["row_count"] == 2


@pytest.mark.unanalysed
async def test_temporary_functions_may_come_before_a_query(bq):
    outcome = await Run(bq.conn_id, "CREATE TEMP FUNCTION f(x INT64) AS (x + 1); SELECT f(1)", fetch=[0, 1])
    assert [result.rows for result in outcome.results] == [[], [(2,)]]


async def test_a_task_that_only_reads_cannot_write(bq, google):
    with pytest.raises(AirsqlError, match="only reads"):
        await Run(bq.conn_id, f"SELECT 1; {DML}", read_only=True)
    assert not google.jobs


@pytest.mark.parametrize(
    ("start", "autocommit", "job_list", "refusal", "rows"),
    [
        ("{insert}; {late}", False, None, "try changed rows", 1),
        ("BEGIN TRANSACTION; {insert}; COMMIT; {late}", False, None, "try changed rows", 1),
        ("{late}; {insert}", False, "forbidden", "may have changed rows", 0),
        ("{insert} LIMIT 0; {late}; {insert}", False, None, None, 1),
        ("BEGIN TRANSACTION; {insert}; {late}; COMMIT", False, None, None, 1),
        ("{insert}; {late}", True, None, None, 2),
    ],
)
async def test_a_retry_does_not_repeat_the_changes_of_a_script_that_failed(
    bq, google, table, start, autocommit, job_list, refusal, rows
):
    bq.rows("CREATE TABLE ready (n INT64)")
    late = f"SELECT IF(COUNT(*) > 0, 1, ERROR('not yet')) FROM {bq.schema}.ready"
    sql = f"CREATE TABLE IF NOT EXISTS {bq.schema}.u (n INT64); {start}"
    sql = sql.format(insert=f"INSERT INTO {table} SELECT 1", late=late)
    first = Run(bq.conn_id, sql, autocommit=autocommit, fetch=[])
    with pytest.raises(AirsqlError, match="not yet"):
        await first
    bq.rows("INSERT INTO ready VALUES (1)")
    google.job_list = job_list
    with pytest.raises(AirsqlError, match=f"{refusal}.*not yet") if refusal else nullcontext():
        await Run(bq.conn_id, sql, next_try(first.checkpoint), autocommit=autocommit, fetch=[])
    assert bq.rows("SELECT COUNT(*) FROM t") == [(rows,)]


@pytest.mark.parametrize(("read", "is_change"), [("t", True), ("other", False)])
def test_a_table_that_was_remade_from_its_own_rows_has_changed(read, is_change):
    query = {"ddlTargetTable": {"tableId": "t"}, "referencedTables": [{"tableId": read}]}
    child = {"statistics": {"query": query | {"statementType": "CREATE_TABLE_AS_SELECT"}}}
    assert leftovers.changed_rows([child]) == is_change
