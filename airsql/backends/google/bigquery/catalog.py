"""Making, changing and deleting datasets and tables. Each method is right even if a reply is lost."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple

import anyio

from airsql.backends.google.bigquery import resources
from airsql.backends.google.bigquery.api import Api, Resource, open_api, schema_fields
from airsql.backends.google.errors import ApiError, ignoring
from airsql.backends.google.extras import Extras
from airsql.backends.google.storage import open_bucket
from airsql.backends.registry import open_database
from airsql.errors import AirsqlError
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from airsql.runtime.retry import backoff, retry_transient

PAGE_SIZE = 1000

_PATCHES = 8
# Under an older version, conditional access entries come back without their conditions.
_WITH_CONDITIONS = {"accessPolicyVersion": 3}


class Name(NamedTuple):
    """A dataset, or a table in it."""

    project: str
    dataset: str
    table: str | None = None

    @property
    def path(self) -> tuple[str, ...]:
        """Its address in the API."""
        tail = () if self.table is None else ("tables", self.table)
        return "projects", self.project, "datasets", self.dataset, *tail

    @property
    def reference(self) -> Resource:
        """The part of its resource that names it."""
        ids = {"projectId": self.project, "datasetId": self.dataset}
        if self.table is None:
            return {"datasetReference": ids}
        return {"tableReference": {**ids, "tableId": self.table}}

    def __str__(self) -> str:
        return f"{'dataset' if self.table is None else 'table'} {'.'.join(filter(None, self))}"


class Catalog:
    """The datasets and tables that one identity sees.

    :ivar location: The task's location, else the connection's.
    """

    def __init__(self, api: Api, location: str | None, attempt: Attempt) -> None:
        self._api = api
        self._attempt = attempt
        self.location = location

    async def name(self, project: object, *ids: object) -> Name:
        """Check the ids of a dataset or table, and add the default project."""
        if any(id_ is None or not str(id_).strip() for id_ in ids):
            needs = "a dataset_id and a table_id" if len(ids) > 1 else "a dataset_id"
            raise AirsqlError(f"This task needs {needs}, but got {', '.join(map(repr, ids))}.")
        return Name(str(project or await self._api.project()), *map(str, ids))

    async def get(self, name: Name) -> Resource:
        """Return a resource."""
        return await self._api.call("GET", *name.path, params=_params(name))

    async def tables(self, dataset: Name, most: int | None) -> list[Resource]:
        """Return the references of a dataset's tables and views."""
        return [table["tableReference"] for table in await self.children(dataset, "tables", most)]

    async def children(
        self, dataset: Name, kind: str, most: int | None, page_token: str | None = None
    ) -> list[Resource]:
        """List a dataset's ``tables`` or ``routines``."""
        found: list[Resource] = []
        params = {"maxResults": min(most or PAGE_SIZE, PAGE_SIZE), "pageToken": page_token}
        async with aclosing(self._api.pages(*dataset.path, kind, params=params)) as pages:
            async for page in pages:
                found += page.get(kind) or []
                if most is not None and len(found) >= most:
                    break
        return found[:most]

    async def put(self, name: Name, resource: Resource) -> Resource:
        """Replace a whole resource, and return it."""
        return await self._api.call("PUT", *name.path, json={**resource, **name.reference})

    async def create(self, name: Name, resource: Resource) -> bool:
        """Make a resource, and tell whether it is new."""
        body = {**resource, **name.reference}
        return await self._change(name, "POST", name.path[:-1], 409, json=body, params=_params(name))

    async def delete(self, name: Name, params: Mapping[str, Any] | None = None) -> bool:
        """Delete a resource, and tell whether there was one."""
        return await self._change(name, "DELETE", name.path, 404, params=params)

    async def update(
        self,
        name: Name,
        resource: Resource,
        fields: Sequence[str] | None,
        revoked: Sequence[Resource] = (),
        replace_access: bool | None = None,
    ) -> Resource:
        """Change the named fields, or all that the resource has.

        :param replace_access: Whether its access entries replace those there, or are added to them.
        """
        body = resources.chosen(resource, fields)
        granted = body.pop("access", None)

        def changes(current: Resource) -> Resource:
            if granted is None and not revoked:
                return body
            held = [] if replace_access and granted is not None else current.get("access", [])
            if granted is not None and replace_access is None and not revoked:
                resources.require_plain_grant(held, granted, str(name))
            access = resources.merged_access(held, granted or [], revoked)
            return {**body, "access": access}

        return await self.patch(name, changes, resource.get("etag"))

    async def update_schema(self, name: Name, updates: Sequence[Resource], *, policy_tags: bool) -> Resource:
        """Change or add columns, and return the table's resource."""

        def changes(current: Resource) -> Resource:
            fields = schema_fields(current)
            return {"schema": {"fields": resources.merged_schema(fields, updates, policy_tags=policy_tags)}}

        return await self.patch(name, changes, None)

    async def stored_schema(self, uri: str, conn_id: str, options: Mapping[str, Any]) -> list[Resource]:
        """Read a list of fields from Cloud Storage."""
        bucket_name, _, name = uri.removeprefix("gs://").partition("/")
        if not (uri.startswith("gs://") and bucket_name and name):
            raise AirsqlError(f"Expected the schema's address as gs://bucket/object, not {uri!r}.")
        async with open_bucket(bucket_name, conn_id, self._attempt, options) as bucket:
            content = await bucket.read_bytes(name)
        try:
            found = json.loads(content)
        except ValueError as error:
            raise AirsqlError(f"The schema in {uri} is not valid JSON: {error}.") from None
        # A table's whole resource, or its schema, holds the same list.
        for key in ("schema", "fields"):
            found = found.get(key, found) if isinstance(found, dict) else found
        if not (found and isinstance(found, list)):
            raise AirsqlError(f"Expected a list of fields in {uri}, such as `bq show --schema` prints.")
        return found

    async def patch(self, name: Name, changes: Callable[[Resource], Resource], etag: str | None) -> Resource:
        """Change a resource, and return it. If another writer gets in between, start again from theirs.

        :param changes: Makes the request's body from the resource as it stands.
        :param etag: Refuse to change any other version than this.
        """
        for tries in range(1, _PATCHES + 1):
            current = await self.get(name)
            body = changes(current)
            if etag and etag != current.get("etag"):
                # The new version may be this very change, whose reply was lost.
                if tries > 1 and _holds(current, body):
                    return current
                raise AirsqlError(f"The {name} has changed since the etag {etag!r}, so it was left as it is.")
            params = _params(name) | ({"updateMode": _update_mode(body)} if name.table is None else {})
            guard = {"If-Match": current["etag"]} if current.get("etag") else {}
            with ignoring(412):
                return await self._api.call("PATCH", *name.path, json=body, params=params, headers=guard)
            await anyio.sleep(backoff(tries))
        raise AirsqlError(f"Others changed the {name} during each of {_PATCHES} tries. Retry the task.")

    async def exists(self, name: Name) -> bool | None:
        """Tell whether there is such a resource, or ``None`` if this identity may not look."""
        with ignoring(403):
            return await self._api.find(*name.path) is not None
        return None

    async def _change(self, name: Name, method: str, path: tuple[str, ...], done: int, **parts: Any) -> bool:
        """Send a request that is refused with the status ``done`` once it has taken effect.

        After a transient error that refusal may be the request's own doing. Only a look beforehand can tell.
        """
        if (existed := await self.exists(name)) is (method == "POST"):
            return False
        sent = 0

        async def send() -> None:
            nonlocal sent
            sent += 1
            await self._api.call(method, *path, once=True, **parts)

        try:
            await retry_transient(send)
        except ApiError as error:
            if error.status != done:
                raise
            # aiohttp repeats a DELETE by itself when its connection is lost.
            return sent > 1 or bool(existed)
        return True


@asynccontextmanager
async def open_catalog(endpoint: Endpoint, attempt: Attempt) -> AsyncIterator[Catalog]:
    """Borrow a client for an endpoint's datasets and tables."""
    connection = (await open_database(endpoint, attempt)).connection
    async with open_api(connection, endpoint.options) as api:
        yield Catalog(api, Extras(connection, endpoint.options).get("location"), attempt)


def _params(name: Name) -> dict[str, Any]:
    return dict(_WITH_CONDITIONS) if name.table is None else {}


def _update_mode(body: Resource) -> str:
    if "access" not in body:
        return "UPDATE_METADATA"
    return "UPDATE_ACL" if len(body) == 1 else "UPDATE_FULL"


def _holds(found: Any, wanted: Any) -> bool:
    """Tell whether a resource has all that a patch asks for. The API spells integers as text."""
    if isinstance(wanted, Mapping):
        return isinstance(found, Mapping) and all(_holds(found.get(key), wanted[key]) for key in wanted)
    if isinstance(wanted, list):
        # A patch replaces a list, so one with further items is not its doing.
        is_as_long = isinstance(found, list) and len(found) == len(wanted)
        return is_as_long and all(any(_holds(have, item) for have in found) for item in wanted)
    return str(found) == str(wanted)
