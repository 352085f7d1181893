"""What the last frames cost, and where the time of a slow one went."""

from __future__ import annotations

import itertools
import math
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from .. import _platform, _time
from .._core import Dispatcher, Scripts
from .._threads import MailQueue, Meter

HOOK = "hook"
TICKER = "ticker"
FRAME_JOBS = "frame jobs"
SCRIPTS = "scripts"
MAIL = "mail"
WAITING = "waiting"
COLLECTOR = "collector"
GIL = "GIL"
PLAIN_TASKS = "plain tasks"
BACKGROUND_JOB = "background job"
BLOCKED = "blocked"

_ADVICE = {
    HOOK: "Move work that can wait to ctx.spawn(), blocking calls to a pool, "
    "and a flip that waits for the display to present(), with Engine(vsync=True).",
    TICKER: "Lower its hz, or give it a thread of its own with Engine(workers=...).",
    FRAME_JOBS: "Spawn work that can wait with ctx.spawn(), which no frame waits for.",
    SCRIPTS: "Give scripts that may skip a frame priority=LOW, or have them wait longer with wait_frames().",
    MAIL: "Send fewer messages, or have their handlers spawn jobs for the slow part.",
    WAITING: "Spawn it with ctx.spawn(), and use the result in a later frame.",
    COLLECTOR: "Use manage_gc=True, raise gc_growth, and call engine.collect() behind a loading screen.",
    GIL: "Call give_way() in that thread's loops, or give its pool processes=True.",
    PLAIN_TASKS: "Plain tasks and callbacks have no priority: start that work with spawn(priority=LOW).",
    BACKGROUND_JOB: "Await maybe_yield() in its loops. An await whose result is ready, such as "
    "Queue.get() on a queue with items, does not give way.",
    BLOCKED: "A plain task or a callback made a call that blocks, or the machine is busy. Use a pool.",
}

_SLOW_FRAMES_KEPT = 16
_UNCAPPED_LIMIT = 1 / 30
_LEAST_LIMIT = 0.004
_GRAIN = 0.0002  # a shorter stage is counted with the next, which keeps marks cheap
_LONG_STEP = 0.001
_USAGE_LASTS = 0.001  # processor times take system calls, so a reading this recent serves again
_WAKE_UP = 0.0002  # what a short sleep takes beyond its length

_Parts = dict[tuple[str, str], float]  # seconds, by cause and culprit


@dataclass(frozen=True, slots=True)
class SlowFrame:
    """A frame that took longer than its period, or that was held up before it began."""

    index: int
    seconds: float
    """How long it took, or was held up."""
    cause: str
    """The largest of `parts`."""
    culprit: str
    """The hook, job, pools or threads behind `cause`. Empty if there is none to name."""
    advice: str
    parts: Mapping[str, float]
    """Seconds by cause, largest first."""


class _Mark(NamedTuple):
    """The running totals at the end of a stage."""

    cause: str
    culprit: str
    at: float
    in_jobs: float
    in_own_jobs: float
    in_collector: float
    in_mail: float
    lulls: int
    longest_step: float  # of a user's job in this stage; 0 if none was long
    longest_stepper: str


class _Usage(NamedTuple):
    at: float
    thread_cpu: float
    process_cpu: float
    sleeps: float


