"""60 Hz frames with 7 ms of work in `update`, beside three workers in networkx, markdown-it-py and deepcopy.

`update` also releases the GIL 200 times, as blits do. The workers' figure is their work as a share of the
time that `update` leaves. Only the side behind an Event changes the work, to check that often.
"""

import asyncio
import hashlib
import multiprocessing
import os
import statistics
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import uvloop

import kerosene_async as ka
from benchmarks._harness import (
    Benchmark,
    Metric,
    Sample,
    Side,
    Target,
    figure,
    libraries,
    run_script,
    sized,
)
from benchmarks._harness.background import burn
from benchmarks._harness.frames import PERIOD, Beats, plain_frames

SECONDS = sized(1.5, quick=0.1)
UPDATE = 0.007
WORKERS = 3
BLITS = 200
SPRITE = bytes(8192)  # hashlib releases the GIL for this
SWITCH_INTERVAL = 0.0002  # what ka.run sets

Call = Callable[[int], Awaitable[object]]


class Scene:
    """The frames count once each worker has ended a call, so that starting processes is left out."""

    def __init__(self) -> None:
        self.work = libraries.Work()
        self._calls = [0] * WORKERS
        self._work_before = 0.0
        self._beats = Beats()
        self._updates: list[float] = []
        self._values: dict[str, float] = {}

    async def keep_busy(self, worker: int, call: Call) -> None:
        while not self._values:
            await call(worker)
            self._calls[worker] += 1

    def frame(self) -> bool:
        """Do one frame's work, and say whether another is wanted."""
        if all(self._calls):
            self._beats.mark()
        if len(self._beats.times) == 1:
            self._work_before = self.work.seconds
        if self._beats.seconds >= SECONDS:
            self._values = {"rate": self._beats.rate, "update": statistics.mean(self._updates) * 1000}
            spare = self._beats.seconds * (1 - UPDATE / PERIOD)
            self._values["workers"] = (self.work.seconds - self._work_before) / spare * 100
            return False
        started, cpu = time.perf_counter(), time.thread_time()
        for _ in range(BLITS):
            hashlib.md5(SPRITE)
        burn(cpu + UPDATE - time.thread_time())
        if self._beats.times:
            self._updates.append(time.perf_counter() - started)
        return True

    def sample(self) -> Sample:
        return Sample(self._values, "7 ms of work a frame")


def in_game() -> Sample:
    class Busy(ka.Game):
        async def setup(self, ctx: ka.Ctx) -> None:
            self.engine = ctx.engine
            for worker in range(WORKERS):
                ctx.spawn(scene.keep_busy(worker, partial(asyncio.to_thread, scene.work.call)))

        async def update(self, frame: ka.Frame) -> None:
            if not scene.frame():
                self.engine.stop()

    scene = Scene()
    ka.run(Busy())
    return scene.sample()


def in_tasks(way: str) -> Sample:
    def frame() -> bool:
        between_frames.clear()
        try:
            return scene.frame()
        finally:
            between_frames.set()

    async def call(worker: int) -> None:
        if way == PROCESSES:
            await asyncio.get_running_loop().run_in_executor(processes, libraries.call, worker)
            scene.work.pieces[worker] += libraries.PIECES
        else:
            await asyncio.to_thread(
                scene.work.call, worker, after_piece=between_frames.wait if way == EVENT else int
            )

    async def main() -> None:
        async with asyncio.TaskGroup() as group:
            for worker in range(WORKERS):
                group.create_task(scene.keep_busy(worker, call))
            await plain_frames(frame, fine=True)

    scene, between_frames = Scene(), threading.Event()
    sys.setswitchinterval(SWITCH_INTERVAL)
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"), os.nice, (10,)) as processes:
        uvloop.run(main())
    return scene.sample()


OURS, EVENT, PROCESSES = "kerosene", "threads behind an Event", "ProcessPoolExecutor, niced"
side = partial(Side, needs=libraries.NEEDS)

BENCHMARK = Benchmark(
    "A 7 ms update beside three workers in pure-Python libraries",
    [
        Metric("rate", "fps", "higher"),
        Metric("update", "ms"),
        Metric("workers", "% of the spare time", "higher"),
    ],
    [
        side(OURS, in_game, "ours"),
        side(EVENT, partial(in_tasks, EVENT), note="the work must be changed to check the Event"),
        side(PROCESSES, partial(in_tasks, PROCESSES), note="it uses another core, and shares no data"),
        side("plain threads", partial(in_tasks, "threads"), "plain"),
    ],
    [
        Target("frame rate", figure(OURS, "rate"), "at least", 59.9, "fps"),
        Target("length of the update", figure(OURS, "update"), "at most", 7.7, "ms"),
        Target("workers' use of the spare time", figure(OURS, "workers"), "at least", 80, "%"),
    ],
    rounds=2,
)

if __name__ == "__main__":
    run_script(__file__)
