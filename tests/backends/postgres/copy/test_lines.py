"""CSV that Postgres writes, held against the CSV that is made from decoded values."""

import gzip
import math
import random
import struct
from itertools import product

import numpy as np
import pytest

import airsql
from airsql.arrow.arrays import CSV_LINES
from airsql.backends.postgres.copy import read_batches
from airsql.errors import AirsqlError
from airsql.files.formats.encoders import Csv
from airsql.model.file import File
from tests.backends.postgres.copy.moving import create, read

TEXTS = ["", " ", '"', '""', ",", ";\t|", "\n", '",\r\n"', "\\.", "\\N", "t", "1e-05", "né 😀", "x" * 3000]
DAYS = ["0001-01-01", "0999-10-20", "1899-12-31", "1969-12-31", "2000-01-01", "2024-02-29", "9999-12-31"]
CLOCKS = ["00:00:00", "00:00:10", "04:00:00.000001", "20:24:00.1", "12:30:40.120", "23:59:59.999999"]
MOMENTS = [f"{day} {clock}" for day in DAYS for clock in CLOCKS]
EDGES = {
    "boolean": ["t", "f"],
    "smallint": ["0", "-32768"],
    "bigint": ["10000000000", "-9223372036854775808"],
    "oid": ["4294967295"],
    "real": ["0", "-0", "NaN", "-Infinity", "1e-45", "0.0001", "999999.94", "1e6", "16777218", "3.4e38"],
    "float8": ["0", "-0", "NaN", "Infinity", "-Infinity", "5e-324", "1e-7", "1e-4", "1e10", "1e15", "1e23"],
    "numeric": ["0", "0.00", "-199.80", "1e50", "1e-50", "NaN"],
    "numeric(12,2)": ["0", "-0.01", "100", "9999999999.99"],
    "numeric(8,8)": ["0", "0.00000001", "-0.1"],
    "numeric(38,9)": ["0", "100", "-0.000000001", "1.5"],
    "numeric(76,38)": ["0", "1e-38", "-1e37"],
    "numeric(2,-3)": ["0", "12000"],
    "numeric(80,1)": ["0", "1e78"],
    "date": DAYS,
    "time": CLOCKS,
    "timestamp": MOMENTS,
    "timestamp(0)": ["2020-01-01 00:00:10"],
    "timestamptz": [f"{moment}Z" for moment in MOMENTS],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "text": TEXTS,
    "char(4)": ["", " a", '"', "a\t"],
    "json": ['{"a":\n1.10}', "null"],
    "jsonb": ['{"a":"\\"\\n"}'],
    "inet": ["10.0.0.1"],
    "point[]": ['{"(0.30000000000000004,1e-5)",NULL}'],
    "timetz": ["01:02:03+05:45"],
}


async def exported(connection, sql, *, lines, delimiter=",", **options):
    """Return the CSV, which Postgres must have written if and only if ``lines`` says so."""
    asked = {"delimiter": None if lines is None else delimiter, **options}
    async with read_batches(connection, sql, numerals=True, **asked) as batches:
        assert (CSV_LINES in (batches.schema.metadata or {})) == bool(lines)
        encoder = Csv(File("rows.csv", delimiter=delimiter), batches.schema)
        return b"".join([encoder.encode(batch) async for batch in batches]) + encoder.end()


async def check(connection, sql, **options):
    decoded, written = [await exported(connection, sql, lines=lines, **options) for lines in (None, True)]
    assert written.split(b"\n") == decoded.split(b"\n")


async def fill(connection, types, rows):
    await create(connection, "t", {f'{index} "c"': type_ for index, type_ in enumerate(types)})
    casts = ", ".join(f"c{index}::{type_}" for index, type_ in enumerate(types))
    arrays = ", ".join(f"${index + 1}::text[]" for index in range(len(types)))
    names = ", ".join(f"c{index}" for index in range(len(types)))
    insert = f"INSERT INTO t SELECT {casts} FROM unnest({arrays}) u ({names})"
    await connection.execute(insert, *zip(*rows, strict=True))


@pytest.mark.parametrize("delimiter", ",;|\t")
async def test_edge_values_of_every_type_give_the_same_bytes(connection, monkeypatch, delimiter):
    monkeypatch.setattr("airsql.backends.postgres.copy.reading.BATCH_BYTES", 1)
    await connection.execute("SET LOCAL TimeZone = 'Asia/Kathmandu'")
    chance = random.Random(delimiter)
    types = chance.sample([*EDGES] * 2, 2 * len(EDGES))
    await fill(connection, types, [[chance.choice([*EDGES[t], None]) for t in types] for _ in range(400)])
    await check(connection, "SELECT * FROM t -- a comment", delimiter=delimiter)


async def test_one_column_with_values_nulls_or_no_rows(connection):
    for type_ in ("boolean", "float8", "timestamptz", "numeric(38,9)", "bigint"):
        await fill(connection, [type_], [[value] for value in (None, *EDGES[type_], None, *EDGES[type_])])
        for where in ("true", "t IS NULL", "false"):
            await check(connection, f"SELECT * FROM t WHERE {where};")


