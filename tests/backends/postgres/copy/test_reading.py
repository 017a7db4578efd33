import asyncio
import datetime as dt
import random
from decimal import Decimal
from uuid import UUID

import asyncpg
import pyarrow as pa
import pytest

from airsql.arrow.arrays import UNBOUNDED
from airsql.backends.postgres.copy import describe, read_batches
from airsql.backends.postgres.copy.reading import BATCH_BYTES
from airsql.errors import AirsqlError
from tests.backends.postgres.copy.moving import read

ODD_SESSION = """SET LOCAL TimeZone = 'Asia/Kathmandu'; SET LOCAL DateStyle = 'SQL, DMY';
SET LOCAL IntervalStyle = sql_standard; SET LOCAL extra_float_digits = -3"""
MOMENT = dt.datetime(2024, 2, 3, 4, 5, 6, 789012)
ID = UUID(int=2**127 + 5)
MANY = "SELECT repeat('x', 1000) FROM (SELECT generate_series(1, {})) g"

VALUES = [
    ("true", "boolean", pa.bool_(), True),
    ("-32768", "smallint", pa.int16(), -32768),
    ("9007199254740993", "bigint", pa.int64(), 2**53 + 1),
    ("4294967295", "oid", pa.uint32(), 2**32 - 1),
    ("0.30000000000000004", "double precision", pa.float64(), 0.1 + 0.2),
    ("-99999999.99", "numeric(10,2)", pa.decimal128(10, 2), Decimal("-99999999.99")),
    ("12000", "numeric(2,-3)", pa.decimal128(5, 0), Decimal(12000)),
    ("0.00012", "numeric(2,5)", pa.decimal128(5, 5), Decimal("0.00012")),
    ("0.1234567890123456789012", "numeric", pa.decimal256(76, 38), Decimal("0.1234567890123456789012")),
    ("1e31", "numeric", pa.decimal256(76, 38), Decimal("1e31")),
    ("1e78", "numeric(80,0)", pa.string(), "1" + "0" * 78),
    ("", "text", pa.string(), ""),
    ("é", "character(3)", pa.string(), "é"),
    ("\\x00ff", "bytea", pa.binary(), b"\0\xff"),
    (str(ID), "uuid", pa.uuid(), ID),
    ('{"a":1.10}', "jsonb", pa.json_(), '{"a": 1.10}'),
    ("null", "json", pa.json_(), "null"),
    ("0001-01-01", "date", pa.date32(), dt.date.min),
    ("04:05:06.789012", "time without time zone", pa.time64("us"), MOMENT.time()),
    ("9999-12-31 23:59:59.999999", "timestamp without time zone", pa.timestamp("us"), dt.datetime.max),
    (f"{MOMENT}Z", "timestamp with time zone", pa.timestamp("us", "UTC"), MOMENT.replace(tzinfo=dt.UTC)),
    ("P-3DT0.000001S", "interval", pa.duration("us"), dt.timedelta(-3, 0, 1)),
    ("{4,5}", "integer[]", pa.list_(pa.int32()), [4, 5]),
    ("{4,NULL}", "integer[]", pa.list_(pa.int32()), [4, None]),
    ("{}", "text[]", pa.list_(pa.string()), []),
    ('{"",NULL,"NULL"}', "text[]", pa.list_(pa.string()), ["", None, "NULL"]),
    ("{1.5,NULL}", "numeric(3,1)[]", pa.list_(pa.decimal128(3, 1)), [Decimal("1.5"), None]),
    ("{1}", "jsonb[]", pa.list_(pa.json_()), ["1"]),
    ("1.50", "money", pa.string(), "$1.50"),
    ("10.0.0.1", "inet", pa.string(), "10.0.0.1"),
    ("(0.30000000000000004,1)", "point", pa.string(), "(0.30000000000000004,1)"),
    ("[2024-02-03,2024-02-05)", "daterange", pa.string(), "[2024-02-03,2024-02-05)"),
]


async def test_values_arrive_exactly_whatever_the_session_prints(connection):
    await connection.execute(ODD_SESSION)
    for literal, postgres_type, arrow_type, expected in VALUES:
        table = await read(connection, f"VALUES ('{literal}'::{postgres_type}), (NULL::{postgres_type})")
        field = table.schema[0]
        assert (field.type, field.metadata[b"postgres_type"]) == (arrow_type, postgres_type.encode())
        assert (UNBOUNDED in field.metadata) == (postgres_type == "numeric")
        assert table[0].to_pylist() == [expected, None]
    assert await connection.fetchval("SHOW DateStyle") == "SQL, DMY"


async def test_the_query_keeps_the_sessions_time_zone(connection):
    await connection.execute(ODD_SESSION)
    table = await read(connection, "SELECT timestamptz '2024-01-01 20:00Z'::date, 1::money")
    assert table[0].to_pylist() == [dt.date(2024, 1, 2)]


