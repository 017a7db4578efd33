"""Sessions on asyncpg. This is the only module that uses asyncpg's private names.

Its public interface reads certificates on the event loop, cannot return columns as text, hides type
modifiers, looks types up with settings that leak through a pooler, and puts no bound on a result's size.
"""

from __future__ import annotations

import asyncio
import datetime as dt
import gc
import inspect
import math
import socket
import ssl
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import anyio
import asyncpg
from asyncpg import connect_utils
from asyncpg.protocol import Protocol

from airsql import lazy
from airsql.backends.postgres.client import errors
from airsql.backends.postgres.client.copy_output import CopyOutput
from airsql.backends.postgres.client.options import Target
from airsql.errors import ResultTooLargeError
from airsql.runtime import background

_CANCEL_EVERY = 0.5
_CANCEL_SECONDS = 5.0
_GIVE_UP_SECONDS = 1.5
_TERMINATED = b"\0VFATAL\0C57P01\0"
_SERVER = "SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_postmaster_start_time()"
_CHECK_CLIENT = ", pg_catalog.set_config('client_connection_check_interval', '1000', true)"
_OLDEST_VERSION = 13


class Session(asyncpg.Connection):  # type: ignore[misc]
    """An asyncpg connection that names no prepared statement."""

    on_notification: Callable[[str, str], None] | None = None
    """Called with the channel and payload of every notification."""
    is_pooled = False
    """A pooler stands in between, so each transaction may meet another server session."""
    holds_server = False
    """Users' SQL has run through a pooler, whose server session must therefore go to no other client."""
    checks_client = False
    """The server can notice, during a statement, that its client has gone. On Windows it cannot."""
    logs_notices = False
    """The task wants the server's notices, so they are not muted."""
    has_new_login = False
    """It did not log in as its tasks' connection says, since that was refused and has been edited."""
    server_started: dt.datetime
    leave_the_cap: Callable[[], None]
    """Stops counting a borrowed session under its process's cap, before it waits for another statement."""
    may_repeat: Callable[[Session], Awaitable[bool]] | None = None
    """If this session is terminated, tells over another one whether its work should be tried again."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tap = _Tap(self)
        self._transport.set_protocol(self._tap)

    @property
    def was_terminated(self) -> bool:
        """Whether the server was told to end this session, by pg_terminate_backend or by a shutdown."""
        return self._tap.saw_termination

    def _process_notification(self, pid: int, channel: str, payload: str) -> None:
        if self.on_notification:
            self.on_notification(channel, payload)

    async def _get_statement(self, *arguments: Any, **options: Any) -> Any:
        """Parse once in a transaction. The driver parses again, in case a pooler has switched servers."""
        self._stmt_cache_enabled = self.is_in_transaction()
        try:
            return await super()._get_statement(*arguments, **options | {"use_cache": False})
        finally:
            self._stmt_cache_enabled = False

    async def prepare_text(self, sql: str) -> tuple[list[tuple[str, int]], Callable[[], Awaitable[Any]]]:
        """Parse one statement. Return its columns' names and type OIDs, and a function that runs it.

        That function gives the rows as text, and the status. Nothing else may be sent before it is called.
        """
        self._check_open()
        protocol = self._protocol
        statement = await protocol.prepare("", sql, None, record_class=asyncpg.Record)
        codecs, changed = protocol.get_settings(), set()

        def read_as_text(oids: set[int]) -> None:
            changed.update(oids)
            for oid in oids:
                codecs.set_builtin_type_codec(oid, "text", "pg_catalog", "scalar", "text", "text")

        try:
            read_as_text(statement._init_types())
            columns = [(column.name, column.type.oid) for column in statement._get_attributes()]
            read_as_text({oid for _, oid in columns})
            statement._init_codecs()
        finally:
            for oid in changed:
                codecs.remove_python_codec(oid, "text", "pg_catalog")

        async def run() -> tuple[list[Any], str]:
            rows, status, _ = await protocol.bind_execute(statement, (), "", 0, True, None)
            return rows, (status or b"").decode()

        return columns, run

    async def stop(self) -> None:
        """Stop the running statement, if there is one, and close."""
        if self.is_closed():
            self.terminate()
            return
        closing = background.spawn(self.close())
        try:
            # A proxy may drop cancel requests. The server then notices that the socket has been closed.
            with anyio.move_on_after(_GIVE_UP_SECONDS if self.checks_client else None):
                # A cancel request is lost if it overtakes its statement, or while that queues in a pooler.
                while not (await asyncio.wait([closing], timeout=_CANCEL_EVERY))[0]:
                    await request_cancel(self)
        finally:
            closing.cancel()
            self.terminate()

    async def abandon(self) -> None:
        """Ask the server to stop, and close without reading its answer."""
        try:
            await request_cancel(self)
        finally:
            self.terminate()


async def request_cancel(pg: asyncpg.Connection) -> None:
    """Ask the server to stop the running statement, which then fails as if the server had done so itself."""
    if protocol := pg._protocol:
        with suppress(OSError), anyio.move_on_after(_CANCEL_SECONDS):
            await connect_utils._cancel(
                loop=pg._loop,
                addr=pg._addr,
                params=pg._params,
                backend_pid=protocol.backend_pid,
                backend_secret=protocol.backend_secret,
            )


async def row_description(pg: asyncpg.Connection, sql: str) -> list[tuple[str, int, int]]:
    """Return the name, type OID and type modifier of each of a statement's columns, without running it."""
    # No SQL reveals the modifiers in a read-only transaction. asyncpg keeps the server's RowDescription in a
    # field that only the garbage collector can list.
    state = await pg._protocol.prepare("", sql, None, record_class=asyncpg.Record)
    lists = (held for held in gc.get_referents(state) if isinstance(held, list) and held)
    fields: Any = next((held for held in lists if isinstance(held[0], tuple)), ())
    return [(field[0].decode(), field[3] & 0xFFFFFFFF, field[5]) for field in fields]


