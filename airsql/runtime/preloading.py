"""Importing airsql once in a process that Airflow forks tasks from, so that no task has to.

Imports are two thirds of what a short task costs. Airflow's plugin registers this module as a listener. Only
modules that start no thread and open nothing may be preloaded, since neither survives a fork.
"""

from __future__ import annotations

import logging
from typing import Any

from airsql import lazy
from airsql.compat.listeners import hookimpl, is_a_service

_MODULES = (
    "anyio.from_thread",
    "anyio._backends._asyncio",
    "jinja2.ext",
    "airsql.decorators",
    "airsql.operators.key_storing",
    "airsql.operators.scope",
    "airsql.sensors",
    "airsql.triggers.job",
    "airsql.jobs.base",
    "airsql.jobs.execute",
    "airsql.jobs.handover",
    "airsql.jobs.wait",
    "airsql.jobs.write",
)

_log = logging.getLogger(__name__)


@hookimpl
def on_starting(component: object) -> None:
    """Preload as a scheduler, DAG processor or triggerer starts. LocalExecutor's workers inherit that."""
    if is_a_service(component):
        preload()


def preload() -> None:
    """Import what most tasks need. A fault is left for the task that meets it to report."""
    from airsql.runtime import entry_points

    try:
        for module in _MODULES:
            lazy.resolve(module)
        lazy.resolve("airsql.write.modes:all_modes")()
        lazy.resolve("airsql.operators.decorated:make_task_classes")()
        for entry in entry_points.named("database."):
            for module in (backend := entry.load()).preloaded:
                lazy.resolve(module)
            if backend.preloaded:
                _rehearse(backend.dialect)
    except Exception as error:
        _log.warning("airsql was not preloaded, so each task imports it: %r", error)


def _rehearse(dialect: Any) -> None:
    """Render and split a statement, which compiles the patterns of Jinja's lexer and the dialect's."""
    from jinja2.sandbox import SandboxedEnvironment

    render = lazy.resolve("airsql.sqltext.templating:render")
    dialect.split(render("SELECT {{ n }}", {"n": 1}, SandboxedEnvironment()).fill(dialect, str, None))
