"""Writers of one table queue, under the proxy's rules for concurrent jobs."""

import asyncio
import json
import time
from contextlib import nullcontext

import pytest

from airsql.backends.google.bigquery import locks
from airsql.errors import AirsqlError, CheckFailedError, DeadlineError
from airsql.model.write import THIS
from airsql.runtime.attempt import Checkpoint
from tests.backends.google.running import Run, until
from tests.write.desk import Desk


@pytest.fixture
def desk(bq, google):
    google.job_seconds, google.clock_speed = 60, 600
    desk = Desk(bq)
    desk.create(rows=[(0, "old")])
    return desk


def failures(google):
    return [job.error for job in google.jobs.values() if job.error]


async def test_32_slices_and_merges_of_a_minute_all_succeed(desk, google, monkeypatch):
    monkeypatch.setenv("AIRFLOW__AIRSQL__OUTAGE_SECONDS", "1")
    slices = (desk.write([(n, "slice")], "replace", replace_where=f"id = {n}") for n in range(16))
    merges = (desk.merge([(n, "merge"), (99, "shared")]) for n in range(16, 32))
    await asyncio.gather(*slices, *merges)
    expected = [(n, "slice" if n < 16 else "merge") for n in range(32)] + [(99, "shared")]
    assert sorted(desk.rows()) == expected
    assert (len(google.jobs), failures(google), desk.db.tables()) == (32, [], ["t"])


async def test_two_bare_merges_of_a_new_key_both_insert_it(desk, google):
    """What BigQuery does without airsql's lock."""
    google.clock_speed = 120
    sql = (
        f"MERGE INTO `{google.project}`.`{desk.db.schema}`.`t` AS t USING (SELECT 1 AS id) AS s "
        "ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = 'again' "
        "WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)"
    )
    await asyncio.gather(Run(desk.db.conn_id, sql), Run(desk.db.conn_id, sql))
    assert desk.rows("id") == [(0,), (1,), (1,)]


@pytest.mark.parametrize("mode", ["merge", "truncate"])
async def test_writers_in_two_processes_leave_one_row_of_a_new_key(desk, google, mode):
    google.clock_speed = 120
    terms = {"conflict_columns": ["id"]} if mode == "merge" else {"replace_where": "id = 1"}
    loops = (asyncio.to_thread(asyncio.run, desk.write([(1, "new")], mode, **terms)) for _ in range(2))
    await asyncio.gather(*loops)
    assert (desk.rows(), failures(google)) == ([(0, "old"), (1, "new")], [])


async def test_a_full_queue_is_no_outage(desk, google, monkeypatch):
    monkeypatch.setenv("AIRFLOW__AIRSQL__OUTAGE_SECONDS", "0.01")
    google.clock_speed = google.job_seconds = None
    google.fail_job(
        "MERGE", "resourcesExceeded", "Too many DML statements outstanding against table t", times=4
    )
    await desk.merge([(1, "new")])
    assert desk.rows() == [(0, "old"), (1, "new")]


async def test_the_rate_of_table_updates_is_ridden_out(desk, google):
    google.job_seconds, google.clock_speed = 0, 0.001
    writes = asyncio.gather(*(desk.write([(n, "new")], "truncate") for n in range(4)))
    await until(lambda: 403 in {request.status for request in google.requests})
    google.clock_speed = 600
    await writes
    assert len(desk.rows()) == 1


async def abandoned(desk, google):
    """Start a merge whose process dies while its job runs. Return the hold on the job, and the checkpoint."""
    google.clock_speed = google.job_seconds = None
    hold, checkpoint = google.hold("first"), Checkpoint()
    task = asyncio.create_task(desk.merge([(1, "first")], checkpoint=checkpoint))
    await until(lambda: hold.jobs)
    task.cancel()
    await asyncio.wait([task])
    return hold, checkpoint


async def test_a_dead_writers_lock_holds_until_its_job_ends(desk, google):
    hold, _ = await abandoned(desk, google)
    second = asyncio.create_task(desk.merge([(1, "second")]))
    await asyncio.sleep(1)
    assert len(google.jobs) == 1
    hold.release()
    await second
    assert (desk.rows(), desk.db.tables()) == ([(0, "old"), (1, "second")], ["t"])


async def test_a_lock_whose_job_is_hidden_holds_until_its_owner_is_back(desk, google):
    hold, checkpoint = await abandoned(desk, google)
    hidden = google.fail("jobs.get", 403, "accessDenied", match=hold.jobs[0], times=10**6)
    hold.release()
    second = asyncio.create_task(desk.merge([(1, "second")]))
    await until(lambda: hidden.times < 10**6 - 3)
    assert len(google.jobs) == 1
    hidden.times = 0
    await desk.merge([(1, "first")], checkpoint=Checkpoint(key=checkpoint.key))
    await second
    assert (desk.rows(), len(google.jobs)) == ([(0, "old"), (1, "second")], 2)


