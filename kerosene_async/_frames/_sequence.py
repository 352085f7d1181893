"""The order of work inside one frame."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from .._jobs import _spawn
from .._jobs._owner import OWNER, Owner
from .._jobs._priority import Priority
from ._clock import Stepper
from ._frame import Frame, Ties
from ._ticker import FrameTicker

FRAME_HOOKS = ("fixed_update", "update", "render")


@dataclass(frozen=True, slots=True)
class Hook:
    name: str
    fn: Callable[[Frame], Awaitable[object]]
    owner: Owner  # of what the hook spawns
    runner: Owner  # of the hook's own job
    on_error: Callable[[BaseException], object]


class Sequence:
    """Each hook call, and each ticker's turn, is a job that goes ahead of other HIGH jobs."""

    def __init__(self, ties: Ties, fixed_hz: float, virtual: bool) -> None:
        self.tickers: list[FrameTicker] = []
        self._ties = ties
        self._fixed_dt = 1 / fixed_hz
        self._stepper = Stepper(fixed_hz, not virtual)
        self._hooks: dict[str, list[Hook]] = {kind: [] for kind in FRAME_HOOKS}

    def add_hook(
        self,
        kind: str,
        owner: Owner,
        fn: Callable[[Frame], Awaitable[object]],
        on_error: Callable[[BaseException], object],
    ) -> None:
        runner = Owner(owner.ready, owner.label, owner.account, True)
        self._hooks[kind].append(Hook(f"{owner.account.module}.{kind}", fn, owner, runner, on_error))

    def has_work(self) -> bool:
        if self.tickers:
            self.tickers = [ticker for ticker in self.tickers if not ticker._stopped]
        return bool(any(self._hooks.values()) or self.tickers)

    async def run_tickers(self, real_dt: float, dt: float) -> None:
        if self.has_work():
            for ticker in self.tickers.copy():
                await self._run_first(ticker._runner, ticker._advance(real_dt, dt), ticker.name)

    async def run_hooks(self, index: int, dt: float, real_dt: float) -> None:
        """Call the hooks, and wait between them for the jobs that are tied to the frame."""
        ties = self._ties
        steps = self._stepper.advance(dt)
        alpha = self._stepper.remainder
        for _ in range(steps if self._hooks["fixed_update"] else 0):
            await self._run_all("fixed_update", Frame(ties, index, self._fixed_dt, real_dt, alpha))
        frame = Frame(ties, index, dt, real_dt, alpha)
        await self._run_all("update", frame)
        await ties.high.wait()
        for job in ties.last_medium.jobs:  # needed next frame then, so needed this frame now
            job.priority = Priority.HIGH
        await ties.last_medium.wait()
        await ties.high.wait()
        await self._run_all("render", frame)
        await ties.high.wait()

    async def _run_all(self, kind: str, frame: Frame) -> None:
        for hook in self._hooks[kind]:
            await self._run_first(hook.runner, _call(hook, frame), hook.name)

    async def _run_first(self, runner: Owner, coro: Coroutine[Any, Any, None], name: str) -> None:
        self._ties.hook.add(_spawn.start_first(runner, coro, name))
        await self._ties.hook.wait()


async def _call(hook: Hook, frame: Frame) -> None:
    OWNER.set(hook.owner)
    try:
        await hook.fn(frame)
    except GeneratorExit:
        raise
    except BaseException as error:
        hook.on_error(error)
