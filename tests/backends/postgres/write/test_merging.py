"""Merges on Postgres: staging, repeated keys, collations and plans."""

import pandas as pd
import pytest

from airsql.backends.postgres.write import merging
from airsql.errors import AirsqlError

OLD = [(1, "a"), (2, "b")]

BLIND = "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
STAGED = "SELECT count(*) = {} AS ok FROM pg_class WHERE relpersistence = 't' AND relkind = 'r'"


async def test_merge_counts_and_compares_types_without_equality(desk, pg):
    pg.rows("CREATE DOMAIN spot AS point; CREATE DOMAIN code AS varchar(3)")
    desk.create("id code, p spot, n numeric", [("1", "(1,1)", 1), ("2", "(2,2)", 2), (None, None, None)])
    values = "('1', point(1, 1), 1), ('2', point(2, 2), 2.0), ('3', NULL, 3), (NULL, NULL, NULL)"
    source = f"SELECT * FROM (VALUES {values}) x (id, p, n)"
    assert (await desk.merge(source)).facts == {"row_count": 2, "inserted": 1, "updated": 1}
    assert desk.rows("id, n::text") == [("1", "1"), ("2", "2.0"), ("3", "3"), (None, None)]


async def test_a_small_merge_with_null_keys_reads_a_large_table_by_index(desk, pg):
    pg.rows("CREATE TABLE t AS SELECT n::bigint AS id, 'x' AS v FROM generate_series(1, 50000) n")
    pg.rows("CREATE INDEX ON t (id); ANALYZE t")
    scans = "SELECT pg_stat_get_xact_numscans('t'::regclass) = 0 AS never_scanned"
    await desk.merge([(5, "y"), (None, "z")], checks=[scans])
    assert pg.rows("SELECT * FROM t WHERE v <> 'x' ORDER BY id") == [(5, "y"), (None, "z")]


@pytest.mark.parametrize(("index", "staged"), [("(id, v)", 0), ("(v, id)", 1), ("(id) WHERE v = 'a'", 1)])
async def test_a_large_merge_is_staged_unless_an_index_leads_with_its_key(desk, pg, index, staged):
    desk.create("id bigint NOT NULL, v text", OLD)
    pg.rows(f"CREATE INDEX ON t {index}")
    [(memory,)] = pg.rows("SHOW work_mem")
    # The planner expects a million rows, and there are three.
    source = "SELECT {} AS id, current_setting('work_mem') AS v FROM many() n"
    pg.rows(
        "CREATE FUNCTION many() RETURNS SETOF int8 ROWS 1e6 LANGUAGE sql STRICT AS 'VALUES (2), (3), (4)'"
    )
    with pytest.raises(AirsqlError, match="several source rows have the key id=1"):
        await desk.merge(source.format("n / 2"))
    unchanged = f"SELECT current_setting('work_mem') = '{memory}'"
    await desk.merge(source.format("n"), checks=[STAGED.format(staged), unchanged])
    assert desk.rows() == [(1, "a"), (2, memory), (3, memory), (4, memory)]


@pytest.fixture
def large(pg, monkeypatch):
    """A table ``source`` that counts as large, and a target with no index."""
    monkeypatch.setattr(merging, "_MANY_ROWS", 0)
    pg.rows("CREATE TABLE source AS SELECT n::bigint AS id, 'b' AS v FROM generate_series(1, 100) n")
    pg.rows("CREATE TABLE t AS SELECT * FROM (VALUES (1::bigint, 'a'), (2, 'b'), (NULL, 'a')) x (id, v)")
    pg.rows("ANALYZE source")


