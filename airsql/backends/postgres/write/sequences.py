"""Advancing the sequences behind identity and serial columns past the values that a write gave them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airsql.backends.postgres import DIALECT
from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.client.naming import lock_id
from airsql.backends.postgres.write.catalog import PgRelation, related_tables
from airsql.errors import AirsqlError
from airsql.write.plan import Plan

if TYPE_CHECKING:
    from airsql.backends.postgres.write.writer import PostgresWriter

_COUNTABLE = re.compile(r"smallint|integer|bigint|numeric(\(.*\))?")
_SEQUENCES = """
WITH links (owner, number, sequence) AS (
    SELECT refobjid, refobjsubid, objid FROM pg_catalog.pg_depend
    WHERE classid = 'pg_catalog.pg_class'::pg_catalog.regclass AND refclassid = classid AND deptype = 'i'
      AND refobjid IN ({tables})
    UNION
    SELECT adrelid, adnum, refobjid FROM pg_catalog.pg_attrdef a
    JOIN pg_catalog.pg_depend ON classid = a.tableoid AND objid = a.oid
    WHERE adrelid IN ({tables}) AND pg_catalog.pg_get_expr(adbin, adrelid) LIKE 'nextval(%::regclass)'
    UNION
    SELECT attrelid, attnum, refobjid FROM pg_catalog.pg_attribute
    JOIN pg_catalog.pg_type t ON t.oid = atttypid
    JOIN pg_catalog.pg_depend ON classid = t.tableoid AND objid = t.oid
    WHERE attrelid IN ({tables}) AND NOT atthasdef AND typdefault LIKE 'nextval(%::regclass)'
)
SELECT seqrelid::pg_catalog.regclass::text, owner::pg_catalog.regclass::text, attname::text, seqincrement,
       CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END,
       pg_catalog.has_sequence_privilege(seqrelid, 'USAGE')
           AND pg_catalog.has_sequence_privilege(seqrelid, 'UPDATE')
FROM links JOIN pg_catalog.pg_sequence ON seqrelid = sequence
JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (owner, number)
JOIN pg_catalog.pg_type t ON t.oid = atttypid
WHERE ARRAY[t.oid, typbasetype] && '{{int2, int4, int8, numeric}}'::pg_catalog.regtype[]::pg_catalog.oid[]
  AND {filter} ORDER BY seqrelid
"""
# Only this transaction's rows count, so that an old placeholder such as 999999999 moves nothing. Near values
# are reached with nextval(), since setval() could undo an application's call in the same instant.
_ADVANCE = """
SELECT pg_catalog.pg_advisory_xact_lock({lock});
WITH state AS MATERIALIZED (
    SELECT coalesce(pg_catalog.pg_sequence_last_value({name}), pg_catalog.nextval({name})) AS last
), gap AS MATERIALIZED (
    SELECT pg_catalog.div({furthest}({column})::numeric - (TABLE state), {step}) AS steps FROM {table}
    WHERE {column} {past} (TABLE state) AND NOT {column} {past} {limit} AND pg_catalog.age(xmin) <= 0
)
SELECT CASE WHEN steps > 1000 THEN pg_catalog.setval({name}, ((TABLE state) + steps * {step})::int8)
       ELSE (SELECT pg_catalog.max(pg_catalog.nextval({name})) FROM pg_catalog.generate_series(1, steps)) END
FROM gap
"""


@dataclass
class ColumnSequence:
    """The sequence behind a column that the source has values for.

    :param limit: The last value that it can give.
    :param before: The column's furthest value before the write, if the role may not advance the sequence.
    """

    name: str
    table: str
    column: str
    step: int
    limit: int
    may_advance: bool
    before: int | None = None

    async def furthest(self, pg: Session) -> int | None:
        """Return the column's furthest value, counted in the sequence's direction."""
        value = await pg.fetchval(
            f"SELECT {self._aggregate}({DIALECT.identifier(self.column)}) FROM {self.table}"
        )
        return None if value is None else int(value) * self.step

    async def advance(self, writer: PostgresWriter) -> None:
        """Move past the values that were written, or fail if that is needed and not allowed."""
        if self.may_advance:
            await writer.execute(
                _ADVANCE.format(
                    lock=lock_id(f"sequence {self.name}"),
                    name=DIALECT.string(self.name),
                    table=self.table,
                    column=DIALECT.identifier(self.column),
                    step=f"({self.step})",
                    limit=f"({self.limit})",
                    furthest=self._aggregate,
                    past=">" if self.step > 0 else "<",
                )
            )
        elif (after := await self.furthest(writer.pg)) is not None and (
            self.before is None or after > self.before
        ):
            role = DIALECT.identifier(await writer.pg.fetchval("SELECT current_user::text"))
            raise AirsqlError(
                f"Nothing was written to {self.table}: the sequence of its column {self.column!r} could "
                "repeat the new values, and the role may not advance it. Leave the column out, or have the "
                f"table's owner run: GRANT USAGE, UPDATE ON SEQUENCE {self.name} TO {role};"
            )

    @property
    def _aggregate(self) -> str:
        return "pg_catalog.max" if self.step > 0 else "pg_catalog.min"


async def find(pg: Session, relation: PgRelation, plan: Plan) -> list[ColumnSequence]:
    """Return the sequences of the written columns. Call it before the table is changed."""
    is_view = relation.kind == "v"
    if not (is_view or relation.has_parent or any(column.default for column in plan.written)):
        return []
    tables = ", ".join(map(str, {relation.oid, *await related_tables(pg, relation)}))
    # A view may rename columns, so every sequence beneath it counts, if the role has rights there.
    filter_ = "pg_catalog.has_column_privilege(owner, attnum, 'SELECT')"
    if not is_view:
        retyped = {c.name for c in plan.retyped if not _COUNTABLE.fullmatch(c.type)}
        names = [column.name for column in plan.written if column.name not in retyped]
        filter_ = f"attname = ANY ({DIALECT.parameter(names)})"
    found = [ColumnSequence(*row) for row in await pg.fetch(_SEQUENCES.format(tables=tables, filter=filter_))]
    for sequence in found:
        if not sequence.may_advance:
            sequence.before = await sequence.furthest(pg)
    return found
