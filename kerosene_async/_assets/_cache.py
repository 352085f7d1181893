"""The cache: who holds each asset, what it costs, and when it is unloaded."""

from __future__ import annotations

import math
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from contextvars import Context
from dataclasses import dataclass
from threading import get_ident
from typing import Any, TypeVar, TypeVarTuple, overload

from .. import _checks
from .._core import OWNER, Failure, Owner, Priority, Role, default_level, level_of, maybe_yield, spawn_in
from .._errors import ClosedError, log
from .._jobs import Timeouts, close_owner
from .._threads import PoolCore, core_of
from ._asset import (
    CURRENT,
    FINISHING,
    GONE,
    LOADING,
    NO_VALUE,
    READY,
    WAITING,
    Asset,
    AssetHandle,
    Handles,
    Recipe,
    check_order,
    holders_first,
    weak_caller,
)
from ._loader import Loader, order_within
from ._reload import reload
from ._size import size_if_simple, sizes_within
from ._streaming import Streaming

T = TypeVar("T")
Final = TypeVar("Final")
Args = TypeVarTuple("Args")

_MEASURED_AT_A_TIME = 100  # objects


class Assets:
    """From `ctx.assets()`: a cache over streaming, which closes with its module or scope.

    It is for the engine's thread, and only `reload` suspends.
    """

    __slots__ = ("__weakref__", "_cache")

    def __init__(self, cache: Cache) -> None:
        if not isinstance(cache, Cache):
            raise TypeError("Assets cannot be made directly: use ctx.assets(budget)")
        self._cache = cache

    def __repr__(self) -> str:
        return f"<Assets of {self._cache.owner.label}>"

    @overload
    def request(
        self,
        key: Hashable,
        load: Callable[[*Args], Coroutine[Any, Any, T]],
        *args: *Args,
        size: float | Callable[[T], float] | None = None,
        finish: None = None,
        unload: Callable[[T], object] | None = None,
        priority: Priority | None = None,
        order: float = 0,
    ) -> AssetHandle[T]: ...
    @overload
    def request(
        self,
        key: Hashable,
        load: Callable[[*Args], T],
        *args: *Args,
        size: float | Callable[[T], float] | None = None,
        finish: None = None,
        unload: Callable[[T], object] | None = None,
        priority: Priority | None = None,
        order: float = 0,
    ) -> AssetHandle[T]: ...
    @overload
    def request(
        self,
        key: Hashable,
        load: Callable[[*Args], object],
        *args: *Args,
        size: float | Callable[[Final], float] | None = None,
        finish: Callable[[Any], Final],
        unload: Callable[[Final], object] | None = None,
        priority: Priority | None = None,
        order: float = 0,
    ) -> AssetHandle[Final]: ...
    def request(  # type: ignore[misc]  # mypy does not match `*args: Any` to `*Args`
        self,
        key: Hashable,
        load: Any,
        *args: Any,
        size: Any = None,
        finish: Any = None,
        unload: Any = None,
        priority: Priority | None = None,
        order: float = 0,
    ) -> AssetHandle[Any]:
        """A handle on the asset `key`, which `load(*args)` loads unless it is cached or on its way.

        A plain `load` runs on the streaming pool, and an `async def` as a job. `finish(value)` makes the
        final value on the main thread in spare time, and `unload` gets that there, once. `size` is its bytes,
        or a function of it. The handle is released with the scope, module or load whose code calls this.
        Raises ClosedError once that or the cache has closed.
        """
        cache = self._cache
        if get_ident() != cache.thread:
            cache.dispatcher.check_thread("request an asset")
            raise ClosedError(
                f"the assets of {cache.owner.label} are closed: keep the cache in what lives longer"
            )
        if type(order) is not int and (type(order) is not float or order != order):
            order = check_order(order)
        try:
            asset = cache.assets.get(key)
        except TypeError:
            _checks.discard(load)
            raise TypeError(
                f"assets.request() needs a hashable key, not {_checks.describe(key)}: use a string or a tuple"
            ) from None
        if asset is not None and callable(load):
            handle = cache.hold(asset, priority, order)
            cache.hits += 1
            return handle

        asset = Asset(cache, key, _checked_recipe(key, load, args, size, finish, unload))
        handle = cache.hold(asset, priority, order)
        cache.assets[key] = asset
        cache.misses += 1
        if size is not None and not callable(size):
            try:
                cache.check_fits(asset, size)
            except ValueError as error:  # through the handle, as when the size is known only later
                cache.fail(asset, error)
        return handle

    async def reload(self, key: Hashable) -> bool:
        """Load `key` again, and all that depends on it. Return False if there is nothing to load.

        All their handles switch together once all are ready, and the old values are then unloaded. If a load
        fails, which this raises, or if this is cancelled, the old values stay. Then the loads that `key` made
        fail are tried again, for the handles that are still held.
        """
        self._cache.dispatcher.check_thread("reload an asset")
        if self._cache.is_closed:
            raise ClosedError(f"the assets of {self._cache.owner.label} are closed, so none can be reloaded")
        return await reload(self._cache, key)

    @property
    def progress(self) -> tuple[int, int]:
        """`(done, total)` of the top-level loads in this batch. A load after all are done begins the next."""
        return self._cache.total - len(self._cache.unfinished), self._cache.total

    def stats(self) -> AssetStats:
        """A frozen record of its bytes, assets and loads."""
        self._cache.dispatcher.check_thread("read the statistics of assets")
        return self._cache.stats()


