"""The watchdog: says what holds the main thread, starves a priority, or slows or stalls a frame.

A timer on the loop beats twice per limit, so the watchdog adds nothing to a job's step. Two things can fail:

- A *hold* keeps the loop from turning. A thread sees that the beat is late, and reads the loop's stack.
  Without threads, the watchdog judges each step after its end.
- A *stall* is work that makes no progress while the loop turns. Each beat looks for stalls, and reports one
  that has lasted for `_PATIENCE` limits.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
import sys
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any

from .. import _checks, _time
from .._assembly import Assembly
from .._asyncio import users_line
from .._collector import Collector, last_request
from .._core import (
    Dispatcher,
    Instrument,
    Job,
    Priority,
    Role,
    current_owner,
    no_scheduler,
    open_dispatchers,
    owner_of,
    state_of,
)
from .._errors import MOST_SHOWN, log
from .._frames import BLOCKED, COLLECTOR, Frames, SlowFrame, TickDriver
from .._gate import GIL_ADVICE, referee
from .._jobs import job_info, live_jobs, scheduler_stats
from .._platform import CPU_CLOCK_STEP, timers_are_prompt_since
from .._threads import default_workers
from ._text import counted, duration, many_lines, place, slow_frame

DEFAULT_LIMIT = 0.1
_PATIENCE = 10  # times the limit: for a stall, and for a hold while modules start or stop
_QUIET = 10.0  # seconds before the same cause is reported again
_MOST_REPORTS = 5  # of any kind, in that time
_OFTEN, _OUT_OF = 30, 90  # a cause persists when it slows this many frames out of that many
_LONGEST_JOIN = DEFAULT_LIMIT * _PATIENCE  # the thread may be stuck in a log handler

_LOOP_RUNNERS = ("asyncio.runners", "kerosene_async._hosted")  # these and their callers are outside the loop

_ADVICE = (
    "Await maybe_yield() in long loops, and give blocking calls to a pool. "
    "An await whose result is ready, such as Queue.get() on a queue with items, does not give way."
)


class RateLimit:
    """Decides which reports are logged. Any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: dict[object, float] = {}
        self._held_back = 0

    def admit(self, cause: object, *, new: bool = True) -> str | None:
        """None if this report must be dropped; else a note of how many `new` ones were, to add to it."""
        now = _time.now()
        with self._lock:
            self._recent = {other: at for other, at in self._recent.items() if now - at < _QUIET}
            if cause in self._recent or len(self._recent) >= _MOST_REPORTS:
                self._held_back += new
                return None
            self._recent[cause] = now
            held_back, self._held_back = self._held_back, 0
        return f" ({counted(held_back, 'earlier report')} held back)" if held_back else ""


class SlowFrameReporter(Instrument):
    """Logs a frame that is slower than `limit`, and once for each cause that persists."""

    def __init__(
        self,
        limit: float,
        admit: Callable[[object], str | None],
        last_suspension: Callable[[], tuple[float, float]],
    ) -> None:
        self.limit = limit
        self.held_at = -math.inf  # when the watchdog last saw a hold, whose report says more than ours could
        self._admit = admit
        self._last_suspension = last_suspension
        self._indexes: dict[str, deque[int]] = {}  # by cause
        self._reported: set[str] = set()

    def slow_frame(self, slow: SlowFrame) -> None:
        excused_at = last_request.ended_at if slow.cause == COLLECTOR else self.held_at
        if slow.cause == BLOCKED or _time.now() - excused_at < slow.seconds + self.limit:
            return  # a blocking call is reported as a hold
        resumed_at, suspended_for = self._last_suspension()
        # A suspension is nobody's fault, if it fell in this frame and the rest is within the limit.
        if _time.now() - resumed_at < slow.seconds and slow.seconds - suspended_for < self.limit:
            return
        indexes = self._indexes.setdefault(slow.cause, deque(maxlen=_OFTEN))
        indexes.append(slow.index)
        if len(indexes) == _OFTEN and slow.index - indexes[0] < _OUT_OF and slow.cause not in self._reported:
            if (note := self._admit(("often slow", slow.cause))) is not None:
                self._reported.add(slow.cause)
                log.warning("frames are often slow%s. The last, %s. %s", note, slow_frame(slow), slow.advice)
        elif slow.seconds >= self.limit and (note := self._admit(("slow", slow.cause))) is not None:
            log.warning("frame %d was slow%s, %s. %s", slow.index, note, slow_frame(slow), slow.advice)


