"""Rows below the header that are not data: subtotals, notes and the header again.

A repeated header is left out, and so is what ``skip_where`` names. Any other such row could also be data, so
the load asks. A quick search of the first columns finds the few rows that need a closer look.
"""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from airsql.arrow.arrays import text_bytes, validity
from airsql.errors import AirsqlError
from airsql.files.columns import normalized
from airsql.files.formats.headers import DATA
from airsql.model.file import File

_WORDS = (
    "grand total|subtotal|sub-total|sub total|total|totals|subtotals|grand totals|totale|totaal|"
    "summe|zwischensumme|gesamtsumme|gesamt|итого|合计|合計|小计|小計"
)
_NOTE = r"(?:sources?|(?:foot)?notes?|quelle) ?:|(?:generated|exported|printed) |page \d|[*†©#] |```"
_SUSPECT = rf"(?i)^\s*(?:{_WORDS}|sum\b|{_NOTE})|\s(?:{_WORDS}):?\s*$"
_TOTAL = re.compile(rf"(?i)(?:(.+?) )??({_WORDS}|sum)(?::|:? (?:for |of )?(.+))?")
_LOWER = 0x2020
_MOST_SUSPECTS = 50
_MOST_SUMMED = 500
_MOST_COMPARED = 5
_NOTE_START = 30
_LABEL_FIELDS = 3


class _Doubt(NamedTuple):
    """A row that may not be data.

    :param pattern: Matches the value at ``position`` in this row and in others of its kind.
    """

    row: int
    position: int
    value: str
    pattern: str
    meaning: str

    @property
    def shown(self) -> str:
        return repr(self.value[:80]) if self.value else f"nothing in field {self.position + 1}"


class RowFilter:
    """Judges the rows of one file or sheet, block by block. A block is a list of fields, as text.

    :param by_program: Whether a program wrote the file, so that it has neither totals nor notes.
    """

    def __init__(
        self, file: File, header: Sequence[str], where: str, log: logging.Logger, *, by_program: bool = False
    ) -> None:
        self._file, self._header, self._where, self._log = file, list(header), where, log
        self._by_program = by_program
        self._named = [position for position, name in enumerate(header) if name.strip() and file.header]
        self._patterns = [
            (self._position(key), _expression(values), "" in values)
            for key, values in file.skipped_values.items()
            if values
        ]
        self._left_out = Counter[str]()
        self._above = [pa.array([], pa.string())] * len(header)
        self._never_empty = set(range(min(len(header), _LABEL_FIELDS)))
        self._if_not_last: AirsqlError | None = None
        self._if_last: AirsqlError | None = None

    def _position(self, key: str) -> int:
        for position, name in enumerate(self._header):
            if key == f"#{position + 1}" or normalized(key) == normalized(name):
                return position
        raise AirsqlError(f"The File's skip_where has {key!r}, but {self._where} has no such column.")

    def _key(self, position: int) -> str:
        name = self._header[position].strip()
        return name if position in self._named and self._position(name) == position else f"#{position + 1}"

    def unwanted(self, fields: Sequence[pa.Array]) -> pa.Array | None:
        """Return which rows to leave out, if any."""
        found = [
            (at, pc.match_substring_regex(fields[at], pattern).fill_null(takes_empty))
            for at, pattern, takes_empty in self._patterns
        ]
        if not self._by_program and (repeats := self._repeated_headers(fields)) is not None:
            found.append((self._named[0], repeats))
        for position, rows in found:
            for value in fields[position].filter(rows).fill_null("").to_pylist():
                is_listed = value in self._left_out or len(self._left_out) < 20
                self._left_out[value if is_listed else "others"] += 1
        return reduce(pc.or_, (rows.fill_null(False) for _, rows in found)) if found else None

    def _repeated_headers(self, fields: Sequence[pa.Array]) -> pa.Array | None:
        rows = None
        for position in reversed(self._named) if len(self._named) > 1 else ():
            name = self._header[position]
            # Files that were joined end to end keep their byte order marks.
            spellings = [name] if position else [name, f"\ufeff{name}", f'\ufeff"{name}"']
            same = reduce(pc.or_, (pc.equal(fields[position], each) for each in spellings))
            if not (rows := same if rows is None else pc.and_(rows, same)).true_count:
                return None
        return rows

    def check(self, fields: Sequence[pa.Array], place: Callable[[int], str]) -> None:
        """Ask about a row that may not be data. A block's last row waits, in case it is the file's last."""
        if (last := len(fields[0]) - 1) < 0 or self._file.skip_where == {}:
            return
        if self._if_not_last:
            raise self._if_not_last
        doubts = sorted(self._doubts(fields))
        if doubts:
            self._if_not_last = self._question(doubts, place(doubts[0].row))
            if doubts[0].row < last:
                raise self._if_not_last
        self._above = self._up_to(fields, last)
        doubt = doubts[0] if doubts else None if self._by_program else _judge_last(self._above, last)
        self._if_last = doubt and AirsqlError(
            f"{place(last)}: the last row has {doubt.shown}, and could {doubt.meaning}. Give the File "
            "skip_footer=1 to leave it out, or skip_footer=0 to load it."
        )

    def finish(self) -> None:
        """Ask about the file's last row, and log what was left out."""
        if self._if_last and self._file.skip_footer is None:
            raise self._if_last
        if self._if_not_last and self._file.skip_footer:
            raise self._if_not_last
        if self._left_out:
            listing = ", ".join(f"{value[:40]!r} ({count})" for value, count in self._left_out.items())
            self._log.info("%s: left out the rows with %s.", self._where, listing)

    def _up_to(self, fields: Sequence[pa.Array], row: int) -> list[pa.Array]:
        """Return a row as the last of some rows, of which the first may be from earlier blocks."""
        if row >= _MOST_SUMMED:
            return [field[row - _MOST_SUMMED : row + 1] for field in fields]
        pairs = zip(self._above, fields, strict=True)
        return [pa.concat_arrays([above[row - _MOST_SUMMED :], field[: row + 1]]) for above, field in pairs]

    def _question(self, doubts: list[_Doubt], place: str) -> AirsqlError:
        wanted = self._file.skipped_values
        for doubt in doubts:
            if doubt.pattern not in (patterns := wanted.setdefault(self._key(doubt.position), [])):
                patterns.append(doubt.pattern)
        return AirsqlError(
            f"{place}: the row with {doubts[0].shown} could {doubts[0].meaning}. Give the File "
            f"skip_where={wanted} to leave out such rows, or skip_where={{}} to load them."
        )

    def _doubts(self, fields: Sequence[pa.Array]) -> Iterator[_Doubt]:
        if self._by_program:
            if (repeats := self._repeated_headers(fields)) is not None:
                name = self._header[self._named[-1]]
                yield _Doubt(
                    pc.index(repeats, True).as_py(), self._named[-1], name, name, "repeat the header"
                )
            return
        judged = {(row, at): _judge(self._up_to(fields, row), row, at) for row, at in _suspects(fields)}
        data = [(at, fields[at][row].as_py()) for (row, at), doubt in judged.items() if not doubt]
        for doubt in filter(None, judged.values()):
            expression = re.compile(_expression([doubt.pattern]))
            is_too_wide = any(at == doubt.position and expression.match(value) for at, value in data)
            yield doubt._replace(pattern=doubt.value) if is_too_wide else doubt
        # Where subtotals have no label, the first row without one is a subtotal, so no later one is judged.
        labelled = {doubt.row for doubt in judged.values() if doubt}
        for position in [at for at in sorted(self._never_empty) if fields[at].null_count]:
            self._never_empty.remove(position)
            row = int(validity(fields[position]).argmin())
            unlabelled = _unlabelled_total(self._up_to(fields, row), row, position)
            if unlabelled and row not in labelled:
                labelled.add(row)
                yield unlabelled


