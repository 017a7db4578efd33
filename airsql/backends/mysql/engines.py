"""Finding whether SQL may write to a table whose engine has no transactions, such as MyISAM or Aria.

Names are followed through the catalog, into the definitions of views, triggers and routines. Those may
run with another user's rights, so one that leads where the login cannot see counts as such a write.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from airsql.backends.mysql.dialect import DIALECT
from airsql.backends.mysql.login import WRITE_IN_READ_ONLY, unless
from airsql.backends.mysql.session import Session
from airsql.errors import AirsqlError

_NAME = re.compile(r'[`"].{1,130}|\d*[^\W\d].{0,63}', re.S)
_AFTER_AN_INSERTS_TABLE = ("(", "SELECT", "VALUES", "VALUE", "SET", "WITH", "TABLE")
_AFTER_THE_TABLES = {
    "INSERT": _AFTER_AN_INSERTS_TABLE,
    "REPLACE": _AFTER_AN_INSERTS_TABLE,
    "UPDATE": ("SET",),
    "DELETE": ("WHERE",),
    "INFILE": ("(", "SET"),
}
# Four queries, which give each object's kind, schema, name, and engine or definition.
_OBJECTS = """
SELECT IF(transactions = 'YES', 'table', 'engine'), table_schema, table_name, engine
FROM information_schema.tables JOIN information_schema.engines USING (engine)
WHERE table_name IN {written} AND table_schema IN {near};
SELECT 'trigger', event_object_schema, trigger_name, action_statement FROM information_schema.triggers
WHERE event_object_table IN {written} AND event_object_schema IN {near};
SELECT 'view', table_schema, table_name, view_definition FROM information_schema.views
WHERE table_name IN {names} AND table_schema IN {near};
SELECT 'routine', routine_schema, routine_name, routine_definition FROM information_schema.routines
WHERE routine_name IN {names} AND routine_schema IN {near}
"""
_SEES_ALL = re.compile(r'GRANT (?:ALL PRIVILEGES|[A-Z, ]*EXECUTE.*TRIGGER.*?) ON [`"]?(.+?)[`"]?\.\* TO')
_NO_GRANT_TABLES = 1290


class Risk(NamedTuple):
    """Why a rollback may leave a change: a table that is known, or else a definition that is hidden."""

    reason: str
    is_known: bool


async def risk_of(session: Session, sql: str) -> Risk | None:
    """Look for a write that a rollback would not undo. The session must be outside any transaction."""
    (names, written, _), count, risk, seen = _names_in(sql), 0, None, {"*"}
    with unless(_NO_GRANT_TABLES):
        grants = (_SEES_ALL.match(grant) for (grant,) in await session.rows("SHOW GRANTS"))
        seen = {found[1].replace("\\", "") for found in grants if found}
    while count < (count := len(names) + len(written)):
        lists = {"names": DIALECT.literal(names), "written": DIALECT.literal(written or [""])}
        asked = (q.format(near=f"(DATABASE(), {lists['names'][1:]}", **lists) for q in _OBJECTS.split(";"))
        for kind, schema, name, text in [row for query in asked for row in await session.rows(query)]:
            if kind == "engine":
                return Risk(f"the table {name} uses the engine {text}", is_known=True)
            inner, targets, qualifiers = _names_in(text or "")
            is_written = kind == "view" and name.lower() in map(str.lower, written)
            is_seen = inner and ("*" in seen or {schema, *qualifiers} <= seen)
            # MySQL lists no trigger to a login without that right.
            is_hidden = not (is_seen or (kind == "table" and session.is_mariadb))
            if is_hidden and (kind != "view" or is_written or await _writes(session, schema, name)):
                risk = Risk(f"the login cannot see what the {kind} {name} writes", is_known=False)
            names |= {schema, *inner}
            written |= inner if is_written else targets
    is_dynamic = "EXECUTE" in map(str.upper, names)
    return Risk("it runs SQL that is made from text", is_known=False) if is_dynamic else risk


def _names_in(sql: str) -> tuple[set[str], set[str], set[str]]:
    """Return the words that may be names, those that may be a statement's targets, and possible databases."""
    names, written, qualifiers, previous, first, depth = set(), set(), set(), "", "", 0
    ends: tuple[str, ...] = ()
    try:
        for token, start, end in DIALECT.tokens(sql):
            if token == ";" or (token in ends and depth <= 0):
                ends = ()
            elif not ends and token in _AFTER_THE_TABLES and previous != "KEY":
                ends, depth = _AFTER_THE_TABLES[token], 0
            elif _NAME.fullmatch(token) and max(token) <= "\uffff":  # The catalog holds no others.
                name = token[1:-1].replace(token[0] * 2, token[0]) if token[0] in '`"' else sql[start:end]
                names.add(name)
                written.update([name] if ends else [])
                first = first if previous == "." else name
            elif token == "." and _NAME.fullmatch(previous) and previous not in ("NEW", "OLD"):
                qualifiers.add(first)
            previous, depth = token, depth + (token == "(") - (token == ")")
    except AirsqlError:  # The definition was written under another sql_mode, so it counts as hidden.
        return set(), set(), set()
    return names, written, qualifiers


async def rows_unless_it_writes(session: Session, query: str) -> Sequence[Any] | None:
    """Run a query, or return ``None`` if it calls a function that writes, and so was not begun."""
    await session.run("START TRANSACTION READ ONLY")
    rows = None
    with unless(WRITE_IN_READ_ONLY):
        rows = await session.rows(query)
    await session.run("ROLLBACK")
    return rows


async def _writes(session: Session, schema: str, view: str) -> bool:
    query = f"SELECT 1 FROM {DIALECT.identifier(schema)}.{DIALECT.identifier(view)} LIMIT 0"
    with suppress(AirsqlError):
        return await rows_unless_it_writes(session, query) is None
    await session.run("ROLLBACK")
    return False
