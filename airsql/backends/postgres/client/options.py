"""What an Airflow connection and a task's options mean to the driver."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from airsql.errors import AirsqlError
from airsql.runtime.connections import Connection

_FOR_THE_DRIVER = {
    *("host", "port", "dbname", "user", "password", "passfile", "service", "target_session_attrs"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "krbsrvname", "gsslib"),
}
_NUMBERS = {
    "connect_timeout": 30,
    "keepalives": 1,
    "keepalives_idle": 60,
    "keepalives_interval": 10,
    "keepalives_count": 6,
    "tcp_user_timeout": 0,
}
_OTHERS = {"hostaddr", "options", "application_name", "fallback_application_name", "iam", "channel_binding"}

# These meet the connection's demands only when they have one of the listed values.
_UNSUPPORTED: dict[str, tuple[str, ...]] = {
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "requiressl": ("0",),
    "replication": ("0", "false", "off", "no"),
    "load_balance_hosts": ("disable",),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir", "oauth_issuer", "oauth_client_id"), ()),
}
_WITHOUT_EFFECT = {
    *("redshift", "redshift-serverless", "cluster-identifier", "workgroup-name", "aws_conn_id"),
    *("azure_conn_id", "cursor", "sqlalchemy_scheme", "sqlalchemy_query"),
    *("client_encoding", "sslcompression", "prepare_threshold"),
}
_KNOWN = {*_FOR_THE_DRIVER, *_NUMBERS, *_OTHERS, *_UNSUPPORTED}
TASK_OPTIONS = {"database", "schema", "channel", "log_sql", *_KNOWN, *_WITHOUT_EFFECT}
"""What a task may set, including what the provider's hook takes."""
_CLOUD_SQL = {
    *("database_type", "project_id", "location", "instance", "use_proxy", "use_ssl", "use_iam"),
    *("sql_proxy_use_tcp", "sql_proxy_version", "sql_proxy_binary_path", "sql_proxy_enable_iam_login"),
}
_SETTING = re.compile(r"\s*(?:-c\s*|--)([\w.-]+)=((?:\\.|[^\s\\])*)\s*", re.DOTALL)
# These settings cannot change after the login, or change how what airsql sends is read.
_ONLY_AT_LOGIN = re.compile(
    "preload|connections|transaction|encoding|conforming|session|ignore_system|auth_delay|_support", re.I
)
_VARIABLES = {
    "options": "PGOPTIONS",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "sslrootcert": "PGSSLROOTCERT",
    "sslmode": "PGSSLMODE",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
}


@dataclass(frozen=True)
class Target:
    """Everything needed to open a session. Equal targets give sessions that are alike.

    :param dsn: The address, login and TLS options. It holds credentials.
    :param startup: Settings sent on login. PgBouncer accepts all but ``options``.
    :param system_roots: Check the server's certificate against the system's authorities.
    :param binds_channel: Log in only with SCRAM's channel binding.
    """

    dsn: str = field(repr=False)
    startup: tuple[tuple[str, str], ...]
    system_roots: bool
    uses_iam: bool
    binds_channel: bool
    connect_timeout: int
    keepalives: int
    keepalives_idle: int
    keepalives_interval: int
    keepalives_count: int
    tcp_user_timeout: int


def resolve(connection: Connection, options: Mapping[str, Any]) -> Target:
    """Combine a connection with a task's options as the Postgres provider does. No file is read.

    :raises AirsqlError: If an option is unknown, malformed, or asks for what the driver cannot do.
    """
    given = _gather(connection, options)
    try:
        if connection.conn_type.startswith("gcpcloudsql"):
            _take_cloud_sql_options(given)
        _refuse_unsupported(given)
        binds_channel = _demands_channel_binding(given)
        numbers = {name: _number(name, given.get(name, default)) for name, default in _NUMBERS.items()}
        system_roots = _take_system_roots(given)
    except ValueError as error:
        raise AirsqlError(f"Connection {connection.conn_id!r} cannot be used: {error}") from None
    if "hostaddr" in given:
        given["host"] = given["hostaddr"]
    if "host" in given:
        given["host"] = ",".join(map(_bracketed, given["host"].split(",")))
    startup = {
        "application_name": given.get("application_name", given.get("fallback_application_name", "airsql")),
        "standard_conforming_strings": "on",
        **({"options": given["options"]} if "options" in given else {}),
    }
    query = urlencode({name: given[name] for name in sorted(_FOR_THE_DRIVER & given.keys())}, quote_via=quote)
    uses_iam = _is_set(given, "iam")
    return Target(
        f"postgresql://?{query}", tuple(startup.items()), system_roots, uses_iam, binds_channel, **numbers
    )


