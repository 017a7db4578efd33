"""Committing a rewritten table without showing any reader an empty one.

Most changes of type make Postgres rewrite a table, which then looks empty to every older snapshot. A column
that has moved looks NULL to them. So such a write commits only while no other session holds a snapshot.

Nothing can keep a session from taking one during the commit itself. A second session therefore queues for the
table's lock beforehand, and so gets it ahead of any such reader. If it finds one, it has the rows frozen.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

import anyio
import asyncpg

from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.client.server_settings import FOR_LOADS
from airsql.backends.postgres.execution.transactions import READ_COMMITTED, begin
from airsql.backends.postgres.write import altering, freezing
from airsql.backends.postgres.write.locks import FORGET_ACTIVITY, has_rows
from airsql.errors import AirsqlError, TransientError
from airsql.write.plan import Plan

if TYPE_CHECKING:
    from airsql.backends.postgres.write.writer import PostgresWriter

# A logical subscriber is connected to a database, and a standby to none.
_STANDBYS = """
SELECT FROM pg_catalog.pg_stat_replication JOIN pg_catalog.pg_stat_activity USING (pid) WHERE datid IS NULL
"""
_QUEUED = "SELECT FROM pg_catalog.pg_locks WHERE pid = {pid} AND relation = {oid} AND NOT granted"
_OLDER = """
SELECT pg_catalog.string_agg(pg_catalog.format('pid %s (user %s)', pid, usename), ', ') FROM ({others}) others
WHERE pg_catalog.age(backend_xmin) >= pg_catalog.age('{xid}'::xid)
"""
_GUARDING = f"{READ_COMMITTED}; {FOR_LOADS}; SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0"
_LOOKS, _PAUSE = 10, 0.02
_LOGIN_SECONDS = 5


def _obstacle(writer: PostgresWriter, plan: Plan) -> str | None:
    """Say why the write cannot commit beside other snapshots, if it cannot."""
    rewritten = writer.rewritten(plan)
    if not (rewritten or plan.moved) or writer.write.table.temporary or writer.may_truncate:
        return None
    if not rewritten:
        return (
            f"Moving {', '.join(map(repr, plan.moved))} in {writer.write.table} would show NULLs to a "
            f"session that holds an older snapshot, such as a backup. {altering.KEEP_ORDER}"
        )
    return (
        f"Changing the type of {', '.join(map(repr, rewritten))} rewrites {writer.write.table}, which would "
        "look empty to a session that holds an older snapshot, such as a backup. Cast to the table's types "
        "in the query, use truncate, or change the type yourself with ALTER TABLE."
    )


async def wait_for_snapshots(writer: PostgresWriter, plan: Plan) -> None:
    """Before a rewrite, wait until no other session holds a snapshot. Refuse one that cannot be made safe."""
    if not (obstacle := _obstacle(writer, plan)):
        return
    if await has_rows(writer.pg, _STANDBYS):
        raise AirsqlError(f"{obstacle} The snapshots on this server's standby cannot be waited for.")
    if cause := await freezing.obstacle(writer.pg, writer.relation):
        raise AirsqlError(f"{obstacle} airsql cannot protect such a session, since {cause}.")
    # This wait is the client's, since a session that sleeps in the server holds a snapshot itself.
    limit = await altering.lock_timeout(writer)
    for pause, _ in altering.tries(writer, limit, waits_for_lock=False):
        await anyio.sleep(pause)
        if not await writer.lock.has_other_snapshots():
            return
    raise altering.giving_up(obstacle, limit)


def committing(writer: PostgresWriter, plan: Plan) -> Callable[[str], Awaitable[None]] | None:
    """Return what must send the write's COMMIT, if the table was rewritten."""
    obstacle = _obstacle(writer, plan)
    return partial(_commit, writer, obstacle) if obstacle else None


async def _commit(writer: PostgresWriter, obstacle: str, commit: str) -> None:
    pg, table, has_committed = writer.session, writer.write.table, False
    xid = await pg.fetchval("SELECT pg_catalog.pg_current_xact_id()::xid::text")
    try:
        async with _second_session(writer, obstacle) as guard:
            pid = await guard.fetchval("SELECT pg_catalog.pg_backend_pid()")
            others = f"{writer.lock.other_snapshots} AND pid <> {pid}"
            async with _next_in_line(writer, guard, pid):
                if not (has_committed := await _commit_unless(pg, others, commit)):
                    raise TransientError(obstacle)
            if sessions := await _lasting(guard, _OLDER.format(others=others, xid=xid)):
                writer.attempt.log.info("Freezing the rows of %s for the snapshots of %s.", table, sessions)
                await freezing.freeze(guard, writer.relation)
            await guard.execute("COMMIT")
    except AirsqlError as error:
        if not has_committed:
            raise
        raise AirsqlError(
            f"{table} was written, but a backup or a REPEATABLE READ transaction that began during the "
            f"commit may see it as empty, so run any such again. The session that guards them failed. {error}"
        ) from error


@asynccontextmanager
async def _next_in_line(writer: PostgresWriter, guard: Session, pid: int) -> AsyncIterator[None]:
    """Keep a session queued for the table's lock during the block, and wait until it has the lock."""
    locking = asyncio.create_task(guard.execute(f"LOCK {writer.target}"))
    try:
        while not await has_rows(writer.session, _QUEUED.format(pid=pid, oid=writer.relation.oid)):
            if (await asyncio.wait([locking], timeout=_PAUSE))[0]:
                locking.result()
        yield
        await locking
    finally:
        locking.cancel()
        await asyncio.gather(locking, return_exceptions=True)


@asynccontextmanager
async def _second_session(writer: PostgresWriter, obstacle: str) -> AsyncIterator[Session]:
    """Borrow another session, in a transaction. A pooler or the server may have none to give."""
    writer.session.leave_the_cap()
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(_LOGIN_SECONDS):
                guard = await stack.enter_async_context(writer.another_session())
                await begin(guard, _GUARDING)
        except TimeoutError:
            raise TransientError(f"{obstacle} Protecting it takes a second connection to Postgres.") from None
        yield guard


async def _commit_unless(pg: Session, query: str, commit: str) -> bool:
    """Commit in the same message that finds a query empty. Tell whether it soon was."""
    look = f"SAVEPOINT airsql_look; {FORGET_ACTIVITY}; SELECT 1 / (NOT EXISTS ({query}))::int"
    for _ in range(_LOOKS):
        try:
            await pg.execute(f"{look}; {commit}")
        except asyncpg.DivisionByZeroError:
            if not pg.is_in_transaction():
                raise
            await pg.execute("ROLLBACK TO airsql_look")
            await anyio.sleep(_PAUSE)
        else:
            return True
    return False


async def _lasting(pg: Session, query: str) -> str | None:
    """Return the sessions that a query names, unless they soon end, as short statements do."""
    for _ in range(_LOOKS):
        await pg.execute(FORGET_ACTIVITY)
        if not (sessions := await pg.fetchval(query)):
            return None
        await anyio.sleep(_PAUSE)
    return str(sessions)
