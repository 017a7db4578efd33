#!/usr/bin/env python3
"""Run airsql from a checkout. Each command first makes or updates a virtual environment beside this file."""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CONSTRAINTS = ROOT / "constraints.txt"
EXAMPLE_BACKEND = ROOT / "examples" / "sqlite_backend"
PYTHONS = ">=3.11.3,<3.15"
COMMANDS = {
    "demo": "run an example pipeline on a throwaway Postgres and Airflow; --keep leaves them up",
    "test": "run the tests; further arguments go to pytest",
    "lint": "run ruff, the import linter and mypy",
    "bench": "run the module benchmarks.NAME with the further arguments",
    "pin": "rewrite constraints.txt with the newest versions",
}


def call(*command: object) -> None:
    """Run a command, and end this program if it fails."""
    if status := subprocess.call([str(part) for part in command]):
        sys.exit(status)


def provide_uv() -> None:
    """Put uv on PATH, installing it inside the checkout if the machine has none."""
    tools = ROOT / ".venv-uv"
    os.environ["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    os.environ["PATH"] += f"{os.pathsep}{tools / 'bin'}"
    if shutil.which("uv"):
        return
    # Debian's Python can lack either venv's pip or a pip of its own.
    if (
        subprocess.run([sys.executable, "-m", "venv", "--clear", str(tools)], capture_output=True).returncode
        == 0
    ):
        call(tools / "bin/python", "-m", "pip", "install", "--quiet", "uv")
    elif subprocess.call(
        [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", f"--target={tools}", "uv"]
    ):
        sys.exit("Could not install uv. Install it, or this Python's pip or venv (Debian: python3-venv).")


def activate(group: str, airflow: str | None) -> None:
    """Make the environment unless it is up to date, and put it first on PATH."""
    folder = ROOT / (
        ".venv" + ("" if group == "dev" else f"-{group}") + (f"-airflow-{airflow}" if airflow else "")
    )
    inputs = (ROOT / "pyproject.toml", EXAMPLE_BACKEND / "pyproject.toml", CONSTRAINTS)
    wanted = hashlib.sha256(bytes(ROOT) + b"".join(path.read_bytes() for path in inputs))
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != wanted.hexdigest():
        print(f"Setting up {folder.name}. This takes a minute, once.", flush=True)
        if not (folder / "bin/python").exists():
            python = sys.executable if (3, 11, 3) <= sys.version_info < (3, 15) else PYTHONS
            call("uv", "venv", "--quiet", "--clear", "--python", python, folder)
        # The pins belong to the newest Airflow, and another needs other versions of its own dependencies.
        versions = [f"apache-airflow=={airflow}.*"] if airflow else ["--constraint", CONSTRAINTS]
        options = ["--quiet", "--compile-bytecode", "--python", folder]
        packages = ["--editable", ".[all]", "--editable", EXAMPLE_BACKEND]
        call("uv", "pip", "install", *options, *packages, "--group", group, *versions)
        stamp.write_text(wanted.hexdigest())
    # A build leaves this behind. With the checkout on its path, Airflow would load airsql's plugin twice.
    shutil.rmtree(ROOT / "airflow_provider_airsql.egg-info", ignore_errors=True)
    os.environ["VIRTUAL_ENV"] = str(folder)
    os.environ["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"


def pin() -> None:
    sources = [
        "pyproject.toml",
        "--all-extras",
        "--group",
        "dev",
        "--universal",
        "--python-version",
        "3.11.3",
    ]
    call(
        "uv",
        "pip",
        "compile",
        *sources,
        "--upgrade",
        "--quiet",
        "--no-header",
        "--no-annotate",
        "-o",
        CONSTRAINTS,
    )


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        # After a benchmark's name, --help is for the benchmark.
        command = commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False, add_help=name != "bench"
        )
        command.add_argument("--airflow", metavar="VERSION", help="use this Airflow, such as 3.3")
        if name == "bench":
            modules = sorted(ROOT.glob("benchmarks/*.py"))
            command.add_argument("name", choices=[m.stem for m in modules if "__main__" in m.read_text()])
    return parser.parse_known_args()


def main() -> None:
    options, rest = parse_arguments()
    os.chdir(ROOT)
    provide_uv()
    if options.command == "pin":
        return pin()
    # The peers that benchmarks measure stay out of the tests' environment, where airsql must do without them.
    activate("bench" if options.command == "bench" else "dev", options.airflow)
    # An installed package has bytecode. Under PYTHONDONTWRITEBYTECODE every task here would compile it anew.
    call("python", "-m", "compileall", "-q", "airsql", "triggers")
    if options.command == "lint":
        call("ruff", "check")
        call("ruff", "format", "--check")
        call("lint-imports", "--no-cache", "--no-logo")
        command = ["mypy"]
    elif options.command == "bench":
        command = ["python", "-m", f"benchmarks.{options.name}"]
    else:
        command = (
            ["airsql", "demo"] if options.command == "demo" else ["pytest", *([] if rest else ["-n", "2"])]
        )
    os.execvp(command[0], command + rest)


if __name__ == "__main__":
    main()
