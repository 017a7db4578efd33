"""What is particular to Cloud Storage. tests/backends/stores has what every bucket promises."""

import asyncio
import gzip
import random
import socket
import threading
from contextlib import asynccontextmanager

import pyarrow as pa
import pytest
from aiohttp import web

from airsql.backends.google import client, upload
from airsql.backends.google.storage import open_bucket
from airsql.errors import AirsqlError
from airsql.jobs.files import ExportFile, FileRows
from airsql.model.file import File
from airsql.runtime.attempt import Attempt
from tests.support.files import export, load

NOISE = random.Random(0)
TABLE = pa.table({"id": range(20_000), "text": ["x" + NOISE.randbytes(30).hex() for _ in range(20_000)]})
CSV = b"id\n" + b"".join(b"%d\n" % number for number in range(5000))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(upload, "CHUNK_BYTES", 256 * 1024)
    monkeypatch.setattr("airsql.files.writing._SLICE_BYTES", 200_000)


async def test_a_file_without_a_connection_uses_the_default_one(bucket, add_connection):
    with pytest.raises(AirsqlError, match="'google_cloud_default' is not defined"):
        await load(bucket.uri("t.jsonl"))
    add_connection(bucket.connection, "google_cloud_default")
    await export(bucket.put("t.jsonl", "old"), TABLE.slice(0, 0))
    assert bucket.get("t.jsonl") == b""


@pytest.mark.parametrize("how", ["json", "html", "reset", "drop"])
async def test_an_upload_resumes_after_a_fault(bucket, google, how):
    google.fail("objects.upload", how=how, after=1)
    await export(bucket.uri("t.csv"), TABLE, conn_id=bucket.conn_id)
    assert len(google.calls("objects.insert")) == 1
    assert await load(bucket.uri("t.csv"), conn_id=bucket.conn_id) == TABLE


async def test_an_export_starts_again_when_its_upload_session_is_gone(bucket, google):
    source, target = (File(uri, bucket.conn_id) for uri in (bucket.put("in.csv", CSV), bucket.uri("t.csv")))
    google.fail("objects.upload", status=410, reason="gone")
    await ExportFile(FileRows(source), target).run(Attempt())
    assert (await load(str(target), conn_id=bucket.conn_id)).num_rows == 5000


async def test_bytes_are_taken_while_an_upload_begins_and_arrive_in_order(bucket, google):
    may_begin, pieces = threading.Event(), [NOISE.randbytes(NOISE.randrange(40_000)) for _ in range(40)]
    google.before("objects.insert", lambda: may_begin.wait(10))
    async with open_bucket(bucket.name, bucket.conn_id, Attempt()) as objects:
        async with asyncio.timeout(5):
            file = await objects.create("t.bin", "application/octet-stream")
            for piece in pieces[:5]:
                await file.write(piece)
        may_begin.set()
        for piece in pieces[5:]:
            await file.write(piece)
        await file.commit()
    assert bucket.get("t.bin") == b"".join(pieces)


@pytest.mark.parametrize("rows", [0, len(TABLE)])
async def test_an_upload_that_may_not_begin_fails_the_export(bucket, google, rows):
    google.fail("objects.insert", status=403, reason="forbidden", message="No entry")
    with pytest.raises(AirsqlError, match="No entry"):
        await export(bucket.put("t.csv", "old"), TABLE.slice(0, rows), conn_id=bucket.conn_id)
    assert bucket.get("t.csv") == b"old"


async def test_listing_follows_every_page(bucket, google):
    google.page_objects = 2
    for number in range(7):
        bucket.put(f"in/{number}.csv", f"id\n{number}\n")
    bucket.put("in/deeper/9.csv", "id\n9\n")
    bucket.put("into.csv", "kept")
    assert (await load(bucket.uri("in/*.csv"), conn_id=bucket.conn_id))["id"].to_pylist() == list(range(7))
    async with open_bucket(bucket.name, bucket.conn_id, Attempt()) as objects:
        assert not await objects.find("..")
        assert await objects.read_bytes("into.csv") == b"kept"
        await objects.delete_prefix("in/")
    assert bucket.names() == ["into.csv"]


