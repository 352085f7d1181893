"""examples/open_world on plain asyncio, with all that the engine does for its flight written by hand.

Frames have absolute deadlines and a fine wait. Threads take the nearest chunk, and stand still in a frame.
One task runs the searches, and stops when a frame is due. Only young objects are ever collected.
"""

import asyncio
import heapq
import itertools
import math
import os
import sys
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pygame

import kerosene_async as ka
from examples.open_world import art, files, overlay
from examples.open_world.balloon import Balloon, autopilot
from examples.open_world.creatures import LOOKS, Creature, look_of
from examples.open_world.land import BUDGET, LOADS_AT_ONCE, Chunk, Land, key_of, keys_around, make_chunk
from examples.open_world.materials import BALLOON, LANTERN, mix
from examples.open_world.paths import find_path
from examples.open_world.saves import AUTOSAVE_SECONDS
from examples.open_world.terrain import Cell, Key
from examples.open_world.view import draw_world
from examples.open_world.window import open_screen

from .background import SLICE
from .collecting import young_only
from .frames import plain_frames
from .timing import percentile

THREADS = min(4, ka.default_workers() or 1)  # as many as ctx.streaming has


def replace_file(path: Path, content: bytes) -> None:
    with (draft := path.with_suffix(".draft")).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class PlainWorld:
    def __init__(self, folder: Path) -> None:
        self.holes = 0
        self.creatures: list[Creature] = []
        self._folder = folder
        self._unsaved: dict[str, frozenset[Cell]] = {}
        self._land, self._player = Land(), Balloon((0, 0))
        self._cache: OrderedDict[Key, Chunk] = OrderedDict()  # least recently used first
        self._bytes = self._evicted = 0
        self._wanted: dict[Key, float] = {}
        self._loading: set[Key] = set()
        self._more_wanted = asyncio.Event()
        self._between_frames = threading.Event()
        self._between_frames.set()
        self._searches: asyncio.Queue[tuple[Creature, Cell, asyncio.Future[list[Cell]]]] = asyncio.Queue()
        self._sleepers: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._frame_times: deque[float] = deque(maxlen=600)
        self._panel = pygame.Surface((0, 0))
        self._now = self._slice_ends = 0.0
        self._frame_due = math.inf

    async def fly(self, creatures: int, goes_on: Callable[[], bool]) -> None:
        self._loop, self._screen, self._goes_on = asyncio.get_running_loop(), open_screen(), goes_on
        sys.setswitchinterval(0.0002)
        with ThreadPoolExecutor(THREADS) as self._threads, ThreadPoolExecutor(1) as self._disk:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._load_chunks()) for _ in range(LOADS_AT_ONCE)]
                await self._populate(creatures)
                others = self._search(), self._autosave(), self._refresh(), *map(self._roam, self.creatures)
                tasks += map(group.create_task, others)
                await asyncio.sleep(0)
                with young_only(self._frame) as frame:
                    self._began = time.perf_counter()
                    await plain_frames(frame, fine=True, announce=self._frame_ended)
                self._between_frames.set()
                for task in tasks:
                    task.cancel()
            await self._flush()

    async def _populate(self, creatures: int) -> None:
        textures = {name: art.paint_texture(name).convert_alpha() for name in art.TEXTURES}
        self._materials = {
            look: mix(textures[look.texture], look.tint, textures["shadow"])
            for look in (*LOOKS, BALLOON, LANTERN)
        }
        while not self._wanted or len(self._land.chunks) < len(self._wanted):
            await asyncio.sleep(0.01)
            self._follow()
        self.creatures = [Creature(n, self._materials[look_of(n)], self._land) for n in range(creatures)]

    def _frame(self) -> bool:
        self._between_frames.clear()
        goes_on, began = self._goes_on(), time.perf_counter()
        dt, self._began = min(0.25, began - self._began), began
        self._now += dt
        player, land = self._player, self._land
        wish, drops = autopilot(self._now, dt)
        player.fly(wish, dt)
        self._follow()
        if drops and (chunk := land.chunks.get(key := key_of(player.cell))):
            chunk.lanterns = self._unsaved[files.chunk_name(key)] = chunk.lanterns ^ {player.cell}
        self._unsaved[files.PLAYER] = frozenset({player.cell})
        pygame.event.get()
        materials = self._materials[BALLOON], self._materials[LANTERN]
        self.holes += draw_world(self._screen, land, self.creatures, player, *materials, self._now)
        self._screen.blit(self._panel, overlay.CORNER)
        pygame.display.flip()
        while self._sleepers and self._sleepers[0][0] <= self._now:
            heapq.heappop(self._sleepers)[2].set_result(None)
        self._frame_times.append(time.perf_counter() - began)
        return goes_on

    def _frame_ended(self, next_due: float) -> None:
        self._frame_due = next_due
        self._loop.call_soon(self._between_frames.set)  # after the scripts that the frame woke

    def _follow(self) -> None:
        x, y, cache = self._player.x, self._player.y, self._cache
        self._wanted = keys_around(x, y)
        held = {key: cache[key] for key in self._wanted if key in cache}
        for key in held:
            cache.move_to_end(key)
        while self._bytes > BUDGET and next(iter(cache)) not in held:
            self._bytes -= cache.popitem(last=False)[1].weigh()
            self._evicted += 1
        self._land.update(held, x, y)
        if len(held) < len(self._wanted):
            self._more_wanted.set()

    def _missing(self) -> set[Key]:
        return self._wanted.keys() - self._cache.keys() - self._loading

    async def _load_chunks(self) -> None:
        while True:
            while not (missing := self._missing()):
                self._more_wanted.clear()
                await self._more_wanted.wait()
            key = min(missing, key=self._wanted.__getitem__)
            self._loading.add(key)
            unsaved = self._unsaved.get(files.chunk_name(key))
            self._cache[key] = await self._loop.run_in_executor(self._threads, self._make, key, unsaved)
            self._bytes += self._cache[key].weigh()
            self._loading.remove(key)

    def _make(self, key: Key, lanterns: frozenset[Cell] | None) -> Chunk:
        if lanterns is None:
            lanterns = files.read(self._folder / files.chunk_name(key))
        return make_chunk(key, lanterns, self._between_frames.wait)

    def _sleep(self, seconds: float) -> asyncio.Future[None]:
        woken = self._loop.create_future()
        heapq.heappush(self._sleepers, (self._now + seconds, next(self._arrivals), woken))
        return woken

    async def _roam(self, creature: Creature) -> None:
        while True:
            await self._sleep(creature.rest())
            if goal := creature.choose_goal():
                self._searches.put_nowait((creature, goal, found := self._loop.create_future()))
                path = await found
                creature.paths += 1
                for cell in path:
                    if not creature.step(cell, self._now):
                        break
                    await self._sleep(creature.pace)

    async def _search(self) -> None:
        while True:
            creature, goal, found = await self._searches.get()
            found.set_result(await find_path(self._land.is_free, creature.cell, goal, self._pause))

    async def _pause(self) -> None:
        if time.perf_counter() >= self._slice_ends:
            await asyncio.sleep(0)
            self._slice_ends = min(time.perf_counter() + SLICE, self._frame_due)

    async def _autosave(self) -> None:
        while True:
            await asyncio.sleep(AUTOSAVE_SECONDS)
            await self._flush()

    async def _flush(self) -> None:
        for name, cells in list(self._unsaved.items()):
            await self._loop.run_in_executor(
                self._disk, replace_file, self._folder / name, files.encode(cells)
            )
            if self._unsaved[name] is cells:
                del self._unsaved[name]

    async def _refresh(self) -> None:
        while True:
            await self._sleep(overlay.REFRESH_SECONDS)
            times = list(self._frame_times)
            p50, p99 = percentile(times, 50) * 1e3, percentile(times, 99) * 1e3
            rows = {
                "frames": f"{len(times)} frames, {p50:.1f} ms, p99 {p99:.1f} ms",
                "jobs": f"{len(self.creatures):,} live, {self._searches.qsize()} queued",
                "loads": f"{len(self._loading)} running, {len(self._missing())} queued",
                "cache": f"{self._bytes >> 20} of {BUDGET >> 20} MiB, {self._evicted} dropped",
            }
            self._panel = overlay.draw_panel(rows, times, self._bytes / BUDGET)
