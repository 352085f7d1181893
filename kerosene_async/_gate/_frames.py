"""Frames, as threads see them: one begins or ends, and a thread waits for it by its own wish."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable

from .. import _platform
from .._core import TIED
from ._referee import referee
from ._watched import LoopThread, under_way
from ._worker import Worker

engine_threads: list[int] = []  # one entry for each open engine
_platform.in_forked_child(engine_threads.clear)


class FrameGate:
    """An engine's frames call `begin` and `end`, on the loop's thread. To call either again does nothing."""

    def __init__(self, loop: LoopThread) -> None:
        self.loop = loop
        self._in_frame = False

    def begin(self) -> None:
        if not self._in_frame and _platform.has_gil():
            self._in_frame = True
            under_way.append(self.loop)
            self.loop.is_still = self.loop.is_stuck = False
            if referee.workers:
                referee.frame_began()

    def end(self) -> None:
        if self._in_frame:
            self._in_frame = False
            if self.loop in under_way:  # not in a forked child
                under_way.remove(self.loop)
            if referee.report_from == -math.inf:
                referee.apply_rules()


def frame_is_computing() -> LoopThread | None:
    """The thread of such a frame, if the calling thread should wait for it."""
    if under_way and not referee.workers_hunger.is_owed and threading.get_ident() not in engine_threads:
        for loop in under_way.copy():
            if loop.level() <= TIED:
                return loop
    return None


def give_way() -> None:
    """Block while a frame computes. For threads that are not paused unasked: tickers, HIGH calls, your own.

    It blocks for about 50 ms at most. It returns at once between frames, while the frame waits, on an
    engine's own thread, in a worker process, and on a Python without a GIL. Any thread; it notices no
    cancellation or stop.
    """
    if under_way and (loop := frame_is_computing()) is not None:
        here = threading.get_ident()
        known = [worker for worker in list(referee.workers) if worker.ident == here]
        with contextlib.nullcontext(known[0]) if known else referee.watching(loop) as worker:
            worker.sleep(is_held=True)


def hold_for_pool(worker: Worker, pool: object, has_high: Callable[[], bool]) -> bool:
    """`give_way` before a call is taken. Return whether a HIGH call ended that, so that it takes no other."""
    if frame_is_computing() is None:
        return False
    worker.held_for = pool
    worker.sleep(is_held=True, unless=has_high)
    was_released, worker.held_for = worker.held_for is None, None
    return was_released or has_high()


def release_one(pool: object) -> None:
    """A HIGH call has come, which one of the workers that are held should take."""
    for worker in list(referee.workers):
        if worker.held_for is pool:
            worker.held_for = None
            worker.wake()
            return
