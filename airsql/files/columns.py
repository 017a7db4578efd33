"""Matching the column names of files to each other and to the target's, and parsing blocks of text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from airsql.arrow.arrays import is_string
from airsql.errors import AirsqlError
from airsql.files.values.parsing import AmbiguousValueError, BadValueError, ColumnParser
from airsql.model.file import File

MOST_COLUMNS = 10_000
_BATCH_CELLS = 2_000_000

Types = Mapping[str, pa.DataType]


def normalized(name: str) -> str:
    """Return a name without what does not count when names are matched."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


class ColumnNames:
    """The column names met so far, the target's first.

    :param renames: The File's ``columns``. A key that begins with ``?`` need not match a column.
    :param from_folders: The names that folders give, which a file without a header need not have.
    :ivar given: That option as the user wrote it.
    :ivar unused_renames: The keys of ``renames`` that must match a column, and have not yet.
    """

    def __init__(
        self,
        target: Iterable[str],
        renames: Mapping[str, str | None] | None = None,
        from_folders: Iterable[str] = (),
    ) -> None:
        self.target = list(target)
        self.given = dict(renames or {})
        self.renames = {old.removeprefix("?"): new for old, new in self.given.items()} | self.given
        self._rename_keys = {normalized(old): old for old in self.renames}
        self.unused_renames = {old for old in self.given if not old.startswith("?")}
        self._from_folders = set(map(normalized, from_folders))
        self._known: set[str] = set()
        self._alike: dict[str, list[str]] = {}
        for name in self.target:
            self._add(name)

    def _add(self, name: str) -> None:
        if name not in self._known:
            self._known.add(name)
            self._alike.setdefault(normalized(name), []).append(name)

    def count_known(self, names: Iterable[str]) -> int:
        """Count the names that match one met before, or one that is to be renamed."""
        return sum(name in self._alike or name in self._rename_keys for name in map(normalized, names))

    def expects(self, name: str) -> bool:
        """Tell whether the target has a column, or ``columns`` names it."""
        return normalized(name) in {*map(normalized, self.target), *self._rename_keys}

    def by_position(self, width: int, where: str) -> list[str]:
        """Name the fields of a file that has no header: by ``columns``, then by the target's other ones."""
        free = [position for position in range(width) if f"#{position + 1}" not in self.renames]
        if not self.target or not free:
            return [f"column_{position + 1}" for position in range(width)]
        left = [name for name in self.target if name not in self.renames.values()]
        if len(left) > len(free):
            left = [name for name in left if normalized(name) not in self._from_folders]
        if len(left) != len(free):
            raise AirsqlError(
                f"{where} has no header and {width} fields a row, but the table has {len(self.target)} "
                "columns. Name each field, or leave it out, with the File's columns={'#1': 'id', '#2': None}."
            )
        named = dict(zip(free, left, strict=True))
        return [named.get(position, "") for position in range(width)]

    def select(self, names: Sequence[str | None], where: str, *, ordered: bool = True) -> dict[str, int]:
        """Return the columns to load, each with its position among a file's names.

        :param names: ``None`` stands for a field that is loaded only if ``columns`` names it.
        :param ordered: Whether the names have positions, as the keys of JSON do not.
        """
        kept = {}
        for position, name in enumerate(names):
            keys = [name, self._rename_keys.get(normalized(name))] if name is not None else []
            keys = [f"#{position + 1}"] * ordered + keys
            if (key := next((key for key in keys if key in self.renames), None)) is not None:
                self.unused_renames.difference_update(keys)
                name = self.renames[key]
            if name is not None:
                kept[position] = name
        return dict(zip(self._match(kept, where, ordered), kept, strict=True))

    def _match(self, by_position: Mapping[int, str], where: str, ordered: bool) -> list[str]:
        """Return each name as it was first met. Case and spacing count only where they tell two apart."""
        names = by_position.values()
        taken = self._known.intersection(names)
        matched = []
        for name in names:
            if name not in self._known:
                alike = [other for other in self._alike.get(normalized(name), ()) if other not in taken]
                if len(alike) > 1:
                    raise AirsqlError(
                        f"Column {name!r} of {where} could be any of {alike}. Choose with the File's "
                        f"columns={{{name!r}: {alike[0]!r}}}."
                    )
                name = alike[0] if alike else name.strip() or name
                taken.add(name)
            matched.append(name)
        if len(set(matched)) < len(matched):
            index = next(index for index, name in enumerate(matched) if name in matched[:index])
            position, spelling = list(by_position.items())[index]
            key = f"#{position + 1}" if ordered else spelling
            raise AirsqlError(
                f"Two columns of {where} are named {matched[index]!r}. Rename the second with the File's "
                f"columns={{{key!r}: 'new_name'}}, or leave it out with columns={{{key!r}: None}}."
            )
        for name in matched:
            self._add(name)
        if len(self._known) > MOST_COLUMNS:
            raise AirsqlError(f"{where} has more than {MOST_COLUMNS:,} columns.")
        return matched


