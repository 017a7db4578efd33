"""Reading a Table or File, or its first rows, into a DataFrame."""

from __future__ import annotations

import math
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from airsql.backends.registry import dialect_of
from airsql.errors import AirsqlError
from airsql.jobs.files import ExportFile, FileRows
from airsql.jobs.rows import QueryRows, Rows
from airsql.jobs.write import WriteTable
from airsql.model.file import File
from airsql.model.source import Source
from airsql.model.statements import Query
from airsql.model.table import Table
from airsql.operators.inline import InlineRun
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from airsql.runtime.job import Job
from airsql.runtime.retry import retry_transient


@dataclass(frozen=True)
class _Call(Job):
    work: Callable[[Attempt], Awaitable[Any]]

    async def run(self, attempt: Attempt) -> Any:
        return await self.work(attempt)


def perform(
    work: Callable[[Attempt], Awaitable[Any]],
    timeout: float | None = None,
    frames: Mapping[str, Any] | None = None,
) -> Any:
    """Await a function in an attempt that belongs to no task, and return its result."""
    attempt = Attempt()
    attempt.frames.update(frames or {})
    attempt.checkpoint.deadline = attempt.checkpoint.started + timeout if timeout else None
    return InlineRun().advance(_Call(work), attempt).result()


def read(place: Table | File, limit: int | None, writer: Job | None = None) -> Any:
    """Return the rows, or the first few.

    :param writer: The job that wrote them, whose options may say where they are.
    """
    if isinstance(place, str | os.PathLike):
        raise AirsqlError(f"Say what {str(place)[:120]!r} names, as in File(path) or Table(conn_id, name).")
    if not isinstance(place, Table | File) or not place.is_fixed:
        raise AirsqlError(f"Expected a Table or File whose name is not a template, not {repr(place)[:120]}.")
    if isinstance(place, File):
        options = writer.options if isinstance(writer, ExportFile) else {}
        return perform(partial(read_frame, FileRows(place, options), limit))
    own = Endpoint(place.conn_id, {"location": place.location} if place.location else {})
    endpoint = writer.target if isinstance(writer, WriteTable) else own
    query = Query(f"SELECT * FROM {dialect_of(place.conn_id).table(place)}")
    return perform(partial(read_frame, QueryRows(endpoint, query, place), limit))


async def read_frame(rows: Rows, limit: int | None, attempt: Attempt) -> Any:
    """Read up to ``limit`` rows. The stream is cancelled there, since a database may bill a LIMIT in full."""
    from airsql.arrow.pandas_frames import to_frame

    return to_frame(await retry_transient(partial(_head, await rows.source(attempt), limit)))


class _LimitReachedError(Exception):
    """Leaves a source's block with an exception, which cancels its query."""


async def _head(source: Source, limit: int | None) -> Any:
    import pyarrow as pa

    chunks, wanted = [], math.inf if limit is None else limit
    with suppress(_LimitReachedError):
        async with source.open() as batches:
            async for batch in batches:
                chunks.append(batch)
                if (wanted := wanted - batch.num_rows) <= 0:
                    raise _LimitReachedError
    return pa.Table.from_batches(chunks, batches.schema).slice(0, limit)
