"""The schema in which a role keeps its receipts and temporary tables."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import asyncpg

from airsql import settings
from airsql.backends.postgres import DIALECT
from airsql.backends.postgres.client.naming import lock_id
from airsql.backends.postgres.dialect import MAX_NAME_BYTES
from airsql.backends.postgres.execution.program import quoted, run_generated


def fitted(name: str) -> str:
    """Shorten a name that airsql made up to Postgres's limit, keeping it distinct."""
    raw = name.encode()
    if len(raw) <= MAX_NAME_BYTES:
        return name
    return f"{raw[: MAX_NAME_BYTES - 9].decode(errors='ignore')}_{hashlib.sha256(raw).hexdigest()[:8]}"


async def switch_role(pg: asyncpg.Connection, current: str, wanted: str) -> None:
    """Take another role until the transaction ends."""
    if current != wanted:
        await pg.execute(f"SET LOCAL ROLE {DIALECT.identifier(wanted)}")


@dataclass(frozen=True)
class Workspace:
    """A role's work schema."""

    role: str
    schema: str

    @classmethod
    def of(cls, role: str, extra: Mapping[str, Any]) -> Workspace:
        """Return the workspace that the settings give to a role."""
        return cls(role, fitted(settings.WORK_SCHEMA.get(extra).replace("{role}", role)))

    async def create(self, pg: asyncpg.Connection) -> None:
        """Make the schema if it is missing. Other makers of it wait until this transaction ends."""
        for query in self.creation():
            await run_generated(pg, query)

    def creation(self) -> list[str]:
        """Return the queries for the statements that :meth:`create` runs."""
        # IF NOT EXISTS would ask for the right to create even where there is nothing to do.
        create = quoted(f"CREATE SCHEMA {DIALECT.identifier(self.schema)}")
        return [
            f"SELECT 'SELECT' FROM pg_catalog.pg_advisory_xact_lock({lock_id(f'schema {self.schema}')})",
            f"SELECT {create} WHERE NOT EXISTS ({self._search})",
        ]

    async def exists(self, pg: asyncpg.Connection) -> bool:
        """Tell whether the schema is there."""
        return bool(await pg.fetchval(self._search))

    @property
    def _search(self) -> str:
        # The cache behind to_regnamespace() may be older than a wait for the advisory lock.
        return f"SELECT TRUE FROM pg_catalog.pg_namespace WHERE nspname = {quoted(self.schema)}"

    def refusal(self, conn_id: str, what: str) -> str:
        """Say that the role may not keep something in this schema, and how to allow it."""
        schema, role = DIALECT.identifier(self.schema), DIALECT.identifier(self.role)
        return (
            f"{conn_id!r} may not keep {what}. Name a schema that it may create tables in with the extra "
            f"airsql_work_schema, or have an administrator run: CREATE SCHEMA IF NOT EXISTS {schema}; "
            f"GRANT USAGE, CREATE ON SCHEMA {schema} TO {role};"
        )
