"""What every bucket promises, on the emulators of Cloud Storage, S3 and Azure, with faults on the way."""

import asyncio
import functools
import io
import random
import threading
import zipfile
from itertools import count
from types import SimpleNamespace

import pyarrow as pa
import pytest

from airsql import File, Table, sql
from airsql.errors import AirsqlError
from airsql.model.source import Batches
from airsql.sensors import FileSensor
from tests.support.files import stream, types_of

pytestmark = pytest.mark.xdist_group("stores")
every_store = pytest.mark.parametrize("store", ["gs", "s3", "az"], indirect=True)
every_login = pytest.mark.parametrize("store", ["gs", "s3", "az", "az_sas"], indirect=True)

SMALL = pa.table({"id": range(300), "text": [f"row {number}" for number in range(300)]})
LARGE = pa.table({"id": range(11_000), "text": [f"{number:x>1000}" for number in range(11_000)]})
THREE_SHARDS = {"shard_size_mb": 0.0015}
DENIED, BUSY = (403, "AccessDenied"), (503, "SlowDown")


@pytest.fixture(autouse=True)
def small_parts_and_short_pauses(monkeypatch):
    monkeypatch.setattr("airsql.backends.cloud.upload.PART_BYTES", 5 * 1024 * 1024)
    monkeypatch.setattr("airsql.backends.google.upload.CHUNK_BYTES", 2 * 1024 * 1024)
    monkeypatch.setattr("airsql.files.lock._PAUSE_SECONDS", 0.01)
    monkeypatch.setattr("airsql.runtime.retry._FIRST_PAUSE", 0.01)


@every_login
async def test_a_file_comes_back_as_it_went(store):
    names = ["a b/é+%20#?=&.csv.zip", "t.csv.gz", "t.jsonl.zst", "t.parquet", "t.tsv", "t.xlsx"]
    for name in names:
        assert await store.export(name, SMALL) == [store.uri(name)]
        assert await store.load(name) == SMALL
    assert store.names() == names


@every_store
async def test_an_empty_result_replaces_the_old_file(store):
    for name in ("t.csv", "t.jsonl", "t.parquet", "t-*.jsonl"):
        await store.export(name, SMALL)
        await store.export(name, SMALL[:0])
        assert await store.load(name, types_of(SMALL)) == SMALL[:0]
    assert store.get("t.jsonl") == b""


@every_store
async def test_wildcards_match_files_and_not_folders_or_markers(store):
    for name in ("in/", "in/sub/", "in/_SUCCESS"):
        store.put(name, b" " if store.SCHEME == "gs" else b"")  # Its emulator takes no empty request.
    for number, name in enumerate(("in/a.csv", "in/sub/b.csv", "in/.hidden.csv", "inner/c.csv")):
        store.put(name, f"n\n{number}\n".encode())
    for pattern, numbers in {"in/*": [0], "in/**": [0, 1], "in*/*.csv": [0, 3]}.items():
        assert (await store.load(pattern))["n"].to_pylist() == numbers
    for missing in ("in/b.csv", "out/*.csv"):
        with pytest.raises(AirsqlError, match=f"No file matches {store.SCHEME}://"):
            await store.load(missing)


@every_store
async def test_a_damaged_file_is_named_by_its_address(store):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", "id\n1\nx\n")
    store.put("t.zip", packed.getvalue())
    store.put("t.parquet", b"id\n1\n")
    for name, message in {"t.zip": "line 3, column 'id'", "t.parquet": "cannot be read as Parquet"}.items():
        with pytest.raises(AirsqlError, match=f"{store.uri(name)}.* {message}"):
            await store.load(name, types_of(SMALL))


@every_store
async def test_a_large_parquet_file_has_its_footer_read_alone(store):
    noise = pa.table({"noise": [random.Random(0).randbytes(300_000)]})
    await store.export("t.parquet", noise)
    assert await store.load("t.parquet") == noise
    assert sum("Range" in headers for _, headers in store.requests) == 1


@every_store
async def test_an_export_replaces_only_the_partitions_that_it_has_rows_for(store):
    rows = pa.table({"id": [1, 2, 3], "key": ["a/b é", None, "a/b é"]})
    assert len(await store.export("t.csv", rows, partition_by="key", shard_size_mb=1e-6)) == 3
    await store.export("t.csv", rows[:1], partition_by="key")
    assert await store.export("t.csv", rows[:0], partition_by="key") == []
    assert (await store.load("**/*.csv")).sort_by("id") == rows[:2]


@every_login
async def test_shards_replace_the_earlier_ones_or_leave_them_all(store):
    neighbours = {"a b/t-backup.csv": b"not ours", "a b/t-202401311200.csv": b"not ours"}
    for name, content in neighbours.items():
        store.put(name, content)
    assert len(await store.export("a b/t.csv", SMALL, **THREE_SHARDS)) == 3
    before = store.contents()
    store.faults.append((r"PUT \S+(/|%2F)t-000000000003", DENIED))
    with pytest.raises(AirsqlError, match="403"):
        await store.export("a b/t.csv", pa.concat_tables([SMALL[9:]] * 2), **THREE_SHARDS)
    assert store.contents() == before
    store.faults += [("DELETE|comp=batch", BUSY), ("DELETE|comp=batch", "drop")]
    await store.export("a b/t.csv", SMALL[:1], **THREE_SHARDS)
    assert store.contents() == {"a b/t-000000000000.csv": b'"id","text"\n0,"row 0"\n', **neighbours}


