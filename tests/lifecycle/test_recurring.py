"""Services that restart and periodic functions, on a loop whose clock jumps to its next timer."""

import asyncio
import contextlib
import contextvars
import gc
import itertools
import logging
import weakref

import pytest

import kerosene_async as ka
from tests.lifecycle.support import Boom, boom, context, forever
from tests.support import errors
from tests.virtual import now, on_jumping_clock


def failing_after(durations, began):
    """Each call lasts for the next of `durations` and fails. The one after those returns."""
    durations = iter(durations)

    async def consume():
        began.append(now())
        if (seconds := next(durations, None)) is None:
            return "done"
        await asyncio.sleep(seconds)
        raise Boom

    return consume


@on_jumping_clock
async def test_a_service_backs_off_and_starts_again_from_the_least_delay_after_a_long_run(caplog):
    began, told = [], []
    restart = ka.Restart(delay=1, max_delay=5, limit=None, window=100)
    async with context(workers=0, on_error=lambda job, error: told.append(job.get_name())) as ctx:
        consume = failing_after([0, 0, 0, 0, 0, 100, 0], began)
        assert await ctx.service("consumer", consume, restart=restart) == "done"
        stats = ctx.engine.stats().jobs
    assert began == [0, 1, 3, 7, 12, 17, 118, 120]
    assert (stats.restarts, stats.failed, told) == (7, 7, ["consumer"] * 7)
    assert errors(caplog)[1].getMessage() == "service 'consumer' of module 'm' failed, and restarts in 2 s"


@pytest.mark.parametrize("limit", [0, 3])
@on_jumping_clock
async def test_past_the_limit_a_failure_is_fatal(limit):
    began = []
    with pytest.raises(ka.ModuleError, match="service 'consumer'") as caught:
        async with context(workers=0) as ctx:
            ctx.service("consumer", failing_after([0] * 9, began), restart=ka.Restart(limit=limit))
            await forever()
    assert (len(began), type(caught.value.__cause__)) == (limit + 1, Boom)


@on_jumping_clock
async def test_failures_further_apart_than_the_window_are_never_fatal():
    async with context(workers=0) as ctx:
        restart = ka.Restart(limit=2, window=60)
        assert await ctx.service("consumer", failing_after([31] * 9, []), restart=restart) == "done"


@on_jumping_clock
async def test_a_service_restarts_if_what_it_awaits_is_cancelled_and_not_if_it_is():
    waits = []

    async def consume():
        waits.append(asyncio.Future())
        await waits[-1]

    async with context(workers=0) as ctx:
        job = ctx.service("consumer", consume, restart=ka.Restart())
        for cancel in (lambda: waits[0].cancel(), job.cancel):
            await asyncio.sleep(1)
            cancel()
        await asyncio.sleep(100)
        assert (len(waits), job.cancelled(), ctx.engine.running) == (2, True, True)


@on_jumping_clock
async def test_a_task_group_that_fails_is_a_failure_like_any_other():
    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(boom())

    async with context(workers=0) as ctx:
        ctx.service("consumer", fan_out, restart=ka.Restart(delay=10, max_delay=10, limit=None))
        ctx.periodic("sweep", fan_out, 10)
        await asyncio.sleep(35)
        assert ctx.engine.stats().jobs.failed == 7


@on_jumping_clock
async def test_a_run_follows_the_priority_of_its_service_and_a_failure_in_the_stop_is_only_logged(caplog):
    async def consume():
        try:
            await forever()
        finally:
            raise Boom

    async with context(workers=0) as ctx:
        job = ctx.service("consumer", consume, restart=ka.Restart(limit=None))
        await asyncio.sleep(1)
        job.priority = ka.Priority.LOW
        assert [each.priority for each in ctx.engine.scheduler.jobs()] == [ka.Priority.LOW] * 2
    assert [record.exc_info[0] for record in errors(caplog)] == [Boom]


@on_jumping_clock
async def test_a_stop_does_not_wait_out_the_delay():
    async with context(workers=0) as ctx:
        job = ctx.service("consumer", boom, restart=ka.Restart(delay=20))
        await asyncio.sleep(1)
    assert (job.cancelled(), now()) == (True, 1)


@on_jumping_clock
async def test_a_beat_does_not_drift_overlap_or_burst_and_needs_no_frames():
    began, durations = [], itertools.chain([3, 3, 25], itertools.repeat(0))

    async def work():
        began.append(now())
        await asyncio.sleep(next(durations))

    async with context(workers=0) as ctx:
        ctx.engine.clock.paused = True
        job = ctx.periodic("sweep", work, 10)
        await asyncio.sleep(75)
        job.cancel()
        await asyncio.sleep(100)
    assert began == [10, 20, 30, 60, 70]


