"""Storing a try's operation key, with the places of its receipts, before its job writes anything."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from airsql.backends.registry import open_database_now
from airsql.errors import AirsqlError
from airsql.model import codec
from airsql.model.file import File
from airsql.operators import receipt_places
from airsql.operators.operation_keys import Keys, store_places
from airsql.runtime import key_gate
from airsql.runtime.attempt import Attempt, Checkpoint, Place
from airsql.runtime.connections import Endpoint
from airsql.runtime.job import Job

if TYPE_CHECKING:
    from airflow.sdk import Context


def storing(keys: Keys, job: Job, attempt: Attempt) -> AbstractContextManager[None]:
    """Store the keys: during the block if the job waits for that, and otherwise first."""
    store = partial(keys.store, attempt.checkpoint.receipt_places)
    try:
        receipt_places.note(job, attempt, keys.made)
    except AirsqlError:
        store()  # Only a stored key can be retired, after which a clear runs the task anew.
        raise
    if _waits_for_key(job, attempt):
        return key_gate.storing(store)
    store()
    return nullcontext()


def add_places(context: Context, job: Job, checkpoint: Checkpoint) -> None:
    """Store this process's places too, when a try whose key is stored carries on here."""
    receipt_places.note(job, Attempt(checkpoint))
    store_places(context, checkpoint.receipt_places)


def _waits_for_key(job: Job, attempt: Attempt) -> bool:
    begins_here = attempt.inline_seconds or attempt.place is Place.INLINE
    endpoints = codec.records(job, Endpoint)
    waits = (each.conn_id and open_database_now(each, attempt).waits_for_key for each in endpoints)
    return bool(begins_here) and not any(codec.records(job, File)) and set(waits) == {True}
