"""Random busy jobs on the fake timer, against what shares, the minimum share and adoption promise of time.

Which share goes next, and when a level is paid, is left open. So each promise is a bound, which must hold
over every stretch of the run.
"""

import asyncio
import itertools
import random
from dataclasses import dataclass

import pytest

import kerosene_async as ka
from tests.support import FakeTimer

pytestmark = pytest.mark.one_loop

SEEDS = range(8)
STEPS = 1000
LONGEST_STEP = 0.002
WEIGHTS = {None: 1, "a": 0.5, "b": 1, "c": 4}


@dataclass(eq=False)
class Worker:
    level: ka.Priority
    share: str | None
    is_task: bool
    job: object = None


@dataclass
class Step:
    worker: Worker
    level: ka.Priority
    seconds: float
    ready: dict  # the level of each worker that could have run, the longest in line first

    @property
    def is_out_of_turn(self):
        return self.level > min(self.ready.values())


class Run:
    """Workers only compute and give way. Now and then one ends, starts another, or changes a priority."""

    def __init__(self, seed, has_shares, has_tasks):
        self.dice, self.timer = random.Random(seed), FakeTimer()
        self.time_slice = self.dice.choice([0, 0.0001, 0.001])
        self.shares = {name: ka.Share(weight) for name, weight in WEIGHTS.items() if name and has_shares}
        self.has_tasks = has_tasks
        self.line, self.steps = [], []

    async def to_end(self, minimum_share):
        async with ka.Scheduler(
            self.time_slice, timer=self.timer, minimum_share=minimum_share, adopt_tasks=self.has_tasks
        ):
            for _ in range(6):
                self.start(None)
            while self.line:
                await asyncio.wait([worker.job for worker in self.line])
        return self

    def start(self, parent):
        dice = self.dice
        is_task = bool(self.has_tasks and parent and dice.random() < 0.6)
        share = None if is_task else dice.choice([None, *self.shares])
        worker = Worker(dice.choice(list(ka.Priority)), share or (parent and parent.share), is_task)
        if is_task:
            worker.job = asyncio.create_task(self.work(worker))
            worker.job.priority = worker.level
        else:
            worker.job = ka.spawn(self.work(worker), priority=worker.level, share=self.shares.get(share))
        self.line.append(worker)

    async def work(self, me):
        dice = self.dice
        cost = dice.uniform(1.01 * self.time_slice + 0.00002, LONGEST_STEP)  # so that every step gives way
        while len(self.steps) < STEPS:
            self.steps.append(Step(me, me.level, cost, {each: each.level for each in self.line}))
            self.timer.advance(cost)
            luck = dice.random()
            if luck < 0.006 and len(self.line) > 3:
                break
            if luck < 0.016 or len(self.steps) in range(1, 40, 10):
                self.start(me)
            elif luck < 0.022:
                other = dice.choice(self.line)
                other.job.priority = other.level = dice.choice(list(ka.Priority))
            self.line.remove(me)
            self.line.append(me)
            await ka.maybe_yield()
        self.line.remove(me)


def worst_stretch(amounts):
    """The greatest sum of consecutive amounts. No stretch crosses a None."""
    worst = running = 0
    for amount in amounts:
        running = 0 if amount is None else max(0, running + amount)
        worst = max(worst, running)
    return worst


def check_arrival_order(steps):
    for step in steps:
        place = step.level, step.worker.share
        assert step.worker is next(each for each, level in step.ready.items() if (level, each.share) == place)


def check_weights(steps):
    """While two shares have work at a level, neither gets far ahead in time for each unit of weight."""
    for level in ka.Priority:
        busy = [{each.share for each, at in step.ready.items() if at == level} for step in steps]
        for one, other in itertools.permutations(WEIGHTS, 2):
            rate = {one: 1 / WEIGHTS[one], other: -1 / WEIGHTS[other]}
            lead = worst_stretch(
                step.seconds * rate.get(step.worker.share, 0) * (step.level == level)
                if one in shares and other in shares
                else None
                for step, shares in zip(steps, busy, strict=True)
            )
            assert lead <= LONGEST_STEP * (1 / WEIGHTS[one] + 1 / WEIGHTS[other] + 1)


def check_no_more_out_of_turn_than(part, steps):
    for level in ka.Priority:
        taken = (step.seconds * ((step.level == level and step.is_out_of_turn) - part) for step in steps)
        assert worst_stretch(taken) <= 3 * LONGEST_STEP


@pytest.mark.parametrize("has_shares", [False, True])
@pytest.mark.parametrize("minimum_share", [0, 0.05, 1 / 3])
async def test_levels_get_their_minimum_and_shares_their_weight(minimum_share, has_shares):
    for seed in SEEDS:
        run = await Run(seed, has_shares, has_tasks=bool(seed % 2)).to_end(minimum_share)
        check_arrival_order(run.steps)
        if has_shares:
            check_weights(run.steps)
        for name, share in run.shares.items():
            used = sum(step.seconds for step in run.steps if step.worker.share == name)
            assert share.seconds == pytest.approx(used)
        for level in ka.Priority:
            shortfall = worst_stretch(
                step.seconds * (minimum_share - (step.level == level))
                if level in step.ready.values()
                else None
                for step in run.steps
            )
            assert shortfall <= 3 * LONGEST_STEP
        check_no_more_out_of_turn_than(minimum_share, run.steps)
        assert minimum_share or not any(step.is_out_of_turn for step in run.steps)
