"""BigQuery as jobs see it."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import anyio.to_thread

from airsql import lazy, settings
from airsql.backends.base import Database
from airsql.backends.google.bigquery import DIALECT, activity, diagnosis, scripts
from airsql.backends.google.bigquery.api import Api, JobRef, Resource, failure, open_api, schema_fields
from airsql.backends.google.bigquery.catalog import Name
from airsql.backends.google.bigquery.configuration import completed
from airsql.backends.google.bigquery.errors import JobFailedError
from airsql.backends.google.bigquery.locating import locate
from airsql.backends.google.bigquery.parameters import bind
from airsql.backends.google.bigquery.polls import SharedQuery
from airsql.backends.google.bigquery.results import ResultReader, facts
from airsql.backends.google.bigquery.runner import JobChain, JobSpec, cancel
from airsql.backends.google.bigquery.tables import drop, path_of
from airsql.backends.google.bigquery.writer import BigQueryWriter
from airsql.backends.google.errors import ApiError
from airsql.backends.google.extras import Extras
from airsql.errors import AirsqlError
from airsql.model.abilities import Abilities
from airsql.model.dataset import Dataset
from airsql.model.findings import Finding
from airsql.model.source import Source
from airsql.model.statements import Column, Outcome, Parameters, Query, Row, Schedule, Script
from airsql.model.table import Table
from airsql.model.waits import Activity
from airsql.model.write import Write
from airsql.runtime import background
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Connection

_T = TypeVar("_T")
_SHORT_SQL = 4096
_JOB_HISTORY_DAYS = 180


class BigQuery(Database):
    """Runs jobs under ids that come from the caller's step, so that a second run follows the first."""

    dialect = DIALECT
    abilities = Abilities(enforces_not_null=False, locks_tables=False)
    hands_over_writes = True
    facts = staticmethod(facts)

    def __init__(self, connection: Connection, options: Mapping[str, Any], attempt: Attempt) -> None:
        super().__init__(connection, options, attempt)
        self.extras = Extras(connection, options)
        self.location: str | None = self.extras.get("location")

    def api(self) -> AbstractAsyncContextManager[Api]:
        """Borrow the REST client."""
        return open_api(self.connection, self.options)

    async def execute(self, script: Script, *, limit: int) -> Outcome:
        if not script.statements:
            return Outcome()
        size = sum(map(len, script.statements))
        plan = await _lex(size, partial(scripts.plan, script.statements, autocommit=script.autocommit))
        if script.read_only and plan.writes:
            raise AirsqlError(f"This task only reads, but its SQL on {self.connection.conn_id!r} may write.")
        configuration = await _lex(size, partial(self._users_query, plan.sql, script.parameters))
        if plan.atomicity is scripts.Atomicity.NONE and not script.autocommit:
            self.attempt.log.warning("BigQuery cannot run this script as one transaction. It runs as it is.")
        name = self.job_name(writes=plan.writes)
        spec = self.job_spec(
            configuration, name=name, atomicity=plan.atomicity, repeats_changes=script.autocommit
        )
        try:
            job = await self.run(spec)
        except JobFailedError as error:
            locate(error, script, plan)
            raise
        async with self.api() as api:
            return await ResultReader(api, limit).outcome(job, plan, script.fetch, script.most_rows)

    async def poll(self, query: Query, schedule: Schedule, until: Callable[[Row | None], bool]) -> Row | None:
        if not await _lex(len(query.sql), partial(scripts.is_query, query.sql)):
            raise AirsqlError(
                f"A sensor only reads: its SQL on {self.connection.conn_id!r} must be one SELECT statement."
            )
        configuration = self._users_query(query.sql, query.parameters)
        limit = settings.MAX_EVENT_BYTES.get(self.connection.extra)

        async def first_row(attempt: Attempt) -> Row | None:
            poller = BigQuery(self.connection, self.options, attempt)
            job = await poller.run(
                poller.job_spec(configuration, name=poller.job_name(writes=False), quiet=True)
            )
            async with self.api() as api:
                return next(iter((await ResultReader(api, limit).result(job, most=1)).rows), None)

        async with self.api() as api:
            text = json.dumps(completed(configuration, self.extras)["query"], sort_keys=True)
            key = ("bigquery poll", api.google.identity, await api.project(), self.location, text)
        async with background.shared(key, lambda: nullcontext(SharedQuery())) as shared:
            return await shared.wait(self.attempt, first_row, schedule, until)

    async def write(self, query: Query, write: Write) -> Outcome:
        return await BigQueryWriter(self, write, query).once()

    async def load(self, source: Source, write: Write) -> Outcome:
        stage = await lazy.load("airsql.backends.google.bigquery.staging:stage")
        staged = await stage(self, source, write)
        writer = BigQueryWriter(
            self, write, staged.query, staged.location, is_staged=True, copyable=staged.copyable
        )
        if write.dry_run:
            return await self.attempt.moving("rehearse", writer.once)
        return await self.attempt.waiting("publish", writer.once)

    async def read(self, query: Query | Table, *, dry_run: bool = False) -> Source:
        read = await lazy.load("airsql.backends.google.bigquery.reading:read")
        source: Source = await read(self, query, dry_run=dry_run)
        return source

    async def temporary_table(self, name: str, query: Query | None) -> Table:
        location, dataset = self.location, settings.WORK_DATASET.get(self.connection.extra)
        if query and not location:
            location = (
                (await self.dry_run(query.sql, query.parameters)).get("jobReference", {}).get("location")
            )
        # A dataset has one location, and a query cannot write to another.
        if location and location.upper() != "US":
            dataset += "_" + location.lower().replace("-", "_")
        async with self.api() as api:
            place: Resource = {"project": await api.project(), "dataset": dataset, "location": location}
        return Table(self.connection.conn_id, name, temporary=True, **place)

    async def drop_temporary(self, tables: list[Table]) -> None:
        for table in tables:
            await drop(self, table)

    def diagnose(self) -> AsyncIterator[Finding]:
        return diagnosis.diagnose(self)

    async def stop(self, work: Any) -> None:
        await cancel(self, JobRef(*work))

    async def activity(self) -> Activity:
        async with self.api() as api:
            return await activity.look(api)

    async def explain(self, statements: Sequence[str]) -> str:
        async with self.api() as api:
            return await activity.explain(api, self.attempt.checkpoint)

    def receipt_place(self) -> list[str]:
        # A job's id is unique only within its project and location. The project may be the account's own.
        where, who = self.connection.digest
        return [where, str(self.extras.project or who), str(self.location)]

    @property
    def receipt_days(self) -> float:
        return _JOB_HISTORY_DAYS

    def lineage_root(self) -> tuple[str, list[str | None]]:
        return "bigquery", [self.extras.project, None]

    async def complete_datasets(self, datasets: list[Dataset]) -> None:
        async with self.api() as api:
            for dataset in datasets:
                dataset.parts[0] = dataset.parts[0] or await api.project()
            for dataset in (dataset for dataset in datasets if dataset.name):
                table = await api.find(*Name(*map(str, dataset.parts)).path) or {}
                fields = schema_fields(table)
                dataset.columns = [Column(each["name"], each["type"]) for each in fields]

    async def run_job(
        self, configuration: Resource, *, writes: bool, part: str = "", **terms: Any
    ) -> Resource:
        """Run a job inside the caller's step, and return its resource once it has succeeded.

        :param writes: Whether a retry of the task follows this job too. Otherwise it runs its own.
        :param part: Tells apart the jobs of one step.
        :param terms: More for the :class:`JobSpec`, such as its location.
        :raises JobFailedError: If it fails.
        """
        name, atomicity = self.job_name(writes=writes, part=part), await self.atomicity(configuration)
        return await self.run(self.job_spec(configuration, name=name, atomicity=atomicity, **terms))

    async def succeeded(self, part: str = "", *, location: str | None = None) -> Resource | None:
        """Return this step's writing job if any try's has succeeded, waiting for one that still runs.

        Outside the US and the EU it is found only with a location. Missing it is safe, because
        :meth:`run_job` would follow it.
        """
        spec = self.job_spec({}, name=self.job_name(writes=True, part=part), location=location)
        async with self.api() as api:
            return await JobChain(self, api, spec).succeeded()

    async def dry_run(
        self, sql: str, parameters: Parameters = None, *, location: str | None = None
    ) -> Resource:
        """Have BigQuery check and price SQL without running it. The answer's statistics hold its schema."""
        return await self.dry_run_job(self.query_configuration(sql, parameters), location=location)

    async def dry_run_job(self, configuration: Resource, *, location: str | None = None) -> Resource:
        """Have BigQuery check a job without running it."""
        async with self.api() as api:
            project, location = await api.project(), location or self.location
            body = {
                "jobReference": {"projectId": project, **({"location": location} if location else {})},
                "configuration": {**completed(configuration, self.extras), "dryRun": True},
            }
            job = await api.call("POST", "projects", project, "jobs", json=body)
        if error := failure(job):
            detail = str(error.get("message"))
            message = f"BigQuery refuses the job on {self.connection.conn_id!r}: {detail}"
            raise ApiError(message, reason=error.get("reason", ""), detail=detail)
        return job

    async def table_reference(self, table: Table) -> dict[str, str]:
        """Name a table in the API's form. Its project defaults to the one in which jobs run."""
        parts = DIALECT.name_parts(table)
        if len(parts) == 1:
            raise AirsqlError(f"The BigQuery table {parts[0]!r} needs a dataset: 'my_dataset.{parts[0]}'.")
        if len(parts) == 2:
            async with self.api() as api:
                parts.insert(0, await api.project())
        return dict(zip(("projectId", "datasetId", "tableId"), parts, strict=True))

    async def get_table(self, table: Table) -> Resource | None:
        """Return a table's resource, or ``None`` if it does not exist."""
        async with self.api() as api:
            return await api.find(*await path_of(self, table))

    def query_configuration(self, sql: str, parameters: Parameters = None) -> Resource:
        """Return the configuration of a job that runs GoogleSQL."""
        return {"query": {**bind(sql, parameters), "useLegacySql": False}}

    def job_name(self, *, writes: bool, part: str = "", prefix: str = "airsql") -> str:
        """Return what the ids of the running step's jobs start with."""
        step = self.attempt.operation if writes else self.attempt.scratch
        name = "_".join(filter(None, (prefix, step, part)))
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:1000]
        return plain if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:12]}"

    async def atomicity(self, configuration: Resource) -> scripts.Atomicity:
        """Tell what a job of this configuration leaves behind if it fails."""
        sql = configuration.get("query", {}).get("query")
        if not sql:
            return scripts.Atomicity.STATEMENT
        return (await _lex(len(sql), partial(scripts.as_written, sql))).atomicity

    def job_spec(self, configuration: Resource, *, location: str | None = None, **terms: Any) -> JobSpec:
        """Make a :class:`JobSpec` with the defaults of the connection and the task."""
        configuration = completed(configuration, self.extras)
        if fallback := terms.get("fallback"):
            terms["fallback"] = completed(fallback, self.extras)
        return JobSpec(configuration=configuration, location=location or self.location, **terms)

    async def run(self, spec: JobSpec) -> Resource:
        """Run a job whose id and options the caller has chosen."""
        async with self.api() as api:
            return await JobChain(self, api, spec).run()

    def _users_query(self, sql: str, parameters: Parameters) -> Resource:
        query = bind(sql, parameters)
        if self.extras.get("use_legacy_sql") is not None:
            query["useLegacySql"] = self.extras.flag("use_legacy_sql")
        return {"query": query}


async def _lex(size: int, work: Callable[[], _T]) -> _T:
    return work() if size < _SHORT_SQL else await anyio.to_thread.run_sync(work)
