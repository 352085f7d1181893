"""Ownership of jobs. Every job has one owner: a module, a scope, or the scheduler itself."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

from ..memory import _tags
from ._latch import Latch
from ._queue import Node
from ._ready import ReadyQueue

# Whose code is running. A context variable, so that it reaches the plain tasks that a module starts.
OWNER: ContextVar[Any] = ContextVar("kerosene_async.owner", default=None)


class Account:
    """What one module is charged for. Its scopes and its hooks share it."""

    __slots__ = ("module", "seconds", "tag")

    def __init__(self, module: str | None) -> None:
        self.module = module
        self.tag = 0 if module is None else _tags.tag_for(module)
        self.seconds = 0.0


class Owner:
    """Keeps its jobs alive, lists them, and sees them out. It belongs to the loop's thread."""

    __slots__ = (
        "__weakref__",
        "_deadline",
        "_idle",
        "account",
        "closed",
        "count",
        "internal",
        "label",
        "newest",
        "ready",
    )

    def __init__(self, ready: Any, label: str, account: Account, internal: bool = False) -> None:
        self.ready: ReadyQueue = ready
        self.label = label  # for messages: "module 'audio'"
        self.account = account
        self.internal = internal  # its jobs are hooks or the engine's own, not jobs that a user spawned
        self.closed = False  # refuses new jobs; any thread may set it
        self.count = 0
        self.newest: Any = None
        self._idle: Latch | None = None
        self._deadline: Any = None
        ready.owners[self] = None

    def add(self, node: Node) -> None:
        newest = self.newest
        if newest is not None:
            newest._newer = node
            node._older = newest
        self.newest = node
        self.count += 1

    def remove(self, node: Node) -> None:
        older = node._older
        newer = node._newer
        if newer is None:
            self.newest = older
        else:
            newer._older = older
            node._newer = None
        if older is not None:
            older._newer = newer
            node._older = None
        self.count -= 1
        if self.count == 0:
            self._became_idle()

    def _became_idle(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
        if self._idle is not None:
            idle = self._idle
            self._idle = None
            idle.open()

    def jobs(self) -> list[Any]:
        """Its live jobs, oldest first."""
        found = []
        node = self.newest
        while node is not None:
            found.append(node)
            node = node._older
        found.reverse()
        return found

    async def wait_idle(self) -> None:
        while self.count:
            if self._idle is None:
                self._idle = Latch()
            await self._idle.wait()

    def close(self, timeout: float) -> None:
        """Refuse new jobs, cancel those it has, and leave behind any that outlast `timeout`."""
        self.closed = True
        if self.count and self._deadline is None and not self.ready.loop.is_closed():
            self._deadline = self.ready.call_later(timeout, self._leave_behind, timeout)
            for job in sorted(self.jobs(), key=_level):
                job._evict()

    def is_evicting(self) -> bool:
        """Whether `close` has cancelled every job that it has now."""
        return self._deadline is not None

    def _leave_behind(self, timeout: float) -> None:
        for job in self.jobs():
            job._abandon(timeout)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Make `fn` count as this owner's code, wherever it is called from."""
        return Bound(self, fn).call


class Bound:
    __slots__ = ("context", "fn", "tag")

    def __init__(self, owner: Owner, fn: Callable[..., Any]) -> None:
        self.fn = fn
        self.tag = owner.account.tag
        self.context = copy_context()
        self.context.run(OWNER.set, owner)

    def call(self, *args: Any) -> Any:
        outer = _swap_tag(self.tag)
        try:
            return self.context.copy().run(self.fn, *args)
        finally:
            _swap_tag(outer)


_swap_tag = _tags.swap


def _level(node: Node) -> int:
    return node._level
