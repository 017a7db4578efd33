"""What readers and backups see of a write, and the state in which it leaves the table."""

import asyncio
import subprocess
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial

import psycopg
import pytest

from airsql.backends.postgres.write import rewriting
from airsql.errors import AirsqlError
from airsql.model.write import THIS
from airsql.runtime.attempt import Checkpoint
from tests.support.gates import Gates
from tests.support.postgres_relay import Relay
from tests.support.postgres_servers import Standby

OLD = [(1, "a"), (2, "b")]
AT_GATE = "EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'gate w')"
WAITED = "SELECT gate('w') IS NOT NULL"
WAITING = "pg_locks WHERE relation = 't'::regclass AND NOT granted"
GUARDS = "pg_locks WHERE relation = 't'::regclass AND mode = 'AccessExclusiveLock'"
RETYPING = "SELECT 'x' AS id, 'c' AS v"
RETYPED = (
    "(SELECT atttypid = 'text'::regtype FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum = 1)"
)


@contextmanager
def snapshot(pg, first="SELECT 1"):
    with psycopg.connect(pg.dsn) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        reader.execute(first)
        yield reader


async def test_a_backup_taken_while_a_large_table_is_replaced_has_the_old_rows(connect, pg, postgres, until):
    desk, gates = connect(airsql_truncate_above_mb=1), Gates(pg)
    pg.rows("CREATE TABLE t AS SELECT n, repeat('old', 600) AS v FROM generate_series(1, 10000) n")
    writing = asyncio.create_task(desk.write("SELECT 1 AS n, 'new' AS v", "replace", checks=[WAITED]))
    await until(AT_GATE)
    command = [postgres.binaries / "pg_dump", "--lock-wait-timeout=2s", "--table=t", pg.dsn]
    try:
        backup = await asyncio.to_thread(subprocess.check_output, command, text=True)
    finally:
        gates.open()
        await writing
    assert (backup.count("\toldold"), desk.rows()) == (10000, [(1, "new")])


async def test_a_type_is_widened_under_an_open_snapshot(desk, pg):
    desk.create("id numeric(5, 1), v varchar(3)", OLD)
    with snapshot(pg) as reader:
        await desk.write("SELECT 3.25 AS id, 'long' AS v", "replace")
        assert reader.execute("TABLE t").fetchall() == OLD
    assert desk.types() == {"id": "numeric", "v": "text"}


async def test_a_rewrite_waits_for_older_snapshots(desk, pg):
    desk.create(rows=OLD)
    with snapshot(pg) as reader:
        writing = asyncio.create_task(desk.write(RETYPING, "replace"))
        await asyncio.wait([writing], timeout=1)
        assert reader.execute("TABLE t").fetchall() == OLD
    await writing
    assert desk.rows() == [("x", "c")]


async def test_a_rewrite_gives_way_to_a_snapshot_taken_while_it_runs(desk, pg, until):
    desk.create(rows=OLD)
    gates = Gates(pg)
    writing = asyncio.create_task(desk.write(RETYPING, "replace", checks=[WAITED]))
    await until(AT_GATE)
    with snapshot(pg) as reader:
        gates.open()
        assert (await asyncio.to_thread(reader.execute, "TABLE t")).fetchall() == OLD
    await writing
    assert desk.rows() == [("x", "c")]


async def test_a_rewrite_gives_way_to_a_snapshot_taken_while_its_receipt_is_written(desk, pg, until):
    await desk.write(OLD, "replace")
    with psycopg.connect(pg.dsn) as holder:
        holder.execute("LOCK airsql_postgres.airsql_receipts_postgres IN SHARE MODE")
        writing = asyncio.create_task(desk.write(RETYPING, "replace"))
        await until("EXISTS (SELECT FROM pg_locks WHERE NOT granted AND mode = 'RowExclusiveLock')")
        with snapshot(pg) as reader:
            holder.commit()
            assert (await asyncio.to_thread(reader.execute, "TABLE t")).fetchall() == OLD
    await writing
    assert desk.rows() == [("x", "c")]


