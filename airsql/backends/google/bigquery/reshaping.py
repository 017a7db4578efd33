"""Keeping what a table has when a replace drops or retypes its columns.

The one job that can change rows and columns together, ``WRITE_TRUNCATE``, starts a bare schema. Descriptions
are put back afterwards. They are noted in a comment at the end of the job's SQL, since the run that finds the
job done may be another than the one that saw the old schema.

If the table has something that cannot be put back, or that no writer may find missing, it keeps its schema
and the unwanted columns are dropped by a job of their own. That job stands between two that write the rows.
The first proves that they fit, so that old rows never lose a column. The second removes what was appended
before the drop, so that no appended row stays without some of its values.

Either way removes the rows that are appended meanwhile, so neither suits a query that reads the table.
"""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from airsql.backends.google.bigquery import partitions
from airsql.backends.google.bigquery.api import Resource, schema_fields
from airsql.backends.google.bigquery.protection import Protection, is_tagged, nested
from airsql.backends.google.bigquery.tables import path_of
from airsql.errors import AirsqlError
from airsql.model.table import Table
from airsql.write.plan import Plan

if TYPE_CHECKING:
    from airsql.backends.google.bigquery.database import BigQuery

_NOTE = re.compile(r"\n-- airsql column descriptions, format ([12]): (\{.*\})\Z")
_RESTORED = ("description", "roundingMode")
# BigQuery takes 1,024,000 characters of SQL, comments included.
_LONGEST_SQL = 1_000_000


def keeps_schema(table: Table, protection: Protection, plan: Plan, *, is_read: bool) -> bool:
    """Tell whether columns must be dropped from the old schema, where a new one would lose something.

    :param is_read: The new rows may come from the table itself.
    :raises AirsqlError: If the table cannot take the plan's shape without a loss.
    """
    resource = protection.table
    gone, retyped = ({column.name for column in columns} for columns in (plan.dropped, plan.retyped))
    if is_read:
        changed = ", ".join(map(repr, sorted({*gone, *retyped, *plan.moved})))
        raise AirsqlError(
            f"Nothing was written to {table}: BigQuery cannot drop, retype or move {changed} and keep what "
            "is appended meanwhile, as it must for a query that may read that table. Keep those columns as "
            "they are. Or, while nothing appends, write the rows with @sql.query to a temporary table, and "
            "replace this one from that."
        )
    kept = [field for field in schema_fields(resource) if field["name"] not in gone]
    sized = nested([field for field in kept if field["name"] not in retyped])
    found = {
        "policy tags": is_tagged(schema_fields(resource)),
        "row access policies": protection.principal,
        "key constraints": resource.get("tableConstraints"),
        "NOT NULL constraints": any(field.get("mode") == "REQUIRED" for _, field in nested(kept)),
        "collations": any(field.get("collation") for _, field in nested(kept)),
        "limits on lengths or digits": any({"maxLength", "precision"} & set(field) for _, field in sized),
        "defaults": any(field.get("defaultValueExpression") for _, field in nested(kept)),
    }
    lost = " and ".join(name for name, present in found.items() if present)
    undroppable = _undroppable(resource) & {name.lower() for name in gone}
    if lost and (undroppable or retyped or plan.moved or protection.principal):
        raise AirsqlError(
            f"{table} cannot take the shape of its new rows without losing its {lost}, so nothing was "
            "changed. Keep the types and order of its columns, or use truncate, which keeps the shape."
        )
    return bool(lost)


def _undroppable(table: Resource) -> set[str]:
    keys = table.get("tableConstraints") or {}
    names = [
        partitions.column(table) or "",
        *table.get("clustering", {}).get("fields", []),
        *keys.get("primaryKey", {}).get("columns", []),
        *(
            pair["referencingColumn"]
            for key in keys.get("foreignKeys", [])
            for pair in key["columnReferences"]
        ),
        *(field["name"] for field in schema_fields(table) if field.get("mode") == "REQUIRED"),
    ]
    return {name.lower() for name in names}


def noted(sql: str, table: Resource) -> str:
    """Note in the SQL that overwrites a table what must then be put back."""
    if not (columns := _properties(table)):
        return sql
    longer = f"{sql}\n-- airsql column descriptions, format 2: {json.dumps({'columns': columns})}"
    if len(longer) > _LONGEST_SQL:
        raise AirsqlError(
            f"Nothing was written to {table['tableReference']['tableId']}: its columns' descriptions are "
            f"kept in the job's SQL while they change, and that would pass {_LONGEST_SQL:,} characters. "
            "Shorten the query or the descriptions, or keep the columns as they are."
        )
    return longer


def read_note(sql: str) -> Resource:
    """Return what :func:`noted` added. The user's query is a subquery, so its text never ends the SQL."""
    if not (found := _NOTE.search(sql)):
        return {}
    note: Resource = json.loads(found[2])
    return (
        {"columns": {name: {"description": text} for name, text in note.items()}} if found[1] == "1" else note
    )


async def finish(bq: BigQuery, table: Table, job: Resource, seen: Resource) -> None:
    """Do what a finished job left to do.

    :param seen: The table as this run first saw it, which stands in for a missing note.
    """
    query = job.get("configuration", {}).get("query", {})
    if query.get("writeDisposition") == "WRITE_TRUNCATE":
        await _restore(bq, table, read_note(query.get("query", "")).get("columns") or _properties(seen))


async def _restore(bq: BigQuery, table: Table, earlier: dict[str, Resource]) -> None:
    """Put back the properties that columns had, where they have none now."""
    if not earlier:
        return
    path = await path_of(bq, table)
    async with bq.api() as api:
        fields = schema_fields(await api.find(*path) or {})
        before = json.dumps(fields)
        for name, field in nested(fields):
            wanted = dict(earlier.get(name, {}))
            if "NUMERIC" not in field["type"]:
                wanted.pop("roundingMode", None)
            field.update({key: value for key, value in wanted.items() if not field.get(key)})
        if json.dumps(fields) != before:
            await api.call("PATCH", *path, json={"schema": {"fields": fields}})


def _properties(table: Resource) -> dict[str, Resource]:
    found = {name: {k: f[k] for k in _RESTORED if f.get(k)} for name, f in nested(schema_fields(table))}
    return {name: properties for name, properties in found.items() if properties}
