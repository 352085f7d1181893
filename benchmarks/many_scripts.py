"""20,000 scripts that each move something in every frame, at 60 frames a second in real time."""

import asyncio
import sys
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script, sized
from benchmarks._harness.collecting import freeze_what_is_live
from benchmarks._harness.frames import HZ, Beats, plain_frames
from benchmarks._harness.hosts import on_uvloop

SCRIPTS = sized(20_000, quick=100)
SECONDS = sized(2, quick=0.1)


class Crowd:
    def __init__(self) -> None:
        self.positions = [0] * SCRIPTS
        self._beats = Beats()
        self._at_start: list[int] = []
        self._skipped = 0

    def frame(self) -> bool:
        beats = self._beats
        if not self.positions[-1]:
            return True  # the scripts are still starting
        beats.mark()
        if len(beats.times) == 1:
            self._at_start = self.positions.copy()
        if beats.seconds < SECONDS:
            return True
        self._skipped = (len(beats.times) - 1) * SCRIPTS - (sum(self.positions) - sum(self._at_start))
        return False

    def sample(self) -> Sample:
        return Sample({"rate": self._beats.rate, "skipped": self._skipped}, f"{SCRIPTS:,} scripts")


def in_game() -> Sample:
    async def walk(positions: list[int], index: int) -> None:
        while True:
            await ka.next_frame()
            positions[index] += 1

    class Game(ka.Game):
        async def setup(self, ctx: ka.Ctx) -> None:
            for index in range(SCRIPTS):
                ctx.spawn(walk(crowd.positions, index))

        async def update(self, frame: ka.Frame) -> None:
            if not crowd.frame():
                engine.stop()

    crowd = Crowd()
    ka.run(engine := ka.Engine(game=Game(), fps=HZ), watchdog=None)
    return crowd.sample()


async def in_tasks() -> Sample:
    async def walk(positions: list[int], index: int) -> None:
        while True:
            await frame_began
            positions[index] += 1

    def frame() -> bool:
        nonlocal frame_began
        woken, frame_began = frame_began, loop.create_future()
        woken.set_result(None)
        return crowd.frame()

    crowd, loop = Crowd(), asyncio.get_running_loop()
    frame_began = loop.create_future()
    tasks = [loop.create_task(walk(crowd.positions, index)) for index in range(SCRIPTS)]
    await asyncio.sleep(0)
    freeze_what_is_live()
    await plain_frames(frame, fine=True)
    for task in tasks:
        task.cancel()
    return crowd.sample()


OURS = "kerosene"

BENCHMARK = Benchmark(
    "20,000 scripts at 60 Hz",
    [Metric("rate", "fps", "higher"), Metric("skipped", "steps")],
    [Side(OURS, in_game, "ours"), Side("tasks on one future", on_uvloop(in_tasks))],
    [
        Target("frame rate", figure(OURS, "rate"), "at least", 59.9, "fps", build="compiled"),
        Target("steps skipped", figure(OURS, "skipped"), "at most", 0, ""),
    ],
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
