"""Where a suspended coroutine stands."""

import asyncio
import contextlib
import gc
import os
import traceback
from collections.abc import Iterator
from types import AsyncGeneratorType, FrameType
from typing import Any

GENERATOR_STEPS = ("async_generator_asend", "async_generator_athrow")  # awaited, but they show no frame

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
        if type(coro).__name__ in GENERATOR_STEPS:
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
