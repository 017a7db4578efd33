"""Whole tasks on a real Airflow at its default settings: airsql beside the common-sql provider.

    python -m benchmarks.whole_tasks [--parts chain long sensors burst] [--sensors 200 1000] [--burst 500]

chain    ten short tasks in a row, as operators, decorators, appends and checks (see --kinds)
long     the slot time of one long statement
sensors  sensors that start, defer, come true together and end
burst    statements of 0 to 3 s side by side, counting false failures; meant for ``--airflow 3.3``
"""

from __future__ import annotations

import argparse
import re
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from airsql.devtools.servers.airflow import Airflow
from airsql.devtools.servers.postgres import Postgres
from airsql.devtools.servers.process import wait_until
from airsql.devtools.servers.rest import DagRun
from benchmarks.scaling.meters import table
from benchmarks.task_dags.shapes import BURST_A_RUN, CONN_ID, SENSORS_A_RUN

CHAINS = {
    "operators": ["operators"],
    "decorators": ["decorators"],
    "appends": ["decorators", "outlets"],
    "checks": ["checks"],
}
"""Each of airsql's chains, with the peer's. Like an append, that with outlets emits an asset and an XCom."""

_DEFAULT_PARALLELISM = 32
_STATES = "SELECT state, count(*) FROM task_instance WHERE run_id = ANY(%s) GROUP BY 1"
_INSTANCES = "SELECT DISTINCT instance FROM state_change WHERE run_id = ANY(%s)"
_WORKLOAD = re.compile(r"Workload finished.* duration=([\d.]+).* workload_id=(\S+)")
_UNASSIGNED = "SELECT FROM trigger WHERE triggerer_id IS NULL"
_SPAN = """
SELECT extract(epoch FROM min(at))::float, extract(epoch FROM max(at))::float FROM state_change
WHERE run_id = ANY(%s)
"""