@every_store
@pytest.mark.parametrize("last", [r"(PUT|POST) \S+\.airsql-\w+-t-000000000001", "DELETE|comp=batch"])
async def test_an_export_clears_up_after_a_worker_that_died_in_the_swap(store, last, monkeypatch):
    """To the store, a worker that dies is one of which no further request takes effect."""
    await store.export("t.csv", SMALL, **THREE_SHARDS)
    store.faults.append((last, lambda: store.faults.extend([("", DENIED)] * 50)))
    with pytest.raises(AirsqlError, match="403"):
        await store.export("t.csv", SMALL[:1], **THREE_SHARDS)
    store.faults.clear()
    # The dead worker's lock is soon taken for expired, and the new holder has the usual time.
    monkeypatch.setattr("airsql.files.lock.time", SimpleNamespace(monotonic=count(step=100).__next__))
    await store.export("t.csv", SMALL[:1], **THREE_SHARDS)
    assert store.names() == ["t-000000000000.csv"]


@every_store
async def test_a_large_file_rides_out_faults_both_ways(store):
    store.faults += [(store.PART, None), (store.PART, BUSY), (store.PART, "drop")]
    await store.export("t.csv", LARGE)
    store.faults += [(store.LOOK, BUSY), (store.READ, "cut"), (store.READ, "drop"), (store.READ, "cut")]
    assert await store.load("t.csv", types_of(LARGE)) == LARGE
    assert not store.faults
    assert store.requests[-1][1]["Range"]


@every_store
async def test_a_file_that_is_replaced_midway_fails_the_load(store):
    await store.export("t.csv", SMALL)
    other = store.get("t.csv").replace(b"row", b"new")
    store.faults += [(store.READ, "cut"), (store.READ, lambda: store.put("t.csv", other))]
    with pytest.raises(AirsqlError, match="replaced"):
        await store.load("t.csv")


@every_store
async def test_a_killed_load_does_not_wait_for_a_stalled_download(store, caplog):
    store.put("t.csv", b"id\n1\n")
    loop, released, task = (
        asyncio.get_running_loop(),
        threading.Event(),
        asyncio.create_task(store.load("t.csv")),
    )
    store.faults.append((store.READ, lambda: loop.call_soon_threadsafe(task.cancel) and released.wait(120)))
    with pytest.raises(asyncio.CancelledError):
        await task
    released.set()
    assert "did not finish" not in caplog.text


@every_store
@pytest.mark.parametrize("ending", ["source", "refusal", "kill"])
async def test_an_export_that_ends_early_leaves_the_old_file_and_no_parts(store, ending):
    store.put("t.csv", b"old")
    loop, sent = asyncio.get_running_loop(), asyncio.Event()

    async def endless():
        while not sent.is_set():
            await asyncio.sleep(0.02)
            yield LARGE[:2000].to_batches()[0]
        raise OSError("source")

    task = asyncio.create_task(store.export("t.csv", Batches(LARGE.schema, endless())))
    step = task.cancel if ending == "kill" else sent.set
    store.faults.append(
        (store.PART, DENIED if ending == "refusal" else lambda: loop.call_soon_threadsafe(step))
    )
    with pytest.raises({"source": OSError, "refusal": AirsqlError, "kill": asyncio.CancelledError}[ending]):
        await task
    assert not store.faults
    assert (store.contents(), store.unfinished()) == ({"t.csv": b"old"}, [])


@every_store
async def test_a_small_export_that_fails_makes_no_file(store):
    with pytest.raises(OSError, match="source"):
        await store.export("t.csv", stream(SMALL, rows=50, then=OSError("source")), **THREE_SHARDS)
    assert store.names() == []


@pytest.mark.parametrize(
    ("store", "deferrable"),
    [("gs", "deferred"), ("s3", "deferred"), ("s3", "inline"), ("az", "deferred")],
    indirect=True,
)
def test_tasks_wait_for_a_file_then_load_it_and_export_folders(store, pg, dag, deferrable, run_dag):
    store.put("out/k=earlier/t-000000000000.csv", b"n\n9\n")
    arrive = functools.partial(store.put, "in/a.csv", b"n,k\n1,a/b\n")
    store.faults += [(store.LIST, None), (store.LIST, BUSY), (store.LIST, arrive)]
    landed, table = File(store.uri("in/*.csv"), store.conn_id), Table(pg.conn_id, "t")
    sensor = FileSensor(task_id="wait", file=landed, poke_interval=0.05, timeout=120)
    exported = sql.export_file(table, File(store.uri("out/t.csv"), store.conn_id, partition_by="k"))
    sensor >> sql.load_file(landed, table) >> exported
    sql.load_file(exported, Table(pg.conn_id, "back"), task_id="back")

    result = run_dag(dag).check()

    assert result.deferrals["wait"] == deferrable
    assert pg.rows("TABLE back") == [(1, "a/b")]
    assert "out/k=a%2Fb/t-000000000000.csv" in store.names()