@on_jumping_clock
async def test_jitter_moves_each_run_but_not_the_beat():
    began = []

    async def work():
        began.append(now())

    async with context(workers=0) as ctx:
        ctx.periodic("sweep", work, 10, jitter=10)
        await asyncio.sleep(1010)
    lateness = [at - 10 * beat for beat, at in enumerate(began, 1)]
    assert (len(began), min(lateness) >= 0, max(lateness) <= 10) == (100, True, True)
    assert len(set(lateness)) > 50


@on_jumping_clock
async def test_a_beat_ends_even_if_its_run_swallows_the_cancellation():
    async def swallow():
        with contextlib.suppress(asyncio.CancelledError):
            await forever()

    async with context(workers=0) as ctx:
        job = ctx.periodic("sweep", swallow, 10)
        await asyncio.sleep(15)
        job.cancel()
        await asyncio.sleep(1)
        assert job.done()


@on_jumping_clock
async def test_a_failure_is_logged_and_wrapped_and_the_beat_goes_on(caplog):
    caught = []

    async def wrap(coro):
        try:
            return await coro
        except Exception as error:
            caught.append(type(error))
            raise

    async with context(workers=0, wrap=wrap) as ctx:
        ctx.periodic("sweep", boom, 10)
        ctx.periodic("blocking", lambda: 3, 25)
        await asyncio.sleep(35)
        assert ctx.engine.stats().jobs.failed == 4
    assert caught == [record.exc_info[0] for record in errors(caplog)] == [Boom, Boom, TypeError, Boom]
    assert "make it `async def`" in str(errors(caplog)[2].exc_info[1])


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("misuse", "text"),
    [
        (lambda ctx: ctx.service("s", forever(), restart=ka.Restart()), "pass forever without calling it"),
        (lambda ctx: ctx.service("s", forever(), restart=True), r"write restart=Restart\(\)"),
        (lambda ctx: ctx.service("s", lambda item: None, restart=ka.Restart()), "to take no argument"),
        (lambda ctx: ctx.periodic("p", forever(), 1), "pass forever without calling it"),
        (lambda ctx: ctx.periodic("p", forever, 0), "above 0, not 0"),
        (lambda ctx: ctx.periodic("p", forever, 1, jitter=2), "jitter is in seconds"),
        (lambda ctx: ctx.service("s", forever), "with no restart= needs a coroutine"),
        (lambda ctx: ka.Restart(window=10**400), "the window of a Restart"),
        (lambda ctx: ka.Restart(delay=-1), "the delay of a Restart"),
        (lambda ctx: ka.Restart(limit=1.5), "the limit of a Restart"),
    ],
)
async def test_misuse_is_refused_with_the_way_out(misuse, text):
    async with context(workers=0) as ctx:
        with pytest.raises((TypeError, ValueError), match=text):
            misuse(ctx)
        assert ctx.engine.scheduler.jobs() == []


@on_jumping_clock
async def test_a_loop_with_a_clock_of_its_own_is_believed_where_the_systems_is_coarse(monkeypatch):
    monkeypatch.setattr("kerosene_async._time.MONOTONIC_STEP", 0.015625)
    asyncio.get_running_loop()._clock_resolution = 0.015625
    async with context(workers=0) as ctx:
        await ctx.service("consumer", failing_after([0], began := []), restart=ka.Restart(delay=3))
    assert began == pytest.approx([0, 3], abs=0.02)


@on_jumping_clock
async def test_the_default_restart_outlasts_an_outage_and_logs_each_failure(caplog):
    async def consume():
        if now() < 600:
            raise Boom

    async with context(workers=0) as ctx:
        await ctx.service("consumer", consume, restart=ka.Restart())
        assert (now() < 630, len(errors(caplog))) == (True, ctx.engine.stats().jobs.restarts)


@on_jumping_clock
async def test_on_virtual_time_only_steps_move_beats_and_delays_whatever_the_pause_and_scale():
    runs, tries = [], []
    async with context(workers=0, fps=None) as ctx:
        ctx.engine.clock.paused, ctx.engine.clock.scale = True, 7
        ctx.periodic("sweep", lambda: asyncio.sleep(0, runs.append(None)), 1)
        ctx.service("consumer", failing_after([0], tries), restart=ka.Restart(delay=2))
        await asyncio.sleep(100)
        seen = []
        for frames, dt in [(59, None), (1, None), (60, None), (1, 30), (1, 0.5)]:
            await ctx.engine.step(frames, dt)
            seen.append((len(runs), len(tries)))
    assert seen == [(0, 1), (1, 1), (2, 2), (3, 2), (3, 2)]


