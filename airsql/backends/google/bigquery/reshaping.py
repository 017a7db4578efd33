"""Keeping what a table has when a replace drops or retypes its columns.

The one job that can change rows and columns together, ``WRITE_TRUNCATE``, starts a bare schema. Descriptions
and defaults are put back afterwards. If the table has something that cannot be put back, its rows are
replaced under the old schema, and the columns that are no longer wanted are dropped afterwards. So
they are if the query reads the table, since that job would also remove the rows appended while it runs.

What is left to do is noted in a comment at the end of the job's SQL, since the run that finds the job done
may be another than the one that saw the old schema.
"""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from airsql.backends.google.bigquery import partitions
from airsql.backends.google.bigquery.api import JobRef, Resource, schema_fields
from airsql.backends.google.bigquery.protection import Protection, is_tagged, nested
from airsql.backends.google.bigquery.tables import path_of
from airsql.errors import AirsqlError
from airsql.model.table import Table
from airsql.write.plan import Plan

if TYPE_CHECKING:
    from airsql.backends.google.bigquery.database import BigQuery

_NOTE = re.compile(r"\n-- airsql column descriptions, format ([12]): (\{.*\})\Z")
_RESTORED = ("description", "defaultValueExpression", "roundingMode")
# BigQuery takes 1,024,000 characters of SQL, comments included.
_LONGEST_SQL = 1_000_000


def drops_afterwards(table: Table, protection: Protection, plan: Plan, *, is_read: bool) -> bool:
    """Tell whether the old schema must stay while the rows are replaced.

    :param is_read: The new rows may come from the table itself.
    :raises AirsqlError: If the table cannot take the plan's shape without a loss.
    """
    resource = protection.table
    gone, retyped = ({column.name for column in columns} for columns in (plan.dropped, plan.retyped))
    kept = [field for field in schema_fields(resource) if field["name"] not in gone]
    sized = nested([field for field in kept if field["name"] not in retyped])
    found = {
        "policy tags": is_tagged(schema_fields(resource)),
        "row access policies": protection.principal,
        "key constraints": resource.get("tableConstraints"),
        "NOT NULL constraints": any(field.get("mode") == "REQUIRED" for _, field in nested(kept)),
        "collations": any(field.get("collation") for _, field in nested(kept)),
        "limits on lengths or digits": any({"maxLength", "precision"} & set(field) for _, field in sized),
        "defaults": any(column.default for column in plan.retyped),
    }
    lost = " and ".join(name for name, present in found.items() if present)
    stuck = {name for name in gone if name.lower() in _undroppable(resource)} | retyped | set(plan.moved)
    if lost and (stuck or protection.principal):
        raise AirsqlError(
            f"{table} cannot take the shape of its new rows without losing its {lost}, so nothing was "
            "changed. Keep the types and order of its columns, or use truncate, which keeps the shape."
        )
    if is_read and stuck:
        raise AirsqlError(
            f"Nothing was written to {table}: BigQuery can change {', '.join(map(repr, sorted(stuck)))} only "
            "by overwriting the table. As the query may read that table, rows appended meanwhile would be "
            "lost. Keep those columns as they are. Or, while nothing appends, write the rows with @sql.query "
            "to a temporary table, and replace this one from that."
        )
    return bool(lost) or is_read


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


def noted(sql: str, table: Resource, dropped: list[str]) -> str:
    """Note in the SQL that replaces a table's rows which columns must then be restored, or dropped."""
    note: Resource = {"drop": dropped} if dropped else {"columns": _properties(table)}
    longer = f"{sql}\n-- airsql column descriptions, format 2: {json.dumps(note)}"
    return longer if dropped or (note["columns"] and len(longer) <= _LONGEST_SQL) else sql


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
    note = read_note(query.get("query", ""))
    if query.get("writeDisposition") == "WRITE_TRUNCATE":
        await _restore(bq, table, note.get("columns") or _properties(seen))
    elif note.get("drop"):
        drops = ", ".join(f"DROP COLUMN IF EXISTS {bq.dialect.identifier(name)}" for name in note["drop"])
        configuration = bq.query_configuration(f"ALTER TABLE {bq.dialect.table(table)} {drops}")
        await bq.run_job(configuration, writes=True, part="drop", location=JobRef.of(job).location)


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
