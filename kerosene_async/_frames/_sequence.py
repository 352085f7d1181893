"""The order of work inside one frame."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from .._jobs import _dispatcher, _spawn
from .._jobs._owner import Owner
from .._jobs._priority import Priority
from ._clock import Beat, StepCounter
from ._frame import Frame, FrameJobs
from ._ticker import FrameTicker

FRAME_HOOKS = ("fixed_update", "update", "render")


@dataclass(frozen=True, slots=True)
class Hook:
    name: str
    fn: Callable[[Frame], Awaitable[object]]
    owner: Owner  # of the job that runs it
    context: Context  # its module's, which also says who owns what it spawns
    on_error: Callable[[BaseException], object]


class Sequence:
    """Each hook call, and each ticker's turn, is a job that starts at the FRAME level."""

    def __init__(self, jobs: FrameJobs, beat: Beat, on_demand: Callable[[], object]) -> None:
        self.hooks: dict[str, list[Hook]] = {kind: [] for kind in FRAME_HOOKS}
        self._tickers: list[FrameTicker] = []
        self._jobs = jobs
        self._on_demand = on_demand
        self._fixed_dt = 1 / beat.fixed_hz
        self._steps = StepCounter(beat.fixed_hz, beat.is_exact)

    def add_ticker(self, ticker: FrameTicker) -> None:
        self._tickers.append(ticker)
        self._on_demand()

    def has_work(self) -> bool:
        if self._tickers:
            self._tickers = [ticker for ticker in self._tickers if not ticker._stopped]
        return bool(any(self.hooks.values()) or self._tickers)

    async def run_tickers(self, real_dt: float, dt: float) -> None:
        if self.has_work():
            for ticker in self._tickers.copy():
                await self._run(
                    ticker._turn_owner, ticker._advance(real_dt, dt), ticker.name, ticker._context
                )

    async def run_hooks(self, index: int, dt: float, real_dt: float) -> None:
        """Call the hooks, and wait between them for the jobs that are tied to the frame."""
        jobs = self._jobs
        steps = self._steps.advance(dt)
        alpha = self._steps.remainder
        for _ in range(steps if self.hooks["fixed_update"] else 0):
            await self._run_all("fixed_update", Frame(jobs, index, self._fixed_dt, real_dt, alpha))
        frame = Frame(jobs, index, dt, real_dt, alpha)
        await self._run_all("update", frame)
        await jobs.high.wait()
        for job in jobs.last_medium.jobs():  # they were needed by the next frame, which is this one
            job.priority = Priority.HIGH
        await jobs.last_medium.wait()
        await jobs.high.wait()
        await self._run_all("render", frame)
        await jobs.high.wait()

    async def _run_all(self, kind: str, frame: Frame) -> None:
        for hook in self.hooks[kind]:
            await self._run(hook.owner, _call(hook, frame), hook.name, hook.context)

    async def _run(self, owner: Owner, coro: Coroutine[Any, Any, None], name: str, context: Context) -> None:
        self._jobs.hook.add(_spawn.start_in_frame(owner, coro, name, context))
        await self._jobs.hook.wait()


async def _call(hook: Hook, frame: Frame) -> None:
    _dispatcher.calling_job().priority = Priority.HIGH  # once it has waited, it queues with the others
    try:
        await hook.fn(frame)
    except GeneratorExit:
        raise
    except BaseException as error:
        hook.on_error(error)
