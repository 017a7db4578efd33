"""A Postgres query as a source of rows."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from airsql import lazy
from airsql.backends.postgres import copy, observing
from airsql.backends.postgres.client import errors
from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.execution.transactions import begin
from airsql.model.source import Batches, Source
from airsql.model.statements import Query
from airsql.model.table import Table
from airsql.runtime.attempt import Place

if TYPE_CHECKING:
    import pyarrow as pa

    from airsql.backends.base import Database


@dataclass(frozen=True)
class PostgresSource(Source):
    """A query that runs in a read-only transaction, so that it works on a standby and is safe to repeat.

    Only its own faults are reported as its connection's: those of the caller's block pass unchanged.

    :param overrides: The Postgres type to cast a column to, by the column's name.
    """

    database: Database
    sql: str
    overrides: Mapping[str, str] = field(default_factory=dict)
    numerals: bool = field(default=False, kw_only=True)
    delimiter: str | None = field(default=None, kw_only=True)

    def with_numerals(self) -> PostgresSource:
        return replace(self, numerals=True)

    def as_lines(self, delimiter: str) -> PostgresSource:
        return replace(self, delimiter=delimiter)

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """Borrow a session inside the transaction, for a caller that pipes :attr:`sql` undecoded."""
        connection = self.database.connection
        async with observing.named_session(self.database) as pg:
            with errors.translating(connection.conn_id):
                await begin(pg, "BEGIN READ ONLY")
            yield pg
            # The rows have been delivered, and a session that is still in a transaction is closed.
            with suppress(*errors.DRIVER_ERRORS):
                await pg.execute("ROLLBACK")

    @asynccontextmanager
    async def open(self, types: Mapping[str, pa.DataType] | None = None) -> AsyncIterator[Batches]:
        await lazy.load("airsql.backends.postgres.copy.reading")
        conn_id = self.database.connection.conn_id

        async def translated(batches: Batches) -> AsyncIterator[pa.RecordBatch]:
            with errors.translating(conn_id):
                async for batch in batches:
                    yield batch

        async with self.session() as pg, AsyncExitStack() as stack:
            with errors.translating(conn_id, self.sql):
                reading = copy.read_batches(
                    pg,
                    self.sql,
                    overrides=self.overrides,
                    types=types,
                    numerals=self.numerals,
                    delimiter=self.delimiter,
                    may_block=self.database.attempt.place is not Place.TRIGGERER,
                )
                batches = await stack.enter_async_context(reading)
            yield Batches(batches.schema, translated(batches))
            with errors.translating(conn_id):
                await stack.aclose()


async def read(database: Database, query: Query | Table, *, dry_run: bool = False) -> PostgresSource:
    """Return the rows of a query or table, cast as the endpoint's option ``source_types`` says.

    :param dry_run: Give the columns and no rows.
    """
    sql = query.sql if isinstance(query, Query) else f"SELECT * FROM {database.dialect.table(query)}"
    if dry_run:
        sql = f"SELECT * FROM ({sql}) AS airsql_rows LIMIT 0"
    return PostgresSource(database, sql, database.options.get("source_types") or {})
