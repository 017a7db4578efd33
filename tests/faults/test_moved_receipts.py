"""A write happens once, or its task fails, if its receipt is no longer where the connection now looks."""

import time
from unittest.mock import patch

import pytest
from airflow.models.task_state_store import TaskStateStoreModel
from airflow.utils.session import create_session
from sqlalchemy import delete

from airsql.backends.postgres.execution.receipts import Receipts
from airsql.errors import AirsqlError, OutageError
from airsql.operators import SQLAppendOperator, SQLExecuteQueryOperator
from airsql.runtime.connections import look_up
from airsql.triggers import JobTrigger
from tests.faults.running import Copy, execute, role
from tests.faults.test_clearing import Shop, assert_says_so
from tests.support import dag_test

UNKNOWN = "An earlier run of this task may have committed"


@pytest.fixture
def login(pg, add_connection):
    """Have the connection log in as a new role that may write ``public``, and return its name."""

    def change(rights="", **extra):
        fields = role(pg, rights)
        name = fields["login"]
        pg.rows(f"GRANT CREATE ON DATABASE {pg.connection['schema']} TO {name}")
        pg.rows(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}")
        add_connection(fields | {"extra": extra}, pg.conn_id)
        return name

    return change


def shop_of(db):
    shop = Shop(db)
    shop.writer("appended", SQLAppendOperator)
    shop.writer("script", SQLExecuteQueryOperator)
    return shop


def assert_refused(shop, cause, how="retry"):
    errors = shop.run_again(*shop.writers, how=how, fails=True).errors
    assert all(UNKNOWN in str(errors[name]) and cause in str(errors[name]) for name in shop.writers), errors
    assert shop.values() == {name: [1] for name in shop.writers}


def assert_found(shop):
    assert_says_so(shop.run_again(*shop.writers, how="retry"), *shop.writers)
    assert shop.values() == {name: [1] for name in shop.writers}


@pytest.mark.parametrize("how", ["retry", "tasks"])
def test_a_login_that_cannot_read_the_receipts_is_refused_until_the_task_is_cleared(pg, login, how):
    shop = shop_of(pg)
    login()
    shop.lose_the_commits()
    login()
    assert_refused(shop, "may not read", how)
    shop.run_again(*shop.writers, how="tasks")
    assert shop.values() == {"appended": [1, 2], "script": [1, 2]}


def test_a_member_of_the_earlier_role_finds_its_receipts(pg, login):
    shop = shop_of(pg)
    first = login()
    shop.lose_the_commits()
    login(f"IN ROLE {first}")
    assert_found(shop)


def test_receipts_are_found_in_an_earlier_work_schema(pg, monkeypatch):
    shop = shop_of(pg)
    shop.lose_the_commits()
    monkeypatch.setenv("AIRFLOW__AIRSQL__WORK_SCHEMA", "elsewhere")
    assert_found(shop)


def test_a_retry_under_another_login_writes_if_the_earlier_one_never_did(pg, login):
    shop = shop_of(pg)
    pg.rows(f"REVOKE ALL ON source FROM {login()}")
    assert len(dag_test.run_dag(shop.dag).errors) == 2
    login()
    shop.run_again(*shop.writers, how="retry")
    assert shop.values() == {"appended": [1], "script": [1]}


@pytest.mark.parametrize("takes_a_role", [False, True])
def test_a_dropped_role_may_have_taken_its_receipts_with_it(pg, login, takes_a_role):
    shop = shop_of(pg)
    first = login()
    shop.lose_the_commits()
    pg.rows(f"DROP OWNED BY {first}; DROP ROLE {first}")
    second = login()
    if takes_a_role:
        login(f"IN ROLE {second}", options=f"-c role={second}")
    assert_refused(shop, "no longer exists")


@pytest.mark.parametrize("taken_by", ["options", "ALTER ROLE"])
def test_logins_that_take_one_role_may_come_and_go(pg, login, taken_by):
    shop = shop_of(pg)
    shared = login()

    def log_in():
        if taken_by == "options":
            return login(f"NOINHERIT IN ROLE {shared}", options=f"-c role={shared}")
        name = login(f"NOINHERIT IN ROLE {shared}")
        pg.rows(f"ALTER ROLE {name} SET role = {shared}")
        return name

    first = log_in()
    shop.lose_the_commits()
    pg.rows(f"DROP OWNED BY {first}; DROP ROLE {first}")
    log_in()
    assert_found(shop)


@pytest.mark.parametrize("change", ["SET role = {}", "RESET role"])
def test_receipts_are_found_after_the_server_gives_the_login_another_role(pg, login, change):
    shop = shop_of(pg)
    shared = login()
    name = login(f"NOINHERIT IN ROLE {shared}")
    if change == "RESET role":
        pg.rows(f"ALTER ROLE {name} SET role = {shared}")
    shop.lose_the_commits()
    pg.rows(f"ALTER ROLE {name} {change.format(shared)}")
    assert_found(shop)


