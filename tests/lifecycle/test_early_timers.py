"""The engine's own timers, on a loop with a coarse clock. While that is busy, it runs timers early."""

import asyncio
import itertools

import pytest

import kerosene_async as ka
from kerosene_async._frames._frames import LateWatch
from tests.coarse import TICK, System
from tests.frames.support import hooks
from tests.lifecycle.support import Boom, context, forever, stubborn
from tests.support import turns

SOON = 0.001


@pytest.fixture(params=[0.0005, 0.008, 0.015])
def system(monkeypatch, request):
    """At each of several points between two steps of the clock."""
    system = System(monkeypatch)
    system.now = 1000 + request.param
    return system


def beside_busy_task(system, coro):
    async def main():
        task = asyncio.create_task(turns(10**9))
        try:
            return await coro
        finally:
            task.cancel()

    return system.run(main(), coarse_clock=True)


def test_the_model_ends_a_plain_sleep_early(system):
    began = system.now
    beside_busy_task(system, asyncio.sleep(0.01))
    assert system.now - began < SOON


@pytest.mark.parametrize("seconds", [0.01, 0.3])
def test_a_grace_lasts_for_its_whole_time(system, seconds):
    async def work():
        try:
            await forever()
        finally:
            times.append(system.now)

    async def main():
        async with context(workers=0, grace=seconds) as ctx:
            ctx.spawn(work())
            await turns()
            times.append(system.now)

    times = []
    beside_busy_task(system, main())
    assert seconds <= times[1] - times[0] < seconds + SOON


@pytest.mark.parametrize("seconds", [0.01, 0.3])
def test_a_stop_leaves_nothing_behind_before_its_timeout(system, seconds):
    async def main():
        async with context(workers=0, grace=0, stop_timeout=seconds) as ctx:
            ctx.spawn(stubborn())
            await turns()
            began = system.now
        return system.now - began

    assert seconds <= beside_busy_task(system, main()) < seconds + TICK


@pytest.mark.parametrize("seconds", [0.004, 0.01, 0.1])
def test_a_periodic_run_is_on_its_beat(system, seconds):
    async def work():
        times.append(system.now)

    async def main():
        async with context(workers=0) as ctx:
            times.append(system.now)
            ctx.periodic("sweep", work, seconds)
            while len(times) < 6:
                await turns(1)

    times = []
    beside_busy_task(system, main())
    assert all(0 <= at - times[0] - beat * seconds < SOON for beat, at in enumerate(times))


def test_a_service_waits_out_each_delay(system):
    async def consume():
        times.append(system.now)
        if len(times) < 5:
            raise Boom

    async def main():
        async with context(workers=0) as ctx:
            await ctx.service("consumer", consume, restart=ka.Restart(delay=0.005))

    times = []
    beside_busy_task(system, main())
    waits = [b - a for a, b in itertools.pairwise(times)]
    assert all(0 <= wait - 0.005 * 2**n < SOON for n, wait in enumerate(waits))


def test_a_frame_is_not_taken_for_late_within_its_period(system, monkeypatch):
    async def update(frame):
        began = system.now
        while len(searches) < 3:
            await asyncio.wait([asyncio.create_task(turns(1))])
        engine.stop()
        assert all(0 <= at - began - n / 144 + 0.0002 < SOON for n, at in enumerate(searches, 1))

    async def main():
        async with engine:
            await engine.wait_stopped()

    searches, engine = [], ka.Engine([hooks(update=update)], fps=144, timer=system, workers=0)
    monkeypatch.setattr(LateWatch, "_search", lambda self, has_stalled: searches.append(system.now))
    beside_busy_task(system, main())
