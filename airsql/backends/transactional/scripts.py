"""Running a script in units, each of which commits with a receipt if it writes."""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING

from airsql.backends.transactional.resuming import Resumption, Treatment
from airsql.backends.transactional.session import SqlSession
from airsql.errors import AirsqlError
from airsql.model.statements import Outcome, Result, Script
from airsql.sqltext.classifier import Category, classify
from airsql.sqltext.positions import in_script

if TYPE_CHECKING:
    from airsql.backends.transactional.database import TransactionalDatabase


class ScriptRun:
    """One try at a script, which may return ``limit`` bytes of rows.

    :ivar positions: Those of its statements, without its own outer BEGIN and COMMIT.
    """

    session: SqlSession

    def __init__(self, database: TransactionalDatabase, script: Script, limit: int) -> None:
        self.database, self.script, self.limit = database, script, limit
        self.conn_id = database.connection.conn_id
        self.kinds = [classify(database.dialect, sql).category for sql in script.statements]
        self.is_wrapped = self.kinds[:1] + self.kinds[-1:] == [Category.BEGIN, Category.COMMIT]
        self.positions = list(range(self.is_wrapped, len(self.kinds) - self.is_wrapped))
        for n in self.positions:
            if self.kinds[n] in (Category.BEGIN, Category.COMMIT, Category.ROLLBACK):
                sql = script.statements[n]
                raise AirsqlError(f"On {self.conn_id!r} airsql opens the transactions: remove {sql!r}.")

    async def run(self) -> Outcome:
        outcomes = await self.run_units()
        results = [result for outcome in outcomes for result in outcome.results]
        return Outcome(results, outcomes[-1].facts if outcomes else {})

    async def run_units(self) -> list[Outcome]:
        """Open a session and run each unit. A database whose DDL commits by itself overrides this."""
        database, script, outcomes = self.database, self.script, []
        async with database.opened(
            "read" if script.read_only else "write", *script.statements
        ) as self.session:
            async for unit, treatment in self._units():
                run = partial(self.run_statements, unit)
                if treatment == "once":
                    outcomes.append(
                        await database.once(self.session, run, unit[-1 if script.autocommit else 0])
                    )
                elif treatment == "run":
                    outcomes.append(await run())
                else:
                    outcomes.append(Outcome([Result()] * (unit[0] in script.fetch), {"row_count": None}))
        return outcomes

    async def run_statements(self, positions: list[int]) -> Outcome:
        """Run some of the script's statements. An error says where in the script it arose."""
        script, wanted, last = self.script, [], Result()
        for n in positions:
            limit = self.limit * (n in script.fetch)
            try:
                last = await self.session.run(script.statements[n], limit, script.most_rows)
            except AirsqlError as error:
                error.args = (f"{error}\n{in_script(self.database.dialect, script, n)}".rstrip(),)
                raise
            wanted += [last] * (n in script.fetch)
        return Outcome(wanted, {"row_count": last.row_count})

    async def _units(self) -> AsyncIterator[tuple[list[int], Treatment]]:
        """Yield the positions of the statements that commit together, and what to do with them."""
        session, script, positions = self.session, self.script, self.positions
        if script.autocommit and not script.read_only:
            committed = await (await self.database.receipts(session)).find(positions)
            await session.rows("ROLLBACK")
            # A BEGIN ... COMMIT block is one unit, unless release 0.1.0 has committed a part of it.
            if positions[:1] == [1] and committed.keys() <= {positions[-1]}:
                yield positions, "once"
                return
            resumption = Resumption(self.conn_id, self.database.dialect, committed)
            for n in positions:
                sql, is_wanted = script.statements[n], n in (*script.fetch, positions[-1])
                yield [n], resumption.treat(n, sql, await session.effect(sql), is_wanted=is_wanted)
        elif positions:
            effects = {await session.effect(script.statements[n]) for n in positions}
            yield positions, "once" if "writes" in effects else "run"
