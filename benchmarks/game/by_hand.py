"""The steadiest game that we could write on asyncio alone.

Routes are found in a worker process, which has its own copy of a map that never changes. A forked child makes
each save. The collector sees only young objects, so the game breaks the cycles of each chunk itself: any
other old cycle would leak.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor

import uvloop

from benchmarks._harness.frames import FINE_WAIT, PERIOD

from . import world as shared
from .world import SAVE_EVERY, Chunk, Creature, find_route, roads


class World(shared.World):
    def unload(self, chunk: Chunk) -> None:
        chunk.tiles.clear()


def start_worker() -> None:
    os.nice(10)
    roads()


async def roam(creature: Creature, world: World, worker: ProcessPoolExecutor) -> None:
    loop = asyncio.get_running_loop()
    await asyncio.sleep(creature.rest)
    while True:
        route = await loop.run_in_executor(worker, find_route, creature.place, creature.choose_goal())
        creature.take(route)
        while creature.walk(await world.next_frame):
            pass


def write_save(world: World) -> None:
    draft = world.save.with_suffix(".draft")
    with draft.open("wb") as file:
        file.write(world.snapshot())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(world.save)


def fork_save(world: World) -> asyncio.Task[object]:
    if not (child := os.fork()):
        try:
            os.nice(10)
            write_save(world)
        finally:
            os._exit(0)
    return asyncio.create_task(asyncio.to_thread(os.waitpid, child, 0))


async def main(world: World, worker: ProcessPoolExecutor) -> None:
    stop, world.next_frame = asyncio.Event(), asyncio.Future()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    tasks = [asyncio.create_task(roam(creature, world, worker)) for creature in world.creatures]
    saving = asyncio.create_task(asyncio.sleep(0))
    await saving
    due = saved_at = time.perf_counter()
    while not (world.is_over or stop.is_set()):
        world.update()
        world.render()
        ended, world.next_frame = world.next_frame, asyncio.Future()
        ended.set_result(world.dt)
        gc.collect(0)
        gc.freeze()
        if due >= saved_at + SAVE_EVERY and saving.done():  # just after a frame, when there is most time
            saving, saved_at = fork_save(world), due
        due = max(due + PERIOD, time.perf_counter())
        await asyncio.sleep(due - FINE_WAIT - time.perf_counter())
        while time.perf_counter() < due:
            await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    await saving
    write_save(world)


def play(world: World) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_worker) as worker:
        worker.submit(int).result()
        gc.disable()
        gc.freeze()
        uvloop.run(main(world, worker))
