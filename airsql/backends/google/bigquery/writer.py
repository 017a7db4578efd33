"""How BigQuery differs from the write modes' standard SQL: checks come first, then one job publishes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airsql import settings
from airsql.backends.google.bigquery import (
    conversions,
    definitions,
    merges,
    partitions,
    reshaping,
    tables,
    views,
)
from airsql.backends.google.bigquery import rows as wire
from airsql.backends.google.bigquery.api import Resource, schema_fields, statistics
from airsql.backends.google.bigquery.dependents import Dependents
from airsql.backends.google.bigquery.errors import JobFailedError
from airsql.backends.google.bigquery.locks import TurnLostError
from airsql.backends.google.bigquery.results import ResultReader
from airsql.backends.google.bigquery.write_jobs import CREATING, WRITING, WriteJobs
from airsql.errors import AirsqlError
from airsql.model.statements import Column, Outcome, Query, Result
from airsql.model.write import OVERTAKEN, Write
from airsql.write.merging import Merge
from airsql.write.plan import Field, Plan
from airsql.write.selecting import whole_rows, within_condition
from airsql.write.writer import Conversion, Facts, Writer

if TYPE_CHECKING:
    from airsql.backends.google.bigquery.database import BigQuery


class BigQueryWriter(Writer):
    """One run of a write's step.

    :param copyable: The reference of a staging table that holds the rows in the target's own shape.
    """

    table_options = ("description",)

    def __init__(
        self,
        bq: BigQuery,
        write: Write,
        query: Query,
        location: str | None = None,
        *,
        is_staged: bool = False,
        copyable: Resource | None = None,
    ) -> None:
        table, self._partition = partitions.undecorated(write.table)
        super().__init__(bq, replace(write, table=table))
        self.is_staged = self._came_staged = is_staged
        self._bq = bq
        self._query = query
        self._copyable = None if self._partition else copyable
        self._jobs = WriteJobs(bq, self.mode, query, location)
        self._statements: list[str] = []
        self._given = self.write
        self._alias = ""
        self._rows_read: tuple[str, int] | None = None

    async def once(self) -> Outcome:
        """Write the query's rows, unless a run of this step has."""
        outcome = None
        while outcome is None:
            self.is_staged, self._rows_read = self._came_staged, None
            with suppress(TurnLostError), closing(self._jobs):
                outcome = await self._write_once()
        if not self.write.dry_run:
            await views.describe(self._bq, self.write.table)
        return outcome

    async def _write_once(self) -> Outcome:
        if done := await self._jobs.look():
            return Outcome(facts=done)
        try:
            return await self.run(self._query.sql)
        except AirsqlError:
            # Another run of the step may have finished, and removed the staging table, meanwhile.
            was_missing = self._jobs.target is None
            if done := await self._jobs.look():
                return Outcome(facts=done)
            if not (was_missing and self._jobs.target) or self.write.table.temporary:
                raise
        self.is_staged = self._came_staged
        return await self.run(self._query.sql)

    async def define_view(self, sql: str) -> Facts:
        existing = self._jobs.target
        self.require_view(existing.get("type", "TABLE").replace("_", " ") if existing else None)
        columns = await self.describe(sql)
        old = wire.columns(schema_fields(existing or {}))
        if existing and self.mode.view_kind == "VIEW" and old != columns[: len(old)]:
            await Dependents(self._bq, existing, self.blank).refuse_breaking(columns)
        if self.write.dry_run:
            return await self.estimate(sql)
        await self.check(f"({sql})")
        await self._jobs.ensure_dataset()
        await views.define(self._bq, self.write.table, str(self.mode.view_kind), sql, existing)
        return {}

    async def find(self) -> list[Field] | None:
        resource = self._jobs.target
        if self._partition:
            self.write = self.mode.write = partitions.narrowed(self._given, resource, self._partition)
        if resource is None or (self.write.table.temporary and self.mode.follows_source):
            return None
        if (kind := resource.get("type", "TABLE")) != "TABLE":
            raise AirsqlError(
                f"{self.write.table} exists, but is a {kind}, not a table. Choose another name."
            )
        return list(map(tables.field_of, schema_fields(resource)))

    async def describe(self, sql: str) -> list[Column]:
        return wire.columns(schema_fields(statistics(await self._jobs.dry_run(sql), "query")))

    async def plan(self, source: Sequence[Column], existing: Sequence[Field] | None) -> Plan:
        for position, column in enumerate(source, 1):
            if re.fullmatch(r"f\d+_", column.name) and column.name not in self._query.sql:
                raise AirsqlError(
                    f"Column {position} of the rows for {self.write.table} has no name. Add AS."
                )
        plan = await super().plan(source, existing)
        # No query gives a NUMERIC(10, 2), so a NUMERIC is no reason to give that up.
        for old in existing if existing and self.mode.follows_source else ():
            if replace(old, type=conversions.plain(old.type)) in plan.retyped:
                plan.keep_type(old)
        if self.write.dry_run:
            await self._refuse_losses(plan)
        return plan

    async def apply(self, plan: Plan, sql: str) -> Outcome:
        self._alias = self.alias(plan)
        if self.dialect.words(sql)[:2] == ["WITH", "RECURSIVE"]:
            # It cannot stand in parentheses.
            blank = self.blank(await self.describe(sql))
            sql = f"SELECT * FROM {blank if self.write.dry_run else await self.stage(sql)}"
        return await super().apply(plan, sql)

    async def execute(self, sql: str) -> None:
        """Add a statement to the publishing job."""
        self._statements.append(sql)

    async def fetch(self, sql: str) -> Result:
        job = await self._jobs.prepare(sql, gives_rows=True)
        async with self._bq.api() as api:
            return await ResultReader(api, settings.MAX_XCOM_BYTES.get(self._bq.connection.extra)).result(job)

    async def stage(self, rows: str) -> str:
        if self.mode.removes_rows and self._jobs.reads_target and self._query.sql in rows:
            table = f"{self.readable} AS {self._alias}"
            counting = f"SELECT COUNT(*) AS n FROM {table} WHERE {self.where or 'TRUE'}"
            self._rows_read = counting, (await self.fetch(counting)).rows[0][0]
        return await self._jobs.stage(rows)

    async def prepare_merge(self, plan: Plan, rows: str) -> Merge:
        """Put the guards into the rows. Stage them only if something comes before the statement."""
        merge = merges.guarded_merge(self, plan, rows)
        self.is_staged &= plan.latest_by is None and not plan.reshapes
        if self.write.checks or plan.reshapes:
            merge.rows = await self.settled(merge.rows)
        return merge

    async def publish(self, plan: Plan, rows: str) -> Facts:
        await self._refuse_losses(plan)
        if self._partition and not (self.mode.removes_rows or self.mode.updates_rows):
            rows = within_condition(self, plan, rows, "the partition")
        if self.write.checks or plan.added or (plan.retyped and not self.mode.follows_source):
            rows = await self.settled(rows)
        after = self.mode.preview(self, plan, rows) if plan.exists else whole_rows(self, plan, rows)
        await self.check(f"({after})")
        # MERGE deletes only the rows that its query saw, where a truncation would take those appended since.
        if plan.exists and self.mode.removes_rows and not self.where and not self._jobs.reads_target:
            return await self._overwrite(plan, rows)
        self._statements = []
        await self.change(plan, rows)
        if plan.exists and len(self._statements) > 1:
            self._statements = ["BEGIN TRANSACTION", *self._statements, "COMMIT TRANSACTION"]
        sql = ";\n".join(self._statements)
        return await self._jobs.commit(sql, WRITING if plan.exists else CREATING, self._copyable)

    def _starts_new_schema(self, plan: Plan) -> bool:
        return self.mode.follows_source and bool(plan.dropped or plan.retyped or plan.moved)

    async def _keeps_schema(self, plan: Plan) -> bool:
        protection = await self._jobs.protection()
        return reshaping.keeps_schema(self.write.table, protection, plan, is_read=self._jobs.reads_target)

    async def _refuse_losses(self, plan: Plan) -> None:
        """Refuse a change of shape that would cost the table a property, or break a view."""
        if self._starts_new_schema(plan):
            await self._keeps_schema(plan)
        if self._jobs.target and (plan.dropped or plan.retyped or plan.moved):
            columns = [Column(column.name, conversions.plain(column.type)) for column in plan.columns]
            await Dependents(self._bq, self._jobs.target, self.blank).refuse_breaking(columns)

    def _none_appended(self) -> str | None:
        """Return a guard that the rows to remove are still those which the staged query read."""
        if not self._rows_read:
            return None
        return self.guards.require(
            "({}) = {}".format(*self._rows_read),
            [],
            f"{OVERTAKEN}: {self.write.table} changed after the query had read it",
            ", so nothing was written. Retry the task.",
        )

    def _unless_appended(self, plan: Plan, rows: str) -> str:
        guard = self._none_appended()
        stop = f"SELECT * FROM {self.blank(plan.written)} WHERE NOT ({guard})"
        return f"SELECT * FROM ({rows}) UNION ALL {stop}" if guard else rows

    async def _overwrite(self, plan: Plan, rows: str) -> Facts:
        target = self._jobs.target or {}
        if not self._starts_new_schema(plan):
            await self.reshape(plan)
        elif await self._keeps_schema(plan):
            rows = await self.settled(rows)
            await self.reshape(plan)
            wider = replace(plan, columns=[*map(tables.field_of, schema_fields(target)), *plan.added])
            await self._jobs.overwrite_ahead(whole_rows(self, wider, rows))
            drops = (f"DROP COLUMN IF EXISTS {self.quote(column.name)}" for column in plan.dropped)
            await self._jobs.prepare(f"ALTER TABLE {self.target} {', '.join(drops)}")
        else:
            sql = reshaping.noted(whole_rows(self, plan, rows), target)
            return await self._jobs.overwrite(sql, "WRITE_TRUNCATE")
        return await self._jobs.overwrite(whole_rows(self, plan, rows), "WRITE_TRUNCATE_DATA")

    async def swap(self, plan: Plan, rows: str) -> int | None:
        # MERGE takes no correlated subquery in a WHEN clause, and BigQuery makes one of an IN.
        if "SELECT" in self.dialect.words(self.where or ""):
            return await super().swap(plan, rows)
        await self.reshape(plan)
        await self.execute(merges.slice_statement(self, plan, self._unless_appended(plan, rows)))
        return None

    async def clear(self, plan: Plan) -> None:
        alias = self.alias(plan)
        conditions = filter(None, (self.where, self.partition_filter(alias), self._none_appended()))
        await self.execute(f"DELETE FROM {self.target} AS {alias} WHERE {' AND '.join(conditions) or 'TRUE'}")

    async def merge(self, merge: Merge) -> Facts:
        await self.execute(merges.merge_statement(merge))
        return {}

    async def create(self, plan: Plan, rows: str) -> None:
        await self._jobs.ensure_dataset()
        verb, options = "CREATE", ""
        if self.write.table.temporary:
            hours = settings.TEMPORARY_HOURS.get(self._bq.connection.extra)
            verb, options = "CREATE OR REPLACE", " " + definitions.expiry(math.ceil(hours * 60))
        await self.execute(f"{verb} TABLE {self.target}{definitions.layout(self, plan)}{options} AS {rows}")

    async def reshape(self, plan: Plan) -> None:
        """Add and widen columns by jobs of their own, since no transaction can."""
        if plan.retyped:
            wider = (f"ALTER COLUMN {self.quote(c.name)} SET DATA TYPE {c.type}" for c in plan.retyped)
            await self._jobs.prepare(f"ALTER TABLE {self.target} {', '.join(wider)}")
        if plan.added:
            added = (f"ADD COLUMN IF NOT EXISTS {definitions.column(self, column)}" for column in plan.added)
            await self._jobs.prepare(f"ALTER TABLE {self.target} {', '.join(added)}")

    async def declare(self, spec: dict[str, Any]) -> Field:
        given = tables.field_of(spec)
        proven = await super().declare({**spec, "type": conversions.plain(given.type)})
        return replace(given, type=given.type if given.type != conversions.plain(given.type) else proven.type)

    async def estimate(self, rows: str) -> Facts:
        await self.describe(rows)
        job = await self._jobs.dry_run(self._query.sql)
        return {"estimated_bytes": int(statistics(job).get("totalBytesProcessed", 0))}

    def guarded(self, plan: Plan, rows: str, guard: str) -> str:
        return merges.guarded_rows(self, plan, rows, guard)

    def partition_filter(self, alias: str = "") -> str | None:
        return partitions.required_filter(self._jobs.target or {}, alias)

    def convert(self, value: str, source: str, target: str) -> Conversion:
        return conversions.convert(value, source, target)

    def blames_a_value(self, error: Exception) -> bool:
        return isinstance(error, JobFailedError) and error.reason == "invalidQuery"

    def as_text(self, value: str, type_: str) -> str:
        return conversions.as_text(value, type_)

    def null(self, type_: str) -> str:
        return super().null(conversions.plain(type_))

    def same_key(self, old: str, new: str, type_: str) -> str:
        texts = (f"COALESCE({conversions.as_text(key, type_)}, '')" for key in (old, new))
        return f"({old} IS NULL) = ({new} IS NULL) AND {' = '.join(texts)}"

    def differs(self, old: str, new: str, type_: str) -> str:
        return conversions.differs(old, new, type_)
