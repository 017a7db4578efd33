"""The operation key is stored while the worker logs in, with as few calls to Airflow as are safe."""

import time
from unittest.mock import patch

import pytest
from airflow.sdk import DAG
from airflow.sdk.execution_time.context import TaskStateStoreAccessor
from airflow.sdk.execution_time.secrets.execution_api import ExecutionAPISecretsBackend

from airsql import Table
from airsql.compat import IS_AIRFLOW_3_3
from airsql.devtools.servers.process import wait_until
from airsql.errors import OutageError
from airsql.operators import (
    SQLAppendOperator,
    SQLExecuteQueryOperator,
    SQLMergeOperator,
    SQLReplaceOperator,
    SQLTruncateOperator,
)
from tests.faults.test_clearing import Shop
from tests.support import dag_test
from tests.support.databases import unique

ROW = "SELECT 'a' AS task FROM nextval('starts')"


def test_nothing_runs_until_the_key_is_stored(pg, starts, run_dag, monkeypatch):
    def refuse_after_the_login(*_, retention):
        deadline = time.monotonic() + 20
        while not pg.rows("SELECT FROM pg_locks JOIN pg_database d ON d.oid = database " + locked):
            assert time.monotonic() < deadline
        time.sleep(0.2)
        raise OSError("The API server is away.")

    locked = "WHERE locktype = 'advisory' AND datname = current_database()"
    monkeypatch.setattr(TaskStateStoreAccessor, "set", refuse_after_the_login)
    with DAG(unique("dag"), default_args={"deferrable": False}) as dag:
        SQLExecuteQueryOperator(task_id="script", conn_id=pg.conn_id, sql=f"INSERT INTO done {ROW}")
        SQLAppendOperator(task_id="append", sql=ROW, output_table=Table(pg.conn_id, "done"))
    errors = run_dag(dag).errors
    assert ["wrote nothing: The API server is away" in str(each) for each in errors.values()] == [True, True]
    assert starts() == 0


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        (SQLAppendOperator, {"checks": ["SELECT count(*) > 0 FROM {{ this }}"]}),
        (SQLMergeOperator, {"conflict_columns": ["task"]}),
        (SQLReplaceOperator, {}),
        (SQLTruncateOperator, {"replace_where": "task = 'a'"}),
    ],
)
def test_a_writer_reads_the_catalog_but_runs_no_query_until_the_key_is_stored(
    pg, starts, run_dag, monkeypatch, operator, options
):
    parsed = "SELECT FROM pg_locks WHERE relation = 'source'::regclass AND pid <> pg_backend_pid()"

    def refuse_once_the_query_is_parsed(*_, retention):
        wait_until(lambda: pg.rows(parsed), "the query to be parsed", timeout=20)
        time.sleep(0.2)
        raise OSError("The API server is away.")

    pg.rows("CREATE TABLE source AS SELECT 'a' AS task")
    monkeypatch.setenv("AIRFLOW__AIRSQL__INLINE_SECONDS", "60")
    monkeypatch.setattr(TaskStateStoreAccessor, "set", refuse_once_the_query_is_parsed)
    with DAG(unique("dag")) as dag:
        sql = "SELECT task FROM source, nextval('starts')"
        operator(task_id="write", sql=sql, output_table=Table(pg.conn_id, "done"), **options)
    assert "wrote nothing: The API server is away" in str(run_dag(dag).errors["write"])
    assert (starts(), pg.rows("TABLE done")) == (0, [])


class TriesAgainByItself(SQLExecuteQueryOperator):
    def execute(self, context):
        sql, self.is_lost = self.sql, True
        with pytest.raises(OutageError):
            super().execute(context)
        self.sql, self.is_lost = sql, False
        return super().execute(context)

    def conclude(self, *arguments):
        if self.is_lost:
            raise OutageError("The commit was never reported.")
        return super().conclude(*arguments)


def test_a_second_start_within_the_first_try_is_the_same_write(pg, gates, run_dag):
    with DAG(unique("dag"), default_args={"deferrable": False}) as dag:
        TriesAgainByItself(task_id="script", conn_id=pg.conn_id, sql="INSERT INTO done VALUES ('a')")
    run_dag(dag).check()
    assert gates.done() == ["a"]


def test_a_first_try_that_starts_again_in_a_new_process_is_the_same_write(pg, gates, run_dag):
    """Airflow accepts a second start from the same host and pid, which a restarted container has."""
    stored = {}

    class Restarted(SQLExecuteQueryOperator):
        def execute(self, context):
            store = context["task_state_store"]
            if stored:
                store.set("airsql_operation", stored)
            super().execute(context)
            stored.update(store.get("airsql_operation"))

    for _ in range(2):
        with DAG(unique("dag"), default_args={"deferrable": False}) as dag:
            Restarted(task_id="script", conn_id=pg.conn_id, sql="INSERT INTO done VALUES ('a')")
        run_dag(dag).check()
    assert gates.done() == ["a"]


@pytest.mark.parametrize(("how", "rows"), [("retry", [1]), ("tasks", [1, 1]), ("run", [1, 1])])
def test_a_finished_write_is_repeated_by_any_clear_and_by_no_retry(pg, how, rows):
    shop = Shop(pg)
    shop.upstream() >> shop.writer("appended", SQLAppendOperator)
    dag_test.run_dag(shop.dag).check()
    shop.run_again("appended", how=how)
    assert shop.values() == {"appended": rows}


def test_a_key_that_cannot_be_read_after_a_clear_is_not_taken_for_none(pg):
    shop = Shop(pg)
    shop.upstream() >> shop.writer("appended", SQLAppendOperator)
    shop.lose_the_commits()
    with patch.object(ExecutionAPISecretsBackend, "get_variable", side_effect=OSError("No answer.")):
        # Airflow 3.3 keeps the key itself through a clear.
        shop.run_again("appended", how="tasks", fails=not IS_AIRFLOW_3_3)
    shop.run_again("appended", how="tasks")
    assert shop.values() == {"appended": [1, 2] if IS_AIRFLOW_3_3 else [1]}
