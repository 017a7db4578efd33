import subprocess
import sys

import attrs
import pytest
from airflow.sdk import Asset

from airsql import File, Table

PARSE = """
from airflow.sdk import DAG
from airflow.sdk.providers_manager_runtime import ProvidersManagerTaskRuntime
from airsql import Table, sql

del ProvidersManagerTaskRuntime.asset_uri_handlers
with DAG("dag") as dag:
    sql.append(task_id="write", output_table=Table("shop", "orders"))(lambda: "SELECT 1")()
assert dag.tasks[0].outlets == [Table("shop", "orders").asset]
"""


@pytest.mark.parametrize(
    "place",
    [
        Table("shop", "public.orders"),
        Table("User:pass@Host", '"a/b/"."c?z=1&a=2#d"/'),
        Table("[caf\u00e9]", " \u8868\t;x ", dataset=".."),
        File("gs://lake/folder/"),
    ],
)
def test_an_asset_is_the_one_that_airflow_would_make(place):
    assert attrs.asdict(place.asset) == attrs.asdict(Asset(place.uri))
    assert hash(place.asset) == hash(Asset(place.uri))


def test_a_name_that_is_too_long_for_an_asset_is_refused():
    with pytest.raises(ValueError, match="cannot exceed"):
        _ = Table("shop", "x" * 1500).asset


def test_a_writer_is_parsed_without_a_search_of_the_providers():
    subprocess.run([sys.executable, "-c", PARSE], check=True)
