"""Between Arrow's decimals and Python's ``Decimal`` objects, by way of 64-bit integers or else of text."""

from __future__ import annotations

import math
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, localcontext

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from airsql.arrow.arrays import decimal_type, holds, validity
from airsql.arrow.numbers import count_digits
from airsql.arrow.text import as_text

Objects = npt.NDArray[np.object_]
Rows = npt.NDArray[np.intp]

HOLDS_NAN = "it holds a Decimal that is NaN"

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, capitals=1, clamp=0)
_NO_SCALE = 38  # This scale is given to numbers that declare none, so their trailing zeros mean nothing.
_BLOCK_ROWS = 1 << 20


class ObjectColumn:
    """A column of ``Decimal`` objects, which is made a piece at a time.

    Values that repeat wait for a full block, in which they share their objects.
    """

    def __init__(self) -> None:
        self._length = 0
        self._waiting: list[tuple[Rows, pa.Array]] = []
        self._made: list[tuple[Rows, Objects]] = []

    def extend(self, column: pa.ChunkedArray) -> None:
        for start in range(0, len(column), _BLOCK_ROWS):
            piece = column.slice(start, _BLOCK_ROWS)
            if piece.null_count < len(piece):
                rows, values = _present(piece)
                self._add(rows + self._length, values)
            self._length += len(piece)

    def has_values(self) -> bool:
        return bool(self._waiting or self._made)

    def finish(self) -> Objects:
        """Return all the values, with ``None`` for NULL."""
        self._share()
        objects = np.empty(self._length, object)
        for rows, values in self._made:
            objects[rows] = values
        return objects

    def _add(self, rows: Rows, values: pa.Array) -> None:
        if not self._waiting and not _repeats(values):
            self._made.append((rows, _objects(values)))
            return
        self._waiting.append((rows, values))
        if sum(len(waiting) for waiting, _ in self._waiting) >= _BLOCK_ROWS:
            self._share()

    def _share(self) -> None:
        if self._waiting:
            rows, values = zip(*self._waiting, strict=True)
            encoded, self._waiting = pa.concat_arrays(values).dictionary_encode(), []
            objects = _objects(encoded.dictionary).take(np.asarray(encoded.indices, np.intp))
            self._made.append((np.concatenate(rows), objects))


def _present(column: pa.ChunkedArray) -> tuple[Rows, pa.Array]:
    """Return the rows that are not NULL, and their values. Arrow's own ``drop_null`` takes twice as long."""
    rows, values, start, width = [], [], 0, column.type.byte_width
    for chunk in filter(len, column.chunks):
        own = validity(chunk).nonzero()[0]
        slots = np.frombuffer(chunk.buffers()[1], f"V{width}", len(chunk), chunk.offset * width)
        values.append(slots.take(own))
        rows.append(own + start)
        start += len(chunk)
    data = np.concatenate(values)
    return np.concatenate(rows), pa.Array.from_buffers(column.type, len(data), [None, pa.py_buffer(data)])


def _repeats(values: pa.Array) -> bool:
    """Tell by a sample whether enough values repeat to pay for finding them. A short array gets a yes."""
    # If every value came twice, a sample of this size would hold about 32 pairs.
    if (size := 8 * math.isqrt(len(values))) >= len(values) // 4:
        return True
    sample = values.take(np.random.default_rng(0).choice(len(values), size, replace=False, shuffle=False))
    return size - len(sample.unique()) >= 8


def _objects(values: pa.Array) -> Objects:
    if short := _as_integers(values):
        return _multiplied(*short, trims=values.type.scale == _NO_SCALE)
    return _parsed(values)


def _parsed(values: pa.Array) -> Objects:
    texts = as_text(values) if values.type.scale == _NO_SCALE else values.cast(pa.string())
    return np.fromiter(map(_EXACT.create_decimal, texts.to_numpy(False)), object, len(texts))


def _as_integers(values: pa.Array) -> tuple[pa.Array, int] | None:
    """Return the digits of decimals as 64-bit integers, and the scale of those, if they all fit.

    Dividing wide integers is slow, so the quotients are guessed, and then checked by multiplying. A number
    that ends in some zeros ends in as many zero bits, and a division by an odd number that leaves no
    remainder is a multiplication by its inverse.
    """
    type_ = values.type
    words = np.frombuffer(values.buffers()[1], np.uint64, len(values) * type_.bit_width // 64)
    low, high = words.reshape(len(values), -1).T[:2]
    zeros = 0
    if type_.scale == _NO_SCALE and type_.bit_width == 256:
        bits = int(np.bitwise_or.reduce(low)) | 1 << _NO_SCALE
        zeros = (bits & -bits).bit_length() - 1
    shifted = low >> np.uint64(zeros) | high << np.uint64(64 - zeros) if zeros else low
    integers = pa.array((shifted * np.uint64(pow(5, -zeros, 2**64))).view(np.int64))
    products = integers.cast(decimal_type(76 if type_.bit_width == 256 else 38, zeros))
    return (integers, type_.scale - zeros) if products.view(type_).equals(values) else None


def _multiplied(values: pa.Array, scale: int, trims: bool) -> Objects:
    """Return integers as decimals of a scale, less their trailing zeros if it ``trims``."""
    integers, units = values.to_numpy(), np.full(len(values), Decimal(f"1e{-scale}"))
    if trims:
        integers, rows = integers.copy(), np.arange(len(integers))
        while scale and len(rows := rows[integers[rows] % 10 == 0]):
            scale -= 1
            integers[rows] //= 10
            units[rows] = Decimal(f"1e{-scale}")
    with localcontext(_EXACT):
        np.multiply(integers, units, out=units)
    return units


def from_objects(numbers: list[Decimal]) -> pa.Array:
    """Return the narrowest decimals that hold these numbers."""
    texts = pa.array(list(map(_EXACT.to_sci_string, numbers)), pa.string())
    if holds(texts, b"N"):
        raise ValueError(HOLDS_NAN)
    if holds(texts, b"E"):
        texts = pa.array([f"{number:f}" for number in numbers])
    whole, scale = count_digits(texts)
    return texts.cast(decimal_type(max(whole + scale, 1), scale))
