"""The transfers that BigQuery carries out itself, under the arguments of Google's provider."""

import datetime as dt
import json

import pytest
from airflow.sdk import chain

from airsql import File, Table
from airsql.errors import AirsqlError
from airsql.operators.bigquery import BigQueryInsertJobOperator
from airsql.transfers import BigQueryToBigQueryOperator, BigQueryToGCSOperator, GCSToBigQueryOperator
from tests.support.google.discovery import violations
from tests.transfers.retrying import failing_once

SCHEMA = [{"name": "id", "type": "INTEGER"}, {"name": "name", "type": "STRING"}]
ROWS = [(1, "a"), (2, "b")]
only_deferred = pytest.mark.parametrize("deferrable", [True])


@pytest.fixture
def load(bq, bucket, google):
    bucket.put("in/rows.csv", "id;name\n1;a\n2;b\n")
    bucket.put("schema.json", json.dumps(SCHEMA))
    yield {
        "gcp_conn_id": bq.conn_id,
        "bucket": bucket.name,
        "source_objects": "in/*.csv",
        "schema_object": "schema.json",
        "field_delimiter": ";",
        "skip_leading_rows": 1,
        "destination_project_dataset_table": f"{bq.schema}.t",
    }
    assert [fault for request in google.calls("jobs.insert") for fault in violations(request)] == []


def emitted(dag):
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session
    from sqlalchemy import select

    with create_session() as session:
        events = session.scalars(select(AssetEvent).where(AssetEvent.source_dag_id == dag.dag_id))
        return {event.source_task_id: event.asset.name for event in events}


@pytest.mark.parametrize("deferrable", [True, False])
def test_rows_are_loaded_copied_and_exported(dag, run_dag, bq, bucket, load):
    uris, google = [bucket.uri("out.csv")], {"gcp_conn_id": bq.conn_id}
    copied = Table(bq.conn_id, f"{bq.schema}.copy").asset
    chain(
        GCSToBigQueryOperator(task_id="load", max_id_key="id", **load),
        BigQueryToBigQueryOperator(
            task_id="copy",
            source_project_dataset_tables=f"{bq.project}:{bq.schema}.t",
            destination_project_dataset_table=f"{bq.schema}.{{{{ task.task_id }}}}",
            **google,
        ),
        BigQueryToGCSOperator(
            task_id="export",
            source_project_dataset_table=f"{bq.schema}.copy",
            destination_cloud_storage_uris=uris,
            field_delimiter="|",
            **google,
        ),
        # Airflow records events only for assets that a DAG names, which the copy's template does not.
        GCSToBigQueryOperator(task_id="again", outlets=[copied], **load),
    )
    result = run_dag(dag)

    assert [result.xcom(task) for task in ("load", "copy", "export")] == ["2", None, uris]
    assert bq.rows("SELECT * FROM copy ORDER BY id") == ROWS
    assert sorted(bucket.get("out.csv").decode().split()) == ["1|a", "2|b", "id|name"]
    assert result.states["again"] == "failed"
    assert bq.rows("SELECT * FROM t ORDER BY id") == ROWS
    assert emitted(dag) == {
        "load": Table(bq.conn_id, f"{bq.schema}.t").asset.name,
        "copy": copied.name,
        "export": File(uris[0]).asset.name,
    }


def test_a_partition_has_its_tables_asset():
    task = BigQueryToBigQueryOperator(
        task_id="copy", source_project_dataset_tables="d.s", destination_project_dataset_table="d.t$20240131"
    )
    assert task.outlets == [Table("google_cloud_default", "d.t").asset]


@only_deferred
def test_an_export_that_is_run_again_exports_again(dag, run_dag, bq, bucket):
    day = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
    BigQueryToGCSOperator(
        task_id="export",
        gcp_conn_id=bq.conn_id,
        source_project_dataset_table=f"{bq.schema}.t",
        destination_cloud_storage_uris=bucket.uri("out.csv"),
    )
    for n in "12":
        bq.rows(f"CREATE OR REPLACE TABLE t AS SELECT {n} AS n")
        run_dag(dag, logical_date=day, run_after=day).check()
        assert bucket.get("out.csv").decode().split() == ["n", n]


