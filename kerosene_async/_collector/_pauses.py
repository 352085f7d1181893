"""Timing collections, with no Python code inside them."""

from __future__ import annotations

import contextlib
import gc
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, repeat, starmap
from operator import and_, call, itemgetter, sub
from typing import Any, TypeVar

from .. import _time
from .._platform import GC_KIND, undone_in_forked_child
from .._time import SAMPLES_KEPT, Percentiles, percentiles

T = TypeVar("T")


def calls(fn: Callable[..., T], *args: object) -> Iterator[T]:
    """An endless iterator, each step of which gives `fn(*args)`."""
    return starmap(fn, repeat(args))


class GcCallbacks:
    """Steps an iterator as each collection ends, on the thread that collected.

    A collection can start in the middle of a C call, such as `pickle.dumps`. Python code in `gc.callbacks`
    could give up the GIL there, and other threads would then change the data that the call is reading.
    So build that iterator from `map`, `zip`, `itertools` and the methods here, over C callables only.
    """

    def __init__(self) -> None:
        self._latest: dict[str, Any] = {}  # the collector's `info` by phase, and the time under "began"

    def starts(self) -> Iterator[float]:
        return calls(self._latest.__getitem__, "began")

    def pauses(self) -> Iterator[float]:
        return map(sub, calls(_time.now), self.starts())

    def generations(self) -> Iterator[int]:
        return map(itemgetter("generation"), calls(self._latest.__getitem__, "stop"))

    @contextlib.contextmanager
    def stepping(self, recording: Iterator[object]) -> Iterator[None]:
        self._latest["began"] = _time.now()  # another thread may be in a collection already

        class Phases:
            start = property(partial(next, map(self._latest.__setitem__, repeat("began"), calls(_time.now))))
            stop = property(partial(next, recording))

        # Python calls each with `(phase, info)`. The second thereby reads the property of that name.
        callbacks: list[Any] = [self._latest.__setitem__, partial(getattr, Phases())]

        def remove() -> None:
            for callback in reversed(callbacks):
                with contextlib.suppress(ValueError):  # a forked child has done this already
                    gc.callbacks.remove(callback)

        gc.callbacks.extend(callbacks)
        try:
            with undone_in_forked_child(remove):
                yield
        finally:
            remove()


@dataclass(frozen=True, slots=True)
class CollectorStats:
    method: str
    """What finds old garbage: "slices", "full collections" once the heap has grown, or "python"."""
    collections: int
    full: int
    full_in_frames: int
    passes: int
    """How often the slices have been through the whole heap."""
    seconds: float
    """In collections and slices."""
    slice_seconds: float
    slice_share: float
    """The part of the scheduler's life that went to slices."""
    pause: Percentiles
    """Over the last 600 collections and slices."""


_FULL_GENERATIONS = frozenset({0, 1, 2} if GC_KIND == "whole heap" else {2})


def count_collections() -> tuple[int, int]:
    """All of the process so far, and the full ones."""
    counts = [each["collections"] for each in gc.get_stats()]
    return sum(counts), sum(counts[each] for each in _FULL_GENERATIONS)


class Pauses:
    """The collections since it was made. It times those within `timing()`. Any thread may read it."""

    def __init__(self) -> None:
        self.is_in_frame = False
        self.recent: deque[float] = deque(maxlen=SAMPLES_KEPT)
        self.after: list[Callable[[], object]] = [int] * 3  # by generation, a C callable for its end
        self.passes = 0
        self.slice_seconds = 0.0  # with the collections that slices start
        self.other_seconds = 0.0  # in slices and in measuring the heap, outside any collection
        self._totals = deque([(0, 0.0)], maxlen=1)  # the full collections in frames, and the time of all
        self._began = (_time.now(), *count_collections())
        self._ended: tuple[float, int, int] | None = None

    @property
    def seconds(self) -> float:
        return self._totals[0][1] + self.other_seconds

    def timing(self) -> contextlib.AbstractContextManager[None]:
        callbacks = GcCallbacks()
        are_full = map(_FULL_GENERATIONS.__contains__, callbacks.generations())
        in_frames = map(int, map(and_, are_full, calls(getattr, self, "is_in_frame")))
        totals = zip(accumulate(in_frames), accumulate(callbacks.pauses()), strict=True)
        steps = (
            map(self.recent.append, callbacks.pauses()),
            map(self._totals.append, totals),
            map(call, map(self.after.__getitem__, callbacks.generations())),
        )
        return callbacks.stepping(zip(*steps, strict=True))

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """For a block that measures the heap, which mostly takes no time worth a sample."""
        began = _time.now()
        yield
        self.other_seconds += (took := _time.now() - began)
        if took > _time.MILLISECOND:
            self.recent.append(took)

    def end(self) -> None:
        self._ended = self._ended or (_time.now(), *count_collections())

    def stats(self, method: str) -> CollectorStats:
        now, collections, full = self._ended or (_time.now(), *count_collections())
        began_at, collections_before, full_before = self._began
        return CollectorStats(
            method=method,
            collections=collections - collections_before,
            full=full - full_before,
            full_in_frames=self._totals[0][0],
            passes=self.passes,
            seconds=self.seconds,
            slice_seconds=self.slice_seconds,
            slice_share=self.slice_seconds and self.slice_seconds / (now - began_at),
            pause=percentiles(self.recent.copy()),
        )
