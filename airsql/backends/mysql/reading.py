"""A query's rows as Arrow batches."""

from __future__ import annotations

import datetime as dt
from collections.abc import AsyncIterator

import anyio.to_thread
import pyarrow as pa
import pyarrow.compute as pc
from asyncmy.converters import convert_timedelta

from airsql.arrow.arrays import decimal_type
from airsql.backends.mysql.columns import exactly, no_real_date
from airsql.backends.mysql.dialect import ColumnType
from airsql.backends.mysql.session import Session
from airsql.errors import AirsqlError
from airsql.model.source import Batches

_BATCH_BYTES = 4 << 20
_CELLS = pa.list_(pa.binary())
_ARROW = {
    "tinyint(1)": pa.bool_(),
    "bit(1)": pa.bool_(),
    "bigint unsigned": pa.uint64(),
    "int unsigned": pa.int64(),
    "bigint": pa.int64(),
    "bit": pa.uint64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "time": pa.duration("us"),
    "json": pa.json_(),
    "null": pa.null(),
    "geometry": pa.binary(),
}


def arrow_type(type_: str) -> pa.DataType:
    name, family, size, scale = ColumnType.of(type_)
    if family == "decimal":
        return decimal_type(size, scale)
    usual = {"integer": pa.int32(), "binary": pa.binary()}.get(family, pa.string())
    return _ARROW.get(type_, _ARROW.get(name, usual))


async def stream(session: Session, sql: str) -> Batches:
    columns = await session.describe(sql)
    sql = await session.unambiguous(sql)
    schema = pa.schema((column.name, arrow_type(column.type)) for column in columns)

    def convert(chunks: list[pa.Array]) -> pa.RecordBatch:
        rows = pa.concat_arrays(chunks)
        arrays = [_array(pc.list_element(rows, n), field, session.offset) for n, field in enumerate(schema)]
        return pa.record_batch(arrays, schema=schema)

    async def batches() -> AsyncIterator[pa.RecordBatch]:
        chunks, size = [], 0
        with session.exchange():
            async for rows in session.chunks(await session.send(exactly(sql, columns, session.zone) or sql)):
                chunks.append(pa.array(rows, _CELLS))
                if (size := size + chunks[-1].nbytes) >= _BATCH_BYTES:
                    # The driver would otherwise buffer all that the server sends meanwhile.
                    session.driver._transport.pause_reading()
                    yield await anyio.to_thread.run_sync(convert, chunks)
                    session.driver._transport.resume_reading()
                    chunks, size = [], 0
        if session.driver._result.warning_count:
            await session.refuse_warnings()
        if chunks:
            yield await anyio.to_thread.run_sync(convert, chunks)

    return Batches(schema, batches())


def _array(cells: pa.Array, field: pa.Field, offset: dt.timedelta) -> pa.Array:
    type_ = field.type
    if type_ in (pa.binary(), pa.null()):
        return cells if type_ == pa.binary() else pa.nulls(len(cells))
    text = cells.cast(pa.string())
    if pa.types.is_duration(type_):
        return pa.array([cell and convert_timedelta(cell) for cell in text.to_pylist()], type_)
    try:
        if pa.types.is_temporal(type_) and pc.starts_with(text, "0000").true_count:
            raise no_real_date(field.name)
        if type_ == _ARROW["timestamp"]:
            return pc.subtract(text.cast(_ARROW["datetime"]), offset).cast(type_)
        return text.cast(type_)
    except pa.ArrowInvalid as error:
        if pa.types.is_temporal(type_):
            raise no_real_date(field.name) from error
        raise AirsqlError(
            f"Column {field.name!r} is read as {type_}, which cannot hold one of its values ({error}). Cast "
            "it in the query: a tinyint(1) that is no boolean needs CAST(... AS SIGNED)."
        ) from error
