"""Kills, lost sessions and statements that commit by themselves."""

import asyncio
import logging
from contextlib import closing

import anyio
import pytest

from airsql.backends.mysql.session import Session
from airsql.errors import AirsqlError
from airsql.model.waits import tag_of
from airsql.runtime.attempt import Checkpoint
from tests.backends.mysql.running import database, execute, sessions_running, wait_for
from tests.support.waiting import eventually

OLD = [(1, "a")]


async def test_a_cancelled_statement_is_killed_and_rolled_back(desk, maria):
    desk.create()
    task = asyncio.create_task(execute(maria.conn_id, "INSERT INTO t (id) VALUES (1); DO SLEEP(301)"))
    await sessions_running(maria, "SLEEP(301)")
    task.cancel()
    await asyncio.wait([task])
    await sessions_running(maria, "SLEEP(301)", count=0)
    assert desk.rows() == []


async def test_a_blocked_script_names_its_blocker_and_outlasts_a_lost_session(desk, maria):
    desk.create(rows=OLD)
    checkpoint, script = Checkpoint(), "INSERT INTO t (id) VALUES (5); UPDATE t SET id = id + 1"
    with closing(maria.server.connect(maria.schema)) as holder:
        holder.query("BEGIN")
        holder.query("UPDATE t SET v = 'held' WHERE id = 1 LIMIT 1")
        task = asyncio.create_task(execute(maria.conn_id, script, checkpoint))
        (thread,) = await sessions_running(maria, "id = id + 1")
        with anyio.fail_after(60):
            while True:
                await anyio.sleep(0.3)  # The server renews its list of locks only if that is left unread.
                state = (await (await database(maria.conn_id)).activity()).states[tag_of(checkpoint.key)]
                if state.kind == "blocked":
                    break
        assert state.blockers[0].pid == holder.thread_id()
        maria.rows(f"KILL {thread}")
    await task
    assert desk.rows("id") == [(2,), (6,)]


async def test_a_script_with_ddl_resumes_after_what_it_committed(maria):
    script = "CREATE TABLE t (id int); INSERT INTO t VALUES (1); CREATE TABLE u LIKE later; SELECT * FROM t"
    key = Checkpoint().key
    with pytest.raises(AirsqlError, match="later"):
        await execute(maria.conn_id, script, Checkpoint(key))
    maria.rows("CREATE TABLE later (id int)")
    assert await execute(maria.conn_id, script, Checkpoint(key)) == [(1,)]


async def test_a_scripts_own_transaction_holds_under_autocommit(desk, maria):
    desk.create(rows=OLD)
    with pytest.raises(AirsqlError, match="absent"):
        await execute(maria.conn_id, "BEGIN; DELETE FROM t; DELETE FROM absent; COMMIT", autocommit=True)
    assert desk.rows() == OLD


async def test_an_interrupted_statement_that_cannot_be_rolled_back_fails_the_try(maria):
    task = asyncio.create_task(execute(maria.conn_id, "CREATE TABLE u AS SELECT SLEEP(302) AS n"))
    (thread,) = await sessions_running(maria, "SLEEP(302)")
    maria.rows(f"KILL {thread}")
    with pytest.raises(AirsqlError, match="may or may not have taken effect"):
        await task


async def test_routines_are_split_whole_and_one_that_writes_runs_once(desk, maria):
    desk.create()
    body = "IF TRUE THEN INSERT INTO t (id) SELECT CASE WHEN TRUE THEN 1 END; END IF; RETURN 7;"
    await execute(maria.conn_id, f"CREATE FUNCTION f() RETURNS int BEGIN {body} END; SELECT 1 AS begin")
    key = Checkpoint().key
    for _ in range(2):
        assert await execute(maria.conn_id, "SELECT f()", Checkpoint(key)) == [(7,)]
    for sql in ("SELECT f()", "DROP TABLE t"):
        with pytest.raises(AirsqlError, match="only reads"):
            await execute(maria.conn_id, sql, read_only=True)
    assert desk.rows("id") == [(1,)]


async def test_sensors_share_sessions_and_none_holds_up_or_fails_another(desk, maria):
    desk.create()
    maria.rows("CREATE TABLE locked (n int); INSERT INTO locked VALUES (1)")
    with closing(maria.server.connect(maria.schema)) as holder:
        holder.query("LOCK TABLES locked WRITE")
        odd = ("SELECT SLEEP(303)", "SELECT n FROM locked", "SELECT misspelt FROM t")
        queries = (*odd, *(f"SELECT MAX(id) + {n} FROM t" for n in range(300)))
        slow, locked, broken, *waits = (asyncio.create_task(wait_for(maria.conn_id, sql)) for sql in queries)
        with pytest.raises(AirsqlError, match="misspelt"):
            await broken
        listed = f"SELECT id FROM information_schema.processlist WHERE db = '{maria.schema}'"
        assert len(maria.server.rows(listed)) < 8
        maria.rows("INSERT INTO t (id) VALUES (1)")
        assert await asyncio.gather(*waits) == [(n + 1,) for n in range(300)]
    assert await locked == (1,)
    slow.cancel()
    await sessions_running(maria, "SLEEP(303)", count=0)


