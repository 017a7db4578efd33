"""The extras of Airflow's Google connections."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from airsql.errors import AirsqlError
from airsql.runtime.connections import Connection, Endpoint, look_up_now

_TYPES = ("google_cloud_platform", "gcpbigquery")
_PREFIX = "extra__google_cloud_platform__"


class Extras:
    """A connection's extras, under the task's own options. Empty text means unset, as in Airflow's forms."""

    def __init__(self, connection: Connection, options: Mapping[str, Any] | None = None) -> None:
        if connection.conn_type not in _TYPES:
            raise AirsqlError(
                f"Connection {connection.conn_id!r} has the type {connection.conn_type!r}, "
                f"but this task needs one of the type {' or '.join(_TYPES)}."
            )
        self.conn_id = connection.conn_id
        self._extra = connection.extra
        self._options = options or {}

    def get(self, name: str) -> Any:
        """Return a value, or ``None`` if it is unset."""
        found = (self._options.get(name), self._extra.get(name), self._extra.get(_PREFIX + name))
        return next((value for value in found if value not in (None, "", [], ())), None)

    @property
    def project(self) -> str | None:
        """The project that the task or the connection names."""
        project: str | None = self.get("project_id") or self.get("project")
        return project

    def flag(self, name: str) -> bool:
        """Return a switch, which a connection URI spells as text."""
        text = str(self.get(name) or False).lower()
        if text not in ("true", "1", "false", "0"):
            raise self.error(name, "must be true or false")
        return text in ("true", "1")

    def names(self, name: str) -> tuple[str, ...]:
        """Return a list, which may be spelt with commas."""
        value = self.get(name) or ()
        items = value.split(",") if isinstance(value, str) else value
        return tuple(filter(None, (str(item).strip() for item in items)))

    def document(self, name: str) -> dict[str, Any]:
        """Return an object, which may be spelt as JSON text."""
        return self.parse(name, self.get(name) or {})

    def merged(self, name: str) -> dict[str, Any]:
        """Return the connection's object with the task's laid over it."""
        own = self._extra.get(name) or self._extra.get(_PREFIX + name) or {}
        return self.parse(name, own) | self.document(name)

    def parse(self, name: str, value: object) -> dict[str, Any]:
        """Read a JSON object without ever quoting it, as it may be a key."""
        try:
            document = json.loads(value) if isinstance(value, str | bytes) else value
        except ValueError:
            raise self.error(name, "is not valid JSON") from None
        if not isinstance(document, Mapping):
            raise self.error(name, "must be a JSON object")
        return dict(document)

    def error(self, name: str, problem: str) -> AirsqlError:
        """Make the error for a bad value."""
        return AirsqlError(f"Connection {self.conn_id!r}: {name} {problem}.")


def google_endpoint(conn_id: str, **options: Any) -> Endpoint:
    """Return a connection with the options that are set, once it is known to be a Google connection."""
    Extras(look_up_now(conn_id))
    return Endpoint(conn_id, {name: value for name, value in options.items() if value is not None})


def with_query_options(
    endpoint: Endpoint, legacy_sql: bool | None, key: Mapping[str, Any] | None
) -> Endpoint:
    """Add a task's ``use_legacy_sql`` and ``encryption_configuration`` to its connection's defaults."""
    extras = Extras(look_up_now(str(endpoint.conn_id)), endpoint.options)
    options = dict(endpoint.options)
    if legacy_sql is not None:
        options["use_legacy_sql"] = legacy_sql
    if key:
        defaults = extras.document("api_resource_configs")
        query = {**defaults.get("query", {}), "destinationEncryptionConfiguration": key}
        options["api_resource_configs"] = {**defaults, "query": query}
    return replace(endpoint, options=options)
