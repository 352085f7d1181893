"""Frames: one frame, its drivers, game time and tickers."""

from ._clock import Beat, Clock, clock_of
from ._drivers import Driver, PacedDriver, PageDriver, SteppedDriver, TickDriver, VsyncDriver
from ._frames import Frames, TickerSet
from ._sequence import FRAME_HOOKS, PRESENT, Frame, Hook
from ._signal import Signal, listen
from ._stats import BLOCKED, COLLECTOR, FrameStats, SlowFrame
from ._ticker import Ticker, TickerStats
from ._waits import (
    every,
    new_clock,
    next_fixed_update,
    next_frame,
    sleep,
    timeout,
    tween,
    wait_frames,
    wait_until,
)
