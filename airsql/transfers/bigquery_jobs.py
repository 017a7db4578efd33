"""Transfers that BigQuery carries out itself, as one load, extract or copy job."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airsql import links
from airsql.errors import AirsqlError
from airsql.model.file import File
from airsql.model.table import Table
from airsql.operators import late
from airsql.operators.base import fields_of
from airsql.operators.bigquery.jobs import BigQueryJobOperator
from airsql.operators.google import gcs_uri, listed
from airsql.operators.transfer import is_fixed

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airsql.backends.google.jobs.transfer import TransferJob
    from airsql.operators.scope import Scope

Resource = dict[str, Any]

_FORMATS = ("CSV", "NEWLINE_DELIMITED_JSON", "AVRO", "PARQUET", "ORC", "GOOGLE_SHEETS", "DATASTORE_BACKUP")
_PARQUET_OPTIONS = ("enableListInference", "enumAsString", "mapTargetType")
_OTHER_FORMAT_OPTIONS = (
    *("allowJaggedRows", "allowQuotedNewlines", "autodetect", "columnNameCharacterMap", "encoding"),
    *("fieldDelimiter", "ignoreUnknownValues", "nullMarker", "preserveAsciiControlCharacters"),
    *("projectionFields", "quote", "skipLeadingRows", "useAvroLogicalTypes"),
)


class _JobTransfer(BigQueryJobOperator):
    def transfer(self, scope: Scope, kind: str, details: Resource, **more: Any) -> TransferJob:
        """Return the job. As in Google's provider, only a copy looks for its tables in ``project_id``."""
        job = self.insert_job(scope, self.endpoint(self.gcp_conn_id), {kind: _given(details)})
        options = {k: v for k, v in job.endpoint.options.items() if k != "project_id" or kind == "copy"}
        return late.TransferJob(job, late.Endpoint(self.gcp_conn_id, options), **more)

    def conclude(self, context: Context, job: TransferJob, result: Resource) -> Any:
        self.report(
            context,
            {name: value for name, value in result.items() if name not in ("table", "max_id", "created")},
        )
        self.link(links.to_resource(*(result["table"][key] for key in ("projectId", "datasetId", "tableId"))))
        return result.get("max_id")


