"""A lock on the shards of one pattern, made of the requests that every store has.

An export stores a hidden file with a name of its own, and then lists such files. If it sees no other, it has
the lock. Of two that try at once, at least one sees the other, steps back and tries again.

The holder keeps rewriting its file. One that stays unchanged for a whole lease was left by a worker that
died, and is removed. A holder that cannot rewrite its file stops after half a lease. No clocks are compared.
"""

from __future__ import annotations

import asyncio
import logging
import random
import time
import uuid
from collections.abc import Awaitable, Callable

from airsql.errors import TransientError
from airsql.files.stores.base import Entry, Store
from airsql.runtime import background

LEASE_SECONDS = 120.0
_PAUSE_SECONDS = 2.0

_log = logging.getLogger(__name__)


class Lock:
    """Entering waits for the lock. Work that needs it goes through :meth:`run`."""

    def __init__(self, store: Store, pattern: str) -> None:
        folder, slash, last = pattern.rpartition("/")
        self._store, self._address = store, store.address(pattern)
        self._any_name = f"{folder}{slash}.airsql-{last.replace('*', '')}.*.lock"
        self._name = self._any_name.replace("*", uuid.uuid4().hex[:12])
        self._first_seen: dict[Entry, float] = {}
        self._deadline = 0.0
        self._may_release = True

    async def __aenter__(self) -> Lock:
        try:
            await self._renew()
            while await self._is_contested():
                await self._store.delete(self._name)
                _log.info("Waiting for another export to %s, which has the lock.", self._address)
                await _pause()
                while await self._is_contested():
                    await _pause()
                await self._renew()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._may_release:
            await background.finish(self._store.delete(self._name))

    async def run(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do the work while renewing the lock.

        Work that is cut short may have a request on its way, so its lock is left to expire.
        """
        self._may_release = False
        limit = asyncio.timeout_at(self._deadline)
        try:
            async with limit:
                renewing = asyncio.create_task(self._keep_renewing(limit))
                try:
                    await work()
                finally:
                    renewing.cancel()
                    await asyncio.gather(renewing, return_exceptions=True)
        except Exception:
            self._may_release = not limit.expired()
            if self._may_release:
                raise
            raise TransientError(
                f"The export to {self._address} could not renew its lock, and stopped while it was replacing "
                "the shards. They may be a mixture until it has run again."
            ) from None
        self._may_release = True

    async def _keep_renewing(self, limit: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 12)
            await self._renew()
            limit.reschedule(self._deadline)

    async def _renew(self) -> None:
        deadline = asyncio.get_running_loop().time() + LEASE_SECONDS / 2
        pending = await self._store.create(self._name, "text/plain")
        try:
            # In S3, only other content makes another version.
            await pending.write(uuid.uuid4().hex.encode())
            await pending.flush()
            await pending.commit()
        finally:
            await background.finish(pending.discard())
        self._deadline = deadline

    async def _is_contested(self) -> bool:
        """Tell whether there are other lock files, and remove those that have expired."""
        asked = time.monotonic()
        others = [entry for entry in await self._store.find(self._any_name) if entry.name != self._name]
        for entry in others:
            if asked - self._first_seen.setdefault(entry, time.monotonic()) > LEASE_SECONDS:
                await self._store.delete(entry.name)
        return bool(others)


async def _pause() -> None:
    await asyncio.sleep(random.uniform(0, _PAUSE_SECONDS))
