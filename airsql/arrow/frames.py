"""DataFrames and Python values as Arrow, with every value kept exactly."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from airsql.arrow import decimal_objects
from airsql.arrow.arrays import (
    UNBOUNDED,
    is_text,
    nested_type,
)
from airsql.arrow.convert import Limits, convert_batch
from airsql.arrow.errors import naming_column
from airsql.arrow.parallel import each_column
from airsql.arrow.text import dumps
from airsql.errors import AirsqlError
from airsql.model.source import refuse_repeats

_T = pa.types
_UNBOUNDED = {UNBOUNDED: "true"}
# The first match counts: a bool is also an int, and a datetime is also a date.
_KINDS: Mapping[str, type | tuple[type, ...]] = {
    "bool": (bool, np.bool_),
    "timedelta": (dt.timedelta, np.timedelta64),
    "int": (int, np.integer),
    "float": (float, np.floating),
    "str": str,
    "bytes": (bytes, bytearray, memoryview),
    "datetime": (dt.datetime, np.datetime64),
    "date": dt.date,
    "time": dt.time,
    "Decimal": Decimal,
    "UUID": UUID,
    "dict or list": (Mapping, list, tuple, np.ndarray),
}


def from_frame(frame: Any) -> pa.Table:
    """Return a DataFrame's columns, after the named levels of its index, as an Arrow table.

    NaN is NULL in numpy and object columns, where it is pandas's mark for a missing value. A frame of
    another library, such as Polars, gives its own Arrow form.

    :raises AirsqlError: Naming a column that mixes kinds of value, or whose values have no Arrow type.
    """
    if not isinstance(frame, pd.DataFrame):
        return _from_stream(pa.RecordBatchReader.from_stream(frame))
    columns = [*_index_columns(frame), *frame.items()]
    names = ["_".join(filter(None, map(str, n))) if isinstance(n, tuple) else str(n) for n, _ in columns]
    refuse_repeats(names)
    named = [(name, values) for name, (_, values) in zip(names, columns, strict=True)]
    arrays = each_column(_table_column, named, len(frame))
    fields = [
        # The digits that today's Decimal objects happen to have must not limit a new table's later rows.
        pa.field(name, a.type, metadata=_UNBOUNDED if _T.is_decimal(a.type) and v.dtype == object else None)
        for (name, v), a in zip(named, arrays, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _table_column(name: str, values: pd.Series | pd.Index) -> pa.Array | pa.ChunkedArray:
    advice = "Give it one type, for example with .astype('string')."
    with naming_column(name, "of the DataFrame cannot be written", advice):
        return _to_arrow(values)


def from_values(values: list[Any]) -> pa.Array:
    """Return values as an array. Only ``None`` is NULL, and dicts, whose keys may vary, are JSON.

    :raises TypeError: Or one of ``CONVERSION_ERRORS``, if no one type holds them all exactly.
    """
    present = [value for value in values if value is not None]
    array = _from_objects(present, set(map(type, present)))
    if "struct<" in str(array.type):
        array = pa.array(map(_document, present), pa.string()).cast(pa.json_())
    if len(present) == len(values):
        return array
    missing = np.fromiter((value is None for value in values), bool, len(values))
    return array.take(pa.array(np.cumsum(~missing) - 1, mask=missing))


def names_and_cells(frame: Any) -> list[Any]:
    """Return the column names of any library's frame, and every value that could hold text."""
    if isinstance(frame, pd.DataFrame):
        return [*frame.columns, *frame.select_dtypes(exclude="number").to_numpy(object).ravel()]
    table = from_frame(frame)
    textual = (column for column in table.columns if is_text(column.type) or _T.is_nested(column.type))
    return [*table.column_names, *(cell for column in textual for cell in column.to_pylist())]


def _from_stream(reader: pa.RecordBatchReader) -> pa.Table:
    """Replace the views and dictionaries that Polars exports, which few of Arrow's kernels take."""
    refuse_repeats(reader.schema.names)
    schema = pa.schema(field.with_type(nested_type(field.type)) for field in reader.schema)
    limits = list(map(Limits, schema.types))
    batches = (convert_batch(batch, limits, "the DataFrame").columns for batch in reader)
    return pa.Table.from_batches((pa.record_batch(arrays, schema=schema) for arrays in batches), schema)


def _index_columns(frame: pd.DataFrame) -> Iterator[tuple[Any, pd.Index]]:
    """Yield the named levels of the index. An unnamed level of integers only numbers the rows."""
    for position, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(position)
        if name is None and len(level) and level.inferred_type != "integer":
            raise AirsqlError(
                "The DataFrame's index holds labels but has no name, so they would be lost. Name it with "
                ".rename_axis(...) to write it as a column, or drop it with .reset_index(drop=True)."
            )
        # set_index(drop=False) leaves the same values in both places.
        if name is not None and not (name in frame.columns and level.equals(pd.Index(frame[name]))):
            yield name, level


