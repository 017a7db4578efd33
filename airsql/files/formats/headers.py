"""Telling a table's header from its title and units, in a CSV file or a sheet.

The first rows are the evidence. Where they allow two readings, the error names the option for each.
"""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airsql.errors import AirsqlError
from airsql.files.columns import ColumnNames
from airsql.model.file import File

SAMPLE_ROWS = 60

DATA = re.compile(r"[-+(]?\d[\d.,:/ TZ+-]*\)?")
_PERIOD = re.compile(r"(?:1[89]|20|21)\d\d(?:[-/]\d\d){0,2}|\d\d?[/.]\d\d?[/.](?:\d\d){1,2}")
_UNIT = re.compile(r"[(\[].*[)\]]|[-%$€£°].?|(?i:eur|usd|gbp|chf|[kcm]?[gm]|lbs?|m?s|min|h|k?wh?|pcs|units?)")


@dataclass(frozen=True)
class Row:
    """A row's cells as text, and the lines that it takes, counted from 0."""

    cells: list[str]
    start: int
    end: int

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def has_data(self) -> bool:
        return any(DATA.fullmatch(cell.strip()) for cell in self.cells)


def usual_width(rows: list[Row]) -> tuple[int, int]:
    """Return how many rows have the commonest number of fields, and that number."""
    return max(((n, width) for width, n in Counter(len(row.cells) for row in rows).items()), default=(0, 0))


def _column(rows: Iterable[Row], position: int) -> list[str]:
    return [text for row in rows if (text := "".join(row.cells[position : position + 1]).strip())]


def find_header(rows: list[Row], file: File, names: ColumnNames, where: str) -> int:
    """Pass over a title only on evidence: known names, or a sparse start and then words above data."""
    if file.skip_rows is not None:
        return 0
    known = [names.count_known(row.cells) for row in rows[:20]]
    best = known.index(max(known))
    if known[best] and (best == 0 or (known[best] > 1 and known[best] * 2 > rows[best].filled)):
        named = rows[best].filled
        if any(len(row.cells) >= named and row.filled > min(2, named - 1) for row in rows[:best]):
            raise _two_headers(rows[0], rows[best], where)
        return best
    width = usual_width(rows)[1]
    fullest = max(row.filled for row in rows if len(row.cells) == width)
    index = next(i for i, row in enumerate(rows) if row.filled > min(2, fullest - 1))
    if index == 0 or rows[index].filled < fullest:
        return 0
    if rows[index].has_data and not _names_periods(rows[index], rows[index + 1 :]):
        return 0
    above = rows[index - 1]
    is_title = above.filled == 1 or above.has_data
    if rows[index].start > above.end or (is_title and any(row.has_data for row in rows[index + 1 :])):
        return index
    raise _two_headers(rows[0], rows[index], where)


def _two_headers(first: Row, later: Row, where: str) -> AirsqlError:
    return AirsqlError(
        f"In {where}, either line {first.start + 1} or line {later.start + 1} could be the header. "
        f"Give the File skip_rows={first.start} or skip_rows={later.start}, or header=False if neither is."
    )


def require_names(header: Row, body: list[Row], file: File, names: ColumnNames, where: str) -> None:
    """Refuse a header that could be a row, and a first row that could belong to the header."""
    is_settled = file.skip_rows is not None or names.count_known(header.cells)
    if header.has_data and not (is_settled or _names_periods(header, body)):
        raise AirsqlError(
            f"{where}, line {header.start + 1}: {', '.join(header.cells)[:80]!r} could be a header or a row. "
            f"Give the File header=False for a row, or skip_rows={header.start} for a header."
        )
    if file.header_rows is None and len(body) > 1 and _holds_units(body[0], body[1:]):
        raise AirsqlError(
            f"{where}, line {body[0].start + 1}: {', '.join(body[0].cells)[:80]!r} could be units or a row. "
            f"Give the File header_rows={body[0].end - header.end + 1} to pass over it, or header_rows=1."
        )


def _names_periods(header: Row, body: list[Row]) -> bool:
    """Tell whether the numbers of a row are years or dates, as in ``country,2021``, above other values."""
    numbers = {at: cell.strip() for at, cell in enumerate(header.cells) if DATA.fullmatch(cell.strip())}
    below = [cell for position in numbers for cell in _column(body, position)]
    return (
        all(map(_PERIOD.fullmatch, numbers.values()))
        and len(set(numbers.values())) == len(numbers)
        and 2 * sum(bool(_PERIOD.fullmatch(cell)) for cell in below) < len(below)
    )