async def test_sensors_that_share_a_probe_see_every_change_and_only_their_own_errors(maria):
    maria.rows(
        "CREATE TABLE t (id int, n int); CREATE TABLE gone (n int); INSERT INTO t VALUES (1, 0), (2, 0)"
    )
    cases = {
        "SELECT n FROM t WHERE id = 1 -- a remark": [(0,), (None,)],
        "SELECT n FROM t\nWHERE id = 2": [(0,), None],
        "SELECT n, 'x' FROM t WHERE id = 3": [None, (5, "x")],
        "SELECT id FROM t ORDER BY id DESC": [(2,), (3,)],
        "SELECT id FROM t ORDER BY id LIMIT 1, 1": [(2,), (3,)],
        "WITH x AS (SELECT COUNT(n) AS c FROM t) SELECT c FROM x": [(2,), (1,)],
        "SELECT n FROM gone": [],
        "SELECT 0": [],
    }
    seen = {sql: [] for sql in cases}

    def changed(sql):
        return lambda row: seen[sql].append(row) or row != seen[sql][0]

    *waits, broken, idle = (asyncio.create_task(wait_for(maria.conn_id, sql, changed(sql))) for sql in cases)
    await eventually(lambda: min(map(len, seen.values())) > 4, 60)
    maria.rows("BEGIN; DELETE FROM t; INSERT INTO t VALUES (1, NULL), (3, 5); COMMIT; DROP TABLE gone")
    await asyncio.gather(*waits)
    assert [[rows[0], rows[-1]] for rows in seen.values()][:-2] == list(cases.values())[:-2]
    with pytest.raises(AirsqlError, match="gone"):
        await broken
    assert not idle.done()
    idle.cancel()


@pytest.mark.parametrize(
    ("shape", "waiting", "is_shared"),
    [
        ("SELECT n FROM t WHERE id = {}", (0,), True),
        (
            "SELECT COUNT(*) FROM t JOIN (t AS u) USING (id) WHERE t.n = 1 AND `id` = {} AND 'FROM' > ''",
            (0,),
            True,
        ),
        ("SELECT 1 FROM t WHERE n AND t.id = {} LIMIT 1", None, True),
        ("SELECT 1 FROM t WHERE n AND y = {}", None, False),  # As a constant, 24 means the year 2024.
    ],
)
async def test_sensors_that_differ_in_a_key_share_a_subquery_and_each_sees_its_own_change(
    maria, monkeypatch, shape, waiting, is_shared
):
    maria.rows("CREATE TABLE t (id int PRIMARY KEY) SELECT seq AS id, 0 AS n FROM seq_20_to_39")
    maria.rows("ALTER TABLE t ADD y year; UPDATE t SET y = id")
    send, sent, polls = Session.send, [], {key: [] for key in range(20, 40)}
    monkeypatch.setattr(Session, "send", lambda session, sql: sent.append(sql) or send(session, sql))

    def wait(key):
        return wait_for(
            maria.conn_id, shape.format(key), lambda row: polls[key].append(row) or row != waiting
        )

    waits = {key: asyncio.create_task(wait(key)) for key in polls}
    await eventually(lambda: min(map(len, polls.values())) > 6, 60)
    assert any("JSON_TABLE" in sql for sql in sent) == is_shared
    maria.rows("UPDATE t SET n = 1 WHERE id IN (24, 39)")
    assert [await waits.pop(key) for key in (24, 39)] == [(1,), (1,)]
    assert not any(each.done() for each in waits.values())
    maria.rows("DROP TABLE t")
    assert all("exist" in str(each) for each in await asyncio.gather(*waits.values(), return_exceptions=True))


async def test_sensors_and_writes_ride_out_a_crash_of_the_server(desk, maria, caplog):
    desk.create()
    seen = asyncio.Event()
    sensor = asyncio.create_task(wait_for(maria.conn_id, "SELECT id FROM t", lambda row: seen.set() or row))
    await seen.wait()
    maria.rows("FLUSH LOGS")
    maria.server.process.stop()
    with caplog.at_level(logging.WARNING):
        write = asyncio.create_task(desk.write(OLD, "append"))
        while "Trying again" not in caplog.text and not write.done():  # noqa: ASYNC110
            await anyio.sleep(0.05)
    await anyio.to_thread.run_sync(maria.server.start)
    await write
    assert (await sensor, desk.rows()) == ((1,), OLD)
