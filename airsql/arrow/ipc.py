"""A few rows as bytes, which keep their Arrow types inside an event or a receipt. This imports pyarrow."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio.to_thread
import pyarrow as pa

from airsql.errors import ResultTooLargeError
from airsql.model.source import Batches, Source
from airsql.runtime.retry import retry_transient


def limited(batches: Batches, limit: float) -> Batches:
    """Return a stream that raises :class:`ResultTooLargeError` as soon as it passes ``limit`` bytes."""

    async def chunks() -> AsyncIterator[pa.RecordBatch]:
        size = 0
        async for batch in batches:
            if (size := size + batch.nbytes) > limit:
                raise ResultTooLargeError(f"The result is larger than {limit:,} bytes.")
            yield batch

    return Batches(batches.schema, chunks())


async def gather(batches: Batches) -> pa.Table:
    """Read a stream to its end."""
    return pa.Table.from_batches([batch async for batch in batches], batches.schema)


async def pack(batches: Batches, limit: float) -> bytes:
    """Return the rows as an Arrow IPC stream.

    :raises ResultTooLargeError: If it would take more than ``limit`` bytes in base64.
    """
    packed = await anyio.to_thread.run_sync(serialised, await gather(limited(batches, limit)))
    if len(packed) * 4 / 3 > limit:
        raise ResultTooLargeError(f"The result is larger than {limit:,} bytes.")
    return packed


async def pack_if_small(source: Source, limit: int) -> bytes | None:
    """Pack a source whose size is known to be within the limit."""

    async def read() -> bytes | None:
        if (size := await source.size()) is None or size > limit:
            return None
        async with source.open() as batches:
            return await pack(batches, limit)

    try:
        return await retry_transient(read)
    except ResultTooLargeError:
        return None


def serialised(table: pa.Table) -> bytes:
    """Return a table as a compressed Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


@dataclass(frozen=True)
class Packed(Source):
    """The rows that :func:`pack` made."""

    content: bytes

    @asynccontextmanager
    async def open(self, types: Mapping[str, pa.DataType] | None = None) -> AsyncIterator[Batches]:
        reader = pa.ipc.open_stream(self.content)
        yield Batches.of(reader.schema, reader)