@contextmanager
def copy_output(pg: asyncpg.Connection, block_bytes: int) -> Iterator[CopyOutput]:
    """Keep the rows of the block's one ``COPY ... TO STDOUT`` from the driver, which can lose some."""
    transport = pg._transport
    pg._check_open()
    behind = getattr(pg, "_tap", None) or _Tap(pg)  # A plain asyncpg connection has no limit.
    output = CopyOutput(behind, block_bytes)
    transport.set_protocol(output)
    try:
        yield output
    finally:
        if not transport.is_closing():
            transport.set_protocol(behind)
            output.release()


async def copy_to(
    pg: asyncpg.Connection, sql: str, options: Mapping[str, Any], sink: Callable[[], Awaitable[None]]
) -> int:
    """Run a query's COPY TO STDOUT inside :func:`copy_output`, and return the server's count of rows."""
    loss: Exception | None = None

    async def while_connected(_: object) -> None:
        nonlocal loss
        await sink()
        if pg.is_closed():  # asyncpg overlooks a loss during its sink, and would wait for ever.
            loss = asyncpg.ConnectionDoesNotExistError("connection was closed in the middle of operation")
            raise loss

    try:
        status = await pg.copy_from_query(sql, output=while_connected, **options)
    finally:
        if loss:  # asyncpg has begun a cancellation that nothing will answer, and may have failed in it.
            pg.terminate()
            raise loss from None
    return int(status.split()[-1])


async def copy_from(pg: asyncpg.Connection, sql: str, chunks: AsyncIterator[Any]) -> str:
    """Run a COPY FROM STDIN as it is written, and return its status."""
    protocol = pg._protocol

    async def while_connected() -> AsyncIterator[Any]:
        async for chunk in chunks:
            if not protocol.is_connected():
                return
            yield chunk

    def wake(_: object) -> None:
        protocol.resume_writing()  # asyncpg would wait for ever for a lost connection's buffer to drain.

    pg.add_termination_listener(wake)
    try:
        return str(await protocol.copy_in(sql, while_connected(), None, None, None, None))
    finally:
        if protocol.is_connected():
            pg.remove_termination_listener(wake)


async def connect(target: Target) -> Session:
    """Open a session on the first of the target's hosts that answers and suits it.

    :raises asyncpg.ClientConfigurationError: If an option, or a file that one names, is unusable.
    """
    addresses, parameters, config = await anyio.to_thread.run_sync(_read_files, target)
    open_session = _open_bound if target.binds_channel else _open
    wanted = parameters.target_session_attrs
    failure: BaseException = asyncpg.TargetServerAttributeNotMatched(f"No host is {wanted.value!r}")
    for demand in [wanted, *(["any"] if wanted == "prefer-standby" else [])]:
        for address in addresses:
            try:
                async with asyncio.timeout(target.connect_timeout or None):
                    session = await open_session(address, parameters, config)
                if await _suits(session, target, demand):
                    return session
            except TimeoutError:
                failure = TimeoutError(f"{address} did not answer in time")
            except (OSError, asyncpg.CannotConnectNowError) as error:
                failure = error
            except connect_utils._NextHostSignal as signal:
                failure = signal.__cause__
    raise failure


async def _open(address: Any, parameters: Any, config: Any) -> Session:
    session: Session = await connect_utils._connect_addr(
        addr=address,
        loop=asyncio.get_running_loop(),
        params=parameters,
        config=config,
        connection_class=Session,
        record_class=asyncpg.Record,
    )
    return session


async def _open_bound(address: Any, parameters: Any, config: Any) -> Session:
    if isinstance(address, str) or not parameters.ssl:
        raise asyncpg.ClientConfigurationError("channel_binding=require needs TLS, over TCP")
    bound_login = await lazy.load("airsql.backends.postgres.client.channel_binding:BoundLogin")
    loop = asyncio.get_running_loop()
    connected = loop.create_future()
    protocol = Protocol(address, connected, parameters, asyncpg.Record, loop)
    factory = partial(bound_login, protocol, parameters.password or "", connected)
    if parameters.ssl_negotiation == "direct":
        transport, _ = await loop.create_connection(factory, *address, ssl=parameters.ssl)
    else:
        transport, _ = await connect_utils._create_ssl_connection(
            factory, *address, loop=loop, ssl_context=parameters.ssl
        )
    try:
        await connected
    except BaseException:
        transport.close()
        raise
    session = Session(protocol, transport, loop, address, config, parameters)
    protocol.set_connection(session)
    return session


