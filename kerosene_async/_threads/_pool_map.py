"""What is behind `Pool.map`: batches that size themselves."""

from __future__ import annotations

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Sized
from typing import Any

from .. import _checks, _platform
from .._core import (
    PRIORITY_OF_LEVEL,
    Batch,
    Call,
    Latch,
    Priority,
    maybe_yield,
    set_own_level,
    should_yield,
)
from .._errors import ClosedError
from .._gate import frame_is_computing
from .._jobs import Progress
from ._handover import MAX_QUEUED, USUAL_FRAME
from ._pool_core import PoolCore

# How long a batch should take. A HIGH call waits for one, and each costs a trip to its worker and back.
_SECONDS_WITH_GIL = 0.002
_SECONDS_WITHOUT_GIL = 0.005
_SECONDS_IN_ANOTHER_PROCESS = 0.02
_GROWTH = 16  # a batch is at most this many times as large as the one that was measured


def _seconds_for_a_batch(core: PoolCore) -> float:
    """0 where the pool has no workers: a batch then ends with its job's time slice."""
    if core.shares_gil:
        return _SECONDS_WITH_GIL if _platform.has_gil() else _SECONDS_WITHOUT_GIL
    return 0.0 if core.is_inline else _SECONDS_IN_ANOTHER_PROCESS


class BatchedMap:
    """One call of `Pool.map`. It cuts the items into batches, and keeps the queue supplied with them."""

    def __init__(self, core: PoolCore, fn: Callable[[Any], Any], items: Iterable[Any]) -> None:
        self.total = len(items) if isinstance(items, Sized) else None
        self._core = core
        self._priority = Priority.MEDIUM
        self._source = iter(items)
        self._reads_fast = type(items) in (list, tuple, range)  # none of the user's code runs
        self._slots: list[Any] = []  # each holds an item that has been read, and later its result
        self._unsent: deque[range] = deque()  # the slots that batches had no time for
        self._sent: dict[Call, range] = {}
        self._ended: deque[Call] = deque()  # those of `_sent` whose outcome is in
        self._news = Latch()
        self._done = 0
        self._size = 1  # the items in the next batch
        self._least_trip = math.inf  # what a batch costs whatever its size, as in a network's latency
        self._seconds = _seconds_for_a_batch(core)
        self._room = (
            max(1, core.max_queued // 2) if self._seconds else 1
        )  # the rest of the queue is for others
        self._wanted_out = core.at_once + 1  # how many batches should be queued or running
        self._name = f"map({_checks.describe(fn)})"
        self._batch = Batch(self._name, fn, 2 * self._seconds, frame_is_computing)

    def set_level(self, level: int) -> None:
        self._priority = PRIORITY_OF_LEVEL[level]
        self._batch.gives_way = self._seconds == _SECONDS_WITH_GIL and self._priority is not Priority.HIGH
        for call in self._sent:
            set_own_level(call, level)

    async def run(self, report: Progress | None) -> list[Any]:
        errors: list[BaseException] = []
        try:
            while not errors:
                if self._ended:
                    errors += self._take_outcome(self._ended.popleft(), report)
                elif not self._send_batch():
                    if not self._sent:
                        return self._slots
                    self._news = Latch()
                    await self._news.wait()
                await maybe_yield()
            self._core.collect()  # other failures that are in belong in the group
        except Exception as error:  # from the items, from `report`, or from a pool that has closed
            errors.append(error)
        finally:
            self._stop()
        for call in self._sent:
            other = None if call.cancelled() else call.exception()
            # A pool that closes fails all of its batches, for one reason.
            if other is not None and not (type(other) is type(errors[0]) is ClosedError):
                errors.append(other)
        try:
            raise BaseExceptionGroup(f"{self._name} failed on pool {self._core.name!r}", errors)
        finally:
            errors = other = None  # type: ignore[assignment]  # the traceback leads back to this frame

    def _send_batch(self) -> bool:
        """Return False if enough are on their way, or no item is left."""
        if len(self._sent) >= min(self._wanted_out, self._room):
            return False
        slots = self._unsent.popleft() if self._unsent else self._read()
        if not slots:
            return False
        if rest := slots[self._size :]:
            slots = slots[: self._size]
            self._unsent.appendleft(rest)
        call = self._core.add(self._batch, (self._slots[slots.start : slots.stop],), self._priority, None)
        call.on_end = functools.partial(self._on_end, call)
        self._sent[call] = slots
        return True

    def _read(self) -> range:
        start, size = len(self._slots), self._size
        if self.total is not None:  # the last batches shrink, so that the workers finish together
            size = min(size, max(1, size // 8, (self.total - start) // self._core.at_once))
        if self._reads_fast:
            self._slots += itertools.islice(self._source, size)
        else:
            for item in itertools.islice(self._source, size):
                self._slots.append(item)
                if should_yield():
                    break
        return range(start, len(self._slots))

    def _on_end(self, call: Call) -> None:
        if call.failed:
            self._ended.appendleft(call)
            self._drop_queued()  # at once, since a busy main thread may take long to reach this map's job
        else:
            self._ended.append(call)
        self._news.open()

    def _take_outcome(self, call: Call, report: Progress | None) -> list[BaseException]:
        slots = self._sent.pop(call)
        if (error := call.exception()) is not None:
            return [error]
        results, seconds_at_work = call.result()
        count = len(results)
        self._slots[slots.start : slots.start + count] = results
        if rest := slots[count:]:
            self._unsent.appendleft(rest)
        if not count:  # another batch has failed
            return []
        if self._seconds:
            self._least_trip = min(self._least_trip, call.seconds - seconds_at_work)
            self._resize(count, max(call.seconds - self._least_trip, 1e-7) / count)
        else:  # a batch that the time slice has cut short shows how many items fit
            self._size = count if rest else min(max(self._size, _GROWTH * count), MAX_QUEUED)
        self._done += count
        if report is not None:
            report(self._done, self.total)
        return []

    def _resize(self, count: int, each: float) -> None:
        """A batch of `count` items has ended, and each item took `each` seconds."""
        fits = max(1, min(int(self._seconds / each), MAX_QUEUED))
        self._size = min(fits, max(self._size, _GROWTH * count))
        if self._size < fits:  # a long queue would only fill with batches that are too small
            self._wanted_out = self._core.at_once + 1
        else:  # enough that no worker runs dry while two frames have the main thread
            self._wanted_out = self._core.at_once * (2 + int(2 * USUAL_FRAME / max(each, self._seconds)))

    def _drop_queued(self) -> None:
        for call in self._sent:
            call.on_end = None
            self._core.withdraw(call)

    def _stop(self) -> None:
        """Drop the queued batches, and have the running ones end after their item."""
        self._batch.stopped = True
        self._drop_queued()
        for call in self._sent:
            call.cancel()
