"""A write to a table without transactions is never repeated, however the SQL reaches it."""

import asyncio
from contextlib import closing

import pytest

from airsql import Table
from airsql.backends.mysql.session import Session
from airsql.errors import AirsqlError, CheckFailedError
from airsql.runtime.attempt import Checkpoint
from airsql.runtime.connections import Endpoint
from tests.backends.mysql.running import execute, sessions_running
from tests.support.databases import unique
from tests.write.desk import Desk

TABLES = """
CREATE TABLE log (n int) ENGINE=Aria; CREATE TABLE t (n int); CREATE TABLE front (n int);
CREATE VIEW inner_view AS SELECT n FROM log; CREATE VIEW outer_view AS SELECT n FROM inner_view;
CREATE PROCEDURE note() INSERT INTO outer_view VALUES (1);
CREATE FUNCTION noted() RETURNS int BEGIN CALL NOTE(); RETURN 1; END;
CREATE VIEW noting AS SELECT noted() AS n;
CREATE TRIGGER noter AFTER INSERT ON t FOR EACH ROW INSERT INTO log VALUES (1);
CREATE TRIGGER passer AFTER INSERT ON front FOR EACH ROW INSERT INTO t VALUES (1)
"""
ROUTES = [
    "INSERT INTO log VALUES (1)",
    "INSERT INTO outer_view VALUES (1)",
    "INSERT INTO front VALUES (1)",
    "SET @n = noted()",
    "SELECT n FROM noting",
]
REFUSED = "cannot be rolled back: .* not run again"


@pytest.fixture(autouse=True)
def tables(maria):
    maria.rows(TABLES)


@pytest.fixture
def limited(maria, add_connection):
    """A login that can see no view's, trigger's or routine's definition."""
    user = unique("user")
    rights = "SELECT, INSERT, UPDATE, DELETE, CREATE, CREATE TEMPORARY TABLES, EXECUTE"
    maria.rows(f"GRANT {rights} ON {maria.schema}.* TO {user} IDENTIFIED BY 'secret'")
    return add_connection(maria.connection | {"login": user, "password": "secret"})


def logged(maria):
    return len(maria.rows("SELECT * FROM log"))


async def losing_its_session(maria, conn_id, sql):
    """Run a script whose first session is killed once the SQL has run."""
    with closing(maria.server.connect()) as gate:
        gate.query(f"DO GET_LOCK('{maria.schema}', 60)")
        task = asyncio.create_task(execute(conn_id, f"{sql}; DO GET_LOCK('{maria.schema}', 307)"))
        (thread,) = await sessions_running(maria, "307)")
        maria.rows(f"KILL {thread}")
    await task


@pytest.mark.parametrize("sees_definitions", [True, False])
async def test_neither_a_retry_nor_a_new_session_repeats_a_script(maria, limited, sees_definitions):
    conn_id = maria.conn_id if sees_definitions else limited
    for count, sql in enumerate(ROUTES, 1):
        key = Checkpoint().key
        for message in ("absent", REFUSED):
            with pytest.raises(AirsqlError, match=message):
                await execute(conn_id, f"{sql}; DELETE FROM absent", Checkpoint(key))
        with pytest.raises(AirsqlError, match=REFUSED):
            await losing_its_session(maria, conn_id, sql)
        assert logged(maria) == 2 * count


@pytest.mark.parametrize("sees_definitions", [True, False])
async def test_a_procedure_that_fails_half_way_is_rolled_back_or_not_repeated(
    maria, limited, sees_definitions
):
    maria.rows("CREATE TABLE kept (n int)")
    for work, second in {
        "INSERT INTO kept VALUES (1)": "absent",
        "INSERT INTO log VALUES (1)": REFUSED,
        "INSERT INTO log VALUES (1); START TRANSACTION": REFUSED,
        "EXECUTE IMMEDIATE 'INSERT INTO log VALUES (1)'": REFUSED,
    }.items():
        maria.rows(f"CREATE OR REPLACE PROCEDURE half() BEGIN {work}; DELETE FROM absent; END")
        for message in ("absent", second):
            with pytest.raises(AirsqlError, match=message):
                await execute(maria.conn_id if sees_definitions else limited, "CALL half()", Checkpoint(work))
    assert (maria.rows("SELECT * FROM kept"), logged(maria)) == ([], 3)


