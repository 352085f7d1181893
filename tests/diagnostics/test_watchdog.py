"""Real time and a real thread are the subject here. A hitch lasts until it is reported."""

import asyncio
import contextlib
import re
import signal
import subprocess
import sys
import threading
import time

import anyio
import pytest

import kerosene_async as ka
from kerosene_async._frames import SlowFrame
from kerosene_async._tools._watchdog import RateLimit, Watchdog
from tests.diagnostics.support import BLOCKING_LINE, play
from tests.support import python_command, until


@pytest.mark.parametrize("fps", [60, None])
def test_it_names_the_job_and_the_line_while_they_still_hold_the_thread(reports, fps):
    async def pathfind():
        reports.block_until("pathfind")
        time.sleep(0.05)

    play(lambda ctx: ctx.spawn(pathfind(), name="pathfind\n\x1b[2J"), fps=fps)
    (text,) = reports.about("pathfind")
    first = text.splitlines()[0]
    assert first.startswith(r"job 'pathfind\n\x1b[2J' of module 'level' has held") and BLOCKING_LINE in first
    assert 'reports.block_until("pathfind")' in text


def test_it_names_a_hook(reports):
    class Ai(ka.Module):
        async def update(self, frame):
            reports.block_until("Ai.update")

    play(lambda ctx: ka.wait_frames(3), Ai())
    assert BLOCKING_LINE in reports.about("job 'Ai.update' of module 'Ai'")[0]


def test_it_finds_the_line_in_a_plain_task_too(reports, monkeypatch):
    monkeypatch.setattr("kerosene_async._tools._watchdog._QUIET", 0.0)  # all tasks count as one

    async def task():
        reports.block_until(BLOCKING_LINE)

    play(lambda ctx: asyncio.create_task(task()), adopt_tasks=False)
    assert reports.about(BLOCKING_LINE)[0].startswith("a task or callback has held")


def test_without_threads_it_reports_after_the_fact(reports):
    seen = []

    async def slow():
        time.sleep(0.05)
        seen.extend([*reports.about("slow"), *(t for t in threading.enumerate() if "kerosene" in t.name)])
        await asyncio.sleep(0)

    play(lambda ctx: ctx.spawn(slow(), name="slow"), workers=0)
    line = slow.__code__.co_firstlineno + 3
    assert re.search(rf"held the main thread for .*test_watchdog.py:{line}", reports.about("job 'slow'")[0])
    assert not seen


def test_without_threads_it_reports_a_plain_task_too(reports):
    async def task():
        while not reports.about("by a task or callback"):
            time.sleep(0.05)
            await asyncio.sleep(0.015)

    play(lambda ctx: asyncio.create_task(task()), workers=0, adopt_tasks=False)
    assert len(reports.about("by a task or callback")) == 1


def test_it_reports_a_starved_priority_and_what_starves_it(reports):
    async def hog():
        while not reports.about("LOW is starved"):
            await ka.maybe_yield()

    async def story(ctx):
        load = ctx.spawn(asyncio.sleep(0), priority=ka.Priority.LOW)
        await ctx.spawn(hog(), name="hog")
        await load

    play(story, minimum_share=0)
    (text,) = reports.about("is starved")
    assert "1 ready job" in text and "Ahead of them: job 'hog' of module 'level'" in text


@pytest.mark.parametrize("workers", [0, 1])
def test_it_reports_a_frame_that_waits_for_ever(reports, workers):
    door = asyncio.Event()

    async def think():
        await door.wait()

    class Ai(ka.Module):
        async def update(self, frame):
            frame.spawn(think(), name="think")

    async def story(ctx):
        await until(lambda: reports.about("'think' of module 'Ai', waiting"))
        door.set()

    play(story, Ai(), workers=workers)
    (text,) = reports.about("frame 0 has waited")
    assert f"test_watchdog.py:{think.__code__.co_firstlineno + 1}" in text


async def through_gather():
    await asyncio.gather(ka.next_frame())


async def through_a_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(ka.next_frame())


async def through_anyio():
    async with anyio.create_task_group() as group:
        group.start_soon(ka.next_frame)


