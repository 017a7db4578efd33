"""Operation keys, which decide whether a try repeats an earlier try's write or is a new write.

A key is a digest of a random nonce and the rendered job. Tries that share a key share its receipts and
BigQuery job ids, so only one of them writes. The key is kept in Airflow's task state store, together with
what is needed to tell a retry from the kinds of clear that docs/guarantees.md describes.
"""

from __future__ import annotations

import hashlib
import json
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow.sdk import NEVER_EXPIRE, Variable

from airsql.compat import IS_AIRFLOW_3_3, task_instances
from airsql.compat.channel import ask_ahead
from airsql.errors import AirsqlError, OutageError
from airsql.model import codec
from airsql.model.reference import Reference
from airsql.operators import late

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airsql.runtime.job import Job

_STATE_KEY = "airsql_operation"
_VERSION = 1
# Clearing a task discards its state even while its write is under way. Of all that a task can store, only a
# Variable outlives that, so one holds a copy until the write's outcome is known.
_CLEAR_DISCARDS_STATE = not IS_AIRFLOW_3_3

_State = dict[str, Any]
_Earlier = Callable[[], tuple[_State | None, bool]]


class Keys(NamedTuple):
    """A try's operation key, and the key that names its locks.

    They differ when a new operation replaces an unfinished one. It then takes the old one's locks, so that it
    ends a stalled statement of the old one and does not wait behind it.

    :param store: Keeps them for later tries, with the given ``receipt_places``. It must have returned before
        anything is written.
    :param made: When the key was made, in seconds since the epoch.
    :param places: The ``receipt_places`` of its earlier tries.
    """

    key: str
    lock_key: str
    store: Callable[[dict[str, Any]], None]
    made: float
    places: dict[str, Any]


def ask_for_earlier(context: Context) -> _Earlier:
    """Have a first try ask for any earlier key while its job is being rendered.

    A later try asks afterwards, so that it notices a clear that has discarded its key meanwhile.
    """
    question = partial(_earlier_state, context)
    return ask_ahead(question) if context["ti"].try_number == 1 else question


def operation_keys(context: Context, job: Job, earlier_state: _Earlier) -> Keys:
    """Choose this try's keys.

    :param earlier_state: What :func:`ask_for_earlier` returned.
    """
    earlier, state_was_kept = earlier_state()
    upstream_tries = ask_ahead(partial(_upstream_tries, context))
    fingerprint, nonce = codec.fingerprint(job), uuid.uuid4().hex
    key = _digest(nonce + fingerprint)
    state: _State = {"version": _VERSION, "nonce": nonce, "key": key, "lock_key": key}
    state |= {"outline": _outline(job), "has_copy": _CLEAR_DISCARDS_STATE}
    state |= {"began": _clear_mark(context), "run_clears": context["dag_run"].clear_number}
    state |= {"made": time.time(), "places": {}}
    if earlier:
        state["upstream"] = upstream_tries()
        key_if_unchanged = _digest(earlier["nonce"] + fingerprint)
        # Release 0.1.0 stored only the nonce.
        earlier = {**state, "key": key_if_unchanged, "lock_key": key_if_unchanged, **earlier}
        state["lock_key"] = earlier["lock_key"]
        is_unchanged = earlier["key"] == key_if_unchanged
        if _is_same_write(job, earlier, state, is_unchanged=is_unchanged, state_was_kept=state_was_kept):
            state |= {name: earlier[name] for name in ("nonce", "key", "made", "places")}

    def store(places: dict[str, Any]) -> None:
        with _explaining_failure():
            _store(context, {**state, "upstream": upstream_tries(), "places": places})

    return Keys(state["key"], state["lock_key"], store, state["made"], state["places"])


def store_places(context: Context, places: dict[str, Any]) -> None:
    """Keep a running try's ``receipt_places``, if it has added one since it stored its key."""
    state = _checked(context["task_state_store"].get(_STATE_KEY))
    if state and state.get("places") != places:
        with _explaining_failure():
            _store(context, {**state, "places": places})


def retire_key(context: Context) -> None:
    """Note that the operation has finished. Where the state has a copy, deleting that says so.

    Deleting the key would not do: a worker that died before reporting its success would be retried with
    a new key, and write again.
    """
    # Without a state the task has just been cleared, and its next try needs the Variable.
    if state := _checked(context["task_state_store"].get(_STATE_KEY)):
        if not state.get("has_copy") or state["began"] != _clear_mark(context):
            context["task_state_store"].set(_STATE_KEY, {**state, "finished": _clear_mark(context)})
        if _CLEAR_DISCARDS_STATE:
            Variable.delete(_variable(context))


