"""Random scripts for jobs, and their run on a real scheduler. `order_model` runs the same on plain lists."""

import asyncio

import kerosene_async as ka
from kerosene_async._core import Instrument
from tests.support import FakeTimer, turns

LIMITS = (1, 2)
PERMITS = (1, 1, 1, 2)  # three locks and a semaphore
WEIGHTS = (1, 3)
GATES = 2


class Writer:
    """Writes steps at random. `features` may hold "followers", "locks" and "shares"."""

    def __init__(self, dice, features):
        self.dice, self.features = dice, features

    def action(self):
        dice = self.dice
        back = dice.randrange(12)  # which job, counted back from the newest
        change = ("priority", back, dice.choice(list(ka.Priority)))
        return dice.choice([change, change, change, ("cancel", back), ("open", dice.randrange(GATES))])

    def wait(self):
        dice = self.dice
        return dice.choice(
            [("yield",), ("yield",), ("gate", dice.randrange(GATES)), ("join", dice.randrange(12))]
        )

    def spawn(self, depth=2):
        dice = self.dice
        level = dice.choice([None, None, *ka.Priority])
        limit = dice.choice([None, None, None, *range(len(LIMITS))])
        share = dice.choice([None, *range(len(WEIGHTS))]) if "shares" in self.features else None
        return "spawn", self.body(depth), level, limit, share

    def body(self, depth):
        stubborn = self.dice.random() < 0.5  # it goes on with its script after a cancellation
        return self.script(depth, 6), stubborn

    def script(self, depth, longest):
        kinds = ["wait", "wait", "action", "action"]
        if depth:
            kinds += ["spawn", "spawn"]
            kinds += ["task", "group", "map"] if "followers" in self.features else []
        kinds += ["hold"] * (longest // 2) if "locks" in self.features else []
        return [
            self.step(self.dice.choice(kinds), depth, longest) for _ in range(self.dice.randrange(longest))
        ]

    def step(self, kind, depth, longest):
        dice = self.dice
        if kind == "hold":
            lock = dice.choice([0, 0, -1, *range(len(PERMITS))])  # two of them are crowded
            # It waits first, so that the rest often runs on a loan.
            rest = self.script(depth, longest - 2) if longest > 2 else []
            return kind, lock, [self.wait(), *rest]
        if kind == "spawn":
            return self.spawn(depth - 1)
        if kind == "task":
            return kind, self.body(depth - 1)
        if kind == "group":
            return kind, [self.spawn(depth - 1)[1:] for _ in range(2)], self.script(depth - 1, 3)
        if kind == "map":
            return kind, [self.body(depth - 1) for _ in range(2)], dice.choice([None, None, *ka.Priority])
        return self.wait() if kind == "wait" else self.action()


def pick(items, back):
    return items[-1 - back % len(items)]


class Steps(Instrument):
    def __init__(self):
        self.jobs = []

    def stepped(self, job, start, end):
        self.jobs.append(job)


class Real:
    """No time passes, so no level is ever owed any, and `maybe_yield()` always suspends."""

    def __init__(self, adopt_tasks):
        self.runner = asyncio.Runner()
        self.scheduler = ka.Scheduler(time_slice=0, timer=FakeTimer(), adopt_tasks=adopt_tasks)
        self.runner.run(self.scheduler.__aenter__())
        self.steps = Steps()
        self.scheduler._dispatcher.instruments.attach(self.steps)
        self.limits = [ka.Limit(size) for size in LIMITS]
        self.locks = [ka.Lock() if permits == 1 else ka.Semaphore(permits) for permits in PERMITS]
        self.shares = [ka.Share(weight) for weight in WEIGHTS]
        self.gates = [ka.Counter() for _ in range(GATES)]
        for gate in self.gates:
            gate.add()
        self.live = ka.Counter()
        self.jobs, self.counted, self.adopted, self.plain_tasks, self.log = [], [], [], [], []

    def act(self, kind, *args):
        if kind == "spawn":
            self.spawn(self.scheduler, *args)
        elif kind == "task":
            self.jobs.append(asyncio.create_task(self.live_out(len(self.jobs), *args[0])))
            self.adopted.append(self.jobs[-1])
        elif kind == "open":
            self.gates[args[0]].done()
            self.gates[args[0]].add()
        elif kind == "cancel":
            pick(self.jobs, args[0]).cancel()
        elif kind == "priority":
            pick(self.jobs, args[0]).priority = args[1]
        elif kind == "plain acquire":
            self.plain_tasks.append(self.runner.get_loop().create_task(self.locks[args[0]].acquire()))
        else:
            self.locks[args[0]].release()

    def spawn(self, into, body, level, limit, share):
        job = into.spawn(
            self.live_out(len(self.jobs), *body),
            priority=level,
            limit=None if limit is None else self.limits[limit],
            share=None if share is None else self.shares[share],
            counter=self.live,
        )
        self.jobs.append(job)
        self.counted.append(job)

    def items(self, bodies):
        for body in bodies:
            yield len(self.jobs), *body
            self.jobs.append(self.scheduler.jobs()[-1])  # the map has just spawned it

    async def live_out(self, me, script, stubborn):
        self.log.append((me, "start", ka.current_priority()))
        for step in script:
            try:
                await self.follow(me, [step])
            except asyncio.CancelledError:
                self.log.append((me, "interrupted", ka.current_priority()))
                if not stubborn:
                    raise

    async def follow(self, me, script):
        for kind, *args in script:
            if kind == "yield":
                await ka.maybe_yield()
            elif kind == "gate":
                await self.gates[args[0]].wait()
            elif kind == "join":
                if (other := pick(self.jobs, args[0])) is not self.jobs[me]:
                    await other
            elif kind == "hold":
                async with self.locks[args[0]]:
                    await self.follow(me, args[1])
            elif kind == "group":
                async with ka.JobGroup() as group:
                    for member in args[0]:
                        self.spawn(group, *member)
                    await self.follow(me, args[1])
            elif kind == "map":
                await ka.map(lambda item: self.live_out(*item), self.items(args[0]), priority=args[1])
            else:
                self.act(kind, *args)
            self.log.append((me, kind, ka.current_priority()))

    async def settle(self):
        await turns(1)  # for a new plain task
        while any(self.scheduler.stats().ready.values()):
            await turns(1)
        await turns(2)  # for one that was given a permit

    def close(self):
        self.runner.run(self.wind_down())
        self.runner.close()

    async def wind_down(self):
        for task in self.plain_tasks:
            task.cancel()
        while pending := [job for job in self.jobs if not job.done()]:
            for job in pending:  # cancel() would never free a member of a group that awaits its leader
                job._interrupt(asyncio.CancelledError())
            await self.settle()
        await self.settle()
        await self.scheduler.aclose()
