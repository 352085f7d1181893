"""Real-time frames, on a fake timer wherever threads are not the subject."""

import asyncio
import itertools
import math

import pytest

import kerosene_async as ka
from kerosene_async import Priority
from kerosene_async._frames._background import HostLoop
from tests.frames.support import FPS, PERIOD, advance, busy, frames_done, hooks, note, recorder, timed
from tests.support import turns, until
from tests.threads.support import stopped_by

COST = 1 / 8192


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


async def test_late_frames_do_not_drift():
    frames = []
    engine, timer = timed(hooks(update=recorder(frames)))
    async with engine:
        await frames_done(engine, 1)
        for _ in range(3):
            await advance(engine, timer, PERIOD * 1.25)
            await advance(engine, timer, PERIOD * 0.75)
    assert [frame.index for frame in frames] == list(range(7))
    assert [frame.real_dt / PERIOD for frame in frames] == [1, *[1.25, 0.75] * 3]


async def test_a_suspension_gives_one_capped_dt_and_no_burst():
    frames, fixed = [], []
    engine, timer = timed(hooks(update=recorder(frames), fixed_update=recorder(fixed)))
    async with engine:
        await frames_done(engine, 1)
        await advance(engine, timer, 10)
        timer.advance(PERIOD / 2)
        await asyncio.sleep(3 * PERIOD)
        assert len(frames) == 2
        await advance(engine, timer, PERIOD / 2)
    assert [(frame.dt, frame.real_dt) for frame in frames[1:]] == [(0.25, 10), (PERIOD, PERIOD)]
    assert [frame.index for frame in fixed] == [0, *[1] * 16, 2]


async def test_it_does_not_nap_while_jobs_keep_waking_each_other(monkeypatch):
    naps, naps_by_pass = [], []
    ping, pong = asyncio.Queue(), asyncio.Queue()

    async def play(inbox, outbox):
        for _ in range(100):
            outbox.put_nowait(await inbox.get())
            naps_by_pass.append(len(naps))

    engine, timer = timed(hooks(update=recorder([])))
    async with engine:
        await frames_done(engine, 1)
        monkeypatch.setattr(HostLoop, "wait_for_io", naps.append)
        timer.advance(PERIOD - 0.001)
        await until(lambda: naps)
        ping.put_nowait(0)
        await asyncio.gather(*[engine.scheduler.spawn(play(*each)) for each in [(ping, pong), (pong, ping)]])
    assert naps_by_pass[-1] == naps_by_pass[2]


@pytest.mark.every_loop
@pytest.mark.parametrize("priority", Priority)
@pytest.mark.parametrize(("fps", "most_turns"), [(512, 8 + 3), (math.inf, 3)])
async def test_frames_stay_on_time_while_a_future_wakes_a_job_on_every_turn(fps, most_turns, priority):
    """At these rates the pacer sets no loop timer, so real time plays no part."""
    items, taken, taken_by_frame = asyncio.Queue(), [], []

    async def consume():
        while True:
            taken.append(await items.get())

    async def update(frame):
        taken_by_frame.append(len(taken))

    engine, timer = timed(hooks(update=update), fps=fps)
    async with engine:
        engine.scheduler.spawn(consume(), priority=priority)
        await frames_done(engine, 1)
        while len(taken) < 80:
            timer.advance(1 / 512 / 8)
            items.put_nowait(None)
            await asyncio.sleep(0)
    assert max(gaps([*taken_by_frame, len(taken)])) <= most_turns


async def test_jitter_does_not_upset_one_fixed_step_a_frame():
    fixed = []
    engine, timer = timed(hooks(fixed_update=recorder(fixed)))
    async with engine:
        await frames_done(engine, 1)
        for share in (1.25, 0.75, 1.125, 0.875):
            await advance(engine, timer, PERIOD * share)
    assert [frame.index for frame in fixed] == [0, 1, 2, 3, 4]


@pytest.mark.every_loop
async def test_an_endless_job_and_a_load_leave_the_full_frame_rate_and_the_load_finishes():
    starts = []

    async def load():
        for _ in range(100):
            timer.advance(COST)
            await ka.maybe_yield()
        engine.stop()

    async def update(frame):
        starts.append(timer.now)
        if frame.index == 0:
            ka.spawn(busy(timer, COST))
            ka.spawn(load(), priority=Priority.LOW)

    engine, timer = timed(hooks(update=update))
    await stopped_by(engine)
    assert len(starts) > 5
    assert gaps(starts) == [PERIOD] * (len(starts) - 1)