@only_deferred
def test_an_export_removes_the_last_shards_of_a_larger_one(dag, run_dag, bq, bucket, google):
    """The emulator always makes one shard."""
    bq.rows("CREATE TABLE t AS SELECT 1 AS n")
    google.fail("objects.list", status=403, reason="forbidden", match="denied")
    for name in ("removed", "kept", "denied"):
        for number in (0, 1, 2, 202401311200):
            bucket.put(f"{name}/{number:012}.csv", "old")
        BigQueryToGCSOperator(
            task_id=name,
            gcp_conn_id=bq.conn_id,
            source_project_dataset_table=f"{bq.schema}.t",
            destination_cloud_storage_uris=bucket.uri(f"{name}/*.csv"),
            **({"remove_old_shards": False} if name == "kept" else {}),
        )
    result = run_dag(dag)

    assert bucket.names("removed") == ["removed/000000000000.csv", "removed/202401311200.csv"]
    assert bucket.get("removed/000000000000.csv").split() == [b"n", b"1"]
    assert (len(bucket.names("kept")), list(result.errors)) == (4, ["denied"])
    assert "remove_old_shards=False" in str(result.errors["denied"])


@only_deferred
def test_a_retried_export_leaves_the_shards_of_a_later_one(dag, run_dag, bq, bucket):
    bq.rows("CREATE TABLE t AS SELECT 1 AS n")
    later = [f"out/{number:012}.csv" for number in range(3)]
    failures = failing_once(
        BigQueryToGCSOperator,
        gcp_conn_id=bq.conn_id,
        source_project_dataset_table=f"{bq.schema}.t",
        destination_cloud_storage_uris=bucket.uri("out/*.csv"),
        on_retry_callback=lambda _: [bucket.put(name, "later") for name in later],
    )
    run_dag(dag).check()
    assert (len(failures), bucket.names("out")) == (1, later)


@only_deferred
@pytest.mark.parametrize("option", [{"write_disposition": "WRITE_APPEND"}, {"force_delete": True}])
def test_a_retry_neither_loads_nor_drops_again(dag, run_dag, bq, load, option):
    shape = "'old' AS other" if "force_delete" in option else "0 AS id, 'old' AS name"
    bq.rows(f"CREATE TABLE t AS SELECT {shape}")
    failures = failing_once(GCSToBigQueryOperator, **load, **option)
    run_dag(dag).check()

    assert len(failures) == 1
    assert bq.rows("SELECT * FROM t ORDER BY id") == [(0, "old")] * ("force_delete" not in option) + ROWS


@only_deferred
def test_an_external_table_and_the_settings_of_a_load(dag, run_dag, bq, bucket, google, load):
    GCSToBigQueryOperator(
        task_id="outside", external_table=True, description="Raw", labels={"a": "b"}, **load
    )
    load |= {"destination_project_dataset_table": f"{bq.schema}.u", "cluster_fields": ["id"]}
    GCSToBigQueryOperator(
        task_id="load", src_fmt_configs={"nullMarker": "b"}, extra_config={"maxBadRecords": 3}, **load
    )
    GCSToBigQueryOperator(task_id="typo", src_fmt_configs={"nullMark": "b"}, **load)
    result = run_dag(dag)

    table = bq.table("t")
    external = table["externalDataConfiguration"]
    assert (table["description"], table["labels"]) == ("Raw", {"a": "b"})
    assert (external["sourceUris"], external["csvOptions"]["fieldDelimiter"]) == (
        [bucket.uri("in/*.csv")],
        ";",
    )
    assert bq.rows("SELECT * FROM u ORDER BY id") == [(1, "a"), (2, None)]
    [sent] = [request.json["configuration"]["load"] for request in google.calls("jobs.insert")]
    assert (sent["clustering"], sent["maxBadRecords"]) == ({"fields": ["id"]}, 3)
    with pytest.raises(AirsqlError, match="src_fmt_configs has no setting 'nullMark'"):
        result.xcom("typo")


@only_deferred
def test_of_a_list_of_queries_the_first_runs_and_no_write_is_lost(dag, run_dag, bq):
    bq.rows("CREATE TABLE t (id INT64)")
    insert = f"INSERT {bq.schema}.t VALUES ({{{{ 1 }}}})"
    for name, queries in {"reads": [insert, "SELECT 2"], "writes": [insert, insert]}.items():
        configuration = {"query": {"query": queries}}
        BigQueryInsertJobOperator(task_id=name, gcp_conn_id=bq.conn_id, configuration=configuration)
    result = run_dag(dag)

    assert bq.rows("SELECT * FROM t") == [(1,)]
    assert "Only the first of the 2 queries runs" in result.logs["reads"]
    with pytest.raises(AirsqlError, match="a later one may write"):
        result.xcom("writes")
