"""How the databases behind Airflow's hooks write names and values. Their drivers bind ``parameters=``."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, ClassVar, Literal

from airsql.errors import AirsqlError
from airsql.model.table import Table
from airsql.runtime.connections import Connection
from airsql.sqltext import mysql_family
from airsql.sqltext.classifier import STANDARD, openings
from airsql.sqltext.dialect import Dialect, as_text, is_finite
from airsql.sqltext.draft import ISO_MOMENT
from airsql.sqltext.inner_code import is_code
from airsql.sqltext.lexer import Enclosure, Kind, Lexer, comment, doubling, ends_with, line_comment
from airsql.sqltext.postgres_family import PostgresFamilyDialect, nested_comment_end

HOW_TO_NAME = 'name its dialect in the connection\'s extra, as in {"dialect": "mssql"}'


def _one_word(text: str) -> str:
    if is_code(text):
        raise AirsqlError("These quotes have no safe escape, so only a name or a number can stand in them.")
    return text


def _no_text(text: str) -> str:
    if not (ISO_MOMENT.fullmatch(text) or re.fullmatch("[0-9]+", text)):
        raise AirsqlError(
            "airsql does not know how this database quotes text. Pass the value in parameters, or "
            f"{HOW_TO_NAME}."
        )
    return text


def _opaque(opener: str, rest: str, escape: Callable[[str], str] = _one_word) -> Enclosure:
    """Describe quotes that cannot be trusted to hold any text, and so do not count as a string."""
    return Enclosure(Kind.IDENTIFIER, opener, ends_with(rest), escape)


def _backslashed(quote: str, escaped_quote: str) -> Enclosure:
    end = ends_with(rf"(?:[^{quote}\\]++|\\.|{quote}{quote})*+{quote}")
    return Enclosure(Kind.STRING, quote, end, lambda t: t.replace("\\", "\\\\").replace(quote, escaped_quote))


def _q_quote_end(sql: str, opener: str, start: int) -> int | None:
    closer = sql.find(dict(zip("[{(<", "]})>", strict=True)).get(opener[-1], opener[-1]) + "'", start)
    return None if closer < 0 else closer + 2


_COMMENTS = (line_comment("--"), comment(r"/\*", ends_with(r".*?\*/")))
_NESTED_COMMENTS = (line_comment("--"), comment(r"/\*", nested_comment_end))
_STRING, _NAME = doubling(Kind.STRING, "'"), doubling(Kind.IDENTIFIER, '"')
_BACKTICKS = doubling(Kind.IDENTIFIER, "`")


class HookDialect(Dialect):
    """Standard SQL, from which the others state their differences."""

    is_hooked = True
    binds_parameters = True
    pushdown: ClassVar[Literal["numbers", "nothing"]] = "numbers"
    openings = STANDARD | openings(QUERY="VALUES, TABLE, SHOW, DESCRIBE, DESC, EXPLAIN, PRAGMA, SEL")
    lexer = Lexer([*_COMMENTS, _STRING, _NAME])

    unsafe: ClassVar[Sequence[str]] = ()
    """What the server may read as more than text, even between quotes."""

    driver_formats: ClassVar[bool] = True
    """A driver may write parameters into the SQL itself, wherever it sees a percent sign."""

    has_booleans: ClassVar[bool] = True
    folds_to_upper: ClassVar[bool] = False

    typed_literal: ClassVar[str] = "{type} {text}"
    """How a date or timestamp is written, if not as plain text."""

    timestamp_types: ClassVar[tuple[str, str]] = ("TIMESTAMP", "TIMESTAMP")
    """The types of such literals without a zone, and with one."""

    def unsafe_in_values(self, *, has_parameters: bool) -> Sequence[str]:
        return [*self.unsafe, *(["%"] if has_parameters and self.driver_formats else [])]

    def table(self, table: Table) -> str:
        """Where the database folds names, a Table's plain ones mean what they would in SQL."""
        parts = self.name_parts(table)
        if self.folds_to_upper and '"' not in str(table.table_name):
            parts = [part.upper() if re.fullmatch(r"[A-Za-z_][\w$]*", part, re.A) else part for part in parts]
        return ".".join(map(self.identifier, parts))

    def number(self, value: float | Decimal) -> str:
        if not is_finite(value):
            raise AirsqlError(f"The number {value} has no literal here. Pass it in parameters.")
        return f"{value:f}" if isinstance(value, Decimal) else float.__repr__(value)

    def literal(self, value: Any) -> str:
        text = super().literal(value)
        if not self.has_booleans and text in ("TRUE", "FALSE"):
            return str(int(text == "TRUE"))
        if isinstance(value, dt.date) and text != "NULL":
            return self.moment(as_text(value))
        return text

    def moment(self, text: str) -> str:
        if not self.typed_literal:
            return self.string(text)
        day, time = text[:10], text[11:].replace("Z", "+00:00")
        type_ = self.timestamp_types["+" in time or "-" in time] if time else "DATE"
        return self.typed_literal.format(type=type_, text=self.string(f"{day} {time}".rstrip()))


