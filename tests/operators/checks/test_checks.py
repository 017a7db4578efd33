import datetime as dt
import math
import runpy
from decimal import Decimal
from pathlib import Path

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator

from airsql import Table
from airsql.errors import AirsqlError
from airsql.model.statements import Result
from airsql.operators import (
    BranchSQLOperator,
    SQLCheckOperator,
    SQLColumnCheckOperator,
    SQLIntervalCheckOperator,
    SQLTableCheckOperator,
    SQLThresholdCheckOperator,
    SQLValueCheckOperator,
)
from airsql.operators.checks.bounds import Bounds
from tests.support.google.resources import BigQueryDataset

EXAMPLES = Path(__file__).parents[3] / "examples"
TODAY = dt.datetime(2024, 1, 8, tzinfo=dt.UTC)


def make_sales(db, sleep=None):
    """Make three rows, which take as long to read as ``sleep`` does, and return their name."""
    order = "`order`" if db.name in ("bigquery", "mysql") else '"order"'
    day = ("'2024-01-{:02}'" if db.name == "sqlite" else "DATE '2024-01-{:02}'").format
    db.rows(
        f"CREATE TABLE {db.schema}.sales AS SELECT 1 AS {order}, 10 AS amount, {day(1)} AS ds "
        f"UNION ALL SELECT 2, 11, {day(8)} UNION ALL SELECT 2, NULL, {day(8)}"
    )
    if not sleep:
        return f"{db.schema}.sales"
    db.rows(f"CREATE VIEW slow AS SELECT * FROM sales WHERE (SELECT count({sleep}::text)) >= 0")
    return f"{db.schema}.slow"


def cases(db, sales):
    """For each task: its operator, its arguments, and what its failure says, or None if it passes."""
    count, table = f"SELECT COUNT(*) AS n FROM {sales}", Table(db.conn_id, sales)
    today = "ds = {{ ds }}"
    rows = [
        "TRUE, 0, 'a'",
        "TRUE, NULL, 'a'",
        "TRUE, 1, ''",
        "TRUE, 1, '0'",
        "TRUE, 1, 'false'",
        "TRUE, 1, 'f'",
        "TRUE, 1, 'Off '",
        "TRUE, 1, 'a'",
    ]
    exact = "DECIMAL" if db.name == "mysql" else "NUMERIC"
    falsehoods = [f"SELECT COUNT(*) > 5 AS a, CAST(1 AS {exact}) AS b, 'a' AS c FROM {sales}"]
    falsehoods += [f"SELECT {row}" for row in rows]
    return {
        "true": (
            SQLCheckOperator,
            {"sql": f"SELECT TRUE AS a, -1 AS b, 0.5 AS c, 'maybe' AS d, ds FROM {sales}"},
            None,
        ),
        "false": (SQLCheckOperator, {"sql": " UNION ALL ".join(falsehoods)}, "a false one in 8 of 9 rows"),
        "value": (SQLValueCheckOperator, {"sql": count, "pass_value": "{{ 4 }}", "tolerance": 0.25}, None),
        "value_exact": (
            SQLValueCheckOperator,
            {"sql": f"SELECT 9007199254740993 AS n FROM {sales}", "pass_value": 2**53},
            f"n: expected {2**53}, found {2**53 + 1}",
        ),
        "threshold": (
            SQLThresholdCheckOperator,
            {"sql": count, "min_threshold": "{{ 3 }}", "max_threshold": count},
            None,
        ),
        "threshold_low": (
            SQLThresholdCheckOperator,
            {"sql": count, "min_threshold": 4, "max_threshold": 9.5},
            "expected at least 4 and at most 9.5, found 3",
        ),
        "columns": (
            SQLColumnCheckOperator,
            {
                "table": table,
                "column_mapping": {
                    "order": {"distinct_check": {"equal_to": 2}, "unique_check": {"equal_to": 0}},
                    "amount": {
                        "null_check": {"equal_to": 0, "partition_clause": "ds < {{ ds }} -- before"},
                        "max": {"less_than": 11, "tolerance": 0.1},
                    },
                    "ds": {"min": {"geq_to": "2024-01-01"}},
                },
            },
            "failed:\n  order unique_check: expected 0, found 1\nSQL",
        ),
        "columns_in_part": (
            SQLColumnCheckOperator,
            {
                "table": sales,
                "column_mapping": {
                    "amount": {
                        "min": {"equal_to": 11, "partition_clause": today},
                        "max": {"equal_to": 0, "partition_clause": "ds > {{ ds }}"},
                    }
                },
            },
            None,
        ),
        "table": (
            SQLTableCheckOperator,
            {
                "table": sales,
                "partition_clause": today,
                "checks": {
                    "two rows": {"check_statement": "COUNT(*) = 2"},
                    "it's paid": {"check_statement": "amount > 0"},
                },
            },
            "failed:\n  it's paid: expected amount > 0, found it false or NULL in 1 of 2 rows\nSQL",
        ),
        "interval": (
            SQLIntervalCheckOperator,
            {"table": sales, "metrics_thresholds": {"SUM(amount)": 1.2, "COUNT(*)": 2}},
            "failed:\n  COUNT(*): expected max_over_min below 2, found 2 now and 1 before\nSQL",
        ),
    }


