"""When Airflow stores a task's template fields, for its Rendered Templates tab.

It stores them before the task runs, when airsql has not yet rendered the SQL, and again when the task leaves
the worker. The first copy costs a short task a tenth of its time. Airflow has no switch for it, but leaves it
out for a task that lists no fields.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from airsql.compat import IS_AIRFLOW_3_3


class _ListedLater(tuple[str, ...]):
    """A task's field names. The first loop over them finds none, and gives the task its own back."""

    task: Any
    own: dict[str, Any]

    def __iter__(self) -> Iterator[str]:
        del vars(self.task)["template_fields"]
        vars(self.task).update(self.own)
        return iter(())


def stores_both_copies(task: Any, context: Mapping[str, Any]) -> bool:
    """Tell whether Airflow's own runner is rendering a task, and will store its fields again at the end."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    ti = context.get("ti")
    if type(ti) is not RuntimeTaskInstance or not task.overwrite_rtif_after_execution:
        return False
    # Airflow 3.3 archives a try that it will retry before the last copy comes, and then refuses that copy.
    return not (IS_AIRFLOW_3_3 and getattr(ti._ti_context_from_server, "should_retry", True))


def skip_first_copy(task: Any) -> None:
    """Keep Airflow from storing the fields of the task that it has just rendered, which is its next step."""
    names = _ListedLater(task.template_fields)
    names.task, names.own = task, {k: v for k, v in vars(task).items() if k == "template_fields"}
    vars(task)["template_fields"] = names


def store(task: Any) -> None:
    """Store the running task's fields now, with their secrets masked."""
    from airflow.sdk.execution_time import comms, task_runner

    fields = task_runner._serialize_rendered_fields(task)
    task_runner.SUPERVISOR_COMMS.send(comms.SetRenderedFields(rendered_fields=fields))