class SlowFrames:
    """Frames make cheap marks as they go. Those are only worked through when a frame turns out slow."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        collector_seconds: Callable[[], float],
        mail: MailQueue,
        threads_busy_since: Callable[[float], list[str]],
    ) -> None:
        self.recent: deque[SlowFrame] = deque(maxlen=_SLOW_FRAMES_KEPT)
        self._dispatcher = dispatcher
        self._turns = dispatcher.turns
        self._collector_seconds = collector_seconds
        self._mail = mail
        self._threads_busy_since = threads_busy_since
        self._is_on = not isinstance(self._turns.timer, _time.CountingTimer)
        self._marks: list[_Mark] = []
        self.next_mark_from = 0.0  # until then, `mark` does nothing
        self._usage = self._read_usage()
        self.restart()

    def restart(self) -> None:
        """A frame begins, or the time between two. Like each mark, it dates from the start of this step."""
        self._marks.clear()
        self._add_mark("", "")
        if self._turns.stamp - self._usage.at > _USAGE_LASTS:
            self._usage = self._read_usage()

    def mark(self, cause: str, name: str | None = None) -> None:
        """A stage of the frame has ended. With no `name`, it is blamed on the job with the longest step."""
        if self._turns.stamp >= self.next_mark_from:
            self._add_mark(cause, self._dispatcher.longest_stepper if name is None else name)

    def check_frame(self, index: int, period: float) -> None:
        seconds = self._turns.stamp - self._marks[0].at
        if self._is_on and seconds > _limit(period) and len(self._marks) > 1:
            self._record(index, seconds, self._parts_of_frame())

    def check_background(self, index: int, due: float, period: float) -> None:
        """The time between two frames has ended, and should have at `due`."""
        late = self._turns.stamp - max(due, self._marks[0].at)
        if self._is_on and late > _limit(period) / 2:
            self._record(index, late, self._parts_of_delay(late))

    def _add_mark(self, cause: str, culprit: str) -> None:
        turns, policy = self._turns, self._dispatcher.policy
        dispatcher = self._dispatcher
        own = policy.ready.frame.seconds + policy.ready.tied.seconds
        self._marks.append(
            _Mark(
                cause,
                culprit,
                turns.stamp,
                policy.busy,
                own,
                self._collector_seconds(),
                self._mail.seconds,
                turns.lulls,
                dispatcher.longest_step if dispatcher.longest_stepper else 0.0,
                dispatcher.longest_stepper,
            )
        )
        self.next_mark_from = turns.stamp + _GRAIN
        dispatcher.longest_step, dispatcher.longest_stepper = _LONG_STEP, ""

    def _read_usage(self) -> _Usage:
        return _Usage(self._turns.stamp, _time.thread_cpu(), _time.process_cpu(), _platform.thread_sleeps())

    def _parts_of_frame(self) -> _Parts:
        first, last = self._marks[0], self._marks[-1]
        cpu, gil = self._cpu_and_gil(last.at - first.at)
        cpu_outside_jobs = max(0.0, cpu - (last.in_jobs - first.in_jobs))
        parts: _Parts = defaultdict(float)
        collecting = 0.0
        for before, mark in itertools.pairwise(self._marks):
            seconds, in_jobs = mark.at - before.at, mark.in_jobs - before.in_jobs
            own = in_jobs if mark.cause is SCRIPTS else mark.in_own_jobs - before.in_own_jobs
            in_background = min(mark.longest_step, in_jobs - own)
            in_mail = min(mark.in_mail - before.in_mail, seconds - in_jobs)
            in_tasks = seconds - in_jobs - in_mail
            if mark.lulls != before.lulls:  # with no job ready, the loop may have slept
                in_tasks = min(in_tasks, cpu_outside_jobs)
                cpu_outside_jobs -= in_tasks
            share = max(0.0, 1 - (mark.in_collector - before.in_collector) / seconds)
            collecting += (1 - share) * seconds
            parts[mark.cause, mark.culprit] += share * own
            parts[BACKGROUND_JOB, mark.longest_stepper] += share * in_background
            parts[MAIL, ""] += share * in_mail
            parts[PLAIN_TASKS, ""] += share * in_tasks
            parts[WAITING, mark.culprit] += share * (seconds - own - in_background - in_mail - in_tasks)
        # Nothing says which stages waited for the GIL, so each gives up the same share.
        rest = sum(parts.values())
        gil = min(max(0.0, gil - collecting), rest)
        for key in parts:
            parts[key] *= 1 - gil / rest if gil else 1
        return {**parts, (COLLECTOR, ""): collecting, (GIL, self._busy_threads()): gil}

    def _parts_of_delay(self, late: float) -> _Parts:
        """Any of these suspects may have overlapped the others, so each can only claim what is left."""
        first, turns, dispatcher = self._marks[0], self._turns, self._dispatcher
        seconds = turns.stamp - first.at
        cpu, gil = self._cpu_and_gil(seconds)
        in_jobs = self._dispatcher.policy.busy - first.in_jobs
        suspects = {
            (COLLECTOR, ""): self._collector_seconds() - first.in_collector,
            (GIL, self._busy_threads()): gil,
            (BACKGROUND_JOB, dispatcher.longest_stepper): dispatcher.longest_step
            if dispatcher.longest_stepper
            else 0.0,
            (PLAIN_TASKS, ""): max(0.0, cpu - in_jobs),
            (BLOCKED, ""): late,
        }
        parts = {}
        for key, claim in suspects.items():
            parts[key] = min(claim, late)
            late -= parts[key]
        return parts

    def _cpu_and_gil(self, seconds: float) -> tuple[float, float]:
        """Of the last `seconds`, those in which this thread computed, and those it waited for the GIL.

        A thread that wants the GIL sleeps for one switch interval at a time, while another uses the
        processor. A blocking call is one long sleep, and a busy machine causes none.
        """
        before, now = self._usage, self._read_usage()
        cpu = now.thread_cpu - before.thread_cpu
        others = now.process_cpu - before.process_cpu - cpu
        if cpu and seconds - cpu < _platform.CPU_CLOCK_STEP:  # a coarse clock found it running at every step
            cpu = max(cpu, seconds)
        if not _platform.has_gil():
            return cpu, 0.0
        asleep = (now.sleeps - before.sleeps) * (sys.getswitchinterval() + _WAKE_UP)
        return cpu, max(0.0, min(seconds - cpu, others, asleep if _platform.COUNTS_SLEEPS else others))

    def _busy_threads(self) -> str:
        return ", ".join(self._threads_busy_since(self._marks[0].at))

    def _record(self, index: int, seconds: float, parts: _Parts) -> None:
        totals: dict[str, float] = defaultdict(float)
        for (cause, _), part in parts.items():
            totals[cause] += part
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        cause, culprit = max((key for key in parts if key[0] == ranked[0]), key=parts.__getitem__)
        shown = MappingProxyType({each: totals[each] for each in ranked if totals[each] >= _GRAIN})
        slow = SlowFrame(index, seconds, cause, culprit, _ADVICE[cause], shown)
        self.recent.append(slow)
        self._dispatcher.instruments.tell("slow_frame", slow)


def _limit(period: float) -> float:
    return max(period, _LEAST_LIMIT) if period else _UNCAPPED_LIMIT


_FRAMES_KEPT = 600


@dataclass(frozen=True, slots=True)
class Percentiles:
    """In seconds; all 0 where there are no samples."""

    p50: float
    p95: float
    p99: float
    max: float


def percentiles(samples: Iterable[float]) -> Percentiles:
    ordered = sorted(samples) or [0.0]
    return Percentiles(*(ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.95, 0.99, 1.0)))


@dataclass(frozen=True, slots=True)
class FrameStats:
    count: int
    fps: float
    """Frames per real second, over the last two seconds."""
    time: Percentiles
    """From the start of a frame to the end of its `render` and scripts, over the last 600 frames."""
    interval: Percentiles
    """From the start of one frame to the start of the next."""
    overruns: int
    """Frames so far that took longer than 1 / fps, or than a refresh."""
    messages_per_frame: float
    recent: tuple[float, ...]
    """The samples behind `time`, oldest first."""
    scripts_behind: int
    """How often a LOW script had not taken its step when the next frame began."""
    refresh_rate: float | None
    """The display's, in Hz, while `present` waits for it."""
    missed_refreshes: int
    slow: tuple[SlowFrame, ...]
    """The last 16 slow frames, oldest first."""


class FrameLog:
    def __init__(self, scripts: Scripts, slow: SlowFrames) -> None:
        self._scripts = scripts
        self._slow = slow
        self._meter = Meter()
        self.overruns = self.missed_refreshes = 0
        self.refresh_rate: float | None = None
        self._frames: deque[tuple[float, float, int]] = deque(maxlen=_FRAMES_KEPT)  # time, interval, mail

    def add(self, started: float, duration: float, interval: float, messages: int) -> None:
        self._meter.mark(started)
        self._frames.append((duration, interval, messages))

    def stats(self) -> FrameStats:
        recent = tuple(frame[0] for frame in self._frames)
        return FrameStats(
            count=self._meter.total,
            fps=self._meter.rate(_time.now()),
            time=percentiles(recent),
            interval=percentiles(frame[1] for frame in self._frames),
            overruns=self.overruns,
            messages_per_frame=sum(frame[2] for frame in self._frames) / max(1, len(recent)),
            recent=recent,
            scripts_behind=self._scripts.behind,
            refresh_rate=self.refresh_rate,
            missed_refreshes=self.missed_refreshes,
            slow=tuple(self._slow.recent),
        )
