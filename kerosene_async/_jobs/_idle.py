"""The one test of whether jobs have run out of work."""

from ._dispatcher import Dispatcher

# A wake-up through foreign futures or plain tasks takes a turn for each link in its chain.
QUIET_TURNS_BESIDE_FUTURES = 10


class IdleWatch:
    """Ask `is_idle()` once on each turn of the loop."""

    def __init__(self, dispatcher: Dispatcher, quiet_turns: int = 3) -> None:
        self._policy = dispatcher.policy
        self._turns = dispatcher.turns
        self._wakes = self._turns.wakes
        self._enough = quiet_turns
        self._quiet_turns = 0

    def saw_work(self) -> bool:
        """Whether a job wants to run, or a future has woken one since the last call."""
        before, self._wakes = self._wakes, self._turns.wakes
        return before != self._wakes or not self._policy.is_idle()

    def is_idle(self) -> bool:
        if self.saw_work():
            self.note_work()
            return False
        self._quiet_turns += 1
        return self._quiet_turns >= (QUIET_TURNS_BESIDE_FUTURES if self._turns.awaiting else self._enough)

    def note_work(self) -> None:
        """This turn was not quiet, whatever the jobs did."""
        self._quiet_turns = 0