@pytest.mark.parametrize("is_hidden", [False, True])
async def test_a_timeout_behind_the_lock_names_it(desk, google, is_hidden):
    hold, _ = await abandoned(desk, google)
    if is_hidden:
        google.fail("jobs.get", 403, "accessDenied", match=hold.jobs[0], times=10**6)
    with pytest.raises(DeadlineError, match=r"Last state: Queued behind another write .*\.airsql_lock_"):
        await desk.merge([(1, "second")], checkpoint=Checkpoint(deadline=time.time() + 4))


async def test_a_lock_whose_job_never_came_is_taken_after_its_lease(desk, google, monkeypatch):
    await abandoned(desk, google)
    (lock,) = set(desk.db.tables()) - {"t"}
    assert json.loads(desk.db.table(lock)["description"])["format"] == 1
    google.reset()
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    await desk.merge([(1, "second")])
    assert desk.rows() == [(0, "old"), (1, "second")]


async def test_a_failed_write_gives_its_lock_up(desk):
    with pytest.raises(AirsqlError, match="several source rows"):
        await desk.merge([(1, "a"), (1, "b")])
    assert desk.db.tables() == ["t"]


UNIQUE = [f"SELECT COUNT(*) = COUNT(DISTINCT id) AS is_unique FROM {THIS}"]


async def test_of_three_appends_with_a_uniqueness_check_one_is_published(desk, google):
    appends = (desk.write([(1, "new")], "append", checks=UNIQUE) for _ in range(3))
    ends = await asyncio.gather(*appends, return_exceptions=True)
    assert sum(isinstance(end, CheckFailedError) for end in ends) == 2
    assert (desk.rows(), desk.db.tables()) == ([(0, "old"), (1, "new")], ["t"])


async def test_writes_that_read_their_table_each_see_the_others(desk, google):
    google.clock_speed = google.job_seconds = None
    following = f"SELECT MAX(id) + 1 AS id, 'next' AS v FROM {desk.t}"
    hold = google.hold("'next'")
    first = asyncio.create_task(desk.write(following, "append"))
    await until(lambda: hold.jobs)
    google.holds.clear()
    second = asyncio.create_task(desk.merge(following, checks=UNIQUE))
    await asyncio.wait([second], timeout=1)
    assert len(google.jobs) == 1
    hold.release()
    await asyncio.gather(first, second)
    assert desk.rows("id") == [(0,), (1,), (2,)]


async def test_a_turn_is_renewed_during_slow_checks(desk, google, monkeypatch):
    google.clock_speed = google.job_seconds = None
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    hold = google.hold("AS slow")
    writing = asyncio.create_task(desk.write([(1, "new")], "append", checks=[*UNIQUE, "SELECT TRUE AS slow"]))
    await until(lambda: hold.jobs)
    (lock,) = (name for name in desk.db.tables() if "lock" in name)
    etag = desk.db.table(lock)["etag"]
    await until(lambda: desk.db.table(lock)["etag"] != etag)
    hold.release()
    await writing
    assert (desk.rows(), desk.db.tables()) == ([(0, "old"), (1, "new")], ["t"])


async def test_checks_run_again_if_their_turn_was_lost(desk, google, monkeypatch):
    google.clock_speed = google.job_seconds = None
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.1)
    monkeypatch.setattr(locks.TableLock, "renew", lambda _: asyncio.sleep(0))
    hold = google.hold("AS slow")
    first = asyncio.create_task(desk.write([(1, "first")], "append", checks=[*UNIQUE, "SELECT TRUE AS slow"]))
    await until(lambda: hold.jobs)
    await desk.write([(1, "second")], "append", checks=UNIQUE)
    hold.release()
    with pytest.raises(CheckFailedError):
        await first
    assert desk.rows() == [(0, "old"), (1, "second")]


async def test_a_job_of_a_lost_turn_leaves_the_checked_rows_alone(desk, google, monkeypatch):
    google.clock_speed = google.job_seconds = None
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.1)
    monkeypatch.setattr(locks.TableLock, "renew", lambda _: asyncio.sleep(0))
    following = f"SELECT MAX(id) + 1 AS id, 'next' AS v FROM {desk.t}"
    terms = {"checks": ["SELECT TRUE AS slow"], "checkpoint": Checkpoint()}
    staging = google.hold("'next'")
    dying = asyncio.create_task(desk.write(following, "append", **terms))
    await until(lambda: staging.jobs)
    dying.cancel()
    await asyncio.wait([dying])
    google.holds.clear()
    await desk.merge([(1, "other")])
    checking = google.hold("AS slow")
    resumed = asyncio.create_task(desk.write(following, "append", **terms))
    await until(lambda: checking.jobs)
    await desk.write([(7, "plain")], "append")
    staging.release()
    await until(google.jobs[staging.jobs[0]].done.is_set)
    checking.release()
    await resumed
    assert desk.rows("id") == [(0,), (1,), (2,), (7,)]


