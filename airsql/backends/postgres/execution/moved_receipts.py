"""Finding an operation's receipts after its connection has been given another login, role or work schema.

The worker knows only whom a connection logs in as, and that login may take any role of which it is a member.
The server can change which. So on any retry the receipts may be in the table of any such role.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from airsql.backends.postgres.client.driver import Session

if TYPE_CHECKING:
    from airsql.backends.base import Database

_TABLES = r"""
SELECT pg_catalog.format('%I.%I', n.nspname, c.relname), CASE
    WHEN pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_table_privilege(c.oid, 'SELECT')
    THEN current_user
    WHEN pg_catalog.has_schema_privilege(c.relowner, n.oid, 'USAGE')
     AND pg_catalog.pg_has_role(session_user, c.relowner, $2) THEN pg_catalog.pg_get_userbyid(c.relowner) END
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attname = 'outcome'
WHERE c.relkind = 'r' AND c.relname LIKE 'airsql\_receipts\_%' AND EXISTS (
    SELECT FROM pg_catalog.pg_roles r WHERE rolname = ANY ($1::name[] || current_user || session_user) AND (
        r.oid = c.relowner OR NOT rolsuper AND pg_catalog.pg_has_role(r.oid, c.relowner, 'MEMBER')))
"""
# Logins that come and go can share their receipts if the server has them all take one role.
_DROPPED = """
SELECT login FROM pg_catalog.unnest($1::name[]) login
WHERE current_user IN (session_user, $2::name) AND login NOT IN (SELECT rolname FROM pg_catalog.pg_roles)
"""


async def tables(database: Database, pg: Session) -> dict[str, str]:
    """Return the receipt tables that other runs may have used, each with a role that the session may take to
    read it. Hold the operation's lock.

    :raises AirsqlError: If the connection has changed, and one of them cannot be read or may have been
        dropped with its role.
    """
    own = database.receipt_place()
    places = database.attempt.checkpoint.receipt_places.get(database.connection.conn_id) or [own]
    others = [place for place in places if place != own or pg.has_new_login]
    if len(places) == 1 and not others:
        return {}
    gone = [login for login, _ in others if login and (login != own[0] or pg.has_new_login)]
    if gone and (dropped := await pg.fetchval(_DROPPED, gone, own[0])):
        raise database.unknown_outcome(f"it logged in as {dropped!r}, and that role no longer exists")
    right = "SET" if pg.get_server_version().major >= 16 else "MEMBER"
    found = dict(await pg.fetch(_TABLES, [login for login, _ in places], right))
    for table in (table for table, reader in found.items() if others and not reader):
        raise database.unknown_outcome(f"it used another login, and this one may not read {table}")
    return {table: reader for table, reader in found.items() if reader}
