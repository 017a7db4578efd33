"""One try of a task, as it moves between the worker and the triggerer.

A job is one coroutine, made of steps that either move rows or wait. When a step needs the other process, the
job stops with :class:`Hop` and starts again from the top over there. Finished steps then return their results
from the journal. So code between steps must be cheap, lead to the same steps, and change nothing.

Rows move only on the worker. A waiting step begins there too, so that short work never defers. If it takes
longer it is cancelled, as a triggerer's shutdown would cancel it, and its run on the triggerer attaches to
the work that it has sent.
"""

from __future__ import annotations

import datetime as dt
import enum
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from airsql.errors import OutageError, TransientError
from airsql.model.codec import OMITTED_IF_UNSET, portable
from airsql.runtime import background
from airsql.runtime.connections import Connection, Endpoint, look_up
from airsql.runtime.inline_budget import InlineBudget
from airsql.runtime.retry import retry_transient

_T = TypeVar("_T")
_Cleanup = Callable[[], Coroutine[Any, Any, object]]
_Describe = Callable[[], tuple[Endpoint, Any]]


class Place(enum.Enum):
    """Where a job is running."""

    WORKER = enum.auto()
    TRIGGERER = enum.auto()
    INLINE = enum.auto()
    """On the worker of a task that does not defer, which runs every step."""


class Hop(BaseException):
    """The job's next step belongs to the other process."""


def _unique() -> str:
    return uuid.uuid4().hex


@portable("ticket")
@dataclass
class Checkpoint:
    """The part of an attempt that is sent between the worker and the triggerer.

    :param key: The operation key. Retries share it, so receipts and writing jobs are named after it.
    :param id: Names this try alone.
    :param deadline: When the work must stop, in seconds since the epoch.
    :param journal: The results of finished steps.
    :param inline: The rest of the job runs on the worker.
    :param lock_key: Stands for ``key`` in the names of locks. A clear that changes the key keeps it.
    :param connections: The digest of each connection as the worker found it, or ``None`` if none is checked.
    :param committed_earlier_at: The time of the latest commit that was found, and so was not made again.
    :param last_state: What the job was waiting for when it was last interrupted, as a sentence.
    :param sent: A backend's notes on the work that was left running in its server, by operation.
    :param has_note: The worker left a Variable about that work, which it removes when the task resumes.
    :param receipt_places: Where the runs under this key have kept their receipts, by connection.
    """

    key: str = field(default_factory=_unique)
    id: str = field(default_factory=_unique)
    dag_id: str = ""
    task_id: str = ""
    run_id: str = ""
    started: float = field(default_factory=time.time)
    deadline: float | None = None
    journal: dict[str, Any] = field(default_factory=dict)
    inline: bool = False
    lock_key: str | None = None
    connections: dict[str, tuple[str, str]] | None = None
    committed_earlier_at: dt.datetime | None = None
    last_state: str | None = None
    sent: dict[str, Any] = field(default_factory=dict)
    has_note: bool = field(default=False, metadata=OMITTED_IF_UNSET)
    receipt_places: dict[str, list[list[str]]] = field(default_factory=dict, metadata=OMITTED_IF_UNSET)

    def lock_name(self, operation: str) -> str:
        """Return the name of the lock that an operation holds while it runs."""
        return operation.replace(self.key, self.lock_key or self.key, 1)

    def with_last_state(self, message: str) -> str:
        """Add to the message of a timeout what the job was waiting for."""
        return f"{message}\nLast state: {self.last_state}" if self.last_state else message

    def note_earlier_commit(self, when: dt.datetime) -> None:
        """Record that a receipt or a finished job stood in for work, so that the task can say so."""
        self.committed_earlier_at = max(when, self.committed_earlier_at or when).astimezone(dt.UTC)


