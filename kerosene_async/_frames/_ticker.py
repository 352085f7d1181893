"""Ticker: a function called at its own rate, on a thread or inside the frame."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, TypeVarTuple

from .. import _checks, _time
from .._core import MAX_DT, GameTime, JobSet, Owner, Role, StepCounter, start_in_frame
from .._errors import ClosedError, QueueFullError
from .._threads import (
    MAX_QUEUED,
    LoopWaker,
    MailQueue,
    Reply,
    Request,
    StopToken,
    ThreadSet,
    request_stop,
    wait_on_time,
)
from .._time import Meter
from ._clock import USUAL_PERIOD, Beat, next_due

T = TypeVar("T")
Args = TypeVarTuple("Args")

_MOST_TICKS = 8  # in one frame, for a ticker whose rate needs no more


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
        game_time: GameTime,
        fn: Callable[[float], object],
        hz: float,
        on_crash: Callable[[BaseException], object],
    ) -> None:
        self.name = name
        self._owner = owner
        self._game_time = game_time  # changes when its scope gets a clock of its own
        self._dispatcher = owner.dispatcher
        self._fn = fn
        self._hz = hz
        self._on_crash = on_crash
        self._meter = Meter()
        # No call joins `_calls` once `_stopped` is set. A finaliser may re-enter.
        self._lock = threading.RLock()
        self._calls: deque[Request] = deque()
        self._stopped = False
        self._server: int | None = None  # the thread that makes the calls
        self._token: StopToken | None = None  # its thread's, if it has one
        self._wake_server: Callable[[], object]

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
            if len(self._calls) >= MAX_QUEUED:
                raise QueueFullError(
                    f"ticker {self.name!r} has {MAX_QUEUED} calls waiting: send fewer, larger ones"
                )
            self._calls.append(request)
        self._wake_server()
        return reply

    def stop(self) -> None:
        """End it, after the tick under way and the calls already made. It does not wait for that."""
        with self._lock:
            self._stopped = True
        if self._token is not None:
            request_stop(self._token)
        self._wake_server()

    def _stats(self) -> TickerStats:
        rate = self._meter.rate(_time.now())
        return TickerStats(self.name, self._hz, rate, self._meter.total, self._token is not None)

    def _serve(self) -> None:
        for _ in range(len(self._calls)):
            if self._calls:
                self._calls.popleft().answer(f"ticker {self.name!r}", self._dispatcher.failures)

    def _tick(self, dt: float) -> None:
        started = _time.now()
        self._meter.mark(started)
        self._fn(dt)
        if self._dispatcher.instruments.want_spans:
            self._dispatcher.instruments.tell("span", "tick", self.name, started, _time.now())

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
    def _start(self, threads: ThreadSet) -> None:
        self._wake = threading.Event()
        self._wake_server = self._wake.set
        self._mail: MailQueue = self._dispatcher.locals[MailQueue]
        _, self._token = threads.start(f"kerosene-{self.name}", self._run, self._crash, parks=False)

    def _serve(self) -> None:
        if self._calls:
            with self._mail.holding_unloads():
                super()._serve()

    def _run(self, token: StopToken) -> None:
        self._server = threading.get_ident()
        clock, period = self._game_time, 1 / self._hz
        due = _time.now() + period
        last, single_steps = clock.flowing_time(), clock.single_steps
        try:
            while not self._stopped:
                if (remaining := due - _time.now()) > 0:
                    wait_on_time(self._wake, remaining)
                    self._wake.clear()
                self._serve()
                if (now := _time.now()) < due or self._stopped:
                    continue
                due = next_due(due, now, period)
                clock = self._game_time
                if not self._dispatcher.stopping and (
                    not clock.is_held or single_steps != clock.single_steps
                ):
                    single_steps = clock.single_steps
                    previous, last = last, max(last, clock.flowing_time())
                    with self._mail.holding_unloads():
                        self._tick(min(last - previous, max(MAX_DT, 2 * period * clock.rate)))
            self._serve()
        finally:
            self._refuse_calls()  # a tick may raise ClosedError during a stop, which is no crash


class FrameTicker(Ticker):
    """Without threads, and on virtual time, each frame gives the ticker a turn."""

    def _start(self, beat: Beat) -> None:
        self._server = self._dispatcher.thread
        self._turn_owner = self._owner.with_role(Role.FRAME)
        self._context = self._owner.new_context()
        self._wake_server = LoopWaker(self._dispatcher.loop, self._serve_now).wake
        self._busy = False  # a tick or a call is on the stack
        self._unticked = 0.0  # the game time since the last tick
        # Allow two frames' ticks in one: enough to keep the rate, too few for a burst after a stall.
        span = MAX_DT if beat.is_exact else min(2 * max(beat.period, USUAL_PERIOD), MAX_DT)
        self._steps = StepCounter(self._hz, max(_MOST_TICKS, math.ceil(self._hz * span)))

    def stop(self) -> None:
        super().stop()
        # A stop has no thread to wait for, so the last calls are made now, before `shutdown` saves the world.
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

    def _start_turn(self, jobs: JobSet, real_dt: float, may_tick: Callable[[GameTime], bool]) -> bool:
        """Add to `jobs` one that makes the ticks which are due. False if the ticker's time stands still."""
        if not self._game_time.is_moving or self._turn_owner.closed:
            return False
        turn = self._advance(real_dt, self._game_time.dt, may_tick)
        start_in_frame(jobs, self._turn_owner, turn, self.name, self._context)
        return True

    async def _advance(self, real_dt: float, dt: float, may_tick: Callable[[GameTime], bool]) -> None:
        self._unticked += dt
        if ticks := self._steps.advance(real_dt):
            share, self._unticked = self._unticked / ticks, 0.0
            self._busy = True
            try:
                for _ in range(ticks):
                    self._serve()
                    if may_tick(self._game_time) and not (self._stopped or self._owner.closed):
                        self._tick(share)
                    else:
                        self._unticked += share  # for the first tick after a pause
            except BaseException as error:
                was_told = isinstance(error, ClosedError) and self._stopped
                if not (was_told or self._owner.excuses(error, self._context)):
                    self._crash(error)
            finally:
                self._busy = False
