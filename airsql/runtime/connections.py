"""Airflow connections, looked up once for all the tasks on a loop."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from airsql.compat import channel
from airsql.errors import AirsqlError, TransientError
from airsql.model.codec import portable
from airsql.runtime import background, key_gate

# The extras that decide where a connection leads, and as whom. Any other may hold a credential, so no other
# goes into a digest.
_WHERE = re.compile(
    r"(^|_)(host|hostaddr|port|dbname|database|schema|options|service|project|project_?id|dataset|dataset_?id"
    r"|location|region|endpoint|target_session_attrs)$",
    re.IGNORECASE,
)
_WHO = re.compile(r"(^|_)(user|username|role|email|path|file|impersonation_chain|anonymous)$", re.IGNORECASE)
# By the start of a connection's type: the variables that fill in what it leaves out.
_VARIABLES = {
    ("postgres", "gcpcloudsql"): ("PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE", "PGOPTIONS"),
    ("google", "gcpbigquery"): ("GOOGLE_CLOUD_PROJECT",),
}
_USER_INFO = re.compile(r"(?<=//).*@")

_remembered: ContextVar[dict[str, Connection]] = ContextVar("remembered")


@portable("endpoint")
@dataclass(frozen=True)
class Endpoint:
    """Where SQL runs, without any credential.

    :param conn_id: An Airflow connection, or ``None`` for in-memory DuckDB.
    :param options: The task's own options: ``hook_params``, and ``database``, ``project_id``,
        ``location``, ``impersonation_chain``, ``maximum_bytes_billed`` or ``labels``.
    """

    conn_id: str | None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Connection:
    """The content of an Airflow connection. It holds credentials, so it is never encoded or logged."""

    conn_id: str
    conn_type: str
    host: str | None = None
    port: int | None = None
    login: str | None = None
    password: str | None = None
    schema: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def identity(self) -> int:
        """A key for shared resources, which changes when anything but the password does."""
        place = (self.conn_id, self.conn_type, self.host, self.port, self.login, self.schema)
        return hash((place, json.dumps(self.extra, sort_keys=True, default=str)))

    @property
    def address(self) -> list[Any]:
        """The fields that are no secret. The login is the last."""
        host = _USER_INFO.sub("", self.host or "")
        return [self.conn_id, self.conn_type, host, self.port, self.schema, self.login]

    @cached_property
    def digest(self) -> tuple[str, str]:
        """Digests of where the connection leads, and of whom this process logs in as and with what defaults.

        No credential goes into either.
        """
        *place, login = self.address
        names = (n for types, names in _VARIABLES.items() if self.conn_type.startswith(types) for n in names)
        defaults = [f"{name}={value}" for name in names if (value := os.environ.get(name))]
        where, who = (
            [*place, *sorted(_extras(self.extra, _WHERE))],
            [login, *sorted(_extras(self.extra, _WHO)), *defaults],
        )
        return _hashed(where), _hashed(who)


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _extras(extra: Mapping[str, Any], wanted: re.Pattern[str]) -> Iterator[str]:
    """Yield the extras with a wanted name, including those inside JSON such as a service account's key."""
    for name, value in extra.items():
        if isinstance(value, str) and value.lstrip().startswith("{"):
            with suppress(ValueError):
                value = json.loads(value)
        if isinstance(value, Mapping):
            yield from _extras(value, wanted)
        elif wanted.search(name) and value not in (None, ""):
            yield f"{name}={_USER_INFO.sub('', str(value))}"


class _Lookup:
    def __init__(self) -> None:
        self.began = 0.0
        self.task: asyncio.Task[Connection] | None = None

    def is_fresh(self, since: float) -> bool:
        task = self.task
        failed = task is None or (task.done() and (task.cancelled() or task.exception() is not None))
        return not failed and self.began >= since


async def look_up(conn_id: str, *, since: float) -> Connection:
    """Return a connection as it stood at some moment after ``since`` (seconds since the epoch).

    A task passes the time that it started, so it never gets an older connection than a worker would.
    After a refused login, pass the time of the try. Concurrent callers share one look-up.
    """
    since = min(since, time.time())
    async with background.shared(("connection", conn_id), lambda: nullcontext(_Lookup())) as lookup:
        while not lookup.is_fresh(since):
            if lookup.task and not lookup.task.done():
                await asyncio.wait([lookup.task])
            else:
                lookup.began, lookup.task = time.time(), background.spawn(_fetch(conn_id))
        assert lookup.task
        return await asyncio.shield(lookup.task)


@contextmanager
def remembering(found: Mapping[str, Connection] | None = None) -> Iterator[dict[str, Connection]]:
    """Collect the connections that :func:`look_up_now` finds in the block, and ask Airflow once for each."""
    token = _remembered.set(dict(found or {}))
    try:
        yield _remembered.get()
    finally:
        _remembered.reset(token)


def remembered() -> dict[str, Connection]:
    """Return the connections that the enclosing :func:`remembering` block has."""
    return _remembered.get({})


def look_up_now(conn_id: str) -> Connection:
    """Look a connection up on a worker, outside any event loop."""
    known = remembered()
    if conn_id not in known:
        try:
            known[conn_id] = _copy(BaseHook.get_connection(conn_id))
        except AirflowNotFoundException as error:
            raise AirsqlError(_why_missing(conn_id)) from error
    return known[conn_id]


def _why_missing(conn_id: str) -> str:
    if (variable := f"AIRFLOW_CONN_{conn_id.upper()}") in os.environ:
        return (
            f"{variable} cannot be read. It must be a JSON object with a conn_type, whose extra is valid "
            "JSON, or a URI in which special characters are percent-encoded."
        )
    return (
        f"Connection {conn_id!r} is not defined. Check its spelling, add it under Admin > Connections, "
        f"or set {variable}."
    )


async def _fetch(conn_id: str) -> Connection:
    await key_gate.passed()
    try:
        # A worker's loop ends with its job, which cancels this task. A thread finishes its call all the same.
        if channel.belongs_to_a_worker():
            return _copy(await background.in_own_thread(BaseHook.get_connection, conn_id))
        return _copy(await BaseHook.aget_connection(conn_id))
    except AirflowNotFoundException as error:
        # Airflow says the same when its API server or secrets backend is down.
        raise TransientError(
            f"Connection {conn_id!r} was not found by this process. If that lasts, check that it is still "
            "defined there, and that Airflow's API server and secrets backend are up."
        ) from error


def _copy(found: Any) -> Connection:
    try:
        extra = json.loads(found.extra or "{}")
    except ValueError:
        raise AirsqlError(f"The extra field of connection {found.conn_id!r} is not valid JSON.") from None
    return Connection(
        found.conn_id,
        found.conn_type,
        found.host,
        found.port,
        found.login,
        found.password,
        found.schema,
        extra,
    )
