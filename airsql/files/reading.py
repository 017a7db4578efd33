"""Files as a source of rows."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from airsql.errors import AirsqlError, TransientError
from airsql.files.columns import BlockParser, ColumnNames, TextBlock, Types, require_same
from airsql.files.folders import FolderColumns
from airsql.files.formats.csv_reader import csv_blocks
from airsql.files.formats.json_reader import JsonReader
from airsql.files.formats.parquet_reader import parquet_batches
from airsql.files.inputs import Decoded, EntryBatches, InputFiles
from airsql.files.selection import find_files, require_files
from airsql.files.stores.base import Entry
from airsql.files.stores.locations import locate
from airsql.files.threads import SerialThread, serial_thread
from airsql.files.values.inference import TypeInference
from airsql.model.file import File
from airsql.model.source import Batches
from airsql.runtime.attempt import Attempt

_PREFETCHED_BATCHES = 2
_JSON_KINDS = ("json", "jsonl", "json_columns")

_Items = Generator[pa.Schema | pa.RecordBatch, None, None]
_Blocks = Iterator[tuple[Entry, TextBlock]]


@asynccontextmanager
async def read_files(
    file: File,
    attempt: Attempt,
    *,
    types: Types | None = None,
    options: Mapping[str, Any] | None = None,
    on_late_key: Callable[[], None] | None = None,
) -> AsyncIterator[Batches]:
    """Stream the rows of every matching file, in name order. A thread decodes a little ahead of the reader.

    The schema has the files' columns only. Text files are read twice if some type must be inferred.

    :param types: The target's columns. Names that match one are spelt like it, and text takes its type.
    :param options: The task's ``impersonation_chain`` and the like.
    :param on_late_key: Lets the first block of JSON Lines name the columns. If a later row brings another,
        this is called and :class:`TransientError` is raised. Without it, a first pass finds every key.
    :raises AirsqlError: If nothing matches, or a value cannot be read exactly.
    """
    async with locate(file, attempt, options) as (store, pattern):
        entries = await find_files(file, store, pattern)
        require_files(entries, file, store, pattern)
        inputs = InputFiles(file, store, entries, attempt.log)
        decoded = _decode(inputs, pattern, types or {}, on_late_key)
        async with serial_thread(decoded.close) as thread:
            try:
                yield Batches(await thread.run(next, decoded), _prefetched(decoded, thread))
            finally:
                inputs.stop()


async def _prefetched(decoded: _Items, thread: SerialThread) -> AsyncIterator[pa.RecordBatch]:
    coming = deque(thread.run(next, decoded, None) for _ in range(_PREFETCHED_BATCHES))
    while (batch := await coming.popleft()) is not None:
        coming.append(thread.run(next, decoded, None))
        yield batch


def _decode(inputs: InputFiles, pattern: str, types: Types, on_late_key: Callable[[], None] | None) -> _Items:
    """Yield the schema, then the rows."""
    with closing(inputs):
        inputs.find_contents()
        if inputs.file.skip_where and inputs.file.kind in (*_JSON_KINDS, "parquet"):
            raise AirsqlError(f"skip_where is for CSV and Excel, unlike {inputs.file}. Use a query's WHERE.")
        folders = FolderColumns(inputs, pattern)
        names = ColumnNames(types, inputs.file.columns, folders.keys)
        if inputs.file.kind == "parquet":
            schema, batches = parquet_batches(inputs, names, types)
        else:
            schema, batches = _text_batches(inputs, names, types, on_late_key)
        with closing(batches):
            whole = folders.extend(schema, names, types)
            yield whole
            has_rows = False
            for entry, batch in batches if inputs.file.partitions != [] else ():
                inputs.check_running()
                has_rows = True
                yield pa.RecordBatch.from_arrays(
                    [*batch.columns, *folders.values(entry, batch.num_rows)], schema=whole
                )
        if has_rows and names.unused_renames:
            # A misspelt name could let in a column that was to be left out. No write has committed yet.
            key = min(names.unused_renames)
            raise AirsqlError(
                f"The File's columns has {key!r}, but {inputs.file} has no such column. It would load "
                f"{whole.names[:50]}. Correct the name or, if that column may be absent, write {'?' + key!r}."
            )


def _blocks(
    inputs: InputFiles, names: ColumnNames, types: Types, skip: frozenset[str] = frozenset()
) -> _Blocks:
    """Yield the rows of every file, as text.

    :param skip: Columns of which only the names are wanted.
    """
    kind, expected = inputs.file.kind, None
    if kind in _JSON_KINDS:
        read = JsonReader(inputs, names, skip).blocks
    elif kind == "xlsx":
        from airsql.files.formats.xlsx_reader import xlsx_blocks  # openpyxl is slow to import.

        read = partial(xlsx_blocks, inputs, names, types)
    else:
        read = partial(csv_blocks, inputs, names)
    for entry in inputs.entries:
        for block in read(entry):
            if block.rows and not block.columns and names.renames and kind not in _JSON_KINDS:
                raise AirsqlError(f"The File's columns leaves out every column of {inputs.file}.")
            if kind not in _JSON_KINDS:
                expected = expected or list(block.columns)
                require_same(block.columns, expected, inputs.address(entry))
            yield entry, block


def _text_batches(
    inputs: InputFiles, names: ColumnNames, types: Types, on_late_key: Callable[[], None] | None
) -> Decoded:
    parser, blocks = BlockParser(inputs.file), _blocks(inputs, names, types)
    infer = partial(_infer_schema, inputs=inputs, types=types, parser=parser)
    if inputs.file.kind in _JSON_KINDS and not on_late_key:
        schema = infer(_blocks(inputs, names, types, frozenset(types)))
    else:
        heading = list(islice(blocks, 1))
        if all(block.columns and block.columns.keys() <= types.keys() for _, block in heading):
            schema, blocks = infer(iter(heading)), chain(heading, blocks)
        else:
            schema, blocks = infer(chain(heading, blocks)), _blocks(inputs, names, types)

    def batches() -> EntryBatches:
        for entry, block in blocks:
            if on_late_key and (late := block.columns.keys() - schema.names):
                on_late_key()
                raise TransientError(
                    f"The key {min(late)!r} first comes after {block.place(0)}, so the load starts again "
                    "with a look at every line."
                )
            if block.rows:
                yield from ((entry, batch) for batch in parser.batches(block, schema))

    return schema, batches()


def _infer_schema(blocks: _Blocks, inputs: InputFiles, types: Types, parser: BlockParser) -> pa.Schema:
    inferences: dict[str, TypeInference] = {}
    for _, block in blocks:
        for name, text in block.columns.items():
            inputs.check_running()
            column = parser.column(name, block)
            inference = inferences[name] = inferences.get(name) or TypeInference(column)
            if name not in types:
                add_values = inference.add_cells if block.is_cells else inference.add_json
                (add_values if block.is_json else inference.add_text)(text)
    if not inferences and not types:
        raise AirsqlError(f"{inputs.file} is empty, and so names no columns. Create the table first.")
    new = [name for name in inferences if name not in types]
    for name in new:
        inferences[name].conclude()
        if surprise := inferences[name].surprise(name):
            inputs.log.warning("Column %r %s", name, surprise)
    parser.resolve_formats(new)
    inferred = {name: inferences[name].type() for name in new}
    if inferred:
        listing = ", ".join(f"{name!r} {kind}" for name, kind in inferred.items())
        inputs.log.info("Types inferred from %s: %s.", inputs.file, listing)
    all_types = {**types, **inferred}
    return pa.schema((name, all_types[name]) for name in inferences or types)
