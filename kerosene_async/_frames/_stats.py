"""What the last frames cost."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from .. import _time
from .._core import Scripts
from .._time import SAMPLES_KEPT, Meter, Percentiles, percentiles
from ._slow import SlowFrame


@dataclass(frozen=True, slots=True)
class FrameStats:
    count: int
    fps: float
    """Frames per real second, over the last two seconds."""
    time: Percentiles
    """From the start of a frame to the end of its `render` and scripts, over the last 600 frames."""
    interval: Percentiles
    """From the start of one frame to the start of the next."""
    overruns: int
    """Frames so far that took longer than 1 / fps, or than a refresh."""
    messages_per_frame: float
    recent: tuple[float, ...]
    """The samples behind `time`, oldest first."""
    scripts_behind: int
    """How often a LOW script had not taken its step when the next frame began."""
    refresh_rate: float | None
    """The display's, in Hz, while `present` waits for it."""
    missed_refreshes: int
    slow: tuple[SlowFrame, ...]
    """The last 16 slow frames, oldest first."""


class FrameLog:
    def __init__(self, scripts: Scripts, slow: deque[SlowFrame]) -> None:
        self._scripts = scripts
        self._slow = slow
        self._meter = Meter()
        self.overruns = self.missed_refreshes = 0
        self.refresh_rate: float | None = None
        self._frames: deque[tuple[float, float, int]] = deque(maxlen=SAMPLES_KEPT)  # time, interval, mail

    def add(self, started: float, duration: float, interval: float, messages: int) -> None:
        self._meter.mark(started)
        self._frames.append((duration, interval, messages))

    def stats(self) -> FrameStats:
        frames = self._frames.copy()  # another thread may be asking
        recent = tuple(frame[0] for frame in frames)
        return FrameStats(
            count=self._meter.total,
            fps=self._meter.rate(_time.now()),
            time=percentiles(recent),
            interval=percentiles(frame[1] for frame in frames),
            overruns=self.overruns,
            messages_per_frame=sum(frame[2] for frame in frames) / max(1, len(recent)),
            recent=recent,
            scripts_behind=self._scripts.behind,
            refresh_rate=self.refresh_rate,
            missed_refreshes=self.missed_refreshes,
            slow=tuple(self._slow.copy()),
        )
