"""The beginning and the end of each frame, the watch on a late one, and the end of all frames."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from .. import _time
from .._collector import Collector
from .._core import (
    DEADLOCK,
    TO_BACK_OF_LEVEL,
    Dispatcher,
    FrameJobs,
    GameTime,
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
from .._errors import halt_error, log
from .._gate import FrameGate
from .._jobs import Deadline, Timer, call_after, close_owner
from .._threads import MailQueue, ThreadSet
from ._clock import STALL, Beat, Clock
from ._sequence import PRESENT, Sequence
from ._stats import MAIL, SCRIPTS, FrameLog, SlowFrames
from ._ticker import FrameTicker, ThreadTicker, Ticker, TickerStats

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


class Frames:
    """A driver calls `run_frame` and `present`, in a job from `start_driver`."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        mail: MailQueue,
        gate: FrameGate,
        clock: Clock,
        beat: Beat,
        vsync: bool,
        threads_busy_since: Callable[[float], list[str]],
        on_fatal: Callable[[BaseException], object],
    ) -> None:
        self.clock = clock
        self.collector: Collector = dispatcher.locals[Collector]
        self.beat = beat
        self.vsync = vsync
        self.period = beat.period  # or that of the display, once it paces the frames
        self.jobs = FrameJobs(dispatcher)
        steps = StepCounter(beat.fixed_hz)
        self.times = GameTimes(dispatcher.loop, clock._game_time, steps, self.demand)
        self.scripts = scripts = Scripts(dispatcher, self.times, self.jobs, beat.period)
        self._slow = SlowFrames(dispatcher, self.collector, mail, threads_busy_since)
        self.sequence = Sequence(dispatcher, self.jobs, scripts, beat, self._slow, self.demand)
        self.log = FrameLog(scripts, mail, self._slow.recent)
        self.index = 0  # of the next frame, or the one under way
        self.began_at: float | None = None  # in real time, while a frame is under way
        self.has_spare_time: Callable[[], bool] = lambda: True  # asked at the end of each frame
        self.is_presenting = False
        self.halted = False  # the world stands still, for the modules to stop
        self._dispatcher = dispatcher
        self._mail = mail
        self._gate = gate
        self._on_fatal = on_fatal
        self._driver_owner = Owner(dispatcher, "the frame loop", Role.ENGINE)
        self._drivers = JobSet(self._driver_gave_no_result)
        self._demand = Latch()
        self._ticking = False
        self.late_watch = LateWatch(dispatcher, self)
        self._after_frame: list[Callable[[], object]] = []
        mail.may_deliver = self._may_deliver
        dispatcher.locals[Beat] = beat

    @property
    def stopping(self) -> bool:
        """No further frame begins."""
        return self._dispatcher.stopping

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

    def check_delay(self, due: float) -> None:
        """The next frame is about to begin. Note the cause if that is well after `due`."""
        if self.index:
            self._slow.check_background(self.index, due, self.period)

    async def start_newcomers(self) -> None:
        """For a driver. Left to the background, their order would depend on real time."""
        self.scripts.note_frame_start()
        has_more = self.scripts.release_newcomers()
        while has_more:
            await TO_BACK_OF_LEVEL
            has_more = self.scripts.release_woken(False)

    async def run_frame(
        self, real_dt: float, elapsed: float | None = None, single_step: float | None = None
    ) -> None:
        """Game time moves by `elapsed`, or else `real_dt`. While paused, it moves by `single_step`."""
        self._gate.begin()
        self._begin_watching()
        self._slow.restart()
        self.jobs.open(self.index)
        self.collector.frame_began()
        try:
            if self.scripts.newcomers:
                await self.start_newcomers()
                self._slow.mark(SCRIPTS, "")
            self.scripts.note_frame_start()
            if self._mail.queue:
                self._mail.deliver()
                await TO_BACK_OF_LEVEL  # a mark counts only the steps that have ended
                self._slow.mark(MAIL, "")
            unscaled = real_dt if elapsed is None else elapsed
            elapsed = single_step if self.clock.paused else unscaled
            self.scripts.begin_frame(unscaled, elapsed)
            await self.sequence.run(self.index, real_dt, elapsed)
            self._slow.check_frame(self.index, self.period)
        finally:
            self._end_frame(real_dt)

    async def present(self) -> None:
        """Call the `present` hooks. They count as part of the last frame, but not towards its time."""
        if self.sequence.hooks[PRESENT] and not self.stopping:
            self._begin_watching()
            self.is_presenting = self._gate.loop.is_presenting = True
            try:
                await self.sequence.call_hooks(PRESENT)
            finally:
                self.is_presenting = self._gate.loop.is_presenting = False
                self._end_watching()
                self._slow.check_present(self.index - 1, self.period)
                self._slow.restart()

    def _begin_watching(self) -> None:
        """Until `_end_watching`, the driver waits for a user's code, which may be waiting for anything."""
        self.began_at = _time.now()
        self._dispatcher.policy.begin_frame(self._dispatcher.turns.stamp, self.beat.patience)
        self.late_watch.begin(self.began_at)

    def _end_watching(self) -> None:
        self.began_at = None
        self._dispatcher.policy.end_frame()
        self.late_watch.end()
        while self._after_frame:
            self._after_frame.pop(0)()

    def _end_frame(self, real_dt: float) -> None:
        began_at, ended_at = self.began_at or 0.0, _time.now()
        self.jobs.open_index = None
        self._end_watching()
        self.scripts.release_all()  # if the frame was cut short
        self.log.add(began_at, ended_at - began_at, real_dt)
        self.index += 1
        if self._dispatcher.instruments.want_spans:
            self._dispatcher.instruments.tell("span", "frame", self.index - 1, began_at, ended_at)
        self._slow.restart()
        self.collector.frame_ended(collects=self.has_spare_time())
        self._gate.end()

    def _may_deliver(self) -> bool:
        if self.began_at is None:
            return not self._ticking
        ready = self._dispatcher.policy.ready
        if ready.frame.count or ready.tied.count:
            self._mail.waker.wake()  # ask again next turn: by then that job may be waiting for this mail
            return False
        return True

    def abort(self) -> None:
        """After a fatal error: call no further hook."""
        stop_jobs(self._drivers.jobs())

    async def halt(self, timeout: float) -> None:
        """Let the frame under way end, unless it has stalled; then call no further hook."""
        if self.began_at is not None:
            self._after_frame.insert(0, (ended := Latch()).open)
            with Deadline(self._dispatcher, min(timeout, STALL)) as deadline:
                await deadline.wait_for(ended)
        close_owner(self._driver_owner, timeout)
        self.set_ticking(False)
        await self._driver_owner.wait()

    def refuse_waits(self) -> None:
        """The engine has stopped."""
        self.scripts.is_closed = True
        self.times.refuse(
            lambda _: halt_error("a wait in game time cannot return, because the engine has stopped")
        )

    async def cancel_hook(self, timeout: float) -> None:
        """After `halt`, and any grace: end the hook in which the last frame has stalled."""
        for owner in map(owner_of, self.jobs.hook.jobs()):
            close_owner(owner, timeout)
            await owner.wait()
        self.halted = True


