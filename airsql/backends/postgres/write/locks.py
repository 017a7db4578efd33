"""Making the writers of one table take turns, so that they leave what some serial order would leave.

Each writer holds an advisory lock on the table's name until it commits. Plain appends share the lock, since
their order makes no difference, and every other write holds it alone. Readers and applications never ask for
it. An append that turns out to read its table starts again with the exclusive lock.
"""

from __future__ import annotations

from typing import Literal

import asyncpg

from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.client.naming import lock_id
from airsql.backends.postgres.execution.queues import Queueing
from airsql.backends.postgres.write.catalog import PgRelation, related_tables
from airsql.model.waits import WaitState
from airsql.write.mode import WriteMode

Reason = Literal["reads its table", "needs a vacuum", "needs its client"]

FORGET_ACTIVITY = "SELECT pg_catalog.pg_stat_clear_snapshot()"

_PARTITION_OVERLAPS = (asyncpg.InvalidObjectDefinitionError, asyncpg.CheckViolationError)
_READ_LOCKS = """
SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d ON d.oid = l.database
WHERE pid = {pid} AND datname = pg_catalog.current_database()
  AND mode IN ('AccessShareLock', 'RowShareLock') AND relation IN ({family})
"""
# Of another role's session only the snapshot can be seen, and not its isolation level.
_SNAPSHOTS = """
SELECT FROM pg_catalog.pg_stat_activity
WHERE datname = pg_catalog.current_database() AND pid <> pg_catalog.pg_backend_pid()
  AND backend_xmin IS NOT NULL AND usesysid IS NOT NULL AND pid NOT IN (
    SELECT pid FROM pg_catalog.pg_locks
    WHERE locktype = 'advisory' AND (classid::int8 << 32 | objid::int8) IN ({locks}))
"""


class RestartError(Exception):
    """The write must roll back and start again. It does so at most once for each reason.

    :param between: A statement to run between the two transactions.
    """

    def __init__(self, reason: Reason, between: str | None = None) -> None:
        self.reason = reason
        self.between = between


class WriteLock:
    """The advisory locks that one write holds.

    :param queueing: The write's place in this process's lines. Without it, no lock is really taken.
    """

    def __init__(self, pg: Session, queueing: Queueing | None) -> None:
        self._pg = pg
        self._queueing = queueing
        self._locks: list[int] = []
        self.is_shared = False

    async def take(self, relation: PgRelation, *, shared: bool) -> None:
        """Lock the table's name, and those of its parents and of the tables beneath it. Then take a place.

        Of one process's writers that wait for the same turn, only the first does so in a session.
        """
        names = [relation.quoted, *(await related_tables(self._pg, relation)).values()]
        self._locks, self.is_shared = sorted(set(map(lock_id, names))), shared
        if not self._queueing:
            return
        if not await self._try(suffix := "_shared" * shared):
            await self._queueing.be_first(
                tuple(self._locks), WaitState("queued", f"behind another write to {relation.quoted}")
            )
            self._pg.leave_the_cap()
            waits = (f"SELECT pg_catalog.pg_advisory_xact_lock{suffix}({lock})" for lock in self._locks)
            await self._pg.execute("; ".join(waits))
        await self._queueing.take_place(self._pg)

    async def make_exclusive(self) -> None:
        """Keep other appends out, before any row has been read. Waiting for them here could deadlock."""
        if self.is_shared and self._queueing and not await self._try(""):
            raise RestartError("reads its table")
        self.is_shared = False

    async def _try(self, suffix: str) -> bool:
        tries = (f"pg_catalog.pg_try_advisory_xact_lock{suffix}({lock})" for lock in self._locks)
        return await has_rows(self._pg, f"SELECT WHERE {' AND '.join(tries)}")

    @property
    def other_snapshots(self) -> str:
        """A query for the other sessions that hold a snapshot. Run :data:`FORGET_ACTIVITY` before it."""
        return _SNAPSHOTS.format(locks=", ".join(map(str, self._locks)))

    async def has_other_snapshots(self) -> bool:
        """Tell whether another session holds a snapshot, apart from writers that wait for this lock."""
        return await has_rows(self._pg, f"{FORGET_ACTIVITY}; {self.other_snapshots}")


def reads_of(relation: PgRelation, by: Session | None = None) -> str:
    """Return a query that has rows if this transaction, or another session's, has read the table.

    Parsing a query on the table counts too.
    """
    pid = by.get_server_pid() if by else "pg_catalog.pg_backend_pid()"
    return _READ_LOCKS.format(family=relation.family, pid=pid)


async def has_rows(pg: Session, sql: str) -> bool:
    """Tell whether a query has rows. It takes one round trip, and leaves no snapshot behind."""
    return bool(await pg.execute(f"{sql} LIMIT 1") == "SELECT 1")


async def try_locking(pg: Session, sql: str) -> bool:
    """Run SQL that may fail to get a lock, and tell whether it got it. The transaction goes on either way."""
    try:
        await pg.execute(f"SAVEPOINT airsql_lock; {sql}; RELEASE airsql_lock")
    except (asyncpg.LockNotAvailableError, *_PARTITION_OVERLAPS) as error:
        await pg.execute("ROLLBACK TO airsql_lock; RELEASE airsql_lock")
        return isinstance(error, _PARTITION_OVERLAPS)
    return True


def is_plain_append(mode: WriteMode, relation: PgRelation) -> bool:
    """Tell whether a write may share the lock, as far as is known before its query has been parsed."""
    write = mode.write
    may_alter = not relation.oid or write.on_schema_change in ("add", "evolve") or write.table.partition_by
    reads = write.checks or write.expects_no_rows or relation.runs_code
    return not (mode.removes_rows or mode.updates_rows or may_alter or reads or write.table.furnishings)