def _to_arrow(values: pd.Series | pd.Index) -> pa.Array | pa.ChunkedArray:
    if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
        values = values.astype("string")
    elif isinstance(values.dtype, pd.CategoricalDtype):
        codes = np.asarray(values.array.codes)
        return _to_arrow(values.dtype.categories).take(pa.array(codes, mask=codes < 0))
    elif isinstance(values.dtype, pd.SparseDtype):
        values = pd.Series(values.array.to_dense())
    if values.dtype.kind in "biuMm" and not isinstance(values.dtype, pd.ArrowDtype):
        return _from_numpy_backed(values)
    if values.dtype != object:
        return pa.array(values)
    objects = values.to_numpy()
    # An array of objects holds their addresses, so the usual mark of a missing value is found at once.
    valid = np.frombuffer(objects.tobytes(), np.uintp) != id(None)
    present = objects.take(rows := valid.nonzero()[0])
    types = set(map(type, listed := present.tolist()))
    if types != {Decimal} and (missing := pd.isna(present)).any():
        if Decimal in set(map(type, present[missing])):
            raise ValueError(decimal_objects.HOLDS_NAN)
        valid[rows[missing]] = False
        rows = rows[~missing]
        types = set(map(type, listed := present[~missing].tolist()))
    array = _from_objects(listed, types)
    if len(rows) == len(objects):
        return array
    places = np.zeros(len(objects), np.int64)
    places[rows] = np.arange(len(rows))
    return array.take(_with_validity(pa.array(places), valid))


def _with_validity(values: pa.Array, valid: Any) -> pa.Array:
    """Arrow's own ``mask`` is several times slower."""
    bits = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(values.type, len(values), [bits, values.buffers()[1]])


def _from_numpy_backed(values: pd.Series | pd.Index) -> pa.Array:
    """Arrow's own conversion is slow beside NULLs."""
    type_ = pa.array(values.array[:0]).type
    # A nullable array's own numbers are private, but spare a copy in which the NULLs are filled.
    data = values.array.asi8 if _T.is_temporal(type_) else getattr(values.array, "_data", None)
    if not isinstance(data, np.ndarray):
        data = values.to_numpy(type_.to_pandas_dtype(), na_value=0)
    return _with_validity(pa.array(np.ascontiguousarray(data)), ~np.asarray(values.isna())).view(type_)


def _kind(type_: type) -> str:
    return next((kind for kind, types in _KINDS.items() if issubclass(type_, types)), type_.__name__)


def _from_objects(objects: list[Any], types: set[type]) -> pa.Array:
    kinds = set(map(_kind, types))
    if len(kinds) > 1 and kinds not in ({"int", "float"}, {"int", "Decimal"}):
        raise TypeError(f"it mixes {' and '.join(sorted(kinds))} values")
    if kinds == {"dict or list"}:
        return _from_nested(objects)
    if kinds == {"UUID"}:
        return pa.array([value.bytes for value in objects], pa.binary(16)).cast(pa.uuid())
    if kinds & {"datetime", "time", "timedelta"}:
        return _from_times(objects, *kinds)
    if "Decimal" in kinds or (kinds == {"int"} and not -(2**63) <= min(objects) <= max(objects) < 2**63):
        numbers = [Decimal(str(number)) for number in objects] if "int" in kinds else objects
        return decimal_objects.from_objects(numbers)
    return pa.array(objects)


def _from_times(objects: list[Any], kind: str) -> pa.Array:
    zoned = {getattr(value, "tzinfo", None) is not None for value in objects}
    if len(zoned) > 1:
        raise TypeError("it mixes times with and without a zone")
    if kind == "time":
        return pa.array([value.isoformat() for value in objects] if True in zoned else objects)
    unit = "ns" if any(getattr(v, "nanosecond", 0) or getattr(v, "nanoseconds", 0) for v in objects) else "us"
    zone = "UTC" if True in zoned else None
    return pa.array(objects, pa.timestamp(unit, zone) if kind == "datetime" else pa.duration(unit))


def _native(value: Any) -> Any:
    """Replace the numpy values that XCom and Parquet leave inside lists and dicts."""
    if isinstance(value, Mapping):
        return {key: _native(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_native(item) for item in value]
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value)
    if value is pd.NA or value is pd.NaT:
        return None
    return value.item() if isinstance(value, np.generic) else value


def _from_nested(objects: list[Any]) -> pa.Array:
    """Return lists or structs if Arrow gives the very same values back, and JSON if not."""
    with suppress(pa.ArrowException, OverflowError, TypeError, RecursionError):
        natives = list(map(_native, objects))
        array = pa.array(natives)
        if _suits_parquet(array.type) and _same(array.to_pylist(), natives):
            return array
    return pa.array(map(_document, objects), pa.string()).cast(pa.json_())


def _suits_parquet(type_: pa.DataType, depth: int = 0) -> bool:
    """Parquet cannot store a struct without fields, and its readers limit the depth."""
    fields = (type_.field(index).type for index in range(type_.num_fields))
    return depth < 32 and type_ != pa.struct([]) and all(_suits_parquet(t, depth + 1) for t in fields)


def _document(value: Any) -> str:
    try:
        return dumps(_native(value))
    except RecursionError:  # Python's own encoder knows fewer types, but goes deeper.
        return json.dumps(value, allow_nan=False, separators=(",", ":"))


def _same(first: list[Any], second: list[Any]) -> bool:
    # Equality alone would take 1.0 for True, and would never find NaN the same as itself.
    ours, theirs = repr(first), repr(second)
    return ours == theirs or (
        first == second and all(ours.count(b) == theirs.count(b) for b in ("True", "False"))
    )
