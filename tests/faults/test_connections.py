"""A task acts on the connections that its worker found, and one that does not exist is a permanent fault."""

import json
import os
from datetime import timedelta

import pytest
from airflow.sdk import DAG

from airsql import File, Table
from airsql.operators import ExportFileOperator, LoadFileOperator, SQLAppendOperator
from airsql.runtime.connections import Connection
from airsql.triggers import JobTrigger
from tests.faults.running import role
from tests.support.databases import PostgresDatabase, unique


def test_a_misspelt_connection_is_not_taken_for_an_outage(pg, run_dag, tmp_path):
    (path := tmp_path / "rows.csv").write_text("n\n1\n")
    query, table = {"conn_id": pg.conn_id, "sql": "SELECT 1 AS n"}, Table("laek", "t")
    with DAG(unique("dag"), default_args={"execution_timeout": timedelta(seconds=10)}) as dag:
        SQLAppendOperator(task_id="target", output_table=table, **query)
        LoadFileOperator(task_id="load", input_file=File(str(path)), output_table=table)
        ExportFileOperator(task_id="source", input_data=table, output_file=File(str(path)))
        ExportFileOperator(task_id="file", output_file=File("gs://lake/rows.csv", "laek"), **query)
    errors = run_dag(dag).errors
    assert {task: str(error).partition(".")[0] for task, error in errors.items()} == dict.fromkeys(
        dag.task_ids, "Connection 'laek' is not defined"
    )


@pytest.fixture
def on_the_triggerer(monkeypatch, add_connection):
    """Give a connection other fields, or none, for as long as a trigger runs."""
    run = JobTrigger.run

    def define(conn_id, fields, *, for_good=False):
        async def changed(trigger):
            name = f"AIRFLOW_CONN_{conn_id.upper()}"
            before = os.environ[name]
            add_connection(fields, conn_id) if fields else monkeypatch.delenv(name)
            events = [event async for event in run(trigger)]
            if not for_good:
                monkeypatch.setenv(name, before)
            yield events[0]

        monkeypatch.setattr(JobTrigger, "run", changed)

    return define


def append(conn_id):
    with DAG(unique("dag"), default_args={"execution_timeout": timedelta(seconds=30)}) as dag:
        SQLAppendOperator(task_id="write", sql="SELECT 1 AS n", output_table=Table(conn_id, "t"))
    return dag


@pytest.mark.parametrize("difference", ["missing", "database", "role", "search_path"])
def test_a_task_stays_on_the_worker_if_the_triggerer_has_another_connection(
    pg, postgres, run_dag, on_the_triggerer, difference
):
    with PostgresDatabase(postgres) as other:
        pg.rows("CREATE SCHEMA other")
        fields = {
            "missing": None,
            "database": other.connection,
            "role": role(pg, "SUPERUSER"),
            "search_path": pg.connection | {"extra": {"options": "-c search_path=other"}},
        }
        on_the_triggerer(pg.conn_id, fields[difference])
        run = run_dag(append(pg.conn_id)).check()
    assert pg.rows("SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 't'") == [
        ("public", "postgres")
    ]
    assert "does not have the worker's connection" in run.logs["write"]


def test_a_task_stays_on_the_worker_if_the_triggerer_has_other_variables(pg, run_dag, monkeypatch):
    pg.rows("CREATE SCHEMA other")
    run = JobTrigger.run

    async def with_options(trigger):
        with monkeypatch.context() as triggerer:
            triggerer.setenv("PGOPTIONS", "-c search_path=other")
            events = [event async for event in run(trigger)]
        yield events[0]

    monkeypatch.setattr(JobTrigger, "run", with_options)
    run_dag(append(pg.conn_id)).check()
    assert pg.rows("SELECT schemaname FROM pg_tables WHERE tablename = 't'") == [("public",)]


def test_a_try_does_not_follow_its_connection_to_another_database(pg, postgres, run_dag, on_the_triggerer):
    with PostgresDatabase(postgres) as other:
        on_the_triggerer(pg.conn_id, other.connection, for_good=True)
        error = run_dag(append(pg.conn_id)).errors["write"]
        assert other.rows("SELECT to_regclass('t')") == [(None,)]
    assert "no longer leads where it did" in str(error)


def test_a_password_may_be_rotated_while_the_task_is_deferred(pg, run_dag, on_the_triggerer, add_connection):
    fields = role(pg, "SUPERUSER")
    conn_id = add_connection(fields | {"password": "outdated"})
    on_the_triggerer(conn_id, fields)
    run = run_dag(append(conn_id)).check()
    assert "runs on the worker" not in run.logs["write"]


def test_no_credential_goes_into_a_connections_digest():
    def digest(secret, project="p"):
        key = json.dumps({"project_id": project, "client_email": "a@p", "private_key": secret})
        extra = {
            "keyfile_dict": key,
            "sslpassword": secret,
            "pwd": secret,
            "endpoint": f"https://u:{secret}@h",
        }
        return Connection("c", "x", f"x://u:{secret}@h", login="u", password=secret, extra=extra).digest

    assert digest("one") == digest("two") != digest("one", project="q")
