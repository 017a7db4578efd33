"""Running a BigQuery job whose configuration the user wrote."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from airsql.backends.google.bigquery import lineage
from airsql.backends.registry import open_database
from airsql.errors import AirsqlError
from airsql.model.codec import portable
from airsql.model.lineage import Lineage
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from airsql.runtime.job import Job

if TYPE_CHECKING:
    from airsql.backends.google.bigquery.database import BigQuery


@portable("insert_job")
@dataclass(frozen=True)
class InsertJob(Job):
    """Run a query, load, extract or copy job once, and return its facts.

    :param prefix: What the job's id starts with.
    :param name: Stands for the operation's key in the id, so that other operations can meet the same job.
    :param reattach_states: The states in which another operation's job is followed.
    :param timeout: The seconds for which a try waits for the job.
    """

    endpoint: Endpoint
    configuration: dict[str, Any]
    prefix: str = "airsql"
    name: str | None = None
    reattach_states: list[str] = field(default_factory=list)
    cancel_on_kill: bool = True
    timeout: float | None = None
    poll_interval: float | None = None

    async def run(self, attempt: Attempt, step: str = "job") -> dict[str, Any]:
        return await attempt.waiting(step, partial(self._run, attempt))

    def overwrites(self) -> bool:
        sections = (self.configuration.get(kind, {}) for kind in ("query", "load", "copy"))
        return "extract" in self.configuration or any(
            section.get("writeDisposition", "").startswith("WRITE_TRUNCATE") for section in sections
        )

    def shown_sql(self) -> str | None:
        return cast("str | None", self.configuration.get("query", {}).get("query"))

    def lineage(self, result: object) -> Lineage:
        return lineage.job_lineage(self.endpoint, self.configuration)

    async def _run(self, attempt: Attempt) -> dict[str, Any]:
        bigquery = cast("BigQuery", await open_database(self.endpoint, attempt))
        if self.configuration.get("dryRun"):
            estimate = (await bigquery.dry_run_job(self.configuration)).get("statistics", {})
            return {"bytes_processed": int(estimate.get("totalBytesProcessed", 0))}
        spec = bigquery.job_spec(
            self.configuration,
            name=self.name or bigquery.job_name(writes=True, prefix=self.prefix),
            atomicity=await bigquery.atomicity(self.configuration),
            check_attach=partial(self._check_reattach, attempt.checkpoint.started),
            cancel=self.cancel_on_kill,
            timeout=self.timeout,
            interval=self.poll_interval,
        )
        job = await bigquery.run(spec)
        facts, statistics = bigquery.facts(job), job.get("statistics", {})
        if counts := statistics.get("extract", {}).get("destinationUriFileCounts"):
            facts |= {
                "file_counts": list(map(int, counts)),
                "created": int(statistics["creationTime"]) / 1000,
            }
        return facts

    def _check_reattach(self, started: float, job: dict[str, Any]) -> None:
        state = job["status"]["state"]
        if state == "DONE":
            # An earlier run of this trigger may have been following it.
            ended = int(job.get("statistics", {}).get("endTime", 0)) / 1000
            if ended > started and "RUNNING" in self.reattach_states:
                return
        elif state in self.reattach_states:
            return
        follow = "" if state == "DONE" else f", or add {state!r} to reattach_states to wait for it"
        raise AirsqlError(
            f"BigQuery job {job['jobReference']['jobId']} on {self.endpoint.conn_id!r} exists already, "
            f"and is {state}. Set force_rerun=True to run a new one{follow}."
        )
