"""Working on several columns at once, since Arrow and numpy do most of their work outside the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

_LEAST_ROWS = 1 << 17  # A shorter column takes less time than to pass the interpreter between threads.
_MOST_THREADS = 4

_Made = TypeVar("_Made")


def each_column(make: Callable[..., _Made], columns: Sequence[tuple[object, ...]], rows: int) -> list[_Made]:
    """Return ``make(*column)`` for each column, or raise the error of the first that has one. This blocks."""
    threads = min(len(columns), pa.cpu_count(), _MOST_THREADS)
    if rows < _LEAST_ROWS or threads < 2:
        return [make(*column) for column in columns]
    with ThreadPoolExecutor(threads, "airsql-columns") as executor:
        return list(executor.map(lambda column: make(*column), columns))
