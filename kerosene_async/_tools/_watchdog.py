"""The watchdog: says what holds the main thread, starves a priority, or slows or stalls a frame."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import itertools
import linecache
import math
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any

from .. import _checks, _time
from .._assembly import Assembly
from .._asyncio import users_line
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
from .._errors import log
from .._frames import BLOCKED, COLLECTOR, Collector, SlowFrame, TickDriver, last_request
from .._jobs import job_info, live_jobs, scheduler_stats
from .._platform import CPU_CLOCK_STEP, timers_are_prompt_since
from .._threads import default_workers
from ._text import counted, duration, one_line, place
from ._views import slow_frame

MOST_NAMED = 5  # jobs in one report


class NoEngineChecks:
    """The answers for a Scheduler on its own. Any thread may ask; `check_frame` is for the loop's."""

    def is_running(self) -> bool:
        """False while modules start or stop."""
        return True

    def expects_long_step(self, job: Job[Any] | None) -> bool:
        return False

    def has_had_frames(self) -> bool:
        return False

    def collector_seconds(self) -> float:
        return 0.0

    def loop_runs_since(self) -> float:
        """When the loop's last rest between two ticks ended; infinity while it rests."""
        return -math.inf

    def check_frame(self, patience: int) -> None:
        """Call it on each beat. It reports a frame, or a start, that has waited for `patience` beats."""


class EngineChecks(NoEngineChecks):
    def __init__(self, assembly: Assembly, admit: Callable[..., str | None]) -> None:
        self._assembly = assembly
        self._frames = assembly.frames
        self._admit = admit
        self._index = -1  # of the frame at the last beat
        self._beats = 0  # that this frame has lasted
        self._beats_at_start = 0  # in a row, in which a start kept waits in game time from their frames

    def is_running(self) -> bool:
        return self._assembly.running

    def expects_long_step(self, job: Job[Any] | None) -> bool:
        frames = self._frames
        preparing = (
            frames.index == 0
            and frames.began_at is None
            and job is not None
            and owner_of(job).role is not Role.USER
        )
        # A hidden window's flip can block for a long time.
        return not self.is_running() or preparing or frames.is_presenting

    def has_had_frames(self) -> bool:
        return self._frames.index > 0

    def collector_seconds(self) -> float:
        return self._frames.collector_seconds()

    def loop_runs_since(self) -> float:
        driver = self._assembly.driver
        return driver.loop_runs_since if isinstance(driver, TickDriver) else -math.inf

    def check_frame(self, patience: int) -> None:
        self._check_start(patience)
        frames = self._frames
        began_at = frames.began_at
        self._beats = self._beats + 1 if began_at is not None and frames.index == self._index else 0
        self._index = frames.index
        if began_at is None or self._beats < patience:
            return
        if (note := self._admit("frame", new=self._beats == patience)) is not None:
            awaited = list(frames.jobs.awaited())
            log.warning(
                "frame %d has waited %s for %s%s:\n%s"
                "Spawn work that outlasts a frame with ctx.spawn(), and do not await it in a frame.",
                frames.index,
                duration(_time.now() - began_at),
                counted(len(awaited), "job"),
                note,
                "".join(f"  {_whereabouts(job)}\n" for job in awaited[:MOST_NAMED]),
            )

    def _check_start(self, patience: int) -> None:
        job, assembly = self._frames.late_watch.starting, self._assembly
        waiting = job is not None and bool(self._frames.times.moments)
        is_idle = waiting and assembly.dispatcher.policy.is_idle() and not assembly.pools.have_calls()
        beats = self._beats_at_start = self._beats_at_start + 1 if is_idle else 0
        if job is None or beats < patience:
            return
        if (note := self._admit("start", new=beats == patience)) is not None:
            log.warning(
                "no frame can run until a module has started%s:\n  %s\n"
                "If that awaits work which waits in game time, spawn the work and do not await it there.",
                note,
                _whereabouts(job),
            )


def describe(job: Job[Any]) -> str:
    module = owner_of(job).account.module
    kind = "task" if owner_of(job).role is Role.TASK else "job"
    return f"{kind} {job.get_name()!r}" + ("" if module is None else f" of module {module!r}")


