"""The bytes that a waiting job holds, by tracemalloc: the job, its coroutine, its context and its wait."""

import asyncio
import gc
import sys
import tracemalloc
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Sample, Side, Target, ratio, run_script, sized
from benchmarks._harness.hosts import in_scheduler, on_trio, on_uvloop

JOBS = sized(10_000, quick=500)


async def park(gate: Any) -> None:
    TALLY.count += 1
    await gate.wait()


async def park_on_future(future: Awaitable[None]) -> None:
    TALLY.count += 1
    await future


async def weigh(spawn: Callable[[], object], sleep: Callable[[float], Awaitable[None]]) -> Sample:
    TALLY.count = 0
    handles: list[object] = [None] * JOBS
    tracemalloc.start()
    for index in range(JOBS):
        handles[index] = spawn()
    while TALLY.count < JOBS:
        await sleep(0.001)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return Sample({"memory": held / JOBS}, f"{TALLY.count:,} jobs parked")


async def on_counter() -> Sample:
    gate = ka.Counter()
    gate.add()
    sample = await weigh(lambda: ka.spawn(park(gate)), asyncio.sleep)
    gate.done()
    return sample


async def on_event(spawn: Callable[..., object]) -> Sample:
    gate = asyncio.Event()
    sample = await weigh(lambda: spawn(park(gate)), asyncio.sleep)
    gate.set()
    return sample


async def on_future() -> Sample:
    future = asyncio.get_running_loop().create_future()
    sample = await weigh(lambda: asyncio.create_task(park_on_future(future)), asyncio.sleep)
    future.set_result(None)
    return sample


async def with_trio() -> Sample:
    import trio

    gate = trio.Event()
    async with trio.open_nursery() as nursery:
        sample = await weigh(lambda: nursery.start_soon(park, gate), trio.sleep)
        gate.set()
    return sample


async def with_asyncgui() -> Sample:
    import asyncgui

    gate = asyncgui.Event()
    sample = await weigh(lambda: asyncgui.start(park(gate)), asyncio.sleep)
    gate.fire()
    return sample


OURS, TASK = "kerosene job on a Counter", "task on an Event"

BENCHMARK = Benchmark(
    "Memory per parked job",
    [Metric("memory", "bytes per job")],
    [
        Side(
            OURS, in_scheduler(on_counter), "ours", note="most of its lead is that this wait needs no future"
        ),
        Side("kerosene job on an Event", in_scheduler(on_event, ka.spawn), "ours"),
        Side(TASK, on_uvloop(on_event, asyncio.create_task)),
        Side("task on a shared future", on_uvloop(on_future), note="cancelling one task cancels them all"),
        Side("trio task on an Event", on_trio(with_trio), needs=["trio"]),
        Side("asyncgui task on an Event", on_uvloop(with_asyncgui), needs=["asyncgui"]),
    ],
    [
        Target(
            "a job on a Counter against a task on an Event",
            ratio(OURS, TASK, "memory"),
            "at most",
            0.6,
            build="compiled",
        )
    ],
)

if __name__ == "__main__":
    run_script(__file__)
