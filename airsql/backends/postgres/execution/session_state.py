"""A digest of what a script has done to its session, by which a retry tells whether it can resume.

A retry repeats the script's own SET statements. It cannot repeat what a block, function or trigger did.
"""

from __future__ import annotations

import re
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
_ROUTINES = r"""
SELECT prosrc FROM pg_catalog.pg_proc WHERE oid >= 16384 AND prosrc ~* 'set_config|set\s+(session\s+)?"?\w+\.'
"""
_DIGEST = """
SELECT pg_catalog.encode(pg_catalog.sha256(pg_catalog.convert_to(ROW(
    current_user, session_user,
    ARRAY(SELECT name || '=' || value
          FROM pg_catalog.unnest($1::text[]) name, pg_catalog.current_setting(name, true) value
          WHERE value <> ''),
    ARRAY(SELECT relname FROM pg_catalog.pg_class
          WHERE $2 AND pg_catalog.pg_my_temp_schema() <> 0 AND relnamespace = pg_catalog.pg_my_temp_schema())
)::text, 'UTF8')), 'hex')
"""
_DROPS_AT_COMMIT = re.compile(r"ON\s+COMMIT\s+DROP", re.IGNORECASE)


async def watched_settings(pg: Session, script: Script) -> list[str]:
    """Return the names of the settings that a script's later statements may rely on."""
    code = [*script.statements, *(source for (source,) in await pg.fetch(_ROUTINES))]
    custom = await anyio.to_thread.run_sync(lambda: {n.lower() for sql in code for n in _CUSTOM.findall(sql)})
    return [*_BUILT_IN, *sorted(custom)]


async def digest(pg: Session, settings: list[str], statements: Iterable[str]) -> str:
    """Return a digest of the session's role, settings and temporary tables, after some statements."""
    keeps_temporary = not any(map(_DROPS_AT_COMMIT.search, statements))
    return str(await pg.fetchval(_DIGEST, settings, keeps_temporary))
