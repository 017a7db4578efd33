import datetime as dt

import anyio
import pytest
from airflow.sdk import task

from airsql import File, Table, sql
from airsql.operators import SQLExecuteQueryOperator


def test_arguments_variables_and_context_reach_function_and_template(db, dag, run_dag):
    @task
    def upstream():
        return "D'Arcy; -- {{ 6*7 }}"

    @sql.ddl(conn_id=db.conn_id, region="us-west", retries=3)
    def select(name, day="{{ ds }}", limit=5, ds=None):
        return f"SELECT '{{{{ name }}}}', '{{{{ region }}}}', '{{{{ day }}}}', {{{{ limit }}}}, '{ds}'"

    first = select(upstream(), day="{{ ds }}")
    select.override(task_id="other", region="eu")(name="b", day="c", limit=1)
    select("again", "d")
    run = run_dag(dag, logical_date=dt.datetime(2024, 1, 31, tzinfo=dt.UTC)).check()
    assert run.xcom("select") == [("D'Arcy; -- {{ 6*7 }}", "us-west", "2024-01-31", 5, "2024-01-31")]
    assert run.xcom("other") == [("b", "eu", "c", 1, "2024-01-31")]
    assert run.xcom("select__1")[0][0] == "again"
    assert run.rendered["other"]["sql"] == "SELECT 'b', 'eu', 'c', 1, '2024-01-31'"
    assert isinstance(first.operator, SQLExecuteQueryOperator)
    assert first.operator.retries == 3


def test_mapping_over_another_tasks_output(db, dag, run_dag):
    @sql.ddl(conn_id=db.conn_id, suffix=task(lambda: "!", task_id="suffix")())
    def greet(greeting, name):
        return "SELECT '{{ greeting }} {{ name }}{{ suffix }}'"

    greet.partial(greeting="hi").expand(name=task(lambda: ["{{ a }}", "b.sql"], task_id="names")())
    run = run_dag(dag).check()
    assert [run.xcom(f"greet[{index}]") for index in (0, 1)] == [[("hi {{ a }}!",)], [("hi b.sql!",)]]


@pytest.mark.parametrize("deferrable", [True])
def test_a_function_may_be_async_or_take_any_number_of_arguments(pg, dag, run_dag):
    @sql.ddl(conn_id=pg.conn_id)
    async def select(first, *others, **context):
        await anyio.sleep(0.01)
        return f"SELECT {{{{ first }}}} IN {{{{ others | literal }}}}, {len(others)}, {'others' in context}"

    select(2, 1, 2)
    assert run_dag(dag).xcom("select") == [(True, 2, False)]


@pytest.mark.parametrize("deferrable", [True])
def test_the_outputs_of_a_mapped_task_are_a_list(pg, dag, run_dag):
    @sql.query(source_conn=pg.conn_id)
    def part(n):
        return "SELECT {{ n }} AS n"

    @sql.ddl
    def total(parts, wanted):
        assert [type(each) for each in parts] == [Table, Table]
        return "SELECT n FROM {{ parts[1] }} WHERE n IN {{ wanted | literal }}"

    total(part.expand(n=[1, 2]), task(lambda n: n, task_id="wanted").expand(n=[2]))
    assert run_dag(dag).xcom("total") == [(2,)]


def test_a_bare_decorator_takes_its_connection_from_a_table(db, dag, run_dag):
    db.rows(f"CREATE TABLE {db.schema}.eu_orders AS SELECT 1 AS n")

    @sql.check
    def has_rows(orders, region):
        assert orders.table_name == f"{db.schema}.eu_orders"
        return "SELECT count(*) = 1 FROM {{ orders }}"

    has_rows(Table(db.conn_id, db.schema + ".{{ region }}_orders"), "eu")
    name = task(lambda: f"{db.schema}.eu_orders", task_id="name")()
    has_rows.override(task_id="late")(Table(db.conn_id, name), "eu")
    assert dag.get_task("late").upstream_task_ids == {"name"}
    run_dag(dag).check()


def test_a_table_is_never_read_from_another_connection(pg, dag, run_dag):
    sql.check(conn_id=pg.conn_id, task_id="wrong")(lambda t: "SELECT 1 FROM {{ t }}")(
        Table("other", "pg_class")
    )
    assert "is on 'other'" in str(run_dag(dag).errors["wrong"])


def test_sql_file(db, dag, run_dag, tmp_path):
    (tmp_path / "report.txt").write_text("SELECT {{ n }}")

    @sql.ddl(conn_id=db.conn_id, sql_file="report.txt")
    def report(n):
        pass

    report(3)
    assert run_dag(dag).xcom("report") == [(3,)]


