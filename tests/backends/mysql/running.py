"""Calling the backend as jobs do."""

import asyncio

import anyio

from airsql.backends.mysql import DIALECT
from airsql.backends.registry import open_database
from airsql.model.statements import Query, Schedule, Script
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint


async def database(conn_id, checkpoint=None):
    return await open_database(Endpoint(conn_id), Attempt(checkpoint))


async def execute(conn_id, sql, checkpoint=None, **options):
    """Run a script, and return the rows of its last statement."""
    statements = DIALECT.split(sql)
    script = Script(statements, fetch=[len(statements) - 1], **options)
    return (await (await database(conn_id, checkpoint)).execute(script, limit=1 << 20)).results[0].rows


async def read(conn_id, sql):
    async with (await (await database(conn_id)).read(Query(sql))).open() as batches:
        return [tuple(row.values()) async for batch in batches for row in batch.to_pylist()]


async def wait_for(conn_id, sql, until=lambda row: row and row[0]):
    return await (await database(conn_id)).poll(Query(sql), Schedule(0.05), until)


async def first_poll(conn_id, sql):
    """Poll a query between two others of a batch, which must get their own rows whatever becomes of it."""
    polls = [asyncio.create_task(wait_for(conn_id, each, bool)) for each in ("SELECT 1", sql, "SELECT 2")]
    await asyncio.wait(polls)
    assert [await polls[0], await polls[2]] == [(1,), (2,)]
    return [await polls[1]]


async def sessions_running(maria, text, *, count=1):
    """Wait until so many other sessions run a statement with that text, and return their ids."""
    listed = (
        f"SELECT id FROM information_schema.processlist WHERE info LIKE '%{text}%' AND id <> CONNECTION_ID()"
    )
    with anyio.fail_after(30):
        while len(found := maria.rows(listed)) != count:  # noqa: ASYNC110
            await anyio.sleep(0.05)
    return [thread for (thread,) in found]
