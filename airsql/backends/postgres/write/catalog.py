"""Reading a target table's kind, columns and relatives from the catalog. Nothing here locks the table."""

from __future__ import annotations

from dataclasses import dataclass

from airsql.backends.postgres import DIALECT
from airsql.backends.postgres.client.driver import Session
from airsql.errors import AirsqlError
from airsql.model.table import Table
from airsql.write.mode import WriteMode
from airsql.write.plan import Field

# Tables are read rather than to_regclass(), whose cache may be older than a wait for an advisory lock.
_TABLE = """
SELECT path.name::text AS schema, n.oid IS NOT NULL AS has_schema, c.oid, c.relkind::text AS kind,
       pg_catalog.row_security_active(c.oid) AS has_row_security, c.relhasrules AS has_rules,
       c.relhastriggers AS has_triggers, c.relhassubclass AS has_children,
       EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid) AS has_parent,
       EXISTS (SELECT FROM pg_catalog.pg_trigger
               WHERE tgrelid = c.oid AND (NOT tgisinternal OR tgconstrrelid = c.oid)) AS has_own_triggers,
       c.reltuples::int8 AS estimated_rows, pg_catalog.pg_stat_get_dead_tuples(c.oid) AS dead_rows,
       coalesce(c.relreplident = 'f', EXISTS (SELECT FROM pg_catalog.pg_publication))
           AS replicates_whole_rows,
       pg_catalog.current_database()::text AS database,
       pg_catalog.has_database_privilege(pg_catalog.current_database(), 'TEMP') AS may_use_temp
FROM pg_catalog.unnest({schemas}) WITH ORDINALITY path (name, place)
LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = path.name
LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = {name}
ORDER BY c.oid IS NULL, path.place LIMIT 1
"""
_COLUMNS = """
WITH RECURSIVE columns AS (
    SELECT attnum, attname, attgenerated, attidentity, attnotnull, attcollation, atthasdef,
           atttypid AS type, atttypmod AS modifier, 0 AS depth
    FROM pg_catalog.pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, attgenerated, attidentity, attnotnull, attcollation, atthasdef,
           t.typbasetype, t.typtypmod, depth + 1
    FROM columns, LATERAL (SELECT * FROM pg_catalog.pg_type WHERE oid = type AND typtype = 'd' OFFSET 0) t
)
SELECT DISTINCT ON (attnum) attname::text AS name, pg_catalog.format_type(type, modifier) AS type,
       attgenerated <> '' AS generated, attidentity = 'a' AS fixed, attnotnull AS required,
       CASE WHEN atthasdef OR attidentity <> '' OR depth > 0 THEN 'DEFAULT' END AS default,
       c.oid::pg_catalog.regcollation::text AS collation, collisdeterministic IS NOT FALSE AS deterministic
FROM columns LEFT JOIN pg_catalog.pg_collation c ON c.oid = attcollation ORDER BY attnum, depth DESC
"""
_FAMILY = """
WITH RECURSIVE family (oid) AS (
    SELECT {oid}::pg_catalog.oid
    UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid
) SELECT oid FROM family
"""
_RELATED = """
WITH RECURSIVE related (oid) AS (
    SELECT {oid}::pg_catalog.oid
    UNION SELECT next FROM related, LATERAL (
        SELECT inhparent FROM pg_catalog.pg_inherits WHERE inhrelid = related.oid
        UNION ALL SELECT refobjid FROM pg_catalog.pg_rewrite r
        JOIN pg_catalog.pg_depend ON classid = r.tableoid AND objid = r.oid
        WHERE ev_class = related.oid AND refclassid = 'pg_catalog.pg_class'::pg_catalog.regclass
    ) links (next)
)
SELECT c.oid, nspname::text, relname::text FROM related JOIN pg_catalog.pg_class c USING (oid)
JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
"""
# TimescaleDB's chunks inherit from their table, but hold its own rows, as partitions do.
_INHERITING = """
SELECT inhrelid::pg_catalog.regclass::text FROM pg_catalog.pg_inherits
JOIN pg_catalog.pg_class c ON c.oid = inhrelid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE inhparent = {oid} AND nspname <> '_timescaledb_internal' LIMIT 1
"""
_OPERATOR_SCHEMAS = """
SELECT type, opcnamespace::pg_catalog.regnamespace::text FROM pg_catalog.unnest($1::text[]) type
JOIN pg_catalog.pg_opclass ON opcdefault AND opcintype = type::pg_catalog.regtype
JOIN pg_catalog.pg_am m ON m.oid = opcmethod AND amname IN ('btree', 'hash')
"""


