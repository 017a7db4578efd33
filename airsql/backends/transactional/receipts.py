"""The table in which committed work leaves a row, so that a retry finds it and does not write again."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from airsql import settings
from airsql.backends.transactional.session import SqlSession
from airsql.model import codec
from airsql.model.statements import Outcome

if TYPE_CHECKING:
    from airsql.backends.transactional.database import TransactionalDatabase

_PRUNED_AT_ONCE = 500


class Receipt(NamedTuple):
    """The record of one part of an operation: its outcome, or a backend's note on work that has not ended."""

    content: Any
    written_at: dt.datetime


class Receipts:
    """The receipts of the step that a database's attempt is running."""

    definition: ClassVar[str] = "(operation TEXT, outcome TEXT, written_at TIMESTAMPTZ)"
    insert: ClassVar[str] = "INSERT"

    def __init__(self, database: TransactionalDatabase, session: SqlSession) -> None:
        self.session, self.attempt = session, database.attempt
        self.operation = database.attempt.operation
        self._dialect, self._extra = database.dialect, database.connection.extra
        self._table = f"{database.work_prefix}receipts_v1"

    async def create(self) -> None:
        """Make the table if it is missing."""
        await self.session.rows(f"CREATE TABLE IF NOT EXISTS {self._table} {self.definition}")

    async def find(self, parts: Iterable[int]) -> dict[int, Receipt]:
        """Return the receipts that exist for those parts."""
        names, dialect = {self._name(part): part for part in parts}, self._dialect
        found = await self.session.rows(
            f"SELECT operation, outcome, {dialect.cast('written_at', dialect.text_type)} FROM {self._table} "
            f"WHERE operation IN {dialect.literal([*names] or [''])}"
        )
        return {
            names[name]: Receipt(codec.loads(content), dt.datetime.fromisoformat(written_at))
            for name, content, written_at in found
        }

    def standing_in(self, receipt: Receipt) -> Outcome:
        """Return a receipt's outcome, and have the task say that its work was not done again."""
        self.attempt.checkpoint.note_earlier_commit(receipt.written_at)
        outcome: Outcome = receipt.content
        return outcome

    async def record(self, part: int, content: object) -> None:
        """Add a receipt, in the transaction of its work."""
        values = self._dialect.literal((self._name(part), codec.dumps(content), _days_ago(0)))
        await self.session.rows(f"{self.insert} INTO {self._table} VALUES {values}")

    async def prune(self) -> None:
        """Delete old receipts by key, since a search could wait for the uncommitted ones of other tasks."""
        is_old = f"written_at < '{_days_ago(settings.RECEIPT_DAYS.get(self._extra))}'"
        listed = f"SELECT operation FROM {self._table} WHERE {is_old} LIMIT {_PRUNED_AT_ONCE}"
        if names := [name for (name,) in await self.session.rows(listed)]:
            await self.session.rows(
                f"DELETE FROM {self._table} WHERE operation IN {self._dialect.literal(names)} AND {is_old}"
            )

    def _name(self, part: int) -> str:
        return f"{self.operation}_{part}"


def _days_ago(days: float) -> str:
    return (dt.datetime.now(dt.UTC) - dt.timedelta(days)).isoformat(" ")
