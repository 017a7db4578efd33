"""What Tables and Files have in common: they pass between tasks as plain data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from airflow.sdk import Asset, XComArg

from airsql.compat.assets import asset_of
from airsql.compat.rendering import ResolveMixin
from airsql.errors import AirsqlError

_XCOM_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Reference(ResolveMixin):
    """A name for data that lives elsewhere."""

    template_fields: ClassVar[tuple[str, ...]]
    """The fields that are templates, and may be other tasks' outputs."""

    xcom_mark: ClassVar[str]

    @property
    def is_fixed(self) -> bool:
        """Whether the name is known before the task runs."""
        values = (getattr(self, name) for name in self.template_fields)
        return all(value is None or (isinstance(value, str) and "{" not in value) for value in values)

    @property
    def uri(self) -> str:
        """The name of its asset."""
        raise NotImplementedError

    @property
    def asset(self) -> Asset:
        """The asset that its writers emit, for use in ``schedule=``.

        It follows the name as written, so ``orders`` and ``public.orders`` are two assets.
        """
        if not self.is_fixed:
            raise AirsqlError(
                f"The name of {self} is known only when a task runs, so a DAG scheduled on it would never "
                "start. Use the final name, or give the writer an Asset of your own in outlets."
            )
        return asset_of(self.uri)

    def iter_references(self) -> Iterator[Any]:
        """Tell Airflow which tasks must run first."""
        return XComArg.iter_xcom_references([getattr(self, name) for name in self.template_fields])

    def resolve(self, context: Any) -> Self:
        """Keep Airflow from rendering the name, which may use variables that only airsql's task knows."""
        return self

    def to_xcom(self) -> dict[str, Any]:
        """Return the reference as plain data, which XCom takes with no configuration."""
        fields = [field for field in dataclasses.fields(self) if getattr(self, field.name) != field.default]
        return {self.xcom_mark: _XCOM_VERSION, **{field.name: getattr(self, field.name) for field in fields}}

    @classmethod
    def from_xcom(cls, value: Mapping[str, Any]) -> Self:
        """Rebuild what a task returned. Tasks of airsql do this for their own arguments."""
        fields = dict(value)
        if (version := fields.pop(cls.xcom_mark, None)) != _XCOM_VERSION:
            raise AirsqlError(
                f"Expected a {cls.__name__} in format version {_XCOM_VERSION}, but found {version!r}."
            )
        return cls(**fields)

    @classmethod
    def is_xcom(cls, value: object) -> bool:
        """Tell whether a value is what :meth:`to_xcom` makes."""
        return isinstance(value, dict) and cls.xcom_mark in value
