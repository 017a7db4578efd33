"""Which credentials a connection names, and the token that its tasks share.

``minting.py`` fetches each token in a thread, because google-auth reads files, signs and waits.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from airsql import lazy
from airsql.backends.google.extras import Extras
from airsql.errors import AirsqlError, TransientError
from airsql.runtime import background
from airsql.runtime.connections import Connection, look_up

SOURCES = ("key_path", "keyfile_dict", "credential_config_file", "key_secret_name")
# Each of these extras has no effect without the others that it lists.
_COMPANIONS = {
    "key_secret_project_id": ("key_secret_name",),
    "idp_issuer_url": ("credential_config_file", "client_id", "client_secret"),
    "client_id": ("idp_issuer_url",),
    "client_secret": ("idp_issuer_url",),
    "idp_extra_params": ("idp_issuer_url",),
}


@dataclass(frozen=True)
class AccessToken:
    """An access token, how many seconds it lasts, and the projects that its credentials name."""

    token: str = field(repr=False)
    seconds: float
    project: str | None
    quota_project: str | None


class Credentials:
    """A task's Google credentials. The constructor validates the connection, and reads no file.

    :ivar source: The extra that gives them, or ``None`` for the default credentials.
    """

    def __init__(self, connection: Connection, options: Mapping[str, Any]) -> None:
        self.extras = extras = Extras(connection)
        if Extras(connection, options).get("delegate_to"):
            raise extras.error("delegate_to", "is not supported. Use impersonation_chain")
        for name in (*SOURCES, *_COMPANIONS):
            if options.get(name):
                raise extras.error(name, "belongs in the connection's extras, not in the task's options")
        for name, others in _COMPANIONS.items():
            if extras.get(name) and (missing := [other for other in others if not extras.get(other)]):
                raise extras.error(name, f"needs {' and '.join(missing)}")
        self.anonymous = extras.flag("is_anonymous")
        self.chain = Extras(connection, options).names("impersonation_chain")
        given = [name for name in SOURCES if extras.get(name) is not None]
        if self.anonymous and (given or self.chain):
            raise extras.error("is_anonymous", f"cannot go with {(given or ['impersonation_chain'])[0]}")
        if len(given) > 1:
            raise extras.error(" and ".join(given), "exclude each other. Keep one")
        self.source = given[0] if given else None

    def error(self, problem: str) -> AirsqlError:
        """Make the error for credentials that cannot be used."""
        return self.extras.error(self.source or "the default credential", problem)


class TokenCache:
    """Keeps a token fresh. It is fetched by a task of its own, which no waiter's cancellation reaches."""

    def __init__(self, connection: Connection, options: Mapping[str, Any]) -> None:
        self._connection = connection
        self._options = options
        self._token: AccessToken | None = None
        self._good_until = 0.0
        self._minting: asyncio.Task[AccessToken] | None = None

    async def get(self) -> AccessToken:
        """Return a token that has time left."""
        if self._token and time.time() < self._good_until:
            return self._token
        if self._minting is None or self._minting.done():
            self._minting = background.spawn(self._renew())
        return await asyncio.shield(self._minting)

    def refused(self, token: str) -> None:
        """Forget a token that Google did not take, unless it has been replaced already."""
        if self._token and self._token.token == token:
            self._token = None

    async def _renew(self) -> AccessToken:
        began = time.time()
        try:
            token = await self._mint()
        except TransientError:
            raise
        except AirsqlError:
            # The key may have been rotated since this task looked its connection up.
            current = await look_up(self._connection.conn_id, since=began)
            if current.extra == self._connection.extra or Credentials(current, self._options).anonymous:
                raise
            self._connection = current
            token = await self._mint()
        self._token, self._good_until = token, began + token.seconds * 0.9
        return token

    async def _mint(self) -> AccessToken:
        mint: Callable[[Credentials], AccessToken] = await lazy.load("airsql.backends.google.minting:mint")
        return await background.in_own_thread(mint, Credentials(self._connection, self._options))
