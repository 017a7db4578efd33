"""Arrow batches into an existing table."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator

import anyio.to_thread
import asyncpg
import pyarrow as pa

from airsql.arrow.arrays import is_text, slices
from airsql.arrow.convert import Limits, convert_batch
from airsql.backends.postgres.client.describing import PgColumn
from airsql.backends.postgres.copy.catalog import table_columns
from airsql.backends.postgres.copy.encoding import binary_rows, text_rows
from airsql.backends.postgres.copy.limits import column_limits, convert_for_copy
from airsql.backends.postgres.copy.streams import Bytes, Progress, copy_in
from airsql.backends.postgres.copy.stripping import without_nul
from airsql.backends.postgres.copy.types import ARROW_TYPES, TEXT_KINDS
from airsql.model.source import Batches

_SLICE_BYTES = 4 << 20


async def write_batches(
    connection: asyncpg.Connection,
    quoted_table: str,
    batches: Batches,
    *,
    progress: Progress | None = None,
    stripped: Counter[str] | None = None,
) -> int:
    """Add ``batches`` to a table, matching columns by name, and return the row count.

    The table's types may differ from the Arrow types. After any error the transaction must be rolled back.

    :param stripped: Remove NUL characters instead of refusing them, and count them here by column.
    :raises AirsqlError: Naming the column and row of a value that the table would refuse, round or cut short.
    """
    names = batches.schema.names
    targets = await table_columns(connection, quoted_table, names)
    limits = list(map(column_limits, targets, batches.schema.types))
    converted_types = map(Limits.converted_type, limits, batches.schema.types)
    binary = all(map(_has_binary_form, batches.schema.types, converted_types, targets))

    def encode(batch: pa.RecordBatch, before: int) -> Bytes:
        if stripped is not None:
            kept, counts = zip(*map(without_nul, batch.columns, targets), strict=True)
            stripped.update(dict(zip(names, counts, strict=True)))
            batch = pa.RecordBatch.from_arrays(list(kept), names)
        arrays = convert_batch(batch, limits, quoted_table, before + 1, convert_for_copy).columns
        return binary_rows(arrays, targets) if binary else text_rows(arrays)

    async def chunks() -> AsyncIterator[Bytes]:
        rows = size = 0
        async for batch in batches:
            for part in slices(batch, _SLICE_BYTES):
                data = await anyio.to_thread.run_sync(encode, part, rows)
                yield data
                rows, size = rows + part.num_rows, size + len(data)
                if progress:
                    progress(rows, size)

    return await copy_in(connection, quoted_table, names, chunks(), binary=binary)


def _has_binary_form(source: pa.DataType, converted: pa.DataType, target: PgColumn) -> bool:
    """Tell whether :func:`binary_rows` can encode a column. If any cannot be, all rows go as text."""
    if pa.types.is_null(source):
        return True
    is_textual = target.kind in (*TEXT_KINDS, "json", "jsonb")
    return not target.is_array and target.kind in ARROW_TYPES and (is_textual or not is_text(converted))
