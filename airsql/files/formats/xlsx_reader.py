"""A sheet of an Excel workbook as blocks of columns. openpyxl streams its rows.

Each cell is given as a JSON value, so that text stays text and a number stays a number.
"""

from __future__ import annotations

import datetime as dt
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property, partial
from itertools import chain, compress, islice
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.cell.read_only import EMPTY_CELL

from airsql.arrow.text import dumps
from airsql.errors import AirsqlError
from airsql.files.archives import MIB, check_size
from airsql.files.columns import ColumnNames, TextBlock, Types
from airsql.files.formats import headers
from airsql.files.formats.row_filter import RowFilter
from airsql.files.inputs import InputFiles
from airsql.files.stores.base import Entry
from airsql.model.file import File

MOST_ROWS = 1_048_576
MOST_WORKBOOK_BYTES = 4096 * MIB
MOST_HELD_BYTES = 512 * MIB
"""The limit on the parts that are read into memory whole: shared text and styles."""

_BLOCK_CELLS = 100_000
# openpyxl leaves control characters, and in some cells the underscore, as Excel escapes them.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F(?=_x[0-9A-Fa-f]{4}_))_")
_DAMAGE = (ParseError, KeyError, IndexError, ValueError, TypeError, OSError, EOFError, zlib.error)

_Line = tuple[int, list[Any]]
"""A row's number, counted from 1, and its values up to the last that is not empty."""


def xlsx_blocks(inputs: InputFiles, names: ColumnNames, types: Types, entry: Entry) -> Iterator[TextBlock]:
    """Yield a sheet's rows, after an empty block that names the columns."""
    where = inputs.address(entry)
    with inputs.archive(entry, "an xlsx workbook") as archive, ExitStack() as stack:
        check_size(archive, MOST_WORKBOOK_BYTES, where)
        held = sum(i.file_size for i in archive.infolist() if re.search("(?i)strings|styles", i.filename))
        if held > MOST_HELD_BYTES:
            raise AirsqlError(
                f"{where} has over {MOST_HELD_BYTES // MIB} MiB of text and styles. Save it as CSV."
            )
        try:
            workbook = _Workbook(inputs, str(archive.filename), where, stack)
            if (sheet := workbook.choose_sheet(names)) is not None:
                place = f"{where}, sheet {sheet!r}"
                yield from _blocks(workbook.lines(sheet), inputs, names, types, place)
        except _DAMAGE as error:
            raise AirsqlError(f"{where} cannot be read as an xlsx workbook: {error}.") from error


class _Workbook:
    def __init__(self, inputs: InputFiles, path: str, where: str, stack: ExitStack) -> None:
        self._inputs, self._path, self._where, self._stack = inputs, path, where, stack
        self._values = self._open(data_only=True)
        self._null_texts = {"", *inputs.file.null_texts}

    def _open(self, *, data_only: bool) -> Any:
        stream = self._stack.enter_context(open(self._path, "rb"))  # noqa: SIM115
        book = openpyxl.load_workbook(stream, read_only=True, data_only=data_only, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state too few rows.
        return self._stack.enter_context(closing(book))

    @cached_property
    def _formulas(self) -> Any:
        return self._open(data_only=False)

    def choose_sheet(self, names: ColumnNames) -> str | None:
        """Return the sheet that was named, or the only one that holds a table."""
        sheets = self._values.worksheets
        if (wanted := self._inputs.file.sheet) is not None:
            if wanted in (titles := [sheet.title for sheet in sheets]):
                return wanted
            raise AirsqlError(f"{self._where} has no sheet {wanted!r}. Its sheets are {titles}.")
        visible = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
        if len(visible) == 1:
            return str(visible[0])
        starts = {title: _sample(self.lines(title, check=False))[1] for title in visible}
        filled = [title for title, rows in starts.items() if rows]
        known = [t for t in filled if any(2 * names.count_known(r.cells) > r.filled > 1 for r in starts[t])]
        tables = [title for title in filled if any(row.filled > 1 for row in starts[title])]
        chosen = known or (tables if tables == filled[:1] else filled)
        if len(chosen) > 1:
            fullest = max(chosen, key=lambda title: sum(row.filled for row in starts[title]))
            raise AirsqlError(
                f"{self._where} has the sheets {chosen}. Give the File one, as in sheet={fullest!r}."
            )
        if len(filled) > 1:
            self._inputs.log.info("%s: reading only the sheet %r of %s.", self._where, chosen[0], filled)
        return next(iter(chosen), None)

    def lines(self, title: str, *, check: bool = True) -> Iterator[_Line]:
        """Yield the rows that hold anything.

        :param check: Refuse a formula whose result was not saved, which would read as an empty cell.
        """
        formulas: Iterator[tuple[int, Any]] | None = None
        for number, cells in enumerate(self._values[title].iter_rows(), 1):
            self._inputs.check_running()
            if number > MOST_ROWS:
                raise ValueError(f"a sheet has over {MOST_ROWS:,} rows")
            present = [cell for cell in cells if cell is not EMPTY_CELL]
            blank = [cell for cell in present if cell.value is None and cell.data_type == "n"]
            if blank and check:
                formulas = formulas or enumerate(self._formulas[title].iter_rows(), 1)
                written = next(row for at, row in formulas if at == number)
                if cell := next((cell for cell in blank if written[cell.column - 1].data_type == "f"), None):
                    raise AirsqlError(
                        f"{self._where}, sheet {title!r}: cell {cell.coordinate} has a formula whose result "
                        "was never saved. Open the workbook in a spreadsheet program, and save it again."
                    )
            found = {cell.column: value for cell in present if (value := self._value(cell)) is not None}
            if found:
                yield number, list(map(found.get, range(1, max(found) + 1)))

    def _value(self, cell: Any) -> Any:
        value = cell.value
        if isinstance(value, str):
            if value in self._null_texts:
                return None
            return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value) if "_x00" in value else value
        if isinstance(value, dt.datetime):
            is_date = value.time() == dt.time() and "h" not in cell.number_format.lower()
            return value.date() if is_date else value
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
            value = int(value)
        # A format of zeros, as for postal codes, shows digits that the number lacks.
        if (
            type(value) is int
            and value >= 0
            and len(shown := cell.number_format) > 1
            and not shown.strip("0")
        ):
            return f"{value:0{len(shown)}}"
        return value


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps(value).strip('"')


