"""How much tracking slows a real game: the tower defence example, playing itself with no display.

It is stepped on virtual time with no threads, at four times speed, so every side plays the same battle.
"""

import os
import sys
import time
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, run_script, sized
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.tracking import each_tracker

FRAMES = sized(400, quick=5)


async def play() -> Sample:
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    from examples.tower_defence.game import TowerDefence

    game = TowerDefence(autoplay=True)
    async with ka.Engine(game=game, fps=None, workers=0) as engine:
        engine.clock.scale = 4
        started = time.process_time()
        await engine.step(FRAMES)
        elapsed = time.process_time() - started
        battle = await engine.console.execute("battle")
    return Sample({"time": elapsed / FRAMES * 1000}, f"{FRAMES} frames, to {battle.strip()}")


BENCHMARK = Benchmark(
    "Tracking the tower defence",
    [Metric("time", "ms of CPU per frame")],
    each_tracker(on_uvloop(play), needs=("pygame", "pymunk")),
    rounds=11,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
