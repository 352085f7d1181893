"""What happens in one frame, in what order, and what its hooks are given."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass

from .._core import (
    MAX_DT,
    TO_BACK_OF_LEVEL,
    Dispatcher,
    FrameJobs,
    FrameSpawner,
    GameTime,
    JobSet,
    Owner,
    Scripts,
    tie_running_job,
    tie_to_frame,
)
from ._clock import Beat
from ._stats import FRAME_JOBS, HOOK, SCRIPTS, TICKER, SlowFrames
from ._ticker import FrameTicker


class Frame(FrameSpawner):
    """What a frame hook is given. Any thread may read its fields."""

    __slots__ = ("_jobs", "alpha", "dt", "index", "real_dt")

    def __init__(self, jobs: FrameJobs, index: int, dt: float, real_dt: float, alpha: float) -> None:
        self._jobs = jobs
        self.index = index
        """Counts frames from 0, paused ones included."""
        self.dt = dt
        """Game seconds elapsed: scaled, at most 0.25, 0 if paused; `fixed_update` gets one step."""
        self.real_dt = real_dt
        """Real seconds since the last frame."""
        self.alpha = alpha
        """How far game time is past the last fixed step, from 0 to 1, for interpolation."""

    def __repr__(self) -> str:
        return f"<Frame {self.index} dt={self.dt:.4f}>"


PRESENT = "present"
FRAME_HOOKS = ("fixed_update", "update", "render", PRESENT)


@dataclass(frozen=True, slots=True, eq=False)
class Hook:
    name: str
    fn: Callable[[Frame], Awaitable[object]]
    owner: Owner  # of the job that runs it; once that is closed, the hook is skipped
    game_time: GameTime
    rank: int  # lower ones are called first
    context: Context  # its module's, which also says who owns what it spawns
    on_error: Callable[[BaseException], object]


class Sequence:
    """Each hook call, and each ticker's turn, is a job that starts at the FRAME level."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        jobs: FrameJobs,
        scripts: Scripts,
        beat: Beat,
        slow: SlowFrames,
        on_demand: Callable[[], object],
    ) -> None:
        self.hooks: dict[str, dict[Hook, None]] = {kind: {} for kind in FRAME_HOOKS}
        self._joining: dict[Hook, str] = {}  # each with its kind
        self._dispatcher = dispatcher
        self._tickers: list[FrameTicker] = []
        self._jobs = jobs
        self._scripts = scripts
        self._times = scripts.times
        self._slow = slow
        self._index, self._real_dt = 0, 0.0  # of the last frame to begin
        self._frames: dict[GameTime, Frame] = {}  # what the hooks on each clock are given
        self._on_demand = on_demand
        self._beat = beat
        self._fixed_dt = 1 / beat.fixed_hz
        self._is_single_step = self._is_fixed_step = False

    def add_hooks(self, hooks: dict[str, Hook]) -> None:
        """From the next frame on, so that none is called before an earlier one of its module."""
        self._joining.update((hook, kind) for kind, hook in hooks.items())
        if hooks:
            self._on_demand()

    def remove_hooks(self, hooks: dict[str, Hook]) -> None:
        for kind, hook in hooks.items():
            self._joining.pop(hook, None)
            self.hooks[kind].pop(hook, None)

    def _admit_hooks(self) -> None:
        for hook, kind in self._joining.items():
            self.hooks[kind][hook] = None
        self._joining.clear()
        for kind, hooks in self.hooks.items():
            self.hooks[kind] = dict.fromkeys(sorted(hooks, key=lambda hook: hook.rank))

    def add_ticker(self, ticker: FrameTicker) -> None:
        self._tickers.append(ticker)
        self._on_demand()

    def has_work(self) -> bool:
        return bool(any(self.hooks.values()) or self._joining or self._live_tickers())

    def _live_tickers(self) -> list[FrameTicker]:
        self._tickers = [ticker for ticker in self._tickers if not ticker._stopped]
        return self._tickers.copy()

    async def run(self, index: int, real_dt: float, elapsed: float | None) -> None:
        """`elapsed` is None if the engine's time stands still in this frame."""
        jobs, scripts = self._jobs, self._scripts
        self._index, self._real_dt = index, real_dt
        self._frames.clear()
        if self._joining:
            self._admit_hooks()
        self._is_single_step = elapsed is not None and self._times.engines.paused
        if self._tickers and elapsed is not None:
            for ticker in self._live_tickers():
                if ticker._start_turn(jobs.hook, min(elapsed, MAX_DT), self._may_step):
                    await jobs.hook.wait()
                    self._slow.mark(TICKER, ticker.name)
        if self.hooks["fixed_update"] or self._times.has_fixed_waits():
            await self._run_fixed_steps()
        await self.call_hooks("update")
        if scripts.release_high():
            await self._let_scripts_step()
        while scripts.release_woken(True):
            await self._let_scripts_step()
        if jobs.high.count or jobs.last_medium.count:
            await self._wait_for(jobs.high)
            for job in jobs.last_medium.jobs():  # they were needed by the next frame, which is this one
                tie_to_frame(job)
            await self._wait_for(jobs.last_medium)
            await self._wait_for(jobs.high)
        await self.call_hooks("render")
        await self._wait_for(jobs.high)
        jobs.open_index = None
        if scripts.release_all():
            await self._let_scripts_step()
        while scripts.release_woken(False):
            await self._let_scripts_step()

    async def _let_scripts_step(self) -> None:
        await TO_BACK_OF_LEVEL
        self._slow.mark(SCRIPTS)

    def _may_step(self, game_time: GameTime) -> bool:
        is_held = game_time.is_held_by_scope if self._is_single_step else game_time.is_held
        return not (is_held or self._dispatcher.stopping)

    async def _run_fixed_steps(self) -> None:
        """In rounds: in each, every clock that has a step due takes one."""
        times, began_at, rounds = self._times, self._dispatcher.turns.now(), 0
        times.begin_fixed_steps()
        while not self._dispatcher.stopping and (stepping := times.due_for_a_step(self._is_single_step)):
            self._is_fixed_step = True
            await self.call_hooks("fixed_update")
            self._is_fixed_step = False
            self._frames.clear()
            rounds += 1
            # The scripts that waited for this step are not held, or they would miss the next.
            if self._scripts.release(times.end_fixed_step(stepping), False):
                await self._let_scripts_step()
        fastest_rate = times.end_fixed_steps()
        if rounds and not self._beat.is_exact:
            game_seconds = (self._dispatcher.turns.now() - began_at) * fastest_rate
            # Steps that take longer than they simulate can never catch up, and each try lengthens the frame.
            if game_seconds > rounds * self._fixed_dt:
                times.limit_next_frame(max(self._beat.period, self._fixed_dt))

    async def call_hooks(self, kind: str) -> None:
        if not (hooks := [*self.hooks[kind]]):
            return
        if self._is_fixed_step:
            hooks = [hook for hook in hooks if hook.game_time.steps_due and self._may_step(hook.game_time)]
        chain, left = self._jobs.hook, iter(hooks)
        try:
            while chain.start_row(left, self._call, self._slow.next_mark_from):
                await TO_BACK_OF_LEVEL
                chain.end_row()
                if chain.count:
                    await chain.wait()
                self._slow.mark(HOOK, chain.name)
        finally:
            chain.end_row()

    async def _call(self, hook: Hook) -> None:
        tie_running_job()  # if the hook waits, it then queues with the frame's own jobs
        try:
            await hook.fn(self._frames.get(hook.game_time) or self._new_frame(hook.game_time))
        except GeneratorExit:
            raise
        except BaseException as error:
            hook.on_error(error)

    def _new_frame(self, game_time: GameTime) -> Frame:
        dt = self._fixed_dt if self._is_fixed_step else game_time.dt
        self._frames[game_time] = Frame(self._jobs, self._index, dt, self._real_dt, game_time.steps.alpha)
        return self._frames[game_time]

    async def _wait_for(self, jobs: JobSet) -> None:
        if jobs.count:
            await jobs.wait()
            self._slow.mark(FRAME_JOBS)
