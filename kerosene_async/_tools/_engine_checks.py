"""What the watchdog knows and checks only where there is an engine: its frames, its start and its stop."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _time
from .._assembly import Assembly
from .._errors import log
from .._frames._drivers import TickDriver
from .._jobs._job import Job, owner_of
from .._jobs._owner import Role
from .._jobs._stats import job_info
from ._text import counted, duration, place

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
        waiting = job is not None and bool(self._frames.waits)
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
