"""The background load of the latency benchmarks, and the ways to run it."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

import kerosene_async as ka

from .timing import sized

WORKERS = sized(200, quick=10)
CHUNK = 0.0001  # seconds of work between two chances to yield
SLICE = 0.0005  # of the hand-written sides; the same as a Scheduler's default
FREE_TURNS = 5  # of the loop, between two slices of the tasks behind a Lock


def burn(seconds: float) -> None:
    """Use this much of the thread's own CPU time, so that a wait for the GIL is never counted as work."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Background:
    """200 pieces of work that never end, each done in chunks of 0.1 ms."""

    def __init__(self) -> None:
        self.chunks = 0
        self.frame_due = math.inf  # a frame loop sets it, for the tasks behind a Lock
        self._started: set[int] = set()
        self._running: list[Any] = []

    @property
    def seconds(self) -> float:
        """The work done so far."""
        return self.chunks * CHUNK

    @property
    def all_started(self) -> bool:
        return not self._running or len(self._started) == WORKERS

    def as_jobs(self) -> None:
        async def work(worker: int) -> None:
            while True:
                self._chunk(worker)
                await ka.maybe_yield()

        self._running = [ka.spawn(work(n), priority=ka.Priority.LOW) for n in range(WORKERS)]

    def as_tasks(self) -> None:
        """Each yields after every chunk, so one turn of the loop runs a chunk of all 200."""

        async def work(worker: int) -> None:
            while True:
                self._chunk(worker)
                await asyncio.sleep(0)

        self._running = [asyncio.create_task(work(n)) for n in range(WORKERS)]

    def as_tasks_behind_lock(self) -> None:
        """Real tasks that take turns: the holder of one Lock works until its slice ends or a frame is due.

        It then keeps the Lock for a few turns of the loop. A request needs several turns to be answered,
        and would otherwise wait for a whole slice in each.
        """
        lock = asyncio.Lock()

        async def work(worker: int) -> None:
            while True:
                async with lock:
                    due = min(time.perf_counter() + SLICE, self.frame_due)
                    while time.perf_counter() < due:
                        self._chunk(worker)
                    for _ in range(FREE_TURNS):
                        await asyncio.sleep(0)

        self._running = [asyncio.create_task(work(n)) for n in range(WORKERS)]

    def as_nothing(self) -> None:
        """No load, for reference."""

    def stop(self) -> None:
        """Cancel the load, having checked that all of it ran, and to the end."""
        if not self.all_started or any(each.done() for each in self._running):
            raise AssertionError(f"part of the background load did not run: {len(self._started)} began")
        for each in self._running:
            each.cancel()

    def _chunk(self, worker: int) -> None:
        burn(CHUNK)
        self.chunks += 1
        self._started.add(worker)


Load = Callable[[Background], None]
"""One of the `as_` methods."""

BEHIND_LOCK = "tasks behind a Lock"
BEHIND_LOCK_NOTE = "all the background work must share the Lock and check the clock, and has one priority"
