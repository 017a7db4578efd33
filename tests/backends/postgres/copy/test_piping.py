import asyncpg
import pytest

from airsql.backends.postgres.copy import describe, pipe
from airsql.errors import AirsqlError
from tests.backends.postgres.copy.moving import create, read, texts, write

EVERY_KIND = """SELECT 'NaN'::numeric a, 1e78::numeric b, 1.5::numeric(5,2) c, 'infinity'::date d,
    '12000-01-01 00:00Z'::timestamptz e, '-1 mon +2 days'::interval f, '[0:1][1:1]={{1},{NULL}}'::int[] g,
    1.5::money h, 'a:1'::tsvector i, '[2024-02-03,)'::daterange j, '{"a":  1}'::json k, 'x'::char(3) l,
    B'101' m, '12:00+05'::timetz n, '<a/>'::xml o, ''::text p, NULL::uuid q, '::1'::inet r,
    0.1::float8 + 0.2 s"""


async def copy(source, sql, target, types=None, **options):
    types = types or dict(await describe(source, sql))
    await create(target, "t", types)
    return await pipe(source, sql, target, "t", list(types), **options)


@pytest.mark.parametrize("more", ["", ", 'pg_class'::regclass u"], ids=["binary", "text"])
async def test_every_built_in_type_is_kept(connection, other, more):
    await connection.execute(
        "SET LOCAL DateStyle = 'SQL, DMY'; SET LOCAL IntervalStyle = sql_standard; SET extra_float_digits = 0"
    )
    assert await copy(connection, EVERY_KIND + more + " -- end", other) == 1
    assert await describe(other, "TABLE t") == await describe(other, EVERY_KIND + more)
    assert await texts(other, "SELECT t FROM t") == await texts(
        other, f"SELECT z FROM ({EVERY_KIND}{more}) z"
    )


async def test_types_that_the_target_lacks_travel_as_text(connection, other):
    await connection.execute("CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int, b date)")
    await copy(connection, "SELECT 'ok'::mood a, '{ok}'::mood[] b, '(1,2024-02-03)'::pair c", other)
    assert tuple(await other.fetchrow("TABLE t")) == ("ok", ["ok"], "(1,2024-02-03)")


async def test_other_types_are_converted_and_never_reinterpreted_or_rounded(connection, other):
    sql = "SELECT 1.25 c, 1 a"
    await copy(connection, sql, other, {"c": "numeric(5,2)", "a": "real"})
    assert await texts(other, "SELECT t FROM t") == ["(1.25,1)"]
    with pytest.raises(AirsqlError, match=r"Column 'c' .* row 1"):
        await copy(connection, sql, other, {"c": "numeric(5,1)", "a": "real"})


@pytest.mark.parametrize("count", [0, 200_000])
async def test_counts_and_progress(connection, other, count):
    seen = []
    sql = f"SELECT generate_series(1, {count}) n"
    assert await copy(connection, sql, other, progress=lambda *at: seen.append(at)) == count
    assert await other.fetchval("SELECT count(DISTINCT n) FROM t") == count
    assert seen[-1] == (count, count * 10)


async def test_a_source_that_fails_midway_fails_the_copy(connection, other):
    with pytest.raises(asyncpg.DivisionByZeroError):
        await copy(connection, "SELECT 1 / (200000 - n) v FROM generate_series(1, 200000) n", other)
    assert await other.execute("COMMIT") == "ROLLBACK"


async def test_from_a_read_only_transaction_through_pgbouncer_leaving_no_state(database, pgbouncer):
    state = "SELECT current_setting('DateStyle'), (SELECT count(*) FROM pg_prepared_statements)"
    source, target = [
        await asyncpg.connect(pgbouncer.dsn(database.database), statement_cache_size=0) for _ in range(2)
    ]
    await source.execute("BEGIN READ ONLY; SET LOCAL DateStyle = German")
    await target.execute("BEGIN")
    assert await copy(source, EVERY_KIND, target) == 1
    table = await read(source, "SELECT 1.5::numeric(3,1) a, '[2024-02-03,)'::daterange b")
    await write(target, table)
    assert await texts(target, "SELECT t FROM t") == ['(1.5,"[2024-02-03,)")']
    assert tuple(await source.fetchrow(state)) == ("German, DMY", 0)
    for connection in (source, target):
        await connection.execute("ROLLBACK")
        await connection.close()
