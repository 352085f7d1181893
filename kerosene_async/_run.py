"""run(): the one place that owns the process."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING

from . import _checks, _platform
from ._assembly import Assembly
from ._engine import Engine, configure, settings_of
from ._errors import log
from ._jobs._asyncio_private import running_loop
from ._module import Module, engine_for
from ._time import LONGEST_WAIT
from ._tools._console import finish_trace, record_trace
from ._tools._trace import claim
from ._tools._watchdog import DEFAULT_LIMIT, Watchdog

if TYPE_CHECKING:
    from ._tools._session import Session

# Beside a busy Python thread, every loop turn waits this long for the GIL. The default is 5 ms.
_SWITCH_INTERVAL = 0.0002


@dataclass(frozen=True, slots=True)
class Tools:
    console: bool
    dashboard: bool
    trace: str | os.PathLike[str] | None
    watchdog: float | None


# How the `kerosene` command gives its options to a run() that the user's own file calls.
ADJUST: ContextVar[Callable[[Engine, Tools], Tools] | None] = ContextVar(
    "kerosene_async.adjust", default=None
)


def run(
    game_or_engine: Module | Engine,
    /,
    *,
    console: bool = False,
    dashboard: bool = False,
    trace: str | os.PathLike[str] | None = None,
    watchdog: float | None = DEFAULT_LIMIT,
    manage_gc: bool = True,
) -> None:
    """Run a game, a module or an engine on uvloop until it stops. Call it outside any event loop.

    It returns after `engine.stop()` or SIGTERM. After Ctrl-C it stops in order and raises KeyboardInterrupt;
    a second press ends the process at once, and shows where it was. It raises a fatal error or SystemExit.

    `console` takes commands from standard input, and `dashboard` draws live figures on standard output.
    `trace` is a file to write a trace to, however the run ends. `watchdog` is how many seconds the main
    thread may be held before that is logged; None turns the watchdog off.

    Meanwhile it logs through rich unless logging is set up, shortens the thread switch interval and, with
    `manage_gc`, keeps garbage collections out of frames. It puts all of that back.
    """
    if not isinstance(game_or_engine, Module | Engine):
        _checks.discard(game_or_engine)
        shown = _checks.describe(game_or_engine)
        hint = f"call it, as in run({shown}())" if isinstance(game_or_engine, type) else "subclass Game"
        raise TypeError(f"run() needs a Game, a Module or an Engine, not {shown}: {hint}")
    if running_loop() is not None:
        raise RuntimeError("run() cannot be called inside an event loop: use `async with Engine(...)` there")
    for name, flag in (("console", console), ("dashboard", dashboard), ("manage_gc", manage_gc)):
        if not isinstance(flag, bool):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    if watchdog is not None:
        watchdog = _checks.number("watchdog, unless it is None,", watchdog)
    engine = game_or_engine if isinstance(game_or_engine, Engine) else engine_for(game_or_engine)
    tools = Tools(console, dashboard, trace, watchdog)
    if (adjust := ADJUST.get()) is not None:
        tools = adjust(engine, tools)
    _fill_standard_descriptors()
    from ._jobs import _progress  # noqa: F401  # now, or importing rich would stall the first progress bar

    last_acts: list[Callable[[], object]] = []  # before a second Ctrl-C ends the process
    session = None
    if tools.console or tools.dashboard:
        from ._tools._session import Session

        session = Session(tools.console, tools.dashboard)
        last_acts.append(session.restore_terminal)
    opened = _attach(engine, tools, manage_gc, last_acts)
    with (
        _rich_logging(),
        _switch_interval(),
        _signals(engine, last_acts) as received,
        asyncio.Runner(loop_factory=_platform.new_loop) as runner,
    ):
        exit = runner.run(_until_stopped(engine, opened, session))
    if exit is not None:
        raise exit
    if signal.SIGINT in received:
        raise KeyboardInterrupt


def _attach(
    engine: Engine, tools: Tools, manage_gc: bool, last_acts: list[Callable[[], object]]
) -> list[Assembly]:
    """Return a list that holds the engine's assembly once it is entered."""
    path = None if tools.trace is None else claim(tools.trace)
    opened = []

    def attach(assembly: Assembly) -> contextlib.AbstractContextManager[object]:
        opened.append(assembly)
        last_acts.append(lambda: finish_trace(engine.console))
        if path is not None:
            record_trace(engine.console, path)
        return contextlib.nullcontext() if tools.watchdog is None else Watchdog(assembly, tools.watchdog)

    configure(engine, attach, manage_gc=manage_gc)
    return opened


async def _until_stopped(
    engine: Engine, opened: list[Assembly], session: Session | None
) -> BaseException | None:
    try:
        async with engine:
            if session is not None and engine.running:
                session.start(opened[0], engine.console)
            await engine.wait_stopped()
    except (SystemExit, KeyboardInterrupt) as exit:
        return exit  # raised from a task, it would break out of the loop
    finally:
        if session is not None:
            await session.aclose()
        await _close_generators(settings_of(engine).stop_timeout)
    return None


async def _close_generators(timeout: float) -> None:
    """As asyncio does at the end, but with a deadline: a job that was left behind may hold one open."""
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:  # first, since one may be inside a generator
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    closing = asyncio.create_task(asyncio.get_running_loop().shutdown_asyncgens())
    await asyncio.wait([closing], timeout=min(timeout, LONGEST_WAIT))


def _fill_standard_descriptors() -> None:
    """If one is closed, the loop would be given its number, and uvloop aborts when it closes that."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


@contextlib.contextmanager
def _rich_logging() -> Iterator[None]:
    if log.hasHandlers():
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
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


@contextlib.contextmanager
def _switch_interval() -> Iterator[None]:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_INTERVAL))
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


@contextlib.contextmanager
def _signals(engine: Engine, last_acts: list[Callable[[], object]]) -> Iterator[list[int]]:
    """Python handlers, not the loop's: they run even while a job spins without awaiting."""
    received: list[int] = []

    def handle(number: int, frame: FrameType | None) -> None:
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
        engine.stop()

    on_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM) if on_main}
    try:
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
