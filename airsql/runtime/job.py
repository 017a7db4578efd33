"""The base class of jobs, which both :mod:`airsql.jobs` and the backends define."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from airsql.model.lineage import Lineage
from airsql.runtime.attempt import Attempt


class Job(ABC):
    """A task's work as plain data: a frozen, ``@portable`` dataclass that knows nothing of Airflow.

    Its module belongs to a ``jobs`` entry point (see :mod:`airsql.backends.registry`), and must
    import no driver, pandas or pyarrow until it runs.
    """

    is_sensor: ClassVar[bool] = False
    """Whether it only polls, so that it does no harm by running on after its task has been cleared."""

    @abstractmethod
    async def run(self, attempt: Attempt) -> Any:
        """Do the work in the attempt's steps, and return the result."""

    def only_waits(self) -> bool:
        """Tell whether it is known to move no rows, so that it soon leaves a worker if it may defer."""
        return self.is_sensor

    def is_met(self, result: Any) -> bool:
        """Tell whether a result means success, with nothing left for a worker to judge or show."""
        return False

    def fact(self, result: Any, name: str) -> Any:
        """Return a figure of the result that goes into an XCom, or ``None`` if it has no such figure."""
        return None

    def overwrites(self) -> bool:
        """Tell whether it replaces data other than through a ``Write``, so that a clear must repeat it."""
        return False

    def shown_sql(self) -> str | None:
        """Return the final SQL, for the log and the UI."""
        return None

    def lineage(self, result: Any) -> Lineage:
        """Return what the job reads and writes. ``result`` is ``None`` unless it has succeeded."""
        return Lineage()
