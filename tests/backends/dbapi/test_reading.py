"""Rows from a hook's cursor: exact, or refused by column, and streamed."""

import datetime as dt
import sqlite3
import uuid
from contextlib import asynccontextmanager
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest

from airsql.arrow.ipc import gather
from airsql.backends.dbapi import reading
from airsql.backends.registry import open_database
from airsql.errors import AirsqlError
from airsql.model.statements import Query
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint

COUNTING = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 3000) SELECT {} FROM c"


@asynccontextmanager
async def opened(source, sql, parameters=None, dry_run=False):
    database = await open_database(Endpoint(source.conn_id), Attempt())
    async with (await database.read(Query(sql, parameters), dry_run=dry_run)).open() as batches:
        yield batches


async def table_of(*arguments, **options):
    async with opened(*arguments, **options) as batches:
        return await gather(batches)


async def test_values_arrive_as_the_driver_gives_them(erp):
    cells = {
        "9223372036854775807": 2**63 - 1,
        "12345678901234567890123456.123456789012::numeric(38, 12)": Decimal(
            "12345678901234567890123456.123456789012"
        ),
        "'NaN'::float8 = 'NaN'": True,
        "0.1::float8": 0.1,
        "''::text": "",
        "'é😀'::text": "é😀",
        "'\\x00ff'::bytea": b"\0\xff",
        "date '0001-01-01'": dt.date.min,
        "timestamp '9999-12-31 23:59:59.999999'": dt.datetime.max,
    }
    row = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(cells))
    table = await table_of(erp, f"SELECT {row} UNION ALL SELECT {', '.join(['NULL'] * len(cells))}")
    assert [column.to_pylist() for column in table.columns] == [[value, None] for value in cells.values()]
    empty = await table_of(erp, f"SELECT {row}", dry_run=True)
    assert empty.num_rows == 0
    assert empty.schema.types == [pa.int64(), pa.decimal128(38, 12), *table.schema.types[2:]]
    key = uuid.uuid4()
    assert str((await table_of(erp, "SELECT ?::uuid AS id", [str(key)]))["id"][0]).lower() == str(key)


@pytest.mark.parametrize("source", ["lite", "erp"], indirect=True)
async def test_a_later_batch_may_bring_the_first_value_or_a_wider_one(source):
    late = "CASE WHEN n = 3000 THEN 9007199254740993 END AS late, NULL AS never"
    table = await table_of(source, COUNTING.format(f"{late}, CASE WHEN n < 3000 THEN 1 ELSE 0.125 END AS x"))
    assert table.slice(2998).to_pylist() == [
        {"late": None, "never": None, "x": 1},
        {"late": 2**53 + 1, "never": None, "x": 0.125},
    ]


@pytest.mark.parametrize("at", [2, 3000])
@pytest.mark.parametrize(("usual", "odd"), [("1", "'1'"), ("'a'", "x'00'"), ("9007199254740993", "0.5")])
async def test_a_column_that_no_one_type_holds_is_refused(lite, at, usual, odd):
    with pytest.raises(AirsqlError, match="Column 'mixed'"):
        await table_of(lite, COUNTING.format(f"n, CASE WHEN n = {at} THEN {odd} ELSE {usual} END AS mixed"))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [("SELECT 1 AS a, 2 AS a", "2 columns are named 'a'"), ("SELECT * FROM absent", "no such table: absent")],
)
async def test_a_bad_query_is_explained(lite, sql, cause):
    with pytest.raises(AirsqlError, match=cause):
        await table_of(lite, sql)


async def test_a_time_whose_zone_the_driver_drops_is_refused(erp):
    rows = "SELECT timestamp '2024-01-01' AS plain, ?::int AS n, timestamptz '2024-01-01 00:00Z' {} AS moment"
    with pytest.raises(AirsqlError, match="drops the zone of column 'moment'"):
        await table_of(erp, rows.format(""), [1])
    table = await table_of(erp, rows.format("AT TIME ZONE 'UTC'"), [1])
    assert table["moment"].to_pylist() == [dt.datetime(2024, 1, 1)]


@pytest.mark.parametrize(("code", "scale"), [(dt.datetime, 7), ("timestamp(9) with time zone", None)])
def test_a_time_whose_digits_the_driver_drops_is_refused(code, scale):
    """No database that the tests can run has such a type, so these are SQL Server's and Trino's words."""
    description = [("fine", code, None, None, None, scale, True)]
    cursor = SimpleNamespace(description=description, fetchmany=lambda _: [(dt.datetime(2024, 1, 1),)])
    with pytest.raises(AirsqlError, match="digits of column 'fine'"):
        reading.read(cursor, is_empty=False)


async def test_a_driver_that_cannot_roll_back_still_reads(lite, monkeypatch):
    class Plain(sqlite3.Connection):
        rollback = None

    hook = "airflow.providers.sqlite.hooks.sqlite.SqliteHook"
    monkeypatch.setattr(f"{hook}.get_conn", lambda _: sqlite3.connect(":memory:", factory=Plain))
    assert [(await table_of(lite, "SELECT 1 AS a")).to_pylist() for _ in range(2)] == [[{"a": 1}]] * 2
    with pytest.raises(AirsqlError, match="no such table") as failure:
        await table_of(lite, "SELECT * FROM absent")
    assert failure.type is AirsqlError


async def test_a_driver_that_has_arrow_gives_its_own_batches(adbc):
    async with opened(adbc, COUNTING.format("n, 'x' || n AS name") + " WHERE n > ?", [0]) as batches:
        found = [batch async for batch in batches]
    assert [batch.num_rows for batch in found] == [1024, 1024, 952]  # The driver's own size.
    assert pa.Table.from_batches(found).slice(2999).to_pylist() == [{"n": 3000, "name": "x3000"}]


async def test_rows_stream_before_the_query_has_ended(erp):
    endless = "SELECT generate_series(1, 2000000000) AS n, repeat('x', 1000) AS wide, NULL::int AS never"
    async with opened(erp, endless) as batches:
        sizes = [(await anext(batches.chunks)).nbytes for _ in range(5)]
    assert batches.schema.types == [pa.int64(), pa.string(), pa.int64()]
    assert max(sizes) < 5 << 20
