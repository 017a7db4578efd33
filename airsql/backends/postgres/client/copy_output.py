"""Taking the rows of a ``COPY ... TO STDOUT`` off the socket, before the driver sees them.

Postgres sends each row as one CopyData message: the letter ``d``, a 32-bit length that counts itself, and the
row. asyncpg drops the rows that it holds whenever another message, such as a notice, stands between two of
them. It also copies each row and forgets where it began. So the rows stay here, where the socket put them,
and the driver gets every other message.
"""

from __future__ import annotations

import asyncio
import mmap
import struct
from array import array
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

HEAD = 5
"""The bytes of a message before its content."""
ROW = ord("d")
SPARE = 64
"""So many bytes follow a block's last row, so that a wide read at its end stays within the buffer."""

_ENDINGS = b"cE"  # CopyDone and ErrorResponse, after which no row comes.
_HEAD = struct.Struct(">BI").unpack_from
_STAND_IN = b"d\0\0\0\x05\0"  # A row of one byte.
_LEAST_ROOM = 1 << 16

Runs = Mapping[int, tuple[bytes, bytes]]
"""By where a message may start, the begins and ends of the rows from there on, as 64-bit integers."""


class RawRows(NamedTuple):
    """Whole rows, as ranges of a buffer."""

    data: memoryview
    begins: array[int]
    ends: array[int]


class Driver(Protocol):
    """The socket's usual protocol, which counts bytes and takes messages in separate steps."""

    def admits(self, size: int) -> bool: ...
    def deliver(self, data: bytes) -> None: ...
    def connection_lost(self, exc: Exception | None) -> None: ...
    def pause_writing(self) -> None: ...
    def resume_writing(self) -> None: ...


class CopyOutput(asyncio.BufferedProtocol):
    """Stands between the socket and the driver for one COPY.

    While it holds rows, it hands the driver a stand-in for them after each read. The driver then stops
    reading and calls its sink, which may :meth:`take` them.

    :param block_bytes: How many bytes the sink usually lets gather.
    """

    def __init__(self, behind: Driver, block_bytes: int) -> None:
        self.skim: Callable[[memoryview, int, int], Runs] | None = None
        """Given bytes, a start and the usual size of a row, finds short rows faster than the loop here."""
        self.rows_taken = 0
        self.last_read = 0
        self.size = 0
        """How many bytes of whole messages are held."""
        self._behind, self._block_bytes = behind, block_bytes
        self._data = memoryview(b"")
        self._filled = 0
        self._row_bytes = 0
        self._begins, self._ends = array("q"), array("q")
        self._has_ended = False

    def take(self) -> RawRows:
        """Return the rows so far. The next read from the socket writes over them."""
        rows = RawRows(self._data, self._begins, self._ends)
        self.rows_taken += len(rows.ends)
        self._begins, self._ends = array("q"), array("q")
        return rows

    def release(self) -> None:
        """Give the driver the message that has only begun to arrive, and all that follows."""
        self._has_ended = True
        self._pass_on()

    def get_buffer(self, sizehint: int) -> memoryview:
        if self.size and not self._ends:
            rest = self._data[self.size : self._filled]
            self._data[: len(rest)], self._filled, self.size = rest, len(rest), 0
        if len(self._data) - SPARE - self._filled < _LEAST_ROOM:
            # A small result gets a small buffer.
            held, usual = self._data[: self._filled], self._block_bytes if self._filled else 0
            size = max(usual, 2 * len(held), self._next_end()) + 2 * _LEAST_ROOM
            # Unlike a bytearray's, these pages cost nothing until they are filled.
            self._data = memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
            self._data[: len(held)] = held
        return self._data[self._filled : -SPARE]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        self.last_read = nbytes
        if not self._behind.admits(nbytes):
            return
        others = b"" if self._has_ended else self._sort()
        if self._has_ended:
            self._pass_on(others)
        elif self._ends:
            self._behind.deliver(others + _STAND_IN)
        elif others:
            self._behind.deliver(others)

    def _next_end(self) -> int:
        """Return where the first unsorted message ends, as far as that is known."""
        if self.size + HEAD > self._filled:
            return self._filled
        return self.size + 1 + int(_HEAD(self._data, self.size)[1])

    def _sort(self) -> bytes:
        """Note the rows among the whole messages that have arrived, and return the other messages."""
        data, start, others = self._data[: self._filled], self.size, []
        begins, ends, filled = self._begins, self._ends, self._filled
        known = len(ends)
        # The first message is not skimmed, since a long one would be searched again after every read.
        runs = self.skim(data, self._next_end(), self._row_bytes) if self.skim and self._row_bytes else {}
        while start + HEAD <= filled:
            kind, length = _HEAD(data, start)
            end = start + 1 + length
            if start in runs:
                begins.frombytes(runs[start][0])
                ends.frombytes(runs[start][1])
                end = ends[-1]
            elif kind == ROW and end <= filled:
                begins.append(start + HEAD)
                ends.append(end)
            elif kind in _ENDINGS or end > filled:
                self._has_ended = kind in _ENDINGS
                break
            else:
                others.append(data[start:end])
            start = end
        if len(ends) > known:
            self._row_bytes = (start - self.size) // (len(ends) - known)
        self.size = start
        return b"".join(others)

    def _pass_on(self, before: bytes = b"") -> None:
        rest, self._filled = before + self._data[self.size : self._filled], self.size
        if rest:
            self._behind.deliver(rest)

    def connection_lost(self, exc: Exception | None) -> None:
        self._behind.connection_lost(exc)

    def pause_writing(self) -> None:
        self._behind.pause_writing()

    def resume_writing(self) -> None:
        self._behind.resume_writing()
