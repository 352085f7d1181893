"""The watchdog: says what holds the main thread, starves a priority or keeps a frame from ending."""

from __future__ import annotations

import asyncio
import collections
import itertools
import linecache
import math
import sys
import threading
import traceback
from types import FrameType
from typing import Any, Self

from .. import _time
from .._assembly import Assembly
from .._errors import log
from .._frames._collector import Collector
from .._jobs import _stacks
from .._jobs._instruments import Instrument
from .._jobs._job import Job, owner_of, state_of
from .._jobs._owner import Role
from .._jobs._priority import Priority
from .._jobs._stats import job_info, live_jobs, scheduler_stats
from ._slow_reports import SlowFrameReporter
from ._text import counted, duration, one_line, place

DEFAULT_LIMIT = 0.1

_PATIENCE = 10  # times the limit: for a start or a stop, a starved priority and a frame that does not end
_QUIET = 10.0  # seconds before the same thing is reported again
_MOST_REPORTS = 5  # of any kind, in that time
_MOST_NAMED = 5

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

    def __init__(self, assembly: Assembly, limit: float) -> None:
        self._assembly = assembly
        self._dispatcher = assembly.dispatcher
        self._limit = limit = min(limit, 1e6)  # a much longer wait would overflow the system's timers
        self._period = max(limit / 2, 0.002)
        self._patience = math.ceil(limit * _PATIENCE / self._period)  # in beats, which a hitch cannot add to
        self._reports = RateLimit()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._timer: asyncio.Handle
        self._beat_due = math.inf  # the thread reads it
        self._nap = (math.inf, 0.0)  # when the thread should wake, and the processor time as it dozed off
        self._suspension = (-math.inf, 0.0)  # when the last one ended, and its length
        self._was_running = False  # at the last beat
        self._cpu = 0.0  # the main thread's processor time then
        self._collecting = 0.0  # the collector's total then
        self._explained = False  # a hitch has been seen since the last beat; the thread sets it too
        self._seconds = dict.fromkeys(Priority, 0.0)
        self._starved_beats = dict.fromkeys(Priority, 0)
        self._slow_frames = SlowFrameReporter(limit, self._admit, self._last_suspension)
        self._frame = -1
        self._frame_beats = 0

    def __enter__(self) -> Self:
        self._set_timer()
        self._dispatcher.instruments.attach(self._slow_frames)
        if self._assembly.settings.workers:
            self._thread = threading.Thread(target=self._watch, name="kerosene-watchdog", daemon=True)
            self._thread.start()
        else:
            self._dispatcher.instruments.attach(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()
        self._closed.set()
        self._dispatcher.instruments.detach(self)
        self._dispatcher.instruments.detach(self._slow_frames)
        if self._thread is not None:
            self._thread.join(1)  # it may be stuck in a log handler

    def _running_job(self) -> Job[Any] | None:
        """Through asyncio, which any thread may ask. The dispatcher's own field is for the loop's thread."""
        task: Any = asyncio.current_task(self._dispatcher.loop)
        return task if type(task) is Job and owner_of(task).dispatcher is self._dispatcher else None

    def _allowance(self) -> float:
        frames = self._assembly.frames
        job = self._running_job()
        preparing = (
            frames.index == 0
            and frames.began_at is None
            and job is not None
            and owner_of(job).role is not Role.USER
        )
        # A hidden window's flip can block for a long time.
        is_usual = self._assembly.running and not (preparing or frames.is_presenting)
        return self._limit * (1 if is_usual else _PATIENCE)

    def _admit(self, key: object, *, new: bool = True) -> str | None:
        """None if a report is not due; else a note to end its first line with."""
        held_back = self._reports.admit(key, _time.now(), new=new)
        if held_back is None:
            return None
        return f" ({counted(held_back, 'earlier report')} held back)" if held_back else ""

    def _last_suspension(self) -> tuple[float, float]:
        """When it ended, and its length. Any thread, since either may be the first to wake."""
        due, cpu = self._nap
        now = _time.now()
        # Late, though nothing used the processor: the process was suspended, which is no job's fault.
        if (missing := now - due - (_time.process_cpu() - cpu)) > self._period:
            self._suspension = (now, missing)
        return self._suspension

    # On the watchdog's thread.

    def _doze(self, seconds: float) -> bool:
        """False once the watchdog is closed."""
        self._nap = (_time.now() + seconds, _time.process_cpu())
        return not self._closed.wait(seconds)

    def _watch(self) -> None:
        dispatcher = self._dispatcher
        started = _time.now()
        nap, seen = self._period, None
        while self._doze(nap):
            resumed_at, _ = self._last_suspension()
            awake_since = max(started, resumed_at)
            now = _time.now()
            job, stamp, due = self._running_job(), dispatcher.turns.stamp, self._beat_due
            began = due
            if dispatcher.turns.timer is None:  # the stamp is when this step began, or the last one ended
                began = max(due, stamp) if job is None else stamp
            held = now - max(began, awake_since)
            remaining = self._allowance() - held
            nap = min(self._period, max(remaining, 0.001)) if remaining > 0 else self._period
            if remaining <= 0:
                stack = _stack(sys._current_frames().get(dispatcher.thread))
                # The main thread may have moved on meanwhile, and the stack be that of an innocent.
                if self._running_job() is job and (dispatcher.turns.stamp, self._beat_due) == (stamp, due):
                    self._report_hold(job, stack, now, held, new=seen != began)
                    seen = began
                del stack
            del job

    def _report_hold(
        self, job: Job[Any] | None, stack: list[tuple[FrameType, int]], now: float, held: float, *, new: bool
    ) -> None:
        users = [each for each in stack if _stacks.users_line([each[0]])]
        if not (users or (stack and job is not None)):
            return  # between callbacks: if one of them was at fault, the beat will say so
        self._explained = True
        if self._assembly.frames.index and any(
            _module_of(frame) == Collector.__module__ for frame, _ in stack
        ):
            return  # the report of the slow frame says more
        self._slow_frames.note_hold()
        if any(_module_of(frame) in ("bdb", "pydevd") for frame, _ in stack):
            return  # stopped in a debugger
        stack = users or stack
        frame, line = stack[-1]
        where = place(f"{frame.f_code.co_filename}:{line}")
        who = "a task or callback" if job is None else _describe(job)
        if new:
            self._dispatcher.instruments.tell("span", "hitch", f"{who} at {where}", now - held, now)
        if (note := self._admit(("hold", who), new=new)) is not None:
            lines = "".join(_format(*each) for each in stack[-8:])
            text = "%s has held the main thread for %s so far, at %s%s\n%s%s"
            log.warning(text, who, duration(held), where, note, lines, _ADVICE)

    # On the main thread.

    def stepped(self, job: Job[Any], start: float, end: float) -> None:
        if end - start < self._limit or self._dispatcher.turns.timer is not None:
            return
        self._explained = True
        if end - start - self._collecting_since_beat() >= self._allowance():
            self._slow_frames.note_hold()
            who = _describe(job)
            self._dispatcher.instruments.tell("span", "hitch", who, start, end)
            if (note := self._admit(("hold", who))) is not None:
                where = "" if job.done() else job_info(job).where
                until = f"it waited at {place(where)}" if where else "it ended" if job.done() else "it waited"
                text = "%s held the main thread for %s, until %s%s. %s"
                log.warning(text, who, duration(end - start), until, note, _ADVICE)

    def _collecting_since_beat(self) -> float:
        """The time to leave to the reports of slow frames, if there are frames."""
        frames = self._assembly.frames
        return frames.collector_seconds() - self._collecting if frames.index else 0.0

    def _set_timer(self) -> None:
        self._beat_due = _time.now() + self._period
        self._was_running = self._assembly.running
        self._cpu = _time.thread_cpu()
        self._collecting = self._assembly.frames.collector_seconds()
        self._timer = self._dispatcher.call_later(self._period, self._beat)

    def _beat(self) -> None:
        late = _time.now() - self._beat_due - self._collecting_since_beat()
        allowance = self._allowance() if self._was_running else self._limit * _PATIENCE
        if late >= allowance and not self._explained:
            if self._thread is None:
                self._report_late(late, "by a task or callback, or was suspended")
            elif _time.thread_cpu() - self._cpu >= allowance:
                self._report_late(late, "by one operation that kept the GIL; a trace will show where")
        self._explained = False
        self._set_timer()
        self._check_queues()
        self._check_frame()

    def _report_late(self, late: float, cause: str) -> None:
        self._slow_frames.note_hold()
        if (note := self._admit("late")) is not None:
            log.warning(
                "the main thread was held for at least %s %s%s. %s", duration(late), cause, note, _ADVICE
            )

    def _check_queues(self) -> None:
        ready = self._dispatcher.policy.ready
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
            _describe(job)
            for job in live_jobs(self._dispatcher)
            if job.priority < priority and state_of(job) != "waiting"
        )
        log.warning(
            "%s is starved: none of its %s has run for %s%s. Ahead of them: %s. "
            "Lower the priority of work that never ends, or have it wait.",
            priority.name,
            counted(scheduler_stats(self._dispatcher).ready[priority], "ready job"),
            duration(beats * self._period),
            note,
            ", ".join(who for who, _ in ahead.most_common(_MOST_NAMED)) or "a stream of short jobs",
        )

    def _check_frame(self) -> None:
        frames = self._assembly.frames
        began_at = frames.began_at
        self._frame_beats = (
            self._frame_beats + 1 if began_at is not None and frames.index == self._frame else 0
        )
        self._frame = frames.index
        if began_at is None or self._frame_beats < self._patience:
            return
        if (note := self._admit("frame", new=self._frame_beats == self._patience)) is not None:
            awaited = list(frames.jobs.awaited())
            log.warning(
                "frame %d has waited %s for %s%s:\n%s"
                "Spawn work that outlasts a frame with ctx.spawn(), and do not await it in a frame.",
                frames.index,
                duration(_time.now() - began_at),
                counted(len(awaited), "job"),
                note,
                "".join(f"  {_whereabouts(job)}\n" for job in awaited[:_MOST_NAMED]),
            )


def _describe(job: Job[Any]) -> str:
    module = owner_of(job).account.module
    return f"job {job.get_name()!r}" + ("" if module is None else f" of module {module!r}")


def _whereabouts(job: Job[Any]) -> str:
    info = job_info(job)
    return f"{_describe(job)}, {info.state}" + (f" at {place(info.where)}" if info.where else "")


def _stack(innermost: FrameType | None) -> list[tuple[FrameType, int]]:
    """What the event loop is running, outermost first, with the line numbers of this moment."""
    frames = () if innermost is None else traceback.walk_stack(innermost)
    return [*itertools.takewhile(lambda each: _module_of(each[0]) != "asyncio.runners", frames)][::-1]


def _module_of(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")


def _format(frame: FrameType, line: int) -> str:
    code = frame.f_code
    source = linecache.getline(code.co_filename, line or 0).strip()
    heading = f"  {place(f'{code.co_filename}:{line}')} in {one_line(code.co_qualname)}\n"
    return heading + (f"    {one_line(source)}\n" if source else "")
