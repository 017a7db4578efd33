"""MySQL and MariaDB, as jobs see them."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from airsql.backends.mysql import activity, poller
from airsql.backends.mysql.dialect import DIALECT
from airsql.backends.mysql.receipts import MySQLReceipts
from airsql.backends.mysql.scripts import MySQLScriptRun
from airsql.backends.mysql.session import Session
from airsql.backends.mysql.writer import SORTED_BYTES, MySQLWriter
from airsql.backends.transactional.database import Access, TransactionalDatabase
from airsql.errors import AirsqlError
from airsql.model.abilities import Abilities
from airsql.model.findings import Finding
from airsql.model.source import Source
from airsql.model.statements import Outcome, Query, Row, Schedule, Script
from airsql.model.waits import Activity, WaitState, duration, tag_of
from airsql.model.write import Write
from airsql.runtime import waits

_FOR_WRITES = (
    # At a stricter level, INSERT ... SELECT would lock the rows that it reads.
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    f"SET sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO'), max_sort_length = {SORTED_BYTES}, "
    "sort_buffer_size = GREATEST(@@sort_buffer_size, 8388608), sql_safe_updates = 0, "
    "default_tmp_storage_engine = InnoDB",
)
_LONGEST_PAUSE = 10.0


class MySQL(TransactionalDatabase):
    """Its receipts and temporary tables are in the connection's own database."""

    dialect = DIALECT
    abilities = Abilities(merge_statement=False, enforces_not_null=False, full_join=False, locks_tables=False)
    writer = MySQLWriter

    @property
    def _database(self) -> str | None:
        return self.options.get("database") or self.options.get("schema") or self.connection.schema or None

    @property
    def work_schema(self) -> str:
        if not self._database:
            raise AirsqlError(
                f"Connection {self.connection.conn_id!r} names no database, and airsql needs one for its "
                "receipts. Set the connection's schema."
            )
        return self._database

    @property
    def work_prefix(self) -> str:
        return f"{DIALECT.identifier(self.work_schema)}.airsql_"

    def receipt_place(self) -> list[str]:
        return [self._database or ""]

    def session(self, access: Access, *setup: str) -> Session:
        setup = ("SET SESSION TRANSACTION READ ONLY",) if access == "read" else setup
        return Session(self.connection, self._database, tag_of(self.attempt.checkpoint.key), setup)

    async def poll(self, query: Query, schedule: Schedule, until: Callable[[Row | None], bool]) -> Row | None:
        return await poller.poll(self.connection, self._database, query.sql, schedule, until)

    async def activity(self) -> Activity:
        return await activity.look(self.connection)

    def lineage_root(self) -> tuple[str, list[str | None]]:
        return f"mysql://{self.connection.host}:{self.connection.port or 3306}", [self._database]

    async def diagnose(self) -> AsyncIterator[Finding]:
        async with self.session("read") as session:
            ((version,),) = await session.rows("SELECT VERSION()")
        yield Finding("login", "ok", f"The server is version {version}.")
        if not self._database:
            yield Finding("writing", "warning", "Tasks that write need a schema on the connection.")

    async def run_script(self, script: Script, limit: int) -> Outcome:
        async with self._turn():
            return await MySQLScriptRun(self, script, limit).run()

    async def run_write(self, rows: Query | Source, write: Write) -> Outcome:
        async with self._turn(), self.session("write", *_FOR_WRITES) as session:
            writer = MySQLWriter(self, write, session)
            sql = rows.sql if isinstance(rows, Query) else await self._stage(rows, writer)
            if write.dry_run:
                return await writer.run(sql)
            # Rows that are matched by key are staged again, with an index and in their columns' collations.
            writer.is_staged = isinstance(rows, Source) and not writer.mode.updates_rows
            if write.table.temporary:
                await self._drop(session, [], write.table)
            return await writer.run_once(sql, MySQLReceipts(self, session))

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Wait for one of this process's places on the connection, and report what the block waits for."""
        connection, tag, began = self.connection, tag_of(self.attempt.checkpoint.key), time.monotonic()

        def describe() -> WaitState:
            seen = waits.snapshot(
                ("mysql", connection.identity), partial(activity.look, connection), _LONGEST_PAUSE
            )
            running = WaitState("running", f"for {duration(time.monotonic() - began)}")
            return seen.states.get(tag, running) if seen else running

        async with self.statement_place():
            with waits.reporting(describe):
                yield
