"""Changing a table's columns without harm to its dependants, its other rows or its readers.

ALTER TABLE needs a lock that blocks readers, and new readers queue behind a request for it. So the lock is
asked for briefly, and again after a pause.
"""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import asyncpg

from airsql.backends.postgres.execution.program import quoted
from airsql.backends.postgres.write.locks import has_rows
from airsql.errors import AirsqlError, TransientError
from airsql.write.plan import Field, Plan

if TYPE_CHECKING:
    from airsql.backends.postgres.write.writer import PostgresWriter

_DEPENDANTS = """
SELECT a.attname::text, pg_catalog.pg_describe_object(d.classid, d.objid, 0)
FROM pg_catalog.pg_depend d
JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
LEFT JOIN pg_catalog.pg_class c ON d.classid = c.tableoid AND c.oid = d.objid
LEFT JOIN pg_catalog.pg_constraint k ON d.classid = k.tableoid AND k.oid = d.objid
WHERE d.refclassid = 'pg_catalog.pg_class'::pg_catalog.regclass AND d.refobjid IN ({family})
  AND a.attname = ANY ($1::text[]) AND (c.relkind IN ('i', 'I') OR k.contype <> 'n')
"""
# What a column would lose if it were made again. Its views, indexes, grants and comment are put back, but
# not the indexes of single partitions.
_TIES = """
SELECT attname::text, tie FROM pg_catalog.pg_attribute, LATERAL (
    SELECT pg_catalog.pg_describe_object(classid, objid, 0) FROM pg_catalog.pg_depend
    WHERE refclassid = 'pg_catalog.pg_class'::regclass AND (refobjid, refobjsubid) = (attrelid, attnum)
      AND classid <> 'pg_catalog.pg_rewrite'::regclass AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_class c
        WHERE (c.tableoid, c.oid, relkind, attrelid) = (classid, objid, 'i', $1))
    UNION ALL SELECT 'its NOT NULL' WHERE attnotnull
    UNION ALL SELECT 'its security label' FROM pg_catalog.pg_seclabel
    WHERE (objoid, objsubid) = (attrelid, attnum)
) ties (tie) WHERE attrelid IN ({family}) AND attname = ANY ($2::text[])
"""
KEEP_ORDER = "Keep the order of the columns and put new ones last, or drop the table."
_LOCK_TIMEOUT = """
SELECT (extract(epoch FROM pg_catalog.current_setting('lock_timeout')::interval) * 1000)::int8
"""
_LIMITED_TYPE = re.compile(
    r"(text|character varying|numeric|timestamp)(?:\((\d+)(,-?\d+)?\))?( with(?:out)? time zone)?"
)
KEEPS_ROWS = (
    "it keeps rows that this write does not replace, through row security, a trigger or a rule, and they "
    "would lose their values"
)


def only_widens(old: str, new: str) -> bool:
    """Tell whether a change of type leaves every stored value as it is, so that no rewrite is needed."""
    before, after = (
        _LIMITED_TYPE.fullmatch(type_.replace("text", "character varying")) for type_ in (old, new)
    )
    if not (before and after and before.group(1, 4) == after.group(1, 4)):
        return False
    return not after[2] or bool(before[2] and int(before[2]) <= int(after[2]) and before[3] == after[3])


def refusal(writer: PostgresWriter, cause: str) -> AirsqlError:
    """Return the error for a change of shape that is not made."""
    return AirsqlError(
        f"{writer.write.table} cannot take the shape of its new rows, so nothing was changed: {cause}. "
        "Select its columns in their types, or use truncate, which keeps the shape."
    )


async def refuse_breaking(writer: PostgresWriter, plan: Plan) -> None:
    """Refuse a change that would break something."""
    if not writer.relation.holds_rows:
        raise refusal(writer, "it is a view or a foreign table")
    # Postgres would drop these with the column, and say nothing.
    dependants = _DEPENDANTS.format(family=writer.relation.family)
    for name, dependant in await writer.session.fetch(dependants, [column.name for column in plan.dropped]):
        raise refusal(writer, f"they lack the column {name!r}, which {dependant} needs")
    ties = _TIES.format(family=writer.relation.family)
    for name, tie in await writer.session.fetch(ties, writer.relation.oid, plan.moved) if plan.moved else ():
        raise AirsqlError(
            f"Nothing was written to {writer.write.table}: its column {name!r} cannot move to its place in "
            f"the query without losing {tie}. {KEEP_ORDER}"
        )


