"""A scope's clock, and the waits that follow it or ignore it. Each frame is a sixtieth of a second."""

import asyncio
import threading

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.lifecycle.support import Boom, Noted, boom, context, forever
from tests.support import errors, turns, until


@pytest.fixture
async def ctx():
    game = Noted([], "game")
    async with testing.engine(game):
        yield game.ctx


async def frames_until_done(ctx, job):
    await turns()
    for count in range(1, 200):
        await ctx.engine.step()
        if job.done():
            job.result()
            return count


class Level(ka.Module):
    def __init__(self):
        self.steps, self.dts, self.ticks = 0, [], 0.0

    async def start(self, ctx):
        ctx.ticker("physics", self.tick)

    def tick(self, dt):
        self.ticks += dt

    async def fixed_update(self, frame):
        self.steps += 1

    async def update(self, frame):
        self.dts.append(frame.dt)


async def test_pause_and_scale_reach_a_scenes_hooks_and_tickers_and_those_within_it(ctx):
    levels = outside, world, inner = Level(), Level(), Level()
    await ctx.start(outside)
    scene = await ctx.start(world)
    nested = await scene.scope("room").start(inner)
    scene.clock.scale, nested.clock.scale = 0.5, 4
    await ctx.engine.step(60)
    scene.clock.paused = True
    await ctx.engine.step(60)
    assert [level.steps for level in levels] == [120, 30, 120]
    for measure in (lambda level: sum(level.dts), lambda level: level.ticks):
        assert [*map(measure, levels)] == pytest.approx([2, 0.5, 2])
    assert (len(world.dts), world.dts[-1], nested.clock.paused) == (120, 0, False)
    assert (scene.clock.time, nested.clock.time) == pytest.approx((0.5, 2))


async def test_the_engines_clock_governs_every_scope_and_a_scope_keeps_time_from_its_making(ctx):
    await ctx.engine.step(60)
    outer = ctx.scope("outer")
    await ctx.engine.step(30)
    inner = outer.scope("inner")
    await ctx.engine.step(30)
    outer.clock.scale = 2
    ctx.engine.clock.scale = 0.25
    await ctx.engine.step(60)
    ctx.engine.clock.paused = True
    await ctx.engine.step(60)
    assert (outer.clock.time, inner.clock.time) == pytest.approx((1.5, 1))


async def in_a_timeout():
    with pytest.raises(TimeoutError):
        async with ka.timeout(10 / 60):
            await forever()


async def one_beat():
    await anext(ka.every(10 / 60))


async def ten_steps():
    for _ in range(10):
        await ka.next_fixed_update()


async def through_a_task():
    await asyncio.gather(ka.sleep(10 / 60))


WAITS = [
    lambda: ka.sleep(10 / 60),
    lambda: ka.wait_frames(10),
    in_a_timeout,
    one_beat,
    ten_steps,
    through_a_task,
]


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("adopt_tasks", [False, True])
async def test_a_wait_that_began_before_the_clock_was_first_used_is_paused_too(wait, adopt_tasks):
    async with testing.engine(game := Noted([], "game"), adopt_tasks=adopt_tasks) as engine:
        scope = game.ctx.scope("world")
        jobs = [each.spawn(wait()) for each in (game.ctx, scope.scope("room"), game.ctx)]
        await engine.step(4)
        scope.clock.paused = True
        await engine.step(20)
        assert [job.done() for job in jobs] == [True, False, True]
        scope.clock.paused = False
        assert await frames_until_done(game.ctx, jobs[1]) == 6


async def test_a_clock_that_is_first_used_in_a_frame_loses_none_of_it(ctx):
    scope = ctx.scope("world")
    ctx.ticker("curious", lambda dt: scope.clock.time)
    assert await frames_until_done(ctx, scope.spawn(ten_steps())) == 10


async def test_a_frame_that_awaits_a_job_under_a_timeout_is_told_of_the_deadlock():
    class Waiter(ka.Module):
        async def update(self, frame):
            await ka.spawn(in_a_timeout())

    with pytest.raises(ka.ModuleError, match="waits for a later frame, but a frame awaits it"):
        async with ka.Engine([Waiter()]):
            await forever()


async def test_scripts_of_different_scopes_still_wake_in_the_order_of_their_waits(ctx):
    order, scopes = [], [ctx.scope("a"), ctx.scope("b")]

    async def script(number):
        await ka.next_frame()
        order.append(number)

    for number in range(6):
        scopes[number % 2].spawn(script(number))
    await ctx.engine.step()
    assert order == list(range(6))


