"""Random tables through Postgres, checked against asyncpg's own codecs as well as against themselves."""

import asyncio
import datetime as dt
from decimal import Decimal

import asyncpg
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airsql.arrow.frames import from_frame
from airsql.arrow.pandas_frames import to_frame
from tests.backends.postgres.copy.moving import read, write

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from('\\"\t\n,{}N'))
SPAN = dt.timedelta(days=10**7)


def decimals(precision, scale):
    wholes = st.integers(1 - 10**precision, 10**precision - 1) | st.sampled_from([10**precision - 1, 0, -1])
    type_ = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    return type_, wholes.map(lambda whole: Decimal(f"{whole}e-{scale}"))


SCALARS = st.sampled_from(
    [
        (pa.bool_(), st.booleans()),
        (pa.int16(), st.integers(-(2**15), 2**15 - 1)),
        (pa.int32(), st.integers(-(2**31), 2**31 - 1)),
        (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
        (pa.float32(), st.floats(width=32)),
        (pa.float64(), st.floats()),
        (pa.string(), TEXT),
        (pa.binary(), st.binary()),
        (pa.date32(), st.dates()),
        (pa.time64("us"), st.times()),
        (pa.timestamp("us"), st.datetimes()),
        (pa.timestamp("us", "UTC"), st.datetimes(timezones=st.just(dt.UTC))),
        (pa.duration("us"), st.timedeltas(-SPAN, SPAN)),
    ]
)
DECIMALS = st.integers(1, 76).flatmap(lambda p: st.integers(0, p).map(lambda s: decimals(p, s)))
LISTS = (SCALARS | DECIMALS).map(lambda of: (pa.list_(of[0]), st.lists(st.none() | of[1], max_size=3)))


@st.composite
def tables(draw, kinds):
    rows = draw(st.integers(0, 8))
    arrays = [
        pa.array(draw(st.lists(values | st.none(), min_size=rows + 1, max_size=rows + 1)), type_)[1:]
        for type_, values in draw(st.lists(kinds, min_size=1, max_size=6))
    ]
    return pa.table(arrays, [f"c{i}" for i in range(len(arrays))])


def comparable(value):
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return repr(value) if isinstance(value, float) else value


def rows_of(table):
    return comparable(list(zip(*table.to_pydict().values(), strict=True)))


@pytest.fixture(scope="module")
def session(database):
    with asyncio.Runner() as runner:
        connection = runner.run(asyncpg.connect(database.dsn, statement_cache_size=0))
        yield runner.run, connection
        runner.run(connection.close())


@settings(max_examples=200)
@given(tables(SCALARS | DECIMALS) | tables(SCALARS | DECIMALS | LISTS))
def test_tables_come_back_the_same(session, table):
    run, connection = session

    async def there_and_back():
        await connection.execute("ROLLBACK; BEGIN; SET LOCAL TimeZone = 'Asia/Kathmandu'")
        await write(connection, table)
        return await connection.fetch("TABLE t"), await read(connection, "TABLE t")

    stored, back = run(there_and_back())
    assert comparable([tuple(row) for row in stored]) == rows_of(table)
    assert back.schema.types == table.schema.types
    assert rows_of(back) == rows_of(table)


@given(tables(SCALARS | DECIMALS))
def test_tables_come_back_the_same_from_a_frame(table):
    assert rows_of(from_frame(to_frame(table))) == rows_of(table)
