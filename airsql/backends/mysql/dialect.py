"""How MySQL and MariaDB write names, values and scripts."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

from airsql.errors import AirsqlError
from airsql.sqltext import mysql_family
from airsql.sqltext.classifier import STANDARD, openings
from airsql.sqltext.dialect import Dialect, is_finite
from airsql.sqltext.lexer import Kind

ALL_ROWS = "LIMIT 18446744073709551615"
"""Makes the server compute a subquery by itself, and keep its order."""

_TYPE = re.compile(r"(\w+)(?:\((\d+)(?:,(\d+))?\))?")
_FAMILIES = {
    "integer": "tinyint smallint mediumint int bigint bit year",
    "decimal": "decimal",
    "float": "float double",
    "moment": "date datetime timestamp",
    "time": "time",
    "text": "char varchar tinytext text mediumtext longtext enum set json",
    "binary": "binary varbinary tinyblob blob mediumblob longblob",
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names.split()}
# BEGIN is not reserved, and after one of these it is a column.
_BEFORE_A_NAME = {*",(.=<>+-*/", "SELECT", "AS", "BY", "WHERE", "AND", "OR", "ON", "SET", "COLUMN", "ADD"}


class ColumnType(NamedTuple):
    """A type as the catalog spells it, taken apart. ``size`` and ``scale`` are the numbers in brackets."""

    name: str
    family: str
    size: int
    scale: int

    @classmethod
    def of(cls, type_: str) -> ColumnType:
        found = _TYPE.match(type_.lower())
        assert found
        return cls(found[1], _FAMILY_OF.get(found[1], "other"), int(found[2] or 0), int(found[3] or 0))


class MySQLDialect(Dialect):
    """Sessions turn NO_BACKSLASH_ESCAPES off, so that literals mean the same on any server."""

    name = "mysql"
    descending = "DESC"
    text_type = "longtext"
    timestamp_type = "timestamp(6)"
    standard_types: ClassVar[Mapping[str, str]] = {
        "longtext": "text",
        "text": "varchar(65535)",
        "datetime": "datetime(0)",
        "timestamp": "timestamp(0)",
        "time": "time(0)",
    }
    openings = STANDARD | openings(
        QUERY="SHOW, DESCRIBE, DESC, EXPLAIN, VALUES, TABLE",
        DML="REPLACE, DO, SAVEPOINT, RELEASE, ROLLBACK TO, CREATE TEMPORARY, DROP TEMPORARY",
        BEGIN="START TRANSACTION",
        BLOCK="BEGIN NOT",
        SET="USE",
        UNKNOWN="SET PASSWORD, SET STATEMENT, SET GLOBAL, SET DEFAULT, SET AUTOCOMMIT",
    )
    lexer = mysql_family.LEXER
    name_quotes = "``"
    text_quotes = mysql_family.STRING

    def bare_name(self, text: str) -> str | None:
        """Text that seems to be one literal in double quotes ends at its first ``\\"`` under ANSI_QUOTES."""
        if text.startswith('"'):
            mysql_family.in_double_quotes(text)
        return super().bare_name(text)

    def number(self, value: float | Decimal) -> str:
        if not is_finite(value):
            raise AirsqlError(f"MySQL has no number {value}.")
        if isinstance(value, Decimal):
            return f"{value:f}"
        return text if "e" in (text := float.__repr__(value)) else f"{text}e0"

    def literal(self, value: Any) -> str:
        """MariaDB would ignore a literal's zone. A time that no TIMESTAMP holds is written in UTC."""
        if not (isinstance(value, dt.datetime) and value.tzinfo):
            return super().literal(value)
        if 0 < (seconds := value.timestamp()) < 2**31:
            return f"FROM_UNIXTIME({seconds:.6f})"
        return super().literal(value.astimezone(dt.UTC).replace(tzinfo=None))

    def moment(self, text: str) -> str:
        with suppress(ValueError):
            if (value := dt.datetime.fromisoformat(text)).tzinfo:
                return self.literal(value)
        return self.literal(text)

    def limited(self, sql: str, limit: str) -> str:
        """Give a query a LIMIT clause, unless it ends in one."""
        has_limit = re.search(r"\b(LIMIT|FETCH) [^()]*$", " ".join(self.words(sql)[-8:]))
        return f"{sql}\n{'' if has_limit else limit}"

    def masked(self, sql: str) -> str:
        """Return text of the same length in which a pattern finds only code. Quoted text becomes a word."""
        return "".join(
            span.text if span.kind is Kind.CODE else "x "[span.kind is Kind.COMMENT] * len(span.text)
            for span in self.lexer.spans(sql)
        )

    def empty_list(self) -> str:
        return "(SELECT NULL FROM DUAL WHERE FALSE)"

    def cast(self, value: str, type_: str) -> str:
        """A cast takes only a few types, so this gives the nearest one that holds a column's values."""
        # The catalog spells types in lower case, and standard SQL's TIMESTAMP has microseconds.
        name, family, size, scale = ColumnType.of("datetime(6)" if type_ == "TIMESTAMP" else type_)
        nearest = {
            "integer": "UNSIGNED" if "unsigned" in type_ or name == "bit" else "SIGNED",
            "decimal": f"DECIMAL({size},{scale})",
            "float": name.upper(),
            "moment": "DATE" if name == "date" else f"DATETIME({size})",
            "time": f"TIME({size})",
            "binary": "BINARY",
        }
        return f"CAST({value} AS {nearest.get(family, 'CHAR')})"

    def collated(self, value: str, collation: str) -> str:
        return f"(CONVERT({value} USING {collation.partition('_')[0]}) COLLATE {collation})"

    def deletion(self, table: str, alias: str, condition: str) -> str:
        """Only the form for several tables takes an alias, and its subqueries cannot use an index."""
        if table == alias or table.endswith(f".{alias}"):
            return f"DELETE FROM {table} WHERE {condition}"
        return f"DELETE {alias} FROM {table} AS {alias} WHERE {condition}"

    def refuse_client_command(self, verb: str, previous: str, token: str) -> None:
        if verb == "DELIMITER":
            raise AirsqlError("Only the mysql client knows DELIMITER. Remove it, and end statements with ;")

    def nesting(self, previous: str, token: str, depth: int) -> int:
        """The body of a routine or trigger holds semicolons, between BEGIN and END."""
        if previous == "END":
            # END closed something that had not been counted.
            return (token in ("IF", "LOOP", "WHILE", "REPEAT")) + super().nesting(previous, token, depth)
        if token == "BEGIN":
            return previous not in _BEFORE_A_NAME and (depth > 0 or previous not in ("", ";"))
        if token == "CASE" or (previous, token, depth) == ("BEGIN", "NOT", 0):
            return 1
        is_end = token == "END" and depth > 0 and previous not in _BEFORE_A_NAME
        return super().nesting(previous, token, depth) - is_end


DIALECT = MySQLDialect()