def _expression(patterns: Sequence[str]) -> str:
    choices = "|".join(".*".join(map(re.escape, pattern.strip().split("*"))) for pattern in patterns)
    return rf"(?s)^\s*(?:{choices})\s*$"


def _suspects(fields: Sequence[pa.Array]) -> Iterator[tuple[int, int]]:
    """Yield the first row and the position of each value that may label a total or begin a note.

    Such a value is in the first three fields, or in a later one that follows an empty one.
    """
    for position, field in enumerate(fields):
        if position >= _LABEL_FIELDS and not fields[position - 1].null_count:
            return
        if len(data := text_bytes(field)) < 2 or data.max() < ord("A"):
            continue
        # A note is alone in its row.
        possible = _has_ends_of_total(field) | ~validity(fields[position - 1])
        rows = np.flatnonzero(possible & (position < _LABEL_FIELDS or ~validity(fields[position - 1])))
        rows = pa.array(rows).filter(pc.match_substring_regex(field.take(rows), _SUSPECT))
        values = field.take(rows)
        for value in pc.unique(values)[:_MOST_SUSPECTS]:
            yield rows[pc.index(values, value).as_py()].as_py(), position


def _has_ends_of_total(field: pa.Array) -> NDArray[np.bool_]:
    """Rule most values out by their first and last two bytes, several times faster than a search could."""
    data = text_bytes(field)
    pairs = np.ndarray(len(data) - 1, ">u2", data, strides=(1,))
    offsets = np.frombuffer(field.buffers()[1], np.int32, len(field) + 1, field.offset * 4)
    starts, ends = (np.clip(at - offsets[0], 0, len(pairs) - 1) for at in (offsets[:-1], offsets[1:] - 2))
    firsts, lasts = _pairs_of_totals()
    found: NDArray[np.bool_] = firsts.take(pairs[starts]) | lasts.take(pairs[ends])
    return found


