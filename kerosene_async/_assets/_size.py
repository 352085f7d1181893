"""The default size of an asset: the memory of all that its value holds, less what belongs to others."""

from __future__ import annotations

import asyncio
import contextlib
import enum
import functools
import gc
import inspect
import io
import itertools
import logging
import mmap
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from ._asset import Asset

_PLAIN = (bytes, str, int, float, types.NoneType, list, tuple)
_CODE = (type, types.ModuleType, types.BuiltinFunctionType)
_OF_THE_PROGRAM = (*_CODE, enum.Enum, logging.Logger, asyncio.AbstractEventLoop, asyncio.Future)
_PACKAGE = __name__.partition(".")[0]
_FLAGS_OF_C_TYPES = 1 << 7 | 1 << 8  # cannot be instantiated; is immutable


def size_if_simple(value: object) -> int | None:
    """That of a value which holds no other object, and so needs no search for what belongs to others."""
    size, parts = _measure(value)
    return None if parts or _base_of(value) is not value else size


def sizes_within(asset: Asset, value: object, may_guess: bool) -> Iterator[int]:
    """Yield the bytes of each object in turn, so that the caller can pause, even while the value changes."""
    given = {id(each): each for each in _given_to(asset) if each is not value}
    others = _kept_by_others(given.values())
    seen = dict(zip(map(id, others), others, strict=True))
    seen.pop(id(value), None)
    for held in [need._asset.value for need in asset.needs]:
        for each in (held, _base_of(held), *(_attributes(held) or gc.get_referents(held))):
            seen[id(each)] = each
            yield 0
    found: list[Iterable[Any]] = [[value]]  # it grows as it is read
    for each in itertools.chain.from_iterable(found):
        if id(each) in seen:
            yield 0
            continue
        seen[id(each)] = each  # kept alive, or a later object could take its id
        size, parts = _measure(each)
        if (base := _base_of(each)) is not each and id(base) not in given and type(base) is not mmap.mmap:
            size, parts = 0, [base]  # a view keeps the whole of its base alive
        if size is None and not may_guess:
            raise TypeError(
                f"the size of {asset} cannot be measured, because a {type(each).__module__}."
                f"{type(each).__qualname__} does not tell how much memory it holds: "
                "give request() a size=, in bytes or as a function of the value"
            )
        if parts:
            found.append(parts)
        yield size or 0


def _given_to(asset: Asset) -> Iterator[Any]:
    """The load's arguments, and the functions, `self` and closure variables of it and its `finish`."""
    yield from asset.recipe.args
    for fn in filter(None, (asset.recipe.load, asset.recipe.finish)):
        while isinstance(fn, functools.partial):
            yield from (*fn.args, *fn.keywords.values())
            fn = fn.func
        yield from (fn.__func__, fn.__self__) if isinstance(fn, types.MethodType) else (fn,)
        yield from gc.get_referents(*getattr(fn, "__closure__", None) or ())


def _kept_by_others(given: Iterable[Any]) -> list[Any]:
    """The objects through which a value could lead to the whole game. Plain data that was given counts."""
    kept: list[Any] = []
    for each in given:
        if isinstance(each, types.FunctionType):
            kept += each.__globals__.values()
        elif attributes := _attributes(each):
            kept += [each, *attributes]
    return kept


def _attributes(thing: Any) -> list[Any]:
    """Empty unless it is a plain object."""
    kind: Any = type(thing)
    if _c_base_of(kind) not in (object, types.SimpleNamespace):
        return []
    return [*gc.get_referents(thing), *getattr(thing, "__dict__", {}).values()]


def _base_of(view: Any) -> Any:
    """What owns the memory of a memoryview, a numpy view or a subsurface. Anything else owns its own."""
    kind = type(view)
    if kind in _PLAIN:
        return view
    if hasattr(kind, "get_abs_parent"):
        return view.get_abs_parent()
    if kind is not memoryview and not hasattr(kind, "__array_interface__"):
        return view
    base = view.obj if kind is memoryview else getattr(view, "base", None)
    return view if base is None or _measure(base)[0] is None else _base_of(base)


def _measure(thing: Any) -> tuple[int | None, Iterable[Any]]:
    """Its own bytes, or None if those cannot be known, and the objects that it holds.

    Libraries are known by their methods, so that none has to be imported.
    """
    kind: Any = type(thing)
    if kind in _PLAIN:
        return len(thing) if kind is bytes else sys.getsizeof(thing), thing if kind in (list, tuple) else ()
    if kind is types.FunctionType:
        return 0, (thing.__closure__, thing.__defaults__) if "<locals>" in thing.__qualname__ else ()
    if kind is io.StringIO:
        return len(thing.getvalue()), ()
    if _is_of_the_program(kind):
        return 0, ()
    if hasattr(kind, "get_bytesize") and hasattr(kind, "get_abs_parent"):  # a pygame surface
        return thing.get_width() * thing.get_height() * thing.get_bytesize(), ()
    if hasattr(kind, "getbands") and hasattr(kind, "getpixel"):  # a Pillow image
        depth = 1 if thing.mode in ("1", "L", "P") else 2 if thing.mode.startswith("I;16") else 4
        return thing.width * thing.height * depth, ()
    if hasattr(kind, "nbytes") and inspect.isdatadescriptor(kind.nbytes):  # an array
        holds_objects = getattr(getattr(thing, "dtype", None), "kind", "") == "O"
        return int(thing.nbytes), getattr(thing, "flat", ()) if holds_objects else ()
    if isinstance(kind.__sizeof__, types.FunctionType):  # its author has counted what it holds
        return sys.getsizeof(thing), ()
    base: Any = _c_base_of(kind)
    if base not in (object, dict, types.SimpleNamespace):
        with contextlib.suppress(TypeError, ValueError, BufferError), memoryview(thing) as view:
            return view.nbytes, ()
    if _home_of(base) in sys.stdlib_module_names or base.__sizeof__ is not object.__sizeof__:
        return sys.getsizeof(thing), gc.get_referents(thing)
    # A sequence of numbers that fit inside the object itself, such as a Rect, holds no other memory.
    fits = hasattr(base, "__len__") and 0 < len(thing) <= base.__basicsize__ - object.__basicsize__
    is_vector = fits and hasattr(base, "__getitem__") and isinstance(next(iter(thing)), int | float)
    return sys.getsizeof(thing) if is_vector else None, ()


@functools.lru_cache(256)
def _is_of_the_program(kind: type) -> bool:
    return issubclass(kind, _OF_THE_PROGRAM) or any(_home_of(each) == _PACKAGE for each in kind.__mro__)


@functools.lru_cache(256)
def _c_base_of(kind: type) -> type:
    return next(
        each
        for each in kind.__mro__
        if each.__flags__ & _FLAGS_OF_C_TYPES
        or isinstance(vars(each).get("__new__"), types.BuiltinFunctionType)
    )


def _home_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
