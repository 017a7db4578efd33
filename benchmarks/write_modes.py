"""Each write mode on one Postgres connection, beside the fastest hand-written script that is as safe.

    python -m benchmarks.write_modes [--rows 1000 5000000] [--cases merge size ...] [--repeats 3]
    python -m benchmarks.write_modes --rows 1000 500000 --repeats 2      # a short run

No script uses TRUNCATE or swaps tables, which a backup or a REPEATABLE READ reader would notice. A script
that replaces more than 1,000 rows also vacuums and analyses the table, as airsql does, and each side is timed
on its second replace, when there are dead rows to clear. Autovacuum is off.

airsql runs as a job, with its receipt and its guards and without Airflow's task around it. The scripts have
neither: they do not look for rows outside a slice, and only the "guarded" cases look for duplicate keys.
Both sides use an open session and a freshly built target, taking turns, and the best time of each counts.
CPU is that of client and server.

The case "size" replaces a table of --size-rows rows ten times, and compares its size with its first.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import logging
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import asyncpg

from airsql import Table
from airsql.devtools.servers.postgres import Postgres
from airsql.jobs.base import advance
from airsql.jobs.rows import QueryRows
from airsql.jobs.write import WriteTable
from airsql.model.statements import Query
from airsql.model.write import Write
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from benchmarks.cpu import total_cpu

SMALL = 1000
SOURCE = """
DROP TABLE IF EXISTS source;
CREATE TABLE source AS
SELECT n::bigint AS id, date '2024-01-01' + n % 4 AS day, md5(n::text) AS name,
       (n % 100000 / 100.0)::numeric(12, 2) AS amount
FROM generate_series(1, {rows}) n
"""
ALL = "SELECT * FROM source"
FULL = f"CREATE TABLE target AS {ALL}"
# Of the source's rows, a third are new, a third changed and a third unchanged.
KEYLESS = """
CREATE TABLE target AS SELECT id, day, name, (amount + id % 3 - 1)::numeric(12, 2) AS amount
FROM source WHERE id % 3 > 0
"""
KEYED = f"{KEYLESS}; ALTER TABLE target ADD PRIMARY KEY (id)"
CHANGED = "(t.day, t.name, t.amount) IS DISTINCT FROM (s.day, s.name, s.amount)"
SETTINGS = "day = s.day, name = s.name, amount = s.amount"


Script = list[str]
"""Messages to the server, each of which is one transaction."""
Run = Callable[[], Awaitable[None]]


def merges(query: str, *, has_key: bool = True) -> dict[str, Script]:
    merge = (
        f"MERGE INTO target t USING ({query}) s ON t.id = s.id WHEN MATCHED AND {CHANGED} "
        f"THEN UPDATE SET {SETTINGS} WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.day, s.name, s.amount)"
    )
    update = f"DO UPDATE SET {SETTINGS} WHERE {CHANGED}".replace("s.", "excluded.")
    upsert = {"ON CONFLICT": [f"INSERT INTO target AS t {query} ON CONFLICT (id) {update}"]}
    # With hash_mem_multiplier, this is the 64 MB that airsql gives a join.
    roomy = f"SET LOCAL work_mem = '32MB'; {merge}"
    return {"MERGE": [merge], "MERGE with work_mem": [roomy], **(upsert if has_key else {})}


def grouped_merges(query: str) -> dict[str, Script]:
    """Grouping scatters the rows, so a script may gain by sorting them into the table's order."""
    in_order = merges(f"{query} ORDER BY id", has_key=False)["MERGE with work_mem"]
    return merges(query, has_key=False) | {"Sorted MERGE with work_mem": in_order}


def guarded_merges(query: str) -> dict[str, Script]:
    """Merges that first make sure that no source key is repeated or NULL, in either of two ways."""
    (merge,) = merges(query)["MERGE"]
    repeated = "GROUP BY id HAVING count(id) <> 1"
    guards = {
        "GROUP BY": f"SELECT 1 / (NOT EXISTS (SELECT FROM ({query}) s {repeated}))::int",
        "DISTINCT": f"SELECT 1 / (count(DISTINCT id) = count(*))::int FROM ({query}) s",
    }
    return {
        f"{name}, MERGE": [f"SET LOCAL work_mem = '32MB'; {guard}; {merge}"] for name, guard in guards.items()
    }


