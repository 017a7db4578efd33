"""Running a job exactly once.

A step's jobs form a chain of ids, ``name_0``, ``name_1`` and so on. Every run of the step walks the chain
from its start: BigQuery refuses a second job with the same id, and the run then follows the first. A job is
added only after the one before it has failed, so at most one succeeds.
"""

from __future__ import annotations

import datetime as dt
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import anyio

from airsql.backends.google.bigquery import labels, leftovers
from airsql.backends.google.bigquery.api import (
    NEW_JOB_SECONDS,
    UNFINISHED,
    Api,
    JobRef,
    Resource,
    failure,
    is_done,
    open_api,
    statistics,
)
from airsql.backends.google.bigquery.errors import JobFailedError
from airsql.backends.google.bigquery.scripts import Atomicity
from airsql.backends.google.bigquery.watcher import shared_watcher
from airsql.backends.google.errors import ApiError
from airsql.backends.google.extras import Extras
from airsql.errors import AirsqlError, DeadlineError, TransientError
from airsql.runtime.retry import backoff, retry_transient

if TYPE_CHECKING:
    from airsql.backends.base import Database

Submit = Callable[[Resource], Awaitable[Resource]]

_MAX_INTERNAL_ERRORS = 5
_STATEMENT_ERRORS = ("invalidQuery", "notFound", "accessDenied")
# As long as BigQuery itself keeps a statement in a table's queue.
_CONTENTION_SECONDS = 7 * 3600
_PAUSES_BEFORE_CANCEL = (0.0, 0.5, 1.5)


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """A job to run.

    :param name: What the ids of its chain start with.
    :param submit: Given the job's resource, creates it in place of ``jobs.insert``, as an upload does.
    :param before: Awaited before each request to create a job.
    :param fallback: The configuration that the chain goes on with if a copy job fails or is refused.
    :param check_attach: Raises if airsql must not attach to a job that another operation made with its id.
    :param repeats_changes: Whether a later try starts a script again that failed after it had changed rows.
    :param cancel: Whether the job is stopped when the try ends before it.
    :param timeout: The seconds for which a try waits for a job, over all the runs of its step.
    :param interval: The seconds between requests for its state.
    :param quiet: Whether its start goes unlogged.
    """

    name: str
    configuration: Resource
    location: str | None = None
    atomicity: Atomicity = Atomicity.STATEMENT
    submit: Submit | None = None
    before: Callable[[JobRef], Awaitable[None]] | None = None
    fallback: Resource | None = None
    check_attach: Callable[[Resource], None] | None = None
    repeats_changes: bool = True
    cancel: bool = True
    timeout: float | None = None
    interval: float | None = None
    quiet: bool = False


