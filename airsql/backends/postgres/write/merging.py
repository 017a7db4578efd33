"""Running a merge so that it uses the table's indexes, and counting what it did.

MERGE alone would insert a repeated source key twice, and would match no NULL key. There are three ways to
look for those. The statement can sort its source, or read it a second time. Otherwise the rows are staged.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from airsql.backends.postgres.conversions import is_hashable, sort_key
from airsql.write.merging import Merge
from airsql.write.plan import Plan
from airsql.write.writer import Facts

if TYPE_CHECKING:
    from airsql.backends.postgres.write.writer import PostgresWriter

_TUPLES = "SELECT pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_{}(oid))::int8 - {} FROM ({}) f (oid)"
_INDEXED = """
SELECT pg_catalog.count(*) > 0 FROM pg_catalog.pg_index
JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
WHERE indrelid IN ({family}) AND indisvalid AND indpred IS NULL AND attname = ANY({names})
"""
_IN_KEY_ORDER = """
SELECT pg_catalog.count(*) > 0 FROM pg_catalog.pg_stats
WHERE (schemaname, tablename, attname) = ($1, $2, $3) AND pg_catalog.abs(correlation) > 0.9 AND n_distinct < 0
"""
# Postgres gives its own bulk joins maintenance_work_mem. The cap is for merges that run side by side.
_MORE_MEMORY = """
SELECT pg_catalog.set_config('work_mem', greatest(
    pg_catalog.pg_size_bytes(own),
    least(pg_catalog.pg_size_bytes(pg_catalog.current_setting('maintenance_work_mem')), 64 << 20)
        / pg_catalog.current_setting('hash_mem_multiplier')::float8
)::int8 / 1024 || 'kB', true)
FROM pg_catalog.current_setting('work_mem') own
"""
# In the planner's units: what staging and surveying a merge's source costs, at the least and for each row.
_STAGING_COST, _STAGING_ROW_COST = 100, 0.1
_MANY_ROWS = 500_000
_MOST_FORMS = 4
# Under one snapshot, these steps of a plan give the same rows each time. A LIMIT or a sum of floats may not.
_SCANS = {"Seq Scan", "Index Scan", "Index Only Scan", "Bitmap Heap Scan", "Bitmap Index Scan"}
_JOINS = {"Hash Join", "Hash", "Merge Join", "Sort", "Nested Loop", "Materialize", "Memoize"}
_REPEATABLE = {*_SCANS, *_JOINS, "BitmapAnd", "BitmapOr", "Subquery Scan", "Append", "Result", "Gather"}
_NEED_NO_MEMORY = _REPEATABLE - {"Hash", "Sort", "Materialize", "Memoize"} | {
    "Gather Merge",
    "Limit",
    "Unique",
}
_MOST_STEPS_WITH_MEMORY = 3
_SORTED_QUICKLY = ("smallint", "integer", "bigint", "date")
_VERDICT = "'airsql.keys_are_distinct'"


async def without_staging(writer: PostgresWriter, plan: Plan, rows: str) -> Merge | None:
    """Return a merge whose own statement looks for repeated keys, if that suits the source and the table.

    Sorted rows are quick to match if the key has an index, or if the table lies in the key's order. Otherwise
    a sort only scatters a large merge's updates.
    """
    merge = Merge(writer, plan, rows)
    reads_again = (
        writer.where or writer.write.table.partition_by or plan.reshapes or writer.statements.has_begun
    )
    if not plan.exists or reads_again or not all(key.deterministic for key in plan.keys):
        return None
    # Postgres keeps this as a CTE Scan if the query, or a view in it, calls a volatile function.
    root = await writer.query_plan(f"WITH airsql_rows AS NOT MATERIALIZED ({rows}) TABLE airsql_rows")
    if root["Plan Rows"] > _MANY_ROWS:
        relation, names = writer.relation, [key.name for key in plan.keys]
        is_indexed = _INDEXED.format(family=relation.family, names=writer.dialect.parameter(names))
        if not await writer.pg.fetchval(is_indexed):
            if distinct_keys(writer, merge) and _may_read_twice(writer, root):
                return _InPlaceMerge(writer, plan, rows)
            if not await writer.pg.fetchval(_IN_KEY_ORDER, relation.schema, relation.name, names[0]):
                return None
        if _needs_little_memory(root):
            merge = _RoomyMerge(writer, plan, rows)
    if not await _lacks_null_keys(writer, plan, root["Plan Rows"]):
        return None
    return merge.refusing_duplicates([sort_key(writer.quote(key.name), key.type) for key in plan.keys])


def _may_read_twice(writer: PostgresWriter, root: dict[str, Any]) -> bool:
    """Tell whether two readings in one statement would give the same rows, and cost less than staging."""
    # A join evaluates only the values that it needs, so a guard on another would be passed over.
    if writer.is_staged or writer.guards.count or writer.relation.runs_code:
        return False
    return _REPEATABLE.issuperset(_steps(root)) and root["Total Cost"] < _STAGING_ROW_COST * root["Plan Rows"]


def _needs_little_memory(root: dict[str, Any]) -> bool:
    """Tell whether few steps of a plan would each take work_mem. A function hides its steps."""
    steps = [step for step in _steps(root) if step not in _NEED_NO_MEMORY]
    return len(steps) <= _MOST_STEPS_WITH_MEMORY and "Function Scan" not in steps


def _steps(step: dict[str, Any]) -> Iterator[str]:
    yield step["Node Type"]
    for child in step.get("Plans", ()):
        yield from _steps(child)


async def _lacks_null_keys(writer: PostgresWriter, plan: Plan, source_rows: int) -> bool:
    """Tell whether the table is known to have no NULL in a key, so that plain equality finds every match.

    It is searched only where that costs less than staging the source would.
    """
    nullable = [key for key in plan.keys if not key.required]
    if not nullable:
        return True
    nulls = " OR ".join(f"{writer.quote(key.name)} IS NOT DISTINCT FROM NULL" for key in nullable)
    search = f"SELECT FROM {writer.target} WHERE {nulls}"
    saving = _STAGING_COST + _STAGING_ROW_COST * source_rows
    if (await writer.estimate(search))["estimated_cost"] > saving:
        return False
    return not await writer.exists(search)


def distinct_keys(writer: PostgresWriter, merge: Merge) -> str | None:
    """Return a query that is true only if no source key is repeated or NULL. It is quicker than grouping."""
    keys = merge.plan.keys
    if not (writer.has_merge and all(is_hashable(key.type) for key in keys)):
        return None
    key = ", ".join(map(merge.new, keys))
    count = f"pg_catalog.count(DISTINCT {key})"
    if len(keys) > 1 or keys[0].type not in _SORTED_QUICKLY:
        hashed = f"pg_catalog.hash_record_extended(ROW({key}), 0)"
        count = f"pg_catalog.count(DISTINCT {hashed}) FILTER (WHERE ROW({key}) IS NOT NULL)"
    return f"SELECT {count} = pg_catalog.count(*) FROM {merge.source}"


class _RoomyMerge(Merge):
    """A large merge whose source is simple enough to be given more work_mem."""


class _InPlaceMerge(_RoomyMerge):
    """A merge whose statement searches the source, and does nothing if a key may be repeated or NULL."""


@dataclass
class _UnseenMerge(Merge):
    """A merge whose rows nobody has seen yet, and the form that it takes under each condition."""

    forms: dict[str, Merge] = field(default_factory=dict)


async def prepare_unseen(writer: PostgresWriter, merge: Merge) -> Merge:
    """Record the validation of a staged merge. The program learns which keys hold NULLs, and acts on that."""
    statements, proof = writer.statements, distinct_keys(writer, merge)
    in_doubt = f"{await statements.number(f'SELECT ({proof})::int')} = 0" if proof else "TRUE"
    with statements.expecting_no_rows("airsql_first > 1"):
        await statements.when(in_doubt, merge.survey)
    nullable, forms = (
        [key for key in merge.plan.keys if merge.plan.exists and not key.required],
        {"TRUE": merge},
    )
    if nullable:
        # One key alone has a form of its own, so that the others still match by plain equality.
        choices = [[], nullable, *([key] for key in nullable if 1 < len(nullable) <= _MOST_FORMS)]
        names = {key: merge.new(key) for key in nullable}
        cases = (
            f"WHEN pg_catalog.max(pg_catalog.num_nulls({others})) = 0 THEN {number}"
            for number, keys in enumerate(choices)
            if (others := ", ".join(name for key, name in names.items() if key not in keys))
        )
        choosing = partial(statements.number, f"SELECT CASE {' '.join(cases)} ELSE 1 END FROM {merge.source}")
        chosen = await statements.when(in_doubt, choosing)
        forms = {
            f"{chosen} = {number}": replace(merge, null_keys=keys) for number, keys in enumerate(choices)
        }
    with statements.expecting_no_rows():
        for condition, form in forms.items() if writer.where else ():
            await statements.when(condition, form.refuse_hidden_matches)
    return _UnseenMerge(writer, merge.plan, merge.rows, forms=forms)


async def run(writer: PostgresWriter, merge: Merge) -> Facts:
    """Run the merge. MERGE reports one total, so the table's statistics tell inserts from updates."""
    number, family = writer.statements.number, writer.relation.family
    before = {kind: await number(_TUPLES.format(kind, 0, family)) for kind in ("inserted", "updated")}
    async with _more_work_mem(writer, merge):
        count = await _run(writer, merge)
    changed = {kind: await number(_TUPLES.format(kind, old, family)) for kind, old in before.items()}
    known = f"WHERE {sum(changed.values())} = {count}"
    return {"row_count": count, **{kind: await number(f"SELECT {n} {known}") for kind, n in changed.items()}}


