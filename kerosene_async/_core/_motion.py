"""Motion: what a tween does in each frame."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, final

from ._game_time import EPSILON, FRAMES, SECONDS, Moment, Timeline
from ._owner import Owner
from ._scripts import Scripts, find_scripts, moment_after


@final
class Motion:
    """It reads its clock and does not add up `dt`s, since a LOW script may miss frames."""

    def __init__(
        self,
        target: object,
        moves: list[Any],
        seconds: float,
        ease: Callable[[float], float] | None,
        unscaled: bool,
    ) -> None:
        """Each move is an attribute's name, its start, its change and its end."""
        self._target: Any = target
        self._moves: list[Any] = moves
        self._seconds: float = seconds
        self._ease: Any = ease
        self._unscaled: bool = unscaled
        self._scripts: Scripts = find_scripts("tween()")
        self._owner: Owner = self._scripts.check_caller("tween()")
        self._timeline: Timeline = self._scripts.timeline(self._owner, SECONDS, unscaled)
        self._began_at: float = self._timeline.now
        self._elapsed: float = 0.0

    def next_frame(self) -> Moment:
        return moment_after("tween()", FRAMES, 1, self._unscaled)

    def step(self) -> Moment | None:
        """Move the attributes, and return the next frame to await. None once the time is up."""
        timeline: Timeline = self._scripts.timeline(self._owner, SECONDS, self._unscaled)
        # A scope's new clock goes on from the reading of the one around it. The engine's has its own.
        if timeline is not self._timeline and self._owner.game_time is None:
            self._began_at = timeline.now - self._elapsed
        self._timeline, self._elapsed = timeline, timeline.now - self._began_at
        if self._elapsed >= self._seconds - EPSILON:
            return None
        part: Any = self._elapsed / self._seconds
        if self._ease is not None:
            part = self._ease(part)
        for name, start, change, _ in self._moves:
            setattr(self._target, name, start + change * part)
        return self.next_frame()
