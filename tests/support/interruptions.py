"""Cancelling async work at each turn of its event loop."""

import asyncio
import gc
import itertools
import time


async def errors_logged_on_cancelling(work):
    """Cancel the work one turn later each time until it ends. Return what the loop would have logged."""
    complaints = []
    loop = asyncio.get_running_loop()
    usual = loop.get_exception_handler()
    loop.set_exception_handler(lambda _, context: complaints.append(context))
    for turns in itertools.count():
        task = asyncio.create_task(work())
        for _ in range(turns):
            # The server answers while the loop stands still, so that few turns are idle.
            time.sleep(0.001)  # noqa: ASYNC251
            await asyncio.sleep(0)
        if not task.cancel():
            break
        await asyncio.wait([task])
        assert task.cancelled(), f"The work went on after it was cancelled at turn {turns}."
    await task
    await asyncio.sleep(0.05)
    gc.collect()
    loop.set_exception_handler(usual)
    return complaints
