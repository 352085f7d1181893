"""What a cache knows of one key, the handles that hold it, and the line in which they wait for its load."""

from __future__ import annotations

import contextlib
import enum
import math
import numbers
import weakref
from asyncio import InvalidStateError
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Generator, Hashable
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from operator import attrgetter
from threading import get_ident
from typing import Any, Generic, Self, TypeVar

from .. import _checks
from .._core import (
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

RANK = attrgetter("_level", "_order", "_serial")
_ORDER = attrgetter("_order")
_SERIAL = attrgetter("_serial")
_PLACE = attrgetter("_order", "_serial")

# In a crowd, the order of every _STRIDE-th handle tells where the first _FRONT or so end.
_CROWD, _FRONT, _STRIDE = 1000, 256, 32
_MEMBERS_FOR_A_MOVE = 256  # keeps the moves that precede a sort cheap beside it


class State(enum.Enum):
    WAITING = "its handles are in a line"
    LOADING = "it has a job, or a call on the streaming pool"
    FINISHING = "it has a job that will call `finish`, or that measures its value"
    READY = "it has its value"
    GONE = "it has left the cache: failed, dropped or unloaded"


WAITING, LOADING, FINISHING, READY, GONE = State

# The asset whose load is running. A context variable, so that it reaches the jobs and tasks of that load.
CURRENT: ContextVar[Asset | None] = ContextVar("kerosene_async.asset", default=None)


@dataclass(frozen=True, slots=True)
class Recipe:
    """From the first request for a key. It is dropped when the load ends, and the arguments with it."""

    load: Callable[..., Any]
    args: tuple[Any, ...]
    size: float | Callable[[Any], float] | None
    finish: Callable[[Any], Any] | None
    context: Context


@dataclass(slots=True, eq=False, repr=False)
class Asset:
    """The engine's thread only."""

    cache: Any
    key: Hashable
    unload: Callable[[Any], object] | None
    recipe: Recipe = field(init=False)
    state: State = WAITING
    handles: dict[Any, None] = field(default_factory=dict)  # those that hold it
    needs: dict[Any, None] = field(default_factory=dict)  # the handles that its load has requested
    rank: tuple[int, float, int] = (0, 0, 0)  # level, order and serial of its best handle
    # While it is under way: None, or a heap with the rank of every handle, and some that are out of date.
    ranks: list[tuple[tuple[int, float, int], Any]] | None = None
    job: Job[None] | None = None
    call: Call | None = None
    has_slot: bool = False
    is_counted: bool = False  # `progress` is waiting for it
    is_abandoned: bool = False  # its job was cancelled, because nobody wanted it
    value: Any = None
    size: int = 0
    used_at: int = 0
    failure: Failure | None = None

    def __str__(self) -> str:
        return f"asset {_checks.describe(self.key)}"

    @property
    def is_under_way(self) -> bool:
        return self.state is LOADING or self.state is FINISHING

    def dependents(self) -> list[Asset]:
        return [handle._parent for handle in self.handles if handle._parent is not None]

    def check_no_circle(self, wanted: Asset) -> None:
        """Raise if `wanted` already holds it, however indirectly."""
        if wanted is not self and not wanted.needs:
            return
        leads_to: dict[Asset, Asset | None] = {self: None}
        unvisited = [self]
        while unvisited and wanted not in leads_to:
            held = unvisited.pop()
            for holder in held.dependents():
                if holder not in leads_to:
                    leads_to[holder] = held
                    unvisited.append(holder)
        if wanted in leads_to:
            circle = [wanted]
            while (following := leads_to[circle[-1]]) is not None:
                circle.append(following)
            keys = " -> ".join(_checks.describe(each.key) for each in [*circle, wanted])
            raise RuntimeError(
                f"these loads depend on each other in a circle: {keys}. "
                "Have one of them keep the other's key, and request it later"
            )


@dataclass(slots=True, weakref_slot=True, init=False, repr=False, eq=False, match_args=False)
class AssetHandle(Generic[T_co]):
    """What `assets.request()` returns. It keeps the asset loaded until it is released. Engine's thread only.

    Await it for the value; cancelling that wait leaves the load alone. `with handle:` releases it at the end.
    """

    # `Cache.hold` fills these in: an `__init__` would be a fifth of the cost of a cached request.
    _asset: Asset
    _holder: dict[Any, None] | None  # the handles of its scope or its parent; None once it is released
    _parent: Asset | None  # the asset whose load requested it
    _lane: Lane | None  # where it waits for its load to start
    _level: int  # the best of `_own_level` and those that its waiters lend
    _order: float
    _offset: float  # only with a parent: what is added to that one's order
    _loans: Counter[int] | None  # how many waiters lend each level; None until it has been waited for
    _ended: Latch  # only with `_loans`: what those waiters wait for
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
        if self._loans is None:
            self._loans, self._ended = Counter(), Latch()
        loans, job = self._loans, users_job()
        lent: list[int] = []  # the level that this wait lends, if any

        def lend(level: int) -> None:
            if lent and self._follows and self._parent is None:
                self._own_level = level  # so a job can lower what it waits for, along with itself
            loans.subtract(lent)
            lent[:] = [] if self._chooser is not None and self._chooser() is job else [level]
            loans.update(lent)
            self._move(self._order)

        try:
            with contextlib.nullcontext() if job is None else following_caller(None, lend):
                await self._ended.wait()
        finally:
            loans.subtract(lent)
            self._move(self._order)

    def _set_own_level(self, level: int, *, is_chosen: bool) -> None:
        job = users_job() if is_chosen else None
        self._own_level = level
        self._follows = not is_chosen
        self._chooser = None if job is None else weakref.ref(job)

    def _move(self, order: float) -> None:
        """Put it in the place that `order` and the best of its levels give it."""
        loans = () if self._loans is None else +self._loans
        self._asset.cache.loader.move(self, min([self._own_level, *loans]), order)

    def _end_waits(self) -> None:
        if self._loans is not None:
            self._ended.open()


def check_order(order: Any) -> Any:
    if not isinstance(order, numbers.Real):
        raise TypeError(f"order must be a number, such as a distance, not {order!r}")
    if order != order:
        raise ValueError("order must be a number, such as a distance, not nan")
    return order if isinstance(order, int) else float(order)


class Lane:
    """The waiting handles of one priority: lowest order first, then oldest first.

    While `ranked` is None, the order of a member can simply be set, so that many changes cost one sort.
    The next change may come before many have loaded, so a crowd has only its front sorted, until that is
    used up. `ranked` holds exactly the members whose order is at most `_cutoff`.
    """

    __slots__ = ("_cutoff", "_members", "_moves", "ranked")

    def __init__(self) -> None:
        self._members: dict[Any, None] = {}
        self._cutoff = math.inf
        self._moves = 0  # since the last `first`
        self.ranked: list[Any] | None = None

    def __bool__(self) -> bool:
        return bool(self._members)

    def add(self, handle: Any) -> None:
        self._members[handle] = None
        if self.ranked is not None and handle._order <= self._cutoff:
            insort(self.ranked, handle, key=_PLACE)

    def remove(self, handle: Any) -> None:
        del self._members[handle]
        if not self._members:
            self.ranked = None
        elif (ranked := self.ranked) is not None and handle._order <= self._cutoff:
            del ranked[0 if ranked[0] is handle else bisect_left(ranked, _PLACE(handle), key=_PLACE)]

    def reorder(self, handle: Any, order: float) -> None:
        """A few changes are made in place: a sort after each would make a crowd of jobs quadratic."""
        self._moves += 1
        if self._moves > 1 + len(self._members) // _MEMBERS_FOR_A_MOVE:
            self.ranked = None
        self.remove(handle)
        handle._order = order
        self.add(handle)

    def first(self) -> Any:
        self._moves = 0
        if not self.ranked:
            front = list(self._members)
            self._cutoff = math.inf
            if self.ranked is None and len(front) > _CROWD:
                self._cutoff = cutoff = sorted(map(_ORDER, front[::_STRIDE]))[_FRONT // _STRIDE]
                front = [handle for handle in front if handle._order <= cutoff]
            # Two stable sorts on numbers are several times quicker than one on pairs.
            front.sort(key=_SERIAL)
            front.sort(key=_ORDER)
            self.ranked = front
        return self.ranked[0]


class Line:
    """Chooses among lanes by the rule of all lines: each level that waits gets `share` of the turns.

    Lanes hold handles and not assets, so an asset is as far forward as the best of its handles.
    """

    def __init__(self, lanes: dict[int, list[Lane]], share: float) -> None:
        self._lanes = lanes  # by level, highest first
        self._share = share
        self._credits = dict.fromkeys(lanes, 0.0)

    def best(self) -> Any:
        return next(filter(None, map(self._first_at, self._lanes)), None)

    def _first_at(self, level: int) -> Any:
        return min([lane.first() for lane in self._lanes[level] if lane], key=RANK, default=None)

    def take_turn(self, best: Any) -> Any:
        """The handle that starts now: `best`, unless a level that was passed over has earned a turn."""
        credits = self._credits
        for level in credits:
            is_passed_over = level != best._level and any(self._lanes[level])
            credits[level] = credits[level] + self._share if is_passed_over else 0.0
        owed = max(credits, key=credits.__getitem__)
        if credits[owed] < 1:
            return best
        credits[owed] -= 1
        return self._first_at(owed)
