"""Finding an operation's receipts after its connection has been given another login or work schema.

The worker knows only whom a connection logs in as, and that login may take any role of which it is a member.
So the receipts may be in the table of any such role.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from airsql.backends.postgres.client.driver import Session

if TYPE_CHECKING:
    from airsql.backends.base import Database

_TABLES = r"""
SELECT pg_catalog.format('%I.%I', n.nspname, c.relname),
       pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_table_privilege(c.oid, 'SELECT')
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND c.relname LIKE 'airsql\_receipts\_%' AND EXISTS (
    SELECT FROM pg_catalog.pg_roles r WHERE (rolname = ANY ($1::name[]) OR rolname = current_user) AND (
        r.oid = c.relowner OR NOT rolsuper AND pg_catalog.pg_has_role(r.oid, c.relowner, 'MEMBER')))
"""
# Logins that come and go can share their receipts by taking one role as they log in.
_DROPPED = """
SELECT login FROM pg_catalog.unnest($1::name[]) login
WHERE current_user = session_user AND login NOT IN (SELECT rolname FROM pg_catalog.pg_roles)
"""


async def tables(database: Database, pg: Session) -> list[str]:
    """Return the receipt tables that runs in other places may have used. Hold the operation's lock.

    :raises AirsqlError: If one of them cannot be read, or may have been dropped with its role.
    """
    places = database.attempt.checkpoint.receipt_places.get(database.connection.conn_id, [])
    if all(place == database.receipt_place() for place in places):
        return []
    logins = [login for login, _ in places if login]
    if dropped := await pg.fetchval(_DROPPED, logins):
        raise database.unknown_outcome(f"it logged in as {dropped!r}, and that role no longer exists")
    found = await pg.fetch(_TABLES, logins)
    for table in (table for table, is_readable in found if not is_readable):
        raise database.unknown_outcome(f"it used another login, and this one may not read {table}")
    return [table for table, _ in found]
