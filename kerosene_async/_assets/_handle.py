"""AssetHandle: one request's hold on an asset."""

from __future__ import annotations

import contextlib
import numbers
import weakref
from asyncio import InvalidStateError
from collections import Counter
from collections.abc import Generator
from threading import get_ident
from typing import Any, Generic, Self, TypeVar

from .._errors import ClosedError
from .._jobs import _spawn
from .._jobs._following import following_caller
from .._jobs._latch import Latch
from .._jobs._priority import Priority
from .._jobs._queue import PRIORITY_OF_LEVEL, level_of
from ._asset import CURRENT, GONE, READY, Asset
from ._line import Lane

T_co = TypeVar("T_co", covariant=True)


def check_order(order: Any) -> Any:
    if not isinstance(order, numbers.Real):
        raise TypeError(f"order must be a number, such as a distance, not {order!r}")
    if order != order:
        raise ValueError("order must be a number, such as a distance, not nan")
    return order if isinstance(order, int) else float(order)


class _Waits:
    """The waits on one handle that are under way."""

    __slots__ = ("latches", "levels")

    def __init__(self) -> None:
        self.latches: dict[Latch, None] = {}
        self.levels: Counter[int] = Counter()  # how many of their jobs lend each level


class AssetHandle(Generic[T_co]):
    """What `assets.request()` returns. It keeps the asset loaded until it is released. Engine's thread only.

    Await it for the value; cancelling that wait leaves the load alone. `with handle:` releases it at the end.
    """

    __slots__ = (
        "__weakref__",
        "_asset",
        "_chooser",
        "_follows",
        "_holder",
        "_lane",
        "_level",
        "_offset",
        "_order",
        "_own_level",
        "_parent",
        "_serial",
        "_waits",
    )

    # `Cache.hold` fills these in: an `__init__` would be a fifth of the cost of a cached request.
    _asset: Asset
    _holder: dict[Any, None] | None  # the handles of its scope or its parent; None once it is released
    _parent: Asset | None  # the asset whose load requested it
    _lane: Lane | None  # where it waits for its load to start
    _level: int  # the best of `_own_level` and those that its waiters lend
    _order: float
    _offset: float  # only with a parent: what is added to that one's order
    _waits: _Waits | None
    # The rest are set only if the asset was not ready when it was requested.
    _serial: int
    _own_level: int
    _follows: bool  # it was given no priority, so a change in that of its parent or its waiter reaches it
    _chooser: weakref.ref[Any] | None  # the job that gave it a priority, and therefore lends it none

    def __repr__(self) -> str:
        asset = self._asset
        state = "failed" if asset.failure else asset.state.name.lower()
        return f"<AssetHandle of {asset}: {'released' if self._holder is None else state}>"

    def __await__(self) -> Generator[Any, None, T_co]:
        asset = self._asset
        if asset.state is READY and self._holder is not None:
            return asset.value  # type: ignore[no-any-return]
        if asset.state is not GONE and self._holder is not None:
            yield from self._wait().__await__()
        return self.value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def ready(self) -> bool:
        """Whether `value` has a value to give. False after a failure or a release."""
        return self._asset.state is READY and self._holder is not None

    @property
    def failed(self) -> bool:
        """Whether its load has failed. `value` then raises the error. True counts as seeing the failure."""
        failure = self._asset.failure
        if failure is None or self._holder is None:
            return False
        failure.seen = True
        return True

    @property
    def value(self) -> T_co:
        """The value, without suspending. Raises the load's error, or InvalidStateError while it loads."""
        asset = self._asset
        if self._holder is None:
            if asset.cache.is_closed:
                raise ClosedError(
                    f"{asset} is gone, because the cache of {asset.cache.owner.label} has closed"
                )
            raise ClosedError(
                f"this handle of {asset} has been released, by release() or with the scope or the asset that "
                "requested it: request it again"
            )
        if asset.state is READY:
            return asset.value  # type: ignore[no-any-return]
        if asset.failure is not None:
            raise asset.failure.take()
        raise InvalidStateError(f"{asset} has not loaded yet: await the handle, or test `handle.ready` first")

    @property
    def priority(self) -> Priority:
        """Can be set at any time. A load has the best priority among its handles and their waiters."""
        return PRIORITY_OF_LEVEL[self._level]

    @priority.setter
    def priority(self, priority: Priority) -> None:
        level = level_of(priority)
        self._asset.cache.dispatcher.check_thread("change the priority of an asset")
        self._set_own_level(level, is_chosen=True)
        self._move(self._order)

    @property
    def order(self) -> float:
        """Within a priority, the lowest loads first. Can be set at any time."""
        return self._order

    @order.setter
    def order(self, order: float) -> None:
        if (type(order) is not float and type(order) is not int) or order != order:
            order = check_order(order)
        cache = self._asset.cache
        if get_ident() != cache.thread:
            cache.dispatcher.check_thread("change the order of an asset")
        lane = self._lane
        if lane is not None and self._parent is None:
            if lane.ranked is None:
                self._order = order
            else:
                lane.reorder(self, order)
                cache.loader.review()
            return
        if self._parent is not None:
            self._offset = order - self._parent.rank[1]
        cache.loader.move(self, self._level, order)

    def release(self) -> None:
        """Let the asset go. It never suspends, and a second call does nothing. Waiters get ClosedError."""
        cache = self._asset.cache
        if self._holder is not None:
            if get_ident() != cache.thread:
                cache.dispatcher.check_thread("release an asset")
            cache.release(self)

    async def _wait(self) -> None:
        asset = self._asset
        cache = asset.cache
        cache.dispatcher.check_thread("await an asset")
        parent = CURRENT.get()
        if (
            parent is not None
            and parent.is_under_way
            and parent.needs.keys().isdisjoint(asset.handles.keys())
        ):
            # A load awaits a handle that it was given. That could wait for ever for the load's own slot.
            cache.hold(asset, None, 0)
        latch = Latch()
        waits = self._waits = self._waits or _Waits()
        waits.latches[latch] = None
        job = _spawn.users_job()
        lent: int | None = None

        def lend(level: int) -> None:
            nonlocal lent
            if lent is not None:
                waits.levels[lent] -= 1
                if self._follows and self._parent is None:
                    self._own_level = level  # so a job can lower what it waits for, along with itself
            lent = None if self._chooser is not None and self._chooser() is job else level
            if lent is not None:
                waits.levels[lent] += 1
            self._move(self._order)

        try:
            with contextlib.nullcontext() if job is None else following_caller(None, lend):
                await latch.wait()
        finally:
            del waits.latches[latch]
            if lent is not None:
                waits.levels[lent] -= 1
                self._move(self._order)

    def _set_own_level(self, level: int, *, is_chosen: bool) -> None:
        job = _spawn.users_job() if is_chosen else None
        self._own_level = level
        self._follows = not is_chosen
        self._chooser = None if job is None else weakref.ref(job)

    def _move(self, order: float) -> None:
        """Put it in the place that `order` and the best of its levels give it."""
        loans = () if self._waits is None else +self._waits.levels
        self._asset.cache.loader.move(self, min([self._own_level, *loans]), order)

    def _end_waits(self) -> None:
        if self._waits is not None:
            for latch in list(self._waits.latches):
                latch.open()
