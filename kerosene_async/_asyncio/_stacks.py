"""Looking into a suspended coroutine: to show where it stands, or to keep it from ever being finalised."""

import asyncio
import contextlib
import gc
import os
import traceback
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType, MethodType
from typing import Any

_GENERATOR_STEPS = ("async_generator_asend", "async_generator_athrow")  # awaited, but they show no frame

_PLUMBING = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    # By their code, whose file names are not those of the standard library's folder in a frozen game.
    os.path.dirname(asyncio.Event.wait.__code__.co_filename) + os.sep,
    contextlib.closing.__exit__.__code__.co_filename,
    "kerosene_async" + os.sep,  # compiled modules know only relative file names
)


def _links(coro: object) -> Iterator[tuple[Any, str]]:
    """A coroutine and all that it awaits, outermost first, each with the prefix of its attributes."""
    while coro is not None:
        if type(coro).__name__ in _GENERATOR_STEPS:
            coro = next(
                (each for each in gc.get_referents(coro) if isinstance(each, AsyncGeneratorType)), None
            )
        kind = next((kind for kind in ("cr", "gi", "ag") if hasattr(coro, f"{kind}_frame")), None)
        if kind is None:
            return
        yield coro, kind
        coro = getattr(coro, "gi_yieldfrom" if kind == "gi" else f"{kind}_await", None)


def await_chain(coro: object) -> list[FrameType]:
    """The frames of a coroutine and of all that it awaits, outermost first."""
    return [frame for link, kind in _links(coro) if (frame := getattr(link, f"{kind}_frame")) is not None]


def format_frames(frames: list[FrameType]) -> str:
    summary = traceback.StackSummary.extract((frame, frame.f_lineno or 0) for frame in frames)
    return "".join(summary.format()).rstrip()


def users_line(frames: list[FrameType]) -> str:
    """`file:line` of the innermost frame that is not ours, asyncio's or anyio's; empty if there is none."""
    for frame in reversed(frames):
        is_anyios = str(frame.f_globals.get("__name__")).startswith("anyio.")
        if not (is_anyios or frame.f_code.co_filename.startswith(_PLUMBING)):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return ""


_HOLDERS = (CoroutineType, GeneratorType, MethodType, AsyncIterator, AbstractAsyncContextManager)
_WEAK_SET_MODULES = ("_weakrefset", "winloop.loop")  # winloop has a WeakSet of its own


def leak(coro: object) -> None:
    """Keep a coroutine, and the async generators that it has open, from ever being finalised.

    One that loops on `except BaseException` would swallow GeneratorExit and spin for ever at exit.
    A global reference is not enough, because globals are cleared too.
    """
    import ctypes  # slow, and seldom needed

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(coro))
    for generator in _generators_of(coro):
        # A loop lists its generators in a WeakSet, and runs their clean-up when it closes, with no deadline.
        for entry in weakref.getweakrefs(generator):
            if _module_of(entry.__callback__) in _WEAK_SET_MODULES:
                entry.__callback__(entry)  # takes it off that list


def _module_of(callback: object) -> str:
    return getattr(callback, "__module__", type(callback).__module__)


def _generators_of(coro: object) -> list[object]:
    """The async generators in a coroutine's frames, and in the async managers and iterators there."""
    found = {id(coro): coro}
    unvisited = [coro]
    while unvisited:
        holder = unvisited.pop()
        for each in gc.get_referents(holder):
            if id(each) not in found and (
                issubclass(type(each), _HOLDERS)
                or type(each).__name__ in _GENERATOR_STEPS
                or (type(each) is dict and each is getattr(holder, "__dict__", None))
                or type(each) is deque  # an exit stack keeps its managers in a deque of tuples
                or (type(each) is tuple and type(holder) is deque)
            ):
                found[id(each)] = each
                unvisited.append(each)
    return [each for each in found.values() if type(each) is AsyncGeneratorType]
