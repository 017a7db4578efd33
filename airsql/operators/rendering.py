"""Rendering a task's arguments: fetching other tasks' outputs, and filling in all templates but the SQL."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from airflow.sdk import XComArg

from airsql.compat import rendered_fields
from airsql.compat.rendering import SelfRenderingOperator
from airsql.compat.task_instances import deferral_kwargs
from airsql.model.check import Check
from airsql.model.reference import Reference
from airsql.operators import late
from airsql.operators.dates import explaining_no_date
from airsql.operators.upstream import UpstreamData

if TYPE_CHECKING:
    import jinja2
    from airflow.sdk import Context

    from airsql.operators.scope import Scope


class TemplatedOperator(SelfRenderingOperator):
    """An operator that renders its SQL itself, and never renders another task's output.

    :param variables: Extra template variables.
    """

    template_fields: Sequence[str] = ("variables",)

    sql_fields: ClassVar[Sequence[str]] = ()
    """The template fields that hold SQL, which are rendered later, through a :class:`Scope`."""

    _first_copy: Literal["airflow", "unwanted", "skipped"] = "airflow"
    """What becomes of the first copy of the fields. See :mod:`airsql.compat.rendered_fields`."""

    def __init__(self, *, variables: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.variables = variables or {}
        self.upstream_data = UpstreamData()
        self.frame_sizes: dict[str, Any] = {}
        """What is shown for each output that holds only DataFrames.

        Airflow renders again after a deferral, when their rows have been sent. The deferral carries this, so
        that they are not fetched a second time.
        """

    def scope(self, context: Context) -> Scope:
        """Gather what templates can see."""
        return late.Scope(context, self.text_environment(), self.variables, self.upstream_data)

    def text_environment(self) -> jinja2.Environment:
        """Return the DAG's Jinja environment, rendering to text even where the DAG asks for objects."""
        return self.dag.get_template_env(force_sandboxed=True)

    def prepare_for_execution(self) -> Self:
        task = super().prepare_for_execution()
        # Another renderer might list the fields before Airflow does, and would find none.
        renderer = getattr(self.render_template_fields, "__func__", None)
        if "sql" in self.sql_fields and renderer is TemplatedOperator.render_template_fields:
            task._first_copy = "unwanted"
        return task

    def render_template_fields(self, context: Context, jinja_env: jinja2.Environment | None = None) -> None:
        super().render_template_fields(context, jinja_env)
        if self._first_copy == "unwanted" and rendered_fields.stores_both_copies(self, context):
            self._first_copy = "skipped"
            rendered_fields.skip_first_copy(self)

    def store_fields_early(self) -> None:
        """Fill the Rendered Templates tab before a long stay on the worker, unless Airflow has done so."""
        if self._first_copy == "skipped":
            rendered_fields.store(self)

    def render_fields(self, context: Context, environment: jinja2.Environment) -> None:
        self.upstream_data, self._sent_frames = UpstreamData(), deferral_kwargs(context).get("frames", {})
        self.frame_sizes = dict(self._sent_frames)
        self.upstream_data.add(self.mapped_outputs(context))
        with explaining_no_date(context):
            self.render_arguments(context, environment)
        for name in self.template_fields:
            setattr(self, name, with_placeholders(getattr(self, name)))

    def render_arguments(self, context: Context, environment: jinja2.Environment) -> None:
        """Fetch other tasks' outputs, and render the template fields that do not hold SQL."""
        for name in self.sql_fields:
            setattr(self, name, self._fetch_sql(getattr(self, name), context))
        others = [name for name in self.template_fields if name not in self.sql_fields]
        self.render_as_airflow(others, context, environment)

    def render_template(self, content: Any, context: Context, *args: Any, **kwargs: Any) -> Any:
        if content in self.upstream_data:
            return content
        if not _is_resolvable(content):
            return super().render_template(content, context, *args, **kwargs)
        if isinstance(content, XComArg) and str(content) in self._sent_frames:
            return self._sent_frames[str(content)]
        value = self.upstream_data.add(content.resolve(context))
        if isinstance(content, XComArg) and (sizes := _sizes(value)):
            self.frame_sizes[str(content)] = sizes
        return value

    def _fetch_sql(self, value: Any, context: Context) -> Any:
        if _is_resolvable(value):
            value = self.upstream_data.add(value.resolve(context))
        is_list = isinstance(value, list | tuple)
        return [self._fetch_sql(item, context) for item in value] if is_list else value


class FramePlaceholder:
    """Stands for a DataFrame in a template field, which Airflow stores and shows, and shows only its size."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __repr__(self) -> str:
        return "<DataFrame of {:,} x {:,}>".format(*self.frame.shape)


def with_placeholders(value: Any) -> Any:
    """Return a value with a placeholder for each DataFrame in it, or the value itself if it has none."""
    if late.is_frame(value):
        return FramePlaceholder(value)
    if type(value) not in (list, tuple, dict):
        return value
    given = list(value.values() if type(value) is dict else value)
    items = list(map(with_placeholders, given))
    if all(new is old for new, old in zip(items, given, strict=True)):
        return value
    return dict(zip(value, items, strict=True)) if type(value) is dict else type(value)(items)


def _sizes(value: Any) -> Any:
    """Return what is shown for a DataFrame, or for a list or dict of nothing else."""
    if type(value) is list and all(map(late.is_frame, value)):
        return list(map(_sizes, value))
    if type(value) is dict and all(map(late.is_frame, value.values())):
        return {key: _sizes(frame) for key, frame in value.items()}
    return repr(FramePlaceholder(value)) if late.is_frame(value) else None


def _is_resolvable(value: Any) -> bool:
    """Tell whether a value stands for one that Airflow fetches, such as another task's output."""
    return hasattr(type(value), "resolve") and not isinstance(value, Reference | Check | os.PathLike)
