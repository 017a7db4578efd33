"""A long script and each write mode, all at once, on a real Airflow whose one triggerer keeps restarting.

    python -m benchmarks.restarts [--seconds 60] [--every 15] [--signals SIGTERM SIGKILL] [--environment]

Each task runs directly and through PgBouncer. After its last stop the triggerer stays down until all have
committed, and the times count from when it is back: from the start of its job in Airflow's database. They
run until Airflow has given it the task's trigger, until that has fired, and until the task has ended. Airflow
has its default settings, and takes 30 s to give a killed triggerer's work to another. A new triggerer also
takes seconds to answer its first look-up of a connection, which a bare trigger without airsql times. The last
column counts from the end of both delays. The exit status is 0 if every task was begun once and wrote once.
"""

from __future__ import annotations

import argparse
import json
import math
import signal
import sys
import time
from functools import partial
from pathlib import Path

from airsql.devtools.servers.airflow import Airflow
from airsql.devtools.servers.postgres import Postgres
from airsql.devtools.servers.process import Process, wait_until
from benchmarks.scaling.meters import table
from tests.support.postgres_servers import PgBouncer

KINDS = ("script", "append", "replace", "truncate", "slice", "merge", "snapshot")
TASKS = [f"{conn_id}_{kind}" for conn_id in ("direct", "pooled") for kind in KINDS]
SLOWLY = """
CREATE FUNCTION slowly(starts regclass, seconds float8) RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE n int8 := nextval(starts); BEGIN PERFORM pg_sleep(seconds); RETURN n; END $$
"""
BACK = """
SELECT extract(epoch FROM max(start_date))::float8 FROM job WHERE job_type = 'TriggererJob'
"""
GIVEN = """
SELECT task_id FROM task_instance JOIN trigger ON trigger.id = trigger_id JOIN job ON job.id = triggerer_id
WHERE job.start_date > to_timestamp(%s)
"""
ENDINGS = """
SELECT task_id, extract(epoch FROM max(at) FILTER (WHERE state = 'scheduled'))::float8,
       extract(epoch FROM max(at))::float8
FROM state_change WHERE run_id = %s GROUP BY 1
"""
RUNNING = "SELECT FROM pg_locks WHERE locktype = 'advisory'"
UNFINISHED = "SELECT FROM task_instance WHERE run_id = %s AND state NOT IN ('success', 'failed')"
STUCK_SECONDS = 300


def reset(postgres: Postgres) -> None:
    for name in TASKS:
        period = ", valid_from timestamptz, valid_to timestamptz" * name.endswith("snapshot")
        postgres.rows(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} (id int, n int8{period})")
        postgres.rows(f"DROP SEQUENCE IF EXISTS {name}_starts; CREATE SEQUENCE {name}_starts")


def stop_repeatedly(triggerer: Process, options: argparse.Namespace, fault: signal.Signals) -> int:
    """Restart the triggerer while the statements run, leave it down, and return the number of its stops."""
    began, stops = time.monotonic(), math.ceil(options.seconds / options.every)
    for number in range(stops):
        if number:
            triggerer.start()
            time.sleep(max(began + number * options.every - time.monotonic(), 0))
        triggerer.stop(fault, grace=STUCK_SECONDS)
    return stops


def measure(airflow: Airflow, postgres: Postgres, options: argparse.Namespace, fault: signal.Signals) -> bool:
    reset(postgres)
    (triggerer,) = airflow.triggerers
    run = airflow.api.trigger("restarts", {"seconds": options.seconds})
    run.wait_for("deferred")
    stops = stop_repeatedly(triggerer, options, fault)
    wait = partial(wait_until, timeout=options.seconds + STUCK_SECONDS, interval=0.1)
    wait(lambda: not postgres.rows(RUNNING), "the statements to end")
    bare = airflow.api.trigger("bare_look_up")
    bare.wait_for("deferred")
    down = time.time()
    triggerer.start()
    given: dict[str, float] = {}

    def have_ended() -> bool:
        for (task,) in airflow.metadata.rows(GIVEN, [down]):
            given.setdefault(task, time.time())
        return not airflow.metadata.rows(UNFINISHED, [run.run_id])

    wait(have_ended, "the tasks to end")
    states, [(back,)] = run.states(), airflow.metadata.rows(BACK)
    bare.wait()
    answered = float(bare.xcom("look_up", "answered"))

    rows, passed = [], True
    for task, fired, ended in sorted(airflow.metadata.rows(ENDINGS, [run.run_id])):
        [counts] = postgres.rows(f"SELECT last_value, (SELECT count(*) FROM {task}) FROM {task}_starts")
        times = given[task] - back, fired - back, ended - back, ended - max(answered, given[task])
        rows.append((task, states[task], *counts, *(f"{seconds:.1f} s" for seconds in times)))
        passed &= (states[task], *counts) == ("success", 1, 1)
    print(f"\n{stops} restarts by {fault.name}. The last took {back - down:.1f} s to be back.")
    print(f"It answered a bare trigger's look-up {answered - back:.1f} s after that.\n")
    header = "Task | State | Starts | Rows | Trigger given | Fired | Ended (goal 5 s) | Less Airflow's delays"
    print(table(header, rows), flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, help="how long each statement takes")
    parser.add_argument("--every", type=float, default=15, help="the seconds between two restarts")
    parser.add_argument(
        "--signals", nargs="+", choices=["SIGTERM", "SIGKILL"], default=["SIGTERM", "SIGKILL"]
    )
    parser.add_argument("--environment", action="store_true", help="define the connections in variables")
    options = parser.parse_args()
    dags, env = Path(__file__).with_name("restarts_dag.py"), {"PYTHONPATH": str(Path(__file__).parents[1])}
    with Postgres() as postgres, PgBouncer(postgres) as pooler:
        postgres.rows(SLOWLY)
        connections = {"direct": postgres.connection(), "pooled": pooler.connection()}
        if options.environment:
            env |= {f"AIRFLOW_CONN_{name.upper()}": json.dumps(each) for name, each in connections.items()}
        with Airflow(dags, slots=len(TASKS), tuned=False, env=env) as airflow:
            for conn_id, fields in () if options.environment else connections.items():
                airflow.api.add_connection(conn_id, fields)
            results = [measure(airflow, postgres, options, signal.Signals[name]) for name in options.signals]
    print("PASSED" if all(results) else "FAILED")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
