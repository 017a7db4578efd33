"""Probes: expressions that are true while a sensor's answer stays the same.

Most of a poll's cost is in a statement and its reply, so many probes share a statement. Most of the rest is
in parsing and planning, so probes that differ only in an integer key share a subquery, which the server runs
for each key. Only a lack of rows and a lone integer have a probe: those are what most sensors wait on.
"""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

from airsql.backends.mysql.dialect import DIALECT
from airsql.backends.mysql.session import SELECTS, Session
from airsql.backends.polling.queues import PolledQuery
from airsql.errors import AirsqlError
from airsql.sqltext.classifier import classify

_A_STATEMENT = 32
_FEWEST_KEYS = 8
_TRIES = 3
_KEY = re.compile(r"\b(?:WHERE|AND)\s+([\w.]+)\s*=\s*(\d{1,18})(?=\s*$|\s+(?:AND|GROUP|ORDER|LIMIT)\b)", re.I)
_TABLES = re.compile(r"\s*SELECT\b.*\b(FROM\b.*?)\bWHERE\b", re.I | re.S)
_KEYS = "COLUMNS (airsql_place FOR ORDINALITY, airsql_key BIGINT PATH '$')"


class Probe(NamedTuple):
    """An expression, and the same with ``airsql_key`` in place of its ``key``, if it has one."""

    sql: str
    shape: str | None = None
    key: str = ""


class Statement(NamedTuple):
    """One query as it is, or else probes, for each of which the statement gives a digit."""

    sql: str
    queries: list[PolledQuery]
    is_probe: bool = False
    shape: str | None = None


class Prober:
    """Makes the probes of one database's queries, and puts a batch into statements."""

    def __init__(self) -> None:
        self._is_integer: dict[str, bool] = {}
        self._failures: Counter[str] = Counter()

    def statements(self, batch: list[PolledQuery]) -> list[Statement]:
        shapes: defaultdict[str | None, list[PolledQuery]] = defaultdict(list)
        for query in batch:
            if query.probe:
                shapes[query.probe.shape].append(query)
        found, others = [], []
        for shape, group in shapes.items():
            if shape and len(group) >= _FEWEST_KEYS and self._failures[shape] < _TRIES:
                keys = f"JSON_TABLE('[{','.join([query.probe.key for query in group])}]', '$[*]' {_KEYS})"
                digits = f"GROUP_CONCAT({shape} ORDER BY airsql_place SEPARATOR '')"
                found.append(
                    Statement(f"SELECT {digits} AS probes FROM {keys} airsql_keys", group, True, shape)
                )
            else:
                others += group
        for group in (others[n : n + _A_STATEMENT] for n in range(0, len(others), _A_STATEMENT)):
            digits = f"CONCAT({','.join([query.probe.sql for query in group])})"
            found.append(Statement(f"SELECT {digits} AS probes", group, True))
        return found + [Statement(query.sql, [query]) for query in batch if not query.probe]

    def judge(self, statement: Statement, *, has_failed: bool) -> None:
        """Note how probes fared. A shared subquery may get a worse plan, so it has only a few tries."""
        if statement.shape:
            self._failures[statement.shape] = self._failures[statement.shape] + 1 if has_failed else 0
        for query in statement.queries if has_failed else ():
            query.probe = None

    async def probe(self, query: PolledQuery, session: Session | None) -> bool:
        """Give a query its probe. Return ``False`` if that needs a session, and none is free."""
        if classify(DIALECT, query.sql).head[0] not in SELECTS or not (sql := _probe(query, query.sql)):
            return True
        probe, code = Probe(sql), DIALECT.masked(query.sql)
        key = max(_KEY.finditer(code), key=lambda found: int(found[2]), default=None)
        if key and (tables := _TABLES.match(code)) and code.upper().count("SELECT") == 1:
            column = f"SELECT {query.sql[slice(*key.span(1))]} {query.sql[slice(*tables.span(1))]}"
            if column not in self._is_integer:
                if not session:
                    return False
                self._is_integer[column] = await _is_integer(session, column)
            if self._is_integer[column]:
                shape = _probe(query, f"{query.sql[: key.start(2)]}airsql_key{query.sql[key.end(2) :]}")
                probe = Probe(sql, shape and sys.intern(shape), str(int(key[2])))
        query.probe = probe
        return True


async def _is_integer(session: Session, column: str) -> bool:
    """A column of another type, such as YEAR, may compare with a constant in a way of its own."""
    with suppress(AirsqlError):
        return "int" in (await session.describe(column))[0].type
    return False


def _probe(query: PolledQuery, sql: str) -> str | None:
    match query.row:
        case None:
            return f"NOT EXISTS({sql}\n)"
        case (int(number),) if (sql := DIALECT.limited(sql, "LIMIT 1")).upper().split()[-1] == "1":
            return f"({sql})<=>{number}"
    return None
