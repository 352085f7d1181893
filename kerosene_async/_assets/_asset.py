"""What a cache knows of one key, the handles that hold it, and how those are ranked."""

from __future__ import annotations

import contextlib
import enum
import numbers
import weakref
from asyncio import InvalidStateError
from collections.abc import Callable, Generator, Hashable, Iterable
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from heapq import heapify, heappop, heappush
from math import inf, isqrt
from operator import attrgetter
from threading import get_ident
from typing import Any, Generic, Self, TypeVar

from .. import _checks
from .._core import (
    HIGH,
    LOW,
    MEDIUM,
    NO_LEVEL,
    PRIORITY_OF_LEVEL,
    Call,
    Failure,
    Job,
    Latch,
    Priority,
    following_caller,
    level_of,
    users_job,
)
from .._errors import ClosedError

T_co = TypeVar("T_co", covariant=True)

Rank = tuple[int, float, int]  # a handle's level, order and serial number; the lowest loads first
RANK = attrgetter("_level", "_order", "_serial")
_NO_CUTOFF = (inf, inf)
_FEW = 8

NO_VALUE = object()  # None is a value that a load may return


class State(enum.Enum):
    WAITING = "its handles are in a line"
    LOADING = "it has a job, or a call on the streaming pool"
    FINISHING = "it has a job that will call `finish`, or that measures its value"
    READY = "it has its value"
    GONE = "it has left the cache: failed, dropped or unloaded"


WAITING, LOADING, FINISHING, READY, GONE = State

# The asset whose load is running. A context variable, so that it reaches the jobs and tasks of that load.
CURRENT: ContextVar[Asset | None] = ContextVar("kerosene_async.asset", default=None)


@dataclass(slots=True)
class Recipe:
    """From the first request for a key."""

    load: Callable[..., Any]
    args: tuple[Any, ...]
    size: float | Callable[[Any], float] | None
    finish: Callable[[Any], Any] | None
    unload: Callable[[Any], object] | None


@dataclass(slots=True, eq=False, repr=False)
class Asset:
    """The engine's thread only."""

    cache: Any  # a Cache
    key: Hashable
    recipe: Recipe  # deleted once nothing can need it, since a released handle keeps its asset
    context: Context = field(init=False)  # that of its request; deleted when the load ends
    state: State = WAITING
    handles: Handles = field(default_factory=dict)  # those that hold it
    needs: Handles = field(default_factory=dict)  # those that its load has requested
    ranking: Ranking | None = None  # of its handles, once those have changed while it is under way
    rank: Rank = (0, 0, 0)  # of its best handle, as the loader last saw it
    job: Job[None] | None = None
    call: Call | None = None
    is_abandoned: bool = False  # its job was cancelled, because nobody wanted it
    value: Any = NO_VALUE  # the final one, also while that is being measured
    size: int = 0  # 0 until it is ready
    used_at: int = 0  # its cache's tick at which a handle last released it
    failure: Failure | None = None
    blamed: frozenset[tuple[Any, Hashable]] = frozenset()  # the cache and key of each failure that reached it
    stand_ins: dict[Asset, Asset] | None = None  # if it is one itself; see _reload.py

    def __post_init__(self) -> None:
        self.context = self.cache.owner.new_context()
        self.context.run(CURRENT.set, self)

    def __str__(self) -> str:
        return f"asset {_checks.describe(self.key)}"

    @property
    def is_under_way(self) -> bool:
        return self.state is LOADING or self.state is FINISHING

    def check_no_circle(self, wanted: Asset) -> None:
        """Raise if `wanted` already holds this asset, however indirectly."""
        if (wanted is self or wanted.needs) and wanted in (holders := _holders_of([self])):
            del holders[wanted]
            try:
                TopologicalSorter({wanted: [self], **holders}).prepare()
            except CycleError as circle:
                keys = " -> ".join(_checks.describe(each.key) for each in circle.args[1])
                raise RuntimeError(
                    f"these loads depend on each other in a circle: {keys}. "
                    "Have one of them keep the other's key, and request it later"
                ) from None


def holders_first(assets: Iterable[Asset]) -> list[Asset]:
    """These and all that hold them, each before those that it holds."""
    return list(TopologicalSorter(_holders_of(assets)).static_order())


def _holders_of(assets: Iterable[Asset]) -> dict[Asset, list[Asset]]:
    """For each of these, and for all that hold them however indirectly, the assets that hold it."""
    holders: dict[Asset, list[Asset]] = {}
    unvisited = list(assets)
    for asset in unvisited:
        if asset not in holders:
            holders[asset] = [handle._parent for handle in asset.handles if handle._parent is not None]
            unvisited += holders[asset]
    return holders


