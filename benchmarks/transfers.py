"""The four transfers beside Google's provider, dlt and the earlier airsql, and their peak memory.

    python -m benchmarks.transfers [--only speed|memory] [--rows 200000] [--tables narrow text]

Everything runs in a network namespace that has only loopback, against a real Postgres and the emulators.
Times leave out imports, and are the best of the repeats. Each wall time has beside it the CPU time of the
client, Postgres and the emulators together. A peer that is far behind on a twentieth of the rows is scaled up
from those, and marked ~. "copy" is the limit of a CSV export: ``COPY ... CSV`` piped to the store.

Every contender signs in with a service account's key in every run, or with ``--anonymous`` has none in its
connection.
"""

from __future__ import annotations

import argparse
import gzip
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from airsql.devtools.servers.postgres import Postgres
from airsql.devtools.servers.process import run
from benchmarks import google_provider, transfer_runs
from benchmarks.cpu import total_cpu
from benchmarks.postgres_data import TABLES
from benchmarks.transfer_runs import GOOGLE, POSTGRES
from tests.support.cache import cached
from tests.support.google.emulators import python_313
from tests.support.google.proxy import Google
from tests.support.google.resources import BigQueryDataset, Bucket

SPEED_GOAL, GROWTH_GOAL, MEGABYTES_GOAL = 2, 1.2, 500
COPY_GOAL = 1.25
OURS = ("airsql", "copy")
PEERS = [
    f"apache-airflow=={version('apache-airflow')}",
    f"apache-airflow-providers-google=={google_provider.VERSION}",
    "apache-airflow-providers-postgres",
    "airsql==0.12.3",
    "dlt[bigquery,postgres,parquet,gs,sql_database]==1.31.0",
    "connectorx",
]
# Each transfer's route, and who runs it with which file format. Into BigQuery, any format will do.
TRANSFERS = {
    "Postgres to GCS, Parquet": (
        "pg>gcs",
        dict.fromkeys(("airsql", "dlt", "provider"), "parquet"),
    ),
    "Postgres to GCS, CSV": ("pg>gcs", dict.fromkeys((*OURS, "dlt", "earlier", "provider"), "csv")),
    "GCS to Postgres, Parquet": ("gcs>pg", dict.fromkeys(("airsql", "dlt", "earlier"), "parquet")),
    "GCS to Postgres, CSV": ("gcs>pg", dict.fromkeys(("airsql", "dlt", "earlier"), "csv")),
    "Postgres to BigQuery": (
        "pg>bq",
        {"airsql": "parquet", "dlt": "parquet", "earlier": "csv", "provider": "csv"},
    ),
    "BigQuery to Postgres": ("bq>pg", dict.fromkeys(("airsql", "dlt", "earlier", "provider"), "parquet")),
}
TRIAL_SHARE = 0.05
"""Each peer first moves this share of the rows. One that is far behind by then is scaled up, not run."""
FAR_BEHIND = 2

Result = dict[str, Any]


def peers_python() -> Path:
    """Return an interpreter that has the peers. The earlier airsql needs a newer Python, and our name."""

    def install(folder: Path) -> None:
        run(["uv", "venv", "--no-project", "--python", python_313(), folder / "env"])
        run(["uv", "pip", "install", "--compile-bytecode", "--python", folder / "env", *PEERS])

    return cached("transfer-peers", " ".join(PEERS), install) / "env/bin/python"


