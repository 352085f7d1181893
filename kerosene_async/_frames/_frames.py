"""The beginning and the end of each frame, and of all frames. A driver says when."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any

from .. import _time
from .._collector import Collector
from .._core import (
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
    owner_of,
    start_in_frame,
    stop_jobs,
)
from .._errors import ClosedError, log
from .._gate import FrameGate
from .._jobs import Deadline, close_owner
from .._threads import MailQueue
from ._clock import STALL, Beat, Clock
from ._late import LateWatch
from ._sequence import PRESENT, Sequence
from ._slow import MAIL, SCRIPTS, SlowFrames
from ._stats import FrameLog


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
        self._collector: Collector = dispatcher.locals[Collector]
        self.beat = beat
        self.vsync = vsync
        self.period = beat.period  # or that of the display, once it paces the frames
        self.jobs = FrameJobs(dispatcher)
        steps = StepCounter(beat.fixed_hz)
        self.times = GameTimes(dispatcher.loop, clock._game_time, steps, self.demand)
        self.scripts = scripts = Scripts(dispatcher, self.times, self.jobs, beat.period)
        self._slow = SlowFrames(dispatcher, self._collector, mail, threads_busy_since)
        self.sequence = Sequence(dispatcher, self.jobs, scripts, beat, self._slow, self.demand)
        self.log = FrameLog(scripts, self._slow.recent)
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
        self._collector.before_first_frame()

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
        clock = self.clock
        self._begin_frame()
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
            elapsed = single_step if clock.paused else unscaled
            self.sequence.begin_frame(self.index, real_dt)
            self.scripts.begin_frame(unscaled, elapsed)
            if elapsed is not None:
                await self.sequence.run_tickers(min(elapsed, MAX_DT))
            await self.sequence.run_hooks()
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
        has_spare_time = self.has_spare_time()
        self._collector.frame_ended(collects=has_spare_time)
        self._gate.end()

    def _may_deliver(self) -> bool:
        if self.began_at is None:
            return not self._ticking
        ready = self._dispatcher.policy.ready
        if ready.frame.count or ready.tied.count:
            self._mail.waker.wake()  # ask again next turn: by then that job may be waiting for this mail
            return False
        return True

    def _on_stalled(self) -> None:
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
