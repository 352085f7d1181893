"""Random spawns, waits, cancellations, priority changes and limits, against a simple model of the run order.

Each job follows a script, and notes every step. The model runs the same scripts on plain lists.
"""

import asyncio
import itertools
import random
from dataclasses import dataclass, field

import pytest

import kerosene_async as ka

hypothesis = pytest.importorskip("hypothesis")
st = pytest.importorskip("hypothesis.strategies")
stateful = pytest.importorskip("hypothesis.stateful")

LIMITS = (1, 2)
GATES = 2

# Hypothesis chooses the rules and their seeds. Drawing whole scripts from it gives too few crowded queues.
seeds = st.integers(0, 2**32).map(random.Random)


def action(dice):
    back = dice.randrange(12)  # which job, counted back from the newest
    change = ("priority", back, dice.choice(list(ka.Priority)))
    return dice.choice([change, change, change, ("cancel", back), ("open", dice.randrange(GATES))])


def wait(dice):
    return dice.choice(
        [("yield",), ("yield",), ("gate", dice.randrange(GATES)), ("join", dice.randrange(12))]
    )


def spawn(dice, depth=2):
    makers = [wait, action, lambda dice: spawn(dice, depth - 1)][: 3 if depth else 2]
    script = [dice.choice(makers)(dice) for _ in range(dice.randrange(6))]
    limit = dice.choice([None, None, *range(len(LIMITS))])
    stubborn = dice.random() < 0.5  # it goes on with its script after a cancellation
    return "spawn", script, dice.choice([None, *ka.Priority]), limit, stubborn


def pick(items, back):
    return items[-1 - back % len(items)]


class Real:
    def __init__(self):
        self.runner = asyncio.Runner()
        self.scheduler = self.runner.run(ka.Scheduler(time_slice=0).__aenter__())
        self.limits = [ka.Limit(size) for size in LIMITS]
        self.gates = [ka.Counter() for _ in range(GATES)]
        for gate in self.gates:
            gate.add()
        self.live = ka.Counter()
        self.jobs = []
        self.log = []

    def act(self, kind, *args):
        if kind == "spawn":
            script, level, limit, stubborn = args
            coro = self.follow(len(self.jobs), script, stubborn)
            limit = None if limit is None else self.limits[limit]
            self.jobs.append(self.scheduler.spawn(coro, priority=level, limit=limit, counter=self.live))
        elif kind == "open":
            self.gates[args[0]].done()
            self.gates[args[0]].add()
        elif kind == "cancel":
            pick(self.jobs, args[0]).cancel()
        else:
            pick(self.jobs, args[0]).priority = args[1]

    async def follow(self, me, script, stubborn):
        self.log.append((me, "start"))
        for kind, *args in script:
            try:
                if kind == "yield":
                    await ka.maybe_yield()
                elif kind == "gate":
                    await self.gates[args[0]].wait()
                elif kind == "join":
                    if (other := pick(self.jobs, args[0])) is not self.jobs[me]:
                        await other
                else:
                    self.act(kind, *args)
                self.log.append((me, kind))
            except asyncio.CancelledError:
                self.log.append((me, "interrupted"))
                if not stubborn:
                    raise

    async def settle(self):
        while any(self.scheduler.stats().ready.values()):
            await asyncio.sleep(0)

    def close(self):
        self.runner.run(self.wind_down())
        self.runner.close()

    async def wind_down(self):
        for _ in range(
            5 * len(self.jobs)
        ):  # a stubborn job needs one cancellation for each wait in its script
            for job in self.scheduler.jobs():
                job.cancel()
            await self.settle()
        await self.scheduler.aclose()


@dataclass(eq=False)
class Entry:
    level: int
    steps: object = None
    age: int = 0
    waits_for: object = None  # a gate's number or an Entry
    cancel: bool = False
    outcome: str = "pending"
    limit: int | None = None  # that it holds a slot of, or waits behind
    ancestors: list = field(default_factory=list)


