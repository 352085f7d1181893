"""What becomes of the waits that only a running engine could end: most are ended, and some are spared.

A script's clean-up may remove an entity. So one that is near a last save stays parked until that is over.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from .. import _time
from .._asyncio import blocks_entered_by, locks_awaited_by
from .._core import (
    Account,
    Dispatcher,
    GameTimes,
    Job,
    Latch,
    Owner,
    Priority,
    Role,
    Standstill,
    calling_job,
    end_halted_waits,
    holding_up,
    is_cleaning_up,
    is_still_in,
    is_stopped,
    owner_of,
    pass_wait,
    state_of,
    stop_jobs,
    stuck_with,
    wait_of,
)
from .._jobs import Deadline, Grace, Timeouts
from .._threads import LoopWaker
from ._runner import Runner

_LOOK_AGAIN = 0.05  # seconds. Nothing tells when a job begins to wait for a lock, or for its task group
_REST_PER_LOOK = 10  # times as long as the last took, or looks at a crowd would leave no time for the save
IN_SAVE = ContextVar("kerosene_async.in_save", default=False)  # and in all that a snapshot starts


class Life(Protocol):
    """The Lifetime that an autosave belongs to."""

    owner: Owner
    runner: Runner
    timeouts: Timeouts

    @property
    def is_closing(self) -> bool: ...
    def with_scopes(self) -> Sequence[Life]: ...
    def fail(self, what: str, cause: BaseException, *, loses_work: bool) -> None: ...


class HaltedWaits:
    """One for each engine. `unsaved` always holds the lives whose last save is still to come."""

    latches: Callable[[], list[Latch]]  # those that open only later in the stop

    def __init__(self, dispatcher: Dispatcher, times: GameTimes, unsaved: Collection[Life]) -> None:
        self._dispatcher, self._times, self._unsaved = dispatcher, times, unsaved
        self.spared: set[Job[Any]] = set()  # with the jobs that wait for them, or have them as tasks
        self._spared_in: dict[Job[Any], object] = {}  # the latest such wait of each
        self._watched: list[Life] = []
        self._grace: Grace | None = None
        self._waker: LoopWaker | None = None  # from the halt until the stop is over
        self._next_look: Deadline | None = None
        self._look_took = 0.0

    def begin(self, grace: Grace | None) -> None:
        """The frames have halted."""
        self._grace, self._waker = grace, LoopWaker(self._dispatcher.loop, self._end_waits)
        self._end_waits()

    def close(self) -> None:
        self.spared.clear()
        self._spared_in.clear()
        if self._next_look is not None:
            self._next_look.cancel()

    def note_wait(self) -> None:
        """The calling code begins such a wait. A step of a snapshot must not cost a look at every wait."""
        if (job := calling_job()) is not None and _is_saving(job) and not is_stopped(job):
            self._dispatcher.loop.call_soon(pass_wait, job)
            self._look_later()
        else:
            self.look_soon()

    def look_soon(self, ended_task: object = None) -> None:
        if self._unsaved and _REST_PER_LOOK * self._look_took > _LOOK_AGAIN and self.spared:
            self._look_later()
        elif self._waker is not None:
            self._waker.wake()

    def _end_waits(self) -> None:
        began = _time.now()
        has_put_off = end_halted_waits(self._dispatcher, self._spare_scripts(), self.look_soon)
        if self._grace is not None and self.spared:
            self._grace.look_again()
        self._look_took = _time.now() - began
        if has_put_off or self._scripts_in_a_saves_way():
            self._look_later()

    def _spare_scripts(self) -> list[Any]:
        """Bring `spared` up to date. Return the waiters that need not stay for a save."""
        accounts = _accounts_near(self._unsaved)
        scripts, rest = [], []
        for job in self._times.waiters() + [job for latch in self.latches() for job in latch.jobs()]:
            if _is_saving(job) and not is_stopped(job):
                pass_wait(job)  # a snapshot that is spread over frames
            elif _is_users(job) and owner_of(job).account in accounts and not is_cleaning_up(job):
                scripts.append(job)
            else:
                rest.append(job)
        self._spare([job for job in scripts if job not in self.spared])
        waiting = [job for job in scripts + rest if job in self.spared and not is_cleaning_up(job)]
        self._spared_in.update((job, wait_of(job)) for job in waiting)
        return rest

    def _spare(self, scripts: list[Job[Any]]) -> None:
        self.spared.update(filter(_is_users, stuck_with(scripts)))

    def _parked_scripts(self) -> list[Job[Any]]:
        return [job for job, wait in self._spared_in.items() if is_still_in(job, wait)]

    def idle(self) -> set[Job[Any]]:
        """Those of the spared that stand still now. A timeout or a race can set one going again."""
        if not (self._dispatcher.stopping and (self._unsaved or self.spared)):
            return set()
        self._spare_scripts()
        self.spared |= (
            idle := set(filter(_is_users, Standstill(self._parked_scripts(), self.look_soon).idle()))
        )
        return idle

    async def let_scripts_park(self, jobs: list[Job[Any]]) -> None:
        """Bring `spared` up to date for these jobs. While frames go on, no script stands still."""
        if self._dispatcher.stopping:
            for job in jobs:
                if state_of(job) == "ready":  # perhaps a script that is behind with its last step
                    job.priority = Priority.HIGH
            await asyncio.sleep(0)
            self._spare_scripts()
            self._spare(self._parked_scripts())

    @contextlib.contextmanager
    def watching(self, life: Life) -> Iterator[None]:
        """For a last save or a `stop`, which may come to wait for a script that is spared or paused."""
        self._watched.append(life)
        self._look_later()
        try:
            yield
        finally:
            self._watched.remove(life)

    def _look_later(self) -> None:
        if self._next_look is None:
            rest = max(_LOOK_AGAIN, _REST_PER_LOOK * self._look_took)
            self._next_look = Deadline(self._dispatcher, rest, self._look_again)

    def _look_again(self) -> None:
        self._next_look, began = None, _time.now()
        if self._dispatcher.stopping:
            idle = self.idle()
            self._end_needed_scripts([job for job in self._scripts_in_a_saves_way() if job in idle])
        else:
            self._look_at_paused_scopes()
        self._look_took = _time.now() - began
        if self._watched:
            self._look_later()
        if self._waker is not None:
            self._waker.wake()

    def _scripts_in_a_saves_way(self) -> list[Job[Any]]:
        return [job for job in self.spared if self._unsaved and not (job.done() or is_cleaning_up(job))]

    def _look_at_paused_scopes(self) -> None:
        """To a scope that closes in mid-game, a pause is what the halt is to a stop. Its snapshot goes on."""
        owners = [each.owner for life in self._watched for each in life.with_scopes()]
        paused = {owner for owner in owners if (owner.game_time or self._times.engines).is_held}
        waiters = [job for job in self._times.waiters() if type(job) is Job] if paused else []
        accounts = {owner.account for owner in paused}
        for job in waiters:
            if self._times.engines.is_held and _is_saving(job) and owner_of(job).account in accounts:
                pass_wait(job)
        self._end_needed_scripts(
            [job for job in stuck_with(waiters) if _is_users(job) and owner_of(job) in paused]
        )

    def _end_needed_scripts(self, idle: list[Job[Any]]) -> None:
        """A script stays only while the stop does not wait for it.

        Saves, `stop` hooks and clean-ups run at HIGH, and lend that to the holder of a lock that they need.
        """
        for job in idle:
            job.priority = Priority.LOW
        self._raise_holders_of_foreign_locks(idle)
        hooks = [job for life in self._watched for job in life.runner.job_owner.jobs()]
        needed = [job for job in idle if job.priority is Priority.HIGH] + holding_up(hooks, idle)
        # Jobs first, since they pass that on to their tasks.
        stop_jobs([job for job in needed if owner_of(job).role is not Role.TASK] or needed)

    def _raise_holders_of_foreign_locks(self, idle: list[Job[Any]]) -> None:
        """Only our own locks lend a priority by themselves."""
        jobs = [job for owner in self._dispatcher.owners for job in owner.jobs()] if idle else []
        urgent = [job for job in jobs if job.priority is Priority.HIGH]
        if locks := {lock for job in urgent for lock in locks_awaited_by(job.get_coro())}:
            for job in jobs if self._dispatcher.stopping else idle:
                if locks & blocks_entered_by(job.get_coro()) - locks_awaited_by(job.get_coro()):
                    job.priority = Priority.HIGH


def _accounts_near(lives: Iterable[Life]) -> set[Account]:
    """Those within them, and around them: a game's job may keep an entity in its level's scope."""
    within = [each for life in lives for each in life.with_scopes()]
    return {runner.owner.account for each in within for runner in each.runner.chain}


def _is_saving(job: Any) -> bool:
    return type(job) is Job and job.get_context().get(IN_SAVE, False)


def _is_users(job: Any) -> bool:
    return type(job) is Job and owner_of(job).is_users and not _is_saving(job)
