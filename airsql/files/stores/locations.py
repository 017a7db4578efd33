"""Which store a path belongs to."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio.to_thread

from airsql.compat import channel
from airsql.errors import AirsqlError
from airsql.files.stores.base import Store
from airsql.files.stores.local import Disk
from airsql.model.addresses import WEB_SCHEMES
from airsql.model.file import File
from airsql.runtime import background, entry_points
from airsql.runtime.attempt import Attempt, Place
from airsql.runtime.connections import Connection, look_up_now

StoreOpener = Callable[
    [str, str | None, Attempt, Mapping[str, Any] | None], AbstractAsyncContextManager[Store]
]
"""What a ``store`` entry point names. It is given the bucket, the connection's id and the task's options.

In place of a bucket, the store of web addresses is given the whole URL.
"""


@asynccontextmanager
async def locate(
    file: File, attempt: Attempt, options: Mapping[str, Any] | None
) -> AsyncIterator[tuple[Store, str]]:
    """Give a file's store, and its name or wildcard there."""
    path = str(file)
    if file.scheme in WEB_SCHEMES:
        if "*" in path:
            raise AirsqlError(f"A web server cannot list files, so {path} cannot have a wildcard.")
        open_store = await _store_opener(file.scheme)
        async with open_store(str(file.path), file.conn_id, attempt, options) as store:
            yield store, path
    elif path.endswith("/"):
        raise AirsqlError(f"{path} is a folder. Name a file, or use a wildcard such as {path}*.csv.")
    elif found := re.fullmatch(r"(\w+)://([^/*]+)/(.+)", path, re.DOTALL):
        scheme, bucket, name = found.groups()
        open_store = await _store_opener(scheme)
        async with open_store(bucket, file.conn_id, attempt, options) as store:
            yield store, name
    elif re.match(r"(?!file:///)\w+://", path) or "\0" in path:
        raise AirsqlError(f"A file's path is scheme://bucket/name or a local path, which {path!r} is not.")
    else:
        yield Disk(), local_path(path)


async def connection_of(conn_id: str, attempt: Attempt) -> Connection:
    """Look up a store's connection."""
    if attempt.place is Place.TRIGGERER:
        return await attempt.connection(conn_id)
    # A thread that is left behind must not share the channel of ``dag.test()``.
    in_thread = background.in_own_thread if channel.belongs_to_a_worker() else anyio.to_thread.run_sync
    # No one has looked for this connection yet, so its absence is a mistake and not an outage.
    return attempt.unchanged(await in_thread(look_up_now, conn_id))


async def _store_opener(scheme: str) -> StoreOpener:
    name = f"store.{scheme}"
    refusal = f"airsql cannot reach {scheme}:// files. Give a local path, or a URL with one of these schemes"
    if name not in entry_points.loaded:
        await anyio.to_thread.run_sync(entry_points.load, name, object, refusal)
    opener: StoreOpener = entry_points.loaded[name]
    return opener


def local_path(path: str) -> str:
    """Return the absolute form of a path on the worker's disk."""
    return os.path.abspath(os.path.expanduser(path.removeprefix("file://")))
