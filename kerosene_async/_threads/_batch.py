"""The function that `Pool.map` gives to workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._jobs import _fast
from .._jobs._yield import should_yield
from ._gate import gate_to_wait_at

_GLANCE = 0.0001


class Batch:
    """Calls `fn` on the items of a list until its time is up. Returns the results so far, and its seconds.

    So a batch that was sized for cheap items cannot keep its worker for long when they turn out dear.
    With `seconds` of 0 it runs in a job, whose time slice is its time.
    Each item gets its own copy of the context, so that what one sets does not reach the next.
    """

    def __init__(self, name: str, fn: Callable[[Any], Any], seconds: float, gives_way: bool) -> None:
        self.__qualname__ = name  # for logs and traces
        self.fn = fn
        self.seconds = seconds
        self.gives_way = gives_way  # it ends early when a frame needs the GIL
        self.stopped = False  # its map has failed or ended; a copy in another process never hears of that

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.__qualname__, self.fn, self.seconds, self.gives_way)

    def __call__(self, items: list[Any]) -> tuple[list[Any], float]:
        if self.stopped:
            return [], 0.0
        began = _fast.now()
        try:
            results = self._for_a_time(items, began) if self.seconds else self._for_a_slice(items)
        except BaseException:
            self.stopped = True
            raise
        return results, _fast.now() - began

    def _for_a_time(self, items: list[Any], now: float) -> list[Any]:
        fn = self.fn
        results = []
        ends_at = now + self.seconds
        glance_at = now + _GLANCE
        quiet_from = quiet_until = 0.0  # the cycles in which the clock need not be read
        for item in items:
            results.append(_fast.copy_context().run(fn, item))
            if self.stopped:
                break
            if _fast.HAS_CYCLES:
                cycles = _fast.cycles()
                if quiet_from <= cycles < quiet_until:
                    continue
                quiet_from = cycles
                quiet_until = cycles + _GLANCE * _fast.CYCLES_PER_SECOND
            now = _fast.now()
            if now >= glance_at:
                # Always ask the gate: only in interpreted code can this loop lose the GIL if `fn` is in C.
                if now >= ends_at or (gate_to_wait_at() is not None and self.gives_way):
                    break
                glance_at = now + _GLANCE
        return results

    def _for_a_slice(self, items: list[Any]) -> list[Any]:
        results = []
        for item in items:
            results.append(_fast.copy_context().run(self.fn, item))
            if should_yield():
                break
        return results
