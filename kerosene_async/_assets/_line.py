"""The line of requests whose loads have not started."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from operator import attrgetter
from typing import Any

from .._jobs._priority import Priority
from .._jobs._queue import level_of

RANK = attrgetter("_level", "_order", "_serial")
_ORDER = attrgetter("_order")
_SERIAL = attrgetter("_serial")
_PLACE = attrgetter("_order", "_serial")

# In a crowd, the order of every _STRIDE-th handle tells where the first _FRONT or so end.
_CROWD, _FRONT, _STRIDE = 1000, 256, 32
_MEMBERS_FOR_A_MOVE = 256  # keeps the moves that precede a sort cheap beside it


class Lane:
    """The waiting handles of one priority: lowest order first, then oldest first.

    While `ranked` is None, the order of a member can simply be set, so that many changes cost one sort.
    The next change may come before many have loaded, so a crowd has only its front sorted, until that is
    used up. `ranked` holds exactly the members whose order is at most `_cutoff`.
    """

    __slots__ = ("_cutoff", "_members", "_moves", "ranked")

    def __init__(self) -> None:
        self._members: dict[Any, None] = {}
        self._cutoff = math.inf
        self._moves = 0  # since the last `first`
        self.ranked: list[Any] | None = None

    def __bool__(self) -> bool:
        return bool(self._members)

    def add(self, handle: Any) -> None:
        self._members[handle] = None
        if self.ranked is not None and handle._order <= self._cutoff:
            insort(self.ranked, handle, key=_PLACE)

    def remove(self, handle: Any) -> None:
        del self._members[handle]
        if not self._members:
            self.ranked = None
        elif (ranked := self.ranked) is not None and handle._order <= self._cutoff:
            del ranked[0 if ranked[0] is handle else bisect_left(ranked, _PLACE(handle), key=_PLACE)]

    def reorder(self, handle: Any, order: float) -> None:
        """A few changes are made in place: a sort after each would make a crowd of jobs quadratic."""
        self._moves += 1
        if self._moves > 1 + len(self._members) // _MEMBERS_FOR_A_MOVE:
            self.ranked = None
        self.remove(handle)
        handle._order = order
        self.add(handle)

    def first(self) -> Any:
        self._moves = 0
        if not self._members:
            return None
        if not self.ranked:
            front = list(self._members)
            self._cutoff = math.inf
            if self.ranked is None and len(front) > _CROWD:
                self._cutoff = cutoff = sorted(map(_ORDER, front[::_STRIDE]))[_FRONT // _STRIDE]
                front = [handle for handle in front if handle._order <= cutoff]
            # Two stable sorts on numbers are several times quicker than one on pairs.
            front.sort(key=_SERIAL)
            front.sort(key=_ORDER)
            self.ranked = front
        return self.ranked[0]


class Line:
    """It holds handles and not assets, so an asset is as far forward as the best of its handles."""

    __slots__ = ("lanes",)

    def __init__(self) -> None:
        self.lanes = {level_of(priority): Lane() for priority in Priority}

    def first(self) -> Any:
        for lane in self.lanes.values():
            if (handle := lane.first()) is not None:
                return handle
        return None


class Rota:
    """Chooses among lines by the rule of all lines: each level that waits gets `share` of the turns."""

    __slots__ = ("_credits", "_share", "lines")

    def __init__(self, lines: list[Line], share: float) -> None:
        self.lines = lines
        self._share = share
        self._credits = dict.fromkeys(lines[0].lanes, 0.0)

    def best(self) -> Any:
        return min(filter(None, [line.first() for line in self.lines]), key=RANK, default=None)

    def take_turn(self, best: Any) -> Any:
        """The handle that starts now: `best`, unless a level that was passed over has earned a turn."""
        credits = self._credits
        for level in credits:
            is_passed_over = level != best._level and any(line.lanes[level] for line in self.lines)
            credits[level] = credits[level] + self._share if is_passed_over else 0.0
        owed = max(credits, key=credits.__getitem__)
        if credits[owed] < 1:
            return best
        credits[owed] -= 1
        return min(filter(None, [line.lanes[owed].first() for line in self.lines]), key=RANK)
