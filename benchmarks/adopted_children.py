"""asyncio.TaskGroup and gather inside a job, with and without adopt_tasks, for 1,000 children.

The children end at once, or call sleep(0), or wait for a future that the loop resolves in its next turn.
"""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import TALLY, Benchmark, Metric, Sample, Side, Target, ratio, run_script, timed
from benchmarks._harness.hosts import in_scheduler, on_uvloop, with_eager_tasks

CHILDREN = 1000

Child = Callable[[], Coroutine[Any, Any, None]]


async def at_once() -> None:
    TALLY.count += 1


async def after_sleep() -> None:
    await asyncio.sleep(0)
    TALLY.count += 1


async def after_future() -> None:
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    loop.call_soon(future.set_result, None)
    await future
    TALLY.count += 1


async def with_task_group(child: Child) -> None:
    async with asyncio.TaskGroup() as group:
        for _ in range(CHILDREN):
            group.create_task(child())


async def with_gather(child: Child) -> None:
    await asyncio.gather(*[child() for _ in range(CHILDREN)])


CASES = {
    f"{how}, {kind}": partial(join, child)
    for how, join in (("TaskGroup", with_task_group), ("gather", with_gather))
    for kind, child in (("at once", at_once), ("sleep(0)", after_sleep), ("future", after_future))
}


async def every_case() -> Sample:
    values = {name: (await timed(once, CHILDREN, "children")).values["time"] for name, once in CASES.items()}
    return Sample(values, f"{CHILDREN:,} children in each case")


ADOPTED, UNADOPTED = "adopted", "unadopted"

BENCHMARK = Benchmark(
    "TaskGroup and gather inside a job",
    [Metric(name, "ns per child") for name in CASES],
    [
        Side(ADOPTED, in_scheduler(every_case), "ours"),
        Side(UNADOPTED, in_scheduler(every_case, adopt_tasks=False), "reference"),
        Side("plain tasks", on_uvloop(every_case)),
        Side(
            "eager tasks",
            with_eager_tasks(every_case),
            python=(3, 12),
            note="a child that never waits runs inside the spawn, and is never queued",
        ),
    ],
    [
        Target(f"{name}, against unadopted", ratio(ADOPTED, UNADOPTED, name), "at most", 1, build="compiled")
        for name in CASES
    ],
    rounds=15,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