async def test_types_made_by_users(connection):
    await connection.execute(
        """CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a money, b tsvector);
        CREATE DOMAIN price AS numeric(5,2)"""
    )
    sql = "SELECT 'ok'::mood a, '{ok}'::mood[] b, '(,)'::pair c, NULL::pair d, 1::price e, (1, 'x') f"
    assert (await read(connection, sql)).to_pylist() == [
        {"a": "ok", "b": ["ok"], "c": "(,)", "d": None, "e": Decimal(1), "f": "(1,x)"}
    ]
    types = [type_ for _, type_ in await describe(connection, sql)]
    assert types == ["text", "text[]", "text", "text", "numeric(5,2)", "text"]


async def test_a_value_without_a_twin_names_its_column_and_an_override_that_works(connection):
    for literal, type_ in [
        ("NaN", "numeric(5,2)"),
        ("-Infinity", "numeric"),
        ("1" + "0" * 38, "numeric"),
        ("1" + "0" * 78, "numeric"),
        ("0." + "0" * 38 + "1", "numeric"),
        ("0." + "0" * 90 + "1", "numeric"),
        ("infinity", "date"),
        ("-infinity", "timestamp"),
        ("infinity", "timestamptz"),
        ("12000-01-01", "date"),
        ("0001-01-01 00:00:00 BC", "timestamp"),
        ("24:00:00", "time"),
        ("1 mon", "interval"),
        ("2000000000 days", "interval"),
        ("{{1,2},{3,4}}", "int[]"),
        ("[0:1]={1,2}", "int[]"),
        ("{infinity}", "date[]"),
    ]:
        sql = f"SELECT 1 AS fine, '{literal}'::{type_} AS odd"
        await connection.execute("SAVEPOINT s")
        with pytest.raises(AirsqlError, match=r"Column 'odd' .*=\{'odd': 'text'\}"):
            await read(connection, sql)
        await connection.execute("ROLLBACK TO s")
        assert (await read(connection, sql, overrides={"odd": "text"}))["odd"].to_pylist() == [literal]


async def test_overrides(connection):
    sql = "SELECT 1.5 a, '{{1},{2}}'::int[] b, '[1]' c"
    table = await read(connection, sql, overrides={"a": "NUMERIC(4, 2)", "b": "jsonb", "c": "jsonb"})
    assert table.schema.types == [pa.decimal128(4, 2), pa.json_(), pa.json_()]
    assert table.to_pylist() == [{"a": Decimal("1.50"), "b": "[[1], [2]]", "c": "[1]"}]
    for overrides, message in [
        ({"z": "text"}, "names 'z'"),
        ({"a": "text), (SELECT 1"}, "not a Postgres type"),
        ({"a": "txet"}, "column 'a'.*txet"),
    ]:
        with pytest.raises(AirsqlError, match=message):
            await read(connection, sql, overrides=overrides)


async def test_statements_of_every_shape_run_once(connection):
    await connection.execute("CREATE TABLE t (n int)")
    insert = "INSERT INTO t VALUES (1) RETURNING n"
    for sql in (f"{insert};", f"{insert}, n::money m -- done", f"WITH w AS ({insert}) SELECT * FROM w"):
        assert (await read(connection, sql))["n"].to_pylist() == [1]
    assert await connection.fetchval("SELECT count(*) FROM t") == 3
    assert (await read(connection, "/* x */ SHOW TimeZone")).to_pylist() == [{"TimeZone": "UTC"}]
    assert (await read(connection, "EXPLAIN (FORMAT JSON) SELECT 1")).schema.types == [pa.json_()]
    empty = await read(connection, "SELECT n, n FROM t WHERE false")
    assert (empty.num_rows, empty.column_names) == (0, ["n", "n"])
    with pytest.raises(AirsqlError, match="no columns"):
        await read(connection, "DELETE FROM t")
    with pytest.raises(AirsqlError, match=r"column 'm'.*Cast it in the query"):
        await read(connection, f"WITH w AS ({insert}) SELECT n::money m FROM w")


@pytest.mark.parametrize("width", [1, 2, 4, 256, 300])
@pytest.mark.parametrize("gap", [0, 3001])
async def test_values_that_look_like_rows(connection, width, gap):
    fake_row = f"64{6 + 4 * width:08x}{width:04x}" + "ffffffff" * width + "55" * gap
    value = f"decode(repeat('{fake_row}', n % 4), 'hex')"
    columns = ", ".join([value] + ["NULL::bytea"] * (width - 1))
    table = await read(connection, f"SELECT {columns} FROM generate_series(0, 999) n")
    assert table[0].to_pylist() == [bytes.fromhex(fake_row) * (n % 4) for n in range(1000)]


