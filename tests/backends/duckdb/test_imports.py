"""A task whose rows stay in DuckDB does not pay for importing pandas."""

import subprocess
import sys

SCRIPT = """
import asyncio, sys
from airsql.jobs.base import advance
from airsql.runtime.attempt import Attempt
from tests.faults.running import execute, write

for job in (write(sys.argv[1], "SELECT 1 AS n"), execute(sys.argv[1], "SELECT n FROM done")):
    outcome = asyncio.run(advance(job, Attempt())).result()
assert outcome.results[0].rows == [(1,)]
assert "pandas" not in sys.modules
"""


def test_a_write_and_a_statement_import_no_pandas(duck):
    subprocess.run([sys.executable, "-c", SCRIPT, duck.conn_id], check=True)
