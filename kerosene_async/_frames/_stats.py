"""What the last frames cost, and where the time of a slow one went."""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from .. import _platform, _time
from .._collector import Collector
from .._core import Dispatcher, Scripts
from .._gate import GIL_ADVICE, referee
from .._threads import MailQueue
from .._time import SAMPLES_KEPT, Meter, Percentiles, percentiles
from ._clock import LEAST_PERIOD, USUAL_PERIOD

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
    GIL: GIL_ADVICE,
    PLAIN_TASKS: "Plain tasks and callbacks have no priority: start that work with spawn(priority=LOW).",
    BACKGROUND_JOB: "Await maybe_yield() in its loops. An await whose result is ready, such as "
    "Queue.get() on a queue with items, does not give way.",
    BLOCKED: "A plain task or a callback made a call that blocks, or the machine is busy. Use a pool.",
}

_SLOW_FRAMES_KEPT = 16
_GRAIN = 0.0002  # a shorter stage is counted with the next, which keeps marks cheap
_WAKE_UP = 0.0002  # what a sleep for the GIL takes beyond the switch interval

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
    def __init__(self, scripts: Scripts, mail: MailQueue, slow: deque[SlowFrame]) -> None:
        self._scripts = scripts
        self._mail, self._mail_seen = mail.meter, 0
        self._slow = slow
        self._meter = Meter()
        self.overruns = self.missed_refreshes = 0
        self.refresh_rate: float | None = None
        self._frames: deque[tuple[float, float, int]] = deque(maxlen=SAMPLES_KEPT)  # time, interval, mail

    def add(self, started: float, duration: float, interval: float) -> None:
        self._meter.mark(started)
        self._frames.append((duration, interval, self._mail.total - self._mail_seen))
        self._mail_seen = self._mail.total

    def stats(self) -> FrameStats:
        frames = self._frames.copy()  # another thread may be asking
        recent = tuple(frame[0] for frame in frames)
        return FrameStats(
            count=self._meter.total,
            fps=self._meter.rate(_time.now()),
            time=percentiles(recent),
            interval=percentiles(frame[1] for frame in frames),
            overruns=self.overruns,
            messages_per_frame=sum(frame[2] for frame in frames) / max(1, len(recent)),
            recent=recent,
            scripts_behind=self._scripts.behind,
            refresh_rate=self.refresh_rate,
            missed_refreshes=self.missed_refreshes,
            slow=tuple(self._slow.copy()),
        )


