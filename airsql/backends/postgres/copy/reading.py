"""A query's result as Arrow batches."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

import anyio.to_thread
import asyncpg
import pyarrow as pa

from airsql.arrow.arrays import NUMERALS, UNBOUNDED, is_number
from airsql.backends.postgres.client.copy_output import RawRows
from airsql.backends.postgres.client.describing import PgColumn, query_columns
from airsql.backends.postgres.client.server_settings import OUTPUT_IS_EXACT, PORTABLE_OUTPUT, overriding
from airsql.backends.postgres.copy.catalog import printed, reselect, statement
from airsql.backends.postgres.copy.decoding import decode
from airsql.backends.postgres.copy.lines import Lines, suits_lines
from airsql.backends.postgres.copy.streams import copy_out
from airsql.backends.postgres.copy.types import POSTGRES_TYPE, TEXT_KINDS, arrow_type, checked_overrides
from airsql.errors import AirsqlError
from airsql.model.source import Batches

BATCH_BYTES = 2 << 20
_MANY_COLUMNS = 64  # Each column has a fixed cost in each batch, so so many get batches of twice the size.

_NOT_FOR_COPY = re.compile(r"(?:\s|--.*|/\*[\s\S]*?\*/)*+(?:explain|show)\b", re.IGNORECASE)


@asynccontextmanager
async def read_batches(
    connection: asyncpg.Connection,
    sql: str,
    *,
    overrides: Mapping[str, str] | None = None,
    types: Mapping[str, pa.DataType] | None = None,
    numerals: bool = False,
    delimiter: str | None = None,
    may_block: bool = False,
) -> AsyncIterator[Batches]:
    """Stream the result of one statement. Each field's ``postgres_type`` metadata is its exact type.

    The statement runs once, from the first read on, so the schema alone costs nothing. Leaving early with
    an exception cancels it, and the transaction must then be rolled back. Otherwise it runs to its end.

    :param overrides: The Postgres type to cast a column to, by the column's name.
    :param types: The columns of the rows' target table. Money bound for a number is read as one.
    :param numerals: Give a ``numeric`` without a precision as text, with the decimals that each value has.
    :param delimiter: Give the lines of a CSV file with this delimiter, if Postgres can write them.
    :param may_block: The loop is a worker's own, so it can decode each block itself. Waking a thread for that
        can cost a fifth of the time.
    :raises AirsqlError: For a value that its Arrow type cannot hold exactly.
    """
    columns = await query_columns(connection, sql)
    chosen = checked_overrides(overrides, [column.name for column in columns])
    if _NOT_FOR_COPY.match(sql):
        yield Batches(schema := _schema(columns), _fetch(connection, sql, schema))
        return
    numbers = {name.casefold() for name, type_ in (types or {}).items() if is_number(type_)}
    chosen = {
        c.name: "numeric" for c in columns if c.type == "money" and c.name.casefold() in numbers
    } | chosen
    if chosen:
        casts = {i: _cast(i, c, chosen[c.name]) for i, c in enumerate(columns) if c.name in chosen}
        sql, columns = await convert(connection, sql, columns, casts)
    numerals = numerals or bool(delimiter)
    schema = _schema(columns, numerals)
    as_text = {
        i: printed(i)
        for i, c in enumerate(columns)
        if arrow_type(c) is None or (numerals and _is_unbounded(c))
    }
    async with AsyncExitStack() as stack:
        if chosen or as_text:
            await stack.enter_async_context(overriding(connection, PORTABLE_OUTPUT))
        if delimiter and suits_lines(schema) and await connection.fetchval(f"SELECT {OUTPUT_IS_EXACT}"):
            lines = Lines(columns, schema, delimiter)
            read = partial(_read, lines.finish, may_block=False)
            copy = copy_out(connection, lines.query(sql), BATCH_BYTES, read, lines.options())
            schema = lines.schema
        else:
            if as_text:
                sql, columns = await convert(connection, sql, columns, as_text)
            read = partial(_read, partial(decode, columns=columns, schema=schema), may_block=may_block)
            copy = copy_out(connection, statement(sql), BATCH_BYTES << (len(columns) >= _MANY_COLUMNS), read)
        yield Batches(schema, await stack.enter_async_context(copy))


async def convert(
    connection: asyncpg.Connection, sql: str, columns: Sequence[PgColumn], expressions: Mapping[int, str]
) -> tuple[str, list[PgColumn]]:
    """Return the query with the columns at some positions replaced by expressions, and its new columns."""
    sql = reselect(sql, len(columns), [expressions.get(i, f"c{i}") for i in range(len(columns))])
    try:
        converted = await query_columns(connection, sql)
    except (
        asyncpg.FeatureNotSupportedError,
        asyncpg.CannotCoerceError,
        asyncpg.UndefinedObjectError,
    ) as error:
        names = ", ".join(repr(columns[position].name) for position in expressions)
        raise AirsqlError(f"Cannot convert column {names}: {error}. Cast it in the query itself.") from error
    return sql, [replace(new, name=old.name) for new, old in zip(converted, columns, strict=True)]


def _cast(position: int, column: PgColumn, type_: str) -> str:
    if type_.lower() in ("json", "jsonb") and (column.is_array or column.kind not in TEXT_KINDS):
        return f"to_{type_}(c{position})"
    return f"CAST(c{position} AS {type_})"


def _is_unbounded(column: PgColumn) -> bool:
    return column.kind == "numeric" and not (column.digits or column.is_array)


def _schema(columns: Sequence[PgColumn], numerals: bool = False) -> pa.Schema:
    return pa.schema(_field(column, numerals) for column in columns)


def _field(column: PgColumn, numerals: bool) -> pa.Field:
    if numerals and _is_unbounded(column):
        return pa.field(column.name, pa.string(), metadata={NUMERALS: ""})
    metadata = {POSTGRES_TYPE: column.type} | ({UNBOUNDED: "true"} if _is_unbounded(column) else {})
    return pa.field(
        column.name, pa.string() if (twin := arrow_type(column)) is None else twin, metadata=metadata
    )


async def _read(
    read: Callable[[RawRows], pa.RecordBatch], rows: RawRows, *, may_block: bool
) -> pa.RecordBatch:
    return read(rows) if may_block else await anyio.to_thread.run_sync(read, rows)


async def _fetch(
    connection: asyncpg.Connection, sql: str, schema: pa.Schema
) -> AsyncIterator[pa.RecordBatch]:
    """COPY refuses EXPLAIN and SHOW, whose few rows are all text."""
    rows = await connection.fetch(sql)
    arrays = [pa.array([row[i] for row in rows], pa.string()).cast(t) for i, t in enumerate(schema.types)]
    yield pa.RecordBatch.from_arrays(arrays, schema=schema)
