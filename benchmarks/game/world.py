"""All of the game that does not schedule anything. Every side runs this as it is."""

import functools
import pickle
import random
import time
from collections import deque
from pathlib import Path

import networkx

from benchmarks._harness import sized
from benchmarks._harness.background import burn
from benchmarks._harness.frames import HZ

SECONDS = sized(10, quick=0.3)
CHUNKS, TILES = sized((100, 5000), quick=(3, 100))  # a tile is two objects for the collector
FRAMES_TO_CROSS_A_CHUNK = 4
CREATURES = sized(500, quick=10)
LONGEST_REST = SECONDS / 2  # before a creature's first route
PACE = 0.1  # seconds for a step of a route
MAP_SIZE = 80
SAVE_EVERY = SECONDS * 0.3
DRAWING = 0.003  # seconds

Place = tuple[int, int]


class Tile:
    def __init__(self, chunk: "Chunk") -> None:
        self.chunk, self.height, self.items = chunk, 0.0, ["grass"]


class Chunk:
    def __init__(self) -> None:
        self.tiles = [Tile(self) for _ in range(TILES)]


class Creature:
    def __init__(self, number: int) -> None:
        self._random = random.Random(number)
        self.rest = self._random.uniform(0, LONGEST_REST)
        self.place = self.choose_goal()
        self.routes = 0
        self._route, self._walked = [self.place], 0.0

    def take(self, route: list[Place]) -> None:
        self._route, self._walked = route, 0.0
        self.routes += 1

    def walk(self, seconds: float) -> bool:
        """Return whether it has further to go."""
        self._walked += seconds / PACE
        self.place = self._route[min(int(self._walked), len(self._route) - 1)]
        return self._walked < len(self._route)

    def choose_goal(self) -> Place:
        return self._random.randrange(MAP_SIZE), self._random.randrange(MAP_SIZE)


@functools.cache
def roads() -> networkx.Graph:
    return networkx.grid_2d_graph(MAP_SIZE, MAP_SIZE)


def find_route(start: Place, goal: Place) -> list[Place]:
    return networkx.astar_path(roads(), start, goal, lambda a, b: max(abs(a[0] - b[0]), abs(a[1] - b[1])))


class World:
    def __init__(self, save: Path) -> None:
        self.save = save
        self.chunks = deque(Chunk() for _ in range(CHUNKS))
        self.creatures = [Creature(number) for number in range(CREATURES)]
        self.began: list[float] = []  # each frame, as are the times in `ended`
        self.ended: list[float] = []
        self.saves: set[int] = set()  # the times of the files that were seen during play
        self.dt = 0.0
        self.routes = 0  # found during play
        roads()

    @property
    def is_over(self) -> bool:
        return bool(self.ended) and self.ended[-1] - self.began[0] >= SECONDS

    def update(self) -> None:
        self.began.append(time.perf_counter())
        self.dt = self.began[-1] - self.began[-2:][0]
        if len(self.began) % FRAMES_TO_CROSS_A_CHUNK == 0:
            self.unload(self.chunks.popleft())
            self.chunks.append(Chunk())
        for chunk in self.chunks:
            for tile in chunk.tiles[len(self.began) % 500 :: 500]:
                tile.height += 1 / HZ

    def unload(self, chunk: Chunk) -> None:
        """A chunk that falls behind is simply dropped."""

    def render(self) -> None:
        burn(DRAWING)
        self.routes = sum(creature.routes for creature in self.creatures)
        if self.save.exists():
            self.saves.add(self.save.stat().st_mtime_ns)
        self.ended.append(time.perf_counter())

    def snapshot(self) -> bytes:
        return pickle.dumps((self.chunks, [creature.place for creature in self.creatures]))
