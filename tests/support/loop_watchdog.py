"""Notices airsql code that holds up the main thread's event loop, where the tests run triggers.

A thread samples the main thread's stack. Time counts against a callback of the loop while the innermost frame
of this repository is airsql's, so a test may block in its own code. Time that the thread spent waiting for a
free core does not count, so a busy machine fails no test. Nor does a collection of the whole suite's garbage.
"""

import asyncio
import gc
import os
import sys
import threading
import time
import traceback
from pathlib import Path

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 0.5
_PRODUCT = (f"{ROOT}/airsql/", f"{ROOT}/triggers/")
_HARNESS = (f"{ROOT}/tests/", f"{ROOT}/airsql/devtools/servers/")


def _stack_of(thread):
    """Return a thread's frames and their lines, innermost first.

    In Python 3.11 a collection can begin as a frame's object is made. If the other thread then runs and
    leaves that frame, the interpreter crashes.
    """
    gc.disable()
    try:
        frame = sys._current_frames().get(thread.ident)
        return list(traceback.walk_stack(frame)) if frame else []
    finally:
        gc.enable()


def _callback_running_airsql(stack):
    """Return the frame in which the loop called a callback, if airsql's code is what that is running."""
    is_ours = False
    for outer, _ in stack:
        if outer.f_code is asyncio.Handle._run.__code__:
            return outer if is_ours else None
        if not is_ours and outer.f_code.co_filename.startswith(_HARNESS):
            return None
        is_ours = is_ours or outer.f_code.co_filename.startswith(_PRODUCT)
    return None


class LoopWatchdog(threading.Thread):
    def __init__(self):
        super().__init__(name="loop-watchdog", daemon=True)
        self._watched = threading.main_thread()
        statistics = Path(f"/proc/self/task/{self._watched.native_id}/schedstat")
        # It stays open, or a test that counts descriptors could catch it being read.
        self._statistics = os.open(statistics, os.O_RDONLY) if statistics.exists() else None
        self._stalls = {}
        self._full_collections = 0
        gc.callbacks.append(self._count_collection)

    def _count_collection(self, phase, info):
        self._full_collections += info["generation"] == 2

    def take_stalls(self):
        """Return the stack of each stall since the last call."""
        stalls, self._stalls = self._stalls, {}
        return list(stalls.values())

    def run(self):
        callback, since, collections = None, 0.0, 0
        while True:
            time.sleep(0.05)
            running = _callback_running_airsql(stack := _stack_of(self._watched))
            if running is not callback or collections != self._full_collections:
                callback, since, collections = running, self._clock(), self._full_collections
            elif running and self._clock() - since > LIMIT_SECONDS:
                summary = traceback.StackSummary.extract(reversed(stack[:25]))
                self._stalls.setdefault(running, "".join(summary.format()))
            del stack

    def _clock(self):
        """Seconds in which the watched thread ran or slept, without those in which it waited for a core."""
        queued = int(os.pread(self._statistics, 100, 0).split()[1]) if self._statistics else 0
        return time.monotonic() - queued / 1e9
