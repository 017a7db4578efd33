"""The steps of one write, and where Postgres differs from the write modes' standard SQL."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import asyncpg

from airsql import settings
from airsql.backends.postgres import composites, conversions, temporary
from airsql.backends.postgres.client import errors
from airsql.backends.postgres.client.describing import names_and_types
from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.execution.guarding import Mark
from airsql.backends.postgres.execution.queues import Queueing
from airsql.backends.postgres.execution.workspace import Workspace, fitted
from airsql.backends.postgres.write import (
    altering,
    catalog,
    creating,
    furnishing,
    locks,
    merging,
    rebuilding,
    replacing,
    rewriting,
    sequences,
)
from airsql.backends.postgres.write.recording import Recording, Statements, needs_its_client
from airsql.errors import AirsqlError
from airsql.model.statements import Column, Outcome, Result
from airsql.model.write import Write
from airsql.write.merging import Merge
from airsql.write.plan import Field, Plan
from airsql.write.writer import Conversion, Facts, Writer

if TYPE_CHECKING:
    from airsql.backends.postgres.database import Postgres

_CHANGES = ("INSERT", "UPDATE", "DELETE", "MERGE")
_RETURNING = re.compile("RETURNING", re.IGNORECASE)
# A comparison of whole tables is slower in code that is compiled, but not optimised, than in none.
_ONLY_OPTIMISED_JIT = """
SELECT pg_catalog.set_config('jit_above_cost', optimised, true)
FROM pg_catalog.current_setting('jit_optimize_above_cost') optimised
WHERE pg_catalog.current_setting('jit_above_cost')::float8 BETWEEN 0 AND optimised::float8
"""
# schema_fields may be written for BigQuery.
_TYPE_ALIASES = {
    "STRING": "text",
    "INT64": "bigint",
    "FLOAT64": "double precision",
    "BIGNUMERIC": "numeric",
    "BYTES": "bytea",
    "DATETIME": "timestamp",
}


class PostgresWriter(Writer):
    """A write inside an open READ COMMITTED transaction.

    :param queueing: Where it waits for its turn and its place. A dry run takes neither.
    :param restarts: Why earlier transactions of this write were given up.
    """

    relation: catalog.PgRelation
    table_options = ("indexes", "grants", "description")

    def __init__(
        self,
        database: Postgres,
        write: Write,
        statements: Statements,
        workspace: Workspace,
        queueing: Queueing | None = None,
        restarts: Collection[locks.Reason] = (),
    ) -> None:
        super().__init__(database, write)
        self.statements = statements
        self.session = pg = statements.session
        """For what no statement of the write changes, such as the catalog's view of the table before it."""
        self.strips_nul = bool(database.options.get("strip_nul"))
        self.has_merge: bool = pg.get_server_version().major >= 15
        self.workspace = workspace
        self._connection = database.connection
        self.another_session = database.session
        self.lock = locks.WriteLock(pg, None if statements.failure else queueing)
        self.restarts = restarts
        self.guarded_commit: Callable[[str, Mark], Awaitable[None]] | None = None
        """Sends the COMMIT, if the write has rewritten its table."""
        self._stages: list[str] = []
        self.composites: composites.Members = {}
        self._old_types: dict[str, str] = {}
        self._operator_schemas: dict[str, str] = {}
        self._sequences: list[sequences.ColumnSequence] = []

    @property
    def pg(self) -> Session:
        """The session, once every statement so far has run in it."""
        return needs_its_client() if self.statements.has_begun else self.session

    async def run(self, sql: str) -> Outcome:
        existing = await self.find()
        plan = await self.plan(columns := await self.describe(sql), existing)
        if statement := self._data_modifying(sql):
            # Postgres runs it only at the top level of a statement.
            await self.lock.make_exclusive()
            table = self.blank(columns) if self.write.dry_run else await self.stage(statement)
            sql = f"SELECT * FROM {table} AS airsql_rows"
        elif self.relation.name.lower() in sql.lower() and await self._reads_under_shared_lock():
            await self.lock.make_exclusive()
        return await self.apply(plan, sql)

    def _data_modifying(self, sql: str) -> str | None:
        """Return the SQL in a form that CREATE TABLE AS takes, if it changes rows as well as giving some."""
        words = self.dialect.words(sql) if _RETURNING.search(sql) else [""]
        if words[0] in _CHANGES:
            return f"WITH airsql_changed AS ({sql}\n) TABLE airsql_changed"
        is_in_with = words[0] == "WITH" and any(a in "()" and b in _CHANGES for a, b in pairwise(words))
        return sql if is_in_with else None

    async def find(self) -> list[Field] | None:
        await self.locate()
        if not self.write.dry_run:
            if (
                self.mode.removes_rows
                and "needs a vacuum" not in self.restarts
                and not self.statements.failure
            ):
                await replacing.vacuum_if_bloated(self)
            shared = (
                locks.is_plain_append(self.mode, self.relation) and "reads its table" not in self.restarts
            )
            await self.lock.take(self.relation, shared=shared)
            if not shared:
                await self.locate()
        await catalog.refuse_unsuitable(self.pg, self.relation, self.mode)
        existing = await catalog.fields(self.pg, self.relation)
        self._old_types = {column.name: column.type for column in existing or ()}
        return existing

    async def locate(self) -> None:
        """Look the table up, or look again after it may have changed."""
        self.relation = await catalog.locate(self.pg, self.write.table)
        self.target = self.relation.quoted

    async def reads_its_table(self) -> bool:
        """Tell whether the write's query has read the table so far."""
        return await self.exists(locks.reads_of(self.relation))

    async def _reads_under_shared_lock(self) -> bool:
        return self.lock.is_shared and await self.reads_its_table()

    async def plan(
        self, source: Sequence[Column], existing: Sequence[Field] | None, *, is_loading: bool = False
    ) -> Plan:
        plan = await super().plan(source, existing)
        # Postgres reads all loaded rows from text, and may do so for a query's column of another type.
        from_text = [c.type for c in plan.written if is_loading or c.type != plan.sources[c.name].type]
        self.composites = await composites.members(self.session, from_text)
        if self.mode.removes_rows or self.mode.updates_rows:
            self._operator_schemas = await catalog.operator_schemas(self.pg, plan.columns)
        return plan

    def rewritten(self, plan: Plan) -> list[str]:
        """Return the names of the columns whose change of type makes Postgres rewrite the table."""
        return [c.name for c in plan.retyped if not altering.only_widens(self._old_types[c.name], c.type)]

    @property
    def may_run_code(self) -> bool:
        return bool(self.relation.runs_code or self.relation.has_children)

    @property
    def may_truncate(self) -> bool:
        """Whether the user accepts that a transaction with an older snapshot may see the table as empty."""
        way = settings.EMPTY_TABLES_WITH.get(self._connection.extra)
        if way.lower() not in ("delete", "truncate"):
            raise AirsqlError(f"The setting empty_tables_with must be 'delete' or 'truncate', not {way!r}.")
        return way.lower() == "truncate"

    async def describe(self, sql: str) -> list[Column]:
        with errors.translating(self._connection.conn_id, sql):
            return await names_and_types(self.pg, sql)

    async def execute(self, sql: str) -> int | None:
        return await self.statements.execute(sql)

    async def fetch(self, sql: str) -> Result:
        return await self.statements.fetch(sql)

    async def fetch_check(self, sql: str) -> Result:
        return await self.statements.check(sql)

    async def exists(self, sql: str) -> bool:
        """Tell whether a query has any row. It should have none unless the write must fail or restart."""
        return await self.statements.exists(sql)

    async def publish(self, plan: Plan, rows: str) -> Facts:
        await self.find_sequences(plan)
        rows = await creating.add_partitions(self, plan, rows)
        if plan.reshapes:
            # The query runs first, so that it sees the old shape and keeps no reader waiting.
            rows = await self.settled(rows)
            await altering.refuse_breaking(self, plan)
            await rewriting.wait_for_snapshots(self, plan)
            await altering.lock_table(self)
        async with rebuilding.around_retyping(self, plan):
            facts = await self.change(plan, rows)
        # A function may read the table, which shows only once it has run.
        if await self._reads_under_shared_lock():
            raise locks.RestartError("reads its table")
        return await self.finish(plan, facts)

    async def find_sequences(self, plan: Plan) -> None:
        """Note the sequences that :meth:`finish` must advance."""
        self._sequences = await sequences.find(self.session, self.relation, plan)
        if not all(sequence.may_advance for sequence in self._sequences):
            await self.lock.make_exclusive()

    async def finish(self, plan: Plan, facts: Facts) -> Facts:
        """Check the changed table, and tidy up."""
        await self.check(self.target)
        await furnishing.furnish(self)
        for sequence in self._sequences:
            await sequence.advance(self)
        if plan.exists and self.mode.removes_rows:
            await replacing.analyse(self, facts["row_count"])
        if self.write.table.temporary:
            await self.statements.execute(
                temporary.expiry(self.target, self._connection.extra), is_quick=True
            )
        if self._stages:
            await self.execute(f"DROP TABLE IF EXISTS {', '.join(self._stages)}")
        self.guarded_commit = rewriting.committing(self, plan)
        return facts

    async def stage(self, rows: str) -> str:
        kind, table = await self.staging_table()
        if self.mode.merges_only_changes:
            await self.statements.execute(_ONLY_OPTIMISED_JIT, is_quick=True)
        await self.execute(f"CREATE {kind} TABLE {table} AS {rows}")
        return table

    async def staging_table(self) -> tuple[str, str]:
        """Return the kind and name for a new table that lasts until :meth:`finish`."""
        kind, schema = "TEMPORARY", "pg_temp"
        if not self.relation.may_use_temp:
            await temporary.require_workspace(self.session, self.workspace, self._connection.conn_id)
            kind, schema = "UNLOGGED", self.quote(self.workspace.schema)
        self._stages.append(
            f"{schema}.{self.quote(fitted(f'airsql_{len(self._stages)}_{self.attempt.scratch}'))}"
        )
        return kind, self._stages[-1]

    async def create(self, plan: Plan, rows: str) -> int | None:
        if not (self.write.table.partition_by or any(column.required for column in plan.columns)):
            return await creating.create_table(self, plan, rows)
        if self.write.table.partition_by:
            rows = await self.settled(rows)
        await creating.create_table(self, plan)
        return await self.insert(plan, await creating.add_partitions(self, plan, rows))

    async def index(self, keys: Sequence[Field]) -> None:
        await creating.create_index(self, keys)

    async def swap(self, plan: Plan, rows: str) -> int | None:
        return await replacing.replace_rows(self, plan, rows)

    async def clear(self, plan: Plan) -> None:
        if self.where or not self.may_truncate:
            return await self.delete(plan)
        locked = await replacing.lock_for_truncate(self)
        await self.statements.when(locked, partial(self.execute, f"TRUNCATE {self.target}"))
        await self.statements.when(f"NOT {locked}", partial(self.delete, plan))

    async def delete(self, plan: Plan) -> None:
        """Empty the table or its slice with DELETE."""
        await super().clear(plan)

    async def prepare_merge(self, plan: Plan, rows: str) -> Merge:
        if not (merge := await merging.without_staging(self, plan, rows)):
            return await self.stage_merge(plan, rows)
        await self._analyse_stage(plan)
        return merge

    async def stage_merge(self, plan: Plan, rows: str) -> Merge:
        """Stage a merge's rows, and search them for repeated and NULL keys."""
        if isinstance(self.statements, Recording):
            self.is_staged &= plan.latest_by is None
            merge = await merging.prepare_unseen(self, Merge(self, plan, await self.settled(rows)))
        else:
            merge = await super().prepare_merge(plan, rows)
        await self._analyse_stage(plan)
        return merge

    async def _analyse_stage(self, plan: Plan) -> None:
        """Without statistics for the staged keys, the planner may read all of a large target for them."""
        if self.is_staged:
            names = [key.name for key in plan.keys] + [column.name for column in plan.carried]
            await self.execute(f"ANALYZE {self._stages[-1]} ({', '.join(map(self.quote, names))})")

    async def proves_keys_distinct(self, merge: Merge) -> bool:
        proof = None if self.statements.has_begun else merging.distinct_keys(self, merge)
        return bool(proof and (await self.fetch(proof)).rows[0][0])

    async def merge(self, merge: Merge) -> Facts:
        if not self.mode.merges_only_changes:
            return await merging.run(self, merge)
        # Nearly every row that matches is updated, so its page is fetched whichever way it is found.
        before = self.dialect.string(await self.session.fetchval("SHOW random_page_cost"))
        await self.statements.execute("SET LOCAL random_page_cost = 1.1", is_quick=True)
        facts = await merging.run(self, merge)
        await self.statements.execute(f"SET LOCAL random_page_cost = {before}", is_quick=True)
        return facts

    async def reshape(self, plan: Plan) -> None:
        if plan.reshapes:
            await altering.alter(self, plan, is_cleared=self.mode.follows_source)

    async def declare(self, spec: dict[str, Any]) -> Field:
        type_ = _TYPE_ALIASES.get(str(spec["type"]).upper(), spec["type"])
        return await super().declare(
            {**spec, "type": f"{type_}[]" if spec.get("mode") == "REPEATED" else type_}
        )

    async def estimate(self, rows: str) -> Facts:
        plan = await self.query_plan(rows)
        return {"estimated_rows": plan["Plan Rows"], "estimated_cost": plan["Total Cost"]}

    async def query_plan(self, rows: str) -> Any:
        """Return the top step of a query's plan, as EXPLAIN gives it in JSON."""
        sql = f"EXPLAIN (FORMAT JSON) {rows}"
        with errors.translating(self._connection.conn_id, sql):
            return json.loads(await self.pg.fetchval(sql))[0]["Plan"]

    def convert(self, value: str, source: str, target: str) -> Conversion:
        conversion = conversions.convert(value, source, target)
        if conversions.is_text(source.removesuffix("[]")) and composites.is_composite(
            target, self.composites
        ):
            text = f"CAST({value} AS text)"
            return Conversion(conversion.value, composites.is_exact(text, target, self.composites))
        return conversion

    def blames_a_value(self, error: Exception) -> bool:
        return isinstance(error.__cause__, asyncpg.DataError | asyncpg.CannotCoerceError)

    def error(self, text: str) -> str:
        return f"CAST({text} AS boolean)"

    def compare(self, left: str, operator: str, right: str, type_: str) -> str:
        schema = self._operator_schemas.get(type_)
        return super().compare(left, f"OPERATOR({schema}.{operator})" if schema else operator, right, type_)

    def same_key(self, old: str, new: str, type_: str) -> str:
        # Arrays take NULL elements to be equal, and can be hashed.
        return f"ARRAY[CAST({old} AS {type_})] = ARRAY[{new}] AND ({old} IS NULL) = ({new} IS NULL)"

    def differs(self, old: str, new: str, type_: str) -> str:
        return conversions.differs(old, new, type_)

    def insert_list(self, plan: Plan) -> str:
        return f"{super().insert_list(plan)} OVERRIDING SYSTEM VALUE"