class Watchdog(Instrument):
    """The one watchdog of a dispatcher. Each block that wants it adds a limit, and the shortest applies."""

    def __init__(self, dispatcher: Dispatcher, limit: float) -> None:
        self._dispatcher = dispatcher
        self._engine: Assembly | None = dispatcher.locals.get(Assembly)
        # The watchdogs of two schedulers on one loop see the same holds, so they share a rate limit.
        others = (each.locals.get(Watchdog) for each in open_dispatchers.get(dispatcher.loop, ()))
        self._reports: RateLimit = next((dog._reports for dog in others if dog), RateLimit())
        self._slow_frames = SlowFrameReporter(limit, self._reports.admit, self._last_suspension)
        self._collector: Collector = dispatcher.locals[Collector]
        self._collector.watch()
        self.limits = [limit]
        self._wake = threading.Event()  # tells the thread that `limits` has changed
        self._nap = (math.inf, 0.0)  # when the thread should wake, and the processor time as it dozed off
        self._suspension = (-math.inf, 0.0)  # when the last one ended, and its length
        self._explained = False  # a hold has been seen since the last beat; the thread sets it too
        self._thread: threading.Thread | None = None
        self._apply_limit()
        if default_workers() if self._engine is None else self._engine.settings.workers:
            self._thread = threading.Thread(target=self._watch, name="kerosene-watchdog", daemon=True)
            try:
                self._thread.start()
            except RuntimeError:  # the system has no thread to give
                self._timer.cancel()
                raise
        else:
            dispatcher.instruments.attach(self)
        dispatcher.instruments.attach(self._slow_frames)

    @staticmethod
    def add_limit(dispatcher: Dispatcher, limit: float) -> Watchdog:
        """Start the dispatcher's watchdog, or share the one that it has."""
        dog: Watchdog | None = dispatcher.locals.get(Watchdog)
        if dog is None:
            dog = dispatcher.locals[Watchdog] = Watchdog(dispatcher, limit)
        else:
            dog.limits.append(limit)
            dog._follow_limits()
        return dog

    def remove_limit(self, limit: float) -> threading.Thread | None:
        """The last removal stops the watchdog, and returns its thread for the caller to wait for."""
        self.limits.remove(limit)
        if self.limits:
            self._follow_limits()
            return None
        del self._dispatcher.locals[Watchdog]
        self._timer.cancel()
        self._wake.set()
        self._dispatcher.instruments.detach(self)
        self._dispatcher.instruments.detach(self._slow_frames)
        return self._thread

    def _follow_limits(self) -> None:
        if min(self.limits) != self._limit:
            if self._running_job() is None:  # a job's step is judged as a whole
                self.check_beat()  # the next beat will not see what came before
            self._timer.cancel()
            self._apply_limit()
            self._wake.set()

    def _apply_limit(self) -> None:
        self._limit = self._slow_frames.limit = min(self.limits)
        self._period = min(max(self._limit / 2, _time.MILLISECOND), _time.LONGEST_WAIT, threading.TIMEOUT_MAX)
        self._stalled_beats: dict[object, int] = {}
        self._set_timer()

    # On either thread.

    def _running_job(self) -> Job[Any] | None:
        """Through asyncio, which any thread may ask. The dispatcher's own field is for the loop's thread."""
        task: Any = asyncio.current_task(self._dispatcher.loop)
        return task if type(task) is Job else None

    def _allowance(self) -> float:
        """How long the code that runs now may hold the loop."""
        if self._engine is None:
            return self._limit
        frames, job = self._engine.frames, self._running_job()
        is_before_frames = frames.index == 0 and frames.began_at is None
        prepares = is_before_frames and job is not None and owner_of(job).role is not Role.USER
        # A hidden window's flip can block for a long time.
        return self._limit * (
            _PATIENCE if not self._engine.running or prepares or frames.is_presenting else 1
        )

    def _has_frames(self) -> bool:
        return self._engine is not None and self._engine.frames.are_needed()

    def _blames_collection(self, held: float) -> bool:
        """Whether garbage collection took most of a hold. If so, this reports it."""
        seconds = self._collector.seconds - self._collected
        if seconds < held / 2:
            return False
        # A slow frame's report says more, and the engine's own collection before the first is on purpose.
        is_requested = _time.now() - last_request.ended_at < held
        if (
            not (self._has_frames() or is_requested)
            and (note := self._reports.admit("collection")) is not None
        ):
            text = "a garbage collection held the main thread for %s%s. %s"
            log.warning(text, duration(seconds), note, self._collector.advice)
        return True

    def _blames_long_call(self, held: float) -> bool:
        """The same for a call on another thread that kept the GIL."""
        now = _time.now()
        seconds, names = referee.long_calls(now - held, now)
        if seconds < held / 2:
            return False
        if not self._has_frames() and (note := self._reports.admit(("GIL", names), new=False)) is not None:
            log.warning("%s kept the GIL for %s%s. %s", names, duration(seconds), note, GIL_ADVICE)
        return True

    def _loop_runs_since(self) -> float:
        """When a host's current tick began; infinity between ticks, and minus infinity with no host."""
        driver = self._engine and self._engine.driver
        return driver.loop_runs_since if isinstance(driver, TickDriver) else -math.inf

    def _last_suspension(self) -> tuple[float, float]:
        """When the process was last resumed, and how long it had slept. Either thread may wake first."""
        due, cpu = self._nap
        now = _time.now()
        # The thread is late, though nothing used the processor: so the whole process was suspended.
        if (missing := now - due - (_time.process_cpu() - cpu)) > self._period + CPU_CLOCK_STEP:
            self._suspension = (now, missing)
        return self._suspension

    # On the watchdog's thread.

    def _doze(self, seconds: float) -> bool:
        """False once the watchdog has stopped, or its loop was closed with the watchdog still on."""
        self._nap = (_time.now() + seconds, _time.process_cpu())
        if self._wake.wait(seconds):
            self._wake.clear()  # before the fields are read, or a change could be missed
        return bool(self.limits) and not self._dispatcher.loop.is_closed()

    def _progress(self) -> tuple[Job[Any] | None, float, float, float]:
        """What stays the same for as long as one hold lasts."""
        return self._running_job(), self._dispatcher.turns.stamp, self._beat_due, self._loop_runs_since()

    def _watch(self) -> None:
        dispatcher = self._dispatcher
        started = _time.now()
        nap, seen = self._period, None
        while self._doze(nap):
            resumed_at, _ = self._last_suspension()
            now = _time.now()
            job, stamp, began, runs_since = progress = self._progress()
            if runs_since == -math.inf and not dispatcher.loop.is_running():
                started, self._explained = now, True  # the loop's owner has stopped it, which is no hold
            if dispatcher.turns.timer is None:  # the stamp is when this step began, or the last one ended
                is_ours = job is not None and owner_of(job).dispatcher is dispatcher
                began = stamp if is_ours else max(began, stamp)
            held = now - max(began, started, resumed_at, runs_since)
            remaining = self._allowance() - held
            nap = min(self._period, max(remaining, _time.MILLISECOND)) if remaining > 0 else self._period
            if remaining <= 0:
                stack = _stack(sys._current_frames().get(dispatcher.thread))
                if self._progress() == progress:  # or the loop has moved on, and the stack is an innocent's
                    self._report_hold(job, stack, now, held, new=seen != began)
                    seen = began
                del stack
            del job, progress  # the thread must keep nothing alive while it dozes

    def _report_hold(
        self, job: Job[Any] | None, stack: list[tuple[FrameType, int]], now: float, held: float, *, new: bool
    ) -> None:
        if self._blames_long_call(held):
            return
        users = [each for each in stack if users_line([each[0]])]
        is_polling = users and _module_of(users[0][0]) == "selectors"
        if not stack or (job is None and (is_polling or not users)):
            return  # between callbacks: if one of them was at fault, the beat will say so
        self._explained = True
        modules = {_module_of(frame) for frame, _ in stack}
        is_collecting = any(each.startswith("kerosene_async._collector") for each in modules)
        if self._blames_collection(held) or (is_collecting and self._has_frames()):
            return
        self._slow_frames.held_at = now
        if modules & {"bdb", "pydevd"}:
            return  # stopped in a debugger
        stack = users or stack
        frame, line = stack[-1]
        where = place(f"{frame.f_code.co_filename}:{line}")
        who = "a task or callback" if job is None else _describe(job)
        if new:
            self._dispatcher.instruments.tell("span", "hitch", f"{who} at {where}", now - held, now)
        if (note := self._reports.admit(("hold", who), new=new)) is not None:
            lines = many_lines("".join(traceback.StackSummary.extract(stack[-MOST_SHOWN:]).format()))
            text = "%s has held the main thread for %s so far, at %s%s\n%s%s"
            log.warning(text, who, duration(held), where, note, lines, _ADVICE)

    # On the loop's thread.

    def stepped(self, job: Job[Any], start: float, end: float) -> None:
        if end - start < self._limit or self._dispatcher.turns.timer is not None:
            return
        self._explained = True
        if end - start >= self._allowance() and not self._blames_collection(end - start):
            self._slow_frames.held_at = _time.now()
            who = _describe(job)
            self._dispatcher.instruments.tell("span", "hitch", who, start, end)
            if (note := self._reports.admit(("hold", who))) is not None:
                where = "" if job.done() else job_info(job).where
                until = f"it waited at {place(where)}" if where else "it ended" if job.done() else "it waited"
                text = "%s held the main thread for %s, until %s%s. %s"
                log.warning(text, who, duration(end - start), until, note, _ADVICE)

    def _set_timer(self) -> None:
        """Set the next beat, and note what that beat will compare with."""
        self._beat_due = _time.now() + self._period
        self._was_running = self._engine is None or self._engine.running
        self._cpu, self._collected = _time.thread_cpu(), self._collector.seconds
        self._timer = self._dispatcher.call_later(self._period, self._beat)

    def _beat(self) -> None:
        self.check_beat()
        self._set_timer()
        before, self._stalled_beats = self._stalled_beats, {}
        patience = 2 * _PATIENCE  # in beats, and not in seconds, to which a hold would add
        for cause, progress, report in self._stalls():
            beats = self._stalled_beats[cause, progress] = before.get((cause, progress), -1) + 1
            if beats >= patience and (note := self._reports.admit(cause, new=beats == patience)) is not None:
                report(duration(beats * self._period), note)

    def check_beat(self) -> None:
        """Report that the beat is late, unless the cause has been seen."""
        late = _time.now() - max(self._beat_due, self._loop_runs_since(), timers_are_prompt_since())
        allowance = self._allowance() if self._was_running else self._limit * _PATIENCE
        explained, self._explained = self._explained, False
        if explained or late < allowance or self._blames_collection(late) or self._blames_long_call(late):
            return
        if self._thread is None:
            cause = "by a task or callback, or was suspended"
        elif _time.thread_cpu() - self._cpu >= max(allowance - CPU_CLOCK_STEP, allowance / 2):
            cause = "by one operation that kept the GIL; a trace will show where"
        else:
            return
        self._slow_frames.held_at = _time.now()
        if (note := self._reports.admit("late")) is not None:
            text = "the main thread was held for at least %s %s%s. %s"
            log.warning(text, duration(late), cause, note, _ADVICE)

    def _stalls(self) -> Iterator[tuple[object, object, Callable[[str, str], None]]]:
        """Each thing that waits now: its cause, a value that any progress changes, and its report."""
        policy, engine = self._dispatcher.policy, self._engine
        for priority, lane in ((Priority.MEDIUM, policy.ready.medium), (Priority.LOW, policy.ready.low)):
            if lane.count:
                yield priority, lane.seconds, partial(_report_starved, self._dispatcher, priority)
        if engine is None:
            return
        frames = engine.frames
        if frames.began_at is not None:
            yield "frame", frames.index, partial(_report_frame, frames)
        job = frames.late_watch.starting
        if job is not None and frames.times.moments and policy.is_idle() and not engine.pools.have_calls():
            yield "start", None, partial(_report_start, job)


