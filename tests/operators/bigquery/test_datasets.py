import pytest
from airflow.sdk import chain, task

from airsql.backends.google.bigquery import catalog
from airsql.errors import AirsqlError
from airsql.operators.bigquery import (
    BigQueryCreateEmptyDatasetOperator,
    BigQueryDeleteDatasetOperator,
    BigQueryGetDatasetOperator,
    BigQueryGetDatasetTablesOperator,
    BigQueryUpdateDatasetOperator,
)
from tests.support.databases import unique

ANA = {"role": "READER", "userByEmail": "a@example.com"}
TEAM = {"role": "WRITER", "groupByEmail": "team@example.com"}
BOSS = {"role": "roles/bigquery.dataOwner", "userByEmail": "boss@example.com"}


def update(task_id, resource, **arguments):
    return BigQueryUpdateDatasetOperator(task_id=task_id, dataset_resource=resource, **arguments)


def test_a_dataset_that_exists_is_never_changed(dag, run_dag, bq):
    for rule in ("log", "ignore", "skip", "fail"):
        BigQueryCreateEmptyDatasetOperator(
            task_id=rule, if_exists=rule, dataset_reference={"description": "x"}
        )
    run = run_dag(dag)
    assert run.states == {"log": "success", "ignore": "success", "skip": "skipped", "fail": "failed"}
    assert f"dataset {bq.project}.{bq.schema} on {bq.conn_id!r} exists already" in str(run.errors["fail"])
    assert ("exists already" in run.logs["log"], "exists already" in run.logs["ignore"]) == (True, False)
    assert "description" not in bq.dataset()


def test_a_lost_reply_is_not_taken_for_a_dataset_that_existed(dag, run_dag, google):
    google.fail("datasets.insert", how="drop")
    name = unique("new")
    reference = {"datasetReference": {"datasetId": name}, "location": "EU"}
    create = BigQueryCreateEmptyDatasetOperator(
        task_id="create", dataset_reference=reference, location="US", if_exists="fail"
    )
    create >> BigQueryGetDatasetOperator(task_id="get", dataset_id=name)
    assert run_dag(dag).check().xcom("get")["location"] == "EU"
    assert [call.status for call in google.calls("datasets.insert")] == [None, 409]


def test_an_account_that_may_create_but_not_look(dag, run_dag, google):
    google.fail("datasets.get", 403, "accessDenied", times=2)
    BigQueryCreateEmptyDatasetOperator(task_id="new", dataset_id=unique("new"), if_exists="fail")
    BigQueryCreateEmptyDatasetOperator(task_id="old", if_exists="skip")
    assert run_dag(dag).states == {"new": "success", "old": "skipped"}


def test_an_update_keeps_the_access_entries_that_it_does_not_mention(dag, run_dag, bq, google):
    before = bq.dataset()["access"]
    again = {"role": "roles/bigquery.dataViewer", "userByEmail": "A@example.com"}
    chain(
        update("grant", {"access": [ANA, TEAM]}),
        update("describe", {"description": "Sales", "friendlyName": "Not sent"}, fields=["description"]),
        update("again", {"access": [again], "labels": {"a": "b"}}),
        update("none", {"access": []}, replace_access=False),
        update("revoke", {}, revoke_access=[{"groupByEmail": "team@example.com"}]),
        update("clear", {}, fields=["description"]),
    )
    run = run_dag(dag).check()
    for name in ("grant", "describe", "again", "none"):
        assert run.xcom(name)["access"] == [*before, ANA, TEAM]
    assert (run.xcom("revoke")["access"], run.xcom("revoke")["description"]) == ([*before, ANA], "Sales")
    assert not run.xcom("clear").keys() & {"description", "friendlyName"}
    modes = [call.query["updateMode"].removeprefix("UPDATE_") for call in google.calls("datasets.patch")]
    assert modes == ["ACL", "METADATA", "FULL", "ACL", "ACL", "METADATA"]


