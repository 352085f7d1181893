"""Jobs and tasks that wait for a frame count or a game time. The loop's thread only."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _promise
from ._failure import Failure
from ._promise import Promise

EPSILON = 1e-9  # so that sixty steps of 1/60 make one second


class Moment(Promise):  # type: ignore[type-arg]  # Cython needs a bare base
    """A point on a timeline, to await. One owner's jobs share one; any other waiter has its own."""

    __slots__ = ("_at", "_index", "_order", "_owner", "_timeline", "_waiter", "_waiting")

    if TYPE_CHECKING:
        _at: float
        _order: int  # of two with the same `_at`, the older is due first
        _index: int  # in the timeline's heap
        _timeline: Timeline | None  # None once it has left the heap
        _owner: Any  # whose clock it follows
        _waiter: Any  # None if it is shared
        _waiting: int

    def pass_early(self) -> None:
        self._resolve(None)

    def leave(self) -> None:
        """For a waiter whose wait has raised."""
        timeline = self._timeline
        if timeline is not None:
            self._waiting -= 1
            timeline.waiting -= 1
            if self._waiting == 0:
                timeline._remove(self)


class Timeline:
    """A heap of moments. It is written out, since heapq can neither compare in C nor remove an item."""

    __slots__ = ("_heap", "_loop", "_made", "_newest", "_on_first", "now", "waiting")

    def __init__(self, loop: Any, on_first: Callable[[], object]) -> None:
        self.now = 0.0
        self.waiting = 0  # jobs and tasks
        self._loop = loop
        self._on_first = on_first  # called when it is no longer empty
        self._heap: list[Moment] = []
        self._newest: Moment | None = None  # of the shared ones
        self._made = 0

    def shared_moment(self, distance: float, owner: object) -> Moment:
        """For a job to await at once. It stays parked when the moment passes: see `advance`."""
        moment = self._newest
        if moment is None or moment._at != self.now + distance or moment._owner is not owner:
            moment = self._newest = self._add(distance, owner)
            moment._shared = True
        moment._waiting += 1
        self.waiting += 1
        return moment

    def own_moment(self, distance: float, owner: object, waiter: object) -> Moment:
        """For `waiter` to await at once. It wakes when the moment passes."""
        moment = self._add(distance, owner)
        moment._waiter = waiter
        moment._waiting = 1
        self.waiting += 1
        return moment

    def advance(self, distance: float, passed: list[Moment]) -> None:
        """Move on, and add to `passed` the shared moments that this passes, for the caller to unpark."""
        self.now += distance
        while self._heap:
            moment = self._heap[0]
            if moment._at > self.now + EPSILON:
                break
            self._remove(moment)
            if moment._shared:
                moment._state = _promise.RESOLVED
                passed.append(moment)
            else:
                moment._resolve(None)

    def waiters(self) -> list[Any]:
        """The jobs and tasks that wait, the earliest wait first."""
        found = []
        for moment in sorted(self._heap, key=_order):
            found.extend(moment._parked_jobs() if moment._shared else [moment._waiter])
        return found

    def hand_over(self, other: Timeline, owners: set[Any] | None) -> None:
        """Move the moments of `owners`, or all, to `other`. Each is then as far off as it was here."""
        moving = []
        for moment in self._heap:
            if owners is None or moment._owner in owners:
                moving.append(moment)
        moving.sort(key=_order)
        for moment in moving:
            owner, waiter = moment._owner, moment._waiter
            self._remove(moment)
            moment._owner, moment._waiter = owner, waiter
            moment._at += other.now - self.now
            other.waiting += moment._waiting
            other._insert(moment)

    def refuse_tasks(self, errors: dict[Any, BaseException]) -> None:
        """End the waits of these plain tasks, each with its error."""
        for moment in self._heap:
            if moment._waiter in errors:
                moment._reject(Failure("", errors[moment._waiter]))

    def refuse_all(self, make_error: Callable[[], BaseException]) -> None:
        while self._heap:
            moment = self._heap[0]
            self._remove(moment)
            moment._reject(Failure("", make_error()))

    def _add(self, distance: float, owner: object) -> Moment:
        moment = Moment.__new__(Moment)
        moment._init_promise(self._loop)
        moment._at = self.now + distance
        moment._owner = owner
        moment._waiter = None
        moment._waiting = 0
        self._insert(moment)
        return moment

    def _insert(self, moment: Moment) -> None:
        moment._order = self._made
        moment._timeline = self
        self._made += 1
        self._heap.append(moment)
        self._sift_up(moment, len(self._heap) - 1)
        if len(self._heap) == 1:
            self._on_first()

    def _remove(self, moment: Moment) -> None:
        heap = self._heap
        self.waiting -= moment._waiting
        moment._timeline = moment._owner = moment._waiter = None
        if self._newest is moment:
            self._newest = None
        last = heap.pop()
        if last is moment:
            return
        gap = moment._index
        while 2 * gap + 1 < len(heap):  # the gap sinks to the bottom, where the last one most likely belongs
            index = 2 * gap + 1
            child = heap[index]
            if index + 1 < len(heap) and _is_before(heap[index + 1], child):
                index += 1
                child = heap[index]
            heap[gap] = child
            child._index = gap
            gap = index
        self._sift_up(last, gap)

    def _sift_up(self, moment: Moment, index: int) -> None:
        heap = self._heap
        while index > 0:
            parent = heap[(index - 1) >> 1]
            if not _is_before(moment, parent):
                break
            heap[index] = parent
            parent._index = index
            index = (index - 1) >> 1
        heap[index] = moment
        moment._index = index


class Timelines:
    """Those of one clock."""

    __slots__ = ("fixed_steps", "frames", "seconds")

    def __init__(self, loop: Any, on_first: Callable[[], object]) -> None:
        self.frames = Timeline(loop, on_first)
        self.seconds = Timeline(loop, on_first)
        self.fixed_steps = Timeline(loop, on_first)

    def all(self) -> tuple[Timeline, Timeline, Timeline]:
        return self.frames, self.seconds, self.fixed_steps

    def waiting(self) -> int:
        return self.frames.waiting + self.seconds.waiting + self.fixed_steps.waiting


def _is_before(one: Moment, other: Moment) -> bool:
    return one._at < other._at or (one._at == other._at and one._order < other._order)


def _order(moment: Moment) -> int:
    return moment._order
