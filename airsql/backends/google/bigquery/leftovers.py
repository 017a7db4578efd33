"""What a script that is not one transaction had done when it failed, as the jobs of its statements tell."""

from __future__ import annotations

from airsql.backends.google.bigquery.api import Api, Resource, failure, statistics
from airsql.backends.google.bigquery.errors import JobFailedError
from airsql.backends.google.errors import ignoring
from airsql.errors import AirsqlError

_ROW_CHANGES = ("INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE_TABLE", "LOAD_DATA")


async def refuse_repeating(api: Api, error: JobFailedError) -> None:
    """Raise if a failed script has changed rows, or if BigQuery does not show whether it has."""
    verb = "may have changed"
    with ignoring(403):
        children = await api.child_jobs(error.job)
        if changed_rows(children):
            verb = "changed"
        elif len(children) >= int(statistics(error.job).get("numChildJobs", 0)):
            return
    raise AirsqlError(
        f"An earlier try {verb} rows before its script failed, so this try ran nothing. Check the tables, "
        f"and then clear the task. If the script is safe to repeat, give the task autocommit=True. {error}"
    ) from error


def changed_rows(children: list[Resource]) -> bool:
    """Tell whether a script's statements, oldest first, committed a change that a second run would add to."""
    in_transaction = is_pending = False
    for child in children:
        query = {} if failure(child) else statistics(child, "query")
        kind = query.get("statementType")
        if kind in ("BEGIN_TRANSACTION", "COMMIT_TRANSACTION", "ROLLBACK_TRANSACTION"):
            in_transaction = kind == "BEGIN_TRANSACTION"
            is_pending &= kind == "COMMIT_TRANSACTION"
        is_pending |= kind in _ROW_CHANGES and query.get("numDmlAffectedRows") != "0"
        # A table that is made from its own rows.
        is_pending |= kind == "CREATE_TABLE_AS_SELECT" and query.get("ddlTargetTable") in query.get(
            "referencedTables", ()
        )
        if is_pending and not in_transaction:
            return True
    return False
