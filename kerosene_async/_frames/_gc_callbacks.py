"""Records garbage collections without running any Python code inside one.

A collection can start in the middle of a C call on any thread, such as `pickle.dumps`. Python code in
`gc.callbacks` could give up the GIL there, and other threads would then change the data that the call is
halfway through. So the callbacks here, and all that they call, are C callables from the standard library.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat, starmap
from operator import itemgetter, sub
from typing import Any, TypeVar

from .. import _time
from .._platform import undone_in_forked_child

T = TypeVar("T")


def calls(fn: Callable[..., T], *args: object) -> Iterator[T]:
    """An endless iterator, each step of which gives `fn(*args)`."""
    return starmap(fn, repeat(args))


class GcCallbacks:
    """Steps an iterator as each collection ends, on the thread that collected.

    Build that iterator from `map`, `zip`, `itertools` and the methods here, over C callables only.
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
