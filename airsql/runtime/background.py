"""Background work, and the resources that the tasks on one event loop share, such as pools and pollers."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

LINGER_SECONDS = 15.0
"""How long a shared resource outlives its last user, in case another one comes."""

_T = TypeVar("_T")
_Ts = TypeVarTuple("_Ts")
_log = logging.getLogger(__name__)

_tasks: set[asyncio.Task[Any]] = set()
_resources: dict[tuple[asyncio.AbstractEventLoop, Hashable], _Resource] = {}


def spawn(work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
    """Start work that belongs to no Airflow task: no task's cancellation or log context reaches it."""
    task = asyncio.create_task(work, context=contextvars.Context())
    _tasks.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        _log.debug("Background work failed: %r", error)


async def in_own_thread(call: Callable[[*_Ts], _T], *arguments: *_Ts) -> _T:
    """Make a blocking call to a service that may hang, such as a secrets backend.

    Neither a cancelled caller nor the end of the loop waits for it, and it takes no thread from other tasks.
    """
    limiter = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(call, *arguments, abandon_on_cancel=True, limiter=limiter)


async def finish(cleanup: Coroutine[Any, Any, object], seconds: float = 10.0) -> None:
    """Run a clean-up to its end even if the caller is cancelled. Its faults are logged, not raised."""

    async def guarded() -> None:
        try:
            with anyio.fail_after(seconds):
                await cleanup
        except Exception as error:
            _log.warning("A clean-up did not finish: %r", error)

    task = spawn(guarded())
    # The end of the loop may cancel the task before it has begun.
    task.add_done_callback(lambda _: cleanup.close())
    # The scope holds off anyio's cancellation; the separate task survives asyncio's.
    with anyio.CancelScope(shield=True):
        await asyncio.shield(task)


@asynccontextmanager
async def shared(key: Hashable, opener: Callable[[], AbstractAsyncContextManager[_T]]) -> AsyncIterator[_T]:
    """Borrow this loop's one resource of that key, opening it if need be.

    The resource is entered and left in a task of its own. It closes soon after its last user has left, or
    when the loop ends.
    """
    slot = (asyncio.get_running_loop(), key)
    resource = _resources.get(slot)
    if resource is None:
        resource = _resources[slot] = _Resource(slot, opener)
    resource.users += 1
    try:
        yield await asyncio.shield(resource.value)
    finally:
        resource.users -= 1
        if not resource.users:
            resource.left.set()


class _Resource:
    def __init__(
        self,
        slot: tuple[asyncio.AbstractEventLoop, Hashable],
        opener: Callable[[], AbstractAsyncContextManager[Any]],
    ) -> None:
        self.users = 0
        self.left = asyncio.Event()
        self.value: asyncio.Future[Any] = slot[0].create_future()
        self._slot = slot
        spawn(self._keep(opener)).add_done_callback(lambda _: self._withdraw())

    async def _keep(self, opener: Callable[[], AbstractAsyncContextManager[Any]]) -> None:
        try:
            async with opener() as value:
                self.value.set_result(value)
                try:
                    await self._until_unused()
                finally:
                    self._withdraw()
        except Exception as error:
            self._withdraw()
            if self.value.done():
                _log.warning("A shared resource ended with a fault: %r", error)
            else:
                self.value.set_exception(error)

    async def _until_unused(self) -> None:
        while True:
            await self.left.wait()
            self.left.clear()
            await asyncio.sleep(LINGER_SECONDS)
            if not self.users and not self.left.is_set():
                return

    def _withdraw(self) -> None:
        if _resources.get(self._slot) is self:
            del _resources[self._slot]
