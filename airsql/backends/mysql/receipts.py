"""Receipts, and the named locks that keep two runs of one operation apart."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

from airsql.backends.mysql.engines import Risk
from airsql.backends.mysql.login import unless
from airsql.backends.mysql.session import Session
from airsql.backends.transactional.database import TransactionalDatabase
from airsql.backends.transactional.receipts import Receipts
from airsql.errors import AirsqlError, TransientError
from airsql.model.statements import Outcome

_NO_SUCH_TABLE = 1146
_YEAR = 31_536_000
_STALLED_SECONDS = 5


def digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


async def lock(session: Session, name: str, seconds: int = _YEAR) -> bool:
    """Wait for a lock, and hold it until the session ends. Return ``False`` if the time runs out."""
    ((is_taken,),) = await session.rows(f"SELECT GET_LOCK('{digest(name)}', {seconds})")
    if is_taken is None:
        raise TransientError(f"A wait for another task on {session.connection.conn_id!r} was interrupted.")
    return bool(is_taken)


def unrepeatable(reason: str) -> AirsqlError:
    return AirsqlError(
        "An earlier run of this work did not end, and may have made changes that cannot be rolled back: "
        f"{reason}. So it is not run again. Check what it wrote, then clear the DAG run."
    )


class MySQLReceipts(Receipts):
    session: Session

    definition = (
        "(operation VARCHAR(64) PRIMARY KEY, outcome LONGTEXT, written_at VARCHAR(32), INDEX (written_at)) "
        "ENGINE=InnoDB CHARACTER SET utf8mb4"
    )
    insert = "REPLACE"

    def __init__(self, database: TransactionalDatabase, session: Session) -> None:
        super().__init__(database, session)
        self.operation = digest(self.operation)

    async def claim(self) -> None:
        """Wait until no other session runs this operation. End one whose client has stalled or vanished."""
        session, name = self.session, self.attempt.checkpoint.lock_name(self.attempt.operation)
        is_stalled = (
            f"id = IS_USED_LOCK('{digest(name)}') AND command = 'Sleep' AND time >= {_STALLED_SECONDS}"
        )
        while not await lock(session, name, _STALLED_SECONDS):
            with suppress(AirsqlError):  # It may just have ended.
                for (thread,) in await session.rows(
                    f"SELECT id FROM information_schema.processlist WHERE {is_stalled}"
                ):
                    await session.rows(f"KILL {thread}")
        # Only the first write needs the right to create the table.
        with unless(_NO_SUCH_TABLE):
            return await self.prune()
        await self.create()

    async def commit(
        self, part: int, work: Callable[[], Awaitable[Outcome]], risk: Risk | None, *, is_watched: bool = True
    ) -> Outcome:
        """Commit work with its receipt, and never repeat it if a rollback may have left some of its changes.

        With a risk, a note says so beforehand, and only a rollback that is seen to be whole withdraws it.

        :param is_watched: The server's report of a rollback that was not whole counts even without a risk.
        """
        session, note = self.session, -1 - part
        for reason in (each.content for each in (await self.find([note])).values() if each.content):
            raise unrepeatable(reason)
        if risk:
            await self.record(note, risk.reason)
        await session.run("START TRANSACTION")
        try:
            outcome = await work()
        except AirsqlError:
            with suppress(AirsqlError):
                if risk and await session.roll_back():
                    await self.record(note, None)
                elif not risk and is_watched and not session.is_busy and not await session.roll_back():
                    await self.record(note, "it wrote to a table without transactions")
            raise
        await self.record(part, outcome)
        await session.run("COMMIT")
        return outcome
