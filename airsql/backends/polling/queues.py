"""The queues in which due queries wait for a session.

Quick queries run in batches. Slow ones run alone, in a multilevel feedback queue: one that outlasts its time
slice while others wait is stopped, and queued again at a level with a longer slice.
"""

from __future__ import annotations

import asyncio
import enum
import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from airsql.model.statements import Row, Schedule

LARGEST_BATCH = 250
FAILED_LEVEL, SLOW_LEVEL, _LAST_SHORT_LEVEL = 0, 1, 2

_BATCH_CHARACTERS = 256 * 1024
_SHORTEST_PAUSE = 0.01
_STEPS_IN_A_PAUSE = 4
_SLICE_GROWTH = 4


def time_slice(level: int) -> float:
    """Return for how many seconds a query of that level may keep others waiting: 1/4, 1, 4, 16 ..."""
    return float(_SLICE_GROWTH ** (level - 1))


def level_for(seconds: float) -> int:
    """Return the level whose time slice comfortably covers a running time."""
    return SLOW_LEVEL + math.ceil(math.log(max(seconds * 1.5, 1), _SLICE_GROWTH))


@dataclass(eq=False, slots=True)
class Waiter:
    """One caller, who takes no result from a poll that started before it ``joined``."""

    until: Callable[[Row | None], bool]
    schedule: Schedule
    pauses: Iterator[float]
    outcome: asyncio.Future[Row | None]
    joined: float
    due: float = 0.0

    def next_due(self, now: float) -> float:
        """Return when the caller wants its next poll, given that one has just ended."""
        if self.due <= now or not self.schedule.exponential_backoff:
            pause = max(next(self.pauses), _SHORTEST_PAUSE)
            # Rounding down to a shared grid brings waits with one interval into few batches, never late.
            step = pause / _STEPS_IN_A_PAUSE
            self.due = math.floor((now + pause) / step) * step
        return self.due


@dataclass(eq=False, slots=True)
class PolledQuery:
    """One distinct query and its waiters. It is on a timer, in a queue, or running.

    :param source: Where it runs. Only queries with equal sources share a batch.
    :param reply: The server's last reply, of which ``row`` is the decoded form.
    :param probe: A cheaper way to tell whether the reply is still the same, if the backend has one.
    :param slow_polls: How many polls in a row were not quick.
    :param retries: How many polls in a row met a lock or a transient error.
    :param batch_limit: The largest size of a batch that starts with this query.
    :param level: Its level in the feedback queue, or ``None`` while it runs in batches.
    :param is_locked: It has met a lock since it last gave a row.
    :param was_notified: A notification came while it was running.
    :param holder: The timer or queue that holds it, or ``None`` while it runs.
    """

    source: Any
    sql: str
    waiters: dict[Waiter, None] = field(default_factory=dict)
    reply: str | None = None
    row: Row | None = None
    probe: Any = None
    is_quick: bool = False
    slow_polls: int = 0
    retries: int = 0
    batch_limit: int = LARGEST_BATCH
    level: int | None = None
    is_locked: bool = False
    was_notified: bool = False
    due: float = 0.0
    holder: dict[PolledQuery, None] | None = None

    def move_to(self, holder: dict[PolledQuery, None] | None) -> None:
        if self.holder is not None:
            del self.holder[self]
        if holder is not None:
            holder[self] = None
        self.holder = holder


class Queue:
    """Due queries in order of arrival, with their sources served in rotation."""

    def __init__(self) -> None:
        self._lines: defaultdict[Any, OrderedDict[PolledQuery, None]] = defaultdict(OrderedDict)

    def __bool__(self) -> bool:
        return any(self._lines.values())

    def add(self, query: PolledQuery, *, first: bool = False) -> None:
        query.move_to(line := self._lines[query.source])
        if first:
            line.move_to_end(query, last=False)

    def take(self, most: int = LARGEST_BATCH) -> list[PolledQuery]:
        """Take out the next batch."""
        while not (line := self._lines.pop(source := next(iter(self._lines)))):
            pass
        self._lines[source] = line
        most = min(most, next(iter(line)).batch_limit)
        batch: list[PolledQuery] = []
        characters = 0
        while line and len(batch) < most and characters < _BATCH_CHARACTERS:
            query, _ = line.popitem(last=False)
            query.holder = None
            characters += len(query.sql)
            batch.append(query)
        return batch


class Workload(enum.Enum):
    """What a session is running."""

    NOTIFIED = "a batch of quick queries that a notification made due"
    QUICK = "a batch of queries that were quick the last time"
    UNTIMED = "a batch of queries that are new, or were slow or blocked the last time"
    SHORT = "one query, whose time slice is a few seconds at most"
    LONG = "one query, with a longer time slice"


class ReadyQueues:
    """Shares out the sessions. One is always left for batches, and only one is ever held for long."""

    def __init__(self, sessions: int) -> None:
        self.running: Counter[Workload] = Counter()
        self.notified = Queue()
        self._sessions = sessions
        self._quick, self._untimed = Queue(), Queue()
        self._batches = {Workload.QUICK: self._quick, Workload.UNTIMED: self._untimed}
        self._levels: defaultdict[int, Queue] = defaultdict(Queue)

    def add(self, query: PolledQuery, *, first: bool = False) -> None:
        batches = self._quick if query.is_quick else self._untimed
        (batches if query.level is None else self._levels[query.level]).add(query, first=first)

    def others_wait(self, workload: Workload) -> bool:
        """Tell whether a query that runs alone, as that workload, keeps another from running."""
        return any(
            queue
            and (level <= _LAST_SHORT_LEVEL or workload is Workload.LONG or not self.running[Workload.LONG])
            for level, queue in self._levels.items()
        )

    def take(self) -> tuple[Workload, list[PolledQuery]] | None:
        """Take what should start now, if anything."""
        running = self.running
        if running.total() >= self._sessions:
            return None
        if self.notified:
            return Workload.NOTIFIED, self.notified.take()
        has_untimed = bool(running[Workload.UNTIMED] or self._untimed)
        if running[Workload.SHORT] + running[Workload.LONG] + has_untimed < self._sessions - 1:
            for level, queue in self._levels.items():
                workload = Workload.SHORT if level <= _LAST_SHORT_LEVEL else Workload.LONG
                if queue and not (workload is Workload.LONG and running[workload]):
                    self._levels[level] = self._levels.pop(level)
                    return workload, queue.take(1)
        # One batch of each kind at a time keeps the server's load even, and a session free for notifications.
        for workload, queue in self._batches.items():
            if queue and not running[workload]:
                self._batches[workload] = self._batches.pop(workload)
                return workload, queue.take()
        return None