@pytest.fixture
def storage(monkeypatch, bucket):
    """A server with one object, for the faults that the emulator cannot show."""

    @asynccontextmanager
    async def serve(handle, content=CSV, **metadata):
        async def route(request):
            if request.method == "POST":
                return web.Response(headers={"Location": f"{request.url.origin()}/session"})
            if request.method != "GET" or request.query["alt"] == "media":
                return await handle(request)
            (checksum := upload.Checksum()).add(content)
            about = {"name": "t.csv", "size": str(len(content)), "generation": "7", "crc32c": str(checksum)}
            return web.json_response(about | metadata)

        runner = web.ServerRunner(web.Server(route, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{runner.addresses[0][1]}")
        try:
            yield {"path": "gs://b/t.csv", "conn_id": bucket.conn_id}
        finally:
            await runner.cleanup()

    return serve


async def send(request, data, *, status=200, pause=0.0, stop=None):
    response = web.StreamResponse(status=status, headers={"Content-Length": str(len(data))})
    await response.prepare(request)
    for start in range(0, min(stop or len(data), len(data)), 3000):
        await response.write(data[start : start + 3000])
        await asyncio.sleep(pause)
    if stop and stop < len(data):
        await asyncio.sleep(60)
    return response


@pytest.mark.parametrize("ranges", [True, False])
async def test_a_slow_download_goes_on_and_a_stalled_one_resumes(storage, monkeypatch, ranges):
    monkeypatch.setattr(client, "STALL_SECONDS", 0.4)
    asked = []

    async def handle(request):
        start = request.http_range.start or 0
        asked.append((request.query["generation"], start))
        if len(asked) == 1:
            return await send(request, CSV, pause=0.1, stop=18000)
        return await (send(request, CSV[start:], status=206) if ranges else send(request, CSV))

    async with storage(handle) as where:
        assert (await load(types={"id": pa.int64()}, **where))["id"].to_pylist() == list(range(5000))
    assert asked == [("7", 0), ("7", 18000)]


@pytest.mark.parametrize(
    ("status", "message"), [(200, "do not have its checksum"), (404, "replaced or deleted")]
)
async def test_a_damaged_or_replaced_object_is_refused(storage, status, message):
    async with storage(lambda request: send(request, CSV.replace(b"7", b"8"), status=status)) as where:
        with pytest.raises(AirsqlError, match=message):
            await load(**where)


async def test_an_object_stored_with_gzip_encoding_is_unpacked_once(storage):
    packed = gzip.compress(CSV)

    async def handle(request):
        if request.headers["Accept-Encoding"] != "gzip":
            return web.Response(body=CSV)
        return web.Response(body=packed, headers={"Content-Encoding": "gzip"})

    async with storage(handle, packed, contentEncoding="gzip") as where:
        assert len(await load(**where)) == 5000


async def test_an_upload_sends_again_what_was_not_kept_and_survives_a_lost_last_answer(storage, tmp_path):
    kept, hashes = bytearray(), []

    async def handle(request):
        span, total = request.headers["Content-Range"].removeprefix("bytes ").split("/")
        body = await request.content.read()
        if hashes:
            return web.json_response({"crc32c": hashes[0].removeprefix("crc32c=")})
        if span != "*":
            assert int(span.partition("-")[0]) == len(kept)
            kept.extend(body[:100_000])
        if total == str(len(kept)):
            hashes.append(request.headers["X-Goog-Hash"])
            return web.Response(status=503)
        return web.Response(status=308, headers={"Range": f"bytes=0-{len(kept) - 1}"})

    async with storage(handle) as where:
        await export(source=TABLE, **where)
    await export(tmp_path / "t.csv", TABLE)
    assert kept == (tmp_path / "t.csv").read_bytes()


async def test_a_slow_upload_may_take_longer_than_a_stall(storage, monkeypatch):
    monkeypatch.setattr(client, "STALL_SECONDS", 1.0)
    monkeypatch.setattr(upload, "CHUNK_BYTES", 2**30)
    sizes = []

    async def handle(request):
        request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**18)
        size = 0
        while piece := await request.content.readany():
            size += len(piece)
            await asyncio.sleep(len(piece) / 20e6)
        sizes.append(size)
        if size < 2**20:
            return web.json_response({})
        return web.Response(status=308, headers={"Range": f"bytes=0-{size - 1}"})

    async with storage(handle) as where:
        await export(source=pa.table({"text": ["x" * 1000] * 40_000}), **where)
    assert len(sizes) == 2
    assert sum(sizes) == 40_000 * 1003 + 7


async def test_an_upload_stored_with_another_checksum_fails(storage):
    async def handle(request):
        return web.json_response({"bucket": "b", "name": "t.csv", "crc32c": "AAAAAA=="})

    async with storage(handle) as where:
        with pytest.raises(AirsqlError, match="checksum"):
            await export(source=TABLE.slice(0, 1), **where)