class Arena:
    """The servers, and the rows that are moved between them."""

    def __init__(self, postgres: Postgres, google: Google, folder: Path, *, anonymous: bool = False) -> None:
        self.postgres, self.google, self.folder = postgres, google, folder
        self.bucket, self.bigquery = Bucket(google), BigQueryDataset(google)
        self.fixed_costs: dict[tuple[str, str], Result] = {}
        self._numbers, self._anonymous = itertools.count(), anonymous
        self._key = google.key("bench@test-project.iam.gserviceaccount.com")
        login = {"is_anonymous": True} if anonymous else {"keyfile_dict": self._key}
        self._env = {
            **os.environ,
            **google.env,
            "BIGQUERY_EMULATOR_HOST": google.bigquery_url,
            "STORAGE_EMULATOR_HOST": google.storage_url,
            "AIRFLOW_HOME": str(folder),
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            "DATA_WRITER__DISABLE_COMPRESSION": "true",
            f"AIRFLOW_CONN_{POSTGRES.upper()}": json.dumps(postgres.connection()),
            f"AIRFLOW_CONN_{GOOGLE.upper()}": json.dumps(google.connection(**login)),
        }

    @contextmanager
    def contender(self, name: str) -> Iterator[subprocess.Popen[str]]:
        """Keep a process that does one contender's runs."""
        code = f"import runpy; runpy.run_path({transfer_runs.__file__!r})['serve']({name!r})"
        command = [sys.executable if name in OURS else peers_python(), "-I", "-c", code]
        env = dict(self._env)
        if name == "earlier" and not self._anonymous:
            # Its CSV export ignores the connection, and Google's client does not sign in to a named emulator.
            env["API_ENDPOINT_OVERRIDE"] = env.pop("STORAGE_EMULATOR_HOST")
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            (self.folder / f"{name}.log").open("a") as log,
            subprocess.Popen(command, stderr=log, env=env, cwd=self.folder, **pipes) as process,
        ):
            yield process

    def ask(self, process: Any, route: str, format_: str, source: str, target: str) -> Result:
        """Have a contender move a source's rows, and add the CPU time of all processes to its answer."""
        order = {"route": route, "format": format_, "source": source, "target": target, "key": self._key}
        order |= {"bucket": self.bucket.name, "project": self.google.project, "dsn": self.postgres.dsn()}
        before = total_cpu()
        print(json.dumps(order), file=process.stdin, flush=True)
        answer: Result = json.loads(process.stdout.readline() or '{"error": "The process ended."}')
        return answer | {"cpu": total_cpu() - before}

    def table(self, columns: list[str], rows: int) -> str:
        """Make a Postgres table, and return its name."""
        name = f"source{next(self._numbers)}"
        selected = ", ".join(f"{column} AS c{i}" for i, column in enumerate(columns))
        self.postgres.rows(
            f"CREATE UNLOGGED TABLE {name} AS SELECT {selected} FROM generate_series(1, {rows}) n"
        )
        self.postgres.rows(f"VACUUM (FREEZE, ANALYZE) {name}")
        return name

    def source(self, process: Any, columns: list[str], rows: int) -> str:
        """Put the same rows in Postgres, GCS and BigQuery."""
        name = self.table(columns, rows)
        for route, format_ in (("pg>gcs", "parquet"), ("pg>gcs", "csv"), ("pg>bq", "parquet")):
            if error := self.ask(process, route, format_, name, name).get("error"):
                raise SystemExit(error)
        return name

    def move(self, process: Any, route: str, format_: str, source: str, rows: int) -> Result:
        """Move a source to a new target, check that every row arrived, and remove it."""
        target, side = f"target{next(self._numbers)}", route.partition(">")[2]
        if side == "pg":
            self.postgres.rows(
                f"CREATE SCHEMA {target}; CREATE TABLE {target}.rows (LIKE {source}); CHECKPOINT"
            )
        elif side == "bq":
            self.bigquery.rows(f"CREATE SCHEMA {target}")
        result = self.ask(process, route, format_, source, target)
        arrived = 0 if "error" in result else getattr(self, f"_count_{side}")(target)
        return (
            result if "error" in result or arrived == rows else {"error": f"{arrived} of {rows} rows came."}
        )

    def _count_pg(self, target: str) -> int:
        [(own,)] = self.postgres.rows(f"SELECT to_regclass('{target}_dlt.rows')::text")
        [(count,)] = self.postgres.rows(f"SELECT count(*) FROM {own or f'{target}.rows'}")
        self.postgres.rows(f"DROP SCHEMA IF EXISTS {target}, {target}_dlt CASCADE")
        return int(count)

    def _count_bq(self, target: str) -> int:
        schemas = self.bigquery.rows("SELECT schema_name FROM INFORMATION_SCHEMA.SCHEMATA")
        dataset = f"{target}_dlt" if (f"{target}_dlt",) in schemas else target
        [(count,)] = self.bigquery.rows(f"SELECT COUNT(*) FROM {dataset}.`rows`")
        self.bigquery.rows(f"DROP SCHEMA {dataset} CASCADE")
        return int(count)

    def _count_gcs(self, target: str) -> int:
        count = 0
        for name in self.bucket.names(f"{target}/rows") + self.bucket.names(f"{target}_dlt/rows/"):
            data = self.bucket.get(name)
            if name.endswith(".parquet"):
                count += pq.read_metadata(io.BytesIO(data)).num_rows
            elif ".csv" in name:
                count += (gzip.decompress(data) if name.endswith(".gz") else data).count(b"\n") - 1
        return count


def race(
    arena: Arena, processes: dict[str, Any], transfer: str, sources: list[tuple[str, int]], repeat: int
) -> Result:
    """Return each contender's best result. The sources hold one row, a trial's share, and every row."""
    route, formats = TRANSFERS[transfer]
    (one, trial, whole), results, best_peer = sources, {}, float("inf")
    repeated = {}
    for name in (name for name in formats if name in processes):
        move = partial(arena.move, processes[name], route, formats[name])
        if (name, transfer) not in arena.fixed_costs:
            move(*one)  # This run takes the imports.
            arena.fixed_costs[name, transfer] = move(*one)
        guess = _scaled(arena.fixed_costs[name, transfer], move(*trial)) if best_peer < float("inf") else {}
        if guess.get("wall", 0) > FAR_BEHIND * best_peer:
            results[name] = guess
            continue
        results[name], repeated[name] = move(*whole), move
        best_peer = best_peer if name in OURS else min(best_peer, _wall(results[name]))
    # They take turns, since the emulator's speed drifts as it fills.
    for name in list(repeated) * (repeat - 1):
        results[name] = min(results[name], repeated[name](*whole), key=_wall)
    return results


def _wall(result: Result) -> float:
    return float(result.get("wall", "inf"))


