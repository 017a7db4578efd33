"""Reading text as a composite type, whose input would round or cut short each member in silence.

The same goes for an array of a domain, whose name does not show the type beneath it.
"""

from __future__ import annotations

from collections.abc import Iterable

from airsql.backends.postgres import DIALECT, conversions
from airsql.backends.postgres.client.driver import Session

Members = dict[str, list[str] | str]
"""The types of the members of each composite type, in order, and the type beneath each domain."""

_MEMBERS = """
WITH RECURSIVE members AS (
    SELECT name, attnum, coalesce(atttypid, typbasetype) AS type, coalesce(atttypmod, typtypmod) AS modifier,
           0 AS depth
    FROM pg_catalog.unnest($1::text[]) name JOIN pg_catalog.pg_type t ON t.oid = name::pg_catalog.regtype
    LEFT JOIN pg_catalog.pg_attribute ON attrelid = typrelid AND attnum > 0 AND NOT attisdropped
    WHERE attnum > 0 OR typtype = 'd'
    UNION ALL SELECT name, attnum, typbasetype, typtypmod, depth + 1
    FROM members JOIN pg_catalog.pg_type t ON t.oid = type AND typtype = 'd'
)
SELECT DISTINCT ON (name, attnum) name, attnum, pg_catalog.format_type(type, modifier)
FROM members ORDER BY name, attnum, depth DESC
"""
_MEMBER = DIALECT.string(r'[(,]((?:"(?:[^"\\]|\\.)*"|[^,)"\\]|\\.)*)')
_QUOTING = DIALECT.string(r'^"|"$|\\(.)|"(")')
_UNQUOTED = DIALECT.string(r"\1\2")


async def members(pg: Session, types: Iterable[str]) -> Members:
    """Return the composites and domains among some types and their elements, and those nested in them."""
    found: Members = {}
    while names := {name for name in map(_element, types) if not conversions.is_hashable(name)} - set(found):
        rows = await pg.fetch(_MEMBERS, [*names])
        found |= {name: [type_ for owner, _, type_ in rows if owner == name] for name in names}
        found |= {domain: type_ for domain, place, type_ in rows if place is None}
        types = [type_ for _, _, type_ in rows]
    known = {name: inner for name, inner in found.items() if inner}
    # A domain over a type that takes any text exactly needs no test.
    return {name: inner for name, inner in known.items() if is_exact("''", name, known) != "TRUE"}


def is_composite(type_: str, known: Members) -> bool:
    """Tell whether a type is one of the composites, or an array of one or of a domain."""
    return _element(type_) in known


def staged_type(type_: str, known: Members) -> str:
    """Return the type to copy a column into. COPY would round a composite's members, so that is text."""
    return "text" + type_.removeprefix(_element(type_)) if is_composite(type_, known) else type_


def is_exact(text: str, type_: str, known: Members, depth: int = 0) -> str:
    """Return SQL for whether a type reads some text, which is not NULL, without changing it."""
    if _element(type_) not in known:
        return conversions.convert(text, "text", type_).is_exact or "TRUE"
    if isinstance(beneath := known.get(type_), str):
        return is_exact(text, beneath, known, depth)
    part, place = f"airsql_part_{depth}", f"airsql_place_{depth}"
    if type_ in known:
        unquoted = f"NULLIF(pg_catalog.regexp_replace(found[1], {_QUOTING}, {_UNQUOTED}, 'g'), '')"
        parts = (
            f"SELECT {unquoted}, place FROM pg_catalog.regexp_matches({text}, {_MEMBER}, 'g') "
            "WITH ORDINALITY matches (found, place)"
        )
        tests = enumerate((is_exact(part, member, known, depth + 1) for member in known[type_]), 1)
        test = f"CASE {place} {' '.join(f'WHEN {number} THEN {test}' for number, test in tests)} END"
    else:
        parts = f"SELECT pg_catalog.unnest(CAST({text} AS text[])), 0"
        test = is_exact(part, _element(type_), known, depth + 1)
    return f"NOT EXISTS (SELECT FROM ({parts}) airsql_parts ({part}, {place}) WHERE NOT ({test}))"


def _element(type_: str) -> str:
    return type_.removesuffix("[]")