def _checked_recipe(key: object, load: Any, args: Any, size: Any, finish: Any, unload: Any) -> Recipe:
    if not callable(load):
        if callable(key):
            raise TypeError("assets.request() takes a key first: write request(key, load, *args)")
        _checks.function("assets.request()", load)
    if callable(size):
        _checks.plain_function("size=", size)
    elif size is not None:
        _checks.number("size", size, zero=True)
    if finish is not None:
        _checks.plain_function("finish=", finish)
    if unload is not None:
        _checks.plain_function("unload=", unload)
    return Recipe(load, args, size, finish, unload)


@dataclass(frozen=True, slots=True)
class AssetStats:
    """What `assets.stats()` returns. It is frozen, so any thread may read it."""

    name: str
    """That of the cache's module or scope."""
    budget: float
    bytes: int
    """The size of all that is loaded, held or not."""
    held_bytes: int
    held: int
    cached: int
    """Assets that are loaded, and that nothing holds."""
    loading: int
    waiting: int
    hits: int
    """Requests that found their asset loaded, or on its way."""
    misses: int
    failed: int
    evicted: int


class Cache:
    """What is behind an `Assets`. The engine's thread only.

    An asset is in `assets` until it is GONE, and in `_unheld` exactly while it is READY with no handle.
    """

    def __init__(
        self, name: str, owner: Owner, pool: PoolCore, engine: EngineAssets, budget: float, limit: int
    ) -> None:
        self.name = name
        self.owner = owner
        self.dispatcher = owner.dispatcher
        self.thread = owner.dispatcher.thread  # 0 once it is closed, so that a request makes one test
        self.is_closed = False
        self.budget = budget
        self.assets: dict[Hashable, Asset] = {}
        self.loader = Loader(self, owner, pool, limit)
        self.total = 0  # the top-level loads of the current batch
        self.unfinished: set[Asset] = set()  # those of them that `progress` still waits for
        self.hits = self.misses = 0
        self.engine = engine
        self._unheld: OrderedDict[Asset, None] = OrderedDict()  # least recently used first
        self.chores = owner.with_role(Role.ENGINE)  # its jobs outlive the module's, to serve the `stop` hook
        self._context = owner.new_context()
        self._context.run(CURRENT.set, None)
        self._bytes = self._failed = self._evicted = self._ticks = 0
        self._is_awake = self._has_warned = False

    def hold(self, asset: Asset, priority: Priority | None, order: float) -> AssetHandle[Any]:
        """A new handle, which belongs to the calling load, else to the calling scope or module."""
        handle: AssetHandle[Any] = AssetHandle()
        parent = CURRENT.get()
        if parent is not None and parent.is_under_way and parent.cache.dispatcher is self.dispatcher:
            if parent.stand_ins is not None:
                asset = parent.stand_ins.get(asset, asset)
            parent.check_no_circle(asset)
            level = parent.rank[0] if priority is None else level_of(priority)
            handle._offset = order
            order = order_within(parent.rank[1], order)
            holder: Any = parent.needs
        else:
            parent = None
            level = default_level() if priority is None else level_of(priority)
            owner = OWNER.get()
            holder = self.engine.held.get(owner)
            if holder is None or (owner is not None and owner.closed):
                holder = self._handles_of(owner, asset)
        handle._asset = asset
        handle._holder = holder
        handle._parent = parent
        handle._level = level
        handle._order = order
        handle._ranking = handle._loans = None
        if asset.state is not READY:
            self._ticks = handle._serial = self._ticks + 1
            handle._own_level, handle._follows = level, priority is None
            handle._chooser = None if priority is None else weak_caller()
            self.loader.add(handle)
            if (parent is None or parent.cache is not self) and asset not in self.unfinished:
                self.total = self.total + 1 if self.unfinished else 1
                self.unfinished.add(asset)
        elif not asset.handles:
            del self._unheld[asset]
        holder[handle] = asset.handles[handle] = None
        return handle

    def _handles_of(self, owner: Owner | None, asset: Asset) -> Handles:
        if owner is not None and owner.dispatcher is not self.dispatcher:
            owner = None
        if owner is not None and owner.refuses_jobs():
            raise ClosedError(f"{owner.label} is closed: request {asset} before it begins to stop")
        return self.engine.held.setdefault(owner, {})

    def release(self, handle: AssetHandle[Any], used_at: int | None = None) -> None:
        """If an asset that is being evicted held the handle, `used_at` is when that was last used."""
        asset, holder = handle._asset, handle._holder
        if holder is None:
            return
        handle._holder = handle._parent = None
        if asset.state is GONE:
            return
        del holder[handle], asset.handles[handle]
        if asset.state is not READY:
            handle._end_waits()
            if not asset.handles:
                self.unfinished.discard(asset)
            self.loader.remove(handle)
            return
        if used_at is None:
            self._ticks = asset.used_at = self._ticks + 1
        if not asset.handles:
            self._unheld[asset] = None
            if used_at is not None and asset.used_at <= used_at:
                asset.used_at = used_at
                self._unheld.move_to_end(asset, last=False)  # it is as stale as what held it
            if self._bytes > self.budget:
                self.wake()

    def wake(self) -> None:
        """Have a job start and evict whatever is due."""
        if not (self._is_awake or self.is_closed):
            self._is_awake = True
            self._context.copy().run(spawn_in, self.chores, self._tend(), Priority.HIGH, "assets")

    async def _tend(self) -> None:
        try:
            while not self.is_closed and (self.loader.work() or self._evict_one()):
                await maybe_yield()
        finally:
            self._is_awake = False

    def _evict_one(self) -> bool:
        if self._bytes <= self.budget:
            return False
        if self._unheld:
            self._evicted += 1
            self.drop(next(iter(self._unheld)))
            return True
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "the held assets of %s take %s bytes, which is over its budget of %s: "
                "release some handles, or raise the budget",
                self.owner.label,
                f"{self._bytes:,}",
                f"{self.budget:,.0f}",
            )
        return False

    def loaded(self, asset: Asset, value: object) -> None:
        """Its `load` has returned. What remains is to finish the value and measure it."""
        if asset.state is GONE:  # the cache closed while a worker had it
            if asset.recipe.finish is None:
                self._call_unload(asset, asset.recipe, value)
        elif asset.recipe.finish is not None or not self._admit(asset, value):
            # A job for each asset, so that a frame which is due gets in between any two.
            asset.state = FINISHING
            self.loader.start_job(asset, self.chores, "finish", self._finish(asset, value))

    async def _finish(self, asset: Asset, value: object) -> None:
        try:
            if asset.recipe.finish is not None:
                value = self._call(asset.context, asset.recipe.finish, value)
                if self._admit(asset, value):
                    return
            total = 0
            for count, size in enumerate(sizes_within(asset, value, self.budget == math.inf), 1):
                total += size
                if not count % _MEASURED_AT_A_TIME:
                    await maybe_yield()
            self._make_ready(asset, total)
        except Exception as error:
            self.fail(asset, error)

    def _admit(self, asset: Asset, value: object) -> bool:
        """Take the final value, and make the asset ready or fail it. False if it must be measured first."""
        asset.value, size = value, asset.recipe.size
        try:
            if size is None:
                if asset.needs or (size := size_if_simple(value)) is None:
                    return False
            elif callable(size):
                size = _checks.number(
                    f"the size of {asset}", self._call(asset.context, size, value), zero=True
                )
            self._make_ready(asset, size)
        except Exception as error:
            self.fail(asset, error)
        return True

    def _make_ready(self, asset: Asset, size: float) -> None:
        if asset.state is GONE:
            return
        asset.size = self.check_fits(asset, size)
        self._bytes += asset.size
        self.loader.end(asset)
        asset.state = READY
        del asset.context
        if not asset.handles:
            self._ticks = asset.used_at = self._ticks + 1
            self._unheld[asset] = None
        self.unfinished.discard(asset)
        if self._bytes > self.budget:
            self.wake()  # first, so that room is made before any waiter runs
        elif not self._is_awake:
            self.loader.start_next()  # only this slot has changed, which is not worth a job
        for handle in asset.handles:
            handle._end_waits()

    def check_fits(self, asset: Asset, size: float) -> int:
        if size > self.budget:
            raise ValueError(
                f"{asset} takes {size:,.0f} bytes, more than the whole budget of {self.budget:,.0f}: "
                "split it, or raise the budget"
            )
        return math.ceil(size)

    def fail(self, asset: Asset, error: BaseException) -> None:
        if asset.state is GONE:
            return
        source = f"the load of {asset} of {self.owner.label}"
        asset.failure = asset.context.copy().run(Failure, source, error, self.dispatcher.failures)
        asset.failure.seen = self.owner.excuses(error, asset.context)
        asset.blamed |= {(self, asset.key)}
        for handle in asset.handles:
            if handle._parent is None:
                self.engine.failed[handle] = None
            else:
                handle._parent.blamed |= asset.blamed
        self._failed += 1
        self.drop(asset)

    def drop(self, asset: Asset) -> None:
        """Take an asset out of the cache, whatever its state, and unload its final value if it has one.

        Its holders forget their handles, which can still give its failure.
        """
        if asset.state is GONE:
            return
        self.loader.recall(asset)
        self.loader.end(asset)
        value, recipe, used_at = asset.value, asset.recipe, asset.used_at if asset.state is READY else None
        if asset.state is not READY:
            del asset.context
        if asset.state is not LOADING and asset.failure is None:
            del asset.recipe
        asset.state, asset.value = GONE, NO_VALUE
        del self.assets[asset.key]  # before its `unload`, which may request the key again
        self._bytes -= asset.size
        self._unheld.pop(asset, None)
        self.unfinished.discard(asset)
        self.wake()
        for handle in asset.handles:
            assert handle._holder is not None
            del handle._holder[handle]
            if asset.failure is None:
                handle._holder = None
            handle._parent = None
            handle._end_waits()
        asset.handles.clear()
        if value is not NO_VALUE:
            self._call_unload(asset, recipe, value)
        for need in list(asset.needs):  # last, so that `unload` can still use them
            # Each cache counts its own ticks, so an age means nothing in another one.
            need._asset.cache.release(need, used_at if need._asset.cache is self else None)

    def _call_unload(self, asset: Asset, recipe: Recipe, value: object) -> None:
        if recipe.unload is not None:
            try:
                self._call(self._context, recipe.unload, value)
            except Exception as error:
                source = f"the unload of {asset} of {self.owner.label}"
                log.error("%s failed", source, exc_info=error)
                self.dispatcher.failures.add_logged(source, error)

    def _call(self, context: Context, fn: Callable[[Any], Any], value: object) -> Any:
        """Call a user's function as the module's code. Raise only what a waiter can be given."""
        try:
            result = self.owner.call(context.copy(), fn, value)
        except (SystemExit, KeyboardInterrupt) as exit:
            if self.dispatcher.on_exit is not None:
                self.dispatcher.on_exit(exit)
            raise ClosedError(f"{_checks.describe(fn)} has stopped the engine") from None
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                raise
            raise RuntimeError(f"{_checks.describe(fn)} raised {type(error).__name__}") from error
        _checks.plain_result(fn, result, "make it a plain function, and await in an `async def` load")
        return result

    def stats(self) -> AssetStats:
        states = Counter(asset.state for asset in self.assets.values())
        return AssetStats(
            name=self.name,
            budget=self.budget,
            bytes=self._bytes,
            held_bytes=self._bytes - sum(asset.size for asset in self._unheld),
            held=states[READY] - len(self._unheld),
            cached=len(self._unheld),
            loading=states[LOADING] + states[FINISHING],
            waiting=states[WAITING],
            hits=self.hits,
            misses=self.misses,
            failed=self._failed,
            evicted=self._evicted,
        )