def branch(name, conn_id, sql):
    """Add a branch to the tasks ``<name>_yes`` and ``<name>_no``."""
    yes, no = (EmptyOperator(task_id=f"{name}_{word}") for word in ("yes", "no"))
    follow = {"follow_task_ids_if_true": [yes.task_id], "follow_task_ids_if_false": [no.task_id]}
    BranchSQLOperator(task_id=name, conn_id=conn_id, sql=sql, **follow) >> [yes, no]


@pytest.mark.parametrize(
    ("deferrable", "slow"), [(True, False), (True, True), (False, False)], ids=["instant", "slow", "inline"]
)
def test_each_check_gives_one_verdict_everywhere(db, dag, run_dag, request, deferrable, slow):
    on_bigquery = isinstance(db, BigQueryDataset)
    sales = make_sales(db, slow and db.name == "postgres" and "pg_sleep(0.1)")
    if on_bigquery and slow:
        google = request.getfixturevalue("google")
        google.job_seconds, google.page_rows = 0.1, 1
    expected = cases(db, sales)
    for name, (operator, arguments, _) in expected.items():
        operator(task_id=name, conn_id=db.conn_id, **arguments)
    branch("branch", db.conn_id, f"SELECT COUNT(*) - 3 FROM {sales}")
    run = run_dag(dag, logical_date=TODAY)
    for name, (_, _, failure) in expected.items():
        if failure is None:
            assert run.xcom(name) is None
        else:
            assert failure in str(run.errors[name])
        assert run.states[name] == ("failed" if failure else "success")
    assert (run.states["branch_yes"], run.states["branch_no"]) == ("skipped", "success")
    defers = deferrable and db.defers
    assert {run.deferrals[name] for name in [*expected, "branch"]} == {defers}
    assert run.rendered["columns"]["sql"].count(" FROM ") == 1
    assert run.rendered["columns_in_part"]["sql"].endswith(
        "WHERE ((ds = '2024-01-08') OR (ds > '2024-01-08'))"
    )


@pytest.mark.parametrize(("db", "deferrable"), [("pg", False), ("bq", True)], indirect=["db"])
def test_a_failed_check_is_asked_afresh_by_a_retry_unless_retries_are_off(db, dag, run_dag):
    sales = make_sales(db)
    retry = {"conn_id": db.conn_id, "retries": 1, "retry_delay": dt.timedelta(0)}
    retry["on_retry_callback"] = lambda context: db.rows(f"DELETE FROM {sales} WHERE amount IS NULL")
    query = f"SELECT COUNT(*) = COUNT(amount) FROM {sales}"
    final = SQLCheckOperator(task_id="final", sql=query, retry_on_failure=False, **retry)
    final >> SQLCheckOperator(task_id="mended", sql=query, trigger_rule="all_done", **retry)
    assert run_dag(dag).states == {"final": "failed", "mended": "success"}


@pytest.mark.parametrize("deferrable", [True])
def test_a_check_of_the_first_row_reads_no_more(db, dag, run_dag, monkeypatch):
    make_sales(db)
    monkeypatch.setenv("AIRFLOW__AIRSQL__MAX_EVENT_BYTES", "4000")
    monkeypatch.setenv("AIRFLOW__AIRSQL__MAX_XCOM_BYTES", "4000")
    series = {
        "bigquery": "UNNEST(GENERATE_ARRAY(1, 9999)) AS n",
        "sqlite": "(WITH r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r LIMIT 9999) SELECT n FROM r)",
        "mysql": "(SELECT seq AS n FROM seq_1_to_9999) AS r",
    }.get(db.name, "generate_series(1, 9999) t(n)")
    query = {"conn_id": db.conn_id, "sql": f"SELECT n FROM {series} ORDER BY n DESC"}
    SQLValueCheckOperator(task_id="value", pass_value=9999, **query)
    SQLThresholdCheckOperator(task_id="threshold", min_threshold=query["sql"], max_threshold=9999, **query)
    branch("branch", **query)
    SQLCheckOperator(task_id="every_row", **query)
    run = run_dag(dag)
    assert run.states == dict.fromkeys(dag.task_ids, "success") | {
        "branch_no": "skipped",
        "every_row": "failed",
    }
    assert "max_xcom_bytes (4,000). Select fewer, or aggregate them" in str(run.errors["every_row"])