def guarded_merges_reading_once(query: str) -> dict[str, Script]:
    """The same for a costly source, which is kept in a temporary table or a CTE, or sorted on its way."""
    (staged,) = guarded_merges("TABLE kept")["DISTINCT, MERGE"]
    is_distinct = "SELECT 1 / (count(DISTINCT id) = count(*))::int = 1 FROM kept"
    (merge,) = merges(f"SELECT * FROM kept WHERE ({is_distinct})")["MERGE"]
    numbered = f"SELECT *, row_number() OVER (PARTITION BY id ROWS UNBOUNDED PRECEDING) n FROM ({query}) s"
    single = f"SELECT * FROM ({numbered}) s WHERE 1 / (n = 1 AND id IS NOT NULL)::int = 1"
    return {
        "Window": merges(single)["MERGE with work_mem"],
        "Temporary table": [f"CREATE TEMP TABLE kept ON COMMIT DROP AS {query}; ANALYZE kept (id); {staged}"],
        "CTE": [f"WITH kept AS MATERIALIZED ({query}) {merge}"],
    }


def swaps(query: str, rows: int, condition: str = "true") -> dict[str, Script]:
    swap = f"DELETE FROM target WHERE {condition}; INSERT INTO target {query}"
    if rows <= SMALL:
        return {"DELETE": [swap]}
    return {
        "VACUUM, DELETE": ["VACUUM target", f"{swap}; ANALYZE target"],
        "DELETE, VACUUM": [swap, "VACUUM ANALYZE target"],
    }


@dataclass
class Case:
    mode: str
    setup: str
    scripts: dict[str, Script]
    query: str = ALL
    options: dict[str, Any] = field(default_factory=dict)
    is_repeated: bool = False
    """The write that is timed follows another like it."""


ONE_DAY = "day = '2024-01-01'"
SLICE = f"{ALL} WHERE {ONE_DAY}"
BATCH, SHUFFLED = "SELECT * FROM batch", "SELECT * FROM shuffled"
JOINED = "SELECT source.* FROM source JOIN days USING (day)"
GROUPED = "SELECT id, day, max(name) AS name, max(amount)::numeric(12, 2) AS amount FROM source GROUP BY 1, 2"
PRIMARY_KEY = "ALTER TABLE target ADD PRIMARY KEY (id)"


