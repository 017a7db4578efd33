"""How one database spells names, values and scripts."""

from __future__ import annotations

import datetime as dt
import numbers
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from decimal import Decimal
from typing import Any, ClassVar, Literal
from uuid import UUID

from airsql.errors import AirsqlError
from airsql.model.file import File
from airsql.model.table import Table
from airsql.sqltext import widths
from airsql.sqltext.classifier import STANDARD, Category
from airsql.sqltext.lexer import Enclosure, Kind, Lexer, doubling

_TOKEN = re.compile(r"[\w$]+|\S")
_PLAIN_NAME = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")
_NAME_PART = re.compile(r'"((?:[^"]|"")+)"|`([^`]+)`|([^."`][^.]*)')


class Dialect(ABC):
    """The one place where names and values are quoted. It needs no driver and no connection."""

    name: ClassVar[str]
    """The dialect's name in sqlglot."""

    lexer: ClassVar[Lexer]

    name_quotes: ClassVar[str] = '""'
    text_quotes: ClassVar[Enclosure] = doubling(Kind.STRING, "'")
    """What stands before and after a name, and how text is escaped."""

    openings: ClassVar[Mapping[str, Category]] = STANDARD
    """The category of a statement, by its first words."""

    bytes_literal: ClassVar[str] = "X'{}'"
    """How bytes are written, given their hexadecimal digits."""

    max_name_bytes: ClassVar[int | None] = None
    """The length at which the database would cut a name short, so that two names could mean one table."""

    unquoted_name: ClassVar[re.Pattern[str]] = re.compile(r"[^\W\d]\w*")
    """A part of a table's name that means the same without quotes."""

    binds_parameters: ClassVar[bool] = False
    """The database takes ``parameters=`` itself. Otherwise ``%s`` and ``%(name)s`` become literals."""

    is_embedded: ClassVar[bool] = False
    """The database runs inside the process, on its machine's disk, so its steps belong to the worker."""

    is_hooked: ClassVar[bool] = False
    """The database is reached through its provider's ``DbApiHook``, which also runs its statements."""

    has_limit: ClassVar[bool] = True
    """A query may end in ``LIMIT``."""

    pushdown: ClassVar[Literal["all", "numbers", "nothing"]] = "all"
    """What an in-memory query leaves to it: the choice of columns, and all conditions or those on numbers."""

    text_type: ClassVar[str] = "TEXT"
    timestamp_type: ClassVar[str] = "TIMESTAMP WITH TIME ZONE"
    """The types of the columns that airsql adds, spelt so that both :meth:`cast` and a column take them."""

    descending: ClassVar[str] = "DESC NULLS LAST"
    """What sorts the highest value first and NULL last."""

    standard_types: ClassVar[Mapping[str, str]] = {}
    """What standard SQL calls those of its numeric types that have other names or limits."""

    def is_wider(self, new: str, old: str) -> bool:
        """Tell whether a type holds every value of another as it is, and more."""
        return widths.is_wider(self.standard_types.get(new, new), self.standard_types.get(old, old))

    def cast(self, value: str, type_: str) -> str:
        """Return SQL for a value in a column's type."""
        return f"CAST({value} AS {type_})"

    def collated(self, value: str, collation: str) -> str:
        """Return SQL for text under a column's collation."""
        return f"({value} COLLATE {collation})"

    def deletion(self, table: str, alias: str, condition: str) -> str:
        """Return the statement that deletes the rows which meet a condition."""
        return f"DELETE FROM {table} AS {alias} WHERE {condition}"

    def identifier(self, name: str) -> str:
        """Quote one name."""
        if not name:
            raise AirsqlError("A name cannot be empty.")
        if self.max_name_bytes and len(name.encode()) > self.max_name_bytes:
            raise AirsqlError(
                f"The database takes names of up to {self.max_name_bytes} bytes, so not {name!r}. If it is "
                "a file's column, give it another with the File's columns={'its name': 'short_name'}."
            )
        opener, closer = tuple(self.name_quotes)
        return opener + as_text(name).replace(closer, closer * 2) + closer

    def string(self, text: str) -> str:
        """Quote text as a literal."""
        return f"'{self.text_quotes.escape(as_text(text))}'"

    @abstractmethod
    def number(self, value: float | Decimal) -> str:
        """Return SQL for a number that is not an integer, NaN and the infinities included."""

    def parameter(self, value: Any) -> str:
        """Return SQL for a value of ``parameters=``, where the database does not bind them."""
        return self.literal(value)

    def moment(self, text: str) -> str:
        """Return SQL for a date or timestamp that a template gives as ISO text."""
        return self.literal(text)

    def unsafe_in_values(self, *, has_parameters: bool) -> Sequence[str]:
        """Return what no template value may hold, because no quoting keeps it from being read as more."""
        return ()

    def bare_name(self, text: str) -> str | None:
        """Return text that is a plain or dotted name as SQL, and otherwise ``None``."""
        return text if _PLAIN_NAME.fullmatch(text) else None

    def literal(self, value: Any) -> str:
        """Return a value's literal. A list, tuple or set becomes ``(a, b)``, for use after ``IN``."""
        if type(value).__module__ == "numpy":
            value = _from_numpy(value)
        if value is None or _is_nat(value):
            return "NULL"
        if isinstance(value, bool):
            return "TRUE" if value else "FALSE"
        if isinstance(value, numbers.Integral | float | Decimal):
            text = str(int(value)) if isinstance(value, numbers.Integral) else self.number(value)
            # Unguarded, the sign would make a comment of "1-{{ x }}".
            return f" {text}" if text.startswith("-") else text
        if isinstance(value, bytes | bytearray | memoryview):
            return self.bytes_literal.format(value.hex())
        if isinstance(value, str | UUID | dt.date | dt.time):
            return self.string(as_text(value))
        if isinstance(value, list | tuple | Set):
            items = sorted(map(self.literal, value)) if isinstance(value, Set) else map(self.literal, value)
            return f"({', '.join(items)})" if value else self.empty_list()
        hint = " Use `| tojson | literal` for JSON." if isinstance(value, Mapping) else ""
        hint = " Put its rows in a table first, with sql.load_file." if isinstance(value, File) else hint
        raise AirsqlError(f"A value of type {type(value).__name__} has no SQL literal.{hint}")

    def empty_list(self) -> str:
        """Return SQL for a list that ``IN`` finds nothing in."""
        # "(NULL)" would make NOT IN false for every row.
        raise AirsqlError("An empty list cannot follow IN. Guard it with {% if ... %}, or pass an array.")

    def name_parts(self, table: Table) -> list[str]:
        """Split a table's name into its unquoted parts, outermost first."""
        parts = self.split_name(str(table.table_name))
        if len(parts) == 1 and table.dataset:
            parts.insert(0, table.dataset)
        if len(parts) == 2 and table.project:
            parts.insert(0, table.project)
        if len(parts) > 3:
            raise AirsqlError(f"The table name {table.table_name!r} has too many parts.")
        return parts

    def split_name(self, dotted: str) -> list[str]:
        """Split a dotted name, in which a quoted part may hold dots."""
        parts, position = [], 0
        while match := _NAME_PART.match(dotted, position):
            parts.append(match[1].replace('""', '"') if match[1] else match[2] or match[3])
            if match.end() == len(dotted):
                return parts
            if dotted[match.end()] != ".":
                break
            position = match.end() + 1
        raise AirsqlError(f"{dotted!r} is not a name: it has an empty part or a stray quote.")

    def table(self, table: Table) -> str:
        """Quote a table's full name."""
        return ".".join(map(self.identifier, self.name_parts(table)))

    def sibling(self, table: Table, name: str) -> Table:
        """Return the table of another bare name in the same schema, named in the same way."""
        parts = [*self.split_name(str(table.table_name))[:-1], name]
        spelt = (part if re.fullmatch(r'[^."`{]+', part) else self.identifier(part) for part in parts)
        return replace(table, table_name=".".join(spelt))

    def table_as_text(self, table: Table) -> str:
        """Return a table's name for use inside a string, quoting only the parts that need it."""
        parts = self.name_parts(table)
        return ".".join(
            part if self.unquoted_name.fullmatch(part) else self.identifier(part) for part in parts
        )

    def tokens(self, sql: str) -> Iterator[tuple[str, int, int]]:
        """Yield each token but comments with its start and end. Keywords come in upper case."""
        offset = 0
        for span in self.lexer.spans(sql):
            if span.kind is Kind.CODE:
                for match in _TOKEN.finditer(span.text):
                    yield match.group().upper(), offset + match.start(), offset + match.end()
            elif span.kind is not Kind.COMMENT:
                yield span.text, offset, offset + len(span.text)
            offset += len(span.text)

    def words(self, sql: str) -> list[str]:
        """Return the tokens without their positions."""
        return [token for token, _, _ in self.tokens(sql)]

    def split(self, script: str) -> list[str]:
        """Cut a script into statements. Each keeps the comments before it and loses those after it."""
        statements, start, end, depth, verb, previous = [], 0, None, 0, "", ""
        for token, _, after in self.tokens(script):
            verb = token if end is None else verb
            if depth <= 0:
                self.refuse_client_command(verb, previous, token)
            if token == ";" and depth <= 0:
                if end is not None:
                    statements.append(script[start:end].lstrip())
                start, end, depth = after, None, 0
            else:
                depth += self.nesting(previous, token, depth)
                end = after
            previous = token
        if end is not None:
            statements.append(script[start:end].lstrip())
        return statements

    def single(self, sql: str) -> str:
        """Return the only statement of a script."""
        statements = self.split(sql)
        if len(statements) != 1:
            raise AirsqlError(
                f"Expected one query, but the SQL has {len(statements)} statements. "
                "Run scripts with @sql.ddl or SQLExecuteQueryOperator."
            )
        return statements[0]

    def refuse_client_command(self, verb: str, previous: str, token: str) -> None:
        """Refuse a token that only the database's own command-line client can act on."""
        return

    def nesting(self, previous: str, token: str, depth: int) -> int:
        """Tell whether a token opens (1) or closes (-1) something that a semicolon does not end."""
        return (token == "(") - (token == ")")


def _from_numpy(value: Any) -> Any:
    """Return Python's own values. ``tolist`` alone would give a time in nanoseconds as an integer."""
    if value.dtype.kind not in "mM":
        return value.tolist()
    if value.ndim:
        return list(value)
    if not isinstance(plain := value.tolist(), int):
        return plain
    coarse = value.astype(f"{value.dtype.kind}8[us]")
    return str(value) if value.dtype.kind == "M" and coarse != value else coarse.tolist()


def _is_nat(value: Any) -> bool:
    """Tell whether a value is pandas's NaT, which is a datetime that differs from itself."""
    return isinstance(value, dt.datetime) and value != value


def as_text(value: Any) -> str:
    """Return the text that stands for a value inside quotes."""
    text = value.isoformat(" ") if isinstance(value, dt.datetime) else str(value)
    if "\0" in text:
        raise AirsqlError("SQL cannot hold a NUL character.")
    return text


def is_finite(value: float | Decimal) -> bool:
    """Tell whether a number is neither NaN nor infinite."""
    return Decimal(value).is_finite()
