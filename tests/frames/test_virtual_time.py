import asyncio
import math
import os
import random

import pytest

import kerosene_async as ka
from kerosene_async import Priority
from tests.frames.support import busy, hooks, recorder
from tests.support import run_python, turns
from tests.threads.support import Gate, hosted, on_thread


async def test_no_frame_runs_until_step_and_each_is_one_fixed_step():
    frames, fixed = [], []
    world = hooks(update=recorder(frames), fixed_update=recorder(fixed))
    async with ka.Engine([world], fps=None, fixed_hz=30) as engine:
        await engine.settle()
        await engine.step(0)
        assert not frames
        await engine.step(300)
        assert engine.clock.time == pytest.approx(10)
    assert [each.index for each in frames] == [each.index for each in fixed] == list(range(300))
    assert {(each.dt, each.real_dt) for each in frames + fixed} == {(1 / 30, 1 / 30)}


async def test_alpha_is_how_far_time_is_past_the_last_fixed_step():
    frames, fixed = [], []
    world = hooks(render=recorder(frames), fixed_update=recorder(fixed))
    async with ka.Engine([world], fps=None, fixed_hz=16) as engine:
        await engine.step(4, dt=0.75 / 16)
    assert [each.alpha for each in frames] == [0.75, 0.5, 0.25, 0]
    assert [(each.index, each.dt) for each in fixed] == [(1, 1 / 16), (2, 1 / 16), (3, 1 / 16)]


@pytest.mark.parametrize("seed", range(3))
async def test_fixed_steps_and_alpha_always_add_up_to_game_time(seed):
    frames, fixed, chance = [], [], random.Random(seed)
    async with ka.Engine([hooks(update=recorder(frames), fixed_update=recorder(fixed))], fps=None) as engine:
        for _ in range(100):
            engine.clock.scale = chance.choice([0, 0.5, 1, 2])
            engine.clock.paused = chance.random() < 0.2
            await engine.step(dt=chance.uniform(0, 0.05))
            assert 0 <= frames[-1].alpha < 1
            assert (len(fixed) + frames[-1].alpha) / 60 == pytest.approx(engine.clock.time)


@pytest.mark.parametrize(
    ("scale", "dt", "steps"), [(0, 0, 0), (0.5, 1 / 32, 2), (2, 1 / 8, 8), (100, 0.25, 16)]
)
async def test_dt_is_scaled_then_capped_and_the_steps_cover_it(scale, dt, steps):
    frames, fixed = [], []
    world = hooks(update=recorder(frames), fixed_update=recorder(fixed))
    async with ka.Engine([world], fps=None, fixed_hz=64) as engine:
        engine.clock.scale = scale
        await engine.step(dt=1 / 16)
    assert (frames[0].dt, frames[0].real_dt, len(fixed)) == (dt, 1 / 16, steps)


async def test_a_pause_holds_game_time_and_nothing_else():
    frames, fixed, ticks, rounds = [], [], [], []
    world = hooks(update=recorder(frames), render=recorder(frames), fixed_update=recorder(fixed))
    async with ka.Engine([world], fps=None) as engine:
        engine.clock.paused = True
        world.ctx.ticker("physics", ticks.append)
        waits = [world.ctx.spawn(wait) for wait in (ka.next_frame(), ka.wait_frames(1), ka.sleep(0))]
        world.ctx.spawn(busy(progress=rounds))
        reply = engine.mailbox.call(int)
        await engine.step(3)
        assert [frame.dt for frame in frames] == [0] * 6
        assert reply.done() and rounds
        assert not (fixed or ticks or engine.clock.time or any(wait.done() for wait in waits))
        engine.clock.paused = False
        await engine.step()
        assert (len(fixed), ticks) == (1, [1 / 60])
        assert all(wait.done() for wait in waits)


async def test_a_low_load_finishes_beside_an_endless_job():
    async def load():
        for _ in range(500):
            await ka.maybe_yield()

    async with hosted(fps=None) as ctx:
        ctx.spawn(busy())
        job = ctx.spawn(load(), priority=Priority.LOW)
        await ctx.engine.step(10)
        assert job.done()


