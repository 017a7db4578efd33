"""Committing a rewritten table without showing any reader an empty one.

Most changes of type make Postgres rewrite a table, which then looks empty to every older snapshot. A column
that has moved looks NULL to them. So such a write commits only while no other session holds a snapshot.

Nothing can keep a session from taking one during the commit itself. A second session therefore queues for the
table's lock beforehand, and so gets it ahead of any such reader. If it finds one, it has the rows frozen.
If it finds none, it needs no further word from its client.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

import anyio
import asyncpg

from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.client.server_settings import FOR_LOADS
from airsql.backends.postgres.execution.guarding import ADVICE, Mark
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
_OLDER = "{others} AND pg_catalog.age(backend_xmin) >= pg_catalog.age('{xid}'::xid)"
# A client that stalls must not keep the table locked.
_GUARDING = f"""
{READ_COMMITTED}; {FOR_LOADS}; SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = '1 min'"""
_LOOKS, _PAUSE = 10, 0.02
_LOGIN_SECONDS = 5
_GRACE_SECONDS = 0.5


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


def committing(writer: PostgresWriter, plan: Plan) -> Callable[[str, Mark], Awaitable[None]] | None:
    """Return what must send the write's COMMIT, if the table was rewritten."""
    obstacle = _obstacle(writer, plan)
    return partial(_commit, writer, obstacle) if obstacle else None


async def _commit(writer: PostgresWriter, obstacle: str, commit: str, mark: Mark) -> None:
    pg, table, has_committed = writer.session, writer.write.table, False
    xid = await pg.fetchval("SELECT pg_catalog.pg_current_xact_id()::xid::text")
    older, all_clear = _OLDER.format(others=writer.lock.other_snapshots, xid=xid), f"{mark.removal}; COMMIT"
    try:
        async with _second_session(writer, obstacle) as guard:
            pid = await guard.fetchval(f"SELECT pg_catalog.pg_backend_pid() FROM ({mark.holding}) held")
            guarding = partial(_commit_unless, guard, older, all_clear, first=f"LOCK {writer.target};")
            async with _next_in_line(writer, guarding, pid) as is_clear:
                others = f"{writer.lock.other_snapshots} AND pid <> {pid}"
                if not (has_committed := await _commit_unless(pg, others, commit)):
                    is_clear.cancel()
                    raise TransientError(obstacle)
                if not await is_clear:
                    writer.attempt.log.info("Freezing the rows of %s for an older snapshot.", table)
                    await freezing.freeze(guard, writer.relation)
                    await guard.execute(all_clear)
    except AirsqlError as error:
        if not has_committed:
            raise
        raise AirsqlError(
            f"{table} was written, but {ADVICE}\nThe session that guards them failed. {error}"
        ) from error


@asynccontextmanager
async def _next_in_line(
    writer: PostgresWriter, work: Callable[[], Coroutine[None, None, bool]], pid: int
) -> AsyncIterator[asyncio.Task[bool]]:
    """Start work that begins with the table's lock, and run the block once its session is queued for that."""
    working = asyncio.create_task(work())
    try:
        while not await has_rows(writer.session, _QUEUED.format(pid=pid, oid=writer.relation.oid)):
            if (await asyncio.wait([working], timeout=_PAUSE))[0]:
                working.result()
        yield working
    finally:
        # If the block was cut off in its COMMIT, the work is about to find whether anything is left to do.
        with anyio.CancelScope(shield=True):
            await asyncio.wait([working], timeout=_GRACE_SECONDS)
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)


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


async def _commit_unless(pg: Session, query: str, commit: str, first: str = "") -> bool:
    """Commit in the same message that finds a query empty. Tell whether it soon was.

    :param first: SQL that begins the message.
    """
    look = f"{first} SAVEPOINT airsql_look; {FORGET_ACTIVITY}; SELECT 1 / (NOT EXISTS ({query}))::int"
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
