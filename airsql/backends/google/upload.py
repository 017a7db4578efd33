"""Google's resumable upload protocol, which Cloud Storage and BigQuery share."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import google_crc32c

from airsql.backends.google.client import Google, Reply
from airsql.backends.google.errors import ApiError
from airsql.errors import AirsqlError, TransientError
from airsql.runtime import background
from airsql.runtime.retry import retry_transient

CHUNK_BYTES = 16 * 1024 * 1024
_CHUNK_MULTIPLE = 256 * 1024
"""Every chunk but the last is a multiple of this."""


class Checksum:
    """A running CRC32C, spelt as Cloud Storage spells it."""

    def __init__(self) -> None:
        self._value = 0

    def add(self, data: bytes) -> None:
        self._value = google_crc32c.extend(self._value, data)

    def __str__(self) -> str:
        return base64.b64encode(self._value.to_bytes(4, "big")).decode()


class Upload:
    """One upload session. A chunk is sent while the next is buffered, and resumes after an error.

    Nothing takes effect until :meth:`commit` sends the last bytes.

    :param session: The session's URL, or a function that asks for one. Bytes are buffered until it answers,
        so that their source need not wait, and a later call raises its error.
    :param checked: Have the server refuse the upload unless its CRC32C matches.
    """

    def __init__(
        self, google: Google, session: str | Callable[[], Awaitable[str]], *, checked: bool = False
    ) -> None:
        self._google = google
        self._url = session if isinstance(session, str) else ""
        self._checksum = Checksum() if checked else None
        self._buffer = bytearray()
        self._sending = None if isinstance(session, str) else asyncio.create_task(self._begin(session))
        self._stored = 0
        self._must_ask_offset = False
        self._result: dict[str, Any] | None = None

    async def write(self, data: bytes) -> None:
        """Add bytes."""
        if self._checksum:
            self._checksum.add(data)
        self._buffer += data
        # When nothing is being sent, a small chunk leaves less for the commit. Otherwise the chunk grows.
        is_idle = not self._sending or self._sending.done()
        if is_idle:
            await self._wait_for_chunk()  # This raises a fault at once.
        if len(self._buffer) > (CHUNK_BYTES // 8 if is_idle else CHUNK_BYTES):
            await self._send_buffer()

    async def flush(self) -> None:
        """Send all but the last 256 KiB or less."""
        await self._send_buffer()
        await self._wait_for_chunk()

    async def commit(self) -> dict[str, Any]:
        """Send the last bytes, and return the object or job that the upload made."""
        await self._wait_for_chunk()
        await self._send(self._buffer, last=True)
        self._buffer = bytearray()
        assert self._result is not None
        if self._checksum and self._result.get("crc32c") not in (None, str(self._checksum)):
            raise AirsqlError(
                f"gs://{self._result.get('bucket')}/{self._result.get('name')} was stored with a checksum "
                "other than that of the bytes sent. Export it again."
            )
        return self._result

    async def discard(self) -> None:
        """Abandon the session. One that cannot be reached expires by itself, having made nothing."""
        if self._sending:
            self._sending.cancel()
            await asyncio.gather(self._sending, return_exceptions=True)
        if self._url and self._result is None:
            with suppress(AirsqlError):
                await self._google.request_once("DELETE", self._url)

    async def _begin(self, session: Callable[[], Awaitable[str]]) -> None:
        self._url = await session()

    async def _wait_for_chunk(self) -> None:
        if self._sending:
            await self._sending

    async def _send_buffer(self) -> None:
        await self._wait_for_chunk()
        size = (len(self._buffer) - 1) // _CHUNK_MULTIPLE * _CHUNK_MULTIPLE
        if size > 0:
            chunk, self._buffer = self._buffer, self._buffer[size:]
            del chunk[size:]
            self._sending = asyncio.create_task(self._send(chunk, last=False))

    async def _send(self, chunk: bytearray, *, last: bool) -> None:
        start = self._stored
        while self._result is None and (last or self._stored < start + len(chunk)):
            try:
                await retry_transient(partial(self._advance, memoryview(chunk), start, last))
            except ApiError as error:
                # Cloud Storage may drop a session, and asks for a new one from the first byte.
                if self._checksum and error.status in (404, 410):
                    raise TransientError(f"An upload must start again: {error}") from error
                raise
        if self._result is not None and not last:
            raise AirsqlError(f"An upload on connection {self._google.conn_id!r} was ended before its end.")

    async def _advance(self, chunk: memoryview, start: int, last: bool) -> None:
        """Get more of a chunk stored. After a fault, first ask how much of it arrived."""
        before, end = self._stored, start + len(chunk)
        if self._must_ask_offset:
            await self._put("*/*", b"", {})
            if self._result is not None or self._stored > before:
                return
        if not start <= self._stored <= end:
            raise AirsqlError(f"An upload on connection {self._google.conn_id!r} lost bytes. Try again.")
        span = f"{self._stored}-{end - 1}" if self._stored < end else "*"
        headers = {"X-Goog-Hash": f"crc32c={self._checksum}"} if last and self._checksum else {}
        try:
            await self._put(f"{span}/{end if last else '*'}", chunk[self._stored - start :], headers)
        except ApiError as error:
            # aiohttp repeats a PUT whose answer was lost, and the server may refuse bytes that it has.
            if error.status != 400:
                raise
            with suppress(ApiError):
                await self._put("*/*", b"", {})
            if self._result is None and self._stored <= before:
                raise
        if self._result is None and self._stored <= before:
            raise TransientError(f"An upload on connection {self._google.conn_id!r} made no progress.")

    async def _put(self, span: str, data: bytes | memoryview, headers: dict[str, str]) -> None:
        self._must_ask_offset = True
        headers = {"Content-Range": f"bytes {span}", "Content-Type": "application/octet-stream", **headers}
        self._note(await self._google.request_once("PUT", self._url, data=data, headers=headers))
        self._must_ask_offset = False

    def _note(self, reply: Reply) -> None:
        try:
            if reply.status == 308:
                self._stored = int(reply.headers.get("Range", "").partition("-")[2] or -1) + 1
                return
            if reply.status < 300:
                self._result = dict(reply.json())
                return
        except (TypeError, ValueError):
            pass
        raise TransientError(f"An upload on connection {self._google.conn_id!r} got a garbled answer.")


async def upload(google: Google, session_url: str, chunks: AsyncIterable[bytes]) -> dict[str, Any]:
    """Send bytes to the ``Location`` that began a resumable upload, and return the last answer.

    If the chunks end in an error, the upload is abandoned and has no effect.
    """
    session = Upload(google, session_url)
    try:
        async for chunk in chunks:
            await session.write(chunk)
        return await session.commit()
    finally:
        await background.finish(session.discard())