def require_same(names: Iterable[str], expected: Iterable[str], where: str) -> None:
    """Refuse a file whose columns are not those of the files before it."""
    missing, extra = sorted(set(expected) - set(names)), sorted(set(names) - set(expected))
    if missing or extra:
        faults = [f"{verb} {found}" for verb, found in (("lacks", missing), ("adds", extra)) if found]
        raise AirsqlError(
            f"Compared with the files before it, {where} {' and '.join(faults)}. Load it separately, or "
            f"leave those out with the File's columns={dict.fromkeys(missing + extra)}. In place of None, a "
            "name renames the column."
        )


@dataclass(frozen=True)
class TextBlock:
    """Some rows of a file, as text.

    :param place: Given a row's index, returns its file and line for an error message.
    :param is_json: Whether the text is the source of JSON values.
    :param is_cells: Whether those values are a sheet's cells, of which a mixture is text and not JSON.
    :param semicolons: Whether the fields were separated by semicolons.
    :param may_mark_nulls: Whether the text ``\\N`` could be meant as NULL.
    :param sparse: For a column that holds only the values that are present, the row of each.
    """

    columns: dict[str, pa.Array]
    rows: int
    place: Callable[[int], str]
    is_json: bool = False
    is_cells: bool = False
    semicolons: bool = False
    may_mark_nulls: bool = False
    sparse: Mapping[str, NDArray[np.intp]] = field(default_factory=dict)


class BlockParser:
    """Parses the blocks of one load, with one :class:`ColumnParser` for each column."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._parsers: dict[str, ColumnParser] = {}

    def column(self, name: str, block: TextBlock) -> ColumnParser:
        """Return a column's parser, ready for that block."""
        if name not in self._parsers:
            self._parsers[name] = ColumnParser(self._file)
        self._parsers[name].point_is_decimal = not block.semicolons
        return self._parsers[name]

    def batches(self, block: TextBlock, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Convert a block, in parts of a bounded number of cells. A column that it lacks is NULL."""
        fields = list(schema)
        parsed = self.parse(block, [column for column in fields if column.name in block.columns])
        step = max(_BATCH_CELLS // max(len(fields), 1), 1)
        for start in range(0, block.rows, step):
            size = min(step, block.rows - start)
            nulls = cache(partial(pa.nulls, size))
            arrays = [
                _part(parsed[column.name], block.sparse.get(column.name), start, size)
                if column.name in parsed
                else nulls(column.type)
                for column in fields
            ]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    def parse(self, block: TextBlock, fields: Iterable[pa.Field]) -> dict[str, pa.Array]:
        """Convert some of a block's columns."""
        converted, ambiguous = {}, []
        for column in fields:
            with self._naming_value(block, column.name):
                try:
                    converted[column.name] = self._convert(block, column)
                except AmbiguousValueError:
                    ambiguous.append(column)
        for column in ambiguous:
            self._parsers[column.name].adopt_formats(self._parsers.values())
            with self._naming_value(block, column.name):
                converted[column.name] = self._convert(block, column)
        return converted

    def _convert(self, block: TextBlock, column: pa.Field) -> pa.Array:
        text = block.columns[column.name]
        if block.may_mark_nulls and is_string(column.type) and (row := pc.index(text, "\\N").as_py()) >= 0:
            raise BadValueError(
                row,
                "could be NULL or text. Give the File null_text='\\\\N' for NULL, or null_text='' for text.",
            )
        return self.column(column.name, block).read(text, column.type, is_json=block.is_json)

    def resolve_formats(self, names: Iterable[str]) -> None:
        """Decide the formats that these columns leave open from those of the other columns."""
        for name in names:
            self._parsers[name].adopt_formats(self._parsers.values())

    @staticmethod
    @contextmanager
    def _naming_value(block: TextBlock, name: str) -> Iterator[None]:
        try:
            yield
        except BadValueError as error:
            value = block.columns[name][error.row].as_py() or ""
            shown = repr(value[:80]) + ("..." if len(value) > 80 else "")
            row = int(block.sparse[name][error.row]) if name in block.sparse else error.row
            raise AirsqlError(f"{block.place(row)}, column {name!r}: {shown} {error}") from None


def _part(values: pa.Array, rows: NDArray[np.intp] | None, start: int, size: int) -> pa.Array:
    """Return some rows of a column. ``rows`` gives the row of each value, if some rows have none."""
    if rows is None:
        return values.slice(start, size)
    first, end = rows.searchsorted((start, start + size))
    indices = np.full(size, -1, np.int32)
    indices[rows[first:end] - start] = np.arange(first, end)
    return values.take(pa.array(indices, mask=indices < 0))
