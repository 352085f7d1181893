"""An idle engine does not nap while its host has work. A fake timer keeps the next frame close."""

import asyncio
import gc
import os
import select
import selectors
import socket
import sys
import threading
import time
import weakref

import pytest

import kerosene_async as ka
from kerosene_async._asyncio import _loops
from kerosene_async._frames import _background
from kerosene_async._frames._background import HostLoop, host_loop
from tests.frames.support import PERIOD, frames_done, hooks, recorder, timed
from tests.support import turns, until

FOR_EVER = 3600.0  # the hang guard ends such a nap, if nothing else does

needs_poller = pytest.mark.skipif(sys.platform == "win32", reason="needs epoll or kqueue")


@pytest.fixture(autouse=True)
def no_callback_fails(caplog):
    """If the hang guard ends a nap or a spin, the loop only logs that, and the test would pass."""
    yield
    assert [each.getMessage() for each in caplog.get_records("call") if each.levelname == "ERROR"] == []


@pytest.fixture
def naps(monkeypatch):
    """The length of each nap that was asked for. None is taken."""
    lengths = []
    monkeypatch.setattr(HostLoop, "wait_for_io", lambda self, seconds: lengths.append(seconds))
    return lengths


@pytest.fixture
def sockets():
    near, far = socket.socketpair()
    with near, far:
        yield near, far


def idle_engine():
    return timed(hooks(update=recorder([])))


async def approach_frame(engine, timer, remaining=0.001):
    await frames_done(engine, 1)
    timer.advance(PERIOD - remaining)


@pytest.mark.every_loop
async def test_it_takes_no_nap_while_the_host_has_callbacks_ready_and_naps_again_afterwards(naps):
    engine, timer = idle_engine()
    async with engine:
        await approach_frame(engine, timer)
        await until(lambda: naps)
        naps.clear()
        await turns(100)
        assert naps == []
        await until(lambda: naps)


async def test_a_frame_starts_on_time_beside_a_host_that_is_never_idle(naps):
    engine, timer = idle_engine()
    async with engine:
        await approach_frame(engine, timer)
        await until(lambda: naps)
        await turns()
        timer.advance(0.0011)
        await turns(3)
        assert engine.stats().frames.count == 2


@needs_poller
async def test_a_reader_that_the_host_has_just_added_is_not_slept_through(monkeypatch, sockets):
    near, far = sockets
    loop, real_wait = asyncio.get_running_loop(), HostLoop.wait_for_io
    steps, read = [], asyncio.Event()

    def wait(self, seconds):
        if not steps:
            steps.append("napped")
            loop.call_soon(add_reader)  # it runs just ahead of the engine's next check, in the same turn
        return real_wait(self, FOR_EVER if steps[-1] == "added" else 0)

    def add_reader():
        steps.append("added")
        loop.add_reader(near, on_readable)

    def on_readable():
        steps.append("read")
        loop.remove_reader(near)
        read.set()

    far.send(b"x")
    monkeypatch.setattr(HostLoop, "wait_for_io", wait)
    engine, timer = idle_engine()
    async with engine:
        await approach_frame(engine, timer)
        await read.wait()


@needs_poller
@pytest.mark.parametrize("source", ["socket", "thread"])
async def test_what_arrives_during_a_nap_ends_it(monkeypatch, sockets, source):
    near, far = sockets
    loop, real_select = asyncio.get_running_loop(), select.select
    arrived, senders = asyncio.Event(), []

    def send():
        far.send(b"x") if source == "socket" else loop.call_soon_threadsafe(arrived.set)

    def first_nap_lasts_for_ever(readers, writers, others, seconds):
        if senders or real_select(readers, writers, others, 0)[0]:
            return real_select(readers, writers, others, seconds)
        senders.append(threading.Thread(target=send))
        senders[0].start()
        return real_select(readers, writers, others, FOR_EVER)

    monkeypatch.setattr(select, "select", first_nap_lasts_for_ever)
    loop.add_reader(near, arrived.set)
    engine, timer = idle_engine()
    async with engine:
        await approach_frame(engine, timer)
        await arrived.wait()
        loop.remove_reader(near)
    senders[0].join()


@pytest.mark.parametrize("work", ["callback", "I/O"])
async def test_it_does_not_spin_while_the_host_has_work(monkeypatch, work):
    monkeypatch.setattr(_background, "_LAST_STRETCH", 2 * FOR_EVER)
    monkeypatch.setattr(_background, "_SPIN", 2 * FOR_EVER)
    monkeypatch.setattr(HostLoop, "has_callbacks", lambda self: work == "callback")
    monkeypatch.setattr(HostLoop, "wait_for_io", lambda self, seconds: work == "I/O")
    async with ka.Engine([hooks(update=recorder([]))], fps=1 / FOR_EVER) as engine:
        await frames_done(engine, 1)
        await turns()


async def test_two_engines_on_one_loop_both_nap_and_neither_past_the_others_frame(naps):
    (first, first_timer), (second, second_timer) = idle_engine(), idle_engine()
    host = host_loop(asyncio.get_running_loop())
    async with first, second:
        await approach_frame(first, first_timer, 0.002)
        await approach_frame(second, second_timer, 0.0003)
        await until(lambda: len(host.waiting) == 2)
        naps.clear()
        await until(lambda: len(naps) > 10)
        assert max(naps) < 0.0003
    assert not host.waiting


def test_an_engine_does_not_keep_its_loop_alive():
    async def main():
        async with ka.Engine([hooks(update=recorder([]))], fps=500) as engine:
            await frames_done(engine, 2)
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(main())
    gc.collect()
    assert loop() is None


async def test_the_loops_ready_queue_is_found():
    loop = asyncio.get_running_loop()
    ready = _loops.ready_callbacks(loop)
    handle = loop.call_soon(int)
    assert handle in ready
    await turns()
    assert handle not in ready


@needs_poller
async def test_the_loops_poller_is_found(sockets):
    near, far = sockets
    loop = asyncio.get_running_loop()
    poller = _loops.poller_descriptor(loop)
    loop.add_reader(near, int)
    await turns()
    assert select.select([poller], [], [], 0)[0] == []
    far.send(b"x")
    assert select.select([poller], [], [], FOR_EVER)[0] == [poller]
    loop.remove_reader(near)


@needs_poller
@pytest.mark.one_loop
async def test_a_poller_too_high_for_select_is_asked_before_a_plain_nap(monkeypatch):
    import fcntl

    loop, slept = asyncio.get_running_loop(), []
    try:
        high = fcntl.fcntl(_loops.poller_descriptor(loop), fcntl.F_DUPFD, 1024)
    except OSError:
        pytest.skip("the limit on open files is too low")
    try:
        monkeypatch.setattr(_background, "poller_descriptor", lambda loop: high)
        monkeypatch.setattr(time, "sleep", slept.append)
        host = HostLoop(loop)
        assert not host.wait_for_io(0.5)
        loop.call_soon_threadsafe(int)
        assert host.wait_for_io(0.25)
        assert slept == [0.5]
    finally:
        os.close(high)


def test_a_loop_that_shows_nothing_gets_plain_naps(monkeypatch):
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    host = HostLoop(asyncio.AbstractEventLoop())
    assert not host.has_callbacks()
    assert not host.wait_for_io(0.5)
    assert slept == [0.5]


def test_frames_run_on_a_loop_with_no_poller():
    async def main():
        async with ka.Engine([hooks(update=recorder([]))], fps=500) as engine:
            await frames_done(engine, 3)

    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        assert _loops.poller_descriptor(runner.get_loop()) is None
        runner.run(main())