def _whereabouts(job: Job[Any]) -> str:
    info = job_info(job)
    return f"{describe(job)}, {info.state}" + (f" at {place(info.where)}" if info.where else "")


# A cause persists when it slows this many frames out of that many.
_OFTEN, _OUT_OF = 30, 90


class SlowFrameReporter(Instrument):
    """Logs a frame that is slower than `limit`, and once for each cause that persists."""

    def __init__(
        self,
        limit: float,
        admit: Callable[[object], str | None],
        last_suspension: Callable[[], tuple[float, float]],
    ) -> None:
        self.limit = limit
        self._admit = admit
        self._last_suspension = last_suspension
        self._held_at = -math.inf
        self._indexes: dict[str, deque[int]] = {}  # by cause
        self._reported: set[str] = set()

    def note_hold(self) -> None:
        """The watchdog has seen what holds the main thread, which says more than this could. Any thread."""
        self._held_at = _time.now()

    def slow_frame(self, slow: SlowFrame) -> None:
        excused_at = last_request.ended_at if slow.cause == COLLECTOR else self._held_at
        if slow.cause == BLOCKED or _time.now() - excused_at < slow.seconds + self.limit:
            return  # a blocking call is caught in the act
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


DEFAULT_LIMIT = 0.1

_PATIENCE = 10  # times the limit: for a start or a stop, a starved priority and a frame that does not end
_QUIET = 10.0  # seconds before the same thing is reported again
_MOST_REPORTS = 5  # of any kind, in that time

_LOOP_RUNNERS = ("asyncio.runners", "kerosene_async._hosted")  # these and their callers are outside the loop

_ADVICE = (
    "Await maybe_yield() in long loops, and give blocking calls to a pool. "
    "An await whose result is ready, such as Queue.get() on a queue with items, does not give way."
)


