"""A hook's connection, in a thread of its own. Some drivers refuse to be used from a second thread."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio

_T = TypeVar("_T")

STOPPING_SECONDS = 2.0
"""How long a cancelled task waits for its statement to stop. A worker's process may end right afterwards."""


class Session:
    """A thread, with the driver's connection and cursor once its work has opened them.

    The thread is a daemon, since a driver that hangs must not keep its process from ending.
    """

    def __init__(self) -> None:
        self.hook: Any = None
        self.con: Any = None
        self.cursor: Any = None
        self.answers_pings = False
        self.is_cancelled = False
        self._work: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        # A driver may crash if its cursor is closed while another thread cancels it.
        self.closing = threading.Lock()
        threading.Thread(target=self._serve, name="airsql-hook", daemon=True).start()

    async def call(self, work: Callable[[], _T]) -> _T:
        """Run a function in the thread. If the caller is cancelled, so is the statement, where it can be."""
        future = self._submit(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self.is_cancelled = True
            threading.Thread(target=self._cancel, args=[future], name="airsql-cancel", daemon=True).start()
            raise

    async def end(self) -> None:
        """Close the connection and end the thread, after any work that it is still doing."""
        closed = self._submit(self.close)
        self._work.put(None)
        with anyio.move_on_after(STOPPING_SECONDS, shield=True):
            await asyncio.wrap_future(closed)

    def reset(self) -> None:
        """End the statement and its transaction, so that the next sees new rows and no lock stays."""
        try:
            with self.closing:
                cursor, self.cursor = self.cursor, None
                if cursor is not None:
                    cursor.close()
            if self.con is not None:
                self.con.rollback()
        except Exception as error:
            # Databricks has no transactions, and Trino's driver says so when it has begun none.
            if type(error).__name__ != "NotSupportedError" and "no transaction" not in str(error):
                self.close()

    def close(self) -> None:
        """Close the connection, in the thread."""
        with self.closing, suppress(Exception):
            con, self.con, self.cursor = self.con, None, None
            con.close()

    def _submit(self, work: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        context = contextvars.copy_context()  # It leads the hook's log lines to the task's log.
        self._work.put((future, lambda: context.run(work)))
        return future

    def _serve(self) -> None:
        while item := self._work.get():
            future, work = item
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
                except BaseException as error:  # A SystemExit on the loop would end every task.
                    future.set_exception(RuntimeError(f"The driver raised {type(error).__name__}."))
            del item, future, work
        self.close()

    def _cancel(self, future: Future[Any]) -> None:
        """Ask until the work has ended, since a request that arrives before its statement is lost."""
        ended, pause = threading.Event(), 0.1
        future.add_done_callback(lambda _: ended.set())
        while not ended.is_set():
            with self.closing, suppress(Exception):
                _interrupt(self.con, self.cursor)
            ended.wait(pause := min(pause * 2, 60))


def _interrupt(con: Any, cursor: Any) -> None:
    """PEP 249 has no way to cancel, so each driver has its own."""
    if hasattr(cursor, "sfqid"):  # Snowflake's cursor learns its query's id only when the query ends.
        con.cursor().execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({int(con.session_id)})")
        return
    for owner, name in ((cursor, "adbc_cancel"), (cursor, "cancel"), (con, "cancel"), (con, "interrupt")):
        if hasattr(owner, name):
            getattr(owner, name)()
            return
