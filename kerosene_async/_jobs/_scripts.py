"""Scripts: jobs that a frame wakes from a wait in game time, and steps at its own pace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _dispatcher, _queue
from ._dispatcher import Dispatcher
from ._job_set import JobSet
from ._owner import Owner
from ._timeline import Moment, Timeline, Timelines


class FrameSet(JobSet):
    """Jobs that a frame waits for, so that they cannot wait for a frame."""

    __slots__ = ()


class Scripts:
    """A script whose moment has passed is held where it is parked, until the frame releases it.

    It then takes one step in the FRAME lane, and keeps its own level. The loop's thread only.
    """

    def __init__(self, dispatcher: Dispatcher, on_demand: Callable[[], object]) -> None:
        self.engines = Timelines(dispatcher.loop, on_demand)  # those of the engine's clock
        self.behind = 0  # the times that a LOW script had not taken its step when the next frame began
        self.woken = 0  # the waits that the last frame ended
        self._turns = dispatcher.turns
        self._ready = dispatcher.policy.ready
        self._held: list[Moment] = []
        self._first_low = 1  # the ages of the LOW scripts that were released last, which follow each other
        self._last_low = 0
        dispatcher.locals[Scripts] = self

    def timelines_of(self, owner: Owner) -> Timelines:
        return self.engines if owner.timelines is None else owner.timelines

    def begin_frame(self) -> None:
        oldest = self._ready.low.oldest()
        if oldest is not None:
            self.behind += max(0, self._last_low + 1 - max(oldest._age, self._first_low))
        self._first_low = self._last_low + 1
        self.woken = 0

    def advance(self, timelines: Timelines, dt: float) -> None:
        """For each clock that is not paused."""
        self.woken += timelines.waiting()
        timelines.frames.advance(1, self._held)
        timelines.seconds.advance(dt, self._held)
        self.woken -= timelines.waiting()

    def end_fixed_step(self, timelines: Timelines) -> int:
        """Those who waited for it are not held, or they would miss the next. Returns as `release_all`."""
        passed: list[Moment] = []
        timelines.fixed_steps.advance(1, passed)
        return self._release(passed)

    def held(self) -> list[Any]:
        found = []
        for moment in self._held:
            found.extend(moment._parked_jobs())
        return found

    def release_one(self, job: Any) -> None:
        """Let a held script step now, because the frame is waiting for it."""
        moment = job._fut_waiter
        moment._unpark(job)
        self._ready.frame.append(job)
        self._turns.request()

    def release_high(self) -> int:
        """Put the held HIGH scripts in the FRAME lane, and return how many they are."""
        count = 0
        for moment in self._held:
            node = moment._parked if moment._had_high else None  # a walk through a crowd misses the cache
            last = None if node is None else node._prev
            while node is not None:
                following = None if node is last else node._next
                if node._level <= _queue.HIGH:
                    moment._unpark(node)
                    self._ready.frame.append(node)
                    count += 1
                node = following
            moment._had_high = False
        if self._held:
            self._turns.request()
        return count

    def release_all(self) -> int:
        """LOW scripts go to the back of their own lane. Return how many others went to the FRAME lane."""
        if not self._held:
            return 0
        count = self.release_high()
        self._first_low = self._ready.pushes + 1
        count += self._release(self._held)
        self._last_low = self._ready.pushes
        self._held.clear()
        return count

    def _release(self, moments: list[Moment]) -> int:
        ready = self._ready
        count = 0
        for moment in moments:
            while moment._parked is not None:
                node = moment._parked
                moment._unpark(node)
                if node._level == _queue.LOW:
                    ready.push(node)
                else:
                    ready.frame.append(node)
                    count += 1
        return count


def after_frames(n: Any) -> Moment | None:
    """The moment for the calling job to await. None unless both are ordinary, and need no further check."""
    if type(n) is not int or not 0 < n < 0x7FFFFFFF:
        return None
    return callers_moment(True, n)


def after_seconds(seconds: Any) -> Moment | None:
    """As `after_frames`."""
    if not (type(seconds) is float or type(seconds) is int) or not seconds >= 0:
        return None
    return callers_moment(False, seconds)


def is_in_job() -> bool:
    return _dispatcher.running() is not None


def callers_moment(counts_frames: bool, distance: float) -> Moment | None:
    """None unless the caller is an ordinary job of a running engine."""
    job = _dispatcher.calling_job()
    if job is None or job._is_task or not job._owner.is_users or isinstance(job._set, FrameSet):
        return None
    dispatcher = job._owner.dispatcher
    scripts = None if dispatcher.stopping else dispatcher.locals.get(Scripts)
    if scripts is None:
        return None
    timelines = scripts.timelines_of(job._owner)
    timeline: Timeline = timelines.frames if counts_frames else timelines.seconds
    return timeline.shared_moment(distance, job._owner)
