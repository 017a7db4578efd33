"""The operator for any BigQuery job."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import jinja2

from airsql import links
from airsql.compat.task_instances import position
from airsql.errors import AirsqlError
from airsql.operators import late
from airsql.operators.google import DEFAULT_CONNECTION
from airsql.operators.sql import DatabaseOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airsql.backends.google.jobs.insert_job import InsertJob
    from airsql.operators.scope import Scope
    from airsql.runtime.connections import Endpoint

_KINDS = ("query", "load", "extract", "copy")
_STATES = ("PENDING", "RUNNING", "DONE")
_JOB_ID = re.compile(r"[A-Za-z0-9_-]{1,900}")


class BigQueryJobOperator(DatabaseOperator):
    """The base of the operators that run one BigQuery job.

    The job runs once: a retry follows the job of the try before it, and starts another only if that failed.

    :param job_id: What the job's id starts with.
    :param force_rerun: ``False`` makes the id from the configuration, so that the job is not run again by a
        clear or, with ``job_id``, by another DAG run.
    :param reattach_states: With ``force_rerun=False``, wait for a job that exists and is in one of these
        states, instead of failing.
    :param cancel_on_kill: Cancel the job when the task is cleared, marked or passes ``result_timeout``.
    :param result_timeout: Fail once the try has waited this many seconds for the job.
    :param poll_interval: The seconds between requests for the job's state. By default they grow to one.
    :param result_retry: Refused: transient errors are always retried.
    :param durable: Only ``True`` is taken.
    """

    template_fields: Sequence[str] = ("job_id", "gcp_conn_id", *DatabaseOperator.template_fields)

    def __init__(
        self,
        *,
        gcp_conn_id: str = DEFAULT_CONNECTION,
        job_id: str | None = None,
        force_rerun: bool = True,
        reattach_states: Collection[str] | None = None,
        cancel_on_kill: bool = True,
        result_timeout: float | None = None,
        poll_interval: float | None = None,
        result_retry: object = None,
        durable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if result_retry is not None:
            raise AirsqlError("result_retry is not supported: transient errors are retried. Leave it out.")
        if durable is False:
            raise AirsqlError("durable=False is not supported: a retry would write twice. Leave it out.")
        if unknown := set(reattach_states or ()) - set(_STATES):
            raise AirsqlError(f"reattach_states is a set of {', '.join(_STATES)}, but has {sorted(unknown)}.")
        for name, seconds in (("result_timeout", result_timeout), ("poll_interval", poll_interval)):
            if seconds is not None and not seconds > 0:
                raise AirsqlError(f"{name} must be a positive number of seconds, not {seconds!r}.")
        self.gcp_conn_id = gcp_conn_id
        self.job_id = job_id
        self.force_rerun = force_rerun
        self.reattach_states = reattach_states
        self.cancel_on_kill = cancel_on_kill
        self.result_timeout = result_timeout
        self.poll_interval = poll_interval

    def insert_job(self, scope: Scope, endpoint: Endpoint, configuration: dict[str, Any]) -> InsertJob:
        """Return the job that runs a rendered configuration."""
        if self.job_id and not _JOB_ID.fullmatch(str(self.job_id)):
            raise AirsqlError(f"job_id may have up to 900 letters, digits, _ and -, unlike {self.job_id!r}.")
        late.google_endpoint(self.gcp_conn_id)  # Refuses a connection of another type.
        return late.InsertJob(
            endpoint,
            configuration,
            prefix=str(self.job_id or "airsql"),
            name=None if self.force_rerun else self._fixed_name(scope.context, configuration),
            reattach_states=sorted(self.reattach_states or ()),
            cancel_on_kill=self.cancel_on_kill,
            timeout=self.result_timeout,
            poll_interval=self.poll_interval,
        )

    def _fixed_name(self, context: Context, configuration: dict[str, Any]) -> str:
        place = [self.dag_id, self.task_id, context["run_id"], *position(context)]
        text = json.dumps([configuration, None if self.job_id else place], sort_keys=True, default=str)
        return f"{self.job_id or 'airsql'}_{hashlib.sha256(text.encode()).hexdigest()[:32]}"


class BigQueryInsertJobOperator(BigQueryJobOperator):
    """Run a query, load, extract or copy job, and return its id.

    :param configuration: The job's ``configuration`` as the REST API spells it, or the name of a ``.json``
        file that holds it. Its texts are templates. The query is one in which values stay values, and may be
        the name of a ``.sql`` file. Of a list of queries only the first runs, as in Google's provider, so the
        others must not write.
    """

    template_fields: Sequence[str] = ("configuration", *BigQueryJobOperator.template_fields)
    template_fields_renderers: ClassVar[dict[str, str]] = {
        "configuration": "json",
        "configuration.query.query": "sql",
    }
    sql_fields: ClassVar[Sequence[str]] = ("sql",)

    def __init__(self, *, configuration: Mapping[str, Any] | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.configuration: Any = configuration
        self.sql: Any = None

    def plan(self, scope: Scope) -> InsertJob:
        configuration = self.configuration
        if not isinstance(configuration, Mapping) or [
            isinstance(configuration[kind], Mapping) for kind in _KINDS if kind in configuration
        ] != [True]:
            raise AirsqlError(
                "configuration must be a dict, or valid JSON before it is rendered, with a dict under "
                f"one of {', '.join(_KINDS)}. Got {repr(configuration)[:80]}."
            )
        endpoint = self.endpoint(self.gcp_conn_id)
        if "query" in configuration:
            late.google_endpoint(self.gcp_conn_id)
            draft = scope.draft(self._first_query(scope, _query_text(configuration)))
            endpoint = self.endpoint(self.gcp_conn_id, scope.tables([draft]))
            self.configuration = _with_query(configuration, late.Sql(scope.fill(draft, self.gcp_conn_id)))
        return self.insert_job(scope, endpoint, dict(self.configuration))

    def _first_query(self, scope: Scope, given: Any) -> Any:
        """BigQuery runs only the first query of a list. Refuse one whose others would be missed."""
        if not (given and isinstance(given, list | tuple)):
            return given
        remedy = "To run them all, join them with semicolons."
        for template in given[1:]:
            if not late.is_query(scope.fill(scope.draft(template), self.gcp_conn_id)):
                raise AirsqlError(f"Only the first query of a list runs, but a later one may write. {remedy}")
        if len(given) > 1:
            self.log.warning("Only the first of the %d queries runs. %s", len(given), remedy)
        return given[0]

    def conclude(self, context: Context, job: InsertJob, result: dict[str, Any]) -> str | None:
        self.configuration = job.configuration
        self.report(context, {name: value for name, value in result.items() if name != "created"})
        for kind in _KINDS:
            table = job.configuration.get(kind, {}).get(
                "sourceTable" if kind == "extract" else "destinationTable"
            )
            if table and "job_id" in result:
                project = table.get("projectId") or result["project_id"]
                self.link(links.to_resource(project, table["datasetId"], table["tableId"]))
        return result.get("job_id")

    def render_arguments(self, context: Context, environment: jinja2.Environment) -> None:
        """Keep the query from Airflow's rendering, which would write values into it as they are."""
        self.sql = None
        if self.configuration not in self.upstream_data:
            self.configuration = _parsed(self.configuration, environment)
            if (text := _query_text(self.configuration)) is not None:
                self.sql, self.configuration = text, _with_query(self.configuration, None)
        template = self.sql
        super().render_arguments(context, environment)
        text = self.sql if template is not None else _query_text(self.configuration)
        # A query that came with another task's output is data, not a template.
        if template is None and isinstance(text, str | list):
            text = late.Sql(text) if isinstance(text, str) else list(map(late.Sql, text))
        if text is not None:
            self.configuration = _with_query(self.configuration, text)


def _parsed(configuration: Any, environment: jinja2.Environment) -> Any:
    if isinstance(configuration, str):
        text = configuration
        if text.endswith(".json") and environment.loader:
            text = environment.loader.get_source(environment, text)[0]
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return configuration


def _query_text(configuration: Any) -> Any:
    query = configuration.get("query") if isinstance(configuration, Mapping) else None
    return query.get("query") if isinstance(query, Mapping) else None


def _with_query(configuration: Mapping[str, Any], text: Any) -> dict[str, Any]:
    return {**configuration, "query": {**configuration["query"], "query": text}}
