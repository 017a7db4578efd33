"""Text that is nearly JSON: what Python writes for NaN, and the usual reasons why a file is not JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

from airsql.arrow.arrays import count_byte

_NOT_FINITE = re.compile(rb'(?s)("[^"\\]*(?:\\.[^"\\]*)*"?)|(NaN|-?Infinity)')
_UNFINISHED_WORD = re.compile(rb"[-NaInfity]*\Z")
_LONGEST_WORD = len("-Infinity")
_NEAR = 12
_OUTSIDE = "For lines above or below the JSON, give the File their number as skip_rows or skip_footer."
# The causes that the start of a line shows.
_BY_START = {
    r"```": "It has a Markdown fence. For one around it all, give the File skip_rows=1, skip_footer=1.",
    r"//|/\*|#": "JSON has no comments. For one in the first line, give the File skip_rows=1, and for one in "
    "the last, skip_footer=1.",
    r"<": "It looks like HTML or XML, such as a server's error page.",
    r"\x1e": "It begins with the separator of a JSON sequence. Remove that character.",
    r'"\s*[\[{]': "It is JSON that was encoded twice.",
    r"[\w$. ]+[(=]\s*[\[{]": "It is JavaScript. Remove the code around the JSON.",
    r"[^\s\[{][^\[{]*[,;\t]": f"If the file is CSV, give the File format='csv'. {_OUTSIDE}",
    r"[^\W\d]": _OUTSIDE,
    r"\{.*\}\s*,\s*$": "JSON Lines have no comma after a row. Remove those, or make the rows an array.",
}
# The causes that the words of msgspec or ijson show.
_BY_REASON = {
    r"premature EOF|truncated": "The file may have been cut off.",
    r"invalid escaped character|occurs before a character": "A backslash in a string must be doubled.",
    r"character inside string": "A tab or line break in a string must be written as \\t or \\n.",
    r"trailing (?:garbage|characters)": f"More follows the end of the JSON. {_OUTSIDE}",
    r"got `(?:array|int|float|str|bool|null)`": "Each row must be an object, whose keys name the columns.",
}
# The causes that the text at the error shows.
_BY_TEXT = {
    r"//|/\*|#": _BY_START[r"//|/\*|#"],
    r",\s*[\]}]": "JSON has no comma after the last item. Remove it.",
    r"[{\[,:]\s*'": "JSON has no single quotes. From Python, write the file with json.dumps.",
    r"[{\[,:]\s*[\u201c-\u201e]": "JSON has only straight quotes. Replace the curly ones.",
    r"[\[,:]\s*(?:None|True|False)\b": "JSON has null, true and false. From Python, use json.dumps.",
    r"[{,]\s*[^\W\d]\w*\s*:": "A key must be in double quotes.",
    r"[\[,:]\s*(?:-?0\d|-?\.\d|\+\d|\d+,\d+\s*[,}])": "A number is not in JSON's form. Put it in quotes.",
    r":\s*(?!null|true|false)[^\W\d]": "A value other than a number, true, false or null must be in quotes.",
    r"[^\s,:\[{][\t\n]\w": _BY_REASON["character inside string"],
    r"[\"\d}\]el]\s*[\"{]|\"\w": "A comma is missing, or a quote in a string lacks its backslash.",
}


def quote_not_finite(text: bytes) -> bytes:
    """Put quotes around NaN and Infinity, which Python writes bare, though JSON has no such values."""
    return _NOT_FINITE.sub(lambda found: found[1] or b'"%b"' % found[2], text)


def with_quoted_words(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Apply :func:`quote_not_finite` to a text in pieces, which may end inside a string or a word."""
    held, in_string = b"", 0
    for piece in pieces:
        data = held + piece
        end = _UNFINISHED_WORD.search(data, max(len(data) - _LONGEST_WORD, 0)).start()  # type: ignore[union-attr]
        end -= (end - len(data[:end].rstrip(b"\\"))) % 2
        data, held = data[:end], data[end:]
        if b"NaN" in data or b"Infinity" in data:
            data = quote_not_finite(b'"' * in_string + data)[in_string:]
        escaped = data.replace(b"\\\\", b"").count(b'\\"') if b"\\" in data else 0
        in_string = (in_string + count_byte(data, '"') - escaped) % 2
        if data:
            yield data
    if held:
        yield held


def likely_cause(reason: str, before: str, after: str, line: str = "") -> str:
    """Name the mistake behind a syntax error, if it is a common one.

    :param reason: What the parser said.
    :param before: The text up to where the parser stopped, and ``after`` the text from there on.
    :param line: The whole line, if it was meant to be a row.
    """
    before = re.sub(r"\s{2,}", " ", before)[-_NEAR:]
    # Only a match at the error counts, since any other may be inside a string.
    at_error = (
        cause
        for pattern, cause in _BY_TEXT.items()
        for start in range(len(before) + 1)
        if (found := re.compile(pattern).match(before + after, start)) and found.end() >= len(before)
    )
    causes = chain(
        (cause for pattern, cause in _BY_START.items() if re.match(pattern, line.lstrip(" \t"))),
        (cause for pattern, cause in _BY_REASON.items() if re.search(pattern, reason)),
        at_error,
    )
    return next(causes, "")


def cause_in(data: bytes, error: Exception, line: str = "") -> str:
    """Name the mistake behind an error that msgspec found in ``data``."""
    offset = error_offset(data, error)
    before, after = data[max(offset - 200, 0) : offset], data[offset : offset + 200]
    return likely_cause(str(error), before.decode(errors="ignore"), after.decode(errors="ignore"), line)


def error_offset(data: bytes, error: Exception) -> int:
    """Return where in ``data`` msgspec stopped."""
    return int(found[1]) if (found := re.search(r"byte (\d+)", str(error))) else len(data)
