"""COPY's two directions as streams of bytes, with back-pressure."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import asyncpg
from anyio.abc import AsyncResource, ObjectReceiveStream

from airsql import lazy
from airsql.backends.postgres.client import driver
from airsql.backends.postgres.client.copy_output import RawRows
from airsql.backends.postgres.copy.catalog import quote
from airsql.errors import AirsqlError

Progress = Callable[[int, int], None]
"""Called with the rows and the bytes moved so far."""

Bytes = bytes | bytearray | memoryview

BINARY: Mapping[str, Any] = {"format": "binary"}
UNDECODED_BYTES = 1 << 19
"""The size of a block that is passed on as it is."""

_HEADER = b"PGCOPY\n\xff\r\n\x00" + bytes(8)
_TRAILER = b"\xff\xff"
_INVALID_ROW = bytes(2)  # In both formats.
_SMALL_READ = 1 << 16
_FEW_ROWS = 200_000  # A Python loop passes so many rows in about the time that it takes to import pyarrow.
_STOP_SECONDS = 5

_Block = TypeVar("_Block")
_Result = TypeVar("_Result")


@asynccontextmanager
async def _running(
    connection: asyncpg.Connection, copy: Coroutine[Any, Any, _Result], channel: AsyncResource
) -> AsyncIterator[asyncio.Task[_Result]]:
    """Run a COPY beside the block, which talks to it through ``channel``, and never leave it running.

    asyncpg waits for ever on its next statement if a COPY that the server has already ended is cancelled,
    or if its source or sink raises then. So neither ever happens: the server is told to stop instead.
    A task group would also hand every error to the caller wrapped in an ExceptionGroup.
    """
    task = asyncio.create_task(copy)
    try:
        async with channel:
            yield task
        await asyncio.wait([task])
        task.result()
    finally:
        try:
            with anyio.move_on_after(_STOP_SECONDS, shield=True):
                while not task.done() and not (await asyncio.wait([task], timeout=0.05))[0]:
                    await driver.request_cancel(connection)
        finally:
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            if not task.done():
                connection.terminate()


@asynccontextmanager
async def copy_out(
    connection: asyncpg.Connection,
    sql: str,
    block_bytes: int,
    read: Callable[[RawRows], Awaitable[_Block]],
    options: Mapping[str, Any] = BINARY,
) -> AsyncIterator[AsyncIterator[_Block]]:
    """Stream a query's rows through COPY, a block at a time.

    The query starts at the first read. On a clean exit it runs to its end, so that the transaction stays
    usable; on an exception it is cancelled.

    :param read: Makes a block that does not refer to the rows' buffer. Meanwhile the next rows wait in the
        socket, which costs less than to receive them beside a thread that also needs the interpreter.
    :param options: COPY's options, as asyncpg names them.
    """
    sender, receiver = anyio.create_memory_object_stream[_Block | Exception](1)

    async def send(rows: RawRows) -> None:
        if sender.statistics().open_receive_streams:
            try:
                block: _Block | Exception = await read(rows)
            except Exception as error:
                block = error
            with suppress(anyio.BrokenResourceError):
                await sender.send(block)

    async def copy() -> None:
        async with sender:
            await _send_blocks(connection, sql, block_bytes, options, send)

    async def blocks(stack: AsyncExitStack) -> AsyncIterator[_Block]:
        task = await stack.enter_async_context(_running(connection, copy(), receiver))
        async for block in receiver:
            if isinstance(block, Exception):
                raise block
            yield block
        await asyncio.wait([task])
        task.result()

    with sender, receiver:
        async with AsyncExitStack() as stack:
            yield blocks(stack)


async def joined(rows: RawRows) -> Bytes:
    """Read a block as its bytes."""
    if _has_arrow():
        content: Bytes = (await lazy.load("airsql.backends.postgres.copy.rows:end_to_end"))(rows)
        return content
    return b"".join([rows.data[begin:end] for begin, end in zip(rows.begins, rows.ends, strict=True)])


async def _send_blocks(
    connection: asyncpg.Connection,
    sql: str,
    block_bytes: int,
    options: Mapping[str, Any],
    send: Callable[[RawRows], Awaitable[None]],
) -> None:
    is_binary, sent = options == BINARY, 0
    # Text is bound for a file, which a store is slow to begin, so its first block comes early.
    enough = block_bytes if is_binary else min(block_bytes, _SMALL_READ)

    async def send_block() -> None:
        nonlocal sent
        is_first, rows = not output.rows_taken, output.take()
        if is_binary:
            _strip_marks(rows, is_first)
        if rows.ends:
            sent += len(rows.ends)
            await send(rows)

    async def receive() -> None:
        nonlocal enough
        if not output.skim and (_has_arrow() or output.rows_taken > _FEW_ROWS):
            output.skim = await lazy.load("airsql.backends.postgres.copy.skimming:skim")
        if output.size >= enough:
            enough = block_bytes
            await send_block()
        elif output.last_read < _SMALL_READ < output.size:
            await asyncio.sleep(0.001)  # Being woken for each 8 kB that the server writes slows both sides.

    with driver.copy_output(connection, block_bytes) as output:
        count = await driver.copy_to(connection, sql, options, receive)
    await send_block()
    if sent != count:
        raise AirsqlError(f"Postgres sent {count:,} rows, but {sent:,} were received. Try again.")


def _has_arrow() -> bool:
    """Tell whether the faster ways are at hand. A small copy would lose more by importing them."""
    return "pyarrow" in sys.modules


def _strip_marks(rows: RawRows, is_first: bool) -> None:
    """Leave out the binary format's header, which shares the first message, and its trailer."""
    if is_first and rows.ends:
        rows.begins[0] += len(_HEADER)
    if rows.ends and rows.data[rows.begins[-1] : rows.ends[-1]] == _TRAILER:
        del rows.begins[-1], rows.ends[-1]


async def copy_in(
    connection: asyncpg.Connection,
    table: str,
    names: Sequence[str],
    rows: AsyncIterator[Bytes],
    *,
    binary: bool,
) -> int:
    """Send encoded ``rows`` to the quoted ``table`` and return how many it took."""
    sender, receiver = anyio.create_memory_object_stream[Bytes | None](1)
    columns = ", ".join(map(quote, names))
    sql = f"COPY {table} ({columns}) FROM STDIN (FORMAT {'binary' if binary else 'text'})"
    try:
        async with _running(connection, _feed(connection, sql, receiver, binary), sender) as task:
            with suppress(anyio.BrokenResourceError):  # The COPY has failed, and will say why.
                async for chunk in rows:
                    await sender.send(chunk)
                await sender.send(None)
    except (asyncpg.DataError, asyncpg.CheckViolationError) as error:
        # Postgres gives the column and row only in the error's context.
        pattern = rf"(?m)^COPY .*?, line (\d+), column ({'|'.join(map(re.escape, names))})(?::|$)"
        if place := re.search(pattern, error.context or ""):
            message = f"Column {place[2]!r} of {table} cannot hold the value in row {place[1]}: {error}"
            raise AirsqlError(message) from error
        raise
    return int(task.result().split()[-1])


async def _feed(
    connection: asyncpg.Connection, sql: str, receiver: ObjectReceiveStream[Bytes | None], binary: bool
) -> str:
    """Run a COPY of the chunks before ``None``. Without that mark, make it fail."""

    async def source() -> AsyncIterator[Bytes]:
        if binary:
            yield _HEADER
        async for chunk in receiver:
            if chunk is None:
                yield _TRAILER if binary else b""
                return
            yield chunk
        yield _INVALID_ROW

    async with receiver:
        return await driver.copy_from(connection, sql, source())