def _earlier_state(context: Context) -> tuple[_State | None, bool]:
    """Return the state of an operation that this try may carry on, and whether the state store had it."""
    # A first try may have one too: Airflow lets a restarted container start its try again.
    kept, mark = _checked(context["task_state_store"].get(_STATE_KEY)), _clear_mark(context)
    if kept is None:
        return _copy(context) if _CLEAR_DISCARDS_STATE and context["ti"].try_number > 1 else None, False
    if "finished" in kept:
        return kept if kept["finished"] == mark else None, True
    was_cleared_after_finishing = kept.get("has_copy") and kept["began"] != mark and not _copy(context)
    return None if was_cleared_after_finishing else kept, True


def _copy(context: Context) -> Any:
    name = _variable(context)
    copy = Variable.get(name, None, deserialize_json=True)
    # Airflow reports a failed look-up as a missing Variable, but a failed listing as an error.
    if copy is None and name in Variable.keys(prefix=name):
        raise OutageError(f"Airflow did not give the operation key in {name}, so this try wrote nothing.")
    return _checked(copy)


def _store(context: Context, state: _State) -> None:
    ti = context["ti"]
    # With no copy, a retry after the state had expired would write again. Retiring it lets it expire.
    retention = None if _CLEAR_DISCARDS_STATE else NEVER_EXPIRE
    context["task_state_store"].set(_STATE_KEY, state, retention=retention)
    if _CLEAR_DISCARDS_STATE:
        note = f"Keeps {ti.dag_id}.{ti.task_id} in run {ti.run_id} from writing twice if it is cleared."
        Variable.set(_variable(context), json.dumps(state), note)


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        message = f"Airflow did not store the task's operation key, so this try wrote nothing: {error}"
        raise OutageError(message) from error


def _is_same_write(
    job: Job, earlier: _State, now: _State, *, is_unchanged: bool, state_was_kept: bool
) -> bool:
    """Tell whether this try carries on an earlier one, which may have committed."""
    if not set(earlier["upstream"]) <= set(now["upstream"]):
        return False
    # Editing the task's retries changes the first of these, and clearing another task the second.
    if state_was_kept and not all(earlier[mark] != now[mark] for mark in ("began", "run_clears")):
        return is_unchanged or earlier["outline"] == now["outline"]
    # Clearing the DAG run would have run the upstream tasks again. Without any, kept state is its only sign.
    run_was_cleared = _CLEAR_DISCARDS_STATE and state_was_kept and not earlier["upstream"]
    only_adds = all(write.mode == "append" for write in codec.records(job, late.Write))
    return is_unchanged and only_adds and not job.overwrites() and not run_was_cleared


def _outline(job: Job) -> str:
    """Return a digest of where and how a job writes, which does not depend on the values in its SQL."""
    outline = [
        type(job).__name__,
        [endpoint.conn_id for endpoint in codec.records(job, late.Endpoint)],
        list(codec.records(job, Reference)),
        [write.mode for write in codec.records(job, late.Write)],
        [(len(script.statements), script.fetch) for script in codec.records(job, late.Script)],
    ]
    return _digest(codec.fingerprint(outline))


def _upstream_tries(context: Context) -> list[str]:
    """Return a short digest for the latest try of each finished upstream task instance, at any depth."""
    upstream = context["task"].get_flat_relative_ids(upstream=True)
    finished = task_instances.finished_tries(context) if upstream else []
    return sorted({_digest(name)[:8] for task_id, name in finished if task_id in upstream})


def _variable(context: Context) -> str:
    ti = context["ti"]
    instance = json.dumps([ti.dag_id, ti.run_id, ti.task_id, *task_instances.position(context)])
    return f"{_STATE_KEY}_{_digest(instance)}"


def _clear_mark(context: Context) -> list[Any]:
    # A clear sets max_tries to the tries so far plus retries. A retry changes neither number.
    return [context["ti"].max_tries, context["task"].retries]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _checked(state: Any) -> Any:
    if state is not None and state.get("version") != _VERSION:
        raise AirsqlError("A newer airsql started this task. Install the same airsql on every worker.")
    return state
