"""A cursor's rows as Arrow batches. All of this blocks, and it imports pandas.

PEP 249 gives no types that can be relied on, so the values decide. Batches wait in a temporary file until
every column has shown its type, and from then on they stream. Where the driver names no type at all, as
SQLite's does, any row may hold any kind of value, so all of them wait.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from airsql.arrow.arrays import UNBOUNDED, decimal_type, family, is_number
from airsql.arrow.convert import Limits, convert, convert_batch
from airsql.arrow.errors import naming_column
from airsql.arrow.frame_streams import FrameStream
from airsql.arrow.frames import from_frame, from_values
from airsql.backends.dbapi.database import fetch
from airsql.errors import AirsqlError
from airsql.model.replica import DELETED_AT, KIND
from airsql.model.source import refuse_repeats

_FIRST_ROWS, _MOST_ROWS, _BATCH_BYTES = 256, 32_768, 4 << 20
_MICROSECOND_DIGITS = 6
_ANY_DECIMAL = pa.decimal256(76, 38)
_BY_CLASS = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    bytearray: pa.binary(),
    dt.date: pa.date32(),
    dt.time: pa.time64("us"),
    dt.datetime: pa.timestamp("us"),
}
# A replica's query cannot name the types of these columns in a way that every database takes.
_OWN_COLUMNS = {DELETED_AT: pa.timestamp("us", "UTC"), KIND: pa.int64()}


def read(
    cursor: Any, *, is_empty: bool, scales: Sequence[int] | None = None
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Return the schema and the batches of a query that has been sent.

    :param is_empty: Fetch no row.
    :param scales: The columns' digits, if the driver gives none. If they are missing, any may have too many.
    """
    description = [tuple(column) for column in cursor.description or ()]
    if not description:
        raise AirsqlError("The SQL returns no columns, so it is no source of rows.")
    if scales is not None:
        known = scales if len(scales) == len(description) else [_MICROSECOND_DIGITS + 1] * len(description)
        description = [(*column[:5], scale) for column, scale in zip(description, known, strict=True)]
    refuse_repeats(column[0] for column in description)
    tables = map(_with_own_types, _tables(cursor, description, is_empty))
    head = FrameStream(_until_typed(tables, description), "batch")
    schema = head.schema = pa.schema(map(_or_declared_decimal, head.schema or (), description))

    def batches() -> Iterator[pa.RecordBatch]:
        row, limits = 1, list(map(Limits, schema.types))
        for batch in head.batches():
            row += batch.num_rows
            yield batch
        for table in tables:
            for batch in _of_the_same_kinds(from_frame(table), schema).to_batches():
                yield pa.record_batch(convert_batch(batch, limits, "the query", row).columns, schema=schema)
                row += batch.num_rows

    return schema, batches()


def _until_typed(tables: Iterator[pa.Table], description: Sequence[Any]) -> Iterator[pa.Table]:
    unknown = {column[0] for column in description}
    untyped = {column[0] for column in description if column[1] is None}
    for table in tables:
        yield table
        unknown -= {field.name for field in table.schema if field.type != pa.null()} - untyped
        if not unknown:
            return


def _or_declared_decimal(field: pa.Field, column: Sequence[Any]) -> pa.Field:
    """A precision that the driver may have made up does no harm to a column that has no value at all."""
    code, precision, scale = column[1], *column[4:6]
    if field.type == pa.null() and code is Decimal and 0 <= (scale or 0) < (precision or 0) <= 76:
        return field.with_type(decimal_type(precision, scale or 0))
    return field


def _of_the_same_kinds(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The conversion would turn a number into text, or text into a number."""
    for new, old in zip(table.schema.types, schema, strict=True):
        if family(new) not in ("null", family(old.type)) and not (is_number(new) and is_number(old.type)):
            raise AirsqlError(f"Column {old.name!r} mixes {old.type} and {new} values. Cast it in the query.")
    return table


def _with_own_types(table: pa.Table) -> pa.Table:
    for name in _OWN_COLUMNS.keys() & set(table.column_names):
        if name == KIND or table[name].null_count == len(table):
            values = convert(table[name].combine_chunks(), Limits(_OWN_COLUMNS[name]))
            table = table.set_column(table.column_names.index(name), name, values)
    return table


def _tables(cursor: Any, description: Sequence[Any], is_empty: bool) -> Iterator[pa.Table]:
    """Yield at least one table, so that there is a schema."""
    has_any = False
    for table in () if is_empty else _as_arrow(cursor) or _from_rows(cursor, description):
        has_any = True
        yield table
    if not has_any:
        yield _table([], description)


def _as_arrow(cursor: Any) -> Iterator[pa.Table] | None:
    """Return the driver's own Arrow tables, if it has any."""
    if hasattr(cursor, "fetch_record_batch"):  # ADBC
        return (pa.Table.from_batches([batch]) for batch in cursor.fetch_record_batch())
    if hasattr(cursor, "fetchmany_arrow"):  # Databricks
        return iter(lambda: cursor.fetchmany_arrow(_MOST_ROWS) or None, None)
    if hasattr(cursor, "fetch_arrow_batches"):  # Snowflake, which has none for SHOW and its like.
        with suppress(Exception):
            return map(_with_wide_integers, cursor.fetch_arrow_batches())
    return None


def _with_wide_integers(table: pa.Table) -> pa.Table:
    """Snowflake gives each batch the narrowest integers that hold it."""
    return table.cast(
        pa.schema(f.with_type(pa.int64()) if family(f.type) == "integer" else f for f in table.schema)
    )


def _from_rows(cursor: Any, description: Sequence[Any]) -> Iterator[pa.Table]:
    count = _FIRST_ROWS
    while rows := fetch(cursor, count):
        yield (table := _table(rows, description))
        count = max(1, min(_MOST_ROWS, count * 8, _BATCH_BYTES * len(rows) // max(table.nbytes, 1)))


def _table(rows: Sequence[Any], description: Sequence[Any]) -> pa.Table:
    fields, arrays = [], []
    for position, column in enumerate(description):
        with naming_column(column[0], "cannot be read", "Cast it to one plain type in the query."):
            arrays.append(array := _array([row[position] for row in rows], column))
        fields.append(
            pa.field(
                column[0], array.type, metadata={UNBOUNDED: "true"} if array.type == _ANY_DECIMAL else None
            )
        )
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _array(cells: list[Any], column: Sequence[Any]) -> pa.Array:
    values, code = from_values(cells), column[1]
    if values.type == pa.null():
        named = _BY_CLASS.get(code) if isinstance(code, type) else code
        return pa.nulls(len(cells), named if isinstance(named, pa.DataType) else None)
    if family(values.type) in ("timestamp", "time") and _is_finer_than_python(column):
        raise AirsqlError(
            f"The driver drops the digits of column {column[0]!r} that are below a microsecond. Cast it in "
            "the query to a type with six digits, such as datetime2(6), or to text."
        )
    if not pa.types.is_decimal(values.type):
        return values
    # Drivers make up a precision for a number that declares none, so the values must bear it out.
    precision, scale = column[4:6]
    is_declared = values.type.scale == scale and values.type.precision <= (precision or 0) <= 76
    return convert(values, Limits(decimal_type(precision, scale) if is_declared else _ANY_DECIMAL))


def _is_finer_than_python(column: Sequence[Any]) -> bool:
    """A driver gives a time's digits as its scale, or in the name of its type."""
    named = re.match(r"time\w*\((\d+)\)", str(column[1]), re.IGNORECASE)
    return (int(named[1]) if named else column[5] or 0) > _MICROSECOND_DIGITS
