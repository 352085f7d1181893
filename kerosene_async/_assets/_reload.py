"""Loading an asset again, with all that depends on it.

Each gets a *stand-in*: a hidden asset with the same recipe. A stand-in's load that requests a key which is
being reloaded gets that key's stand-in. Once all are ready, each swaps values with its asset, in one step.
The stand-ins then hold the old values, and are unloaded like any other asset.

An asset whose load failed has left its cache. Its recipe is run again, and its handles move to the result.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from typing import Any

from .. import _checks
from .._core import Lock
from .._errors import ClosedError
from ._asset import READY, Asset, AssetHandle, holders_first


class _StandInKey:
    def __init__(self, key: object) -> None:
        self._key = key

    def __repr__(self) -> str:
        return _checks.describe(self._key)


async def reload(cache: Any, key: Hashable) -> bool:
    if (asset := cache.assets.get(key)) is not None:
        await _load_anew(asset)
    with contextlib.ExitStack() as held:
        loaded: dict[AssetHandle[Any], Asset] = {}
        for handle in _failed_through(cache, key):
            old = handle._asset
            if old.cache.is_closed or old.failure is None:
                continue  # it has closed meanwhile, or another reload has been quicker
            new = old.cache.assets.get(old.key) or Asset(old.cache, old.key, old.recipe)
            hold = held.enter_context(old.cache.hold(new, None, 0))
            loaded[handle] = old.cache.assets[old.key] = new
            try:
                await hold
            finally:
                old.blamed |= new.blamed  # it may now fail for another key, whose reload must then find it
        for handle in _failed_through(cache, key):  # again, since some may have been released meanwhile
            if handle in loaded and handle._holder is not None and loaded[handle].state is READY:
                handle._asset = loaded[handle]
                handle._holder[handle] = handle._asset.handles[handle] = None
                del cache.engine.failed[handle]
    return asset is not None or bool(loaded)


def _failed_through(cache: Any, key: Hashable) -> list[AssetHandle[Any]]:
    """The handles that are still held, and whose loads failed because that of `key` did."""
    failed = [handle for handle in cache.engine.failed if (cache, key) in handle._asset.blamed]
    holders = set(map(id, cache.engine.held.values())) if failed else ()
    return [each for each in failed if id(each._holder) in holders]


async def _load_anew(first: Asset) -> None:
    stand_ins: dict[Asset, Asset] = {}  # each after those that it depends on
    async with first.cache.dispatcher.locals.setdefault(_StandInKey, Lock()):
        with contextlib.ExitStack() as held:
            held.callback(_drop, stand_ins)
            seen: set[Asset] = set()
            while fresh := [each for each in reversed(holders_first([first])) if each not in seen]:
                seen.update(fresh)
                for asset in fresh:
                    if asset.stand_ins is None and await _hold(asset, held):
                        key = _StandInKey(asset.key)
                        stand_in = Asset(asset.cache, key, asset.recipe, stand_ins=stand_ins)
                        stand_ins[asset] = asset.cache.assets[key] = stand_in
                        await held.enter_context(asset.cache.hold(stand_in, None, 0))
            if any(asset.state is not READY for asset in stand_ins):
                raise ClosedError(f"{first} was not reloaded, because a cache closed meanwhile")
            for asset, stand_in in stand_ins.items():
                _swap(asset, stand_in)


async def _hold(asset: Asset, held: contextlib.ExitStack) -> bool:
    """Keep it from being evicted. A load under way may have read the old data, so wait for that first."""
    if asset.cache.assets.get(asset.key) is asset:
        with contextlib.suppress(Exception):  # then it is no longer cached, and its own waiters are told
            await held.enter_context(asset.cache.hold(asset, None, 0))
    return asset.state is READY


def _swap(asset: Asset, stand_in: Asset) -> None:
    asset.value, stand_in.value = stand_in.value, asset.value
    asset.size, stand_in.size = stand_in.size, asset.size
    asset.needs, stand_in.needs = stand_in.needs, asset.needs
    for each in (asset, stand_in):
        for need in each.needs:
            need._parent = each
    for handle in [each for each in stand_in.handles if each._parent is not None]:
        del stand_in.handles[handle]
        handle._asset = asset
        asset.handles[handle] = None


def _drop(stand_ins: dict[Asset, Asset]) -> None:
    """Their handles have been released, which has already ended any load that can be ended."""
    for stand_in in reversed(stand_ins.values()):
        if stand_in.job is None:
            stand_in.cache.drop(stand_in)
    stand_ins.clear()
