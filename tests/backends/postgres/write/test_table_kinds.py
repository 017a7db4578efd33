"""Targets that are more than plain tables behave as with hand-written SQL, or the write is refused."""

import datetime as dt
from decimal import Decimal

import pandas as pd
import pytest

from airsql.errors import AirsqlError, CheckFailedError

OLD = [(1, "a"), (2, "b")]


def frame(rows):
    return pd.DataFrame(rows, columns=["id", "v"])


sources = pytest.mark.parametrize("shape", [list, frame])


@sources
async def test_a_mode_that_removes_rows_refuses_a_view(desk, pg, shape):
    desk.create("id bigint, v text, secret text", [(1, "a", "kept")])
    pg.rows("CREATE VIEW w AS SELECT id, v FROM t")
    for mode, options in [
        ("replace", {}),
        ("truncate", {}),
        ("replace", {"replace_where": "id = 1"}),
        ("replace", {"dry_run": True}),
    ]:
        with pytest.raises(AirsqlError, match="is a view"):
            await desk.write(shape([(1, "z")]), mode, desk.table("w"), **options)
    with pytest.raises(AirsqlError, match=r"is a view.*Postgres 17"):
        await desk.merge(shape([(1, "z")]), table=desk.table("w"))
    await desk.write(shape([(2, "b")]), "append", desk.table("w"))
    assert desk.rows() == [(1, "a", "kept"), (2, "b", None)]


@sources
async def test_the_children_of_an_inheritance_parent_are_never_emptied(swapper, pg, shape):
    swapper.create(rows=OLD)
    pg.rows("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (3, 'c')")
    for options in ({}, {"replace_where": "id = 3"}):
        with pytest.raises(AirsqlError, match="inherit"):
            await swapper.write(shape([(3, "z")]), "replace", **options)
    await swapper.write(shape([(4, "d")]), "truncate", swapper.table("child"))
    assert swapper.rows() == [*OLD, (4, "d")]
    pg.rows("DROP TABLE child")
    await swapper.write(shape([(5, "e")]), "replace")
    assert swapper.rows() == [(5, "e")]


@sources
async def test_rules_apply_whatever_the_source_and_the_way_of_emptying(swapper, pg, shape):
    swapper.create(rows=OLD)
    pg.rows("CREATE TABLE audit (what text, id bigint)")
    pg.rows("CREATE RULE gone AS ON DELETE TO t DO ALSO INSERT INTO audit VALUES ('gone', OLD.id)")
    pg.rows("CREATE RULE come AS ON INSERT TO t DO ALSO INSERT INTO audit VALUES ('come', NEW.id)")
    await swapper.write(shape([(3, "c")]), "truncate")
    await swapper.write(shape([(4, "d")]), "append")
    assert pg.rows("TABLE audit") == [("gone", 1), ("gone", 2), ("come", 3), ("come", 4)]


async def test_a_publication_without_truncate_is_told_of_the_deletes(swapper, pg):
    swapper.create("id bigint PRIMARY KEY, v text", OLD)
    pg.rows("CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert, delete')")
    await swapper.write(OLD, "truncate", checks=["SELECT pg_stat_get_xact_tuples_deleted('t'::regclass) = 2"])
    assert pg.rows("SELECT pg_relation_filenode('t') = 't'::regclass") == [(True,)]


@pytest.mark.parametrize("options", [{}, {"partition_by": "day"}])
@pytest.mark.parametrize("is_frame", [False, True])
async def test_a_new_table_can_be_replaced_when_all_tables_are_published(desk, pg, options, is_frame):
    pg.rows("CREATE PUBLICATION p FOR ALL TABLES")
    table = desk.table(**options)

    def source(v):
        rows = pd.DataFrame({"day": [dt.date(2024, 1, 2)], "v": [v]})
        return rows if is_frame else f"SELECT date '2024-01-02' AS day, '{v}' AS v"

    await desk.write(source("a"), "replace", table)
    await desk.write(source("b"), "replace", table)
    await desk.merge(source("c"), ["day"], table=table)
    assert desk.rows("v") == [("c",)]


KEEPERS = {
    "row security": "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
    "CREATE POLICY own ON t USING (tenant = 'a')",
    "trigger": "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
    "CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW WHEN (OLD.tenant = 'b') EXECUTE FUNCTION keep()",
    "rule": "CREATE RULE keep AS ON DELETE TO t WHERE OLD.tenant = 'b' DO INSTEAD NOTHING",
}


