"""Making a provider's hook, and turning its errors into airsql's. All of this blocks."""

from __future__ import annotations

import datetime as dt
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from decimal import Decimal
from typing import Any

from airflow import sdk

from airsql.backends.dbapi import BACKEND
from airsql.compat.masker import redact
from airsql.compat.providers import sql_hook_class
from airsql.errors import AirsqlError, TransientError
from airsql.runtime.connections import Connection

_ODBC_DBMS_NAME = 17
_SECRET_NAME = re.compile(r"pwd|pass|secret|token|key$|key_content", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"(?:(?:pwd|password|token)=|//[^/:@]*:(?=.*@))([^;&@]+)", re.IGNORECASE)
_UNREACHABLE = re.compile(
    r"connection (was )?(refused|reset|closed)|closed the connection|timed out|timeout expired|unreachable"
    r"|unavailable|starting up|shutting down|in recovery|too many (connections|clients)|no listener"
    r"|(could not|cannot|can't|unable to|failed to) (connect|establish|resolve|translate host)",
    re.IGNORECASE,
)
_REFUSED_LOGIN = re.compile(r"password|authenticat|login failed|denied|error 40[13]", re.IGNORECASE)


def new_hook(connection: Connection, options: Mapping[str, Any], *mixins: type) -> Any:
    """Return the provider's hook, which is handed the connection that the task has already looked up."""
    extra = {name: value for name, value in connection.extra.items() if not name.startswith("airsql_")}
    own = sdk.Connection(**{**asdict(connection), "extra": json.dumps(extra)})
    provided = sql_hook_class(connection.conn_type)
    assert provided

    def get_connection(conn_id: str) -> Any:
        return own if conn_id == own.conn_id else provided.get_connection(conn_id)

    members = {"get_connection": staticmethod(get_connection), "__module__": provided.__module__}
    arguments = {name: value for name, value in options.items() if name in BACKEND.options}
    hook = type(provided.__name__, (*mixins, provided), members)(
        **{provided.conn_name_attr: own.conn_id}, **arguments
    )
    if (database := options.get("database")) and getattr(hook, "database", None) != database:
        own.schema = hook.schema = database  # Most hooks call it so.
    hook.log_sql = False  # The task has logged it, without its secrets.
    return hook


def connect(hook: Any) -> Any:
    """Log in for reading: in a transaction, and with decimals that do not go through a float."""
    con = hook.get_conn()
    if hook.supports_autocommit:
        hook.set_autocommit(con, False)
    if hasattr(con, "arrow_number_to_decimal"):
        con.arrow_number_to_decimal_setter = True
    if getattr(con, "outputtypehandler", True) is None:
        con.outputtypehandler = _exact_oracle_values
    return con


def _exact_oracle_values(cursor: Any, column: Any) -> Any:
    if column.type_code.name in ("DB_TYPE_TIMESTAMP_TZ", "DB_TYPE_TIMESTAMP_LTZ"):
        raise AirsqlError(f"The driver drops the zone of column {column.name!r}. Use SYS_EXTRACT_UTC on it.")
    is_integer = column.scale == 0 and 0 < (column.precision or 0) <= 18
    if column.type_code.name == "DB_TYPE_NUMBER" and not is_integer:
        return cursor.var(Decimal, arraysize=cursor.arraysize)
    return None


def refuse_dropped_zones(con: Any, description: Sequence[Any], sql: str, *parameters: Any) -> None:
    """Postgres's ODBC driver gives a ``timestamptz`` as a local time, and describes it as a ``timestamp``."""
    times = {f"c{n}": column[0] for n, column in enumerate(description) if column[1] is dt.datetime}
    if not (times and hasattr(con, "getinfo") and con.getinfo(_ODBC_DBMS_NAME) == "PostgreSQL"):
        return
    names = ", ".join(f"c{n}" for n in range(len(description)))
    types = ", ".join(f"CAST(pg_typeof(MAX({name})) AS text)" for name in times)
    with closing(con.cursor()) as cursor:
        cursor.execute(f"SELECT {types} FROM (\n{sql}\n) AS airsql_rows ({names}) WHERE false", *parameters)
        for name, type_ in zip(times.values(), cursor.fetchone(), strict=True):
            if type_ == "timestamp with time zone":
                raise AirsqlError(
                    f"The driver drops the zone of column {name!r}. Use a connection of the type postgres, "
                    "or select the column AT TIME ZONE 'UTC'."
                )


def is_outage(error: Exception) -> bool:
    """Tell whether a login may succeed later. A refused one is not repeated, as that can lock an account."""
    is_network = isinstance(error, ConnectionError | TimeoutError) or _UNREACHABLE.search(str(error))
    return bool(is_network) and not is_refusal(error)


def is_refusal(error: Exception) -> bool:
    """Tell whether an error speaks of a wrong login."""
    return bool(_REFUSED_LOGIN.search(str(error)))


def translated(error: Exception, connection: Connection, *, is_transient: bool = False) -> AirsqlError:
    """Return airsql's error for a driver's, which may quote the string that it logged in with."""
    text = str(redact(f"{type(error).__name__}: {error}"))
    in_host = _SECRET_IN_URL.findall(connection.host or "")
    for secret in filter(None, [connection.password, *in_host, *_secrets(connection.extra)]):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    kind = TransientError if is_transient else AirsqlError
    return kind(f"On connection {connection.conn_id!r} ({connection.conn_type}): {text}")


def _secrets(extra: Mapping[str, Any]) -> Iterator[str]:
    for name, value in extra.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str):
            yield from [value] if _SECRET_NAME.search(name) else _SECRET_IN_URL.findall(value)
