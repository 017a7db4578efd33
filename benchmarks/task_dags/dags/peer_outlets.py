"""The peer's Airflow DAG of statements that each emit an asset event and return a value, as writers do."""

from airflow.sdk import Asset, task

from benchmarks.task_dags.shapes import CONN_ID, INSERT, chained


def script(task_id: str) -> object:
    decorate = task.sql(task_id=task_id, conn_id=CONN_ID, outlets=[Asset("table://done")])
    return decorate(lambda: f"{INSERT} RETURNING n")()


chained("peer_outlets", script)
