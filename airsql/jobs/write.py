"""Putting rows into a table, and dropping temporary tables."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from airsql.backends.base import Database
from airsql.backends.registry import open_database
from airsql.jobs.incremental import IncrementalRows
from airsql.jobs.restarts import restarting
from airsql.jobs.rows import Rows
from airsql.model.codec import portable
from airsql.model.lineage import Lineage, Output, Relation
from airsql.model.statements import Query
from airsql.model.table import Table
from airsql.model.write import OVERTAKEN, Write
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from airsql.runtime.job import Job
from airsql.write.modes import mode_named


@portable("written")
@dataclass(frozen=True)
class Written:
    """The table that was written, and figures about the write."""

    table: Table
    facts: dict[str, Any]


@portable("write_table")
@dataclass(frozen=True)
class WriteTable(Job):
    """Write rows to a table, once. On one connection they never leave the database."""

    rows: Rows
    target: Endpoint
    write: Write

    async def run(self, attempt: Attempt) -> Written:
        if isinstance(rows := self.rows, IncrementalRows):
            return await restarting(attempt, [OVERTAKEN], lambda _: self._write_incrementally(rows, attempt))
        if self.rows.query_on(self.target):
            return await self.write_in_place(attempt, "write")
        return await self._load(attempt)

    async def write_in_place(self, attempt: Attempt, step: str) -> Written:
        """Write rows that are a query on the target's own connection, in a step of that name."""
        query = self.rows.query_on(self.target)
        assert query
        return await attempt.waiting(step, lambda: self._in_place(query, attempt))

    async def _write_incrementally(self, rows: IncrementalRows, attempt: Attempt) -> Written:
        chosen, gained = await rows.choose(attempt, dry_run=self.write.dry_run)
        # Only an append would hold rows twice if another run had written them meanwhile.
        write = replace(self.write, expects_no_rows=gained if self.write.mode == "append" else None)
        job = replace(self, rows=chosen, write=write)
        # Every try must take the same steps, whichever query it chooses, to find an earlier try's receipt.
        is_in_place = rows.first.query_on(self.target) and rows.later.query_on(self.target)
        return await (job.run(attempt) if is_in_place else job._load(attempt))

    async def _load(self, attempt: Attempt) -> Written:
        source = await self.rows.source(attempt, dry_run=self.write.dry_run)
        database = await open_database(self.target, attempt)
        write = await attempt.moving("place", lambda: self._with_located_table(database))
        return Written(write.table, (await database.load(source, write)).facts)

    def only_waits(self) -> bool:
        return self.rows.query_on(self.target) is not None

    def shown_sql(self) -> str | None:
        return self.rows.shown_sql()

    def lineage(self, result: Written | None) -> Lineage:
        if self.write.dry_run:
            return Lineage()
        table, change = (result or self.write).table, mode_named(self.write.mode)(self.write).lineage_change
        # A temporary table has no schema until it is written.
        outputs = [Output(Relation(self.target, table), change)] if result or not table.temporary else []
        return replace(self.rows.lineage(), outputs=outputs)

    async def _in_place(self, query: Query, attempt: Attempt) -> Written:
        database = await open_database(self.target, attempt)
        if not (self.write.dry_run or database.hands_over_writes):
            attempt.leave_the_worker()
        write = await self._with_located_table(database, query)
        return Written(write.table, (await database.write(query, write)).facts)

    async def _with_located_table(self, database: Database, query: Query | None = None) -> Write:
        table = self.write.table
        if table.temporary and not table.dataset:
            return replace(self.write, table=await database.temporary_table(str(table.table_name), query))
        return self.write


@portable("drop_temporary")
@dataclass(frozen=True)
class DropTemporary(Job):
    """Drop temporary tables, each group on its own connection."""

    groups: list[tuple[Endpoint, list[Table]]]

    async def run(self, attempt: Attempt) -> None:
        async def drop(endpoint: Endpoint, tables: list[Table]) -> None:
            await (await open_database(endpoint, attempt)).drop_temporary(tables)

        for position, group in enumerate(self.groups):
            await attempt.waiting(f"drop{position}", partial(drop, *group))

    def lineage(self, result: object) -> Lineage:
        tables = [Relation(endpoint, table) for endpoint, group in self.groups for table in group]
        return Lineage(outputs=[Output(table, "DROP") for table in tables])
