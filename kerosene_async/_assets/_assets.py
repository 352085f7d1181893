"""Assets: the public face of a cache. It checks arguments, and keeps a cached request short."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine, Hashable
from threading import get_ident
from typing import Any, TypeVar, TypeVarTuple, overload

from .. import _checks
from .._errors import ClosedError
from .._jobs._priority import Priority
from ._asset import CURRENT, Asset, Recipe
from ._cache import AssetStats, Cache
from ._handle import AssetHandle, check_order

T = TypeVar("T")
Final = TypeVar("Final")
Args = TypeVarTuple("Args")


class Assets:
    """From `ctx.assets()`: a cache over streaming, which closes with its module or scope.

    It is for the engine's thread, and none of its methods suspends.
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
        if type(order) is not int:
            order = check_order(order) if type(order) is not float or order != order else order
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

        _check_functions(key, load, size, finish, unload)
        asset = Asset(cache, key, unload)
        context = cache.owner.new_context()
        context.run(CURRENT.set, asset)
        asset.recipe = Recipe(load, args, _is_async(load), size, finish, context)
        handle = cache.hold(asset, priority, order)
        cache.assets[key] = asset
        cache.misses += 1
        if size is not None and not callable(size):
            try:
                cache.check_fits(asset, size)
            except ValueError as error:  # through the handle, as when the size is known only later
                cache.fail(asset, error)
        return handle

    @property
    def progress(self) -> tuple[int, int]:
        """`(done, total)` of the top-level loads in this batch. A load after all are done begins the next."""
        return self._cache.done, self._cache.total

    def stats(self) -> AssetStats:
        """A frozen record of its bytes, assets and loads."""
        self._cache.dispatcher.check_thread("read the statistics of assets")
        return self._cache.stats()


def _is_async(load: Any) -> bool:
    while isinstance(load, functools.partial) and not inspect.iscoroutinefunction(load):
        load = load.func
    return inspect.iscoroutinefunction(load) or inspect.iscoroutinefunction(type(load).__call__)


def _check_functions(key: object, load: object, size: object, finish: object, unload: object) -> None:
    if callable(key) and not callable(load):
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