@pytest.mark.parametrize(("fps", "render_takes"), [(FPS, PERIOD), (FPS, 3 * PERIOD), (math.inf, 0)])
async def test_between_late_frames_each_level_gets_on_and_none_holds_a_frame_up_for_long(fps, render_takes):
    progress, starts = [[] for _ in Priority], []

    async def render(frame):
        starts.append(timer.now)
        timer.advance(render_takes)
        if frame.index == 0:
            for priority in Priority:
                ka.spawn(busy(timer, COST, progress[priority]), priority=priority)
        if frame.index == 100:
            engine.stop()

    engine, timer = timed(hooks(render=render), fps=fps)
    await stopped_by(engine)
    for level in progress:
        assert len(level) * COST > min(0.035 * timer.now, 0.08)
    assert max(gaps(starts)) < render_takes + 0.004


@pytest.mark.parametrize("minimum_share", [0, 0.05])
@pytest.mark.parametrize(("fps", "render_takes"), [(FPS, 3 * PERIOD), (math.inf, 0)])
async def test_a_job_steps_before_the_next_frame_however_late_that_is(fps, render_takes, minimum_share):
    done = []

    async def render(frame):
        timer.advance(render_takes)
        done.append(len(noted))
        ka.spawn(note(noted, None), priority=Priority.LOW)
        if frame.index == 5:
            engine.stop()

    noted = []
    engine, timer = timed(hooks(render=render), fps=fps, minimum_share=minimum_share)
    await stopped_by(engine)
    assert done == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("minimum_share", [0, 0.05])
@pytest.mark.parametrize("cost", [0, COST])
@pytest.mark.parametrize("pause", [lambda: asyncio.sleep(0), ka.maybe_yield, lambda: asyncio.sleep(0.001)])
@pytest.mark.parametrize("hook", ["start", "update", "present", "stop"])
async def test_a_hook_that_waits_for_a_low_job_beside_a_busy_one_ends(hook, pause, cost, minimum_share):
    loads = []

    async def wait(_):
        hog = world.ctx.spawn(busy(timer, cost), priority=Priority.HIGH)
        loads.append(world.ctx.spawn(note([], None), priority=Priority.LOW))
        while not loads[0].done():
            timer.advance(cost)
            await pause()
        hog.cancel()

    world = hooks(**{hook: wait})
    engine, timer = timed(world, time_slice=cost, minimum_share=minimum_share)
    async with engine:
        await frames_done(engine, hook in ("update", "present"))
        await until(lambda: hook == "stop" or (loads and loads[0].done()))
    assert loads[0].result() is None


async def test_with_no_minimum_share_frames_that_do_not_wait_leave_the_order_strict():
    low = []

    async def update(frame):
        timer.advance(PERIOD * 0.75)
        if frame.index == 0:
            ka.spawn(busy(timer, COST))
            ka.spawn(busy(timer, COST, low), priority=Priority.LOW)
        if frame.index == 20:
            before_the_stop.append(len(low))
            engine.stop()

    before_the_stop = []
    engine, timer = timed(hooks(update=update), minimum_share=0)
    await stopped_by(engine)
    assert before_the_stop == [0]


async def test_a_level_that_is_owed_time_does_not_interrupt_a_frame_that_is_on_time():
    low, interruptions = [], []

    async def update(frame):
        if frame.index == 0:
            ka.spawn(busy(timer, COST))
            ka.spawn(busy(timer, COST, low), priority=Priority.LOW)
        before = len(low)
        for pause in [ka.maybe_yield, lambda: asyncio.sleep(0)] * 6:
            timer.advance(0.001)
            await pause()
        interruptions.append(len(low) - before)
        if frame.index == 10:
            engine.stop()

    engine, timer = timed(hooks(update=update))
    await stopped_by(engine)
    assert low
    assert interruptions == [0] * 11


async def test_scripts_do_not_use_up_the_share_of_the_other_jobs_of_their_level():
    progress = []

    async def script():
        while True:
            await ka.next_frame()
            timer.advance(PERIOD / 4)

    async def update(frame):
        if frame.index == 0:
            ka.spawn(script())
            ka.spawn(busy(timer, COST), priority=Priority.HIGH)
            ka.spawn(busy(timer, COST, progress))
        if frame.index == 20:
            engine.stop()

    engine, timer = timed(hooks(update=update))
    await stopped_by(engine)
    assert len(progress) * COST > 0.035 * timer.now


async def test_without_vsync_present_follows_the_frame_at_once():
    events = []

    async def render(frame):
        events.append("render")
        ka.spawn(note(events, "job"), priority=Priority.LOW)

    async def present(frame):
        events.append("present")

    engine, timer = timed(hooks(render=render, present=present))
    async with engine:
        await frames_done(engine, 1)
        await advance(engine, timer, PERIOD)
        await engine.settle()
    assert events == ["render", "present", "job"] * 2