@pytest.mark.parametrize("deferrable", [True])
def test_an_unused_keyword_fails_the_task_before_it_writes(pg, dag, run_dag, tmp_path):
    pg.rows("CREATE TABLE t AS SELECT 1 AS n")
    table, path = Table(pg.conn_id, "t"), tmp_path / "rows.csv"
    path.write_text("n\n2\n")
    options = {
        "mode": "append",
        "append": True,
        "unique_key": "n",
        "where": "n = 2",
        "target_table": table,
        "postgres_conn_id": "crm",
        "partition_by": "n",
        "retires": 3,
        "writeMode": "append",
        "full_refresh": False,
        "delete_missing": True,
        "pre_hook": "VACUUM",
        "strip_nul": True,
        "region": "eu",
        "dryrun": True,
        "autocommit": True,
    }

    @sql.query(output_table=table)
    def write(n=2, **context):
        return "SELECT {{ n }} AS n where true"

    for name, value in options.items():
        write.override(task_id=name, **{name: value})()
    sql.query(write.function, task_id="each", output_table=table, mode="append").expand(n=[2])
    sql.load_file(File(path), table, mode="replace")
    sql.ddl(lambda: "DELETE FROM t", task_id="script", conn_id=pg.conn_id, dry_run=True)()
    sql.ddl(lambda: "DELETE FROM t", task_id="placed", conn_id=pg.conn_id, output_table=table)()
    run = run_dag(dag)

    assert pg.rows("TABLE t") == [(1,)]
    assert set(run.states.values()) == {"failed"}
    for name in options:
        assert f"{name} is not an option" in str(run.errors[name])
    assert "Did you mean retries?" in str(run.errors["retires"])


def test_a_keyword_that_is_used_is_a_variable(pg, dag, run_dag):
    @sql.replace(
        output_table=Table(pg.conn_id, "{{ target_table }}"),
        checks=["SELECT count(*) = {{ check_rows }} FROM {{ this }}"],
        target_table="t",
        check_rows=1,
        mode="fast",
        where="here",
        unique_key="n",
        variables={"append": True},
    )
    def write(unique_key=None):
        return "SELECT '{{ mode }}' AS n{% if false %}, '{{ where }}'{% endif %}"

    write()
    run_dag(dag).check()
    assert pg.rows("SELECT n FROM t") == [("fast",)]


WEEKLY = "SELECT {{ key }}"


def test_a_keyword_that_only_some_runs_use_is_a_variable(pg, dag, run_dag, tmp_path):
    (tmp_path / "inner.sql").write_text("{{ key }}")
    (tmp_path / "outer.sql").write_text("{% include 'inner.sql' %}")
    functions = [
        lambda: "SELECT 1 {% for n in [] %}, {{ key }}{% endfor %}",
        lambda: "SELECT 1 {% if false %}{% include 'outer.sql' %}{% endif %}",
        lambda: "SELECT 1 {% if false %}{% include params.part %}{% endif %}",
        lambda full=True: "SELECT 1" if full else "SELECT {{ key }}",
        lambda full=True: "SELECT 1" if full else "outer.sql",
        lambda full=True: "SELECT 1" if full else WEEKLY,
        lambda **context: f"SELECT {context['key']}",
    ]
    for n, function in enumerate(functions):
        sql.ddl(function, task_id=f"t{n}", conn_id=pg.conn_id, key=1)()
    sql.check(lambda: "SELECT 1", task_id="placed", table=Table(pg.conn_id, "t"))()
    run_dag(dag).check()


def test_checks_judge_every_cell_by_its_type(db, dag, run_dag):
    queries = {
        "pass": "SELECT TRUE, 1, 'yes' UNION ALL SELECT TRUE, -1, 'x'",
        "second_row": "SELECT 7 AS id, TRUE AS ok UNION ALL SELECT 8, FALSE",
        "zero": "SELECT 0.0",
        "null": "SELECT NULL",
        "none": "SELECT 1 FROM (SELECT 1 AS a) t WHERE a = 2",
        "broken": "SELECT nope",
    }
    for name, query in queries.items():
        sql.check(conn_id=db.conn_id, task_id=name)(lambda query=query: query)()
    run = run_dag(dag)
    assert run.states == dict.fromkeys(queries, "failed") | {"pass": "success"}
    assert f"id=8, ok={0 if db.name in ('sqlite', 'mysql') else False}" in str(run.errors["second_row"])


@pytest.mark.parametrize("deferrable", [False])
def test_a_template_for_a_boolean_option_is_refused(pg, dag, run_dag):
    pg.rows("CREATE TABLE t (n int)")
    table = Table(pg.conn_id, "t")
    sql.append(lambda: "SELECT 1 AS n", task_id="dry_run", output_table=table, dry_run="{{ false }}")()
    script = "INSERT INTO t VALUES (1); SELECT 1 / 0"
    sql.ddl(lambda: script, task_id="autocommit", conn_id=pg.conn_id, autocommit="false")()
    errors = run_dag(dag).errors
    assert all(f"{name} is not a template" in str(errors.get(name)) for name in dag.task_ids)
    assert pg.rows("TABLE t") == []
