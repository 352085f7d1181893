"""Fixed steps near the frame rate, and what ends them in the middle of a frame."""

import itertools
import math
import random

import pytest

import kerosene_async as ka
from kerosene_async._core import StepCounter
from tests.frames.support import FPS, PERIOD, hooks, recorder, timed
from tests.support import turns


@pytest.mark.parametrize("fps", [59.94, 60, 60.05, 59, 61, 29.97])
@pytest.mark.parametrize("seed", range(3))
def test_steps_do_not_chatter_near_the_frame_rate_and_lose_no_time(fps, seed):
    jitter = random.Random(seed)
    times = [frame / fps + jitter.uniform(0, 0.001) for frame in range(5000)]
    counter = StepCounter(60)
    steps = [counter.advance(after - before) for before, after in itertools.pairwise(times)]
    usual = round(60 / fps)
    assert min(steps[1:]) >= usual or max(steps[1:]) <= usual  # the first frame cannot show jitter
    assert sum(steps) == pytest.approx((times[-1] - times[0]) * 60, abs=1.25)  # a step, and the overshoot


async def test_a_pause_takes_effect_at_the_next_step_and_the_rest_come_after_it():
    async def fixed_update(frame):
        steps.append(frame.index)
        engine.clock.paused = len(steps) == 2

    steps = []
    async with ka.Engine([hooks(fixed_update=fixed_update)], fps=None) as engine:
        await engine.step(2, dt=5 / 60)
        assert steps == [0, 0]
        engine.clock.paused = False
        await engine.step()
    assert steps == [0, 0, 2, 2, 2, 2]


async def test_a_stop_takes_effect_at_the_next_step():
    async def fixed_update(frame):
        engine.stop()

    steps = []
    modules = [hooks(fixed_update=fixed_update), hooks("second", fixed_update=recorder(steps))]
    async with ka.Engine(modules, fps=None) as engine:
        await engine.step(dt=5 / 60)
    assert len(steps) == 1


@pytest.mark.parametrize("end", ["pause", "stop", "close"])
async def test_a_ticker_in_the_frame_ends_at_its_next_tick(end):
    def tick(dt):
        ticks.append(dt)
        engine.clock.paused = end == "pause"
        {"stop": engine.stop, "close": scope.close, "pause": lambda: None}[end]()

    ticks, world = [], hooks()
    async with ka.Engine([world], fps=None) as engine:
        scope = world.ctx.scope("level")
        scope.ticker("physics", tick, hz=300)
        await engine.step()
    assert len(ticks) == 1


@pytest.mark.parametrize("fixed_hz", [60, 500])
@pytest.mark.parametrize(("dt", "scale"), [(1 / 5, 1), (2, 1), (1 / 60, 10), (1 / 60, 1000)])
@pytest.mark.parametrize("whose", ["engine", "scene"])
async def test_game_time_waits_and_fixed_steps_agree(whose, dt, scale, fixed_hz):
    steps = []
    async with ka.Engine([world := hooks()], fps=None, fixed_hz=fixed_hz) as engine:
        scene = await world.ctx.start(hooks("level", fixed_update=recorder(steps)))
        (engine if whose == "engine" else scene).clock.scale = scale
        fuse = scene.spawn(ka.sleep(1))
        while not fuse.done():
            await engine.step(dt=dt)
        assert sum(step.dt for step in steps) == pytest.approx(scene.clock.time) == 1


@pytest.mark.parametrize(("cost", "steps_after_a_stall"), [(PERIOD / 2, (8, 9)), (PERIOD * 2, (1,))])
async def test_steps_catch_up_only_if_they_take_less_time_than_they_simulate(cost, steps_after_a_stall):
    async def fixed_update(frame):
        steps.append(frame.index)
        timer.advance(cost)

    async def render(frame):
        if frame.index == 2:
            timer.advance(8 * PERIOD - cost)
        times.append((engine.clock.time, len(steps) / FPS))
        if frame.index == 20:
            engine.stop()

    steps, times = [], []
    engine, timer = timed(hooks(fixed_update=fixed_update, render=render))
    async with engine:
        while engine.running:
            await turns()
            # No further, since the engine may notice only when a real timer fires.
            if timer() < (due := engine.scheduler._dispatcher.policy.frame_due_at) < math.inf:
                timer.advance(due - timer())
    assert max(map(steps.count, steps)) in steps_after_a_stall
    assert all(abs(game_time - simulated) <= PERIOD for game_time, simulated in times)
