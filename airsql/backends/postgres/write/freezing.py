"""Writing a table's rows again as frozen rows, which every snapshot sees, however old.

Only COPY FREEZE makes those, into a table that its transaction has emptied, so the rows pass through a
temporary file. The table's triggers, forced row security and incoming foreign keys are set aside meanwhile.
"""

from __future__ import annotations

import anyio

from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.copy.streams import UNDECODED_BYTES, copy_out, joined
from airsql.backends.postgres.write.catalog import PgRelation

_TEXT = {"format": "text"}
_STORED = """
SELECT pg_catalog.array_to_string(ARRAY(SELECT pg_catalog.quote_ident(attname) FROM pg_catalog.pg_attribute
    WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum), ', ')
"""
_REFERENCES = "pg_catalog.pg_constraint k WHERE contype = 'f' AND confrelid = {oid} AND conrelid <> {oid}"
_OBSTACLES = f"""
SELECT format('the publication %I has the table', pubname)
FROM pg_catalog.pg_publication_tables WHERE (schemaname, tablename) = ($1, $2)
UNION ALL SELECT format('%s refers to the table and has another owner', conrelid::regclass) FROM {_REFERENCES}
  AND NOT pg_has_role((SELECT relowner FROM pg_catalog.pg_class WHERE oid = conrelid), 'USAGE')
UNION ALL SELECT 'the role may not truncate the table' WHERE NOT has_table_privilege({{oid}}::oid, 'TRUNCATE')
"""
# Each row has a table, what to do to it first, and what undoes that.
_SET_ASIDE = f"""
SELECT tgrelid::regclass::text, format('DISABLE TRIGGER %I', tgname), format('ENABLE %s TRIGGER %I',
       CASE tgenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, tgname)
FROM pg_catalog.pg_trigger WHERE tgrelid = {{oid}} AND NOT tgisinternal AND tgenabled <> 'D'
UNION ALL SELECT oid::regclass::text, 'NO FORCE ROW LEVEL SECURITY', 'FORCE ROW LEVEL SECURITY'
FROM pg_catalog.pg_class WHERE oid = {{oid}} AND relforcerowsecurity
UNION ALL SELECT conrelid::regclass::text, format('DROP CONSTRAINT %I', conname),
       format('ADD CONSTRAINT %1$I %2$s; COMMENT ON CONSTRAINT %1$I ON %3$s IS %4$L', conname,
              pg_get_constraintdef(k.oid), conrelid::regclass, obj_description(k.oid, 'pg_constraint'))
FROM {_REFERENCES} AND conparentid = 0
"""


async def obstacle(pg: Session, relation: PgRelation) -> str | None:
    """Say why a table's rows could not be frozen before anyone reads them."""
    if relation.has_children or relation.kind == "p":
        return "the partitions or children of the table can be read without a lock on it"
    cause = await pg.fetchval(_OBSTACLES.format(oid=relation.oid), relation.schema, relation.name)
    return cause and str(cause)


async def freeze(pg: Session, relation: PgRelation) -> None:
    """Freeze the rows of a table that the session's transaction has locked."""
    table, name, schema = relation.quoted, relation.name, relation.schema
    changes = await pg.fetch(_SET_ASIDE.format(oid=relation.oid))
    columns = await pg.fetchval(_STORED.format(oid=relation.oid))
    for owner, change, _ in changes:
        await pg.execute(f"ALTER TABLE {owner} {change}")
    async with anyio.TemporaryFile(prefix="airsql-") as rows:
        async with copy_out(pg, f"SELECT {columns} FROM {table}", UNDECODED_BYTES, joined, _TEXT) as blocks:
            async for block in blocks:
                await rows.write(block)
        await rows.seek(0)
        await pg.execute(f"TRUNCATE {table}")
        await pg.copy_to_table(name, schema_name=schema, source=rows.wrapped, freeze=True)
    await pg.execute(f"SET CONSTRAINTS ALL IMMEDIATE; ANALYZE {table}")
    for owner, _, undoing in changes:
        await pg.execute(f"ALTER TABLE {owner} {undoing}")
