"""Running a script once, on a server where DDL commits by itself.

A script is cut into units. Statements that can share a transaction form one, which commits with its receipt.
Any other statement is a unit by itself, and is recorded before it is sent and again when it has ended. A
receipt is kept under its unit's last position.
"""

from __future__ import annotations

import re
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from airsql.backends.mysql.dialect import DIALECT
from airsql.backends.mysql.engines import risk_of
from airsql.backends.mysql.login import WRITE_IN_READ_ONLY, code_of, unless
from airsql.backends.mysql.receipts import MySQLReceipts, unrepeatable
from airsql.backends.mysql.session import Session
from airsql.backends.transactional.receipts import Receipt
from airsql.backends.transactional.scripts import ScriptRun
from airsql.errors import AirsqlError, TransientError
from airsql.model.statements import Outcome
from airsql.sqltext.classifier import Category, classify

if TYPE_CHECKING:
    from airsql.backends.mysql.database import MySQL

_TRANSACTIONAL = (Category.QUERY, Category.DML, Category.SET)
_SESSION_STATE = re.compile(r"\b(TEMPORARY|PREPARE|LAST_INSERT_ID|LOCK TABLES?)\b|(?<!@ )@ (?!@)")


class MySQLScriptRun(ScriptRun):
    database: MySQL
    session: Session

    async def run_units(self) -> list[Outcome]:
        """A script that may only read is tried as one, which needs no receipt and no right to write."""
        if {self.kinds[n] for n in self.positions} <= {Category.QUERY, Category.SET}:
            with unless(WRITE_IN_READ_ONLY):
                async with self.database.session("read") as self.session:
                    return [await self.run_statements(self.positions)]
        if self.script.read_only:
            raise AirsqlError(f"This task only reads, but its SQL on {self.conn_id!r} writes.")
        heads = (classify(DIALECT, sql).head[:2] for sql in self.script.statements)
        if any(head in (["LOCK", "TABLES"], ["LOCK", "TABLE"]) for head in heads):
            raise AirsqlError("LOCK TABLES would lock out airsql's receipts. Use SELECT ... FOR UPDATE.")
        async with self.database.session("write") as self.session:
            return await self._resume(MySQLReceipts(self.database, self.session))

    async def _resume(self, receipts: MySQLReceipts) -> list[Outcome]:
        """Run the units that no earlier try has committed."""
        await receipts.claim()
        found = await receipts.find(self.positions)
        done = sorted(last for last, each in found.items() if isinstance(each.content, Outcome))
        outcomes = [receipts.standing_in(found[last]) for last in done]
        if left := [n for n in self.positions if not done or n > done[-1]]:
            await self._restore_session([n for n in self.positions if n < left[0]])
        for is_atomic, stretch in groupby(left, lambda n: self.kinds[n] in _TRANSACTIONAL):
            if not is_atomic:
                outcomes += [await self._run_alone(n, receipts, found.get(n)) for n in stretch]
            elif self.script.autocommit and not self.is_wrapped:
                outcomes += [await self._run_together([n], receipts) for n in stretch]
            else:
                outcomes.append(await self._run_together(list(stretch), receipts))
        return outcomes

    async def _run_together(self, unit: list[int], receipts: MySQLReceipts) -> Outcome:
        statements = self.script.statements
        risk = await risk_of(self.session, "\n;".join(statements[n] for n in unit))
        returns_rows = any(n in self.script.fetch and self.kinds[n] is Category.QUERY for n in unit)
        if risk and risk.is_known and returns_rows:
            # Rows that are too many for the triggerer could not be read again.
            self.database.attempt.leave_the_triggerer()
        # A rollback also reports changes to a temporary table, which no retry would see.
        is_watched = not any("TEMPORARY" in classify(DIALECT, sql).head for sql in statements)
        return await receipts.commit(
            unit[-1], partial(self.run_statements, unit), risk, is_watched=is_watched
        )

    async def _restore_session(self, committed: list[int]) -> None:
        """Repeat the settings among the statements that an earlier try committed."""
        for n in committed:
            sql = self.script.statements[n]
            if _SESSION_STATE.search(" ".join(DIALECT.words(sql))):
                raise AirsqlError(
                    "The script stopped part-way, and its variables and temporary tables ended with its "
                    f"session, so it cannot be resumed. Check what it has committed, then clear the DAG run."
                    f"\n{sql[:200]}"
                )
            if self.kinds[n] is Category.SET:
                await self.session.run(sql)

    async def _run_alone(self, position: int, receipts: MySQLReceipts, earlier: Receipt | None) -> Outcome:
        """Until the statement has ended, its receipt holds the id of the try that sent it."""
        sql, attempt = self.script.statements[position], self.database.attempt
        if earlier and earlier.content:
            if self.kinds[position] is not Category.DDL and (risk := await risk_of(self.session, sql)):
                raise unrepeatable(risk.reason)
            if earlier.content == attempt.checkpoint.id:
                raise AirsqlError(
                    "A statement that cannot be rolled back was interrupted, so it may or may not have taken "
                    f"effect. The next try will run it again:\n{sql[:200]}"
                )
            attempt.log.warning("An earlier try may have run this statement in part: %s", sql[:200])
        if position in self.script.fetch and self.kinds[position] is not Category.DDL:
            # Rows that are too many for the triggerer could not be read again.
            attempt.leave_the_triggerer()
        await receipts.record(position, attempt.checkpoint.id)
        if classify(DIALECT, sql).head[0] in ("CALL", "BEGIN") and not self.script.autocommit:
            # A failure then undoes all that the procedure or block has not itself committed.
            await self.session.run("START TRANSACTION")
            await self.session.run("SAVEPOINT airsql_uncommitted")
        try:
            outcome = await self._run_watching_the_zone(position)
        except AirsqlError as error:
            if code_of(error) and not isinstance(error, TransientError) and await self._is_undone(position):
                await receipts.record(position, None)
            raise
        await receipts.record(position, outcome)
        await self.session.run("COMMIT")
        return outcome

    async def _is_undone(self, position: int) -> bool:
        """Roll back after a statement that the server refused, and tell whether nothing of it is left."""
        with suppress(AirsqlError):
            await self.session.run("RELEASE SAVEPOINT airsql_uncommitted")
            return await self.session.roll_back()
        return self.kinds[position] is Category.DDL

    async def _run_watching_the_zone(self, position: int) -> Outcome:
        """A procedure may set the session's zone, and SET STATEMENT one for itself alone."""
        zone, outcome = self.session.zone, await self.run_statements([position])
        await self.session.follow_settings()
        if zone != self.session.zone or "TIME_ZONE" in DIALECT.words(self.script.statements[position]):
            for name in (c.name for r in outcome.results for c in r.columns if "timestamp" in c.type):
                raise AirsqlError(f"Column {name!r} is ambiguous. Set the zone in an earlier statement.")
        return outcome
