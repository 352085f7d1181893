"""Signal: an event with any number of listeners and waiting scripts."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Coroutine
from contextvars import Context
from types import CoroutineType
from typing import Any, Generic, TypeVar

from .. import _checks
from .._core import Owner, Promise, Spawner, is_callers_clock_held, promise_for_signal, resolve
from .._errors import REACH_THE_LOOP, WrongThreadError
from ._waits import next_frame

T = TypeVar("T")


class _Emission:
    """The next `emit`, and then its value."""

    __slots__ = ("has_come", "value", "waiters")

    def __init__(self) -> None:
        self.has_come = False
        self.value: Any = None
        self.waiters: dict[Promise[None], None] = {}


class Signal(Generic[T]):
    """Something that happens. Listen with `ctx.connect(signal, fn)`, or `await signal.wait()` in a script.

    It keeps nothing for those who come later. It is for one thread. A copy or a pickle has no listeners.
    """

    __slots__ = ("__weakref__", "_listeners", "_next", "_thread")

    def __init__(self) -> None:
        self._listeners: dict[int, tuple[Owner, Context, Callable[[Any], object]]] = {}
        self._next: _Emission | None = None
        self._thread = 0  # of its listeners and waiters

    def __getstate__(self) -> tuple[dict[str, Any]]:
        """A subclass's own attributes; in a tuple, since an empty state is skipped."""
        return (getattr(self, "__dict__", {}),)

    def __setstate__(self, state: tuple[dict[str, Any]]) -> None:
        Signal.__init__(self)
        getattr(self, "__dict__", {}).update(state[0])

    def emit(self, value: T | None = None) -> None:
        """Call each listener now, oldest first, and wake those that wait. A listener's error is logged."""
        emission = self._next
        if self._thread != threading.get_ident() and (self._listeners or (emission and emission.waiters)):
            raise WrongThreadError(f"this Signal has listeners on another thread: {REACH_THE_LOOP}")
        if emission is not None:
            self._next, emission.has_come, emission.value = None, True, value
            for waiter in emission.waiters:
                resolve(waiter)
        for owner, context, fn in tuple(self._listeners.values()):
            if not owner.closed or owner.is_in_grace:
                try:
                    if type(result := owner.call(inside := context.copy(), fn, value)) is CoroutineType:
                        inside.run(Spawner(owner).spawn, result)
                except Exception as error:
                    if not owner.excuses(error, context):
                        what = f"the listener {_checks.describe(fn)}"
                        owner.dispatcher.failures.log_call(what, owner.label, error)

    def wait(self, *, unscaled: bool = False) -> Coroutine[Any, Any, T]:
        """Await this for the value of the first `emit` after the call. It can be cancelled.

        A HIGH or MEDIUM script that is woken in a frame steps in that frame. While its scope is paused it is
        held, unless the wait is `unscaled`. As with `sleep()`, a hook cannot wait, and a stop ends it.
        """
        self._next = self._next or _Emission()
        return self._wait(self._next, _checks.flag("unscaled", unscaled))

    async def _wait(self, emission: _Emission, unscaled: bool) -> T:
        if not emission.has_come:
            self._thread = threading.get_ident()
            emission.waiters[waiter := promise_for_signal()] = None
            try:
                await waiter
            finally:
                del emission.waiters[waiter]
        if not unscaled and is_callers_clock_held():
            await next_frame()
        return emission.value  # type: ignore[no-any-return]


def listen(signal: Signal[Any], owner: Owner, fn: Callable[[Any], object]) -> Callable[[], object]:
    """Have each emit call `fn` as the owner's code. Return the call that undoes this."""
    signal._thread, listener = threading.get_ident(), (owner, owner.new_context(), fn)
    signal._listeners[id(listener)] = listener
    return functools.partial(signal._listeners.pop, id(listener))


Signal.__module__ = "kerosene_async"  # so that a pickle names no private module