@pytest.mark.parametrize("width", [1, 2, 4, 8, 20, 128, 257])
@pytest.mark.parametrize("share", [0.1, 0.99])
async def test_numbers_that_look_like_rows_are_read_as_the_driver_reads_them(connection, width, share):
    chance = random.Random(width)
    numbers = f"(ARRAY[{width}, {width}, -1, 0, 4, 8, {width << 16}])[1 + floor(random() * 7)]"
    forms = [
        "{}::int4",
        "{}::int8",
        "({} % 1000)::int2",
        "{} > 0",
        "({} / 7.0)::numeric(30,5)",
        "int4send({})",
    ]
    columns = (
        f"CASE WHEN random() < {share} THEN {chance.choice(forms).format(numbers)} END" for _ in range(width)
    )
    named = ", ".join(f"{column} AS c{index}" for index, column in enumerate(columns))
    await connection.execute(
        f"SELECT setseed(0); CREATE TABLE t AS SELECT {named} FROM generate_series(1, 300)"
    )
    assert (await read(connection, "TABLE t")).to_pylist() == list(
        map(dict, await connection.fetch("TABLE t"))
    )


async def test_long_and_short_rows_may_follow_each_other(connection):
    for lengths in ((2000, 0), (0, 2000), (100, 0)):
        value = "repeat(chr(2), n % 2) || repeat('x', CASE WHEN n < 900 THEN {} ELSE {} END)".format(*lengths)
        sql = f"SELECT nullif(n % 3, 0) AS n, {value} AS t FROM generate_series(1, 1800) n"
        assert (await read(connection, sql)).to_pylist() == list(map(dict, await connection.fetch(sql)))


async def test_a_row_may_be_many_times_larger_than_a_batch(connection):
    lengths = [1, 17 << 20, 0, BATCH_BYTES, 3]
    table = await read(connection, f"SELECT repeat('d', n) FROM unnest(ARRAY{lengths}) n")
    assert table[0].to_pylist() == ["d" * length for length in lengths]


@pytest.mark.parametrize("server", ["postgres", "tls_postgres", "pgbouncer"])
async def test_notices_between_rows_cost_no_row_and_are_heard(server, request):
    connection, notices = await asyncpg.connect(request.getfixturevalue(server).dsn()), []
    connection.add_log_listener(lambda _, notice: notices.append(notice))
    await connection.execute("BEGIN")
    # Postgres gives a notice for a word that is too long to index.
    noise = "to_tsvector(CASE WHEN n % 1000 = 0 THEN repeat('x', 3000) ELSE '' END) IS NULL"
    table = await read(connection, f"SELECT n, md5(n::text), {noise} FROM generate_series(1, 150000) n")
    await connection.close()
    assert table["n"].to_pylist() == list(range(1, 150_001))
    assert len(notices) == 150


async def test_batches_are_limited_by_bytes(connection):
    async with read_batches(connection, MANY.format(20_000)) as batches:
        sizes = [(batch.num_rows, batch.nbytes) async for batch in batches]
    assert sum(rows for rows, _ in sizes) == 20_000
    assert max(size for _, size in sizes) < 2 * BATCH_BYTES


async def test_a_slow_reader_holds_the_server_back_and_an_error_cancels_it(connection, other):
    async def stall():
        async with read_batches(connection, MANY.format(10**9)) as batches:
            await anext(aiter(batches))
            await asyncio.sleep(0.5)
            sent = "SELECT bytes_processed FROM pg_stat_progress_copy WHERE pid = $1"
            raise LookupError(await other.fetchval(sent, connection.get_server_pid()))

    with pytest.raises(LookupError) as raised:
        await stall()
    assert raised.value.args[0] < 16 * BATCH_BYTES
    assert await connection.execute("ROLLBACK") == "ROLLBACK"


@pytest.mark.parametrize("rows", range(100, 1300, 200))
async def test_an_error_just_as_the_server_ends_leaves_a_connection_that_answers(
    connection, monkeypatch, rows
):
    monkeypatch.setattr("airsql.backends.postgres.copy.reading.BATCH_BYTES", 1)

    async def give_up():
        async with read_batches(connection, MANY.format(rows)) as batches:
            await anext(aiter(batches))
            await asyncio.sleep(0.02)
            raise LookupError

    with pytest.raises(LookupError):
        await give_up()
    assert await asyncio.wait_for(connection.execute("ROLLBACK"), 3) == "ROLLBACK"


async def test_leaving_early_keeps_the_transaction(connection):
    async with read_batches(connection, MANY.format(20_000)) as batches:
        await anext(aiter(batches))
    assert await connection.fetchval("SELECT 1") == 1


async def test_a_time_limit_stops_the_query(connection):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read(connection, "SELECT pg_sleep(60)"), 0.1)
    assert await asyncio.wait_for(connection.execute("ROLLBACK"), 10) == "ROLLBACK"


async def test_a_late_server_error_is_raised_as_it_is(connection):
    with pytest.raises(asyncpg.DivisionByZeroError):
        await read(connection, "SELECT repeat('x', 999), 1 / (9000 - n) FROM generate_series(1, 9000) n")
