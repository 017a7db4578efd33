"""SQL that converts a value to a column's type, and tells whether that changes it.

Strict mode refuses most values that a column cannot hold. These conditions cover those that it would round,
trim or read in a way of its own without an error.
"""

from __future__ import annotations

from airsql.backends.mysql.dialect import DIALECT, ColumnType
from airsql.write.writer import Conversion

_CLOCK = "[0-9]+:[0-9]{2}(:[0-9]{2}([.][0-9]{0,6}0*)?)?"
_PATTERNS = {"moment": f"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}([ T]{_CLOCK})?", "time": f"-?{_CLOCK}"}
_MOST_BYTES = {"tiny": 255, "": 65_535, "medium": 16_777_215}
_NUMBERS = ("integer", "decimal", "float")


def convert(value: str, source: str, target: str) -> Conversion:
    old, new = ColumnType.of(source), ColumnType.of(target)
    if old.name == "null" or new.family == "other":
        return Conversion(value)
    if new.family in _NUMBERS:
        return _to_number(value, old, new, target)
    if new.family in _PATTERNS:
        converted, whole = DIALECT.cast(value, target), "TIME(6)" if new.family == "time" else "DATETIME(6)"
        is_exact = _if_readable(value, old, new, f"{converted} = CAST({value} AS {whole})")
        # A cast goes through local time, which may stand for two moments.
        return Conversion(value if old.name == new.name == "timestamp" else converted, is_exact)
    # Copying from a longer type of this kind, MariaDB cuts a value short even in strict mode.
    most = _MOST_BYTES.get(new.name.removesuffix("text").removesuffix("blob"))
    fits = f"LENGTH({value}) <= {most}" if most else None
    if new.family == "binary":
        return Conversion(value, f"LENGTH({value}) = {new.size}" if new.name == "binary" else fits)
    text = value if old.family == "text" else f"CAST({value} AS CHAR)"
    if old.name == "float":
        text = f"CAST(CAST({value} AS DOUBLE) AS CHAR)"
    tests = {
        "varchar": f"CHAR_LENGTH({text}) <= {new.size}",
        "char": f"CHAR_LENGTH(RTRIM({text})) <= {new.size}",
        "enum": f"{as_bytes(text)} IN {target.removeprefix('enum')}",
        "set": "FALSE" if old.family in _NUMBERS else None,
    }
    return Conversion(text, tests.get(new.name, fits))


def as_bytes(text: str) -> str:
    """Return SQL for text that compares by its characters, whatever its collation."""
    return f"CAST(CONVERT({text} USING utf8mb4) AS BINARY)"


def _to_number(value: str, old: ColumnType, new: ColumnType, target: str) -> Conversion:
    if new.family == "float":
        converted = f"CAST({value} AS {new.name})"
        # A float(7,2) rounds to its scale.
        kept = f"CAST(ROUND({converted}, {new.scale}) AS {new.name})" if new.size else converted
    else:
        converted = kept = f"CAST({value} AS DECIMAL(65,{new.scale}))"
    if old.family == "float":
        is_same = f"CAST({kept} AS {old.name if new.family != 'float' else 'DOUBLE'}) = {value}"
    else:
        exact = f"DECIMAL(65,{old.scale if old.family in _NUMBERS else 30})"
        is_same = f"CAST({kept} AS {exact}) = CAST({value} AS {exact})"
    if target == "tinyint(1)":
        is_same += f" AND {converted} IN (0, 1)"
    if new.name == "year":
        is_same += f" AND {converted} NOT BETWEEN 1 AND 99"
    return Conversion(converted, _if_readable(value, old, new, is_same))


def _if_readable(value: str, old: ColumnType, new: ColumnType, is_same: str) -> str:
    """Apply a test only to a value of the same kind, or to text that spells one."""
    if old.family == "text":
        number = "[-+]?[0-9]{1,35}([.][0-9]{0,30}0*)?" + "([eE][-+]?[0-9])?" * (new.family == "float")
        pattern = _PATTERNS.get(new.family, number)
        return f"CASE WHEN {value} REGEXP '^{pattern}$' THEN {is_same} END"
    return is_same if old.family == new.family or {old.family, new.family} <= set(_NUMBERS) else "FALSE"
