"""Operators on datasets."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airsql.errors import AirsqlError
from airsql.links import BigQueryDatasetLink
from airsql.operators.bigquery.base import MetadataOperator, Resource, as_resource, if_exists_rule, most_rows

if TYPE_CHECKING:
    from airflow.sdk import BaseOperatorLink

    from airsql.backends.google.bigquery.catalog import Catalog


class _DatasetOperator(MetadataOperator):
    template_fields: Sequence[str] = ("dataset_id", *MetadataOperator.template_fields)
    template_fields_renderers: ClassVar = {"dataset_reference": "json", "dataset_resource": "json"}
    operator_extra_links: Collection[BaseOperatorLink] = (BigQueryDatasetLink(),)

    def __init__(self, *, dataset_id: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dataset_id = dataset_id


class BigQueryCreateEmptyDatasetOperator(_DatasetOperator):
    """Create a dataset.

    :param dataset_reference: The dataset's REST resource. What it says wins over the other arguments.
    :param if_exists: ``log`` or ``ignore`` to carry on, ``skip`` to skip the task, or ``fail``.
    """

    template_fields: Sequence[str] = (*_DatasetOperator.template_fields, "dataset_reference")

    def __init__(
        self,
        *,
        dataset_id: str | None = None,
        dataset_reference: Mapping[str, Any] | None = None,
        if_exists: str = "log",
        exists_ok: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dataset_id=dataset_id, **kwargs)
        self.dataset_reference = dataset_reference
        self.if_exists = if_exists_rule(if_exists, exists_ok)

    async def work(self, catalog: Catalog) -> None:
        resource = as_resource("dataset_reference", self.dataset_reference)
        name = await self.target(catalog, resource.get("datasetReference"), self.dataset_id)
        if catalog.location:
            resource.setdefault("location", catalog.location)
        await self.create(catalog, name, resource, self.if_exists)


class BigQueryGetDatasetOperator(_DatasetOperator):
    """Return a dataset's REST resource."""

    only_reads = True

    async def work(self, catalog: Catalog) -> Resource:
        return await catalog.get(await self.target(catalog, None, self.dataset_id))


class BigQueryGetDatasetTablesOperator(_DatasetOperator):
    """Return the ``projectId``, ``datasetId`` and ``tableId`` of each table and view in a dataset.

    :param max_results: The most to return. By default, all.
    """

    only_reads = True
    template_fields: Sequence[str] = (*_DatasetOperator.template_fields, "max_results")

    def __init__(self, *, max_results: int | str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_results = max_results

    async def work(self, catalog: Catalog) -> list[Resource]:
        name = await self.target(catalog, None, self.dataset_id)
        return await catalog.tables(name, most_rows(self.max_results))


class BigQueryUpdateDatasetOperator(_DatasetOperator):
    """Change some of a dataset's fields, and return its resource.

    :param dataset_resource: The fields to change, in the REST API's form.
    :param fields: Which of them to send. One that the resource lacks is cleared.
    :param revoke_access: Access entries to remove. One without a role stands for all of its holder's.
    :param replace_access: Whether the resource's ``access`` replaces the dataset's entries, as in Google's
        provider, or is added to them. By default it is added, but a list that could be meant either way
        fails the task.
    """

    template_fields: Sequence[str] = (*_DatasetOperator.template_fields, "dataset_resource", "revoke_access")

    def __init__(
        self,
        *,
        dataset_resource: Mapping[str, Any],
        dataset_id: str | None = None,
        fields: Sequence[str] | None = None,
        revoke_access: Sequence[Resource] = (),
        replace_access: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dataset_id=dataset_id, **kwargs)
        self.dataset_resource = dataset_resource
        self.fields = fields
        self.revoke_access = revoke_access
        if not isinstance(replace_access, bool | None):
            raise AirsqlError(f"replace_access must be True or False, not {replace_access!r}.")
        self.replace_access = replace_access

    async def work(self, catalog: Catalog) -> Resource:
        resource = as_resource("dataset_resource", self.dataset_resource)
        name = await self.target(catalog, resource.get("datasetReference"), self.dataset_id)
        return await catalog.update(name, resource, self.fields, self.revoke_access, self.replace_access)


class BigQueryDeleteDatasetOperator(_DatasetOperator):
    """Delete a dataset, if there is one.

    :param delete_contents: Delete its tables too. Otherwise a dataset that has any fails the task.
    """

    operator_extra_links = ()

    def __init__(self, *, delete_contents: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delete_contents = delete_contents

    async def work(self, catalog: Catalog) -> None:
        name = await self.target(catalog, None, self.dataset_id)
        found = await catalog.delete(name, {"deleteContents": self.delete_contents})
        self.log.info("Deleted the %s." if found else "There is no %s.", name)
