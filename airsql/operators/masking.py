"""Keeping the secrets that Airflow masks out of logs and out of its metadata database.

Airflow masks a secret only as it was read, only whole, and only in the process that read it. But a template
may have escaped it, an error may quote a part of it, and Airflow stores events and XCom values unmasked. So a
job that holds a secret never leaves the worker, where this module hides every form of it.
"""

from __future__ import annotations

import logging
import re
from collections import UserDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow.sdk.log import mask_secret

from airsql.compat.masker import known_secrets
from airsql.errors import AirsqlError
from airsql.operators import nested

if TYPE_CHECKING:
    from airsql.compat.rendering import Task
    from airsql.operators.scope import Scope
    from airsql.runtime.connections import Connection

_SHORTEST_PART = 5
"""Airflow masks no secret that is shorter than this, so a shorter part of one is let through too."""

_RECOGNISABLE_START = 12
"""How much of its start an error must quote for a secret to be recognised."""

_WORD = re.compile("[A-Za-z0-9]+")
_CREDENTIAL = re.compile(
    r"(passw|passphrase|pwd|secret|token|(private|api|access)[_-]?key|authorization)(?!.*(file|path|url|id)$)",
    re.I,
)


class Secrets(UserDict[str, str]):
    """Secrets by their spelling. OpenLineage would publish the keys of a plain dict unmasked."""


def find_and_mask(value: Any) -> Secrets:
    """Have Airflow mask the secrets in a value as they are spelled there, and return them."""
    text, found = "\0".join(nested.texts(value)), Secrets()
    for secret in known_secrets():
        if max(_WORD.findall(secret), key=len, default="") in text:
            pattern = re.sub(r"[^A-Za-z0-9]", _perhaps_escaped, secret)
            if spellings := re.findall(pattern, text):
                # One secret may be a spelling of another, so each also stands under its own.
                found = Secrets({**dict.fromkeys(spellings, secret), **found, secret: secret})
    for spelling in found:
        mask_secret(spelling)
    return found


def of_job(
    secrets: Secrets, task: Task, scope: Scope, connections: Collection[Connection]
) -> tuple[set[str], set[str]]:
    """Return which of the secrets found in a job are real, and which of those must not reach XCom.

    Airflow also masks the passwords of the task's own connections, and a weak one can stand in a job by
    chance. One such as ``postgres``, which the task's own names give away, is no secret. Any other is kept
    from XCom only if a template reads a connection.
    """
    names = [task.dag_id, task.task_id, *(each.address for each in connections)]
    found = {spelling: secret for spelling, secret in secrets.items() if secret not in str(names)}
    own = () if found and scope.may_use("conn") else [each.password for each in connections]
    return {*found, *found.values()}, {secret for secret in found.values() if secret not in own}


def mask_passwords(options: Mapping[str, Any]) -> None:
    """Have Airflow mask the passwords, tokens and keys among a task's options, as it does a connection's."""
    for mapping in (part for part in nested.parts(options) if isinstance(part, Mapping)):
        for name, value in mapping.items():
            if _CREDENTIAL.search(str(name)) and isinstance(value, str):
                mask_secret(value)


def refuse_in_xcom(value: Any, secrets: Collection[str], subject: str, remedy: str) -> None:
    """Refuse a value that would take one of the secrets into XCom."""
    if secrets and any(secret in text for text in nested.texts(value) for secret in secrets):
        raise AirsqlError(f"{subject} holds a masked secret, which XCom would store unmasked. {remedy}")


@contextmanager
def hiding_parts(secrets: Collection[str]) -> Iterator[None]:
    """Hide any part of the secrets in what the block logs or raises.

    An error may also quote the start of a secret that the block itself has read.
    """

    def hide_in_record(record: logging.LogRecord) -> bool:
        if isinstance(record.msg, str):
            record.msg, record.args = hidden(record.getMessage(), secrets), ()
        return True

    handlers = [*logging.root.handlers, *logging.getLogger("airflow.task").handlers] if secrets else []
    for handler in handlers:
        handler.addFilter(hide_in_record)
    try:
        yield
    except Exception as error:
        quoted = [secret for secret in known_secrets() if _is_quoted(secret, str(error))]
        if secrets or quoted:
            error.args = tuple(
                hidden(a, [*secrets, *quoted]) if isinstance(a, str) else a for a in error.args
            )
            # The driver's error, which a traceback would show, has the same text.
            error.__cause__ = error.__context__ = None
        raise
    finally:
        for handler in handlers:
            handler.removeFilter(hide_in_record)


def _is_quoted(secret: str, text: str) -> bool:
    return len(secret) >= _RECOGNISABLE_START and secret[:_RECOGNISABLE_START] in text


def hidden(text: str, secrets: Collection[str]) -> str:
    """Return text with ``***`` for each part of a secret in it."""
    if not secrets:
        return text
    size, kept = _SHORTEST_PART, list(text)
    parts = {secret[start : start + size] for secret in secrets for start in range(len(secret) - size + 1)}
    for start in range(len(text)):
        if text[start : start + size] in parts:
            kept[start : start + size] = "\0" * size
    return re.sub("\0+", "***", "".join(kept))


def _perhaps_escaped(match: re.Match[str]) -> str:
    """Match a character as itself, doubled, after a backslash, or as an escape such as ``\\n``."""
    character = re.escape(match[0])
    return rf"(?:[\\{character}]?{character}|\\\w{{1,9}}?)"