def _holds_units(row: Row, rest: list[Row]) -> bool:
    """Tell whether a row has no number, but a unit above numbers, and nothing above the first column."""
    numeric = [
        row.cells[position].strip()
        for position in range(len(row.cells))
        if (below := _column(rest, position)) and all(map(DATA.fullmatch, below))
    ]
    is_unlabelled = not row.cells[0].strip() or _UNIT.fullmatch(row.cells[0].strip())
    return not row.has_data and any(
        _UNIT.fullmatch(cell) and (is_unlabelled or cell != "-") for cell in numeric
    )


class RowCounter:
    """Checks, block by block, that a first column which is passed over does nothing but count the rows."""

    def __init__(self, first: int, names: ColumnNames) -> None:
        self._next, self._names = first, names

    def check(self, labels: pa.Array, place: Callable[[int], str]) -> None:
        """Refuse a label that is not the next number. An empty one holds nothing that could be lost."""
        labels = pc.utf8_trim_whitespace(labels)
        rows = pc.indices_nonzero(pc.not_equal(labels, ""))
        numbers = pa.array(np.arange(self._next, self._next + len(rows))).cast(pa.string())
        if (at := pc.index(pc.equal(labels.take(rows), numbers), False).as_py()) >= 0:
            raise doubtful_index(place(rows[at].as_py()), "#1", self._names)
        self._next += len(rows)


def doubtful_index(place: str, key: str, names: ColumnNames) -> AirsqlError:
    """Return the question about a column without a name that could be data. ``key`` stands for it."""
    return AirsqlError(
        f"{place}: the first column has no name and does not just count the rows, so it could be data. Give "
        f"the File columns={names.given | {key: 'id'}} to load it under a name of your choice, or "
        f"columns={names.given | {key: None}} to leave it out."
    )


def select_columns(
    header: Sequence[str], body: list[Row], names: ColumnNames, where: str, log: logging.Logger
) -> tuple[dict[str, int], list[int], RowCounter | None]:
    """Return each column's position, the positions that have no name and must be empty, and a counter.

    A first column without a name is the index that pandas and R write. It is passed over if the first rows
    only count up, and the counter must then see every row. Otherwise it is named ``column_1``.
    """
    counter = None
    given = [name if name.strip() else None for name in header]
    unnamed = [at for at, name in enumerate(given) if name is None and f"#{at + 1}" not in names.renames]
    if unnamed[:1] == [0] and len(given) > 1 and given[1] and (labels := _column(body, 0)):
        unnamed.remove(0)
        first = int(labels[0] == "1")
        is_counting = labels == [str(first + row) for row in range(len(labels))]
        if names.expects("column_1") or not (is_counting or names.target):
            given[0] = "column_1"
        elif is_counting:
            log.info("%s: passing over the first column, which has no name and numbers the rows.", where)
            counter = RowCounter(first, names)
        else:
            raise doubtful_index(where, "#1", names)
    return names.select(_numbered(given, names, where, log), where), unnamed, counter


def _numbered(
    given: list[str | None], names: ColumnNames, where: str, log: logging.Logger
) -> list[str | None]:
    """Number a repeated name, as ``total_2``, for a new table or for one that has such a column."""
    seen, taken, result = Counter[str | None](), set(given), list(given)
    for position, name in enumerate(given):
        seen[name] += f"#{position + 1}" not in names.renames
        if name and seen[name] > 1 and not {name, f"#{position + 1}"} & names.renames.keys():
            new = f"{name.strip()}_{seen[name]}"
            if new not in taken and (not names.target or names.count_known([new])):
                log.info(
                    "%s: column %d repeats the name %r, and is loaded as %r.", where, position + 1, name, new
                )
                result[position] = new
    return result


def last_position(file: File) -> int:
    """Return the highest position that ``columns`` names."""
    return max((int(key[1:]) for key in file.columns or () if re.fullmatch(r"#[0-9]{1,5}", key)), default=0)


def unnamed_fields(place: str, positions: list[int], header_line: int, file: File) -> AirsqlError:
    """Return the error for values that have no name above them. ``place`` is that of the first field's."""
    columns = {**(file.columns or {}), **{f"#{at + 1}": f"column_{at + 1}" for at in positions[:200]}}
    return AirsqlError(
        f"{place}: field {positions[0] + 1} has a value, but no name in the header on line {header_line}. If "
        f"that line is a title, give the File skip_rows={header_line}. Otherwise give it columns={columns}, "
        "with None for a field to leave out."
    )
