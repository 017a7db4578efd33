"""Casts between Postgres types, each with a test that it changed nothing."""

from __future__ import annotations

import re

from airsql.write.writer import Conversion

_MODIFIER = re.compile(r"\([\d, -]+\)")
_INTEGERS = ("smallint", "integer", "bigint")
_FLOATS = ("real", "double precision")
_NUMBERS = (*_INTEGERS, *_FLOATS, "numeric")
_TEXTS = ("text", "character varying", "character", "bpchar", "name")
# The type that reads any text meant for another without rounding it or cutting it short.
_WIDEST = {
    "character varying": "text",
    "name": "text",
    '"char"': "text",
    "character": "bpchar",
    "bit": "bit varying",
    "date": "timestamp without time zone",
    "real": "double precision",
}
# What even the widest type would silently drop from a text, or guess at.
_NANOSECONDS = r":\d\d\.\d{6}\d*[1-9]"
_ZONE = r"\d:\d\d(\.\d*)?\s*([ap]m\s*)?([+-][0:]*[1-9]|(?!(am|pm|utc|gmt|bc|ad|z)\M)[a-z])"
_DATE = r"\d[-/]\d+[-/]\d"
_DAY_OR_MONTH_FIRST = r'(^|[{,"])\s*\d\d?[-/.]\d\d?[-/.]\d'
_DROPPED = {
    "date": _DAY_OR_MONTH_FIRST,
    "timestamp with time zone": f"{_NANOSECONDS}|{_DAY_OR_MONTH_FIRST}",
    "timestamp without time zone": f"{_NANOSECONDS}|{_DAY_OR_MONTH_FIRST}|{_ZONE}",
    "time with time zone": f"{_NANOSECONDS}|{_DATE}",
    "time without time zone": f"{_NANOSECONDS}|{_DATE}|{_ZONE}",
    "interval": _NANOSECONDS,
    "money": r"\.\d\d+[1-9]",
}
# These casts keep the value or raise an error.
_SAFE = {
    *((source, target) for source in _INTEGERS for target in (*_INTEGERS, "numeric")),
    *(("smallint", "real"), ("smallint", "double precision"), ("integer", "double precision")),
    *(("real", "double precision"), ("json", "jsonb"), ("jsonb", "json")),
}
# Equal values of these types are the same in every way.
_PLAIN = re.compile(r"smallint|integer|bigint|boolean|date|uuid|bytea|numeric\(.*\)|timestamp.* zone")


def convert(value: str, source: str, target: str) -> Conversion:
    """Return SQL for a value in another type."""
    source_base, target_base = _MODIFIER.sub("", source), _MODIFIER.sub("", target)
    if target in ("text", "character varying", source_base) or (source, target) in _SAFE:
        return Conversion(f"CAST({value} AS {target})")
    if source_base in _TEXTS or target_base in _TEXTS:
        return _through_the_widest(value, target)
    return _checked_cast(value, source, target)


def _through_the_widest(value: str, target: str) -> Conversion:
    """Convert from or to text."""
    element, brackets, _ = _MODIFIER.sub("", target).partition("[]")
    element = "interval" if element.startswith("interval") else element
    widest = _WIDEST.get(element, element) + brackets
    read = f"CAST({value} AS {widest})"
    converted, is_exact = Conversion(read) if widest == target else _checked_cast(read, widest, target)
    tests = [is_exact] if is_exact else []
    if element in _DROPPED:
        tests.append(f"{value} !~* '{_DROPPED[element]}'")
    elif widest == "double precision":
        # A float is printed in its shortest form, or to 17 digits.
        number = f"CAST({value} AS numeric)"
        long = f"CAST(pg_catalog.to_char({read}, '9.{'9' * 16}EEEE') AS numeric)"
        tests.append(f"CASE WHEN {number} = {_decimal(read)} THEN TRUE ELSE {number} = {long} END")
    return Conversion(converted, " AND ".join(f"({test})" for test in tests) or None)


def _checked_cast(value: str, source: str, target: str) -> Conversion:
    source_base, target_base = _MODIFIER.sub("", source), _MODIFIER.sub("", target)
    if source_base in _FLOATS and target_base == "numeric":
        value, source, source_base = _decimal(value), "numeric", "numeric"
    converted = f"CAST({value} AS {target})"
    if source in _INTEGERS and target_base == "numeric" and ",-" not in target:
        return Conversion(converted)
    if source_base in _NUMBERS and target_base in _FLOATS:
        # 0.1 is not the same number in any two of these types, but it is the same decimal.
        same_bits = f" OR {converted} = {value}" if source_base in _FLOATS else ""
        return Conversion(converted, f"{_decimal(converted)} = {_decimal(value)}{same_bits}")
    if source_base == "numeric" and target_base in _NUMBERS:
        return Conversion(converted, f"{converted} = {value}")
    return Conversion(converted, f"CAST({converted} AS {source}) = {value}")


def differs(old: str, new: str, type_: str) -> str:
    """Compare two values of one type exactly, whether or not it has an equality operator."""
    if _PLAIN.fullmatch(type_):
        return f"{old} IS DISTINCT FROM {new}"
    if _is_collated(type_):
        return f"{sort_key(old, type_)} IS DISTINCT FROM {new}"
    return f"NOT pg_catalog.record_image_eq(ROW(CAST({old} AS {type_})), ROW({new}))"


def sort_key(value: str, type_: str) -> str:
    """Wrap a value so that it compares by its bytes, which is exact and quick."""
    return f'{value} COLLATE "C"' if _is_collated(type_) else value


def is_text(type_: str) -> bool:
    """Tell whether a type is one of those for text."""
    return _MODIFIER.sub("", type_) in _TEXTS


def is_hashable(type_: str) -> bool:
    """Tell whether a type is known to have a hash function."""
    return bool(_PLAIN.fullmatch(type_)) or _is_collated(type_)


def _is_collated(type_: str) -> bool:
    return _MODIFIER.sub("", type_) in ("text", "character varying")


def _decimal(value: str) -> str:
    """A float's own cast to numeric keeps only 15 digits."""
    return f"CAST(CAST({value} AS text) AS numeric)"