@pytest.mark.parametrize(
    "sql", ["INSERT INTO inner_view VALUES (1)", "INSERT INTO t VALUES (1)", "DO noted()"]
)
async def test_a_write_to_a_table_that_the_catalog_hides_is_not_repeated(maria, limited, sql):
    hidden = f"{maria.schema}_hidden"
    maria.rows(f"CREATE DATABASE {hidden}; RENAME TABLE log TO {hidden}.log")
    maria.rows(f"CREATE OR REPLACE VIEW inner_view AS SELECT n FROM {hidden}.log")
    maria.rows(
        f"CREATE OR REPLACE TRIGGER noter AFTER INSERT ON t FOR EACH ROW INSERT {hidden}.log SET n = 1"
    )
    ((user,),) = await execute(limited, "SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', 1)")
    maria.rows(f"GRANT SHOW VIEW, TRIGGER ON {maria.schema}.* TO {user}; GRANT SELECT ON mysql.* TO {user}")
    with pytest.raises(AirsqlError, match=REFUSED):
        await losing_its_session(maria, limited, sql)
    key = Checkpoint().key
    for message in ("absent", REFUSED):
        with pytest.raises(AirsqlError, match=message):
            await execute(limited, f"{sql}; DELETE FROM absent", Checkpoint(key))
    assert len(maria.rows(f"SELECT * FROM {hidden}.log")) == 2


async def test_a_write_is_found_after_a_setting(maria, add_connection):
    key, rows = Checkpoint().key, "SELECT IF(seq = 1, 1, 'odd') FROM seq_1_to_2"
    for message in ("odd", REFUSED):
        with pytest.raises(AirsqlError, match=message):
            await execute(
                maria.conn_id, f"SET STATEMENT big_tables = 0 FOR INSERT log {rows}", Checkpoint(key)
            )
    maria.rows(f"CREATE DATABASE {maria.schema}_home")
    elsewhere = add_connection(maria.connection | {"schema": f"{maria.schema}_home"})
    with pytest.raises(AirsqlError, match=REFUSED):
        await losing_its_session(maria, elsewhere, f"USE {maria.schema}; DROP TABLE front; {ROUTES[0]}")
    assert logged(maria) == 2


async def test_a_trigger_that_the_login_can_follow_to_its_end_is_no_obstacle(maria, limited):
    maria.rows("CREATE TABLE kept (n int)")
    maria.rows(
        "CREATE OR REPLACE TRIGGER noter AFTER INSERT ON t FOR EACH ROW INSERT kept SET n = NEW.n * 2.0"
    )
    ((user,),) = await execute(limited, "SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', 1)")
    maria.rows(f"GRANT TRIGGER ON {maria.schema}.* TO {user}")
    await losing_its_session(maria, limited, "INSERT INTO t VALUES (1)")
    assert maria.rows("SELECT * FROM kept") == [(2,)]


async def test_a_hidden_procedure_is_not_called_again_after_a_lost_session(maria, limited):
    maria.rows(
        "CREATE PROCEDURE slow() BEGIN CALL note(); DO SLEEP(308 * (SELECT COUNT(*) = 1 FROM log)); END"
    )
    key = Checkpoint().key
    task = asyncio.create_task(execute(limited, "CALL slow()", Checkpoint(key)))
    (thread,) = await sessions_running(maria, "SLEEP(308")
    maria.rows(f"KILL {thread}")
    with pytest.raises(AirsqlError):
        await task
    with pytest.raises(AirsqlError, match=REFUSED):
        await execute(limited, "CALL slow()", Checkpoint(key))
    assert logged(maria) == 1


async def test_on_mysql_a_table_is_not_known_to_lack_triggers_without_that_right(maria, limited, monkeypatch):
    monkeypatch.setattr(Session, "is_mariadb", False)
    maria.rows("CREATE TABLE kept (n int)")
    with pytest.raises(AirsqlError, match=REFUSED):
        await losing_its_session(maria, limited, "INSERT INTO kept VALUES (1)")
    ((user,),) = await execute(limited, "SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', 1)")
    maria.rows(f"GRANT TRIGGER ON {maria.schema}.* TO {user}")
    await losing_its_session(maria, limited, "INSERT INTO kept VALUES (2)")
    assert maria.rows("SELECT * FROM kept") == [(2,)]


