"""60 Hz frames with 7 ms of work in `update`, beside three workers that run pure Python flat out.

Each worker's call is 50 ms of work, in chunks of 0.1 ms. The sides that yield do so after each chunk.
"""

import asyncio
import contextlib
import multiprocessing
import os
import statistics
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import uvloop

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, ratio, run_script, sized
from benchmarks._harness.background import CHUNK, burn
from benchmarks._harness.frames import HZ, Beats, plain_frames

SECONDS = sized(2.0, quick=0.1)
UPDATE = 0.007
WORKERS = 3
CHUNKS = 500
SWITCH_INTERVAL = 0.0002  # what ka.run sets

Run = Callable[[Callable[[], None]], Awaitable[None]]

between_frames = threading.Event()  # the hand-written gate


def work() -> None:
    for _ in range(CHUNKS):
        burn(CHUNK)


def work_giving_way() -> None:
    for _ in range(CHUNKS):
        burn(CHUNK)
        ka.give_way()


def work_between_frames() -> None:
    for _ in range(CHUNKS):
        burn(CHUNK)
        if not between_frames.is_set():
            between_frames.wait()


class Scene:
    """The frames count once each worker has ended a call, so that starting processes is left out."""

    def __init__(self, workers: int) -> None:
        self._calls = [0] * workers
        self._calls_before = 0
        self._beats = Beats()
        self._updates: list[float] = []
        self._values: dict[str, float] = {}

    async def keep_busy(self, worker: int, run: Run, call: Callable[[], None]) -> None:
        while not self._values:
            await run(call)
            self._calls[worker] += 1

    def frame(self) -> bool:
        """Do one frame's work, and say whether another is wanted."""
        if all(self._calls):
            self._beats.mark()
        if len(self._beats.times) == 1:
            self._calls_before = sum(self._calls)
        if self._beats.seconds >= SECONDS:
            self._values = {"rate": self._beats.rate, "update": statistics.mean(self._updates) * 1000}
            if self._calls:
                done = (sum(self._calls) - self._calls_before) * CHUNKS * CHUNK
                self._values["workers"] = done / self._beats.seconds * 100
            return False
        started = time.perf_counter()
        burn(UPDATE)
        if self._beats.times:
            self._updates.append(time.perf_counter() - started)
        return True

    def sample(self) -> Sample:
        return Sample(self._values, "7 ms of work a frame")


def in_game(call: Callable[[], None] | None, processes: bool = False) -> Sample:
    class Busy(ka.Game):
        async def setup(self, ctx: ka.Ctx) -> None:
            if call is not None:
                pool = ctx.pool("busy", WORKERS, processes=processes)
                for worker in range(WORKERS):
                    ctx.spawn(scene.keep_busy(worker, pool.run, call))

        async def update(self, frame: ka.Frame) -> None:
            if not scene.frame():
                engine.stop()

    scene = Scene(0 if call is None else WORKERS)
    engine = ka.Engine(game=Busy(), fps=HZ, workers=WORKERS)
    ka.run(engine)
    return scene.sample()


def in_tasks(make_executor: Callable[[], Executor], call: Callable[[], None]) -> Sample:
    def frame() -> bool:
        between_frames.clear()
        try:
            return scene.frame()
        finally:
            between_frames.set()

    async def main() -> None:
        run = partial(asyncio.get_running_loop().run_in_executor, executor)
        async with asyncio.TaskGroup() as group:
            for worker in range(WORKERS):
                group.create_task(scene.keep_busy(worker, run, call))
            await plain_frames(frame, fine=True)

    scene = Scene(WORKERS)
    with make_executor() as executor, contextlib.ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL)
        uvloop.run(main())
    return scene.sample()


def niced_processes() -> Executor:
    return ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"), os.nice, (10,))


GIVING_WAY, PROCESSES = "kerosene, give_way()", "kerosene, processes=True"
IDLE = "kerosene, no workers"

BENCHMARK = Benchmark(
    "A 7 ms update beside three workers in pure Python",
    [Metric("rate", "fps", "higher"), Metric("update", "ms"), Metric("workers", "% of a core", "higher")],
    [
        Side(GIVING_WAY, partial(in_game, work_giving_way), "ours"),
        Side(PROCESSES, partial(in_game, work, processes=True), "ours"),
        Side("kerosene, no give_way()", partial(in_game, work), "reference"),
        Side(IDLE, partial(in_game, None), "reference"),
        Side(
            "threads behind an Event",
            partial(in_tasks, partial(ThreadPoolExecutor, WORKERS), work_between_frames),
            note="a frame that waits for a worker must set the Event first",
        ),
        Side("ProcessPoolExecutor, niced", partial(in_tasks, niced_processes, work)),
    ],
    [
        target
        for side, how in ((GIVING_WAY, "give_way()"), (PROCESSES, "processes"))
        for target in (
            Target(f"frame rate with {how}", figure(side, "rate"), "at least", 59, "fps"),
            Target(f"update with {how}, against no workers", ratio(side, IDLE, "update"), "at most", 1.4),
        )
    ],
    rounds=5,
)

if __name__ == "__main__":
    run_script(__file__)
