"""A write from a query is begun once, and ends the same with or without a client."""

import asyncio
from dataclasses import replace

import pytest

from airsql import Table
from airsql.backends.postgres.execution.workspace import fitted
from airsql.errors import AirsqlError
from airsql.jobs.base import advance
from airsql.model.write import THIS
from airsql.runtime.attempt import Attempt, Place
from tests.faults.running import Copy, execute, left_running, write
from tests.support.databases import unique
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("starts")

TABLE = "CREATE TABLE {t} (id int, part int, v text); INSERT INTO {t} VALUES (1, 1, 'old'), (2, NULL, 'old');"
KEYED = "CREATE TABLE {t} (id serial PRIMARY KEY, part int, v text); INSERT INTO {t} VALUES (1, 1, 'old');"
CHILD = f"{KEYED} CREATE TABLE {{t}}_child AS SELECT 1 AS id; ALTER TABLE {{t}}_child ADD FOREIGN KEY (id) "
CHILD += "REFERENCES {t} ON DELETE CASCADE"
BY_DAY = """
CREATE TABLE {t} (id int, part int, v text, day date) PARTITION BY RANGE (day);
CREATE TABLE {t}_own PARTITION OF {t} FOR VALUES FROM (MINVALUE) TO ('2026-01-03')
"""
MERGE = {"mode": "merge", "conflict_columns": ["id"]}
NEW = "VALUES (1, 1), (3, 1)"
# The table's set-up, the rows' ids and parts, the write's options, and the words of its error.
CASES = {
    "append": (KEYED, "VALUES (7, 1)", {}, None),
    "new table": ("", NEW, MERGE, None),
    "replace": (TABLE, NEW, {"mode": "replace", "checks": [f"SELECT count(*) = 2 FROM {THIS}"]}, None),
    "replace from itself": (TABLE, "SELECT id + 1, part FROM {t}", {"mode": "replace"}, None),
    "slice": (TABLE, NEW, {"mode": "truncate", "replace_where": "part = 1"}, None),
    "referred to": (CHILD, NEW, {"mode": "truncate"}, None),
    "merge": (KEYED, NEW, MERGE, None),
    "null key": (TABLE, "VALUES (2, NULL), (3, 1)", MERGE | {"conflict_columns": ["id", "part"]}, None),
    "null keys": (TABLE, "VALUES (2, NULL), (NULL, 1)", MERGE | {"conflict_columns": ["id", "part"]}, None),
    "target_where": (TABLE, NEW, MERGE | {"target_where": "part = 1"}, None),
    "snapshot": ("", NEW, MERGE | {"mode": "snapshot"}, None),
    "new column": ("CREATE TABLE {t} (id int, part int)", NEW, {"on_schema_change": "add"}, None),
    "new partitioned": ("", NEW, {"partition_by": "day"}, None),
    "new partition": (BY_DAY, NEW, MERGE | {"partition_by": "day"}, None),
    "repeated key": (KEYED, "VALUES (1, 1), (1, 2)", MERGE, "several source rows have the key id=1"),
    "staged repeat": ("", "VALUES (1, 1), (1, 2)", MERGE, "several source rows have the key id=1"),
    "hidden match": (TABLE, "VALUES (2, 1)", MERGE | {"target_where": "part = 1"}, "outside target_where"),
    "outside slice": (TABLE, "VALUES (1, 2)", {"mode": "truncate", "replace_where": "part = 1"}, "part=2"),
    "inexact": (TABLE, "VALUES (1.5, 1)", {}, "cannot hold 1.5"),
    "constraint": (KEYED, NEW, {}, "duplicate key"),
    "cascade": (CHILD, "VALUES (3, 1)", {"mode": "truncate"}, "through the foreign key"),
    "false check": (TABLE, NEW, {"checks": [f"SELECT id < 3 AS small FROM {THIS}"]}, "small=False"),
    "check without columns": (TABLE, NEW, {"checks": [f"SELECT FROM {THIS}"]}, "it has no columns"),
    "text check": (TABLE, NEW, {"checks": ["SELECT 't'::text"]}, "must give booleans"),
}


def prepare(pg, conn_id, case):
    setup, rows, options, _ = CASES[case]
    table = unique("t")
    if setup:
        pg.rows(setup.format(t=table))
    held = "(SELECT gate('a' || left(nextval('starts')::text, 0)))"
    sql = f"SELECT id, part, {held} AS v FROM ({rows.format(t=table)}) r (id, part) OFFSET 0"
    if "partition_by" not in options:
        return write(conn_id, sql, table=table, **options)
    options = {name: value for name, value in options.items() if name != "partition_by"}
    job = write(conn_id, f"SELECT *, date '2026-01-01' + id AS day FROM ({sql}) r", **options)
    return replace(job, write=replace(job.write, table=Table(conn_id, table, partition_by="day")))


