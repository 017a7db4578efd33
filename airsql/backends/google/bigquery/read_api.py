"""BigQuery's Storage Read API: a table's rows as Arrow, over gRPC.

Google's client library would bring its own credentials and a second of imports for two calls, so the few
fields that they need are declared here.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import anyio
import anyio.to_thread
import grpc
import pyarrow as pa
from google.protobuf import descriptor_pb2, message_factory

from airsql.backends.google import client, hosts
from airsql.backends.google.bigquery.errors import ReadRefusedError
from airsql.errors import TransientError
from airsql.runtime.retry import retry_transient

_T = TypeVar("_T")
Metadata = list[tuple[str, str]]
Convert = Callable[[pa.RecordBatch], pa.RecordBatch]

STREAMS = 4
BATCH_BYTES = 2 << 20
WINDOW_BYTES = 4 << 20

_SERVICE = "/google.cloud.bigquery.storage.v1.BigQueryRead"
_EMULATOR_PORT = 9060
_ARROW = 2
_LZ4 = 1
_TRANSIENT_CODES = {"UNAVAILABLE", "UNKNOWN", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "ABORTED"}
_ADVICE = {
    "PERMISSION_DENIED": "The account needs the role BigQuery Read Session User in the project of its jobs.",
    "FAILED_PRECONDITION": "A read session lasts six hours. Stage a longer read in a gcs_bucket.",
    "UNAUTHENTICATED": "Check that the connection's credentials are still valid.",
}
_MESSAGES = {
    "Create": ["string parent 1", "Session session 2", "int32 max_stream_count 3"],
    "Session": [
        "int32 format 3",
        "Ipc schema 5",
        "string table 6",
        "Options options 8",
        "Stream* streams 10",
    ],
    "Options": ["string row_restriction 2", "ArrowOptions arrow 3"],
    "ArrowOptions": ["int32 compression 2"],
    "Stream": ["string name 1"],
    "Read": ["string stream 1", "int64 offset 2"],
    "Rows": ["Ipc batch 4"],
    "Ipc": ["bytes serialized 1"],
}


def _message_classes() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="airsql_read_api.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for type_, name, number in map(str.split, fields):
            label = kinds.LABEL_REPEATED if type_.endswith("*") else kinds.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=int(number), label=label)
            if type_.islower():
                field.type = kinds.Type.Value(f"TYPE_{type_.upper()}")
            else:
                field.type_name = "." + type_.rstrip("*")
    return dict(message_factory.GetMessages([file]))


_PROTO = _message_classes()


def address() -> tuple[str, bool]:
    """Return the API's host and port, and whether it speaks TLS. It leaves Google if the REST API does."""
    if given := os.environ.get("BIGQUERY_STORAGE_EMULATOR_HOST", "").strip():
        url = urlsplit(given if "://" in given else f"http://{given}")
        return url.netloc, url.scheme == "https"
    if os.environ.get("BIGQUERY_EMULATOR_HOST", "").strip():
        url = urlsplit(hosts.bigquery())
        host = url.netloc.removesuffix(f":{url.port}")
        return f"{host}:{_EMULATOR_PORT}", url.scheme == "https"
    return "bigquerystorage.googleapis.com:443", True


def _channel() -> grpc.Channel:
    target, is_secure = address()
    # Left to itself, gRPC widens its window without bound, and buffers whatever a slow sink has not taken.
    options = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
        ("grpc.use_local_subchannel_pool", 1),
        *hosts.grpc_proxy_options(target, is_secure),
    ]
    if is_secure:
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(), options)
    return grpc.insecure_channel(target, options)


class _Service:
    """Makes blocking calls in threads: gRPC's asyncio API does not outlive its first event loop well."""

    def __init__(self, google: client.Google, channel: grpc.Channel, table: str) -> None:
        self._google = google
        self._table = table
        self.create = channel.unary_unary(f"{_SERVICE}/CreateReadSession", None, _PROTO["Session"].FromString)
        self.read = channel.unary_stream(f"{_SERVICE}/ReadRows", None, _PROTO["Rows"].FromString)

    async def ask(self, work: Callable[[Metadata], _T], route: Mapping[str, str]) -> _T:
        """Run a call, given its metadata, and translate its faults."""
        what = f"Reading {self._table} through the Storage Read API on connection {self._google.conn_id!r}"
        headers = None
        for _ in range(2):
            headers = await self._google.credentials(refused=headers)
            metadata = [(name.lower(), value) for name, value in headers.items()]
            metadata.append(("x-goog-request-params", urlencode(route, safe="/")))
            try:
                with anyio.fail_after(client.STALL_SECONDS):
                    return await anyio.to_thread.run_sync(work, metadata, abandon_on_cancel=True)
            except TimeoutError:
                raise TransientError(f"{what} stalled.") from None
            except grpc.RpcError as error:
                code, detail = error.code().name, str(error.details()).rstrip(".")
            if code != "UNAUTHENTICATED":
                break
        is_transient = code in _TRANSIENT_CODES or (code == "INTERNAL" and "RST_STREAM" in detail)
        message = f"{what} failed ({code}): {detail}. {_ADVICE.get(code, '')}".rstrip()
        raise TransientError(message) if is_transient else ReadRefusedError(message, code)


