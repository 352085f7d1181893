"""The game of frame_pacing and library_frames: 4 ms of work a frame, beside a background load."""

from collections.abc import Callable
from typing import Any

import kerosene_async as ka

from .background import WORKERS, Background, burn
from .frames import Beats, plain_frames
from .model import Metric, Sample
from .timing import sized

SECONDS = sized(1.5, quick=0.1)
FRAME_WORK = 0.004
METRICS = [
    Metric("rate", "fps", "higher"),
    Metric("p50 error", "ms"),
    Metric("p99 error", "ms"),
    Metric("background", "% of spare", "higher"),
]


class Frames:
    def __init__(self, background: Background) -> None:
        self.background = background
        self._beats = Beats()
        self._background_at: list[float] = []

    def frame(self) -> bool:
        """Do one frame's work, and say whether another is wanted."""
        self._beats.mark()
        if self._beats.times:
            self._background_at.append(self.background.seconds)
        if self._beats.seconds >= SECONDS and self.background.all_started:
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


def in_game(kind: type[Background], start: Callable[[Any], None]) -> Sample:
    class Paced(ka.Game):
        async def setup(self, ctx: ka.Ctx) -> None:
            self.engine = ctx.engine
            start(frames.background)

        async def update(self, frame: ka.Frame) -> None:
            if not frames.frame():
                self.engine.stop()

    frames = Frames(kind())
    ka.run(Paced())
    return frames.sample()


async def in_tasks(kind: type[Background], start: Callable[[Any], None], fine: bool) -> Sample:
    """Beside 200 plain tasks a turn of the loop is longer than a frame, so a `fine` wait gains nothing."""

    def announce(due: float) -> None:
        frames.background.frame_due = due

    frames = Frames(kind())
    start(frames.background)
    await plain_frames(frames.frame, fine=fine, announce=announce)
    return frames.sample()
