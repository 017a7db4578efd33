"""Files as a sink of rows."""

from __future__ import annotations

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from airsql.arrow.arrays import slices
from airsql.errors import AirsqlError
from airsql.files.export import LEADING_ZEROS, SHARD_NUMBER, Export, any_folder, in_folder
from airsql.files.formats import encoders
from airsql.files.partitioning import by_folder
from airsql.files.stores.locations import locate
from airsql.files.threads import serial_thread
from airsql.model.file import File, compression_of, format_of
from airsql.model.source import Batches, refuse_repeats
from airsql.runtime.attempt import Attempt

DEFAULT_SHARD_MB = 1024

_MB = 1024 * 1024
_SLICE_BYTES = 4 * _MB
_QUEUED_BYTES = 24 * _MB
_CONTENT_TYPES = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "jsonl": "application/x-ndjson",
    "json": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "gz": "application/gzip",
    "bz2": "application/x-bzip2",
    "zst": "application/zstd",
    "zip": "application/zip",
}
_PARQUET_CODECS = {"gz": "gzip", "zst": "zstd"}
_READING_OPTIONS = {
    "date_format": "To choose how dates are spelt, use the query.",
    "columns": "Name and choose the columns in the query.",
    "json_path": "JSON is written with one row a line.",
    "digits": "Give the export a File of its own.",
    "partitions": "Choose the rows in the query.",
}

_Piece = tuple[int, bytes]
"""A shard's number, and its next bytes."""


async def write_files(
    file: File,
    batches: Batches,
    attempt: Attempt,
    *,
    shard_size_mb: float | None = None,
    options: Mapping[str, Any] | None = None,
    number_format: str = SHARD_NUMBER,
    counts: list[int] | None = None,
) -> list[str]:
    """Write rows to a file or to shards, and return the paths written.

    Nothing changes until every row is encoded and stored. A second run replaces the first one's files.

    :param shard_size_mb: Begin a new shard after about this size. Its number takes the place of the ``*`` in
        the name or, with no ``*``, comes before the extension.
    :param options: The task's ``impersonation_chain`` and the like.
    :param number_format: How a shard's number is spelt, as for ``format``.
    :param counts: A list that gets each file's row count.
    """
    _check(file, batches.schema, shard_size_mb)
    sharded = shard_size_mb is not None or "*" in str(file) or file.partition_columns
    limit = max(int((shard_size_mb or DEFAULT_SHARD_MB) * _MB), 1) if sharded else None
    content_type = _CONTENT_TYPES[_outer_compression(file) or file.kind]
    async with locate(file, attempt, options) as (store, name):
        name = _with_number(name) if sharded else name
        async with (
            Export(store, name, content_type, number_format, file.partition_columns) as export,
            aclosing(by_folder(file, batches)) as folders,
        ):
            async for folder, rows in folders:
                begin = partial(_encoder, file, rows.schema, limit, name.rpartition("/")[2], number_format)
                async with aclosing(_encode(rows, shards := _ShardEncoder(begin, limit))) as pieces:
                    async for shard, data in pieces:
                        await export.write(shard, data, folder)
                if folder and not any(shards.counts):
                    # The file that stands for an empty result must not replace the rows of the NULL folder.
                    paths = await export.publish(only_first=True)
                    if counts is not None:
                        counts += [0] * len(paths)
                    return paths
                if counts is not None:
                    counts += shards.counts
            return await export.publish()


def written_shards(file: File, paths: list[str]) -> File:
    """Return a File that matches the shards of one export, and neither neighbours nor other partitions."""
    # The numbers' first zeros are kept for programs that take only the path.
    zeros = min(LEADING_ZEROS, 12 - len(str(len(paths))))
    pattern = _with_number(str(file)).replace("*", "0" * zeros + "*")
    depth = len(file.partition_columns)
    folders = sorted({"/".join(path.split("/")[-1 - depth : -1]) for path in paths}) if depth else None
    path = in_folder(pattern, any_folder(file.partition_columns))
    return replace(file, path=path, partition_by=None, partitions=folders, digits=12 - zeros)


def _with_number(name: str) -> str:
    """Return a name with a ``*`` for the shard's number, which unless given comes before the extension."""
    extensions = 2 if compression_of(name) else 1
    return name if "*" in name else re.sub(rf"((?:\.[^./]+){{0,{extensions}}})$", r"-*\1", name, count=1)


async def parquet_chunks(batches: Batches) -> AsyncGenerator[bytes, None]:
    """Yield the bytes of one Parquet file. Close the generator if it is not read to its end."""
    shards = _ShardEncoder(lambda _: encoders.Parquet("Parquet", batches.schema), None)
    async with aclosing(_encode(batches, shards)) as pieces:
        async for _, data in pieces:
            if data:
                yield data