async def lock_table(writer: PostgresWriter, changes: str = "SELECT 'table', 1, 'SELECT'") -> None:
    """Take the lock that ALTER TABLE needs. Readers never wait for more than a second behind the request.

    :param changes: A query for the name, position and SQL of each change to make under the lock. If it has
        no rows, or all are partitions that are not needed, the table is left open to readers.
    """
    statements, table = writer.statements, writer.target
    limit = await lock_timeout(writer)
    values = ", ".join(
        f"({n}, {pause}::float8, {wait})" for n, (pause, wait) in enumerate(tries(writer, limit))
    )
    # This lock holds up no reader, and makes autovacuum give way, which a short wait would not.
    gently = quoted(f"LOCK {table} IN SHARE UPDATE EXCLUSIVE MODE")
    await statements.generate(f"SELECT {gently} WHERE EXISTS ({changes})")
    locking = quoted(f"; LOCK {table}; SET LOCAL lock_timeout = {limit}; ")
    failed = await statements.lock(
        f"SELECT name, pause, 'SET LOCAL lock_timeout = ' || wait || {locking} || change "
        f"FROM ({changes}) changes (name, place, change), (VALUES {values}) tries (number, pause, wait) "
        "ORDER BY place, name, number"
    )
    obstacle = f"{writer.write.table} cannot be altered while other sessions use it."
    await statements.refuse_if(f"{failed} = 1", giving_up(obstacle, limit))


async def alter(writer: PostgresWriter, plan: Plan, *, is_cleared: bool = True) -> None:
    """Add, drop and retype columns.

    :param is_cleared: The old rows have been deleted. Otherwise their values are converted.
    """
    quote, table, rewritten = writer.quote, writer.target, writer.rewritten(plan)
    changes = [f"DROP {quote(name)}" for name in (*(column.name for column in plan.dropped), *plan.moved)]
    changes += [f"ADD {quote(c.name)} {c.type}{await _collate(writer, c)}" for c in plan.appended]
    for column in (column for column in plan.retyped if column.name not in plan.moved):
        using = " USING NULL" * (is_cleared and column.name in rewritten)
        changes.append(
            f"ALTER {quote(column.name)} TYPE {column.type}{await _collate(writer, column)}{using}"
        )
    # A table with pending trigger events cannot be altered.
    await writer.execute("SET CONSTRAINTS ALL IMMEDIATE")
    try:
        if (
            is_cleared
            and (plan.dropped or plan.moved or rewritten)
            and (writer.relation.has_children or writer.relation.runs_code)
        ):
            # Unlike a query, a constraint also sees the rows that row security hides.
            await writer.execute(
                f"ALTER TABLE {table} ADD CONSTRAINT airsql_is_empty CHECK (FALSE); "
                f"ALTER TABLE {table} DROP CONSTRAINT airsql_is_empty"
            )
        await writer.execute(f"ALTER TABLE {table} {', '.join(changes)}")
    except AirsqlError as error:
        match cause := error.__cause__:
            case asyncpg.CheckViolationError(constraint_name="airsql_is_empty"):
                raise refusal(writer, KEEPS_ROWS) from error
            case asyncpg.TooManyColumnsError():
                raise AirsqlError(
                    f"Nothing was written to {writer.write.table}: Postgres allows a table 1,600 columns, "
                    "and counts dropped columns too. Use the same column names in each run, or let the next "
                    f"run make the table anew after: DROP TABLE {table};"
                ) from error
            case (
                asyncpg.DependentObjectsStillExistError()
                | asyncpg.FeatureNotSupportedError()
                | asyncpg.DatatypeMismatchError()
            ):
                raise refusal(writer, (cause.detail or cause.args[0]).rstrip(".")) from error
        raise


async def lock_timeout(writer: PostgresWriter) -> int:
    """Return the user's lock_timeout, in milliseconds."""
    return int(await writer.session.fetchval(_LOCK_TIMEOUT))


def tries(writer: PostgresWriter, limit: int, *, waits_for_lock: bool = True) -> Iterator[tuple[float, int]]:
    """Yield the seconds to pause before each try, and the milliseconds for which it may wait for a lock.

    :param limit: The user's lock_timeout in milliseconds. Without one, the time is random so that two writers
        do not give up together.
    """
    chance, pause = random.Random(writer.attempt.scratch), 0.0
    left = limit / 1000 or chance.uniform(10, 30)
    for number in count(1):
        wait = 100 * min(number, 10) * waits_for_lock
        yield pause, wait
        if (left := left - pause - wait / 1000) < 0:
            return
        # However long the limit, the tries stay few.
        pause = round(max(min(number / 10, 2), limit / 1e6) * chance.uniform(0.5, 1), 3)


def giving_up(obstacle: str, limit: int) -> AirsqlError:
    """Unless the user set a limit, the whole write is tried again. That frees its locks for the others."""
    return AirsqlError(f"{obstacle} The lock_timeout has passed.") if limit else TransientError(obstacle)


async def _collate(writer: PostgresWriter, column: Field) -> str:
    """Return the clause that keeps a column's collation, if its new type takes one."""
    type_ = f"{writer.dialect.string(column.type)}::pg_catalog.regtype"
    is_kept = column.collation not in (None, '"default"') and await has_rows(
        writer.session, f"SELECT FROM pg_catalog.pg_type WHERE oid = {type_} AND typcollation <> 0"
    )
    return f" COLLATE {column.collation}" if is_kept else ""
