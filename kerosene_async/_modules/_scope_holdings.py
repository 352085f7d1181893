"""The holdings of a scope: its clock, and the job that closes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import Account, Failure, JobSet, Latch, Owner, Priority, Promise, Role, Share, spawn_in
from .._errors import ModuleError
from .._frames import Clock, clock_of
from .._jobs import Grace
from .._threads import LoopWaker
from ._holdings import Holdings

_MOST_SCOPES_IN_A_NAME = 8


class ScopeHoldings(Holdings):
    """What would be fatal to a module closes only the scope."""

    def __init__(
        self, parent: Holdings, name: str, share: Share | None, account: Account | None = None
    ) -> None:
        """With an `account` of its own, it is a scene."""
        self._depth: int = parent._depth + 1 if isinstance(parent, ScopeHoldings) else 1
        self._module: Holdings = parent._module if isinstance(parent, ScopeHoldings) else parent
        label, path = f"scope {name!r} of {parent.owner.label}", f"{parent.path}-{name}"
        if self._depth > _MOST_SCOPES_IN_A_NAME:
            label = f"scope {name!r}, {self._depth} deep in {self._module.owner.label}"
            path = f"{self._module.path}-{self._depth}-{name}"
        if account is not None:
            label, path, self._depth, self._module = f"scene {name!r}", name, 0, self
        owner = Owner(parent.facilities.dispatcher, label, Role.USER, account or parent.owner.account)
        owner.game_time = parent.owner.game_time
        owner.share = share or parent.owner.share
        owner.dispatcher.has_extras |= share is not None
        super().__init__(parent.facilities, owner, path, parent.timeouts, parent.game_time)
        self.variables, self.context = parent.variables, parent.context
        self.closed = Latch()
        self.failure: Failure | None = None  # tells a test whether anyone read the error that closed it
        self._name = name
        self.parent = parent
        self._closing = False
        self.grace: Grace | None = None  # its own, from `aclose`
        self._parents_grace: Grace | None = None
        self.has_own_clock = False
        self._made_at = parent.game_time.time  # by the clock of its `game_time`
        self.rank = 0  # of a scene's hooks
        self.successor: ScopeHoldings | None = None  # the scene that starts once this has closed
        parent.scopes[self] = None

    @property
    def is_closing(self) -> bool:
        """A scene's owner opens again for its `stop`."""
        return self._closing or self.owner.closed

    def clock(self, is_new: bool = False) -> Clock:
        """Made on first use, after those of the scopes around it. A new scope has no waits to move."""
        if not self.has_own_clock and self.closed.is_open:
            return Clock()  # nothing follows it
        without: list[ScopeHoldings] = []
        each: Holdings = self
        while isinstance(each, ScopeHoldings) and not each.has_own_clock:
            without.append(each)
            each = each.parent
        while without:
            scope = without.pop()
            scope._open_game_time(has_waits=not (is_new and scope is self))
        return self._clock

    def _open_game_time(self, has_waits: bool) -> None:
        within: list[Any] = self.with_scopes()
        owners = {each.owner for each in within if has_waits and not each.is_told_to_stop}
        game_time = self.facilities.frames.times.open(
            self.game_time, self.game_time.time - self._made_at, owners
        )
        self.has_own_clock, self._clock = True, clock_of(game_time)
        made_at = self._made_at
        for each in within:
            each.game_time = game_time
            if not each.is_told_to_stop:  # else its clean-ups stay in the engine's time
                each.owner.game_time = game_time
            each._made_at -= made_at
            each.tickers.move_to(game_time)

    def launch(self) -> None:
        """For a scene: begin to start."""

    def cancel_start(self) -> None:
        """For a scene: cancel a `preload` or a `start` that is under way."""

    def stop_hooks(self, *kinds: str) -> None:
        """For a scene: call no further frame hook of these kinds, or of any. Any thread."""

    def let_hook_go(self, jobs: list[Any]) -> None:
        """For a scene: these jobs wait for its close, which therefore cannot wait for a hook among them."""

    def close(self, grace: float = 0) -> None:
        """With no `grace`, it cuts short one that is under way."""
        if not grace:
            if not self.begin_closing():
                return
            if self.scenes:  # they stop first, in `wind_down`
                self._refuse_work(False)
            else:
                self._request_stop()
        elif self.grace is not None:
            self.grace.shorten(grace)
        elif not self._closing and (self.owner.is_in_grace or not self.owner.closed):
            self.grace = Grace(self.facilities.dispatcher, grace)
            self._refuse_work(True)
            self._start_closer()

    def close_in_turn(self, grace: Grace | None) -> None:
        """For a scene whose parent is closing. What is left of the parent's grace serves its drains too."""
        if grace is None or self._closing:
            self.close()
        else:
            self._parents_grace = grace
            self._refuse_work(True)
            self._start_closer()

    def _refuse_work(self, is_in_grace: bool) -> None:
        within: list[Any] = self.with_scopes()
        for each in within:
            each.stop_hooks()
            if not each.is_closing:
                each.owner.closed, each.owner.is_in_grace = True, is_in_grace

    def close_soon(self) -> None:
        """Any thread."""
        LoopWaker(self.facilities.dispatcher.loop, self.close).wake()

    def begin_closing(self) -> bool:
        """End any grace, or start the job that sees the close through. False if neither was needed."""
        if self.grace is not None:
            self.grace.shorten(0)
            if not self.is_told_to_stop:
                self.grace.name_unfinished(self.jobs())
        elif self._closing:
            return False
        else:
            self._start_closer()
        return not self.is_told_to_stop

    def _start_closer(self) -> None:
        self._closing = True
        job = spawn_in(self.facilities.housekeeping, self._finish(), Priority.HIGH, f"close {self._name}")
        AwaitedThrough(lambda: [self.closed]).add(job)

    def _on_fatal(self, error: ModuleError, loses_work: bool) -> None:
        failure = self.facilities.dispatcher.failures.add_logged(self.owner.label, error)
        if error is self.errors[0]:
            self.failure = failure
        if loses_work and self.facilities.dispatcher.stopping:
            self.facilities.fail(error)
        elif loses_work:
            self.facilities.fail_at_exit(failure)
        else:
            failure.seen = failure is not self.failure  # a test is told only of the first
        if not self.is_told_to_stop:  # else a scene's `stop` may be under way
            self.owner.closed = True
            self.stop_hooks()
            self.close_soon()

    async def _finish(self) -> None:
        try:
            await self.wind_down(await self._use_grace())
            await self.close_pools(with_other_pools=False)
        finally:
            self._leave_parent()

    async def _use_grace(self) -> Grace | None:
        """Wait for its jobs and pool calls, if it has a grace of its own. Return that for its drains."""
        if self.grace is None:
            return self._parents_grace
        for job in self.closed.jobs():
            self.grace.exempt(job)
        for drain in self.all_drains():
            drain.start()
        await self.grace.wait(self._work)
        self.grace.renew()
        return self.grace

    def _work(self) -> list[Any]:
        calls = [call for each in self.with_scopes() for call in each.pools.calls() if call.holds_a_grace()]
        return calls + self.jobs()

    def _leave_parent(self) -> None:
        self.clean_up()
        self.facilities.mail.remove_handlers(self.owner)
        del self.parent.scopes[self]
        if self.has_own_clock:
            self.facilities.frames.times.close(self.game_time)
        self.owner.game_time = None
        self.closed.open()
        successor, self.successor = self.successor, None
        if successor is not None:
            successor.launch()


class AwaitedThrough(JobSet):
    """Holds a job that opens some latches, and tells a search for deadlocks who waits for those."""

    def __init__(
        self, latches: Callable[[], list[Latch]], on_no_result: Callable[[Any], object] | None = None
    ) -> None:
        super().__init__(on_no_result)
        self._latches = latches

    def waiters(self) -> list[Promise[None]]:
        return [promise for latch in self._latches() for promise in latch.promises()]
