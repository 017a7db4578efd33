"""Finding the fields in a block of binary COPY rows, a whole column at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Vector = npt.NDArray[Any]

# Reads that overshoot the last row land here, and see an impossible length.
_PADDING = b"\x80" * 64
_CHECK_EVERY = 8  # How many columns lie between two checks for false rows. These only save work.
_WINDOW = 1 << 19  # So many bytes are searched at a time, to stay in the processor's cache.
_SAMPLE = 1 << 14  # So many bytes of a window decide how it is searched, which changes no result.


def at_every_byte(data: Vector, dtype: npt.DTypeLike) -> Vector:
    """View ``data`` so that item ``i`` is the value that begins at byte ``i``."""
    return np.ndarray((len(data) - np.dtype(dtype).itemsize + 1,), dtype, data, strides=(1,))


def binary_array(offsets: Vector, data: Vector | pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


class Fields(NamedTuple):
    """The fields of a column that are not NULL.

    :param total: How many fields there are, with the NULLs.
    :param rows: The index of each among those, or ``None`` if none is NULL.
    :param begins: Where each value begins.
    :param sizes: Each value's length, or ``None`` if its type fixes that.
    """

    total: int
    rows: Vector | None
    begins: Vector
    sizes: Vector | None

    @classmethod
    def joined(cls, columns: Sequence[Fields]) -> Fields:
        """Put columns of one type and length end to end."""
        if len(columns) == 1:
            return columns[0]
        total, rows, sizes = columns[0].total, None, None
        if any(column.rows is not None for column in columns):
            each = (np.arange(total) if column.rows is None else column.rows for column in columns)
            rows = np.concatenate([own + place * total for place, own in enumerate(each)])
        if known := [column.sizes for column in columns if column.sizes is not None]:
            sizes = np.concatenate(known)
        return cls(total * len(columns), rows, np.concatenate([column.begins for column in columns]), sizes)

    def spread(self, values: Vector) -> Vector:
        """Given a value for each of these fields, put a zero in the place of each NULL."""
        if self.rows is None:
            return values
        # Arrow's allocator has memory at hand where numpy's must ask the system.
        memory = np.frombuffer(pa.allocate_buffer(self.total * values.itemsize), np.uint8)
        memory.fill(0)
        whole = memory.view(values.dtype)
        whole.put(self.rows, values)
        return whole

    def valid(self) -> Vector:
        flags = np.full(self.total, self.rows is None)
        if self.rows is not None:
            flags[self.rows] = True
        return flags


def not_null(valid: Vector) -> Vector | None:
    """Return the ``rows`` of fields with these flags."""
    return None if valid.all() else valid.nonzero()[0]


def _only(columns: Sequence[Fields], wanted: Vector) -> list[Fields]:
    """Keep the rows whose flag is set."""
    total, numbers, kept = int(np.count_nonzero(wanted)), None, []
    for _, rows, begins, sizes in columns:
        flags = wanted if rows is None else wanted.take(rows)
        if not flags.all():
            begins = begins[flags]
            rows, sizes = (part if part is None else part[flags] for part in (rows, sizes))
        if rows is not None and len(rows) < total:
            numbers = np.cumsum(wanted) - 1 if numbers is None else numbers
            kept.append(Fields(total, numbers.take(rows), begins, sizes))
        else:
            kept.append(Fields(total, None, begins, sizes))
    return kept


class RowBuffer:
    """Whole rows. A binary row is a 16-bit count of fields, then each as a 32-bit length and its bytes."""

    def __init__(self, chunks: Sequence[bytes | bytearray | memoryview]) -> None:
        parts = [np.frombuffer(chunk, np.uint8) for chunk in (*chunks, _PADDING)]
        self.data = np.concatenate(parts)
        self.size = len(self.data) - len(_PADDING)

    def read(self, code: str, positions: Vector) -> Vector:
        """Return the big-endian numbers at ``positions``. ``code`` is a numpy type such as ``i4``."""
        return at_every_byte(self.data, ">" + code)[positions].astype(code)

    def pieces(self, begins: Vector, ends: Vector) -> pa.Array:
        """Return ranges of bytes, by cutting the block into them and their gaps. The gaps are never read."""
        cuts = np.zeros(2 * len(begins) + 1, np.int32)
        cuts[1::2], cuts[2::2] = begins, ends
        return binary_array(cuts, self.data).take(np.arange(1, len(cuts), 2, dtype=np.int32))

    def fields(self, widths: Sequence[int | None]) -> list[Fields]:
        """Return the fields of each column.

        A row's start depends on all the rows before it, which would need a Python loop. Instead, every
        place that spells the field count is read as if it were a row, all at once, and those that make no
        sense drop out. The true rows are the ones that follow on from the first.

        :param widths: The byte width of each column's type, where that is fixed.
        """
        starts = self._candidates(len(widths), widths[0])
        # These leave out the lengths passed so far, which every row has, and so need no step for a NULL.
        positions, passed = starts.copy(), 2
        found: list[Fields] = []
        for column, width in enumerate(widths):
            # A length of -1 is NULL.
            rows = not_null(self.data[min(passed, self.size) :].take(positions, mode="clip") != 0xFF)
            passed += 4
            present = positions if rows is None else positions.take(rows)
            begins, sizes = present + passed, None
            are_too_many = 4 * len(widths) * len(starts) > self.size
            is_checked = column == 1 or (are_too_many and column % _CHECK_EVERY == 1)
            if is_checked or not width:
                sizes = self.read("u4", np.minimum(begins - 4, self.size))
                present += np.where(sizes == width, sizes, self.size) if width else sizes
            else:
                present += width
            if rows is not None:
                positions[rows] = present
            found.append(Fields(len(starts), rows, begins, None if width else sizes))
            if is_checked and np.count_nonzero(possible := positions <= self.size - passed) < 0.8 * len(
                starts
            ):
                starts, positions, found = starts[possible], positions[possible], _only(found, possible)
        true = _chain(starts, positions + passed)
        return found if true.all() else _only(found, true)

    def _candidates(self, count: int, first_width: int | None) -> Vector:
        found = []
        for start in range(0, self.size, _WINDOW):
            length = min(_WINDOW, (self.size - start + 7) // 8 * 8)
            found.append(start + _places(self.data[start : start + length + 1], count))
        starts = np.concatenate(found)
        heads = at_every_byte(self.data, "V6")[starts].view([("count", ">i2"), ("size", ">i4")])
        sizes = heads["size"].astype(np.int32)
        possible = (sizes == first_width) | (sizes == -1) if first_width else sizes >= -1
        return starts.compress(possible & (heads["count"] == count))


def _places(window: Vector, count: int) -> Vector:
    """Return where a 16-bit number may begin. The window has a multiple of 8 bytes, and one more."""
    high, low = divmod(count, 256)
    if high != low and np.count_nonzero((sample := window[:_SAMPLE]) == low) * 256 > len(sample):
        # A number whose two bytes differ cannot begin at two places in a row.
        even, odd = (part.view("<u2") == low << 8 | high for part in (window[:-1], window[1:]))
        found = (even | odd).nonzero()[0]
        places: Vector = 2 * found + odd.take(found)
    else:
        words = (window[1:] == low).view(np.uint64)  # Long rows are passed eight bytes at a time.
        found = (words != 0).nonzero()[0]
        within = words.take(found).view(bool).nonzero()[0]
        places = found.take(within >> 3) * 8 + (within & 7)
    return places


def _chain(starts: Vector, ends: Vector) -> Vector:
    """Tell which starts are reached by going from the first row to the one at its end, and so on."""
    run_ends = np.flatnonzero(np.append(ends[:-1] != starts[1:], True))
    landings = np.searchsorted(starts, ends[run_ends])
    following = np.searchsorted(run_ends, landings).tolist()
    run, runs = 0, []
    while run < len(following):
        runs.append(run)
        run = following[run]
    edges = np.zeros(len(starts) + 1, bool)
    edges[np.append(0, landings[runs[:-1]])] = True
    edges[run_ends[runs] + 1] ^= True
    return np.logical_xor.accumulate(edges[:-1])