class _TableTransfer(_JobTransfer):
    def __init__(self, *, destination_project_dataset_table: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.destination_project_dataset_table = destination_project_dataset_table
        self._declare_table()

    def conclude(self, context: Context, job: TransferJob, result: Resource) -> Any:
        self._declare_table()
        return super().conclude(context, job, result)

    def _declare_table(self) -> None:
        """A write to a partition, such as ``t$20240131``, emits the asset of its table."""
        if is_fixed(self.gcp_conn_id, name := self.destination_project_dataset_table):
            self.declare(Table(self.gcp_conn_id, re.sub(r"\$\w+", "", name)))


class GCSToBigQueryOperator(_TableTransfer):
    """Have BigQuery load objects into a table, once. By default the table must be empty or missing.

    The arguments are the settings of BigQuery's load job, under the names that Google's provider gives them.

    :param source_objects: Names or patterns in ``bucket``.
    :param schema_object: An object in ``schema_object_bucket``, or else in ``bucket``, that holds the schema.
    :param max_id_key: Return the greatest value of this column after the load, as text.
    :param src_fmt_configs: Further settings for the format, in the REST API's names.
    :param extra_config: Any other settings of the load job or external table. They win over the rest.
    :param external_table: Create a table whose rows stay in the bucket, and load nothing.
    :param labels: Labels for the table and the job.
    :param force_delete: Drop the table before the load.
    """

    template_fields: Sequence[str] = fields_of(
        BigQueryJobOperator,
        own=(
            *("bucket", "source_objects", "destination_project_dataset_table", "schema_fields"),
            *("schema_object", "schema_object_bucket", "src_fmt_configs", "extra_config"),
        ),
    )

    def __init__(
        self,
        *,
        bucket: str,
        source_objects: str | Sequence[str],
        schema_fields: Sequence[Resource] | None = None,
        schema_object: str | None = None,
        schema_object_bucket: str | None = None,
        autodetect: bool | None = True,
        source_format: str = "CSV",
        compression: str = "NONE",
        skip_leading_rows: int | None = None,
        field_delimiter: str = ",",
        quote_character: str | None = None,
        allow_quoted_newlines: bool = False,
        allow_jagged_rows: bool = False,
        encoding: str = "UTF-8",
        max_bad_records: int = 0,
        ignore_unknown_values: bool = False,
        src_fmt_configs: Mapping[str, Any] | None = None,
        extra_config: Mapping[str, Any] | None = None,
        create_disposition: str = "CREATE_IF_NEEDED",
        write_disposition: str = "WRITE_EMPTY",
        schema_update_options: Sequence[str] = (),
        time_partitioning: Mapping[str, Any] | None = None,
        range_partitioning: Mapping[str, Any] | None = None,
        cluster_fields: Sequence[str] | None = None,
        encryption_configuration: Mapping[str, Any] | None = None,
        description: str | None = None,
        external_table: bool = False,
        force_delete: bool = False,
        max_id_key: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if source_format.upper() not in _FORMATS:
            raise AirsqlError(f"source_format must be one of {', '.join(_FORMATS)}, not {source_format!r}.")
        if time_partitioning and range_partitioning:
            raise AirsqlError(
                f"Task {self.task_id!r} takes time_partitioning or range_partitioning, not both."
            )
        self.bucket = bucket
        self.source_objects = source_objects
        self.schema_fields = schema_fields
        self.schema_object = schema_object
        self.schema_object_bucket = schema_object_bucket
        self.autodetect = autodetect
        self.source_format = source_format.upper()
        self.compression = compression
        self.skip_leading_rows = skip_leading_rows
        self.field_delimiter = field_delimiter
        self.quote_character = quote_character
        self.allow_quoted_newlines = allow_quoted_newlines
        self.allow_jagged_rows = allow_jagged_rows
        self.encoding = encoding
        self.max_bad_records = max_bad_records
        self.ignore_unknown_values = ignore_unknown_values
        self.src_fmt_configs = src_fmt_configs
        self.extra_config = extra_config
        self.create_disposition = create_disposition
        self.write_disposition = write_disposition
        self.schema_update_options = schema_update_options
        self.time_partitioning = time_partitioning
        self.range_partitioning = range_partitioning
        self.cluster_fields = cluster_fields
        self.encryption_configuration = encryption_configuration
        self.description = description
        self.external_table = external_table
        self.force_delete = force_delete
        self.max_id_key = max_id_key

    def plan(self, scope: Scope) -> TransferJob:
        table, schema_uri = late.table_reference(self.destination_project_dataset_table), None
        if self.force_delete and "$" in table["tableId"]:
            raise AirsqlError("force_delete drops a whole table. For one partition, use WRITE_TRUNCATE.")
        if not (self.schema_fields or self.schema_object) and self.autodetect is False:
            raise AirsqlError("With autodetect=False, give schema_fields or schema_object.")
        if self.schema_object and not self.schema_fields and self.source_format != "DATASTORE_BACKUP":
            schema_uri = gcs_uri(self.schema_object_bucket or self.bucket, self.schema_object)
        return self.transfer(
            scope,
            "load",
            self._source() | self._destination(table) | dict(self.extra_config or {}),
            schema_uri=schema_uri,
            external_table=self._external(table) if self.external_table else None,
            drop_first=self.force_delete,
            max_column=self.max_id_key,
        )

    def _source(self) -> Resource:
        if not (objects := listed(self.source_objects)):
            raise AirsqlError(f"The source_objects of task {self.task_id!r} are empty.")
        options = dict(self.src_fmt_configs or {})
        if unknown := options.keys() - {*_PARQUET_OPTIONS, *_OTHER_FORMAT_OPTIONS}:
            raise AirsqlError(f"src_fmt_configs has no setting {min(unknown)!r}. Put it in extra_config.")
        parquet = {name: options.pop(name) for name in _PARQUET_OPTIONS if name in options}
        csv = {
            "skipLeadingRows": self.skip_leading_rows,
            "fieldDelimiter": self.field_delimiter,
            "quote": self.quote_character,
            "allowQuotedNewlines": self.allow_quoted_newlines,
            "allowJaggedRows": self.allow_jagged_rows,
            "encoding": self.encoding,
        }
        return {
            "sourceUris": [gcs_uri(self.bucket, name) for name in objects],
            "sourceFormat": self.source_format,
            "schema": {"fields": self.schema_fields} if self.schema_fields else None,
            "autodetect": self.autodetect,
            "ignoreUnknownValues": self.ignore_unknown_values,
            "maxBadRecords": self.max_bad_records or None,
            "parquetOptions": parquet or None,
            **(csv if self.source_format == "CSV" else {}),
            **options,
        }

    def _destination(self, table: Resource) -> Resource:
        by_day = {"type": "DAY"} if "$" in table["tableId"] and not self.range_partitioning else {}
        return {
            "destinationTable": table,
            "createDisposition": self.create_disposition,
            "writeDisposition": self.write_disposition,
            "schemaUpdateOptions": listed(self.schema_update_options) or None,
            "timePartitioning": {**by_day, **(self.time_partitioning or {})} or None,
            "rangePartitioning": self.range_partitioning or None,
            "clustering": {"fields": listed(self.cluster_fields)} if self.cluster_fields else None,
            "destinationEncryptionConfiguration": self.encryption_configuration,
            "destinationTableProperties": self._properties() or None,
        }

    def _properties(self) -> Resource:
        return _given({"labels": self.labels, "description": self.description})

    def _external(self, table: Resource) -> Resource:
        source = _given(self._source() | {"compression": self.compression.upper()})
        if self.source_format == "GOOGLE_SHEETS" and self.skip_leading_rows is not None:
            source["googleSheetsOptions"] = {"skipLeadingRows": self.skip_leading_rows}
        resource = {
            "tableReference": table,
            "schema": source.pop("schema", None),
            "externalDataConfiguration": late.external_configuration(source) | dict(self.extra_config or {}),
            "encryptionConfiguration": self.encryption_configuration,
        }
        return _given(resource | self._properties())


class BigQueryToGCSOperator(_JobTransfer):
    """Have BigQuery export a table to Cloud Storage, and return ``destination_cloud_storage_uris``.

    :param destination_cloud_storage_uris: The objects. A table of over 1 GB needs a ``*`` in the name.
    :param export_format: ``CSV``, ``NEWLINE_DELIMITED_JSON``, ``AVRO`` or ``PARQUET``.
    :param remove_old_shards: Under a ``*``, delete the further shards that an earlier, larger export left.
    """

    template_fields: Sequence[str] = fields_of(
        BigQueryJobOperator,
        own=("source_project_dataset_table", "destination_cloud_storage_uris", "export_format"),
    )

    def __init__(
        self,
        *,
        source_project_dataset_table: str,
        destination_cloud_storage_uris: str | Sequence[str],
        compression: str = "NONE",
        export_format: str = "CSV",
        field_delimiter: str = ",",
        print_header: bool = True,
        remove_old_shards: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source_project_dataset_table = source_project_dataset_table
        self.destination_cloud_storage_uris = destination_cloud_storage_uris
        self.compression = compression
        self.export_format = export_format
        self.field_delimiter = field_delimiter
        self.print_header = print_header
        self.remove_old_shards = remove_old_shards
        self._declare_files(destination_cloud_storage_uris)

    def plan(self, scope: Scope) -> TransferJob:
        extract: Resource = {
            "sourceTable": late.table_reference(self.source_project_dataset_table),
            "destinationUris": listed(self.destination_cloud_storage_uris),
            "destinationFormat": self.export_format.upper(),
            "compression": self.compression.upper(),
        }
        csv = {"fieldDelimiter": self.field_delimiter, "printHeader": self.print_header}
        extract |= csv if self.export_format.upper() == "CSV" else {}
        return self.transfer(scope, "extract", extract, remove_old_shards=self.remove_old_shards)

    def conclude(self, context: Context, job: TransferJob, result: Resource) -> Any:
        super().conclude(context, job, result)
        self._declare_files(uris := job.job.configuration["extract"]["destinationUris"])
        return uris

    def _declare_files(self, uris: Any) -> None:
        for uri in filter(is_fixed, uris if isinstance(uris, list | tuple) else [uris]):
            self.declare(File(uri))


class BigQueryToBigQueryOperator(_TableTransfer):
    """Have BigQuery copy one or more tables into another, once. By default that must be empty or missing."""

    template_fields: Sequence[str] = fields_of(
        BigQueryJobOperator, own=("source_project_dataset_tables", "destination_project_dataset_table")
    )

    def __init__(
        self,
        *,
        source_project_dataset_tables: str | Sequence[str],
        write_disposition: str = "WRITE_EMPTY",
        create_disposition: str = "CREATE_IF_NEEDED",
        encryption_configuration: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source_project_dataset_tables = source_project_dataset_tables
        self.write_disposition = write_disposition
        self.create_disposition = create_disposition
        self.encryption_configuration = encryption_configuration

    def plan(self, scope: Scope) -> TransferJob:
        copy = {
            "sourceTables": [
                late.table_reference(name) for name in listed(self.source_project_dataset_tables)
            ],
            "destinationTable": late.table_reference(self.destination_project_dataset_table),
            "createDisposition": self.create_disposition,
            "writeDisposition": self.write_disposition,
            "destinationEncryptionConfiguration": self.encryption_configuration,
        }
        return self.transfer(scope, "copy", copy)


def _given(settings: Resource) -> Resource:
    return {name: value for name, value in settings.items() if value is not None}
