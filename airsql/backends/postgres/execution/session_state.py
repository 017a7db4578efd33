"""A digest of what a script has done to its session, by which a retry tells whether it can resume.

A retry repeats the script's own SET statements. It cannot repeat what a block, function or trigger did.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable

import anyio.to_thread

from airsql.backends.postgres.client.driver import Session
from airsql.model.statements import Script

# These settings decide what a statement reads or writes. Others only pace it, or are airsql's own.
_BUILT_IN = (
    *("search_path", "session_replication_role", "row_security", "default_text_search_config"),
    *("timezone", "timezone_abbreviations", "datestyle", "intervalstyle", "extra_float_digits"),
    *("lc_monetary", "lc_numeric", "lc_time", "bytea_output", "xmlbinary", "xmloption"),
    *("array_nulls", "transform_null_equals", "default_tablespace", "default_table_access_method"),
)
# No catalog lists custom settings, so their names are sought in the code that could set them.
_CUSTOM = re.compile(r"\b(?:set_config\s*\(\s*'+|SET\s+(?:SESSION\s+)?\"?)(\w+\.[\w.]+)", re.IGNORECASE)
_COMPUTED = re.compile(
    r"""\bset_config\s*\((?!\s*'+[\w.]+'+(::\w+)?\s*,)|'SET\s+(SESSION\s+)?[\w.]*['%]""", re.IGNORECASE
)
_MAY_READ_ROUTINES = "SELECT pg_catalog.has_column_privilege('pg_catalog.pg_proc', 'prosrc', 'SELECT')"
# These are bytes, since the text in a SQL_ASCII database need not be UTF-8.
_ROUTINES = r"""
SELECT pg_catalog.convert_to(code, pg_catalog.getdatabaseencoding()),
       EXISTS (SELECT FROM pg_catalog.pg_depend WHERE (classid, objid, deptype) = (p.tableoid, p.oid, 'e'))
FROM pg_catalog.pg_proc p, coalesce(nullif(prosrc, ''), pg_catalog.pg_get_functiondef(oid)) code
WHERE oid >= 16384 AND code ~* 'set_config|set\s+(session\s+)?"?\w+\.|''set\s'
"""
_DIGEST = """
SELECT pg_catalog.encode(pg_catalog.sha256(pg_catalog.convert_to(ROW(
    pg_catalog.current_setting('role'), nullif(session_user, $2::name),
    ARRAY(SELECT name || '=' || value
          FROM pg_catalog.unnest($1::text[]) name, pg_catalog.current_setting(name, true) value
          WHERE value <> ''),
    ARRAY(SELECT relname FROM pg_catalog.pg_class c
          WHERE pg_catalog.pg_my_temp_schema() <> 0 AND relnamespace = pg_catalog.pg_my_temp_schema()
            AND relkind NOT IN ('i', 'I') AND relname <> ALL ($3::text[]) AND NOT EXISTS (
                SELECT FROM pg_catalog.pg_depend
                WHERE (classid, objid) = (c.tableoid, c.oid) AND deptype IN ('a', 'i')))
)::text, 'UTF8')), 'hex')
"""
_DROPS_AT_COMMIT = re.compile(r"ON\s+COMMIT\s+DROP", re.IGNORECASE)
_NEW_TABLE = re.compile(
    r'\bTABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?(?:pg_temp\.)?(?:"([^"]+)"|(\w+))', re.IGNORECASE
)


class Watch:
    """Takes the digests of one run of a script.

    :param pg: The run's first session, before any of the script has run there.
    """

    def __init__(self, pg: Session, script: Script) -> None:
        self._script = script
        # The next run may have another login for the same role.
        self._login = getattr(pg.get_settings(), "session_authorization", "")
        self._settings: list[str] = []
        self._mark = ""

    async def digest(self, pg: Session, statements: Iterable[str] = ()) -> str:
        """Return a digest of the session's role, settings and temporary tables, after some statements."""
        self._settings = self._settings or await self._watched_settings(pg)
        passing = await anyio.to_thread.run_sync(_dropped_at_commit, statements)
        return f"{await pg.fetchval(_DIGEST, self._settings, self._login, passing)}{self._mark}"

    async def _watched_settings(self, pg: Session) -> list[str]:
        """Return the names of the settings that the script's later statements may rely on."""
        may_read = await pg.fetchval(_MAY_READ_ROUTINES)
        routines = await pg.fetch(_ROUTINES) if may_read else []
        custom, is_computed = await anyio.to_thread.run_sync(_custom_settings, self._script, routines)
        if is_computed or not may_read:
            # Anything could be set unseen, so no other run may find its session the same.
            self._mark = uuid.uuid4().hex
        return [*_BUILT_IN, *custom]


def _custom_settings(script: Script, routines: Iterable[tuple[bytes, bool]]) -> tuple[list[str], bool]:
    """Name the custom settings that the code can set, and tell if the user's own computes a name."""
    code = [(sql, False) for sql in script.statements]
    code += [(source.decode(errors="replace"), is_extension) for source, is_extension in routines]
    names = {name.lower() for sql, _ in code for name in _CUSTOM.findall(sql)}
    return sorted(names), any(_COMPUTED.search(sql) for sql, is_extension in code if not is_extension)


def _dropped_at_commit(statements: Iterable[str]) -> list[str]:
    """Name the tables that some statements make ON COMMIT DROP."""
    parts = (part for sql in statements if _DROPS_AT_COMMIT.search(sql) for part in sql.split(";"))
    tables = (_NEW_TABLE.search(part) for part in parts if _DROPS_AT_COMMIT.search(part))
    return [table[1] or table[2].lower() for table in tables if table]
