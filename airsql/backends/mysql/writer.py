"""How MySQL and MariaDB differ from the write modes' standard SQL."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from airsql.backends.mysql import conversions
from airsql.backends.mysql.catalog import DECLARED, Catalog, definition, index_of, plain_type
from airsql.backends.mysql.columns import column_of, is_truth_value
from airsql.backends.mysql.dialect import ALL_ROWS, DIALECT, ColumnType
from airsql.backends.mysql.engines import Risk, risk_of, rows_unless_it_writes
from airsql.backends.mysql.publishing import BEGUN, DONE, Publisher
from airsql.backends.mysql.receipts import MySQLReceipts
from airsql.backends.mysql.session import Session
from airsql.backends.transactional.writer import SessionWriter
from airsql.errors import AirsqlError
from airsql.model.source import refuse_repeats
from airsql.model.statements import Column, Outcome
from airsql.model.write import History
from airsql.write.merging import Merge, spelt_key
from airsql.write.plan import Field, Plan, match
from airsql.write.writer import Conversion, Facts, staging_name

SORTED_BYTES = 16_384
"""How much of a value the server compares when it sorts."""

_COUNTER = re.compile(r"\n\) ENGINE=\w+ (AUTO_INCREMENT=\d+)")
_STAGED = re.compile(r"\bairsql_staged_\w{32}\b")
_ALIASES = {"int64": "bigint", "float64": "double", "string": "longtext", "bytes": "longblob"}


class MySQLWriter(SessionWriter):
    session: Session

    _publisher: Publisher
    _risk: Risk | None
    _collations: dict[str, str]
    """The collation of each of the source's columns."""

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.session, self.write.table)

    async def run_once(self, sql: str, receipts: MySQLReceipts) -> Outcome:
        """Write a query's rows, unless a receipt shows that they have been written."""
        self._publisher = Publisher(self.catalog, receipts)
        await receipts.claim()
        await self._publisher.recover()
        for receipt in (await receipts.find([DONE])).values():
            return receipts.standing_in(receipt)
        return await self.run(sql)

    async def execute(self, sql: str) -> int | None:
        """MySQL opens a temporary table only once in a statement, so each further mention gets a copy."""
        seen = set()
        for found in () if self.session.reopens_temporary_tables else _STAGED.finditer(DIALECT.masked(sql)):
            if (table := found[0]) in seen:
                await self.session.run(f"CREATE TEMPORARY TABLE {(copy := staging_name())} LIKE {table}")
                await self.session.run(f"INSERT INTO {copy} SELECT * FROM {table}")
                sql = sql[: found.start()] + copy + sql[found.end() :]  # The names are equally long.
            seen.add(table)
        return await super().execute(sql)

    async def find(self) -> list[Field] | None:
        return await self.catalog.fields() or None

    async def define_view(self, sql: str) -> Facts:
        """Check the view under another name first. Defining it again after a retry does no harm."""
        if self.mode.view_kind != "VIEW":
            return await super().define_view(sql)
        catalog, names = self.catalog, [column.name for column in await self.describe(sql)]
        self.require_view(kind := (await catalog.entry()).kind)
        await catalog.refuse_swap([old for old in await catalog.fields() if not match(old.name, names)])
        if not self.write.dry_run:
            await catalog.create_database()
            async with self._publisher.changing():
                await self.execute(f"CREATE VIEW {catalog.beside('new').name} AS {sql}")
                await self.check(catalog.beside("new").name)
                # Unlike CREATE OR REPLACE, this keeps the view's definer and its SQL SECURITY.
                await self.execute(f"{'ALTER' if kind else 'CREATE'} VIEW {self.target} AS {sql}")
        return {}

    async def run(self, sql: str) -> Outcome:
        if self.mode.view_kind:
            return await super().run(sql)
        if (await self.catalog.entry()).kind == "VIEW":
            raise AirsqlError(f"{self.write.table} is a view. Write to a table instead.")
        self._risk = await risk_of(self.session, f"DELETE FROM {self.catalog.name}; {sql}")
        if self._risk and self._risk.is_known:
            raise AirsqlError(
                f"Nothing was written to {self.write.table}: the write could not be rolled back, since "
                f"{self._risk.reason}. Convert that table with ALTER TABLE ... ENGINE=InnoDB."
            )
        source = await self.describe(sql)
        refuse_repeats([column.name for column in source], f"of the columns for {self.write.table}")
        texts = [column.name for column in source if ColumnType.of(column.type).family == "text"]
        asked = ", ".join(["COUNT(*)", *(f"COLLATION(MAX({self.quote(name)}))" for name in texts)])
        # The server may call the query's functions even for this, and staging can precede the transaction.
        asking = f"SELECT {asked} FROM ({sql}) AS airsql_rows WHERE FALSE"
        if not (found := await rows_unless_it_writes(self.session, asking)):
            raise AirsqlError(
                f"Nothing was written to {self.write.table}: its query writes, by a function or a sequence, "
                "or locks rows. That could happen more than once here, so run it in a script."
            )
        self._collations = dict(zip(texts, found[0][1:], strict=True))
        return await super().run(sql)

    async def plan(self, source: Sequence[Column], existing: Sequence[Field] | None) -> Plan:
        """Keep the types that no query's description can state, and text that an index needs to be short."""
        # A COLLATE clause that changes nothing would still keep an index from being used.
        existing = existing and [
            replace(c, collation=None) if c.collation == self._collations.get(c.name) else c for c in existing
        ]
        source = [replace(c, type=self.dialect.text_type) if c.type == "null" else c for c in source]
        plan = await super().plan(source, existing)
        indexed = {row[1] for row in await self.catalog.columns() if row[-1]} if plan.retyped else set()
        new_types = {column.name: ColumnType.of(column.type) for column in plan.retyped}
        for old in existing or ():
            if (new := new_types.get(old.name)) and new.family == "text":
                was = ColumnType.of(old.type)
                is_short = was.family == "text" and old.name in indexed and not new.size
                if is_short or was.name in ("enum", "set", "json", "uuid", "inet4", "inet6"):
                    plan.keep_type(old)
        return plan

    async def apply(self, plan: Plan, sql: str) -> Outcome:
        if plan.latest_by and not self.write.dry_run:
            sql = await self._with_sortable_keys(plan, sql)
        return await super().apply(plan, sql)

    async def _with_sortable_keys(self, plan: Plan, sql: str) -> str:
        """Stage the rows, and refuse a key so long that ``latest_by`` would take it for another."""
        rows = f"SELECT * FROM {await self.stage(sql)}"
        for name in (self.quote(plan.sources[key.name].name) for key in plan.keys):
            is_long = f"CHAR_LENGTH({name}) > {SORTED_BYTES // 8}"
            if await self.session.rows(f"SELECT 1 FROM ({rows}) AS airsql_rows WHERE {is_long} LIMIT 1"):
                raise AirsqlError(
                    f"latest_by takes keys of {SORTED_BYTES // 8} characters, and {name} has more."
                )
        return rows

    async def publish(self, plan: Plan, rows: str) -> Facts:
        if plan.exists and (self.mode.removes_rows or self.write.replica):
            await self.catalog.refuse_cascades()
        if plan.exists and not plan.reshapes:
            return await self._commit(plan, rows, DONE)
        async with self._publisher.changing():
            if not plan.exists or self.mode.follows_source:
                return await self._publish_new_table(plan, rows)
            rows = await self.settled(rows)
            types = {old.name: old.type for old in await self.catalog.fields()}
            earlier = {column.name: types.get(column.name) for column in (*plan.added, *plan.retyped)}
            await self._publisher.receipts.record(BEGUN, earlier)
            await self.catalog.alter(plan, self._collations, await self._publisher.mark())
            return await self._commit(plan, rows, DONE)

    async def _commit(self, plan: Plan, rows: str, part: int) -> Facts:
        async def work() -> Outcome:
            return Outcome(facts=await super(MySQLWriter, self).publish(plan, rows))

        return (await self._publisher.receipts.commit(part, work, self._risk)).facts

    async def change(self, plan: Plan, rows: str) -> Facts:
        """A snapshot's periods pass through local time, which must not repeat unless a column holds it."""
        history = self.write.history or History()
        times = (self.write.latest_by or "", history.valid_from, history.valid_to)
        is_local = any(match(c.name, times) and not c.type.startswith("timestamp") for c in plan.columns)
        keeps_moments = self.write.mode == "snapshot" and not is_local
        async with self.session.at_fixed_offset() if keeps_moments else nullcontext():
            return await super().change(plan, rows)

    async def _publish_new_table(self, plan: Plan, rows: str) -> Facts:
        real, new, mark = self.catalog, self.catalog.beside("new"), await self._publisher.mark()
        if plan.exists:
            await real.refuse_swap(plan.dropped)
            ((_, created),) = await self.session.rows(f"SHOW CREATE TABLE {real.name}")
            await self.execute(f"CREATE TABLE {new.name} LIKE {real.name}")
            await new.alter(plan, self._collations, mark, *_COUNTER.findall(created))
        elif self.partition_column(plan):
            raise AirsqlError(f"airsql makes no partitions on MySQL. Create {self.write.table} yourself.")
        else:
            await real.create_database()
            parts = [*(definition(column, self._collations) for column in plan.columns), index_of(plan.keys)]
            options = f"ENGINE=InnoDB CHARACTER SET utf8mb4 {mark}"
            await self.execute(f"CREATE TABLE {new.name} ({', '.join(filter(None, parts))}) {options}")
        self.target = new.name
        facts = await self._commit(plan, rows, BEGUN)
        # The planner would take the table to be empty, and join to it without its index.
        await self.execute(f"ANALYZE TABLE {new.name}")
        aside = f"{real.name} TO {real.beside('old').name}, " * plan.exists
        await self.execute(f"RENAME TABLE {aside}{new.name} TO {real.name}")
        return facts

    async def create(self, plan: Plan, rows: str) -> int | None:
        return await self.insert(plan, rows)

    async def reshape(self, plan: Plan) -> None:
        """The table took its shape before the transaction began."""

    async def stage(self, rows: str, keys: Sequence[str] | None = None) -> str:
        """Stage rows with an index on their key, without which a join may compare every pair of rows."""
        table = staging_name()
        columns = {field.name: column_of(field, as_is=True) for field in await self.session.fields(rows)}
        names = (match(key, columns) for key in (self.write.conflict_columns if keys is None else keys))
        indexed = [columns[name] for name in dict.fromkeys(names) if name]
        index = index_of(indexed)
        await self.execute(f"CREATE TEMPORARY TABLE {table} {f'({index})' if index else ''} AS {rows}")
        return table

    async def proves_keys_distinct(self, merge: Merge) -> bool:
        """Staged keys keep their collation here, and a comparison that matches NULLs can use an index."""
        keys = ", ".join(map(merge.new, merge.plan.keys))
        repeated = f"SELECT {keys} FROM {merge.source} GROUP BY {keys} HAVING COUNT(*) > 1 LIMIT 1"
        for row in await self.session.rows(repeated):
            raise AirsqlError(spelt_key(merge.plan.keys, row).join(merge.repeated_key))
        merge.null_keys = merge.plan.keys
        return True

    async def merge(self, merge: Merge) -> Facts:
        """Mark the source rows that match, since only an inner join may choose which side's index to use."""
        plan, updated = merge.plan, None
        keys = [merge.new(key).partition(".")[2] for key in plan.keys]
        staged = await self.stage(f"SELECT airsql_source.*, 0 AS airsql_found FROM {merge.source}", keys)
        source = f"{staged} AS airsql_source"
        joined = f"{merge.table} JOIN {source} ON {merge.same_keys}"
        await self.execute(f"UPDATE {joined} SET airsql_source.airsql_found = 1")
        if plan.updates:
            assignments = ", ".join(f"{merge.old(column)} = {merge.new(column)}" for column in plan.updates)
            condition = f"{self.where or 'TRUE'} AND ({merge.changed})"
            updated = await self.execute(f"UPDATE {joined} SET {assignments} WHERE {condition}")
        values = ", ".join(map(merge.new, plan.written))
        inserted = await self.insert(plan, f"SELECT {values} FROM {source} WHERE airsql_found = 0")
        return {"row_count": (inserted or 0) + (updated or 0), "inserted": inserted, "updated": updated or 0}

    async def declare(self, spec: dict[str, Any]) -> Field:
        type_ = _ALIASES.get(str(spec["type"]).lower(), str(spec["type"]))
        if not DECLARED.fullmatch(type_):
            raise AirsqlError(f"The type given for column {spec['name']!r} is not a type: {type_!r}.")
        await self.execute(f"CREATE TEMPORARY TABLE {(table := staging_name())} (airsql_value {type_})")
        ((_, spelt, *_),) = await self.session.rows(f"SHOW COLUMNS FROM {table}")
        spelt = spelt.decode() if isinstance(spelt, bytes) else spelt
        return Field(spec["name"], plain_type(spelt), required=str(spec.get("mode")).upper() == "REQUIRED")

    async def may_be_boolean(self, sql: str) -> list[bool]:
        return [is_truth_value(field) for field in await self.session.fields(sql)]

    def convert(self, value: str, source: str, target: str) -> Conversion:
        return conversions.convert(value, source, target)

    def error(self, text: str) -> str:
        """No function raises an error. In a statement that writes, a failed cast does, quoting the text."""
        return f"CAST(CONCAT(LEFT({text}, 110), '</airsql>') AS SIGNED)"

    def guarded(self, plan: Plan, rows: str, guard: str) -> str:
        """The LIMIT and RAND keep the planner from trying the guard on rows that the query leaves out."""
        return super().guarded(plan, f"{rows} {ALL_ROWS}", f"IF(RAND() < 2, {guard}, FALSE)")

    def as_text(self, value: str, type_: str) -> str:
        return f"HEX({value})" if ColumnType.of(type_).family == "binary" else f"CAST({value} AS CHAR)"

    def same_key(self, old: str, new: str, type_: str) -> str:
        return f"{old} <=> {new}"

    def differs(self, old: str, new: str, type_: str) -> str:
        if ColumnType.of(type_).family == "text":
            old, new = conversions.as_bytes(old), conversions.as_bytes(new)
        return f"NOT ({old} <=> {new})"
