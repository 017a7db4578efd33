"""The jobs of one write: any number that prepare it, and one that publishes it."""

from __future__ import annotations

import asyncio
import hashlib
from functools import partial
from typing import TYPE_CHECKING

from airsql.backends.google.bigquery import copying, definitions, reshaping, tables
from airsql.backends.google.bigquery.api import JobRef, Resource, statistics
from airsql.backends.google.bigquery.locks import TableLock, TurnLostError
from airsql.backends.google.bigquery.protection import Protection, destination_encryption
from airsql.backends.google.bigquery.results import ResultReader
from airsql.backends.google.errors import ignoring
from airsql.model.statements import Query
from airsql.model.table import Table
from airsql.runtime import background
from airsql.write.mode import WriteMode
from airsql.write.writer import Facts

if TYPE_CHECKING:
    from airsql.backends.google.bigquery.database import BigQuery

# A job that loses the race to create the table is followed by one that writes to it.
CREATING, WRITING = "create", ""
_STAGING_MINUTES = 24 * 60
# A job's statistics list no more tables than this.
_MOST_REFERENCED = 50


class WriteJobs:
    """Runs the jobs of one run of a write's step.

    :ivar target: The table's resource as :meth:`look` found it, or ``None`` if it is missing.
    :ivar reads_target: Whether the write's query reads that table, directly or through a view.
    """

    def __init__(self, bq: BigQuery, mode: WriteMode, query: Query, location: str | None) -> None:
        self.target: Resource | None = None
        self.reads_target = False
        self._bq = bq
        self._mode = mode
        self._table = mode.write.table
        self._query = query
        self._location = location or self._table.location or bq.location
        self._protection: Protection | None = None
        self._billed = 0
        self._held: TableLock | None = None
        self._renewing: asyncio.Task[None] | None = None

    def close(self) -> None:
        """Stop renewing the table's lock, and forget the turn."""
        if self._renewing:
            self._renewing.cancel()
        self._held = self._renewing = None

    async def look(self) -> Facts | None:
        """Look at the table, and return the facts of the write if a run of this step has made it."""
        # In this order, a table that the step itself made is never taken for someone else's.
        self.target, self._protection = await self._bq.get_table(self._table), None
        if not self._location:
            # A query that reads no table would otherwise run in the US.
            self._location = (self.target or await tables.dataset_of(self._bq, self._table) or {}).get(
                "location"
            )
        for part in () if self._mode.write.dry_run else (CREATING, WRITING):
            if job := await self._bq.succeeded(part, location=self._location):
                if self.target and part == WRITING:
                    await self._lock().release()
                return await self._finish(job)
        return None

    async def protection(self) -> Protection:
        """Return what protects the table's rows."""
        runs_query = not self._mode.write.dry_run
        self._protection = self._protection or await Protection.of(
            self._bq, self.target, runs_query=runs_query
        )
        return self._protection

    async def dry_run(self, sql: str) -> Resource:
        """Have BigQuery check a query."""
        configuration = self._configuration(sql)
        # An answer from the cache would name no tables and no cost.
        configuration["query"]["useQueryCache"] = False
        job = await self._bq.dry_run_job(configuration, location=self._location)
        self._location = self._location or job.get("jobReference", {}).get("location")
        if self.target and sql == self._query.sql:
            read = list(map(tables.name_of, statistics(job, "query").get("referencedTables") or ()))
            own = tables.name_of(self.target["tableReference"])
            self.reads_target = own in read or len(read) >= _MOST_REFERENCED
        return job

    async def prepare(self, sql: str, *, gives_rows: bool = False) -> Resource:
        """Run a job that publishes no row, and that a retry runs afresh."""
        configuration = self._configuration(sql)
        if gives_rows:
            configuration["query"] |= destination_encryption(self.target)
        return await self._run_afresh(configuration, sql + await self._turn_for(sql))

    def depends_on_target(self, sql: str) -> bool:
        """Tell whether one of the write's statements reads or alters the table."""
        return self._bq.dialect.table(self._table) in sql or (self.reads_target and self._query.sql in sql)

    async def stage(self, rows: str) -> str:
        """Keep rows where they are as protected as in the table, and return the name of that place."""
        if (await self.protection()).restricts_readers:
            # Only the account that ran a query can read its result.
            job = await self.prepare(rows, gives_rows=True)
            return tables.quoted(tables.name_of(job["configuration"]["query"]["destinationTable"]))
        home = tables.name_of(await self._bq.table_reference(self._table))
        # A job of a lost turn may still run, and must not replace this table.
        name = f"airsql_staging_{_digest(self._bq.attempt.scratch + rows + await self._turn_for(rows))}"
        table = Table(self._table.conn_id, name, project=home.project, dataset=home.dataset)
        await self.ensure_dataset()
        self._bq.attempt.on_end(partial(tables.drop, self._bq, table))
        quoted, options = self._bq.dialect.table(table), definitions.expiry(_STAGING_MINUTES, self.target)
        await self.prepare(f"CREATE OR REPLACE TABLE {quoted} {options} AS {rows}")
        return quoted

    async def ensure_dataset(self) -> None:
        """Make the table's dataset if it is missing."""
        await tables.ensure_dataset(self._bq, self._table, self._location)

    async def commit(self, sql: str, part: str, copyable: Resource | None = None) -> Facts:
        """Publish by SQL, or if possible by a copy of the table that ``copyable`` refers to."""
        configuration = self._configuration(sql)
        if copyable and self.target:
            return await self._publish(copying.configuration(copyable, self.target), part, configuration)
        return await self._publish(configuration, part)

    async def overwrite(self, rows: str, disposition: str) -> Facts:
        """Publish by making the table a query's destination."""
        return await self._publish(await self._overwriting(rows, disposition), WRITING)

    async def overwrite_ahead(self, rows: str) -> None:
        """Take the table's turn and replace its rows, by a job that the publishing one must follow."""
        turn = await self._turn_for(self._bq.dialect.table(self._table))
        await self._run_afresh(await self._overwriting(rows, "WRITE_TRUNCATE_DATA"), rows + turn)

    async def _run_afresh(self, configuration: Resource, name: str) -> Resource:
        """Run a job. Its name must hold the turn, since what a job did in another is out of date."""
        part = _digest(name)
        job = await self._bq.run_job(configuration, writes=False, part=part, location=self._location)
        self._billed += self._bq.facts(job).get("bytes_billed", 0)
        return job

    async def _overwriting(self, rows: str, disposition: str) -> Resource:
        configuration = self._configuration(rows)
        configuration["query"] |= {
            "destinationTable": await self._bq.table_reference(self._table),
            "writeDisposition": disposition,
            "createDisposition": "CREATE_NEVER",
            **destination_encryption(self.target),
        }
        return configuration

    def _configuration(self, sql: str) -> Resource:
        return self._bq.query_configuration(sql, self._query.parameters if self._query.sql in sql else None)

    async def _turn_for(self, sql: str) -> str:
        """Take the table's turn if a statement needs it, and return the turn that is held, if any."""
        if self.target and not self._held and self.depends_on_target(sql):
            self._held = lock = self._lock()
            self._bq.attempt.on_end(lock.release)
            await lock.take_turn(self._location)
            self._renewing = background.spawn(lock.renew())
        return self._held.turn if self._held else ""

    def _lock(self) -> TableLock:
        assert self.target
        is_required = self._mode.updates_rows or bool(self._mode.write.replace_where)
        return TableLock(self._bq, self.target, required=is_required)

    async def _publish(self, configuration: Resource, part: str, fallback: Resource | None = None) -> Facts:
        run = partial(self._bq.run_job, configuration, writes=True, part=part, location=self._location)
        needs_turn = self._held or self.reads_target or self._mode.updates_rows or self._mode.removes_rows
        if part == CREATING or not self.target or not needs_turn:
            return await self._finish(await run(fallback=fallback))
        lock = self._held or self._lock()
        turn = lock.turn

        async def acquire(job: JobRef) -> None:
            await lock.acquire(job)
            if turn and lock.turn != turn:
                raise TurnLostError

        withdraw = self._bq.attempt.on_end(lock.release)
        job = await run(before=acquire, fallback=fallback)
        await lock.release()
        withdraw()
        return await self._finish(job)

    async def _finish(self, job: Resource) -> Facts:
        """Do what follows the publishing job, whichever run started it."""
        await reshaping.finish(self._bq, self._table, job, self.target or {})
        facts = self._bq.facts(job)
        facts["bytes_billed"] = facts.get("bytes_billed", 0) + self._billed
        if statistics(job, "query").get("statementType") == "SCRIPT":
            children = []
            async with self._bq.api() as api:
                with ignoring(403):
                    children = await ResultReader(api, 0).children(job, complete=False)
            counts = [each["row_count"] for each in map(self._bq.facts, children) if "row_count" in each]
            if self.target:
                return facts | self._mode.totals(counts)
            facts.pop("row_count", None)
        if "row_count" not in facts:
            count = (await self._bq.get_table(self._table) or {}).get("numRows")
            facts["row_count"] = None if count is None else int(count)
        if (changes := statistics(job, "query").get("dmlStats")) is not None:
            inserted, updated = (int(changes.get(f"{name}RowCount", 0)) for name in ("inserted", "updated"))
            if self._mode.updates_rows:
                facts |= {"inserted": inserted, "updated": updated}
            else:
                facts["row_count"] = inserted
        return facts


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
