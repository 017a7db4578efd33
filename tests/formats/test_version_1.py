"""What the first release stored, which every later one must open. Add to these samples; never change one."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from airsql import File, Table
from airsql.backends.registry import decode
from airsql.errors import AirsqlError, CheckFailedError
from airsql.model import codec
from airsql.operators import operation_keys
from airsql.triggers import JobTrigger
from tests.support.gates import Gates

ENVELOPES = Path(__file__).with_name("envelopes-1.jsonl").read_text().splitlines()
STATEMENT, APPEND, WAIT, _, FAILURE = ENVELOPES[:5]
STATE = {"version": 1, "nonce": "00112233445566778899aabbccddeeff"}
KEY = "0bb4d3df3647830bc4747110a4f8820f"
RECEIPTS = """
CREATE SCHEMA airsql_postgres;
CREATE TABLE airsql_postgres.airsql_receipts_postgres (
    operation text PRIMARY KEY, outcome text NOT NULL, dag_id text NOT NULL, task_id text NOT NULL,
    run_id text NOT NULL, written_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
INSERT INTO airsql_postgres.airsql_receipts_postgres
SELECT '0123456789abcdef0123456789abcdef_' || step,
    '{"version":1,"body":{"$":["outcome",{"results":[{"$":["result",{"columns":[],"rows":[],"row_count":7}]}],'
    '"facts":{"row_count":7}}]}}', 'shop', 'load', 'manual_1'
FROM unnest(ARRAY['execute_0', 'write']) AS step
"""


def holds(new, old):
    """Whether a JSON value has all that another has. Its objects may have more."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], item) for key, item in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


async def fire(envelope):
    [event] = [event async for event in JobTrigger(envelope=envelope).run()]
    return decode(event.payload).result()


@pytest.fixture
def shop(pg, add_connection):
    add_connection(pg.connection, "shop")
    return Gates(pg)


@pytest.mark.parametrize("text", ENVELOPES, ids=range(len(ENVELOPES)))
def test_an_envelope_opens_and_loses_nothing(text):
    assert holds(json.loads(codec.dumps(decode(text)))["body"], json.loads(text)["body"])


def test_every_kind_of_record_has_a_sample():
    assert set(re.findall(r'"\$":\["(\w+)"', "".join(ENVELOPES))) >= set(codec._DECODERS)


def test_a_last_state_and_the_places_of_statements_open():
    envelope = decode(next(text for text in ENVELOPES if '"starts":[{' in text))
    assert envelope.job.script.starts == [(3, 5)]
    assert envelope.checkpoint.last_state == "Running for 31 s as pid 4720."


async def test_deferred_tasks_carry_on(shop):
    assert JobTrigger(WAIT).serialize() == ("airsql.triggers.JobTrigger", {"envelope": WAIT})
    assert (await fire(STATEMENT)).results[0].rows == [("stored",)]
    assert (await fire(APPEND)).facts["row_count"] == 1
    assert shop.done() == ["stored", "stored"]
    with pytest.raises(CheckFailedError, match="The check failed"):
        decode(FAILURE).result()


async def test_receipts_still_stop_their_writes(pg, shop):
    pg.rows(RECEIPTS)
    assert [(await fire(text)).facts["row_count"] for text in (STATEMENT, APPEND)] == [7, 7]
    assert shop.done() == []


async def test_a_bigquery_write_still_looks_for_the_same_job(bq, google, add_connection):
    add_connection(bq.connection, "shop")
    bq.rows("CREATE TABLE done (task STRING)")
    await fire(STATEMENT.replace("done VALUES ('stored') RETURNING task", f"{bq.schema}.done VALUES ('a')"))
    assert list(google.jobs) == ["airsql_0123456789abcdef0123456789abcdef_execute_0"]


def key_after(monkeypatch, state=None, variables=None):
    variables = {name: json.dumps(value) for name, value in (variables or {}).items()}
    for name, value in variables.items():
        monkeypatch.setenv(f"AIRFLOW_VAR_{name.upper()}", value)
    monkeypatch.setattr(operation_keys, "_CLEAR_DISCARDS_STATE", True)
    monkeypatch.setattr(operation_keys.Variable, "set", lambda *_: None)
    context = {
        "ti": SimpleNamespace(
            dag_id="shop", task_id="load", run_id="manual_1", map_index=-1, try_number=2, max_tries=3
        ),
        "task": SimpleNamespace(retries=3, get_flat_relative_ids=lambda upstream: set()),
        "dag_run": SimpleNamespace(clear_number=0),
        "task_state_store": SimpleNamespace(get={"airsql_operation": state}.get, set=lambda *_: None),
    }
    earlier = operation_keys.ask_for_earlier(context)
    return operation_keys.operation_keys(context, decode(STATEMENT).job, earlier).key


def test_a_retry_under_a_later_release_gets_the_same_key(monkeypatch):
    assert key_after(monkeypatch, STATE) == key_after(monkeypatch, STATE | {"finished": [3, 3]}) == KEY
    assert (
        key_after(monkeypatch, variables={"airsql_operation_2abd017f870faff7d9ed7dbbc174a8df": STATE}) == KEY
    )
    assert key_after(monkeypatch, STATE | {"finished": [2, 3]}) != KEY
    with pytest.raises(AirsqlError, match="newer airsql"):
        key_after(monkeypatch, {"version": 99})


def test_tables_and_files_in_xcom_open():
    table = {"airsql_table": 1, "conn_id": "shop", "table_name": "t", "dataset": "d", "temporary": True}
    assert Table.from_xcom(table) == Table("shop", "t", dataset="d", temporary=True)
    file = {"airsql_file": 1, "path": "gs://lake/orders.csv", "conn_id": "gcs", "delimiter": ";"}
    assert File.from_xcom(file) == File("gs://lake/orders.csv", "gcs", delimiter=";")
    with pytest.raises(AirsqlError, match="format version"):
        Table.from_xcom(table | {"airsql_table": 99})
