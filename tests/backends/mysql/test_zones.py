"""A server whose zone has daylight saving."""

import datetime as dt
import itertools

import pandas as pd
import pytest

from airsql.errors import AirsqlError
from airsql.model.write import History
from tests.backends.mysql.running import execute, first_poll, read
from tests.replication.replicas import Replica
from tests.sqltext.rendering import render

ZONE = """
REPLACE INTO mysql.time_zone VALUES (1, 'N'); REPLACE INTO mysql.time_zone_name VALUES ('Seasons', 1);
REPLACE INTO mysql.time_zone_transition_type VALUES (1, 0, 3600, 0, 'W'), (1, 1, 7200, 1, 'S');
REPLACE INTO mysql.time_zone_transition VALUES (1, 1711846800, 1), (1, 1729990800, 0);
SET GLOBAL time_zone = 'Seasons'
"""
WINTER = dt.datetime(2024, 1, 1, 22, 30, tzinfo=dt.UTC)
SUMMER = dt.datetime(2024, 7, 1, 22, 30, tzinfo=dt.UTC)
# Both are 02:30 on the server's clock.
FIRST, SECOND = (dt.datetime(2024, 10, 27, hour, 30, tzinfo=dt.UTC) for hour in (0, 1))
ROWS = list(enumerate((WINTER, SUMMER, FIRST, SECOND)))
FRAME = pd.DataFrame(ROWS, columns=["id", "at"])

routes = pytest.mark.parametrize("route", [read, execute, first_poll])


@pytest.fixture(autouse=True)
def seasons(maria):
    maria.rows(ZONE)
    values = ", ".join(f"({n}, '{at:%F %T}')" for n, at in ROWS)
    maria.rows(f"CREATE TABLE src (id int PRIMARY KEY, at timestamp(6)); INSERT INTO src VALUES {values}")
    yield
    maria.rows("SET GLOBAL time_zone = '+05:30'")


@routes
async def test_sql_sees_each_times_own_offset_and_moments_are_read_exactly(maria, route):
    for (n, at), hour in zip(ROWS, (23, 0, 2, 2), strict=True):
        assert await route(maria.conn_id, f"SELECT at, HOUR(at) FROM src WHERE id = {n}") == [(at, hour)]
    maria.rows("UPDATE src SET at = 0")
    with pytest.raises(AirsqlError, match="Column 'at' holds a date that does not exist"):
        await route(maria.conn_id, "SELECT at FROM src")


@routes
async def test_a_templates_time_is_exact_or_refused(desk, maria, route):
    def counting(condition, **values):
        return route(
            maria.conn_id, render(f"SELECT COUNT(*) FROM src WHERE {condition}", desk.dialect, **values)
        )

    for n, at in ROWS:
        assert await counting("src.`at` >= {{ x }} AND at < {{ y }}", x=SUMMER, y=at) == [(max(n - 1, 0),)]
        assert await counting("(at = {{ x }})", x=at) == [(1,)]
    with pytest.raises(AirsqlError, match="hour that the server's zone repeats"):
        await counting("at >= {{ x }} - INTERVAL 1 DAY", x=SECOND)
    quoted = render("'{{ x }}'", desk.dialect, x=SUMMER)
    with pytest.raises(AirsqlError, match="ignored the zone"):
        await counting(f"at >= {quoted}")


@routes
async def test_a_quoted_time_may_have_the_servers_own_offset(maria, route):
    maria.rows("SET GLOBAL time_zone = '+00:00'")
    assert await route(maria.conn_id, f"SELECT COUNT(*) FROM src WHERE at >= '{SUMMER}'") == [(3,)]


async def test_a_delete_does_not_ignore_a_quoted_zone(maria):
    with pytest.raises(AirsqlError, match="ignored the zone"):
        await execute(maria.conn_id, f"DELETE FROM src WHERE at < '{SUMMER.isoformat()}'")
    assert len(maria.rows("SELECT * FROM src")) == len(ROWS)


async def test_writes_keep_moments_and_their_sql_sees_local_days(desk, maria):
    desk.create("id int, at timestamp")
    for source in (FRAME, "SELECT * FROM src"):
        await desk.write(source, "truncate")
        assert (await desk.merge(source, ["at"])).facts["row_count"] == 0
        assert desk.rows() == ROWS
    await desk.write(FRAME[1:2].assign(id=9), "truncate", replace_where="DATE(at) = '2024-07-02'")
    assert desk.rows("id") == [(0,), (2,), (3,), (9,)]


async def test_a_snapshot_and_a_replica_pass_through_the_repeated_hour(desk, maria, add_connection):
    for n, at in ROWS:
        await desk.write([(1, str(n))], "snapshot", conflict_columns=["id"], history=History(as_of=at))
    periods = itertools.pairwise((WINTER, SUMMER, FIRST, SECOND, None))
    assert set(desk.rows("valid_from, valid_to")) == set(periods)
    replica = Replica(maria, maria, add_connection(maria.connection), cursor="at", lookback=dt.timedelta())
    await replica.run()
    maria.rows("UPDATE src SET at = '2024-10-27 01:45:00' WHERE id = 0")
    await replica.run()
    assert replica.rows() == replica.source_rows()
