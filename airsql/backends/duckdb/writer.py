"""How DuckDB differs from the write modes' standard SQL."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from airsql.backends.transactional.writer import SessionWriter
from airsql.errors import AirsqlError
from airsql.write.plan import Field, Plan
from airsql.write.writer import Conversion, Facts

_TIME_LIMITS = {
    "DATE": (0, "TIMESTAMPTZ"),
    "TIMESTAMP_S": (0, "TIMESTAMPTZ"),
    "TIMESTAMP_MS": (3, "TIMESTAMPTZ"),
    "TIMESTAMP": (6, "TIMESTAMPTZ"),
    "TIMESTAMP_NS": (9, "TIMESTAMPTZ"),
    "TIMESTAMP WITH TIME ZONE": (6, None),
    "INTERVAL": (6, None),
    "TIME": (6, "TIMETZ"),
    "TIME_NS": (9, "TIMETZ"),
}


class DuckDBWriter(SessionWriter):
    """A write to a DuckDB file, inside its transaction."""

    def _is_target(self) -> str:
        *_, schema, name = map(self.dialect.string, ["main", *self.dialect.name_parts(self.write.table)])
        return (
            "NOT internal AND database_name = current_database() "
            f"AND (schema_name COLLATE nocase) = {schema} AND (table_name COLLATE nocase) = {name}"
        )

    async def define_view(self, sql: str) -> Facts:
        if self.mode.view_kind != "VIEW":
            return await super().define_view(sql)
        if await self.session.rows(f"SELECT 1 FROM duckdb_tables() WHERE {self._is_target()}"):
            self.require_view("TABLE")
        await self.describe(sql)
        if not self.write.dry_run:
            await self.create_schema()
            async with self._sparing_views():
                await self.execute(f"CREATE OR REPLACE VIEW {self.target} AS {sql}")
            await self.check(self.target)
        return {}

    async def find(self) -> list[Field] | None:
        condition = self._is_target()
        columns = await self.session.rows(
            "SELECT column_name, data_type, column_default, is_generated FROM duckdb_columns() "
            f"WHERE {condition} ORDER BY column_index"
        )
        if not columns:
            return None
        for (definition,) in await self.session.rows(f"SELECT sql FROM duckdb_tables() WHERE {condition}"):
            pairs = zip(columns, self.collations(definition), strict=False)
            return [replace(Field(*column), collation=collation) for column, collation in pairs]
        raise AirsqlError(f"{self.write.table} is a view. Write to a table, or drop the view.")

    async def publish(self, plan: Plan, rows: str) -> Facts:
        facts = await super().publish(plan, rows)
        for column in plan.written:
            if found := re.fullmatch(r"nextval\(('(?:[^']|'')+')\)", column.default or ""):
                await self._advance_sequence(found[1], column)
        return facts

    async def _advance_sequence(self, sequence: str, column: Field) -> None:
        """Move a column's sequence past the values that were written, so that the next insert finds none."""
        if "INT" not in column.type:
            return
        # Only drawing values shows where a sequence stands and which way it runs.
        ((first, second),) = await self.session.rows(f"SELECT nextval({sequence}), nextval({sequence})")
        furthest = max if second > first else min
        ((used,),) = await self.session.rows(
            f"SELECT {furthest.__name__}({self.quote(column.name)}) FROM {self.target}"
        )
        if used is not None and furthest(used, second) != second:
            await self.session.rows(f"SELECT setval({sequence}, {used})")

    async def reshape(self, plan: Plan) -> None:
        if plan.reshapes:
            async with self._sparing_views():
                await super().reshape(plan)
                if plan.moved:
                    await self._move_columns(plan)

    async def _move_columns(self, plan: Plan) -> None:
        for (name,) in await self.session.rows(
            f"SELECT column_name FROM duckdb_columns() WHERE {self._is_target()} "
            f"AND column_name IN {self.dialect.literal(plan.moved)} AND (column_default IS NOT NULL "
            "OR comment IS NOT NULL OR table_oid IN (SELECT table_oid FROM duckdb_constraints()))"
        ):
            raise AirsqlError(
                f"Nothing was written to {self.write.table}: its column {name!r} cannot move to its place in "
                "the query without losing a default, comment or constraint. Put new columns last."
            )
        for column in plan.appended:
            name, collate = self.quote(column.name), f" COLLATE {column.collation}" * bool(column.collation)
            await self.execute(f"ALTER TABLE {self.target} DROP COLUMN {name}")
            await self.execute(f"ALTER TABLE {self.target} ADD COLUMN {name} {column.type}{collate}")

    @asynccontextmanager
    async def _sparing_views(self) -> AsyncIterator[None]:
        """DuckDB alters a table without regard to its views, so they are tried before and after."""
        working = await self._working_views()
        yield
        if working and (broken := working - await self._working_views()):
            raise AirsqlError(
                f"Nothing was written to {self.write.table}: changing its columns would break the view "
                f"{min(broken)}. Keep the columns that it uses, or change the view first."
            )

    async def _working_views(self) -> set[str]:
        working, views = set(), "duckdb_views() WHERE NOT internal AND database_name = current_database()"
        for parts in await self.session.rows(f"SELECT schema_name, view_name FROM {views}"):
            view = ".".join(map(self.quote, parts))
            with suppress(AirsqlError):
                await self.describe(f"SELECT * FROM {view}")
                working.add(view)
        return working

    def differs(self, old: str, new: str, type_: str) -> str:
        """Compare text by its bytes, since a collation may call two spellings equal."""
        if "VARCHAR" in type_:
            old, new = (f"encode(CAST({value} AS VARCHAR))" for value in (old, new))
        return super().differs(old, new, type_)

    def convert(self, value: str, source: str, target: str) -> Conversion:
        if source != "VARCHAR":
            return super().convert(value, source, target)
        # Text has many spellings of one value, but DuckDB would round it, or drop its time or its zone.
        converted, tests = f"CAST({value} AS {target})", []
        if target in ("FLOAT", "DOUBLE"):
            # A float is printed in its shortest form, or to 17 digits.
            texts = (value, f"CAST({converted} AS VARCHAR)", f"printf('%.16e', {converted})")
            given, shortest, long = (
                rf"trim(regexp_replace({text}, '[eE].*|\D', '', 'g'), '0')" for text in texts
            )
            tests.append(f"{given} IN ({shortest}, {long})")
        if re.match(r"STRUCT|MAP|.*\]$", target):
            # A list's or struct's text must mean the same as the text that the new value prints as.
            items = (
                rf"regexp_replace({text}, '[\s''\x22]', '', 'g')"
                for text in (value, f"CAST({converted} AS TEXT)")
            )
            tests.append(" = ".join(items))
        digits, wider = _limits(target)
        if digits is not None:
            tests.append(rf"NOT regexp_matches({value}, '\.\d{{{digits}}}\d*[1-9]\d*([^\deE]|$)')")
        if wider:
            # DuckDB rounds nanoseconds in a cast, but cuts them off text.
            kept = f"CAST({value} AS {target.removesuffix('_NS')})"
            tests.append(f"CAST({kept} AS {wider}) = CAST({value} AS {wider})")
        return Conversion(converted, " AND ".join(tests) or None)


def _limits(type_: str) -> tuple[int | None, str | None]:
    """Return how many digits a type keeps after the point, and a type that shows what else it would lose."""
    if found := re.fullmatch(r"DECIMAL\(\d+, ?(\d+)\)|[A-Z]*INT(?:EGER)?", type_):
        return int(found[1] or 0), "DOUBLE"
    return _TIME_LIMITS.get(type_, (None, None))