def test_a_login_that_begins_to_take_a_role_finds_its_own_receipts(pg, login, add_connection):
    shop = shop_of(pg)
    shared = login()
    fields = pg.connection | {"login": login(f"IN ROLE {shared}"), "password": "first"}
    shop.lose_the_commits()
    add_connection(fields | {"extra": {"options": f"-c role={shared}"}}, pg.conn_id)
    assert_found(shop)


def test_a_retry_under_the_same_login_is_not_refused_for_other_tables(pg, login):
    shop = shop_of(pg)
    shared = login()
    name = login(f"IN ROLE {shared}")
    pg.rows(
        "CREATE SCHEMA shut; CREATE TABLE shut.airsql_receipts_a (operation text, outcome text);"
        f"CREATE TABLE airsql_receipts_b (); ALTER TABLE airsql_receipts_b OWNER TO {name};"
        f"ALTER TABLE shut.airsql_receipts_a OWNER TO {shared}; REVOKE ALL ON source FROM {name}, {shared}"
    )
    assert len(dag_test.run_dag(shop.dag).errors) == 2
    pg.rows(f"GRANT ALL ON source TO {name}")
    shop.run_again(*shop.writers, how="retry")
    assert shop.values() == {"appended": [1], "script": [1]}


async def test_a_trigger_that_is_given_a_new_login_does_not_write_again(pg, gates, login):
    first = login()
    copy = Copy(execute(pg.conn_id, "INSERT INTO done VALUES ('a')"))
    await copy
    pg.rows(f"ALTER ROLE {first} NOLOGIN")
    pg.rows(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{first}'")
    # The trigger looks its connection up just before that is edited.
    await look_up(pg.conn_id, since=time.time())
    login()
    with pytest.raises(AirsqlError, match=UNKNOWN):
        await copy.again()
    assert gates.done() == ["a"]


def test_an_interruption_under_an_earlier_work_schema_fails_only_one_try(pg, monkeypatch):
    shop = Shop(pg)
    script = shop.writer("script", SQLExecuteQueryOperator, autocommit=True)
    pg.rows("CREATE SEQUENCE tries")
    stop = "PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5) WHERE nextval('tries') = 1"
    script.sql = f"DO $$ BEGIN {stop}; {script.sql}; END $$"
    with patch.object(Receipts, "remove", side_effect=OutageError("The worker died.")):
        assert dag_test.run_dag(shop.dag).errors
    monkeypatch.setenv("AIRFLOW__AIRSQL__WORK_SCHEMA", "elsewhere")
    with patch("airsql.operators.base.JobOperator._is_final", return_value=False):
        assert "interrupted" in str(shop.run_again("script", how="retry", fails=True).errors["script"])
    shop.run_again("script", how="retry")
    assert shop.values() == {"script": [1]}


@pytest.fixture
def new_login_on_deferring(monkeypatch, login):
    run = JobTrigger.run

    def after_a_change(trigger):
        login()
        return run(trigger)

    monkeypatch.setattr(JobTrigger, "run", after_a_change)


def test_a_statement_is_not_sent_again_by_a_worker_with_another_login(
    pg, login, new_login_on_deferring, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__AIRSQL__INLINE_SECONDS", "0.2")
    shop = Shop(pg)
    script = shop.writer("script", SQLExecuteQueryOperator, deferrable=True)
    script.sql += ", pg_sleep(0.6)"
    login()
    assert UNKNOWN in str(dag_test.run_dag(shop.dag).errors["script"])
    assert shop.values() == {"script": [1]}


def test_a_retry_knows_the_login_of_the_worker_that_took_over(pg, login, new_login_on_deferring):
    shop = Shop(pg)
    shop.writer("script", SQLExecuteQueryOperator, deferrable=True)
    login()
    shop.lose_the_commits()
    login()
    assert_refused(shop, "may not read")


@pytest.mark.parametrize("database", ["pg", "maria", "duck"])
def test_a_retry_that_comes_after_its_receipt_has_expired_is_refused(database, request, monkeypatch):
    shop = shop_of(request.getfixturevalue(database))
    shop.lose_the_commits()
    monkeypatch.setenv("AIRFLOW__AIRSQL__RECEIPT_DAYS", str(0.01 / 86_400))
    time.sleep(0.01)
    assert_refused(shop, "receipts are kept for only")


def test_a_retry_knows_its_key_after_airflow_has_removed_expired_state(pg):
    shop = shop_of(pg)
    shop.lose_the_commits()
    with create_session() as session:
        session.execute(delete(TaskStateStoreModel).where(TaskStateStoreModel.expires_at.is_not(None)))
    assert_found(shop)


def test_a_retry_with_another_default_database_on_mariadb_is_refused(maria, add_connection):
    shop = shop_of(maria)
    shop.lose_the_commits()
    maria.rows(f"CREATE DATABASE {maria.schema}_other")
    add_connection(maria.connection | {"schema": f"{maria.schema}_other"}, maria.conn_id)
    assert_refused(shop, "another database")


def test_a_retry_whose_bigquery_jobs_go_to_another_project_is_refused(bq, google, add_connection):
    shop = shop_of(bq)
    shop.lose_the_commits()
    add_connection(google.connection(is_anonymous=True, project="other"), bq.conn_id)
    assert_refused(shop, "another database or project")
