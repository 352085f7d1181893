"""An engine's pools: all that are open, those of each module or scope, and how a stop waits for them."""

from __future__ import annotations

import functools

from .. import _checks
from .._core import Call, Dispatcher, Latch, Owner, call_at_end
from .._errors import log
from .._gate import FrameGate, LoopThread
from .._jobs import Deadline, Timeouts, reminders
from ._pool import Pool, PoolCore, PoolHost
from ._process_main import exit_if_unguarded


class EnginePools(PoolHost):
    """Every pool that is open under one engine, whoever opened it."""

    def __init__(self, dispatcher: Dispatcher, default_workers: int, is_chosen: bool) -> None:
        exit_if_unguarded()
        super().__init__(dispatcher, default_workers, is_chosen)
        self.gate = FrameGate(LoopThread.of(dispatcher.loop))

    def have_calls(self) -> bool:
        return any(pool.pending for pool in list(self.open))

    def calls(self) -> list[Call]:
        return [call for pool in list(self.open) for call in pool.pending]

    def close_abandoned(self) -> int:
        """Close the pools whose block the stop has left behind. Return how many calls never ran."""
        dropped = 0
        for pool in [pool for pool in self.open if pool.block_job is not None and pool.block_job.cancelled()]:
            dropped += pool.close()
            pool.kill_processes()
            del self.open[pool]
        return dropped

    def busy_since(self, moment: float) -> list[str]:
        """The names of the pools whose threads have been in a call since `moment`, a `_time.now()`."""
        return [pool.name for pool in list(self.open) if pool.shares_gil and pool.has_run_since(moment)]


class PoolSet:
    """The pools of one module or scope."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._pools: list[PoolCore] = []
        self._grace = 0.0  # the longest that any of them was given

    def open(self, pool: Pool, grace: float) -> None:
        pool._core.open(self._owner)
        self._pools.append(pool._core)
        self._grace = max(self._grace, grace)

    def calls(self) -> list[Call]:
        return [call for pool in self._pools for call in pool.pending]

    def refuse_calls(self) -> None:
        for pool in self._pools:
            pool.refuse_calls()

    async def finish_calls(self, timeouts: Timeouts, elsewhere: list[Call]) -> int:
        """Wait for their calls, and for the calls `elsewhere`. Return how many of their own never ran.

        The queue gets `timeouts.at_work`. Running calls get `timeouts.ignoring` from when one last ended.
        """
        left = {call: None for call in self.calls() + elsewhere if not call.is_overdue}
        if not left:
            return 0
        timeouts = Timeouts(*(max(seconds, self._grace) for seconds in timeouts))
        dispatcher, dropped = self._owner.dispatcher, 0
        longest = timeouts.at_work if any(call.is_queued() for call in left) else timeouts.ignoring

        def on_end(call: Call) -> None:
            if call in left:
                del left[call]
                one_ended.open()

        for call in left:
            call_at_end(call, functools.partial(on_end, call))
        with (
            reminders(dispatcher, f"the pool calls of {self._owner.label}", longest),
            Deadline(dispatcher, timeouts.at_work) as for_queue,
        ):
            while left:
                has_queue = any(call.is_queued() for call in reversed(left))
                one_ended = Latch()
                with Deadline(dispatcher, timeouts.ignoring) as for_one:
                    await for_one.wait_for(one_ended)
                if has_queue and for_queue.passed:
                    dropped += self._give_up_queued(left)
                    has_queue = False
                if for_one.passed and not has_queue:
                    break
        self._mark_overdue(list(left), timeouts.ignoring)
        return dropped

    def _give_up_queued(self, left: dict[Call, None]) -> int:
        """Take the calls that have not started out of `left`. Return how many were dropped."""
        dropped = sum(pool.drop(call) for pool in self._pools for call in list(pool.pending) if call in left)
        # The others are on pools that stay open, where they still run before any later call.
        for call in [call for call in left if call.is_queued()]:
            call.owner = None  # so that its module does not wait for it again
            del left[call]
        return dropped

    def _mark_overdue(self, running: list[Call], seconds: float) -> None:
        """Its own pools report their workers when they end, so only calls on other pools are logged here."""
        for call in running:
            call.is_overdue = True
        if late := [call for call in running if call.pool not in self._pools]:
            log.error(
                "%s stops without waiting any longer for %s, which is still running after %g s",
                self._owner.label,
                ", ".join(f"{_checks.describe(call.fn)!r} on pool {call.pool.name!r}" for call in late),
                seconds,
            )

    async def close(self, timeout: float) -> None:
        """After `finish_calls`, so a call that still runs has had its time."""
        while self._pools:
            pool = self._pools.pop()
            pool.close()
            with Deadline(pool.dispatcher, 0.0 if pool.pending else timeout) as deadline:
                await pool.end(deadline)