async def _suits(session: Session, target: Target, demand: str) -> bool:
    """Learn what is at the other end, and close the session unless that meets ``target_session_attrs``."""
    suits = False
    try:
        _keep_alive(session._transport.get_extra_info("socket"), target)
        version = session.get_server_version().major
        if version < _OLDEST_VERSION:
            raise asyncpg.ClientConfigurationError(f"The server has version {version}. {errors.UNSUPPORTED}")
        facts = None
        with suppress(asyncpg.InvalidParameterValueError):
            facts = await session.fetchrow(_SERVER + _CHECK_CLIENT) if version >= 14 else None
        session.checks_client = facts is not None
        pid, session.server_started, *_ = facts or await session.fetchrow(_SERVER)
        # A pooler makes up the process id that it gives at login.
        session.is_pooled = pid != session.get_server_pid()
        suits = bool(await connect_utils._can_use_connection(session, connect_utils.SessionAttribute(demand)))
    finally:
        if not suits:
            session.terminate()
    return suits


def _read_files(target: Target) -> tuple[list[Any], Any, Any]:
    parse = connect_utils._parse_connect_arguments
    arguments: dict[str, Any] = dict.fromkeys(inspect.signature(parse).parameters)
    arguments.update(dsn=target.dsn, server_settings=dict(target.startup), statement_cache_size=0)
    arguments.update(max_cached_statement_lifetime=0, max_cacheable_statement_size=0)
    try:
        addresses, parameters, config = parse(**arguments)
    except OSError as error:
        raise asyncpg.ClientConfigurationError(
            f"A file named by sslrootcert, sslcert, sslkey or sslcrl is unusable here: {error}"
        ) from error
    except ValueError as error:
        raise asyncpg.ClientConfigurationError(f"An option is unusable: {error}") from error
    if target.system_roots:
        parameters.ssl.load_default_certs()
        parameters.ssl.verify_mode = ssl.CERT_REQUIRED
        parameters.ssl.check_hostname = True
    return addresses, parameters, config


def _keep_alive(channel: socket.socket | None, target: Target) -> None:
    if channel is None or channel.family == socket.AF_UNIX or not target.keepalives:
        return
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    timings = {
        "TCP_KEEPIDLE": target.keepalives_idle,
        "TCP_KEEPINTVL": target.keepalives_interval,
        "TCP_KEEPCNT": target.keepalives_count,
        "TCP_USER_TIMEOUT": target.tcp_user_timeout,
    }
    for name, value in timings.items():
        if value and hasattr(socket, name):
            channel.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class _TlsRequest(connect_utils.TLSUpgradeProto):  # type: ignore[misc]
    """If a task is cancelled just as its socket connects, nobody waits for the answer about TLS.

    asyncio would log the closing of that socket as an error. Whoever does wait still gets the error.
    """

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.on_data.cancelled():
            self.on_data.exception()


# asyncpg also opens sockets on its own, to cancel statements, and takes no class for them.
connect_utils.TLSUpgradeProto = _TlsRequest


class _Tap(asyncio.Protocol):
    """Stands between the socket and the driver, which never sees a byte past the limit."""

    def __init__(self, session: asyncpg.Connection) -> None:
        self.left = math.inf
        self.saw_termination = False
        self.driver: asyncio.Protocol = session._protocol
        self._session = weakref.proxy(session)

    def admits(self, size: int) -> bool:
        """Count bytes that have arrived. The first that pass the limit end the session."""
        if self.left >= 0:
            self.left -= size
            if self.left < 0:
                self._session._transport.pause_reading()
                background.spawn(self._session.abandon())
        return self.left >= 0

    def data_received(self, data: bytes) -> None:
        self.admits(len(data))
        self.deliver(data)

    def deliver(self, data: bytes) -> None:
        # The driver keeps only the last error, and PgBouncer sends its own after the server's.
        self.saw_termination |= _TERMINATED in data[-2048:]
        if self.left >= 0:
            self.driver.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.driver.connection_lost(exc)

    def pause_writing(self) -> None:
        self.driver.pause_writing()

    def resume_writing(self) -> None:
        self.driver.resume_writing()


@contextmanager
def byte_limit(pg: Session, limit: float) -> Iterator[None]:
    """Bound what the server may send inside the block.

    :raises ResultTooLargeError: If it sends more. The statement is stopped and the session closed.
    """
    tap = pg._tap
    tap.left = limit
    try:
        yield
    except Exception:
        if tap.left >= 0:
            raise
    finally:
        if tap.left >= 0:
            tap.left = math.inf
    if tap.left < 0:
        raise ResultTooLargeError(f"The result is larger than {limit:,} bytes.")
