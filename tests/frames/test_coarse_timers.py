"""Frames on a model of a system whose timers are coarse, or are late for a while."""

import asyncio
import contextlib
import itertools
import select
import socket

import pytest

import kerosene_async as ka
from kerosene_async import _time
from kerosene_async._asyncio import _loops, coarse_step
from kerosene_async._frames._background import NAP
from tests.coarse import TICK, System
from tests.frames.display import Display
from tests.frames.support import busy, hooks

BOTH_CLOCKS = pytest.mark.parametrize("coarse_clock", [False, True])
FINE = 0.001  # as with timeBeginPeriod(1)


@pytest.fixture
def system(monkeypatch):
    return System(monkeypatch)


class Paced(ka.Module):
    """Notes when each frame starts."""

    def __init__(self, system, fps, each_frame=bool):
        self.system, self.fps, self.each_frame = system, fps, each_frame
        self.starts = []

    async def update(self, frame):
        self.starts.append(self.system.now)
        self.each_frame()

    def engine(self):
        return ka.Engine([self], fps=self.fps, timer=self.system, workers=0)

    async def late_frames_in(self, seconds):
        """Return how many intervals were a millisecond off, and the part of the time spent in naps."""
        self.starts.clear()
        began, napped = self.system.now, self.system.napped
        await ka.wait_frames(round(seconds * self.fps))
        errors = [abs(b - a - 1 / self.fps) for a, b in itertools.pairwise(self.starts)]
        return sum(each > 0.001 for each in errors), (self.system.napped - napped) / (self.system.now - began)


@BOTH_CLOCKS
@pytest.mark.parametrize("nap_step", [0, 0.0005])
@pytest.mark.parametrize("fps", [30, 60, 144])
def test_frames_hold_their_rate_once_the_timer_is_known(system, fps, nap_step, coarse_clock):
    async def main():
        async with (game := Paced(system, fps)).engine():
            await game.late_frames_in(3.5)
            return await game.late_frames_in(3)

    system.nap_step = nap_step
    assert system.run(main(), coarse_clock)[0] == 0


@BOTH_CLOCKS
@pytest.mark.parametrize("fps", [60, 144])
def test_learning_takes_a_few_frames(system, fps, coarse_clock):
    async def main():
        async with (game := Paced(system, fps)).engine():
            await ka.wait_frames(8)
            return await game.late_frames_in(0.75)

    assert system.run(main(), coarse_clock)[0] == 0


@BOTH_CLOCKS
@pytest.mark.parametrize("share", [0.25, 0.75])
@pytest.mark.parametrize("fps", [60, 144])
def test_jobs_that_fill_part_of_each_frame_do_not_hide_the_timer(system, fps, share, coarse_clock):
    async def work():
        for _ in range(20):
            system.advance(share / fps / 20)
            await ka.maybe_yield()

    async def main():
        async with (game := Paced(system, fps, lambda: ka.spawn(work()))).engine():
            await game.late_frames_in(1.5)
            return await game.late_frames_in(1)

    assert system.run(main(), coarse_clock)[0] == 0


@BOTH_CLOCKS
def test_what_was_learnt_outlasts_a_spell_of_busy_jobs(system, coarse_clock):
    async def main():
        async with (game := Paced(system, 144)).engine() as engine:
            await game.late_frames_in(0.5)
            load = engine.scheduler.spawn(busy(system, 0.0001))
            assert (await game.late_frames_in(1))[0] == 0
            load.cancel()
            return await game.late_frames_in(0.5)

    assert system.run(main(), coarse_clock)[0] <= 2  # a trial has been waiting for an idle moment


@BOTH_CLOCKS
def test_two_engines_on_one_loop_both_hold_their_rates(system, coarse_clock):
    async def main():
        async with (slow := Paced(system, 60)).engine(), (fast := Paced(system, 144)).engine():
            await asyncio.sleep(1.5)
            slow.starts.clear()
            fast.starts.clear()
            await asyncio.sleep(1)
        return [(len(each.starts) - 1) / (each.starts[-1] - each.starts[0]) for each in (slow, fast)]

    assert system.run(main(), coarse_clock) == pytest.approx([60, 144], rel=0.001)
    assert system.napped > 2


@BOTH_CLOCKS
@pytest.mark.parametrize("phase", [0, 0.005, 0.01])
@pytest.mark.parametrize("hz", [59.94, 75, 144])
def test_an_idle_engine_finds_the_display_and_misses_no_refresh(system, hz, phase, coarse_clock):
    async def present(frame):
        system.now = display.flip(system.now)

    async def main():
        async with ka.Engine([hooks(present=present)], vsync=True, timer=system, workers=0) as engine:
            await asyncio.sleep(4)
            missed = display.missed
            await asyncio.sleep(2)
            assert display.missed == missed
            assert engine.stats().frames.refresh_rate == pytest.approx(hz, rel=0.002)

    display = Display(hz)
    system.now += phase
    system.run(main(), coarse_clock)


