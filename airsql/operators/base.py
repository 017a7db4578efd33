"""The base of every airsql operator, and the only code that defers."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import Asset
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, AirflowTaskTimeout
from airflow.sdk.log import mask_secret

from airsql import lazy, settings
from airsql.compat import task_instances
from airsql.compat.assets import asset_of
from airsql.errors import AirsqlError, DeadlineError, OutageError
from airsql.lineage import Trail
from airsql.model import codec
from airsql.model.file import File
from airsql.model.reference import Reference
from airsql.model.table import Table
from airsql.operators import keywords, late, masking, operation_keys
from airsql.operators.dates import explaining_no_date
from airsql.operators.inline import InlineRun
from airsql.operators.rendering import TemplatedOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airsql.jobs.base import Envelope
    from airsql.operators.scope import Scope
    from airsql.runtime.attempt import Checkpoint
    from airsql.runtime.job import Job

# The trigger keeps the deadline. Airflow's own timeout only catches a trigger that no triggerer runs.
_BACKSTOP_SECONDS = 60

Shown = Mapping[str, str | list[str]]


@dataclass(frozen=True)
class NextJob:
    """What :meth:`JobOperator.conclude` returns to have another job run in the same try."""

    job: Job


class JobOperator(TemplatedOperator):
    """Turn arguments into a job, and run it to its end. Subclasses write :meth:`plan` and :meth:`conclude`.

    :param deferrable: Wait on the triggerer for work that takes longer than ``[airsql] inline_seconds``.
        ``False`` runs the same code on the worker.
    """

    ui_color = "#d7ebff"
    overwrite_rtif_after_execution = True

    writes: ClassVar[bool] = True
    """Whether the job may change anything, and so needs a key that retries share."""

    only_reads: ClassVar[bool] = False
    """Whether it is known to change nothing, so that it may run on test inputs."""

    is_dry_run: bool
    """Set only by the operators that take ``dry_run``."""

    def __init__(self, *, deferrable: bool = True, _keywords: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.deferrable = deferrable
        self._keywords = _keywords
        """The variables that were given as keywords of their own."""
        self._inline = InlineRun()
        self._killed = False
        self._keys: operation_keys.Keys | None = None
        self._secrets = masking.Secrets()
        self.trail = Trail()

    def plan(self, scope: Scope) -> Job:
        """Render the arguments into a job. Called once a try, on the worker."""
        raise NotImplementedError

    def conclude(self, context: Context, job: Any, result: Any) -> Any:
        """Turn the job's result into the task's return value, or into :class:`NextJob`, on the worker."""
        return result

    def shown(self, job: Any) -> Shown:
        """Return a job's final SQL, by the template field that shows it."""
        sql = job.shown_sql()
        return {"sql": late.Sql(sql)} if "sql" in self.sql_fields and sql is not None else {}

    def planned(self, scope: Scope) -> Job:
        """Return the job, with the secrets in it made known to Airflow's masker.

        :raises AirsqlError: If nothing uses one of the task's keywords.
        """
        keywords.refuse_templated_switches(self)
        job = self.plan(scope)
        for endpoint in codec.records(job, late.Endpoint):
            masking.mask_passwords(endpoint.options)
        self._secrets = masking.find_and_mask(job)
        keywords.refuse_unused(type(self), self._keywords, partial(self.uses, scope))
        return job

    def uses(self, scope: Scope, name: str) -> bool:
        """Tell whether a variable could matter. A Table does if it supplies the task's connection."""
        has_connection = getattr(self, "conn_id", None) or hasattr(self, "output_table")
        return (isinstance(scope.variables.get(name), Table) and not has_connection) or scope.may_use(name)

    def execute(self, context: Context) -> Any:
        from airsql.runtime.connections import remembering

        checkpoint = late.Checkpoint(dag_id=self.dag_id, task_id=self.task_id, run_id=context["run_id"])
        with masking.hiding_parts(()), explaining_no_date(context), remembering() as connections:
            scope = self.scope(context)
            earlier = operation_keys.ask_for_earlier(context) if self.writes else None
            job = self.planned(scope)
            checkpoint.inline = scope.is_embedded
            # From here on a missing connection is taken for an outage, so each is looked for now.
            for endpoint in codec.records(job, late.Endpoint):
                scope.dialect(endpoint.conn_id)
        checkpoint.connections = {conn_id: each.digest for conn_id, each in connections.items()}
        secrets, barred = masking.of_job(self._secrets, self, scope, connections.values())
        private = [file for file in codec.records(job, File) if file.is_private]
        names = [str(each) if each in private else each for each in codec.records(job, Reference)]
        masking.refuse_in_xcom(names, barred, "The name of a table or file", "Keep it out of the name.")
        if (secrets or private) and self.deferrable:
            held = "a URL with a login or a query" if private else "a masked secret"
            self.log.info(f"The task holds {held}, so it stays on the worker and does not defer.")
            checkpoint.inline = True
        if self.execution_timeout:
            checkpoint.deadline = checkpoint.started + self.execution_timeout.total_seconds()
        if earlier:
            self._keys = keys = operation_keys.operation_keys(context, job, earlier)
            checkpoint.key, checkpoint.lock_key = keys.key, keys.lock_key
            checkpoint.receipt_places = keys.places
        if (sql := job.shown_sql()) is not None:
            # Airflow does not mask the copy of the log that LocalExecutor prints.
            self.log.info("SQL:\n%s", masking.hidden(sql, secrets))
        with masking.hiding_parts(secrets), remembering(connections):
            value = self._run_to_end(context, late.Envelope(job, checkpoint), scope.frames)
        if self.do_xcom_push:
            remedy = "Leave it out of the result, or set do_xcom_push=False."
            masking.refuse_in_xcom(value, barred, "The task's work is done, but its result", remedy)
        return value

    def execute_complete(
        self, context: Context, event: str, secrets: Sequence[Sequence[int]] = (), frames: object = None
    ) -> Any:
        """Carry on from where the trigger stopped.

        :param frames: The deferred task's ``frame_sizes``, which the rendering has already read.
        :param secrets: Where masked secrets stand in the SQL of a task that release 0.1.0 deferred.
        """
        envelope = late.decode(event)
        late.remove_note(context["ti"], envelope.checkpoint)
        shown = [sql if isinstance(sql, str) else "\0".join(sql) for sql in self.shown(envelope.job).values()]
        for start, end in secrets:
            mask_secret("\0".join(shown)[start:end])
        if self.writes and envelope.state == "open" and envelope.checkpoint.inline:
            return self._run_with_new_login(context, envelope)
        return self._run_to_end(context, envelope, {})

    def _run_with_new_login(self, context: Context, envelope: Envelope) -> Any:
        """Finish a write that the triggerer sent back, as it does if each process is given its own login."""
        from airsql.operators import key_storing
        from airsql.runtime.connections import remembering

        with remembering():
            key_storing.add_places(context, envelope.job, envelope.checkpoint)
            return self._run_to_end(context, envelope, {})

    def on_kill(self) -> None:
        self._killed = True
        self._inline.kill()

    def report(self, context: Context, facts: Mapping[str, Any]) -> None:
        """Put figures such as the row count and job id in the log, and each in an XCom of its name."""
        known = {name: value for name, value in facts.items() if value is not None}
        self.trail.facts.update(known)
        if known:
            self.log.info("Done: %s", ", ".join(f"{name}={value}" for name, value in known.items()))
        for name, value in known.items() if self.do_xcom_push else ():
            context["ti"].xcom_push(name, value)

    def declare(self, place: Reference) -> None:
        """Have the asset of a table or file emitted when the task succeeds."""
        if not getattr(self, "is_dry_run", False) and (asset := asset_of(place.uri)) not in self.outlets:
            self.outlets = [*self.outlets, asset]

    def get_openlineage_facets_on_start(self) -> Any:
        return lazy.resolve("airsql.lineage.events").on_start(self)

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        return lazy.resolve("airsql.lineage.events").on_end(self, failed=False)

    def get_openlineage_facets_on_failure(self, task_instance: object) -> Any:
        return lazy.resolve("airsql.lineage.events").on_end(self, failed=True)

    def trigger_deadline(self, envelope: Envelope) -> float | None:
        """Return the time by which the trigger must have fired, if there is one."""
        return envelope.checkpoint.deadline

    def success_xcoms(self) -> dict[str, Any] | None:
        """Return the XCom values with which the trigger may end the task, or ``None`` if it may not.

        A task that writes never may, since only a worker can note that its operation has finished.
        """
        return None

    def _run_to_end(self, context: Context, envelope: Envelope, frames: dict[str, Any]) -> Any:
        self.trail = Trail(envelope.job)
        for name, sql in self.shown(envelope.job).items():
            setattr(self, name, sql)
        try:
            while True:
                if envelope.state == "open":
                    envelope = self._advance(context, envelope, frames)
                self._report_earlier_commit(context, envelope.checkpoint)
                value = self.conclude(context, envelope.job, envelope.result())
                if not isinstance(value, NextJob):
                    break
                envelope = late.Envelope(value.job, replace(envelope.checkpoint, journal={}))
        except DeadlineError as error:
            raise AirflowTaskTimeout(str(error)) from error
        except Exception as error:
            if self.writes and self._is_final(context, error):
                operation_keys.retire_key(context)
            raise
        self.trail.result, self.trail.succeeded = envelope.value, True
        self._count_in_asset_events(context)
        if self.writes:
            operation_keys.retire_key(context)
        return value

    def _count_in_asset_events(self, context: Context) -> None:
        counts = {name: value for name, value in self.trail.facts.items() if "row" in name}
        for asset in (outlet for outlet in self.outlets if counts and isinstance(outlet, Asset)):
            event = context["outlet_events"][asset]
            event.extra = {**counts, **event.extra}

    def _report_earlier_commit(self, context: Context, checkpoint: Checkpoint) -> None:
        if self.writes and checkpoint.committed_earlier_at:
            when = checkpoint.committed_earlier_at.isoformat()
            self.log.warning(
                "An earlier run of this task committed its work at %s, so that work was not repeated. "
                "To repeat it, clear the task once it has finished.",
                when,
            )
            if self.do_xcom_push:
                context["ti"].xcom_push("committed_earlier_at", when)

    def _is_final(self, context: Context, error: Exception) -> bool:
        """Tell whether an error finishes the task, and leaves no doubt about what was written."""
        if self._killed or isinstance(error, OutageError):
            return False
        ti = context["ti"]
        return isinstance(error, AirflowFailException | AirflowSkipException) or ti.try_number > ti.max_tries

    def _is_killed(self) -> bool:
        """Ask Airflow, which would tell a worker of a clear or a mark only at its next heartbeat."""
        from airsql.runtime import key_gate

        key_gate.wait()
        self._killed = self._killed or task_instances.was_stopped()
        return self._killed

    def _advance(self, context: Context, envelope: Envelope, frames: dict[str, Any]) -> Envelope:
        from airsql.operators import key_storing
        from airsql.runtime.connections import remembered

        # Airflow's signal interrupts nothing, so the task would otherwise carry on.
        if self._killed:
            raise AirsqlError("The task was killed before its work began.")
        place = late.Place.WORKER if self.deferrable else late.Place.INLINE
        attempt = late.Attempt(envelope.checkpoint, place, settings.INLINE_SECONDS.get())
        attempt.frames, attempt.connections = frames, remembered()
        if attempt.place is late.Place.INLINE or not envelope.job.only_waits():
            self.store_fields_early()
        keys, self._keys = self._keys, None
        with key_storing.storing(keys, envelope.job, attempt) if keys else nullcontext():
            envelope = self._inline.advance(envelope.job, attempt, self._is_killed)
        if envelope.state == "open":
            from airsql.triggers import JobTrigger

            if not envelope.job.is_sensor:
                late.leave_note(context["ti"], attempt)
            envelope = replace(envelope, success_xcoms=self.success_xcoms())
            end, trigger = self.trigger_deadline(envelope), JobTrigger(codec.dumps(envelope))
            timeout = timedelta(seconds=max(end - time.time(), 0) + _BACKSTOP_SECONDS) if end else None
            kwargs = {"frames": self.frame_sizes}
            self.defer(trigger=trigger, method_name="execute_complete", kwargs=kwargs, timeout=timeout)
        return envelope


def is_kind_of(task: Any, *kinds: type) -> bool:
    """Like ``isinstance``, for a task that may be mapped."""
    kind = getattr(task, "operator_class", type(task))
    return isinstance(kind, type) and issubclass(kind, kinds)


def fields_of(*operators: type[JobOperator], own: Sequence[str] = ()) -> tuple[str, ...]:
    """Join the template fields of an operator and its bases."""
    return tuple(dict.fromkeys((*own, *(name for base in operators for name in base.template_fields))))
