"""What every database offers to jobs."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

import anyio

from airsql import lazy, settings
from airsql.errors import AirsqlError
from airsql.model.abilities import Abilities
from airsql.model.statements import Outcome, Query, Row, Schedule, Script
from airsql.model.waits import Activity, WaitState
from airsql.runtime import background, waits
from airsql.runtime.attempt import Place
from airsql.runtime.connections import Endpoint

if TYPE_CHECKING:
    from airsql.model.dataset import Dataset
    from airsql.model.findings import Finding
    from airsql.model.source import Source
    from airsql.model.table import Table
    from airsql.model.write import Write
    from airsql.runtime.attempt import Attempt
    from airsql.runtime.connections import Connection
    from airsql.sqltext.dialect import Dialect


class Database(ABC):
    """A database as one attempt sees it. Methods retry transient errors, and raise only airsql's."""

    dialect: ClassVar[Dialect]
    abilities: ClassVar[Abilities] = Abilities()

    hands_over_writes: ClassVar[bool] = False
    """Whether a write may begin on the worker. It must then go on in the server when its step is cancelled,
    or call :meth:`Attempt.leave_the_worker` before it sends anything."""

    waits_for_key: ClassVar[bool] = False
    """Whether it may be used while the operation key is being stored. It must then await
    :func:`airsql.runtime.key_gate.passed` before it runs the task's SQL."""

    finds_moved_receipts: ClassVar[bool] = False
    """Whether it looks in each of the checkpoint's ``receipt_places``, and fails if it cannot."""

    def __init__(self, connection: Connection, options: Mapping[str, Any], attempt: Attempt) -> None:
        self.connection = connection
        self.options = options
        self.attempt = attempt

    @abstractmethod
    async def execute(self, script: Script, *, limit: int) -> Outcome:
        """Run a script inside the caller's step. A second run of that step reports the first one's outcome.

        :param limit: About how many bytes of rows may be read.
        :raises ResultTooLargeError: If there are more. The step can then be run again with a higher limit.
        """

    async def poll(self, query: Query, schedule: Schedule, until: Callable[[Row | None], bool]) -> Row | None:
        """Repeat a query inside the caller's step, and return the first row that ``until`` takes.

        ``until`` is given each run's first row, or ``None`` if there was none. It must be quick.
        """
        script = Script([query.sql], query.parameters, fetch=[0], read_only=True, most_rows=1)
        limit, pauses = settings.MAX_EVENT_BYTES.get(self.connection.extra), schedule.pauses()
        while True:
            with self.attempt.sent():
                (result,) = (await self.execute(script, limit=limit)).results
            if until(row := next(iter(result.rows), None)):
                return row
            await anyio.sleep(next(pauses))

    @abstractmethod
    async def write(self, query: Query, write: Write) -> Outcome:
        """Put a query's rows into a table of this database, once, inside the caller's step.

        The modes are written once, in :class:`airsql.write.writer.Writer`.
        """

    @abstractmethod
    async def load(self, source: Source, write: Write) -> Outcome:
        """Put rows from elsewhere into a table, once, in steps of its own. The first one opens the source."""

    @abstractmethod
    async def read(self, query: Query | Table, *, dry_run: bool = False) -> Source:
        """Get rows ready to be streamed, waiting in steps of its own if it must.

        :param dry_run: Give the columns and no rows, and run nothing.
        """

    async def fetch(self, query: Query, *, most: int | None, dry_run: bool = False) -> Source:
        """Like :meth:`read`, for a worker that will hold every row. A few travel in the trigger's event.

        :param most: The worker refuses more bytes of Arrow than this, so rows beyond them may be left out.
        """
        source = await self.read(query, dry_run=dry_run)
        if dry_run or self.attempt.place is Place.INLINE:
            return source

        async def pack() -> Any:
            limit = settings.MAX_EVENT_BYTES.get(self.connection.extra)
            return await (await lazy.load("airsql.arrow.ipc")).pack_if_small(source, limit)

        packed = await self.attempt.waiting("fetch", pack)
        return source if packed is None else (await lazy.load("airsql.arrow.ipc")).Packed(packed)

    @abstractmethod
    async def temporary_table(self, name: str, query: Query | None) -> Table:
        """Say where the temporary table of that name lives, inside the caller's step.

        :param query: What will fill it, if that is a query in this database.
        """

    @abstractmethod
    async def drop_temporary(self, tables: list[Table]) -> None:
        """Drop those temporary tables, and any that have expired, inside the caller's step."""

    @abstractmethod
    def diagnose(self) -> AsyncIterator[Finding]:
        """Try what tasks will need, beginning with the login, and leave nothing behind."""

    @asynccontextmanager
    async def statement_place(self) -> AsyncIterator[None]:
        """Hold one of the places that ``max_statements`` gives this process on the connection."""
        most, key = settings.MAX_STATEMENTS.get(self.connection.extra), ("places", self.connection.identity)
        places = background.shared(key, lambda: nullcontext(asyncio.Semaphore(most)))
        async with places as semaphore, AsyncExitStack() as stack:
            with waits.reporting(WaitState("queued", f"behind the {most} statements that may run at once")):
                await stack.enter_async_context(semaphore)
            yield

    def receipt_place(self) -> list[str]:
        """Return the parts of the connection that decide where a run looks for receipts, without connecting.

        It holds no credential, and no host, since receipts move with their database.
        """
        return []

    @property
    def receipt_days(self) -> float:
        """For how long a run can find an earlier one's receipt."""
        return settings.RECEIPT_DAYS.get(self.connection.extra)

    def unknown_outcome(self, cause: str) -> AirsqlError:
        """Return the error for a run that cannot look for an earlier one's receipt."""
        return AirsqlError(
            f"An earlier run of this task may have committed its work on {self.connection.conn_id!r}. That "
            f"cannot be looked up, since {cause}. So this try wrote nothing. If the work is missing, clear "
            "the task once it has failed. Otherwise mark it as a success."
        )

    def stop_on_end(
        self, cleanup: Callable[[], Coroutine[Any, Any, object]], describe: Callable[[], Any]
    ) -> Callable[[], None]:
        """Like :meth:`Attempt.on_end`, for a clean-up that stops work which outlives this process.

        :param describe: Returns plain data with which :meth:`stop` does the same, or ``None`` if none runs.
        """
        endpoint = Endpoint(self.connection.conn_id, dict(self.options))
        return self.attempt.on_end(cleanup, lambda: (endpoint, describe()))

    async def stop(self, work: Any) -> None:  # noqa: B027 - optional
        """Stop work that this attempt's try left running in another process. It may have ended long ago."""

    async def activity(self) -> Activity:
        """Look once at what all of airsql's tasks are doing in this database, for the UI. Retry nothing.

        To put a task's state in its log too, see :func:`airsql.runtime.waits.reporting`.
        """
        return Activity()

    async def explain(self, statements: Sequence[str]) -> str:
        """Return the plan of this attempt's statements, as text for the UI, without running them."""
        raise AirsqlError(f"airsql cannot show the plans of {self.dialect.name}.")

    def lineage_root(self) -> tuple[str, list[str | None]]:
        """Return OpenLineage's namespace, and the catalog and schema of a bare name, without connecting.

        ``None`` stands for a part that is not known. With neither part, tables keep the task's own names.
        """
        host, port = self.connection.host or self.connection.conn_id, self.connection.port
        return f"{self.dialect.name}://{host}" + (f":{port}" if port else ""), []

    async def complete_datasets(self, datasets: list[Dataset]) -> None:  # noqa: B027 - optional
        """Give tables their columns for lineage, and correct the parts of their names that were guessed."""
