"""Making a TaskFlow task from an operator and the Python function that supplies its SQL or DataFrame."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from types import CodeType
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk.bases.decorator import DecoratedOperator, task_decorator_factory

from airsql.compat.task_instances import observing_xcom_pulls
from airsql.errors import AirsqlError
from airsql.operators import late
from airsql.operators.base import JobOperator
from airsql.operators.keywords import parameter_names, sort_arguments
from airsql.operators.rendering import with_placeholders
from airsql.operators.upstream import escape_arguments

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airsql.operators.scope import Scope

_DECORATORS: set[tuple[str, type[JobOperator], str]] = set()


class FunctionOperator(DecoratedOperator, JobOperator):
    """An operator whose SQL, or DataFrame, is what a function returns. It is called once, on the worker."""

    returns: ClassVar[str] = "sql"
    """The operator's argument that the function supplies."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**sort_arguments(type(self), kwargs))

    def scope(self, context: Context) -> Scope:
        positional, rest, named = self._arguments(context)
        scope = late.Scope(context, self.text_environment(), {**self.variables, **named}, self.upstream_data)
        available = {**context, **scope.variables}
        args = [*(available[name] for name in positional), *(available[rest] if rest else ())]
        names = [
            name for name in (*self._wanted(available), *self.op_kwargs) if name not in (*positional, rest)
        ]
        pulled: list[Any] = []
        with observing_xcom_pulls(context, pulled.append):
            returned = self._call(args, {name: available[name] for name in names})
        if self.returns == "sql":
            # A parameter's default and a param's are the author's own text, so they are left out.
            given = [args, [scope.variables[name] for name in (*self.variables, *self.op_kwargs)]]
            returned = self._as_template(returned, [given, pulled, context["dag_run"].conf])
        if returned is not None:
            if getattr(self, self.returns) is not None:
                raise AirsqlError(
                    f"Task {self.task_id!r} has a sql_file, so its function must return nothing."
                )
            setattr(self, self.returns, with_placeholders(returned))
        return scope

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        returned = self.python_callable(*args, **kwargs)
        if isinstance(returned, str) or not inspect.isawaitable(returned):
            return returned
        from anyio.from_thread import start_blocking_portal

        with start_blocking_portal() as portal:
            return portal.call(lambda: returned)

    def _as_template(self, sql: Any, arguments: Any) -> Any:
        if isinstance(sql, list | tuple):
            return [self._as_template(each, arguments) for each in sql]
        if not isinstance(sql, str) or sql in self.upstream_data:
            return sql
        return escape_arguments(sql, arguments, self._source_texts(), self.text_environment())

    def _source_texts(self) -> list[str]:
        function = inspect.unwrap(self.python_callable)
        return list(_texts(function.__code__, function.__globals__)) if inspect.isfunction(function) else []

    def uses(self, scope: Scope, name: str) -> bool:
        texts = self._source_texts()
        parameters = inspect.signature(self.python_callable).parameters
        is_picked = name in self._wanted({name: None}) and any(name == t or f"{{{name}}}" in t for t in texts)
        return name in parameters or is_picked or scope.may_use(name, texts) or super().uses(scope, name)

    def _arguments(self, context: Context) -> tuple[list[str], str | None, dict[str, Any]]:
        """Return the names of the positional arguments, that of ``*args``, and every argument by its name."""
        parameters = inspect.signature(self.python_callable).parameters.values()
        positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        defaults = {
            p.name: p.default
            for p in parameters
            if p.default is not p.empty and p.name not in context and p.name not in self.variables
        }
        given = dict(zip(positional, self.op_args, strict=False))
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        more = {rest: tuple(self.op_args)[len(positional) :]} if rest else {}
        return list(given), rest, {**defaults, **given, **more, **self.op_kwargs}

    def _wanted(self, available: dict[str, Any]) -> dict[str, Any]:
        parameters = inspect.signature(self.python_callable).parameters
        if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return available
        return {
            name: available[name]
            for name, p in parameters.items()
            if name in available and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }


def _texts(code: CodeType, names: Mapping[str, Any]) -> Iterator[str]:
    """Yield the strings in a function, and those of its module that it names."""
    for value in (*code.co_consts, *map(names.get, code.co_names)):
        if isinstance(value, CodeType):
            yield from _texts(value, names)
        elif isinstance(value, str):
            yield value


def decorator(name: str, operator: type[JobOperator], returns: str = "sql") -> Callable[..., Any]:
    """Make the decorator ``@sql.<name>`` for an operator. It works bare or called."""

    def decorate(function: Callable[..., Any] | None = None, /, **kwargs: Any) -> Any:
        cls = _task_class(name, operator, returns)
        return task_decorator_factory(
            function,
            multiple_outputs=kwargs.pop("multiple_outputs", False),
            decorated_operator_class=cls,
            **sort_arguments(cls, kwargs),
        )

    _DECORATORS.add((name, operator, returns))
    decorate.__name__ = decorate.__qualname__ = name
    decorate.__doc__ = operator.__doc__
    return decorate


def make_task_classes() -> None:
    """Make the class of each decorator now, and not when it is first used."""
    for each in _DECORATORS:
        parameter_names(_task_class(*each))


@cache
def _task_class(name: str, operator: type[JobOperator], returns: str) -> type[FunctionOperator]:
    fields: Sequence[str] = (*operator.template_fields, *DecoratedOperator.template_fields)
    namespace = {
        "__module__": operator.__module__,
        "custom_operator_name": f"@sql.{name}",
        "returns": returns,
        "template_fields": fields,
        "template_fields_renderers": {
            **operator.template_fields_renderers,
            **DecoratedOperator.template_fields_renderers,
        },
    }
    return type(operator)(operator.__name__, (FunctionOperator, operator), namespace)  # type: ignore[misc, no-any-return]
