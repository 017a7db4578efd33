"""Exports to one pattern at the same time leave the shards of one of them."""

import asyncio

import pyarrow as pa
import pytest

from airsql.errors import AirsqlError, TransientError
from airsql.files import export as exports
from airsql.files.stores.locations import locate
from airsql.model.file import File
from airsql.runtime.attempt import Attempt
from tests.support import files

pytestmark = pytest.mark.xdist_group("stores")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("airsql.files.lock._PAUSE_SECONDS", 0.05)


@pytest.fixture(params=["disk", "gs", "s3", "az"])
def place(request, tmp_path):
    if request.param == "disk":
        return File(tmp_path / "t-*.csv")
    bucket = request.getfixturevalue(request.param)
    return File(bucket.uri("t-*.csv"), bucket.conn_id)


class Stall:
    """Holds back an export's commit of its second shard, as a slow network would."""

    def __init__(self, error=None):
        self.reached, self.released, self.error = asyncio.Event(), asyncio.Event(), error

    def hold(self, store):
        self.store, create = store, store.create

        async def create_slow(name, content_type):
            pending = await create(name, content_type)
            commit = pending.commit

            async def commit_late():
                self.reached.set()
                await self.released.wait()
                if self.error:
                    raise self.error
                await commit()

            if name.endswith("t-000000000001.csv"):
                pending.commit = commit_late
            return pending

        store.create = create_slow


async def export(place, mark, count, stall=None):
    async with locate(place, Attempt(), None) as (store, pattern):
        if stall:
            stall.hold(store)
        async with exports.Export(store, pattern, "text/csv") as shards:
            for number in range(count):
                await shards.write(number, f"mark\n{mark}\n".encode())
            await shards.publish()


async def marks(place):
    """The mark of each shard, once it is sure that no hidden file is left."""
    async with locate(place, Attempt(), None) as (store, pattern):
        assert not await store.find(pattern.replace("t-*.csv", ".*"))
    return "".join((await files.load(place.path, conn_id=place.conn_id))["mark"].to_pylist())


async def stalled(place, stall):
    task = asyncio.create_task(export(place, "a", 3, stall))
    await stall.reached.wait()
    return task


@pytest.mark.parametrize("error", [None, AirsqlError("refused")])
async def test_neither_the_shards_nor_the_roll_back_of_one_export_reach_those_of_another(place, error):
    await export(place, "o", 4)
    first = await stalled(place, stall := Stall(error))
    second = asyncio.create_task(export(place, "b", 2))
    await asyncio.wait([second], timeout=0.6)
    stall.released.set()
    assert await asyncio.gather(first, second, return_exceptions=True) == [error, None]
    assert await marks(place) == "bb"


async def test_exports_that_start_together_all_end(place):
    counts = {"a": 4, "b": 1, "c": 3, "d": 2}
    await asyncio.gather(*(export(place, *each) for each in counts.items()))
    assert await marks(place) in [mark * count for mark, count in counts.items()]


async def test_a_slow_export_keeps_its_lock_and_a_waiting_one_can_be_killed(place, monkeypatch):
    monkeypatch.setattr("airsql.files.lock.LEASE_SECONDS", 2.0)
    first = await stalled(place, stall := Stall())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(export(place, "b", 2), 2.6)
    stall.released.set()
    await first
    assert await marks(place) == "aaa"


async def test_an_export_that_cannot_renew_its_lock_stops_before_another_takes_it(tmp_path, monkeypatch):
    monkeypatch.setattr("airsql.files.lock.LEASE_SECONDS", 1.0)
    await export(place := File(tmp_path / "t-*.csv"), "o", 4)
    first = await stalled(place, stall := Stall())

    async def cut_off(*_):
        raise AirsqlError("The store is out of reach.")

    stall.store.create = cut_off
    await export(place, "b", 2)
    stall.released.set()
    with pytest.raises(TransientError, match="could not renew"):
        await first
    assert await marks(place) == "bb"


async def test_an_empty_result_spares_the_null_partition_of_an_export_beside_it(tmp_path):
    rows = pa.table({"id": [1], "key": pa.array([None], pa.string())})
    for folder in map(tmp_path.joinpath, "abcde"):
        await asyncio.gather(
            *(files.export(folder / "t.csv", t, partition_by="key") for t in (rows, rows[:0]))
        )
        assert len(await files.load(folder / "**/*.csv")) == 1