class _Call:
    """The state of a ``ReadRows`` call, kept apart so that a stalled thread can be left behind with it."""

    def __init__(self, service: _Service, schema: pa.Schema, convert: Convert) -> None:
        self._service = service
        self._schema = schema
        self._convert = convert
        self._replies: Any = None

    def gather(self, request: bytes, metadata: Metadata) -> list[pa.RecordBatch]:
        """Return the rows of the next few replies, or no batch at the end. A broken call is made anew."""
        if self._replies is None:
            self._replies = self._service.read(request, metadata=metadata)
        pieces, size, began = [], 0, time.monotonic()
        try:
            for reply in self._replies:
                if serialized := reply.batch.serialized:
                    pieces.append(pa.ipc.read_record_batch(pa.py_buffer(serialized), self._schema))
                    size += pieces[-1].nbytes
                if size >= BATCH_BYTES or (pieces and time.monotonic() - began > 1):
                    break
        except grpc.RpcError:
            self._replies = None
            if not pieces:
                raise
        if not pieces:
            return []
        whole = pa.concat_batches(pieces) if len(pieces) > 1 else pieces[0]
        return [self._convert(part) for part in _parts(whole, size)]

    def cancel(self) -> None:
        if (replies := self._replies) is not None:
            replies.cancel()


class _Stream:
    """One stream of a session. After a fault it goes on from the first row that it has not delivered."""

    def __init__(self, service: _Service, name: str, schema: pa.Schema, convert: Convert) -> None:
        self._service = service
        self._name = name
        self._new_call = partial(_Call, service, schema, convert)
        self._call = self._new_call()
        self._offset = 0

    async def next(self) -> list[pa.RecordBatch]:
        """Return the next rows, or no batch at the end."""
        batches = await retry_transient(self._try)
        self._offset += sum(batch.num_rows for batch in batches)
        return batches

    async def _try(self) -> list[pa.RecordBatch]:
        request = _PROTO["Read"](stream=self._name, offset=self._offset).SerializeToString()
        try:
            return await self._service.ask(partial(self._call.gather, request), {"read_stream": self._name})
        except BaseException:
            self._call.cancel()
            self._call = self._new_call()
            raise


def _parts(batch: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    rows = max(1, 2 * BATCH_BYTES * batch.num_rows // max(size, 1))
    return (batch.slice(start, rows) for start in range(0, max(batch.num_rows, 1), rows))


async def _interleave(streams: list[_Stream]) -> AsyncGenerator[pa.RecordBatch]:
    """Read all the streams at once, each one batch ahead of the caller."""
    # A task group would hand every error to the caller wrapped in an ExceptionGroup.
    reads = {asyncio.create_task(stream.next()): stream for stream in streams}
    try:
        while reads:
            done, _ = await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
            task = next(task for task in reads if task in done)
            stream = reads.pop(task)
            if batches := task.result():
                reads[asyncio.create_task(stream.next())] = stream
            for batch in batches:
                yield batch
    finally:
        for task in reads:
            task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*reads, return_exceptions=True)


@asynccontextmanager
async def read_table(
    google: client.Google,
    table: Mapping[str, str],
    convert: Convert,
    *,
    ordered: bool,
    where: str | None = None,
) -> AsyncIterator[AsyncIterator[pa.RecordBatch]]:
    """Stream one snapshot of a table, retrying transient errors.

    :param table: Its ``projectId``, ``datasetId`` and ``tableId``.
    :param convert: Applied to each batch, in a thread.
    :param ordered: Keep the order of a query's result, which takes a single stream.
    :param where: A condition on the rows.
    """
    path = "projects/{projectId}/datasets/{datasetId}/tables/{tableId}".format_map(table)
    options = {"arrow": {"compression": _LZ4}, "row_restriction": where}
    request = _PROTO["Create"](
        parent=f"projects/{await google.project()}",
        session={"table": path, "format": _ARROW, "options": options},
        max_stream_count=1 if ordered else STREAMS,
    ).SerializeToString()
    with await anyio.to_thread.run_sync(_channel) as channel:
        service = _Service(google, channel, "{projectId}.{datasetId}.{tableId}".format_map(table))
        create = partial(
            service.ask,
            lambda metadata: service.create(request, metadata=metadata),
            {"read_session.table": path},
        )
        session = await retry_transient(create)
        schema = pa.ipc.read_schema(pa.py_buffer(session.schema.serialized)) if session.streams else None
        batches = _interleave([_Stream(service, stream.name, schema, convert) for stream in session.streams])
        try:
            yield batches
        finally:
            await batches.aclose()