@dataclass(slots=True, weakref_slot=True, init=False, repr=False, eq=False, match_args=False)
class AssetHandle(Generic[T_co]):
    """What `assets.request()` returns. It keeps the asset loaded until it is released. Engine's thread only.

    Await it for the value; cancelling that wait leaves the load alone. `with handle:` releases it at the end.
    """

    # `Cache.hold` fills these in: an `__init__` would be a fifth of the cost of a cached request.
    _asset: Asset
    _holder: Handles | None  # the handles of its scope or its parent; None once it is released
    _parent: Asset | None  # the asset whose load requested it
    _ranking: Ranking | None  # a lane of the loader's line, then perhaps its asset's own
    _level: int  # the best of `_own_level` and those that its waiters lend
    _order: float
    _offset: float  # only with a parent: what is added to that one's order
    _loans: list[int] | None  # how many waiters lend each level; None until it has been waited for
    _ended: Latch  # made with `_loans`; it opens when the load ends or the handle is released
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
        self._own_level, self._follows, self._chooser = level, False, weak_caller()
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
        if self._parent is None and self._asset.state is WAITING and self._ranking is not None:
            # What `move` would do, but quickly: a game may set thousands of orders in each frame.
            self._order = order
            if self._ranking.heap is not None:
                self._ranking.add(self)
            if not cache.loader.needs_review:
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
        if parent and parent.is_under_way and parent.needs.keys().isdisjoint(asset.handles.keys()):
            # A load awaits a handle that it was given. The asset becomes a dependency, or it could wait for
            # ever for the slot of that very load.
            cache.hold(asset, None, 0)
        if self._loans is None:
            self._loans, self._ended = [0] * (NO_LEVEL + 1), Latch()
        loans, job, lent = self._loans, users_job(), NO_LEVEL

        def lend(level: int) -> None:
            nonlocal lent
            if lent != NO_LEVEL and self._follows and self._parent is None:
                self._own_level = level  # so a job can lower what it waits for, along with itself
            loans[lent] -= 1
            lent = NO_LEVEL if self._chooser is not None and self._chooser() is job else level
            loans[lent] += 1
            self._move(self._order)

        try:
            with contextlib.nullcontext() if job is None else following_caller(None, lend):
                await self._ended.wait()
        finally:
            loans[lent] -= 1
            self._move(self._order)

    def _move(self, order: float) -> None:
        """Rank the handle anew, by `order` and the best of its own level and its loans."""
        level, loans = self._own_level, self._loans
        if loans is not None:
            level = min(level, HIGH if loans[HIGH] else MEDIUM if loans[MEDIUM] else LOW)
        self._asset.cache.loader.move(self, level, order)

    def _end_waits(self) -> None:
        if self._loans is not None:
            self._ended.open()


Handles = dict[AssetHandle[Any], None]


def weak_caller() -> weakref.ref[Any] | None:
    job = users_job()
    return None if job is None else weakref.ref(job)


def check_order(order: object) -> float:
    if not isinstance(order, numbers.Real):
        raise TypeError(f"order must be a number, such as a distance, not {order!r}")
    if order != order:
        raise ValueError("order must be a number, such as a distance, not nan")
    return order if isinstance(order, int) else float(order)


class Ranking:
    """Some handles of one cache, of which the best can be found. A change is cheap until that is asked for.

    The heap has the rank of each member that is within `_cutoff`, and some that are out of date. After many
    changes it is dropped. It then gets only the front of the crowd, since more changes may soon follow.
    """

    __slots__ = ("_changes_left", "_cutoff", "heap", "members")

    def __init__(self) -> None:
        self.members: dict[int, AssetHandle[Any]] = {}  # by serial number
        self.heap: list[Rank] | None = []
        self._cutoff = _NO_CUTOFF  # a level and an order
        self._changes_left = _FEW  # before to fill the heap again is cheaper than to push each

    def add(self, handle: AssetHandle[Any]) -> None:
        """Also for a member whose rank has changed."""
        handle._ranking = self
        self.members[handle._serial] = handle
        if self.heap is not None:
            self._changes_left -= 1
            if self._changes_left < 0:
                self.heap = None
            elif (handle._level, handle._order) <= self._cutoff:
                heappush(self.heap, RANK(handle))

    def remove(self, handle: AssetHandle[Any]) -> None:
        handle._ranking = None
        del self.members[handle._serial]

    def best(self) -> AssetHandle[Any]:
        members, heap = self.members, self.heap
        self._changes_left = _FEW + len(members) // 16
        if heap is None or len(heap) > 2 * len(members) + _FEW:
            sample = sorted(map(RANK, list(members.values())[:: isqrt(len(members))]))
            return self._refill(max(sample[:2])[:2])  # a few times the square root are ahead of this
        while heap:
            handle = members.get(heap[0][2])
            if handle is not None and RANK(handle) == heap[0]:
                return handle
            heappop(heap)
        return self._refill(_NO_CUTOFF)

    def _refill(self, cutoff: tuple[float, float]) -> AssetHandle[Any]:
        level, order = self._cutoff = cutoff
        handles = self.members.values()
        self.heap = [
            RANK(h) for h in handles if h._level < level or (h._order <= order and h._level == level)
        ]
        heapify(self.heap)
        return self.members[self.heap[0][2]]
