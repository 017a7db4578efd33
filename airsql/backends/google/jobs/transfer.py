"""A load, extract or copy job whose configuration a transfer's arguments describe."""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from airsql import lazy, settings
from airsql.backends.google.bigquery import DIALECT, lineage
from airsql.backends.google.jobs.insert_job import InsertJob
from airsql.backends.registry import open_database
from airsql.errors import AirsqlError
from airsql.files.export import shards
from airsql.files.stores.locations import locate
from airsql.model.codec import portable
from airsql.model.file import File
from airsql.model.lineage import Lineage
from airsql.model.statements import Script
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import Endpoint
from airsql.runtime.job import Job

if TYPE_CHECKING:
    from airsql.backends.google.bigquery.catalog import Catalog
    from airsql.backends.google.bigquery.database import BigQuery

Resource = dict[str, Any]


@portable("transfer_job")
@dataclass(frozen=True)
class TransferJob(Job):
    """Complete a job's configuration on the worker, and run the job once. Return its facts and its table.

    :param home: Whose project a table without one is in.
    :param schema_uri: An object that holds the schema.
    :param external_table: A table to create in place of running the job, unless it exists.
    :param drop_first: Drop the destination first. That is a job too, so that a retry does not repeat it.
    :param max_column: A column of the destination, whose greatest value is returned as ``max_id``.
    :param remove_old_shards: After an extract, delete the further shards of an earlier, larger one.
    """

    job: InsertJob
    home: Endpoint
    schema_uri: str | None = None
    external_table: Resource | None = None
    drop_first: bool = False
    max_column: str | None = None
    remove_old_shards: bool = False

    async def run(self, attempt: Attempt) -> Resource:
        configuration = await attempt.moving("prepare", partial(self._prepare, attempt))
        (details,) = configuration.values()
        table = details.get("destinationTable") or details["sourceTable"]
        result = {"table": table}
        if self.external_table is None:
            if self.drop_first:
                drop = replace(
                    self.job,
                    configuration={"query": {"query": f"DROP TABLE IF EXISTS {_quoted(table)}"}},
                    name=self.job.name and f"{self.job.name}_drop",
                )
                await drop.run(attempt, "drop")
            result |= await replace(self.job, configuration=configuration).run(attempt)
        if self.remove_old_shards and any("*" in uri for uri in details["destinationUris"]):
            counts = dict(zip(details["destinationUris"], result["file_counts"], strict=True))
            removing = partial(self._remove_old_shards, counts, result["created"], attempt)
            await attempt.waiting("old_shards", removing)
        if self.max_column:
            result["max_id"] = await attempt.waiting("max", partial(self._greatest, table, attempt))
        return result

    def overwrites(self) -> bool:
        return self.drop_first or self.job.overwrites()

    def lineage(self, result: object) -> Lineage:
        if self.external_table:
            return lineage.table_lineage(self.home, self.external_table, "CREATE")
        return lineage.job_lineage(self.home, self.job.configuration)

    async def _prepare(self, attempt: Attempt) -> Resource:
        configuration = copy.deepcopy(self.job.configuration)
        (details,) = configuration.values()
        open_catalog = await lazy.load("airsql.backends.google.bigquery.catalog:open_catalog")
        catalog: Catalog
        async with open_catalog(self.home, attempt) as catalog:
            ends = [details[key] for key in ("sourceTable", "destinationTable") if key in details]
            for table in (*details.get("sourceTables", ()), *ends):
                name = await catalog.name(table.get("projectId"), table["datasetId"], table["tableId"])
                table["projectId"] = name.project
            schema = {}
            if self.schema_uri:
                fields = await catalog.stored_schema(
                    self.schema_uri, str(self.home.conn_id), self.home.options
                )
                details |= (schema := {"schema": {"fields": fields}})
            if self.external_table and not await catalog.create(name, self.external_table | schema):
                attempt.log.info("The %s exists already, and was left as it is.", name)
        return configuration

    async def _remove_old_shards(self, counts: dict[str, int], job_created: float, attempt: Attempt) -> None:
        """Delete shards past the job's own. A retry finds its job done, and maybe a later run's shards."""
        for uri in (uri for uri in counts if "*" in uri):
            async with locate(File(uri, self.home.conn_id), attempt, self.home.options) as (store, pattern):
                # BigQuery collapses doubled slashes.
                pattern = re.sub("/+", "/", pattern).lstrip("/")
                try:
                    created = {entry.name: entry.created for entry in await store.find(pattern)}
                    further = shards(store, pattern, created)[counts[uri] :]
                    for name in (name for name in reversed(further) if created[name] < job_created):
                        await store.delete(name)
                        attempt.log.info("Removed %s, which an earlier export left.", store.address(name))
                except AirsqlError as error:
                    raise AirsqlError(
                        f"The table was exported to {uri}, but older shards may remain: {error} "
                        "To leave such shards, set remove_old_shards=False."
                    ) from error

    async def _greatest(self, table: Resource, attempt: Attempt) -> str:
        bigquery = cast("BigQuery", await open_database(self.job.endpoint, attempt))
        column = ".".join(map(DIALECT.identifier, DIALECT.split_name(str(self.max_column))))
        script = Script([f"SELECT MAX({column}) FROM {_quoted(table)}"], fetch=[0], read_only=True)
        limit = settings.MAX_EVENT_BYTES.get(bigquery.connection.extra)
        return str((await bigquery.execute(script, limit=limit)).results[0].rows[0][0] or 0)


def _quoted(table: Resource) -> str:
    """Spell a table for SQL, which has no partition decorators."""
    parts = table["projectId"], table["datasetId"], table["tableId"].partition("$")[0]
    return ".".join(map(DIALECT.identifier, parts))