class RateLimit:
    """Any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: dict[object, float] = {}
        self._held_back = 0

    def admit(self, key: object, now: float, *, new: bool = True) -> int | None:
        """None if this report must be dropped; else how many new ones were dropped since the last."""
        with self._lock:
            self._recent = {other: at for other, at in self._recent.items() if now - at < _QUIET}
            if key in self._recent or len(self._recent) >= _MOST_REPORTS:
                self._held_back += new
                return None
            self._recent[key] = now
            held_back, self._held_back = self._held_back, 0
            return held_back


class Watchdog(Instrument):
    """A timer on the loop beats, and checks queues and frames. A thread notices when the beat is late.

    That adds nothing to a job's step. Without threads, it looks at each step once that has ended.
    """

    def __init__(self, dispatcher: Dispatcher, limit: float, reports: RateLimit) -> None:
        assembly: Assembly | None = dispatcher.locals.get(Assembly)
        self.dispatcher = dispatcher
        self.reports = reports
        self.limits = [limit]  # one for each block that wants it; the shortest applies
        self._engine = NoEngineChecks() if assembly is None else EngineChecks(assembly, self._admit)
        self._is_stopped = False
        self._wake = threading.Event()  # set after a change to `_is_stopped` or the limit
        self._thread: threading.Thread | None = None
        if default_workers() if assembly is None else assembly.settings.workers:
            self._thread = threading.Thread(target=self._watch, name="kerosene-watchdog", daemon=True)
        self._timer: asyncio.Handle
        self._beat_due = math.inf  # the thread reads it
        self._nap = (math.inf, 0.0)  # when the thread should wake, and the processor time as it dozed off
        self._suspension = (-math.inf, 0.0)  # when the last one ended, and its length
        self._was_running = False  # at the last beat
        self._cpu = 0.0  # the main thread's processor time then
        self._collecting = 0.0  # the collector's total then
        self._explained = False  # a hitch has been seen since the last beat; the thread sets it too
        self._seconds = dict.fromkeys(Priority, 0.0)
        self._slow_frames = SlowFrameReporter(limit, self._admit, self._last_suspension)
        self._apply_limit()

    def _apply_limit(self) -> None:
        limit = min(*self.limits, 1e6)  # a much longer wait would overflow the system's timers
        self._limit = self._slow_frames.limit = limit
        self._period = max(limit / 2, 0.002)
        self._patience = math.ceil(limit * _PATIENCE / self._period)  # in beats, which a hitch cannot add to
        self._starved_beats = dict.fromkeys(Priority, 0)

    def start(self) -> None:
        if self._thread is None:
            self.dispatcher.instruments.attach(self)
        else:
            self._thread.start()  # first, so that nothing is left to undo if the system refuses
        self.dispatcher.instruments.attach(self._slow_frames)
        self._set_timer()

    def set_limits(self, limits: list[float]) -> None:
        before, self.limits = self.limits, limits
        if min(limits) != min(before):
            if self._running_job() is None:  # a job's step is judged as a whole
                self.check_beat()  # the next beat will not see what came before
            self._apply_limit()
            self._timer.cancel()
            self._set_timer()
            self._wake.set()

    def stop(self) -> None:
        self._timer.cancel()
        self._is_stopped = True
        self._wake.set()
        self.dispatcher.instruments.detach(self)
        self.dispatcher.instruments.detach(self._slow_frames)

    def join(self, timeout: float) -> bool:
        """After `stop`: return whether the thread has ended, if there was one."""
        if self._thread is None:
            return True
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _running_job(self) -> Job[Any] | None:
        """Through asyncio, which any thread may ask. The dispatcher's own field is for the loop's thread."""
        task: Any = asyncio.current_task(self.dispatcher.loop)
        return task if type(task) is Job else None

    def _is_ours(self, job: Job[Any] | None) -> bool:
        """A job may also belong to another scheduler on the same loop."""
        return job is not None and owner_of(job).dispatcher is self.dispatcher

    def _allowance(self) -> float:
        return self._limit * (_PATIENCE if self._engine.expects_long_step(self._running_job()) else 1)

    def _admit(self, key: object, *, new: bool = True) -> str | None:
        """None if a report is not due; else a note to end its first line with."""
        held_back = self.reports.admit(key, _time.now(), new=new)
        if held_back is None:
            return None
        return f" ({counted(held_back, 'earlier report')} held back)" if held_back else ""

    def _last_suspension(self) -> tuple[float, float]:
        """When it ended, and its length. Any thread, since either may be the first to wake."""
        due, cpu = self._nap
        now = _time.now()
        # Late, though nothing used the processor: the process was suspended, which is no job's fault.
        if (missing := now - due - (_time.process_cpu() - cpu)) > self._period + CPU_CLOCK_STEP:
            self._suspension = (now, missing)
        return self._suspension

    # On the watchdog's thread.

    def _doze(self, seconds: float) -> bool:
        """False once the watchdog has stopped, or its loop was closed with the watchdog still on."""
        self._nap = (_time.now() + seconds, _time.process_cpu())
        if self._wake.wait(seconds):
            self._wake.clear()  # before the fields are read, or a change could be missed
        return not (self._is_stopped or self.dispatcher.loop.is_closed())

    def _watch(self) -> None:
        dispatcher = self.dispatcher
        started = _time.now()
        nap, seen = self._period, None
        while self._doze(nap):
            resumed_at, _ = self._last_suspension()
            now = _time.now()
            runs_since = self._engine.loop_runs_since()
            if runs_since == -math.inf and not dispatcher.loop.is_running():
                started, self._explained = now, True  # its owner has stopped it, which is no hold
            awake_since = max(started, resumed_at, runs_since)
            job, stamp, due = self._running_job(), dispatcher.turns.stamp, self._beat_due
            began = due
            if dispatcher.turns.timer is None:  # the stamp is when this step began, or the last one ended
                began = stamp if self._is_ours(job) else max(due, stamp)
            held = now - max(began, awake_since)
            remaining = self._allowance() - held
            nap = min(self._period, max(remaining, 0.001)) if remaining > 0 else self._period
            if remaining <= 0:
                stack = _stack(sys._current_frames().get(dispatcher.thread))
                # The main thread may have moved on meanwhile, and the stack be that of an innocent.
                latest = (dispatcher.turns.stamp, self._beat_due, self._engine.loop_runs_since())
                if self._running_job() is job and latest == (stamp, due, runs_since):
                    self._report_hold(job, stack, now, held, new=seen != began)
                    seen = began
                del stack
            del job

    def _report_hold(
        self, job: Job[Any] | None, stack: list[tuple[FrameType, int]], now: float, held: float, *, new: bool
    ) -> None:
        users = [each for each in stack if users_line([each[0]])]
        if not (users or (stack and job is not None)):
            return  # between callbacks: if one of them was at fault, the beat will say so
        self._explained = True
        if self._engine.has_had_frames() and any(
            _module_of(frame) == Collector.__module__ for frame, _ in stack
        ):
            return  # the report of the slow frame says more
        self._slow_frames.note_hold()
        if any(_module_of(frame) in ("bdb", "pydevd") for frame, _ in stack):
            return  # stopped in a debugger
        stack = users or stack
        frame, line = stack[-1]
        where = place(f"{frame.f_code.co_filename}:{line}")
        who = "a task or callback" if job is None else describe(job)
        if new:
            self.dispatcher.instruments.tell("span", "hitch", f"{who} at {where}", now - held, now)
        if (note := self._admit(("hold", who), new=new)) is not None:
            lines = "".join(_format(*each) for each in stack[-8:])
            text = "%s has held the main thread for %s so far, at %s%s\n%s%s"
            log.warning(text, who, duration(held), where, note, lines, _ADVICE)

    # On the main thread.

    def stepped(self, job: Job[Any], start: float, end: float) -> None:
        if end - start < self._limit or self.dispatcher.turns.timer is not None:
            return
        self._explained = True
        is_engines = owner_of(job).role is Role.ENGINE  # which collects before the first frame, on purpose
        if end - start - self._collecting_since_beat(is_engines) >= self._allowance():
            self._slow_frames.note_hold()
            who = describe(job)
            self.dispatcher.instruments.tell("span", "hitch", who, start, end)
            if (note := self._admit(("hold", who))) is not None:
                where = "" if job.done() else job_info(job).where
                until = f"it waited at {place(where)}" if where else "it ended" if job.done() else "it waited"
                text = "%s held the main thread for %s, until %s%s. %s"
                log.warning(text, who, duration(end - start), until, note, _ADVICE)

    def _collecting_since_beat(self, is_excused: bool = False) -> float:
        """The time to leave to the reports of slow frames, if there are frames."""
        if is_excused or self._engine.has_had_frames():
            return self._engine.collector_seconds() - self._collecting
        return 0.0

    def _set_timer(self) -> None:
        self._beat_due = _time.now() + self._period
        self._was_running = self._engine.is_running()
        self._cpu = _time.thread_cpu()
        self._collecting = self._engine.collector_seconds()
        self._timer = self.dispatcher.call_later(self._period, self._beat)

    def _beat(self) -> None:
        self.check_beat()
        self._set_timer()
        self._check_queues()
        self._engine.check_frame(self._patience)

    def check_beat(self) -> None:
        """Report that the beat is late, unless the cause has been seen."""
        due = max(self._beat_due, self._engine.loop_runs_since(), timers_are_prompt_since())
        late = _time.now() - due - self._collecting_since_beat()
        allowance = self._allowance() if self._was_running else self._limit * _PATIENCE
        if late >= allowance and not self._explained:
            if self._thread is None:
                self._report_late(late, "by a task or callback, or was suspended")
            elif _time.thread_cpu() - self._cpu >= max(allowance - CPU_CLOCK_STEP, allowance / 2):
                self._report_late(late, "by one operation that kept the GIL; a trace will show where")
        self._explained = False

    def _report_late(self, late: float, cause: str) -> None:
        self._slow_frames.note_hold()
        if (note := self._admit("late")) is not None:
            log.warning(
                "the main thread was held for at least %s %s%s. %s", duration(late), cause, note, _ADVICE
            )

    def _check_queues(self) -> None:
        ready = self.dispatcher.policy.ready
        for priority, lane in ((Priority.MEDIUM, ready.medium), (Priority.LOW, ready.low)):
            starved = lane.count and lane.seconds == self._seconds[priority]
            beats = self._starved_beats[priority] = self._starved_beats[priority] + 1 if starved else 0
            self._seconds[priority] = lane.seconds
            if beats >= self._patience:
                note = self._admit(priority, new=beats == self._patience)
                if note is not None:
                    self._report_starved(priority, beats, note)

    def _report_starved(self, priority: Priority, beats: int, note: str) -> None:
        ahead = collections.Counter(
            describe(job)
            for job in live_jobs(self.dispatcher, with_tasks=True)
            if job.priority < priority and state_of(job) != "waiting"
        )
        log.warning(
            "%s is starved: none of its %s has run for %s%s. Ahead of them: %s. "
            "Lower the priority of work that never ends, or have it wait.",
            priority.name,
            counted(scheduler_stats(self.dispatcher).ready[priority], "ready job"),
            duration(beats * self._period),
            note,
            ", ".join(who for who, _ in ahead.most_common(MOST_NAMED)) or "a stream of short jobs",
        )


def _stack(innermost: FrameType | None) -> list[tuple[FrameType, int]]:
    """What the event loop is running, outermost first, with the line numbers of this moment."""
    frames = () if innermost is None else traceback.walk_stack(innermost)
    stack = [*itertools.takewhile(lambda each: not _runs_loop(each[0]), frames)][::-1]
    is_polling = stack and _module_of(stack[0][0]) == "selectors"
    return [] if is_polling else stack


def _runs_loop(frame: FrameType) -> bool:
    return _module_of(frame) in _LOOP_RUNNERS or frame.f_code.co_qualname == "BaseEventLoop._run_once"


def _module_of(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")


def _format(frame: FrameType, line: int) -> str:
    code = frame.f_code
    source = linecache.getline(code.co_filename, line or 0).strip()
    heading = f"  {place(f'{code.co_filename}:{line}')} in {one_line(code.co_qualname)}\n"
    return heading + (f"    {one_line(source)}\n" if source else "")


_LONGEST_JOIN = 1.0  # the thread may be stuck in a log handler
_BRIEF_JOIN = 0.002  # enough for a thread that has only to wake


def _add_limit(dispatcher: Dispatcher, limit: float) -> Watchdog:
    """Start the dispatcher's watchdog, or share the one that it has."""
    dog: Watchdog | None = dispatcher.locals.get(Watchdog)
    if dog is None:
        dog = Watchdog(dispatcher, limit, _rate_limit_for(dispatcher.loop))
        dog.start()
        dispatcher.locals[Watchdog] = dog
    else:
        dog.set_limits([*dog.limits, limit])
    return dog


