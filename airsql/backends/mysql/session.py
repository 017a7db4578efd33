"""One connection to the server. It connects when first used, and kills a statement that is abandoned."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from asyncmy.constants import COMMAND, SERVER_STATUS
from asyncmy.errors import MySQLError
from asyncmy.protocol import FieldDescriptorPacket

from airsql import lazy
from airsql.backends.mysql import zones
from airsql.backends.mysql.columns import column_of, decoded, exactly
from airsql.backends.mysql.dialect import DIALECT
from airsql.backends.mysql.login import log_in, translating
from airsql.backends.transactional.session import Effect, SqlSession
from airsql.errors import AirsqlError, ResultTooLargeError
from airsql.model.statements import Column, Result, Row
from airsql.runtime import background
from airsql.runtime.connections import Connection
from airsql.sqltext.classifier import Category, classify
from airsql.write.writer import staging_name

if TYPE_CHECKING:
    import pyarrow as pa

    from airsql.model.source import Batches

SELECTS = ("SELECT", "WITH", "(", "TABLE")
"""The first words of a query that can be a subquery."""

_YEAR = 31_536_000
_MOST_OWN_BYTES = 64 << 20
# These change what a literal means, what a column gives, or what SHOW CREATE TABLE leaves out.
_MODES_OFF = (
    "NO_BACKSLASH_ESCAPES|EMPTY_STRING_IS_NULL|PAD_CHAR_TO_FULL_LENGTH|NO_[A-Z]+_OPTIONS|ANSI(?!_)|ORACLE|MSSQL"
    "|POSTGRESQL|DB2|MAXDB"
)
_MODES_ON = "STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION"
# This has no empty string, which the server's own mode may take for NULL.
_SETUP = f"""
SET NAMES utf8mb4, autocommit = 1, completion_type = 0, sql_quote_show_create = 1, wait_timeout = 28800,
sql_select_limit = 18446744073709551615, net_write_timeout = {_YEAR}, innodb_lock_wait_timeout = {_YEAR},
sql_mode = CONCAT(REGEXP_REPLACE(@@sql_mode, '{_MODES_OFF}', '{_MODES_ON}'), ',{_MODES_ON}')
"""
_CHANGES_SESSION = re.compile(r"\b(time_zone|character_set_\w+|SET\s+(NAMES|CHARSET|CHARACTER))\b", re.I)
# Warnings that a query passed group_concat_max_len, max_allowed_packet or max_recursive_iterations.
_CUT_SHORT = (1260, 1301, 1931)
_MISREAD, _NOT_ROLLED_BACK = 1292, 1196


class Session(SqlSession):
    """A session in which the server refuses a value that it would have to cut short.

    It keeps the server's time zone, so SQL means what it does for other clients.

    :param tag: Begins each statement as a comment, by which its task is found in the process list.
    :param setup: Statements to run after the login.
    :param polls: It may be sent many statements at once.
    """

    def __init__(
        self,
        connection: Connection,
        database: str | None,
        tag: str = "",
        setup: Sequence[str] = (),
        *,
        polls: bool = False,
    ) -> None:
        self.connection, self.database = connection, database
        self.driver: Any = None
        self.zone: dt.tzinfo | None = None
        """The session's zone, if its offset never changes."""
        self.is_busy = False
        """The server has not finished answering a statement."""
        self._comment = f"/* airsql {tag} */ " if tag else ""
        self._setup, self._polls = setup, polls

    @property
    def is_mariadb(self) -> bool:
        return "MariaDB" in self.driver.server_version

    @property
    def reopens_temporary_tables(self) -> bool:
        """Whether one statement may name a temporary table twice."""
        return self.is_mariadb

    @property
    def offset(self) -> dt.timedelta:
        """How far the times that the session reads exactly are ahead of UTC."""
        return (self.zone and self.zone.utcoffset(None)) or dt.timedelta()

    @asynccontextmanager
    async def at_fixed_offset(self) -> AsyncIterator[None]:
        """Stop the zone's offset from changing during the block, so that no local time is ambiguous."""
        await self.open()
        if self.zone:
            yield
            return
        await self.rows(f"SET @airsql_zone = @@time_zone, time_zone = {zones.PRESENT_OFFSET}")
        yield
        await self.rows("SET time_zone = @airsql_zone")

    async def open(self) -> None:
        if self.driver is not None:
            return
        with translating(self.connection.conn_id):
            self.driver = await log_in(self.connection, self.database, many_statements=self._polls)
        try:
            for sql in (_SETUP, *self._setup):
                await self.rows(sql)
        except BaseException:
            await self.__aexit__()
            raise

    def another(self) -> Session:
        """Return a new session like this one."""
        return Session(self.connection, self.database, setup=self._setup)

    async def __aexit__(self, *_: object) -> None:
        driver, self.driver = self.driver, None
        if driver is None:
            return
        if self.is_busy:
            driver.close()
            self.is_busy = False
            await background.finish(self._kill(driver.thread_id()))
        else:
            await background.finish(driver.ensure_closed())

    async def _kill(self, thread: int) -> None:
        """The server would not notice that its client has gone until the statement ends."""
        with suppress(AirsqlError):
            async with Session(self.connection, None) as other:
                await other.rows(f"KILL {thread}")

    @contextmanager
    def exchange(self) -> Iterator[None]:
        """Surround a request and the whole of its answer."""
        self.is_busy = True
        with translating(self.connection.conn_id):
            try:
                yield
            except MySQLError:
                self.is_busy = False
                raise
        self.is_busy = False

    async def send(self, sql: str) -> Any:
        """Send a statement inside an :meth:`exchange`, and return its result, whose rows are still unread."""
        if self.driver.server_status & SERVER_STATUS.SERVER_STATUS_NO_BACKSLASH_ESCAPES and "\\" in sql:
            raise AirsqlError("The script set NO_BACKSLASH_ESCAPES, which would change its later values.")
        await self.driver.query(self._comment + sql, unbuffered=True)
        return self.driver._result

    async def chunks(self, result: Any) -> AsyncIterator[list[Row]]:
        """Yield a result's rows as they arrive."""
        while (row := await result._read_rowdata_packet_unbuffered()) is not None:
            yield [row, *result._take_pending_rows()]

    async def rows(self, sql: str) -> list[Row]:
        return (await self.query(sql, _MOST_OWN_BYTES)).rows

    async def run(self, sql: str, limit: int = 0, most: int | None = None) -> Result:
        await self.open()
        sql = await self.unambiguous(sql)
        statement = classify(DIALECT, sql) if limit else None
        is_query = statement is not None and statement.category is Category.QUERY
        columns = await self.describe(sql) if statement and is_query and statement.head[0] in SELECTS else []
        exact = exactly(sql, columns, self.zone)
        result = await self.query(exact or sql, limit, most, columns if exact else ())
        for column in (each for each in result.columns if not is_query and exactly(sql, [each], self.zone)):
            raise AirsqlError(
                f"The server may misprint {column.name!r}. Cast it to DOUBLE, UNSIGNED or DATETIME."
            )
        # Reading the warnings would change the ROW_COUNT() that a script's next statement sees.
        if self.driver._result.warning_count and (is_query or zones.ZONED_TEXT.search(sql)):
            await self.refuse_warnings()
        return result

    async def unambiguous(self, sql: str) -> str:
        """Return SQL in which each of a template's moments means only itself."""
        return sql if self.zone else await zones.unambiguous(sql, self.rows)

    async def query(
        self, sql: str, limit: int = 0, most: int | None = None, described: Sequence[Column] = ()
    ) -> Result:
        """Run a statement as it is written.

        :param described: The columns to read its text as, in place of its own.
        """
        await self.open()
        with self.exchange():
            if self.driver._result:  # The last statement's rows may have been too many to read.
                await self.driver._result._finish_unbuffered_query()
            result = await self.send(sql)
            columns = list(described or map(column_of, result.fields if result.field_count else ()))
            rows: list[Row] = []
            count = size = 0
            async for chunk in self.chunks(result):
                count += len(chunk)
                if limit and (wanted := chunk if most is None else chunk[: most - len(rows)]):
                    if (size := size + sum(len(cell or b"") + 4 for row in wanted for cell in row)) > limit:
                        raise ResultTooLargeError(f"The result is larger than {limit:,} bytes.")
                    rows += decoded(columns, wanted, self.zone or dt.UTC)
            # A procedure sends several results, and may fail after the first.
            while self.driver._result.has_next:
                await self.driver.next_result(unbuffered=True)
                await self.driver._result._finish_unbuffered_query()
        if not columns and _CHANGES_SESSION.search(sql, 0, 4096):
            await self.follow_settings()
        return Result(columns if limit else [], rows, count if columns else result.affected_rows)

    async def follow_settings(self) -> None:
        """Learn the session's zone, and undo a change of its character set: text travels as UTF-8."""
        same = " AND ".join(f"@@character_set_{n} = 'utf8mb4'" for n in ("client", "connection", "results"))
        ((zone, is_utf8),) = await self.rows(f"SELECT {zones.NAME}, {same}")
        if not is_utf8:
            await self.rows("SET NAMES utf8mb4")
        self.zone = zones.fixed_zone(zone)

    async def warnings(self) -> list[Row]:
        """Return the level, code and text of the last statement's warnings."""
        return await self.rows("SHOW WARNINGS LIMIT 1024")

    async def refuse_warnings(self) -> None:
        """Fail if the last statement gave a wrong result. Strict mode sees only to INSERT and UPDATE."""
        server = f"The server of {self.connection.conn_id!r}"
        for _, code, text in await self.warnings():
            if code in _CUT_SHORT:
                raise AirsqlError(f"{server} cut the result short: {text}")
            zoned = code == _MISREAD and "time value" in text and zones.ZONED_TEXT.search(text)
            if zoned and zones.fixed_zone(zoned[1]) != self.zone:
                raise AirsqlError(
                    f"{server} ignored the zone of a quoted time. Write a template's time without quotes, "
                    f"as in created_at >= {{{{ data_interval_start }}}}. {text}"
                )

    async def roll_back(self) -> bool:
        """End a transaction that has failed, and tell whether all of its changes were undone."""
        warnings = await self.warnings()  # The server has itself rolled back after a deadlock.
        await self.rows("ROLLBACK")
        return all(code != _NOT_ROLLED_BACK for _, code, _ in warnings + await self.warnings())

    async def effect(self, sql: str) -> Effect:
        category = classify(DIALECT, sql).category
        return "reads" if category is Category.QUERY else "session" if category is Category.SET else "writes"

    async def describe(self, sql: str) -> list[Column]:
        return [column_of(field) for field in await self.fields(sql)]

    async def fields(self, sql: str) -> list[Any]:
        """Prepare a query for the descriptions of its columns, which the driver's own method throws away."""
        await self.open()
        with self.exchange():
            await self.driver._execute_command(COMMAND.COM_STMT_PREPARE, sql)
            head = await self.driver.read_packet()
            _, statement, count = head.read(1), head.read(4), head.read_uint16()
            if head.read_uint16():
                raise AirsqlError("The SQL has a ? placeholder. Write %s, and give its value in parameters.")
            fields = [await self.driver.read_packet(FieldDescriptorPacket) for _ in range(count)]
            if count and not self.driver._deprecate_eof:
                await self.driver.read_packet()
            await self.driver._execute_command(COMMAND.COM_STMT_CLOSE, statement)
        return fields

    async def stream(self, sql: str) -> Batches:
        batches: Batches = await (await lazy.load("airsql.backends.mysql.reading:stream"))(self, sql)
        return batches

    async def stage(
        self, batches: Batches, what: str, lasting: Collection[str], targets: Mapping[str, pa.Field]
    ) -> str:
        load, table = await lazy.load("airsql.backends.mysql.loading:load"), staging_name()
        await load(self, table, batches, what, targets)
        return f"SELECT * FROM {table}"