def test_a_hosts_ticks_move_the_beat_on_virtual_time():
    class Sessions(ka.Module):
        async def start(self, ctx):
            ctx.periodic("sweep", lambda: asyncio.sleep(0, runs.append(None)), 60)

    runs = []
    with ka.Engine([Sessions()], fps=None, workers=0).hosted() as host:
        for _ in range(10):
            host.tick(30)
    assert len(runs) == 5


@on_jumping_clock
async def test_on_virtual_time_a_start_may_wait_for_a_service_that_restarts():
    class Database(ka.Module):
        async def start(self, ctx):
            await ctx.service("connect", failing_after([0, 0], began), restart=ka.Restart(delay=1))

    began = []
    async with ka.Engine([Database()], fps=None, workers=0):
        assert began == [0, 1, 3]


def start_recurring(ctx, kind, fn):
    if kind == "periodic":
        ctx.periodic("report", fn, 1)
    else:
        ctx.service("report", fn, restart=ka.Restart(delay=1, max_delay=1, limit=None))


@pytest.mark.parametrize("kind", ["periodic", "service"])
@on_jumping_clock
async def test_a_failed_run_frees_its_locals_at_once(kind, monkeypatch):
    async def build():
        table = set()
        tables.append(weakref.ref(table))
        raise Boom

    tables = []
    monkeypatch.setattr(logging.getLogger("kerosene_async"), "disabled", True)  # a kept record holds them
    gc.disable()
    try:
        async with context(workers=0) as ctx:
            start_recurring(ctx, kind, build)
            await asyncio.sleep(3.5)
            assert {table() for table in tables} == {None}
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", ["periodic", "service"])
@on_jumping_clock
async def test_a_failure_is_reported_in_the_context_of_its_own_run(kind, monkeypatch):
    async def build():
        user.set(next(numbers))
        raise Boom

    user, numbers, logged, told = contextvars.ContextVar("user", default=None), itertools.count(), [], []
    monkeypatch.setattr(logging.getLogger("kerosene_async"), "filters", [lambda _: logged.append(user.get())])
    async with context(workers=0, on_error=lambda job, error: told.append(user.get())) as ctx:
        start_recurring(ctx, kind, build)
        await asyncio.sleep(3.5)
    assert logged[:3] == told[:3] == [0, 1, 2]


@pytest.mark.parametrize("kind", ["periodic", "service"])
async def test_a_run_that_waits_in_game_time_ends_quietly_at_the_stop(kind, caplog):
    runs = []

    async def animate():
        runs.append(None)
        await ka.sleep(3600)

    async with context(fps=None, grace=3600) as ctx:
        if kind == "periodic":
            ctx.periodic("animate", animate, 60, immediately=True)
        else:
            ctx.service("animate", animate, restart=ka.Restart(delay=0))
        ctx.spawn(asyncio.sleep(0.02))  # so that the grace lasts
        await ctx.engine.step(2)
    assert (len(runs), caplog.text) == (1, "")


@on_jumping_clock
async def test_a_periodic_function_can_run_at_once_and_then_keeps_its_beat():
    began = []

    async def poll():
        began.append(now())

    async with context(workers=0) as ctx:
        ctx.periodic("poll", poll, 10, immediately=True)
        await asyncio.sleep(25)
    assert began == [0, 10, 20]


@pytest.mark.parametrize("fps", [60, None])
@on_jumping_clock
async def test_a_run_that_outlasts_its_timeout_is_cancelled_and_counts_as_a_failure(fps, caplog):
    runs = []

    async def back_up():
        runs.append(None)
        if len(runs) == 1:
            await forever()

    async with context(workers=0, fps=fps) as ctx:
        ctx.periodic("backup", back_up, 10, timeout=3)
        await (asyncio.sleep(25) if fps else ctx.engine.step(25, 1))
        assert (len(runs), ctx.engine.stats().jobs.failed) == (2, 1)
    assert caplog.messages == [
        "periodic 'backup' of module 'm' ran past its timeout of 3 s, and runs again on its beat"
    ]


@on_jumping_clock
async def test_runs_that_swallow_beats_are_logged_once_until_one_is_in_time_again(caplog):
    durations = iter([35, 35, 1, 15])

    async with context(workers=0) as ctx:
        ctx.periodic("backup", lambda: asyncio.sleep(next(durations, 0)), 10)
        await asyncio.sleep(95)
        assert ["'backup' of module 'm' is skipping beats" in each for each in caplog.messages] == [True]
        await asyncio.sleep(100)
    assert len(caplog.messages) == 2
