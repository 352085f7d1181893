"""Which of three running calls gets the time, and what being watched costs the calls that need no GIL.

The share is that of a MEDIUM call beside two LOW ones, all in deepcopy. The other calls run two at a time,
beside 60 Hz frames of 7 ms: 300 sleeps of 1 ms, zlib on 40 pieces of 256 kB, and SHA-256 on 1,500 of them.
"""

import asyncio
import hashlib
import random
import sys
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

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
    ratio,
    run_script,
    sized,
)
from benchmarks._harness.background import burn
from benchmarks._harness.frames import plain_frames

PIECE = bytes(random.Random(0).choices(range(32), k=1 << 18))
CALLS = {
    "waits": (partial(time.sleep, 0.001), sized(300, quick=3)),
    "zlib": (partial(zlib.compress, PIECE), sized(40, quick=1)),
    "hashes": (partial(hashlib.sha256, PIECE), sized(1500, quick=3)),
}


def repeat(fn: Callable[[], object], times: int) -> None:
    for _ in range(times):
        fn()


async def measure(to_thread: Callable[..., Awaitable[object]], start_frames: Callable[[], object]) -> Sample:
    def copy_until(worker: int, until: float) -> None:
        while time.perf_counter() < until:
            work.call(2, worker)

    work, until = libraries.Work(), time.perf_counter() + sized(1.5, quick=0.2)
    levels = ka.Priority.MEDIUM, ka.Priority.LOW, ka.Priority.LOW
    calls = asyncio.gather(*(to_thread(copy_until, n, until, priority=each) for n, each in enumerate(levels)))
    await asyncio.sleep(until - time.perf_counter())
    values = {"share": work.pieces[0] / max(1, sum(work.pieces)) * 100}
    await calls
    start_frames()
    for name, call in CALLS.items():
        began = time.perf_counter()
        await asyncio.gather(*(to_thread(repeat, *call, priority=ka.Priority.LOW) for _ in range(2)))
        values[name] = (time.perf_counter() - began) * 1000
    return Sample(values, "every call ended")


def in_engine() -> Sample:
    async def frames() -> None:
        while True:
            await ka.next_frame()
            burn(0.007)

    class Busy(ka.Module):
        async def start(self, ctx: ka.Ctx) -> None:
            self.job = ctx.spawn(
                measure(ka.to_thread, lambda: ctx.spawn(frames(), priority=ka.Priority.HIGH))
            )
            self.job.add_done_callback(lambda _: ctx.engine.stop())

    libraries.Work()  # times the pieces, which would hold the loop
    ka.run(ka.Engine([module := Busy()]))
    return module.job.result()


def in_tasks() -> Sample:
    def start_frames() -> None:
        tasks.append(asyncio.create_task(plain_frames(lambda: burn(0.007) or True)))

    tasks: list[asyncio.Task[None]] = []
    sys.setswitchinterval(0.0002)  # what ka.run sets
    return uvloop.run(measure(lambda *call, priority: asyncio.to_thread(*call), start_frames))


OURS, PLAIN = "ka.to_thread", "plain to_thread"

BENCHMARK = Benchmark(
    "Priorities among running calls, and calls that need no GIL",
    [Metric("share", "%", "higher"), *(Metric(name, "ms") for name in CALLS)],
    [Side(OURS, in_engine, "ours", libraries.NEEDS), Side(PLAIN, in_tasks, needs=libraries.NEEDS)],
    [
        Target("a MEDIUM call's share beside two LOW ones", figure(OURS, "share"), "at least", 85, "%"),
        *(
            Target(f"time of {name} against plain threads", ratio(OURS, PLAIN, name), "at most", 1.2)
            for name in CALLS
        ),
    ],
    rounds=3,
)

if __name__ == "__main__":
    run_script(__file__)