def _remove_limit(dog: Watchdog, limit: float) -> bool:
    """Return whether that was the last, so that the watchdog has stopped."""
    limits = dog.limits.copy()
    limits.remove(limit)
    if limits:
        dog.set_limits(limits)
    else:
        del dog.dispatcher.locals[Watchdog]
        dog.stop()
    return not limits


def _rate_limit_for(loop: asyncio.AbstractEventLoop) -> RateLimit:
    """The watchdogs of two schedulers on one loop see the same holds, so they share it."""
    for other in open_dispatchers.get(loop, ()):
        if (dog := other.locals.get(Watchdog)) is not None:
            return dog.reports  # type: ignore[no-any-return]
    return RateLimit()


@contextlib.contextmanager
def watching(dispatcher: Dispatcher, limit: float) -> Iterator[None]:
    """For run(), which may block while the thread ends."""
    dog = _add_limit(dispatcher, limit)
    try:
        yield
    finally:
        if _remove_limit(dog, limit):
            dog.join(_LONGEST_JOIN)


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
        self._dog = _add_limit(owner.dispatcher, self._limit)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        dog, self._dog = self._dog, None
        assert dog is not None
        if not _remove_limit(dog, self._limit):
            return
        if isinstance(error, GeneratorExit):  # it may not suspend
            dog.join(_BRIEF_JOIN)
            return
        dog.check_beat()  # the block may have ended with a hold, and no beat will follow
        give_up_at = _time.now() + _LONGEST_JOIN
        has_ended = dog.join(_BRIEF_JOIN)
        while not has_ended and _time.now() < give_up_at:
            await asyncio.sleep(0.001)
            has_ended = dog.join(0)


def watchdog(limit: float = DEFAULT_LIMIT) -> contextlib.AbstractAsyncContextManager[None, None]:
    """Inside `async with`, log what holds the loop for `limit` seconds, starves a priority or slows a frame.

    Use it on the thread of an open Scheduler or Engine, or list it as a module. If that has a watchdog
    already, as under run(), the two act as one with the shorter limit. Leaving may suspend until the
    watchdog's thread has ended, for a second at most. If that is cancelled, the thread still ends.
    """
    return _Watching(_checks.number("the watchdog's limit", limit))
