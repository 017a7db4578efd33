"""Numbers as people write them, and the type that a column of them needs."""

from __future__ import annotations

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from airsql.arrow.arrays import all_match, decimal_type, holds
from airsql.arrow.errors import succeeds
from airsql.arrow.numbers import NOT_FINITE, changed_by_float, count_digits, parse_numbers

_USUAL_DIGITS = (38, 9)
_SPACES = " \u00a0\u202f\u2009'\u2019"
_PLAIN = rf"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|{NOT_FINITE})"

# Codes such as 007, +4420, 555 123 456 and 12E5 would lose something as numbers.
LOOKS_NUMERIC = (
    r"(?:[-\x{2212}]?0|[-\x{2212}]?[1-9]\d*|[-+\x{2212}]?(?:0?|[1-9][\d.,'\x{a0}\x{202f}\x{2009}\x{2019}]*)"
    r"[.,'\x{a0}\x{202f}\x{2009}\x{2019}]\d+(?:[eE]\d+)?|[-\x{2212}]?[1-9][\d ]*[.,]\d+)(?:[eE][-+]\d+)?"
    r"|NaN|nan|-?(?:inf|Inf|Infinity)"
)
CLEAN = r"-?(?:0|[1-9]\d*)(?:\.\d+)?"


def without_units(text: pa.Array, units: list[str]) -> pa.Array:
    """Drop any of these texts from either end of each number, and keep its sign or brackets."""
    if not units:
        return text
    unit = "|".join(map(re.escape, sorted(units, key=len, reverse=True)))
    space = "[ \u00a0\u202f]*"
    text = pc.replace_substring_regex(text, f"^([-+(\u2212]?)(?:{unit}){space}", r"\1")
    return pc.replace_substring_regex(text, rf"{space}(?:{unit})(\)?)$", r"\1")


def to_plain(text: pa.Array, mark: str) -> pa.Array:
    """Rewrite numbers that have this decimal mark, and perhaps grouped digits, in the plain form 1234.5."""
    text = pc.replace_substring(text, "\u2212", "-")
    text = pc.replace_substring_regex(text, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")
    between = f"[{',' if mark == '.' else '.'}{_SPACES}]"
    grouped = rf"[-+]?[1-9]\d{{0,2}}(?:{between}\d{{2,3}})*{between}\d{{3}}(?:[{mark}]\d*)?"
    if not all_match(text, _PLAIN.replace(r"\.", f"[{mark}]") + "|" + grouped):
        raise ValueError("It is not a number.")
    return pc.replace_substring(pc.replace_substring_regex(text, rf"{between}|^\+", ""), ",", ".")


@dataclass
class NumberStats:
    """What a type needs in order to hold all the numbers seen."""

    whole_digits: int = 0
    scale: int = 0
    fits_integer: bool = True
    fits_decimal: bool = True
    fits_float: bool = True
    has_exponents: bool = False

    def add(self, text: pa.Array) -> None:
        """Take in numbers in the plain form."""
        self.fits_float = self.fits_float and not any(changed_by_float(text, text.cast(pa.float64())))
        if holds(text, b"eEnN"):
            self.fits_integer, self.has_exponents = False, True
            self.fits_decimal = self.fits_decimal and succeeds(_as_usual_decimals, text)
            return
        self.whole_digits, self.scale = map(max, count_digits(text), (self.whole_digits, self.scale))
        if self.scale or (self.whole_digits > 18 and not succeeds(parse_numbers, text, pa.int64())):
            self.fits_integer = False

    def type(self) -> pa.DataType:
        """Return a type that holds them all with room to spare, which may be text."""
        if self.fits_integer:
            return pa.int64()
        wider = () if self.has_exponents else ((38, 20), (76, 38), (76, self.scale))
        for precision, scale in (_USUAL_DIGITS, *wider):
            if self.fits_decimal and self.scale <= scale <= precision - self.whole_digits:
                return decimal_type(precision, scale)
        return pa.float64() if self.fits_float and self.has_exponents else pa.string()


def _as_usual_decimals(text: pa.Array) -> None:
    # The first few values rule most columns of floats out, and exponents are slow to read.
    for part in (text.slice(0, 16), text):
        parse_numbers(part, decimal_type(*_USUAL_DIGITS))
