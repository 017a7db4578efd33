"""Finding many short CopyData messages at once.

A message's start depends on all the messages before it, which needs a Python loop. Instead, every place that
spells the start of one is read as if it were one. The true ones are those that follow on from the first.
"""

from __future__ import annotations

import numpy as np

from airsql.backends.postgres.client.copy_output import HEAD, ROW, RawRows
from airsql.backends.postgres.copy.rows import RowBuffer, Vector, at_every_byte

_WINDOW = 1 << 18  # So many bytes are searched at a time, to stay in the processor's cache.
_LONG_ROW = 1 << 10  # A Python loop steps over such a row in less time than it takes to search it.


def skim(received: memoryview, start: int) -> tuple[bytes, bytes]:
    """Return where some rows from ``start`` on begin and end, as 64-bit integers.

    It finds none if the first is long. It leaves the last row before any other message, and all after that.
    """
    data = np.frombuffer(received, np.uint8)[start:]
    if len(data) <= 2 * HEAD or int.from_bytes(data[1:HEAD].tobytes()) > _LONG_ROW:
        return b"", b""
    searched = data[:-HEAD]
    windows = range(0, len(searched), _WINDOW)
    starts = np.concatenate([at + _places(searched[at : at + _WINDOW + 1]) for at in windows])
    ends = starts + 1 + at_every_byte(data[1:], ">u4")[starts]
    possible = (ends < len(data)) & (data.take(ends, mode="clip") == ROW)
    starts, ends = starts[possible], ends[possible]
    if not len(starts) or starts[0]:
        return b"", b""
    true = _chain(starts, ends)
    return (starts[true] + (start + HEAD)).tobytes(), (ends[true] + start).tobytes()


def joined(rows: RawRows) -> memoryview:
    """Return rows end to end."""
    buffer = RowBuffer.of(rows).without_gaps()
    return buffer.data[: buffer.size].data


def _places(window: Vector) -> Vector:
    """Return where the letter stands before a zero, as it does in any message under 16 MiB."""
    pairs = (len(window) - 1) // 2 * 2
    even, odd = (part.view("<u2") == ROW for part in (window[:pairs], window[1 : pairs + 1]))
    found = (even | odd).nonzero()[0]
    places: Vector = 2 * found + odd.take(found)
    return places


def _chain(starts: Vector, ends: Vector) -> Vector:
    """Tell which starts are reached by going from the first to the one at its end, and so on."""
    run_ends = np.flatnonzero(np.append(ends[:-1] != starts[1:], True))
    landings = np.searchsorted(starts, ends[run_ends])
    landings[starts.take(landings, mode="clip") != ends[run_ends]] = len(starts)
    following = np.searchsorted(run_ends, landings).tolist()
    run, runs = 0, []
    while run < len(following):
        runs.append(run)
        run = following[run]
    edges = np.zeros(len(starts) + 1, bool)
    edges[np.append(0, landings[runs[:-1]])] = True
    edges[run_ends[runs] + 1] ^= True
    return np.logical_xor.accumulate(edges[:-1])
