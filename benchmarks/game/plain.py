"""The game as asyncio's own manual would have it written."""

import asyncio
import time

import uvloop

from benchmarks._harness.frames import PERIOD

from .world import PACE, SAVE_EVERY, Creature, World, find_route


async def roam(creature: Creature) -> None:
    await asyncio.sleep(creature.rest)
    while True:
        route = await asyncio.to_thread(find_route, creature.place, creature.choose_goal())
        creature.routes += 1
        for creature.place in route:
            await asyncio.sleep(PACE)


async def autosave(world: World) -> None:
    while True:
        await asyncio.sleep(SAVE_EVERY)
        await asyncio.to_thread(world.save.write_bytes, world.snapshot())


async def main(world: World) -> None:
    tasks = [asyncio.create_task(each) for each in (autosave(world), *map(roam, world.creatures))]
    due = time.perf_counter()
    while not world.is_over:
        world.update()
        world.render()
        due = max(due + PERIOD, time.perf_counter())
        await asyncio.sleep(due - time.perf_counter())
    for task in tasks:
        task.cancel()
    world.save.write_bytes(world.snapshot())


def play(world: World) -> None:
    uvloop.run(main(world))