async def unscaled_timeout():
    with pytest.raises(TimeoutError):
        async with ka.timeout(3 / 60, unscaled=True):
            await forever()


async def three_frames():
    for _ in range(3):
        await ka.next_frame(unscaled=True)


@pytest.mark.parametrize(
    "wait",
    [
        lambda: ka.sleep(3 / 60, unscaled=True),
        lambda: ka.wait_frames(3, unscaled=True),
        lambda: anext(ka.every(3 / 60, unscaled=True)),
        unscaled_timeout,
        three_frames,
    ],
)
async def test_unscaled_waits_ignore_every_pause_and_scale(ctx, wait):
    menu = ctx.scope("menu")
    menu.clock.paused = ctx.engine.clock.paused = True
    ctx.engine.clock.scale = 10

    async def script():
        await wait()

    assert await frames_until_done(ctx, menu.spawn(script())) == 3


async def test_a_task_that_outlives_its_paused_scope_goes_on_in_the_engines_time(ctx):
    async def create():
        return [asyncio.create_task(ka.sleep(5 / 60))]

    async with ctx.scope("world") as scope:
        scope.clock.paused = True
        (task,) = await scope.spawn(create())
        await ctx.engine.step(20)
    assert await frames_until_done(ctx, task) == 5


async def test_a_threaded_ticker_rests_while_its_scope_is_paused():
    ticks, beats = [], threading.Semaphore(0)
    async with context() as ctx:
        scope = ctx.scope("world")
        ticker = scope.ticker("physics", ticks.append, hz=1000)
        await until(lambda: ticks)
        scope.clock.paused = True
        before = await ticker.call(len, ticks)
        ctx.ticker("beat", lambda dt: beats.release(), hz=1000)
        for _ in range(10):
            await asyncio.to_thread(beats.acquire)
        assert len(ticks) == before
        scope.clock.paused = False
        await until(lambda: len(ticks) > before)


@pytest.mark.parametrize("level", [ka.Priority.HIGH, ka.Priority.MEDIUM])
async def test_a_script_resumes_after_each_fixed_step_of_a_long_frame(ctx, level):
    seen, module = [], Level()
    await ctx.start(module)

    async def script():
        while True:
            await ka.next_fixed_update()
            seen.append((module.steps, len(module.dts)))

    ctx.spawn(script(), priority=level)
    await ctx.engine.step(dt=3 / 60)
    assert seen == [(1, 0), (2, 0), (3, 0)]


async def test_wait_until_returns_at_once_or_in_the_first_frame_where_it_holds(ctx):
    assert await ka.wait_until(lambda: "already") == "already"
    job = ctx.spawn(ka.wait_until(lambda: ctx.engine.clock.time > 3.5 / 60))
    assert await frames_until_done(ctx, job) == 4


@pytest.mark.parametrize(("hz", "period", "beats"), [(60.2, 0.1, 100), (60.2, 1 / 60, 600), (60, 0.001, 600)])
async def test_a_beat_does_not_drift(ctx, hz, period, beats):
    times = []

    async def script():
        async for seconds in ka.every(period):
            times.append(seconds)

    ctx.spawn(script())
    await ctx.engine.step(round(10 * hz), 1 / hz)
    assert (len(times), sum(times)) == (beats, pytest.approx(10))


async def test_a_beat_does_not_burst_after_a_stall_or_a_long_body(ctx):
    at = []

    async def script():
        async for _ in ka.every(0.1):
            at.append(round(ctx.engine.clock.time, 3))
            await ka.sleep(0.25) if len(at) == 3 else None

    ctx.spawn(script())
    await ctx.engine.step(dt=0.25)
    await ctx.engine.step(56, dt=0.01)
    assert at == [0.25, 0.3, 0.4, 0.7, 0.8]


@pytest.mark.parametrize("level", ka.Priority)
async def test_a_timeout_lets_an_earlier_wait_in_its_frame_win_and_leaves_nothing_waiting(ctx, level):
    async def script():
        async with ka.timeout(0.015) as limit, ka.timeout(None), ka.timeout(100):
            await ka.sleep(0.014)
        await asyncio.sleep(0)
        return limit.expired(), asyncio.current_task().cancelling()

    job = ctx.spawn(script(), priority=level)
    await ctx.engine.step()
    assert (job.result(), ctx.engine._assembly.frames.are_needed()) == ((False, 0), False)


