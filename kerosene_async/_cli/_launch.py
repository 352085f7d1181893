"""`kerosene run`: gives the command line's options to the engine that a target runs."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator

from .._diagnostics._trace import claim
from .._engine import Engine
from .._errors import ClosedError, ModuleError
from .._frames._waits import next_frame
from .._lifecycle._parts import Parts
from .._run import ADJUST, Tools, run
from .._threads._workers import default_workers
from ..memory import _tags
from . import _target
from ._refusal import Refusal


def launch(options: argparse.Namespace, game_args: list[str]) -> None:
    if options.threads is not None:
        os.environ["KEROSENE_THREADS"] = str(options.threads)  # for pools that ask default_workers()
    try:
        default_workers()
    except ValueError as error:
        raise Refusal(error) from None
    runs = 0

    def adjust(engine: Engine, tools: Tools) -> Tools:
        nonlocal runs
        runs += 1
        _adjust_engine(engine, options)
        return Tools(
            tools.console or options.console,
            tools.dashboard or options.dashboard,
            tools.trace if options.trace is None else _trace_path(trace),
            None if options.no_watchdog else options.watchdog or tools.watchdog,
        )

    trace = options.trace and os.path.abspath(os.path.expanduser(options.trace))  # the game may chdir
    source, name = _target.locate(options.target)
    sys.argv = [source.path, *game_args]
    if not options.no_memory:
        _tags.start()  # where it cannot, `mem` says why; a warning is for those who asked
    token = ADJUST.set(adjust)
    try:
        module = _target.load(source, as_main=name is None)
        if not runs:
            run(_target.only_game(module, options.target) if name is None else _target.named(module, name))
    except _target.NothingToRun:
        if not runs:
            raise
    finally:
        ADJUST.reset(token)


def _trace_path(path: str) -> str:
    try:
        return claim(path)
    except OSError as error:
        raise Refusal(f"cannot write the trace: {error}") from None


def _adjust_engine(engine: Engine, options: argparse.Namespace) -> None:
    if options.fps is not None:
        if engine._settings.fps is None:
            raise Refusal("--fps cannot apply to an Engine made with fps=None: leave out one or the other")
        engine._settings.fps = options.fps
    if options.threads is not None:
        engine._settings.workers = options.threads
    if options.frames is not None:
        engine._settings.attachments.append(lambda parts: _frame_limit(parts, options.frames))


@contextlib.contextmanager
def _frame_limit(parts: Parts, frames: int) -> Iterator[None]:
    def stop_at_limit() -> None:
        if parts.frames.index >= frames:
            parts.engine.stop()

    parts.frames.after_frame = stop_at_limit
    task = asyncio.create_task(_ask_for_frames(parts, frames), name="kerosene-frames")
    try:
        yield
    finally:
        task.cancel()


async def _ask_for_frames(parts: Parts, frames: int) -> None:
    """An engine with no frame hook does not tick by itself, and one on virtual time never does."""
    engine = parts.engine
    await engine._supervisor.started.wait()
    with contextlib.suppress(ClosedError, ModuleError, SystemExit, KeyboardInterrupt):  # run() reports these
        while engine.running:
            await (engine.step(frames) if parts.frames.virtual else next_frame())
