"""How long before a refresh to stop the background jobs and present."""

from collections import deque

_USUAL = 0.0015  # seconds, but no more than this share of the spare time:
_SHARE = 0.125
_CUSHION = 0.0004
_MOST_FOR_OVERSHOOT = 0.75  # of the spare time: a step longer than that misses with any margin

_GROWTH = 1.6  # for each level
_MOST_LEVELS = 6
_CHEAP_LEVELS = 2

# In frames.
_HOLD = 15
_LONGEST_HOLD = 20_000


class Margin:
    """Covers the jobs that overshoot, and the time that the driver needs before a refresh.

    Nothing tells how long the driver needs, except a present that is in time and still misses. Each such
    miss raises the level, and a run of good frames lowers it. A miss just after that shows that the level
    was needed, so it is kept four times as long before the next try.

    A compositor also drops frames by chance. So above the cheap levels, a miss counts only if it directly
    follows another, or a change of level.
    """

    def __init__(self) -> None:
        self.seconds = _USUAL
        self._overshoots = deque([0.0, 0.0], maxlen=120)
        self._overshoot = 0.0  # the second longest of those, since one alone may be chance
        self._level = 0
        self._frames = 0  # since the level changed
        self._was_refused = False
        self._was_lowered = False
        self._needed_level = 0
        self._needed_for = _HOLD

    def choose(self, spare: float) -> float:
        usual = max(min(_USUAL, _SHARE * spare), _CUSHION)
        for_overshoot = min(self._overshoot + _CUSHION, _MOST_FOR_OVERSHOOT * spare)
        self.seconds = max(usual, for_overshoot) + usual * (_GROWTH**self._level - 1)
        return self.seconds

    def note(self, overshoot: float, was_refused: bool) -> None:
        """After each frame, also one in which the margin left the jobs no time, or it would never shrink."""
        oldest = self._overshoots[0]
        self._overshoots.append(overshoot)
        if max(overshoot, oldest) >= self._overshoot:
            self._overshoot = sorted(self._overshoots)[-2]
        is_no_chance = self._was_refused or not self._frames
        self._frames += 1
        self._was_refused = was_refused
        if was_refused and (is_no_chance or self._level < _CHEAP_LEVELS):
            self._raise()
        elif self._frames >= (self._needed_for if self._level == self._needed_level else _HOLD):
            if self._level < self._needed_level:
                self._needed_level, self._needed_for = 0, _HOLD
            self._was_lowered = self._level > 0
            self._level, self._frames = max(0, self._level - 1), 0

    def _raise(self) -> None:
        self._level = min(self._level + 1, _MOST_LEVELS)
        if self._was_lowered and self._frames <= _HOLD:
            before = self._needed_for if self._level == self._needed_level else _HOLD
            self._needed_level, self._needed_for = self._level, min(4 * before, _LONGEST_HOLD)
        self._was_lowered, self._frames = False, 0
