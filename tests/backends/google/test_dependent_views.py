"""A change of shape that would break a view is refused."""

import pytest

from airsql.errors import AirsqlError
from tests.support.google.resources import BigQueryDataset
from tests.support.google.roles import USUAL
from tests.write.desk import Desk

OLD = [(1, "a")]
DROPS_V, RETYPES_V = "SELECT 2 AS id", "SELECT 2 AS id, 3 AS v"


@pytest.fixture
def desk(bq, google):
    google.roles = USUAL
    desk = Desk(bq)
    desk.create(rows=OLD)
    return desk


@pytest.fixture
def other(desk, google):
    """Another dataset."""
    return Desk(BigQueryDataset(google, desk.db.conn_id))


@pytest.mark.parametrize(
    ("view", "source"),
    [
        ("SELECT v FROM {dataset}.t", DROPS_V),
        ("SELECT t.id FROM `{project}.{dataset}.t` WHERE t.v > '' -- the end", DROPS_V),
        ("WITH t AS (SELECT * FROM `{project}`.`{dataset}`.`t` x) SELECT UPPER(v) AS v FROM t", RETYPES_V),
        ("SELECT * FROM {dataset}.t AS x UNION ALL SELECT 1, 'b'", DROPS_V),
    ],
)
async def test_a_replace_that_would_break_a_view_changes_nothing(desk, other, view, source):
    other.db.rows(f"CREATE VIEW w AS {view.format(project=desk.db.project, dataset=desk.db.schema)}")
    for dry_run in (True, False):
        with pytest.raises(AirsqlError, match=rf"would break the view .*{other.db.schema}\.w\b"):
            await desk.write(f"{source}, 4 AS fresh, 5 AS more", "replace", dry_run=dry_run)
    assert (desk.rows(), desk.db.tables()) == (OLD, ["t"])


async def test_views_that_survive_are_not_in_the_way(desk, other):
    other.create(rows=OLD)
    views = [
        f"SELECT t.id FROM {desk.t}",
        f"SELECT * FROM {desk.t}",
        f"SELECT * FROM {desk.db.schema}.w1 UNION ALL SELECT * FROM {desk.t}",
        f"SELECT o.v FROM {desk.t} mine JOIN {other.t} o ON o.id = mine.id + 1",
        f"SELECT v, '{desk.t}' AS name FROM {other.t} /* {desk.t} */",
    ]
    for number, view in enumerate(views):
        desk.db.rows(f"CREATE VIEW w{number} AS {view}")
    await desk.write(DROPS_V, "replace")
    assert desk.rows(table=desk.table("w2")) == [(2,), (2,)]


@pytest.mark.parametrize("edited", ["t", "a"])
async def test_a_view_of_a_view_counts_and_so_does_the_edit_of_a_view(desk, other, edited):
    await desk.write(f"SELECT * FROM {desk.t}", "view", desk.table("a"))
    await desk.write(f"SELECT v FROM {desk.db.schema}.a", "view", other.table("b"))
    with pytest.raises(AirsqlError, match=rf"would break the view .*{other.db.schema}\.b\b"):
        await desk.write(DROPS_V, "replace" if edited == "t" else "view", desk.table(edited))
    assert desk.rows(table=other.table("b")) == [("a",)]


async def test_a_materialized_view_must_keep_its_columns(desk):
    await desk.write(f"SELECT * FROM {desk.t}", "materialized_view", desk.table("m"))
    with pytest.raises(AirsqlError, match=r"would break the materialized view .*\.m\b"):
        await desk.write(RETYPES_V, "replace")
    assert desk.rows() == OLD


async def test_a_view_that_cannot_be_tried_counts_if_it_names_the_column(desk, other, google):
    other.create()
    desk.db.rows(f"CREATE VIEW w AS SELECT x.`V` FROM {desk.t} AS x, {other.t} AS y")
    google.fail("jobs.insert", 403, "accessDenied", match=other.t, times=2)
    with pytest.raises(AirsqlError, match=r"may break the view .*\.w\b"):
        await desk.write(DROPS_V, "replace")
    await desk.write("SELECT 'b' AS v", "replace")
    assert desk.rows() == [("b",)]


async def test_what_the_account_may_not_see_is_passed_over(desk, other, google):
    for each in (desk, other):
        each.db.rows(f"CREATE VIEW w AS SELECT v FROM {desk.t}")
    google.fail("datasets.list", 403, "accessDenied")
    with pytest.raises(AirsqlError, match=rf"{desk.db.schema}\.w\b"):
        await desk.write(DROPS_V, "replace")
    google.fail("tables.list", 403, "accessDenied", match=other.db.schema)
    google.fail("tables.get", 403, "accessDenied", match="/tables/w")
    await desk.write(DROPS_V, "replace")
    assert desk.rows() == [(2,)]


async def test_a_write_that_keeps_its_columns_looks_for_no_view(desk, google):
    await desk.write("SELECT 2 AS id, 'b' AS v, 3 AS fresh", "replace")
    for _ in range(2):
        await desk.write(f"SELECT id FROM {desk.t}", "view", desk.table("w"))
    assert (google.calls("datasets.list"), google.calls("tables.list")) == ([], [])


async def test_a_dataset_that_nobody_can_list_is_passed_over(desk, other, google):
    google.fail("tables.list", 400, "invalid", match=other.db.schema)
    await desk.write(DROPS_V, "replace")
    assert desk.rows() == [(2,)]
