"""Logging in as an Airflow ``mysql`` connection says, and translating the driver's errors."""

from __future__ import annotations

import asyncio
import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio.to_thread
from asyncmy import connection as driver_module
from asyncmy import errors
from asyncmy.constants import CLIENT

from airsql.errors import AirsqlError, TransientError
from airsql.runtime.connections import Connection

LOGIN_SECONDS = 30.0
WRITE_IN_READ_ONLY = 1792

# No free connection, a shutdown, a lock's timeout, a deadlock, a killed session, and a lost connection.
_TRANSIENT = {1040, 1203, 1226, 1053, 1205, 1213, 1927, 4031, 0, 2003, 2006, 2013}
_TLS_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_TLS_KEYS = {"ca", "capath", "cert", "key", "cipher"}


def code_of(error: BaseException) -> int | None:
    """Return the server's number for an error that :func:`translating` raised."""
    code = next(iter(error.__cause__.args), None) if error.__cause__ else None
    return code if isinstance(code, int) else None


@contextmanager
def unless(code: int) -> Iterator[None]:
    """Leave the block quietly if the server gives that error."""
    try:
        yield
    except AirsqlError as error:
        if code_of(error) != code:
            raise


@contextmanager
def translating(conn_id: str) -> Iterator[None]:
    """Raise the driver's errors as airsql's."""
    try:
        yield
    except errors.MySQLError as error:
        code, text = error.args[0], str(error.args[-1]).replace("cannot be null", "cannot be NULL")
        is_transient = code in _TRANSIENT and not isinstance(error.__cause__, ssl.SSLCertVerificationError)
        raise (TransientError if is_transient else AirsqlError)(
            f"MySQL, on connection {conn_id!r}: {text.rstrip('.')} (error {code})."
        ) from error
    except RuntimeError as error:
        if "LOAD_LOCAL" not in str(error):
            raise
        raise AirsqlError(
            f"The server of {conn_id!r} asked for a local file, and airsql sends none."
        ) from error


_Untyped: Any = driver_module.Connection
"""The driver's stubs lack the private names that airsql uses."""


class _Driver(_Untyped):  # type: ignore[misc]
    """The driver would begin TLS without asking whether the server has it."""

    needs_tls = True
    _ssl_context: ssl.SSLContext | None

    async def _request_authentication(self) -> Any:
        if self._ssl_context and not self.server_capabilities & CLIENT.SSL:
            if self.needs_tls:
                raise errors.OperationalError(2026, "The connection asks for TLS, which the server lacks")
            self._ssl_context = None
            self._client_flag &= ~CLIENT.SSL
        return await super()._request_authentication()


async def log_in(connection: Connection, database: str | None, *, many_statements: bool = False) -> Any:
    """Return an open connection whose cells are bytes, and which sends the server no file."""
    extra = connection.extra
    for name in extra:
        if (name == "iam" or name.startswith(("ssl_", "tls_"))) and name != "ssl_mode" and extra[name]:
            raise AirsqlError(f"airsql cannot honour the extra {name!r} of {connection.conn_id!r}.")
    mode, context = await anyio.to_thread.run_sync(_tls, connection)
    driver = _Driver(
        host=connection.host or "localhost",
        port=int(connection.port or 3306),
        unix_socket=extra.get("unix_socket"),
        user=connection.login,
        password=(connection.password or "").encode(),
        database=database,
        ssl=context,
        conv={},
        use_unicode=False,
        autocommit=None,
        program_name="airsql",
    )
    driver.needs_tls = mode != "PREFERRED"
    if not many_statements:
        driver._client_flag &= ~CLIENT.MULTI_STATEMENTS
    # The driver times its steps with wait_for, which on Python 3.11 can swallow the task's cancellation.
    driver._connect_timeout = None
    try:
        async with asyncio.timeout(LOGIN_SECONDS):
            await driver.connect()
    except TimeoutError:
        raise errors.OperationalError(2003, f"The login did not end in {LOGIN_SECONDS:g} seconds") from None
    return driver


def _tls(connection: Connection) -> tuple[str, ssl.SSLContext | None]:
    """Read ``ssl`` and ``ssl_mode`` as mysqlclient does, except that a CA is always used if one is given."""
    extra = connection.extra
    try:
        files = extra.get("ssl") or {}
        files = dict(json.loads(files) if isinstance(files, str) else files)
        has_ca = bool(files.get("ca") or files.get("capath"))
        usual = "REQUIRED" if files else "DISABLED" if extra.get("unix_socket") else "PREFERRED"
        mode = str(extra.get("ssl_mode") or usual).upper()
        if mode not in _TLS_MODES or files.keys() - _TLS_KEYS:
            raise ValueError(f"ssl_mode is one of {_TLS_MODES}, and ssl takes {sorted(_TLS_KEYS)}")
        if mode == "DISABLED":
            return mode, None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = mode == "VERIFY_IDENTITY"
        if has_ca:
            context.load_verify_locations(files.get("ca"), files.get("capath"))
        elif mode.startswith("VERIFY"):
            context.load_default_certs()
        else:
            context.verify_mode = ssl.CERT_NONE
        if "cert" in files:
            context.load_cert_chain(files["cert"], files.get("key"))
        if "cipher" in files:
            context.set_ciphers(files["cipher"])
    except (OSError, ValueError, TypeError) as error:
        raise AirsqlError(f"The TLS options of {connection.conn_id!r} cannot be used: {error}.") from error
    return mode, context
