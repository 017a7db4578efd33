"""Everything through PgBouncer in transaction mode, where sessions are shared."""

import asyncio

import psycopg
import pytest

from airsql import File
from airsql.backends.postgres import DIALECT
from airsql.errors import AirsqlError
from airsql.jobs.base import advance
from airsql.jobs.files import ExportFile
from airsql.jobs.rows import QueryRows
from airsql.model.statements import Query
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from tests.faults.running import Copy, execute, role, write
from tests.support.postgres_servers import PgBouncer
from tests.support.waiting import eventually

LITTER = """
SET SESSION work_mem = '77MB'; SELECT set_config('statement_timeout', '77s', false);
SELECT pg_advisory_lock(7); PREPARE mine AS SELECT 1; LISTEN news; DECLARE c CURSOR WITH HOLD FOR SELECT 1
"""
# PgBouncer itself sets the five settings left out here, for each client in turn.
STATE = """
SELECT (SELECT array_agg(name ORDER BY name) FROM pg_settings WHERE source = 'session' AND name NOT IN
        ('application_name', 'client_encoding', 'DateStyle', 'standard_conforming_strings', 'TimeZone')),
    current_user,
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'),
    (SELECT count(*) FROM pg_prepared_statements),
    (SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_cursors), to_regclass('scratch')
"""


@pytest.fixture
def pooled(pg, add_connection):
    with PgBouncer(pg.server, {"default_pool_size": 2}) as pooler:
        pooler.conn_id = add_connection(
            pooler.connection(pg.database) | {"extra": {"airsql_max_statements": 20}}
        )
        yield pooler


def states(pooler, pg):
    """What each of the pooler's two sessions remembers."""
    with psycopg.connect(pooler.dsn(pg.database)) as one, psycopg.connect(pooler.dsn(pg.database)) as other:
        return [client.execute(STATE).fetchone() for client in (one, other)]


async def test_twenty_clients_on_two_sessions_query_export_and_merge_twice(pg, pooled, tmp_path):
    pg.rows("CREATE TABLE counts (id int, n int)")

    async def client(n):
        for turn in (1, 2):
            bound = await Copy(execute(pooled.conn_id, f"SELECT {DIALECT.literal(f'client {n}?%')}"))
            assert bound.results[0].rows == [(f"client {n}?%",)]
            rows = QueryRows(Endpoint(pooled.conn_id), Query(f"SELECT generate_series({n}, {n + turn}) AS n"))
            await advance(ExportFile(rows, File(str(path := tmp_path / f"{n}.csv"))), Attempt())
            assert path.read_text().split()[1:] == [str(n + step) for step in range(turn + 1)]
            source = f"SELECT {n} AS id, coalesce(max(n), 0) + 1 AS n FROM counts WHERE id = {n}"
            await Copy(write(pooled.conn_id, source, "merge", "counts", conflict_columns=["id"]))

    await asyncio.gather(*map(client, range(20)))
    assert pg.rows("SELECT * FROM counts ORDER BY id") == [(n, 2) for n in range(20)]


@pytest.mark.parametrize(
    ("ending", "terms"),
    [
        ("CREATE TEMP TABLE scratch (n int)", {}),
        ("SET ROLE pg_monitor", {}),
        ("SELECT 1 / 0", {}),
        ("SELECT 1", {"read_only": True}),
        ("CREATE TEMP TABLE scratch (n int)", {"autocommit": True}),
        ("SELECT 1 / 0", {"autocommit": True}),
    ],
)
async def test_a_script_leaves_nothing_on_the_poolers_sessions(pg, pooled, ending, terms):
    clean = states(pooled, pg)
    await Copy(execute(pooled.conn_id, "VACUUM pg_am", autocommit=True))
    jobs = [execute(pooled.conn_id, f"{LITTER}; {ending}", **terms)] * 3
    ends = await asyncio.gather(*map(Copy, jobs), return_exceptions=True)
    assert [isinstance(end, AirsqlError) for end in ends] == ["/ 0" in ending] * 3
    await eventually(lambda: states(pooled, pg) == clean, 5)