@dataclass(slots=True)
class _Mark:
    """The running totals at the end of a stage."""

    cause: str
    culprit: str
    at: float
    in_jobs: float
    in_own_jobs: float
    in_collector: float
    in_mail: float
    lulls: int
    longest_step: float  # of a user's job in this stage; 0 if none passed a millisecond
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
        collector: Collector,
        mail: MailQueue,
        threads_busy_since: Callable[[float], list[str]],
    ) -> None:
        self.recent: deque[SlowFrame] = deque(maxlen=_SLOW_FRAMES_KEPT)
        self._dispatcher = dispatcher
        self._turns = dispatcher.turns
        self._collector = collector
        self._mail = mail
        self._threads_busy_since = threads_busy_since
        self._is_on = not isinstance(self._turns.timer, _time.CountingTimer)
        self._marks: list[_Mark] = []
        self.next_mark_from = 0.0  # until then, `mark` does nothing
        self._usage = self._read_usage()
        self.restart()

    def restart(self) -> None:
        """A frame begins, or the time between two. Like each mark, that dates from the start of this step."""
        self._marks.clear()
        self._add_mark("", "")
        if self._turns.stamp - self._usage.at > _time.MILLISECOND:  # a reading takes system calls
            self._usage = self._read_usage()

    def mark(self, cause: str, name: str | None = None) -> None:
        """A stage of the frame has ended. With no `name`, it is blamed on the job with the longest step."""
        if self._turns.stamp >= self.next_mark_from:
            self._add_mark(cause, self._dispatcher.longest_stepper if name is None else name)

    def check_frame(self, index: int, period: float) -> None:
        seconds = self._turns.stamp - self._marks[0].at
        if self._is_on and seconds > _limit(period) and len(self._marks) > 1:
            self._record(index, seconds, self._blame())

    def check_background(self, index: int, due: float, period: float) -> None:
        """The time between two frames has ended, and should have at `due`."""
        late = self._turns.stamp - max(due, self._marks[0].at)
        if self._is_on and late > _limit(period) / 2:
            self._add_mark(BLOCKED, "")
            self._record(index, late, self._blame(late))

    def check_present(self, index: int, period: float) -> None:
        """A flip may block for any time. So only a thread that kept the GIL meanwhile counts."""
        began, ended = self._marks[0].at, self._turns.stamp
        if self._is_on and ended - began > _limit(period):
            seconds, culprit = referee.long_calls(began, ended)
            if seconds > _limit(period):
                self._record(index, seconds, {(GIL, culprit): seconds})

    def _add_mark(self, cause: str, culprit: str) -> None:
        turns, dispatcher, policy = self._turns, self._dispatcher, self._dispatcher.policy
        own = policy.ready.frame.seconds + policy.ready.tied.seconds
        stepper = dispatcher.longest_stepper
        step = dispatcher.longest_step if stepper else 0.0
        totals = policy.busy, own, self._collector.seconds, self._mail.seconds, turns.lulls
        self._marks.append(_Mark(cause, culprit, turns.stamp, *totals, step, stepper))
        self.next_mark_from = turns.stamp + _GRAIN
        dispatcher.longest_step, dispatcher.longest_stepper = _time.MILLISECOND, ""

    def _read_usage(self) -> _Usage:
        return _Usage(self._turns.stamp, _time.thread_cpu(), _time.process_cpu(), _platform.thread_sleeps())

    def _blame(self, delay: float | None = None) -> _Parts:
        """Share out each stage of a frame, or else the `delay` that ended the time between two frames."""
        first, last = self._marks[0], self._marks[-1]
        cpu, gil = self._cpu_and_gil(last.at - first.at)
        cpu_outside_jobs = cpu - (last.in_jobs - first.in_jobs)
        threads = ", ".join(self._threads_busy_since(first.at))
        parts: _Parts = defaultdict(float)
        for before, mark in itertools.pairwise(self._marks):
            seconds, in_jobs = mark.at - before.at, mark.in_jobs - before.in_jobs
            own = in_jobs if mark.cause is SCRIPTS else mark.in_own_jobs - before.in_own_jobs
            in_mail = min(mark.in_mail - before.in_mail, seconds - in_jobs)
            in_tasks = seconds - in_jobs - in_mail
            if delay or mark.lulls != before.lulls:  # the loop may have slept
                in_tasks = min(in_tasks, cpu_outside_jobs)
                cpu_outside_jobs -= in_tasks
            kept, keeper = referee.long_calls(before.at, mark.at)
            share_of_gil = gil * seconds / (last.at - first.at)  # nothing says which stages waited
            # The suspects can overlap, so each claims only what those before it have left.
            left = delay or seconds
            for cause, culprit, claim in (
                (COLLECTOR, "", mark.in_collector - before.in_collector),
                (GIL, keeper, kept),
                (GIL, threads, share_of_gil - kept),
                (mark.cause, mark.culprit, 0.0 if delay else own),
                (BACKGROUND_JOB, mark.longest_stepper, min(mark.longest_step, in_jobs - own)),
                (MAIL, "", in_mail),
                (PLAIN_TASKS, "", in_tasks),
                (BLOCKED if delay else WAITING, mark.culprit, left),
            ):
                part = min(max(claim, 0.0), left)
                parts[cause, culprit] += part
                left -= part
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

    def _record(self, index: int, seconds: float, parts: _Parts) -> None:
        totals: dict[str, float] = defaultdict(float)
        for (cause, _), part in parts.items():
            totals[cause] += part
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        cause, culprit = max((key for key in parts if key[0] == ranked[0]), key=parts.__getitem__)
        shown = MappingProxyType({each: totals[each] for each in ranked if totals[each] >= _GRAIN})
        advice = self._collector.advice if cause == COLLECTOR else _ADVICE[cause]
        slow = SlowFrame(index, seconds, cause, culprit, advice, shown)
        self.recent.append(slow)
        self._dispatcher.instruments.tell("slow_frame", slow)


def _limit(period: float) -> float:
    return max(period, LEAST_PERIOD) if period else 2 * USUAL_PERIOD
