"""Refusing a change of columns that would break a view.

BigQuery keeps no list of the views that read a table, and lets its columns change beneath them. So every view
that the account can see is fetched. One that names the table has its query checked by two dry runs, in which
a subquery with the old columns, and then one with the new, stands in for the table. If that changes the
view's own columns, the views that read it are checked in the same way.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import anyio.to_thread

from airsql.backends.google.bigquery import DIALECT, rows
from airsql.backends.google.bigquery.api import Api, Resource, schema_fields, statistics
from airsql.backends.google.bigquery.catalog import PAGE_SIZE, Name
from airsql.backends.google.bigquery.tables import name_of
from airsql.backends.google.errors import ApiError, ignoring
from airsql.errors import AirsqlError
from airsql.model.statements import Column
from airsql.sqltext.lexer import Kind

if TYPE_CHECKING:
    from airsql.backends.google.bigquery.database import BigQuery

_T = TypeVar("_T")
_AT_ONCE = 8
_DEFINITIONS = {"VIEW": "view", "MATERIALIZED_VIEW": "materializedView"}
_PART = r"(?:`[^`]+`|[\w-]+)"
_PATH = re.compile(rf"{_PART}(?:\s*[.:]\s*{_PART})*")
_ALIAS = re.compile(
    r"\s*+(?!(?:WHERE|GROUP|HAVING|QUALIFY|WINDOW|ORDER|LIMIT|UNION|INTERSECT|EXCEPT|JOIN|INNER|LEFT|RIGHT"
    r"|FULL|CROSS|ON|USING|PIVOT|UNPIVOT|TABLESAMPLE)\b)[\w`]",
    re.IGNORECASE,
)


class _Change(NamedTuple):
    old: Sequence[Column]
    new: Sequence[Column]


class _View:
    """A view's query, and the tables that it may name.

    :ivar paths: Where each dotted name stands in the query, by its key.
    """

    def __init__(self, resource: Resource) -> None:
        self.name = name_of(resource["tableReference"])
        self.is_materialized = resource["type"] == "MATERIALIZED_VIEW"
        self._sql: str = resource[_DEFINITIONS[resource["type"]]]["query"]
        self._code = "".join(
            span.text if span.kind in (Kind.CODE, Kind.IDENTIFIER) else " " * len(span.text)
            for span in DIALECT.lexer.spans(self._sql)
        )
        self.paths: dict[str, list[re.Match[str]]] = {}
        for path in _PATH.finditer(self._code):
            if len(parts := _parts(path[0])) > 1:
                whole = parts if len(parts) > 2 else [self.name.project, *parts]
                self.paths.setdefault(_key(whole), []).append(path)

    def __str__(self) -> str:
        return f"{'materialized ' * self.is_materialized}view {'.'.join(map(str, self.name))}"

    def reading(self, stand_ins: dict[str, str]) -> str:
        """Return the query with subqueries in place of some tables."""
        sql, places = self._sql, [(path, key) for key in stand_ins for path in self.paths[key]]
        for path, key in sorted(places, key=lambda place: -place[0].start()):
            has_alias = _ALIAS.match(self._code, path.end())
            alias = "" if has_alias else f" AS {DIALECT.identifier(_parts(path[0])[-1])}"
            sql = f"{sql[: path.start()]}{stand_ins[key]}{alias}{sql[path.end() :]}"
        return sql

    def names(self, column: str) -> bool:
        """Tell whether a column's name is a word of the query."""
        return bool(re.search(rf"(?<!\w){re.escape(column)}(?!\w)", self._code, re.IGNORECASE))