@pytest.mark.parametrize(
    "setting", ["SET my.name = 'n{}'", "SELECT pg_catalog.set_config('my.name', 'n{}', false)"]
)
async def test_an_autocommit_script_keeps_its_settings_from_session_to_session(pg, gates, pooled, setting):
    insert = "INSERT INTO done VALUES (current_setting('my.name'));"
    jobs = [execute(pooled.conn_id, f"{setting.format(n)}; {insert * 3}", autocommit=True) for n in range(6)]
    await asyncio.gather(*map(Copy, jobs))
    assert gates.done() == sorted([f"n{n}" for n in range(6)] * 3)


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TEMP TABLE done (task text); DELETE FROM done",
        "SET search_path = other; VACUUM done",
        "DO $$ BEGIN SET search_path = other; END $$; VACUUM public.done; DELETE FROM done",
    ],
)
async def test_what_needs_one_session_across_transactions_is_refused(pg, gates, pooled, script):
    pg.rows("INSERT INTO done VALUES ('precious')")
    with pytest.raises(AirsqlError, match="goes through a pooler"):
        await Copy(execute(pooled.conn_id, script, autocommit=True))
    assert gates.done() == ["precious"]


@pytest.mark.parametrize("script", ["VACUUM done", "INSERT INTO done VALUES ('a'); VACUUM done"])
async def test_another_clients_leftover_setting_is_not_taken_for_the_scripts(pg, gates, pooled, script):
    with psycopg.connect(pooled.dsn(pg.database)) as other:
        other.execute("SET extra_float_digits = 3")
    await Copy(execute(pooled.conn_id, script, autocommit=True))
    assert pg.rows("SELECT pg_stat_get_vacuum_count('done'::regclass)") == [(1,)]


async def test_a_later_copy_takes_over_through_the_pooler(gates, pooled):
    first = Copy(execute(pooled.conn_id, "SAVEPOINT needs_its_client; INSERT INTO done SELECT gate('a')"))
    old = await eventually(gates.pids)
    second = first.again()
    await eventually(lambda: gates.pids() and gates.pids() != old)
    gates.open()
    assert await first == await second
    assert gates.done() == ["a"]


@pytest.mark.parametrize(
    ("meddling", "terms"),
    [
        ("SELECT 1", {}),
        ("SELECT 1", {"read_only": True}),
        ("SET search_path = public; SET ROLE NONE; SELECT public.switch_tenant()", {}),
        ("SELECT public.switch_tenant(); RESET ALL", {"autocommit": True}),
        ("DO $$ BEGIN PERFORM public.switch_tenant(); END $$", {"autocommit": True}),
        ("VACUUM t; SELECT 1; VACUUM t; SELECT public.switch_tenant()", {"autocommit": True}),
    ],
)
async def test_the_poolers_own_settings_outlast_every_task(pg, add_connection, meddling, terms):
    owner = role(pg, "SUPERUSER")["login"]
    pg.rows("""
        CREATE SCHEMA app; CREATE TABLE app.t (who text); CREATE TABLE public.t (who text);
        CREATE FUNCTION switch_tenant() RETURNS text RETURN set_config('app.tenant', 'other', false)
    """)
    setup = f"SET search_path = app; SET app.tenant = own; SET ROLE {owner}"
    who = "SELECT concat(current_setting('app.tenant'), ' ', current_user) AS who"
    with PgBouncer(pg.server, {"default_pool_size": 1}, connect_query=setup) as pooler:
        conn_id = add_connection(pooler.connection(pg.database))
        with psycopg.connect(pooler.dsn(pg.database), autocommit=True) as other_client:
            await Copy(execute(conn_id, meddling, **terms))
            await Copy(execute(conn_id, f"INSERT INTO t {who}"))
            await Copy(write(conn_id, f"{who} WHERE public.switch_tenant() IS NULL", table="t"))
            await Copy(write(conn_id, who, table="t"))
            other_client.execute(f"INSERT INTO t {who}")
    assert pg.rows("TABLE app.t") == [(f"own {owner}",)] * 3
