"""A database that is only read, through its provider's hook."""

from __future__ import annotations

import json
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeVar

import anyio.to_thread

from airsql import lazy
from airsql.backends import registry
from airsql.backends.base import Database
from airsql.backends.dbapi import hooks, pool
from airsql.backends.dbapi.dialects import HOW_TO_NAME, UNKNOWN, dialect_for
from airsql.backends.dbapi.session import Session
from airsql.errors import AirsqlError, ResultTooLargeError, TransientError
from airsql.model.findings import Finding
from airsql.model.source import Batches, Source
from airsql.model.statements import Column, Outcome, Query, Result, Row, Schedule, Script
from airsql.model.table import Table
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Connection, look_up
from airsql.runtime.retry import retry_transient
from airsql.sqltext.classifier import Category, classify

_T = TypeVar("_T")
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE", "INTO")
_FETCHED_ROWS = 1000
_SQL_SERVER_COLUMNS = (
    "SELECT system_type_name, scale FROM sys.dm_exec_describe_first_result_set(%s, NULL, 0) "
    "WHERE error_number IS NULL ORDER BY column_ordinal"
)


class _LoginError(AirsqlError):
    """The database refused a login."""


@contextmanager
def _unless_the_query_fails() -> Iterator[None]:
    """Leave the block quietly after an error, unless that is an outage or a refused login."""
    try:
        yield
    except AirsqlError as error:
        if isinstance(error, TransientError | _LoginError):
            raise


class HookDatabase(Database):
    """Runs queries on pooled sessions, each in a transaction that is rolled back."""

    hands_over_writes = True  # They are refused, which needs no triggerer.

    def __init__(self, connection: Connection, options: Mapping[str, Any], attempt: Attempt) -> None:
        super().__init__(connection, options, attempt)
        self.dialect = dialect_for(connection)  # type: ignore[misc]
        self._pool = connection.identity, json.dumps(options, sort_keys=True, default=str)

    async def execute(self, script: Script, *, limit: int) -> Outcome:
        if not script.read_only:
            await self.refuse_writing()

        async def run(sql: str) -> Result:
            async with self.sent(Query(sql, script.parameters)) as session:
                return await self.call(session, lambda: _result(session.cursor, limit, script.most_rows))

        results = [await retry_transient(partial(run, sql)) for sql in script.statements]
        return Outcome([results[position] for position in script.fetch])

    async def poll(self, query: Query, schedule: Schedule, until: Callable[[Row | None], bool]) -> Row | None:
        async with pool.kept(self._pool):
            return await super().poll(query, schedule, until)

    async def read(self, query: Query | Table, *, dry_run: bool = False) -> Source:
        query = query if isinstance(query, Query) else Query(f"SELECT * FROM {self.dialect.table(query)}")
        return _QuerySource(self, await self.without_rows(query) if dry_run else query, dry_run)

    async def without_rows(self, query: Query) -> Query:
        """Return a query with the same columns and no rows, or the query itself if it cannot be nested."""
        empty = Query(f"SELECT * FROM (\n{query.sql}\n) airsql_rows WHERE 1 = 0", query.parameters)

        async def can_be_nested() -> bool:
            with _unless_the_query_fails():
                async with self.sent(empty):
                    return True
            return False

        return empty if await retry_transient(can_be_nested) else query

    async def refuse_writing(self, *_: object) -> NoReturn:
        """Stand in for every method that would write."""
        types = ", ".join(await anyio.to_thread.run_sync(registry.served_types))
        raise AirsqlError(
            f"Connection {self.connection.conn_id!r} has the type {self.connection.conn_type!r}, which "
            f"airsql reads but cannot write atomically and once. It writes tables on these types: {types}. "
            "Choose a table on one of them, or run your own SQL with SQLExecuteQueryOperator."
        )

    write = load = temporary_table = refuse_writing  # type: ignore[assignment]

    async def drop_temporary(self, tables: list[Table]) -> None:
        """None can have been made."""

    async def diagnose(self) -> AsyncIterator[Finding]:
        async with pool.borrowed(self._pool, self.statement_place()) as session:
            await session.call(partial(self._log_in, session))
            yield Finding("login", "ok", f"{type(session.hook).__name__} logs in.")
        limits = "Its statements are neither deferred nor exactly once, and table writers refuse it."
        yield Finding("abilities", "ok", f"It serves as a source, and for checks and sensors. {limits}")
        if self.dialect is UNKNOWN:
            advice = f"Templates refuse text values, and replicas do not run. To change that, {HOW_TO_NAME}."
            yield Finding("dialect", "warning", f"airsql does not know this database's dialect. {advice}")
        else:
            yield Finding("dialect", "ok", f"Names and values are quoted for {self.dialect.name}.")

    def lineage_root(self) -> tuple[str, list[str | None]]:
        """The host may be a whole URL, with a password in it."""
        host, port = self.connection.host or "", self.connection.port
        place = host + (f":{port}" if port else "") if re.fullmatch(r"[\w.-]+", host) else None
        return f"{self.dialect.name or self.connection.conn_type}://{place or self.connection.conn_id}", []

    @asynccontextmanager
    async def sent(self, query: Query) -> AsyncIterator[Session]:
        """Send a query, and lend the session whose cursor has its rows."""

        def send() -> None:
            self._require_a_query(query.sql)
            session.cursor = session.con.cursor()
            session.cursor.execute(*_arguments(query))

        async with pool.borrowed(self._pool, self.statement_place()) as session:
            if session.con is None:
                await self._log_in_anew(session)
            await self.call(session, send)
            yield session

    async def call(self, session: Session, work: Callable[[], _T]) -> _T:
        """Run a function in a session's thread, and translate the driver's errors."""

        def translating() -> _T:
            try:
                return work()
            except AirsqlError:
                raise
            except Exception as error:
                is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                is_transient = is_busy or session.is_cancelled or _is_lost(session, error)
                raise hooks.translated(error, self.connection, is_transient=is_transient) from None

        return await session.call(translating)

    async def _log_in_anew(self, session: Session) -> None:
        """Log in, with the connection's new password if it has been changed since the task began."""
        began = time.time()
        try:
            await session.call(partial(self._log_in, session))
        except _LoginError:
            latest = await look_up(self.connection.conn_id, since=began)
            if latest == self.connection or latest.digest != self.connection.digest:
                raise
            self.connection = latest
            await session.call(partial(self._log_in, session))

    def _log_in(self, session: Session) -> None:
        session.close()
        try:
            session.hook = hooks.new_hook(self.connection, self.options)
            session.con = hooks.connect(session.hook)
            _first_ping(session)
        except Exception as error:
            session.close()
            kind = TransientError if hooks.is_outage(error) else _LoginError
            raise kind(str(hooks.translated(error, self.connection))) from None

    def _require_a_query(self, sql: str) -> None:
        """Not every database can roll back, and none should seem to have written."""
        words = ["", *self.dialect.words(sql), ""]
        writes = any(
            word in _WRITES and before not in ("FOR", ".", "AS") and (after != "(" or word == "INTO")
            for before, word, after in zip(words, words[1:], words[2:], strict=False)
        )
        if writes or classify(self.dialect, sql).category is not Category.QUERY:
            raise AirsqlError(
                f"This task only reads, but its SQL on {self.connection.conn_id!r} may write. Run such SQL "
                "with SQLExecuteQueryOperator."
            )


