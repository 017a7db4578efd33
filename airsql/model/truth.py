"""What counts as true, for every sensor and check on every database."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airsql.errors import AirsqlError, CheckFailedError

if TYPE_CHECKING:
    from airsql.model.statements import Result, Row

TRUE_WORDS = ("1", "true", "t", "yes", "y", "on")
FALSE_WORDS = ("", "0", "false", "f", "no", "n", "off")

_ROWS_SHOWN = 10


def is_true(value: object) -> bool:
    """Judge one decoded cell: NULL, false, zero and the :data:`FALSE_WORDS`, in any case, are false."""
    if isinstance(value, str):
        return value.strip().lower() not in FALSE_WORDS
    return value is not None and value != 0


def described_rows(result: Result, rows: list[Row]) -> list[str]:
    """Return a line for each of some of a result's rows."""
    return [
        ", ".join(
            f"{column.name}={repr(cell)[:200]}" for column, cell in zip(result.columns, row, strict=True)
        )
        for row in rows
    ]


def false_rows(result: Result) -> list[str]:
    """Return lines that describe the rows with a false cell, or the lack of rows. A pass has no lines."""
    if not result.rows:
        return ["expected true values, found no rows. To require that there are none, select count(*) = 0."]
    offending = [row for row in result.rows if not all(map(is_true, row))]
    shown = described_rows(result, offending[:_ROWS_SHOWN])
    count = f"{len(offending)} of {len(result.rows)} rows"
    return [f"expected true values, found a false one in {count}:", *shown] if offending else []


def require_true(result: Result, subject: str, sql: str) -> None:
    """Judge a writer's check, which passes if it has rows and every cell is the boolean true.

    Other types are refused. A query that selects the offending rows, as a dbt test does, would otherwise pass
    exactly when it finds some.
    """
    faults = ["it has no columns"] if not result.columns else []
    for position, column in enumerate(result.columns):
        if any(not isinstance(row[position], bool | None) for row in result.rows):
            faults.append(f"its column {column.name!r} is {column.type}")
    if faults and result.rows:
        raise AirsqlError(
            f"{subject} must give booleans, but {faults[0]}. If the query selects bad rows, write "
            "SELECT count(*) = 0 FROM (the query) AS bad."
        )
    if failures := false_rows(result):
        raise CheckFailedError.of(subject, failures, sql)
