"""What only Windows has: a console that closes, a log-off, and a timer that must be asked for."""

import ctypes
import functools
import os
import signal
import sys
from types import SimpleNamespace

import pytest

import kerosene_async as ka
from kerosene_async._platform import _windows
from tests import windows
from tests.test_run import ORDERLY, child

GAME = """
    import atexit

    class Game(Base):
        async def setup(self, ctx):
            ctx.spawn(forever())
            say("ready")

        async def shutdown(self, ctx):
            time.sleep(1.5)  # a process that Windows was free to end would not get past this
            await super().shutdown(ctx)

    atexit.register(say, "exited")
    engine = ka.Engine(game=Game(), workers=1, grace={grace})
    {runner}
"""
HOSTED = "with engine.hosted() as host:\n        while host.tick(): time.sleep(0.01)"
RUNNERS = pytest.mark.parametrize("runner", ["ka.run(engine)", HOSTED], ids=["run", "hosted"])


def event(number):
    return functools.partial(windows.send_event, event=number)


ENDINGS = {
    "closed console": event(windows.CLOSE),
    "log-off": windows.log_off,
    "log-off of a service": event(windows.LOG_OFF),
    "shutdown of a service": event(windows.SHUTDOWN),
    "taskkill": functools.partial(windows.send_message, message=windows.WM_CLOSE),
}


def outcome(runner, act, grace=0):
    with child(GAME.format(runner=runner, grace=grace)) as game:
        assert game.process.stdout.readline().strip() == b"ready"
        act(game.process.pid)
        return game.end()


@RUNNERS
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_game_saves_and_exits_before_windows_ends_it_and_waits_for_no_grace(ending, runner):
    assert outcome(runner, ENDINGS[ending], grace=3600) == (0, [*ORDERLY, "exited"], "")


@RUNNERS
def test_ctrl_break_stops_in_order(runner):
    assert outcome(runner, event(windows.BREAK)) == (0, [*ORDERLY, "exited"], "")


def test_a_log_off_that_is_called_off_stops_nothing():
    async def update(self, frame):
        windows.send_message(os.getpid(), windows.WM_ENDSESSION, False)
        running.append(engine.running)
        engine.stop()

    running = []
    engine = ka.Engine(game=type("Game", (ka.Game,), {"update": update})(), workers=1)
    ka.run(engine, watchdog=None)
    assert running == [True]


def test_after_run_a_closed_console_ends_the_process_at_once():
    runner = "engine.stop(); ka.run(engine); say('ready'); time.sleep(3600)"
    assert outcome(runner, event(windows.CLOSE))[1:] == ([], "")


@pytest.fixture
def timer(monkeypatch):
    """Windows 11's side of it, which Wine does not have."""

    def get(process, kind, state, size):
        state[1:] = system.throttling

    def put(process, kind, state, size):
        assert (kind, state[0], size) == (4, 1, 3 * ctypes.sizeof(ctypes.c_uint32))
        system.throttling = state[1:]
        return 1

    def begin(period):
        system.periods.append(period)
        return 0

    system = SimpleNamespace(periods=[], throttling=[1, 1])  # the program has asked to run slowly
    winmm = SimpleNamespace(timeBeginPeriod=begin, timeEndPeriod=system.periods.remove)
    monkeypatch.setattr(_windows, "winmm", winmm)
    monkeypatch.setattr(_windows.kernel32, "GetProcessInformation", get, raising=False)
    monkeypatch.setattr(_windows.kernel32, "SetProcessInformation", put, raising=False)
    return system


def hosted(engine):
    with engine.hosted() as host:
        while host.tick():
            pass


@pytest.mark.parametrize("runner", [ka.run, hosted])
@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt])
def test_the_timer_is_fine_even_while_hidden_and_is_given_back(error, runner, timer):
    class Game(ka.Game):
        async def update(self, frame):
            seen.append(([*timer.periods], timer.throttling, round(sys.getswitchinterval(), 6)))
            raise error

    seen, on_break = [], signal.getsignal(signal.SIGBREAK)
    with pytest.raises((ka.ModuleError, error)):
        runner(ka.Engine(game=Game()))
    assert seen == [([1], [5, 1], 0.001)]
    assert (timer.periods, timer.throttling, signal.getsignal(signal.SIGBREAK)) == ([], [1, 1], on_break)


def test_the_timer_stays_fine_until_the_last_engine_has_ended(timer):
    first, second = _windows.fine_timer(), _windows.fine_timer()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert (timer.periods, timer.throttling) == ([1], [5, 1])
    assert (timer.periods, timer.throttling) == ([], [1, 1])