@pytest.mark.parametrize("listed", [[BOSS, ANA], [BOSS | {"role": "roles/bigquery.admin"}], []])
def test_a_list_that_could_be_meant_to_revoke_is_refused(dag, run_dag, bq, listed):
    before = bq.patch({"access": [BOSS, TEAM]})["access"]
    update("migrated", {"access": listed, "description": "Sales"})
    error = str(run_dag(dag).errors["migrated"])
    assert all(part in error for part in ("team@example.com", "replace_access=True", "replace_access=False"))
    assert (bq.dataset()["access"], bq.dataset().get("description")) == (before, None)


def test_access_is_replaced_or_added_to_as_the_task_says(dag, run_dag, bq):
    bq.patch({"access": [BOSS, TEAM]})
    chain(
        update("add", {"access": [BOSS, ANA]}, replace_access=False),
        update("whole", {"access": [ANA, TEAM, BOSS | {"role": "OWNER"}]}),
        update("no_list", {"description": "Sales"}, replace_access=True),
        update("revoke", {"access": [BOSS]}, revoke_access=[ANA]),
        update("replace", {"access": [BOSS, ANA]}, replace_access=True),
    )
    run = run_dag(dag).check()
    for name in ("add", "whole", "no_list"):
        assert run.xcom(name)["access"] == [BOSS, TEAM, ANA]
    assert run.xcom("revoke")["access"] == [BOSS, TEAM]
    assert bq.dataset()["access"] == [BOSS, ANA]


def test_the_change_of_another_writer_is_not_taken_for_a_revocation(dag, run_dag, bq, google):
    etag = bq.patch({"access": [BOSS, TEAM]})["etag"]
    google.before("datasets.patch", lambda: bq.patch({"description": "theirs"}))
    update("revoke", {"etag": etag}, revoke_access=[TEAM])
    assert "has changed since the etag" in str(run_dag(dag).errors["revoke"])


def test_an_update_keeps_a_grant_that_is_made_meanwhile(dag, run_dag, bq, google):
    before = bq.patch({"description": "x"})["access"]
    google.before("datasets.patch", lambda: bq.patch({"access": [*before, TEAM]}))
    update("grant", {"access": [ANA]})
    assert run_dag(dag).xcom("grant")["access"] == [*before, TEAM, ANA]
    assert [call.status for call in google.calls("datasets.patch")] == [412, 200]


def test_a_resource_with_an_etag_changes_that_version_only(dag, run_dag, bq, google):
    bq.patch({"description": "first"})
    google.fail("datasets.patch", how="drop")
    changed = task(lambda found: found | {"description": "second"}, task_id="change")(
        BigQueryGetDatasetOperator(task_id="get").output
    )
    update("fresh", changed, fields=["description"]) >> update("stale", changed, fields=["friendly_name"])
    run = run_dag(dag)
    assert run.xcom("fresh")["description"] == "second"
    assert "has changed since the etag" in str(run.errors["stale"])


def test_max_results_stops_the_listing_and_tables_stop_a_delete(dag, run_dag, bq, google, monkeypatch):
    monkeypatch.setattr(catalog, "PAGE_SIZE", 2)
    bq.rows("; ".join(f"CREATE TABLE {name} (n INT64)" for name in "abcde"))
    BigQueryDeleteDatasetOperator(task_id="delete")
    BigQueryGetDatasetTablesOperator(task_id="three", max_results="{{ 1 + 2 }}")
    BigQueryGetDatasetTablesOperator(task_id="no_number", max_results="all")
    BigQueryDeleteDatasetOperator(task_id="no_name", dataset_id="{{ '' }}", delete_contents=True)
    run = run_dag(dag)
    assert [table["tableId"] for table in run.xcom("three")] == ["a", "b", "c"]
    assert len(google.calls("tables.list")) == 2
    assert "resourceInUse" in str(run.errors["delete"])
    assert "max_results must be" in str(run.errors["no_number"])
    assert "needs a dataset_id" in str(run.errors["no_name"])


def test_an_unknown_rule_is_refused_at_parse_time():
    with pytest.raises(AirsqlError, match="if_exists must be one of"):
        BigQueryCreateEmptyDatasetOperator(task_id="t", if_exists="replace")
    with pytest.raises(AirsqlError, match="replace_access must be True or False"):
        update("t", {}, replace_access="false")
