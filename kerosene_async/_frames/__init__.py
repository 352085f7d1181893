"""Frames: one frame, its drivers, game time and tickers."""

from ._clock import Beat, Clock, clock_of
from ._frames import Frames
from ._sequence import FRAME_HOOKS, PRESENT, Frame, Hook
from ._signal import Signal, listen
from ._slow import BLOCKED, COLLECTOR, SlowFrame
from ._stats import FrameStats
from ._ticker import Ticker, TickerSet, TickerStats
from ._tween import tween
from ._waits import (
    VirtualClock,
    every,
    new_clock,
    next_fixed_update,
    next_frame,
    sleep,
    timeout,
    wait_frames,
    wait_until,
)
from .drivers import Driver, PacedDriver, PageDriver, SteppedDriver, TickDriver, VsyncDriver
