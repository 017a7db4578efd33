"""From one Postgres connection to another, without decoding."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext

import asyncpg

from airsql import lazy
from airsql.backends.postgres.client.describing import PgColumn, query_columns
from airsql.backends.postgres.client.server_settings import PORTABLE_OUTPUT, overriding
from airsql.backends.postgres.copy.catalog import printed, quote, reselect, statement, table_columns
from airsql.backends.postgres.copy.streams import UNDECODED_BYTES, Bytes, Progress, copy_in, copy_out, joined

_NUMBERS = ("numeric", "int2", "int4", "int8", "float4", "float8")
# The text of the first type would mean nothing, or another number, to the second. So it is cast first.
_READ_AS = {
    **{("money", kind): "numeric" for kind in _NUMBERS},
    **{("bool", kind): "int4" for kind in _NUMBERS},
    ("float4", "float8"): "float8",
}


async def pipe(
    source_connection: asyncpg.Connection,
    sql: str,
    target_connection: asyncpg.Connection,
    quoted_table: str,
    columns: Sequence[str],
    *,
    progress: Progress | None = None,
) -> int:
    """Copy a query's columns, in their order, into those ``columns`` of a table, and return the row count.

    Where the table has the types that :func:`describe` gives, the bytes pass through untouched, and
    ``progress`` learns the row count only at the end. Otherwise values travel as text, under the checks of
    :func:`write_batches`.
    """
    sources = await query_columns(source_connection, sql)
    targets = await table_columns(target_connection, quoted_table, columns)
    differing = [i for i, pair in enumerate(zip(sources, targets, strict=True)) if not _same_bytes(*pair)]
    if differing:
        for module in ("reading", "writing"):
            await lazy.load(f"airsql.backends.postgres.copy.{module}")
        from airsql.backends.postgres.copy.reading import convert, read_batches
        from airsql.backends.postgres.copy.writing import write_batches
    async with overriding(source_connection, PORTABLE_OUTPUT) if differing else nullcontext():
        if not all(_takes_text(sources[i], targets[i]) for i in differing):
            texts = map(_as_text, range(len(columns)), sources, targets)
            sql = reselect(sql, len(columns), map("{} AS {}".format, texts, map(quote, columns)))
            async with read_batches(source_connection, sql) as batches:
                return await write_batches(target_connection, quoted_table, batches, progress=progress)
        if differing:
            as_text = {i: f"c{i}::{targets[i].type}" for i in differing}
            sql, _ = await convert(source_connection, sql, sources, as_text)
        async with copy_out(source_connection, statement(sql), UNDECODED_BYTES, joined) as blocks:
            return await _forward(blocks, target_connection, quoted_table, columns, progress)


def _same_bytes(source: PgColumn, target: PgColumn) -> bool:
    """Whether the target reads the source's binary form as the very same value."""
    if source.is_array != target.is_array or not source.has_binary_form:
        return False
    if not source.is_array and {source.kind, target.kind} <= {"text", "enum"}:
        return True
    return source.is_built_in and source.kind == target.kind and target.modifier in (-1, source.modifier)


def _takes_text(source: PgColumn, target: PgColumn) -> bool:
    return target.type == "text" or (target.type == "text[]" and source.is_array)


def _as_text(position: int, source: PgColumn, target: PgColumn) -> str:
    """Return SQL for a column as the text that gives its target the value that a cast would."""
    from airsql.backends.postgres.copy.types import TEXT_KINDS

    value = f"c{position}"
    if source.kind == "timestamptz" and target.kind in ("timestamp", "date") and not source.is_array:
        return f"({value} AT TIME ZONE 'UTC')::text"
    if between := _READ_AS.get((source.kind, target.kind)):
        return f"{value}::{between}{'[]' * source.is_array}::text"
    return f"{value}::text" if source.kind != target.kind and target.kind in TEXT_KINDS else printed(position)


async def _forward(
    blocks: AsyncIterator[Bytes],
    connection: asyncpg.Connection,
    table: str,
    names: Sequence[str],
    progress: Progress | None,
) -> int:
    size = 0

    async def chunks() -> AsyncIterator[Bytes]:
        nonlocal size
        async for block in blocks:
            yield block
            size += len(block)
            if progress:
                progress(0, size)

    rows = await copy_in(connection, table, names, chunks(), binary=True)
    if progress:
        progress(rows, size)
    return rows