class LateWatch:
    """Lets a script that a late frame awaits step early, and fails the waits that could never end."""

    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        self._dispatcher = dispatcher
        self._frames = frames
        self._times = frames.times
        self._late_after = frames.beat.patience
        # A stall changes what a frame does, and stepped runs must not differ with the speed of the machine.
        self._stalled_after = 1.0 if frames.beat.is_exact else STALL
        self.starting: Job[Any] | None = None  # the job of the module that the first frame waits for
        self._began_at = self._checked_at = self._searched_at = 0.0
        self._timer: Timer | None = None
        self._is_put_off = False

    def begin(self, now: float) -> None:
        self._began_at = self._checked_at = self._searched_at = now
        if not self._is_put_off:
            self._set_timer()

    def end(self) -> None:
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
            if self._frames.began_at is not None:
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
        """Refuse only once the start waits for nothing else, since its other work may yet win a race."""
        owners = list(self._dispatcher.owners) if self._times.moments else []
        everyone = [each for owner in owners for each in owner.jobs()]
        patience = max(STALL, _PATIENCE_PER_WAITER * len(everyone))
        self._timer = call_after(self._dispatcher, patience, self._check_start, job)
        waiters = holding_up([job], self._times.waiters())
        if waiters and wait_only_for(holding_up([job], everyone), waiters):
            refuse_waits(waiters, self._times, _PROBLEM_AT_START.format(job.get_name()))

    def _set_timer(self) -> None:
        self._timer = call_after(self._dispatcher, self._late_after, self._check)

    def _check(self) -> None:
        self._set_timer()
        now = _time.now()
        has_stalled = now - self._began_at > self._stalled_after
        was_blocked = now - self._checked_at > self._late_after + STALL / 2
        self._checked_at = now
        if has_stalled:
            self._frames.collector.let_in()
        if was_blocked or self._dispatcher.policy.ready.frame.count:
            return  # the frame is slow, but not waiting
        scripts = self._frames.scripts
        if has_stalled and scripts.held():  # the frame may await one in another way, as on an Event
            scripts.release_all()
        elif now - self._searched_at >= _PATIENCE_PER_WAITER * (self._times.moments + scripts.woken):
            self._searched_at = now
            self._search(has_stalled)

    def _search(self, has_stalled: bool) -> None:
        awaited, scripts = self._frames.jobs.awaited(), self._frames.scripts
        for script in holding_up(awaited, scripts.held()):
            scripts.release_one(script)
        if has_stalled:
            waiters = self._times.waiters()
            self._searched_at += _PATIENCE_PER_WAITER * len(waiters)  # a crowd may share one moment
            refuse_waits(holding_up(awaited, waiters), self._times, _PROBLEM)


class TickerSet:
    """The tickers of one module or scope."""

    def __init__(self, owner: Owner, frames: Frames, game_time: GameTime, threaded: bool) -> None:
        self.threads = ThreadSet(owner)
        self._owner = owner
        self._frames = frames
        self._game_time = game_time
        self._threaded = threaded
        self._tickers: list[Ticker] = []
        self._prune_at = 0

    def start(
        self, name: str, fn: Callable[[float], object], hz: float, on_crash: Callable[[BaseException], object]
    ) -> Ticker:
        kind = ThreadTicker if self._threaded else FrameTicker
        ticker = kind(name, self._owner, self._game_time, fn, hz, on_crash)
        if isinstance(ticker, ThreadTicker):
            ticker._start(self.threads)
        else:
            ticker._start(self._frames.beat)
            self._frames.sequence.add_ticker(ticker)
        if len(self._tickers) >= self._prune_at:
            self._tickers = [other for other in self._tickers if not other._stopped]
            # A short list is pruned at each start. A long one must double first, or a crowd is quadratic.
            self._prune_at = 0 if len(self._tickers) < 64 else 2 * len(self._tickers)
        self._tickers.append(ticker)
        if self._frames.halted:
            ticker.stop()
        return ticker

    def move_to(self, game_time: GameTime) -> None:
        self._game_time = game_time
        for ticker in self._tickers:
            ticker._game_time = game_time

    def request_stop(self) -> None:
        for ticker in self._tickers:
            ticker.stop()

    def stats(self) -> list[TickerStats]:
        return [ticker._stats() for ticker in self._tickers.copy()]
