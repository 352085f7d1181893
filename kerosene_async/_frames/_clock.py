"""The Clock that users see, and the beat of frames."""

from __future__ import annotations

from dataclasses import dataclass

from .. import _checks
from .._core import MAX_DT, MAX_SCALE, GameTime

STALL = MAX_DT  # a frame has stalled once it is so long that game time is dropped
USUAL_PERIOD = 1 / 60  # of a display, where nothing better is known
LEAST_PERIOD = 0.004  # at any rate, a frame shorter than this is neither late nor slow


class Clock:
    """Game time. Set it on the main thread; read it from any.

    A scope's clock runs within the one around it: it stands while either is paused; their scales multiply.
    """

    __slots__ = ("_game_time",)

    def __init__(self) -> None:
        self._game_time = GameTime()

    @property
    def time(self) -> float:
        """The sum of every frame's `dt` so far; for a scope, since it was made."""
        return self._game_time.time

    @property
    def paused(self) -> bool:
        """While True, `dt` is 0, and `fixed_update`, tickers and waits in game time hold."""
        return self._game_time.paused

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._game_time.paused = bool(paused)
        self._game_time.apply_settings()

    @property
    def scale(self) -> float:
        """Game seconds per real second."""
        return self._game_time.scale

    @scale.setter
    def scale(self, scale: float) -> None:
        self._game_time.scale = _checks.number("clock.scale", scale, zero=True, most=MAX_SCALE)
        self._game_time.apply_settings()


def clock_of(game_time: GameTime) -> Clock:
    clock = Clock.__new__(Clock)
    clock._game_time = game_time
    return clock


@dataclass(frozen=True, slots=True)
class Beat:
    """How frames follow each other under a driver."""

    period: float
    fixed_hz: float
    is_exact: bool  # each dt is given, not measured

    @property
    def patience(self) -> float:
        """The seconds after which a frame under way is late."""
        return min(max(self.period, LEAST_PERIOD), STALL)


def next_due(due: float, now: float, period: float) -> float:
    """The beat after the one that was `due` and began `now`: no drift, and no burst after a stall."""
    return (now if now - due > period / 2 else due) + period
