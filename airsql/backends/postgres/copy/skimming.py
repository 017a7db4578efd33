"""Finding many short CopyData messages at once.

A message's start depends on all the messages before it, which needs a Python loop. So the bytes are cut into
stretches, a start is guessed in each, and every stretch is walked from there at the same time. A wrong guess
does no harm, since its rows count only if the messages before it lead to that very place.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from airsql.backends.postgres.client.copy_output import HEAD, ROW, Runs
from airsql.backends.postgres.copy.rows import Vector, at_every_byte

# These are counts of rows of the usual size.
_SEARCHED, _STRETCH, _LONGEST_WALK = 2, 20, 100
_FEW = 600  # A Python loop steps over so many in less time than numpy's calls take.


def skim(received: memoryview, start: int, row_bytes: int) -> Runs:
    """Return runs of whole rows from ``start`` on. It finds most if they are about ``row_bytes`` long."""
    data = np.frombuffer(received, np.uint8)[start:]
    if len(data) < _FEW * row_bytes:
        return {}
    lengths = at_every_byte(data[1:], ">u4")
    guesses = _guesses(data, lengths, row_bytes)
    limits = np.append(guesses, len(lengths) - 2)[1:]
    walks = _walks(lengths, guesses, limits)
    kept = (walks[1:] <= limits) & (data.take(walks[:-1]) == ROW)
    starts, ends = walks[:-1].T[kept.T], walks[1:].T[kept.T]
    if not len(starts):
        return {}
    cuts = [0, *((starts[1:] != ends[:-1]).nonzero()[0] + 1).tolist(), len(starts)]
    starts += start
    begins, ends = starts + HEAD, ends + start
    return {int(starts[a]): (begins[a:b].tobytes(), ends[a:b].tobytes()) for a, b in pairwise(cuts)}


def _guesses(data: Vector, lengths: Vector, row_bytes: int) -> Vector:
    """Return the first place, early in each stretch, that spells a message with another one after it."""
    width, searched = _STRETCH * row_bytes, _SEARCHED * row_bytes
    early = data[: len(data) // width * width].reshape(-1, width)[:, :searched].ravel()
    # The letter stands before a zero in any message under 16 MiB.
    stretches, offsets = np.divmod(((early[:-1] == ROW) & (early[1:] == 0)).nonzero()[0], searched)
    places = stretches * width + offsets
    likely = data.take(places + lengths[places] + 1, mode="clip") == ROW
    places, stretches = places[likely], stretches[likely]
    is_first = np.ones(len(places), bool)
    is_first[1:] = stretches[1:] != stretches[:-1]
    guesses: Vector = places[is_first]
    return guesses


def _walks(lengths: Vector, guesses: Vector, limits: Vector) -> Vector:
    """Return each walk's place after each step. They go on until few are short of their limits."""
    walks, last = np.empty((_LONGEST_WALK + 1, len(guesses)), np.int64), len(lengths) - 1
    walks[0] = guesses
    for steps, (here, there) in enumerate(pairwise(walks), 1):
        np.minimum(here + lengths[here] + 1, last, out=there)
        if steps >= _STRETCH and np.count_nonzero(there < limits) < 16 + len(guesses) // 16:
            break
    return walks[: steps + 1]
