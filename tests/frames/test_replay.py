"""What a game does depends on its `dt`s and inputs, and not on how fast the machine is."""

import itertools
import random

import pytest

import kerosene_async as ka
from tests.frames.support import busy, hooks
from tests.support import errors, until

HIGH, MEDIUM, LOW = ka.Priority
FRAMES = 60


class Colony(ka.Game):
    """All creatures draw from one generator, so any change of order changes everything after it."""

    def __init__(self, crowd):
        self.crowd, self.dts, self.states = crowd, [], []
        self.random, self.alarm, self.creatures, self.steps = random.Random(1), ka.Signal(), [], 0

    async def setup(self, ctx):
        self.ctx = ctx
        self.hatch(20)  # few, since the first steps of a start's HIGH jobs are not yet part of a frame

    def hatch(self, count):
        for _ in range(count):
            scope, creature = self.ctx.scope("creature"), hooks()
            creature.x = 0.0
            self.creatures.append(creature)
            scope.on_close(self.creatures.remove, creature)
            scope.spawn(self.live(scope, creature), priority=self.random.choice([HIGH, MEDIUM]))

    async def live(self, scope, creature):
        roll = self.random.random
        while (choice := roll()) < 0.97:
            if choice < 0.4:
                await ka.tween(creature, roll() / 10, x=roll())
            elif choice < 0.6:
                creature.x += await ka.next_frame()
            elif choice < 0.7:
                await ka.next_fixed_update()
            elif choice < 0.85:
                creature.x, _ = await ka.race(self.alarm.wait(), ka.sleep(roll() / 10))
            else:
                await scope.spawn(ka.sleep(roll() / 20))
        self.hatch(1)
        scope.close()

    async def fixed_update(self, frame):
        self.steps += 1

    async def update(self, frame):
        self.dts.append(frame.dt)
        if frame.index in (0, 5):
            self.hatch(self.crowd // 2)
        if frame.index % 7 == 0:
            self.alarm.emit()

    async def render(self, frame):
        self.states.append((self.steps, [each.x for each in self.creatures]))


@pytest.mark.parametrize("crowd", [40, pytest.param(1000, marks=pytest.mark.slow)])
async def test_a_game_recorded_live_under_load_replays_on_virtual_time(crowd):
    async with ka.Engine(game=(live := Colony(crowd)), workers=0, grace=0) as engine:
        for priority in HIGH, MEDIUM, LOW:
            engine.scheduler.spawn(busy(), priority=priority)
        await until(lambda: len(live.states) >= FRAMES)
    async with ka.Engine(game=(replay := Colony(crowd)), fps=None, workers=0) as engine:
        for dt in live.dts[:FRAMES]:
            await engine.step(dt=dt)
    assert [index for index in range(FRAMES) if replay.states[index] != live.states[index]] == []
    assert all(before != after for before, after in itertools.pairwise(replay.states[5:]))


@pytest.mark.parametrize("priority", [HIGH, MEDIUM])
async def test_a_frame_does_not_wait_for_the_long_loops_that_it_spawns(priority):
    async def update(frame):
        for _ in range(100 * (frame.index == 0)):
            ka.spawn(busy(progress=rounds), priority=priority)

    async def present(frame):
        seen.append(len(rounds))

    rounds, seen = [], []
    async with ka.Engine([hooks(update=update, present=present)], fps=None, grace=0) as engine:
        await engine.step()
    assert seen == [100] and len(rounds) > 100


async def test_scripts_that_wake_each_other_for_ever_do_not_hold_the_frame():
    signal = ka.Signal()

    async def echo():
        await ka.next_frame()
        while True:
            signal.emit()
            await signal.wait()

    async with ka.Engine([world := hooks()], fps=None, grace=0) as engine:
        for _ in range(2):
            world.ctx.spawn(echo(), priority=HIGH)
        await engine.step(3)
        assert engine.stats().frames.count == 3


async def test_one_mistake_in_a_crowds_script_gives_one_traceback_and_a_count(caplog):
    async def script():
        await ka.next_frame()
        raise KeyError("hunger")

    async with ka.Engine([world := hooks()], fps=None) as engine:
        for _ in range(300):
            world.ctx.scope("creature").spawn(script())
        await engine.step(2)
    first, count = errors(caplog)
    assert first.exc_info[0] is KeyError and "299 more times" in count.getMessage()
