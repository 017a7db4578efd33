"""A table's key, tags, policies, defaults and constraints outlast a replace, and cover staged rows."""

import json

import pandas as pd
import pytest

from airsql.backends.google.bigquery import reshaping
from airsql.errors import AirsqlError
from airsql.model.write import THIS
from tests.support.google.resources import call
from tests.support.google.roles import USUAL
from tests.transfers.routes import given, write
from tests.write.desk import Desk

ID, V, GONE = ({"name": n, "type": t} for n, t in [("id", "INTEGER"), ("v", "STRING"), ("gone", "STRING")])
KEY = {"kmsKeyName": "projects/p/locations/us/keyRings/r/cryptoKeys/k"}
TAGS = {"policyTags": {"names": ["projects/p/locations/us/taxonomies/1/policyTags/2"]}}
DEFAULT = {"defaultValueExpression": "'usual'"}
ROW = "SELECT 1 AS id, 'a' AS v"
CHECKS = [f"SELECT COUNT(*) > 0 FROM {THIS}"]


@pytest.fixture
def desk(bq):
    return Desk(bq)


@pytest.fixture
def staged(bq, google):
    """Each staging table's resource and row access policies, as they were just before it was dropped."""
    found = []

    def look():
        for name in (name for name in bq.tables() if name.startswith("airsql_stag")):
            url = f"{google.bigquery_url}{bq.table(name)['selfLink']}/rowAccessPolicies"
            found.append(bq.table(name) | call("GET", url).json())

    google.before("tables.delete", look)
    return found


def add_policy(desk):
    desk.db.rows(f"CREATE ROW ACCESS POLICY p ON {desk.t} GRANT TO ('allUsers') FILTER USING (TRUE)")


async def test_a_change_of_shape_keeps_the_key_and_descriptions(desk):
    usual = {"description": "kept"}
    desk.db.add_table("t", [ID, V | usual, GONE], encryptionConfiguration=KEY)
    await desk.write("SELECT 'one' AS id, 'a' AS v", "replace")
    table = desk.db.table("t")
    assert (desk.rows(), table["encryptionConfiguration"]) == ([("one", "a")], KEY)
    assert usual.items() <= table["schema"]["fields"][1].items()


@pytest.mark.parametrize(
    "kept",
    [{"mode": "REQUIRED"}, TAGS, {"maxLength": "5"}, {"collation": "und:ci"}, DEFAULT],
    ids=str,
)
async def test_what_cannot_be_put_back_is_kept_through_a_drop_and_refuses_a_new_type(desk, kept):
    desk.db.add_table("t", [ID, V | kept, GONE])
    await desk.write(f"{ROW}, 2 AS fresh", "replace")
    with pytest.raises(AirsqlError, match="without losing its"):
        await desk.write("SELECT 'one' AS id, 'b' AS v", "replace")
    assert (desk.columns(), desk.rows()) == (["id", "v", "fresh"], [(1, "a", 2)])
    assert kept.items() <= desk.db.table("t")["schema"]["fields"][1].items()


async def test_a_key_column_is_never_dropped(desk):
    desk.db.add_table("t", [ID, V, GONE], tableConstraints={"primaryKey": {"columns": ["gone"]}})
    with pytest.raises(AirsqlError, match="without losing its key constraints"):
        await desk.write(ROW, "replace")
    assert desk.columns() == ["id", "v", "gone"]


@pytest.mark.parametrize("mode", ["append", "truncate"])
async def test_loaded_rows_are_staged_under_the_key_and_tags_and_not_in_a_bucket(
    desk, google, bucket, staged, mode
):
    desk.db.add_table("t", [ID, V | TAGS], encryptionConfiguration=KEY)
    await write(given(v=["a"], id=[1]), desk.db, mode=mode, staging_uri=bucket.uri("tmp"))
    (table,) = staged
    tags = {field["name"]: field.get("policyTags") for field in table["schema"]["fields"]}
    assert (table["encryptionConfiguration"], tags) == (KEY, {"id": None, "v": TAGS["policyTags"]})
    assert (desk.rows(), google.calls("objects.insert")) == ([(1, "a")], [])


async def test_loaded_rows_are_hidden_from_others_if_the_table_has_row_access_policies(desk, staged):
    desk.create()
    add_policy(desk)
    await desk.write(pd.DataFrame({"id": [1], "v": ["a"]}), "append")
    assert (len(staged[0]["rowAccessPolicies"]), desk.rows()) == (1, [(1, "a")])


async def test_a_querys_rows_are_staged_and_checked_under_the_key(desk, google, staged):
    desk.db.add_table(
        "t", [ID, V], encryptionConfiguration={"kmsKeyName": f"{KEY['kmsKeyName']}/cryptoKeyVersions/3"}
    )
    await desk.write(ROW, "append", checks=CHECKS)
    check = next(job for job in google.jobs.values() if job.mentions("COUNT(*) > 0"))
    assert staged[0]["encryptionConfiguration"] == KEY
    assert check.configuration["query"]["destinationEncryptionConfiguration"] == KEY


@pytest.mark.parametrize("protection", ["tags", "policy"])
async def test_an_editor_stages_a_query_privately_and_is_told_what_a_load_takes(desk, google, protection):
    desk.db.add_table("t", [ID, V | (TAGS if protection == "tags" else {})])
    if protection == "policy":
        add_policy(desk)
    google.roles = USUAL
    await desk.write(ROW, "append", checks=CHECKS)
    assert "airsql_stag" not in json.dumps([job.configuration for job in google.jobs.values()])
    with pytest.raises(AirsqlError, match=r"setCategory or bigquery\.rowAccessPolicies\.create"):
        await desk.write(pd.DataFrame({"id": [2], "v": ["secret"]}), "append")
    assert (desk.rows(), google.calls("jobs.upload"), desk.db.tables()) == ([(1, "a")], [], ["t"])


async def test_a_replace_that_could_not_put_descriptions_back_is_refused(desk, monkeypatch):
    monkeypatch.setattr(reshaping, "_LONGEST_SQL", 1000)
    desk.db.add_table("t", [ID, V | {"description": "x" * 1000}, GONE])
    with pytest.raises(AirsqlError, match="descriptions"):
        await desk.write(ROW, "replace")
    assert (desk.columns(), desk.rows()) == (["id", "v", "gone"], [])
