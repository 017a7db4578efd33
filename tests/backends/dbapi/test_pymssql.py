"""No SQL Server can run here, so a double follows the manuals of pymssql and SQL Server."""

import datetime as dt
import re

import pytest
from airflow.providers.common.sql.hooks.sql import DbApiHook

from airsql.errors import AirsqlError
from tests.backends.dbapi.test_reading import table_of

NOON = dt.datetime(2024, 1, 1, 12, 0, 0, 123456)
VALUES = {"time": NOON.time(), "datetimeoffset": NOON.replace(tzinfo=dt.UTC), "decimal": 7}
BINARY = 2


class Server:
    """A connection and its cursor. A query has one column, whose type is that of its cast."""

    def cursor(self):
        return self

    def close(self):
        self.rows = []

    rollback = close

    def execute(self, sql, parameters=()):
        if is_asking := "FROM sys.dm_exec_describe_first_result_set(%s, NULL, 0)" in sql:
            (sql,) = parameters
        type_, scale = re.search(r" AS (\w+)(?:\((?:\d+,)?(\d)\))?|$", sql).groups()
        described = (f"{type_}({scale})" if scale else type_, int(scale or 0))
        self.rows = [described if is_asking else (VALUES.get(type_, NOON),)]
        self.description = [("at", BINARY, None, None, None, None, None)] * len(self.rows[0])
        if is_asking and ("#" in sql or "%s" in sql):
            self.rows = []  # Its only row has an error_number.

    def fetchmany(self, _=None):
        rows, self.rows = self.rows, []
        return rows

    fetchall = fetchmany


class Hook(DbApiHook):
    conn_name_attr = "mssql_conn_id"

    def get_conn(self):
        return Server()


@pytest.fixture
def mssql(add_connection, monkeypatch):
    for module in ("airsql.backends.dbapi.hooks", "airsql.compat.providers"):
        monkeypatch.setattr(f"{module}.sql_hook_class", lambda _: Hook)
    return Hook(add_connection({"conn_type": "mssql"})).connection


@pytest.mark.parametrize(
    "rest", ["datetime2(7))", "time(7))", "datetimeoffset(7))", "sql_variant)", "datetime2(6)) FROM #hidden"]
)
async def test_a_time_that_may_have_a_seventh_digit_is_refused(mssql, rest):
    with pytest.raises(AirsqlError, match="digits of column 'at'"):
        await table_of(mssql, f"SELECT CAST(x AS {rest}")


async def test_other_columns_are_read(mssql):
    for rest, value in {"datetime2(6))": NOON, "decimal(9,7))": 7, "decimal(9,7)) FROM #hidden": 7}.items():
        table = await table_of(mssql, f"SELECT CAST(x AS {rest} WHERE id IN %s", [(1, 2)])
        assert table["at"].to_pylist() == [value]
