"""Runs the polls that the shared scheduler chooses.

A batch is many statements in one packet. A query whose answer has repeated is polled by its probe, and is
sent again as it is when that is false or fails.
"""

from __future__ import annotations

import datetime as dt
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from itertools import zip_longest
from typing import Any

import anyio

from airsql.backends.mysql import zones
from airsql.backends.mysql.columns import column_of, decoded, exactly
from airsql.backends.mysql.dialect import DIALECT
from airsql.backends.mysql.login import code_of
from airsql.backends.mysql.probes import Prober, Statement
from airsql.backends.mysql.session import Session
from airsql.backends.polling.poller import LOCKED, Poller
from airsql.backends.polling.queues import PolledQuery, Workload
from airsql.backends.polling.scheduler import QUICK_SECONDS
from airsql.errors import AirsqlError, TransientError
from airsql.model.statements import Column, Row, Schedule
from airsql.runtime import background, metrics, waits
from airsql.runtime.connections import Connection
from airsql.runtime.retry import reporting_last_fault
from airsql.sqltext.classifier import Category, classify

_SESSIONS = 3
_BATCH_SECONDS = 0.5
_LOCK_TIMEOUT = 1205
_SAME = ord("1")
_SETUP = (
    "SET SESSION TRANSACTION READ ONLY",
    # A second is the shortest wait that MySQL allows.
    "SET sql_select_limit = 1, lock_wait_timeout = IF(VERSION() LIKE '%MariaDB%', 0, 1)",
)


class _InexactError(Exception):
    """Holds the query to poll in place of one that is not exact, and the columns to read its text as."""


async def poll(
    connection: Connection,
    database: str | None,
    sql: str,
    schedule: Schedule,
    until: Callable[[Row | None], bool],
    columns: tuple[Column, ...] = (),
) -> Row | None:
    """Run a query, read-only and through any outage, until ``until`` accepts its first row."""
    # A second statement would shift the answers of a batch to other sensors.
    if classify(DIALECT, sql).category is not Category.QUERY or ";" in DIALECT.words(sql):
        raise AirsqlError(f"This task only reads, but its SQL on {connection.conn_id!r} is not one query.")
    key = ("mysql poller", connection.identity, connection.password, database)
    async with background.shared(key, lambda: aclosing(MySQLPoller(connection, database))) as poller:
        with (
            poller.joined(columns, sql, schedule, until) as (query, waiter),
            waits.reporting(lambda: LOCKED if query.is_locked else None),
            reporting_last_fault(lambda: poller.fault),
        ):
            try:
                return await waiter.outcome
            except _InexactError as error:
                return await poll(connection, database, error.args[0], schedule, until, error.args[1])


class MySQLPoller(Poller):
    """Serves every wait on one database, over sessions of its own."""

    def __init__(self, connection: Connection, database: str | None) -> None:
        super().__init__(connection, _SESSIONS)
        self.fault: str | None = None
        self._idle = [Session(connection, database, setup=_SETUP, polls=True) for _ in range(_SESSIONS)]
        self._prober = Prober()

    async def aclose(self) -> None:
        await super().aclose()
        for session in self._idle:
            await session.__aexit__()

    async def serve(self, workload: Workload, batch: list[PolledQuery]) -> None:
        """The server stops at the first error, so the queries after it are put back."""
        session, left = self._idle.pop(), deque(self._prober.statements(batch))
        is_alone = workload in (Workload.SHORT, Workload.LONG)
        metrics.count("polls", len(batch))
        metrics.peak("batch_size", len(batch))
        try:
            await session.open()
            with self.time_sliced(workload, batch[0]) if is_alone else anyio.move_on_after(_BATCH_SECONDS):
                await self._poll(session, left, len(left))
                while left:
                    await self._poll(session, left, 1)
            if left and left[0].is_probe:
                self._prober.judge(left[0], has_failed=True)
            elif left and not is_alone:
                self.scheduler.on_timeout(left.popleft().queries[0])
        except Exception as error:
            # No waiter may be left hanging, whatever went wrong.
            self._on_error(session, left, error)
            if code_of(error) != _LOCK_TIMEOUT:
                await session.__aexit__()
        finally:
            if session.is_busy:
                await session.__aexit__()
        self._idle.append(session)
        self.scheduler.requeue([query for each in left for query in each.queries], first=not is_alone)
        self.release(workload)

    def _on_error(self, session: Session, left: deque[Statement], error: Exception) -> None:
        is_locked, queries = code_of(error) == _LOCK_TIMEOUT, [q for each in left for q in each.queries]
        if isinstance(error, TransientError) and not is_locked:
            self.fault = str(error)
            for query in queries:
                self.scheduler.retry_later(query)
            left.clear()
        elif not session.driver:  # A refused login is every query's error.
            for query in queries:
                self.scheduler.fail(query, error)
        elif left[0].is_probe:
            self._prober.judge(left[0], has_failed=True)
        elif is_locked:
            self.scheduler.on_lock(left.popleft().queries[0])
        else:
            self.scheduler.fail(left.popleft().queries[0], error)

    async def _poll(self, session: Session, left: deque[Statement], count: int) -> None:
        """Send the first statements, and take each off the list, or to its end if it must be sent alone."""
        began = previous = self.loop.time()
        with session.exchange():
            result = await session.send("\n;".join([left[n].sql for n in range(count)]))
            self.fault = None
            for unread in reversed(range(count)):
                row = await result._read_rowdata_packet_unbuffered()
                await result._finish_unbuffered_query()
                seconds, previous = self.loop.time() - previous, self.loop.time()
                query = left[0].queries[0]
                if left[0].is_probe:
                    self._on_probes(left[0], None if result.warning_count else row[0], seconds, began)
                elif not await self._take_row(query, row, result, session, is_last=not unread):
                    left.append(left[0])
                elif query.waiters:
                    self.scheduler.on_row(query, seconds, began)
                left.popleft()
                if unread:
                    await session.driver.next_result(unbuffered=True)
                    result = session.driver._result

    def _on_probes(self, statement: Statement, digits: bytes | None, seconds: float, began: float) -> None:
        self._prober.judge(statement, has_failed=digits is None or seconds > QUICK_SECONDS)
        for query, digit in zip_longest(statement.queries, digits or b""):
            if query.probe and digit == _SAME:
                self.scheduler.on_row(query, seconds, began)
            else:
                query.probe = None
                self.scheduler.requeue([query])

    async def _take_row(
        self, query: PolledQuery, row: Row | None, result: Any, session: Session, *, is_last: bool
    ) -> bool:
        """Give a query its row, or else end its waits.

        Return ``False`` if that takes a question to the server, which can only follow a packet's last answer.
        """
        if (reply := repr((row, result.warning_count))) == query.reply:
            is_plain = query.is_quick and not result.warning_count
            return not is_plain or await self._prober.probe(query, session if is_last else None)
        if not is_last and (result.warning_count or (not session.zone and zones.MOMENT.search(query.sql))):
            return False
        if result.warning_count:
            await session.refuse_warnings()
        columns = tuple(map(column_of, result.fields))
        if len(reply) > self.largest:
            self.refuse_large_row(query)
        elif (sql := await session.unambiguous(query.sql)) != query.sql:
            self.scheduler.fail(query, _InexactError(sql, ()))
        elif exact := exactly(sql, columns, session.zone):
            self.scheduler.fail(query, _InexactError(exact, columns))
        else:
            rows = decoded(query.source or columns, [row] if row else [], session.zone or dt.UTC)
            query.row, query.reply = next(iter(rows), None), reply
        return True