@pytest.mark.parametrize(("mode", "terms"), [("append", {}), ("merge", {"conflict_columns": ["id"]})])
async def test_no_write_loses_a_part_of_its_row_to_a_replace_that_drops_a_column(desk, google, mode, terms):
    google.clock_speed = google.job_seconds = None
    desk.db.rows(f"CREATE OR REPLACE TABLE {desk.t} (id INT64 NOT NULL, v STRING)")
    hold = google.hold("DROP COLUMN")
    replacing = asyncio.create_task(desk.write("SELECT 1 AS id", "replace"))
    await until(lambda: hold.jobs)
    other = asyncio.create_task(desk.write([(2, "mine")], mode, **terms))
    await asyncio.wait([other], timeout=None if mode == "append" else 1)
    hold.release()
    await replacing
    # It came before the replace, or it came after and found no such column.
    with nullcontext() if mode == "append" else pytest.raises(AirsqlError):
        await other
    assert (desk.rows(), desk.db.tables()) == ([(1,)], ["t"])


@pytest.mark.parametrize("failing", ["WRITE_TRUNCATE_DATA", "DROP COLUMN", "{key}_write_0"])
async def test_a_replace_that_fails_around_its_drop_leaves_whole_rows_and_is_retried(desk, google, failing):
    google.clock_speed = google.job_seconds = None
    desk.db.rows(f"CREATE OR REPLACE TABLE {desk.t} (id INT64 NOT NULL, v STRING)")
    await desk.write([(0, "old")], "append")
    checkpoint = Checkpoint()
    google.fail_job(failing.format(key=checkpoint.key), "invalid")
    with pytest.raises(AirsqlError, match="Scripted"):
        await desk.write("SELECT 1 AS id", "replace", checkpoint=checkpoint)
    left = {"WRITE_TRUNCATE_DATA": (0, "old"), "DROP COLUMN": (1, None)}.get(failing, (1,))
    assert desk.rows() == [left]
    written = await desk.write("SELECT 1 AS id", "replace", checkpoint=Checkpoint(key=checkpoint.key))
    assert (desk.rows(), written.facts["row_count"], desk.db.tables()) == ([(1,)], 1, ["t"])


async def test_a_replace_that_reads_its_table_keeps_what_is_appended_meanwhile(desk, google):
    google.clock_speed = 30
    shouted = f"SELECT id, UPPER(v) AS v FROM `{google.project}`.`{desk.db.schema}`.`t`"
    replacing = asyncio.create_task(desk.write(shouted, "replace"))
    await until(lambda: google.jobs)
    await asyncio.sleep(0.7)
    google.job_seconds = 0
    await desk.write([(1, "NEW")], "append")
    await replacing
    assert desk.rows("*") == [(0, "OLD"), (1, "NEW")]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("columns", "is_model"), [("CAST(id AS STRING) AS id, v", False), ("v, id", True), ("v", False)]
)
async def test_a_replace_that_reads_its_table_and_would_overwrite_it_is_refused(
    desk, google, columns, is_model, dry_run
):
    google.clock_speed = google.job_seconds = None
    with pytest.raises(AirsqlError, match="cannot drop, retype or move 'id' and keep"):
        await desk.write(f"SELECT {columns} FROM {desk.t}", "replace", is_model=is_model, dry_run=dry_run)
    assert (desk.rows("*"), desk.db.tables()) == ([(0, "old")], ["t"])


@pytest.mark.parametrize("where", [None, "id < 5", "id IN (SELECT n FROM UNNEST([0, 1]) AS n)"])
async def test_an_append_after_a_replace_has_staged_its_table_fails_the_replace(desk, google, where):
    google.clock_speed = google.job_seconds = None
    hold, terms = google.hold("AS slow"), {"checks": ["SELECT TRUE AS slow"], "replace_where": where}
    shouted = f"SELECT id, UPPER(v) AS v FROM {desk.t}"
    replacing = asyncio.create_task(desk.write(shouted, "replace", **terms))
    await until(lambda: hold.jobs)
    await desk.write([(1, "new")], "append")
    hold.release()
    with pytest.raises(AirsqlError, match="changed after the query had read it"):
        await replacing
    assert desk.rows() == [(0, "old"), (1, "new")]
    await desk.write(shouted, "replace", **terms)
    assert desk.rows() == [(0, "OLD"), (1, "NEW")]
