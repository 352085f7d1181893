"""What run() changes in the process, and puts back: afterwards, and in any child that is forked meanwhile."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from . import _time
from ._engine import Engine, settings_of, stop_without_grace
from ._errors import log
from ._loop import short_switch_interval
from ._platform import undone_in_forked_child
from ._platform._frozen import CTRL_C_ECHO_SECONDS
from ._platform._loops import fine_timer
from ._platform._stops import before_forced_end, hearing_stops


@contextlib.contextmanager
def own_process(
    engine: Engine, is_stopping: Callable[[], bool], last_acts: list[Callable[[], object]]
) -> Iterator[list[int]]:
    """Yield the signals received. Each stops the engine; a second Ctrl-C runs `last_acts` and exits."""
    with contextlib.ExitStack() as changes, undone_in_forked_child(changes.close):
        # Or a signal that the child handles would reach the parent's loop.
        changes.enter_context(undone_in_forked_child(lambda: signal.set_wakeup_fd(-1)))
        changes.enter_context(_rich_logging())
        changes.enter_context(short_switch_interval())
        changes.enter_context(fine_timer())
        received = changes.enter_context(_signals(engine.stop, is_stopping, last_acts))
        has_threads = bool(settings_of(engine).workers)
        with before_forced_end(lambda: stop_without_grace(engine), may_start_thread=has_threads):
            yield received


@contextlib.contextmanager
def _rich_logging() -> Iterator[None]:
    """As logging's last resort, which steps aside for any handler that the program adds, now or later."""
    usual = logging.lastResort
    if usual is None or log.hasHandlers():
        yield
        return
    from rich.console import Console
    from rich.logging import RichHandler

    console = Console(stderr=True)
    # In a pipe or a file, rich would pad and wrap each line to a width that means nothing there.
    handler = (
        RichHandler(console=console, show_path=False) if console.is_terminal else logging.StreamHandler()
    )
    if not console.is_terminal:
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    logging.lastResort = handler
    try:
        yield
    finally:
        if logging.lastResort is handler:
            logging.lastResort = usual


@contextlib.contextmanager
def _signals(
    stop: Callable[[], object], is_stopping: Callable[[], bool], last_acts: list[Callable[[], object]]
) -> Iterator[list[int]]:
    received: list[int] = []
    times: list[float] = []

    def handle(number: int, frame: FrameType | None) -> None:
        times.append(_time.now())
        if number == signal.SIGINT and len(times) > 1 and times[-1] - times[0] < CTRL_C_ECHO_SECONDS:
            return
        if number == signal.SIGINT and received:
            for act in last_acts:
                with contextlib.suppress(Exception):
                    act()
            report = "\nInterrupted again; not waiting any longer. The main thread was at:\n"
            with contextlib.suppress(OSError):  # os.write, because print() may be what was interrupted
                os.write(2, (report + "".join(traceback.format_stack(frame))).encode(errors="replace"))
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(128 + number)
        received.append(number)
        stop()

    with hearing_stops(handle, handle, is_stopping):
        yield received
