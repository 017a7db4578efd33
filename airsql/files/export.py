"""Replacing the files of an earlier export with a new set, all of which are stored first."""

from __future__ import annotations

import asyncio
import logging
import re
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Collection, Iterable, Sequence
from itertools import count, takewhile
from urllib.parse import quote

from airsql.errors import AirsqlError
from airsql.files.lock import Lock
from airsql.files.selection import is_numbered
from airsql.files.stores.base import PendingFile, Store
from airsql.runtime import background

SHARD_NUMBER = "012"
LEADING_ZEROS = 6
"""How many of those 12 digits are zeros in any export of under a million shards."""
_GRACE_SECONDS = 120.0

_log = logging.getLogger(__name__)


class Export:
    """The files of one export. Any that have not been published when its block ends are discarded.

    :param pattern: A name, in which a ``*`` stands for the shard's number.
    :param number_format: How that number is spelt, as for ``format``.
    :param partition_by: The columns whose ``name=value`` folders come before the name's last part. Only
        the folders that are written to are replaced.
    """

    def __init__(
        self,
        store: Store,
        pattern: str,
        content_type: str,
        number_format: str = SHARD_NUMBER,
        partition_by: Sequence[str] = (),
    ) -> None:
        self._store = store
        self._pattern = pattern
        self._number_format = number_format
        self._any_folder = any_folder(partition_by)
        self._patterns = set() if partition_by else {pattern}
        self._content_type = content_type
        self._pending: dict[str, PendingFile] = {}
        self._open: PendingFile | None = None

    async def __aenter__(self) -> Export:
        return self

    async def __aexit__(self, *_: object) -> None:
        await background.finish(_all(pending.discard() for pending in self._pending.values()))

    async def write(self, shard: int, data: bytes, folder: str = "") -> None:
        """Add bytes to the latest shard, or begin another."""
        name = self._name(shard, folder)
        if self._open is None or name not in self._pending:
            await self._flush()
            self._patterns.add(in_folder(self._pattern, folder))
            self._open = self._pending[name] = await self._store.create(name, self._content_type)
        if data:
            await self._open.write(data)

    async def _flush(self) -> None:
        if self._open:
            await self._open.flush()

    async def publish(self, *, only_first: bool = False) -> list[str]:
        """Make the files appear, remove an earlier run's other shards, and return the new addresses.

        :param only_first: Publish nothing if an earlier run left a shard in any partition.
        """
        await self._flush()
        if "*" in self._pattern:
            async with Lock(self._store, self._pattern) as lock:
                if only_first and await self._store.find(in_folder(self._name(0), self._any_folder)):
                    return []
                swap = asyncio.create_task(lock.run(self._swap))
                try:
                    await asyncio.shield(swap)
                finally:
                    # A swap that stopped half-way would leave a mixture, so even a kill waits for it.
                    await background.finish(asyncio.wait([swap]), _GRACE_SECONDS)
                    swap.cancel()
        else:
            await self._pending[self._pattern].commit()
        return [self._store.address(name) for name in self._pending]

    async def _earlier_shards(self) -> list[str]:
        """Return the shards that earlier runs left in the folders that are being written."""
        found = {entry.name for entry in await self._store.find(in_folder(self._pattern, self._any_folder))}
        by_folder = defaultdict[str, set[str]](set)
        for name in (*found, *self._pending):
            by_folder[name.rpartition("/")[0]].add(name)
        return [
            name
            for pattern in self._patterns
            for name in shards(
                self._store, pattern, by_folder[pattern.rpartition("/")[0]], self._number_format
            )
            if name in found
        ]

    def _name(self, shard: int, folder: str = "") -> str:
        return in_folder(self._pattern, folder).replace("*", format(shard, self._number_format))

    async def _swap(self) -> None:
        """No store changes several files at once, so the old ones are kept aside until all are changed.

        Shards go from the last down and come from the first up, so a worker that dies leaves no gap.
        """
        earlier = await self._earlier_shards()
        store, prefix = self._store, f".airsql-{uuid.uuid4().hex[:12]}-"
        kept: dict[str, str] = {}
        begun: list[str] = []
        try:
            for name in reversed(earlier):
                await store.move_or_copy(name, aside := in_folder(name, prefix))
                kept[name] = aside
            for name, pending in self._pending.items():
                begun.append(name)
                await pending.commit()
            for name in reversed(earlier):
                if name not in self._pending:
                    await store.delete(name)
        except Exception:
            await _tidy(self._restore(kept, begun))
            raise
        if earlier:
            await _tidy(self._remove_set_aside())

    async def _remove_set_aside(self) -> None:
        """Delete the old shards, and any that a worker set aside before it died."""
        found = await self._store.find(in_folder(self._pattern, f"{self._any_folder}.airsql-*-"))
        await _all(self._store.delete(entry.name) for entry in found if self._is_set_aside(entry.name))

    def _is_set_aside(self, name: str) -> bool:
        folder, slash, last = name.rpartition("/")
        before, after = map(re.escape, self._pattern.rpartition("/")[2].split("*"))
        is_ours = folder + slash + self._pattern.rpartition("/")[2] in self._patterns
        return is_ours and bool(re.fullmatch(rf"\.airsql-[0-9a-f]{{12}}-{before} *[0-9]+{after}", last))

    async def _restore(self, kept: dict[str, str], begun: list[str]) -> None:
        for name, aside in reversed(kept.items()):
            await self._store.move_or_copy(aside, name)
        for name in (*(name for name in reversed(begun) if name not in kept), *kept.values()):
            await self._store.delete(name)


def shards(
    store: Store, pattern: str, names: Collection[str], number_format: str = SHARD_NUMBER
) -> list[str]:
    """Return the names that are a pattern's shards, in order.

    Only an unbroken run from 0 counts, since any other number may be a date or an id in a neighbour's name.

    :raises AirsqlError: If a name past a gap could as well be a shard.
    """
    numbered = (pattern.replace("*", format(number, number_format)) for number in count())
    run = list(takewhile(names.__contains__, numbered))
    narrow = pattern.replace("*", "0" * LEADING_ZEROS + "*")
    for name in sorted(set(names).difference(run)) if number_format == SHARD_NUMBER else ():
        if is_numbered(name, narrow, 12 - LEADING_ZEROS):
            raise AirsqlError(
                f"{store.address(name)} is named like a shard of this export, but is out of sequence. "
                "Delete it if it is an old shard. Otherwise give the export another name."
            )
    return run


def any_folder(columns: Iterable[str]) -> str:
    """Return a wildcard for the folders of these columns."""
    return "".join(f"{quote(column, safe='')}=*/" for column in columns)


def in_folder(name: str, folder: str) -> str:
    """Put text before the last part of a name."""
    parent, slash, last = name.rpartition("/")
    return f"{parent}{slash}{folder}{last}"


async def _tidy(cleanup: Awaitable[None]) -> None:
    """Log a clean-up's faults. It is not shielded, because it must not outlast the lock."""
    try:
        await cleanup
    except Exception as error:
        _log.warning("A clean-up did not finish: %r", error)


async def _all(steps: Iterable[Awaitable[object]]) -> None:
    """Run every step to its end, then raise the first fault."""
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
