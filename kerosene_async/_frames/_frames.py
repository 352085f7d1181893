"""One frame, the watch on it when it is late, and the background time after it. A driver begins each."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from .. import _time
from .._core import (
    DEADLOCK,
    MAX_DT,
    TO_BACK_OF_LEVEL,
    Dispatcher,
    FrameJobs,
    GameTimes,
    Job,
    JobSet,
    Latch,
    Owner,
    Role,
    Scripts,
    StepCounter,
    failure_of,
    holding_up,
    owner_of,
    refuse_waits,
    start_in_frame,
    stop_jobs,
    wait_only_for,
)
from .._errors import ClosedError, log
from .._jobs import Deadline, Timer, call_after, close_owner
from .._threads import FrameGate, MailQueue
from ._background import Background
from ._clock import STALL, Beat, Clock
from ._collector import Collector
from ._sequence import PRESENT, Sequence
from ._stats import MAIL, FrameLog, SlowFrames

# A search for deadlocks visits every waiter. The frame must have waited this long for each, which keeps the
# searches to about a tenth of its time.
_PATIENCE_PER_WAITER = 20e-6

_PROBLEM = (
    f"waits for a later frame, but a frame awaits it, {DEADLOCK} "
    "If the frame awaits scope.aclose(), call scope.close() there."
)
_PROBLEM_AT_START = (
    "waits for a frame, but {!r} awaits it, and no frames run while modules start. "
    "Spawn the work with ctx.spawn(), and do not await it there."
)


class LateWatch:
    """Looks after a late frame, or a long start, that may be waiting for what only its end can bring."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        jobs: FrameJobs,
        scripts: Scripts,
        beat: Beat,
        on_stalled: Callable[[], object],
    ) -> None:
        self._dispatcher = dispatcher
        self._jobs = jobs
        self._scripts = scripts
        self._times = scripts.times
        self._late_after = beat.patience
        # A stall changes what a frame does, and stepped runs must not differ with the speed of the machine.
        self._stalled_after = 1.0 if beat.is_exact else STALL
        self.starting: Job[Any] | None = None  # the job of the module that the first frame waits for
        self._on_stalled = on_stalled
        self._began_at = self._checked_at = self._searched_at = 0.0
        self._timer: Timer | None = None
        self._is_watching = self._is_put_off = False

    def begin(self, now: float) -> None:
        self._began_at = self._checked_at = self._searched_at = now
        self._is_watching = True
        if not self._is_put_off:
            self._set_timer()

    def end(self) -> None:
        self._is_watching = False
        if self._timer is not None:
            self._timer.cancel()

    @contextlib.contextmanager
    def put_off(self) -> Iterator[None]:
        """For a block in which no timer could fire. A frame that also ends in it then costs none."""
        self._is_put_off = True
        try:
            yield
        finally:
            self._is_put_off = False
            if self._is_watching:
                self._set_timer()

    @contextlib.contextmanager
    def watching_start(self, job: Job[Any]) -> Iterator[None]:
        """For a block in which `job` runs the `preload` or `start` of one of the engine's modules."""
        self.starting = job
        self._timer = call_after(self._dispatcher, STALL, self._check_start, job)
        try:
            yield
        finally:
            self.starting = None
            self._timer.cancel()

    def _check_start(self, job: Job[Any]) -> None:
        """A start may rightly be long, so this waits for its other work to end, which may win a race."""
        owners = list(self._dispatcher.owners) if self._times.moments else []
        everyone = [each for owner in owners for each in owner.jobs()]
        patience = max(STALL, _PATIENCE_PER_WAITER * len(everyone))
        self._timer = call_after(self._dispatcher, patience, self._check_start, job)
        waiters = holding_up([job], self._times.waiters())
        if waiters and wait_only_for(holding_up([job], everyone), waiters):
            self._refuse(waiters, _PROBLEM_AT_START.format(job.get_name()))

    def _set_timer(self) -> None:
        self._timer = call_after(self._dispatcher, self._late_after, self._check)

    def _check(self) -> None:
        self._set_timer()
        now = _time.now()
        has_stalled = now - self._began_at > self._stalled_after
        was_blocked = now - self._checked_at > self._late_after + STALL / 2
        self._checked_at = now
        if has_stalled:
            self._on_stalled()
        if was_blocked or self._dispatcher.policy.ready.frame.count:
            return  # it is slow, but not waiting
        scripts = self._scripts
        if has_stalled and scripts.held():  # it may be waiting for one in another way, as on an Event
            scripts.release_all()
        elif now - self._searched_at >= _PATIENCE_PER_WAITER * (self._times.count_waiters() + scripts.woken):
            self._searched_at = now
            self._search(has_stalled)

    def _search(self, has_stalled: bool) -> None:
        awaited, scripts = self._jobs.awaited(), self._scripts
        for script in holding_up(awaited, scripts.held()):
            scripts.release_one(script)
        if has_stalled:
            self._refuse(holding_up(awaited, self._times.waiters()), _PROBLEM)

    def _refuse(self, waiters: list[Any], problem: str) -> None:
        refuse_waits(waiters, self._times, problem)


