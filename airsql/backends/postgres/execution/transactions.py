"""Transactions that commit once, however many copies of a task try them.

Through a pooler, a server session that has run users' SQL may hold their settings, and no query can list all
of those. Nor can it be reset, since that would undo the pooler's own set-up. So from then on the client stays
inside a transaction, which keeps that server session from other clients, and the pool closes both at the end.
"""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import anyio
import asyncpg

from airsql import settings
from airsql.backends.postgres.client import naming, server_settings
from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.client.naming import lock_id
from airsql.backends.postgres.execution import moved_receipts
from airsql.backends.postgres.execution.following import Follower, sent_lock, terminations
from airsql.backends.postgres.execution.guarding import Mark
from airsql.backends.postgres.execution.program import RECORD_SETTING, Keeping, Program
from airsql.backends.postgres.execution.queues import OWN_TIMEOUT, PostponedError, Queueing, time_limit
from airsql.backends.postgres.execution.receipts import Receipts
from airsql.backends.postgres.execution.records import IF_SMALL, Failure, Record, decode
from airsql.backends.postgres.execution.workspace import Workspace, switch_role
from airsql.model.statements import Outcome
from airsql.runtime import key_gate
from airsql.runtime.retry import retry_transient

if TYPE_CHECKING:
    from airsql.backends.base import Database

READ_COMMITTED = "BEGIN ISOLATION LEVEL READ COMMITTED"
"""A stricter level would hide what others committed while this transaction waited for a lock."""

_T = TypeVar("_T")

_CLAIM = f"""
SELECT pg_catalog.pg_try_advisory_xact_lock({{lock}}), current_user, pg_catalog.clock_timestamp(),
       pg_catalog.pg_backend_pid(),
       EXISTS (SELECT FROM pg_catalog.pg_language
               WHERE lanname = 'plpgsql' AND pg_catalog.has_language_privilege(oid, 'USAGE')),
       {OWN_TIMEOUT}, {{terminations}}
"""
_RECORD = f"SELECT {IF_SMALL} FROM pg_catalog.current_setting('{RECORD_SETTING}') outcome"
_HOLDERS = """
pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid)
WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND a.datname = pg_catalog.current_database()
  AND (l.classid::int8 << 32 | l.objid::int8) = ANY ($1)
"""
_EVICT = f"""
SELECT pg_catalog.pg_advisory_xact_lock_shared($3), pg_catalog.pg_terminate_backend(pid)
FROM {_HOLDERS} AND a.xact_start < $2
"""
_IS_HELD = f"SELECT EXISTS (SELECT FROM {_HOLDERS} AND pid <> $2)"
_CLAIM_PAUSE = 0.2
_TAKEOVER_SECONDS = 1.0
_SQL_ON_THE_LOOP = 20_000


async def begin(pg: Session, opening: str = READ_COMMITTED) -> None:
    """Open a transaction apart from its statements, so that the client's death rolls it back."""
    held = "COMMIT; " if pg.holds_server else ""
    await pg.execute(f"{held}{opening}; {server_settings.for_every_statement(pg)}")


async def end(pg: Session, verb: str) -> None:
    """End a transaction with COMMIT or ROLLBACK, without letting go of a server session that is held."""
    await pg.execute(_ending(pg, verb))


def _ending(pg: Session, verb: str) -> str:
    return f"{verb}; BEGIN" if pg.holds_server else verb


@dataclass
class Transaction:
    """An open transaction that holds its operation's lock.

    :param takes_programs: The role may use PL/pgSQL, and the task wants no notices.
    :param statement_timeout: The session's own, in milliseconds.
    :param terminations: What a follower needs to tell why the transaction ended.
    :param failure: Why this try's program for the operation was rolled back, if it was.
    :param wrote: Set it after a write that Postgres may not notice, as to a foreign table.
    :param guarded_commit: Is given the SQL that commits the client's work, and sends it in place of the
        runner. It must then remove the mark.
    """

    pg: Session
    workspace: Workspace
    receipts: Receipts
    takes_programs: bool
    statement_timeout: int
    terminations: list[int]
    failure: Failure | None = None
    wrote: bool = False
    guarded_commit: Callable[[str, Mark], Awaitable[None]] | None = None

    @property
    def can_run_programs(self) -> bool:
        """Whether a program could run here, and keep its record."""
        return self.takes_programs and self.receipts.is_writable

    def can_run(self, program: Program) -> bool:
        """Tell whether a program would do just what its statements do when they are sent one by one."""
        # To the server a program is one statement, so a timeout for each would bound them all together.
        is_timed_alike = not self.statement_timeout or sum(step.may_be_slow for step in program.steps) <= 1
        return self.can_run_programs and is_timed_alike


