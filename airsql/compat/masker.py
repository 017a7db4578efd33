"""Airflow's secrets masker, whose public interface can add a secret but cannot list or apply any."""

from __future__ import annotations

import re
from contextlib import suppress
from operator import itemgetter

from airflow.sdk._shared.secrets_masker import _secrets_masker
from airflow.sdk._shared.secrets_masker import redact as redact

_ESCAPED = re.compile(r"(?s)\\(.)")


def known_secrets() -> list[str]:
    """Return the values that Airflow masks in this process."""
    return [_ESCAPED.sub(itemgetter(1), pattern) for pattern in _secrets_masker().patterns]


def update_openlineage() -> None:
    """Have OpenLineage's provider mask the secrets that have been read since it was loaded."""
    from airflow.providers.openlineage.plugins.listener import get_openlineage_listener

    with suppress(AttributeError):
        get_openlineage_listener().adapter._redacter.replacer = _secrets_masker().replacer
