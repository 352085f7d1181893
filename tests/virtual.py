"""Event loops on a fake clock, and signals that a test raises in its own process."""

import asyncio
import concurrent.futures
import contextlib
import functools
import gc
import math
import selectors
import signal

SIGNALS = [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hasattr(signal, "SIGHUP") else [])]

_SHORTEST_TURN, _LONGEST_TURN = 5e-5, 0.05


class Hang(BaseException):
    """A VirtualLoop has nothing left to wait for, or has passed its `limit`."""


class VirtualLoop(asyncio.BaseEventLoop):
    """It has no I/O, and its time jumps when it is idle. Turns and readings take time, so a spin ends too."""

    def __init__(self):
        super().__init__()
        self.now, self.limit = 0.0, math.inf
        self.longest_turn = self._turn = _SHORTEST_TURN
        self._busy_turns = 0
        self._selector = self

    def time(self):
        self.now += self._turn / 50
        return self.now

    def advance(self, seconds):
        self.now += seconds

    def select(self, timeout):
        if timeout is None or self.now > self.limit:
            raise Hang(f"at {self.now:g} s")
        # The longer it is kept busy, the longer a turn takes. So a spin of a minute needs few turns.
        self._busy_turns = 0 if timeout else self._busy_turns + 1
        self._turn = min(_SHORTEST_TURN * max(1, self._busy_turns / 50) ** 4, _LONGEST_TURN)
        self.longest_turn = max(self.longest_turn, self._turn)
        self.now += max(timeout, self._turn)

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


class JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        events = super().select(0 if timeout else timeout)
        self.now += 0 if events else timeout or 0
        return events


def on_jumping_clock(test):
    def new_loop():
        selector = JumpingSelector()
        loop = asyncio.SelectorEventLoop(selector)
        loop.time = lambda: selector.now
        loop._clock_resolution = 1e-9  # with that of Windows, a timer would run at a jump to an earlier one
        return loop

    @functools.wraps(test)
    def run(*args, **options):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            try:
                runner.run(test(*args, **options))
            finally:
                runner.get_loop()._default_executor = None  # the clock would jump past the wait for its end

    return run


def now():
    return round(asyncio.get_running_loop().time(), 6)


class VirtualExecutor(concurrent.futures.Executor):
    """Its calls do not hold the loop. Each returns the seconds that it takes, and what to call at its end."""

    def submit(self, fn, /):
        future = concurrent.futures.Future()
        future.set_running_or_notify_cancel()
        seconds, finish = fn()
        asyncio.get_running_loop().call_later(seconds, lambda: future.set_result(finish()))
        return future


@contextlib.contextmanager
def seldom_collecting():
    """Most programs then end before the collector looks at them, which makes a long run quicker."""
    usual = gc.get_threshold()
    gc.set_threshold(30_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextlib.contextmanager
def default_signals():
    """The product handles only signals that have their default action, and a shell may have changed that."""
    usual = {number: signal.signal(number, _default_for(number)) for number in SIGNALS}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def raise_handled(number):
    """Raise a signal, but never one that would end the tests."""
    assert signal.getsignal(number) is not _default_for(number), f"nothing handles {number!r}"
    signal.raise_signal(number)


def _default_for(number):
    return signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
