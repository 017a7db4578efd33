"""The triggers that run airsql jobs. Airflow stores their class paths, so these names are public API."""

from typing import TYPE_CHECKING

from airsql import lazy

if TYPE_CHECKING:
    from airsql.triggers.changes import SqlChangeTrigger
    from airsql.triggers.job import JobTrigger
else:
    __getattr__ = lazy.exports(globals())

__all__ = ["JobTrigger", "SqlChangeTrigger"]
