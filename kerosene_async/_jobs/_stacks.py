"""Where a suspended coroutine stands."""

import gc
import os
import sysconfig
import traceback
from types import AsyncGeneratorType, FrameType

GENERATOR_STEPS = ("async_generator_asend", "async_generator_athrow")  # awaited, but they show no frame

_PLUMBING = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.join(sysconfig.get_path("stdlib"), "asyncio") + os.sep,
    os.path.join(sysconfig.get_path("stdlib"), "contextlib.py"),
    "kerosene_async" + os.sep,  # compiled modules know only relative file names
)


def await_chain(coro: object) -> list[FrameType]:
    """The frames of a coroutine and of all that it awaits, outermost first."""
    frames = []
    while coro is not None:
        if type(coro).__name__ in GENERATOR_STEPS:
            coro = next(
                (each for each in gc.get_referents(coro) if isinstance(each, AsyncGeneratorType)), None
            )
        kind = next((kind for kind in ("cr", "gi", "ag") if hasattr(coro, f"{kind}_frame")), None)
        if kind is None:
            break
        if (frame := getattr(coro, f"{kind}_frame")) is not None:
            frames.append(frame)
        coro = getattr(coro, "gi_yieldfrom" if kind == "gi" else f"{kind}_await", None)
    return frames


def format_frames(frames: list[FrameType]) -> str:
    summary = traceback.StackSummary.extract((frame, frame.f_lineno or 0) for frame in frames)
    return "".join(summary.format()).rstrip()


def users_line(frames: list[FrameType]) -> str:
    """`file:line` of the innermost frame that is not ours or asyncio's; empty if there is none."""
    for frame in reversed(frames):
        if not frame.f_code.co_filename.startswith(_PLUMBING):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return ""
