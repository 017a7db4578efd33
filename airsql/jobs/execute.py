"""Running statements and bringing their rows back."""

from __future__ import annotations

from dataclasses import dataclass, field

from airsql.backends.results import run_script
from airsql.model.codec import OMITTED_IF_UNSET, portable
from airsql.model.lineage import Lineage
from airsql.model.statements import Outcome, Script
from airsql.model.truth import false_rows
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from airsql.runtime.job import Job


@portable("execute")
@dataclass(frozen=True)
class Execute(Job):
    """Run a script once. Few rows come back with the event; more are read by the worker.

    :param as_list: The task returns a list of results, not the last one alone.
    :param must_be_true: The task passes if there are rows, and all of their cells are true.
    """

    endpoint: Endpoint
    script: Script
    as_list: bool = False
    must_be_true: bool = field(default=False, metadata=OMITTED_IF_UNSET)

    async def run(self, attempt: Attempt) -> Outcome:
        return await run_script(self.endpoint, self.script, attempt)

    def only_waits(self) -> bool:
        return True

    def is_met(self, result: Outcome) -> bool:
        # A worker makes links from other facts, such as a job's id.
        return self.must_be_true and set(result.facts) <= {"row_count"} and not false_rows(result.results[0])

    def fact(self, result: Outcome, name: str) -> object:
        return result.facts.get(name)

    def shown_sql(self) -> str:
        return ";\n".join(self.script.statements)

    def lineage(self, result: object) -> Lineage:
        return Lineage(endpoint=self.endpoint, statements=self.script.statements)
