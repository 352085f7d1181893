"""Host: an engine inside someone else's main loop."""

from __future__ import annotations

import asyncio
import contextlib
import math
import signal
import threading
from collections.abc import Callable, Coroutine
from types import FrameType, TracebackType
from typing import Any, Self, cast

from . import _checks, _time
from ._assembly import Assembly
from ._asyncio import leak, resting, running_loop
from ._collector import Collector
from ._errors import ClosedError, WrongThreadError
from ._frames import TickDriver
from ._loop import EngineRun, Stoppable
from ._modules import Settings, is_clean_exit, log_lost_exit
from ._platform import short_switch_interval, signal_main_thread


class Host:
    """Made by `engine.hosted()`. Entering starts the modules on a private event loop; leaving stops them.

    That loop runs only inside these three calls, which all belong to one thread. Between ticks, that thread
    may spawn jobs, and use `ctx` and the engine, but not await.
    """

    def __init__(self, engine: Stoppable, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        self._thread: int | None = None  # from when it is entered
        self._is_open = self._is_in_loop = False
        self._is_interrupted = self._has_given_up = False
        self._is_signalled = False  # a signal has asked the process to end
        self._has_returned_false = False
        self._reminder: threading.Timer | None = None  # of that signal, until the host comes to stop
        self._is_overdue = False
        self._changes = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self._thread is not None:
            raise RuntimeError("a Host can be entered only once: make a new Engine")
        if running_loop() is not None:
            raise RuntimeError(
                "hosted() cannot be entered inside an event loop: use `async with engine` there"
            )
        self._settings.is_hosted = True
        self._run = EngineRun(self._engine, self._settings)
        self._thread = threading.get_ident()
        self._loop = self._changes.enter_context(contextlib.closing(self._run.new_loop()))
        self._is_open = True
        self._has_started = False
        self._life = self._start_task(self._run.live(self._note_start))
        try:
            self._changes.enter_context(resting(self._loop))
            has_own_handler = signal.getsignal(signal.SIGINT) is not signal.default_int_handler
            on_interrupt = None if has_own_handler else self._on_interrupt
            self._changes.enter_context(self._run.using_process(on_interrupt, self._on_stop_signal))
            self._run_until(lambda: self._has_started or self._life.done())
            self._finish_if_stopping()
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise
        return self

    def tick(self, dt: float | None = None, *, budget: float = 0.004) -> bool:
        """Run one frame, then I/O and background jobs until `budget` seconds from now, or until they idle.

        `dt` defaults to the real time since the last tick. Return whether the engine is still running; if
        not, every module has stopped. A fatal error is raised, once, after they have.
        After SIGTERM or SIGHUP it returns False once, and a further call raises SystemExit.
        """
        self._check_caller("tick()")
        if self._is_signalled and self._has_returned_false:
            raise SystemExit  # the host ignores the result, and the signal would never end it
        if dt is not None:
            dt = _checks.number("dt", dt, zero=True)
        budget = _checks.number("budget", budget, zero=True)
        assembly = cast(Assembly, self._run.assembly)
        driver = cast(TickDriver, assembly.driver)

        def is_between_ticks() -> bool:
            return not driver.is_ticking or self._life.done()

        self._run_until(is_between_ticks)  # an exception may have broken out of the last tick
        if assembly.running:
            assembly.pools.gate.loop.is_hosted = True
            driver.begin_tick(dt, budget)
            self._run_until(is_between_ticks)
        self._finish_if_stopping()
        self._has_returned_false = self._life.done()
        return not self._has_returned_false

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._check_caller("leaving hosted()")
        self._is_open = False
        self._is_interrupted |= isinstance(error, KeyboardInterrupt)
        with self._changes:
            try:
                self._wind_up()
            finally:
                if self._has_given_up:
                    self._abandon()
        if error is None or is_clean_exit(error):
            self._raise_outcome()
        else:
            log_lost_exit(self._run.outcome)

    def _wind_up(self) -> None:
        try:
            self._finish()
        finally:
            self._finish()  # again, if a plain task's SystemExit has broken out of the loop
            self._run_until(self._start_task(self._run.clear_loop()).done)

    def _abandon(self) -> None:
        """After a second Ctrl-C: no job runs again, not even as a finaliser, and threads are told to stop."""
        for task in asyncio.all_tasks(self._loop):
            leak(task)
        if (assembly := self._run.assembly) is not None:
            for workers in assembly.workers:
                workers.request_stop()
            for pool in list(assembly.pools.open):
                pool.close()
            assembly.mail.close_undelivered()  # a thread may be waiting for room or a reply
            assembly.tools.close()
            assembly.dispatcher.locals[Collector].close()

    def _check_caller(self, what: str) -> None:
        if not self._is_open:
            raise ClosedError(f"{what} needs a running host: use it inside `with engine.hosted() as host:`")
        if threading.get_ident() != self._thread:
            raise WrongThreadError(f"{what} belongs to the thread that entered hosted(): use engine.mailbox")
        if self._is_in_loop:
            raise RuntimeError(
                f"{what} cannot happen inside a tick: a hook or a job must not run the host's own event loop"
            )
        if running_loop() is not None:
            raise RuntimeError(f"{what} cannot happen inside an event loop: use `async with engine` there")

    async def _note_start(self) -> None:
        self._has_started = True
        self._loop.stop()

    def _start_task(self, coro: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(coro, name="kerosene-host")
        task.add_done_callback(lambda _: self._loop.stop())
        return task

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():  # the loop also stops for other reasons, some left over from its last run
            if self._has_given_up:
                raise KeyboardInterrupt from None
            try:
                self._is_in_loop = True
                self._note_loop_runs_since(_time.now())
                with short_switch_interval():
                    self._loop.run_forever()
            finally:
                self._is_in_loop = False
                self._note_loop_runs_since(math.inf)

    def _note_loop_runs_since(self, moment: float) -> None:
        """So that a watchdog does not take the time between ticks for a hold."""
        if self._run.assembly is not None:
            cast(TickDriver, self._run.assembly.driver).loop_runs_since = moment

    def _finish_if_stopping(self) -> None:
        if self._run.assembly is None or not self._run.assembly.running:
            self._finish()
            self._raise_outcome()

    def _finish(self) -> None:
        if self._run.assembly is not None:
            self._run.assembly.stop()
            self._run.assembly.pools.gate.loop.is_hosted = False
            self._run.assembly.dispatcher.policy.is_held = False
        elif not self._life.done():
            self._life.cancel()
        try:
            self._run_until(self._life.done)
        finally:
            if (reminder := self._reminder) is not None:
                reminder.cancel()
                reminder.join()
                self._reminder, self._is_overdue = None, False

    def _raise_outcome(self) -> None:
        error = self._run.outcome or (KeyboardInterrupt() if self._is_interrupted else None)
        self._run.outcome, self._is_interrupted = None, False
        if error is not None:
            raise error

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        """Ctrl-C inside the loop could land in the middle of anything, so the first asks for a stop."""
        if not self._is_in_loop:
            raise KeyboardInterrupt
        if self._is_interrupted:
            self._has_given_up = True
            self._loop.stop()  # for a job that takes the exception as its own
            raise KeyboardInterrupt
        self._is_interrupted = True
        self._engine.stop()

    def _on_stop_signal(self, number: int, frame: FrameType | None) -> None:
        """The stop waits for the next tick, so that the host's own update is not saved half done.

        A host that does not tick within `stop_timeout` gets the signal again, and then SystemExit.
        """
        self._is_signalled = True
        self._engine.stop()
        if self._is_in_loop or not self._is_open or self._run.assembly is None:
            return
        if self._is_overdue:
            raise SystemExit
        if self._reminder is None:
            self._reminder = threading.Timer(self._settings.timeouts.ignoring, self._remind, [number])
            self._reminder.daemon = True
            self._reminder.start()

    def _remind(self, number: int) -> None:
        self._is_overdue = True
        signal_main_thread(number)