async def ending(pg, job, run):
    """Return a write's facts or its error, and the rows that it leaves."""
    table = job.write.table.table_name
    try:
        end = (await run).facts
    except AirsqlError as error:
        end = type(error), str(error).replace(table, "t").replace(job.target.conn_id, "")
    exists = pg.rows("SELECT to_regclass(%s) IS NOT NULL", [table])[0][0]
    return end, exists and pg.rows(f"SELECT id, part, v FROM {table} ORDER BY id, part")


@pytest.mark.parametrize("way", ["direct", "pooled", "truncate"])
async def test_writes_end_as_they_do_with_a_client(pg, gates, starts, add_connection, request, way):
    server = request.getfixturevalue("pgbouncer") if way == "pooled" else pg.server
    extra = {"airsql_max_statements": 30, "airsql_empty_tables_with": "truncate" if way == "truncate" else ""}
    conn_id = add_connection(server.connection(pg.database) | {"extra": extra})
    cases = [case for case in CASES if way == "direct" or case.startswith("replace")]
    copies = [Copy(prepare(pg, conn_id, case)) for case in cases]
    await eventually(lambda: len(gates.pids()) == len(cases), 30)
    await asyncio.sleep(0.2)
    for copy in copies:
        await copy.shut_down()
    gates.open()
    await eventually(lambda: not gates.pids())
    begun = starts()
    found = [await ending(pg, copy.job, copy.again()) for copy in copies]
    assert starts() == begun == len(cases)

    for case, (end, rows) in zip(cases, found, strict=True):
        # A task that wants the server's notices sends its statements one by one.
        job = prepare(pg, conn_id, case)
        attached = replace(job.target, options={"enable_log_db_messages": True})
        job = replace(job, target=attached, rows=replace(job.rows, endpoint=attached))
        assert (end, rows) == await ending(pg, job, Copy(job)), case
        assert CASES[case][3] in end[1] if CASES[case][3] else end["row_count"], case


@pytest.mark.parametrize(("mode", "rows"), [("append", [(1,), (2,)]), ("replace", [(2,)])])
async def test_a_write_that_turns_out_to_read_its_table_starts_again(pg, gates, mode, rows):
    pg.rows("CREATE TABLE t AS SELECT 1 AS n")
    pg.rows("CREATE FUNCTION f() RETURNS SETOF t LANGUAGE plpgsql AS 'BEGIN RETURN QUERY TABLE t; END'")
    copy = await left_running(
        gates, write(pg.conn_id, "SELECT n + 1 AS n FROM gate('a') g LEFT JOIN f() ON true", mode, "t")
    )
    gates.open()
    await copy.again()
    assert pg.rows("TABLE t ORDER BY n") == rows


async def test_a_write_that_needs_its_client_is_not_begun_on_the_worker(pg, starts):
    pg.rows("CREATE TABLE t (n text)")
    job = write(pg.conn_id, "SELECT nextval('starts') AS n", "replace", "t")
    envelope = await advance(job, Attempt(place=Place.WORKER, inline_seconds=60))
    assert (envelope.state, starts()) == ("open", 0)
    await Copy(job, envelope.checkpoint)
    assert pg.rows("TABLE t") == [(1,)]
    assert (await advance(job, Attempt(place=Place.WORKER, inline_seconds=60))).state == "done"


async def test_writes_that_wait_for_their_turn_take_no_place(pg, gates, add_connection):
    pg.rows("CREATE TABLE t (id int PRIMARY KEY, v text)")
    conn_id = add_connection(pg.connection | {"extra": {"airsql_max_statements": 2}})
    merges = [
        Copy(write(conn_id, f"SELECT {n} AS id, gate('a') AS v", table="t", **MERGE)) for n in range(24)
    ]
    waiting = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    await eventually(lambda: gates.pids() and pg.rows(waiting))
    assert (await Copy(execute(conn_id, "SELECT 1"))).results[0].rows == [(1,)]
    assert (len(gates.pids()), len(pg.rows(waiting))) == (1, 1)
    gates.open()
    await asyncio.gather(*merges)
    assert pg.rows("SELECT count(*) FROM t") == [(24,)]


async def test_partitions_of_a_long_name_keep_the_names_that_they_had(pg):
    name = "é" * 30
    job = write(pg.conn_id, "SELECT unnest(ARRAY[date '2026-01-02', NULL, 'infinity']) AS day")
    job = replace(job, write=replace(job.write, table=Table(pg.conn_id, name, partition_by="day")))
    for _ in range(2):
        await Copy(job)
    found = pg.rows("SELECT relname::text FROM pg_class WHERE relispartition")
    assert sorted(found) == sorted((fitted(f"{name}_{suffix}"),) for suffix in ("20260102", "default"))
