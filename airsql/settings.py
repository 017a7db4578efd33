"""The options of the ``[airsql]`` section of Airflow's configuration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from airsql.errors import AirsqlError

_T = TypeVar("_T", int, float, str)


@dataclass(frozen=True)
class Setting(Generic[_T]):
    """One option. A connection overrides it with an extra named ``airsql_<name>``."""

    name: str
    default: _T
    description: str
    may_be_zero: bool = False

    def get(self, extra: Mapping[str, Any] | None = None) -> _T:
        """Return the connection's value, else the configured one, else the default."""
        # Airflow reads this module while it builds its configuration.
        from airflow.sdk.configuration import conf

        value = (extra or {}).get(f"airsql_{self.name}")
        if value in (None, ""):
            value = conf.get("airsql", self.name, fallback=str(self.default))
        try:
            parsed = type(self.default)(value)
            if not isinstance(parsed, str) and not (parsed > 0 or (self.may_be_zero and parsed == 0)):
                raise ValueError(value)
        except (TypeError, ValueError):
            raise AirsqlError(f"The setting {self.name} must be a positive number, not {value!r}.") from None
        return parsed


INLINE_SECONDS = Setting(
    "inline_seconds",
    1.0,
    "How long a worker waits for work that it has sent before the task defers. 0 defers at once.",
    may_be_zero=True,
)
MAX_STATEMENTS = Setting(
    "max_statements",
    16,
    "How many statements run at once on a connection: in all processes on Postgres, and elsewhere in each.",
)
WORK_SCHEMA = Setting(
    "work_schema",
    "airsql_{role}",
    "The Postgres schema for receipts and temporary tables. {role} stands for the role that logs in.",
)
WORK_DATASET = Setting("work_dataset", "airsql_temp", "The BigQuery dataset for temporary tables.")
RECEIPT_DAYS = Setting(
    "receipt_days", 30.0, "How long a receipt is kept. A retry that comes later than this fails."
)
TEMPORARY_HOURS = Setting("temporary_hours", 72.0, "How long a temporary table lasts without sql.cleanup().")
EMPTY_TABLES_WITH = Setting(
    "empty_tables_with",
    "delete",
    "How Postgres empties a replaced table. With truncate, which is faster, a backup may see it as empty.",
)
MAX_EVENT_BYTES = Setting(
    "max_event_bytes", 256 * 1024, "The largest result that the triggerer reads. A worker reads larger ones."
)
MAX_XCOM_BYTES = Setting("max_xcom_bytes", 32 * 1024 * 1024, "The largest result that a task puts in XCom.")
OUTAGE_SECONDS = Setting(
    "outage_seconds", 600.0, "How long a task that has no timeout keeps retrying transient errors."
)
DUCKDB_MEMORY = Setting("duckdb_memory", "2GB", "How much memory DuckDB takes before it spills to disk.")
GC_DELAY_SECONDS = Setting(
    "gc_delay_seconds",
    0.0,
    "How long a triggerer may put off a slow garbage collection. 0 leaves it alone.",
    may_be_zero=True,
)