@pytest.mark.parametrize("keeper", KEEPERS)
async def test_rows_that_outlive_the_delete_keep_their_values(as_role, pg, role, keeper):
    as_role.create("tenant text, x numeric(10, 2)", [("a", 1), ("b", 2)])
    pg.rows(f"ALTER TABLE t OWNER TO {role}; {KEEPERS[keeper]}")
    for source in ("SELECT 'a' AS tenant, 3 AS x", "SELECT 'a' AS tenant"):
        with pytest.raises(AirsqlError, match="keeps rows"):
            await as_role.write(source, "replace")
    await as_role.write("SELECT 'a' AS tenant, sum(1.5) AS x", "replace")
    assert (as_role.rows(), as_role.types()["x"]) == ([("a", Decimal("1.5")), ("b", 2)], "numeric")
    pg.rows("TRUNCATE t")
    await as_role.write("SELECT 'a' AS tenant, 3 AS x", "replace")
    assert as_role.rows() == [("a", 3)]


async def test_row_security_does_not_hide_a_cascade(as_role, pg, role):
    as_role.create("id bigint PRIMARY KEY, v text", OLD)
    pg.rows("CREATE TABLE child (up bigint REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (2)")
    pg.rows(f"ALTER TABLE child ENABLE ROW LEVEL SECURITY; GRANT ALL ON t, child TO {role}")
    with pytest.raises(AirsqlError, match="child_up_fkey"):
        await as_role.write([(1, "x")], "truncate")
    await as_role.write([(1, "x"), (2, "y")], "truncate")
    assert pg.rows("TABLE child") == [(2,)]


@pytest.mark.parametrize(("value", "collation"), [("'a'::text", "C"), ("'a'::char(2)", "C"), ("1", None)])
async def test_a_retyped_column_keeps_its_collation(desk, pg, value, collation):
    desk.create('v varchar(5) COLLATE "C"', [("z",)])
    await desk.write(f"SELECT {value} AS v", "replace")
    assert pg.rows("SELECT collation_name FROM information_schema.columns WHERE table_name = 't'") == [
        (collation,)
    ]


@pytest.mark.parametrize("action", ["NO ACTION", "CASCADE"])
@pytest.mark.parametrize("columns", ["id bigint PRIMARY KEY, v varchar(20)", "id int PRIMARY KEY, v char(1)"])
async def test_a_referenced_table_is_retyped_and_updated_in_place(desk, pg, columns, action):
    desk.create(columns, OLD)
    pg.rows(f"CREATE TABLE child (up bigint REFERENCES t ON DELETE {action}); INSERT INTO child VALUES (2)")
    await desk.write([(2, "B" * 30), (3, "C")], "replace")
    assert (desk.rows(), pg.rows("TABLE child")) == ([(2, "B" * 30), (3, "C")], [(2,)])
    assert desk.types() == {"id": "bigint", "v": "text"}


async def test_a_referenced_table_takes_the_sources_identity_values(desk, pg):
    desk.create("v text PRIMARY KEY, id bigint GENERATED ALWAYS AS IDENTITY")
    pg.rows("INSERT INTO t VALUES ('a'); CREATE TABLE child (up text REFERENCES t)")
    await desk.write([(7, "a")], "truncate")
    assert desk.rows() == [("a", 7)]


@sources
@pytest.mark.parametrize("mode", ["append", "truncate", "merge"])
@pytest.mark.parametrize("type_", ["bigint GENERATED ALWAYS AS IDENTITY", "serial"])
async def test_a_sequence_is_advanced_and_never_lowered(desk, pg, shape, mode, type_):
    desk.create(f"id {type_} PRIMARY KEY, v text")
    options = {"conflict_columns": ["id"]} if mode == "merge" else {}
    for written, following in [(1, 2), (50_000, 50_001), (7, 50_002), (50_005, 50_006)]:
        await desk.write(shape([(written, "x")]), mode, **options)
        assert pg.rows("INSERT INTO t (v) VALUES ('app') RETURNING id") == [(following,)]


