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
from collections import Counter, defaultdict, deque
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
from ._text import breakdown, counted, duration, many_lines, place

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
    """Logs reports, but not too many. Any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: dict[object, float] = {}
        self._held_back = 0

    def warn(self, cause: object, text: str, new: bool = True) -> bool:
        """Return whether it was logged. If not, and it is `new`, the next report counts it as held back."""
        now = _time.now()
        with self._lock:
            self._recent = {other: at for other, at in self._recent.items() if now - at < _QUIET}
            if cause in self._recent or len(self._recent) >= _MOST_REPORTS:
                self._held_back += new
                return False
            self._recent[cause] = now
            held_back, self._held_back = self._held_back, 0
        log.warning("%s%s", text, f" ({counted(held_back, 'earlier report')} held back)" if held_back else "")
        return True


class Watchdog(Instrument):
    """Watches a dispatcher until it is stopped. Of several, only the one with the shortest limit reports."""

    def __init__(self, dispatcher: Dispatcher, limit: float = DEFAULT_LIMIT) -> None:
        self._dispatcher = dispatcher
        self._engine: Assembly | None = dispatcher.locals.get(Assembly)
        self._limit = limit
        self._period = min(max(limit / 2, _time.MILLISECOND), _time.LONGEST_WAIT, threading.TIMEOUT_MAX)
        self._peers: list[Watchdog] = dispatcher.locals.setdefault(Watchdog, [])
        # The watchdogs of two schedulers on one loop see the same holds, so they share a rate limit.
        others = (each.locals.get(RateLimit) for each in open_dispatchers.get(dispatcher.loop, ()))
        self._reports = dispatcher.locals[RateLimit] = next(filter(None, others), RateLimit())
        self._collector: Collector = dispatcher.locals[Collector]
        self._collector.watch()
        self._stopped = threading.Event()
        self._nap = (math.inf, 0.0)  # when the thread should wake, and the processor time as it dozed off
        self._suspension = (-math.inf, 0.0)  # when the last one ended, and its length
        self._explained = False  # a hold has been seen since the last beat; the thread sets it too
        self._held_at = -math.inf  # when the last hold was seen, whose report says more than a slow frame's
        self._slowed: defaultdict[str, deque[int]] = defaultdict(partial(deque, maxlen=_OFTEN))  # by cause
        self._persisting: set[str] = set()  # the causes that have been reported as such
        self._stalled_beats: dict[object, int] = {}
        self._set_timer()
        self.thread: threading.Thread | None = None
        if default_workers() if self._engine is None else self._engine.settings.workers:
            self.thread = threading.Thread(target=self._watch, name="kerosene-watchdog", daemon=True)
            try:
                self.thread.start()
            except RuntimeError:  # the system has no thread to give
                self._timer.cancel()
                raise
        else:
            self.stepped = self._check_step  # only here, since an instrument that has it slows each step
        self._peers.append(self)
        dispatcher.instruments.attach(self)

    def stop(self) -> None:
        self._peers.remove(self)
        self._timer.cancel()
        self._stopped.set()
        self._dispatcher.instruments.detach(self)

    def close(self) -> None:
        """Stop, and block until the thread has ended."""
        self.stop()
        if self.thread is not None:
            self.thread.join(_LONGEST_JOIN)

    # On either thread.

    def _is_in_charge(self) -> bool:
        return min([*self._peers, self], key=lambda dog: dog._limit) is self

    def _warn(self, cause: object, text: str, *, new: bool = True) -> bool:
        return self._is_in_charge() and self._reports.warn(cause, text, new)

    def _trace_hitch(self, name: str, start: float, end: float) -> None:
        if self._is_in_charge():
            self._dispatcher.instruments.tell("span", "hitch", name, start, end)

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
        is_patient = not self._engine.running or prepares or frames.is_presenting
        return self._limit * _PATIENCE if is_patient else self._limit

    def _has_frames(self) -> bool:
        return self._engine is not None and self._engine.frames.are_needed()

    def _blames_collection(self, held: float) -> bool:
        """Whether garbage collection took most of a hold. If so, this reports it."""
        seconds = self._collector.seconds - self._collected
        if seconds < held / 2:
            return False
        # A slow frame's report says more, and the engine's own collection before the first is on purpose.
        if not self._has_frames() and _time.now() - last_request.ended_at >= held:
            text = f"a garbage collection held the main thread for {duration(seconds)}"
            self._warn("collection", f"{text}. {self._collector.advice}")
        return True

    def _blames_long_call(self, held: float) -> bool:
        """The same for a call on another thread that kept the GIL."""
        now = _time.now()
        seconds, names = referee.long_calls(now - held, now)
        if seconds < held / 2:
            return False
        if not self._has_frames():
            text = f"{names} kept the GIL for {duration(seconds)}. {GIL_ADVICE}"
            self._warn(("GIL", names), text, new=False)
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
        return not (self._stopped.wait(seconds) or self._dispatcher.loop.is_closed())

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
        self._held_at = now
        if modules & {"bdb", "pydevd"}:
            return  # stopped in a debugger
        stack = users or stack
        frame, line = stack[-1]
        where = place(f"{frame.f_code.co_filename}:{line}")
        who = "a task or callback" if job is None else _describe(job)
        if new:
            self._trace_hitch(f"{who} at {where}", now - held, now)
        lines = many_lines("".join(traceback.StackSummary.extract(stack[-MOST_SHOWN:]).format()))
        text = f"{who} has held the main thread for {duration(held)} so far, at {where}\n{lines}{_ADVICE}"
        self._warn(("hold", who), text, new=new)

    # On the loop's thread.

    def _check_step(self, job: Job[Any], start: float, end: float) -> None:
        if end - start < self._limit or self._dispatcher.turns.timer is not None:
            return
        self._explained = True
        if end - start >= self._allowance() and not self._blames_collection(end - start):
            self._held_at = _time.now()
            who = _describe(job)
            self._trace_hitch(who, start, end)
            text = f"{who} held the main thread for {duration(end - start)}, and then "
            self._warn(("hold", who), f"{text}{'ended' if job.done() else 'was ' + _state(job)}. {_ADVICE}")

    def slow_frame(self, slow: SlowFrame) -> None:
        """Log a frame that is slower than the limit, and once for each cause that persists."""
        now, cause = _time.now(), slow.cause
        excused_at = last_request.ended_at if cause == COLLECTOR else self._held_at
        if cause == BLOCKED or now - excused_at < slow.seconds + self._limit:
            return  # a blocking call is reported as a hold
        resumed_at, suspended_for = self._last_suspension()
        # A suspension is nobody's fault, if it fell in this frame and the rest is within the limit.
        if now - resumed_at < slow.seconds and slow.seconds - suspended_for < self._limit:
            return
        slowed = self._slowed[cause]
        slowed.append(slow.index)
        if len(slowed) == _OFTEN and slow.index - slowed[0] < _OUT_OF and cause not in self._persisting:
            text = f"frames are often slow. The last, {breakdown(slow)}. {slow.advice}"
            if self._warn(("often slow", cause), text):
                self._persisting.add(cause)
        elif slow.seconds >= self._limit:
            self._warn(("slow", cause), f"frame {slow.index} was slow, {breakdown(slow)}. {slow.advice}")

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
        quiet = max(round(_QUIET / self._period), 1)
        for cause, progress, explain in self._stalls():
            beats = self._stalled_beats[cause, progress] = before.get((cause, progress), -1) + 1
            if beats >= patience and (beats - patience) % quiet == 0:  # `explain` may walk every job
                self._warn(cause, explain(duration(beats * self._period)), new=beats == patience)

    def check_beat(self) -> None:
        """Report that the beat is late, unless the cause has been seen."""
        late = _time.now() - max(self._beat_due, self._loop_runs_since(), timers_are_prompt_since())
        allowance = self._allowance() if self._was_running else self._limit * _PATIENCE
        explained, self._explained = self._explained, False
        if explained or late < allowance or self._blames_collection(late) or self._blames_long_call(late):
            return
        if self.thread is None:
            cause = "by a task or callback, or was suspended"
        elif _time.thread_cpu() - self._cpu >= max(allowance - CPU_CLOCK_STEP, allowance / 2):
            cause = "by one operation that kept the GIL; a trace will show where"
        else:
            return
        self._held_at = _time.now()
        self._warn("late", f"the main thread was held for at least {duration(late)} {cause}. {_ADVICE}")

    def _stalls(self) -> Iterator[tuple[object, object, Callable[[str], str]]]:
        """Each thing that waits now: its cause, a value that any progress changes, and what explains it."""
        policy, engine = self._dispatcher.policy, self._engine
        for priority, lane in ((Priority.MEDIUM, policy.ready.medium), (Priority.LOW, policy.ready.low)):
            if lane.count:
                yield priority, lane.seconds, partial(_explain_starved, self._dispatcher, priority)
        if engine is None:
            return
        frames = engine.frames
        if frames.began_at is not None:
            yield "frame", frames.index, partial(_explain_frame, frames)
        job = frames.late_watch.starting
        if job is not None and frames.times.moments and policy.is_idle() and not engine.pools.have_calls():
            yield "start", None, partial(_explain_start, job)


def _explain_starved(dispatcher: Dispatcher, priority: Priority, waited: str) -> str:
    ahead = Counter(
        _describe(job)
        for job in live_jobs(dispatcher, with_tasks=True)
        if job.priority < priority and state_of(job) != "waiting"
    )
    ready = counted(scheduler_stats(dispatcher).ready[priority], "ready job")
    names = ", ".join(who for who, _ in ahead.most_common(MOST_SHOWN)) or "a stream of short jobs"
    return (
        f"{priority.name} is starved: none of its {ready} has run for {waited}. Ahead of them: {names}. "
        "Lower the priority of work that never ends, or have it wait."
    )


def _explain_frame(frames: Frames, waited: str) -> str:
    awaited = list(frames.jobs.awaited())
    lines = "".join(f"  {_describe(job)}, {_state(job)}\n" for job in awaited[:MOST_SHOWN])
    return (
        f"frame {frames.index} has waited {waited} for {counted(len(awaited), 'job')}:\n{lines}"
        "Spawn work that outlasts a frame with ctx.spawn(), and do not await it in a frame."
    )


def _explain_start(job: Job[Any], waited: str) -> str:
    return (
        f"frames have waited {waited} for a module to start:\n  {_describe(job)}, {_state(job)}\n"
        "If that awaits work which waits in game time, spawn the work and do not await it there."
    )


def _describe(job: Job[Any]) -> str:
    module = owner_of(job).account.module
    kind = "task" if owner_of(job).role is Role.TASK else "job"
    return f"{kind} {job.get_name()!r}" + ("" if module is None else f" of module {module!r}")


def _state(job: Job[Any]) -> str:
    info = job_info(job)
    return f"{info.state} at {place(info.where)}" if info.where else info.state


def _stack(innermost: FrameType | None) -> list[tuple[FrameType, int]]:
    """What the event loop is running, outermost first, with the line numbers of this moment."""
    frames = () if innermost is None else traceback.walk_stack(innermost)
    inside = itertools.takewhile(lambda each: not _runs_loop(each[0]), frames)
    return [(frame, line or 0) for frame, line in inside][::-1]


def _runs_loop(frame: FrameType) -> bool:
    return _module_of(frame) in _LOOP_RUNNERS or frame.f_code.co_qualname == "BaseEventLoop.run_forever"


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def watching(assembly: Assembly, limit: float = DEFAULT_LIMIT) -> contextlib.closing[Watchdog]:
    """As a tool of an engine, whose end may block while the thread ends."""
    return contextlib.closing(Watchdog(assembly.dispatcher, limit))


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
        self._dog = Watchdog(owner.dispatcher, self._limit)

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        dog, self._dog = self._dog, None
        assert dog is not None
        dog.stop()
        if kind is GeneratorExit:  # it may not suspend, and the thread ends by itself
            return
        dog.check_beat()  # the block may have ended with a hold, and no beat will follow
        if (thread := dog.thread) is not None:
            give_up_at = _time.now() + _LONGEST_JOIN
            thread.join(_time.MILLISECOND)  # enough for a thread that has only to wake
            while thread.is_alive() and _time.now() < give_up_at:
                await asyncio.sleep(_time.MILLISECOND)


def watchdog(limit: float = DEFAULT_LIMIT) -> contextlib.AbstractAsyncContextManager[None, None]:
    """Inside `async with`, log what holds the loop for `limit` seconds, starves a priority or slows a frame.

    Use it on the thread of an open Scheduler or Engine, or list it as a module. If that has a watchdog
    already, as under run(), the one with the shorter limit reports. Leaving may suspend until the
    watchdog's thread has ended, for a second at most. If that is cancelled, the thread still ends.
    """
    return _Watching(_checks.number("the watchdog's limit", limit))
