"""Frames beside a heap of 2,000,000 objects, which is loaded after the first frame and then streamed.

The world has 100 chunks of 20,000 objects, and each frame handles one chunk, in two phases:

  load     100 frames add a chunk each.
  cycles   200 frames replace the oldest chunk. It is in a cycle, which only the collector frees.

A figure in frames is the longest time from one frame to the next, so 1 is perfect. "Held" is the most chunks
that were in memory at once, against the 100 in use.
"""

import itertools
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import uvloop

import kerosene_async as ka
from benchmarks._harness import (
    Benchmark,
    Medians,
    Metric,
    Sample,
    Side,
    Target,
    figure,
    run_script,
    sized,
)
from benchmarks._harness.collecting import (
    CollectionTimer,
    FrameFunction,
    full_when_doubled,
    pythons_rules,
    young_only,
)
from benchmarks._harness.frames import HZ, PERIOD, plain_frames

CHUNKS = sized(100, quick=3)
ENTITIES = sized(10_000, quick=100)  # in a chunk; each is two objects for the collector
PHASES = {"load": CHUNKS, "cycles": sized(200, quick=3)}

Policy = Callable[[FrameFunction], AbstractContextManager[FrameFunction]]


class Entity:
    __slots__ = ("parts",)

    def __init__(self) -> None:
        self.parts: list[object] = []


class Chunk:
    def __init__(self) -> None:
        self.entities = [Entity() for _ in range(ENTITIES)]


class World:
    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self._in_memory: weakref.WeakSet[Chunk] = weakref.WeakSet()
        self._most_in_memory = self._made = 0
        self._script = iter(["first", *(name for name, frames in PHASES.items() for _ in range(frames))])
        self._starts: list[tuple[str | None, float]] = []

    def frame(self) -> bool:
        phase = next(self._script, None)
        self._starts.append((phase, time.perf_counter()))
        if phase == "cycles":
            old = self._chunks.popleft()
            old.entities[0].parts.append(old)
            del old
        if phase in PHASES:
            self._chunks.append(chunk := Chunk())
            self._in_memory.add(chunk)
            self._most_in_memory = max(self._most_in_memory, len(self._in_memory))
            self._made += 1
        return phase is not None

    def sample(self, collecting: float) -> Sample:
        lengths: dict[str | None, list[float]] = {}
        for (phase, start), (_, end) in itertools.pairwise(self._starts):
            lengths.setdefault(phase, []).append((end - start) / PERIOD)
        values = {f"longest, {phase}": max(lengths[phase]) for phase in PHASES}
        values["stalls"] = sum(length >= 2 for phase in PHASES for length in lengths[phase])
        values["collecting"] = collecting
        values["held"] = self._most_in_memory / CHUNKS
        return Sample(
            values, f"{self._made} chunks made, {2 * ENTITIES * len(self._chunks):,} objects in use"
        )


def in_game() -> Sample:
    class Streaming(ka.Game):
        async def update(self, frame: ka.Frame) -> None:
            if not world.frame():
                engine.stop()

    world = World()
    ka.run(engine := ka.Engine(game=Streaming(), fps=HZ))
    return world.sample(engine.stats().gc.seconds)


def in_task(policy: Policy) -> Sample:
    world = World()
    with policy(world.frame) as frame, CollectionTimer() as timer:
        uvloop.run(plain_frames(frame, fine=True))
    return world.sample(timer.seconds)


def extra_time_collecting(medians: Medians) -> float:
    return medians[OURS]["collecting"] - medians[PYTHON]["collecting"]


OURS, PYTHON = "kerosene", "asyncio, Python's own rules"
NEVER_FREES = "never frees an old cycle"

BENCHMARK = Benchmark(
    "2,000,000 objects, loaded and then streamed",
    [
        *(Metric(f"longest, {phase}", "frames") for phase in PHASES),
        Metric("stalls", ""),
        Metric("collecting", "s"),
        Metric("held", "x in use"),
    ],
    [
        Side(OURS, in_game, "ours"),
        Side(PYTHON, partial(in_task, pythons_rules), "plain"),
        Side("asyncio, full when doubled", partial(in_task, full_when_doubled)),
        Side("asyncio, young collections only", partial(in_task, young_only), note=NEVER_FREES),
    ],
    [
        Target("longest frame while loading", figure(OURS, "longest, load"), "at most", 1.2, "frames"),
        Target("longest frame with cycles", figure(OURS, "longest, cycles"), "at most", 1.2, "frames"),
        Target("objects held against those in use", figure(OURS, "held"), "at most", 1.6),
        Target("time collecting, beyond Python's own rules", extra_time_collecting, "at most", 0, "s"),
    ],
    rounds=1,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
