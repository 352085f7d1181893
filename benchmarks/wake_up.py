"""How soon urgent work runs once it is woken, beside 200 busy LOW jobs.

At seeded random times, about 200 a second, whichever background job is running gives the signal, and
carries on. The latency runs from that signal until the waiter resumes.
"""

import asyncio
import random
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, percentile, run_script, sized
from benchmarks._harness.background import HAND_WRITTEN, HAND_WRITTEN_NOTE, WORKERS, Background, Load
from benchmarks._harness.hosts import in_scheduler, on_priority_loop, on_uvloop

SECONDS = sized(0.8, quick=0.05)


class CounterEvent:
    """A Counter, with the methods of an Event."""

    def __init__(self) -> None:
        counter = ka.Counter()
        self.clear, self.set, self.wait = counter.add, counter.done, counter.wait


async def waiter(background: Background, event: CounterEvent | asyncio.Event) -> Sample:
    def signal_if_due() -> None:
        nonlocal signalled
        if (now := time.perf_counter()) >= due:
            background.after_chunk, signalled = None, now
            event.set()

    draw, latencies = random.Random(0), []
    began = signalled = time.perf_counter()
    work_before = background.seconds
    while (now := time.perf_counter()) < began + SECONDS or not background.all_started:
        due = now + draw.uniform(0, 0.01)
        event.clear()
        background.after_chunk = signal_if_due
        await event.wait()
        latencies.append((time.perf_counter() - signalled) * 1000)
    background.stop()
    values = {
        "p50": percentile(latencies, 50),
        "p99": percentile(latencies, 99),
        "background": (background.seconds - work_before) / (now - began) * 100,
    }
    return Sample(values, f"every signal was answered, and all {WORKERS} background workers ran")


async def measure(load: Load, spawn: Callable[..., Awaitable[Sample]], event: type) -> Sample:
    background = Background()
    load(background)
    return await spawn(waiter(background, event()))


async def with_asynkit() -> Sample:
    from asynkit.experimental.priority import Priority, PriorityTask

    load = partial(Background.as_tasks, create_task=partial(PriorityTask, priority=Priority.LOW.value))
    return await measure(load, partial(PriorityTask, priority=Priority.HIGH.value), asyncio.Event)


HIGH_JOB = partial(ka.spawn, priority=ka.Priority.HIGH)
TASK = (asyncio.create_task, asyncio.Event)

BENCHMARK = Benchmark(
    "HIGH wake-up latency under LOW load",
    [Metric("p50", "ms"), Metric("p99", "ms"), Metric("background", "% of the time", "higher")],
    [
        Side("kerosene, Counter", in_scheduler(measure, Background.as_jobs, HIGH_JOB, CounterEvent), "ours"),
        Side("kerosene, Event", in_scheduler(measure, Background.as_jobs, HIGH_JOB, asyncio.Event), "ours"),
        Side("plain tasks", on_uvloop(measure, Background.as_tasks, *TASK)),
        Side(HAND_WRITTEN, on_uvloop(measure, Background.as_one_worker, *TASK), note=HAND_WRITTEN_NOTE),
        Side(
            "asynkit priority loop",
            on_priority_loop(with_asynkit),
            needs=["asynkit"],
            note="its tasks yield after every chunk, where jobs run on to the end of their slice",
        ),
    ],
)

if __name__ == "__main__":
    run_script(__file__)
