"""One fault test's databases, and the means to watch and disturb its run."""

import asyncio
import contextlib
import functools
import os
import signal

from airsql.devtools.servers.process import wait_until
from airsql.jobs.base import advance
from airsql.runtime.attempt import Attempt
from tests.faults.running import execute
from tests.support.gates import Gates


def until(condition, what):
    return wait_until(condition, what, timeout=90, interval=0.15)


def promptly():
    """The seconds within which unwanted work must stop: five, unless the machine has more work than cores."""
    return 5 * max(1, os.getloadavg()[0] / len(os.sched_getaffinity(0)))


class Scene:
    def __init__(self, stack, pg, pgbouncer, bq, google):
        self.stack, self.bq, self.google = stack, bq, google
        self.gates = Gates(pg)
        # The first write makes the receipt table. If a test held it inside its COMMIT, the rest would wait.
        asyncio.run(advance(execute(pg.conn_id, "CREATE TABLE first_write ()"), Attempt()))
        bq.rows("CREATE TABLE done (task STRING)")
        self.hold = google.hold("AS task")
        self.connections = {
            "pg": pg.connection,
            "pooled": pgbouncer.connection(pg.database),
            "bq": bq.connection,
        }
        self.conf = {"dataset": bq.schema}
        self._prefix = pg.conn_id
        self.run = None

    def connect(self, name, fields):
        self.conf[name] = self.stack.api.add_connection(f"{self._prefix}_{name}", fields)

    def start(self, dag_id, **connections):
        for name, fields in (self.connections | connections).items():
            self.connect(name, fields)
        self.run = self.stack.api.trigger(dag_id, self.conf)
        return self.run

    def jobs(self, task):
        """The task's BigQuery jobs, oldest first."""
        jobs = self.google.jobs.values()
        return [job for job in jobs if job.configuration["labels"]["airflow-task"] == task]

    def working(self):
        """The backend or the unfinished job of each task that has one."""
        jobs = [job for job in self.google.jobs.values() if job.state != "DONE"]
        return self.gates.waiting() | {job.configuration["labels"]["airflow-task"]: job.id for job in jobs}

    def running(self):
        return self.gates.pids() | {job.id for job in self.google.jobs.values() if job.state != "DONE"}

    def wait_for_work(self, *tasks, unlike=None):
        """Wait until each task has a backend or a job, other than the one in ``unlike``, and return them."""

        def started():
            work = self.working()
            is_new = all(work.get(task) not in (None, (unlike or {}).get(task)) for task in tasks)
            return is_new and {task: work[task] for task in tasks}

        try:
            return until(started, f"work of {tasks}")
        except TimeoutError as error:
            raise TimeoutError(f"{error} There is {self.working()}, of {self.run.states()}.") from None

    def wait_for_stop(self, work):
        wait_until(lambda: not self.running() & set(work), "the work to stop", timeout=promptly())

    def wait_for_log(self, text, task, times=1):
        until(lambda: self.stack.log(self.run, task).count(text) >= times, f"{task} to log {text!r}")

    def wait_for_triggers(self, triggerer, event, *tasks):
        """Wait until Airflow logs that each task's trigger is ``starting``, or has ``completed``."""

        def is_logged(task):
            # A line that comes after Airflow has closed the task's log goes to the triggerer's own.
            lines = (self.stack.log(self.run, task) + triggerer.output()).splitlines()
            return any(f"{self.run.run_id}/{task}/" in line and event in line for line in lines)

        for task in tasks:
            until(functools.partial(is_logged, task), f"the trigger of {task} to log {event!r}")

    def finish(self):
        """Let everything through, and return each task's state and try."""
        self.gates.open()
        self.gates.open("commits")
        self.hold.release()
        try:
            self.run.wait(timeout=180)
        except TimeoutError as error:
            for task, state in self.run.states().items():
                if state not in ("success", "failed"):
                    error.add_note(f"The log of {task}:\n{self.stack.log(self.run, task)}")
            raise
        assert not self.running()
        return {name: (task["state"], task["try_number"]) for name, task in self.run.tasks().items()}

    def done(self):
        return sorted(self.gates.done() + [task for (task,) in self.bq.rows("SELECT task FROM done")])

    def variables(self):
        found = self.stack.api.call("GET", "variables", limit=1000)["variables"]
        return [variable["key"] for variable in found if self.run.run_id in str(variable["description"])]

    def stall(self, triggerer):
        """Send SIGSTOP, at a moment when the triggerer locks none of Airflow's own rows."""

        def stalled():
            triggerer.signal(signal.SIGSTOP)
            ports = [s.laddr.port for process in triggerer.family() for s in process.net_connections("tcp")]
            busy = "SELECT FROM pg_stat_activity WHERE client_port = ANY(%s) AND state <> 'idle'"
            if not self.stack.metadata.rows(busy, [ports]):
                return True
            triggerer.signal(signal.SIGCONT)

        until(stalled, "the triggerer to be between transactions")

    @contextlib.contextmanager
    def one_triggerer(self):
        """Have all triggers start on the triggerer that is yielded. The other one takes part afterwards."""
        holder, spare = sorted(self.stack.triggerers, key=lambda each: each.family()[0].create_time())
        self.stall(spare)
        yield holder
        spare.signal(signal.SIGCONT)

    def pause(self, is_paused):
        self.stack.api.call("PATCH", f"dags/{self.run.dag_id}", {"is_paused": is_paused})

    def close(self):
        for triggerer in self.stack.triggerers:
            triggerer.signal(signal.SIGCONT)
            triggerer.start()
        if self.run and self.run.state() not in ("success", "failed"):
            self.run.mark_failed()
