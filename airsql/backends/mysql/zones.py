"""Keeping moments exact in the server's own time zone, in which the clocks may go back.

SQL has no literal for a TIMESTAMP, so a moment is written as its local time. In the hour that daylight
saving repeats, that time stands for two moments.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Awaitable, Callable

from airsql.backends.mysql.dialect import DIALECT
from airsql.errors import AirsqlError
from airsql.model.statements import Row

NAME = "IF(@@time_zone = 'SYSTEM' AND @@system_time_zone = 'UTC', 'UTC', @@time_zone)"
"""SQL for the session's zone."""

PRESENT_OFFSET = "REPLACE(CONCAT('+', TIME_FORMAT(TIMEDIFF(NOW(), UTC_TIMESTAMP()), '%H:%i')), '+-', '-')"

ZONED_TEXT = re.compile(r"\d:\d\d(?:\.\d+)? ?(Z|UTC|[-+]\d\d(?::?\d\d)?)['\"]")
"""The end of a quoted time that has a zone."""

MOMENT = re.compile(r"FROM_UNIXTIME\((\d+\.\d{6})\)")
_COMPARISON = re.compile(
    rf"(?:\b(?:WHERE|AND|OR|ON|WHEN)\s|\()\s*([\w.]+)\s*([<>]=?|=)\s*{MOMENT.pattern}(?=\s*(?:[\w),]|$))",
    re.IGNORECASE,
)
_SHIFTS = (-7200, -3600, -1800, 1800, 3600, 7200)


def fixed_zone(name: str) -> dt.tzinfo | None:
    """Return the zone of that name if its offset never changes."""
    if name[0] in "+-":
        return dt.datetime.strptime(name.ljust(5, "0"), "%z").tzinfo
    return dt.UTC if name in ("UTC", "Etc/UTC", "Z") else None


async def unambiguous(sql: str, rows: Callable[[str], Awaitable[list[Row]]]) -> str:
    """Compare columns with a repeated local time by their seconds, and refuse any other use of one."""
    if not MOMENT.search(sql):
        return sql
    code = DIALECT.masked(sql)
    moments = " UNION ".join(f"SELECT {seconds} AS s" for seconds in set(MOMENT.findall(code)))
    others = ", ".join(f"FROM_UNIXTIME(s + {shift})" for shift in _SHIFTS)
    asked = f"SELECT s FROM ({moments}) AS moments WHERE FROM_UNIXTIME(s) IN ({others}) LIMIT {len(code)}"
    if not (repeated := moments and {str(seconds) for (seconds,) in await rows(asked)}):
        return sql
    comparisons = {found.end(): found for found in _COMPARISON.finditer(code)}
    for moment in reversed([each for each in MOMENT.finditer(code) if each[1] in repeated]):
        if not (found := comparisons.get(moment.end())):
            raise AirsqlError(
                f"The time {dt.datetime.fromtimestamp(float(moment[1]), dt.UTC)} is in the hour that the "
                "server's zone repeats, so SQL cannot spell it. Use it only as in WHERE column >= time, or "
                "run it in a script that begins with SET time_zone = '+00:00'."
            )
        test = f"{(name := sql[found.start(1) : found.end(1)])} {found[2]}"
        # Only a DATE or DATETIME can be too early or too late to have seconds.
        exact = (
            f"IFNULL(NULLIF(UNIX_TIMESTAMP({name}), 0) {found[2]} {moment[1]}, {test} {moment[0].lower()})"
        )
        sql = sql[: found.start(1)] + exact + sql[moment.end() :]
    return sql
