"""Views, and the indexes, grants and description of a Table."""

import re
from contextlib import nullcontext

import pytest

from airsql import Table
from airsql.errors import AirsqlError, CheckFailedError
from airsql.model import codec
from airsql.model.write import THIS
from tests.support.databases import unique

on_postgres = pytest.mark.parametrize("db", ["pg"], indirect=True)
STATE = """
SELECT relname::text, relowner::regrole::text, reloptions, obj_description(oid), col_description(oid, 1),
       ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1),
       (SELECT attacl::text FROM pg_attribute WHERE attrelid = oid AND attnum = 1)
FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1
"""


@pytest.fixture
def role(pg):
    pg.rows(f"CREATE ROLE {(name := unique('viewer'))}")
    return name


@pytest.mark.parametrize("db", ["pg", "bq", "duck", "maria"], indirect=True)
async def test_a_view_follows_its_sql_and_never_replaces_a_table(desk):
    await desk.write([(1, "a")], "replace")
    view = desk.table("w")
    await desk.write(f"SELECT id FROM {desk.t}", "view", view, dry_run=True)
    for columns, row in [("id", (1,)), ("id", (1,)), ("id + 1 AS id, v", (2, "a")), ("v", ("a",))]:
        await desk.write(f"SELECT {columns} FROM {desk.t}", "view", view)
        assert desk.rows(table=view) == [row]
    with pytest.raises(CheckFailedError):
        await desk.write("SELECT 'b' AS v", "view", view, checks=[f"SELECT v = 'a' FROM {THIS} AS t"])
    with pytest.raises(AirsqlError, match="is a table, which a view never replaces"):
        await desk.write("SELECT 2 AS id", "view")
    await desk.write([(2, "c")], "append")
    assert desk.rows(table=view) == [("a",), ("c",)]


@on_postgres
@pytest.mark.parametrize("mode", ["replace", "view", "materialized_view"])
async def test_a_new_type_rebuilds_dependent_views_with_all_that_they_had(desk, pg, role, mode):
    await desk.write("SELECT 1 AS id, 2 AS v", mode)
    await desk.write("TABLE t", "view", desk.table("a"))
    await desk.write("SELECT a.v FROM a, t", "materialized_view", desk.table("B b"))
    pg.rows(
        f"""GRANT SELECT ON t TO {role};
        ALTER VIEW a SET (security_barrier); CREATE INDEX ON "B b" (v);
        ALTER MATERIALIZED VIEW "B b" OWNER TO {role};
        GRANT SELECT ON a TO {role} WITH GRANT OPTION; GRANT UPDATE (id) ON a TO PUBLIC;
        COMMENT ON VIEW a IS 'it''s'; COMMENT ON COLUMN a.id IS 'key'; COMMENT ON INDEX "B b_v_idx" IS 'i';
        ALTER DEFAULT PRIVILEGES GRANT DELETE ON TABLES TO {role}"""
    )
    before = pg.rows(STATE)
    await desk.write("SELECT 1 AS id, 'x'::text AS v", mode)
    assert (pg.rows('TABLE "B b"'), pg.rows(STATE)) == ([("x",)], before)

    pg.rows("CREATE VIEW c AS SELECT upper(v) FROM a")
    with pytest.raises(AirsqlError, match=r"nothing was changed: the view public\.c"):
        await desk.write("SELECT 1 AS id, 3 AS v", mode)
    pg.rows("DROP VIEW c; CREATE RULE kept AS ON DELETE TO a DO INSTEAD NOTHING")
    with pytest.raises(AirsqlError, match="would lose rule kept"):
        await desk.write("SELECT 1 AS id, 3 AS v", mode)
    assert pg.rows("TABLE a") == [(1, "x")]


@on_postgres
@pytest.mark.parametrize("mode", ["replace", "view"])
async def test_a_rebuilt_view_means_what_its_author_wrote(desk, pg, mode):
    import pandas as pd

    await desk.write("SELECT 7::numeric AS a, 2::numeric AS b", mode)
    # Postgres stores both of these as a / b.
    for query in ("SELECT a / b AS cast_, * FROM t", "SELECT a::numeric / b::numeric AS cast_, * FROM t"):
        await desk.write(query, "view", desk.table("w"))
    await desk.write("SELECT cast_, a / 2 AS plain FROM w", "materialized_view", desk.table("m"))
    (note,) = pg.rows("SELECT obj_description(oid) FROM pg_rewrite WHERE ev_class = 'w'::regclass")[0]
    assert re.fullmatch(f"-- airsql 1 [0-9a-f]{{64}}\n{re.escape(query)}", note)
    sources = ["SELECT 7 AS a, 2 AS b, 'secret' AS c", pd.DataFrame({"a": [7], "b": [2]})]
    for source in sources[: 1 + (mode == "replace")]:
        await desk.write(source, mode)
        assert (pg.rows("TABLE m"), pg.rows("TABLE w")) == ([(3.5, 3)], [(3.5, 7, 2)])

    pg.rows("CREATE OR REPLACE VIEW w AS SELECT a::numeric * b AS cast_, a, b FROM t")
    with pytest.raises(AirsqlError, match=r"the view public\.w cannot be rebuilt"):
        await desk.write("SELECT 7.5 AS a, 2 AS b", mode)
    assert pg.rows("TABLE w") == [(14, 7, 2)]


