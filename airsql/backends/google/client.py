"""The one place where a request is sent to Google."""

from __future__ import annotations

import asyncio
import json as jsonlib
import os
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict, Unpack

import aiohttp
from gcloud.aio.auth.session import AioSession
from yarl import URL

from airsql.backends.google import hosts
from airsql.backends.google.credentials import Credentials, TokenCache
from airsql.backends.google.errors import api_error, network_errors
from airsql.backends.google.extras import Extras
from airsql.errors import AirsqlError, ResultTooLargeError, TransientError
from airsql.runtime import background
from airsql.runtime.connections import Connection
from airsql.runtime.retry import retry_transient

STALL_SECONDS = 120.0
"""How long a request may go with no byte moving. Its total time has no limit."""

_PIECE = 256 * 1024
_CONNECTIONS = 64


class RequestParts(TypedDict, total=False):
    """What a request may carry. A parameter that is ``None`` is left out, and a list is repeated."""

    params: Mapping[str, Any] | None
    json: Any
    data: bytes | bytearray | memoryview | None
    headers: Mapping[str, str] | None


@dataclass(frozen=True)
class Reply:
    """A whole answer, with a status under 400. Redirects are not followed."""

    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    def json(self) -> Any:
        """Parse the body. An empty one gives an empty object."""
        return jsonlib.loads(self.body or b"{}")


class Download:
    """An answer whose body is still to be read."""

    def __init__(self, response: aiohttp.ClientResponse, what: str) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._content = response.content
        self._what = what

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end.

        :raises TransientError: If the connection is lost or stalls.
        """
        with network_errors(self._what):
            return await self._content.readany()


class Google:
    """A client for Google's APIs under one identity. URLs are passed already percent-encoded.

    :ivar identity: A key for whatever tasks of the same identity share.
    """

    def __init__(
        self, session: AioSession, tokens: TokenCache | None, extras: Extras, identity: Hashable
    ) -> None:
        self.identity = identity
        self.conn_id = extras.conn_id
        self._session = session
        self._tokens = tokens
        self._extras = extras

    async def project(self) -> str:
        """Return the task's project, else the connection's, else that of the credentials."""
        project = self._extras.project
        if not project and self._tokens:
            project = (await retry_transient(self._tokens.get)).project
        if project := project or os.environ.get("GOOGLE_CLOUD_PROJECT"):
            return str(project)
        raise self._extras.error("project", "is not set. Set it there, or give the task a project_id")

    async def request(
        self, method: str, url: str, *, limit: int | None = None, **parts: Unpack[RequestParts]
    ) -> Reply:
        """Send a request that is safe to repeat, retrying transient errors.

        :param limit: How many bytes the answer may have.
        :raises ApiError: If Google refuses it for good.
        :raises ResultTooLargeError: If the answer is longer than ``limit``.
        """
        return await retry_transient(partial(self.request_once, method, url, limit=limit, **parts))

    async def request_once(
        self, method: str, url: str, *, limit: int | None = None, **parts: Unpack[RequestParts]
    ) -> Reply:
        """Send a request, and raise :class:`TransientError` in place of retrying."""
        what = self._describe(method, url)
        async with await self._open(method, url, parts, decompress=True) as response:
            download, pieces, size = Download(response, what), [], 0
            while piece := await download.read():
                pieces.append(piece)
                size += len(piece)
                if limit is not None and size > limit:
                    raise ResultTooLargeError(f"{what} was answered with more than {limit:,} bytes.")
            return Reply(response.status, response.headers, b"".join(pieces))

    async def call(
        self, method: str, url: str, *, once: bool = False, **parts: Unpack[RequestParts]
    ) -> dict[str, Any]:
        """Send a request that is answered with a JSON object, and return that.

        :param once: Leave :class:`TransientError` to the caller.
        """

        async def ask() -> dict[str, Any]:
            reply = await self.request_once(method, url, **parts)
            try:
                document = reply.json()
            except ValueError:
                document = None
            if reply.status >= 300 or not isinstance(document, dict):
                raise TransientError(f"{self._describe(method, url)} got a {reply.status} that is not JSON.")
            return document

        return await (ask() if once else retry_transient(ask))

    @asynccontextmanager
    async def stream(self, method: str, url: str, **parts: Unpack[RequestParts]) -> AsyncIterator[Download]:
        """Start a download, retrying transient errors until its headers come. It is never decompressed."""
        parts["headers"] = {"Accept-Encoding": "identity", **(parts.get("headers") or {})}
        async with await retry_transient(
            partial(self._open, method, url, parts, decompress=False)
        ) as response:
            yield Download(response, self._describe(method, url))

    async def credentials(self, refused: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return the headers that say who is calling, for a request that is sent some other way.

        :param refused: Headers that Google has just turned down, whose token is then renewed.
        :raises TransientError: If no token can be had just now.
        """
        if self._tokens is None:
            return {}
        if refused:
            self._tokens.refused(refused["Authorization"].removeprefix("Bearer "))
        token = await self._tokens.get()
        headers = {"Authorization": f"Bearer {token.token}"}
        if payer := self._extras.get("quota_project_id") or token.quota_project:
            headers["X-Goog-User-Project"] = str(payer)
        return headers

    def _describe(self, method: str, url: str) -> str:
        # The query is left out: an upload's id is a credential.
        return f"{method} {URL(url, encoded=True).path} on connection {self.conn_id!r}"

    async def _open(
        self, method: str, url: str, parts: RequestParts, *, decompress: bool
    ) -> aiohttp.ClientResponse:
        what, refused = self._describe(method, url), None
        while True:
            credentials = await self.credentials(refused)
            headers = {**(parts.get("headers") or {}), **credentials}
            with network_errors(what):
                response = await self._send(method, url, parts, headers, decompress)
                if response.status < 400:
                    return response
                async with response:
                    body = await response.read()
            if response.status != 401 or refused or not credentials:
                raise api_error(what, response.status, body)
            refused = credentials

    async def _send(
        self, method: str, url: str, parts: RequestParts, headers: dict[str, str], decompress: bool
    ) -> aiohttp.ClientResponse:
        data: Any = parts.get("data")
        if parts.get("json") is not None:
            data = _encode(parts["json"])
            headers.setdefault("Content-Type", "application/json")
        params = {
            name: _spell(value) for name, value in (parts.get("params") or {}).items() if value is not None
        }
        async with asyncio.timeout(STALL_SECONDS) as stall:
            if data is not None and len(data) > _PIECE:
                headers["Content-Length"] = str(len(data))
                data = _pieces(memoryview(data), stall)
            return await self._session.request(
                method,
                URL(url, encoded=True),  # type: ignore[arg-type]
                headers,
                auto_raise_for_status=False,
                params=params or None,
                data=data,
                allow_redirects=False,
                auto_decompress=decompress,
                timeout=aiohttp.ClientTimeout(sock_connect=30, sock_read=STALL_SECONDS),
            )


