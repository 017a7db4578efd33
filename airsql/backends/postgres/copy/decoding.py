"""Binary COPY rows to Arrow."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airsql.arrow.arrays import FIRST_DAY, LAST_DAY, MICROSECONDS_A_DAY, offsets_of
from airsql.arrow.grouping import by_kind
from airsql.backends.postgres.client.copy_output import RawRows
from airsql.backends.postgres.client.describing import PgColumn
from airsql.backends.postgres.copy.catalog import quote
from airsql.backends.postgres.copy.numerics import decode_numerics
from airsql.backends.postgres.copy.rows import Fields, RowBuffer, Vector, not_null
from airsql.backends.postgres.copy.types import EPOCH_DAYS
from airsql.errors import AirsqlError

END_OF_DAY = "24:00:00, which is past the end of Arrow's day"
FAR_DATE = "infinity or a date outside the years 1 to 9999"

_WIDTHS = {
    "bool": 1,
    "int2": 2,
    **dict.fromkeys(("int4", "oid", "float4", "date"), 4),
    **dict.fromkeys(("int8", "float8", "time", "timestamp", "timestamptz"), 8),
    **dict.fromkeys(("uuid", "interval"), 16),
}
_LENGTH = struct.Struct(">i").unpack_from


def decode(rows: RawRows, columns: Sequence[PgColumn], schema: pa.Schema) -> pa.RecordBatch:
    buffer = RowBuffer.of(rows)
    fields = buffer.fields([None if column.is_array else _WIDTHS.get(column.kind) for column in columns])
    types = schema.types

    def read(places: Sequence[int]) -> pa.Array:
        column, together = columns[places[0]], Fields.joined([fields[place] for place in places])
        try:
            return (_lists if column.is_array else _values)(buffer, together, column.kind, types[places[0]])
        except ValueError as error:
            if len(places) > 1:
                raise
            raise refusal(column, str(error)) from None

    kinds = [(column.type, type_) for column, type_ in zip(columns, types, strict=True)]
    return pa.RecordBatch.from_arrays(by_kind(kinds, read), schema=schema)


def refusal(column: PgColumn, held: str) -> AirsqlError:
    """Return the error for a column that holds something which Arrow cannot."""
    return AirsqlError(
        f"Column {column.name!r} ({column.type}) holds {held}. Cast it in a query on its connection, as in "
        f"{quote(column.name)}::text. A transfer also takes "
        f"postgres_type_overrides={{{column.name!r}: 'text'}}."
    )


def _bits(flags: Vector) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _values(buffer: RowBuffer, fields: Fields, kind: str, type_: pa.DataType) -> pa.Array:
    if isinstance(type_, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type_, _values(buffer, fields, kind, type_.storage_type))
    total, rows, begins, sizes = fields
    validity = None if rows is None else _bits(fields.valid())
    if kind in _WIDTHS or kind == "numeric":
        values = fields.spread(_fixed(buffer, begins, kind, type_))
        data = _bits(values) if kind == "bool" else pa.py_buffer(values)
        return pa.Array.from_buffers(type_, total, [validity, data])
    version = int(kind == "jsonb")
    _, offsets, data = buffer.pieces(begins + version, begins + sizes).buffers()
    if rows is not None:
        repeats = np.diff(rows, prepend=-1, append=total)
        offsets = pa.py_buffer(np.frombuffer(offsets, np.int32, len(repeats)).repeat(repeats))
    strings = pa.Array.from_buffers(type_, total, [validity, offsets, data])
    # The padding of a char(n) is no part of its value, and Postgres drops it in a cast to text.
    return pc.ascii_rtrim(strings, " ") if kind == "bpchar" else strings


def _fixed(buffer: RowBuffer, positions: Vector, kind: str, type_: pa.DataType) -> Vector:
    if kind == "numeric":
        return decode_numerics(buffer, positions, type_).reshape(-1).view(f"V{type_.byte_width}")
    if kind == "uuid":
        return buffer.read("V16", positions)
    if kind == "interval":
        return _durations(buffer, positions)
    values = buffer.read(f"i{_WIDTHS[kind]}", positions)
    if kind == "time" and (values == MICROSECONDS_A_DAY).any():
        raise ValueError(END_OF_DAY)
    if kind in ("date", "timestamp", "timestamptz") and len(values):
        day = 1 if kind == "date" else MICROSECONDS_A_DAY
        if (
            int(values.min()) // day + EPOCH_DAYS < FIRST_DAY
            or int(values.max()) // day + EPOCH_DAYS > LAST_DAY
        ):
            raise ValueError(FAR_DATE)
        values += EPOCH_DAYS * day
    return values


def _durations(buffer: RowBuffer, positions: Vector) -> Vector:
    if buffer.read("i4", positions + 12).any():
        raise ValueError("months or years, which have no fixed length")
    time, days = buffer.read("i8", positions), buffer.read("i4", positions + 8).astype(np.int64)
    if (np.abs(days + time // MICROSECONDS_A_DAY) >= 2**63 // MICROSECONDS_A_DAY).any():
        raise ValueError("an interval of more than 292,000 years")
    return time + days * MICROSECONDS_A_DAY


def _lists(buffer: RowBuffer, lists: Fields, kind: str, type_: pa.DataType) -> pa.Array:
    """An array is five words (dimensions, any NULL, element type, length, first index), then its fields."""
    positions = lists.begins
    dimensions = buffer.read("i4", positions)
    filled = dimensions > 0
    if (dimensions > 1).any():
        raise ValueError("an array of several dimensions")
    if (buffer.read("i4", positions[filled] + 16) != 1).any():
        raise ValueError("an array whose first index is not 1")
    counts = buffer.read("i4", positions + 12) * filled
    if kind in _WIDTHS and not buffer.read("i4", positions[filled] + 4).any():
        step, before = 4 + _WIDTHS[kind], np.cumsum(counts) - counts
        fields = np.repeat(positions + 20 - before * step, counts) + np.arange(counts.sum()) * step
    else:
        fields = _walk(buffer.data.data, positions + 20, counts)
    valid = buffer.data[fields] != 0xFF
    begins = fields[valid] + 4
    sizes = None if kind in _WIDTHS else buffer.read("u4", begins - 4)
    elements = _values(buffer, Fields(len(valid), not_null(valid), begins, sizes), kind, type_.value_type)
    offsets = offsets_of(lists.spread(counts))
    return pa.ListArray.from_arrays(offsets, elements, type_, mask=pa.array(~lists.valid()))


def _walk(data: memoryview, firsts: Vector, counts: Vector) -> Vector:
    fields = []
    for position, count in zip(firsts.tolist(), counts.tolist(), strict=True):
        for _ in range(count):
            fields.append(position)
            position += 4 + max(_LENGTH(data, position)[0], 0)
    return np.array(fields, np.int64)