@on_postgres
async def test_another_view_is_rebuilt_only_if_no_lost_cast_could_matter(desk, pg):
    for old, new, value, is_kept in [
        ("numeric", "int", "a::numeric / b::numeric", False),
        ("int", "numeric", "a::int", False),
        ("numeric(4, 1)", "numeric(5, 2)", "a::numeric(4, 1)", False),
        ("int", "bigint", "sum(a::int) / sum(b::int)", False),
        ("int", "bigint", "a / b", True),
        ("numeric(4, 1)", "numeric(9, 1)", "a / b", True),
        ("varchar(1)", "text", "a::varchar(1)", False),
        ("varchar(1)", "varchar(2)", "a::varchar(1)", False),
        ("varchar(2)", "varchar(1)", "a || b", True),
        ("varchar", "text", "a || b", True),
    ]:
        pg.rows(
            f"DROP TABLE IF EXISTS t CASCADE; CREATE TABLE t AS SELECT 7::{old} AS a, 2::{old} AS b;"
            f"CREATE VIEW w AS SELECT {value} AS v FROM t"
        )
        before = pg.rows("TABLE w"), desk.types()
        with (
            nullcontext() if is_kept else pytest.raises(AirsqlError, match=r"reads t\.a, which changes from")
        ):
            await desk.write(f"SELECT 7::{new} AS a, 2::{new} AS b", "replace")
        assert (pg.rows("TABLE w"), desk.types() != before[1]) == (before[0], is_kept)


@on_postgres
async def test_an_edit_keeps_a_views_options(desk, pg):
    pg.rows("CREATE VIEW t WITH (security_barrier) AS SELECT 1 AS id")
    before = pg.rows(STATE)
    await desk.write("SELECT 2 AS id", "view")
    assert (desk.rows(), pg.rows(STATE)) == ([(2,)], before)


@on_postgres
async def test_a_materialized_view_is_refreshed_in_place(desk, pg):
    desk.create(rows=[(1, "a")])
    view, oids = Table(pg.conn_id, "new.m", indexes=["v"]), set()
    for count, change in enumerate(["SELECT", "CREATE UNIQUE INDEX ON new.m (id)", "SELECT"], 1):
        await desk.write("SELECT * FROM t", "materialized_view", view)
        assert len(desk.rows(table=view)) == count
        oids |= set(pg.rows("SELECT 'new.m'::regclass::oid"))
        pg.rows(f"INSERT INTO t VALUES ({count + 1}, 'b'); {change}")
    assert len(oids) == 1


@pytest.mark.parametrize("db", ["bq"], indirect=True)
async def test_bigquery_describes_a_materialized_view_and_refuses_to_edit_it(desk):
    await desk.write([(1, "a")], "replace", desk.table(description="Rows"))
    for _ in range(2):
        await desk.write(f"SELECT id FROM {desk.t}", "materialized_view", desk.table("m"))
    with pytest.raises(AirsqlError, match="cannot change the query"):
        await desk.write(f"SELECT v FROM {desk.t}", "materialized_view", desk.table("m"))
    with pytest.raises(AirsqlError, match="sets no grants on bigquery"):
        await desk.write([(2, "b")], "append", desk.table(grants={"select": "someone"}))
    assert (desk.db.table("t")["description"], desk.db.table("m")["type"]) == ("Rows", "MATERIALIZED_VIEW")
    assert desk.rows() == [(1, "a")]


@on_postgres
async def test_indexes_grants_and_a_description_are_made_once_and_stay(desk, pg, role):
    import pandas as pd

    table = desk.table(indexes=["id", ["v", "id"]], grants={"select": [role, "public"]}, description="It's")
    await desk.write(pd.DataFrame({"id": [1], "v": ["a"]}), "append", table)
    before = pg.rows(STATE)
    assert [row[0] for row in before] == ["t", "t_id_idx", "t_v_id_idx"]
    assert (before[0][3], before[0][5][0]) == ("It's", f"=r/{before[0][1]}")
    assert any(grant.startswith(f"{role}=r/") for grant in before[0][5])
    for each in (table, desk.table()):
        await desk.write([(2, "b")], "replace", each)
        assert pg.rows(STATE) == before
    with pytest.raises(AirsqlError, match="missing"):
        await desk.write([(3, "c")], "replace", desk.table(indexes="missing"))
    assert desk.rows() == [(2, "b")]


def test_a_table_stores_those_options_only_if_they_are_set():
    table = Table("c", "t", indexes="id", grants={"select": "a"}, description="d")
    assert codec.loads(codec.dumps(table)) == Table.from_xcom(table.to_xcom()) == table
    assert "indexes" not in codec.dumps(Table("c", "t"))
    with pytest.raises(AirsqlError, match="grants must map"):
        Table("c", "t", grants={"select on x": "a"})
