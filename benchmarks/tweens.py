"""A frame in which 10,000 tweens each move two numbers."""

import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, ratio, run_script, sized
from benchmarks._harness.frames import PERIOD

TWEENS, FRAMES = sized((10_000, 60), quick=(100, 5))


class Sprite:
    def __init__(self) -> None:
        self.x = self.y = 0.0


def measure(frame: Callable[[], object], sprites: list[Sprite]) -> Sample:
    started = time.perf_counter()
    for _ in range(FRAMES):
        frame()
    taken = (time.perf_counter() - started) / FRAMES
    return Sample({"frame": taken * 1000}, f"moved by {sum(each.x + each.y for each in sprites):,.0f}")


def in_engine() -> Sample:
    sprites = [Sprite() for _ in range(TWEENS)]
    with ka.Engine(fps=math.inf).hosted() as host:
        for sprite in sprites:
            ka.spawn(ka.tween(sprite, 2.0, x=120, y=240))
        host.tick(0, budget=10)
        return measure(partial(host.tick, PERIOD), sprites)


def in_asyncgui() -> Sample:
    import asyncgui

    async def tween(target: Sprite, seconds: float, **ends: float) -> None:
        moves = [(name, getattr(target, name), end - getattr(target, name)) for name, end in ends.items()]
        elapsed = 0.0
        while elapsed < seconds:
            (dt,), _ = await frame.wait()
            elapsed += dt
            part = elapsed / seconds
            for name, start, change in moves:
                setattr(target, name, start + change * part)

    sprites, frame = [Sprite() for _ in range(TWEENS)], asyncgui.Event()
    tasks = [asyncgui.start(tween(each, 2.0, x=120, y=240)) for each in sprites]
    try:
        return measure(partial(frame.fire, PERIOD), sprites)
    finally:
        for task in tasks:
            task.cancel()


OURS, PEER = "kerosene", "asyncgui"

BENCHMARK = Benchmark(
    "10,000 tweens at once",
    [Metric("frame", "ms")],
    [Side(OURS, in_engine, "ours"), Side(PEER, in_asyncgui, needs=["asyncgui"])],
    [
        Target("a frame", figure(OURS, "frame"), "at most", 16, "ms", build="compiled"),
        Target("time against asyncgui", ratio(OURS, PEER, "frame"), "at most", 1, build="compiled"),
    ],
    rounds=7,
)

if __name__ == "__main__":
    run_script(__file__)
