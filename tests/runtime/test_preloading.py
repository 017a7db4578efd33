import subprocess
import sys

SCRIPT = """
import sys, threading
from airflow.jobs.job import Job
from airflow.sdk.execution_time.task_runner import TaskRunnerMarker
from airflow.sdk.listener import get_listener_manager

get_listener_manager().hook.on_starting(component=TaskRunnerMarker())
assert not {"airsql.operators", "asyncpg"} & sys.modules.keys()
threads = threading.active_count()
Job()
assert {"airsql.operators", "airsql.backends.postgres.database"} <= sys.modules.keys()
assert not {"pandas", "pyarrow", "duckdb", "aiohttp"} & sys.modules.keys()
assert threading.active_count() == threads
assert sys.modules["jinja2.lexer"]._lexer_cache
"""


def test_a_scheduler_preloads_only_what_is_light_and_other_tasks_load_nothing():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
