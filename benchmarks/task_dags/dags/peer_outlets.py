"""The peer's Airflow DAG of statements that each emit an asset event, as airsql's writers do."""

from airflow.sdk import Asset, task

from benchmarks.task_dags.shapes import CONN_ID, INSERT, chained


def script(task_id: str) -> object:
    return task.sql(task_id=task_id, conn_id=CONN_ID, outlets=[Asset("table://done")])(lambda: INSERT)()


chained("peer_outlets", script)