def _report_starved(dispatcher: Dispatcher, priority: Priority, waited: str, note: str) -> None:
    ahead = Counter(
        _describe(job)
        for job in live_jobs(dispatcher, with_tasks=True)
        if job.priority < priority and state_of(job) != "waiting"
    )
    ready = counted(scheduler_stats(dispatcher).ready[priority], "ready job")
    names = ", ".join(who for who, _ in ahead.most_common(MOST_SHOWN)) or "a stream of short jobs"
    text = (
        "%s is starved: none of its %s has run for %s%s. Ahead of them: %s. "
        "Lower the priority of work that never ends, or have it wait."
    )
    log.warning(text, priority.name, ready, waited, note, names)


def _report_frame(frames: Frames, waited: str, note: str) -> None:
    awaited = list(frames.jobs.awaited())
    lines = "".join(map(_whereabouts, awaited[:MOST_SHOWN]))
    text = (
        "frame %d has waited %s for %s%s:\n%s"
        "Spawn work that outlasts a frame with ctx.spawn(), and do not await it in a frame."
    )
    log.warning(text, frames.index, waited, counted(len(awaited), "job"), note, lines)


def _report_start(job: Job[Any], waited: str, note: str) -> None:
    text = (
        "no frame can run until a module has started%s:\n%s"
        "If that awaits work which waits in game time, spawn the work and do not await it there."
    )
    log.warning(text, note, _whereabouts(job))


