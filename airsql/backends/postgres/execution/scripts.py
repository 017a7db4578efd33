"""Runs a user's script so that each of its transactions commits once."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

import anyio.to_thread
import asyncpg

from airsql import settings
from airsql.backends.postgres import DIALECT
from airsql.backends.postgres.client import naming, server_settings, text_rows
from airsql.backends.postgres.client.driver import byte_limit
from airsql.backends.postgres.client.options import names_its_application
from airsql.backends.postgres.execution import session_state
from airsql.backends.postgres.execution.locating import SEPARATOR, locating
from airsql.backends.postgres.execution.nontransactional import run_between_transactions
from airsql.backends.postgres.execution.program import Program
from airsql.backends.postgres.execution.records import Failure
from airsql.backends.postgres.execution.steps import MAY_CHANGE_PARSING
from airsql.backends.postgres.execution.transactions import Transaction, TransactionRunner, begin, end
from airsql.backends.postgres.execution.units import Unit, divide, need_one_session
from airsql.errors import AirsqlError
from airsql.model.statements import Outcome, Result, Script
from airsql.runtime.attempt import Place
from airsql.sqltext.classifier import Category, classify

if TYPE_CHECKING:
    from airsql.backends.postgres.database import Postgres

# Rows that nobody wants are dropped as they come, but each is whole in memory first.
_UNWANTED_BYTES = 32 << 20
_MOST_ROUND_TRIPS = 1000
_MAY_COMMIT = re.compile("COMMIT|ROLLBACK|CALL", re.IGNORECASE)
_SESSION = "session"
"""The fact that holds the digest of the session, in the outcome of a unit that others follow."""


async def run_script(database: Postgres, script: Script, limit: int) -> Outcome:
    """Run a script, through any lost connection. The rows of each statement may take ``limit`` bytes."""
    units = await anyio.to_thread.run_sync(divide, script)
    # Rows that are too many for the triggerer stay in the receipt, for the worker.
    runner = TransactionRunner(database, limit if database.attempt.place is Place.TRIGGERER else math.inf)
    return await runner.run(lambda: _ScriptRun(database, script, limit, runner, units).run())


class _ScriptRun:
    """One run of a script. After a wait or a lost connection, the next skips the units that committed."""

    def __init__(
        self, database: Postgres, script: Script, limit: int, runner: TransactionRunner, units: list[Unit]
    ) -> None:
        self.database, self.attempt, self.conn_id = database, database.attempt, database.connection.conn_id
        self.script, self.limit, self.runner, self.units = script, limit, runner, units
        self._needs_one_session = need_one_session(units) or not all(unit.commits for unit in units)
        self._leases = AsyncExitStack()
        self._has_settings = self._lacks_temporary = self._session_differs = False
        self._as_found = ""
        """The digest of a pooler's session before the script used it. Other clients leave settings there."""
        self._has_run = False
        """Whether the latest unit was executed, as opposed to found in the receipts."""

    async def run(self) -> Outcome:
        if self._needs_one_session:
            self.attempt.leave_the_worker()
        async with self._leases:
            await self._take_new_session()
            self._watch = session_state.Watch(self.pg, self.script)
            return await self._run(self.units)

    async def _take_new_session(self) -> None:
        await self._leases.aclose()
        self._as_found = ""
        self.pg = await self._leases.enter_async_context(self.database.session())

    async def _run(self, units: list[Unit]) -> Outcome:
        if self.pg.is_pooled and any(unit.leaves_temporary for unit in units[:-1]):
            raise AirsqlError(
                f"Connection {self.conn_id!r} goes through a pooler, where a temporary table lasts for one "
                "transaction. Drop autocommit, or make it ON COMMIT DROP inside BEGIN and COMMIT."
            )
        outcomes = []
        for number, unit in enumerate(units):
            self._has_run = False
            outcomes.append(await self._unit(f"{self.attempt.operation}_{number}", unit))
            self.runner.queueing.keeps_session = self._needs_one_session
            if unit.commits and self.script.autocommit:
                self._has_settings |= bool(unit.settings)
                if not self._has_run:
                    await self._restore_session(unit, outcomes[-1])
        fetched = (result for outcome in outcomes for result in outcome.results)
        ran = {position for unit in units for position in unit.statements}
        results = [next(fetched) if position in ran else Result() for position in self.script.fetch]
        return Outcome(results, outcomes[-1].facts if outcomes else {})

    async def _restore_session(self, unit: Unit, outcome: Outcome) -> None:
        """Give later units the settings of one that an earlier run committed, and note what they lack."""
        self._lacks_temporary |= unit.leaves_temporary
        # A setting for this unit's transaction alone may hide a difference that outlasts it.
        may_hide = self._session_differs and unit.every_setting != unit.settings
        self._session_differs, before = False, outcome.facts.get(_SESSION)
        if (unit.settings or before) and not self._lacks_temporary:
            # At negative positions, none of them counts as a statement whose rows are wanted.
            again = Unit(dict(enumerate(unit.every_setting, -len(unit.every_setting))))
            now = await self._without_receipt(again)
            self._session_differs = may_hide or before not in (None, now.facts.get(_SESSION))

    async def _without_receipt(self, unit: Unit) -> Outcome:
        await begin(self.pg, unit.opening)
        await self.runner.queueing.take_place(self.pg)
        self.pg.holds_server = self.pg.is_pooled
        outcome = await self._statements(unit)
        await end(self.pg, "COMMIT" if unit.commits and not self.script.read_only else "ROLLBACK")
        return outcome

    async def _unit(self, operation: str, unit: Unit) -> Outcome:
        if self.script.read_only or not unit.commits:
            return await self._without_receipt(unit)
        verb = classify(DIALECT, *unit.statements.values()).head[0] if unit.alone else ""
        # Through a pooler, a block stays in a transaction if it can, so that its settings reach nobody else.
        if verb == "CALL" or (
            verb == "DO" and (not self.pg.is_pooled or _MAY_COMMIT.search("".join(unit.statements.values())))
        ):
            return await self._outside_transaction(operation, unit)

        async def work(transaction: Transaction) -> Outcome | Program:
            if transaction.failure:
                await self._raise(transaction.failure, unit)
            transaction.wrote = unit.changes_rows or verb == "DO"
            if (program := self._program(unit, transaction.wrote)) and transaction.can_run(program):
                self._start()
                return program
            # A role that cannot keep receipts commits no write, so its work can be dropped and run again.
            if transaction.receipts.is_writable:
                self.attempt.leave_the_worker()
            with self.attempt.sent():
                return await self._statements(unit)

        try:
            return await self.runner.once(self.pg, operation, work, unit.opening)
        except AirsqlError as error:
            if not (unit.alone and isinstance(error.__cause__, asyncpg.ActiveSQLTransactionError)):
                raise
        await end(self.pg, "ROLLBACK")
        return await self._outside_transaction(operation, unit)

    def _program(self, unit: Unit, writes: bool) -> Program | None:
        steps = [step for step in unit.steps if step]
        if self._needs_one_session or not steps or len(steps) < len(unit.steps):
            return None
        # The units before the last are passed again whenever the script changes its session.
        runs_once = unit is not self.units[-1] and len(unit.settings) < len(steps)
        program = Program(self._largest, steps[:-1], writes=writes, runs_once=runs_once)
        program.facts = {"row_count": program.add(steps[-1])}
        return program

    @property
    def _largest(self) -> int:
        for_worker = settings.MAX_XCOM_BYTES.get(self.database.connection.extra)
        return max(self.limit, for_worker) if self.attempt.place is Place.TRIGGERER else self.limit

    async def _raise(self, failure: Failure, unit: Unit) -> None:
        """Raise a program's error as if its statement had been sent alone."""
        positions = list(unit.statements)[failure.step :][:1]
        sql = unit.statements[positions[0]] if positions else None
        with locating(self.conn_id, self.script, positions):
            raise await failure.cause(self.pg, sql, self._largest)

    async def _outside_transaction(self, operation: str, unit: Unit) -> Outcome:
        self.attempt.leave_the_worker()
        (statement,) = unit.statements.values()
        if self.pg.holds_server:
            if self._as_found:
                self._has_settings |= self._as_found != await self._watch.digest(self.pg)
            await self._take_new_session()
        if self.pg.is_pooled and self._has_settings:
            raise AirsqlError(
                f"Connection {self.conn_id!r} goes through a pooler, so the script's settings cannot reach a "
                f"statement outside a transaction. Set them on the role instead:\n{statement[:200]}"
            )
        if not self.pg.is_pooled:
            await self.pg.execute(server_settings.for_every_statement(self.pg, "SESSION"))
        # Through a pooler nothing can be held between transactions, so the statement only waits for a place.
        scope = "_xact" if self.pg.is_pooled else ""
        await self.runner.queueing.take_place(self.pg, scope=scope)
        execute = partial(self._statements, unit)
        outcome = await run_between_transactions(
            self.pg, self.runner, self.attempt.checkpoint, operation, execute
        )
        if outcome is None:
            raise AirsqlError(
                f"A statement on {self.conn_id!r} was interrupted. It cannot run in a transaction, so it may "
                f"have taken effect, and this try did not repeat it. The next one will:\n{statement[:200]}"
            )
        return outcome

    def _start(self) -> None:
        if self._lacks_temporary or self._session_differs:
            lost = (
                "its temporary tables"
                if self._lacks_temporary
                else "the settings or tables that its code made"
            )
            raise AirsqlError(
                f"The script on {self.conn_id!r} stopped part-way, and {lost} ended with its session, so it "
                "cannot be resumed. Check what it has committed, then clear the task."
            )
        self._has_run = True

    async def _statements(self, unit: Unit) -> Outcome:
        self._start()
        if self._needs_one_session and self.pg.holds_server and not self._as_found:
            self._as_found = await self._watch.digest(self.pg)
        results: list[Result] = []
        count = None
        unwanted = _UNWANTED_BYTES if self.attempt.place is Place.TRIGGERER else math.inf
        for positions, is_wanted in self._messages(unit):
            sql = SEPARATOR.join(unit.statements[position] for position in positions)
            before, after = self._wrapper(sql, is_wanted)
            with (
                locating(self.conn_id, self.script, positions, before),
                byte_limit(self.pg, self.limit if is_wanted else unwanted),
            ):
                if is_wanted:
                    results.append(await text_rows.fetch(self.pg, before + sql + after))
                    count = results[-1].row_count
                else:
                    count = text_rows.row_count(await self.pg.execute(before + sql + after))
            await server_settings.keep_text_intact(self.pg)
        outcome = Outcome(results, {"row_count": count})
        if self._needs_one_session and unit is not self.units[-1]:
            outcome.facts[_SESSION] = await self._watch.digest(self.pg, unit.statements.values())
        return outcome

    def _messages(self, unit: Unit) -> Iterator[tuple[list[int], bool]]:
        """Yield the positions of each round trip's statements, and whether its rows are wanted.

        An error does not say which statement of a message it belongs to, so only a long script is batched.
        """
        wanted, most = set(self.script.fetch), math.ceil(len(unit.statements) / _MOST_ROUND_TRIPS)
        waiting: list[int] = []
        for position, statement in unit.statements.items():
            if position not in wanted:
                waiting.append(position)
            if waiting and (
                position in wanted or len(waiting) == most or MAY_CHANGE_PARSING.search(statement)
            ):
                yield waiting, False
                waiting = []
            if position in wanted:
                yield [position], True
        if waiting:
            yield waiting, False

    def _wrapper(self, sql: str, is_wanted: bool) -> tuple[str, str]:
        """Return what is sent before and after a message's statements."""
        has_own_name = names_its_application(self.database.connection, self.database.options)
        comment = naming.comment(self.attempt.checkpoint) if has_own_name else ""
        # The protocol has a row limit of its own, but that one forbids parallel plans.
        if is_wanted and self.script.most_rows and classify(DIALECT, sql).category is Category.QUERY:
            return f"{comment}SELECT * FROM (", f"\n) AS airsql_rows LIMIT {self.script.most_rows}"
        return comment, ""
