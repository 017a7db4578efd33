"""A table's size does not change what others learn of its replacement."""

import pytest

# With its overhead, the table takes 20 MB.
ROWS = 10_000


@pytest.fixture
def large(pg):
    pg.rows("CREATE TABLE t (id bigint PRIMARY KEY, v text)")
    pg.rows(f"INSERT INTO t SELECT n, repeat('old', 600) FROM generate_series(1, {ROWS}) n")


async def test_a_rule_sees_every_deleted_row(desk, pg, large):
    pg.rows("CREATE TABLE audit (id bigint)")
    pg.rows("CREATE RULE gone AS ON DELETE TO t DO ALSO INSERT INTO audit VALUES (OLD.id)")
    await desk.write([(0, "new")], "replace")
    assert (desk.rows(), pg.rows("SELECT count(*) FROM audit")) == ([(0, "new")], [(ROWS,)])


async def test_a_publication_without_truncate_gets_every_delete(desk, pg, large):
    pg.rows("CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert, delete')")
    deleted = f"SELECT pg_stat_get_xact_tuples_deleted('t'::regclass) = {ROWS}"
    await desk.write([(0, "new")], "replace", checks=[deleted])
    assert pg.rows("SELECT pg_relation_filenode('t') = 't'::regclass") == [(True,)]
