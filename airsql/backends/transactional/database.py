"""Scripts, sensors, writes, loads and temporary tables, built on a session."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

from airsql import settings
from airsql.backends.base import Database
from airsql.backends.transactional.receipts import Receipts
from airsql.backends.transactional.scripts import ScriptRun
from airsql.backends.transactional.session import SqlSession
from airsql.backends.transactional.writer import SessionWriter
from airsql.errors import AirsqlError
from airsql.model.source import Batches, Source
from airsql.model.statements import Outcome, Query, Script
from airsql.model.table import Table
from airsql.model.write import Write
from airsql.runtime.progress import Progress
from airsql.runtime.retry import retry_transient
from airsql.write.expiry import expiry_mark
from airsql.write.plan import match

Access = Literal["read", "write", "dry_run"]
"""What a session is for. A dry run only reads, and takes a database that does not exist yet to be empty."""


class TransactionalDatabase(Database):
    """A database that opens a session for each call, and keeps its receipts in a table."""

    writer: ClassVar[type[SessionWriter]]

    @property
    def work_schema(self) -> str:
        """The schema that holds temporary tables."""
        return "airsql_work"

    @property
    def work_prefix(self) -> str:
        """What the names of airsql's own tables begin with. They are created when they are first needed."""
        return f"{self.work_schema}." if self.abilities.schemas else f"{self.work_schema}.airsql_"

    @abstractmethod
    def session(self, access: Access) -> SqlSession:
        """Return a new session."""

    async def attach(self, session: SqlSession, access: Access) -> None:
        """Open the database in a session, if that locks out others and so must wait until rows are staged."""

    async def begin(self, session: SqlSession) -> None:
        """Open a transaction that makes other writers wait, and create ``work_schema`` if it is missing."""
        await session.rows("START TRANSACTION")

    async def expire(self, session: SqlSession, written: Table | None) -> list[str]:
        """Start the lifetime of a temporary table that was just written, and name those that have expired."""
        marks, now = f"{self.work_prefix}expiry_v1", expiry_mark(0)
        await session.rows(f"CREATE TABLE IF NOT EXISTS {marks} (name TEXT, mark TEXT)")
        if written:
            name = self.dialect.literal(written.table_name)
            mark = expiry_mark(settings.TEMPORARY_HOURS.get(self.connection.extra))
            await session.rows(f"DELETE FROM {marks} WHERE name = {name}")
            await session.rows(f"INSERT INTO {marks} VALUES ({name}, '{mark}')")
        expired = await session.rows(f"SELECT name FROM {marks} WHERE mark <= '{now}'")
        await session.rows(f"DELETE FROM {marks} WHERE mark <= '{now}'")
        return [name for (name,) in expired]

    async def execute(self, script: Script, *, limit: int) -> Outcome:
        return await retry_transient(partial(self.run_script, script, limit))

    async def write(self, query: Query, write: Write) -> Outcome:
        return await retry_transient(partial(self.run_write, query, write))

    async def load(self, source: Source, write: Write) -> Outcome:
        return await self.attempt.moving(
            "load", lambda: retry_transient(partial(self.run_write, source, write))
        )

    async def read(self, query: Query | Table, *, dry_run: bool = False) -> Source:
        sql = query.sql if isinstance(query, Query) else f"SELECT * FROM {self.dialect.table(query)}"
        return _QuerySource(self, sql, dry_run)

    async def temporary_table(self, name: str, query: Query | None) -> Table:
        return Table(self.connection.conn_id, name, dataset=self.work_schema, temporary=True)

    async def drop_temporary(self, tables: list[Table]) -> None:
        async def drop() -> None:
            async with self.opened("write") as session:
                await self._drop(session, tables)

        await retry_transient(drop)

    @asynccontextmanager
    async def opened(self, access: Access, *statements: str) -> AsyncIterator[SqlSession]:
        """Open the database for some statements. If it is opened to read, they must all be queries."""
        async with self.session(access) as session:
            if access == "read" and any([await session.effect(sql) != "reads" for sql in statements]):
                raise AirsqlError(f"This task only reads, but its SQL on {self.connection.conn_id!r} writes.")
            await self.attach(session, access)
            yield session

    async def run_script(self, script: Script, limit: int) -> Outcome:
        """Make one try at a script."""
        return await ScriptRun(self, script, limit).run()

    async def run_write(self, rows: Query | Source, write: Write) -> Outcome:
        """Make one try at a write. A database whose DDL commits by itself overrides this."""

        async def work() -> Outcome:
            outcome = await writer.run(sql)
            if write.table.temporary:
                await self._drop(session, [], write.table)
            return outcome

        access: Access = "dry_run" if write.dry_run else "write"
        async with self.session(access) as session:
            writer = self.writer(self, write, session)
            # The source is read before anything is locked, since it may be this very database.
            sql = rows.sql if isinstance(rows, Query) else await self._stage(rows, writer)
            await self.attach(session, access)
            return await writer.run(sql) if write.dry_run else await self.once(session, work)

    async def _stage(self, source: Source, writer: SessionWriter) -> str:
        """Copy a source into the writer's session, in the types that its columns will have."""
        from airsql.arrow.arrays import is_number

        table, existing, declared = writer.write.table, {}, {}
        with suppress(AirsqlError):  # The table, or the whole database, may be missing.
            async with (await self.read(table, dry_run=True)).open() as empty:
                existing = {field.name: field for field in empty.schema}
        for name, column in (await writer.declared()).items():
            (declared[name],) = (
                await writer.session.stream(f"SELECT * FROM {writer.blank([column])} AS airsql_rows")
            ).schema
        fields = {name: field for name, field in (existing | declared).items() if str(field.type) != "null"}
        async with source.open({name: field.type for name, field in fields.items()} or None) as batches:
            follows, targets, new = writer.mode.follows_source, {}, []
            for field in batches.schema:
                # A table that follows the source keeps a column's type only if the rows state none.
                known = fields.keys() & declared if follows and str(field.type) != "null" else fields
                found = match(field.name, known)
                if found and not (
                    writer.write.widens and is_number(field.type) and is_number(fields[found].type)
                ):
                    targets[field.name] = fields[found]
                elif not follows:
                    new.append(field.name)
            rows = Progress(self.attempt.log, f"Loading {table}").watch(batches)
            return await writer.session.stage(rows, str(table), new, targets)

    async def _drop(self, session: SqlSession, tables: list[Table], written: Table | None = None) -> None:
        expired = [await self.temporary_table(name, None) for name in await self.expire(session, written)]
        for table in (*tables, *expired):
            await session.rows(f"DROP TABLE IF EXISTS {self.dialect.table(table)}")

    async def receipts(self, session: SqlSession) -> Receipts:
        """Begin a transaction, and return the receipts of the attempt's step."""
        await retry_transient(partial(self.begin, session))
        receipts = Receipts(self, session)
        await receipts.create()
        return receipts

    async def once(
        self, session: SqlSession, work: Callable[[], Awaitable[Outcome]], part: int = 0
    ) -> Outcome:
        """Commit the work with a receipt, or return the outcome that its receipt holds."""
        receipts = await self.receipts(session)
        for receipt in (await receipts.find([part])).values():
            await session.rows("ROLLBACK")
            return receipts.standing_in(receipt)
        outcome = await work()
        await receipts.prune()
        await receipts.record(part, outcome)
        await session.rows("COMMIT")
        return outcome


@dataclass(frozen=True)
class _QuerySource(Source):
    database: TransactionalDatabase
    sql: str
    dry_run: bool

    @asynccontextmanager
    async def open(self, types: Mapping[str, Any] | None = None) -> AsyncIterator[Batches]:
        async with self.database.opened("read", self.sql) as session:
            sql = f"SELECT * FROM ({self.sql}) AS airsql_rows LIMIT 0" if self.dry_run else self.sql
            yield await retry_transient(partial(session.stream, sql))