class Dependents:
    """The views over the table or view whose resource is given.

    :param blank: Spells a subquery that has some columns and reads nothing.
    """

    def __init__(self, bq: BigQuery, table: Resource, blank: Callable[[Sequence[Column]], str]) -> None:
        self._bq = bq
        self._table = table
        self._name = name_of(table["tableReference"])
        self._blank = blank
        self._views: dict[str, _View] = {}
        self._changes: dict[str, _Change | None] = {}

    async def refuse_breaking(self, columns: Sequence[Column]) -> None:
        """Raise if a view would break when the table has these columns."""
        async with self._bq.api() as api:
            resources = await _visible_views(api, self._name)
        views = await anyio.to_thread.run_sync(lambda: list(map(_View, resources)))
        self._views = {_key(view.name): view for view in views}
        self._changes = {_key(self._name): _Change(rows.columns(schema_fields(self._table)), columns)}
        for key in self._views:
            await self._change_of(key)

    async def _change_of(self, key: str) -> _Change | None:
        """Return how the columns of a table or view change, if they do."""
        if key not in self._changes and (view := self._views.get(key)):
            self._changes[key] = None  # Views that are already broken may name each other.
            if inputs := {read: change for read in view.paths if (change := await self._change_of(read))}:
                self._changes[key] = await self._try(view, inputs)
        return self._changes.get(key)

    async def _try(self, view: _View, inputs: dict[str, _Change]) -> _Change | None:
        try:
            old = await self._columns(view, {key: change.old for key, change in inputs.items()})
        except ApiError as error:
            # The view is broken, reads what the account may not, or needs a real table for _PARTITIONTIME.
            changed = (c.name for change in inputs.values() for c in change.old if c not in change.new)
            if named := next(filter(view.names, changed), None):
                why = f"It names {named!r}, and BigQuery could not check it: {error.detail}"
                raise self._refusal("may", view, why) from error
            return None
        try:
            new = await self._columns(view, {key: change.new for key, change in inputs.items()})
        except ApiError as error:
            raise self._refusal("would", view, error.detail) from error
        if view.is_materialized and any(column not in new for column in old):
            raise self._refusal("would", view, "Its own columns cannot change")
        return _Change(old, new) if old != new else None

    async def _columns(self, view: _View, inputs: dict[str, Sequence[Column]]) -> list[Column]:
        sql = view.reading({key: self._blank(columns) for key, columns in inputs.items()})
        configuration = self._bq.query_configuration(sql)
        # In a view, a name without a project is in the view's own.
        home = {"projectId": view.name.project, "datasetId": view.name.dataset}
        configuration["query"]["defaultDataset"] = home
        job = await self._bq.dry_run_job(configuration, location=self._table.get("location"))
        return rows.columns(schema_fields(statistics(job, "query")))

    def _refusal(self, verb: str, view: _View, why: str) -> AirsqlError:
        return AirsqlError(
            f"Changing the columns of {'.'.join(map(str, self._name))} {verb} break the {view}, so nothing "
            f"was changed. {why.rstrip('. ')}. Edit or drop that view first, or keep the columns as they are."
        )


def _parts(path: str) -> list[str]:
    return [part.strip() for part in re.split(r"[.:]", path.replace("`", ""))]


def _key(parts: Sequence[str | None]) -> str:
    """Name a table in one way. A dataset can be set to ignore the case of names."""
    return ".".join(map(str, parts)).replace(":", ".").casefold()


async def _visible_views(api: Api, table: Name) -> list[Resource]:
    """Return the views in the table's project and in the one that runs jobs."""

    async def listed(*path: str) -> list[Resource]:
        found: list[Resource] = []
        # A linked dataset whose source is gone cannot be listed by anyone.
        with ignoring(400), ignoring(403), ignoring(404):
            async for page in api.pages(*path, params={"maxResults": PAGE_SIZE}):
                found += page.get(path[-1]) or []
        return found

    async def fetched(entry: Resource) -> list[Resource]:
        with ignoring(403), ignoring(404):
            return [await api.call("GET", *name_of(entry["tableReference"]).path)]
        return []

    datasets = {table._replace(table=None)}
    for project in {table.project, await api.project()}:
        entries = await listed("projects", project, "datasets")
        datasets |= {Name(project, entry["datasetReference"]["datasetId"]) for entry in entries}
    entries = await _from_each(sorted(datasets), lambda dataset: listed(*dataset.path, "tables"))
    resources = await _from_each([entry for entry in entries if entry.get("type") in _DEFINITIONS], fetched)
    # The view of a linked dataset does not show its query.
    return [each for each in resources if each.get(_DEFINITIONS.get(each["type"], ""), {}).get("query")]


async def _from_each(items: Sequence[_T], get: Callable[[_T], Awaitable[list[Resource]]]) -> list[Resource]:
    found: list[Resource] = []
    for start in range(0, len(items), _AT_ONCE):
        for some in await asyncio.gather(*map(get, items[start : start + _AT_ONCE])):
            found += some
    return found
