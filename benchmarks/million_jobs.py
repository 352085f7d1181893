"""Whether a job costs more when there are ten times as many. It needs about 1 GiB of memory.

The jobs are spawned, moved to another priority while queued, run until they park, and cancelled. A job that
is moved at random waits in a heap, and the cost of taking it out again is part of its first run.
"""

import asyncio
import contextlib
import mmap
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Sample, Side, Target, ratio, run_script, sized
from benchmarks._harness.hosts import on_uvloop

ROOM = sized(2**30, quick=2**20)  # bytes: more than the larger side needs


def touch_free_memory() -> None:
    """Touch as much memory as either side will need, and give it back to the system.

    A virtual machine may return free pages to its host, and the next touch of one then costs several times
    as much. The smaller side fits in the pages that are still there, and the larger one would pay for the
    rest. Both still take an ordinary page fault for each page that they use.
    """
    with mmap.mmap(-1, ROOM, flags=mmap.MAP_PRIVATE) as memory:
        memory[:: mmap.PAGESIZE] = bytes(ROOM // mmap.PAGESIZE)


async def park(gate: ka.Counter) -> None:
    TALLY.count += 1
    await gate.wait()


async def life_cycle(count: int) -> Sample:
    costs: dict[str, float] = {}

    @contextlib.contextmanager
    def phase(name: str, jobs: int) -> Iterator[None]:
        started = time.perf_counter()
        yield
        costs[name] = (time.perf_counter() - started) / jobs * 1e9

    touch_free_memory()
    TALLY.count = 0
    gate, live = ka.Counter(), ka.Counter()
    gate.add()
    low, medium, high = ka.Priority.LOW, ka.Priority.MEDIUM, ka.Priority.HIGH
    async with ka.Scheduler() as scheduler:
        with phase("spawn", count):
            jobs = [scheduler.spawn(park(gate), priority=low, counter=live) for _ in range(count)]
        with phase("reprioritise", count):
            for job in jobs:
                job.priority = medium
        scattered = random.Random(0).sample(jobs, count // 2)
        with phase("reprioritise at random", len(scattered)):
            for job in scattered:
                job.priority = high
        with phase("first run", count):
            while TALLY.count < count:
                await asyncio.sleep(0.001)
        with phase("cancel", count):
            for job in jobs:
                job.cancel()
            await live.wait()
    if (cancelled := sum(job.cancelled() for job in jobs)) != count:
        raise AssertionError(f"{cancelled:,} of {count:,} jobs were cancelled")
    return Sample(costs, "every job was moved, parked and cancelled, and half were moved again at random")


FEW, MANY = "100,000 jobs", "1,000,000 jobs"
PHASES = ("spawn", "reprioritise", "reprioritise at random", "first run", "cancel")

BENCHMARK = Benchmark(
    "The cost per job with 1,000,000 alive, against 100,000",
    [Metric(name, "ns") for name in PHASES],
    [
        Side(FEW, on_uvloop(life_cycle, sized(100_000, quick=1000)), "ours"),
        Side(MANY, on_uvloop(life_cycle, sized(1_000_000, quick=10_000)), "ours"),
    ],
    [
        Target(f"growth in the cost to {name}", ratio(MANY, FEW, name), "at most", 1.5, build="compiled")
        for name in PHASES
        if name != "first run"
    ],
    rounds=11,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