Work = Callable[[Transaction], Awaitable[Outcome | Program]]
"""Does a transaction's work, or returns the program that will. It must raise if it is given a failure."""


class TransactionRunner:
    """Runs one attempt's transactions. Keep one for a whole step, across reconnections.

    :param largest: How many bytes of rows this process may read from a record.
    """

    def __init__(self, database: Database, largest: float = math.inf) -> None:
        self._database, self._attempt, self._connection = database, database.attempt, database.connection
        self._checkpoint = database.attempt.checkpoint
        self._largest = largest
        self._is_quiet = not database.options.get("enable_log_db_messages")
        self.queueing = Queueing(database)
        self._follower = Follower(database)
        self._arrived: dt.datetime | None = None
        self._role = ""
        self._dismissed: set[dt.datetime] = set()

    async def run(self, action: Callable[[], Awaitable[_T]]) -> _T:
        """Run an action that takes a session, through passing faults and through waits that need none.

        If the task is stopped meanwhile, so is its work in the server.
        """

        async def through_waits() -> _T:
            try:
                while True:
                    self.queueing.restart()
                    try:
                        return await action()
                    except PostponedError as postponed:
                        wait = postponed.wait
                    with self._attempt.sent():
                        await wait()
            finally:
                self.queueing.leave()

        # Work that claims no operation only reads, and ends with its client.
        withdraw = self._database.stop_on_end(
            lambda: self._database.stop(self._follower.followed),
            lambda: self._follower.followed if self._arrived else None,
        )
        result = await retry_transient(through_waits)
        withdraw()
        return result

    async def once(
        self,
        pg: Session,
        operation: str,
        work: Work,
        opening: str = "BEGIN",
        *,
        runs_user_sql: bool = True,
        takes_place: bool = True,
        keep_receipt: bool = True,
    ) -> Outcome:
        """Do the work and commit it with a receipt, or return the outcome that its receipt holds.

        Work that wrote nothing leaves no receipt. After an error the transaction is left open.

        :param runs_user_sql: If false, the work runs as the role that owns the receipts, and takes no place.
        :param takes_place: If false, the work takes its own place, from ``queueing``.
        """
        failure = None
        while True:
            transaction, role = await self._claim(pg, operation, opening)
            if found := await self._earlier_outcome(transaction, operation):
                return found
            transaction.failure = failure or transaction.failure
            # A write on the worker is only recorded, so it can read the catalog while the key is stored.
            if takes_place or not self._attempt.may_defer:
                await key_gate.passed()
            if runs_user_sql:
                await switch_role(pg, self._role, role)
                if takes_place and not transaction.failure:
                    await self.queueing.take_place(pg)
                pg.holds_server = pg.is_pooled
            done = await work(transaction)
            await key_gate.passed()
            if isinstance(done, Outcome):
                return await self._commit(transaction, operation, done, keep_receipt)
            record = await self._send(transaction, operation, done)
            if not (failure := record.failure):
                if record.is_kept:
                    await self._prune(transaction)
                return record.outcome

    async def _earlier_outcome(self, transaction: Transaction, operation: str) -> Outcome | None:
        """Return the operation's outcome if it has one, and end the transaction. Note a failure in it."""
        found = await transaction.receipts.find(operation, self._report(operation), self._largest)
        if found or self._replaced(operation):
            await self._mark(transaction, operation).refuse_if_left(transaction.pg)
        if not found or found.written_at in self._dismissed:
            await self._follower.account_for_loss(transaction.pg, operation)
            return None
        self._follower.forget(operation)
        if found.record.failure:
            # If the work is tried again, this failure is behind it.
            self._dismissed.add(found.written_at)
            transaction.failure = found.record.failure
            return None
        await end(transaction.pg, "ROLLBACK")
        if found.record.try_id == self._checkpoint.id:
            await self._prune(transaction)
        else:
            self._checkpoint.note_earlier_commit(found.written_at)
        return found.record.outcome

    async def _commit(
        self, transaction: Transaction, operation: str, outcome: Outcome, keep_receipt: bool
    ) -> Outcome:
        pg = transaction.pg
        wrote, role = await pg.fetchrow(
            "SELECT pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL, current_user"
        )
        if not (keep_receipt and (wrote or transaction.wrote)):
            await end(pg, "COMMIT")
            return outcome
        if role != self._role:
            await pg.execute("SET CONSTRAINTS ALL IMMEDIATE")
            await switch_role(pg, role, self._role)
        add = partial(
            transaction.receipts.add, operation, outcome, self._checkpoint, *self._replaced(operation)
        )
        if transaction.guarded_commit:
            await add((mark := self._mark(transaction, operation)).name)
            await transaction.guarded_commit(_ending(pg, "COMMIT"), mark)
        else:
            await add()
            await end(pg, "COMMIT")
        await self._prune(transaction)
        return outcome

    async def _send(self, transaction: Transaction, operation: str, program: Program) -> Record:
        """Have the server run a program and end the transaction, and return the program's record."""
        pg, receipts, checkpoint = transaction.pg, transaction.receipts, self._checkpoint
        report, after = self._report(operation), self._follower.report_after
        keeping = Keeping(
            checkpoint.id,
            self._role,
            [operation, *self._replaced(operation)],
            report,
            after,
            receipts.creation(),
            receipts.insertion(checkpoint, report),
        )
        build = partial(program.block, sent_lock(operation), keeping)
        is_short = sum(len(step.sql) for step in program.steps) < _SQL_ON_THE_LOOP
        block = build() if is_short else await anyio.to_thread.run_sync(build)
        message = (
            f"{naming.comment(checkpoint)}{time_limit(checkpoint.deadline)}{block}; {_ending(pg, 'COMMIT')}"
        )
        with receipts.explaining():
            failure = await self._follower.send(pg, operation, message, transaction.terminations)
        if failure:
            await end(pg, "ROLLBACK")
            return Record(Outcome(), failure)
        await server_settings.keep_text_intact(pg)
        return await decode(await pg.fetchval(_RECORD, self._largest))

    async def _prune(self, transaction: Transaction) -> None:
        await transaction.receipts.prune(settings.RECEIPT_DAYS.get(self._connection.extra))
        if transaction.pg.holds_server:
            await end(transaction.pg, "COMMIT")

    def _mark(self, transaction: Transaction, operation: str) -> Mark:
        return Mark(transaction.receipts, self._checkpoint.lock_name(operation))

    def _report(self, operation: str) -> str:
        return f"{operation}_report_{self._checkpoint.id}"

    def _replaced(self, operation: str) -> list[str]:
        """Name any operation that a clear replaced by this one, which must not write if it wakes."""
        return [name for name in [self._checkpoint.lock_name(operation)] if name != operation]

    async def _claim(self, pg: Session, operation: str, opening: str) -> tuple[Transaction, str]:
        """Take the operation's lock, and return the transaction, as the receipts' owner, and its own role.

        A copy that came earlier is followed if it has sent its program. Otherwise its backend is ended, since
        it may be stalled for good. As only a later copy ends an earlier one, two cannot keep doing so.
        """
        lock, takeover = _locks(self._checkpoint.lock_name(operation))
        while True:
            await begin(pg, opening)
            claim = _CLAIM.format(lock=lock, terminations=terminations(pg))
            locked, role, now, pid, has_plpgsql, timeout, *seen = await pg.fetchrow(claim)
            # An autocommit script may take another role later. Its receipts stay with the first.
            self._arrived, self._role = self._arrived or now, self._role or role
            pg.may_repeat = partial(self._has_other_copy, operation, pid)
            if locked:
                workspace = Workspace.of(self._role, self._connection.extra)
                await switch_role(pg, role, self._role)
                moved = await moved_receipts.tables(self._database, pg)
                receipts = Receipts(pg, workspace, self._connection.conn_id, moved)
                return Transaction(
                    pg, workspace, receipts, has_plpgsql and self._is_quiet, timeout, seen
                ), role
            self.queueing.leave()
            await self._follower.postpone_if_running(pg, operation)
            with suppress(asyncpg.InsufficientPrivilegeError):
                if await pg.execute(_EVICT, [lock], self._arrived, takeover) != "SELECT 0":
                    # It may have been this try's own program, which the server was still parsing.
                    self._follower.forget(operation)
                    # The takeover lock shows the other copy that no administrator ended it.
                    await anyio.sleep(_TAKEOVER_SECONDS)
            await end(pg, "ROLLBACK")
            await anyio.sleep(_CLAIM_PAUSE)

    async def _has_other_copy(self, operation: str, own_pid: int, pg: Session) -> bool:
        """Tell whether another copy is taking the operation over, is running it or has committed it."""
        workspace = Workspace.of(self._role, self._connection.extra)
        # A copy holds neither lock while it pauses between two claims.
        for pause in (0, 2 * _CLAIM_PAUSE):
            await anyio.sleep(pause)
            if await pg.fetchval(_IS_HELD, _locks(self._checkpoint.lock_name(operation)), own_pid):
                return True
        return await Receipts(pg, workspace, self._connection.conn_id).find(operation) is not None


def _locks(operation: str) -> tuple[int, int]:
    return lock_id(operation), lock_id(f"takeover {operation}")
