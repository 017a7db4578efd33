"""The sessions that one event loop keeps for a connection. A database that hangs holds up only its own."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

import anyio

from airsql.backends.dbapi.session import STOPPING_SECONDS, Session
from airsql.runtime import background


class Pool:
    """Sessions, which are opened as they are needed."""

    def __init__(self) -> None:
        self.idle: list[Session] = []

    async def __aenter__(self) -> Pool:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(session.end() for session in self.idle))


def kept(key: Hashable) -> AbstractAsyncContextManager[Pool]:
    """Keep a pool open for the length of a block."""
    return background.shared(("hook", key), Pool)


@asynccontextmanager
async def borrowed(key: Hashable, turn: AbstractAsyncContextManager[None]) -> AsyncIterator[Session]:
    """Lend a session for a turn. One that cannot be stopped keeps its turn, but not its task waiting."""
    async with AsyncExitStack() as stack:
        pool = await stack.enter_async_context(kept(key))
        await stack.enter_async_context(turn)
        session = pool.idle.pop() if pool.idle else Session()
        place = stack.pop_all()
    try:
        yield session
    finally:
        returned = background.spawn(_take_back(pool, session, place))
        with anyio.CancelScope(shield=True):
            await asyncio.wait([returned], timeout=STOPPING_SECONDS)


async def _take_back(pool: Pool, session: Session, place: AsyncExitStack) -> None:
    async with place:
        try:
            await session.call(session.reset)
        finally:
            # A request to cancel may still be on its way, and would hit the next task's query.
            if session.is_cancelled:
                await session.end()
            else:
                pool.idle.append(session)
