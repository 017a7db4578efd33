"""Objects in Google Cloud Storage."""

from __future__ import annotations

import asyncio
import datetime as dt
import gzip
import io
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import anyio.to_thread

from airsql.backends.base import Database
from airsql.backends.google import hosts, libraries, paging
from airsql.backends.google.client import Download, Google, client
from airsql.backends.google.errors import ignoring
from airsql.backends.google.upload import Checksum, Upload
from airsql.errors import AirsqlError, TransientError
from airsql.files.stores.base import Entry, wildcard
from airsql.files.stores.locations import connection_of
from airsql.files.threads import PrefetchingStream
from airsql.runtime.attempt import Attempt
from airsql.runtime.retry import retry_transient

DEFAULT_CONNECTION = "google_cloud_default"

_FIELDS = "name,size,generation,crc32c,contentEncoding,timeCreated"
_PIECE = 1024 * 1024
_DELETES_AT_ONCE = 16


class Bucket:
    """One bucket, as a store. Every request retries transient errors."""

    def __init__(self, google: Google, name: str) -> None:
        self._google = google
        self._name = name
        self._storage = libraries.storage(google)
        self._segment = hosts.segment(name)
        self._loop = asyncio.get_running_loop()

    def address(self, name: str) -> str:
        return f"gs://{self._name}/{name}"

    async def _entry(self, name: str) -> Entry | None:
        # No object can have these names, and in an address they would mean the bucket.
        if name not in (".", ".."):
            with ignoring(404):
                return _entry(await self._storage.download_metadata(self._segment, name))
        return None

    async def find(self, pattern: str) -> list[Entry]:
        if "*" not in pattern:
            return [entry] if (entry := await self._entry(pattern)) else []
        matches = wildcard(pattern).fullmatch
        listed = await self.list(pattern.partition("*")[0])
        return [entry for entry in listed if matches(entry.name) and not entry.name.endswith("/")]

    async def list(self, prefix: str) -> Sequence[Entry]:
        """Return every object whose name begins so, in name order."""
        params = {"prefix": prefix, "fields": f"nextPageToken,items({_FIELDS})"}
        pages = paging.pages(partial(self._storage.list_objects, self._segment), params)
        entries = [_entry(item) async for page in pages for item in page.get("items", ())]
        return sorted(entries, key=lambda entry: entry.name)

    async def read_bytes(self, name: str) -> bytes:
        """Return the whole content of a small object."""
        entry = await self._entry(name)
        if entry is None:
            raise AirsqlError(f"There is no object {self.address(name)}.")
        content = b"".join([piece async for piece in self._download(entry, 0)])
        return await anyio.to_thread.run_sync(gzip.decompress, content) if entry.gzip_encoded else content

    def open(self, entry: Entry, start: int = 0) -> io.RawIOBase:
        return PrefetchingStream(self._download(entry, start), self._loop)

    async def _download(self, entry: Entry, start: int) -> AsyncGenerator[bytes, None]:
        """Yield the stored bytes of one generation. A whole object is checked before its last piece."""
        checksum = Checksum()
        url = hosts.storage() + hosts.path("storage", "v1", "b", self._name, "o", entry.name)
        async with AsyncExitStack() as request:
            reader = _ResumingDownload(self._google, url, self.address(entry.name), entry, request)
            reader.position = start
            while reader.position < entry.size:
                piece = await retry_transient(reader.read)
                checksum.add(piece)
                if (
                    not start
                    and reader.position >= entry.size
                    and entry.checksum not in (None, str(checksum))
                ):
                    raise AirsqlError(
                        f"The bytes that came for {self.address(entry.name)} do not have its checksum: it "
                        "was damaged on the way or replaced. Try again."
                    )
                yield piece

    async def create(self, name: str, content_type: str) -> Upload:
        return Upload(self._google, partial(self._begin_upload, name, content_type), checked=True)

    async def _begin_upload(self, name: str, content_type: str) -> str:
        reply = await self._google.request(
            "POST",
            hosts.storage() + hosts.path("upload", "storage", "v1", "b", self._name, "o"),
            params={"uploadType": "resumable", "name": name},
            json={"name": name, "contentType": content_type},
            headers={"X-Upload-Content-Type": content_type},
        )
        if "Location" not in reply.headers:
            raise AirsqlError(f"Cloud Storage began no upload for {self.address(name)}. Try again.")
        return reply.headers["Location"]

    async def move_or_copy(self, name: str, to: str) -> None:
        if not (await self._storage.copy(self._segment, name, self._segment, new_name=to)).get("done"):
            raise AirsqlError(f"Cloud Storage did not finish copying {self.address(name)}. Try again.")

    async def delete(self, name: str) -> None:
        with ignoring(404):
            await self._storage.delete(self._segment, name)

    async def delete_prefix(self, prefix: str) -> None:
        """Remove every object whose name begins so."""
        if not prefix:
            raise AirsqlError(f"An empty prefix would delete everything in {self.address('')}.")
        names = [entry.name for entry in await self.list(prefix)]
        for first in range(0, len(names), _DELETES_AT_ONCE):
            await asyncio.gather(*map(self.delete, names[first : first + _DELETES_AT_ONCE]))