@pytest.mark.parametrize("options", ["", "-c statement_timeout=1h"], ids=["program", "client"])
@pytest.mark.parametrize("keys", [["id"], ["id", "v"]], ids=["one", "two"])
async def test_a_large_scan_is_staged_only_if_a_key_is_null_or_repeated(connect, pg, large, options, keys):
    desk, source = connect(options=options), "SELECT * FROM source"
    facts = (await desk.merge(source, keys, checks=[STAGED.format(0)])).facts
    assert facts == {"row_count": 99, "inserted": 97 + len(keys), "updated": 2 - len(keys)}
    pg.rows("INSERT INTO source VALUES (NULL, 'a'), (101, 'b')")
    facts = (await desk.merge(source, keys, checks=[STAGED.format(1)])).facts
    assert facts == {"row_count": 1, "inserted": 1, "updated": 0}
    # MERGE itself would pass over both rows, since neither changes anything.
    pg.rows("DELETE FROM source WHERE id IS NULL; INSERT INTO source VALUES (2, 'b'), (102, 'b')")
    with pytest.raises(AirsqlError, match="several source rows have the key id=2"):
        await desk.merge(source, keys)
    assert len(desk.rows()) == 101 + len(keys)


async def test_a_cheap_join_is_not_staged_unless_it_repeats_a_key(desk, pg, large):
    pg.rows("CREATE TABLE labels AS SELECT 'b' AS v, 'c' AS label; ANALYZE labels")
    source = "SELECT id, label AS v FROM source JOIN labels USING (v)"
    assert (await desk.merge(source, checks=[STAGED.format(0)])).facts["row_count"] == 100
    pg.rows("INSERT INTO labels VALUES ('b', 'c')")
    with pytest.raises(AirsqlError, match="several source rows have the key"):
        await desk.merge(source)
    assert pg.rows("SELECT count(*) FROM t WHERE v = 'c'") == [(100,)]


@pytest.mark.parametrize(
    "source",
    [
        "SELECT nextval('numbers') AS id, v FROM source",
        "SELECT * FROM numbered",
        "SELECT * FROM source WHERE id <> (SELECT nextval('numbers') - 1)",
        "SELECT * FROM source LIMIT 100",
        "SELECT * FROM source TABLESAMPLE BERNOULLI (100)",
        "SELECT id::float8, v FROM source",
    ],
)
async def test_a_large_source_that_could_differ_or_be_refused_is_read_once(desk, pg, large, source):
    pg.rows("CREATE SEQUENCE numbers; CREATE VIEW numbered AS SELECT nextval('numbers') AS id, v FROM source")
    await desk.merge(source, checks=[STAGED.format(1)])
    assert pg.rows("SELECT count(*), min(id), max(id) FROM t") == [(101, 1, 100)]


@pytest.mark.parametrize(("order", "staged"), [("id", 0), ("id DESC", 0), ("md5(id::text)", 1)])
async def test_a_large_grouped_source_is_staged_unless_the_table_is_in_key_order(
    desk, pg, large, order, staged
):
    pg.rows(
        f"DELETE FROM t; INSERT INTO t SELECT id, 'a' FROM source WHERE id > 50 ORDER BY {order}; ANALYZE t"
    )
    source = "SELECT id, max(v) AS v FROM source GROUP BY id"
    with pytest.raises(AirsqlError, match="several source rows have the key id=60"):
        await desk.merge(f"{source} UNION ALL SELECT 60, 'c'")
    facts = (await desk.merge(source, checks=[STAGED.format(staged)])).facts
    assert facts == {"row_count": 100, "inserted": 50, "updated": 50}
    for v in "cd":
        await desk.merge(f"{source} UNION ALL SELECT NULL, '{v}'")
    assert pg.rows("SELECT v FROM t WHERE id IS NULL") == [("d",)]


