"""Finding the rows of a JSON document, and giving them as JSON Lines. ijson streams an array."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import ijson
import msgspec

from airsql.arrow.errors import CONVERSION_ERRORS
from airsql.errors import AirsqlError
from airsql.files.columns import ColumnNames
from airsql.files.formats.headers import doubtful_index
from airsql.files.formats.json_text import cause_in, error_offset, likely_cause, with_quoted_words
from airsql.files.inputs import BLOCK_BYTES, MOST_ROW_BYTES
from airsql.files.values.json_values import OBJECT, PAIRS, refuse_repeated_keys
from airsql.model.file import File

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_COLUMNS = msgspec.json.Decoder(dict[str, dict[str, msgspec.Raw]])
_INDENTED = re.compile(rb"\s*\{[ \t]*[\r\n]")
_ROWS = re.compile(rb"\[\s*[{\]]")
# ijson gives a Decimal, which spells a very small or large number in its own way, such as 1E-7.
_RESPELT = re.compile(rb"E[-+]\d+[,\]}]")
_STRING_OR_RESPELT = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*"|(?<=[:,\[])-?[\d.]+E[-+]\d+)')
_SMALL_OR_LARGE = re.compile(rb"[:,\[\s](-?(?:0\.0{6}\d*|\d+(?:\.\d+)?[eE][-+]?\d{1,6}))(?=[,\]}\s])")
# ijson would turn half of a surrogate pair into another character.
_HALF_PAIR = re.compile(rb"(?si)\\\\|(\\ud[89ab]..(?!\\ud[c-f])(?=.{4}|\x22))")


def as_lines(
    pieces: Iterator[bytes], file: File, names: ColumnNames, where: str
) -> tuple[str, Iterator[bytes]]:
    """Return a file's rows as JSON Lines, after what messages should call a line: ``line`` or ``row``."""
    start = next(pieces, b"")
    if b"\0" in start[:4]:
        raise AirsqlError(f"{where} has NUL characters. Give the File its encoding, such as 'utf-16-le'.")
    if file.json_path or start.lstrip().startswith(b"["):
        return "row", _array_lines(with_quoted_words(chain([start], pieces)), file.json_path or "", where)
    if not start.lstrip().startswith(b"{") or (file.kind == "jsonl" and not _INDENTED.match(start)):
        return "line", chain([start], pieces)
    pieces = with_quoted_words(chain([start], pieces))
    start, document = _only_object(next(pieces), pieces, where, file.skip_rows or 0)
    # Blocks are cut at their last line end, which must not fall inside the object.
    lines = chain([start if document is None else start + b"\n"], pieces)
    if file.kind == "jsonl":
        return "line", lines
    if document is not None and (columns := _by_column(start, file, names, where)):
        return "row", _transposed(columns)
    if file.kind == "json_columns":
        raise AirsqlError(f"{where} is not one object of up to 64 MiB whose every value is an object.")
    unknown = {key: value for key, value in (document or {}).items() if not names.count_known([key])}
    if path := _path_to_rows(unknown):
        raise AirsqlError(
            f"{where} is one object, which could be a row or hold the rows. Give the File "
            f"json_path={path!r} for the rows there, or format='jsonl' for one row."
        )
    return "line", lines


