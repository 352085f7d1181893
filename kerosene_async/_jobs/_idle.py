"""The one test of whether jobs have run out of work."""

import asyncio
from collections import Counter
from typing import Any

from . import _stacks, _wait_graph
from ._dispatcher import Dispatcher

# A wake-up through foreign futures takes a turn for each link in its chain.
QUIET_TURNS_BESIDE_FUTURES = 10

# A plain task that a job waits for is work too. It is looked for after this many quiet turns. Each wait is
# followed only so often, since the task may be polling for something that never comes.
_LOOKS_AFTER = (6, 8, 10)
_MOST_LOOKS = 200

# A job that sleeps for less than the quiet turns take would pass for endlessly busy. So in every second run
# of this many turns, jobs that timers wake are held back, and the others get the chance to fall quiet.
_TURNS_IN_A_RUN = 100


class IdleWatch:
    """Ask `is_idle()` once on each turn of the loop, and `close()` it afterwards."""

    def __init__(self, dispatcher: Dispatcher, quiet_turns: int = 3) -> None:
        self._dispatcher = dispatcher
        self._turns = dispatcher.turns
        self._wakes = self._turns.wakes
        self._enough = quiet_turns
        self._turn = self._quiet_turns = 0
        self._looks: Counter[int] = Counter()  # by the number of a wait in `Turns.awaiting`
        self._held: list[tuple[Any, Any]] | None = None  # jobs, each with the future of its timer

    def saw_work(self) -> bool:
        """Whether a job wants to run, or a future has woken one since the last call."""
        before, self._wakes = self._wakes, self._turns.wakes
        return before != self._wakes or not self._dispatcher.policy.is_idle()

    def is_idle(self) -> bool:
        self._turn += 1
        if self._turn % _TURNS_IN_A_RUN == 0:
            if self._held is None:
                self._held = []
                self._turns.defer_wake = self._hold_if_asleep
            else:
                self.close()
        if self.saw_work():
            self._quiet_turns = 0
            return False
        self._quiet_turns += 1
        if not len(self._turns.awaiting):
            return self._quiet_turns >= self._enough
        if self._quiet_turns in _LOOKS_AFTER and self._is_task_at_work():
            self._quiet_turns = 0
        if self._quiet_turns < QUIET_TURNS_BESIDE_FUTURES:
            return False
        self._turns.waits_at_idle = self._turns.awaiting.pushes
        return True

    def note_work(self) -> None:
        """This turn was not quiet, whatever the jobs did."""
        self._quiet_turns = 0

    def restart(self) -> None:
        """Something other than jobs has work."""
        self.close()
        self._turn = self._quiet_turns = 0

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None and self._turns.defer_wake == self._hold_if_asleep:
            self._turns.defer_wake = None
        for job, future in held or ():
            self._dispatcher.call_soon(job._future_done, future)

    def _is_task_at_work(self) -> bool:
        """Only for waits that began since jobs were last idle, because a look visits every task."""
        old = self._turns.waits_at_idle
        if self._turns.awaiting.pushes == old:
            return False
        waits = [job._age for job in _wait_graph.jobs_with_tasks_at_work(self._dispatcher) if job._age > old]
        self._looks.update(waits)
        return any(self._looks[wait] <= _MOST_LOOKS for wait in waits)

    def _hold_if_asleep(self, job: Any, future: Any) -> bool:
        frames = _stacks.await_chain(job.get_coro())
        if (
            self._held is None
            or future.cancelled()
            or not frames
            or frames[-1].f_code is not asyncio.sleep.__code__
        ):
            return False
        self._held.append((job, future))
        return True
