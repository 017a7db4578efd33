"""A Postgres write happens once, whatever becomes of the copies of its trigger."""

import asyncio
import signal
import sys

import pytest

from airsql.devtools.servers.process import Process
from airsql.errors import AirsqlError
from airsql.jobs.base import Envelope
from airsql.model import codec
from airsql.runtime.attempt import Checkpoint
from tests.backends.google.running import next_try
from tests.faults.lost_commit import LostCommit
from tests.faults.running import Copy, execute, role, write
from tests.support.postgres_servers import Standby
from tests.support.waiting import eventually

INSERT = "INSERT INTO done SELECT gate('a') RETURNING pg_backend_pid()"
ROUTINE_IN_LATIN_1 = r"""
DO $$ BEGIN EXECUTE format('CREATE FUNCTION f() RETURNS text LANGUAGE sql AS %L',
    'SELECT set_config(''my.id'', ''a'', true) -- caf' || convert_from('\xe9', 'SQL_ASCII')); END $$
"""
TRIGGERER = """
import asyncio, sys
from airsql.triggers import JobTrigger
async def main():
    async for event in JobTrigger(sys.argv[1]).run():
        print("event", event.payload, flush=True)
asyncio.run(main())
"""


@pytest.fixture(params=["statement", "append"])
def job_on(request):
    if request.param == "statement":
        return lambda conn_id: execute(conn_id, INSERT)
    return lambda conn_id: write(conn_id, "SELECT gate('a') AS task")


async def test_copies_at_once_write_once_and_report_the_same(pg, gates, job_on):
    gates.open()
    checkpoints = [Checkpoint() for _ in range(5)]
    results = await asyncio.gather(*(Copy(job_on(pg.conn_id), checkpoint) for checkpoint in checkpoints * 3))
    assert results[:5] == results[5:10] == results[10:]
    assert gates.done() == ["a"] * 5


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
async def test_so_do_copies_whose_snapshots_hide_each_others_receipts(pg, gates, level):
    gates.open()
    job = execute(pg.conn_id, f"BEGIN ISOLATION LEVEL {level}; {INSERT}")
    await asyncio.gather(*(Copy(job, checkpoint) for checkpoint in [Checkpoint() for _ in range(3)] * 3))
    assert gates.done() == ["a"] * 3


@pytest.mark.parametrize("cut", [True, False], ids=["reply lost", "killed before the event"])
async def test_a_commit_that_nobody_heard_of_is_not_repeated(pg, gates, add_connection, job_on, cut):
    gates.open()
    async with LostCommit(pg.server.port, cut=cut) as relay:
        copy = Copy(job_on(add_connection(pg.connection | {"port": relay.port})))
        await asyncio.wait_for(relay.committed.wait(), 60)
        assert gates.done() == ["a"]
        if not cut:
            copy.task.cancel()
            copy = copy.again()
        result = await copy
        assert result.facts["row_count"] == 1
        assert await Copy(copy.job, next_try(copy.checkpoint)) == result
    assert gates.done() == ["a"]


async def test_a_stalled_copy_is_taken_over_and_reports_the_others_write(pg, gates, tmp_path):
    envelope = Envelope(execute(pg.conn_id, f"SAVEPOINT needs_its_client; {INSERT}"), Checkpoint())
    stalled = Process([sys.executable, "-c", TRIGGERER, codec.dumps(envelope)], log=tmp_path / "log")
    stalled.start()
    try:
        first = await eventually(gates.pids, 120)
        stalled.signal(signal.SIGSTOP)
        gates.open()
        outcome = await Copy(envelope.job, envelope.checkpoint)
        assert outcome.results[0].rows[0][0] not in first
        stalled.signal(signal.SIGCONT)
        await eventually(lambda: not stalled.running, 60)
    finally:
        stalled.stop(signal.SIGKILL)
    assert codec.loads(stalled.output().rpartition("event ")[2].partition("\n")[0]).result() == outcome
    assert gates.done() == ["a"]


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_and_a_new_password_are_ridden_out(pg, gates, add_connection, crash):
    login = role(pg, "SUPERUSER")
    conn_id = add_connection(login)
    copy = Copy(execute(conn_id, INSERT))
    await eventually(gates.pids)
    pg.rows(f"ALTER ROLE {login['login']} PASSWORD 'second'")
    await asyncio.to_thread(pg.server.restart, crash=crash)
    add_connection(login | {"password": "second"}, conn_id)
    gates.open()
    await copy
    assert gates.done() == ["a"]