def _describe(job: Job[Any]) -> str:
    module = owner_of(job).account.module
    kind = "task" if owner_of(job).role is Role.TASK else "job"
    return f"{kind} {job.get_name()!r}" + ("" if module is None else f" of module {module!r}")


def _whereabouts(job: Job[Any]) -> str:
    info = job_info(job)
    return f"  {_describe(job)}, {info.state}" + (f" at {place(info.where)}\n" if info.where else "\n")


def _stack(innermost: FrameType | None) -> list[tuple[FrameType, int]]:
    """What the event loop is running, outermost first, with the line numbers of this moment."""
    frames = () if innermost is None else traceback.walk_stack(innermost)
    inside = itertools.takewhile(lambda each: not _runs_loop(each[0]), frames)
    return [(frame, line or 0) for frame, line in inside][::-1]


def _runs_loop(frame: FrameType) -> bool:
    return _module_of(frame) in _LOOP_RUNNERS or frame.f_code.co_qualname == "BaseEventLoop.run_forever"


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@contextlib.contextmanager
def watching(dispatcher: Dispatcher, limit: float) -> Iterator[None]:
    """For run(), which may block while the thread ends."""
    dog = Watchdog.add_limit(dispatcher, limit)
    try:
        yield
    finally:
        if thread := dog.remove_limit(limit):
            thread.join(_LONGEST_JOIN)


