"""CSV files as blocks of text columns.

Arrow splits the fields. Blocks are cut here, because Arrow's own streaming knows no line numbers, limits a
row to its block size, and lets an unclosed quote swallow the rows after it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial, reduce
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
from numpy.typing import NDArray

from airsql.arrow.arrays import count_newlines
from airsql.errors import AirsqlError
from airsql.files.columns import ColumnNames, TextBlock
from airsql.files.formats.csv_layout import CsvLayout, escape_of, find_layout, quote_of
from airsql.files.formats.csv_quotes import Quoting, StrayQuoteError
from airsql.files.formats.headers import select_columns, unnamed_fields
from airsql.files.formats.lines import without_footer
from airsql.files.formats.row_filter import RowFilter
from airsql.files.inputs import MOST_ROW_BYTES, InputFiles
from airsql.files.stores.base import Entry

_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_EITHER_QUOTE = (
    "Give the File quote='' if its quotes are ordinary text, or quote='\"' if they enclose values."
)


def csv_blocks(inputs: InputFiles, names: ColumnNames, entry: Entry) -> Iterator[TextBlock]:
    """Yield a file's rows, after an empty block that names the columns."""
    where = inputs.address(entry)
    with closing(inputs.text(entry)) as text:
        pieces = without_footer(text, inputs.file.skip_footer) if inputs.file.skip_footer else text
        start = next(pieces, b"")
        if layout := find_layout(start, inputs.file, names, where):
            reader = _CsvReader(inputs, layout, names, where)
            yield TextBlock(dict.fromkeys(reader.positions, pa.array([], pa.string())), 0, str)
            yield from reader.blocks(chain([start[layout.size :]], pieces))


def _count_lines(data: bytes) -> int:
    return count_newlines(data) or data.count(b"\r")