async def interrupt(gates, job):
    copy = Copy(job)
    await eventually(gates.pids)
    await copy.kill()
    await eventually(lambda: not gates.pids())
    gates.open()
    return copy


@pytest.mark.parametrize("finder", ["a copy", "a retry"])
async def test_an_interrupted_procedure_is_repeated_only_after_that_was_reported(pg, gates, finder):
    block = (
        "DO $$ BEGIN INSERT INTO done VALUES ('half'); COMMIT; INSERT INTO done SELECT gate('rest'); END $$"
    )
    copy = await interrupt(gates, execute(pg.conn_id, block, autocommit=True))
    checkpoint = copy.checkpoint if finder == "a copy" else next_try(copy.checkpoint)
    for _ in range(2):
        with pytest.raises(AirsqlError, match=r"interrupted.*may have taken effect"):
            await Copy(copy.job, checkpoint)
    assert gates.done() == ["half"]
    for _ in range(2):
        await Copy(copy.job, next_try(checkpoint))
    assert gates.done() == ["half", "half", "rest"]


async def test_a_statement_outside_a_transaction_that_failed_is_simply_retried(pg):
    copy = Copy(execute(pg.conn_id, "CREATE INDEX CONCURRENTLY i ON t (n)", autocommit=True))
    with pytest.raises(AirsqlError, match='"t" does not exist'):
        await copy
    pg.rows("CREATE TABLE t (n int)")
    await Copy(copy.job, next_try(copy.checkpoint))
    assert pg.rows("SELECT tablename FROM pg_indexes WHERE indexname = 'i'") == [("t",)]


async def test_autocommit_resumes_after_its_last_commit_with_its_settings(pg, gates):
    other = role(pg)["login"]
    script = f"""
        SET my.first = 'one'; SET ROLE {other}; INSERT INTO done VALUES ('alone');
        BEGIN; SET my.second = 'two'; INSERT INTO done VALUES ('block'); COMMIT;
        INSERT INTO done SELECT gate(concat(current_setting('my.first'), current_setting('my.second'), user))
    """
    copy = await interrupt(gates, execute(pg.conn_id, script, autocommit=True))
    await copy.again()
    assert gates.done() == ["alone", "block", f"onetwo{other}"]


async def test_a_script_is_not_resumed_without_its_temporary_table(pg, gates):
    pg.rows("INSERT INTO done VALUES ('precious')")
    script = "CREATE TEMP TABLE done (task text); SELECT gate('a'); DELETE FROM done"
    copy = await interrupt(gates, execute(pg.conn_id, script, autocommit=True))
    with pytest.raises(AirsqlError, match="temporary tables ended"):
        await copy.again()
    assert gates.done() == ["precious"]


@pytest.mark.parametrize(
    "change",
    [
        "DO $$ BEGIN SET search_path = app, public; END $$",
        "DO $$ BEGIN CREATE TEMP TABLE done (task text); END $$",
        "CALL set_zone()",
        "INSERT INTO app.done SELECT set_tenant()",
        "INSERT INTO app.done SELECT set_atomically()",
        "DO $$ BEGIN PERFORM set_config('my.' || lower('X'), 'a', false); END $$",
        "DO $$ BEGIN EXECUTE format('SET %s = 1', 'my.x'); END $$",
        "INSERT INTO app.done SELECT set_config('my.tenant', 'a', false)",
    ],
)
async def test_a_script_is_not_resumed_without_what_its_code_did_to_the_session(pg, gates, change):
    pg.rows("""
        CREATE SCHEMA app; CREATE TABLE app.done (task text);
        CREATE FUNCTION set_atomically() RETURNS text BEGIN ATOMIC SELECT set_config('my.n', 'a', false); END;
        CREATE PROCEDURE set_zone() LANGUAGE sql AS $$SET timezone = 'Asia/Tokyo'$$;
        CREATE FUNCTION set_tenant() RETURNS text LANGUAGE sql AS $$SELECT set_config('my.id', 'a', false)$$
    """)
    script = f"{change}; INSERT INTO app.done VALUES ('next'); INSERT INTO done SELECT gate('a')"
    copy = await interrupt(gates, execute(pg.conn_id, script, autocommit=True))
    with pytest.raises(AirsqlError, match="that its code made ended with its session"):
        await copy.again()
    assert gates.done() == []


