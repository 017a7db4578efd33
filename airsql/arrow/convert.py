"""The one conversion of values to a column's type: each value arrives exactly, or is refused.

A backend states what each of its columns can hold as :class:`Limits`, and calls :func:`convert_batches`.
Values that already have the column's type are only checked. Values of a related type are cast, and all others
are formatted as text and parsed.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio.to_thread
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airsql.arrow import intervals, numbers, times
from airsql.arrow.arrays import (
    all_match,
    check_time_range,
    children,
    family,
    is_number,
    is_text,
    map_entries,
    nulled,
    plain,
    plain_type,
    raw,
    regroup,
    text_bytes,
)
from airsql.arrow.errors import CONVERSION_ERRORS, first_refused, refuse_if
from airsql.arrow.text import as_json, as_text
from airsql.errors import AirsqlError
from airsql.model.source import Batches

ANY_TEXT = "(?s:.*)"
# An Arrow array here would import pandas, which a statement on DuckDB does without.
_BOOLEANS = ["false", "f", "no", "n", "off", "0", "true", "t", "yes", "y", "on", "1"]
_JSON = msgspec.json.Decoder(msgspec.Raw)


@dataclass(frozen=True)
class Limits:
    """What a column can hold. In a nested type, the limits apply to every value inside.

    :param type: The Arrow type that holds the column's values.
    :param name: The type as the database spells it, for error messages.
    :param step: The finest step that a time, timestamp or interval keeps, in microseconds.
    :param characters: The most characters of text.
    :param padded: Spaces at the end of text do not count towards ``characters``.
    :param bytes: The most bytes of text.
    :param nul: Text may hold the character NUL.
    :param nan: A float may be NaN.
    :param null_elements: A list may hold a NULL.
    :param null_lists: A list may itself be NULL.
    :param rounds: The user has asked for a float, and so for its rounding.
    :param literals: A regular expression for text that the database itself reads exactly, such as
        ``infinity`` for a date. Such text is passed on as it is, and so a column of text stays text.
    """

    type: pa.DataType
    name: str = ""
    step: int = 1
    characters: int | None = None
    padded: bool = False
    bytes: int | None = None
    nul: bool = True
    nan: bool = True
    null_elements: bool = True
    null_lists: bool = True
    rounds: bool = False
    literals: str = ""

    def converted_type(self, source: pa.DataType) -> pa.DataType:
        """Return the type that :func:`convert` gives to values of this one."""
        return pa.string() if self.literals and _goes_by_text(plain_type(source), self.type) else self.type


def convert(values: pa.Array, limits: Limits) -> pa.Array:
    """Return the same values in a column's type.

    :raises ValueError: Or another of ``CONVERSION_ERRORS``, if any value would change.
    """
    values = plain(values)
    if limits.literals and _goes_by_text(values.type, limits.type):
        return _as_literals(as_text(values), limits)
    converted = _cast(values, limits.type, limits.rounds)
    _check(converted, limits)
    return converted


def convert_batch(
    batch: pa.RecordBatch,
    columns: Sequence[Limits],
    table: object,
    first_row: int = 1,
    function: Callable[[pa.Array, Limits], pa.Array] = convert,
) -> pa.RecordBatch:
    """Convert each column of a batch.

    :param table: Names the destination in an error.
    :param function: Stands in for :func:`convert`, in a backend that adds a step of its own.
    :raises AirsqlError: Naming the column, the row and the value.
    """
    arrays = []
    for name, values, limits in zip(batch.schema.names, batch.columns, columns, strict=True):
        try:
            arrays.append(function(values, limits))
        except CONVERSION_ERRORS as error:
            row, reason = first_refused(lambda part: function(part, limits), values, error)  # noqa: B023
            shown = "it"
            with suppress(*CONVERSION_ERRORS):
                shown = repr((as_text(values[row : row + 1])[0].as_py() or "")[:60])
            raise AirsqlError(
                f"Column {name!r} of {table} cannot hold the value in row {first_row + row}: {shown} does "
                f"not fit {limits.name or limits.type} ({str(reason).rstrip('.')}). Change the value at its "
                "source, or give the column another type."
            ) from None
    return pa.RecordBatch.from_arrays(arrays, batch.schema.names)


def convert_batches(batches: Batches, columns: Sequence[Limits], table: object) -> Batches:
    """Convert a stream of rows, a batch at a time and in a thread. See :func:`convert_batch`."""

    async def chunks() -> AsyncIterator[pa.RecordBatch]:
        row = 1
        async for batch in batches:
            yield await anyio.to_thread.run_sync(convert_batch, batch, columns, table, row)
            row += batch.num_rows

    pairs = zip(batches.schema, columns, strict=True)
    return Batches(pa.schema((f.name, limits.converted_type(f.type)) for f, limits in pairs), chunks())


def parse(text: pa.Array, type_: pa.DataType) -> pa.Array:
    """Read text, which has no space around it, as values of a type that is not nested."""
    match family(type_):
        case "integer" | "decimal" | "float":
            return numbers.parse_numbers(text, type_)
        case "date" | "timestamp":
            return times.parse_timestamps(text, type_)
        case "time":
            return times.parse_times(text, type_)
        case "interval":
            return intervals.convert_intervals(intervals.parse_intervals(text), type_)
        case "boolean":
            found = pc.index_in(pc.ascii_lower(text), pa.array(_BOOLEANS))
            if found.null_count == text.null_count:
                return pc.greater_equal(found, len(_BOOLEANS) // 2)
        case "uuid":
            digits = pc.replace_substring(pc.ascii_trim(text, "{}"), "-", "")
            if all_match(digits, "[0-9a-fA-F]{32}"):
                data = pa.py_buffer(bytes.fromhex(raw(digits.fill_null("0" * 32)).decode()))
                storage = pa.Array.from_buffers(pa.binary(16), len(text), [None, data])
                return nulled(storage, text.is_null()).cast(type_)
        case "json":
            for document in text.drop_null().to_pylist():
                _JSON.decode(document)
            return text.cast(type_)
    raise ValueError(f"it is not a valid {family(type_)}")


def _goes_by_text(source: pa.DataType, target: pa.DataType) -> bool:
    """Tell whether values have to be formatted and parsed, because no cast joins the two types."""
    families = {family(source), family(target)}
    if is_text(source) or (family(source), family(target)) == ("float", "decimal"):
        return True
    related = ({"integer", "decimal", "float"}, {"date", "timestamp"}, {"binary", "uuid"})
    return len(families) > 1 and not any(families <= group for group in related)


def _as_literals(text: pa.Array, limits: Limits) -> pa.Array:
    _check(text, Limits(text.type, nul=limits.nul))
    if limits.literals == ANY_TEXT:
        return text
    others = pc.invert(pc.match_substring_regex(text, f"^(?:{limits.literals})$")).fill_null(False)
    if not others.true_count:
        return text
    rewritten = as_text(convert(text.filter(others), replace(limits, literals="")))
    return pc.replace_with_mask(text, others, rewritten)


def _cast(values: pa.Array, type_: pa.DataType, rounds: bool) -> pa.Array:
    values = plain(values)
    if values.type == type_:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), type_)
    source, target = family(values.type), family(type_)
    if target == "text":
        return as_text(values).cast(type_)
    if target == "json" and source != "text":
        return as_json(values).cast(type_)
    if target == "float" and rounds:
        return (values if source == "float" else as_text(values)).cast(type_)
    if source == "boolean" and is_number(type_):
        return _cast(values.cast(pa.int8()), type_, rounds)
    if _goes_by_text(values.type, type_):
        text = as_text(values)
        if target == "binary":
            return _to_bytes(text).cast(type_)
        return parse(text if target == "json" else pc.utf8_trim_whitespace(text), type_)
    if is_number(type_):
        return numbers.convert_numbers(values, type_)
    if target in ("date", "timestamp"):
        return times.convert_timestamps(values, type_)
    if target == "interval":
        return intervals.convert_intervals(values, type_)
    if target in ("list", "struct", "map"):
        return _cast_nested(values, type_, rounds)
    return (values.cast(pa.binary(16)) if target == "uuid" else values).cast(type_)


def _cast_nested(values: pa.Array, type_: pa.DataType, rounds: bool) -> pa.Array:
    if pa.types.is_map(type_):
        entry = pa.struct([type_.key_field, type_.item_field])
        return _cast(map_entries(values), pa.list_(entry), rounds).view(type_)
    if not pa.types.is_struct(type_):
        return regroup(values, _cast(values.flatten(), type_.value_type, rounds)).cast(type_)
    given = {field.name.casefold(): child for field, child in zip(values.type, values.flatten(), strict=True)}
    if len(given) < values.type.num_fields:
        raise ValueError("two of its members have names that differ only in letter case")
    members = [_cast(given.pop(f.name.casefold(), pa.nulls(len(values))), f.type, rounds) for f in type_]
    if given:
        raise ValueError(f"there is no place for its member {next(iter(given))!r}")
    return pa.StructArray.from_arrays(members, fields=list(type_), mask=values.is_null())


def _to_bytes(text: pa.Array) -> pa.Array:
    """Read ``\\x`` and hexadecimal digits, as :func:`as_text` writes them. Other text stands for itself."""

    def read(value: str) -> bytes:
        return bytes.fromhex(value[2:]) if value.startswith("\\x") else value.encode()

    if not pc.starts_with(text, "\\x").true_count:
        return text
    return pa.array([value and read(value) for value in text.to_pylist()], pa.binary())


def _check(values: pa.Array, limits: Limits) -> None:
    """Refuse what the Arrow type can hold and the column cannot."""
    kind = family(values.type)
    if kind == "list" and values.null_count and not limits.null_lists:
        raise ValueError("a NULL array is stored as empty only if the Table's schema_fields give its type")
    if values.null_count == len(values):
        return
    for child in children(values if limits.null_lists else values.drop_null()):
        if kind == "list" and child.null_count and not limits.null_elements:
            raise ValueError("an array cannot have a NULL element")
        _check(child, limits)
    if kind in ("date", "time", "timestamp"):
        check_time_range(values)
        times.check_step(values, limits.step)
    elif kind == "interval":
        intervals.check_step(values, limits.step)
    elif kind == "float" and not limits.nan:
        refuse_if(pc.is_nan(values), "the column cannot hold NaN")
    elif kind == "text":
        if not limits.nul and text_bytes(values.cast(pa.string())).min(initial=1) == 0:
            raise ValueError(
                "it has a NUL character, which strip_nul=True removes in a transfer or file load"
            )
        if limits.characters is not None:
            counted = pc.ascii_rtrim(values, " ") if limits.padded else values
            refuse_if(pc.greater(pc.utf8_length(counted), limits.characters), "it is too long")
        if limits.bytes is not None:
            refuse_if(pc.greater(pc.binary_length(values), limits.bytes), "it is too long")
