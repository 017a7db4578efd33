"""Modules whose names are imported on first use, so that a DAG's parse pays only for those it needs."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any


def exports(namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Return a module's ``__getattr__``, which makes one of its ``if TYPE_CHECKING:`` imports on demand."""

    def find(name: str) -> Any:
        if not (module := _homes(namespace["__loader__"], namespace["__name__"]).get(name)):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, getattr(import_module(module), name))

    return find


@cache
def _homes(loader: Any, module: str) -> dict[str, str | None]:
    tree = ast.parse(loader.get_source(module))
    blocks = (node.body for node in tree.body if isinstance(node, ast.If))
    imports = (node for block in blocks for node in block if isinstance(node, ast.ImportFrom))
    return {alias.name: node.module for node in imports for alias in node.names}