def _scaled(fixed: Result, trial: Result) -> Result:
    if "error" in fixed or "error" in trial:
        return {}
    return {key: fixed[key] + (trial[key] - fixed[key]) / TRIAL_SHARE for key in fixed} | {"scaled": True}


def speed(arena: Arena, options: argparse.Namespace) -> None:
    names, notes = [*OURS, *options.peers], {}
    heading = [
        "Transfer",
        "Table",
        "Rows",
        *names,
        f"Lead (goal {SPEED_GOAL}x; CSV exports 1x)",
        "Lead in CPU",
    ]
    heading.append(f"Time over copy's (goal {COPY_GOAL}x)")
    print(f"| {' | '.join(heading)} |\n" + "|---" * len(heading) + "|")
    with ExitStack() as stack:
        processes = {name: stack.enter_context(arena.contender(name)) for name in names}
        for table in options.tables:
            columns, share = TABLES[table]
            sizes = [max(int(options.rows * share * part), 1) for part in (0, TRIAL_SHARE, 1)]
            sources = [(arena.source(processes["airsql"], columns, rows), rows) for rows in sizes]
            for transfer in (name for name, (route, _) in TRANSFERS.items() if route in options.routes):
                results = race(arena, processes, transfer, sources, options.repeat)
                notes |= {(name, transfer): r["error"] for name, r in results.items() if "error" in r}
                cells = [transfer, table, f"{sizes[2]:,}", *(_shown(results.get(name)) for name in names)]
                print(f"| {' | '.join([*cells, *_leads(results), _over_copy(results)])} |", flush=True)
    for (name, transfer), error in notes.items():
        print(f"{name} failed at {transfer}: {error}")


def _shown(result: Result | None) -> str:
    if not result or "error" in result:
        return "failed" if result else "-"
    return f"{'~' * result.get('scaled', False)}{result['wall']:.2f} s ({result['cpu']:.2f})"


def _leads(results: Result) -> list[str]:
    ours = results["airsql"]
    peers = [result for name, result in results.items() if name not in OURS and "error" not in result]
    if "error" in ours or not peers:
        return ["-", "-"]
    return [f"{min(peer[key] for peer in peers) / ours[key]:.1f}x" for key in ("wall", "cpu")]


def _over_copy(results: Result) -> str:
    ours, limit = results["airsql"], results.get("copy", {})
    if "wall" not in ours or "wall" not in limit:
        return "-"
    return f"{ours['wall'] / limit['wall']:.2f}x ({ours['cpu'] / max(limit['cpu'], 0.01):.2f})"


def memory(arena: Arena, options: argparse.Namespace) -> None:
    """Each transfer runs in a new process. What one run writes, a later one reads."""
    few, many = options.memory_rows
    peaks: dict[str, list[float]] = {name: [] for name in TRANSFERS}
    for rows in (few, many):
        source = arena.table(TABLES[options.memory_table][0], rows)
        for name, (route, formats) in TRANSFERS.items():
            with arena.contender("airsql") as process:
                if route.endswith("pg"):
                    result = arena.move(process, route, formats["airsql"], source, rows)
                else:
                    result = arena.ask(process, route, formats["airsql"], source, source)
            peaks[name].append(result.get("peak") or sys.exit(result["error"]))
    goals = f"At {many:,} (goal {MEGABYTES_GOAL} MB) | Growth (goal {GROWTH_GOAL}x)"
    print(f"\n| Transfer | Peak at {few:,} rows | {goals} |\n" + "|---" * 4 + "|")
    for name, (low, high) in peaks.items():
        print(f"| {name} | {low:.0f} MB | {high:.0f} MB | {high / low:.2f}x |")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    routes, peers = sorted({route for route, _ in TRANSFERS.values()}), ["dlt", "earlier", "provider"]
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="each table has its own multiple of this")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--routes", nargs="+", choices=routes, default=routes)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--repeat", type=int, default=2)
    parser.add_argument("--memory-rows", type=int, nargs=2, default=[1_000_000, 10_000_000])
    parser.add_argument("--memory-table", choices=TABLES, default="mixed")
    parser.add_argument("--anonymous", action="store_true", help="put no key in the Google connection")
    parser.add_argument("--logs", type=Path, help="keep the contenders' logs in this folder")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = arguments()
    if options.isolated:
        google_provider.raise_loopback()
    elif options.peers and options.only != "memory":
        if not google_provider.can_isolate():
            raise SystemExit(
                "The peers run only in a network namespace. Pass --peers with no name to do without."
            )
        peers_python()
        with Google():
            pass  # Installs the emulator while there is a network.
        again = [sys.executable, "-m", "benchmarks.transfers", *sys.argv[1:], "--isolated"]
        raise SystemExit(subprocess.call(google_provider.isolated(again)))
    with Postgres() as postgres, Google() as google, tempfile.TemporaryDirectory() as folder:
        arena = Arena(postgres, google, options.logs or Path(folder), anonymous=options.anonymous)
        for part in (speed, memory):
            if options.only in (None, part.__name__):
                part(arena, options)


if __name__ == "__main__":
    main()