@dataclass(frozen=True)
class PgRelation:
    """Where a table is, or would be made. The fields from ``oid`` to ``dead_rows`` need it to exist.

    :param has_triggers: It has any trigger, such as those behind foreign keys.
    :param has_own_triggers: It has a user's trigger, or a foreign key to itself.
    :param replicates_whole_rows: Its replica identity is FULL. For a new table, that it should be, because
        Postgres refuses to delete from a published table that has no identity.
    """

    name: str
    schema: str
    has_schema: bool
    oid: int | None
    kind: str | None
    has_row_security: bool
    has_rules: bool
    has_triggers: bool
    has_children: bool
    has_parent: bool
    has_own_triggers: bool
    estimated_rows: int | None
    dead_rows: int | None
    replicates_whole_rows: bool
    database: str
    may_use_temp: bool

    @property
    def quoted(self) -> str:
        return f"{DIALECT.identifier(self.schema)}.{DIALECT.identifier(self.name)}"

    @property
    def holds_rows(self) -> bool:
        """Whether it stores its own rows, unlike a view or a foreign table."""
        return self.kind in ("r", "p")

    @property
    def runs_code(self) -> bool:
        """Whether a write runs policies, rules or triggers, which may read the table or keep its rows."""
        return bool(self.has_row_security or self.has_rules or self.has_own_triggers)

    @property
    def family(self) -> str:
        """A query for the object ids of the table and its partitions."""
        return family_of(self.oid) if self.has_children else f"SELECT {self.oid}::pg_catalog.oid"


def family_of(oid: object) -> str:
    """Return a query for the object ids of a table and its partitions, given SQL for the table's."""
    return _FAMILY.format(oid=oid)


async def locate(pg: Session, table: Table, also: str | None = None) -> PgRelation:
    """Find a table as Postgres would, by the search path if its name has no schema.

    :param also: One more kind of relation that it may be.
    """
    *outer, name = DIALECT.name_parts(table)
    schemas = f"ARRAY[{DIALECT.string(outer[-1])}]::name[]" if outer else "pg_catalog.current_schemas(false)"
    row = await pg.fetchrow(_TABLE.format(schemas=schemas, name=DIALECT.string(name)))
    if row is None:
        raise AirsqlError(f"No schema on the search path can hold {table}. Name one: 'schema.{name}'.")
    relation = PgRelation(name, **row)
    if outer[:-1] not in ([], [relation.database]):
        raise AirsqlError(f"{table} is not in {relation.database!r}, the database of {table.conn_id!r}.")
    if relation.kind not in (None, "r", "p", "f", "v", also):
        raise AirsqlError(f"{table} exists, but is not a table. Choose another name.")
    return relation


async def fields(pg: Session, relation: PgRelation) -> list[Field] | None:
    """Return a table's columns, if it exists. A domain appears as the type beneath it, as in a query."""
    if relation.oid is None:
        return None
    return [Field(**row) for row in await pg.fetch(_COLUMNS.format(oid=relation.oid))]


async def related_tables(pg: Session, relation: PgRelation) -> dict[int, str]:
    """Name, by object id, a table's parents and the tables beneath a view or a rule."""
    rows = (
        await pg.fetch(_RELATED.format(oid=relation.oid)) if relation.has_parent or relation.has_rules else []
    )
    return {oid: ".".join(map(DIALECT.identifier, name)) for oid, *name in rows}


async def operator_schemas(pg: Session, columns: list[Field]) -> dict[str, str]:
    """Return the schema that holds the operators of each extension type that is off the search path."""
    types = [column.type for column in columns if "." in column.type]
    return dict(map(tuple, await pg.fetch(_OPERATOR_SCHEMAS, types))) if types else {}


async def refuse_unsuitable(pg: Session, relation: PgRelation, mode: WriteMode) -> None:
    """Refuse a write that would delete another table's rows, or that the server cannot make."""
    table, version = mode.write.table, pg.get_server_version().major
    removes_rows = mode.removes_rows or mode.write.replica is not None
    if mode.write.is_model and relation.kind == "v":
        raise AirsqlError(
            f"{table} is a view, so the model's rows would go to the table beneath it. Drop the view first."
        )
    if removes_rows and relation.kind == "v":
        raise AirsqlError(
            f"{table} is a view, so replacing its rows would delete those of the table beneath it. "
            "Write to that table, choose another name, or drop the view."
        )
    if removes_rows and relation.has_children and relation.kind != "p":
        for (child,) in await pg.fetch(_INHERITING.format(oid=relation.oid)):
            raise AirsqlError(
                f"Replacing the rows of {table} would delete those of {child}, which inherits from it. "
                "Write to each child table, or use append or merge."
            )
    if mode.updates_rows and relation.kind == "v" and version < 17:
        raise AirsqlError(
            f"{table} is a view, and merging into one needs Postgres 17. Merge into the table beneath it."
        )
    if mode.updates_rows and relation.oid and version < 15:
        raise AirsqlError(f"Merging into {table} needs Postgres 15 or later.")