@dataclass(frozen=True)
class _QuerySource(Source):
    database: HookDatabase
    query: Query
    is_empty: bool

    @asynccontextmanager
    async def open(self, types: Mapping[str, Any] | None = None) -> AsyncIterator[Batches]:
        read, call = await lazy.load("airsql.backends.dbapi.reading:read"), self.database.call
        scales = await self._sql_server_scales() if self.database.connection.conn_type == "mssql" else None
        async with self.database.sent(self.query) as session:
            await call(session, partial(self._refuse_dropped_zones, session))
            schema, batches = await call(
                session, lambda: read(session.cursor, is_empty=self.is_empty, scales=scales)
            )

            async def chunks() -> AsyncIterator[Any]:
                while (batch := await call(session, lambda: next(batches, None))) is not None:
                    yield batch

            yield Batches(schema, chunks())

    async def _sql_server_scales(self) -> list[int]:
        """Ask for each column's digits, since pymssql drops a time's seventh. The server may not know."""
        sql, parameters = self.query.sql, self.query.parameters
        sql = re.sub(r"%(\([^)]+\))?[sd]", "(NULL)", sql) if parameters else sql
        with _unless_the_query_fails():
            script = Script([_SQL_SERVER_COLUMNS], [sql], fetch=[0], read_only=True)
            (found,) = (await self.database.execute(script, limit=1 << 20)).results
            return [7 if type_ == "sql_variant" else scale for type_, scale in found.rows]
        return []

    def _refuse_dropped_zones(self, session: Session) -> None:
        hooks.refuse_dropped_zones(session.con, session.cursor.description or (), *_arguments(self.query))


def _arguments(query: Query) -> list[Any]:
    values = tuple(query.parameters) if isinstance(query.parameters, list) else query.parameters
    return [query.sql, values] if values else [query.sql]


def columns(cursor: Any) -> list[Column]:
    """Return a result's columns, each with the driver's name for its type, if it has one."""

    def named(code: Any) -> str:
        name = getattr(code, "__name__", None) or getattr(code, "name", code)
        return "" if name is None or " at 0x" in str(name) else str(name)

    return [Column(column[0], named(column[1])) for column in cursor.description or ()]


def fetch(cursor: Any, count: int) -> list[Any]:
    """Return the next rows. A connection may be set to give them as dicts."""
    rows = list(cursor.fetchmany(count))
    return [tuple(row.values()) for row in rows] if rows and isinstance(rows[0], Mapping) else rows


def _result(cursor: Any, limit: int, most: int | None) -> Result:
    found, size = columns(cursor), 0
    rows: list[Row] = []
    while (
        found and len(rows) != most and (more := fetch(cursor, most - len(rows) if most else _FETCHED_ROWS))
    ):
        more = [tuple(bytes(c) if isinstance(c, bytearray | memoryview) else c for c in row) for row in more]
        if (size := size + len(repr(more))) > limit:
            raise ResultTooLargeError(f"The result is larger than {limit:,} bytes.")
        rows += more
    return Result(found, rows, len(rows))


def _ping(session: Session) -> None:
    session.cursor = session.con.cursor()
    session.cursor.execute(getattr(session.hook, "_test_connection_sql", "SELECT 1"))
    session.cursor.fetchall()


def _first_ping(session: Session) -> None:
    """Some drivers log in only with their first query. A hook's test query may also not suit its database."""
    try:
        _ping(session)
        session.answers_pings = True
    except Exception as error:
        if hooks.is_outage(error) or hooks.is_refusal(error):
            raise
    session.reset()
    if session.con is None:  # The driver cannot roll back, so each query needs a login of its own.
        session.con, session.answers_pings = hooks.connect(session.hook), False


def _is_lost(session: Session, error: Exception) -> bool:
    """Tell whether an error was the connection's. Drivers give their classes of error no common meaning."""
    if not session.answers_pings:
        return hooks.is_outage(error)
    session.reset()
    try:
        _ping(session)
    except Exception:
        session.close()
        return True
    return False
