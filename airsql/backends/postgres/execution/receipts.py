"""Receipts: the rows, committed with each write, that say it has happened.

The table also holds reports. A report tells one try how a program ended that wrote nothing, or that failed.
"""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import asyncpg

from airsql.backends.postgres import DIALECT
from airsql.backends.postgres.execution.program import quoted, run_generated
from airsql.backends.postgres.execution.records import IF_SMALL, Record, decode
from airsql.backends.postgres.execution.workspace import Workspace, fitted, switch_role
from airsql.errors import AirsqlError, TransientError
from airsql.model import codec
from airsql.model.statements import Outcome
from airsql.runtime.attempt import Checkpoint

_DEFINITION = """
CREATE TABLE {table} (
    operation text PRIMARY KEY,
    outcome text NOT NULL,
    dag_id text NOT NULL,
    task_id text NOT NULL,
    run_id text NOT NULL,
    written_at timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp()
);
CREATE INDEX ON {table} (written_at);
COMMENT ON TABLE {table} IS 'airsql receipts, format 1'
"""
_STATE = """
SELECT pg_catalog.pg_get_userbyid(c.relowner),
   NOT pg_catalog.current_setting('transaction_read_only')::boolean AND coalesce(
       pg_catalog.has_table_privilege(c.oid, 'INSERT'),
       pg_catalog.has_schema_privilege(n.oid, 'CREATE') AND pg_catalog.has_schema_privilege(n.oid, 'USAGE'),
       pg_catalog.has_database_privilege(pg_catalog.current_database(), 'CREATE'))
FROM (SELECT) one LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = $1
LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = $2
"""
# If another role has made a table of that name meanwhile, this fails.
_CREATE = """
SELECT {definition} WHERE NOT EXISTS (
    SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = {schema} AND c.relname = {name}
      AND pg_catalog.pg_get_userbyid(c.relowner) = current_user)
"""
# Default privileges may have shared it.
_REVOKE = """
SELECT DISTINCT 'REVOKE ALL ON ' || {table} || ' FROM '
    || CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::pg_catalog.regrole::text END
FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
WHERE c.oid = {table}::text::pg_catalog.regclass AND a.grantee <> c.relowner
"""
# The first name must be new, unless it is a report's. Any other is that of an operation that was replaced.
_INSERT = """
WITH others AS (
    INSERT INTO {table} SELECT pg_catalog.unnest(($1::text[])[2:]), $2, {task} ON CONFLICT DO NOTHING
), earlier AS (
    UPDATE {table} SET outcome = $2, written_at = DEFAULT WHERE operation = ($1)[1] AND operation = {report}
    RETURNING 1
) INSERT INTO {table} SELECT ($1)[1], $2, {task} WHERE NOT EXISTS (TABLE earlier)
"""
_FIND = """
SELECT {outcome}, (extract(epoch FROM written_at) * 1e6)::int8
FROM {table} WHERE operation IN ($2, $3) ORDER BY operation = $2 DESC LIMIT 1
"""
_PRUNE = """
SET LOCAL ROLE {role};
DELETE FROM {table} WHERE operation = ANY (ARRAY(
    SELECT operation FROM {table} WHERE written_at < pg_catalog.now() - interval '1 day' * {days}
    ORDER BY written_at LIMIT 100 FOR UPDATE SKIP LOCKED
))
"""


@dataclass(frozen=True)
class Receipt:
    """A record, and when it was written."""

    record: Record
    written_at: dt.datetime