@dataclass
class Bench:
    """Follows runs in the metadata database, since asking the API would slow the tasks down."""

    airflow: Airflow
    warehouse: Postgres
    kinds: Sequence[str] = tuple(CHAINS)

    def states(self, runs: Sequence[DagRun]) -> dict[str, int]:
        return dict(self.airflow.metadata.rows(_STATES, [[run.run_id for run in runs]]))

    def wait(self, runs: Sequence[DagRun], *states: str) -> tuple[float, float]:
        """Wait until every task is in one of the states. Return the times of the first and last change."""

        def reached() -> bool:
            found = self.states(runs)
            if "failed" in found and "failed" not in states:
                raise RuntimeError(f"A task failed:\n{self.airflow.log(runs[0])[-3000:]}")
            return found.keys() <= set(states)

        wait_until(reached, f"tasks to be {states}", timeout=3000, interval=1)
        return self.airflow.metadata.rows(_SPAN, [[run.run_id for run in runs]])[0]

    def slot_seconds(self, run: DagRun) -> list[float]:
        return list(self.airflow.seconds_in(run, "queued", "running").values())

    def seconds_to_exit(self, runs: Sequence[DagRun]) -> float:
        """Return the time from a task's fork to its exit, which comes after its success has been recorded.

        It is the lower quartile, since Airflow often notices an exit only at its next heartbeat, 5 s later.
        """
        instances = {each for (each,) in self.airflow.metadata.rows(_INSTANCES, [[r.run_id for r in runs]])}
        found = _WORKLOAD.findall((self.airflow.home / "scheduler.log").read_text())
        return statistics.quantiles(float(seconds) for seconds, each in found if each in instances)[0]

    def chain(self, repeats: int) -> str:
        pairs = [(f"airsql_{name}", f"peer_{peer}") for name in self.kinds for peer in CHAINS[name]]
        runs: dict[str, list[DagRun]] = {name: [] for pair in pairs for name in pair}
        whole: dict[str, list[float]] = {name: [] for name in runs}
        for number in range(repeats):
            for name in reversed(runs) if number % 2 else runs:
                runs[name].append(run := self.airflow.api.trigger(name))
                first, last = self.wait([run], "success")
                whole[name].append(last - first)
        figures = {}
        for name, its_runs in runs.items():
            print(f"{name}: " + " ".join(f"{seconds:.1f}" for seconds in whole[name]))
            slot = statistics.median(seconds for run in its_runs for seconds in self.slot_seconds(run))
            # A chain's time moves in steps of the scheduler's loop, and so would its median.
            figures[name] = statistics.mean(whole[name]), slot, self.seconds_to_exit(its_runs)
        rows = []
        for name, peer in pairs:
            rows.append([f"{name}, beside {peer}"])
            for ours, theirs in zip(figures[name], figures[peer], strict=True):
                rows[-1] += [f"{ours:.3f} s", f"{theirs:.3f} s", f"{ours / theirs:.2f}x"]
        header = (
            "Chain of ten | airsql | Peer | Goal 1.1x | In a slot | Peer | Goal 1x | To exit | Peer | Ratio"
        )
        return table(header, rows)

    def long(self, seconds: float) -> str:
        runs = []
        for side in ("airsql", "peer"):
            runs.append(self.airflow.api.trigger(f"{side}_long", {"seconds": seconds}))
            time.sleep(4)
        rows = []
        for run in runs:
            first, last = self.wait([run], "success")
            rows.append((run.dag_id, f"{sum(self.slot_seconds(run)):.2f} s", f"{last - first:.1f} s"))
        return table(f"A statement of {seconds:g} s | In a slot (goal 2 s) | Scheduled to success", rows)

    def sensors(self, counts: Sequence[int]) -> str:
        rows = []
        for count in counts:
            (start, end), (peer_start, peer_end) = (self._sensors(side, count) for side in ("airsql", "peer"))
            times = (f"{seconds:.1f} s" for seconds in (start, peer_start, end, peer_end))
            rows.append((count, *times, f"{peer_end / end:.1f}x"))
        header = "Sensors | To all deferred | Peer | From true to all ended | Peer | Goal 3x, and 5x at 1,000"
        return table(header, rows)

    def _sensors(self, side: str, count: int) -> tuple[float, float]:
        self.warehouse.rows("TRUNCATE arrived")
        firsts = range(0, count, SENSORS_A_RUN)
        runs = [self.airflow.api.trigger(f"{side}_sensors", {"first": first}) for first in firsts]
        first, deferred = self.wait(runs, "deferred")
        print(f"{side}: {count} sensors deferred in {deferred - first:.1f} s", flush=True)
        wait_until(lambda: not self.airflow.metadata.rows(_UNASSIGNED), "the triggers", timeout=600)
        # The last triggers start, and look once.
        time.sleep(3)
        true = time.time()
        self.warehouse.rows("INSERT INTO arrived SELECT generate_series(0, %s::int)", [count + SENSORS_A_RUN])
        ended = self.wait(runs, "success")[1]
        print(f"{side}: they ended in {ended - true:.1f} s", flush=True)
        return deferred - first, ended - true

    def burst(self, count: int) -> str:
        self.warehouse.rows("TRUNCATE done")
        runs = [self.airflow.api.trigger("burst") for _ in range(0, count, BURST_A_RUN)]
        first, last = self.wait(runs, "success", "failed")
        states, [(rows,)] = self.states(runs), self.warehouse.rows("SELECT count(*) FROM done")
        deferred = sum(len(self.airflow.seconds_in(run, "deferred")) for run in runs)
        mismatches = self.airflow.metadata.rows("SELECT extra FROM log WHERE event = 'state mismatch'")
        for (message,) in mismatches:
            print(message)
        figures = (sum(states.values()), deferred, rows, states.get("failed", 0), f"{last - first:.0f} s")
        return table("Tasks | Deferred | Rows written | Failed (goal 0) | Time", [figures])


def measure(options: argparse.Namespace) -> Iterator[str]:
    dags, env = Path(__file__).with_name("task_dags") / "dags", {"PYTHONPATH": str(Path(__file__).parents[1])}
    with Postgres() as warehouse, Airflow(dags, slots=options.slots, tuned=False, env=env) as airflow:
        warehouse.rows("CREATE TABLE done (n int); CREATE TABLE arrived (id int PRIMARY KEY)")
        airflow.api.add_connection(CONN_ID, warehouse.connection())
        bench = Bench(airflow, warehouse, options.kinds)
        sides = ("airsql",) if options.parts == ["burst"] else ("airsql", "peer")
        # A triggerer's first look-up of a connection takes seconds, which should count against neither side.
        seconds = 0 if options.parts == ["chain"] else 2
        bench.wait([airflow.api.trigger(f"{side}_long", {"seconds": seconds}) for side in sides], "success")
        for part in options.parts:
            yield getattr(bench, part)(getattr(options, part))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--parts", nargs="+", choices=("chain", "long", "sensors", "burst"), default=["chain"]
    )
    parser.add_argument("--chain", type=int, default=1, help="how often each chain is run")
    parser.add_argument("--kinds", nargs="+", choices=CHAINS, default=list(CHAINS), help="the chains to run")
    parser.add_argument("--long", type=float, default=60, help="the statement's seconds")
    parser.add_argument("--sensors", type=int, nargs="+", default=[200], help="multiples of 50")
    parser.add_argument("--burst", type=int, default=500, help="a multiple of 50")
    parser.add_argument("--slots", type=int, default=_DEFAULT_PARALLELISM, help="[core] parallelism")
    for result in measure(parser.parse_args()):
        print(result, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
