"""Choosing a type for a column that no table describes, from every one of its values."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from airsql.arrow.arrays import all_match, holds, is_number, is_text, nulled
from airsql.arrow.errors import CONVERSION_ERRORS, succeeds
from airsql.files.values import json_values, numbers
from airsql.files.values.parsing import ColumnParser, trim_to_null

_SAMPLE_VALUES = 200
_NEARLY_NUMERIC = r'^"?[-(]?\p{Sc}?\p{Nd}[\p{Nd}.,\x{ff0c}\x{ff0e}]*(?: ?\p{Sc})?[-)%]?"?$'
_NAMES_A_DAY = re.compile(r"(?i:date|datum|fecha|(?:^|[\W_])(?:day|at|on|time(?:stamp)?)$)|[a-z](?:Day|At)$")
_DAY_NUMBER = r"[2-5]\d{4}(?:[.,]\d+)?"  # From 1954 to 2064.
_BOOLEANS = pa.array(["true", "false"])
_JSON_TYPES = {'"': "string", "t": "boolean", "f": "boolean", "{": "nested", "[": "nested"}
_NOT_FINITE = pa.array(['"NaN"', '"Infinity"', '"-Infinity"'])


class TypeInference:
    """Narrows down a column's type. Text is the answer whenever another type would lose something."""

    def __init__(self, parser: ColumnParser) -> None:
        self._parser = parser
        self._tests: list[Callable[[pa.Array], None]] = [self._booleans, self._numbers, self._dates]
        if parser.file.date_format:
            self._tests.reverse()
        self._has_values = False
        self._groups_with_points = False
        self._sample = pa.array([], pa.string())
        self._mixed_type = pa.json_()
        self._json_types: set[str] = set()
        self._number_stats: dict[str, numbers.NumberStats] = defaultdict(numbers.NumberStats)
        self._date_types: set[pa.DataType] = set()

    def add_text(self, text: pa.Array) -> None:
        """Take in CSV fields."""
        if not self._tests or not len(text := trim_to_null(text).drop_null()):
            return
        self._keep_sample(text)
        if self._has_values:
            tests = self._tests
        else:
            # A few values rule most types out at little cost.
            tests = [test for test in self._tests if succeeds(test, text.slice(0, 16))]
        self._tests = [test for test in tests if succeeds(test, text)]
        self._has_values = True

    def add_cells(self, source: pa.Array) -> None:
        """Take in a sheet's cells, as JSON values. A mixture of kinds is text."""
        self._mixed_type = pa.string()
        self.add_json(source)

    def add_json(self, source: pa.Array) -> None:
        """Take in JSON values. A string may be a date, but never a number."""
        source = nulled(source, pc.equal(source, "null")).drop_null()
        self._keep_sample(source)
        special = pc.is_in(source, _NOT_FINITE)
        if special.true_count:
            self._json_types.add("not finite")
            source = source.filter(pc.invert(special))
        firsts = pc.unique(pc.utf8_slice_codeunits(source, 0, 1)).to_pylist()
        self._json_types.update(_JSON_TYPES.get(first, "number") for first in firsts)
        json_types = self._json_types - {"not finite"}
        if json_types == {"number"}:
            self._number_stats["."].add(source)
        elif json_types == {"string"} and self._tests:
            text = json_values.unquote(source) if succeeds(json_values.unquote, source) else source
            if len(text):
                self._tests = [self._dates] if succeeds(self._dates, text) else []
                self._has_values = True

    def _keep_sample(self, text: pa.Array) -> None:
        if not len(self._sample):
            self._sample = pa.concat_arrays([text.slice(0, _SAMPLE_VALUES)])

    def _why_not_numbers(self) -> str | None:
        """Explain a column that is text or JSON, although most of its first values look like numbers."""
        if not is_text(self.type()) or not len(self._sample):
            return None
        numeric = pc.match_substring_regex(self._sample, f'^"?(?:{numbers.LOOKS_NUMERIC})"?$')
        nearly = pc.or_(numeric, pc.match_substring_regex(self._sample, _NEARLY_NUMERIC))
        if (
            nearly.true_count <= nearly.false_count
            or pc.match_substring_regex(self._sample, r'^"?0\d+"?$').true_count
        ):
            return None
        if numeric.false_count:
            return f"it has values such as {self._sample[pc.index(numeric, False).as_py()].as_py()[:40]!r}"
        return "some are stored as text" if holds(self._sample, b'"') else "not all of its values are"

    def surprise(self, name: str) -> str | None:
        """Explain a type that the way in which the file was saved may have changed, going by a sample."""
        if reason := self._why_not_numbers():
            advice = "For numbers, create the table first, or give the File a null_text or units."
            return f"looks like numbers, but is kept as written, as {reason}. {advice}"
        if not (is_number(self.type()) and len(self._sample)):
            return None
        first = self._sample[0].as_py()
        if _NAMES_A_DAY.search(name) and all_match(self._sample, _DAY_NUMBER):
            return (
                f"is loaded as numbers, but values such as {first} look like a spreadsheet's day numbers. "
                "For dates, format the column as dates and save the file again."
            )
        if all_match(self._sample, r"-?\d+\.0"):
            return (
                f"is loaded as decimals, as whole numbers such as {first} have a point. For integers, create "
                "the table first."
            )
        return None

    def conclude(self) -> None:
        """Tell the column's parser how far the formats that it has found can be trusted."""
        parser = self._parser
        if self.type() == pa.string():
            # Text that began like numbers or dates is too little to give other columns an unusual format.
            is_usual = parser.marks == ["."] and parser.point_is_decimal
            parser.marks, parser.day_orders = ["."] if is_usual else [".", ","], [True, False]
        elif parser.marks == [","] and parser.point_is_decimal and not parser.file.decimal_mark:
            parser.doubts_comma = not self._groups_with_points

    def type(self) -> pa.DataType:
        """Return the type for everything seen."""
        if self._json_types:
            return self._json_type()
        if not (self._has_values and self._tests):
            return pa.string()
        if self._tests[0] == self._booleans:
            return pa.bool_()
        if self._tests[0] == self._numbers:
            types = [self._number_stats[mark].type() for mark in self._parser.marks]
            # Another column may yet decide the decimal mark, so the type must suit both.
            return max(types, key=lambda type_: type_ != pa.int64())
        return self._common_date_type()

    def _json_type(self) -> pa.DataType:
        json_types = self._json_types
        if json_types == {"boolean"}:
            return pa.bool_()
        if json_types == {"string"}:
            return self._common_date_type() if self._tests else pa.string()
        if json_types <= {"string", "not finite"}:
            return pa.string()
        if json_types <= {"number", "not finite"}:
            if "not finite" in json_types:
                self._number_stats["."].add(pa.array(["NaN"]))
            return self._number_stats["."].type()
        return self._mixed_type

    def _common_date_type(self) -> pa.DataType:
        if len(self._date_types) == 1:
            return next(iter(self._date_types))
        return pa.string() if pa.timestamp("us", "UTC") in self._date_types else pa.timestamp("us")

    def _booleans(self, text: pa.Array) -> None:
        if pc.is_in(pc.ascii_lower(text), _BOOLEANS).false_count:
            raise ValueError("It is neither true nor false.")

    def _numbers(self, text: pa.Array) -> None:
        parser = self._parser
        text = numbers.without_units(text, parser.file.unit_texts)
        if (parser.takes_plain_numbers() or not holds(text, b".")) and all_match(text, numbers.CLEAN):
            parser.note_plain_numbers(text)
            readings = dict.fromkeys(parser.marks, text)
        elif all_match(text, numbers.LOOKS_NUMERIC) and not self._are_dotted_codes(text):
            readings = parser.number_formats(text)
            self._groups_with_points |= bool(pc.match_substring_regex(text, r"\d\D\d{3},").true_count)
            if parser.takes_plain_numbers() and not holds(text, b","):
                parser.note_plain_numbers(text)
        else:
            raise ValueError("It is not a number.")
        for mark, plain in readings.items():
            self._number_stats[mark].add(plain)

    def _are_dotted_codes(self, text: pa.Array) -> bool:
        """Tell whether values such as 1.10.1 or an IP address are codes, not numbers with grouped digits."""
        if self._parser.marks == [","] or holds(text, b","):
            return False
        points = pc.count_substring(text, ".")
        return bool(
            pc.max(points).as_py() > 1 if self._parser.point_is_decimal else pc.min(points).as_py() == 3
        )

    def _dates(self, text: pa.Array) -> None:
        if not self._parser.file.date_format:
            if not all_match(text, r".*\D.*"):
                raise ValueError("Digits alone are more likely a code.")
            with suppress(*CONVERSION_ERRORS):
                self._date_types.add(_date_type(text))
                return
        self._date_types.add(_date_type(next(iter(self._parser.date_formats(text).values()))))


def _date_type(iso: pa.Array) -> pa.DataType:
    """Return the type that holds all of these dates or timestamps as they are."""
    for type_ in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        # Arrow is slow to give up, so it gets a sample first.
        if succeeds(iso.slice(0, 16).cast, type_) and succeeds(iso.cast, type_):
            return type_
    raise ValueError("They are not all dates, nor all timestamps of one kind.")