class JobChain:
    """One run of a step, walking its chain of jobs."""

    def __init__(self, database: Database, api: Api, spec: JobSpec) -> None:
        self._database = database
        self._attempt = database.attempt
        self._checkpoint = database.attempt.checkpoint
        self._api = api
        self._spec = spec
        self._ref = JobRef("", "", spec.location)
        self._followed: Resource | None = None
        self._job_number = 0
        self._internal_errors = 0
        self._has_fallback = bool(spec.fallback)

    async def run(self) -> Resource:
        """Return the job that succeeded.

        :raises JobFailedError: If one failed in a way that another would too.
        """
        await retry_transient(self._stop_replaced)
        return await retry_transient(self._run_chain)

    async def succeeded(self) -> Resource | None:
        """Return the job that succeeded, if there is one, waiting for any that runs and starting none."""
        while job := await self._api.find_job(await self._next_ref()):
            self._ref, self._followed = JobRef.of(job), job
            self._attempt.log.info("Attached to BigQuery job %s.", self._ref)
            withdraw = self._cancel_on_end()
            job = await self._wait(job)
            withdraw()
            if await self._has_committed(job):
                return self._noted(job)
            self._job_number += 1
        return None

    async def _stop_replaced(self) -> None:
        """If a clear made this operation replace an unfinished one, see that its job does not write last."""
        name = self._checkpoint.lock_name(self._spec.name)
        for link in itertools.count() if name != self._spec.name else ():
            ref = JobRef(await self._project(), f"{name}_{link}", self._spec.location)
            if not (job := await self._api.find_job(ref)):
                return
            if self._spec.cancel and _can_stop(job):
                await self._api.cancel_job(JobRef.of(job))
            self._ref = JobRef.of(job)
            await self._wait(job)

    async def _next_ref(self) -> JobRef:
        self._ref = JobRef(
            await self._project(), f"{self._spec.name}_{self._job_number}", self._spec.location
        )
        self._followed = None
        return self._ref

    async def _project(self) -> str:
        """Return the project in which jobs run. A default that differs between processes is not followed.

        An id is unique only within a project, so the job would run once in each.
        """
        project, conn_id = await self._api.project(), self._api.google.conn_id
        if Extras(self._database.connection, self._database.options).project:
            return project
        first = self._checkpoint.journal.setdefault(f"project of {conn_id}", project)
        if first != project:
            problem = (
                f"Connection {conn_id!r} names no project, and its default is {project!r} here but was "
                f"{first!r} when this try began. Set the connection's project."
            )
            self._attempt.log.warning("%s", problem)
            self._attempt.leave_the_triggerer()
            raise AirsqlError(f"{problem} A write that was under way may have happened in {first!r}.")
        return project

    async def _run_chain(self) -> Resource:
        while True:
            await self._next_ref()
            withdraw = self._cancel_on_end()
            try:
                initial, is_new = await self._create_or_attach(withdraw)
            except ApiError as refusal:
                if self._falls_back(refusal):
                    continue
                raise
            job = await self._wait(initial)
            withdraw()
            if await self._has_committed(job):
                for warning in (job["status"].get("errors") or [])[:10]:
                    self._attempt.log.warning("BigQuery job %s says: %s", self._ref, warning.get("message"))
                return self._noted(job)
            was_done = is_done(initial) and not is_new
            error = self._error_to_retry(job, was_done)
            if self._spec.atomicity is Atomicity.NONE and not self._spec.repeats_changes:
                await leftovers.refuse_repeating(self._api, error)
            self._job_number += 1
            if labels.earlier_try(job, self._checkpoint):
                self._attempt.log.warning("An earlier try's job is followed by a new one. %s", error)
            elif error.is_contention and not was_done:
                self._attempt.log.info("Other writers were in the way, so the job is sent again. %s", error)
                with self._attempt.sent():
                    await anyio.sleep(backoff(self._job_number))
            elif (error.is_throttled or not self._falls_back(error)) and not was_done:
                raise TransientError(str(error)) from error

    def _falls_back(self, error: Exception) -> bool:
        """Go on with the fallback, if there is one and it is not in use yet."""
        if not (fallback := self._spec.fallback):
            return False
        self._attempt.log.info("The rows are not copied, but inserted. %s", error)
        self._spec = replace(self._spec, configuration=fallback, fallback=None)
        return True

    def _noted(self, job: Resource) -> Resource:
        """Return the job that succeeded, noting the time of its commit if another try made it."""
        if not labels.this_try(job, self._checkpoint):
            ended = int(statistics(job).get("endTime", 0)) / 1000
            self._checkpoint.note_earlier_commit(dt.datetime.fromtimestamp(ended, dt.UTC))
        return job

    def _cancel_on_end(self) -> Callable[[], None]:
        if not self._spec.cancel:
            return lambda: None
        return self._database.stop_on_end(
            lambda: cancel(self._database, self._ref, self._followed), lambda: list(self._ref)
        )

    async def _create_or_attach(self, withdraw: Callable[[], None]) -> tuple[Resource, bool]:
        sent = 0

        async def create() -> Resource:
            nonlocal sent
            if self._spec.before:
                await self._spec.before(self._ref)
            sent += 1
            body = {"jobReference": self._ref.resource(), "configuration": self._configuration()}
            if self._spec.submit:
                return await self._spec.submit(body)
            return await self._api.call("POST", "projects", self._ref.project, "jobs", once=True, json=body)

        try:
            job, is_new = await retry_transient(create), True
        except ApiError as error:
            if error.status != 409:
                if sent <= 1:
                    withdraw()
                raise
            self._ref = self._ref.located_by(error.detail)
            job, is_new = await self._existing(), False
        self._ref, self._followed = JobRef.of(job), job
        if self._spec.check_attach and not is_new and not labels.same_operation(job, self._checkpoint):
            withdraw()
            self._spec.check_attach(job)
        if not self._spec.quiet:
            self._attempt.log.info("%s BigQuery job %s.", "Started" if is_new else "Attached to", self._ref)
        return job, is_new

    def _configuration(self) -> Resource:
        configuration = dict(self._spec.configuration)
        configuration["labels"] = {**(configuration.get("labels") or {}), **labels.of(self._checkpoint)}
        if self._checkpoint.deadline is not None:
            left = int((self._checkpoint.deadline - time.time()) * 1000)
            if left <= 0:
                raise DeadlineError(f"The task's time ran out before BigQuery job {self._ref} was sent.")
            if _can_stop({"configuration": configuration}):
                configuration["jobTimeoutMs"] = str(min(left, int(configuration.get("jobTimeoutMs") or left)))
        return configuration

    async def _existing(self) -> Resource:
        give_up_at, misses = time.monotonic() + NEW_JOB_SECONDS, 0
        while (job := await self._api.search_job(self._ref)) is None:
            if time.monotonic() > give_up_at:
                raise AirsqlError(
                    f"BigQuery says that job {self._ref} exists, but does not show it to connection "
                    f"{self._api.google.conn_id!r}. Give the task a location, and retry it."
                )
            misses += 1
            await anyio.sleep(backoff(misses))
        return job

    async def _wait(self, job: Resource) -> Resource:
        if is_done(job):
            return job
        timeout = self._spec.timeout
        since = max(int(statistics(job).get("creationTime", 0)) / 1000, self._checkpoint.started)
        async with shared_watcher(self._database, self._api, self._ref.project) as watcher:
            left = None if timeout is None else since + timeout - time.time()
            with self._attempt.sent(), anyio.move_on_after(left):
                return await watcher.wait(job, self._spec.interval)
        raise AirsqlError(
            f"BigQuery job {self._ref} on connection {self._api.google.conn_id!r} did not end within "
            f"result_timeout ({timeout:g} s)."
        )

    async def _has_committed(self, job: Resource) -> bool:
        if not (error := failure(job)):
            return True
        # The job may be of another release than this one, which would have sent other SQL.
        sql = job.get("configuration", {}).get("query", {}).get("query", "")
        atomicity = self._spec.atomicity
        if atomicity is Atomicity.STATEMENT and sql.startswith("BEGIN TRANSACTION;"):
            atomicity = Atomicity.TRANSACTION
        if atomicity is not Atomicity.TRANSACTION or error.get("reason") in _STATEMENT_ERRORS:
            return False
        # A cancel or an internal error can end a script just after its COMMIT.
        return any(
            statistics(child, "query").get("statementType") == "COMMIT_TRANSACTION"
            and "DONE" in (child.get("state"), child.get("status", {}).get("state"))
            and not failure(child)
            for child in await self._api.child_jobs(job)
        )

    def _error_to_retry(self, job: Resource, was_done: bool) -> JobFailedError:
        """Return a failed job's error if another job should follow it, and raise the error otherwise."""
        may_be_partial = self._spec.atomicity is Atomicity.NONE
        error = JobFailedError(job, self._api.google.conn_id, may_be_partial=may_be_partial)
        if labels.earlier_try(job, self._checkpoint):
            # A retry or a clear asks for a new run, but cannot have known of a failure that came after it.
            ended_before = (
                was_done and int(statistics(job).get("endTime", 0)) <= self._checkpoint.started * 1000
            )
            if not may_be_partial or ended_before or error.reason == "stopped":
                return error
        elif self._checkpoint.deadline is not None and time.time() >= self._checkpoint.deadline:
            raise DeadlineError(f"The task's time ran out. {error}")
        elif labels.this_try(job, self._checkpoint) and not may_be_partial:
            self._internal_errors += error.is_internal
            waited = time.time() - self._checkpoint.started
            if (
                error.is_throttled
                or (error.is_contention and waited < _CONTENTION_SECONDS)
                or (error.is_internal and self._internal_errors < _MAX_INTERNAL_ERRORS)
                or ("copy" in job["configuration"] and self._has_fallback and error.reason != "stopped")
            ):
                return error
        raise error


async def cancel(database: Database, ref: JobRef, job: Resource | None = None) -> None:
    """Cancel a job if it runs, and this try or an earlier one of its operation made it."""
    checkpoint = database.attempt.checkpoint
    async with open_api(database.connection, database.options) as api:
        # An insert that was cut short may still be on its way.
        for pause in _PAUSES_BEFORE_CANCEL:
            if job is None:
                await anyio.sleep(pause)
                job = await api.search_job(ref, UNFINISHED)
        if job is None or not _can_stop(job):
            return
        if labels.this_try(job, checkpoint) or labels.earlier_try(job, checkpoint):
            await api.cancel_job(JobRef.of(job))
            database.attempt.log.info("Cancelled BigQuery job %s.", JobRef.of(job))


def _can_stop(job: Resource) -> bool:
    """A copy goes on after its job is cancelled, and a retry that saw it as failed would copy again."""
    return not is_done(job) and "copy" not in job.get("configuration", {})