@asynccontextmanager
async def during_the_commit(desk, pg, until, source=RETYPING, **options):
    """Run the block while a replace is in its COMMIT. The block gets a function that lets it end."""
    gates = Gates(pg)
    # A cursor WITH HOLD runs its query inside the COMMIT.
    body = "BEGIN EXECUTE $q$DECLARE c CURSOR WITH HOLD FOR SELECT gate('w')$q$; RETURN true; END"
    pg.rows(f"CREATE FUNCTION hold() RETURNS bool LANGUAGE plpgsql AS $${body}$$")
    pg.rows("GRANT SELECT ON open TO PUBLIC")
    writing = asyncio.create_task(desk.write(source, "replace", checks=["SELECT hold()"], **options))
    await until(AT_GATE)

    async def finish():
        await asyncio.to_thread(gates.open)
        await writing

    try:
        yield finish
    finally:
        writing.cancel()
        await asyncio.wait([writing])


@pytest.mark.parametrize("reads_at_once", [True, False])
async def test_a_snapshot_taken_during_the_commit_of_a_rewrite_sees_the_new_rows(
    connect, pg, until, reads_at_once
):
    desk = connect(airsql_max_statements=1)
    desk.create(rows=OLD)
    async with during_the_commit(desk, pg, until) as finish:
        with snapshot(pg) as reader:
            read = partial(asyncio.to_thread, reader.execute, "TABLE t")
            reading = asyncio.create_task(read()) if reads_at_once else read()
            await until(f"(SELECT count(*) FROM {WAITING}) = {1 + reads_at_once}")
            await finish()
            assert (await reading).fetchall() == [("x", "c")]


async def test_a_backup_begun_during_the_commit_of_a_rewrite_has_the_new_rows(desk, pg, postgres, until):
    desk.create(rows=OLD)
    command = [postgres.binaries / "pg_dump", "--table=t", pg.dsn]
    async with during_the_commit(desk, pg, until, "SELECT 3::int2 AS id, 'c' AS v") as finish:
        backup = asyncio.create_task(asyncio.to_thread(subprocess.check_output, command, text=True))
        await until(f"EXISTS (SELECT FROM {WAITING} AND mode = 'AccessShareLock')")
        await finish()
    assert "FROM stdin;\n3\tc\n\\.\n" in await backup


async def test_freezing_changes_no_value_and_nothing_around_the_table(as_role, role, pg, postgres, until):
    pg.rows(f"""
        ALTER ROLE {role} SET extra_float_digits = -3; ALTER ROLE {role} SET DateStyle = 'SQL, DMY';
        SET ROLE {role};
        CREATE TABLE t (id int PRIMARY KEY, v float4, at timestamptz, twice int GENERATED ALWAYS AS (id * 2)
                        STORED);
        INSERT INTO t VALUES (1);
        CREATE TABLE child (id int CONSTRAINT up REFERENCES t ON DELETE CASCADE);
        INSERT INTO child VALUES (1);
        COMMENT ON CONSTRAINT up ON child IS 'kept';
        CREATE TABLE events (name text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO events VALUES (TG_OP); RETURN NULL; END';
        CREATE TRIGGER whole AFTER TRUNCATE ON t EXECUTE FUNCTION note();
        CREATE TRIGGER each AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note();
        CREATE TRIGGER off AFTER INSERT ON t EXECUTE FUNCTION note();
        ALTER TABLE t ENABLE ALWAYS TRIGGER each, DISABLE TRIGGER off
    """)
    command = [postgres.binaries / "pg_dump", "--schema-only", "-t", "t", "-t", "child", pg.dsn]

    async def definitions():
        dump = await asyncio.to_thread(subprocess.check_output, command, text=True)
        return [line for line in dump.splitlines() if not line.startswith("\\")]

    before = await definitions()
    source = "SELECT n AS id, 0.1::float8 + 0.2 AS v, now() AS at FROM generate_series(1, 2) n"
    async with during_the_commit(as_role, pg, until, source) as finish:
        with snapshot(pg) as reader:
            await finish()
            rows = reader.execute("SELECT id, v, twice, now() - at < '1 min' FROM t ORDER BY 1").fetchall()
    assert rows == [(n, 0.1 + 0.2, 2 * n, True) for n in (1, 2)]
    assert (pg.rows("TABLE child"), pg.rows("TABLE events")) == ([(1,)], [("INSERT",)])
    assert await definitions() == [line.replace("v real", "v double precision") for line in before]


