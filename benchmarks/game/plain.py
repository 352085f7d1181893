"""The game as asyncio's own manual would have it written."""

import asyncio
import time

import uvloop

from benchmarks._harness.frames import PERIOD

from .world import SAVE_EVERY, Creature, World, find_route


async def roam(creature: Creature, world: World) -> None:
    await asyncio.sleep(creature.rest)
    while True:
        route = await asyncio.to_thread(find_route, creature.place, creature.choose_goal())
        creature.take(route)
        while creature.walk(await world.next_frame):
            pass


async def autosave(world: World) -> None:
    while True:
        await asyncio.sleep(SAVE_EVERY)
        await asyncio.to_thread(world.save.write_bytes, world.snapshot())


async def main(world: World) -> None:
    tasks = [asyncio.create_task(roam(creature, world)) for creature in world.creatures]
    tasks.append(asyncio.create_task(autosave(world)))
    due, world.next_frame = time.perf_counter(), asyncio.Future()
    while not world.is_over:
        world.update()
        world.render()
        ended, world.next_frame = world.next_frame, asyncio.Future()
        ended.set_result(world.dt)
        due = max(due + PERIOD, time.perf_counter())
        await asyncio.sleep(due - time.perf_counter())
    for task in tasks:
        task.cancel()
    world.save.write_bytes(world.snapshot())


def play(world: World) -> None:
    uvloop.run(main(world))