class Model:
    def __init__(self):
        self.jobs, self.ready, self.parked, self.log = [], [], [], []
        self.holders = [[] for _ in LIMITS]
        self.behind = [[] for _ in LIMITS]
        self.ages = itertools.count()

    def enqueue(self, queue, job):
        job.age = next(self.ages)
        queue.append(job)

    def take_next(self, queue):
        queue.remove(job := min(queue, key=lambda each: (each.level, each.age)))
        return job

    def wake(self, job):
        self.parked.remove(job)
        job.waits_for = None
        self.enqueue(self.ready, job)

    def wake_all(self, target):
        for job in [each for each in self.parked if each.waits_for == target]:
            self.wake(job)

    def act(self, caller, kind, *args):
        if kind == "spawn":
            self.spawn(caller, *args)
        elif kind == "open":
            self.wake_all(args[0])
        elif kind == "cancel":
            self.cancel(pick(self.jobs, args[0]), [])
        else:
            pick(self.jobs, args[0]).level = args[1]

    def spawn(self, caller, script, level, limit, stubborn):
        job = Entry(level if level is not None else caller.level if caller else ka.Priority.MEDIUM)
        job.steps = self.follow(job, len(self.jobs), script, stubborn)
        job.ancestors = [caller, *caller.ancestors] if caller else []
        self.jobs.append(job)
        if limit is not None and not any(each in self.holders[limit] for each in job.ancestors):
            job.limit = limit
            if len(self.holders[limit]) == LIMITS[limit]:
                return self.enqueue(self.behind[limit], job)
            self.holders[limit].append(job)
        self.enqueue(self.ready, job)

    def cancel(self, job, passed):
        passed.append(job)
        if isinstance(job.waits_for, Entry) and job.waits_for not in passed:
            return self.cancel(job.waits_for, passed)
        job.cancel = True
        if job in self.parked:
            self.wake(job)
        elif job.limit is not None and job in self.behind[job.limit]:
            self.behind[job.limit].remove(job)
            self.enqueue(self.ready, job)

    def follow(self, job, me, script, stubborn):
        self.log.append((me, "start"))
        for kind, *args in script:
            try:
                if kind == "yield":
                    yield None
                elif kind == "gate":
                    yield args[0]
                elif kind == "join":
                    other = pick(self.jobs, args[0])
                    if other is not job and other.outcome == "pending":
                        yield other
                    if other.outcome == "cancelled":
                        raise asyncio.CancelledError
                else:
                    self.act(job, kind, *args)
                self.log.append((me, kind))
            except asyncio.CancelledError:
                self.log.append((me, "interrupted"))
                if not stubborn:
                    raise

    def settle(self):
        while self.ready:
            job = self.take_next(self.ready)
            cancel, job.cancel = job.cancel, False
            try:
                target = job.steps.throw(asyncio.CancelledError()) if cancel else next(job.steps)
            except StopIteration:
                self.end(job, "cancelled" if job.cancel else "done")
            except asyncio.CancelledError:
                self.end(job, "cancelled")
            else:
                self.suspend(job, target)

    def suspend(self, job, target):
        if target is None:
            return self.enqueue(self.ready, job)
        job.waits_for = target
        self.parked.append(job)
        if job.cancel:
            job.cancel = False
            self.cancel(job, [])

    def end(self, job, outcome):
        job.outcome = outcome
        self.wake_all(job)
        if job.limit is not None and job in self.holders[job.limit]:
            self.holders[job.limit].remove(job)
            if self.behind[job.limit]:
                self.holders[job.limit].append(following := self.take_next(self.behind[job.limit]))
                self.enqueue(self.ready, following)


class RunOrder(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.real, self.model = Real(), Model()

    def both(self, step):
        self.real.act(*step)
        self.model.act(None, *step)

    @stateful.initialize(dice=seeds)
    def begin(self, dice):
        self.spawn_some(dice)

    @stateful.rule(dice=seeds)
    def spawn_some(self, dice):
        for _ in range(dice.randint(1, 6)):
            self.both(spawn(dice))

    @stateful.rule(dice=seeds)
    def act_from_outside(self, dice):
        for _ in range(dice.randint(1, 4)):
            self.both(action(dice))

    @stateful.rule()
    def run(self):
        self.real.runner.run(self.real.settle())
        self.model.settle()

    @stateful.invariant()
    def agree(self):
        assert self.real.log == self.model.log
        assert [
            (job.priority, "cancelled" if job.cancelled() else "done" if job.done() else "pending")
            for job in self.real.jobs
        ] == [(job.level, job.outcome) for job in self.model.jobs]
        pending = [job for job in self.real.jobs if not job.done()]
        assert (self.real.scheduler.jobs(), self.real.live.value) == (pending, len(pending))

    def teardown(self):
        self.real.close()
        assert [job for job in self.real.jobs if not job.cancelled() and job.exception()] == []


# Hypothesis asks the collector what holds its generator, and these tests run on a frozen heap.
@pytest.mark.filterwarnings("ignore:It looks like `register_random`")
def test_random_sequences_run_in_the_order_of_the_model():
    settings = hypothesis.settings(
        max_examples=100,
        stateful_step_count=15,
        derandomize=True,
        database=None,
        phases=[hypothesis.Phase.generate],  # shrinking a failure would outlast the hang guard
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    stateful.run_state_machine_as_test(RunOrder, settings=settings)
