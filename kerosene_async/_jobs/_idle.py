"""The one test of whether jobs have run out of work."""

from ._dispatcher import Dispatcher

_QUIET_TURNS = 3
_QUIET_TURNS_BESIDE_FUTURES = 10  # a wake-up through foreign futures takes a turn for each link in its chain


class IdleWatch:
    """Ask `is_idle()` once on each turn of the loop."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._policy = dispatcher.policy
        self._turns = dispatcher.turns
        self._wakes = self._turns.wakes
        self._quiet_turns = 0

    def restart(self) -> None:
        self._quiet_turns = 0

    def saw_work(self) -> bool:
        """Whether a job wants to run, or a future has woken one since the last call."""
        before, self._wakes = self._wakes, self._turns.wakes
        return before != self._wakes or not self._policy.is_idle()

    def is_idle(self) -> bool:
        self._quiet_turns = 0 if self.saw_work() else self._quiet_turns + 1
        return self._quiet_turns >= (
            _QUIET_TURNS_BESIDE_FUTURES if len(self._turns.awaiting) else _QUIET_TURNS
        )