@pytest.mark.parametrize("in_job", [False, True])
async def test_nested_timeouts_and_a_cancellation_from_outside_are_told_apart(ctx, in_job):
    async def script():
        with pytest.raises(TimeoutError):
            async with ka.timeout(1 / 60) as outer, ka.timeout(1) as inner:
                await forever()
        assert (outer.expired(), inner.expired()) == (True, False)
        async with ka.timeout(1 / 60):
            try:
                await forever()
            finally:
                asyncio.current_task().cancel()

    job = (ctx.spawn if in_job else asyncio.create_task)(script())
    await turns()
    await ctx.engine.step(3)
    assert job.cancelled()


async def test_a_task_under_a_timeout_is_told_when_the_engine_stops():
    async def wait():
        async with ka.timeout(100):
            await forever()

    async with ka.Engine(fps=None):
        task = asyncio.create_task(wait())
        await turns()
    with pytest.raises(ka.ClosedError, match="engine has stopped"):
        await task


async def test_a_race_gives_the_first_and_waits_for_the_losers_which_take_no_further_step(ctx):
    log = []

    async def runner(name, frames):
        try:
            await ka.wait_frames(frames)
            log.append(name)
            return name
        finally:
            await asyncio.sleep(0)

    async def tidy():
        try:
            await forever()
        finally:
            await asyncio.sleep(0)
            log.append("tidied")

    job = ctx.spawn(ka.race(tidy(), ka.wait_frames(2), runner("level", 2), runner("slow", 3)))
    assert await frames_until_done(ctx, job) == 2
    assert (job.result(), log) == ((1, None), ["tidied"])


async def test_a_race_leaves_jobs_and_futures_alone_and_closes_what_never_began(ctx):
    job, future = ctx.spawn(forever()), asyncio.Future()
    racing = ctx.spawn(ka.race(job, future))
    await turns()
    future.set_result("won")
    assert (await racing, job.done(), job.cancelling()) == ((1, "won"), False, 0)
    assert await ka.race(future, forever(), ka.sleep(1)) == (0, "won")


async def test_a_race_raises_the_first_failure_and_cancelling_it_cancels_its_coroutines(ctx, caplog):
    with pytest.raises(Boom):
        await ka.race(forever(), boom())
    racing = ctx.spawn(ka.race(forever(), forever()), priority=ka.Priority.LOW)
    await turns()
    assert [job.priority for job in ctx.engine.scheduler.jobs()] == [ka.Priority.LOW] * 3
    racing.cancel()
    await turns()
    assert (racing.cancelled(), ctx.engine.scheduler.jobs(), errors(caplog)) == (True, [], [])


async def enter(manager):
    async with manager:
        pass


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("misuse", "text"),
    [
        (lambda: ka.race(), "at least one"),
        (lambda: ka.race(forever(), forever), "not forever: call it"),
        (lambda: ka.race([]), "an argument of its own"),
        (lambda: ka.wait_until(True), "needs a function"),
        (lambda: ka.wait_until(forever), "plain function"),
        (lambda: ka.wait_until(lambda: forever()), "await that directly"),
        (lambda: ka.sleep(1, unscaled="yes"), "unscaled must be True or False"),
        (lambda: ka.every(0), "above 0"),
        (lambda: ka.timeout(-1), "at least 0"),
    ],
)
async def test_misuse_is_refused_with_the_way_out(ctx, misuse, text):
    with pytest.raises((TypeError, ValueError), match=text):
        await misuse()


@pytest.mark.parametrize("wait", [lambda: enter(ka.timeout(1)), ka.next_fixed_update, one_beat])
async def test_a_hook_cannot_wait_in_game_time(wait):
    class Waiter(ka.Module):
        async def update(self, frame):
            await wait()

    with pytest.raises(ka.ModuleError, match="it is part of a frame"):
        async with ka.Engine([Waiter()], fps=None) as engine:
            await engine.step()


@pytest.mark.parametrize("scale", [0.25, 4])
@pytest.mark.parametrize("frames", [60, 61, 62])
async def test_a_task_that_outlives_its_scope_keeps_its_beat(ctx, scale, frames):
    async def beat():
        async for seconds in ka.every(0.25):
            beats.append(seconds)
            await ka.next_frame()

    async def start():
        return asyncio.create_task(beat())

    beats, scope = [], ctx.scope("world")
    scope.clock.scale = scale
    task = await scope.spawn(start())
    await ctx.engine.step(frames)
    await scope.aclose()
    before = len(beats)
    await ctx.engine.step(60)
    task.cancel()
    assert len(beats) - before >= 3
    assert beats == pytest.approx([0.25] * len(beats), abs=0.07)
