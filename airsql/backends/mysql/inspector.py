"""The catalog of MySQL and MariaDB, for replicas and incremental queries."""

from __future__ import annotations

from typing import Literal

from airsql.backends.mysql.dialect import ColumnType
from airsql.backends.transactional.inspector import SessionInspector


class MySQLInspector(SessionInspector):
    integer_type = "SIGNED"
    current_schema = "DATABASE()"
    primary_key_sql = (
        "SELECT column_name FROM information_schema.statistics WHERE table_schema = {schema} "
        "AND table_name = {name} AND index_name = 'PRIMARY' ORDER BY seq_in_index"
    )

    def text_hash(self, value: str) -> str | None:
        return f"CAST(CONV(LEFT(MD5(CONVERT({value} USING utf8mb4)), 7), 16, 10) AS SIGNED)"

    def null(self, type_: str) -> str:
        """A cast would change a UNION's type. Only a TIMESTAMP may stand alone, and no cast gives one."""
        if ColumnType.of(type_).name != "timestamp":
            return "NULL"
        return f"(SELECT t FROM JSON_TABLE('[]', '$[*]' COLUMNS (t {type_} PATH '$')) AS airsql_none)"

    def key_kind(self, type_: str) -> Literal["integer", "text"] | None:
        return "text" if ColumnType.of(type_).name == "longtext" else super().key_kind(type_)


INSPECTOR = MySQLInspector