class Unknown(HookDialect):
    """A database of which nothing is known. It is sent no text and no quoted name."""

    name = ""
    has_limit = False
    pushdown = "nothing"
    typed_literal = ""
    driver_formats = False
    text_quotes = _opaque("'", "[^']*+'", _no_text)
    lexer = Lexer(
        [
            *(Enclosure(Kind.COMMENT, each.opener, each.end, _no_text) for each in _COMMENTS),
            *(_opaque(quote, f"[^{quote}]*+{quote}", _no_text) for quote in "'\"`"),
        ]
    )

    def identifier(self, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise AirsqlError(f"airsql does not know how this database quotes {name!r}: {HOW_TO_NAME}.")
        return name


class SQLite(HookDialect):
    name = "sqlite"
    is_embedded = True
    driver_formats = False
    typed_literal = ""
    name_quotes = "``"  # A misspelt name in double quotes would be a string.
    lexer = Lexer([*_COMMENTS, _STRING, _NAME, _BACKTICKS, _opaque(r"\[", r"[^\]]*+\]")])


class Trino(HookDialect):
    name = "trino"
    driver_formats = False
    lexer = Lexer([*_COMMENTS, _opaque(r"(?<!\w)[uU]&'", "(?:[^']++|'')*+'"), _STRING, _NAME])


class Snowflake(HookDialect):
    name = "snowflake"
    folds_to_upper = True
    typed_literal = "CAST({text} AS {type})"
    timestamp_types = ("TIMESTAMP_NTZ", "TIMESTAMP_TZ")
    text_quotes = _backslashed("'", "''")
    lexer = Lexer([*_COMMENTS, line_comment("//"), text_quotes, _NAME, _opaque(r"(?<!\w)\$\$", r".*?\$\$")])


class SQLServer(HookDialect):
    name = "tsql"
    has_limit = has_booleans = False
    bytes_literal = "0x{}"
    name_quotes = "[]"
    typed_literal = "CAST({text} AS {type})"
    timestamp_types = ("DATETIME2", "DATETIMEOFFSET")
    unsafe = ("\\\n", "\\\r")  # A backslash joins two lines, and is dropped.
    _brackets = Enclosure(
        Kind.IDENTIFIER, r"\[", ends_with(r"(?:[^\]]++|\]\])*+\]"), lambda text: text.replace("]", "]]")
    )
    lexer = Lexer([*_NESTED_COMMENTS, _STRING, _NAME, _brackets])

    def string(self, text: str) -> str:
        # Without the N, a character outside the database's code page would become a question mark.
        return ("" if text.isascii() else "N") + super().string(text)


class Oracle(HookDialect):
    name = "oracle"
    folds_to_upper = True
    has_limit = has_booleans = driver_formats = False
    bytes_literal = "HEXTORAW('{}')"
    _q_quotes = Enclosure(Kind.IDENTIFIER, r"(?<![\w$#])[nN]?[qQ]'\S", _q_quote_end, _one_word)
    lexer = Lexer([*_COMMENTS, _q_quotes, _STRING, _opaque('"', '[^"]*+"')])

    def identifier(self, name: str) -> str:
        if '"' in name:
            raise AirsqlError("A name in Oracle cannot hold a double quote.")
        return super().identifier(name)


class Postgres(HookDialect):
    name = "postgres"
    unsafe = ("\\",)  # Its meaning depends on a setting of the session.
    bytes_literal = "decode('{}', 'hex')"
    typed_literal = ""
    lexer = PostgresFamilyDialect.lexer


class Redshift(HookDialect):
    name = "redshift"
    unsafe = ("\\",)  # The server and its driver disagree on what it escapes.
    bytes_literal = "FROM_HEX('{}')"
    typed_literal = ""
    text_quotes = _backslashed("'", "''")
    lexer = Lexer([*_NESTED_COMMENTS, text_quotes, _NAME, _opaque(r"(?<!\w)\$\$", r".*?\$\$")])


class MySQL(HookDialect):
    name = "mysql"
    unsafe = ("\\",)  # Its meaning depends on the session's sql_mode.
    name_quotes = "``"
    typed_literal = ""
    text_quotes = mysql_family.STRING
    lexer = mysql_family.LEXER

    def moment(self, text: str) -> str:
        """MariaDB would ignore a literal's zone, and a local time may stand for two moments."""
        if re.search("[-+Z]", text[11:]):
            raise AirsqlError(
                f"A hook cannot give MySQL the time {text} exactly, since it has a zone. Use a connection of "
                "the type mysql, or give a time without a zone."
            )
        return super().moment(text)


class Databricks(HookDialect):
    name = "databricks"
    unsafe = ("${",)  # It begins a variable.
    name_quotes = "``"
    text_quotes = _backslashed("'", "\\'")  # Two quotes would end one literal and begin another.
    _raw = [_opaque(rf"(?<!\w)[rR]{quote}", f"[^{quote}]*+{quote}") for quote in "'\""]  # noqa: RUF012
    lexer = Lexer([*_NESTED_COMMENTS, *_raw, text_quotes, _backslashed('"', '\\"'), _BACKTICKS])


UNKNOWN = Unknown()
DIALECTS: dict[str, HookDialect] = {
    name: dialect
    for dialect, names in {
        Databricks(): "databricks",
        MySQL(): "mysql mariadb",
        Oracle(): "oracle",
        Postgres(): "postgresql postgres",
        Redshift(): "redshift",
        Snowflake(): "snowflake",
        SQLite(): "sqlite",
        SQLServer(): "mssql",
        Trino(): "trino presto",
    }.items()
    for name in names.split()
}


def dialect_for(connection: Connection) -> HookDialect:
    """Go by the connection's type, or else by the extras in which Airflow's hooks look for a dialect."""
    extra = connection.extra
    names = (connection.conn_type, extra.get("sqlalchemy_scheme"), extra.get("dialect"))
    return next(filter(None, (DIALECTS.get(str(n).partition("+")[0].lower()) for n in names)), UNKNOWN)