class Receipts:
    """One role's receipt table, on a connection that is inside a transaction. No other role may touch it.

    :param moved: Further tables to look in, where earlier runs may have kept their receipts, each with the
        role that reads it.
    """

    def __init__(
        self,
        pg: asyncpg.Connection,
        workspace: Workspace,
        conn_id: str,
        moved: Mapping[str, str] | None = None,
    ) -> None:
        self._moved = moved or {}
        self._found_in: dict[str, str] = {}
        self._pg = pg
        self._workspace = workspace
        self._conn_id = conn_id
        self._name = fitted(f"airsql_receipts_{workspace.role}")
        self._table = f"{DIALECT.identifier(workspace.schema)}.{DIALECT.identifier(self._name)}"
        self._is_there = False
        self.is_writable = False
        """Whether the role may write to the table, or make it. It is known after :meth:`find`."""

    async def find(self, operation: str, report: str = "", largest: float = math.inf) -> Receipt | None:
        """Return the operation's receipt or, failing that, the report of that name.

        :raises ResultTooLargeError: If it takes more than ``largest`` bytes.
        """
        for table in [self._table] * await self._exists() + [*self._moved]:
            query = _FIND.format(outcome=IF_SMALL, table=table)
            async with self._using(table):
                row = await self._pg.fetchrow(query, largest, operation, report)
            if row:
                self._found_in[operation] = table
                return Receipt(await decode(row[0]), dt.datetime.fromtimestamp(row[1] / 1e6, dt.UTC))
        return None

    async def add(self, operation: str, outcome: Outcome, checkpoint: Checkpoint, *replaced: str) -> None:
        """Record the operation and those that it replaces, making the table on first use."""
        with self.explaining():
            if not await self._exists():
                for query in self.creation():
                    await run_generated(self._pg, query)
            await self._pg.execute(self.insertion(checkpoint), [operation, *replaced], codec.dumps(outcome))

    def creation(self) -> list[str]:
        """Return the queries for the statements that make the table, unless it is known to be there."""
        schema, name, table = map(quoted, (self._workspace.schema, self._name, self._table))
        create = _CREATE.format(
            definition=quoted(_DEFINITION.format(table=self._table)), schema=schema, name=name
        )
        return [] if self._is_there else [*self._workspace.creation(), create, _REVOKE.format(table=table)]

    def insertion(self, checkpoint: Checkpoint, report: str = "") -> str:
        """Return the statement that stores the text ``$2`` under the names in ``$1``."""
        task = ", ".join(map(quoted, (checkpoint.dag_id, checkpoint.task_id, checkpoint.run_id)))
        return _INSERT.format(table=self._table, task=task, report=quoted(report))

    async def remove(self, operation: str) -> None:
        """Withdraw a receipt that is known to be there."""
        async with self._using(self._found_in.get(operation, self._table)):
            await self._pg.execute(self.removal(operation))

    def removal(self, operation: str) -> str:
        """Return the statement that withdraws a receipt."""
        table = self._found_in.get(operation, self._table)
        return f"DELETE FROM {table} WHERE operation = {quoted(operation)}"

    async def prune(self, days: float) -> None:
        """Remove some old receipts, after the commit. Each write adds one and removes up to a hundred."""
        with suppress(asyncpg.PostgresError):
            role = DIALECT.identifier(self._workspace.role)
            await self._pg.execute(_PRUNE.format(role=role, table=self._table, days=days))

    @asynccontextmanager
    async def _using(self, table: str) -> AsyncIterator[None]:
        """Take the role that reads a table, for the block."""
        own = self._workspace.role
        with self.explaining():
            await switch_role(self._pg, own, reader := self._moved.get(table, own))
            yield
            await switch_role(self._pg, reader, own)

    async def _exists(self) -> bool:
        owner, self.is_writable = await self._pg.fetchrow(_STATE, self._workspace.schema, self._name)
        if owner not in (None, self._workspace.role):
            raise AirsqlError(
                f"The receipt table {self._table} of connection {self._conn_id!r} belongs to {owner!r}, who "
                f"could forge its rows. Drop it, or have an administrator run: ALTER TABLE {self._table} "
                f"OWNER TO {DIALECT.identifier(self._workspace.role)};"
            )
        self._is_there = owner is not None
        return self._is_there

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Say what the errors from reading or writing the table mean."""
        try:
            yield
        except asyncpg.InsufficientPrivilegeError as error:
            refusal = self._workspace.refusal(self._conn_id, f"its receipts in {self._table} ({error})")
            raise AirsqlError(f"Nothing was written, because connection {refusal}") from error
        except (
            asyncpg.UniqueViolationError,
            asyncpg.DuplicateTableError,
            asyncpg.DuplicateSchemaError,
        ) as error:
            # Only a snapshot older than the other transaction's commit gets this far.
            raise TransientError(f"Another task wrote the receipts of {self._conn_id!r} first.") from error
