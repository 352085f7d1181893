"""Jobs that a frame wakes take their step where their priority says."""

import asyncio

import pytest

import kerosene_async as ka
from kerosene_async import _time
from tests.frames.support import PERIOD, busy, frames_done, hooks, noting, timed
from tests.support import turns

HIGH, MEDIUM, LOW = ka.Priority
USUAL_ORDER = ["update", "render", "script"]
WAITS = [ka.next_frame, lambda: ka.wait_frames(1), lambda: ka.sleep(0.001)]


async def script(events, event, wait=ka.next_frame, timer=None, cost=0.0):
    while True:
        await wait()
        events.append(event)
        if timer is not None:
            timer.advance(cost)


@pytest.mark.parametrize("wait", WAITS)
async def test_high_comes_before_render_and_medium_and_low_after(wait):
    events = []
    world = hooks(update=noting(events, "update"), render=noting(events, "render"))
    async with ka.Engine([world], fps=None) as engine:
        for priority in (LOW, MEDIUM, HIGH):
            ka.spawn(script(events, priority.name, wait), priority=priority)
        await engine.step(3)
    assert events == ["update", "HIGH", "render", "MEDIUM", "LOW"] * 3


@pytest.mark.parametrize("priority", [HIGH, MEDIUM])
async def test_no_script_skips_a_frame_however_late_frames_are_and_whatever_else_is_busy(priority):
    events = []
    engine, timer = timed(hooks(update=noting(events, "|")))
    async with engine:
        for _ in range(30):
            ka.spawn(script(events, "s", timer=timer, cost=PERIOD / 10), priority=priority)
        await turns()
        for _ in range(20):
            ka.spawn(busy(timer, 0.001), priority=HIGH)
        await frames_done(engine, 8)
    assert set("".join(events).split("|")[2:-1]) == {"s" * 30}


async def test_low_scripts_share_the_time_left_and_those_that_fall_behind_are_counted():
    events = []
    engine, timer = timed()
    async with engine:
        for number in range(30):
            ka.spawn(script(events, number, timer=timer, cost=PERIOD / 10), priority=LOW)
        ka.spawn(busy(timer, 0.0001), priority=LOW)
        await frames_done(engine, 20)
        stats = engine.stats().frames
    steps = [events.count(number) for number in range(30)]
    assert max(steps) - min(steps) <= 1
    assert stats.interval.max < 1.3 * PERIOD
    assert stats.scripts_behind >= 10 * (stats.count - 2)


async def test_scripts_that_keep_up_are_not_counted():
    async with ka.Engine(fps=None) as engine:
        ka.spawn(script([], None), priority=LOW)
        await engine.step(5)
        assert engine.stats().frames.scripts_behind == 0


@pytest.mark.parametrize("priority", [HIGH, MEDIUM])
async def test_the_frame_waits_for_one_step_and_the_job_keeps_its_priority(priority):
    async def long_script():
        await ka.next_frame()
        await busy()

    async with ka.Engine(fps=None) as engine:
        job = ka.spawn(long_script(), priority=priority)
        await engine.step(3)
        assert (job.done(), job.priority) == (False, priority)


async def test_a_script_that_update_cancels_or_raises_is_treated_accordingly_in_that_frame():
    async def update(frame):
        cancelled.cancel()
        raised.priority = HIGH

    events = []
    async with ka.Engine([hooks(update=update, render=noting(events, "render"))], fps=None) as engine:
        cancelled = ka.spawn(script(events, "cancelled"), priority=HIGH)
        raised = ka.spawn(script(events, "raised"), priority=LOW)
        await engine.step()
    assert events == ["raised", "render"]


@pytest.mark.parametrize("way", ["job", "event"])
async def test_a_hook_may_wait_for_a_script_that_this_frame_woke(way):
    async def once():
        await ka.next_frame()
        event.set()

    async def update(frame):
        nonlocal job
        if frame.index == 1:
            await (job if way == "job" else event.wait())
        elif frame.index == 0:
            job = ka.spawn(once())
            await asyncio.sleep(0.001)

    event, job = asyncio.Event(), None
    async with ka.Engine([hooks(update=update)]) as engine:
        await frames_done(engine, 3)
    assert job.done()


async def test_a_frames_own_jobs_do_not_wait_behind_other_high_jobs():
    async def part():
        for _ in range(3):
            timer.advance(0.002)
            await ka.maybe_yield()

    async def whole():
        async with ka.JobGroup() as group:
            group.spawn(part())
        await part()

    async def update(frame):
        frame.spawn(whole())
        marks.append(len(others))

    async def render(frame):
        marks.append(len(others))

    marks, others = [], []
    engine, timer = timed(hooks(update=update, render=render))
    async with engine:
        for _ in range(200):
            ka.spawn(busy(timer, 0.0005, others), priority=HIGH)
        await frames_done(engine, 4)
    assert marks[0:8:2] == marks[1:8:2]
    assert others


async def order_after_two_stalls(stall):
    """That of a later frame, for a hook that suspends in every frame."""

    async def update(frame):
        if frame.index in (1, 2):
            await stall(events)
        await asyncio.sleep(0)
        events.append("update")

    events = []
    async with ka.Engine([hooks(update=update, render=noting(events, "render"))]) as engine:
        ka.spawn(script(events, "script"))
        await frames_done(engine, 6)
    renders = [index for index, event in enumerate(events) if event == "render"]
    return events[renders[4] - 1 : renders[4] + 2]


async def until_a_script_steps(events):
    steps = len(events)
    while len(events) == steps:
        await ka.maybe_yield()


async def test_a_hook_that_stalls_until_a_script_steps_does_not_change_the_order_of_later_frames():
    assert await order_after_two_stalls(until_a_script_steps) == USUAL_ORDER


async def test_a_hook_that_blocks_and_then_suspends_does_not_change_the_order_of_later_frames():
    async def block(events):
        _time.nap(0.3)
        for _ in range(3):
            await asyncio.sleep(0)

    assert await order_after_two_stalls(block) == USUAL_ORDER


@pytest.mark.parametrize("priority", [HIGH, MEDIUM, LOW])
@pytest.mark.parametrize("join", ["job", "counter"])
async def test_only_the_script_that_a_hook_awaits_steps_early_and_only_in_that_frame(priority, join):
    async def intro():
        await ka.wait_frames(2)
        events.append("intro")

    async def update(frame):
        if frame.index == 1:
            await (job if join == "job" else counter.wait())
        await asyncio.sleep(0)
        events.append("update")

    events, counter = [], ka.Counter()
    async with ka.Engine([hooks(update=update, render=noting(events, "render"))], fps=None) as engine:
        ka.spawn(script(events, "script"))
        job = ka.spawn(intro(), priority=priority, counter=counter)
        await engine.step(4)
    assert events == [*USUAL_ORDER, "intro", *USUAL_ORDER * 3]
