"""The channel over which a task calls Airflow's API. Each call takes 5 to 15 ms, and they take turns."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any


def ask_ahead(*questions: Callable[[], Any]) -> list[Callable[[], Any]]:
    """Begin calls that only read, in order and in a thread. Return a function that waits for each answer.

    The channel of ``dag.test()`` cannot be shared by threads. There each call is made when it is waited for.
    """
    from airflow.sdk.execution_time import task_runner

    if not hasattr(getattr(task_runner, "SUPERVISOR_COMMS", None), "_thread_lock"):
        return list(map(cache, questions))
    thread = ThreadPoolExecutor(1)
    try:
        return [thread.submit(contextvars.copy_context().run, each).result for each in questions]
    finally:
        thread.shutdown(wait=False)
