"""Frames beside streamed worlds in which every chunk is one cycle, so that only the collector frees any.

Each frame adds a chunk until the world is full, and then replaces the oldest, until 60% of the world has been
replaced, or 200 chunks if that is more.

  back-references  100 chunks of 10,000 entities, each of which has a list and refers to its chunk
  trees            200 documents of xml.dom.minidom, each of 1,000 elements with an attribute and a text
  20M              1,000 chunks of the first kind

"Held" is the most chunks that were in memory at once, against those in use.
"""

import itertools
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from xml.dom import minidom

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import uvloop

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, ratio, run_script, sized
from benchmarks._harness.collecting import (
    CollectionTimer,
    freeze_what_is_live,
    pythons_rules,
    raised_thresholds,
)
from benchmarks._harness.frames import HZ, PERIOD, plain_frames

XML = "<chunk>" + '<tile kind="grass">soft</tile>' * sized(1000, quick=10) + "</chunk>"


class Entity:
    __slots__ = ("chunk", "parts")

    def __init__(self, chunk: "Chunk") -> None:
        self.chunk, self.parts = chunk, []


class Chunk:
    def __init__(self) -> None:
        self.entities = [Entity(self) for _ in range(sized(10_000, quick=100))]


class World:
    def __init__(self, make_chunk: Callable[[], object], chunks: int, freezes: bool = False) -> None:
        self._make_chunk, self._size, self._freezes = make_chunk, chunks, freezes
        self._frames = chunks + max(int(0.6 * chunks), sized(200, quick=3))
        self._chunks: deque[object] = deque(maxlen=chunks)
        self._in_memory: weakref.WeakSet[object] = weakref.WeakSet()
        self._most_in_memory = 0
        self._starts: list[float] = []

    def frame(self) -> bool:
        self._starts.append(time.perf_counter())
        self._chunks.append(chunk := self._make_chunk())
        self._in_memory.add(chunk)
        self._most_in_memory = max(self._most_in_memory, len(self._in_memory))
        if self._freezes and len(self._starts) == self._size:
            freeze_what_is_live()
        return len(self._starts) < self._frames

    def sample(self, collecting: float, longest_pause: float) -> Sample:
        values = {
            "longest frame": max(b - a for a, b in itertools.pairwise(self._starts)) / PERIOD,
            "longest pause": longest_pause * 1000,
            "collecting": collecting,
            "held": self._most_in_memory / self._size,
        }
        return Sample(values, "a world was loaded and streamed")


def in_game(make_chunk: Callable[[], object], chunks: int) -> Sample:
    class Streaming(ka.Game):
        async def update(self, frame: ka.Frame) -> None:
            if frame.index % 10 == 0:  # the statistics keep the last 600 pauses
                pauses.append(engine.stats().gc.pause.max)
            if not world.frame():
                engine.stop()

    world, pauses = World(make_chunk, chunks), []
    ka.run(engine := ka.Engine(game=Streaming(), fps=HZ))
    stats = engine.stats().gc
    return world.sample(stats.seconds, max(*pauses, stats.pause.max))


def in_task(make_chunk: Callable[[], object], chunks: int, freezes: bool) -> Sample:
    world = World(make_chunk, chunks, freezes)
    with (raised_thresholds if freezes else pythons_rules)(world.frame) as frame, CollectionTimer() as timer:
        uvloop.run(plain_frames(frame, fine=True))
    return world.sample(timer.seconds, timer.longest)


SHAPES = {
    "back-references": (Chunk, sized(100, quick=3)),
    "trees": (partial(minidom.parseString, XML), sized(200, quick=3)),
}
LARGE = "kerosene, 20M"


def sides(shape: str) -> list[Side]:
    return [
        Side(f"kerosene, {shape}", partial(in_game, *SHAPES[shape]), "ours"),
        Side(f"Python's own rules, {shape}", partial(in_task, *SHAPES[shape], False)),
        Side(f"freeze and thresholds, {shape}", partial(in_task, *SHAPES[shape], True)),
    ]


def targets(shape: str) -> list[Target]:
    ours, python = f"kerosene, {shape}", f"Python's own rules, {shape}"
    return [
        Target(f"longest frame, {shape}", figure(ours, "longest frame"), "at most", 1.2, "frames"),
        Target(f"held, {shape}", figure(ours, "held"), "at most", 1.6),
        Target(f"time against Python's own rules, {shape}", ratio(ours, python, "collecting"), "at most", 1),
    ]


BENCHMARK = Benchmark(
    "Streamed worlds whose chunks are cycles",
    [
        Metric("longest frame", "frames"),
        Metric("longest pause", "ms"),
        Metric("collecting", "s"),
        Metric("held", "x in use"),
    ],
    [
        *(side for shape in SHAPES for side in sides(shape)),
        Side(LARGE, partial(in_game, Chunk, sized(1000, quick=6)), "ours"),
    ],
    [
        *(target for shape in SHAPES for target in targets(shape)),
        Target(
            "longest pause at 20M objects, against 2M",
            ratio(LARGE, "kerosene, back-references", "longest pause"),
            "at most",
            1,
        ),
    ],
    rounds=3,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
