"""The game of the vsync benchmarks: 300 scripts and 5 ms of work a frame, beside the background load."""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial

import kerosene_async as ka

from .background import BEHIND_LOCK, BEHIND_LOCK_NOTE, Background, burn
from .display import Display
from .hosts import on_uvloop
from .model import Benchmark, Metric, Sample, Side, Target, figure
from .timing import sized

SCRIPTS = 300
FRAME_WORK = 0.005
SCRIPT_WORK = 20  # rounds of a small loop in each step
WARM_UP = sized(30, quick=12)  # frames
SECONDS = sized(4, quick=0.1)


class World:
    """`rates` are the display's, each for an equal part of the run."""

    def __init__(self, rates: Sequence[float]) -> None:
        self.background = Background()
        self.display = Display(rates[0])
        self.steps = 0
        self._rates = rates
        self._frames = 0
        self._began = math.inf
        self._at_start = (0, 0, 0, 0.0)

    def step_script(self) -> None:
        self.steps += 1
        sum(range(SCRIPT_WORK))

    def frame(self) -> bool:
        """Do one frame's work, and say whether another is wanted."""
        now, display = time.perf_counter(), self.display
        if self._frames == WARM_UP:
            self._began = now
            self._at_start = (self.steps, display.missed, display.refreshes, self.background.seconds)
        if now - self._began >= SECONDS and self.background.all_started:
            self._sample = self._measure(now - self._began)
            self.background.stop()
            return False
        if now > self._began:
            part = min(int((now - self._began) / SECONDS * len(self._rates)), len(self._rates) - 1)
            display.period = 1 / self._rates[part]
        self._frames += 1
        burn(FRAME_WORK)
        return True

    def _measure(self, seconds: float) -> Sample:
        steps, missed, refreshes, background = self._at_start
        frames = self._frames - WARM_UP
        values = {
            "rate": frames / seconds,
            "scripts": (self.steps - steps) / frames,
            "missed": (self.display.missed - missed) / (self.display.refreshes - refreshes) * 100,
            "background": (self.background.seconds - background) / (seconds - frames * FRAME_WORK) * 100,
        }
        return Sample(values, f"{SCRIPTS} scripts, and 5 ms of work a frame")

    def sample(self) -> Sample:
        return self._sample


def in_game(rates: Sequence[float], *, vsync: bool = True, loaded: bool = True) -> Sample:
    async def script() -> None:
        while True:
            await ka.next_frame()
            world.step_script()

    class Game(ka.Game):
        async def setup(self, ctx: ka.Ctx) -> None:
            for _ in range(SCRIPTS):
                ctx.spawn(script())
            if loaded:
                world.background.as_jobs()

        async def update(self, frame: ka.Frame) -> None:
            if not world.frame():
                engine.stop()

        async def render(self, frame: ka.Frame) -> None:
            if not vsync:
                world.display.flip()

        async def present(self, frame: ka.Frame) -> None:
            if vsync:
                world.display.flip()

    world = World(rates)
    engine = ka.Engine(game=Game(), vsync=True) if vsync else ka.Engine(game=Game(), fps=math.inf)
    ka.run(engine, watchdog=None)
    return world.sample()


async def in_tasks(rates: Sequence[float]) -> Sample:
    """Scripts share one future. The loop is told the period, and stops the load as early as we do."""

    async def script() -> None:
        while True:
            await frame_began
            world.step_script()

    world, loop = World(rates), asyncio.get_running_loop()
    frame_began = loop.create_future()
    scripts = [loop.create_task(script()) for _ in range(SCRIPTS)]
    world.background.frame_due = 0.0
    world.background.as_tasks_behind_lock()
    world.display.flip()
    flipped_at = time.perf_counter()
    while world.frame():
        woken, frame_began = frame_began, loop.create_future()
        woken.set_result(None)
        await asyncio.sleep(0)
        refresh = flipped_at + world.display.period
        due = refresh - max(min(0.0015, (refresh - time.perf_counter()) / 8), 0.0005)
        world.background.frame_due = due
        while time.perf_counter() < due:
            await asyncio.sleep(0)
        world.display.flip()
        flipped_at = time.perf_counter()
    for task in scripts:
        task.cancel()
    return world.sample()


OURS, UNLOADED = "kerosene", "kerosene, no LOW jobs"


def benchmark(title: str, rates: Sequence[float]) -> Benchmark:
    return Benchmark(
        title,
        [
            Metric("rate", "fps", "higher"),
            Metric("scripts", "a frame", "higher"),
            Metric("missed", "% of refreshes"),
            Metric("background", "% of spare", "higher"),
        ],
        [
            Side(OURS, partial(in_game, rates), "ours"),
            Side(UNLOADED, partial(in_game, rates, loaded=False), "reference"),
            Side("kerosene, flip in render", partial(in_game, rates, vsync=False), "reference"),
            Side(BEHIND_LOCK, on_uvloop(in_tasks, rates), note=f"is told the rate; {BEHIND_LOCK_NOTE}"),
        ],
        [
            Target("scripts that resume in a frame", figure(OURS, "scripts"), "at least", SCRIPTS, ""),
            Target("spare time given to the background", figure(OURS, "background"), "at least", 65, "%"),
            Target(
                "refreshes missed beyond those with no LOW jobs",
                lambda medians: medians[OURS]["missed"] - medians[UNLOADED]["missed"],
                "at most",
                0,
                "%",
            ),
        ],
        rounds=3,
    )