@pytest.mark.parametrize("deferrable", [False])
def test_branching(pg, dag, run_dag):
    cells = {"one": "1", "word": "'no'", "null": "NULL", "no_row": "1 WHERE false", "other": "'maybe'"}
    cells["letter"] = "'f'"
    for name, cell in cells.items():
        branch(name, pg.conn_id, f"SELECT {cell}")
    branch("show", pg.conn_id, "SHOW transaction_read_only")
    run = run_dag(dag)
    taken = {name for name, state in run.states.items() if state == "success"} - cells.keys()
    assert taken == {"one_yes", "word_no", "letter_no", "null_no", "no_row_no", "show", "show_yes"}
    assert "found 'maybe'" in str(run.errors["other"])


def test_the_example(pg, add_connection, run_dag):
    add_connection(pg.connection, "postgres_default")
    pg.rows((EXAMPLES / "sql" / "shop.sql").read_text())
    dag = runpy.run_path(EXAMPLES / "checks.py")["any_unpaid"].dag
    run = run_dag(dag, logical_date=dt.datetime(2024, 1, 31, tzinfo=dt.UTC)).check()
    assert run.states == dict.fromkeys(dag.task_ids, "success") | {"close_books": "skipped"}


@pytest.mark.parametrize(
    ("limits", "tolerance", "admitted", "refused"),
    [
        ({"equal_to": 0.3}, None, [0.3, Decimal("0.30"), "0.3"], [0.1 + 0.2, None, math.nan, "3/10"]),
        ({"equal_to": -10}, 0.1, [-11, -9], [-11.01, -8.99]),
        ({"equal_to": True}, None, [True, 1], [False, None]),
        ({"equal_to": "True"}, None, [True, "True"], [False, "true"]),
        ({"equal_to": "paid"}, None, ["paid"], ["Paid", 0, None]),
        ({"greater_than": 0, "leq_to": math.inf}, None, [1, math.inf], [0, Decimal("NaN")]),
        ({"geq_to": "2024-01-08"}, None, [TODAY, TODAY.date()], [dt.date(2024, 1, 7), 5]),
        ({"geq_to": dt.datetime(2024, 1, 31)}, None, [dt.date(2024, 1, 31)], [dt.date(2024, 1, 30)]),
        ({"leq_to": dt.timedelta(hours=1)}, None, [dt.timedelta(minutes=5)], [dt.timedelta(days=1), 5]),
    ],
)
def test_bounds(limits, tolerance, admitted, refused):
    assert list(filter(Bounds(limits, tolerance).contains, admitted + refused)) == admitted


@pytest.mark.parametrize(
    ("now", "then", "options", "passes"),
    [
        (14, 10, {}, True),
        (10, 15, {}, False),
        (-100, -1, {}, False),
        (-1, 1, {}, False),
        (0, 10, {}, False),
        (10, 0, {}, True),
        (0, 0, {}, True),
        (0, 10, {"ignore_zero": True}, True),
        (10, 0, {"ignore_zero": False}, False),
        (0, 10, {"ignore_zero": False}, False),
        (None, 10, {}, False),
        (24, 10, {"ratio_formula": "relative_diff"}, True),
        (-25, -10, {"ratio_formula": "relative_diff"}, False),
    ],
)
def test_ratios(now, then, options, passes):
    check = SQLIntervalCheckOperator(task_id="t", table="t", metrics_thresholds={"m": 1.5}, **options)
    assert (check.failures([Result(rows=[(1, then), (0, now)])]) == []) is passes


@pytest.mark.parametrize(
    ("checks", "more", "message"),
    [
        ({"nulls": {"equal_to": 0}}, {}, "is none of"),
        ({"min": {"equals": 0}}, {}, "equal_to"),
        ({"min": 0}, {}, "must be a dict"),
        ({"min": {"equal_to": 0, "tolerance": -0.1}}, {}, "tolerance must be"),
        ({"min": {"equal_to": 0}}, {"sql": "SELECT 1"}, "sql is not supported"),
    ],
)
def test_a_misspelt_column_check_is_refused_at_parse_time(checks, more, message):
    with pytest.raises(AirsqlError, match=message):
        SQLColumnCheckOperator(task_id="t", table="t", column_mapping={"a": checks}, **more)
