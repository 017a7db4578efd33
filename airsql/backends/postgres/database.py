"""Postgres, as jobs see it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from airsql import lazy, settings
from airsql.backends.base import Database
from airsql.backends.postgres import DIALECT, diagnosis, lineage, observing, temporary
from airsql.backends.postgres.client import errors
from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.client.options import role_of
from airsql.backends.postgres.client.server_settings import FOR_LOADS, FOR_WRITES
from airsql.backends.postgres.execution import following
from airsql.backends.postgres.execution.queues import PostponedError
from airsql.backends.postgres.execution.scripts import run_script
from airsql.backends.postgres.results import planning
from airsql.backends.postgres.write.running import WriteRun
from airsql.model.dataset import Dataset
from airsql.model.findings import Finding
from airsql.model.source import Source
from airsql.model.statements import Outcome, Query, Row, Schedule, Script
from airsql.model.table import Table
from airsql.model.waits import Activity
from airsql.model.write import Write
from airsql.runtime.retry import retry_transient


class Postgres(Database):
    """Each write commits together with a receipt, which a second run finds instead of writing."""

    dialect = DIALECT
    hands_over_writes = True
    waits_for_key = True
    finds_moved_receipts = True

    async def execute(self, script: Script, *, limit: int) -> Outcome:
        return await run_script(self, script, limit)

    async def poll(self, query: Query, schedule: Schedule, until: Callable[[Row | None], bool]) -> Row | None:
        from airsql.backends.postgres.polling.poller import poll

        return await poll(self.connection, self.options, query, schedule, until)

    async def write(self, query: Query, write: Write) -> Outcome:
        return await WriteRun(self, write, FOR_WRITES, lambda writer: writer.run(query.sql)).run()

    async def load(self, source: Source, write: Write) -> Outcome:
        async def step() -> Outcome:
            await lazy.load("airsql.backends.postgres.write.loading")
            from airsql.backends.postgres.write.loading import load

            return await WriteRun(self, write, FOR_LOADS, partial(load, source=source), moves_rows=True).run()

        return await self.attempt.moving("load", step)

    async def read(self, query: Query | Table, *, dry_run: bool = False) -> Source:
        await lazy.load("airsql.backends.postgres.results.reading")
        from airsql.backends.postgres.results.reading import read

        return await read(self, query, dry_run=dry_run)

    async def fetch(self, query: Query, *, most: int | None, dry_run: bool = False) -> Source:
        return await planning.fetch(self, query, most=most, dry_run=dry_run)

    async def temporary_table(self, name: str, query: Query | None) -> Table:
        async def find() -> Table:
            async with self.session() as pg:
                workspace = await temporary.workspace_of(pg, self.connection.extra)
            return Table(self.connection.conn_id, name, dataset=workspace.schema, temporary=True)

        return await retry_transient(find)

    async def drop_temporary(self, tables: list[Table]) -> None:
        async def drop() -> None:
            async with self.session() as pg:
                for table in tables:
                    await pg.execute(f"DROP TABLE IF EXISTS {DIALECT.table(table)}")
                await temporary.drop_expired(pg, await temporary.workspace_of(pg, self.connection.extra))

        await retry_transient(drop)

    def diagnose(self) -> AsyncIterator[Finding]:
        return diagnosis.diagnose(self)

    def receipt_place(self) -> list[str]:
        return [role_of(self.connection, self.options), settings.WORK_SCHEMA.get(self.connection.extra)]

    async def stop(self, work: Any) -> None:
        await following.stop(self, work)

    async def activity(self) -> Activity:
        return await observing.look(self.connection, self.options)

    async def explain(self, statements: Sequence[str]) -> str:
        return await observing.explain(self, statements)

    def lineage_root(self) -> tuple[str, list[str | None]]:
        return lineage.root(self)

    async def complete_datasets(self, datasets: list[Dataset]) -> None:
        await lineage.complete(self, datasets)

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """Borrow a session. The driver's errors leave the block as airsql's."""
        postponed = None
        with errors.translating(self.connection.conn_id):
            async with observing.named_session(self) as pg:
                try:
                    yield pg
                except PostponedError as error:
                    # Nothing is wrong with the session, so the pool may keep it.
                    postponed = error
                    if not (pg.is_closed() or pg.holds_server):
                        await pg.execute("ROLLBACK")
        if postponed:
            raise postponed
