"""What Airflow stores and shows of a task's arguments."""

import json

import pandas as pd
from airflow.sdk import task

import airsql
from airsql import File, Table, sql
from airsql.operators import (
    DataFrameLoadOperator,
    SQLAppendOperator,
    SQLDataFrameOperator,
    SQLExecuteQueryOperator,
)

FRAME = "<DataFrame of 1 x 1>"


def people():
    return pd.DataFrame({"name": ["Annika"]})


def test_a_dataframes_rows_are_never_stored_or_logged(pg, dag, run_dag, tmp_path):
    frame, table = task(people)(), Table(pg.conn_id, "people")

    @sql.load_dataframe(output_table=table, extra=frame)
    def joined(first, more, extra=None):
        return pd.concat([first, *more]).head(1)

    joined(frame, more=[frame, people()])
    joined.override(task_id="each").partial(more=[people()]).expand(first=[people()])
    DataFrameLoadOperator(task_id="given", dataframe=people(), output_table=table)
    SQLDataFrameOperator(task_id="query", sql="SELECT count(*) FROM {{ a }}", variables={"a": frame})
    sql.export_file(frame, File(tmp_path / "people.csv"))
    run = run_dag(dag).check()

    assert pg.rows("TABLE people") == [("Annika",)] * 3
    assert run.rendered["joined"]["op_kwargs"] == {"more": [FRAME, FRAME]}
    assert run.rendered["joined"]["dataframe"] == run.rendered["export_file"]["input_data"] == FRAME
    assert "Annika" not in json.dumps([run.rendered, {**run.logs, "people": None}])


def test_the_final_sql_is_stored_with_its_secrets_masked(pg, dag, run_dag, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_FEED_TOKEN", "hush'hush\\7731")
    token = "{{ var.value.feed_token | literal }}"

    @sql.replace(
        output_table=Table(pg.conn_id, "t"),
        replace_where="id = {{ id }}",
        checks=["SELECT token = " + token + " FROM {{ this }}"],
    )
    def write(id):
        return "SELECT {{ id }} AS id, " + token + " AS token"

    write(7)
    sql.check(conn_id=pg.conn_id, task_id="fails")(lambda: f"SELECT {token} = ''")()
    run = run_dag(dag)

    assert pg.rows("TABLE t") == [(7, "hush'hush\\7731")]
    assert run.rendered["write"]["sql"] == "SELECT 7 AS id, E'***' AS token"
    assert run.rendered["write"]["replace_where"] == "id = 7"
    assert run.rendered["write"]["checks"] == ["SELECT token = E'***' FROM {{ this }}"]
    assert (run.states["fails"], run.rendered["fails"]["sql"]) == ("failed", "SELECT E'***' = ''")


def test_a_deferral_leaves_a_loads_arguments_as_they_were(db, dag, run_dag):
    frame, region = task(people)(), task(task_id="region")(lambda: "emea")()
    table = Table(db.conn_id, f"{db.schema}.people")

    @sql.load_dataframe(output_table=table, map_index_template="{{ task.op_kwargs['region'].upper() }}")
    def load(rows, region, n=0):
        return rows

    load(frame, region=region) >> load.override(task_id="each").partial(rows=frame, region=region).expand(
        n=[1]
    )
    run = run_dag(dag).check()

    assert db.rows(f"SELECT name FROM {db.schema}.people") == [("Annika",)] * 2
    assert run.rendered["load"]["op_args"] == [FRAME]
    assert run.rendered["load"]["op_kwargs"] == {"region": "emea"}


def test_fields_are_stored_before_the_work_only_if_it_may_stay_on_the_worker(pg, dag, run_dag, monkeypatch):
    from airflow.models.renderedtifields import RenderedTaskInstanceFields

    monkeypatch.setenv("AIRFLOW__AIRSQL__INLINE_SECONDS", "60")
    monkeypatch.setenv("AIRFLOW_VAR_FEED_TOKEN", "hush'hush\\7731")
    early, listed = {}, {}

    def before(context):
        listed[context["ti"].task_id] = list(context["task"].template_fields)

    def after(context, _):
        fields = RenderedTaskInstanceFields.get_templated_fields(stored_instance(context["ti"]))
        early[context["ti"].task_id] = fields and fields["sql"]

    given = {
        "conn_id": pg.conn_id,
        "deferrable": True,
        "sql": "SELECT {{ 1 + 1 }} AS n",
        "pre_execute": before,
        "post_execute": after,
    }
    SQLExecuteQueryOperator(task_id="short", **given)
    SQLExecuteQueryOperator(task_id="own_fields", **given).template_fields = ("sql",)
    SQLAppendOperator(task_id="append", output_table=Table(pg.conn_id, "t"), **given)
    SQLExecuteQueryOperator(task_id="stays", **given | {"deferrable": False})
    SQLDataFrameOperator(task_id="moves_rows", **given)
    SQLExecuteQueryOperator(
        task_id="secret", **given | {"sql": "SELECT length('{{ var.value.feed_token }}')"}
    )
    run = run_dag(dag).check()

    assert "***" in (masked := early.pop("secret"))
    assert "hush" not in masked
    final = "SELECT 2 AS n"
    assert early == {"short": None, "own_fields": None, "append": None, "stays": final, "moves_rows": final}
    assert {run.rendered[name]["sql"] for name in early} == {final}
    assert listed == {each.task_id: list(each.template_fields) for each in dag.tasks}


def stored_instance(ti):
    from airflow.models import TaskInstance

    return TaskInstance.get_task_instance(ti.dag_id, ti.run_id, ti.task_id, -1)


def test_a_subclass_finds_its_fields_after_they_are_rendered(pg, dag, run_dag):
    class Shouting(SQLExecuteQueryOperator):
        def render_template_fields(self, context, jinja_env=None):
            super().render_template_fields(context, jinja_env)
            for name in self.template_fields:
                if name == "sql":
                    self.sql = self.sql.upper()

    Shouting(task_id="shout", conn_id=pg.conn_id, sql="SELECT 'hello'")
    assert run_dag(dag).xcom("shout") == [("HELLO",)]


def test_a_step_that_runs_with_no_scheduler_finds_its_fields(pg, dag):
    listed = []
    operator = SQLExecuteQueryOperator(
        task_id="step",
        conn_id=pg.conn_id,
        sql="SELECT 1",
        pre_execute=lambda context: listed.extend(name for name in context["task"].template_fields),
    )
    airsql.run(dag, "step")
    assert listed == list(operator.template_fields)


def test_fields_are_stored_for_a_subclass_that_wants_no_second_copy(pg, dag, run_dag):
    class Once(SQLExecuteQueryOperator):
        overwrite_rtif_after_execution = False

    Once(task_id="once", conn_id=pg.conn_id, sql="SELECT 1", deferrable=True)
    assert run_dag(dag).check().rendered["once"]["sql"] == "SELECT 1"


def test_fields_are_stored_for_a_try_that_is_retried(pg, dag, run_dag, monkeypatch):
    from airflow.models.renderedtifields import RenderedTaskInstanceFields

    monkeypatch.setenv("AIRFLOW__AIRSQL__INLINE_SECONDS", "60")
    stored = []

    def look(context):
        stored.append(RenderedTaskInstanceFields.get_templated_fields(stored_instance(context["ti"])))

    retried = {"retries": 1, "retry_delay": 0, "on_retry_callback": look, "deferrable": True}
    SQLExecuteQueryOperator(task_id="fails", conn_id=pg.conn_id, sql="SELECT 1 / 0", **retried)
    run_dag(dag)
    assert [fields and fields["sql"] for fields in stored] == ["SELECT 1 / 0"]
