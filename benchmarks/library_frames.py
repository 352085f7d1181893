"""60 Hz frames with 4 ms of work, while a LOW job calls a library that gathers 200 busy coroutines.

Each coroutine does 0.3 ms of work and sleeps for 1 ms. The library's figure is its work as a part of the
time that the frames' own work leaves over.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

import kerosene_async as ka
from benchmarks._harness import Benchmark, Side, Target, figure, run_script
from benchmarks._harness.background import CHUNK, FREE_TURNS, WORKERS, Background
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.pacing import METRICS, in_game, in_tasks

CHUNKS = 3  # in a step
PAUSE = 0.001


class Library(Background):
    """Each coroutine does 0.3 ms of work and sleeps for 1 ms, for ever. It knows nothing of jobs."""

    def in_job(self) -> None:
        self._running = [ka.spawn(self._gather(self._work), priority=ka.Priority.LOW)]

    def in_task(self) -> None:
        self._running = [asyncio.create_task(self._gather(self._work))]

    def edited(self) -> None:
        """One step runs at a time, never into a frame, and the loop gets a few free turns after it."""
        lock = asyncio.Lock()

        async def work(worker: int) -> None:
            while True:
                async with lock:
                    while time.perf_counter() + CHUNKS * CHUNK > self.frame_due:
                        await asyncio.sleep(0)
                    self._step(worker)
                    for _ in range(FREE_TURNS):
                        await asyncio.sleep(0)
                await asyncio.sleep(PAUSE)

        self._running = [asyncio.create_task(self._gather(work))]

    async def _gather(self, work: Callable[[int], Awaitable[None]]) -> None:
        await asyncio.gather(*map(work, range(WORKERS)))

    async def _work(self, worker: int) -> None:
        while True:
            self._step(worker)
            await asyncio.sleep(PAUSE)

    def _step(self, worker: int) -> None:
        for _ in range(CHUNKS):
            self._chunk(worker)


OURS = "kerosene"

BENCHMARK = Benchmark(
    "60 Hz frames beside a library that gathers 200 busy coroutines",
    METRICS,
    [
        Side(OURS, partial(in_game, Library, Library.in_job), "ours"),
        Side(
            "library edited to take a Lock",
            on_uvloop(in_tasks, Library, Library.edited, True),
            note="each step of the library must be changed to take the Lock and check the clock",
        ),
        Side("plain tasks", on_uvloop(in_tasks, Library, Library.in_task, False), "plain"),
    ],
    [Target("frame rate", figure(OURS, "rate"), "at least", 59.95, "fps")],
)

if __name__ == "__main__":
    run_script(__file__)
