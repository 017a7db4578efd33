"""Between Arrow's decimals and Python's ``Decimal`` objects, by way of text, which is the quickest."""

from __future__ import annotations

from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from airsql.arrow.arrays import decimal_type, holds, validity
from airsql.arrow.numbers import count_digits
from airsql.arrow.text import as_text

HOLDS_NAN = "it holds a Decimal that is NaN"

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, capitals=1, clamp=0)


def to_objects(column: pa.ChunkedArray) -> npt.NDArray[np.object_]:
    """Return a column's values, with ``None`` for NULL. Equal values of a chunk share one object."""
    objects, start, create = np.empty(len(column), object), 0, _EXACT.create_decimal
    for chunk in column.chunks:
        rows = validity(chunk).nonzero()[0]
        encoded = (chunk.take(rows) if chunk.null_count else chunk).dictionary_encode()
        # The scale 38 is given to numbers that declare none, so their trailing zeros mean nothing.
        texts = (
            as_text(encoded.dictionary) if chunk.type.scale == 38 else encoded.dictionary.cast(pa.string())
        )
        distinct = np.fromiter(map(create, texts.to_numpy(False)), object, len(texts))
        objects[start + rows] = distinct.take(encoded.indices.to_numpy())
        start += len(chunk)
    return objects


def from_objects(numbers: list[Decimal]) -> pa.Array:
    """Return the narrowest decimals that hold these numbers."""
    texts = pa.array(list(map(_EXACT.to_sci_string, numbers)), pa.string())
    if holds(texts, b"N"):
        raise ValueError(HOLDS_NAN)
    if holds(texts, b"E"):
        texts = pa.array([f"{number:f}" for number in numbers])
    whole, scale = count_digits(texts)
    return texts.cast(decimal_type(max(whole + scale, 1), scale))