def names_its_application(connection: Connection, options: Mapping[str, Any]) -> bool:
    """Tell whether the user has chosen the sessions' ``application_name``, which airsql then leaves alone."""
    given = _gather(connection, options)
    return "application_name" in given or "application_name" in given.get("options", "")


def role_of(connection: Connection, options: Mapping[str, Any]) -> str:
    """Return the role that the options take, or else the login. It is empty if the driver chooses that."""
    given = _gather(connection, options)
    return str(dict(_SETTING.findall(given.get("options", ""))).get("role") or given.get("user", ""))


def split_settings(
    connection: Connection, options: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Divide a task's options into those that need a login of their own, and settings that SET can make."""
    rest, settings = dict(options), {}
    text = str(rest.get("options") or "")
    if not (connection.extra.get("options") or os.environ.get("PGOPTIONS") or _SETTING.sub("", text)):
        found = {name.replace("-", "_"): value for name, value in _SETTING.findall(text)}
        if not any(map(_ONLY_AT_LOGIN.search, found)):
            rest.pop("options", None)
            settings = {name: re.sub(r"(?s)\\(.)", r"\1", value) for name, value in found.items()}
    if rest.get("application_name") and not connection.extra.get("application_name"):
        settings["application_name"] = str(rest.pop("application_name"))
    return rest, settings


def _gather(connection: Connection, options: Mapping[str, Any]) -> dict[str, str]:
    fields = {
        "host": connection.host,
        "port": connection.port,
        "user": connection.login,
        "password": connection.password,
        "dbname": options.get("database") or options.get("schema") or connection.schema,
    }
    layers: list[Mapping[str, Any]] = [
        {name: os.environ.get(variable) for name, variable in _VARIABLES.items()},
        fields,
        {name: value for name, value in options.items() if name in _KNOWN},
        connection.extra,
    ]
    return {
        name: str(int(value) if isinstance(value, bool) else value)
        for layer in layers
        for name, value in layer.items()
        if value not in (None, "") and name not in _WITHOUT_EFFECT and not name.startswith("airsql_")
    }


def _refuse_unsupported(given: Mapping[str, str]) -> None:
    for name, value in given.items():
        if name not in _KNOWN:
            raise ValueError(
                f"its extra {name!r} is not a Postgres connection option. "
                "Server settings go in the extra 'options', as '-c name=value'."
            )
        if name in _UNSUPPORTED and value.lower() not in _UNSUPPORTED[name]:
            raise ValueError(f"airsql cannot honour its option {name!r}. Use a connection without it.")
    if "hostaddr" in given and (
        given.get("sslmode") == "verify-full" or given.get("sslrootcert") == "system"
    ):
        raise ValueError("airsql cannot honour 'hostaddr' while checking the host's name. Give only a host.")


def _is_set(given: Mapping[str, str], name: str) -> bool:
    return given.get(name, "0").lower() not in ("0", "false", "off", "no")


def _take_cloud_sql_options(given: dict[str, str]) -> None:
    if given.get("database_type", "postgres") != "postgres":
        raise ValueError(f"its database_type is {given['database_type']!r}, not 'postgres'.")
    for name in ("use_proxy", "use_iam", "sql_proxy_enable_iam_login"):
        if _is_set(given, name):
            raise ValueError(
                f"airsql cannot honour {name!r}, so run the Cloud SQL Auth Proxy beside Airflow, "
                "and point a connection of type postgres at it."
            )
    if _is_set(given, "use_ssl"):
        given.setdefault("sslmode", "verify-ca")
    for name in _CLOUD_SQL:
        given.pop(name, None)


def _demands_channel_binding(given: Mapping[str, str]) -> bool:
    mode = given.get("channel_binding", "prefer")
    if mode not in ("disable", "prefer", "require"):
        raise ValueError(f"its option 'channel_binding' must be disable, prefer or require, not {mode!r}.")
    return mode == "require"


def _take_system_roots(given: dict[str, str]) -> bool:
    if given.get("sslrootcert") != "system":
        return False
    if given.get("sslmode", "verify-full") != "verify-full":
        raise ValueError("sslrootcert=system needs sslmode=verify-full.")
    del given["sslrootcert"]
    # The driver would look for a file under any stricter mode. The checks are switched on afterwards.
    given["sslmode"] = "require"
    return True


def _number(name: str, value: str | int) -> int:
    try:
        return max(int(value), 0)
    except ValueError:
        raise ValueError(f"its option {name!r} must be a whole number, not {value!r}.") from None


def _bracketed(host: str) -> str:
    host = host.strip()
    return f"[{host}]" if host.count(":") > 1 and not host.startswith(("[", "/")) else host