async def test_rows_are_frozen_under_forced_row_security(as_role, role, pg, until):
    await as_role.write(OLD, "replace")
    pg.rows(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (true)"
    )
    async with during_the_commit(as_role, pg, until) as finish:
        with snapshot(pg) as reader:
            await finish()
            assert reader.execute("TABLE t").fetchall() == [("x", "c")]
    assert pg.rows("SELECT relforcerowsecurity FROM pg_class WHERE relname = 't'") == [(True,)]


async def test_a_task_that_loses_its_guard_fails_in_each_try_and_after_a_clear(desk, pg, until):
    desk.create(rows=OLD)
    async with during_the_commit(desk, pg, until, checkpoint=Checkpoint(key="k")) as finish:
        assert pg.rows(f"SELECT pg_terminate_backend(pid) FROM {WAITING}") == [(True,)]
        with pytest.raises(AirsqlError, match="was written, but a backup"):
            await finish()
    for later in (Checkpoint(key="k"), Checkpoint(key="k"), Checkpoint(key="cleared", lock_key="k")):
        with pytest.raises(AirsqlError, match=r"was written at .* a backup"):
            await desk.write(OLD, "replace", checkpoint=later)
    assert desk.rows() == [("x", "c")]


async def test_a_rewrite_that_is_cancelled_after_its_commit_lets_the_guard_finish(
    desk, connect, pg, until, monkeypatch
):
    monkeypatch.setattr(rewriting, "_LOOKS", 1000)
    monkeypatch.setattr(rewriting, "_GRACE_SECONDS", 20)
    desk.create(rows=OLD)
    async with Relay(pg.server.port, hold=b"\x0bCOMMIT\x00") as relay:
        remote = connect({"port": relay.port}, sslmode="disable")
        async with during_the_commit(remote, pg, until, checkpoint=Checkpoint(key="k")):
            with snapshot(pg):
                pg.rows("INSERT INTO open VALUES ('statements')")
                await until(RETYPED)
            asyncio.get_running_loop().call_later(0.1, relay.released.set)
    assert (await desk.write("SELECT 1 / 0", "replace", checkpoint=Checkpoint(key="k"))).facts[
        "row_count"
    ] == 1


@pytest.mark.parametrize("has_backup", [True, False])
async def test_a_rewrite_that_never_hears_of_its_commit_is_green_only_if_no_snapshot_began(
    desk, connect, pg, until, has_backup
):
    desk.create(rows=OLD)
    with ExitStack() as stack:
        async with Relay(pg.server.port, hold=b"\x0bCOMMIT\x00") as relay:
            remote = connect({"port": relay.port}, sslmode="disable")
            async with during_the_commit(remote, pg, until, checkpoint=Checkpoint(key="k")):
                if has_backup:
                    stack.enter_context(snapshot(pg))
                pg.rows("INSERT INTO open VALUES ('statements')")
                await until(f"{RETYPED} AND ({has_backup} OR NOT EXISTS (SELECT FROM {GUARDS}))")
                await relay.__aexit__()
        with pytest.raises(AirsqlError, match="a backup") if has_backup else nullcontext():
            await desk.write("SELECT 1 / 0", "replace", checkpoint=Checkpoint(key="k"))
    assert desk.rows() == [("x", "c")]


async def test_a_second_copy_of_a_rewrite_waits_for_the_guard_of_the_first(desk, pg, until):
    desk.create(rows=OLD)
    async with during_the_commit(desk, pg, until, checkpoint=Checkpoint(key="k")) as finish:
        with snapshot(pg) as reader:
            finishing = asyncio.create_task(finish())
            await until(RETYPED)
            copy = await desk.write("SELECT 1 / 0", "replace", checkpoint=Checkpoint(key="k"))
            rows = (await asyncio.to_thread(reader.execute, "TABLE t")).fetchall()
            assert (copy.facts["row_count"], rows) == (1, [("x", "c")])
            await finishing


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("CREATE TABLE heir () INHERITS (t)", "partitions or children"),
        ("CREATE TABLE child (v text REFERENCES t (v))", "child refers to the table and has another owner"),
        ("CREATE PUBLICATION p FOR TABLE t", "publication p has the table"),
    ],
)
async def test_a_rewrite_whose_rows_could_not_be_frozen_is_refused(as_role, pg, setup, cause):
    await as_role.write("SELECT 1 AS id, 'a' AS v", "replace")
    pg.rows(f"ALTER TABLE t ADD UNIQUE (v); {setup}")
    with pytest.raises(AirsqlError, match=f"'id'.*{cause}"):
        await as_role.write("SELECT 2::int8 AS id, 'b' AS v", "append", on_schema_change="evolve")
    assert (as_role.rows(), as_role.types()["id"]) == ([(1, "a")], "integer")