@pytest.mark.parametrize("stalls", [[], [0.01], [0.01, 0, 0.01], [0.3] * 5])
def test_stalls_do_not_lengthen_the_naps_on_a_fine_timer(system, stalls):
    async def main():
        async with (game := Paced(system, 60)).engine():
            system.stalls += stalls
            await ka.wait_frames(6)
            return await game.late_frames_in(0.5)

    system.tick = 0
    assert system.run(main())[1] < 0.002 * 60


def test_a_host_that_holds_up_the_timer_does_not_lengthen_the_naps(system):
    async def main():
        def hold_up():
            asyncio.get_running_loop().call_later(0.012, system.advance, 0.008)

        async with (game := Paced(system, 60, hold_up)).engine():
            await ka.wait_frames(20)
            game.each_frame = bool
            return await game.late_frames_in(0.25)

    system.tick = 0
    assert system.run(main())[1] < 0.002 * 60


@BOTH_CLOCKS
@pytest.mark.parametrize("fps", [60, 144])
def test_the_naps_shrink_again_when_the_timer_has_become_fine(system, fps, coarse_clock):
    async def main():
        async with (game := Paced(system, fps)).engine():
            assert (await game.late_frames_in(0.5))[1] > 0.5
            system.tick = FINE
            await game.late_frames_in(1)
            return await game.late_frames_in(1)

    late, napping = system.run(main(), coarse_clock)
    assert (late, napping < 0.0025 * fps) == (0, True)


@BOTH_CLOCKS
@pytest.mark.parametrize("source", ["socket", "thread"])
def test_what_arrives_waits_for_one_nap_at_most(system, source, coarse_clock):
    async def main():
        loop, waits = asyncio.get_running_loop(), []
        near, far = socket.socketpair()

        def send():
            if source == "socket":
                far.send(b"x")
                select.select([near], [], [])
            else:
                loop.call_soon_threadsafe(arrived.set_result, None)

        with near, far:
            loop.add_reader(near, lambda: arrived.set_result(near.recv(1)))
            async with Paced(system, 60).engine():
                await ka.wait_frames(10)
                for _ in range(20):
                    arrived, sent_at = loop.create_future(), system.now + 0.0037
                    system.arrivals.append((sent_at, send))
                    await arrived
                    waits.append(system.now - sent_at)
            loop.remove_reader(near)
        return waits

    assert max(system.run(main(), coarse_clock)) < NAP + 0.0003


@pytest.mark.parametrize("in_job", [False, True])
def test_naps_do_not_make_a_short_sleep_spin_on_a_coarse_clock(system, in_job):
    async def poll():
        while True:
            await asyncio.sleep(0.01)
            polls.append(None)

    async def main():
        async with (game := Paced(system, 60)).engine() as engine:
            await ka.wait_frames(10)
            poller = engine.scheduler.spawn(poll()) if in_job else asyncio.create_task(poll())
            late, napping = await game.late_frames_in(0.75)
            poller.cancel()
        assert (late, napping > 0.85) == (0, True)

    polls = []
    system.run(main(), coarse_clock=True)
    assert 0.7 / TICK < len(polls) < 10 * 45


@pytest.mark.one_loop
async def test_the_io_of_asyncios_own_loop_is_seen_and_not_lost():
    loop = asyncio.get_running_loop()
    has_io = _loops.io_check(loop)
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        reading = asyncio.create_task(loop.sock_recv(near, 1))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert not has_io()
        far.send(b"x")
        while not has_io():
            pass
        assert await reading == b"x"


def test_no_descriptor_is_taken_for_a_poller_where_select_takes_only_sockets(monkeypatch):
    class Loop(asyncio.AbstractEventLoop):
        def _get_backend_id(self):
            return 2**64 - 1  # as winloop does

    monkeypatch.setattr(_loops, "SELECT_TAKES_ONLY_SOCKETS", True)
    assert _loops.poller_descriptor(Loop()) is None


def test_a_loop_with_a_clock_of_its_own_is_believed_on_a_coarse_system(monkeypatch):
    monkeypatch.setattr(_time, "MONOTONIC_STEP", TICK)
    with contextlib.closing(asyncio.SelectorEventLoop()) as loop:
        loop._clock_resolution = TICK
        assert coarse_step(loop) == TICK
        loop.time = lambda: 0.0
        assert coarse_step(loop) == 0