class _Watching:
    name = "watchdog"  # as a module

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._dog: Watchdog | None = None

    async def __aenter__(self) -> None:
        owner = current_owner()
        if owner is None:
            raise no_scheduler("watchdog()")
        if self._dog is not None:
            raise RuntimeError("this watchdog is already watching: call watchdog() again for another")
        self._dog = Watchdog.add_limit(owner.dispatcher, self._limit)

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        dog, self._dog = self._dog, None
        assert dog is not None
        thread = dog.remove_limit(self._limit)
        if kind is GeneratorExit:  # it may not suspend, and the thread ends by itself
            return
        if not dog.limits:
            dog.check_beat()  # the block may have ended with a hold, and no beat will follow
        if thread is not None:
            give_up_at = _time.now() + _LONGEST_JOIN
            thread.join(_time.MILLISECOND)  # enough for a thread that has only to wake
            while thread.is_alive() and _time.now() < give_up_at:
                await asyncio.sleep(_time.MILLISECOND)


def watchdog(limit: float = DEFAULT_LIMIT) -> contextlib.AbstractAsyncContextManager[None, None]:
    """Inside `async with`, log what holds the loop for `limit` seconds, starves a priority or slows a frame.

    Use it on the thread of an open Scheduler or Engine, or list it as a module. If that has a watchdog
    already, as under run(), the two act as one with the shorter limit. Leaving may suspend until the
    watchdog's thread has ended, for a second at most. If that is cancelled, the thread still ends.
    """
    return _Watching(_checks.number("the watchdog's limit", limit))