class EngineAssets:
    """An engine's caches, and the handles that each module or scope holds. The engine's thread only."""

    def __init__(self) -> None:
        self._caches: dict[Owner, list[Cache]] = {}
        self.held: dict[Owner | None, Handles] = {}
        # The top-level handles whose loads failed, for a reload. Weak, or they would pile up for ever.
        self.failed: weakref.WeakKeyDictionary[AssetHandle[Any], None] = weakref.WeakKeyDictionary()

    def open(self, name: str, owner: Owner, streaming: Streaming, budget: float, limit: int) -> Assets:
        _checks.number("the budget, in bytes,", budget, zero=True, infinite=True)
        limit = _checks.whole_number("limit", limit, 1)
        cache = Cache(name, owner, core_of(streaming._pool), self, budget, limit)
        self._caches.setdefault(owner, []).append(cache)
        return Assets(cache)

    def close(self, owner: Owner) -> None:
        """A module or scope has stopped. Its caches close together, as their assets may hold each other."""
        if owner not in self._caches and owner not in self.held:
            return
        caches = self._caches.pop(owner, [])
        for cache in caches:
            cache.is_closed, cache.thread = True, 0
        assets = [asset for cache in caches for asset in cache.assets.values()]
        for asset in holders_first(assets) if assets else ():
            if asset.cache.owner is owner:
                asset.cache.drop(asset)
        for cache in caches:
            close_owner(cache.chores, Timeouts().ignoring)  # never reached: these jobs await nothing
        for handle in list(self.held.pop(owner, ())):
            handle.release()

    def stats(self) -> list[AssetStats]:
        return [cache.stats() for caches in self._caches.values() for cache in caches]