async def test_each_row_is_one_value_so_that_shards_end_between_rows(connection):
    sql = """VALUES (true, E'\\n"', 1e-7::float8), (NULL, NULL, NULL), (false, ',', 1e10), (true, '', 1)"""
    lines = (await read(connection, sql, delimiter=","))[0].to_pylist()
    assert lines == ['true,"\n""",1e-7\n', ",,\n", 'false,",",1e+10\n', 'true,"",1\n']


async def test_quoted_separators_are_passed_over_across_the_windows_of_a_search(connection, monkeypatch):
    monkeypatch.setattr("airsql.backends.postgres.copy.lines._WINDOW", 64)
    texts = "repeat(E'a,\\n\"', n % 70)"
    await check(connection, f"SELECT {texts} t, n / 1e7::float8 f FROM generate_series(1, 300) n")


async def test_floats_have_the_same_digits(connection):
    chance = random.Random(1)
    numbers = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(2000)]
    numbers += [chance.uniform(-1, 1) * 10 ** chance.randint(-8, 24) for _ in range(8000)]
    # These lie half-way between two shortest spellings, or beside a change of exponent.
    numbers += [chance.getrandbits(chance.randint(1, 44)) / 2 ** chance.randint(0, 24) for _ in range(20_000)]
    powers = [float(base**power) for base in (2, 10) for power in range(-30, 60)]
    numbers += [math.nextafter(power, to) for power in powers for to in (0, power, math.inf)]
    with np.errstate(all="ignore"):
        await fill(connection, ["float8", "real"], [[repr(n), str(np.float32(n))] for n in numbers])
    await check(connection, "SELECT * FROM t")


async def test_the_same_values_are_refused_in_the_same_words(connection):
    far = product(
        ("infinity", "-infinity", "10000-01-01", "0001-12-31 BC"), ("date", "timestamp", "timestamptz")
    )
    for literal, type_ in [("NaN", "numeric(5,2)"), ("24:00:00", "time"), *far]:
        sql, messages = f"SELECT NULL::{type_} AS fine, '{literal}'::{type_} AS odd", set()
        for lines in (None, True):
            await connection.execute("SAVEPOINT s")
            with pytest.raises(AirsqlError, match="Column 'odd'") as raised:
                await exported(connection, sql, lines=lines)
            await connection.execute("ROLLBACK TO s")
            messages.add(str(raised.value))
        assert len(messages) == 1


async def test_the_query_means_what_it_did(connection):
    await connection.execute("SET LOCAL TimeZone = 'Asia/Kathmandu'")
    sql = "SELECT n, timestamptz '2024-01-01 20:00Z'::date d FROM generate_series(1, 3) n ORDER BY -n"
    expected = b'"n","d"\n3,2024-01-02\n2,2024-01-02\n1,2024-01-02\n'
    assert await exported(connection, sql, lines=True) == expected
    await check(connection, sql, overrides={"n": "numeric(4,1)", "d": "timestamptz"})


@pytest.mark.parametrize(
    ("setting", "selected", "line"),
    [
        ("DateStyle = German", "date '2024-02-03'", b"2024-02-03"),
        ("extra_float_digits = 0", "0.1::float8 + 0.2", b"0.30000000000000004"),
        ("bytea_output = hex", "'a'::bytea", b'"YQ=="'),
        ("IntervalStyle = postgres", "interval '1 day'", b"P1D"),
        ("array_nulls = on", "ARRAY[1, 2]", b'"[1,2]"'),
    ],
)
async def test_what_postgres_would_spell_otherwise_is_decoded(connection, setting, selected, line):
    await connection.execute(f"SET LOCAL {setting}")
    assert await exported(connection, f"SELECT {selected} v", lines=False) == b'"v"\n%s\n' % line


def test_whole_exports_are_the_same_as_from_duckdb(pg, duck, tmp_path):
    duck.rows("SELECT 1")
    columns = "n, n % 2 = 0 AS even, n::float8 / 1e7::float8 AS small, 'a\"' || chr(10) || 'é' AS note"
    query = f"SELECT {columns} FROM generate_series(1, 3000) g (n) ORDER BY n"

    def export(name, options, **task):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        airsql.run(airsql.sql.export_file(sql=query, output_file=File(str(folder / name), **options), **task))
        contents = [path.read_bytes() for path in sorted(folder.rglob("*.?sv*"))]
        return list(map(gzip.decompress, contents)) if name.endswith(".gz") else contents

    for name, options in [
        ("t.tsv.gz", {"header": False}),
        ("t.csv", {"null_text": "NULL", "delimiter": ";"}),
        ("t.csv", {"encoding": "latin-1"}),
        ("t.csv", {"partition_by": "even"}),
        ("t.csv", {}),
    ]:
        files = export(name, options, source_conn=pg.conn_id, if_empty="fail")
        assert files
        assert files == export(name, options, source_conn=duck.conn_id)
    header, rows = files[0].split(b"\n", 1)
    shards = export("t.csv", {}, source_conn=pg.conn_id, shard_size_mb=0.02)
    assert len(shards) > 2
    assert all(shard.startswith(header) and shard.endswith('é"\n'.encode()) for shard in shards)
    assert b"".join(shard[len(header) + 1 :] for shard in shards) == rows
