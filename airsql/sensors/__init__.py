"""Sensors, which hold no worker slot while they wait."""

from typing import TYPE_CHECKING

from airsql import lazy

if TYPE_CHECKING:
    from airsql.sensors.existence import (
        BigQueryTableExistenceSensor,
        BigQueryTablePartitionExistenceSensor,
        GCSObjectExistenceSensor,
    )
    from airsql.sensors.sql import BigQuerySqlSensor, PostgresSqlSensor, SqlSensor
else:
    __getattr__ = lazy.exports(globals())

__all__ = [
    "BigQuerySqlSensor",
    "BigQueryTableExistenceSensor",
    "BigQueryTablePartitionExistenceSensor",
    "GCSObjectExistenceSensor",
    "PostgresSqlSensor",
    "SqlSensor",
]