def cases(rows: int) -> dict[str, Case]:
    by_id = {"conflict_columns": ["id"]}
    shuffle = f"CREATE TABLE shuffled AS {ALL} ORDER BY name; {KEYLESS.replace('source', 'shuffled')}"
    days = f"{KEYLESS}; CREATE TABLE days AS SELECT DISTINCT day FROM source"
    batch = f"{KEYED}; CREATE TABLE batch AS {ALL} ORDER BY name LIMIT {SMALL}"
    guarded_groups = guarded_merges_reading_once(GROUPED)
    return {
        "create": Case("replace", "SELECT", {"CREATE TABLE AS": [FULL]}),
        "append": Case("append", f"{FULL} LIMIT 0", {"INSERT": [f"INSERT INTO target {ALL}"]}),
        "replace": Case("replace", FULL, swaps(ALL, rows), is_repeated=True),
        "truncate": Case("truncate", f"{FULL}; {PRIMARY_KEY}", swaps(ALL, rows), is_repeated=True),
        "slice": Case(
            "replace", FULL, swaps(SLICE, rows // 4, ONE_DAY), SLICE, {"replace_where": ONE_DAY}, True
        ),
        "merge": Case("merge", KEYED, merges(ALL), ALL, by_id),
        "keyless-merge": Case("merge", KEYLESS, merges(ALL, has_key=False), ALL, by_id),
        "shuffled-keyless-merge": Case("merge", shuffle, merges(SHUFFLED, has_key=False), SHUFFLED, by_id),
        "guarded-merge": Case("merge", KEYLESS, guarded_merges(ALL), ALL, by_id),
        "shuffled-guarded-merge": Case("merge", shuffle, guarded_merges(SHUFFLED), SHUFFLED, by_id),
        "joined-merge": Case("merge", days, merges(JOINED, has_key=False), JOINED, by_id),
        "joined-guarded-merge": Case("merge", days, guarded_merges(JOINED), JOINED, by_id),
        "grouped-merge": Case("merge", KEYLESS, grouped_merges(GROUPED), GROUPED, by_id),
        "shuffled-grouped-merge": Case("merge", shuffle, grouped_merges(GROUPED), GROUPED, by_id),
        "grouped-guarded-merge": Case("merge", KEYLESS, guarded_groups, GROUPED, by_id),
        "shuffled-grouped-guarded-merge": Case("merge", shuffle, guarded_groups, GROUPED, by_id),
        "small-merge": Case("merge", batch, merges(BATCH), BATCH, by_id),
    }


async def through_airsql(case: Case) -> None:
    endpoint, write = Endpoint("bench", {}), Write(Table("bench", "target"), case.mode, **case.options)
    await advance(WriteTable(QueryRows(endpoint, Query(case.query)), endpoint, write), Attempt())


async def by_hand(pg: asyncpg.Connection, script: Script) -> None:
    for message in script:
        await pg.execute(message)


def contenders(pg: asyncpg.Connection, case: Case) -> dict[str, Run]:
    scripts: dict[str, Run] = {label: partial(by_hand, pg, script) for label, script in case.scripts.items()}
    return scripts | {"airsql": partial(through_airsql, case)}


async def build_target(pg: asyncpg.Connection, case: Case) -> None:
    await pg.execute(f"DROP TABLE IF EXISTS target, batch, shuffled, days; {case.setup}")
    # Counts of rows that this session reported only later would look like new work to vacuum and analyse.
    await pg.execute("SELECT pg_stat_force_next_flush()")
    await pg.execute("VACUUM ANALYZE")


async def timed(pg: asyncpg.Connection, case: Case, run: Run) -> tuple[Any, ...]:
    """Return the wall and CPU seconds that a run takes on a fresh target, and a digest of the rows left."""
    await build_target(pg, case)
    if case.is_repeated:
        await run()
    await pg.execute("CHECKPOINT")
    await through_airsql(Case("replace", "", {}, ALL, {"dry_run": True}))  # Opens its session.
    cpu, began = total_cpu(), time.perf_counter()
    await run()
    seconds = time.perf_counter() - began
    return seconds, total_cpu() - cpu, await pg.fetchval("SELECT sum(hashtext(target::text)) FROM target")


async def compare(pg: asyncpg.Connection, name: str, rows: int, repeats: int) -> None:
    case = cases(rows)[name]
    runs = contenders(pg, case)
    samples = [{label: await timed(pg, case, run) for label, run in runs.items()} for _ in range(repeats)]
    if len({digest for sample in samples for _, _, digest in sample.values()}) != 1:
        raise SystemExit(f"{name}: the runs left different rows.")
    walls, cpus = ({label: min(sample[label][i] for sample in samples) for label in runs} for i in (0, 1))
    wall, cpu = walls.pop("airsql"), cpus.pop("airsql")
    peer = min(walls, key=walls.__getitem__)
    if rows <= SMALL or case.query == BATCH:
        gap = f"{(wall - walls[peer]) * 1000:+.1f} ms | | +25 ms"
    else:
        gap = f"{wall / walls[peer]:.2f}x | {cpu / min(cpus.values()):.2f}x | 1.1x"
    print(f"| {name} | {rows:,} | {wall:.3f} s | {walls[peer]:.3f} s, {peer} | {gap} |", flush=True)


async def compare_growth(pg: asyncpg.Connection, rows: int) -> None:
    """Print how much a table with a primary key has grown after each side's ten replaces."""
    print(f"\n| Ten replaces of {rows:,} rows | Table | With its index | Goal |\n" + "|---" * 4 + "|")
    await pg.execute(SOURCE.format(rows=rows))
    case = Case("replace", f"{FULL}; {PRIMARY_KEY}", dict(list(swaps(ALL, rows).items())[:1]))
    sizes = "SELECT pg_table_size('target'), pg_total_relation_size('target')"
    for label, run in contenders(pg, case).items():
        await build_target(pg, case)
        first = await pg.fetchrow(sizes)
        for _ in range(10):
            await run()
        table, whole = (now / then for now, then in zip(await pg.fetchrow(sizes), first, strict=True))
        print(f"| {label} | {table:.2f}x | {whole:.2f}x | 2.5x |", flush=True)


async def main(server: Postgres, options: argparse.Namespace) -> None:
    os.environ["AIRFLOW_CONN_BENCH"] = json.dumps(server.connection("postgres"))
    pg = await asyncpg.connect(server.dsn("postgres"))
    if names := [name for name in options.cases if name != "size"]:
        print("| Case | Rows | airsql | Fastest script | Wall | CPU | Goal |\n" + "|---" * 7 + "|")
        for rows in options.rows:
            await pg.execute(SOURCE.format(rows=rows))
            for name in names:
                await compare(pg, name, rows, options.repeats * (3 if rows <= SMALL else 1))
    if "size" in options.cases:
        await compare_growth(pg, options.size_rows)
    await pg.close()


if __name__ == "__main__":
    every_case = [*cases(SMALL), "size"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[SMALL, 5_000_000])
    parser.add_argument("--cases", nargs="+", choices=every_case, default=every_case)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size-rows", type=int, default=1_000_000)
    logging.disable(logging.INFO)
    durable = {"fsync": "on", "full_page_writes": "on", "synchronous_commit": "on", "autovacuum": "off"}
    with Postgres(durable) as postgres:
        asyncio.run(main(postgres, parser.parse_args()))
