"""What the catalog says about a write's table, and the changes of shape that follow from it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from airsql.backends.mysql.dialect import DIALECT, ColumnType
from airsql.backends.mysql.receipts import digest
from airsql.backends.mysql.session import Session
from airsql.errors import AirsqlError
from airsql.model.statements import Column, Row
from airsql.model.table import Table
from airsql.write.plan import Field, Plan

DECLARED = re.compile(r"\w+(\(\d+(, ?\d+)?\))?( unsigned)?|(enum|set)\('[^'\\]*'(, ?'[^'\\]*')*\)", re.I)
"""Text that is a type and nothing more."""

_DISPLAY_WIDTH = re.compile(r"^(?!tinyint\(1\)$)(\w*int|year)\(\d+\)| zerofill$")
_UNINDEXED = ("json", "char(0)", "varchar(0)", "binary(0)", "varbinary(0)")
_CHARACTER_SET = re.compile(r"^( CHARACTER SET \w+)?( COLLATE \w+)?")


def plain_type(type_: str) -> str:
    """Spell a type as a query's description does, without what only affects how it is displayed."""
    return _DISPLAY_WIDTH.sub(lambda found: found[1] or "", type_)


def index_of(keys: Sequence[Column | Field]) -> str:
    """Define an index that refuses no row. It holds only the start of a long value."""
    keys = [
        key for key in keys[:16] if ColumnType.of(key.type).family != "other" and key.type not in _UNINDEXED
    ]
    room = min(191, 700 // max(len(keys), 1))

    def part(key: Column | Field) -> str:
        type_ = ColumnType.of(key.type)
        is_long = type_.family in ("text", "binary") and not 0 < type_.size <= room
        return DIALECT.identifier(key.name) + f"({room})" * (is_long and type_.name not in ("enum", "set"))

    return f"INDEX ({', '.join(map(part, keys))})" if keys else ""


def definition(column: Field, collations: Mapping[str, str]) -> str:
    is_text = ColumnType.of(column.type).family == "text" and column.type != "json"
    collation = f" COLLATE {collations[column.name]}" if is_text and column.name in collations else ""
    return f"{DIALECT.identifier(column.name)} {column.type}{collation} {'NOT ' * column.required}NULL"


class Entry(NamedTuple):
    """What a name stands for: a ``TABLE``, a ``VIEW`` or nothing."""

    kind: str | None = None
    comment: str = ""


@dataclass
class Catalog:
    """The catalog's entries for one table."""

    session: Session
    table: Table

    @property
    def parts(self) -> list[str]:
        """The names of the table's database and of the table."""
        parts = DIALECT.name_parts(self.table)
        if len(parts) > 2 or not (len(parts) == 2 or self.session.database):
            raise AirsqlError(f"On MySQL a table is named database.table, which {self.table} is not.")
        return [self.session.database or "", *parts][-2:]

    @property
    def name(self) -> str:
        """The table's quoted name, with its database."""
        return ".".join(map(DIALECT.identifier, self.parts))

    def beside(self, role: str) -> Catalog:
        """Return a table that only the holder of this table's lock uses."""
        own = f"airsql_{role}_{digest(self.parts[1])}"
        return Catalog(self.session, replace(self.table, table_name=own, dataset=self.parts[0]))

    async def about(self, select: str, schema: str = "table_schema", name: str = "table_name") -> list[Row]:
        """Run a query that ends in WHERE or AND, for this table alone."""
        database, table = map(DIALECT.string, self.parts)
        return await self.session.rows(f"{select} {schema} = {database} AND {name} = {table}")

    async def entry(self) -> Entry:
        listed = "IF(table_type = 'VIEW', 'VIEW', 'TABLE'), table_comment FROM information_schema.tables"
        return Entry(*next(iter(await self.about(f"SELECT {listed} WHERE")), ()))

    async def columns(self) -> list[Row]:
        """Return each column's position, name, type, collation, nullability, extras and kind of key."""
        listed = (
            "column_name, CAST(column_type AS CHAR), collation_name, is_nullable, extra, column_key <> ''"
        )
        return sorted(
            await self.about(f"SELECT ordinal_position, {listed} FROM information_schema.columns WHERE")
        )

    async def fields(self) -> list[Field]:
        return [
            Field(
                name,
                plain_type(type_),
                # MySQL can give a table a hidden primary key by itself.
                generated=bool(re.search("(VIRTUAL|STORED) GENERATED|auto_increment INVISIBLE", extra)),
                # The server would store the present time for a NULL here.
                required=nullable == "NO" and type_.startswith("timestamp"),
                collation=collation,
            )
            for _, name, type_, collation, nullable, extra, _ in await self.columns()
        ]

    async def drop(self) -> None:
        if kind := (await self.entry()).kind:
            await self.session.run(f"DROP {kind} {self.name}")

    async def create_database(self) -> None:
        """Make the table's database. One that exists needs no right to create it."""
        database = self.parts[0]
        listed = f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {DIALECT.string(database)}"
        if not await self.session.rows(listed):
            await self.session.run(f"CREATE DATABASE IF NOT EXISTS {DIALECT.identifier(database)}")

    async def referring(self, condition: str = "TRUE") -> list[str]:
        """Name the tables whose foreign keys refer to this one."""
        keys = f"SELECT table_name FROM information_schema.referential_constraints WHERE {condition} AND"
        return [
            name for (name,) in await self.about(keys, "unique_constraint_schema", "referenced_table_name")
        ]

    async def refuse_cascades(self) -> None:
        for name in await self.referring("delete_rule NOT IN ('RESTRICT', 'NO ACTION')"):
            raise AirsqlError(
                f"Nothing was written to {self.table}: deleting its rows would cascade to {name}."
            )

    async def refuse_swap(self, dropped: Sequence[Field]) -> None:
        """Refuse to put a new table in this one's place, if that would lose or break something."""
        keys = "SELECT constraint_name FROM information_schema.referential_constraints WHERE"
        triggers = "SELECT trigger_name FROM information_schema.triggers WHERE"
        ties = [f"the foreign key of {name}" for name in await self.referring()]
        ties += [f"its foreign key {name}" for (name,) in await self.about(keys, "constraint_schema")]
        found = await self.about(triggers, "event_object_schema", "event_object_table")
        ties += [f"its trigger {name}" for (name,) in found]
        versioned = "SELECT 1 FROM information_schema.tables WHERE table_type = 'SYSTEM VERSIONED' AND"
        ties += ["its system-versioned history"] * len(await self.about(versioned))
        for column in dropped:
            names = (self.name, f".{DIALECT.identifier(column.name)}")
            uses = " AND ".join(f"INSTR(view_definition, {DIALECT.string(name)})" for name in names)
            views = await self.session.rows(f"SELECT table_name FROM information_schema.views WHERE {uses}")
            ties += [f"the view {name}" for (name,) in views]
        if ties:
            raise AirsqlError(
                f"Nothing was written to {self.table}: changing its columns would break {ties[0]}. Keep its "
                "columns with the mode truncate, or alter the table first."
            )

    async def alter(self, plan: Plan, collations: Mapping[str, str], *options: str) -> None:
        """Change the table's columns. One that is retyped or moved keeps the rest of its definition."""
        ((_, created),) = await self.session.rows(f"SHOW CREATE TABLE {self.name}")
        lines = zip(created.split("\n")[1:], await self.columns(), strict=False)
        rests = {
            name: line[len(name) + 3 :].partition(f" {type_}")[2] for line, (_, name, type_, *_) in lines
        }
        changes = [f"DROP COLUMN {DIALECT.identifier(column.name)}" for column in plan.dropped]
        added = {column.name for column in plan.added}
        modified = {*plan.moved, *(column.name for column in plan.retyped)}
        place = "FIRST"
        for column in plan.columns:
            name, moving = DIALECT.identifier(column.name), f" {place}" if plan.moved else ""
            if column.name in added:
                changes.append(f"ADD COLUMN {definition(column, collations)}{moving}")
            elif column.name in modified:
                rest = rests[column.name].removesuffix(",")
                if ColumnType.of(column.type).family != "text":
                    rest = _CHARACTER_SET.sub("", rest)
                changes.append(f"MODIFY COLUMN {name} {column.type}{rest}{moving}")
            place = f"AFTER {name}"
        await self.session.run(f"ALTER TABLE {self.name} {', '.join([*changes, *options])}")
