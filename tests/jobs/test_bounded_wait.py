"""Every ready job steps within a bound, whatever else keeps the engine busy.

A seed fixes a program: endless jobs, and beside them errands that must all end. Time is the fake clock's.

KEROSENE_WAIT_SEEDS=100000        runs that many seeds
KEROSENE_WAIT_FIRST_SEED=10000    begins there, to split a long run or to repeat one seed
"""

import asyncio
import contextlib
import math
import os
import random
import signal

import anyio
import pytest

import kerosene_async as ka
from tests.frames.display import Display
from tests.frames.support import hooks
from tests.jobs.support import HIGH, LOW, MEDIUM
from tests.support import FakeTimer
from tests.virtual import SIGNALS, default_signals, raise_handled, seldom_collecting

FIRST = int(os.environ.get("KEROSENE_WAIT_FIRST_SEED", "0"))
END = FIRST + int(os.environ.get("KEROSENE_WAIT_SEEDS", "300"))
BATCH = 100

SLICE = 0.0005
LEAST_WORK = 1e-5  # what a round of work counts as while the clock stands still

# For each driver: the engine's options, the seconds that a frame takes, and how often it is chosen.
DRIVERS = {
    "on time": ({"fps": 250}, 0.001, 8),
    "late": ({"fps": 250}, 0.01, 8),
    "uncapped": ({"fps": math.inf}, 0.0005, 8),
    "stepped": ({"fps": None}, 0.001, 8),
    "hosted": ({}, 0.002, 4),
    "vsync": ({"vsync": True}, 1 / 30 - 0.0002, 2),  # with no time to spare
}


