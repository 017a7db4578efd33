"""A decorator's keywords that are not options. Each is a template variable, and must be used as one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from airsql.errors import AirsqlError


def sort_arguments(cls: type, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Move the keyword arguments that neither Airflow nor the operator knows into ``variables``."""
    known = parameter_names(cls)
    extra = {name: value for name, value in kwargs.items() if name not in known and not name.startswith("_")}
    if not extra:
        return kwargs
    kept = {name: value for name, value in kwargs.items() if name not in extra}
    variables = {**(kwargs.get("variables") or {}), **extra}
    return {**kept, "variables": variables, "_keywords": [*kwargs.get("_keywords", ()), *extra]}


@cache
def parameter_names(cls: type) -> frozenset[str]:
    initialisers = (vars(base)["__init__"] for base in cls.__mro__[:-1] if "__init__" in vars(base))
    names = {
        name
        for initialiser in initialisers
        for name, p in inspect.signature(initialiser).parameters.items()
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }
    return frozenset(names | {"is_setup", "is_teardown", "on_failure_fail_dagrun"})


def refuse_templated_switches(task: Any) -> None:
    """Refuse text or another task's output for a boolean option that is not rendered, and so is true."""
    for base in (base for base in type(task).__mro__ if base.__module__.startswith("airsql.")):
        for name, kind in getattr(vars(base).get("__init__"), "__annotations__", {}).items():
            if kind in ("bool", "bool | None") and name not in task.template_fields:
                value = getattr(task, "is_dry_run" if name == "dry_run" else name, None)
                if isinstance(value, str) or hasattr(type(value), "resolve"):
                    raise AirsqlError(f"{name} is not a template. It must be True or False, not {value!r}.")


def refuse_unused(cls: type, names: Collection[str], is_used: Callable[[str], bool]) -> None:
    """Refuse a keyword that nothing uses, since its author may be counting on it as an option."""
    from difflib import get_close_matches

    for name in names:
        if not is_used(name):
            close = get_close_matches(name, parameter_names(cls), n=1, cutoff=0.8)
            guess = f" Did you mean {close[0]}?" if close else ""
            raise AirsqlError(
                f"{name} is not an option of this task, and no template uses it.{guess} Remove it or, for a "
                f"template variable, pass variables={{{name!r}: ...}}."
            )
