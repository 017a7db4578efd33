"""Running a writer in a transaction that commits once, and starting it again where it asks for that."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import asyncpg

from airsql.backends.postgres import temporary
from airsql.backends.postgres.client import errors
from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.execution.program import Program
from airsql.backends.postgres.execution.transactions import (
    READ_COMMITTED,
    Transaction,
    TransactionRunner,
    begin,
)
from airsql.backends.postgres.write.locks import Reason, RestartError
from airsql.backends.postgres.write.recording import Recording, Statements, needs_its_client
from airsql.backends.postgres.write.views import ViewWriter
from airsql.backends.postgres.write.writer import PostgresWriter
from airsql.errors import TransientError
from airsql.model.statements import Outcome
from airsql.model.write import Write
from airsql.write.modes import mode_named

if TYPE_CHECKING:
    from airsql.backends.postgres.database import Postgres


class WriteRun:
    """One write, across its transactions and sessions.

    :param overrides: SQL that makes the transaction's settings.
    :param use: Has a writer do the write.
    :param moves_rows: The rows come from this process, so the write cannot go on without it.
    """

    def __init__(
        self,
        database: Postgres,
        write: Write,
        overrides: str,
        use: Callable[[PostgresWriter], Awaitable[Outcome]],
        *,
        moves_rows: bool = False,
    ) -> None:
        self._database, self._write, self._use = database, write, use
        self._writer = ViewWriter if mode_named(write.mode).view_kind else PostgresWriter
        self._opening = f"{READ_COMMITTED}; {overrides}"
        self._runner = TransactionRunner(database)
        self._restarts: set[Reason] = {"needs its client"} if moves_rows else set()

    async def run(self) -> Outcome:
        """Do the write, or return the outcome in its receipt."""
        outcome = await self._runner.run(self._in_session)
        return replace(
            outcome, facts={name: fact for name, fact in outcome.facts.items() if fact is not None}
        )

    async def _in_session(self) -> Outcome:
        database, connection = self._database, self._database.connection
        async with database.session() as pg:
            with database.attempt.sent():
                if self._write.dry_run:
                    await begin(pg, "BEGIN READ ONLY")
                    workspace = await temporary.workspace_of(pg, connection.extra)
                    statements = Statements(pg, connection)
                    outcome = await self._use(self._writer(database, self._write, statements, workspace))
                    await pg.execute("ROLLBACK")
                    return outcome
                if self._write.table.temporary:
                    workspace = await temporary.workspace_of(pg, connection.extra)
                    await temporary.prepare(pg, workspace, connection.conn_id)
                return await self._restarting(pg)

    async def _restarting(self, pg: Session) -> Outcome:
        operation = self._database.attempt.operation
        while True:
            try:
                return await self._runner.once(pg, operation, self._work, self._opening, takes_place=False)
            except RestartError as restart:
                self._restarts.add(restart.reason)
                await pg.execute("ROLLBACK")
                if restart.between:
                    with suppress(asyncpg.QueryCanceledError):  # The write can do without it.
                        await pg.execute(restart.between)

    async def _work(self, transaction: Transaction) -> Outcome | Program:
        database, failure = self._database, transaction.failure
        if failure and isinstance(
            fault := errors.translate(failure.error, database.connection.conn_id), TransientError
        ):
            raise fault from failure.error
        if "needs its client" in self._restarts or not transaction.can_run_programs:
            database.attempt.leave_the_worker()
            statements = Statements(transaction.pg, database.connection)
        else:
            statements = Recording(transaction.pg, database.connection, failure)
        transaction.wrote = True
        writer = self._writer(
            database, self._write, statements, transaction.workspace, self._runner.queueing, self._restarts
        )
        done = await statements.finish(await self._use(writer))
        if isinstance(done, Program) and not transaction.can_run(done):
            needs_its_client()
        transaction.guarded_commit = writer.guarded_commit
        return done
