"""Keeping other tasks' outputs from being rendered as templates.

Most outputs reach a template field as the very objects that were fetched, so they are known by identity. One
that a decorated function has built into its SQL is found by its text.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airsql.errors import AirsqlError
from airsql.operators import nested

if TYPE_CHECKING:
    import jinja2


class UpstreamData:
    """The objects that one rendering of a task has taken from other tasks' outputs."""

    def __init__(self) -> None:
        self._by_id: dict[int, Any] = {}

    def add(self, output: Any) -> Any:
        """Record an output and everything in it, and return it."""
        self._by_id |= {id(part): part for part in nested.parts(output)}
        return output

    def __contains__(self, value: object) -> bool:
        return id(value) in self._by_id


def escape_arguments(sql: str, arguments: Any, source: Sequence[str], environment: jinja2.Environment) -> str:
    """Return a function's SQL as a template in which the text of its arguments renders as itself.

    :param source: The strings in the function's own code, whose Jinja tags are the author's.
    :raises AirsqlError: If a tag of an argument is in the SQL, but not as part of that argument's whole text.
    """
    kinds = ("variable", "block", "comment")
    starts, ends = ([getattr(environment, f"{k}_{side}_string") for k in kinds] for side in ("start", "end"))
    if not any(each in sql for each in starts):
        return sql
    start, end = ("|".join(map(re.escape, delimiters)) for delimiters in (starts, ends))
    tag, own = re.compile(rf"(?s)(?:{start}).*?(?:{end}|\Z)"), "\0".join(source)

    def foreign_tags(text: str) -> list[str]:
        return [found for found in set(tag.findall(text)) if text.count(found) > own.count(found)]

    if not foreign_tags(sql):
        return sql
    values = {text for text in nested.texts(arguments) if tag.search(text)}
    # A value that the author also wrote cannot be told from the author's tag.
    whole = sorted((value for value in values if value in sql and value not in own), key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, whole))})", sql) if whole else [sql]
    given = {_words(found) for value in values for found in tag.findall(value)}
    if any(_words(found) in given for found in foreign_tags("\0".join(pieces[::2]))):
        raise AirsqlError(
            "The function built an argument that contains Jinja into its SQL, where it would be rendered. "
            "Write {{ name }} in the SQL, and leave it to airsql to put the argument in."
        )
    escapes = {ord(each[0]): f"{starts[0]} {each[0]!r} | safe {ends[0]}" for each in starts}
    pieces[1::2] = [value.translate(escapes) for value in pieces[1::2]]
    return "".join(pieces)


def _words(tag: str) -> str:
    """Reduce a tag to what survives a change of case, spacing or quoting."""
    return re.sub(r"\W", "", tag.casefold())