@cache
def _pairs_of_totals() -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which two bytes can begin a label of totals, and which can end one, in any letter case."""
    pairs, words = np.arange(2**16), [word.encode() for word in _WORDS.split("|")]
    firsts, lasts = (
        np.isin(pairs | _LOWER, [int.from_bytes(word[part]) | _LOWER for word in words])
        for part in (slice(2), slice(-2, None))
    )
    return firsts | (pairs >> 8 <= ord(" ")), lasts | np.isin(pairs & 0xFF, list(b" \t:"))


def _cells(fields: Sequence[pa.Array], row: int) -> list[str]:
    return [(field[row].as_py() or "").strip() for field in fields]


def _judge(rows: Sequence[pa.Array], row: int, position: int) -> _Doubt | None:
    """Judge the last of these rows, whose index in its block is ``row``."""
    cells = _cells(rows, -1)
    value, others = cells[position], [*cells[:position], *cells[position + 1 :]]
    if others and not any(others) and re.match(f"(?i){_NOTE}", value):
        pattern = f"{value[:_NOTE_START]}*" if len(value) > _NOTE_START else value
        return _Doubt(row, position, value, pattern, "be a note")
    found = _TOTAL.fullmatch(value)
    if not found or all(_number(cell) is None for cell in cells[position + 1 :]):
        return None
    # "Total Recall" is a name. "North Total" is a total if it is below North, or its numbers add up.
    if group := found[1] or found[3]:
        if not (len(rows[0]) > 1 and group in _cells(rows, -2)) and not _adds_up(rows, cells):
            return None
    elif found[2].lower() == "sum" and any(cells[:position]):
        return None
    return _Doubt(row, position, value, value.replace(group, "*", 1) if group else value, "hold totals")


def _adds_up(rows: Sequence[pa.Array], cells: list[str]) -> bool:
    """Tell whether most of the last row's numbers are sums of the same two or more rows just above it."""
    totals = [(field, total) for field, cell in zip(rows, cells, strict=True) if (total := _number(cell))]
    lengths = Counter[int]()
    for field, total in totals[:_MOST_COMPARED]:
        sums = accumulate(_number(cell or "") or 0 for cell in reversed(field[:-1].to_pylist()))
        lengths.update(n for n, sum_ in enumerate(sums, 1) if n > 1 and math.isclose(sum_, total))
    return 2 * max(lengths.values(), default=0) > min(len(totals), _MOST_COMPARED)


def _number(cell: str) -> float | None:
    """Read a number in any local format, nearly enough to compare sums."""
    with suppress(ValueError):
        plain = re.sub(r"[,.\s'](?=\d{3}\b)", "", cell.strip(" $€£%()")).replace(",", ".")
        return float(plain) if plain[-1:].isdigit() else None
    return None


def _unlabelled_total(rows: Sequence[pa.Array], row: int, position: int) -> _Doubt | None:
    """Recognise a last row that lacks its label, and of whose numbers most are the sums of all above."""
    cells = _cells(rows, -1)
    if len(rows[0]) < 3 or cells[position] or rows[position].null_count > len(rows[0]) // 2:
        return None
    if any(cell and cell != above for cell, above in zip(cells[:position], _cells(rows, -2), strict=False)):
        return None
    filled = [(rows[at], _number(cells[at])) for at in range(position, len(cells)) if cells[at]]
    if any(total is None for _, total in filled):
        return None
    sums = [_is_sum(field[:-1], total) for field, total in filled[:_MOST_COMPARED] if total]
    return _Doubt(row, position, "", "", "hold totals") if sums and 2 * sum(sums) >= len(sums) else None


def _is_sum(above: pa.Array, total: float) -> bool:
    """Of a long file only the last rows are at hand. Its total is beyond theirs, and far beyond any one."""
    numbers = [number for cell in above.to_pylist() if (number := _number(cell or ""))]
    if len(numbers) < 2:
        return False
    is_beyond = abs(total) > max(abs(sum(numbers)), 10 * max(map(abs, numbers)))
    return math.isclose(sum(numbers), total) or (len(above) >= _MOST_SUMMED and is_beyond)


def _judge_last(rows: Sequence[pa.Array], row: int) -> _Doubt | None:
    """Judge the last of these rows as if it ended the file."""
    totals = (_unlabelled_total(rows, row, position) for position in range(min(len(rows), _LABEL_FIELDS)))
    return _note_below_numbers(rows, row) or next(filter(None, totals), None)


def _note_below_numbers(rows: Sequence[pa.Array], row: int) -> _Doubt | None:
    """Recognise a last row that has only words, in a first column of numbers or dates."""
    value, *others = _cells(rows, -1)
    if others and not any(others) and re.search(r"[^\W\d]{3}", value):
        above = rows[0][-21:-1].drop_null().to_pylist()
        if above and all(DATA.fullmatch(cell.strip()) for cell in above):
            return _Doubt(row, 0, value, value, "be a note")
    return None
