"""Spawn 1,000 jobs that only count themselves, and wait for them all.

This is the price of a job: making it, queueing it, running it and noticing that it has ended.
"""

import asyncio

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Target, ratio, run_script
from benchmarks._harness.schedulers import OURS, TASK_GROUP, every_scheduler, lead_over_peers

JOBS = 1000


async def job() -> None:
    TALLY.count += 1


async def with_counter() -> None:
    counter = ka.Counter()
    for _ in range(JOBS):
        ka.spawn(job(), counter=counter)
    await counter.wait()


async def with_job_group() -> None:
    async with ka.JobGroup() as group:
        for _ in range(JOBS):
            group.spawn(job())


async def with_task_group() -> None:
    async with asyncio.TaskGroup() as group:
        for _ in range(JOBS):
            group.create_task(job())


async def with_create_task() -> None:
    create_task = asyncio.get_running_loop().create_task
    for task in [create_task(job()) for _ in range(JOBS)]:
        await task  # cheaper than gather(), which adds a callback to each


async def with_tonio() -> None:
    import tonio.colored as tonio

    async def job_that_tells() -> None:  # cheaper than TonIO's own join, which wraps each in a coroutine
        TALLY.count += 1
        if TALLY.count == JOBS:
            all_ended.set()

    all_ended = tonio.Event()
    tonio.spawn.without_tracking(*[job_that_tells() for _ in range(JOBS)])
    await all_ended.wait()


async def with_asyncgui() -> None:
    import asyncgui

    asyncgui.start(asyncgui.wait_all(*[job() for _ in range(JOBS)]))


async def with_nothing() -> None:
    for coroutine in [job() for _ in range(JOBS)]:
        await coroutine


SIDES = every_scheduler(
    JOBS,
    counter=with_counter,
    job_group=with_job_group,
    task_group=with_task_group,
    create_task=with_create_task,
    tonio=with_tonio,
    asyncgui=with_asyncgui,
    floor=with_nothing,
)

BENCHMARK = Benchmark(
    "Spawn and join 1,000 jobs",
    [Metric("time", "ns per job")],
    SIDES,
    [
        lead_over_peers(SIDES),
        Target("speed against TaskGroup", ratio(TASK_GROUP, OURS), "at least", 0.9, build="interpreted"),
    ],
    rounds=7,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
