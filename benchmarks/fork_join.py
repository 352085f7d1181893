"""A tree of 21,845 jobs: each spawns four children and waits for them, seven levels below the root.

Unlike in spawn_join, a quarter of the jobs suspend, and are woken by their last child.
"""

import asyncio
import sys
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Target, ratio, run_script, sized
from benchmarks._harness.schedulers import IN_ENGINE, JOB_GROUP, OURS, TASK_GROUP, every_scheduler

CHILDREN = range(4)
DEPTH = sized(7, quick=3)
JOBS = sum(len(CHILDREN) ** level for level in range(DEPTH + 1))


async def with_counter(depth: int = DEPTH) -> None:
    if depth:
        counter = ka.Counter()
        for _ in CHILDREN:
            ka.spawn(with_counter(depth - 1), counter=counter)
        await counter.wait()
    TALLY.count += 1


async def with_job_group(depth: int = DEPTH) -> None:
    if depth:
        async with ka.JobGroup() as group:
            for _ in CHILDREN:
                group.spawn(with_job_group(depth - 1))
    TALLY.count += 1


async def with_task_group(depth: int = DEPTH) -> None:
    if depth:
        async with asyncio.TaskGroup() as group:
            for _ in CHILDREN:
                group.create_task(with_task_group(depth - 1))
    TALLY.count += 1


async def with_create_task() -> None:
    create_task = asyncio.get_running_loop().create_task

    async def node(depth: int) -> None:
        if depth:
            for task in [create_task(node(depth - 1)) for _ in CHILDREN]:
                await task
        TALLY.count += 1

    await node(DEPTH)


async def with_tonio() -> None:
    import tonio.colored as tonio

    async def node(depth: int) -> None:
        if depth:
            await tonio.spawn.without_results(*[node(depth - 1) for _ in CHILDREN])
        TALLY.count += 1

    await node(DEPTH)


async def with_trio() -> None:
    import trio

    async def node(depth: int) -> None:
        if depth:
            async with trio.open_nursery() as nursery:
                for _ in CHILDREN:
                    nursery.start_soon(node, depth - 1)
        TALLY.count += 1

    await node(DEPTH)


async def with_anyio() -> None:
    import anyio

    async def node(depth: int) -> None:
        if depth:
            async with anyio.create_task_group() as group:
                for _ in CHILDREN:
                    group.start_soon(node, depth - 1)
        TALLY.count += 1

    await node(DEPTH)


async def with_aiojobs() -> None:
    import aiojobs

    async def node(depth: int) -> None:
        if depth:
            for child in [await scheduler.spawn(node(depth - 1)) for _ in CHILDREN]:
                await child.wait()
        TALLY.count += 1

    async with aiojobs.Scheduler(limit=None) as scheduler:
        await node(DEPTH)


async def with_asynkit() -> None:
    from asynkit.experimental.priority import PriorityTask

    async def node(depth: int) -> None:
        if depth:
            for task in [PriorityTask(node(depth - 1)) for _ in CHILDREN]:
                await task
        TALLY.count += 1

    await node(DEPTH)


async def with_panda3d() -> None:
    from panda3d.core import AsyncFuture, AsyncTaskManager, PythonTask

    manager = AsyncTaskManager.get_global_ptr()

    async def node(depth: int) -> None:
        if depth:
            tasks = [PythonTask(node(depth - 1)) for _ in CHILDREN]
            for task in tasks:
                manager.add(task)
            await AsyncFuture.gather(*tasks)
        TALLY.count += 1

    manager.add(root := PythonTask(node(DEPTH)))
    while not root.done():
        manager.poll()


async def with_asyncgui() -> None:
    import asyncgui

    async def node(depth: int) -> None:
        if depth:
            await asyncgui.wait_all(*[node(depth - 1) for _ in CHILDREN])
        TALLY.count += 1

    asyncgui.start(node(DEPTH))


async def with_nothing(depth: int = DEPTH) -> None:
    if depth:
        for _ in CHILDREN:
            await with_nothing(depth - 1)
    TALLY.count += 1


BENCHMARK = Benchmark(
    "A fork-join tree, 4 children, 7 deep",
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
        *(
            Target("JobGroup against TaskGroup", ratio(TASK_GROUP, JOB_GROUP), "at least", least, build=build)
            for build, least in (("3.11 compiled", 4.5), ("3.14 compiled", 3))
        ),
        Target("Counter against TaskGroup", ratio(TASK_GROUP, OURS), "at least", 4, build="compiled"),
        Target("time in an Engine against bare", ratio(IN_ENGINE, OURS), "at most", 1.15, build="compiled"),
    ],
    rounds=11,
)

if __name__ == "__main__":
    run_script(__file__)