class _ResumingDownload:
    """A download that asks for the rest of its generation whenever its connection is lost."""

    def __init__(self, google: Google, url: str, address: str, entry: Entry, request: AsyncExitStack) -> None:
        self.position = 0
        self._google = google
        self._url = url
        self._address = address
        self._entry = entry
        self._request = request
        self._download: Download | None = None
        self._repeated = 0

    async def read(self) -> bytes:
        download, self._download = self._download or await self._ask(), None
        pieces, size = [], 0
        try:
            while size < min(_PIECE, self._entry.size - self.position):
                if not (piece := await download.read()):
                    raise TransientError(f"The download of {self._address} ended early.")
                pieces.append(piece[self._repeated :])
                self._repeated = max(self._repeated - len(piece), 0)
                size += len(pieces[-1])
            self._download = download
        except TransientError:
            if not size:
                raise
        self.position += size
        return b"".join(pieces)

    async def _ask(self) -> Download:
        await self._request.aclose()
        # Without this, an object with Content-Encoding: gzip comes unpacked, with no checksum and no ranges.
        headers = {"Accept-Encoding": "gzip"} if self._entry.gzip_encoded else {}
        if self.position:
            headers["Range"] = f"bytes={self.position}-"
        params = {"alt": "media", "generation": self._entry.version or None}
        with ignoring(404):
            stream = self._google.stream("GET", self._url, params=params, headers=headers)
            download = await self._request.enter_async_context(stream)
            self._repeated = 0 if download.status == 206 else self.position
            return download
        raise AirsqlError(f"{self._address} was replaced or deleted while it was being loaded. Try again.")


def _entry(item: Mapping[str, Any]) -> Entry:
    version, packed = str(item.get("generation", "")), item.get("contentEncoding") == "gzip"
    created = dt.datetime.fromisoformat(item["timeCreated"]).timestamp() if "timeCreated" in item else 0.0
    return Entry(item["name"], int(item["size"]), version, item.get("crc32c"), packed, created)


@asynccontextmanager
async def open_bucket(
    name: str, conn_id: str | None, attempt: Attempt, options: Mapping[str, Any] | None = None
) -> AsyncIterator[Bucket]:
    """Reach a bucket through a Google connection.

    :param options: The task's ``impersonation_chain`` and the like.
    """
    connection = await connection_of(conn_id or DEFAULT_CONNECTION, attempt)
    async with client(connection, options) as google:
        yield Bucket(google, name)


def staging_folder(database: Database, name: str) -> str | None:
    """Return a ``gs://`` folder of this try's own, if the endpoint has a ``staging_uri``.

    Call it outside any step: it has the folder removed when the job ends.
    """
    root, attempt = database.options.get("staging_uri"), database.attempt
    if not root:
        return None
    bucket, _, path = root.removeprefix("gs://").partition("/")
    # BigQuery collapses doubled slashes, and would then miss the objects.
    prefix = "/".join(filter(None, (*path.split("/"), attempt.checkpoint.id, name))) + "/"

    async def remove() -> None:
        async with open_bucket(bucket, database.connection.conn_id, attempt, database.options) as objects:
            await objects.delete_prefix(prefix)

    attempt.on_end(remove)
    return f"gs://{bucket}/{prefix}"
