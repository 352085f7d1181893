"""Ticker: a function called at its own rate, on a thread or inside the frame."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from .. import _checks
from .._errors import ClosedError, QueueFullError
from .._jobs._owner import OWNER, Owner
from .._threads._doorbell import Doorbell
from .._threads._managed import ManagedThread, StopToken
from .._threads._meter import Meter
from .._threads._reply import Reply, Request
from ._clock import MAX_DT, MAX_STEPS, Clock, Stepper, next_due

T = TypeVar("T")
Args = TypeVarTuple("Args")

MAX_CALLS = 16_384


@dataclass(frozen=True, slots=True)
class TickerStats:
    name: str
    hz: float
    """The rate asked for."""
    rate: float
    """Ticks per real second, lately."""
    ticks: int
    threaded: bool


class Ticker:
    """Made by `ctx.ticker`. Any thread may use it, and nothing here suspends."""

    def __init__(
        self,
        name: str,
        owner: Owner,
        fn: Callable[[float], object],
        hz: float,
        on_crash: Callable[[BaseException], object],
    ) -> None:
        self.name = name
        self._owner = owner
        self._dispatcher: Any = owner.ready
        self._fn = fn
        self._hz = hz
        self._on_crash = on_crash
        self._meter = Meter()
        self._lock = threading.Lock()  # no call joins `_calls` once `_stopped` is set
        self._calls: deque[Request] = deque()
        self._stopped = False
        self._server: int | None = None
        self._managed: ManagedThread | None = None
        self._nudge: Callable[[], object]

    def call(self, fn: Callable[[*Args], T], *args: *Args) -> Reply[T]:
        """Run `fn(*args)` where the ticker runs, between ticks, even while the game is paused.

        It returns a `concurrent.futures.Future` that can also be awaited; cancelling that drops a call
        which has not started. A failure that nobody reads is logged.
        Raises QueueFullError with 16,384 calls waiting, and ClosedError once the ticker has stopped.
        """
        _checks.plain_function("ticker.call()", fn)
        reply: Reply[T] = Reply(self._server, self._serve)
        request = Request(self._owner, fn, args, reply)
        with self._lock:
            if self._stopped:
                raise ClosedError(
                    f"ticker {self.name!r} has stopped: what it managed is now safe to use directly"
                )
            if len(self._calls) >= MAX_CALLS:
                raise QueueFullError(
                    f"ticker {self.name!r} has {MAX_CALLS} calls waiting: send fewer, larger ones"
                )
            self._calls.append(request)
        self._nudge()
        return reply

    def stop(self) -> None:
        """End it, after the tick under way and the calls already made. It does not wait for that."""
        with self._lock:
            self._stopped = True
        if self._managed is not None:
            self._managed.request_stop()
        self._nudge()

    def _stats(self) -> TickerStats:
        rate = self._meter.rate(time.perf_counter())
        return TickerStats(self.name, self._hz, rate, self._meter.total, self._managed is not None)

    def _serve(self) -> None:
        for _ in range(len(self._calls)):
            if self._calls:
                self._calls.popleft().answer(f"ticker {self.name!r}", self._dispatcher.failures)

    def _tick(self, dt: float) -> None:
        started = time.perf_counter()
        self._meter.mark(started)
        self._fn(dt)
        self._dispatcher.report("tick", self.name, started, time.perf_counter())

    def _crash(self, error: BaseException) -> None:
        self._refuse_calls()
        self.stop()
        self._on_crash(error)

    def _refuse_calls(self) -> None:
        with self._lock:
            self._stopped = True
        while self._calls:
            self._calls.popleft().refuse(ClosedError(f"ticker {self.name!r} ended before it made this call"))


class ThreadTicker(Ticker):
    def _start(self, clock: Clock) -> ManagedThread:
        self._clock = clock
        self._wake = threading.Event()
        self._nudge = self._wake.set
        self._managed = ManagedThread(f"kerosene-{self.name}", self._owner, self._run, self._crash)
        return self._managed

    def _run(self, token: StopToken) -> None:
        self._server = threading.get_ident()
        try:
            self._tick_until_stopped()
        finally:
            self._refuse_calls()  # a tick may raise ClosedError during a stop, which is no crash

    def _tick_until_stopped(self) -> None:
        clock, period = self._clock, 1 / self._hz
        due = time.perf_counter() + period
        last, single_steps = clock._flowing_time(), clock._single_steps
        while not self._stopped:
            if (remaining := due - time.perf_counter()) > 0:
                self._wake.wait(min(remaining, threading.TIMEOUT_MAX))
                self._wake.clear()
            self._serve()
            if (now := time.perf_counter()) < due or self._stopped:
                continue
            due = next_due(due, now, period)
            if not clock.paused or single_steps != clock._single_steps:
                single_steps = clock._single_steps
                previous, last = last, max(last, clock._flowing_time())
                self._tick(min(last - previous, max(MAX_DT, 2 * period * clock.scale)))
        self._serve()


class FrameTicker(Ticker):
    """Without threads, and on virtual time, the frame loop calls `_advance`."""

    def _start(self, virtual: bool) -> None:
        self._server = self._dispatcher.thread
        self._runner = Owner(self._dispatcher, self._owner.label, self._owner.account, True)
        self._nudge = Doorbell(self._dispatcher.loop, self._serve_now).ring
        self._virtual = virtual
        self._busy = False  # a tick or a call is on the stack
        self._game_time = 0.0  # since the last tick

    def _fit(self, period: float) -> None:
        """Allow two frames' ticks in one: enough to keep the rate, too few for a burst after a stall."""
        span = MAX_DT if self._virtual else min(max(2 * period, 1 / 30), MAX_DT)
        self._stepper = Stepper(self._hz, not self._virtual, max(MAX_STEPS, math.ceil(self._hz * span)))

    def stop(self) -> None:
        super().stop()
        # No thread is waited for, so its last calls are made now, before a game's shutdown saves the world.
        if threading.get_ident() == self._server and not self._busy:
            self._serve_now()

    def _serve_now(self) -> None:
        self._busy = True
        try:
            self._serve()
        except BaseException as error:
            self._crash(error)
        finally:
            self._busy = False

    async def _advance(self, real_dt: float, dt: float) -> None:
        OWNER.set(self._owner)
        self._game_time += dt
        if ticks := self._stepper.advance(real_dt):
            share, self._game_time = self._game_time / ticks, 0.0
            self._busy = True
            try:
                for _ in range(ticks):
                    self._serve()
                    if not self._stopped:
                        self._tick(share)
            except BaseException as error:
                if not (isinstance(error, ClosedError) and self._stopped):
                    self._crash(error)
            finally:
                self._busy = False
