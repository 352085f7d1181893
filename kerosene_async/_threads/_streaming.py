"""Level streaming: the engine's own pool, in which requests for one thing share one load."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar, TypeVarTuple

from .. import _checks
from .._errors import ClosedError
from .._jobs import _queue, _spawn
from .._jobs._latch import Latch
from .._jobs._priority import Priority
from ._calls import Call
from ._pool import Pool

T = TypeVar("T")
Args = TypeVarTuple("Args")

MOST_STREAMING_WORKERS = 4  # more only make a disk seek


@dataclass(slots=True)
class _Load:
    call: Call
    ended: Latch = field(default_factory=Latch)
    wanted_by: int = 0


class Streaming:
    """`ctx.streaming`: a pool of at most four workers that every module shares. Engine's thread only."""

    def __init__(self) -> None:
        self._opened: Pool | None = None
        self._loads: dict[Hashable, _Load] = {}

    async def run(self, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None) -> T:
        """`Pool.run` on the streaming pool: it suspends; cancelled, it drops a queued call."""
        return await self._pool.run(fn, *args, priority=priority)

    async def load(
        self, key: Hashable, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None
    ) -> T:
        """`run`, but requests for one `key` that overlap in time share one call. It is not a cache.

        The call has the highest priority among them. Cancelling one request leaves the others; when all
        are cancelled, a call that has not started is dropped.
        """
        core = self._pool._core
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
            load = self._loads[key] = _Load(core.add(fn, args, priority, None))
            load.call.on_end = lambda: self._loads.pop(key).ended.open()
        else:
            core.hasten(load.call, _spawn.default_level() if priority is None else _queue.level_of(priority))
        load.wanted_by += 1
        try:
            await load.ended.wait()
        finally:
            load.wanted_by -= 1
            if not load.wanted_by and not load.ended.is_open:
                core.withdraw(load.call)
        return load.call.result()  # type: ignore[no-any-return]

    @property
    def _pool(self) -> Pool:
        if self._opened is None:
            raise ClosedError("streaming is not open yet: use it from a module's hooks or jobs")
        return self._opened


def open_streaming(streaming: Streaming, pool: Pool) -> None:
    streaming._opened = pool