async def test_a_due_frame_makes_a_job_yield_before_its_slice_is_over():
    starts = []

    async def update(frame):
        starts.append(timer.now)
        if frame.index == 0:
            ka.spawn(busy(timer, COST), priority=Priority.LOW)
        if frame.index == 3:
            engine.stop()

    engine, timer = timed(hooks(update=update), time_slice=10)
    await stopped_by(engine)
    assert gaps(starts) == [PERIOD] * 3


async def test_uncapped_frames_let_the_loop_turn():
    engine, _ = timed(hooks(update=recorder([])), fps=math.inf)
    async with engine:
        await frames_done(engine, 50)
        assert engine.stats().frames.overruns == 0


async def test_an_engine_that_nobody_needs_frames_from_does_not_tick_or_read_its_clock():
    readings = []

    def timer():
        readings.append(None)
        return len(readings) * PERIOD

    async with ka.Engine([hooks()], timer=timer) as engine:
        await engine.settle()
        assert engine.stats().frames.count == 0
        await ka.wait_frames(3)
        await engine.settle()
        before = len(readings)
        await asyncio.sleep(3 * PERIOD)
        assert len(readings) == before
        assert engine.stats().frames.count == 3


async def test_a_lone_job_that_awaits_every_frame_keeps_the_beat():
    async def animate():
        starts = []
        for _ in range(5):
            await ka.next_frame()
            starts.append(timer.now)
            timer.advance(PERIOD / 4)
        return starts

    engine, timer = timed()
    async with engine:
        job = engine.scheduler.spawn(animate())
        engine.scheduler.spawn(busy(timer, COST), priority=Priority.LOW)
        assert gaps(await job)[1:] == pytest.approx([PERIOD] * 3, abs=2 * COST)


async def test_idle_time_does_not_count_towards_a_sleep():
    engine, timer = timed()
    async with engine:
        await engine.settle()
        timer.advance(100)
        job = engine.scheduler.spawn(ka.sleep(2 * PERIOD))
        await turns()
        await advance(engine, timer, PERIOD)
        await engine.settle()
        assert not job.done()
        await advance(engine, timer, PERIOD)
        await job


async def test_mail_between_frames_waits_for_the_next():
    events = []
    engine, timer = timed(hooks(update=recorder(events)), workers=1)
    async with engine:
        await frames_done(engine, 1)
        reply = engine.mailbox.call(len, events)
        await turns()
        assert not reply.done()
        await advance(engine, timer, PERIOD)
        assert reply.done()
        assert reply.result() == 1


async def test_background_jobs_a_busy_thread_and_frames_all_progress():
    rounds, spins = [], [0]

    def spin(token):
        while not token.stopped:
            spins[0] += 1

    async with ka.Engine([world := hooks(update=recorder([]))], workers=1) as engine:
        world.ctx.thread("spin", spin)
        world.ctx.spawn(busy(progress=rounds), priority=Priority.LOW)
        await frames_done(engine, 2)
        before = len(rounds), spins[0]
        await frames_done(engine, engine.stats().frames.count + 3)
        assert len(rounds) > before[0]
        await until(lambda: spins[0] > before[1])


async def test_a_paused_game_can_be_stepped_in_real_time():
    frames = []
    async with ka.Engine([hooks(update=recorder(frames))], fps=500) as engine:
        with pytest.raises(RuntimeError, match=r"fps=None.*paused"):
            await engine.step()
        engine.clock.paused = True
        frames.clear()
        await engine.step(2, dt=0.125)
    assert [frame.dt for frame in frames if frame.dt] == [0.125, 0.125]


@pytest.mark.parametrize("value", [math.nan, 0, -1, "60", True])
@pytest.mark.parametrize("setting", ["fps", "fixed_hz"])
def test_a_bad_rate_is_named(setting, value):
    with pytest.raises((TypeError, ValueError), match=f"{setting} must be.*not {value!r}"):
        ka.Engine(**{setting: value})


async def test_a_frame_ends_beside_a_host_whose_turns_are_longer_than_a_period():
    async def update(frame):
        await asyncio.sleep(0)
        await asyncio.sleep(0)

    engine, timer = timed(world := hooks(update=update))
    async with engine:
        world.ctx.spawn(busy(timer, 0.0005), priority=ka.Priority.LOW)
        for _ in range(200):
            timer.advance(2 * PERIOD)
            await asyncio.sleep(0)
        assert engine.stats().frames.count >= 3
