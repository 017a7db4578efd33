"""The SQL from which a view is made again once the types beneath it have changed.

Postgres's own text of a view fits the old types: it has lost every cast of a column to the type that the
column had, and gained the casts that were implicit. So a view that airsql defines keeps its author's SQL in a
note, the comment on its ``_RETURN`` rule. Any other view is made again only if no such cast could matter.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from airsql.backends.postgres.write.altering import only_widens

if TYPE_CHECKING:
    from airsql.backends.postgres.write.writer import PostgresWriter

Types = dict[tuple[str, str], str | None]
"""By relation and column. A column that is gone has no type."""

_COLUMNS = "ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = {} AND attnum > 0 ORDER BY attnum)"
# A note's first line gives its format, and a digest that no longer fits if someone else has edited the view,
# or if this session would read the SQL in another way.
_NOTE = f"""
SELECT ev_class, pg_catalog.obj_description(oid, 'pg_rewrite') AS note, concat('-- airsql 1 ', encode(sha256(
    convert_to(concat(ev_action, {_COLUMNS.format("ev_class")}, current_schemas(false),
                      current_setting('TimeZone')), 'UTF8')), 'hex'), chr(10)) AS heading
FROM pg_catalog.pg_rewrite WHERE rulename = '_RETURN' AND ev_class = {{}}::pg_catalog.regclass
"""
_TYPES_READ = """
SELECT DISTINCT attrelid::regclass::text, attname::text, format_type(atttypid, atttypmod)
FROM pg_catalog.pg_depend JOIN pg_catalog.pg_rewrite r ON classid = r.tableoid AND objid = r.oid
JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
WHERE refclassid = 'pg_catalog.pg_class'::regclass AND ev_class = $1::text::regclass AND refobjid <> ev_class
ORDER BY 1, 2
"""
_TYPES_NOW = """
SELECT relation, name, format_type(atttypid, atttypmod)
FROM unnest($1::text[], $2::text[]) wanted (relation, name)
LEFT JOIN pg_catalog.pg_attribute ON (attrelid, attname) = (to_regclass(relation), name)
"""
_INTEGERS = ["smallint", "integer", "bigint"]


async def keep(writer: PostgresWriter, view: str, sql: str) -> None:
    """Note the SQL that a view was just defined with."""
    text = writer.dialect.string
    await writer.statements.generate(
        f"""SELECT format('COMMENT ON RULE "_RETURN" ON %s IS %L', ev_class::regclass, wanted)
        FROM ({_NOTE.format(text(view))}) noted JOIN pg_catalog.pg_class c ON c.oid = ev_class,
             concat(heading, {text(sql)}) wanted
        WHERE note IS DISTINCT FROM wanted AND pg_has_role(relowner, 'USAGE')"""
    )


async def authored(writer: PostgresWriter, oid: int) -> tuple[str, list[str]] | None:
    """Return the SQL that airsql defined a view with, and the view's columns, if the note still holds."""
    found = await writer.pg.fetchrow(
        f"SELECT *, {_COLUMNS.format(oid)} AS names FROM ({_NOTE.format(oid)}) n"
    )
    if not (found["note"] or "").startswith(found["heading"]):
        return None
    return found["note"].removeprefix(found["heading"]), found["names"]


async def without_new_columns(writer: PostgresWriter, sql: str, names: list[str]) -> str:
    """Keep a ``*`` from showing a view's readers more than it did. Only the view's own task may do that."""
    # This also proves the note, which the view's owner can edit, to be one statement.
    found = [column.name for column in await writer.describe(sql)]
    kept = [name for name in names if name in found] or names
    return sql if kept == found else f"SELECT {', '.join(map(writer.quote, kept))} FROM ({sql}\n) airsql_rows"


async def types_read(writer: PostgresWriter, view: str) -> Types:
    """Return the type of each column that a view reads."""
    return {(row[0], row[1]): row[2] for row in await writer.pg.fetch(_TYPES_READ, view)}


async def types_now(writer: PostgresWriter, before: Types) -> Types:
    """Return the types that some columns have now."""
    relations, names = [relation for relation, _ in before], [name for _, name in before]
    return {(row[0], row[1]): row[2] for row in await writer.pg.fetch(_TYPES_NOW, relations, names)}


def doubt(query: str, before: Types, after: Types) -> str | None:
    """Say why Postgres's text of a view may not mean what its author did, over other types."""
    for column, old in before.items():
        name, new = ".".join(column), after[column]
        if not (old and new):
            return f"It reads {name}, which is gone."
        if not _computes_alike(query, old, new):
            return (
                f"It reads {name}, which changes from {old} to {new}. Postgres has not kept any cast of "
                f"that column to {old}, so the view might now give other results. A view that @sql.view or "
                "a model has defined is rebuilt from its own SQL."
            )
    return None


def _computes_alike(query: str, old: str, new: str) -> bool:
    """Tell whether a cast to the old type would never change a value of the new one."""
    if old.startswith("character varying(") and old != new:
        return only_widens(new, old)
    if old != new and old in _INTEGERS and new in _INTEGERS:
        # The sum of bigints is numeric, whose division is not that of integers.
        divides_sum = new == "bigint" and "sum(" in query and " / " in query
        return _INTEGERS.index(old) < _INTEGERS.index(new) and not divides_sum
    return _without_length(old) == _without_length(new)


def _without_length(type_: str) -> str:
    return re.sub(r"^numeric\(\d+", "numeric(", re.sub(r"^character varying(\(\d+\))?", "text", type_))
