"""Building the REST resources of datasets and tables from operators' arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from airsql.backends.google.bigquery import DIALECT
from airsql.errors import AirsqlError

Resource = dict[str, Any]

_NOT_CHANGES = ("datasetReference", "tableReference", "etag")
# The properties of Google's Python classes that are not the API's names in snake case.
_PROPERTIES = {
    "access_entries": "access",
    "clustering_fields": "clustering",
    "expires": "expirationTime",
    "mview_enable_refresh": "materializedView",
    "mview_query": "materializedView",
    "mview_refresh_interval": "materializedView",
    "partition_expiration": "timePartitioning",
    "partitioning_type": "timePartitioning",
    "view_query": "view",
    "view_use_legacy_sql": "view",
}
_CLEARABLE = (
    "clustering",
    "defaultCollation",
    "defaultEncryptionConfiguration",
    "defaultPartitionExpirationMs",
    "defaultTableExpirationMs",
    "description",
    "expirationTime",
    "friendlyName",
    "maxStaleness",
    "requirePartitionFilter",
    "tableConstraints",
)
# The settings that belong under a format's own key. Any other stands beside sourceUris.
_FORMAT_OPTIONS = {
    "csvOptions": (
        "allowJaggedRows",
        "allowQuotedNewlines",
        "encoding",
        "fieldDelimiter",
        "nullMarker",
        "nullMarkers",
        "preserveAsciiControlCharacters",
        "quote",
        "skipLeadingRows",
        "sourceColumnMatch",
    ),
    "parquetOptions": ("enableListInference", "enumAsString", "mapTargetType"),
    "avroOptions": ("useAvroLogicalTypes",),
}
_ROLES = {
    "roles/bigquery.dataOwner": "OWNER",
    "roles/bigquery.dataEditor": "WRITER",
    "roles/bigquery.dataViewer": "READER",
}
_LESSER_ROLES = {"READER", "WRITER", "roles/bigquery.metadataViewer", "roles/bigquery.user"}


def chosen(resource: Resource, fields: Sequence[str] | None) -> Resource:
    """Return the named fields of a resource, or all. One that is named but absent is cleared."""
    body = {}
    for field in [fields] if isinstance(fields, str) else fields or resource:
        key = _PROPERTIES.get(field) or re.sub("_(.)", lambda match: match[1].upper(), field)
        if key not in resource and field not in resource and key not in _CLEARABLE:
            raise AirsqlError(f"fields names {field!r}, but the resource has only {list(resource)}.")
        body[key] = resource.get(key, resource.get(field))
    return {key: value for key, value in body.items() if key not in _NOT_CHANGES}


def merged_access(
    current: Sequence[Resource], granted: Sequence[Resource], revoked: Sequence[Resource]
) -> list[Resource]:
    """Add and remove access entries. A revoked entry without a role stands for all of its holder's."""
    gone = [_comparable(entry) for entry in revoked]
    if any(not entry.keys() - {"role", "condition"} for entry in gone):
        raise AirsqlError("Each entry of revoke_access must name its holder, as userByEmail or view does.")
    compared = ((entry, _comparable(entry).items()) for entry in current)
    entries = [entry for entry, items in compared if not any(other.items() <= items for other in gone)]
    held = set(map(_identity, entries))
    for entry in granted:
        if (identity := _identity(entry)) not in held:
            held.add(identity)
            entries.append({key: value for key, value in entry.items() if value is not None})
    return entries


def require_plain_grant(current: Sequence[Resource], granted: Sequence[Resource], dataset: str) -> None:
    """Refuse entries that could as well be meant to replace the dataset's, as in Google's provider.

    BigQuery refuses a list without an owner, so one that has only lesser roles can only be meant to add.
    """
    listed = set(map(_identity, granted))
    unlisted = [entry for entry in current if _identity(entry) not in listed]
    roles = {_comparable(entry).get("role", "READER") for entry in granted}
    if unlisted and not (roles and roles <= _LESSER_ROLES):
        raise AirsqlError(
            f"The {dataset} has {len(unlisted)} access entries that dataset_resource does not list, such as "
            f"{unlisted[:3]}. Nothing was changed. Pass replace_access=True to remove them, as Google's "
            "provider does, or replace_access=False to keep them."
        )


def _identity(entry: Resource) -> str:
    return json.dumps(_comparable(entry), sort_keys=True, default=str)


def _comparable(entry: Resource) -> Resource:
    if not isinstance(entry, Mapping):
        raise AirsqlError(f"An access entry is a dict such as {{'role': ..., 'domain': ...}}, not {entry!r}.")
    plain = {key: value for key, value in entry.items() if value is not None}
    for key in plain.keys() & {"userByEmail", "groupByEmail", "domain"}:
        plain[key] = plain[key].lower()
    return {**plain, "role": _ROLES.get(plain["role"], plain["role"])} if "role" in plain else plain


def merged_schema(
    current: Sequence[Resource], updates: Sequence[Resource], *, policy_tags: bool, parent: str = ""
) -> list[Resource]:
    """Lay changes over the fields of the same names, at any depth, and add new fields at the end."""
    fields = {field["name"].lower(): field for field in current}
    for update in updates:
        if not (isinstance(update, Mapping) and isinstance(update.get("name"), str)):
            raise AirsqlError(f"Each of schema_fields_updates must be a dict with a name, unlike {update!r}.")
        key, path = update["name"].lower(), parent + update["name"]
        if "policyTags" in update and not policy_tags:
            raise AirsqlError(f"The update of column {path!r} has policyTags. Set include_policy_tags=True.")
        if key not in fields and "type" not in update:
            raise AirsqlError(
                f"There is no column {path!r} among {[field['name'] for field in current]}. "
                "To add it, give it a type."
            )
        old = fields.get(key, update)
        new = {**old, **update, "name": old["name"]}
        if "fields" in update:
            inner = fields.get(key, {}).get("fields", [])
            new["fields"] = merged_schema(inner, update["fields"], policy_tags=policy_tags, parent=f"{path}.")
        fields[key] = new
    return list(fields.values())


def external_configuration(settings: Resource) -> Resource:
    """Put each of an external table's settings under its format's key, if it belongs there."""
    external = dict(settings)
    if not external["sourceUris"]:
        raise AirsqlError("An external table needs bucket and source_objects, or sourceUris in its resource.")
    for group, keys in _FORMAT_OPTIONS.items():
        own = {key: external.pop(key) for key in keys if key in external}
        if own and group == f"{external['sourceFormat'].lower()}Options":
            external[group] = own | external.get(group, {})
    return external


def table_reference(dotted: object) -> dict[str, str]:
    """Read a table's dotted name into the API's form."""
    parts = DIALECT.split_name(dotted) if isinstance(dotted, str) else []
    if len(parts) not in (2, 3):
        raise AirsqlError(f"Expected a name such as dataset.table or project.dataset.table, not {dotted!r}.")
    return dict(zip(("tableId", "datasetId", "projectId"), reversed(parts), strict=False))
