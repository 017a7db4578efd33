"""Arrow rows as a pandas DataFrame, with every value kept exactly.

The dtypes are nullable, and their values also survive Airflow's XCom serialisation.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from airsql.arrow.arrays import is_binary, is_list, is_text, plain, plain_type, regroup, validity
from airsql.arrow.decimal_objects import ObjectColumn
from airsql.arrow.errors import naming_column
from airsql.arrow.intervals import convert_intervals
from airsql.arrow.parallel import each_column
from airsql.arrow.text import as_text
from airsql.model.source import Batches, refuse_repeats

_T = pa.types
_BLOCK_ROWS = 1 << 16


def to_frame(table: pa.Table) -> pd.DataFrame:
    builder = FrameBuilder(table.schema)
    for batch in table.to_batches():
        builder.add(batch)
    return builder.finish()


async def fill_builder(batches: Batches) -> FrameBuilder:
    """Read a stream to its end. This blocks at times, so it must not run on the triggerer's loop."""
    builder = FrameBuilder(batches.schema)
    async for batch in batches:
        builder.add(batch)
    return builder


class FrameBuilder:
    """Makes the ``Decimal`` objects while rows still arrive, since no second thread can share that work."""

    def __init__(self, schema: pa.Schema) -> None:
        refuse_repeats(schema.names)
        self._schema = schema
        self._objects = {field.name: ObjectColumn() for field in schema if _needs_objects(field.type)}
        self._others: list[pa.Table] = []
        self._waiting: list[pa.RecordBatch] = []
        self._rows = self._rows_made = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(batch)
        self._rows += len(batch)
        if self._objects and self._rows - self._rows_made >= _BLOCK_ROWS:
            self._make_objects()

    def finish(self) -> pd.DataFrame:
        self._make_objects()
        names, others = self._schema.names, pa.concat_tables(self._others)
        sources = dict(zip(others.column_names, others.columns, strict=True)) | self._objects
        arrays = each_column(self._column, [(name, sources[name]) for name in names], self._rows)
        return pd.DataFrame(dict(zip(names, arrays, strict=True)), pd.RangeIndex(self._rows), copy=False)

    def _make_objects(self) -> None:
        block = pa.Table.from_batches(self._waiting, self._schema)
        self._waiting, self._rows_made = [], self._rows
        for name, objects in self._objects.items():
            objects.extend(plain(block[name]))
        self._others.append(block.drop_columns(list(self._objects)))

    def _column(self, name: str, source: pa.ChunkedArray | ObjectColumn) -> Any:
        if isinstance(source, ObjectColumn):
            if source.has_values():
                return pd.Series(source.finish(), dtype=object, copy=False)
            source = pa.chunked_array([pa.nulls(self._rows, self._schema.field(name).type)])
        with naming_column(name, "cannot go into a frame", "Cast it to text in the query."):
            return _to_pandas(plain(source))


def _needs_objects(type_: pa.DataType) -> bool:
    """Arrow refuses most arithmetic on wide decimals, since the result's precision would pass its limit."""
    return bool(_T.is_decimal(type_ := plain_type(type_)) and type_.precision > 18)


def _to_pandas(column: pa.ChunkedArray) -> Any:
    type_ = column.type
    if _T.is_integer(type_) or _T.is_boolean(type_) or _T.is_timestamp(type_) or _T.is_duration(type_):
        return _to_numpy_backed(column)
    if type_ in (pa.string(), pa.large_string()):
        return pd.arrays.ArrowStringArray(column.cast(pa.large_string()))
    if _T.is_decimal256(type_):  # Empty, all NULL or narrow. Older pyarrow cannot read this dtype from XCom.
        column = column.cast(pa.decimal128(*((38, 9) if type_.precision > 18 else (18, type_.scale))))
    if is_list(type_) and (lists := _lists(column.combine_chunks())) is not None:
        return pd.Series(lists.to_pylist(), dtype=object)
    if _T.is_interval(type_):
        with suppress(ValueError):  # Intervals with months become text.
            spans = [convert_intervals(chunk, pa.duration("ns")) for chunk in column.chunks if len(chunk)]
            return _to_numpy_backed(pa.chunked_array(spans, pa.duration("ns")))
    if _T.is_nested(type_) or _T.is_interval(type_) or is_text(type_) or type_ == pa.uuid():
        return _to_pandas(pa.chunked_array(map(as_text, column.chunks), pa.string()))
    # Floats are among these because pandas 3 turns NaN into NULL when it reads a Float64 back from XCom.
    return pd.arrays.ArrowExtensionArray(column.cast(pa.binary()) if is_binary(type_) else column)


def _to_numpy_backed(column: pa.ChunkedArray) -> Any:
    """Unlike Arrow's own conversion, this is quick beside NULLs and gives memory that can be written to."""
    type_ = column.type
    # This is always a copy, and Arrow's allocator has memory at hand where numpy's must ask the system.
    whole = pa.concat_arrays([*column.chunks, pa.array([], type_)])
    data, missing = whole.buffers()[1], ~validity(whole)
    if _T.is_boolean(type_):
        bits = np.unpackbits(np.frombuffer(data, np.uint8), count=len(whole), bitorder="little")
        return pd.arrays.BooleanArray(bits.view(bool), missing)
    code = "i8" if _T.is_temporal(type_) else type_.to_pandas_dtype()
    values = np.require(np.frombuffer(data, code, len(whole)), requirements="W")
    if not _T.is_temporal(type_):
        return pd.arrays.IntegerArray(values, missing)
    np.putmask(values, missing, pd.NaT.value)
    times = pd.array(values.view(f"{'M' if _T.is_timestamp(type_) else 'm'}8[{type_.unit}]"), copy=False)
    return times.view(pd.DatetimeTZDtype(type_.unit, type_.tz)) if getattr(type_, "tz", None) else times


def _lists(lists: pa.Array) -> pa.Array | None:
    """Return lists whose elements XCom keeps, or ``None``. It makes floats of numbers beside a NULL."""
    elements = lists.flatten()
    type_ = elements.type
    if _T.is_nested(type_) or _T.is_interval(type_) or (elements.null_count and _T.is_floating(type_)):
        return None
    if elements.null_count and _T.is_integer(type_):
        elements = elements.cast(pa.decimal128(20, 0))
    elif isinstance(type_, pa.BaseExtensionType):
        elements = as_text(elements)
    return regroup(lists, elements)