SIMULATION = """
    import asyncio, hashlib, random, time, kerosene_async as ka

    class World(ka.Game):
        async def setup(self, ctx):
            self.ctx, self.log, self.chance = ctx, [], random.Random(1)
            ctx.mailbox.on(float, self.log.append)
            ctx.ticker("physics", lambda dt: ctx.mailbox.post(dt * self.chance.random()), hz=45)

        async def think(self, name, rounds):
            for n in range(rounds):
                self.log.append((name, n, self.chance.random()))
                await ka.maybe_yield()
            self.log.append(await self.ctx.streaming.load(name, self.chance.random))
            time.sleep(random.random() / 2000)  # real time must not matter

        async def wave(self, name):
            await ka.sleep(self.chance.random() / 10)
            await ka.map(lambda n: self.think((name, n), 300), range(4), limit=2)

        async def update(self, frame):
            self.log.append(frame.index)
            for priority in ka.Priority:
                frame.spawn(self.think((frame.index, priority), 200), priority=priority)
            self.ctx.spawn(self.wave(frame.index))

    async def main():
        async with ka.Engine(game=(world := World()), fps=None, workers=0) as engine:
            for _ in range(3):
                await engine.step(7)
            print(len(world.log), hashlib.sha256(repr(world.log).encode()).hexdigest())

    for _ in range(2):
        asyncio.run(main())
"""


def test_a_game_without_threads_is_the_same_on_every_run():
    runs = [run_python(SIMULATION, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12"]
    lines = [line for run in runs for line in run.stdout.splitlines()]
    assert len(lines) == 4, runs[0].stderr
    assert len(set(lines)) == 1
    assert int(lines[0].split()[0]) > 10_000


async def test_a_cancelled_step_ends_its_frame_and_the_next_step_follows_it():
    release, rendered = asyncio.Event(), []

    async def update(frame):
        await release.wait()

    async with ka.Engine([hooks(update=update, render=recorder(rendered))], fps=None) as engine:
        first = asyncio.create_task(engine.step(100))
        await turns()
        with pytest.raises(RuntimeError, match="another step"):
            await engine.step()
        first.cancel()
        await asyncio.wait([first])
        release.set()
        await engine.step(2)
    assert [frame.index for frame in rendered] == [0, 1, 2]


async def test_step_returns_early_when_the_game_stops_and_is_refused_after():
    async def update(frame):
        if frame.index == 2:
            engine.stop()

    async with ka.Engine([hooks(update=update)], fps=None) as engine:
        await engine.step(100)
        assert engine.stats().frames.count == 3
        with pytest.raises(ka.ClosedError):
            await engine.step()


async def test_misuse_of_step_and_the_clock_is_refused():
    async def update(frame):
        with pytest.raises(RuntimeError, match="cannot await step"):
            await engine.step()

    async with ka.Engine([hooks(update=update)], fps=None) as engine:
        for arguments in ({"frames": -1}, {"frames": 0.5}, {"dt": -1}, {"dt": math.nan}, {"dt": math.inf}):
            with pytest.raises((TypeError, ValueError), match=f"{next(iter(arguments))} must be"):
                await engine.step(**arguments)
        for scale in (-1, math.nan, math.inf, "2"):
            with pytest.raises((TypeError, ValueError), match=r"clock\.scale"):
                engine.clock.scale = scale
        with pytest.raises(ka.WrongThreadError):
            await on_thread(lambda: asyncio.run(engine.step()))
        await engine.step()
        assert engine.clock.time == 1 / 60


@pytest.mark.parametrize("workers", [0, 2])
async def test_settle_follows_jobs_pool_calls_and_mail_to_their_end(workers):
    seen = []

    def handle(n):
        seen.append(n)
        if n < 10:
            ka.spawn(ctx.streaming.run(ctx.mailbox.post, n + 1))

    async with hosted(fps=None, workers=workers) as ctx:
        ctx.mailbox.on(int, handle)
        ctx.mailbox.post(0)
        waiting = ctx.spawn(ka.next_frame())
        await ctx.engine.settle()
        assert seen == list(range(11))
        assert not waiting.done()


@pytest.mark.parametrize("wait", ["settle", "step"])
async def test_jobs_that_hand_a_lock_on_count_as_busy(wait):
    lock, done = asyncio.Lock(), []

    async def take_a_turn(index):
        async with lock:
            done.append(index)

    async with ka.Engine(fps=None) as engine:
        async with lock:
            for index in range(30):
                engine.scheduler.spawn(take_a_turn(index))
            await engine.settle()
        await getattr(engine, wait)()
        assert done == list(range(30))


@pytest.mark.parametrize("priority", Priority)
async def test_settle_follows_a_producer_and_its_consumer_to_their_end(priority):
    queue = asyncio.Queue(1)

    async def produce():
        for item in range(100):
            await queue.put(item)

    async def consume():
        return [await queue.get() for _ in range(100)]

    async with ka.Engine(fps=None) as engine:
        engine.scheduler.spawn(produce(), priority=priority)
        consumer = engine.scheduler.spawn(consume())
        await engine.settle()
        assert consumer.result() == list(range(100))


async def test_settle_waits_for_a_running_pool_call():
    gate = Gate()
    async with hosted(fps=None) as ctx:
        call = ctx.pool("io").submit(gate)
        settle = asyncio.create_task(ctx.engine.settle())
        await turns(100)
        assert not settle.done()
        gate.open()
        await settle
        assert call.done()