class _CsvReader:
    def __init__(self, inputs: InputFiles, layout: CsvLayout, names: ColumnNames, where: str) -> None:
        self._file, self._log, self._layout, self._where = inputs.file, inputs.log, layout, where
        selected = select_columns(layout.header, layout.body, names, where, inputs.log)
        self.positions, self._unnamed, self._counter = selected
        self._delimiter = layout.delimiter.encode()
        marks = (quote_of(self._file).encode(), escape_of(self._file).encode())
        self._quoting = Quoting(self._delimiter, *marks, layout.padded)
        self._bare_null = re.compile(rb"\\N(?![^%b\r\n])" % re.escape(self._delimiter))
        by_program = layout.quoted or not self._file.header
        self._keeps_empty = (self._file.empty_rows or ("keep" if by_program else "skip")) == "keep"
        self._keeps_blank = self._keeps_empty and len(layout.header) == 1
        self._filter = RowFilter(self._file, layout.header, where, self._log, by_program=layout.quoted)
        self._empty_rows = 0

    def blocks(self, pieces: Iterator[bytes]) -> Iterator[TextBlock]:
        if self._layout.title:
            self._log.info(
                "%s: taking %r as a title above the header.", self._where, self._layout.title[:200]
            )
        rest, line = b"", self._layout.lines + 1
        for piece in chain(pieces, [None]):
            data = rest + (piece or b"")
            masked = self._quoting.masked(data)
            quotes = self._quotes(masked, line, data)
            end = len(data) if piece is None else _last_row_end(masked, quotes)
            if len(data) - end > MOST_ROW_BYTES or (piece is None and len(quotes) % 2):
                problem = (
                    "a quote is never closed" if piece is None else "a row is over 64 MiB, or a quote open"
                )
                line += _count_lines(data[:end] if piece else b"")
                raise AirsqlError(f"{self._where}, line {line}: {problem}. {self._quoting.advice(data)}")
            data, rest = data[:end], data[end:]
            if data:
                yield self._block(data, line, lines := _count_lines(data))
                line += lines
        self._filter.finish()
        if self._empty_rows:
            advice = "empty_rows='keep' loads them as rows of NULLs"
            self._log.info(
                "%s: passed over %d rows without any value; %s.", self._where, self._empty_rows, advice
            )

    def _quotes(self, masked: bytes, line: int, data: bytes) -> NDArray[np.intp]:
        try:
            return self._quoting.positions(masked)
        except StrayQuoteError as stray:
            raise AirsqlError(
                f"{self._where}, line {line + _count_lines(data[: stray.offset])}: a quoted value is not "
                f"closed where its field ends. {self._quoting.advice(data[stray.offset :][:65536])} "
                f"Otherwise check the File's delimiter ({self._layout.delimiter!r} was used)."
            ) from None

    def _refuse_doubtful_quotes(self, data: bytes, line: int, lines: int, table: pa.Table) -> None:
        """Ask about quotes where the file makes as much sense without quoting."""
        is_tabbed = self._delimiter == b"\t"
        if lines + (not data.endswith(b"\n")) > table.num_rows and (is_tabbed or table.num_columns > 1):
            row = self._quoting.joined_row(table)
            if row is not None:
                raise AirsqlError(
                    f"{self._place(data, line, None, row)}: a quote joins lines that could each be a row. "
                    + _EITHER_QUOTE
                )
        if is_tabbed:
            offset = self._quoting.needless_quote(data, self._read(data, "", lambda _: "skip"))
            if offset is not None:
                raise AirsqlError(
                    f"{self._where}, line {line + _count_lines(data[:offset])}: a value is in quotes that it "
                    f"does not need, unlike others of its column. {_EITHER_QUOTE}"
                )

    def _block(self, data: bytes, line: int, lines: int) -> TextBlock:
        if self._file.pad_rows:
            data = self._quoting.with_fields(data, len(self._layout.header), self._where)
        table = self._split(data, line)
        if self._file.quote is None and not self._layout.quoted and b'"' in data:
            self._refuse_doubtful_quotes(data, line, lines, table)
        fields, kept = self._wanted([column.combine_chunks() for column in table.columns])
        place = partial(self._place, data, line, kept)
        self._filter.check(fields, place)
        if self._counter:
            self._counter.check(fields[0], place)
        firsts = {at: pc.index(pc.not_equal(fields[at], ""), True).as_py() for at in self._unnamed}
        if filled := [at for at, row in firsts.items() if row >= 0]:
            raise unnamed_fields(place(firsts[filled[0]]), filled, self._layout.lines, self._file)
        return TextBlock(
            {name: fields[position] for name, position in self.positions.items()},
            len(fields[0]),
            place,
            semicolons=self._delimiter == b";",
            may_mark_nulls=self._file.null_text is None
            and b"\\" in data
            and bool(self._bare_null.search(data)),
        )

    def _wanted(self, fields: list[pa.Array]) -> tuple[list[pa.Array], pa.Array | None]:
        """Return the rows to load and, unless they are all the rows, their indices."""
        unwanted = self._filter.unwanted(fields)
        if not self._keeps_empty and all(field.null_count for field in fields):
            empty = reduce(pc.and_, (field.is_null() for field in fields))
            self._empty_rows += empty.true_count
            unwanted = empty if unwanted is None else pc.or_(unwanted, empty)
        if unwanted is None or not unwanted.true_count:
            return fields, None
        kept = pc.indices_nonzero(pc.invert(unwanted))
        return [field.take(kept) for field in fields], kept

    def _split(self, data: bytes, line: int) -> pa.Table:
        ragged = []

        def handle_invalid_row(row: pacsv.InvalidRow) -> str:
            if self._is_blank(row.text.encode()):
                return "skip"
            ragged.append(row)
            return "error"

        try:
            return self._read(data, quote_of(self._file), handle_invalid_row)
        except pa.ArrowInvalid as error:
            raise (
                self._ragged(data, line, ragged[0]) if ragged else AirsqlError(f"{self._where}: {error}")
            ) from None

    def _read(self, data: bytes, quote: str, on_invalid_row: Callable[[pacsv.InvalidRow], str]) -> pa.Table:
        fields = [str(position) for position in range(len(self._layout.header))]
        text = self._quoting.for_arrow(data)
        return pacsv.read_csv(
            # Arrow drops a byte order mark at the start of each block, and so gets one to drop.
            pa.BufferReader(b"\xef\xbb\xbf" + text if text.startswith(b"\xef\xbb\xbf") else text),
            pacsv.ReadOptions(use_threads=False, block_size=len(text) + 4, column_names=fields),
            pacsv.ParseOptions(
                delimiter=self._layout.delimiter,
                quote_char=quote or False,
                escape_char=escape_of(self._file) or False,
                newlines_in_values=True,
                ignore_empty_lines=not self._keeps_blank,
                invalid_row_handler=on_invalid_row,
            ),
            pacsv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(fields, pa.string()),
                null_values=["", *self._file.null_texts],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _is_blank(self, row: bytes) -> bool:
        return not row.strip(self._delimiter + b" \t")

    def _rows(self, data: bytes, line: int) -> Iterator[tuple[int, int, bytes]]:
        """Yield the line, number of fields and text of each row that Arrow returns or refuses."""
        masked = self._quoting.masked(data)
        quotes, start = self._quotes(masked, line, data), 0
        for found in _LINE_END.finditer(masked):
            if start < len(data) and np.searchsorted(quotes, found.start()) % 2 == 0:
                row = masked[start : found.start()]
                marks = [start + at.start() for at in re.finditer(re.escape(self._delimiter), row)]
                width = 1 + int((np.searchsorted(quotes, marks) % 2 == 0).sum())
                if (row or self._keeps_blank) and (
                    width == len(self._layout.header) or not self._is_blank(row)
                ):
                    yield line, width, row
                line, start = line + _count_lines(data[start : found.end()]), found.end()

    def _place(self, data: bytes, line: int, kept: pa.Array | None, row: int) -> str:
        row = row if kept is None else kept[row].as_py()
        return f"{self._where}, line {next(islice(self._rows(data, line), row, None))[0]}"

    def _ragged(self, data: bytes, line: int, row: pacsv.InvalidRow) -> AirsqlError:
        line = next((at for at, width, _ in self._rows(data, line) if width != row.expected_columns), line)
        text, extra = row.text.encode(), range(row.expected_columns + 1, row.actual_columns + 1)
        if extra:
            columns = {**(self._file.columns or {}), **{f"#{position}": None for position in extra[:20]}}
            advice = (
                "A value that holds the separator needs quotes. If the last fields are surplus, give the "
                f"File pad_rows=True, columns={columns}."
            )
        else:
            advice = "If only its last fields are missing, give the File pad_rows=True to make them NULL."
            if data.endswith(text):
                advice = f"The file may have been cut off. {advice}"
        advice = f"{self._quoting.advice(text)} {advice}".strip()
        return AirsqlError(
            f"{self._where}, line {line}: the row has {row.actual_columns} fields where the header has "
            f"{row.expected_columns}: {row.text[:80]!r}. {advice} Lines above "
            "the header need skip_rows, and notes below the rows need skip_footer. Otherwise check the "
            f"File's delimiter ({self._layout.delimiter!r} was used)."
        )


def _last_row_end(data: bytes, quotes: NDArray[np.intp]) -> int:
    limit = len(data) - data.endswith(b"\r")
    while (
        at := max(data.rfind(b"\n", 0, limit), -1 if b"\r" not in data else data.rfind(b"\r", 0, limit))
    ) >= 0:
        before = int(np.searchsorted(quotes, at))
        if before % 2 == 0:
            return at + 1
        limit = int(quotes[before - 1])
    return 0
