"""A reference to a file, or to several, in a bucket, on the web or on the worker's disk."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airsql.errors import AirsqlError
from airsql.model import addresses
from airsql.model.codec import portable
from airsql.model.reference import Reference

if TYPE_CHECKING:
    from airflow.sdk import XComArg

_FORMATS = {
    "csv": "csv",
    "tsv": "tsv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "newline_delimited_json": "jsonl",
    "json": "json",
    "json_columns": "json_columns",
    "parquet": "parquet",
    "pq": "parquet",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
}
_COMPRESSIONS = {"gz": "gz", "gzip": "gz", "bz2": "bz2", "zst": "zst", "zstd": "zst", "zip": "zip"}
_FORMAT_NAMES = "'csv', 'tsv', 'json', 'jsonl', 'parquet' or 'xlsx'"


@portable("file")
@dataclass(frozen=True, repr=False)
class File(Reference):
    """A file, or all the files that a wildcard matches.

    :param path: A ``gs://``, ``s3://``, ``az://`` or ``https://`` URL, or a local path. ``*`` matches within
        a folder and ``**`` across folders. It is a template, and may be another task's output.
    :param conn_id: The store's connection, by default ``google_cloud_default``, ``aws_default`` or
        ``wasb_default``.
    :param format: ``csv``, ``tsv``, ``json``, ``jsonl``, ``json_columns``, ``parquet`` or ``xlsx``, perhaps
        followed by ``.gz``, ``.bz2``, ``.zst`` or ``.zip``. By default it is taken from the name.
    :param delimiter: The CSV separator. By default a comma, semicolon, tab or bar is recognised.
    :param quote: The character around CSV values, or ``""`` if quotes are ordinary text. By default it is
        ``"``, and a file that could be read either way is refused.
    :param escape: The character that makes the quote, separator or line end after it ordinary text.
    :param header: Whether a CSV file or a sheet names its columns.
    :param skip_rows: How many lines come before the header. By default a title is recognised.
    :param header_rows: How many lines the header takes. The first names the columns.
    :param skip_footer: How many lines at the end, other than empty ones, are not rows.
    :param skip_where: Values, by column, whose rows are left out. A ``*`` in one matches any text. ``{}``
        says that rows which look like subtotals or notes are data.
    :param pad_rows: Whether a CSV row may lack its last fields, which are then NULL.
    :param columns: New names for columns, or ``None`` to leave one out. ``"#3"`` is the third column,
        and ``"?name"`` is one that a file may lack.
    :param empty_rows: Whether a row without any value is a row of NULLs (``keep``) or not (``skip``).
    :param date_format: A ``strptime`` format for dates and timestamps.
    :param day_first: Whether ``01/02/2024`` is the first of February.
    :param decimal_mark: ``.`` or ``,``.
    :param units: One or more texts, such as ``$`` or ``kg``, to drop from either end of a number.
    :param encoding: The text encoding, by its Python name.
    :param null_text: One or more texts that stand for NULL in a CSV file or a sheet.
    :param sheet: The name of a workbook's sheet.
    :param json_path: The keys, joined by dots, that lead to the array of rows in a JSON document.
    :param member: The name of a file in a zip archive, or a wildcard.
    :param partition_by: Columns that an export writes as ``name=value`` folders.
    :param partitions: The only folders to read, such as ``day=2024-01-01``, of those that a wildcard matches.
    :param digits: How many digits the last ``*`` stands for, if it is to match nothing else.
    """

    path: str | XComArg
    conn_id: str | None = None
    _: KW_ONLY
    format: str | None = None
    delimiter: str | None = None
    header: bool = True
    skip_rows: int | None = None
    empty_rows: str | None = None
    date_format: str | None = None
    day_first: bool | None = None
    decimal_mark: str | None = None
    encoding: str = "utf-8"
    null_text: str | Sequence[str] | None = field(default=None, hash=False)
    quote: str | None = None
    escape: str | None = None
    header_rows: int | None = None
    skip_footer: int | None = None
    columns: Mapping[str, str | None] | None = field(default=None, hash=False)
    sheet: str | None = None
    json_path: str | None = None
    member: str | None = None
    partition_by: str | Sequence[str] | None = field(default=None, hash=False)
    partitions: str | Sequence[str] | None = field(default=None, hash=False)
    digits: int | None = None
    skip_where: Mapping[str, str | Sequence[str]] | None = field(default=None, hash=False)
    pad_rows: bool = False
    units: str | Sequence[str] | None = field(default=None, hash=False)

    xcom_mark = "airsql_file"
    template_fields = ("path", "conn_id")

    def __post_init__(self) -> None:
        if isinstance(self.path, os.PathLike):
            object.__setattr__(self, "path", os.fspath(self.path))
        if self.path in (None, ""):
            raise AirsqlError("A File needs a path: File('gs://bucket/name.csv') or File('/data/name.csv').")
        if isinstance(self.path, str):
            addresses.check(self.path)
        self._check_characters()
        self._check_names()
        for option, least in (("skip_rows", 0), ("header_rows", 1), ("skip_footer", 0), ("digits", 1)):
            if (count := getattr(self, option)) is not None and (not isinstance(count, int) or count < least):
                raise self._refusal(option, f"a whole number, from {least} up")
        if self.decimal_mark not in (None, ".", ","):
            raise self._refusal("decimal_mark", "'.' or ','")
        if self.empty_rows not in (None, "keep", "skip"):
            raise self._refusal("empty_rows", "'keep' or 'skip'")
        if self.format is not None and not (format_of(self.format) or self.format == "zip"):
            raise self._refusal("format", _FORMAT_NAMES)
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise self._refusal("encoding", "the name of an encoding, such as 'cp1252'") from None

    def _check_characters(self) -> None:
        taken = ["\r", "\n", "\0"]
        quote_mark = '"' if self.quote is None else self.quote or None
        for option, mark in (("quote", quote_mark), ("delimiter", self.delimiter), ("escape", self.escape)):
            if mark is None or (option == "escape" and mark == quote_mark):
                continue
            if not isinstance(mark, str) or len(mark.encode()) != 1 or mark in taken:
                raise self._refusal(option, "one ASCII character that has no other use in the file")
            taken.append(mark)

    def _check_names(self) -> None:
        for option in ("sheet", "json_path", "member"):
            if not isinstance(getattr(self, option), str | None):
                raise self._refusal(option, "a name")
        for option in ("null_text", "partition_by", "partitions", "units"):
            if not isinstance(given := getattr(self, option), str | None):
                if not _are_texts(given):
                    raise self._refusal(option, "text or a list of texts")
                object.__setattr__(self, option, list(given))
        if self.skip_where is not None and not (
            isinstance(self.skip_where, Mapping)
            and all(isinstance(key, str) and _are_texts(given) for key, given in self.skip_where.items())
        ):
            raise self._refusal("skip_where", "a dict such as {'region': ['Subtotal', '* Total']}")
        if self.columns is not None and not (
            isinstance(self.columns, Mapping)
            and all(isinstance(old, str) for old in self.columns)
            and all(new is None or (isinstance(new, str) and new.strip()) for new in self.columns.values())
        ):
            raise self._refusal("columns", "a dict such as {'Old name': 'new_name', '#3': None}")

    def _refusal(self, option: str, wanted: str) -> AirsqlError:
        return AirsqlError(f"The {option} of {self} must be {wanted}, not {getattr(self, option)!r}.")

    def __str__(self) -> str:
        return addresses.public_part(str(self.path))

    def __repr__(self) -> str:
        shown = {each.name: getattr(self, each.name) for each in fields(self)} | {"path": str(self)}
        return f"File({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    @property
    def scheme(self) -> str | None:
        """The URL's scheme, or ``None`` for a local path."""
        return addresses.scheme_of(str(self.path))

    @property
    def is_private(self) -> bool:
        """Whether the path is a web address with a login or a query, which must not be shown or stored."""
        return str(self) != str(self.path)

    def to_xcom(self) -> dict[str, Any]:
        if self.is_private:
            raise AirsqlError(
                f"The URL of {self} has a login or a query, which XCom would store unmasked. Give the File "
                "straight to the task that reads it."
            )
        return super().to_xcom()

    @property
    def stated_kind(self) -> str | None:
        """The format that was given, else the name's, if either tells."""
        return format_of(self.format or "") or format_of(str(self))

    @property
    def kind(self) -> str:
        """The format, such as ``csv``, which the name or the options must tell."""
        if found := self.stated_kind:
            return found
        raise AirsqlError(f"The name of {self} does not tell its format. Pass format={_FORMAT_NAMES}.")

    @property
    def compression(self) -> str | None:
        """``gz``, ``bz2``, ``zst`` or ``zip``, if the format or the name asks for one."""
        return compression_of(self.format or "") or compression_of(str(self))

    @property
    def null_texts(self) -> list[str]:
        """What ``null_text`` gives, as a list."""
        return _as_list(self.null_text)

    @property
    def partition_columns(self) -> list[str]:
        """What ``partition_by`` gives, as a list."""
        return _as_list(self.partition_by)

    @property
    def partition_folders(self) -> list[str]:
        """What ``partitions`` gives, as a list."""
        return _as_list(self.partitions)

    @property
    def unit_texts(self) -> list[str]:
        """What ``units`` gives, as a list."""
        return _as_list(self.units)

    @property
    def skipped_values(self) -> dict[str, list[str]]:
        """What ``skip_where`` gives, with a list for each column."""
        return {column: _as_list(given) for column, given in (self.skip_where or {}).items()}

    @property
    def uri(self) -> str:
        path = str(self)
        scheme, is_url, rest = path.partition("://")
        if is_url and scheme.isidentifier() and scheme != "file":
            return f"{scheme}://{quote(rest, safe='/*=')}"
        return f"file://localhost/{quote(path.removeprefix('file://').lstrip('/'), safe='/*=')}"


def _are_texts(given: object) -> bool:
    return isinstance(given, Sequence) and all(isinstance(item, str) for item in given)


def _as_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def compression_of(name: str) -> str | None:
    """Return the compression that a name ends in."""
    return _COMPRESSIONS.get(name.lower().rpartition(".")[2])


def format_of(name: str) -> str | None:
    """Return the format that a name ends in, before any compression."""
    name = name.rpartition(".")[0] if compression_of(name) else name
    return _FORMATS.get(name.lower().rpartition(".")[2])