def _only_object(
    data: bytes, pieces: Iterator[bytes], where: str, skipped: int
) -> tuple[bytes, dict[str, msgspec.Raw] | None]:
    """Read to the end of the first object. Return what was read, and that object if the file has no more."""
    while len(data) <= MOST_ROW_BYTES:
        data += (more := b"".join(islice(pieces, len(data) // BLOCK_BYTES + 1)))
        try:
            document = OBJECT.decode(data)
        except CONVERSION_ERRORS as error:
            if more and "truncated" in str(error):
                continue
            if _INDENTED.match(data) and "trailing char" not in str(error):
                offset = error_offset(data, error)
                line = skipped + 1 + data.count(b"\n", 0, offset)
                near = data[max(offset - 40, 0) : offset + 10].decode(errors="replace")
                reason = f"{error}, near {' '.join(near.split())}"
                raise _malformed(f"{where}, at line {line},", reason, cause_in(data, error)) from None
            break
        if not more:
            return data, document
    return data, None


def _malformed(place: str, reason: str, cause: str) -> AirsqlError:
    return AirsqlError(f"{place} cannot be read as a JSON document: {reason}. {cause}".strip())


def _stream_error(place: str, error: Exception) -> AirsqlError:
    """ijson gives its reason, then a line of the text, and then an arrow below the place in that line."""
    said = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error).encode()
    reason, text, arrow, *_ = *said.split(b"\n"), b"", b""
    words, near, before = (part.decode(errors="ignore") for part in (reason, text, text[: arrow.find(b"^")]))
    shown = " ".join(f"{words} {near}".split())[:200]
    return _malformed(place, shown, likely_cause(words, before, near[len(before) :]))


def _path_to_rows(document: dict[str, msgspec.Raw], depth: int = 4) -> str | None:
    """Return the keys that lead to an array of objects, the largest first."""
    for key, value in sorted(document.items(), key=lambda item: -len(item[1])):
        if _ROWS.match(value):
            return key
        if depth and bytes(value)[:1] == b"{" and (inner := _path_to_rows(OBJECT.decode(value), depth - 1)):
            return f"{key}.{inner}"
    return None


def _by_column(data: bytes, file: File, names: ColumnNames, where: str) -> dict[str, dict[str, Any]] | None:
    """Recognise what pandas writes by default: an object for each column, keyed by the index."""
    try:
        columns = _COLUMNS.decode(data)
    except CONVERSION_ERRORS:
        return None
    labels = list(next(iter(columns.values()), ()))
    is_table = bool(labels) and all(list(column) == labels for column in columns.values())
    is_numbered = is_table and labels == list(map(str, range(len(labels))))
    if file.kind == "json_columns" or is_numbered:
        try:
            for pairs in (outer := PAIRS.decode(data.decode()), *(inner for _, inner in outer)):
                refuse_repeated_keys(pairs)
        except ValueError as error:
            raise AirsqlError(f"{where}: {error}. Save it with orient='records'.") from None
        if not names.expects("column_1"):
            if is_numbered or (names.target and not any(columns.values())):
                return columns
            if names.target:
                raise doubtful_index(where, "column_1", names)
        return {"column_1": {label: label for column in columns.values() for label in column}, **columns}
    holds_rows = any(_ROWS.match(value) for column in columns.values() for value in column.values())
    if is_table and not holds_rows and (len(columns) > 1 or all(map(str.isdigit, labels))):
        raise AirsqlError(
            f"{where} is one object, which could be a row or a table. Give the File format='json_columns' if "
            "each key is a column, as pandas's to_json() writes, or format='jsonl' for one row."
        )
    return None


def _transposed(columns: dict[str, dict[str, Any]]) -> Iterator[bytes]:
    labels = iter(dict.fromkeys(chain.from_iterable(columns.values())))
    while some := list(islice(labels, 10_000)):
        yield _ENCODER.encode_lines(
            {name: column[label] for name, column in columns.items() if label in column} for label in some
        )


class _Object(dict[str, Any]):
    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            refuse_repeated_keys([(key, value)] * 2)
        dict.__setitem__(self, key, value)


def _array_lines(pieces: Iterator[bytes], path: str, where: str) -> Iterator[bytes]:
    rows, arrays = ijson.sendable_list(), ijson.sendable_list()
    parser = ijson.items_coro(rows, f"{path}.item" if path else "item", map_type=_Object)
    # Items alone cannot tell an empty array from a wrong path, so events are watched up to the array.
    watcher, is_found = ijson.parse_coro(arrays), not path
    count = waiting = 0
    source: list[bytes] = []
    try:
        for piece in _checked(pieces):
            if not is_found:
                watcher.send(piece)
                is_found = (path, "start_array", None) in arrays
                arrays.clear()
            parser.send(piece)
            waiting = 0 if rows else waiting + len(piece)
            if waiting > MOST_ROW_BYTES:
                raise ValueError("64 MiB pass without a row")
            count += len(rows)
            source.append(piece)
            yield _as_written(_ENCODER.encode_lines(rows), source)
            if rows:
                del source[:-1]
            rows.clear()
        parser.close()
    except (ijson.JSONError, *CONVERSION_ERRORS) as error:
        raise _stream_error(f"{where}, at row {count + len(rows) + 1},", error) from None
    finally:
        for unfinished in (parser, watcher):
            with suppress(ijson.JSONError, *CONVERSION_ERRORS):
                unfinished.close()
    if not is_found:
        raise AirsqlError(f"{where} has no array at json_path={path!r}. Give the keys that lead to the rows.")


def _as_written(lines: bytes, source: list[bytes]) -> bytes:
    """Give each number that gained or changed an exponent the spelling that it has in the source."""
    if not _RESPELT.search(lines):
        return lines
    # Of two spellings of one number, the longer is kept, so plain digits never gain an exponent.
    numbers = sorted(_SMALL_OR_LARGE.findall(b"".join(source)), key=len)
    spellings: dict[bytes, bytes] = {str(Decimal(number.decode())).encode(): number for number in numbers}
    parts: list[bytes] = _STRING_OR_RESPELT.split(lines)
    return b"".join([spellings.get(part, part) for part in parts])


def _checked(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Pass text on, unless a string in it is not valid Unicode."""
    tail = b""
    for piece in filter(None, pieces):
        data = tail + piece
        if (b"\\ud" in data or b"\\uD" in data) and any(_HALF_PAIR.findall(data)):
            raise ValueError("a string has half of a surrogate pair, which is not valid Unicode")
        tail = data[len(data[:-10].rstrip(b"\\")) :]
        yield piece