@pytest.mark.parametrize("wait", [through_gather, through_a_task_group, through_anyio])
@pytest.mark.parametrize("hook", ["start", "update"])
async def test_it_names_the_line_where_a_hook_waits_for_a_frame_by_a_foreign_route(reports, hook, wait):
    async def method(self, given):
        await wait()

    async def stop_when_reported():
        await until(lambda: reports.about(f"job 'Ai.{hook}' of module 'Ai', waiting"))
        engine.stop()

    engine = ka.Engine([ka.watchdog(0.04), type("Ai", (ka.Module,), {hook: method})()])
    stopper = asyncio.create_task(stop_when_reported())
    async with engine:
        await stopper
    assert f"test_watchdog.py:{wait.__code__.co_firstlineno + 1}" in reports.about("'Ai', waiting")[0]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_start_and_an_idle_or_busy_engine_are_no_hitch(reports, workers):
    @ka.module
    async def loader(ctx):
        time.sleep(0.6)
        yield

    async def story(ctx):
        await asyncio.sleep(0.6)
        end = time.perf_counter() + 0.6
        while time.perf_counter() < end:
            await ka.maybe_yield()

    play(story, loader, watchdog=0.5, workers=workers)
    assert reports.texts == []


def test_when_it_is_off_there_is_no_thread_and_no_listener():
    seen = []

    async def story(ctx):
        seen.extend(each for each in threading.enumerate() if each.name == "kerosene-watchdog")
        seen.append(ctx.engine._assembly.dispatcher.instruments.want_steps)

    play(story, watchdog=None)
    assert seen == [False]


@pytest.mark.parametrize("limit", [1e300, sys.float_info.max])
def test_a_limit_of_any_length_is_silent(reports, limit):
    play(lambda ctx: asyncio.sleep(0), watchdog=limit)
    assert reports.texts == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="SIGSTOP")
@pytest.mark.parametrize(
    "rest", ["time.sleep(0.02)", "pass"], ids=["watchdog wakes first", "frame ends first"]
)
def test_a_suspended_process_is_no_hitch(rest):
    source = f"""
        import asyncio, os, signal, time, kerosene_async as ka

        class Game(ka.Game):
            async def setup(self, ctx):
                self.engine = ctx.engine

            async def update(self, frame):
                print(flush=True)
                os.kill(os.getpid(), signal.SIGSTOP)
                {rest}
                self.engine.stop() if frame.index else None

        ka.run(ka.Engine(game=Game(), workers=1), watchdog=0.5)
    """
    with subprocess.Popen(python_command(source), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        time.sleep(1.2)
        while child.poll() is None:
            child.send_signal(signal.SIGCONT)
            time.sleep(0.01)
        assert (child.returncode, child.stderr.read()) == (0, b"")


def test_reports_are_limited_for_each_cause_and_in_all(monkeypatch, caplog):
    def warn(cause, now, **options):
        with monkeypatch.context() as patch:
            patch.setattr("kerosene_async._time.now", lambda: now)
            return caplog.messages[-1] if limit.warn(cause, "", **options) else None

    limit, two = RateLimit(), " (2 earlier reports held back)"
    assert [warn("ai", now) for now in (0, 1, 9, 10)] == ["", None, None, two]
    assert [warn(job, 11) for job in range(6)] == ["", "", "", "", None, None]
    assert warn("ai", 12, new=False) is None
    assert warn(5, 21) == two


@pytest.mark.parametrize(
    "options", [{"watchdog": 0}, {"watchdog": True}, {"console": "yes"}, {"trace": True}]
)
def test_a_bad_option_is_refused_before_anything_starts(options):
    engine = ka.Engine()
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ka.run(engine, **options)
    engine.stop()
    ka.run(engine)


def test_an_operation_that_keeps_the_gil_is_still_reported(reports):
    haystack = [0.5] * 100_000

    async def search(rows):
        return [*haystack[:-1], 1] in rows  # one bytecode, after which the job has ended

    async def story(ctx):
        rows = [[*map(float, ["0.5"] * len(haystack))]]
        while not (reports.about("kept the GIL") or reports.about("job 'search'")):
            assert len(rows) < 1024
            await ctx.spawn(search(rows := rows * 2), name="search")
            await asyncio.sleep(0.02)

    play(story)
    assert not reports.about("a task or callback")  # whatever ran next is not blamed


@pytest.mark.parametrize(
    ("ended_ago", "length", "is_reported"),
    [(0, 950, False), (0, 200, True), (1050, 950, True)],
    ids=["most of the frame", "a part of it", "just before it"],
)
async def test_a_suspension_excuses_only_the_frame_that_it_explains(ended_ago, length, is_reported, caplog):
    async with ka.Scheduler() as jobs:
        with contextlib.closing(Watchdog(jobs._dispatcher, 100)) as dog:
            dog._suspension = (time.perf_counter() - ended_ago, length)
            dog.slow_frame(SlowFrame(7, 1000, "hook", "Game.update", "", {"hook": 1000}))
    assert ("frame 7 was slow" in caplog.text) is is_reported
