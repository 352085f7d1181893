"""The game of frame_pacing and pacing_with_ticker: 4 ms of work a frame, beside the background load."""

import contextlib
from collections.abc import Callable

import kerosene_async as ka

from .background import WORKERS, Background, Load, burn
from .frames import HZ, Beats, plain_frames, plain_ticker
from .model import Metric, Sample
from .timing import sized

FRAME_WORK = 0.004
METRICS = [Metric("rate", "fps", "higher"), Metric("p50 error", "ms"), Metric("p99 error", "ms")]

Tick = Callable[[float], object]


class Frames:
    def __init__(self, seconds: float) -> None:
        self.background = Background()
        self._seconds = sized(seconds, quick=0.1)
        self._beats = Beats()
        self._background_at: list[float] = []

    def frame(self) -> bool:
        """Do one frame's work, and say whether another is wanted."""
        self._beats.mark()
        if self._beats.times:
            self._background_at.append(self.background.seconds)
        if self._beats.seconds >= self._seconds and self.background.all_started:
            self.background.stop()
            return False
        burn(FRAME_WORK)
        return True

    def sample(self) -> Sample:
        beats = self._beats
        spare = beats.seconds - (len(beats.times) - 1) * FRAME_WORK
        values = {
            "rate": beats.rate,
            "p50 error": beats.error(50),
            "p99 error": beats.error(99),
            "background": (self._background_at[-1] - self._background_at[0]) / spare * 100,
        }
        return Sample(values, f"4 ms of work a frame, and all {WORKERS} background workers ran")


def in_game(seconds: float, tick: Tick | None = None) -> Sample:
    class Paced(ka.Game):
        async def setup(self, ctx: ka.Ctx) -> None:
            frames.background.as_jobs()
            if tick is not None:
                ctx.ticker("busy", tick, hz=HZ)

        async def update(self, frame: ka.Frame) -> None:
            if not frames.frame():
                engine.stop()

    frames = Frames(seconds)
    engine = ka.Engine(game=Paced(), fps=HZ, workers=1)
    ka.run(engine)
    return frames.sample()


async def in_tasks(load: Load, seconds: float, tick: Tick | None = None) -> Sample:
    def announce(due: float) -> None:
        frames.background.frame_due = due

    frames = Frames(seconds)
    load(frames.background)
    with contextlib.nullcontext() if tick is None else plain_ticker(tick):
        # Beside 200 plain tasks a turn of the loop is longer than a frame, so a fine wait gains nothing.
        await plain_frames(frames.frame, fine=load is not Background.as_tasks, announce=announce)
    return frames.sample()
