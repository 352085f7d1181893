"""The waits of tickers and managed threads, on a model of a system's timers."""

import itertools
import math
import threading

import pytest

import kerosene_async as ka
from kerosene_async._frames import _ticker
from kerosene_async._threads import _timing
from tests.coarse import TICK, System
from tests.support import until
from tests.threads.support import hosted


@pytest.fixture
def system(monkeypatch):
    monkeypatch.setattr(_timing, "_lateness", _timing._ThreadLateness())
    return System(monkeypatch)


@pytest.fixture
def token(system):
    token = ka.StopToken()
    token._event = system.event()
    return token


def overshoots(system, token, seconds, count):
    def overshoot():
        due = system.now + seconds
        assert not token.sleep(seconds)
        return system.now - due

    return [overshoot() for _ in range(count)]


@pytest.mark.one_loop
@pytest.mark.parametrize("hz", [30, 60, 144, 1000])
async def test_a_threaded_ticker_holds_its_rate(system, monkeypatch, hz):
    def tick(dt):
        ticks.append(system.now)
        if len(ticks) == 5 * hz:
            done.set()
            ticker.stop()

    ticks, done, started = [], threading.Event(), threading.Event()
    event = system.event()
    monkeypatch.setattr(
        _ticker, "wait_on_time", lambda _, left: started.wait() and _timing.wait_on_time(event, left)
    )
    async with hosted() as ctx:
        ticker = ctx.ticker("physics", tick, hz=hz)
        started.set()
        await until(done.is_set)
    gaps = [b - a for a, b in itertools.pairwise(ticks[4 * hz :])]
    assert gaps == pytest.approx([1 / hz] * len(gaps), abs=0.0001)
    assert ticks[-1] - ticks[0] < 5.1


@pytest.mark.parametrize("seconds", [0.001, 1 / 144, 1 / 60, 0.1])
def test_a_tokens_sleep_is_on_time_after_a_few_late_ones(system, token, seconds):
    overshoots(system, token, seconds, 7)
    assert overshoots(system, token, seconds, 5) == pytest.approx([0] * 5, abs=0.0001)


def test_a_long_sleep_naps_only_at_its_end(system, token):
    overshoots(system, token, 0.001, 3)
    overshoots(system, token, 0.9, 1)
    assert 0 < system.napped < 2 * TICK


@pytest.mark.parametrize("seconds", [0.01, 0.5, math.inf])
def test_a_stop_waits_for_one_nap_at_most(system, token, seconds):
    overshoots(system, token, 0.001, 3)
    system.arrivals.append((stopped_at := system.now + 0.0042, token._event.set))
    assert token.sleep(seconds)
    assert system.now - stopped_at <= 0.001


@pytest.mark.parametrize(
    "stalls",
    [[], [0.01], [0.01, 0.01], [0.01, *[0] * 4] * 9, [0.3] * 9, [0.004, 0.004, 0] * 30],
)
def test_a_fine_timer_gets_no_naps_for_a_few_stalls(system, token, stalls):
    system.tick, system.stalls = 0, list(stalls)
    overshoots(system, token, 0.01, 100)
    assert system.napped == 0


def test_a_timer_that_is_always_a_little_late_is_learnt_too(system, token):
    system.tick, system.stalls = 0, [0.003] * 100
    assert overshoots(system, token, 0.01, 20)[10:] == pytest.approx([0] * 10, abs=0.0001)


def test_the_naps_end_a_second_after_a_busy_spell(system, token):
    system.tick, system.stalls = 0, [0.01] * 3
    overshoots(system, token, 0.01, 110)
    napped = system.napped
    overshoots(system, token, 0.01, 100)
    assert system.napped == napped > 0


def test_trials_grow_rare_but_never_end(system, token):
    overshoots(system, token, 0.001, 3)
    began, late_at = system.now, []
    while system.now < began + 200:
        if overshoots(system, token, 1 / 144, 1)[0] > 0.0001:
            late_at.append(round(system.now - began))
    assert set(late_at) <= {1, 3, 7, 15, 31, 63, 127, 191}
    assert len(late_at) == len(set(late_at))
    system.tick = 0
    overshoots(system, token, 0.1, 650)
    napped = system.napped
    overshoots(system, token, 1 / 144, 100)
    assert system.napped == napped


def test_a_sleep_through_a_trial_wakes_only_a_few_times(system, token, monkeypatch):
    overshoots(system, token, 0.001, 3)
    system.now += 2
    waits, wait = [], system.wait
    monkeypatch.setattr(system, "wait", lambda seconds: wait(seconds) or waits.append(seconds))
    overshoots(system, token, 3600, 1)
    assert len(waits) < 5
