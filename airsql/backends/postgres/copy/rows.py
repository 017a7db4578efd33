"""Finding the fields in a block of binary COPY rows, a whole column at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from airsql.backends.postgres.client.copy_output import SPARE, RawRows
from airsql.errors import AirsqlError

Vector = npt.NDArray[Any]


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


class RowBuffer:
    """Whole rows. A binary row is a 16-bit count of fields, then each as a 32-bit length and its bytes."""

    def __init__(self, data: Vector, begins: Vector, ends: Vector) -> None:
        self.data, self.begins, self.ends = data, begins, ends
        self.size = int(ends[-1])

    @classmethod
    def of(cls, rows: RawRows) -> RowBuffer:
        return cls(np.frombuffer(rows.data, np.uint8), np.asarray(rows.begins), np.asarray(rows.ends))

    def without_gaps(self) -> RowBuffer:
        """Return the rows end to end, in a buffer whose spare bytes are zeros."""
        begins, ends = np.append(self.begins, self.size), np.append(self.ends, self.size + SPARE)
        _, offsets, content = self.pieces(begins, ends).buffers()
        bounds = np.frombuffer(offsets, np.int32, len(begins))
        data = np.frombuffer(content, np.uint8, bounds[-1] + SPARE)
        data[-SPARE:] = 0
        return RowBuffer(data, bounds[:-1], bounds[1:])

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

        :param widths: The byte width of each column's type, where that is fixed.
        """
        # These leave out the bytes passed so far that every row has, and so need no step for a NULL.
        positions, passed = self.begins.copy(), 2
        found: list[Fields] = []
        for width in widths:
            rows = not_null(self.data[passed:].take(positions) != 0xFF)  # A length of -1 is NULL.
            present = positions if rows is None else positions.take(rows)
            sizes = width or self.read("u4", present + passed)
            passed += 4
            found.append(
                Fields(len(positions), rows, present + passed, None if isinstance(sizes, int) else sizes)
            )
            if rows is not None:
                positions[rows] = present + sizes
            elif width:
                passed += width
            else:
                positions += sizes
        if not np.array_equal(positions + passed, self.ends):
            raise AirsqlError("The server's rows do not have the columns that it described.")
        return found


def end_to_end(rows: RawRows) -> memoryview:
    buffer = RowBuffer.of(rows).without_gaps()
    return buffer.data[: buffer.size].data
