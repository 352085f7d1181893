"""Scripts: jobs that wait in game time. A frame steps them at its own pace once their moment has passed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, final

from .._errors import halt_error
from ._calls import Call
from ._current import (
    OWNER,
    STARTED_BY_STOP,
    calling_job,
)
from ._frame_jobs import FrameJobs
from ._game_time import GameTime, GameTimes, Moment, Timeline
from ._job import Job
from ._owner import Account, Owner, Role
from ._promise import Promise, parked_on
from ._queue import HIGH, LOW, MEDIUM, age_of
from ._run_loop import Dispatcher

DEADLOCK = (
    "so that frame would wait for ever. Spawn the work with ctx.spawn(), and do not await it in a frame."
)

# In one phase of a frame, scripts wake others this many times over. Two could do so for ever.
_MOST_ROUNDS = 16


@final
class Scripts:
    """A script whose moment has passed is held where it is parked, until the frame releases it.

    It then takes one step in the FRAME lane, and keeps its own level. So does a HIGH or MEDIUM job that the
    frame's own code has spawned or woken, since it would otherwise step whenever real time allows. The loop's
    thread only.
    """

    def __init__(self, dispatcher: Dispatcher, times: GameTimes, jobs: FrameJobs, period: float) -> None:
        self.dispatcher = dispatcher
        self.times = times
        self.period = period  # of the frames
        self.behind = 0  # the times that a LOW script had not taken its step when the next frame began
        self.woken = 0  # the scripts whose waits the last frame ended
        self.have_modules_started = False
        self.is_closed = False
        self.on_wait: Callable[[], object] | None = None  # in a stop, it sees to it that the new wait ends
        self._jobs = jobs
        self.alarms = Owner(dispatcher, "the engine", Role.ENGINE)  # of the jobs that end timeouts
        self._held: list[Moment] = []
        self._first_low = 1  # the ages of the LOW scripts that were released last, which follow each other
        self._last_low = 0
        self.newcomers: set[Account] = set()  # modules and scenes that have just started
        self._high_seen = self._medium_seen = 0  # the age up to which ready jobs are none of this frame's
        self._rounds = 0
        dispatcher.scripts = self

    def begin_frame(self, unscaled: float, elapsed: float | None) -> None:
        """Move every clock on, as `GameTimes.advance` does."""
        oldest: Job[Any] | None = self.dispatcher.policy.ready.low.oldest()
        if oldest is not None:
            self.behind += max(0, self._last_low + 1 - max(oldest._age, self._first_low))
        self._first_low = self._last_low + 1
        self.times.advance(unscaled, elapsed, self._held)
        self.woken = sum([moment._parked for moment in self._held])

    def note_frame_start(self) -> None:
        self._high_seen = self._medium_seen = self.dispatcher.policy.ready.pushes
        self._rounds = 0

    def release_newcomers(self) -> bool:
        """Between frames: let the HIGH and MEDIUM jobs that they have spawned take their first step.

        The engine's own jobs count too: one may close a scope for a HIGH job that has had that step already.
        """
        ready, started, self.newcomers = self.dispatcher.policy.ready, self.newcomers, set()
        jobs = ready.high.younger_than(0) + ready.medium.younger_than(0)
        theirs = [job for job in jobs if job._owner.account in started or job._owner.role is Role.ENGINE]
        return self._step_in_frame([job for job in theirs if not job._has_stepped])

    def release_woken(self, only_high: bool) -> bool:
        """Put the jobs that this frame has spawned or woken in the FRAME lane. Return whether it did."""
        ready = self.dispatcher.policy.ready
        if self._rounds < _MOST_ROUNDS and (ready.high.count or (ready.medium.count and not only_high)):
            jobs = ready.high.younger_than(self._high_seen)
            self._high_seen = ready.pushes
            if not only_high:
                jobs += ready.medium.younger_than(self._medium_seen)
                self._medium_seen = ready.pushes
            self._rounds += 1
            if self._step_in_frame(jobs):
                return True
        self._rounds = 0
        return False

    def _step_in_frame(self, jobs: list[Job[Any]]) -> bool:
        ready = self.dispatcher.policy.ready
        scripts = sorted([job for job in jobs if _steps_as_script(job)], key=age_of)
        for level in (HIGH, MEDIUM) if scripts else ():
            for job in scripts:
                if job._level == level:
                    ready.discard(job)
                    ready.frame.push(job)
                    job._is_guest = True
        return bool(scripts)

    def held(self) -> list[Job[Any]]:
        return [job for moment in self._held for job in parked_on(moment)]

    def release_one(self, job: Job[Any]) -> None:
        """Let a held script step now."""
        moment: Moment = job._fut_waiter
        moment._unpark(job)
        self.dispatcher.policy.ready.frame.push(job)
        self.dispatcher.turns.request()

    def release_high(self) -> bool:
        """Put the held HIGH scripts in the FRAME lane, and return whether there were any."""
        before = self.dispatcher.policy.ready.frame.count
        for moment in self._held:
            if moment._had_high:  # a walk through a crowd misses the cache
                moment._had_high = False
                for job in parked_on(moment):
                    if job._level <= HIGH:
                        self.release_one(job)
        return self.dispatcher.policy.ready.frame.count > before

    def release_all(self) -> bool:
        """LOW scripts go to the back of their own lane. Return whether any others went to the FRAME lane."""
        if not self._held:
            return False
        had_high = self.release_high()
        moments, self._held = self._held, []
        return self.release(moments, True) or had_high

    def release(self, moments: list[Moment], counts_as_behind: bool) -> bool:
        """`release_all`, for moments that are not held."""
        ready = self.dispatcher.policy.ready
        low: list[Job[Any]] = []
        before = ready.frame.count
        for moment in moments:
            while moment._parked:
                job = moment._unpark_oldest()
                if job._level == LOW:
                    low.append(job)
                else:
                    ready.frame.push(job)
        if counts_as_behind:
            self._first_low, self._last_low = ready.pushes + 1, ready.pushes + len(low)
        for job in low:
            ready.low.push(job)
        self.dispatcher.turns.request()
        return ready.frame.count > before

    def note_wait(self) -> None:
        """Something begins a wait that only a running engine can end."""
        if self.on_wait is not None:
            self.on_wait()

    def check_caller(self, what: str) -> Owner:
        """Raise if the caller cannot wait in game time. Otherwise return the owner whose clock it follows."""
        job = calling_job()
        role = None if job is None else job._owner.role
        if job is not None and (role is Role.FRAME or job in self._jobs):
            raise RuntimeError(f"{job.get_name()!r} cannot await {what}: it is part of a frame, {DEADLOCK}")
        is_lifecycle = role is Role.LIFECYCLE
        if job is not None and is_lifecycle and (not self.have_modules_started or STARTED_BY_STOP.get()):
            raise RuntimeError(
                f"{job.get_name()!r} cannot await {what}: no frames run while modules start or stop. "
                "Spawn the work with ctx.spawn(), or use asyncio.sleep()."
            )
        if self.is_closed:
            raise halt_error(f"{what} cannot return, because the engine has stopped")
        owner: Owner | None = job._owner if job is not None and job._owner.is_counted else OWNER.get()
        return owner if owner is not None and owner.dispatcher is self.dispatcher else self.dispatcher.root

    def timeline(self, owner: Owner, unit: int, unscaled: bool) -> Timeline:
        game_time: GameTime | None = self.times.unscaled if unscaled else owner.game_time
        if game_time is None:
            game_time = self.times.engines
        return game_time.timelines[unit]


def _steps_as_script(job: Job[Any]) -> bool:
    """Not one that has only given way, or that I/O or a thread has woken."""
    is_set_apart = job._set is not None and (job._set.is_bulk or job._set.is_part_of_frame)
    if is_set_apart or not job._owner.steps_in_frames:
        return False
    if not job._has_stepped or job._throw is not None:
        return True
    return isinstance(job._fut_waiter, Promise) and type(job._fut_waiter) is not Call