# A frame with less time than this to spare before its refresh is *lean*: it puts off the collection of young
# objects and the background jobs, though for no longer than that.
_TIGHT = 0.0003
_LONGEST_LEAN = 0.1

# However late the next frame is, jobs get a *gap* before it: the time that their levels are owed, within
# these bounds. Where a refresh or a host's budget is at stake, the gap shrinks to fit, down to the shortest.
_USUAL_GAP = 0.0005
_LONGEST_GAP = 0.003
_SHORTEST_GAP = 0.0001


class Frames:
    """A driver calls `run_frame`, `run_background` and `present`, in a job from `start_driver`."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        mail: MailQueue,
        gate: FrameGate,
        clock: Clock,
        beat: Beat,
        vsync: bool,
        collector: Collector | None,
        threads_busy_since: Callable[[float], list[str]],
        on_fatal: Callable[[BaseException], object],
    ) -> None:
        self.clock = clock
        self._collector = collector
        self.beat = beat
        self.period = beat.period  # or that of the display, once it paces the frames
        self.jobs = FrameJobs(dispatcher)
        steps = StepCounter(beat.fixed_hz, beat.is_exact)
        self.times = GameTimes(dispatcher.loop, clock._game_time, steps, self.demand)
        self.scripts = scripts = Scripts(dispatcher, self.times, self.jobs, beat.period)
        self._slow = SlowFrames(dispatcher, self.collector_seconds, mail, threads_busy_since)
        self.sequence = Sequence(dispatcher, self.jobs, scripts, beat, self._slow, self.demand)
        self.log = FrameLog(scripts, self._slow)
        self.index = 0  # of the next frame, or the one under way
        self.began_at: float | None = None  # in real time, while a frame is under way
        self.spare_time: Callable[[float], float] | None = None  # under vsync: what is left at a given time
        self._is_lean = False
        self._lean_until = math.inf
        self.is_presenting = False
        self.halted = False  # the world stands still, for the modules to stop
        self._dispatcher = dispatcher
        self._mail = mail
        self._gate = gate
        self._vsync = vsync
        self._on_fatal = on_fatal
        self._background = Background(dispatcher)
        self._driver_owner = Owner(dispatcher, "the frame loop", Role.ENGINE)
        self._drivers = JobSet(self._driver_gave_no_result)
        self._demand = Latch()
        self._frame_ended = Latch()
        self._ticking = False
        self.late_watch = LateWatch(dispatcher, self.jobs, scripts, beat, self._on_stalled)
        self._mail_seen = 0
        self._after_frame: list[Callable[[], object]] = []
        mail.may_deliver = self._may_deliver
        dispatcher.locals[Beat] = beat

    @property
    def stopping(self) -> bool:
        """No further frame begins."""
        return self._dispatcher.stopping

    def collector_seconds(self) -> float:
        """The time that collections have taken so far; 0 if the engine does not time them."""
        return 0.0 if self._collector is None else self._collector.seconds

    def start_driver(self, coro: Coroutine[Any, Any, None]) -> JobSet:
        """Run `coro` ahead of every other job. Return a set that holds that job until it ends."""
        owner = self._driver_owner
        start_in_frame(self._drivers, owner, coro, "frames", owner.new_context())
        return self._drivers

    def _driver_gave_no_result(self, driver: Job[None]) -> None:
        if failure := failure_of(driver):
            error = failure.take()
            if isinstance(error, Exception):
                log.error("the frame loop failed, so the engine stops", exc_info=error)
            self._on_fatal(error)

    def are_needed(self) -> bool:
        return self.sequence.has_work() or self.times.moments > 0

    def between_frames(self, fn: Callable[[], object]) -> None:
        """Call `fn` now, or when the frame under way has ended."""
        if self.began_at is None:
            fn()
        else:
            self._after_frame.append(fn)

    def demand(self) -> None:
        self._demand.open()

    async def wait_for_demand(self) -> None:
        self.set_ticking(False)
        self._demand = Latch()
        await self._demand.wait()
        self._slow.restart()

    def set_ticking(self, ticking: bool) -> None:
        """While frames follow each other, mail waits for the next."""
        self._ticking = ticking
        if not ticking and self._mail.queue:
            self._mail.waker.wake()

    def prepare(self) -> None:
        """For a driver that keeps real time, before its first frame."""
        if self._collector is not None:
            self._collector.before_first_frame()

    async def run_background(
        self, until: float, *, spare: float = math.inf, ends_when_idle: bool = False
    ) -> None:
        """`spare` is how long jobs can run without making a refresh or a host late."""
        if self.stopping or (self._is_lean and until <= self._dispatcher.turns.now()):
            return
        gap = self._gap(spare)
        gap_ends_at = self._dispatcher.turns.stamp + gap
        await self._background.run(until, gap, ends_when_idle)
        self.check_delay(max(until, gap_ends_at))

    async def present_and_run_until_idle(self, until: float, *, spare: float = math.inf) -> None:
        """For a driver that keeps no beat. With vsync the flip may block, so the jobs go first."""
        if not self._vsync:
            await self.present()
        await self.run_background(until, spare=spare, ends_when_idle=True)
        if self._vsync:
            await self.present()

    async def run_background_until_due(self) -> None:
        """For a driver that cannot tell when the next frame will be, and sets `policy.frame_due_at`."""
        policy = self._dispatcher.policy
        try:
            await policy.set_frame_due(math.inf, self._gap(math.inf))
        finally:
            policy.clear_frame_due()

    def _gap(self, spare: float) -> float:
        wanted = max(self._dispatcher.policy.seconds_owed(), _USUAL_GAP)
        return min(wanted, _LONGEST_GAP, max(spare, _SHORTEST_GAP))

    def check_delay(self, due: float) -> None:
        """The next frame is about to begin. Note the cause if that is well after `due`."""
        if self.index:
            self._slow.check_background(self.index, due, self.period)

    async def run_frame(
        self, real_dt: float, elapsed: float | None = None, single_step: float | None = None
    ) -> None:
        """Game time moves by `elapsed`, or else `real_dt`. While paused, it moves by `single_step`."""
        clock = self.clock
        self._begin_frame()
        try:
            if self._mail.queue:
                self._mail.deliver()
                await TO_BACK_OF_LEVEL  # a mark counts only the steps that have ended
                self._slow.mark(MAIL, "")
            unscaled = real_dt if elapsed is None else elapsed
            elapsed = single_step if clock.paused else unscaled
            self.sequence.begin_frame()
            self.scripts.begin_frame(unscaled, elapsed)
            if elapsed is not None:
                await self.sequence.run_tickers(min(elapsed, MAX_DT))
            await self.sequence.run_hooks(self.index, real_dt)
            self._slow.check_frame(self.index, self.period)
        finally:
            self._end_frame(real_dt)

    async def present(self) -> None:
        """Call the `present` hooks. They count as part of the last frame, but not towards its time."""
        if self.sequence.hooks[PRESENT] and not self.stopping:
            self._begin_watching()
            self.is_presenting = True
            try:
                await self.sequence.run_present()
            finally:
                self.is_presenting = False
                self._end_watching()
                self._slow.restart()

    def _begin_watching(self) -> None:
        """Until `_end_watching`, the driver waits for a user's code, which may be waiting for anything."""
        dispatcher = self._dispatcher
        self.began_at = _time.now()
        self._frame_ended = Latch()
        dispatcher.policy.begin_frame(dispatcher.turns.stamp, self.beat.patience)
        self.late_watch.begin(self.began_at)

    def _end_watching(self) -> None:
        self.began_at = None
        self._dispatcher.policy.end_frame()
        self.late_watch.end()
        self._frame_ended.open()
        while self._after_frame:
            self._after_frame.pop(0)()

    def _begin_frame(self) -> None:
        self._gate.begin()
        self._begin_watching()
        self._slow.restart()
        self.jobs.open(self.index)
        if self._collector is not None:
            self._collector.frame_began()

    def _end_frame(self, real_dt: float) -> None:
        began_at, ended_at = self.began_at or 0.0, _time.now()
        self.jobs.open_index = None
        self._end_watching()
        self.scripts.release_all()  # if the frame was cut short
        delivered = self._mail.meter.total
        self.log.add(began_at, ended_at - began_at, real_dt, delivered - self._mail_seen)
        self._mail_seen = delivered
        self.index += 1
        if self._dispatcher.instruments.want_spans:
            self._dispatcher.instruments.tell("span", "frame", self.index - 1, began_at, ended_at)
        self._slow.restart()
        if self.spare_time is not None:
            self._choose_lean(self.spare_time)
        if self._collector is not None:
            self._collector.frame_ended(collects=not self._is_lean)
        self._gate.end()

    def _choose_lean(self, spare_time: Callable[[float], float]) -> None:
        now = self._dispatcher.turns.now()
        self._is_lean = spare_time(now) < _TIGHT and now < self._lean_until
        if not self._is_lean or self._lean_until == math.inf:
            self._lean_until = now + _LONGEST_LEAN

    def _has_own_job_ready(self) -> bool:
        ready = self._dispatcher.policy.ready
        return bool(ready.frame.count or ready.tied.count)

    def _may_deliver(self) -> bool:
        if self.began_at is None:
            return not self._ticking
        if self._has_own_job_ready():
            self._mail.waker.wake()  # ask again next turn: by then that job may be waiting for this mail
            return False
        return True

    def _on_stalled(self) -> None:
        if self._collector is not None:
            self._collector.let_in()

    def abort(self) -> None:
        """After a fatal error: call no further hook."""
        stop_jobs(self._drivers.jobs())

    async def halt(self, timeout: float) -> None:
        """Let the frame under way end, unless it has stalled; then call no further hook."""
        if self.began_at is not None:
            with Deadline(self._dispatcher, min(timeout, STALL)) as deadline:
                await deadline.wait_for(self._frame_ended)
        close_owner(self._driver_owner, timeout)
        self.set_ticking(False)
        await self._driver_owner.wait()

    def refuse_waits(self) -> None:
        """The engine has stopped."""
        self.scripts.is_closed = True
        self.times.refuse(
            lambda _: ClosedError("a wait in game time cannot return, because the engine has stopped")
        )

    async def cancel_hook(self, timeout: float) -> None:
        """After `halt`, and any grace: end the hook in which the last frame has stalled."""
        for owner in map(owner_of, self.jobs.hook.jobs()):
            close_owner(owner, timeout)
            await owner.wait()
        self.halted = True
