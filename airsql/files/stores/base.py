"""The interface of a file store, and how wildcards match names in it."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class Entry:
    """One version of a stored file.

    :param gzip_encoded: Whether the store holds it compressed, whatever its name says.
    :param created: When it was written, in seconds since the epoch, if the store says.
    """

    name: str
    size: int
    version: str = ""
    checksum: str | None = None
    gzip_encoded: bool = False
    created: float = 0.0


class PendingFile(Protocol):
    """A file being written, which no reader sees before its commit."""

    async def write(self, data: bytes) -> None:
        """Add bytes."""

    async def flush(self) -> None:
        """Do all the work that can be done before the commit."""

    async def commit(self) -> object:
        """Make the file appear whole, in place of any other of its name."""

    async def discard(self) -> None:
        """Remove whatever an uncommitted file has left."""


class Store(Protocol):
    """A bucket, or the worker's disk."""

    def address(self, name: str) -> str:
        """Return a file's path or URL as users write it."""

    async def find(self, pattern: str) -> list[Entry]:
        """Return the files that a name or a wildcard matches, in name order."""

    def open(self, entry: Entry, start: int = 0) -> io.RawIOBase:
        """Read a file from an offset. This blocks, so it is for threads."""

    async def create(self, name: str, content_type: str) -> PendingFile:
        """Begin a new file."""

    async def move_or_copy(self, name: str, to: str) -> None:
        """Give a file's content to another name. The first name may or may not remain."""

    async def delete(self, name: str) -> None:
        """Remove a file, if it is there."""


@runtime_checkable
class Probed(Protocol):
    """A store whose ``find`` may fetch a file, and which therefore gives sensors a cheaper look."""

    async def exists(self, pattern: str) -> bool:
        """Tell whether ``find`` would find anything. Transient errors are not retried."""


def wildcard(pattern: str) -> re.Pattern[str]:
    """Translate ``*`` and ``**``. As in a shell, neither matches the dot that begins a hidden name."""
    character = r"(?:(?<![^/])[^./]|(?<=[^/])[^/])"
    meanings = {"*": f"{character}*", "**": f"(?:{character}|/)*", "**/": f"(?:{character}+/)*"}
    parts = re.split(r"((?<![^/])\*\*/|\*\*|\*)", pattern)
    return re.compile("".join(meanings.get(part) or re.escape(part) for part in parts))


def wildcard_folder(pattern: str) -> int:
    """Return where the first part of a path that has a wildcard begins, or else its last part."""
    return pattern.partition("*")[0].rfind("/") + 1
