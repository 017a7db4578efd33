"""The lines of a CSV export, written by Postgres in the spelling that ``arrow.text`` gives every source.

COPY's CSV has that spelling for most types, and an expression gives it to a few more. Two things are left to
do here, a block at a time: to refuse the values that decoding would refuse, and to spell very small and very
large floats again.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airsql.arrow.arrays import CSV_LINES, NUMERALS, is_bare, is_list, is_text, text_bytes
from airsql.arrow.text import WIDE_SCALE, as_text
from airsql.backends.postgres.client.copy_output import RawRows
from airsql.backends.postgres.client.describing import PgColumn
from airsql.backends.postgres.copy.catalog import statement
from airsql.backends.postgres.copy.decoding import END_OF_DAY, FAR_DATE, refusal
from airsql.backends.postgres.copy.numerics import NOT_FINITE
from airsql.backends.postgres.copy.rows import RowBuffer, Vector, binary_array

_T = pa.types
_UTC = "+00:00"
_WINDOW = 1 << 18  # So many bytes are searched at a time, to stay in the processor's cache.
# Between these sizes, Postgres and Arrow both print a float as its shortest digits and with no exponent.
_PLAIN_FLOATS = {pa.float32(): (2e-4, 1e6), pa.float64(): (2e-4, 1e10)}


class _Edits(NamedTuple):
    """Ranges of a block, and the text to put in the place of each."""

    begins: Vector
    ends: Vector
    texts: pa.Array


def suits_lines(schema: pa.Schema) -> bool:
    """Tell whether Postgres can write these columns, and gains by it. It is slow to quote text."""
    if any(is_list(type_) or _T.is_binary(type_) or _T.is_duration(type_) for type_ in schema.types):
        return False
    texts = sum(is_text(field.type) and _is_quoted(field) for field in schema)
    return len(set(schema.names)) == len(schema) and 2 * texts <= len(schema)


class Lines:
    """The COPY that writes some columns as CSV, and the work on its output.

    :param schema: The fields that the columns would be decoded to.
    """

    def __init__(self, columns: Sequence[PgColumn], schema: pa.Schema, delimiter: str) -> None:
        self.schema = pa.schema([("line", pa.string())], {CSV_LINES: json.dumps(schema.names)})
        self._columns = columns
        self._fields = {f"c{place}": field for place, field in enumerate(schema)}
        self._delimiter = delimiter
        self._inspected: dict[pa.DataType, list[int]] = defaultdict(list)
        for place, type_ in enumerate(schema.types):
            if _T.is_floating(type_) or _T.is_decimal(type_) or _T.is_temporal(type_):
                self._inspected[type_].append(place)

    def query(self, sql: str) -> str:
        """Return the query whose rows COPY is to write."""
        pairs = zip(self._fields.items(), self._columns, strict=True)
        selected = ", ".join(f"{_spelt(name, column, f.type)} AS {name}" for (name, f), column in pairs)
        return f"SELECT {selected} FROM ({statement(sql)}) AS airsql_rows ({', '.join(self._fields)})"

    def options(self) -> Mapping[str, Any]:
        quoted = [name for name, field in self._fields.items() if _is_quoted(field)]
        return {"format": "csv", "delimiter": self._delimiter, "force_quote": quoted or None}

    def finish(self, rows: RawRows) -> pa.RecordBatch:
        """Return whole rows of COPY's output as lines, each with its line break."""
        buffer, width = RowBuffer.of(rows).without_gaps(), len(self._columns)
        bounds = _separators(buffer, self._delimiter)
        before, after = bounds[:-1].reshape(-1, width), bounds[1:].reshape(-1, width)
        edits = []
        for type_, places in self._inspected.items():
            begins, ends = before.take(places, 1).ravel() + 1, after.take(places, 1).ravel()
            filled = np.flatnonzero(begins != ends)
            begins, ends = begins.take(filled), ends.take(filled)
            if _T.is_floating(type_):
                edits.append(_floats(buffer, begins, ends, type_))
                continue
            unfit, reason = _unfit(buffer.data, begins, ends, type_)
            if unfit.any():
                raise refusal(self._columns[places[filled[unfit.argmax()] % len(places)]], reason)
        lines = _edited(buffer, bounds[::width] + 1, edits)
        return pa.record_batch([lines.view(pa.string())], schema=self.schema)