def _check(file: File, schema: pa.Schema, shard_size_mb: float | None) -> None:
    if shard_size_mb is not None and not (isinstance(shard_size_mb, int | float) and shard_size_mb > 0):
        raise AirsqlError(f"shard_size_mb must be a positive number, not {shard_size_mb!r}.")
    if str(file).count("*") > 1 or "*" in str(file).rpartition("/")[0]:
        raise AirsqlError(f"An export's path may have one *, in its last part, unlike {file}.")
    for option, advice in _READING_OPTIONS.items():
        if getattr(file, option):
            raise AirsqlError(f"{option} is for reading, and {file} is being written. {advice}")
    if file.kind == "json_columns":
        raise AirsqlError(f"The format json_columns is for reading. Write {file} as jsonl.")
    if file.kind == "xlsx" and (shard_size_mb or str(file).lower().endswith(".xlsm")):
        raise AirsqlError(f"A workbook is written as one .xlsx file, without shard_size_mb, unlike {file}.")
    if not schema.names:
        raise AirsqlError(f"There are no columns to write to {file}.")
    refuse_repeats(schema.names)


def _outer_compression(file: File) -> str | None:
    """Parquet compresses its own pages, with the codecs that it has."""
    return None if file.kind == "parquet" and file.compression in _PARQUET_CODECS else file.compression


def _encoder(
    file: File, schema: pa.Schema, limit: int | None, name: str, number_format: str, shard: int
) -> encoders.Encoder:
    encoder: encoders.Encoder
    if file.kind == "parquet":
        group_bytes = limit // 2 if limit else encoders.ROW_GROUP_BYTES
        codec = _PARQUET_CODECS.get(file.compression or "", "snappy")
        encoder = encoders.Parquet(str(file), schema, codec=codec, group_bytes=group_bytes)
    elif file.kind == "xlsx":
        from airsql.files.formats.xlsx_writer import Workbook  # openpyxl is slow to import.

        encoder = Workbook(file, schema)
    else:
        encoder = encoders.Csv(file, schema) if file.kind in ("csv", "tsv") else encoders.JsonLines(file)
    if not (compression := _outer_compression(file)):
        return encoder
    name = re.sub(r"(?i)\.zip$", "", name.replace("*", format(shard, number_format)))
    member = file.member or (name if format_of(name) else f"{name}.{file.kind}")
    return encoders.Compressed(encoder, compression, member)


class _ShardEncoder:
    """Encodes rows into one file after another. There is always a first, and never an empty later one."""

    def __init__(self, begin: Callable[[int], encoders.Encoder], limit: int | None) -> None:
        self._begin = begin
        self._limit = limit
        self._encoder: encoders.Encoder | None = None
        self._size = 0
        self.counts: list[int] = []

    def _current(self) -> encoders.Encoder:
        if self._encoder is None:
            self._encoder, self._size = self._begin(len(self.counts)), 0
            self.counts.append(0)
        return self._encoder

    def feed(self, batch: pa.RecordBatch) -> list[_Piece]:
        pieces = []
        for part in slices(batch, self._limit // 8) if self._limit else [batch]:
            data = self._current().encode(part)
            pieces.append((len(self.counts) - 1, data))
            self.counts[-1] += part.num_rows
            self._size += len(data)
            if self._limit and self._size >= self._limit:
                pieces += self.end()
        return pieces

    def end(self) -> list[_Piece]:
        if self.counts and self._encoder is None:
            return []
        data, self._encoder = self._current().end(), None
        return [(len(self.counts) - 1, data)]

    def drop(self) -> None:
        if self._encoder:
            self._encoder.discard()
        self._encoder = None


async def _encode(batches: Batches, shards: _ShardEncoder) -> AsyncGenerator[_Piece, None]:
    """Encode in a thread, while the caller's task reads later rows and stores earlier bytes."""
    queued: deque[tuple[asyncio.Future[list[_Piece]], int]] = deque()
    held, limit = 0, 0  # The first bytes are passed on at once, since a store is slow to begin a file.
    async with serial_thread(shards.drop) as thread:
        async for batch in batches:
            for part in slices(batch, _SLICE_BYTES):
                queued.append((thread.run(shards.feed, part), size := part.nbytes + 16384))
                held += size
                while queued and (held > limit or queued[0][0].done()):
                    future, size = queued.popleft()
                    held, limit = held - size, _QUEUED_BYTES
                    for piece in await future:
                        yield piece
        queued.append((thread.run(shards.end), 0))
        while queued:
            for piece in await queued.popleft()[0]:
                yield piece
