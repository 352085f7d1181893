"""Spawn 1,000 jobs that only count themselves, and wait for them all.

This is the price of a job: making it, queueing it, running it and noticing that it has ended.
"""

import asyncio
import sys
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Medians, Metric, Target, ratio, run_script
from benchmarks._harness.schedulers import IN_ENGINE, OURS, TASK_GROUP, TONIO, ZUVLOOP, every_scheduler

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


async def with_trio() -> None:
    import trio

    async with trio.open_nursery() as nursery:
        for _ in range(JOBS):
            nursery.start_soon(job)


async def with_anyio() -> None:
    import anyio

    async with anyio.create_task_group() as group:
        for _ in range(JOBS):
            group.start_soon(job)


async def with_aiojobs() -> None:
    import aiojobs

    async with aiojobs.Scheduler(limit=None) as scheduler:
        for each in [await scheduler.spawn(job()) for _ in range(JOBS)]:
            await each.wait()  # cheaper than leaving it to the scheduler, which wraps each in two tasks


async def with_asynkit() -> None:
    from asynkit.experimental.priority import PriorityTask

    for task in [PriorityTask(job()) for _ in range(JOBS)]:
        await task


async def with_panda3d() -> None:
    from panda3d.core import AsyncTaskManager, PythonTask

    manager = AsyncTaskManager.get_global_ptr()  # what taskMgr wraps in Python
    for _ in range(JOBS):
        manager.add(PythonTask(job()))
    while manager.get_num_tasks():
        manager.poll()


async def with_asyncgui() -> None:
    import asyncgui

    asyncgui.start(asyncgui.wait_all(*[job() for _ in range(JOBS)]))


async def with_nothing() -> None:
    for coroutine in [job() for _ in range(JOBS)]:
        await coroutine


def lead_over_nearest_peer(medians: Medians) -> float:
    ours = medians[OURS]["time"]
    peers = [side.name for side in BENCHMARK.sides if side.role == "peer" and side.name in medians]
    return min(medians[name]["time"] for name in {TASK_GROUP, *peers}) / ours


BENCHMARK = Benchmark(
    "Spawn and join 1,000 jobs",
    [Metric("time", "ns per job")],
    every_scheduler(
        JOBS,
        counter=with_counter,
        job_group=with_job_group,
        task_group=with_task_group,
        create_task=with_create_task,
        tonio=with_tonio,
        trio=with_trio,
        anyio=with_anyio,
        aiojobs=with_aiojobs,
        asynkit=with_asynkit,
        panda3d=with_panda3d,
        asyncgui=with_asyncgui,
        floor=with_nothing,
    ),
    [
        Target(
            "speed against create_task", ratio("create_task", OURS), "at least", 2.5, build="3.14 compiled"
        ),
        Target("speed against TaskGroup", ratio(TASK_GROUP, OURS), "at least", 0.9, build="interpreted"),
        Target("speed against TonIO", ratio(TONIO, OURS), "at least", 1, build="free-threaded"),
        Target("speed against tasks on zuvloop", ratio(ZUVLOOP, OURS), "at least", 1, build="free-threaded"),
        Target("speed against the fastest peer", lead_over_nearest_peer, "at least", 1, build="compiled"),
        Target("time in an Engine against bare", ratio(IN_ENGINE, OURS), "at most", 1.15, build="compiled"),
    ],
    rounds=31,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
