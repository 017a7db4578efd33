"""What COPY's output gives when its session is in trouble."""

import asyncio
import contextlib

import asyncpg
import pytest

from airsql.backends.postgres.client import driver
from airsql.backends.postgres.copy.streams import copy_out, joined
from airsql.errors import AirsqlError, ResultTooLargeError

ENDLESS = "SELECT repeat('x', 999) FROM (SELECT generate_series(1, 1000000000)) g"


async def count(rows):
    return len(rows.ends)


async def total(connection, query, read=count):
    async with asyncio.timeout(10), copy_out(connection, query, 1 << 16, read) as blocks:
        return sum([block async for block in blocks])


# With TLS, a socket is still watched while reading is paused, so a reset arrives as the second of these does.
@pytest.mark.parametrize("lose", [lambda pg: pg.terminate(), lambda pg: pg._transport.abort()])
async def test_a_connection_that_is_lost_while_a_block_is_read_fails_the_copy(database, lose):
    async def read(rows):
        lose(connection)
        await asyncio.sleep(0.01)
        return 0

    connection, before = await asyncpg.connect(database.dsn), asyncio.all_tasks()
    with pytest.raises(asyncpg.ConnectionDoesNotExistError):
        await total(connection, ENDLESS, read)
    await asyncio.sleep(0.05)
    assert asyncio.all_tasks() <= before


async def test_rows_that_went_past_the_stream_are_never_taken_for_an_empty_result(database):
    connection = await asyncpg.connect(database.dsn)
    with contextlib.suppress(TimeoutError):  # Its error is still to come, and looks like the COPY's.
        await connection.execute("SELECT pg_sleep(5)", timeout=0.05)
    with pytest.raises(AirsqlError, match="sent 5 rows, but 0"):
        async with copy_out(connection, "SELECT generate_series(1, 5)", 1, joined, {}) as blocks:
            await anext(blocks, None)
    await connection.close()


@pytest.mark.parametrize("rows", [0, 1, 5])
async def test_rows_without_columns_are_not_taken_for_the_trailer(connection, rows):
    assert await total(connection, f"SELECT FROM generate_series(1, {rows})") == rows


async def test_a_limit_counts_each_notice_once(database):
    session = await asyncpg.connect(database.dsn, connection_class=driver.Session, statement_cache_size=0)
    await session.execute(
        "CREATE FUNCTION pg_temp.loud() RETURNS int LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE INFO '%', repeat('x', 10000); RETURN 1; END $$"
    )
    query = "SELECT pg_temp.loud() FROM generate_series(1, 100)"
    with driver.byte_limit(session, 1_100_000):
        assert await total(session, query) == 100
    with pytest.raises(ResultTooLargeError), driver.byte_limit(session, 900_000):
        await total(session, query)
    session.terminate()
