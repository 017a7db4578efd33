"""The channel over which a task calls Airflow's API. Each call takes 5 to 15 ms, and they take turns."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

_T = TypeVar("_T")


def ask_ahead(question: Callable[[], _T]) -> Callable[[], _T]:
    """Begin a call that only reads, in a thread. Return a function that waits for its answer.

    Threads cannot share the channel of ``dag.test()``, so there the call is made when it is first waited for.
    """
    from airflow.sdk.execution_time import task_runner

    if not hasattr(getattr(task_runner, "SUPERVISOR_COMMS", None), "_thread_lock"):
        return cache(question)
    thread = ThreadPoolExecutor(1)
    answer = thread.submit(contextvars.copy_context().run, question)
    thread.shutdown(wait=False)
    return answer.result


def belongs_to_a_worker() -> bool:
    """Tell whether this process has the channel of a worker, and not that of a triggerer or ``dag.test()``.

    Its asynchronous calls cannot be cancelled: one that is waiting for its turn would take the channel's lock
    for good, and the task would hang at its next call.
    """
    from airflow.sdk.execution_time import comms, task_runner

    return type(getattr(task_runner, "SUPERVISOR_COMMS", None)) is comms.CommsDecoder