def _is_quoted(field: pa.Field) -> bool:
    return not (is_bare(field.type) or NUMERALS in (field.metadata or {}))


def _spelt(name: str, column: PgColumn, type_: pa.DataType) -> str:
    if column.kind == "timestamptz":  # Setting the session's time zone would change what the query means.
        return f"({name} AT TIME ZONE INTERVAL '0')::text || '{_UTC}'"
    if _T.is_decimal(type_) and type_.scale >= WIDE_SCALE:
        return f"pg_catalog.trim_scale({name})"
    return f"{name}::text" if column.kind in ("bool", "bpchar") else name


def _separators(buffer: RowBuffer, delimiter: str) -> Vector:
    """Return -1, and then where the delimiters and line breaks are that follow an even number of quotes."""
    places, is_open = [np.array([-1])], np.uint64(0)
    for start in range(0, buffer.size, _WINDOW):
        data = buffer.data[start : start + min(_WINDOW, (buffer.size - start + 63) // 64 * 64)]
        # A running XOR over one bit for each byte: first within each word of 64, and then from word to word.
        odd = _bits(data == ord('"'))
        odd[0] ^= is_open
        for power in range(6):
            odd ^= odd << 2**power
        odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
        is_open = odd[-1] >> np.uint64(63)
        found = data == ord(delimiter)
        found |= data == ord("\n")
        if ((bits := _bits(found)) & odd).any():
            found = np.unpackbits((bits & ~odd).view(np.uint8), bitorder="little").view(bool)
        places.append(found.nonzero()[0] + start)
    return np.concatenate(places)


def _bits(flags: Vector) -> Vector:
    return np.packbits(flags, bitorder="little").view("<u8")


def _unfit(data: Vector, begins: Vector, ends: Vector, type_: pa.DataType) -> tuple[Vector, str]:
    """Flag the values that decoding would refuse, and say why."""
    if _T.is_decimal(type_):
        return data.take(begins) == ord("N"), NOT_FINITE
    if _T.is_time(type_):
        return (data.take(begins) == ord("2")) & (data.take(begins + 1) == ord("4")), END_OF_DAY
    # The year must have four digits, and no BC may follow.
    last = ends - (len(_UTC) + 1 if getattr(type_, "tz", None) else 1)
    return (data.take(begins + 4) != ord("-")) | (data.take(last) == ord("C")), FAR_DATE


def _floats(buffer: RowBuffer, begins: Vector, ends: Vector, type_: pa.DataType) -> _Edits:
    values = buffer.pieces(begins, ends).view(pa.string()).cast(type_)
    sizes, (least, most) = np.abs(values.to_numpy()), _PLAIN_FLOATS[type_]
    odd = np.flatnonzero((sizes >= most) | ((sizes < least) & (sizes > 0)))
    return _Edits(begins[odd], ends[odd], as_text(values.take(odd)))


def _edited(buffer: RowBuffer, offsets: Vector, edits: Sequence[_Edits]) -> pa.Array:
    """Return the lines that begin at these offsets, with the edits made."""
    if not any(len(part.begins) for part in edits):
        return binary_array(offsets, buffer.data)
    begins, ends = np.concatenate([(part.begins, part.ends) for part in edits], axis=1)
    order = np.argsort(begins, kind="stable")
    begins, resumes = begins.take(order), np.append(0, ends.take(order))
    texts = pa.concat_arrays([*(part.texts for part in edits), pa.array([""])]).view(pa.binary())
    kept = buffer.pieces(resumes, np.append(begins, buffer.size))
    joined = pc.binary_join_element_wise(kept, texts.take(np.append(order, len(order))), b"")
    shifts = np.frombuffer(joined.buffers()[1], np.int32, len(joined)) - resumes
    return binary_array(offsets + shifts.take(np.searchsorted(begins, offsets)), text_bytes(joined))