class Program:
    def __init__(self, seed, minimum_share=None):
        self.dice = dice = random.Random(seed)
        (self.driver,) = dice.choices(list(DRIVERS), [weight for *_, weight in DRIVERS.values()])
        options, self.frame_cost, _ = DRIVERS[self.driver]
        self.is_frozen = self.driver in ("uncapped", "stepped", "hosted") and dice.random() < 0.05
        self.timer, self.display = FakeTimer(), Display(30)
        self.lock, self.limit = dice.choice([ka.Lock, ka.Lock, asyncio.Lock])(), ka.Limit(1)
        self.shares = [None, ka.Share(0.5), ka.Share(2)] if dice.random() < 0.3 else [None]
        self.errands = []
        self.stops_at = dice.choice([1, 3, math.inf, math.inf, math.inf])  # the index of a frame
        # A signal asks for the stop, and a stepped engine has nothing that handles one.
        self.signal = dice.choice(SIGNALS) if self.driver != "stepped" and dice.random() < 0.25 else None
        self.is_stopping = False
        self.work = 0.0
        self.ready_since = {}  # by a token for each wait, the oldest first
        self.failure = None
        share = dice.choice([0.05, 0.05, 0.2, 1 / 3])
        # Up to twenty jobs are ahead in a level. Each step must be earned, or find a gap between frames.
        self.bound = 20 * (0.3 if self.driver == "vsync" else max(4 * SLICE / share, 3 * self.frame_cost))
        self.engine = ka.Engine(
            [
                hooks("hogs", start=self.start_hogs, update=self.update, present=self.present),
                hooks("errands", start=self.start_errands, stop=self.maybe_wait),
            ],
            timer=self.timer,
            time_slice=0 if self.is_frozen else dice.choice([0, SLICE]),
            minimum_share=share if minimum_share is None else minimum_share,
            adopt_tasks=dice.random() < 0.8,
            workers=0,
            grace=0,
            **options,
        )

    def run(self, runner):
        """Return what went wrong, if anything."""
        with contextlib.suppress(*[KeyboardInterrupt] if self.signal is signal.SIGINT else []):
            if self.driver == "hosted":
                with self.engine.hosted() as host:
                    while host.tick(0.01, budget=0):
                        pass
            elif self.signal is not None:
                ka.run(self.engine, watchdog=None, manage_gc=False)
            else:
                runner.run(self.live())
        return self.failure

    def stop(self):
        """Only once by a signal, since a second Ctrl-C ends the process."""
        is_first, self.is_stopping = not self.is_stopping, True
        if is_first and self.signal is not None:
            raise_handled(self.signal)
        elif self.signal is None or self.failure:
            self.engine.stop()

    async def live(self):
        async with self.engine as engine:
            while self.driver == "stepped" and engine.running:
                await engine.step(dt=0 if self.is_frozen else 0.004)
            await engine.wait_stopped()

    def spend(self, seconds):
        """Return whether to go on. After a failure nothing is endless any more, so that the run ends."""
        seconds = 0 if self.is_frozen else seconds
        self.timer.advance(seconds)
        self.work += max(seconds, LEAST_WORK)
        if self.work - next(iter(self.ready_since.values()), self.work) > self.bound:
            self.failure = self.failure or "a ready job did not step"
        if self.work > 10 * self.bound:
            self.failure = self.failure or "the errands did not end"
        return self.failure is None

    async def pause(self):
        token = object()
        self.ready_since[token] = self.work
        try:
            await (asyncio.sleep(0) if self.dice.random() < 0.5 else ka.maybe_yield())
        finally:
            del self.ready_since[token]

    def spawn(self, coro, priority, **options):
        return ka.spawn(coro, priority=priority, share=self.dice.choice(self.shares), **options)

    # The endless jobs.

    async def start_hogs(self, ctx):
        kinds = [ka.maybe_yield, lambda: asyncio.sleep(0), self.hand_over, self.hold_lock, self.take_slot]
        pause = self.dice.choice(kinds)
        for _ in range(3 if pause in (self.hold_lock, self.take_slot) else self.dice.randint(1, 2)):
            self.spawn(
                self.hog(pause, self.dice.choice([SLICE, 3 * SLICE])), self.dice.choice([HIGH, MEDIUM])
            )

    async def hog(self, pause, cost):
        while self.spend(cost):
            await pause()
        self.stop()

    async def hand_over(self):
        await ka.spawn(self.compute(rounds=0))

    async def hold_lock(self):
        async with self.lock:
            await asyncio.sleep(0)

    async def take_slot(self):
        await ka.spawn(asyncio.sleep(0), limit=self.limit)

    # The hooks.

    async def start_errands(self, ctx):
        self.ctx = ctx
        await self.maybe_wait(ctx)
        kinds = [
            *(self.compute, self.hold_lock, self.take_slot, self.load_asset),
            *(self.play_scene, self.replace_scene, self.gather_tasks, ka.next_frame),
            *(self.cancel_by_anyio, self.cancel_anyio_group),
        ]
        for kind in self.dice.sample(kinds, self.dice.randint(1, 3)):
            self.errands.append(self.spawn(kind(), self.dice.choice([HIGH, MEDIUM, LOW, LOW])))

    async def update(self, frame):
        self.spend(self.frame_cost)
        if frame.index == 0:
            await self.maybe_wait(frame)
        if frame.index >= self.stops_at or all(job.done() for job in self.errands):
            self.stop()

    async def present(self, frame):
        if self.driver == "vsync":
            self.timer.now = self.display.flip(self.timer.now)

    async def maybe_wait(self, _):
        """For a LOW job, in a way that lends it no priority."""
        if self.dice.random() < 0.3:
            job, pause = self.spawn(self.compute(), LOW), self.dice.choice([ka.maybe_yield, self.poll])
            while not job.done() and self.spend(SLICE):
                await pause()

    async def poll(self):
        await asyncio.sleep(0)

    # The errands.

    async def compute(self, _=None, rounds=2):
        for _ in range(rounds):
            self.spend(self.dice.choice([0, 0, SLICE / 10, SLICE]))
            await self.pause()

    async def load_asset(self, ctx=None):
        assets = (ctx or self.ctx).assets(1000)
        await assets.request("key", self.dice.choice([self.compute, bytes]), 1, size=1, priority=LOW)

    async def play_scene(self):
        scene = await self.ctx.start(hooks("scene", start=self.maybe_wait, stop=self.maybe_wait))
        await scene.aclose()

    async def replace_scene(self):
        async def load_and_leave(ctx):
            await self.load_asset(ctx)
            ctx.spawn(self.compute(), priority=LOW).add_done_callback(lambda _: ctx.close())

        scene = await self.ctx.start(hooks("first", stop=self.maybe_wait))
        await scene.replace(hooks("second", start=load_and_leave)).wait_closed()

    async def cancel_anyio_group(self):
        """One task cancels the group and cleans up, while the other may be in line for the lock."""

        async def cancel_and_clean_up():
            try:
                await asyncio.wait([job])
                group.cancel_scope.cancel()
                await asyncio.Event().wait()
            finally:
                with anyio.CancelScope(shield=True):
                    await self.compute()

        job = self.spawn(self.compute(), LOW)
        async with anyio.create_task_group() as group:
            group.start_soon(cancel_and_clean_up)
            group.start_soon(self.hold_lock)

    async def cancel_by_anyio(self):
        with anyio.CancelScope() as scope:

            async def cancel_and_wait(_):
                scope.cancel()
                await asyncio.Event().wait()

            await ka.map(cancel_and_wait, range(2), priority=LOW)

    async def gather_tasks(self):
        await asyncio.gather(self.compute(), self.compute())


@pytest.fixture(autouse=True)
def surroundings(monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", "0")  # or each pool would read the system's CPU quota
    with default_signals(), seldom_collecting():
        yield


@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_every_ready_job_steps_within_a_bound(first):
    with asyncio.Runner() as runner:
        for seed in range(first, min(first + BATCH, END)):
            program = Program(seed)
            assert program.run(runner) is None, f"seed {seed}, {program.driver}"
            for job in program.errands:
                if program.stops_at == math.inf:
                    job.result()
                else:
                    assert job.cancelled() or isinstance(job.exception(), ka.ClosedError | None)


def test_these_programs_do_starve_jobs_with_no_minimum_share():
    with asyncio.Runner() as runner:
        assert any(Program(seed, minimum_share=0).run(runner) for seed in range(20))