class Attempt:
    """Runs a job's steps in one process. Steps run one at a time and do not nest.

    :param inline_seconds: How long a worker waits for a step's work before it defers.
    """

    def __init__(
        self, checkpoint: Checkpoint | None = None, place: Place = Place.INLINE, inline_seconds: float = 0.0
    ) -> None:
        self.checkpoint = checkpoint or Checkpoint()
        self.place = Place.INLINE if self.checkpoint.inline else place
        self.log = logging.getLogger("airflow.task.airsql")
        self.frames: dict[str, Any] = {}
        """DataFrames handed to the job. They exist only until its first hop."""
        self.connections: Mapping[str, Connection] = {}
        """The connections that this worker has just looked up."""
        self.inline_seconds = inline_seconds
        self._budget: InlineBudget | None = None
        self._step = "main"
        self._cleanups: dict[object, tuple[_Cleanup, _Describe | None]] = {}

    @property
    def operation(self) -> str:
        """A name for the running step that every retry shares, for a receipt or a writing job's id."""
        return f"{self.checkpoint.key}_{self._step}"

    @property
    def scratch(self) -> str:
        """A name for the running step in this try only, for reads and staging, which a retry repeats."""
        return f"{self.checkpoint.id}_{self._step}"

    @property
    def has_cleanups(self) -> bool:
        """Whether :meth:`end` has anything to do."""
        return bool(self._cleanups)

    @property
    def may_defer(self) -> bool:
        """Whether this is a waiting step on a worker, which defers if it takes too long."""
        return self._budget is not None

    async def waiting(self, name: str, step: Callable[[], Awaitable[_T]]) -> _T:
        """Run a step that waits for a database. It may be cancelled at any line, and run twice at once."""
        if self.place is Place.WORKER and self.inline_seconds:
            return await self._once(name, lambda: self._within_budget(step), None)
        return await self._once(name, step, Place.WORKER)

    def sent(self) -> AbstractContextManager[None]:
        """Surround a wait for the server, in a waiting step. A worker defers if such waits take too long.

        The block is then cancelled, and no clean-up runs. So its work must go on without this process, or
        only read, or not have begun.
        """
        return self._budget.spending() if self._budget else nullcontext()

    def leave_the_worker(self) -> None:
        """Defer now, if this is a waiting step on a worker. Call it before a write that needs its client."""
        if self.may_defer:
            raise Hop

    async def moving(self, name: str, step: Callable[[], Awaitable[_T]]) -> _T:
        """Run a step that moves rows, on the worker."""
        return await self._once(name, step, Place.TRIGGERER)

    def stay_on_worker(self, name: str) -> None:
        """Begin a job's last step, on the worker. Its result may be large, and is not encoded."""
        self._begin(name, Place.TRIGGERER)

    def leave_the_triggerer(self) -> None:
        """If this is the triggerer, start the running step again on the worker, and stay there."""
        if self.place is Place.TRIGGERER:
            self.checkpoint.inline = True
            raise Hop

    async def connection(self, conn_id: str) -> Connection:
        """Look up a connection, which must be the one that the worker found when the try began.

        A triggerer may lack it, or have another of that name, as under multi-team. The job then goes back to
        the worker for good.
        """
        if conn_id in self.connections:
            return self.connections[conn_id]
        started, expected = self.checkpoint.started, self.checkpoint.connections
        if self.place is Place.TRIGGERER and expected is not None:
            with suppress(TransientError):
                if (found := await look_up(conn_id, since=started)).digest == expected.get(conn_id):
                    return found
            self.log.warning(
                "The triggerer does not have the worker's connection %r, so the task runs on the worker. For "
                "it to defer, define the connection alike on both.",
                conn_id,
            )
            self.leave_the_triggerer()
        return self.unchanged(await retry_transient(lambda: look_up(conn_id, since=started)))

    def unchanged(self, connection: Connection) -> Connection:
        """Return a connection that a worker found, unless it has been pointed elsewhere during this try."""
        if self.checkpoint.connections is not None:
            where, _ = self.checkpoint.connections.setdefault(connection.conn_id, connection.digest)
            if where != connection.digest[0]:
                raise OutageError(
                    f"Connection {connection.conn_id!r} no longer leads where it did when this try began, so "
                    "the try was stopped. A write that was under way may have happened there."
                )
        return connection

    def on_end(self, cleanup: _Cleanup, stops: _Describe | None = None) -> Callable[[], None]:
        """Have something stopped or removed when the job succeeds, fails, times out or is killed.

        It is forgotten when the job changes process or a triggerer shuts down. If it must outlive a step,
        register it outside the step. Returns a function that withdraws the clean-up.

        :param stops: Describes the remote work that it stops, for :meth:`left_running`.
        """
        token = object()
        self._cleanups[token] = cleanup, stops

        def withdraw() -> None:
            self._cleanups.pop(token, None)

        return withdraw

    def left_running(self) -> list[tuple[Endpoint, Any]]:
        """Return the remote work that :meth:`end` would stop, as data with which another process can."""
        described = [describe() for _, describe in self._cleanups.values() if describe]
        return [(endpoint, work) for endpoint, work in described if work is not None]

    async def end(self) -> None:
        """Run the clean-ups, newest first."""
        cleanups, self._cleanups = self._cleanups, {}

        async def run_all() -> None:
            for cleanup, _ in reversed(cleanups.values()):
                await background.finish(cleanup(), seconds=30)

        if cleanups:
            await background.finish(run_all(), seconds=120)

    async def _within_budget(self, step: Callable[[], Awaitable[_T]]) -> _T:
        self._budget = InlineBudget(self.inline_seconds)
        try:
            with self._budget.running():
                return await step()
        finally:
            self._budget = None
        raise Hop

    async def _once(self, name: str, step: Callable[[], Awaitable[_T]], wrong_place: Place | None) -> _T:
        journal = self.checkpoint.journal
        if name not in journal:
            self._begin(name, wrong_place)
            journal[name] = await step()
        return cast("_T", journal[name])

    def _begin(self, name: str, wrong_place: Place | None) -> None:
        if self.place is wrong_place:
            raise Hop
        self._step = name
