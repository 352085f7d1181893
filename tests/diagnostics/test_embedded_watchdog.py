"""`ka.watchdog()`. Real time and a real thread are the subject here. A hitch lasts until it is reported."""

import asyncio
import contextlib
import logging
import sys
import threading
import time

import pytest

import kerosene_async as ka
from kerosene_async._tools._watchdog import Watchdog, _stack
from tests.diagnostics.support import BLOCKING_LINE, Reports, play
from tests.support import turns, until

LIMIT = 0.02


def watchdog_threads():
    return [each for each in threading.enumerate() if each.name == "kerosene-watchdog"]


async def test_with_only_a_scheduler_it_names_the_job_and_the_line(reports):
    async def parse():
        reports.block_until("job 'parse'")

    async with ka.Scheduler() as jobs, ka.watchdog(limit=LIMIT):
        await jobs.spawn(parse(), name="parse")
    (text,) = reports.about("job 'parse'")
    assert text.startswith("job 'parse' has held") and BLOCKING_LINE in text


@pytest.mark.parametrize("holder", ["task", "callback"])
async def test_it_finds_the_line_in_a_task_or_callback(reports, monkeypatch, holder):
    monkeypatch.setattr("kerosene_async._tools._watchdog._QUIET", 0.0)  # all tasks count as one
    async with ka.Scheduler(), ka.watchdog(LIMIT):
        if holder == "task":
            reports.block_until(BLOCKING_LINE)
        else:
            asyncio.get_running_loop().call_soon(reports.block_until, BLOCKING_LINE)
            await turns()
    assert reports.about(BLOCKING_LINE)[0].startswith("a task or callback has held")


async def test_with_only_a_scheduler_it_reports_a_starved_priority(reports):
    async def hog():
        while not reports.about("LOW is starved"):
            await ka.maybe_yield()

    async with ka.Scheduler(minimum_share=0) as jobs, ka.watchdog(LIMIT):
        jobs.spawn(asyncio.sleep(0), priority=ka.Priority.LOW)
        await jobs.spawn(hog(), name="hog")
    assert "Ahead of them: job 'hog'" in reports.about("is starved")[0]


@pytest.mark.parametrize("listed", [True, False])
async def test_with_an_engine_it_reports_a_frame_that_does_not_end(reports, listed):
    class Ai(ka.Module):
        async def update(self, frame):
            await until(lambda: reports.about("frame 0 has waited"))

    modules = [ka.watchdog(LIMIT), Ai()] if listed else [Ai()]
    async with ka.Engine(modules) as engine, contextlib.nullcontext() if listed else ka.watchdog(LIMIT):
        await until(lambda: engine.stats().frames.count)
    (text,) = reports.about("frame 0 has waited")
    assert "job 'Ai.update' of module 'Ai'" in text


@pytest.mark.parametrize("make", [lambda: ka.Engine(workers=0), ka.Engine, ka.Scheduler])
async def test_without_workers_it_starts_no_thread_and_reports_afterwards(reports, monkeypatch, make):
    async def slow():
        time.sleep(3 * LIMIT)

    if isinstance(make, type):
        monkeypatch.setenv("KEROSENE_THREADS", "0")
    async with make(), ka.watchdog(LIMIT):
        assert not watchdog_threads()
        await ka.spawn(slow(), name="slow")
    assert len(reports.about("job 'slow' held")) == 1


async def test_without_a_thread_it_reports_a_hold_that_ends_the_block(reports):
    async with ka.Engine(workers=0), ka.watchdog(LIMIT):
        time.sleep(3 * LIMIT)
    assert len(reports.about("by a task or callback")) == 1


@pytest.mark.parametrize(("of_run", "listed"), [(LIMIT, LIMIT), (3600, LIMIT), (LIMIT, 3600), (None, LIMIT)])
def test_under_run_the_two_watchdogs_act_as_one_with_the_shorter_limit(reports, of_run, listed):
    async def parse():
        reports.block_until("job 'parse'")
        time.sleep(3 * LIMIT)

    play(lambda ctx: ctx.spawn(parse(), name="parse"), ka.watchdog(listed), watchdog=of_run)
    assert len(reports.about("job 'parse'")) == 1


