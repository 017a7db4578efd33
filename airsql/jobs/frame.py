"""Reading rows into a DataFrame."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import anyio.to_thread

from airsql import lazy
from airsql.backends.registry import open_database
from airsql.errors import AirsqlError, ResultTooLargeError
from airsql.jobs.rows import QueryRows, Rows
from airsql.model.codec import portable
from airsql.model.lineage import Lineage
from airsql.model.source import Source, refuse_repeats
from airsql.runtime.attempt import Attempt
from airsql.runtime.job import Job
from airsql.runtime.retry import retry_transient


@portable("read_frame")
@dataclass(frozen=True)
class ReadFrame(Job):
    """Return rows as a DataFrame, which is always built on the worker and from Arrow.

    :param limit: How many bytes the rows may take as Arrow, if there is a limit.
    :param dry_run: Return the columns and no rows.
    :param frame_type: For ``polars`` and ``arrow``, the result is an Arrow table of the types that suit it.
    """

    rows: Rows
    limit: int | None = None
    dry_run: bool = False
    frame_type: str = "pandas"

    async def run(self, attempt: Attempt) -> Any:
        if isinstance(self.rows, QueryRows):
            database = await open_database(self.rows.endpoint, attempt)
            source = await database.fetch(self.rows.query, most=self.limit, dry_run=self.dry_run)
        else:
            source = await self.rows.source(attempt, dry_run=self.dry_run)
        attempt.stay_on_worker("frame")
        if self.frame_type == "pandas":
            builder = await self._read(source, "airsql.arrow.pandas_frames:fill_builder")
            return await anyio.to_thread.run_sync(builder.finish)
        table = await self._read(source, "airsql.arrow.ipc:gather")
        if self.frame_type == "arrow":
            refuse_repeats(table.column_names)
            return table
        return await anyio.to_thread.run_sync(await lazy.load("airsql.arrow.polars_frames:for_polars"), table)

    def shown_sql(self) -> str | None:
        return self.rows.shown_sql()

    def lineage(self, result: object) -> Lineage:
        return Lineage() if self.dry_run else self.rows.lineage()

    async def _read(self, source: Source, gatherer: str) -> Any:
        gather, limited = await lazy.load(gatherer), await lazy.load("airsql.arrow.ipc:limited")

        async def read() -> Any:
            async with source.open() as batches:
                return await gather(limited(batches, self.limit or math.inf))

        try:
            return await retry_transient(read)
        except ResultTooLargeError as error:
            raise AirsqlError(
                f"The DataFrame passes [airsql] max_xcom_bytes ({self.limit:,}), so it is too large for "
                "Airflow's database. Select less, keep the rows in a table with @sql.query, or store XComs "
                "in a bucket: set [core] xcom_backend to airflow.providers.common.io.xcom.backend."
                "XComObjectStorageBackend, and [common.io] xcom_objectstorage_path and _threshold."
            ) from error