async def _run(writer: PostgresWriter, merge: Merge) -> int:
    if isinstance(merge, _InPlaceMerge):
        return await _run_in_place(writer, merge)
    if isinstance(merge, _UnseenMerge):
        forms = merge.forms.items()
        return sum([await writer.statements.when(case, partial(_run, writer, form)) for case, form in forms])
    return sum([cast("int", await writer.execute(statement)) for statement in _statements(merge)])


async def _run_in_place(writer: PostgresWriter, merge: Merge) -> int:
    """Merge straight from the source. If its keys leave a doubt, stage it after all."""

    async def staged() -> int:
        return await _run(writer, await writer.stage_merge(merge.plan, merge.rows))

    verdict = f"SELECT pg_catalog.set_config({_VERDICT}, ({distinct_keys(writer, merge)})::text, true)::bool"
    rows = f"SELECT * FROM ({merge.rows}) AS airsql_rows WHERE ({verdict})"
    count = await _run(writer, Merge(writer, merge.plan, rows))
    in_doubt = f"pg_catalog.current_setting({_VERDICT}, true) IS DISTINCT FROM 'true'"
    return count + await writer.statements.when(in_doubt, staged)


@asynccontextmanager
async def _more_work_mem(writer: PostgresWriter, merge: Merge) -> AsyncIterator[None]:
    """Raise work_mem for the block, unless a complex query of the user's runs there.

    A hash join that does not fit runs in batches, each of which rewrites most of the table's pages.
    """
    is_cheap = writer.is_staged or isinstance(merge, _RoomyMerge)
    before = is_cheap and await writer.session.fetchval("SHOW work_mem")
    if before:
        await writer.statements.execute(_MORE_MEMORY, is_quick=True)
    yield
    if before:
        await writer.statements.execute(
            f"SET LOCAL work_mem = {writer.dialect.string(before)}", is_quick=True
        )


def _statements(merge: Merge) -> list[str]:
    """Merge rows with a NULL key apart, so that the others match by plain equality."""
    if not merge.null_keys:
        return [merge.statement()]
    nulls = f"pg_catalog.num_nulls({', '.join(merge.writer.quote(key.name) for key in merge.null_keys)})"
    rows = f"SELECT * FROM ({merge.rows}) AS airsql_rows WHERE {nulls}"
    narrowing = " OR ".join(f"{merge.old(key)} IS NOT DISTINCT FROM NULL" for key in merge.null_keys)
    return [
        replace(merge, rows=f"{rows} = 0", null_keys=[]).statement(),
        replace(merge, rows=f"{rows} > 0").statement(f" AND ({narrowing})"),
    ]
