"""The types and values of a result's columns, from the descriptions that the server sends with them."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from asyncmy.constants import FIELD_TYPE as CODE
from asyncmy.constants import FLAG
from asyncmy.converters import convert_timedelta

from airsql.backends.mysql.dialect import ALL_ROWS, DIALECT, ColumnType
from airsql.errors import AirsqlError
from airsql.model.statements import Column, Row

_BINARY_CHARSET = 63
_INTEGERS = {
    CODE.TINY: "tiny",
    CODE.SHORT: "small",
    CODE.INT24: "medium",
    CODE.LONG: "",
    CODE.LONGLONG: "big",
}
_TIMES = {CODE.DATETIME: "datetime", CODE.TIMESTAMP: "timestamp", CODE.TIME: "time"}
_PLAIN = {
    getattr(CODE, n.upper()): n for n in ("float", "double", "date", "year", "json", "geometry", "null")
}
# A comparison, TRUE or FALSE, and a choice among those.
_TRUTH_WIDTHS = (1, 2, 5, 6)
_SIZES = {255: "tiny", 65_535: "", 16_777_215: "medium"}
# The server prints a FLOAT to six digits, and a BIT as bytes or as digits, depending on the plan.
_EXACT = {
    "float": "IF(CAST(CONCAT({0}) AS FLOAT) = {0}, CAST(CONCAT({0}) AS DOUBLE), CAST({0} AS DOUBLE))",
    "bit": "CAST({0} AS UNSIGNED)",
}
# Where the clocks go back, a local time is ambiguous.
_IN_UTC = {
    "timestamp": "IF(CONCAT({0}) LIKE '0000%', '0000-00-00', "
    "CAST('1970-01-01' AS DATETIME(6)) + INTERVAL UNIX_TIMESTAMP({0}) SECOND)"
}


def column_of(field: Any, *, as_is: bool = False) -> Column:
    """Describe a column. A computed one gets a type with room for later values, unless ``as_is``."""
    code, length, scale = field.type_code, field.length, field.scale
    is_stored, unsigned = as_is or _is_stored(field), " unsigned" * bool(field.flags & FLAG.UNSIGNED)
    if code in _INTEGERS:
        is_boolean = code == CODE.TINY and length == 1
        type_ = "tinyint(1)" if is_boolean else f"{_INTEGERS[code] if is_stored else 'big'}int{unsigned}"
    elif code in (CODE.DECIMAL, CODE.NEWDECIMAL):
        digits = length - bool(scale) - (not unsigned)
        type_ = f"decimal({min(digits if is_stored else max(digits, 38), 65)},{scale})"
    elif code in _TIMES:
        type_ = _TIMES[code] + (f"({min(scale, 6)})" if scale else "")
    elif code == CODE.BIT:
        type_ = f"bit({length})"
    else:
        type_ = _PLAIN.get(code) or _string_type(field, is_stored)
    return Column(field.name, type_)


def is_truth_value(field: Any) -> bool:
    """Tell a boolean from a count or a column of integers, by the width that the server gives it."""
    if _is_stored(field):
        return column_of(field).type == "tinyint(1)"
    return field.type_code in _INTEGERS and field.length in _TRUTH_WIDTHS


def _is_stored(field: Any) -> bool:
    """The packet names a stored column's database, after the four bytes of its catalog."""
    return bool(field.get_all_data()[4])


def _string_type(field: Any, is_stored: bool) -> str:
    is_binary = field.charsetnr == _BINARY_CHARSET
    size = field.length if is_binary else field.length // 4
    if is_stored and field.type_code in (CODE.STRING, CODE.VAR_STRING):
        return f"{'var' * (field.type_code == CODE.VAR_STRING)}{'binary' if is_binary else 'char'}({size})"
    return (_SIZES.get(size, "long") if is_stored else "long") + ("blob" if is_binary else "text")


def exactly(sql: str, columns: Sequence[Column], zone: dt.tzinfo | None) -> str | None:
    """Return a query whose text gives a query's values exactly, or ``None`` if its own does.

    :param zone: The session's zone, if its offset is fixed. Otherwise the new query gives times in UTC.
    """
    known = _EXACT if zone else _EXACT | _IN_UTC
    forms = {f"c{n}": known.get(ColumnType.of(column.type).name, "{0}") for n, column in enumerate(columns)}
    if set(forms.values()) <= {"{0}"}:
        return None
    values = ", ".join(form.format(name) for name, form in forms.items())
    rows = DIALECT.limited(sql, ALL_ROWS if "ORDER" in DIALECT.words(sql) else "")
    return f"WITH airsql_exact ({', '.join(forms)}) AS ({rows}) SELECT {values} FROM airsql_exact"


def decoded(columns: Sequence[Column], rows: Sequence[Row], zone: dt.tzinfo) -> list[Row]:
    """Turn the server's text into Python's values."""
    readers: dict[str, Callable[[str], Any]] = {
        "integer": int,
        "decimal": Decimal,
        "float": float,
        "text": str,
        "time": convert_timedelta,
        "date": dt.date.fromisoformat,
        "datetime": dt.datetime.fromisoformat,
        "timestamp": lambda text: dt.datetime.fromisoformat(text).replace(tzinfo=zone).astimezone(dt.UTC),
    }
    arrays = []
    for column, cells in zip(columns, zip(*rows, strict=True), strict=False):
        type_ = ColumnType.of(column.type)
        read = readers.get(type_.name) or readers.get(type_.family)
        try:
            arrays.append([read(cell.decode()) if read and cell is not None else cell for cell in cells])
        except ValueError as error:
            raise no_real_date(column.name) from error
    return list(zip(*arrays, strict=True))


def no_real_date(name: str) -> AirsqlError:
    return AirsqlError(
        f"Column {name!r} holds a date that does not exist, such as 0000-00-00. Select it as text with "
        "CAST(... AS CHAR), or turn it into NULL with NULLIF."
    )
