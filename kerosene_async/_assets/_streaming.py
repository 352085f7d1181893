"""Streaming: the pool that an engine's modules share, on which requests for one key can share a call."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import TypeVar, TypeVarTuple

from .. import _checks
from .._core import Call, Latch, Priority, following_caller, set_own_level
from .._errors import ClosedError
from .._threads import Pool, core_of

T = TypeVar("T")
Args = TypeVarTuple("Args")

MOST_STREAMING_WORKERS = 4  # more only make a disk seek


class Streaming:
    """`ctx.streaming`: a pool of at most four workers that every module shares. Engine's thread only."""

    def __init__(self) -> None:
        self._opened: Pool | None = None
        # For each key: its call, a latch that opens at the end, and how many requests are live at each level.
        self._loads: dict[Hashable, tuple[Call, Latch, collections.Counter[int]]] = {}

    async def run(self, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None) -> T:
        """`Pool.run` on the streaming pool: it suspends; cancelled, it drops a queued call."""
        return await self._pool.run(fn, *args, priority=priority)

    async def load(
        self, key: Hashable, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None
    ) -> T:
        """`run`, but requests for one `key` that overlap in time share one call. It is not a cache.

        The call has the highest priority among those that are live. Cancelling one request leaves the
        others; when all are cancelled, a call that has not started is dropped.
        """
        core = core_of(self._pool)
        if callable(key) and not callable(fn):
            raise TypeError("streaming.load() takes a key first: write load(key, fn, *args)")
        _checks.plain_function("streaming.load()", fn)
        core.check_caller()
        try:
            load = self._loads.get(key)
        except TypeError:
            raise TypeError(
                f"streaming.load() needs a hashable key, not {_checks.describe(key)}: use a string or a tuple"
            ) from None
        if load is None:
            load = self._loads[key] = core.add(fn, args, priority, None), Latch(), collections.Counter()
            load[0].on_end = lambda: self._loads.pop(key)[1].open()
        call, ended, requests = load
        counted: list[int] = []  # the level of this request, while it is live

        def set_level(*level: int) -> None:
            requests.subtract(counted)
            counted[:] = level
            requests.update(counted)
            if levels := +requests:
                set_own_level(call, min(levels))
            else:
                core.withdraw(call)

        try:
            with following_caller(priority, set_level):
                await ended.wait()
        finally:
            set_level()
        return call.result()  # type: ignore[no-any-return]

    @property
    def _pool(self) -> Pool:
        if self._opened is None:
            raise ClosedError("streaming is not open yet: use it from a module's hooks or jobs")
        return self._opened


def open_streaming(streaming: Streaming, pool: Pool) -> None:
    streaming._opened = pool