@pytest.mark.parametrize(
    ("type_", "mode"), [("numeric(10)", "append"), ("code", "append"), ("int", "replace")]
)
async def test_the_sequence_of_a_numeric_or_a_domain_is_advanced(desk, pg, type_, mode):
    pg.rows("CREATE SEQUENCE ids; CREATE DOMAIN code AS int")
    desk.create(f"id {type_} PRIMARY KEY DEFAULT nextval('ids')")
    await desk.write("SELECT 5::numeric AS id", mode)
    assert pg.rows("INSERT INTO t DEFAULT VALUES RETURNING id::int") == [(6,)]


async def test_the_sequence_in_a_domains_own_default_is_advanced(desk, pg):
    pg.rows("CREATE SEQUENCE ids; CREATE DOMAIN code AS int DEFAULT nextval('ids')")
    desk.create("id code PRIMARY KEY")
    await desk.write("SELECT 5 AS id", "append")
    assert pg.rows("INSERT INTO t DEFAULT VALUES RETURNING id::int") == [(6,)]


@sources
@pytest.mark.parametrize(
    ("type_", "exact", "changed"),
    [
        ("pair", "(1.20,abc)", "(1.25,abc)"),
        ("pair", '(,"a,""")', '(1,"abc ")'),
        ("pair[]", '{"(1,a)",NULL}', '{"(1,a)","(1.25,b)"}'),
        ("visit", '("x),(y","(1.2,"""")",2024-01-02)', '(x,"(1.25,a)",)'),
        ("visit", '("",,"2024-01-02 00:00")', '(x\\,y,,"2024-01-02 03:00")'),
        ("tenths[]", "{1.20,NULL}", "{1,1.25}"),
        ("named[]", '{"(1,a)"}', '{"(1.25,a)"}'),
        ("series", '("{1,1.2}")', '("{1,1.25}")'),
    ],
)
async def test_text_for_a_composite_is_exact_in_each_member(desk, pg, shape, type_, exact, changed):
    pg.rows("CREATE DOMAIN tenths AS numeric(3, 1); CREATE TYPE pair AS (n tenths, code varchar(3))")
    pg.rows("CREATE TYPE visit AS (name text, detail pair, day date)")
    pg.rows("CREATE DOMAIN named AS pair; CREATE TYPE series AS (points tenths[])")
    desk.create(f"id bigint, v {type_}")
    await desk.write(shape([(1, exact), (2, None)]), "append")
    with pytest.raises(AirsqlError, match=r"Column 'v' of .* cannot hold"):
        await desk.write(shape([(3, changed)]), "append")
    assert pg.rows(f"SELECT id, v = %s::{type_} FROM t ORDER BY id", [exact]) == [(1, True), (2, None)]


@pytest.mark.parametrize(
    ("type_", "exact", "changed", "stored"),
    [("pair[]", "(1.2,a)", "(1.25,a)", '{"(1.2,a)",NULL}'), ("tenths[]", 1.2, 1.25, "{1.2,NULL}")],
)
async def test_lists_go_exactly_into_an_array_of_a_composite_or_domain(
    desk, pg, type_, exact, changed, stored
):
    pg.rows("CREATE DOMAIN tenths AS numeric(3, 1); CREATE TYPE pair AS (n tenths, code varchar(3))")
    desk.create(f"id bigint, v {type_}")
    await desk.write(frame([(1, [exact, None]), (2, []), (3, None)]), "append")
    with pytest.raises(AirsqlError, match=r"Column 'v' of .* cannot hold"):
        await desk.write(frame([(4, [exact, changed])]), "append")
    assert pg.rows("SELECT v::text FROM t ORDER BY id") == [(stored,), ("{}",), (None,)]


async def test_a_sequence_follows_its_direction_and_limits_and_a_view(desk, pg):
    desk.create("id bigint GENERATED BY DEFAULT AS IDENTITY (INCREMENT -10 MINVALUE -99999), v text")
    pg.rows("CREATE VIEW w (n, v) AS TABLE t")
    await desk.write([(5, "out"), (-25, "in"), (-100_000, "out")], "append")
    with pytest.raises(CheckFailedError):
        await desk.write([(-500, "x")], "append", checks=["SELECT false"])
    assert pg.rows("INSERT INTO t (v) VALUES ('app') RETURNING id") == [(-31,)]
    await desk.write("SELECT -41 AS n", "append", desk.table("w"))
    assert pg.rows("INSERT INTO t (v) VALUES ('app') RETURNING id") == [(-51,)]