@pytest.mark.parametrize(
    ("script", "autocommit"),
    [
        ("INSERT INTO t SELECT n FROM later", False),
        ("INSERT INTO log VALUES (1); SELECT n FROM later", True),
        (
            "CREATE TEMPORARY TABLE m (n int) ENGINE=MEMORY; INSERT INTO m VALUES (1); "
            "INSERT INTO kept SELECT n FROM later; DROP TABLE m; INSERT INTO log VALUES (1)",
            False,
        ),
    ],
)
async def test_a_script_that_left_nothing_half_done_is_retried(maria, script, autocommit):
    maria.rows("CREATE TABLE kept (n int)")
    key = Checkpoint().key
    with pytest.raises(AirsqlError, match="later"):
        await execute(maria.conn_id, script, Checkpoint(key), autocommit=autocommit)
    maria.rows("CREATE TABLE later AS SELECT 3 AS n")
    for _ in range(2):
        await execute(maria.conn_id, script, Checkpoint(key), autocommit=autocommit)
    assert logged(maria) == 1


async def test_a_script_that_only_reads_such_a_table_is_one_transaction(maria, limited):
    maria.rows("INSERT INTO log VALUES (2); CREATE TABLE kept AS SELECT 1 AS n")
    with pytest.raises(AirsqlError, match="absent"):
        await execute(maria.conn_id, "DELETE FROM kept; INSERT INTO kept SELECT absent FROM log")
    for conn_id in (maria.conn_id, limited):
        await losing_its_session(maria, conn_id, "INSERT INTO kept SELECT n FROM outer_view")
    await execute(maria.conn_id, 'DELETE FROM kept WHERE CONCAT(n) = "\N{GRINNING FACE}"')
    assert maria.rows("SELECT n FROM kept") == [(1,), (2,), (2,)]


async def test_a_writer_refuses_a_trigger_or_function_that_writes_one(desk, maria):
    for source, table in (("SELECT 1 AS n", "front"), ("SELECT n FROM noting", "fresh")):
        with pytest.raises(AirsqlError, match="the table log uses the engine Aria"):
            await desk.write(source, "append", desk.table(table))
    await desk.write("SELECT n FROM outer_view", "append", desk.table("fresh"))
    assert logged(maria) == 0


@pytest.mark.parametrize("name", ['"odd"', "o`dd`", "o\ndd"])
async def test_a_table_is_found_whatever_its_name(desk, maria, name):
    maria.rows(f"RENAME TABLE log TO {desk.dialect.identifier(name)}")
    with pytest.raises(AirsqlError, match="uses the engine Aria"):
        await desk.write("SELECT 1 AS n", "append", Table(maria.conn_id, '"' + name.replace('"', '""') + '"'))


async def test_a_writer_that_cannot_see_its_trigger_is_retried_only_after_a_rollback(desk, maria, limited):
    desk.endpoint = Endpoint(limited, {})

    async def fail(key):
        options = {"checkpoint": Checkpoint(key), "checks": ["SELECT 1 = 0"]}
        await desk.write("SELECT 1 AS n", "append", Table(limited, "t"), **options)

    with pytest.raises(CheckFailedError):
        await fail("partial")
    with pytest.raises(AirsqlError, match=REFUSED):
        await fail("partial")
    maria.rows("ALTER TABLE log ENGINE=InnoDB")
    for _ in range(2):
        with pytest.raises(CheckFailedError):
            await fail("whole")
    assert logged(maria) == 1


@pytest.mark.parametrize(
    "source", ["SELECT counted() AS n", "SELECT NEXTVAL(ids) AS n", "SELECT * FROM counting"]
)
async def test_a_writers_query_may_not_write(maria, source):
    maria.rows(
        "CREATE TABLE calls (n int); CREATE TABLE plain (n int); CREATE SEQUENCE ids;"
        "CREATE FUNCTION counted() RETURNS int BEGIN INSERT INTO calls VALUES (1); RETURN 1; END;"
        "CREATE VIEW counting AS SELECT counted() AS n"
    )
    desk = Desk(maria)
    with pytest.raises(AirsqlError, match="its query writes"):
        await desk.write(source, "append", desk.table("plain"))
    assert not maria.rows("SELECT * FROM calls UNION ALL SELECT * FROM plain")