@pytest.mark.parametrize(
    ("change", "passing"),
    [
        ("CREATE TEMP TABLE done (task text)", "CREATE TEMP TABLE s () ON COMMIT DROP"),
        ("SET search_path = app, public", "SET LOCAL search_path = public"),
    ],
)
async def test_a_change_for_one_transaction_does_not_hide_what_the_session_lost(pg, gates, change, passing):
    pg.rows("CREATE SCHEMA app; CREATE TABLE app.done (task text)")
    script = f"""
        DO $$ BEGIN {change}; END $$; BEGIN; {passing}; INSERT INTO app.done VALUES ('next'); COMMIT;
        INSERT INTO done SELECT gate('a')
    """
    copy = await interrupt(gates, execute(pg.conn_id, script, autocommit=True))
    with pytest.raises(AirsqlError, match="that its code made ended with its session"):
        await copy.again()
    assert gates.done() == []


async def test_a_script_is_resumed_by_another_login_of_its_role(pg, gates, add_connection):
    owner = role(pg, "SUPERUSER")["login"]
    first, second = (role(pg, f"IN ROLE {owner}") | {"extra": {"options": f"-c role={owner}"}} for _ in "12")
    conn_id = add_connection(first)
    script = "INSERT INTO done VALUES ('first'); INSERT INTO done SELECT gate('last')"
    copy = await interrupt(gates, execute(conn_id, script, autocommit=True))
    add_connection(second, conn_id)
    await Copy(copy.job, next_try(copy.checkpoint))
    assert gates.done() == ["first", "last"]


async def test_a_script_runs_but_is_not_resumed_where_routines_cannot_be_read(pg, gates, add_connection):
    login = role(pg)
    pg.rows(f"""
        REVOKE pg_read_all_data FROM {login["login"]}; REVOKE SELECT ON pg_proc FROM PUBLIC;
        GRANT SELECT ON open TO PUBLIC; GRANT CREATE ON DATABASE {login["schema"]} TO PUBLIC
    """)
    conn_id = add_connection(login)
    await Copy(execute(conn_id, "INSERT INTO done VALUES ('a');" * 2, autocommit=True))
    script = "INSERT INTO done VALUES ('b'); INSERT INTO done SELECT gate('c')"
    copy = await interrupt(gates, execute(conn_id, script, autocommit=True))
    with pytest.raises(AirsqlError, match="cannot be resumed"):
        await copy.again()
    assert gates.done() == ["a", "a", "b"]


async def test_a_script_runs_beside_a_routine_whose_text_is_not_utf8(pg, add_connection):
    name = f"{pg.database}_ascii"
    pg.rows(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'SQL_ASCII' LOCALE 'C'")
    conn_id = add_connection(pg.connection | {"schema": name})
    script = "CREATE TABLE t (n int); INSERT INTO t VALUES (1) RETURNING n"
    try:
        await Copy(execute(conn_id, ROUTINE_IN_LATIN_1))
        assert (await Copy(execute(conn_id, script, autocommit=True))).results[0].rows == [(1,)]
    finally:
        pg.rows(f"DROP DATABASE {name} WITH (FORCE)")


async def test_a_script_is_resumed_after_changes_that_ended_with_their_transaction(pg, gates):
    script = """
        DO $$ BEGIN SET LOCAL search_path = public; INSERT INTO done VALUES ('block'); END $$;
        BEGIN; SET LOCAL timezone = 'Asia/Tokyo'; CREATE TEMP TABLE s ON COMMIT DROP AS SELECT 1;
        CREATE TEMPORARY TABLE IF NOT EXISTS "Keyed" (id serial PRIMARY KEY) ON COMMIT DROP; COMMIT;
        INSERT INTO done SELECT gate('last')
    """
    copy = await interrupt(gates, execute(pg.conn_id, script, autocommit=True))
    await copy.again()
    assert gates.done() == ["block", "last"]


async def test_reading_works_on_a_standby_and_under_a_role_that_only_reads(pg, gates, add_connection):
    reader = role(pg, "IN ROLE pg_read_all_data")
    with Standby(pg.server) as standby:
        for fields, refusal in (
            (reader, "permission denied"),
            (standby.connection(pg.database), "read-only"),
        ):
            conn_id = add_connection(fields)
            for terms in ({}, {"autocommit": True}, {"read_only": True}):
                outcome = await Copy(
                    execute(conn_id, "SET work_mem = '8MB'; SELECT count(*) FROM done", **terms)
                )
                assert outcome.results[0].rows == [(0,)]
            with pytest.raises(AirsqlError, match=refusal):
                await Copy(execute(conn_id, "INSERT INTO done VALUES ('a')"))
    assert pg.rows("SELECT FROM pg_namespace WHERE nspname LIKE 'airsql%'") == []
