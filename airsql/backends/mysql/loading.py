"""Arrow batches into a temporary table, by INSERT. LOAD DATA LOCAL would let the server ask for files."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping

import anyio.to_thread
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from asyncmy.converters import escape_item

from airsql.arrow.arrays import UNBOUNDED, enclosed, family, holds, plain_type, raw
from airsql.arrow.convert import Limits, convert_batches
from airsql.arrow.text import as_text
from airsql.backends.mysql.dialect import DIALECT
from airsql.backends.mysql.reading import arrow_type
from airsql.backends.mysql.session import Session
from airsql.model.source import Batches, refuse_repeats

_STATEMENT_BYTES = 1 << 18
_TYPES = {
    "boolean": "tinyint(1)",
    "date": "date",
    "time": "time(6)",
    "interval": "time(6)",
    "binary": "longblob",
    **dict.fromkeys(("json", "list", "struct", "map"), "json"),
}


def column_type(field: pa.Field) -> str:
    """Choose the type that holds an Arrow field's values."""
    type_ = plain_type(field.type)
    match kind := family(type_):
        case "integer" if type_ == pa.uint64():
            return "bigint unsigned"
        case "integer":
            return "bigint" if type_ in (pa.int64(), pa.uint32()) else "int"
        case "float":
            return "double" if type_ == pa.float64() else "float"
        case "decimal" if UNBOUNDED in (field.metadata or {}):
            return "decimal(65,30)"
        case "decimal":
            scale = min(max(type_.scale, 0), 30)
            return f"decimal({min(max(type_.precision - type_.scale, 0) + scale, 65)},{scale})"
        case "timestamp":
            return "timestamp(6)" if type_.tz else "datetime(6)"
    return _TYPES.get(kind, "longtext")


async def load(
    session: Session, table: str, batches: Batches, what: str, targets: Mapping[str, pa.Field]
) -> None:
    """Make a temporary table and fill it. Every value arrives exactly, or its column is named."""
    refuse_repeats(batches.schema.names, f"of the columns for {what}", ignore_case=True)
    await session.open()
    types = {DIALECT.identifier(f.name): column_type(targets.get(f.name, f)) for f in batches.schema}
    columns = ", ".join(f"{name} {type_} NULL" for name, type_ in types.items())
    # Under this collation, only the same characters are equal.
    collation = "utf8mb4_nopad_bin" if session.is_mariadb else "utf8mb4_0900_bin"
    await session.run(f"CREATE TEMPORARY TABLE {table} ({columns}) COLLATE {collation}")
    limits = [Limits(arrow_type(type_), type_, nan=False) for type_ in types.values()]
    async with session.at_fixed_offset():
        async for batch in convert_batches(batches, limits, what):
            for values in await anyio.to_thread.run_sync(_value_lists, batch, session.offset):
                await session.query(f"INSERT INTO {table} VALUES {values}")


def _value_lists(batch: pa.RecordBatch, offset: dt.timedelta) -> list[str]:
    """Spell the rows, in parts that each suit one statement."""
    cells = (_literals(values, offset).fill_null("NULL") for values in batch.columns)
    rows = enclosed("(", pc.binary_join_element_wise(*cells, ","), "),")
    parts = np.cumsum(pc.binary_length(rows).to_numpy()) // _STATEMENT_BYTES
    _, starts, counts = np.unique(parts, return_index=True, return_counts=True)
    return [raw(rows.slice(start, count))[:-1].decode() for start, count in zip(starts, counts, strict=True)]


def _literals(values: pa.Array, offset: dt.timedelta) -> pa.Array:
    match family(values.type):
        case "integer" | "boolean":
            return values.cast(pa.string())
        case "binary":
            return enclosed("X'", pc.utf8_slice_codeunits(as_text(values), 2), "'")
        case "timestamp":
            local = values.cast(pa.timestamp("us"))
            text = (pc.add(local, offset) if values.type.tz else local).cast(pa.string())
        case "interval":
            return pa.array([escape_item(each, "utf8mb4") for each in values.to_pylist()], "string")
        case _:
            if holds(text := as_text(values), b"\\'"):
                text = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), "'", "''")
    return enclosed("'", text, "'")
