"""Looking through the values that a task's arguments, job or result hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from airsql import lazy
from airsql.operators import late


def parts(value: Any, *, fetch: bool = False) -> Iterator[Any]:
    """Yield a value and everything in it, at any depth.

    :param fetch: Also open what costs a request or a scan: lazy sequences and a DataFrame's text.
    """
    pending, seen = [value], {}
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        yield value
        if isinstance(value, str | bytes | range):
            continue
        if isinstance(value, list | tuple | set | frozenset):
            pending += value
        elif _is_a(value, Mapping):
            pending += [*value, *value.values()]
        elif fetch and _is_a(value, Sequence):
            pending += value
        elif dataclasses.is_dataclass(type(value)):
            pending += [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        elif fetch and late.is_frame(value):
            pending += lazy.resolve("airsql.arrow.frames:names_and_cells")(value)


def _is_a(value: Any, collection: type) -> bool:
    # A type's first test against an abstract class visits all of its subclasses, which is slow after a fork.
    return hasattr(type(value), "__getitem__") and isinstance(value, collection)


def texts(value: Any) -> list[str]:
    """Return all the text in a value."""
    return [part for part in parts(value, fetch=True) if isinstance(part, str)]
