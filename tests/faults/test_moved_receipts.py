"""A write happens once, or its task fails, if its receipt is no longer where the connection now looks."""

import time

import pytest

from airsql.operators import SQLAppendOperator, SQLExecuteQueryOperator
from airsql.triggers import JobTrigger
from tests.faults.running import role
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


def test_a_dropped_role_may_have_taken_its_receipts_with_it(pg, login):
    shop = shop_of(pg)
    first = login()
    shop.lose_the_commits()
    pg.rows(f"DROP OWNED BY {first}; DROP ROLE {first}")
    login()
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
