"""A task without airsql, whose trigger notes when Airflow has answered its look-up of a connection."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.sdk import BaseHook, BaseOperator, Context
from airflow.triggers.base import BaseTrigger, TaskSuccessEvent, TriggerEvent


class LookUpTrigger(BaseTrigger):
    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.LookUpTrigger", {}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await BaseHook.aget_connection("direct")
        yield TaskSuccessEvent(xcoms={"answered": time.time()})


class LookUpOperator(BaseOperator):
    def execute(self, context: Context) -> None:
        self.defer(trigger=LookUpTrigger(), method_name="execute")
