"""The DAGs of :mod:`benchmarks.restarts`. Each write has a table, and a sequence that counts its starts."""

from airflow.sdk import DAG

from airsql import Table, operators
from benchmarks.restarts_look_up import LookUpOperator

KEY = {"conflict_columns": ["id"]}
WRITERS = {
    "append": (operators.SQLAppendOperator, {}),
    "replace": (operators.SQLReplaceOperator, {"checks": ["SELECT count(*) = 1 FROM {{ this }}"]}),
    "truncate": (operators.SQLTruncateOperator, {}),
    "slice": (operators.SQLTruncateOperator, {"replace_where": "id = 1"}),
    "merge": (operators.SQLMergeOperator, KEY),
    "snapshot": (operators.SQLSnapshotOperator, KEY),
}

with DAG("restarts"):
    for conn_id in ("direct", "pooled"):
        for kind in ("script", *WRITERS):
            name = f"{conn_id}_{kind}"
            sql = f"SELECT 1 AS id, n FROM slowly('{name}_starts', {{{{ dag_run.conf.seconds }}}}) n"
            if kind == "script":
                operators.SQLExecuteQueryOperator(
                    task_id=name, conn_id=conn_id, sql=f"INSERT INTO {name} {sql}"
                )
            else:
                operator, options = WRITERS[kind]
                operator(task_id=name, sql=sql, output_table=Table(conn_id, name), **options)

with DAG("bare_look_up"):
    LookUpOperator(task_id="look_up")