async def test_a_role_that_may_not_advance_a_sequence_cannot_pass_it(as_role, pg, role):
    as_role.create("id bigint GENERATED BY DEFAULT AS IDENTITY, v text")
    pg.rows(f"INSERT INTO t (v) VALUES ('a'); GRANT ALL ON t TO {role}")
    await as_role.merge([(1, "b")])
    with pytest.raises(AirsqlError, match="GRANT USAGE, UPDATE ON SEQUENCE") as refusal:
        await as_role.merge([(2, "c")])
    pg.rows(str(refusal.value).partition("run: ")[2])
    await as_role.merge([(2, "c")])
    assert pg.rows("INSERT INTO t (v) VALUES ('app') RETURNING id") == [(3,)]


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize(("type_", "same"), [("ltree", "a.b"), ("citext", "A.B")])
async def test_keys_of_an_extension_type_off_the_search_path_match_as_in_an_index(
    desk, pg, type_, same, is_frame
):
    pg.rows(f"CREATE SCHEMA ext; CREATE EXTENSION {type_} SCHEMA ext")
    desk.create(f"id ext.{type_} UNIQUE, v text", [("a.b", "old"), (None, "old")])

    def source(*rows):
        return frame(rows) if is_frame else desk.select(rows, id=f"ext.{type_}", v="text")

    await desk.merge(source((same, "new")))
    await desk.merge(source((same, "newer"), (None, "new")), latest_by="id")
    assert desk.rows("id::text, v") == [("a.b", "newer"), (None, "new")]
    pg.rows(f"CREATE TABLE child (up ext.{type_} REFERENCES t (id) ON DELETE CASCADE)")
    pg.rows("INSERT INTO child VALUES ('a.b')")
    await desk.write(source((same, "last")), "truncate")
    assert (desk.rows("v"), len(pg.rows("TABLE child"))) == ([("last",)], 1)


async def test_a_table_that_has_used_up_its_column_numbers_says_what_to_do(desk):
    def source(run):
        return "SELECT " + ", ".join(f"1 AS c{run}_{n}" for n in range(600))

    await desk.write(source(0), "replace")
    await desk.write(source(1), "replace")
    with pytest.raises(AirsqlError, match=r"dropped columns.*DROP TABLE"):
        await desk.write(source(2), "replace")
    assert desk.columns()[0] == "c1_0"


@pytest.mark.parametrize("mode", ["append", "replace", "merge"])
@pytest.mark.parametrize(
    "source", ["WITH d AS (DELETE FROM inbox RETURNING *) SELECT * FROM d", "delete from inbox returning *"]
)
async def test_a_query_that_changes_rows_runs_once(desk, pg, mode, source):
    pg.rows("CREATE TABLE inbox (id int, v text)")
    options = {"conflict_columns": ["id"]} if mode == "merge" else {}
    for row in OLD:
        pg.rows("INSERT INTO inbox VALUES (%s, %s)", row)
        await desk.write(source, mode, dry_run=True, **options)
        with pytest.raises(CheckFailedError):
            await desk.write(source, mode, checks=["SELECT false"], **options)
        await desk.write(source, mode, **options)
    assert (desk.rows(), pg.rows("TABLE inbox")) == (OLD[mode == "replace" :], [])


@pytest.mark.parametrize("mode", ["append", "merge"])
async def test_a_query_that_adds_a_column_sees_its_target_without_it(desk, mode):
    desk.create("id bigint NOT NULL", [(1,)])
    options = {"conflict_columns": ["id"]} if mode == "merge" else {}
    await desk.write("SELECT *, 5 AS extra FROM t", mode, on_schema_change="add", **options)
    assert (1, 5) in desk.rows()


async def test_a_foreign_table_is_written_but_never_reshaped(desk, pg, other, postgres):
    other.create(rows=OLD)
    pg.rows(
        "CREATE EXTENSION postgres_fdw; CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS "
        f"(host '127.0.0.1', port '{postgres.port}', dbname '{other.db.database}');"
        f"CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (user '{postgres.user}', "
        f"password '{postgres.password}'); CREATE FOREIGN TABLE t (id bigint, v text) SERVER s"
    )
    with pytest.raises(AirsqlError, match="foreign table"):
        await desk.write("SELECT 3::bigint AS id", "replace")
    await desk.write([(3, "c")], "replace")
    assert other.rows() == [(3, "c")]
