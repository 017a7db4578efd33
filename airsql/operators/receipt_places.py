"""Keeping track of where the tries of one operation may have left its receipts.

A try that finds no receipt writes. That is wrong if an earlier try kept its receipt elsewhere, because the
connection has been edited since, or if the receipt is old enough to have been removed. So each try stores its
place with the operation key before it writes, and a try that cannot look in all of those places fails.
"""

from __future__ import annotations

import time

from airsql.backends.base import Database
from airsql.backends.registry import open_database_now
from airsql.model import codec
from airsql.model.write import Write
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from airsql.runtime.job import Job

_DAY = 86_400


def note(job: Job, attempt: Attempt, key_made: float | None = None) -> None:
    """Add this process's places to the checkpoint.

    :raises AirsqlError: If it could miss an earlier try's receipt, and so must not write.
    """
    for database in _written(job, attempt):
        conn_id, place = attempt.unchanged(database.connection).conn_id, database.receipt_place()
        if key_made and time.time() - key_made > database.receipt_days * _DAY:
            raise database.unknown_outcome(f"receipts are kept for only {database.receipt_days:g} days")
        places = attempt.checkpoint.receipt_places.setdefault(conn_id, [])
        if database.finds_moved_receipts or not places:
            # Even the same place is added again, since that shows that there was an earlier run.
            places.append(place)
        elif place not in places:
            raise database.unknown_outcome("the connection then led to another database or project")


def _written(job: Job, attempt: Attempt) -> list[Database]:
    """Return a job's databases, apart from those that only supply a table's rows."""
    targets = {write.table.conn_id for write in codec.records(job, Write)}
    endpoints = {each.conn_id: each for each in codec.records(job, Endpoint) if each.conn_id}
    return [
        open_database_now(endpoints[name], attempt) for name in endpoints if name in (targets or endpoints)
    ]
