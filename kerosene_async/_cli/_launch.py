"""`kerosene run`: gives the command line's options to the engine that a target runs."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import sys

from .._assembly import Assembly
from .._engine import Engine, configure, settings_of
from .._errors import ClosedError, ModuleError
from .._frames._waits import next_frame
from .._jobs._instruments import Instrument
from .._run import ADJUST, Tools, run
from .._threads._workers import default_workers
from .._tools._trace import claim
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
        if settings_of(engine).fps is None:
            raise Refusal("--fps cannot apply to an Engine made with fps=None: leave out one or the other")
        configure(engine, fps=options.fps)
    if options.threads is not None:
        configure(engine, workers=options.threads)
    if options.frames is not None:
        configure(engine, lambda assembly: FrameLimit(assembly, options.frames))


class FrameLimit(Instrument):
    """Stops the engine after a number of frames."""

    def __init__(self, assembly: Assembly, frames: int) -> None:
        self._assembly = assembly
        self._frames = frames

    def __enter__(self) -> None:
        self._assembly.dispatcher.instruments.attach(self)
        self._task = asyncio.create_task(self._ask_for_frames(), name="kerosene-frames")

    def __exit__(self, *exception: object) -> None:
        self._task.cancel()

    def span(self, kind: str, subject: int, start: float, end: float) -> None:
        if kind == "frame" and subject + 1 >= self._frames:
            self._assembly.stop()

    async def _ask_for_frames(self) -> None:
        """An engine with no frame hook does not tick by itself, and one on virtual time never does."""
        assembly = self._assembly
        await assembly.supervisor.started.wait()
        # run() reports these.
        with contextlib.suppress(ClosedError, ModuleError, SystemExit, KeyboardInterrupt):
            while assembly.running:
                await (assembly.step(self._frames) if assembly.is_stepped else next_frame())
