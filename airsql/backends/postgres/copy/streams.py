"""COPY's two directions as streams of bytes, with back-pressure."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import asyncpg
from anyio.abc import AsyncResource, ObjectReceiveStream

from airsql.backends.postgres.client import driver
from airsql.backends.postgres.copy.catalog import quote
from airsql.errors import AirsqlError

Progress = Callable[[int, int], None]
"""Called with the rows and the bytes moved so far."""

Bytes = bytes | bytearray | memoryview

BINARY: Mapping[str, Any] = {"format": "binary"}

_HEADER = b"PGCOPY\n\xff\r\n\x00" + bytes(8)
_TRAILER = b"\xff\xff"
_INVALID_ROW = bytes(2)  # In both formats.
_SMALL_CHUNK = 1 << 16
_STOP_SECONDS = 5

_Block = TypeVar("_Block")


@asynccontextmanager
async def _running(
    connection: asyncpg.Connection, copy: Coroutine[Any, Any, str], channel: AsyncResource
) -> AsyncIterator[asyncio.Task[str]]:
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
    read: Callable[[list[Bytes]], Awaitable[_Block]],
    options: Mapping[str, Any] = BINARY,
) -> AsyncIterator[AsyncIterator[_Block]]:
    """Stream a query's rows through COPY, a block at a time.

    The query starts at the first read. On a clean exit it runs to its end, so that the transaction stays
    usable; on an exception it is cancelled.

    :param read: Makes a block of chunks that hold whole rows and no more. Meanwhile the next rows wait in the
        socket, which costs less than to receive them beside a thread that also needs the interpreter.
    :param options: COPY's options, as asyncpg names them.
    """
    sender, receiver = anyio.create_memory_object_stream[_Block | Exception](1)

    async def send(chunks: list[Bytes]) -> None:
        if sender.statistics().open_receive_streams:
            try:
                block: _Block | Exception = await read(chunks)
            except Exception as error:
                block = error
            with suppress(anyio.BrokenResourceError):
                await sender.send(block)

    async def copy() -> str:
        async with sender:
            return await _send_blocks(connection, sql, block_bytes, options, send)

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


async def joined(chunks: list[Bytes]) -> bytes:
    """Read a block as its bytes."""
    return b"".join(chunks)


async def _send_blocks(
    connection: asyncpg.Connection,
    sql: str,
    block_bytes: int,
    options: Mapping[str, Any],
    send: Callable[[list[Bytes]], Awaitable[None]],
) -> str:
    chunks: list[Bytes] = []
    size, skip = 0, len(_HEADER) if options == BINARY else 0
    # Text is bound for a file, which a store is slow to begin, so its first block comes early.
    enough = block_bytes if options == BINARY else min(block_bytes, _SMALL_CHUNK)

    async def receive(chunk: bytearray) -> None:
        # Postgres sends one message a row, and asyncpg passes on whole messages.
        nonlocal chunks, size, skip, enough
        if size >= enough:
            await send(chunks)
            chunks, size, enough = [], 0, block_bytes
        chunks.append(memoryview(chunk)[skip:])
        size, skip = size + len(chunk), 0
        if len(chunk) < _SMALL_CHUNK and size > _SMALL_CHUNK:
            await asyncio.sleep(0.001)  # Being woken for each 8 kB that the server writes slows both sides.

    status: str = await connection.copy_from_query(sql, output=receive, **options)
    if options == BINARY:
        chunks[-1] = chunks[-1][: -len(_TRAILER)]
    if any(chunks):
        await send(chunks)
    return status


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