def _encode(document: object) -> bytes:
    try:
        return jsonlib.dumps(document, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise AirsqlError(f"A request to Google must be plain JSON: {error}.") from None


def _spell(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


async def _pieces(data: memoryview, stall: asyncio.Timeout) -> AsyncIterator[memoryview]:
    """Yield a body in pieces, and restart the stall timeout whenever the socket takes one."""
    for start in range(0, len(data), _PIECE):
        yield data[start : start + _PIECE]
        try:
            stall.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
        except RuntimeError:  # The answer came before the body's end.
            continue


@asynccontextmanager
async def _open_session() -> AsyncIterator[AioSession]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=_CONNECTIONS),
        cookie_jar=aiohttp.DummyCookieJar(),
        # Google compresses answers only for agents that mention gzip.
        headers={"User-Agent": "airsql (gzip)"},
        trust_env=hosts.uses_proxy(),
    ) as session:
        yield AioSession(session)  # type: ignore[arg-type]


@asynccontextmanager
async def client(connection: Connection, options: Mapping[str, Any] | None = None) -> AsyncIterator[Google]:
    """Borrow this loop's HTTP session, and the token of a connection.

    :param options: The task's ``impersonation_chain``, ``project_id`` and ``quota_project_id``.
    """
    options = options or {}
    credentials, extras = Credentials(connection, options), Extras(connection, options)
    identity = (connection.identity, credentials.chain, extras.get("quota_project_id"))
    async with (
        background.shared("google session", _open_session) as session,
        background.shared(
            ("google token", identity), lambda: nullcontext(TokenCache(connection, options))
        ) as tokens,
    ):
        yield Google(session, None if credentials.anonymous else tokens, extras, identity)
