"""What it costs to keep 60 frames a second with nothing to do, and how steady they are.

A limiter that only sleeps is cheap and jitters. One that spins is steady and takes a whole core.
"""

import sys
import time
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script, sized
from benchmarks._harness.frames import HZ, Beats, plain_frames
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.pacing import METRICS

FRAMES = sized(100, quick=6)


class Frames:
    def __init__(self) -> None:
        self.beats = Beats()
        self.cpu: list[float] = []

    def frame(self) -> bool:
        self.beats.mark()
        if self.beats.times:
            self.cpu.append(time.process_time())
        return len(self.beats.times) <= FRAMES

    def sample(self) -> Sample:
        beats = self.beats
        values = {
            "rate": beats.rate,
            "p50 error": beats.error(50),
            "p99 error": beats.error(99),
            "CPU": (self.cpu[-1] - self.cpu[0]) / beats.seconds * 100,
        }
        return Sample(values, f"{len(beats.times) - 1} empty frames")


def with_kerosene() -> Sample:
    class Idle(ka.Game):
        async def update(self, frame: ka.Frame) -> None:
            if not frames.frame():
                engine.stop()

    frames = Frames()
    engine = ka.Engine(game=Idle(), fps=HZ)
    ka.run(engine)
    return frames.sample()


async def with_sleep() -> Sample:
    frames = Frames()
    await plain_frames(frames.frame)
    return frames.sample()


def with_pygame(method: str) -> Sample:
    import pygame

    frames, wait = Frames(), getattr(pygame.time.Clock(), method)
    while frames.frame():
        wait(HZ)
    return frames.sample()


PYGAME = {"needs": ["pygame"], "note": "counts whole milliseconds, so asked for 60 it aims at 16 ms"}

BENCHMARK = Benchmark(
    "An idle loop at 60 Hz",
    [*METRICS, Metric("CPU", "% of a core")],
    [
        Side("kerosene", with_kerosene, "ours"),
        Side("asyncio.sleep to a deadline", on_uvloop(with_sleep)),
        Side("pygame Clock.tick", partial(with_pygame, "tick"), **PYGAME),
        Side("pygame Clock.tick_busy_loop", partial(with_pygame, "tick_busy_loop"), **PYGAME),
    ],
    [Target("CPU of an idle engine", figure("kerosene", "CPU"), "at most", 5, "%")],
)

if __name__ == "__main__":
    run_script(__file__)
