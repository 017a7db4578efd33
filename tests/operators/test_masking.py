"""A secret that Airflow masks reaches no log and no row of the metadata database."""

import json

import pytest
from airflow.sdk import Variable
from airflow.sdk._shared.secrets_masker import redact

from airsql import Table, sql
from airsql.operators import SQLAppendOperator, SQLDataFrameOperator, SQLExecuteQueryOperator, masking
from airsql.sensors import SqlSensor
from tests.faults.running import role

SECRET = "Zq8'Wv\\3k\nXj" + "".join(f"Yp{n}Rt" for n in range(40))
TOKEN = "{{ var.value.feed_token | literal }}"

pytestmark = pytest.mark.parametrize("deferrable", [True])


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_FEED_TOKEN", SECRET)


def assert_hidden(*texts):
    """Airflow masks a whole secret as it writes a log."""
    text = json.dumps(redact(list(texts)), default=str)
    assert not [part for part in ("Zq8'", "XjYp0", "Yp7Rt", "Yp39Rt") if part in text]


@pytest.mark.needs("server")
def test_a_task_that_holds_a_secret_makes_no_trigger_and_no_event(db, dag, run_dag):
    table, on = Table(db.conn_id, f"{db.schema}.t"), {"conn_id": db.conn_id}
    SQLAppendOperator(task_id="text", sql=f"SELECT {TOKEN} AS token", output_table=table)
    mark = "@a" if "google" in db.connection["conn_type"] else "%(a)s"
    SqlSensor(task_id="sensor", sql=f"SELECT {TOKEN} <> ''", **on)
    SQLExecuteQueryOperator(
        task_id="parameter", sql=f"SELECT {mark} <> ''", parameters={"a": "{{ var.value.feed_token }}"}, **on
    )
    sql.ddl(lambda: f"SELECT /* {Variable.get('feed_token')} */ 1", task_id="function", **on)()
    SQLExecuteQueryOperator(task_id="none", sql="SELECT 1", **on)
    run = run_dag(dag).check()

    assert db.rows(f"SELECT token FROM {db.schema}.t") == [(SECRET,)]
    assert {name for name, count in run.deferrals.items() if count} <= {"none"}
    assert "stays on the worker" in run.logs["text"]
    assert "stays on the worker" not in run.logs["none"]
    assert_hidden(run.rendered, run.xcoms, run.logs)


def test_no_part_of_a_secret_is_in_an_error_or_a_retried_fault(pg, dag, run_dag):
    pg.rows("CREATE TABLE t (token text CHECK (false)); CREATE SEQUENCE tries")
    pg.rows("""CREATE FUNCTION flaky(token text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        IF nextval('tries') = 1 THEN RAISE 'at %', right(token, 60) USING ERRCODE = '40001'; END IF;
        END $$""")
    statements = {
        "excerpt": f"SELECT {TOKEN} FORM t WHERE",
        "detail": f"INSERT INTO t VALUES ({TOKEN})",
        "template": "SELECT {{ var.value.feed_token }}",
        "retried": f"SELECT FROM flaky({TOKEN})",
    }
    for name, statement in statements.items():
        SQLExecuteQueryOperator(task_id=name, conn_id=pg.conn_id, sql=statement)
    run = run_dag(dag)

    assert run.states == dict.fromkeys(statements, "failed") | {"retried": "success"}
    assert "Trying again" in run.logs["retried"]
    assert "violates check constraint" in str(run.errors["detail"])
    assert_hidden(run.logs, [[str(error), str(error.__cause__)] for error in run.errors.values()])


def test_a_secret_is_kept_out_of_xcom(pg, dag, run_dag, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_SECRET_TABLE", "hidden_4711")
    on, select = {"conn_id": pg.conn_id}, f"SELECT {TOKEN} AS token"
    SQLExecuteQueryOperator(task_id="rows", sql=select, **on)
    SQLDataFrameOperator(task_id="frame", sql=select, **on)
    SQLExecuteQueryOperator(task_id="own", sql=f"SELECT '{{{{ conn['{pg.conn_id}'].password }}}}'", **on)
    table = Table(pg.conn_id, "{{ var.value.secret_table }}")
    SQLAppendOperator(task_id="name", sql="SELECT 1 AS n", output_table=table)
    run = run_dag(dag)

    assert all("XCom would store unmasked" in str(run.errors[name]) for name in dag.task_ids)
    assert pg.rows("SELECT to_regclass('hidden_4711')") == [(None,)]
    assert not any("return_value" in xcoms for xcoms in run.xcoms.values())


def test_a_weak_password_that_stands_in_a_task_by_chance_does_no_harm(pg, dag, run_dag, add_connection):
    fields = role(pg)
    pg.rows(f"ALTER ROLE {fields['login']} PASSWORD 'postgres'")
    named = add_connection(fields | {"password": "postgres"}, "postgres_default")
    SQLExecuteQueryOperator(task_id="named", conn_id=named, sql="SELECT 'postgres'")
    SQLExecuteQueryOperator(task_id="word", conn_id=add_connection(role(pg)), sql="SELECT 'first'")
    run = run_dag(dag).check()

    assert [run.xcom("named"), run.xcom("word")] == [[("postgres",)], [("first",)]]
    assert "stays on the worker" not in run.logs["named"]


def test_a_password_in_hook_params_reaches_no_trigger_and_no_variable(pg, dag, run_dag, monkeypatch):
    monkeypatch.setenv("AIRFLOW__AIRSQL__INLINE_SECONDS", "0")
    for name, options in {"with": {"sslpassword": "Kx7Qm2Vb9"}, "without": {"sslmode": "prefer"}}.items():
        SQLExecuteQueryOperator(task_id=name, conn_id=pg.conn_id, sql="SELECT 1", hook_params=options)
    assert run_dag(dag).check().deferrals == {"with": 0, "without": 1}


def test_any_hooks_credential_is_a_secret_of_the_task(deferrable):
    credentials = {"PWD": "Hn4Tc8a", "private_key_content": "Hn4Tc8b", "more": {"access_token": "Hn4Tc8c"}}
    options = {**credentials, "private_key_file": "Hn4Tc8d", "warehouse": "Hn4Tc8e"}
    masking.mask_passwords(options)
    assert set(masking.find_and_mask(options)) == {"Hn4Tc8a", "Hn4Tc8b", "Hn4Tc8c"}


@pytest.mark.parametrize("known", [["it's-4711", "it''s-4711"], ["it''s-4711", "it's-4711"]])
def test_a_secret_is_found_although_its_spelling_is_masked_too(deferrable, monkeypatch, known):
    monkeypatch.setattr(masking, "known_secrets", lambda: known)
    assert set(masking.find_and_mask("SELECT 'it''s-4711'").values()) == set(known)
