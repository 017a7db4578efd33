"""Letting a worker log in and read the catalog while Airflow stores the task's operation key.

Storing takes several calls to Airflow's API. Nothing may be written before they have ended, since a retry
would then have another key. Nor may anything else call Airflow meanwhile, which ``dag.test()`` cannot take.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

_storing: Future[None] | None = None


@contextmanager
def storing(store: Callable[[], None]) -> Iterator[None]:
    """Store the key in a thread during the block, whose end waits for that."""
    global _storing
    try:
        with ThreadPoolExecutor(1) as thread:
            _storing = thread.submit(contextvars.copy_context().run, store)
            yield
        wait()
    finally:
        _storing = None


def wait() -> None:
    """Return once the key is stored, or raise the reason why it was not."""
    if _storing:
        _storing.result()


async def passed() -> None:
    """Like :func:`wait`, on an event loop."""
    if _storing and not _storing.done():
        # Without the shield, a cancelled step would cancel a store that has not begun.
        await asyncio.shield(asyncio.wrap_future(_storing))
    wait()
