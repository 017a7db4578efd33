"""Rows out of, into and between Postgres, beside Airflow's ``PostgresHook`` and ADBC in the same run.

    python -m benchmarks.postgres_data [--rows 1000000] [--tables mixed narrow] [--repeat 3]

Each time includes connecting and committing, and is the best of the repeats. CPU includes the server's.
``insert_rows`` gets a share of the rows, and its time is scaled up. "Raw COPY" moves bytes that are never
decoded or encoded, which is the limit for one connection. The goals are multiples of its wall time.
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import json
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import pandas as pd
import pyarrow as pa
from airflow.providers.postgres.hooks.postgres import PostgresHook

from airsql.arrow.frames import from_frame
from airsql.arrow.pandas_frames import fill_builder
from airsql.backends.postgres.copy import pipe, read_batches, write_batches
from airsql.backends.postgres.copy.streams import copy_in, copy_out, joined
from airsql.devtools.servers.postgres import Postgres
from airsql.model.source import Batches
from benchmarks.cpu import total_cpu

MIXED = [
    "n::bigint",
    "(n % 1000)::int",
    "random()",
    "(random() * 1e6)::numeric(12,2)",
    "n % 3 = 0",
    "md5(n::text)",
    "'city ' || n % 500",
    "date '2020-01-01' + n % 2000",
    "timestamp '2020-01-01' + n * interval '1.5 s'",
    "timestamptz '2020-01-01Z' + n * interval '7.25 s'",
]
# The columns of each table, and its number of rows as a share of --rows.
TABLES = {
    "mixed": (MIXED, 1),
    "narrow": (["n::bigint", "random()"], 2),
    "wide": (MIXED * 10, 0.05),
    "text": (["n::bigint", "repeat(md5(n::text), 4 + n % 8)", "repeat('née \"x\", ', 20 + n % 60)"], 0.2),
    # CASE also drops the numeric's precision, so this table has the slower, unbounded kind.
    "nulls": ([f"CASE WHEN random() < 0.1 THEN {column} END" for column in MIXED * 2], 0.5),
}
GOALS = {"read": 1.25, "write": 1.15}
INSERT_ROWS_SHARE = 0.02
RAW_BLOCK_BYTES = 1 << 19
SMALL_READ_BYTES = 1 << 16
QUERY = "SELECT * FROM source"


class QuietHook(PostgresHook):
    log = logging.Logger("hook", logging.ERROR)


@dataclass(frozen=True, order=True)
class Timing:
    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f})"


@asynccontextmanager
async def transaction(dsn: str) -> AsyncIterator[asyncpg.Connection]:
    connection = await asyncpg.connect(dsn, statement_cache_size=0)
    try:
        async with connection.transaction():
            yield connection
    finally:
        await connection.close()


async def airsql_read(dsn: str, into: list[pd.DataFrame]) -> None:
    # The frame is not returned, because asyncio.run takes the repr of a result.
    async with transaction(dsn) as connection, read_batches(connection, QUERY, may_block=True) as batches:
        builder = await fill_builder(batches)
    into.append(builder.finish())


def airsql_frame(dsn: str) -> pd.DataFrame:
    asyncio.run(airsql_read(dsn, frames := []))
    return frames[0]


async def airsql_write(dsn: str, frame: pd.DataFrame) -> None:
    table = from_frame(frame)

    async def chunks() -> AsyncIterator[pa.RecordBatch]:
        for batch in table.to_batches():
            yield batch

    async with transaction(dsn) as connection:
        await write_batches(connection, "target", Batches(table.schema, chunks()))


async def airsql_pipe(dsn: str, columns: list[str]) -> None:
    async with transaction(dsn) as source, transaction(dsn) as target:
        await pipe(source, QUERY, target, "target", columns)


async def raw_read(dsn: str) -> None:
    async def discard(chunk: bytearray) -> None:
        if len(chunk) < SMALL_READ_BYTES:
            await asyncio.sleep(0.001)  # Being woken for each 8 kB that the server writes slows both sides.

    async with transaction(dsn) as connection:
        await connection.copy_from_query(QUERY, output=discard, format="binary")


async def encoded_rows(dsn: str, into: list[bytes]) -> None:
    async with transaction(dsn) as connection, copy_out(connection, QUERY, RAW_BLOCK_BYTES, joined) as blocks:
        into.extend([bytes(block) async for block in blocks])


async def raw_write(dsn: str, columns: list[str], encoded: list[bytes]) -> None:
    async def chunks() -> AsyncIterator[bytes]:
        for chunk in encoded:
            yield chunk

    async with transaction(dsn) as connection:
        await copy_in(connection, "target", columns, chunks(), binary=True)


def adbc_read(dsn: str) -> pd.DataFrame:
    with adbc.connect(dsn) as connection, connection.cursor() as cursor:
        cursor.execute(QUERY)
        return cursor.fetch_df()


def adbc_write(dsn: str, rows: pa.Table | pa.RecordBatchReader, table: str = "target") -> None:
    with adbc.connect(dsn) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest(table, rows, mode="append")
        connection.commit()


def adbc_pipe(dsn: str) -> None:
    with adbc.connect(dsn) as connection, connection.cursor() as cursor:
        cursor.execute(QUERY)
        adbc_write(dsn, cursor.fetch_record_batch(), "text_target")


def timed(server: Postgres, work: Callable[[], object], filled: str | None, rows: int) -> Timing:
    """Time ``work``, and check that it left ``rows`` rows in the table ``filled``."""
    server.rows("TRUNCATE target, text_target; CHECKPOINT")
    gc.collect()
    cpu, wall = total_cpu(), time.perf_counter()
    result = work()
    timing = Timing(time.perf_counter() - wall, total_cpu() - cpu)
    if filled and server.rows(f"SELECT count(*) FROM {filled}") != [(rows,)]:
        raise SystemExit(f"{work} did not write {rows} rows")
    del result
    return timing


def create(server: Postgres, columns: list[str], rows: int) -> None:
    selected = ", ".join(f"{column} AS c{i}" for i, column in enumerate(columns))
    # ADBC reads numeric as text, and cannot write that back to a numeric column.
    as_text = ", ".join(f"c{i}" + "::text" * ("numeric" in column) for i, column in enumerate(columns))
    server.rows(
        f"""DROP TABLE IF EXISTS source, target, text_target;
        CREATE TABLE source AS SELECT {selected} FROM generate_series(1, {rows}) n;
        CREATE TABLE target (LIKE source);
        CREATE TABLE text_target AS SELECT {as_text} FROM source LIMIT 0"""
    )
    server.rows("VACUUM (FREEZE, ANALYZE) source")


def measure(server: Postgres, rows: int, repeat: int) -> dict[str, dict[str, Timing]]:
    dsn, hook = server.dsn(), QuietHook("benchmark")
    frame, encoded = airsql_frame(dsn), []
    asyncio.run(encoded_rows(dsn, encoded))
    some = hook.get_records(f"{QUERY} LIMIT {max(int(rows * INSERT_ROWS_SHARE), 1)}")
    contenders = {
        ("read", "hook"): (partial(hook.get_df, QUERY), None),
        ("write", "hook"): (partial(hook.insert_rows, "target", some), "target"),
        ("read", "airsql"): (partial(airsql_frame, dsn), None),
        ("read", "ADBC"): (partial(adbc_read, dsn), None),
        ("read", "raw COPY"): (lambda: asyncio.run(raw_read(dsn)), None),
        ("write", "raw COPY"): (lambda: asyncio.run(raw_write(dsn, list(frame), encoded)), "target"),
        ("write", "airsql"): (lambda: asyncio.run(airsql_write(dsn, frame)), "target"),
        ("write", "ADBC"): (lambda: adbc_write(dsn, pa.Table.from_pandas(frame)), "target"),
        ("pipe", "airsql"): (lambda: asyncio.run(airsql_pipe(dsn, list(frame))), "target"),
        ("pipe", "ADBC"): (partial(adbc_pipe, dsn), "text_target"),
    }
    results: dict[str, dict[str, Timing]] = {"read": {}, "write": {}, "pipe": {}}
    for _ in range(repeat):
        for (work, name), (run, filled) in contenders.items():
            timing = timed(server, run, filled, len(some) if name == "hook" else rows)
            results[work][name] = min(timing, results[work].get(name, timing))
    part = results["write"]["hook"]
    results["write"]["hook"] = Timing(part.wall * rows / len(some), part.cpu * rows / len(some))
    return results


def report(table: str, work: str, timings: dict[str, Timing]) -> None:
    ours, limit = timings["airsql"], ["-"] * 3
    if raw := timings.get("raw COPY"):
        ratio, goal = ours.wall / raw.wall, GOALS[work]
        in_cpu = ours.cpu / max(raw.cpu, 0.01)
        limit = [str(raw), f"{ratio:.2f}x ({in_cpu:.2f})", f"{goal}x{', missed' * (ratio > goal)}"]
    leads = [
        f"{timings[peer].wall / ours.wall:.2f}x" if peer in timings else "-" for peer in ("hook", "ADBC")
    ]
    print(f"| {' | '.join([table, work, str(ours), *limit, *leads])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of the mixed table")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    print("| Table | Work | airsql: wall (CPU) | Raw COPY | Ratio | Goal | Lead: hook | Lead: ADBC |")
    print("|---" * 8 + "|")
    with Postgres({"max_wal_size": "4GB", "autovacuum": "off"}) as server:
        os.environ["AIRFLOW_CONN_BENCHMARK"] = json.dumps(server.connection())
        for name in options.tables:
            columns, share = TABLES[name]
            create(server, columns, rows := max(int(options.rows * share), 1))
            for work, timings in measure(server, rows, options.repeat).items():
                report(f"{name}, {rows:,} x {len(columns)}", work, timings)


if __name__ == "__main__":
    main()
