"""Between Arrow's decimals and Python's ``Decimal`` objects, by way of 64-bit integers or else of text."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, localcontext
from functools import partial

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from airsql.arrow.arrays import decimal_type, holds, validity
from airsql.arrow.numbers import count_digits
from airsql.arrow.text import as_text

Objects = npt.NDArray[np.object_]

HOLDS_NAN = "it holds a Decimal that is NaN"

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, capitals=1, clamp=0)
_NO_SCALE = 38  # This scale is given to numbers that declare none, so their trailing zeros mean nothing.
_BLOCK_ROWS = 1 << 20


def to_objects(column: pa.ChunkedArray) -> Objects:
    """Return a column's values, with ``None`` for NULL."""
    objects = np.empty(len(column), object)
    for start in range(0, len(column), _BLOCK_ROWS):
        block = column.slice(start, _BLOCK_ROWS)
        if block.null_count == len(block):
            continue
        rows = np.concatenate(list(map(validity, block.chunks))).nonzero()[0]
        values = pa.concat_arrays(block.drop_null().chunks)
        if short := _as_integers(values):
            make = partial(_multiplied, scale=short[1], trims=values.type.scale == _NO_SCALE)
            objects[start + rows] = _once_each(short[0], make)
        else:
            objects[start + rows] = _once_each(values, _parsed)
    return objects


def _once_each(values: pa.Array, make: Callable[[pa.Array], Objects]) -> Objects:
    """Make one object for each distinct value, unless a sample shows that too few repeat to pay for that."""
    # If every value came twice, a sample of this size would hold about 32 pairs.
    if (size := 8 * math.isqrt(len(values))) < len(values) // 4:
        sample = values.take(np.random.default_rng(0).choice(len(values), size, replace=False, shuffle=False))
        if size - len(sample.unique()) < 16:
            return make(values)
    encoded = values.dictionary_encode()
    return make(encoded.dictionary).take(np.asarray(encoded.indices, np.intp))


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
