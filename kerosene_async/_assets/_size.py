"""The default size of an asset: the memory of all that its value holds, less what belongs to others."""

from __future__ import annotations

import asyncio
import enum
import functools
import gc
import inspect
import logging
import mmap
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ._asset import Asset

# Gives the bytes of one object, or None if those cannot be known, and the objects that it holds.
Reader = Callable[[Any], tuple[int | None, Iterable[Any]]]

_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType)
_OF_THE_PROGRAM = (*_CODE, enum.Enum, logging.Logger, asyncio.AbstractEventLoop, asyncio.Future)
_PACKAGE = __name__.partition(".")[0]
_FLAGS_OF_C_TYPES = 1 << 7 | 1 << 8  # cannot be instantiated; is immutable
_LONGEST_VECTOR = 16  # a 4 by 4 matrix


def sizes_within(asset: Asset, value: object, *, may_guess: bool) -> Iterator[int]:
    """Yield the bytes of each object in turn, so that the caller can pause, even while the value changes."""
    given = {id(each): each for each in _given_to(asset) if each is not value}
    seen = {id(each): each for each in _kept_by_others(given.values()) if each is not value}
    for need in list(asset.needs):
        dependency = need._asset.value
        for each in (
            dependency,
            _base_of(dependency),
            *(_attributes(dependency) or gc.get_referents(dependency)),
        ):
            seen[id(each)] = each
            yield 0
    unfinished = [iter([value])]
    while unfinished:
        for each in unfinished[-1]:
            if id(each) in seen:
                yield 0
                continue
            seen[id(each)] = each  # kept alive, or a later object could take its id
            size, parts = _reader_of(each)(each)
            if (base := _base_of(each)) is not each and id(base) not in given and type(base) is not mmap.mmap:
                size, parts = 0, [base]  # a view keeps the whole of its base alive
            if size is None and not may_guess:
                kind = f"{type(each).__module__}.{type(each).__qualname__}"
                raise TypeError(
                    f"the size of {asset} cannot be measured, because a {kind} does not tell how much "
                    "memory it holds: give request() a size=, in bytes or as a function of the value"
                )
            yield size or 0
            if parts:
                unfinished.append(iter(parts))
                break
        else:
            unfinished.pop()


def _given_to(asset: Asset) -> list[Any]:
    """The load's arguments, and the functions, `self` and closure variables of it and its `finish`."""
    given = list(asset.recipe.args)
    for fn in filter(None, (asset.recipe.load, asset.recipe.finish)):
        while isinstance(fn, functools.partial):
            given += [*fn.args, *fn.keywords.values()]
            fn = fn.func
        given += [fn.__func__, fn.__self__] if isinstance(fn, types.MethodType) else [fn]
    for fn in given.copy():
        if isinstance(fn, types.FunctionType):
            given += gc.get_referents(*fn.__closure__ or ())
    return given


def _kept_by_others(given: Iterable[Any]) -> Iterator[Any]:
    """Through these, a value could lead back to the whole world. Plain data that was given still counts."""
    for each in given:
        if isinstance(each, types.FunctionType):
            yield from list(each.__globals__.values())
        elif attributes := _attributes(each):
            yield each
            yield from attributes


def _attributes(thing: Any) -> list[Any]:
    """Empty unless it is a plain object."""
    reader = _reader_of(thing)
    if reader is not _read_object and reader is not _read_nothing:
        return []
    if _c_base_of(type(thing)) not in (object, types.SimpleNamespace):
        return []
    return [*gc.get_referents(thing), *getattr(thing, "__dict__", {}).values()]


def _base_of(view: Any) -> Any:
    """What owns the memory of a memoryview, a numpy view or a subsurface. Anything else owns its own."""
    kind = type(view)
    if _reader_of(view) is _read_surface:
        return view.get_abs_parent()
    if kind is not memoryview and not hasattr(kind, "__array_interface__"):
        return view
    base = view.obj if kind is memoryview else getattr(view, "base", None)
    return view if base is None or _reader_of(base)(base)[0] is None else _base_of(base)


def _reader_of(thing: object) -> Reader:
    kind: Any = type(thing)
    return _reader_for(kind)


@functools.lru_cache(256)
def _reader_for(kind: type) -> Reader:
    """Libraries are known by their methods, so that none has to be imported."""
    if issubclass(kind, _OF_THE_PROGRAM) or any(_home_of(each) == _PACKAGE for each in kind.__mro__):
        return _read_nothing
    if hasattr(kind, "get_bytesize") and hasattr(kind, "get_abs_parent"):
        return _read_surface
    if hasattr(kind, "getbands") and hasattr(kind, "getpixel"):
        return _read_image
    if inspect.isdatadescriptor(getattr(kind, "nbytes", None)):
        return _read_array
    if kind in (str, int, float) or isinstance(kind.__sizeof__, types.FunctionType):
        return _read_sizeof
    if kind in (list, tuple):
        return _read_sequence
    return _read_object if _c_base_of(kind) in (object, dict, types.SimpleNamespace) else _read_c_object


def _home_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _c_base_of(kind: type) -> type:
    return next(
        each
        for each in kind.__mro__
        if each.__flags__ & _FLAGS_OF_C_TYPES
        or isinstance(vars(each).get("__new__"), types.BuiltinFunctionType)
    )


def _read_nothing(thing: object) -> tuple[int, tuple[()]]:
    return 0, ()


def _read_surface(surface: Any) -> tuple[int, tuple[()]]:
    return surface.get_width() * surface.get_height() * surface.get_bytesize(), ()


def _read_image(image: Any) -> tuple[int, tuple[()]]:
    """Pillow keeps a pixel in one byte, two or four."""
    depth = 1 if image.mode in ("1", "L", "P") else 2 if image.mode.startswith("I;16") else 4
    return image.width * image.height * depth, ()


def _read_array(array: Any) -> tuple[int, Iterable[Any]]:
    holds_objects = getattr(getattr(array, "dtype", None), "kind", "") == "O"
    return int(array.nbytes), iter(getattr(array, "flat", ())) if holds_objects else ()


def _read_sizeof(thing: object) -> tuple[int, tuple[()]]:
    return sys.getsizeof(thing), ()


def _read_sequence(sequence: Iterable[Any]) -> tuple[int, Iterable[Any]]:
    return sys.getsizeof(sequence), iter(sequence)


def _read_object(thing: object) -> tuple[int, Iterable[Any]]:
    return sys.getsizeof(thing), gc.get_referents(thing)


def _read_c_object(thing: Any) -> tuple[int | None, Iterable[Any]]:
    try:
        with memoryview(thing) as view:
            return view.nbytes, ()
    except (TypeError, ValueError, BufferError):
        base: Any = _c_base_of(type(thing))
    if _home_of(base) in sys.stdlib_module_names or base.__sizeof__ is not object.__sizeof__:
        return _read_object(thing)
    is_vector = (
        hasattr(base, "__len__") and hasattr(base, "__getitem__") and 0 < len(thing) <= _LONGEST_VECTOR
    )
    if is_vector and isinstance(next(iter(thing)), int | float):  # such as a Rect
        return _read_sizeof(thing)
    return None, ()
