"""run(): owns the process until its engine stops, and then puts back what it has changed."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from . import _checks, _time
from ._assembly import Assembly
from ._asyncio import running_loop
from ._collector import DEFAULT_GROWTH
from ._core import calling_job
from ._engine import Engine, configure, settings_of
from ._errors import log
from ._jobs import choose_gc, prepare_progress_bars
from ._loop import EngineRun, LoopFactory
from ._modules import Module, engine_for
from ._platform import (
    CTRL_C_ECHO_SECONDS,
    IN_BROWSER,
    block_on,
    can_block,
    short_switch_interval,
    undone_in_forked_child,
)
from ._tools import DEFAULT_LIMIT, claim, finish_trace, new_session, start_trace, watching


@contextlib.contextmanager
def _rich_logging() -> Iterator[None]:
    """As logging's last resort, which steps aside for any handler that the program adds, now or later."""
    usual = logging.lastResort
    if usual is None or log.hasHandlers():
        yield
        return
    from rich.console import Console
    from rich.logging import RichHandler

    handler: logging.Handler
    if (console := Console(stderr=True)).is_terminal:
        handler = RichHandler(console=console, show_path=False)
    else:  # in a pipe or a file, rich would pad and wrap each line to a width that means nothing there
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    logging.lastResort = handler
    try:
        yield
    finally:
        if logging.lastResort is handler:
            logging.lastResort = usual


class _Signals:
    """Each signal stops the engine, and a second Ctrl-C ends the process."""

    def __init__(self, engine: Engine) -> None:
        self.received: list[int] = []
        self.last_acts: list[Callable[[], object]] = []  # run before the process ends in that way
        self._engine = engine
        self._first_at = 0.0

    def handle(self, number: int, frame: FrameType | None) -> None:
        if not self.received:
            self._first_at = _time.now()
        if number != signal.SIGINT or not self.received:
            self.received.append(number)
            self._engine.stop()
        elif _time.now() - self._first_at >= CTRL_C_ECHO_SECONDS:
            for act in self.last_acts:
                with contextlib.suppress(Exception):
                    act()
            report = "\nInterrupted again; not waiting any longer. The main thread was at:\n"
            with contextlib.suppress(OSError):  # os.write, because print() may be what was interrupted
                os.write(2, (report + "".join(traceback.format_stack(frame))).encode(errors="replace"))
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(128 + number)


class Tools(NamedTuple):
    console: bool
    dashboard: bool
    trace: str | os.PathLike[str] | None
    watchdog: float | None


# How the `kerosene` command gives its options to a run() that the user's own file calls.
ADJUST: ContextVar[Callable[[Engine, Tools], Tools]] = ContextVar("kerosene_async.adjust")