@pytest.mark.parametrize(("parts", "expected"), [(1, "32MB"), (4, "4MB")])
async def test_only_a_simple_source_gets_more_memory(desk, pg, large, parts, expected):
    pg.rows("DELETE FROM t; ALTER TABLE t ADD PRIMARY KEY (id)")
    part = "SELECT id + {}000 AS id, max(current_setting('work_mem')) AS v FROM source GROUP BY id"
    await desk.merge(" UNION ALL ".join(map(part.format, range(parts))))
    assert set(desk.rows("v")) == {(expected,)}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "32MB"),
        ({"maintenance_work_mem": "1GB"}, "32MB"),
        ({"maintenance_work_mem": "16MB"}, "8MB"),
        ({"work_mem": "100MB"}, "100MB"),
    ],
)
async def test_a_staged_merge_joins_within_the_servers_allowance(connect, pg, settings, expected):
    desk = connect(options=" ".join(f"-c {name}={value}" for name, value in settings.items()))
    desk.create("id bigint, v text DEFAULT current_setting('work_mem')")
    await desk.merge(pd.DataFrame({"id": [1]}))
    assert desk.rows() == [(1, expected)]


@pytest.mark.parametrize("type_", ["numeric(5, 2)", "numeric", "money", "text", "float8"])
async def test_a_staged_merge_finds_a_repeated_key_of_any_type(desk, type_):
    desk.create(f"id {type_}, v text", [(None, "a")])
    source = "SELECT CAST(n AS {}) AS id, 'b' AS v FROM (VALUES ('1'), ('2'), ('{}')) x (n)"
    with pytest.raises(AirsqlError, match="several source rows"):
        await desk.merge(source.format(type_, "1" if type_ == "text" else "1.0"))
    await desk.merge(source.format(type_, "3"))
    assert desk.rows("v") == [("a",), ("b",), ("b",), ("b",)]


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize("old", ["b", None])
async def test_a_merge_finds_keys_that_the_tables_collation_takes_for_one(desk, pg, old, is_frame):
    pg.rows(BLIND)
    desk.create("id varchar(5) COLLATE blind, v text", [(old, "old")])
    source = "SELECT * FROM (VALUES ('a', '1'), ('A', '2')) x (id, v)"
    source = pd.DataFrame(pg.rows(source), columns=["id", "v"]) if is_frame else source
    with pytest.raises(AirsqlError, match="several source rows"):
        await desk.merge(source)
    await desk.merge(source, latest_by="v")
    assert set(desk.rows()) == {(old, "old"), ("A", "2")}


@pytest.mark.parametrize("old", ["b", None])
@pytest.mark.parametrize("collation", ["", 'COLLATE "C"'])
async def test_a_merge_ignores_the_collation_of_its_source(desk, pg, collation, old):
    pg.rows(f"{BLIND}; CREATE TABLE source (id text COLLATE blind, v text)")
    pg.rows("INSERT INTO source VALUES ('a', 'new')")
    desk.create(f"id text {collation}, v text", [("A", "old"), (old, "old")])
    await desk.merge("SELECT * FROM source")
    assert set(desk.rows()) == {("A", "old"), (old, "old"), ("a", "new")}


async def test_a_merge_is_staged_only_once_the_table_has_a_null_key(desk):
    desk.create(rows=[(1, "a")])
    with pytest.raises(AirsqlError, match="several source rows have the key id=NULL"):
        await desk.merge([(None, "x"), (None, "y")])
    await desk.merge([(1, "b"), (None, "x")], checks=[STAGED.format(0)])
    await desk.merge([(None, "y")], checks=[STAGED.format(1)])
    assert desk.rows() == [(1, "b"), (None, "y")]


@pytest.mark.parametrize("source", [[(1, "a"), (1, "z")], [(1, "a"), (1, "a")], [(3, "c"), (3, "c")]])
async def test_a_merge_on_required_keys_refuses_duplicates_as_it_streams(desk, source):
    desk.create("id {int} NOT NULL, v {text} NOT NULL", OLD)
    for rows in (source, pd.DataFrame(source, columns=["id", "v"])):
        with pytest.raises(AirsqlError, match=f"several source rows have the key id={source[0][0]}. Remove"):
            await desk.merge(rows)
    await desk.merge(source, ["id", "v"], latest_by="v")
    assert desk.rows() == sorted({*OLD, *source})
