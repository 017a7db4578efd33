"""Keywords that are no option: each is a template variable, unless it was plainly meant as an option."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from airsql.errors import AirsqlError

# Taken for template variables, these would change what is written without a word.
_GUARDED = (
    "autocommit",
    "checks",
    "conflict_columns",
    "deferrable",
    "dry_run",
    "if_empty",
    "if_exists",
    "latest_by",
    "maximum_bytes_billed",
    "on_schema_change",
    "output_table",
    "postgres_type_overrides",
    "replace_where",
    "schema_overrides",
    "source_conn",
    "sql_file",
    "target_where",
    "update_columns",
    "write_disposition",
)
# The words in other tools' options for how and where to write. Templates use them too.
_OPTION_WORD = re.compile(
    r"(?<![a-z])(mode|append|overwrite|replace|truncate|upsert|merge|incremental|strategy|materialized|exists"
    r"|key|unique|conflict|where|partition|cluster|check|test|refresh|insert|retry"
    r"|table(name)?|target|output|destination|dest|schema|dataset|conn|connection|db)s?(?![a-z])"
)


def sort_arguments(cls: type, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Move the keyword arguments that neither Airflow nor the operator knows into ``variables``."""
    known = _parameter_names(cls)
    extra = {name: value for name, value in kwargs.items() if name not in known and not name.startswith("_")}
    if not extra:
        return kwargs
    for name in extra:
        if close := _closest(name, _GUARDED):
            close = "conn_id" if close == "source_conn" and close not in known else close
            advice = f"Did you mean {close}?" if close in known else "This decorator has no such option."
            raise AirsqlError(f"{name}: {advice} {_as_variable(name)}")
    kept = {name: value for name, value in kwargs.items() if name not in extra}
    variables = {**(kwargs.get("variables") or {}), **extra}
    return {**kept, "variables": variables, "_keywords": [*kwargs.get("_keywords", ()), *extra]}


@cache
def _parameter_names(cls: type) -> frozenset[str]:
    initialisers = (vars(base)["__init__"] for base in cls.__mro__[:-1] if "__init__" in vars(base))
    names = {
        name
        for initialiser in initialisers
        for name, p in inspect.signature(initialiser).parameters.items()
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }
    return frozenset(names | {"is_setup", "is_teardown", "on_failure_fail_dagrun"})


def refuse_unused_options(cls: type, names: Collection[str], is_used: Callable[[str], bool]) -> None:
    """Refuse a keyword that nothing uses, if its author may be counting on it as an option."""
    for name in names:
        close = _closest(name, _parameter_names(cls))
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        if (close or _OPTION_WORD.search(words)) and not is_used(name):
            guess = f" Did you mean {close}?" if close else ""
            raise AirsqlError(
                f"{name} is not an option of this task, and no template uses it.{guess} {_as_variable(name)}"
            )


def _closest(name: str, choices: Collection[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, choices, n=1, cutoff=0.85)), None)


def _as_variable(name: str) -> str:
    return f"For a template variable, pass variables={{{name!r}: ...}}."
