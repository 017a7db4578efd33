"""JSON Lines, and the rows of JSON documents, as blocks of columns. Each value stays source text."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from airsql.arrow.arrays import count_byte, count_newlines
from airsql.arrow.errors import CONVERSION_ERRORS
from airsql.errors import AirsqlError
from airsql.files.columns import ColumnNames, TextBlock
from airsql.files.formats.json_documents import as_lines
from airsql.files.formats.json_text import cause_in, quote_not_finite
from airsql.files.formats.lines import without_first, without_footer
from airsql.files.inputs import MOST_ROW_BYTES, InputFiles
from airsql.files.stores.base import Entry
from airsql.files.values.json_values import (
    OBJECT,
    PAIRS,
    Source,
    gather,
    may_repeat_keys,
    refuse_repeated_keys,
)

_Row = dict[str, msgspec.Raw]

_LINE_END = re.compile(r"\r\n?|\n")


class JsonReader:
    """Splits lines into columns. Rows with the keys of the block before take a much quicker decoder.

    :param skip: Columns of which only the names are wanted.
    """

    def __init__(self, inputs: InputFiles, names: ColumnNames, skip: frozenset[str]) -> None:
        self._inputs = inputs
        self._names = names
        self._skip = skip
        self._decoder: msgspec.json.Decoder[Any] | None = None
        self._fields: dict[str, str] = {}

    def blocks(self, entry: Entry) -> Iterator[TextBlock]:
        """Yield a file's rows. A block has only the columns that its rows mention."""
        file, where, rest = self._inputs.file, self._inputs.address(entry), b""
        with closing(self._inputs.text(entry)) as text:
            pieces = without_first(text, file.skip_rows, where) if file.skip_rows else text
            pieces = without_footer(pieces, file.skip_footer) if file.skip_footer else pieces
            unit, pieces = as_lines(pieces, file, self._names, where)
            prefix, line = f"{where}, {unit}", 1 + (file.skip_rows or 0) * (unit == "line")
            for piece in chain(pieces, [b"\n"]):
                data, _, rest = (rest + piece).rpartition(b"\n")
                if len(rest) > MOST_ROW_BYTES:
                    raise AirsqlError(
                        f"{where} has a line of over 64 MiB. If it is one document that holds an array of "
                        "rows, give the File the json_path that leads to them."
                    )
                block = self._split(data, line, prefix, where)
                if not self._skip and may_repeat_keys(data, block.columns.values()):
                    _check_keys(prefix, data, line)
                if block.rows:
                    yield block
                line += count_newlines(data) + (b"\n" in piece)

    def _split(self, data: bytes, line: int, prefix: str, where: str) -> TextBlock:
        place = partial(_place, prefix, data, line)
        # That decoder makes room for every field in every row, which sparse rows must not cost.
        if self._decoder and count_byte(data, "{") * len(self._fields) <= len(data):
            with suppress(*CONVERSION_ERRORS):
                records = self._decoder.decode_lines(data)
                columns = {
                    name: self._gather(name, map(attrgetter(field), records))
                    for name, field in self._fields.items()
                }
                return TextBlock(columns, len(records), place, is_json=True)
        return self._split_any(_decode(data, line, prefix), place, where)

    def _split_any(self, rows: list[_Row], place: Callable[[int], str], where: str) -> TextBlock:
        """Keep only the values that are present, so that the work follows the file's size."""
        shapes: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            shapes[tuple(row)].append(index)
        places: dict[str, list[int]] = defaultdict(list)
        sources: dict[str, list[Source]] = defaultdict(list)
        pairs: dict[tuple[str, str], None] = {}
        for keys, indices in shapes.items():
            alike = [rows[index] for index in indices]
            for name, position in self._names.select(keys, where, ordered=False).items():
                pairs[keys[position], name] = None
                places[name] += indices
                sources[name] += map(itemgetter(keys[position]), alike)
        self._expect(pairs)
        columns, sparse = {}, {}
        for name, indices in places.items():
            columns[name] = self._gather(name, sources[name])
            if len(shapes) > 1 and name not in self._skip:
                order = np.argsort(indices)
                columns[name], sparse[name] = columns[name].take(order), np.array(indices)[order]
        return TextBlock(columns, len(rows), place, is_json=True, sparse=sparse)

    def _gather(self, name: str, sources: Iterable[Source]) -> pa.Array:
        return gather([] if name in self._skip else list(sources))

    def _expect(self, pairs: Collection[tuple[str, str]]) -> None:
        """Build the decoder for these keys and their columns, if they match one to one."""
        self._decoder = None
        self._fields = {name: f"f{index}" for index, (_, name) in enumerate(pairs)}
        keys = {self._fields[name]: key for key, name in pairs}
        if pairs and len(set(keys.values())) == len(pairs):
            # msgspec refuses a field whose name needs escaping.
            with suppress(ValueError):
                fields = [(field, msgspec.Raw, b"") for field in keys]
                record = msgspec.defstruct("Row", fields, rename=keys, forbid_unknown_fields=True, gc=False)
                self._decoder = msgspec.json.Decoder(record)


def _objects(prefix: str, data: bytes, line: int) -> Iterator[tuple[str, Any]]:
    """Yield the place and the members of each object. One may share its line, or take several."""
    text, start, end = data.decode(), 0, 0
    while (found := text.find("{", end)) >= 0:
        line, start = line + len(_LINE_END.findall(text, start, found)), found
        pairs, end = PAIRS.raw_decode(text, start)
        yield f"{prefix} {line}", pairs


def _place(prefix: str, data: bytes, line: int, row: int) -> str:
    return next(islice(_objects(prefix, data, line), row, None))[0]


def _check_keys(prefix: str, data: bytes, line: int) -> None:
    for place, pairs in _objects(prefix, data, line):
        try:
            refuse_repeated_keys(pairs)
        except ValueError as error:
            raise AirsqlError(f"{place}: {error}. Remove one.") from None


def _decode(data: bytes, first: int, prefix: str) -> list[_Row]:
    with suppress(*CONVERSION_ERRORS):
        return OBJECT.decode_lines(data)
    lines = enumerate(data.splitlines(), first)
    return [_decode_line(line, f"{prefix} {number}") for number, line in lines if line.strip()]


def _decode_line(line: bytes, place: str) -> _Row:
    with suppress(*CONVERSION_ERRORS):
        return OBJECT.decode(line)
    try:
        return OBJECT.decode(quoted := quote_not_finite(line))
    except CONVERSION_ERRORS as error:
        text = line[:10_000].decode(errors="replace")
        advice = cause_in(quoted, error, text) or (
            "Each row must be one, either on a line of its own or in an array. If the array is inside a "
            "document, give the File its json_path. skip_rows leaves out the first lines."
        )
        if "truncated" in str(error):
            advice = (
                "A row must end on its line, and a line break in a string must be written as \\n. If the "
                "file was cut off in its last line, skip_footer=1 loads the lines before it."
            )
        raise AirsqlError(f"{place}: {text[:80]!r} is not a JSON object ({error}). {advice}") from None