async def test_blocks_may_end_in_any_order_and_the_limit_follows(reports):
    async with ka.Scheduler():
        strict, lax = ka.watchdog(LIMIT), ka.watchdog(3600)
        await strict.__aenter__()
        async with lax:
            await strict.__aexit__(None, None, None)
            time.sleep(5 * LIMIT)
            assert len(watchdog_threads()) == 1
        assert not watchdog_threads()
    assert not reports.about("time.sleep")


async def test_two_schedulers_on_one_loop_report_a_hold_once(reports):
    async def parse():
        reports.block_until("job 'parse'")
        time.sleep(5 * LIMIT)

    async with ka.Scheduler(), ka.watchdog(LIMIT), ka.Scheduler() as inner, ka.watchdog(LIMIT):
        await inner.spawn(parse(), name="parse")
    assert len(reports.about(", in parse")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("fps", [60, None])
@pytest.mark.parametrize("workers", [0, 1])
def test_the_time_between_ticks_is_no_hold(reports, workers, fps):
    async def endless():
        while True:
            await ka.maybe_yield()

    with ka.Engine([ka.watchdog(0.2)], workers=workers, fps=fps, grace=0).hosted() as host:
        ka.spawn(endless(), priority=ka.Priority.LOW)
        for _ in range(3):
            host.tick()
            rest_ends = time.perf_counter() + 0.5
            while time.perf_counter() < rest_ends:
                pass
    assert reports.texts == []


@pytest.mark.slow
def test_a_loop_that_its_owner_has_stopped_is_not_held(reports):
    blocks = contextlib.AsyncExitStack()
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(blocks.enter_async_context(ka.Scheduler()))
        loop.run_until_complete(blocks.enter_async_context(ka.watchdog(0.2)))
        time.sleep(0.5)
        loop.run_until_complete(blocks.aclose())
    assert reports.texts == []


def test_a_hold_inside_a_tick_is_reported_without_the_hosts_own_lines(reports):
    class Ai(ka.Module):
        async def update(self, frame):
            reports.block_until("Ai.update")

    with ka.Engine([ka.watchdog(LIMIT), Ai()], workers=1).hosted() as host:
        host.tick()
    text = reports.about("Ai.update")[0]
    assert BLOCKING_LINE in text and "host.tick()" not in text


def test_a_stack_leaves_out_the_code_that_runs_the_stock_loop():
    async def task():
        return [frame.f_code.co_name for frame, _ in _stack(sys._getframe())]

    loop = asyncio.new_event_loop()
    try:
        assert loop.run_until_complete(task()) == ["_run_once", "_run", "task"]
    finally:
        loop.close()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError])
async def test_leaving_leaves_no_thread_timer_or_listener(workers, error):
    async with ka.Engine(workers=workers) as engine:
        dispatcher = engine._assembly.dispatcher
        with pytest.raises(error):
            async with ka.watchdog(3600):
                timer = dispatcher.locals[Watchdog][0]._timer
                raise error
        assert timer.cancelled() and not watchdog_threads()
        assert not dispatcher.locals[Watchdog] and not dispatcher.instruments.want_steps


async def test_the_loop_turns_while_leaving_waits_for_a_stuck_log_handler():
    released = threading.Event()

    class Stuck(Reports):
        def emit(self, record):
            super().emit(record)
            released.wait()

    logging.getLogger("kerosene_async").addHandler(stuck := Stuck())
    try:
        async with ka.Scheduler():
            async with ka.watchdog(LIMIT):
                stuck.block_until("has held")
                asyncio.get_running_loop().call_soon(released.set)
            assert released.is_set()
    finally:
        released.set()
        logging.getLogger("kerosene_async").removeHandler(stuck)


async def test_it_needs_a_scheduler():
    with pytest.raises(ka.ClosedError, match=r"watchdog\(\) needs an open scheduler"):
        async with ka.watchdog():
            pass


@pytest.mark.parametrize("limit", [0, -1, float("nan"), float("inf"), None, True, "1"])
def test_a_bad_limit_is_named(limit):
    with pytest.raises((TypeError, ValueError), match=f"limit must be .*not {limit!r}"):
        ka.watchdog(limit=limit)


async def test_it_can_be_entered_again_but_not_twice_at_once():
    dog = ka.watchdog()
    async with ka.Scheduler():
        for _ in range(2):
            async with dog:
                with pytest.raises(RuntimeError, match="already watching"):
                    await dog.__aenter__()
