"""Where strings, names and comments end on MySQL and MariaDB, for their backend and for hooks."""

from __future__ import annotations

from airsql.errors import AirsqlError
from airsql.sqltext.lexer import Enclosure, Kind, Lexer, comment, doubling, ends_with


def in_double_quotes(text: str) -> str:
    """These hold a name under ANSI_QUOTES and text otherwise, and only text has backslash escapes."""
    if "\\" in text:
        raise AirsqlError("A value with a backslash cannot stand in double quotes. Use single quotes.")
    return text.replace('"', '""')


def _in_single_quotes(text: str) -> str:
    return text.replace("\\", "\\\\").replace("'", "''")


def _in_executable_comment(text: str) -> str:
    raise AirsqlError("The server runs a /*! comment as SQL, so no value can stand in one.")


STRING = Enclosure(Kind.STRING, "'", ends_with(r"(?:[^'\\]++|\\.|'')*+'"), _in_single_quotes)
LEXER = Lexer(
    [
        comment(r"#|--(?=[\x01-\x20]|\Z)", ends_with(r"[^\n]*+")),
        Enclosure(Kind.IDENTIFIER, r"/\*M?!", ends_with(r".*?\*/"), _in_executable_comment),
        comment(r"/\*", ends_with(r".*?\*/")),
        STRING,
        Enclosure(Kind.STRING, '"', ends_with(r'(?:[^"\\]++|\\.|"")*+"'), in_double_quotes),
        doubling(Kind.IDENTIFIER, "`"),
    ]
)