def run(
    game_or_engine: Module | Engine,
    /,
    *,
    console: bool = False,
    dashboard: bool = False,
    trace: str | os.PathLike[str] | None = None,
    watchdog: float | None = DEFAULT_LIMIT,
    manage_gc: bool | None = None,
    gc_growth: float = DEFAULT_GROWTH,
    loop_factory: LoopFactory | None = None,
) -> None:
    """Run a game, a module or an engine until it stops. Call it outside any event loop.

    It returns after `engine.stop()`, and after SIGTERM or SIGHUP unless the program handles or ignores that
    signal. After Ctrl-C it stops in order and raises KeyboardInterrupt; a second press ends the process at
    once, and shows where it was. It raises a fatal error or SystemExit.
    On Windows it also returns after Ctrl-Break, a closed console, a log-off or a shutdown.

    `loop_factory` makes the event loop, which this closes. The default is uvloop, or winloop on Windows.

    `console` takes commands from standard input, and `dashboard` draws live figures on standard output.
    `trace` is a file to write a trace to, however the run ends. `watchdog` is how many seconds the main
    thread may be held before that is logged; None turns the watchdog off.

    Unless `manage_gc` is False, here or on the engine, old garbage is found in slices, in spare time, and the
    heap stays within `gc_growth` times what is live. `math.inf` leaves old garbage to `engine.collect()`.

    Meanwhile it also logs through rich unless logging is set up, and shortens the thread switch interval.
    On Windows it asks for a 1 ms timer. It puts all of that back, also in a forked child.

    In a browser it uses the page's loop. Where it cannot block, it returns at once and the game goes on.
    """
    if not isinstance(game_or_engine, Module | Engine):
        _checks.discard(game_or_engine)
        shown = _checks.describe(game_or_engine)
        hint = f"call it, as in run({shown}())" if isinstance(game_or_engine, type) else "subclass Game"
        raise TypeError(f"run() needs a Game, a Module or an Engine, not {shown}: {hint}")
    # A page's loop always runs, so there only an engine's or a scheduler's code counts.
    if (calling_job() if IN_BROWSER else running_loop()) is not None:
        raise RuntimeError("run() cannot be called inside an event loop: use `async with Engine(...)` there")
    _checks.flag("console", console)
    _checks.flag("dashboard", dashboard)
    if watchdog is not None:
        watchdog = _checks.number("watchdog, unless it is None,", watchdog)
    if loop_factory is not None:
        _checks.plain_function("loop_factory, such as asyncio.new_event_loop,", loop_factory)
        _checks.takes("loop_factory", loop_factory)
    engine: Engine = game_or_engine if isinstance(game_or_engine, Engine) else engine_for(game_or_engine)
    choose_gc(engine.scheduler, manage_gc, gc_growth, by_default=True)
    tools = Tools(console, dashboard, trace, watchdog)
    if (adjust := ADJUST.get(None)) is not None:
        tools = adjust(engine, tools)
    path = None if tools.trace is None else claim(tools.trace)
    signals = _Signals(engine)

    def attach_tools(assembly: Assembly) -> contextlib.AbstractContextManager[object]:
        signals.last_acts.append(lambda: finish_trace(assembly))
        if path is not None:
            start_trace(assembly, path)
        return contextlib.nullcontext() if tools.watchdog is None else watching(assembly, tools.watchdog)

    life = EngineRun(engine, settings_of(engine))
    configure(engine, attach_tools)
    if IN_BROWSER:
        _run_on_page(life, tools)
    else:
        _run_in_process(engine, life, tools, signals, loop_factory)
    if life.outcome is not None:
        raise life.outcome
    if signal.SIGINT in signals.received:
        raise KeyboardInterrupt


def _run_in_process(
    engine: Engine, life: EngineRun, tools: Tools, signals: _Signals, loop_factory: LoopFactory | None
) -> None:
    prepare_progress_bars()
    session = None
    if tools.console or tools.dashboard:
        session = new_session(tools.console, tools.dashboard)
        signals.last_acts.append(session.restore_terminal)
    with contextlib.ExitStack() as changes, undone_in_forked_child(changes.close):
        # Or a signal that the child handles would reach the parent's loop.
        changes.enter_context(undone_in_forked_child(lambda: signal.set_wakeup_fd(-1)))
        changes.enter_context(_rich_logging())
        changes.enter_context(short_switch_interval())
        changes.enter_context(life.using_process(signals.handle, signals.handle))
        runner = asyncio.Runner(loop_factory=lambda: life.new_loop(loop_factory))
        loop = runner.get_loop()
        try:
            runner.run(life.live(None if session is None else lambda: session.serve(engine.console)))
        finally:  # not runner.close(), which would wait for ever for a task that swallows its cancellation
            with contextlib.closing(loop):
                if life.assembly is not None:
                    engine.stop()  # it still runs if a plain task's SystemExit has broken out of the loop
                    runner.run(engine.wait_stopped())
                runner.run(life.clear_loop())


_on_page: set[asyncio.Future[None]] = set()  # the loop holds no task alive


def _run_on_page(life: EngineRun, tools: Tools) -> None:
    """The process and the loop are the page's. Without a way to block, the game runs on after the return."""
    if tools.console or tools.dashboard:
        log.warning("a browser has no terminal for a console or a dashboard: use engine.console.execute()")

    def report(task: asyncio.Future[None]) -> None:
        _on_page.discard(task)
        if isinstance(life.outcome, Exception):
            log.error("the game has stopped: %s", life.outcome)
        elif isinstance(life.outcome, SystemExit) and life.outcome.code not in (None, 0):
            log.error("the game has stopped: %r", life.outcome)

    task = asyncio.ensure_future(life.live())
    if can_block():
        block_on(task)
        task.result()
    else:
        _on_page.add(task)
        task.add_done_callback(report)
