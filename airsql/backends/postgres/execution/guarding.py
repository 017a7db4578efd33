"""The mark of a write that has committed, but whose table a second session must still guard.

It is a further receipt, which commits with the write. The guard removes it, so a run that finds it knows that
the guard was cut off, and does not report the write as a success.
"""

from __future__ import annotations

from dataclasses import dataclass

from airsql.backends.postgres.client.driver import Session
from airsql.backends.postgres.client.naming import lock_id
from airsql.backends.postgres.execution.receipts import Receipts
from airsql.errors import AirsqlError

ADVICE = (
    "a backup or a REPEATABLE READ transaction that began during the commit may see it as empty. Run any "
    "such again, and mark the task as a success. Clearing it once it has failed would write the rows again."
)


@dataclass(frozen=True)
class Mark:
    """One operation's mark.

    :param lock_name: The name of the operation's lock, which a clear keeps until the task has finished.
    """

    receipts: Receipts
    lock_name: str

    @property
    def name(self) -> str:
        return f"{self.lock_name}_unguarded"

    @property
    def holding(self) -> str:
        """SQL that the guard runs before the write commits, so that other runs wait for its end."""
        return f"SELECT pg_catalog.pg_advisory_xact_lock({lock_id(self.name)})"

    @property
    def removal(self) -> str:
        """SQL that the guard commits once no snapshot can see the table as empty."""
        return self.receipts.removal(self.name)

    async def refuse_if_left(self, pg: Session) -> None:
        """Fail if the operation's guard has ended without removing the mark."""
        if not await self.receipts.find(self.name):
            return
        await pg.execute(self.holding)
        if left := await self.receipts.find(self.name):
            raise AirsqlError(
                f"The table was written at {left.written_at:%Y-%m-%d %H:%M:%S} UTC, with new column types, "
                f"but the task was cut off before it could guard other readers. So {ADVICE}"
            )