async def test_a_rewrite_that_may_not_wait_says_what_to_do(connect, pg):
    desk = connect(options="-c lock_timeout=200ms")
    desk.create(rows=OLD)
    with snapshot(pg):
        with pytest.raises(AirsqlError, match=r"'id'.*older snapshot.*Cast"):
            await desk.write(RETYPING, "replace")
        await connect(airsql_empty_tables_with="truncate").write(RETYPING, "replace")
    assert desk.rows() == [("x", "c")]


async def test_a_rewrite_is_refused_while_a_standby_may_have_readers(as_role, pg, until):
    await as_role.write("SELECT 1 AS id, 'a'::varchar(1) AS v", "replace")
    with ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, Standby(pg.server))
        await until("EXISTS (SELECT FROM pg_stat_replication)")
        with pytest.raises(AirsqlError, match=r"'id'.*standby"):
            await as_role.write(RETYPING, "replace")
        await as_role.write("SELECT 2 AS id, 'wider' AS v", "replace")
    await until("NOT EXISTS (SELECT FROM pg_stat_replication)")
    assert as_role.rows() == [(2, "wider")]


@pytest.mark.parametrize("change", ["replace", "append", "partition"])
async def test_new_readers_do_not_queue_behind_a_change_of_shape(desk, pg, until, change):
    table = desk.table(partition_by="day") if change == "partition" else desk.table()
    await desk.write("SELECT date '2024-01-01' AS day", "append", table)
    source = "SELECT date '2024-01-02' AS day" + ", 1 AS extra" * (change != "partition")
    mode = "replace" if change == "replace" else "append"
    with snapshot(pg, "TABLE t"):
        writing = asyncio.create_task(desk.write(source, mode, table, on_schema_change="add"))
        await until("EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted)")
        await asyncio.to_thread(pg.rows, "SET lock_timeout = '2s'; SELECT FROM t")
    assert (await writing).facts["row_count"] == 1


async def test_the_users_lock_timeout_bounds_the_wait_and_outlasts_it(connect, pg):
    desk = connect(options="-c lock_timeout=300ms")
    desk.create(rows=OLD)
    with snapshot(pg, "TABLE t"), pytest.raises(AirsqlError, match="lock_timeout"):
        await desk.write("SELECT 1 AS extra", "replace")
    await desk.write(
        "SELECT 1 AS extra", "replace", checks=["SELECT current_setting('lock_timeout') = '300ms'"]
    )
    assert desk.rows() == [(1,)]


@pytest.mark.parametrize("options", [{}, {"replace_where": "n > 0"}])
async def test_a_replaced_table_stays_small_and_analysed_without_autovacuum(desk, pg, options):
    rows = "SELECT n, {} AS run FROM generate_series(1, 20000) n"
    pg.rows(f"CREATE TABLE t WITH (autovacuum_enabled = off) AS {rows.format(0)}")
    [(first,)] = pg.rows("SELECT pg_table_size('t')")
    for run in range(1, 7):
        await desk.write(rows.format(run), "replace", checks=[f"SELECT count(*) > 0 FROM {THIS}"], **options)
    assert pg.rows("SELECT pg_table_size('t')")[0][0] <= 2.5 * first
    assert pg.rows("SELECT most_common_vals::text FROM pg_stats WHERE attname = 'run'") == [("{6}",)]


async def test_an_unknown_way_of_emptying_tables_is_refused(connect):
    desk = connect(airsql_empty_tables_with="drop")
    desk.create(rows=OLD)
    with pytest.raises(AirsqlError, match="'delete' or 'truncate'"):
        await desk.write([], "replace")
