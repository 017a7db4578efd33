"""Loading rows from outside the database with COPY, in the write's transaction."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from airsql import lazy
from airsql.backends.postgres import composites, copy
from airsql.backends.postgres.client import errors
from airsql.backends.postgres.client.describing import query_columns
from airsql.backends.postgres.copy.catalog import reselect
from airsql.backends.postgres.results.reading import PostgresSource
from airsql.backends.postgres.write import creating, foreign_keys
from airsql.backends.postgres.write.locks import has_rows, reads_of
from airsql.backends.postgres.write.writer import PostgresWriter
from airsql.errors import AirsqlError
from airsql.model.source import Source
from airsql.model.statements import Column, Outcome
from airsql.runtime.progress import Progress
from airsql.write.plan import Field, Plan


@dataclass(frozen=True)
class _OpenSource:
    """An open source.

    :param copy_into: Copies the rows into a table. It takes the table, and the source's name for each column.
    """

    columns: list[Column]
    copy_into: Callable[[str, Mapping[str, str]], Awaitable[int]]


async def load(writer: PostgresWriter, source: Source) -> Outcome:
    """Copy the rows straight into the table where the mode allows, and otherwise into a staging table."""
    existing = await writer.find()
    async with _opened(writer, source, existing or []) as opened:
        plan = await writer.plan(opened.columns, existing, is_loading=True)
        if writer.write.dry_run:
            return await writer.apply(
                plan, f"SELECT * FROM {writer.blank(opened.columns)} AS airsql_rows LIMIT 0"
            )
        names = {name: column.name for name, column in plan.sources.items()}
        if await _can_skip_staging(writer, plan):
            await writer.find_sequences(plan)
            if not plan.exists:
                await creating.create_table(writer, plan)
            elif writer.mode.removes_rows:
                await writer.clear(plan)
            count = await opened.copy_into(writer.target, names)
            if not plan.exists:
                await writer.mode.complete(writer, plan)
            return Outcome(facts=await writer.finish(plan, {"row_count": count}))
        # The source is closed before the table is altered, since it may be reading that very table.
        plan, staged = await _stage(writer, plan, opened, names)
    return await writer.apply(plan, f"SELECT * FROM {staged}")


async def _can_skip_staging(writer: PostgresWriter, plan: Plan) -> bool:
    if not writer.mode.fills_directly(plan) or plan.reshapes or writer.where or writer.composites:
        return False
    if writer.write.table.partition_by or (writer.write.expects_no_rows and plan.exists):
        return False
    # COPY would pass over a table's rules, and refuses views and row security.
    if writer.relation.has_rules or writer.relation.has_row_security:
        return False
    return not (plan.exists and writer.mode.removes_rows and await foreign_keys.references(writer))


async def _stage(
    writer: PostgresWriter, plan: Plan, opened: _OpenSource, names: dict[str, str]
) -> tuple[Plan, str]:
    """Copy into the table's own types, so that COPY refuses what they cannot hold."""
    columns = {
        c.name: Column(c.name, composites.staged_type(c.type, writer.composites)) for c in plan.written
    }
    staged, latest_by = columns | {column.name: column for column in plan.carried}, None
    names = names | {column.name: column.name for column in plan.carried}
    if source_column := plan.latest_by:
        latest_by = next(
            (columns[name] for name, own in names.items() if own == source_column.name), source_column
        )
        names, staged[latest_by.name] = {**names, latest_by.name: source_column.name}, latest_by
    kind, table = await writer.staging_table()
    blank = writer.blank(list(staged.values()))
    await writer.execute(f"CREATE {kind} TABLE {table} AS {blank} WITH NO DATA")
    try:
        await opened.copy_into(table, names)
    except AirsqlError as error:
        if table not in str(error):
            raise
        raise AirsqlError(str(error).replace(table, writer.target)) from None
    writer.is_staged = True
    return replace(plan, sources=columns, latest_by=latest_by), table


@asynccontextmanager
async def _opened(
    writer: PostgresWriter, source: Source, existing: Sequence[Field]
) -> AsyncIterator[_OpenSource]:
    progress = Progress(writer.attempt.log, f"Loading {writer.write.table}")
    if isinstance(source, PostgresSource) and not source.overrides:
        async with _piped(writer, source, existing, progress) as opened:
            yield opened
    else:
        await lazy.load("airsql.backends.postgres.write.arrow_loading")
        from airsql.backends.postgres.write import arrow_loading

        async with arrow_loading.opened(writer, source, existing, progress) as (columns, copy_into):
            yield _OpenSource(columns, copy_into)


@asynccontextmanager
async def _piped(
    writer: PostgresWriter, source: PostgresSource, existing: Sequence[Field], progress: Progress
) -> AsyncIterator[_OpenSource]:
    conn_id = source.database.connection.conn_id

    def count(rows: int, size: int) -> None:
        progress(rows - progress.rows, size - progress.bytes)

    async def copy_into(table: str, names: Mapping[str, str]) -> int:
        order, sql = [column.name for column in columns], source.sql
        if list(names) != order:
            chosen = (f"c{order.index(own)} AS {writer.quote(name)}" for name, own in names.items())
            sql = reselect(sql, len(order), chosen)
        with errors.translating(f"{conn_id} to {writer.write.table.conn_id}"):
            rows = await copy.pipe(pg, sql, writer.pg, table, list(names), progress=count)
        progress.finish()
        return rows

    async with source.session() as pg:
        with errors.translating(conn_id, source.sql):
            exact, portable = await query_columns(pg, source.sql), await copy.describe(pg, source.sql)
        if writer.lock.is_shared and await has_rows(writer.pg, reads_of(writer.relation, by=pg)):
            await writer.lock.make_exclusive()
        # An enum or an extension's type travels as text, but a table that has it keeps it.
        known = {(column.name, column.type) for column in existing}
        columns = [
            Column(name, own.type if (name, own.type) in known else type_)
            for own, (name, type_) in zip(exact, portable, strict=True)
        ]
        yield _OpenSource(columns, copy_into)