def _sample(lines: Iterator[_Line]) -> tuple[list[_Line], list[headers.Row]]:
    """Take the first rows, and return them with their text, padded to one width."""
    first = list(islice(lines, headers.SAMPLE_ROWS))
    width = max((len(values) for _, values in first), default=0)
    return first, [
        headers.Row([*map(_text, values), *[""] * (width - len(values))], number - 1, number)
        for number, values in first
    ]


def _blocks(
    lines: Iterator[_Line], inputs: InputFiles, names: ColumnNames, types: Types, where: str
) -> Iterator[TextBlock]:
    file, end = inputs.file, inputs.file.skip_rows or 0
    lines = (line for line in lines if line[0] > (file.skip_rows or 0))
    first, body = _sample(lines)
    if not body:
        if end and file.header:
            raise AirsqlError(f"skip_rows={end} passes the end of {where}.")
        return
    if file.header:
        index = headers.find_header(body, file, names, where)
        header, end = body[index], body[index].end + (file.header_rows or 1) - 1
        body = [row for row in body if row.start >= end]
        if not all(isinstance(value, str | None) for value in first[index][1]) or not header.has_data:
            headers.require_names(header, body, file, names, where)
        if index:
            inputs.log.info("%s: taking the rows above row %d as a title.", where, header.end)
        cells = header.cells
    else:
        cells = names.by_position(len(body[0].cells), where)
    cells = cells + [""] * (headers.last_position(file) - len(cells))
    positions, unnamed, counter = headers.select_columns(cells, body, names, where, inputs.log)
    yield TextBlock(dict.fromkeys(positions, pa.array([], pa.string())), 0, str, is_json=True, is_cells=True)
    rows = _body((line for line in chain(first, lines) if line[0] > end), end, file)
    for part in _parts(rows, len(cells), RowFilter(file, cells, where, inputs.log), where):
        firsts = {
            at: number
            for number, values in reversed(part)
            for at in chain(unnamed, range(len(cells), len(values)))
            if at < len(values) and _text(values[at]).strip()
        }
        if filled := sorted(firsts):
            raise headers.unnamed_fields(f"{where}, row {firsts[filled[0]]}", filled, end, file)
        columns = {name: _column(part, position, types.get(name)) for name, position in positions.items()}
        place = partial(_place, where, [number for number, _ in part])
        if counter:
            labels = [_text(values[0]) if values else "" for _, values in part]
            counter.check(pa.array(labels, pa.string()), place)
        yield TextBlock(columns, len(part), place, is_json=True, is_cells=True)


def _parts(lines: Iterator[_Line], width: int, filter_: RowFilter, where: str) -> Iterator[list[_Line]]:
    """Yield the rows that are data, a block at a time."""
    while part := list(islice(lines, _BLOCK_CELLS // width + 1)):
        cells = zip(*((values + [None] * width)[:width] for _, values in part), strict=True)
        fields = [pa.array([None if c is None else str(c) for c in field], pa.string()) for field in cells]
        if (unwanted := filter_.unwanted(fields)) is not None:
            wanted = pc.invert(unwanted)
            part = list(compress(part, wanted.to_pylist()))
            fields = [field.filter(wanted) for field in fields]
        filter_.check(fields, partial(_place, where, [number for number, _ in part]))
        yield part
    filter_.finish()


def _body(lines: Iterator[_Line], before: int, file: File) -> Iterator[_Line]:
    """Leave out the footer, and put in the empty rows if they are wanted."""
    held: deque[_Line] = deque()
    for line in lines:
        held.append(line)
        if len(held) > (file.skip_footer or 0):
            number, values = held.popleft()
            if file.empty_rows == "keep":
                yield from ((empty, []) for empty in range(before + 1, number))
            yield number, values
            before = number


def _place(where: str, numbers: list[int], row: int) -> str:
    return f"{where}, row {numbers[row]}"


def _column(lines: list[_Line], position: int, type_: pa.DataType | None) -> pa.Array:
    cells = [values[position] if position < len(values) else None for _, values in lines]
    if type_ is not None and (pa.types.is_integer(type_) or pa.types.is_decimal(type_)):
        cells = [_as_shown(cell) if isinstance(cell, float) else cell for cell in cells]
    is_document = type_ is not None and (isinstance(type_, pa.JsonType) or pa.types.is_nested(type_))
    return pa.array(
        [cell if cell is None or (is_document and isinstance(cell, str)) else dumps(cell) for cell in cells],
        pa.string(),
    )


def _as_shown(number: float) -> float:
    """Drop the noise of binary arithmetic, as in 59.96999999999999, past the 15 digits that Excel has."""
    shown = float(f"{number:.15g}")
    return shown if shown == float(f"{number:.12g}") and abs(number) < 1e11 else number
