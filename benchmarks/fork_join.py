"""A tree of 21,845 jobs: each spawns four children and waits for them, seven levels below the root.

Unlike in spawn_join, a quarter of the jobs suspend, and are woken by their last child.
"""

import asyncio

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, run_script, sized
from benchmarks._harness.schedulers import every_scheduler, lead_over_peers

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
    "A fork-join tree, 4 children, 7 deep",
    [Metric("time", "ns per job")],
    SIDES,
    [lead_over_peers(SIDES)],
    rounds=5,
)

if __name__ == "__main__":
    run_script(__file__)
