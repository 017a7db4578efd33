"""Logging in, with whatever credentials the Airflow connection has by now."""

from __future__ import annotations

import asyncio
import dataclasses
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import anyio

from airsql.backends.postgres.client import driver, errors, iam
from airsql.backends.postgres.client.options import resolve
from airsql.errors import AirsqlError, TransientError
from airsql.runtime import background, key_gate
from airsql.runtime.connections import Connection, look_up

GRACE_SECONDS = 60.0
"""How long a login that used to work may be refused while its new password reaches Airflow."""
TERMINATED = (
    "Postgres, on connection {!r}: an administrator or one of their tools ended the statement with "
    "pg_terminate_backend (SQLSTATE 57P01). It was rolled back, and this try does not send it again."
)
_INQUIRY_SECONDS = 10.0
_SHUTDOWN_SECONDS = 0.2


class Login:
    """Opens sessions for one Airflow connection with one task's options."""

    def __init__(self, connection: Connection, options: Mapping[str, Any]) -> None:
        self.target = resolve(connection, options)
        self._connection = connection
        self._first_login = connection.login
        self._options = options
        self._has_worked = False
        self._token_expires = 0.0
        self._fetching_token: asyncio.Task[None] | None = None
        self._refused_since: float | None = None

    async def open(self) -> driver.Session:
        """Open a session, or raise an airsql error."""
        try:
            session = await self._open_with_newest_password()
        except errors.DRIVER_ERRORS as error:
            translated = errors.translate(error, self._connection.conn_id)
            if self._is_transient(error):
                translated = TransientError(str(translated))
            raise translated from error
        self._has_worked, self._refused_since = True, None
        session.has_new_login = self._connection.login != self._first_login
        return session

    async def refuse_if_terminated(self, session: driver.Session, error: Exception) -> None:
        """Raise a permanent error if a session was lost because someone ended it on purpose.

        The server reports its own shutdown in the same words, so a new session has to tell them apart.
        """
        if not session.was_terminated:
            return
        is_deliberate = False
        with anyio.move_on_after(_INQUIRY_SECONDS), suppress(AirsqlError, *errors.DRIVER_ERRORS):
            # In a shutdown, a pooler may still have a live session for a moment.
            await anyio.sleep(_SHUTDOWN_SECONDS)
            other = await self.open()
            try:
                is_deliberate = other.server_started == session.server_started and not (
                    session.may_repeat and await session.may_repeat(other)
                )
            finally:
                other.terminate()
        if is_deliberate:
            raise AirsqlError(TERMINATED.format(self._connection.conn_id)) from error

    async def _open_with_newest_password(self) -> driver.Session:
        if self.target.uses_iam:
            await self._refresh_token()
        began, tried = time.time(), self.target
        try:
            return await driver.connect(tried)
        except errors.DRIVER_ERRORS as error:
            if not errors.is_refused_login(error):
                raise
            if self.target.uses_iam:
                self._token_expires = 0.0
                raise
            await self._renew(began)
            if self.target == tried:
                raise
        return await driver.connect(self.target)

    async def _refresh_token(self) -> None:
        await key_gate.passed()
        if time.monotonic() < self._token_expires:
            return
        # The fetch outlives its callers, so a token server that hangs holds only one thread.
        if self._fetching_token is None or self._fetching_token.done():
            self._fetching_token = background.spawn(self._fetch_token())
        await asyncio.shield(self._fetching_token)

    async def _fetch_token(self) -> None:
        try:
            current = await background.in_own_thread(iam.with_token, self._connection)
        except AirsqlError as error:
            if not self._has_worked:
                raise
            raise TransientError(str(error)) from error
        self.target = resolve(current, self._options)
        self._token_expires = time.monotonic() + iam.TOKEN_SECONDS

    async def _renew(self, since: float) -> None:
        old = self._connection
        new = await look_up(old.conn_id, since=since)
        # Work that began on one database must not move to another.
        if (new.host, new.port, new.schema) == (old.host, old.port, old.schema):
            self._connection = dataclasses.replace(old, login=new.login, password=new.password)
            self.target = resolve(self._connection, self._options)

    def _is_transient(self, error: BaseException) -> bool:
        if not self._has_worked:
            return False
        if errors.is_refused_login(error):
            self._refused_since = self._refused_since or time.monotonic()
            return time.monotonic() - self._refused_since < GRACE_SECONDS
        # A container's name stops resolving while it restarts.
        return isinstance(error, socket.gaierror)
