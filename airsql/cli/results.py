"""What a step produced, as a table for people or as JSON for scripts."""

from __future__ import annotations

import dataclasses
import datetime as dt
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Number
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from airsql.cli import terminal
from airsql.devtools.steps import rows
from airsql.devtools.steps.step import Step
from airsql.model.file import File
from airsql.model.reference import Reference
from airsql.model.statements import Outcome, Result
from airsql.model.table import Table
from airsql.operators import xcom
from airsql.operators.base import JobOperator
from airsql.sqltext.fragments import is_frame

_LONGEST_CELL = 80
_WIDE = 100_000


@dataclass(frozen=True)
class Sample:
    """The first rows of a result.

    :param total: How many rows there are, if that is known.
    """

    columns: list[str]
    rows: Sequence[Sequence[Any]]
    total: int | None

    def to_json(self) -> dict[str, Any]:
        return {"columns": self.columns, "rows": plain(self.rows), "complete": self.total == len(self.rows)}


def samples(step: Step, limit: int) -> list[Sample]:
    """Return the rows that a step returned or judged, or that its Table or File now holds."""
    value = step.value
    if isinstance(value, Table | File) and limit and step.state == "success":
        frame = rows.read(value, limit + 1, step.job)
        return [_of_frame(frame, limit, len(frame) if len(frame) <= limit else None)]
    if is_frame(value):
        return [_of_frame(value, limit, len(value))]
    return [
        Sample([column.name for column in result.columns], list(result.rows[:limit]), len(result.rows))
        for result in _results(step)
        if result.columns
    ]


def _of_frame(frame: Any, limit: int, total: int | None) -> Sample:
    import pandas as pd

    from airsql.arrow.frames import from_frame
    from airsql.arrow.pandas_frames import to_frame

    head = (frame if isinstance(frame, pd.DataFrame) else to_frame(from_frame(frame))).head(limit)
    head = head.reset_index(allow_duplicates=True) if any(head.index.names) else head
    found = head.astype(object).to_numpy().tolist()
    cells = [[None if cell is pd.NA or cell is pd.NaT else cell for cell in row] for row in found]
    return Sample(list(map(str, head.columns)), cells, total)


def value_of(step: Step) -> Any:
    """Return JSON's form of what a step returned, unless that is rows, which :func:`samples` gives."""
    is_rows = is_frame(step.value) or any(result.columns for result in _results(step))
    return None if is_rows else terminal.masked(plain(step.value))


def _results(step: Step) -> list[Result]:
    task = step.instance.task
    outcome = task.trail.result if isinstance(task, JobOperator) else None
    return outcome.results if isinstance(outcome, Outcome) else []


def plain(value: Any) -> Any:
    """Return JSON's form of a value. What it cannot hold exactly becomes text."""
    if isinstance(value, Reference):
        return plain({name: part for name, part in dataclasses.asdict(value).items() if part is not None})
    if hasattr(value, "tolist"):  # One of numpy's.
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes | float):
        return xcom.exact(value)
    return value if isinstance(value, str | int | None) else str(value)


def show(console: Console, step: Step, found: list[Sample], *, titled: bool) -> None:
    """Print a step's result."""
    if titled:
        console.print(step.name, style="bold")
    if isinstance(step.value, Reference):
        place = f" on {step.value.conn_id}" if isinstance(step.value, Table) else ""
        console.print(terminal.printable(f"{step.value}{place}"), style="bold", soft_wrap=True)
    elif (value := value_of(step)) is not None:
        console.print(terminal.printable(json.dumps(value, ensure_ascii=False)), soft_wrap=True)
    for sample in found:
        _print_grid(console, sample)
        count = len(sample.rows)
        if step.state != "validated":
            whole = "" if sample.total is None else f" of {sample.total:,}"
            rest = f"The first {count:,}{whole} rows. --limit shows more."
            console.print(
                f"{count:,} row{'s' * (count != 1)}" if sample.total == count else rest, style="dim"
            )


def _print_grid(console: Console, sample: Sample) -> None:
    """Print a table, or each row as a record if the screen is too narrow for one."""
    names = [Text(terminal.printable(name)) for name in sample.columns]
    grid = Grid(*map(Column, names), box=box.SIMPLE_HEAD, show_edge=False)
    for position, column in enumerate(grid.columns):
        values = [row[position] for row in sample.rows if row[position] is not None]
        if values and all(isinstance(value, Number) and not isinstance(value, bool) for value in values):
            column.justify = "right"
    for row in sample.rows:
        grid.add_row(*map(_cell, row))
    grid.width = console.measure(grid, options=console.options.update_width(_WIDE)).maximum
    if grid.width <= console.width or not console.is_terminal or not sample.rows:
        console.print(grid, crop=False)
        return
    records = Grid(box=box.HORIZONTALS, show_header=False, show_edge=False)
    for row in sample.rows:
        for name, value in zip(names, row, strict=True):
            records.add_row(name, _cell(value))
        records.add_section()
    console.print(records)


def _cell(value: Any) -> Text:
    if value is None:
        return Text("NULL", style="dim")
    shown = plain(value)
    text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
    cell = Text(terminal.printable(text[: _LONGEST_CELL + 1]).replace("\n", "\\n").replace("\t", "\\t"))
    cell.truncate(_LONGEST_CELL, overflow="ellipsis")
    return cell
