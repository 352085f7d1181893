"""Shows that nothing piles up: ten million jobs on one engine, then 1,000 engine start-stop cycles.

    python benchmarks/soak.py [--quick]

Each half warms up, then samples the process ten times. The exit status is 1 if resident memory, Python's
allocated blocks, threads or file descriptors grew, and did so again in a second pass. Linux and macOS.
"""

import argparse
import asyncio
import contextlib
import functools
import gc
import logging
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields

import uvloop

import kerosene_async as ka

SAMPLES = 10
BATCH = 1_000
JOBS_PER_ROUND = 10 * BATCH
# An engine's statistics remember 600 frames. They grow until all of those have numbers past Python's shared
# small ints, which end at 1,024 on 3.15.
WARM_UP_FRAMES = 1024 + 600
LOOP_REST = 0.05  # loops drop cancelled timers and closed handles on a later turn
ENGINE_REST = 1.1  # an engine keeps a note of each failure for a second, to log those that nobody reads
PRIORITIES = tuple(ka.Priority)


@dataclass(frozen=True)
class Sample:
    resident_kb: int
    blocks: int
    threads: int
    descriptors: int


# Allocators keep a few arenas and caches, whatever the length of the run. In a full run, one object left by
# each cycle or by each 10,000 jobs is over the allowance.
ALLOWED_GROWTH = Sample(resident_kb=4096, blocks=500, threads=0, descriptors=0)


def sample() -> Sample:
    gc.collect()
    # The method cache holds attribute names until they collide, so it fills slowly, up to a fixed size.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return Sample(
        resident_kb=(ka.memory.snapshot().resident or 0) // 1024,
        blocks=sys.getallocatedblocks(),
        threads=threading.active_count(),
        descriptors=len(os.listdir("/dev/fd")),
    )


class Planned(Exception):
    """A failure that the workload causes on purpose."""


class Tally(logging.Handler):
    """Counts the planned failures that are logged, and prints any other record."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.planned = self.other = 0

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and isinstance(record.exc_info[1], Planned):
            self.planned += 1
        else:
            self.other += 1
            print(self.format(record), file=sys.stderr)


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected!r}, found {found!r}")


async def work(n: int) -> int:
    await ka.maybe_yield()
    if n % 8 == 0:
        await asyncio.sleep(0)
    return n


async def fail() -> None:
    raise Planned(bytes(100))


def blocking(n: int) -> int:
    if n % 50 == 49:
        raise Planned(n)
    return n


class Mix(ka.Module):
    """A round is JOBS_PER_ROUND jobs. The counters, limit and pool last, so a leak has somewhere to stay."""

    async def start(self, ctx: ka.Ctx) -> None:
        self.ctx = ctx
        self.counter = ka.Counter()
        self.never_zero = ka.Counter()
        self.never_zero.add()
        self.limit = ka.Limit(20)
        self.pool = ctx.pool("calls", 2)

    async def update(self, frame: ka.Frame) -> None:
        """Keeps frames running, so that they cut into the jobs' slices."""

    async def round(self) -> None:
        parts = (self.counted, self.grouped, self.limited, self.mapped, self.cancelled, self.failed)
        for part in (*parts, self.pooled, self.scoped):
            await part()

    async def counted(self) -> None:
        for n in range(3 * BATCH):
            self.ctx.spawn(work(n), priority=PRIORITIES[n % 3], counter=self.counter)
        await self.counter.wait()

    async def grouped(self) -> None:
        async def squad() -> None:
            async with ka.JobGroup() as group:
                for n in range(9):
                    group.spawn(work(n))

        await asyncio.gather(*(self.ctx.spawn(squad()) for _ in range(BATCH // 10)))

    async def limited(self) -> None:
        jobs = [self.ctx.spawn(work(n), limit=self.limit, counter=self.counter) for n in range(BATCH)]
        for job in jobs[::5]:
            job.priority = ka.Priority.HIGH
        await self.counter.wait()
        check("limited jobs", [job.result() for job in jobs], list(range(BATCH)))

    async def mapped(self) -> None:
        check("map", await ka.map(work, range(BATCH), priority=ka.Priority.LOW), list(range(BATCH)))

    async def cancelled(self) -> None:
        """While queued, behind the limit, and parked on a counter, a timer and game time."""
        waits = (self.never_zero.wait, lambda: asyncio.sleep(3600), lambda: ka.sleep(3600))
        jobs = [
            self.ctx.spawn(waits[n % 3](), limit=None if n % 4 else self.limit, counter=self.counter)
            for n in range(BATCH - 1)
        ]
        for job in jobs[::7]:
            job.cancel()
        await self.ctx.spawn(work(0), priority=ka.Priority.LOW)
        for job in jobs:
            job.cancel()
        await self.counter.wait()
        check("cancelled jobs", sum(job.cancelled() for job in jobs), len(jobs))

    async def failed(self) -> None:
        """Seen by nobody, by an await, by a counter and by a group."""
        self.ctx.spawn(fail())
        for _ in range(99):
            with contextlib.suppress(Planned):
                await self.ctx.spawn(fail())
        seen = 0
        try:
            for n in range(BATCH - 200):
                self.ctx.spawn(work(n) if n % 4 else fail(), counter=self.counter)
            await self.counter.wait()
        except* Planned as errors:
            seen += len(errors.exceptions)
        try:
            async with ka.JobGroup() as group:
                for _ in range(99):
                    group.spawn(self.never_zero.wait())
                group.spawn(fail())
        except* Planned as errors:
            seen += len(errors.exceptions)
        check("failures", seen, (BATCH - 200) // 4 + 1)

    async def pooled(self) -> None:
        jobs = [self.ctx.spawn(self.pool.run(blocking, n), priority=PRIORITIES[n % 3]) for n in range(BATCH)]
        outcomes = await asyncio.gather(*jobs, return_exceptions=True)
        check("failed calls", sum(isinstance(each, Planned) for each in outcomes), BATCH // 50)
        for call in [self.pool.submit(abs, n, counter=self.counter) for n in range(100)][::2]:
            call.cancel()
        await self.counter.wait()

    async def scoped(self) -> None:
        for room in range(10):
            async with self.ctx.scope(f"room{room}") as scope:
                for _ in range(BATCH // 10 - 1):
                    scope.spawn(self.never_zero.wait())
                await scope.spawn(work(room))


@dataclass(frozen=True)
class Letter:
    text: bytes


class Busy(ka.Module):
    """Uses one of everything that a module can own, and is stopped with all of it under way."""

    async def start(self, ctx: ka.Ctx) -> None:
        self.ctx = ctx
        self.signs_of_life = {name: asyncio.Event() for name in ("thread", "ticker", "room", "frame")}
        self.crash = threading.Event()
        ctx.mailbox.on(Letter, lambda letter: self.signs_of_life["thread"].set())
        ctx.thread("post", self.post)
        ctx.ticker("tick", functools.partial(self.tick, "ticker"), hz=1000)
        ctx.service("serve", asyncio.sleep(3600))
        ctx.command("soak", lambda: "wet")
        ctx.registry().add(bytes(100), on_unload=len)
        room = ctx.scope("room")
        room.ticker("tick", functools.partial(self.tick, "room"), hz=1000)
        room.spawn(ka.sleep(3600))
        pool = ctx.pool("calls", 2)
        await ka.map(lambda n: pool.run(abs, n), range(20))
        await ctx.streaming.load("level", bytes, 10_000)
        async with ctx.scope("level") as level:
            level.thread("idle", lambda token: token.sleep(3600))
            await level.pool("calls", 1).run(abs, 0)

    async def update(self, frame: ka.Frame) -> None:
        frame.spawn(work(0))
        self.signs_of_life["frame"].set()

    def post(self, token: ka.StopToken) -> None:
        while not token.sleep(0.001):
            self.ctx.mailbox.post(Letter(bytes(100)))
            if self.crash.is_set():
                raise Planned

    def tick(self, name: str, dt: float) -> None:
        self.ctx.mailbox.call(self.signs_of_life[name].set)


async def cycle(number: int) -> None:
    """One engine's life. Of every four, one ends by stop(), one by a crash and two by leaving the block."""
    busy = Busy()
    crashed = False
    try:
        async with ka.Engine([busy], fps=500, workers=2) as engine:
            for sign in busy.signs_of_life.values():
                await sign.wait()
            if number % 4 == 0:
                engine.stop()
                await engine.wait_stopped()
            elif number % 4 == 1:
                busy.crash.set()
                await asyncio.Event().wait()
    except ka.EngineThreadError:
        crashed = True
    check("a crash", crashed, number % 4 == 1)


async def watch(
    unit: str, step: Callable[[int], Awaitable[object]], steps: int, size: int, rest: float
) -> list[str]:
    """Warm up, and return what then keeps growing. A cache that a rare path fills grows only once."""
    for number in range(max(40, steps // 50)):
        await step(number)
    return await grown(unit, step, steps, size, rest) and await grown(unit, step, steps, size, rest)


async def grown(
    unit: str, step: Callable[[int], Awaitable[object]], steps: int, size: int, rest: float
) -> list[str]:
    """Run `steps` steps, print samples taken after a `rest`, and return what grew."""
    names = [field.name for field in fields(Sample)]
    print(f"\n{unit:>12}", *(f"{name:>12}" for name in names))
    sample()  # without a GIL, what the first collection frees is still counted until the second
    done = 0
    first: Sample | None = None
    for index in range(SAMPLES + 1):
        while done < steps * index // SAMPLES:
            await step(done)
            done += 1
        await asyncio.sleep(rest)
        last = sample()
        first = first or last
        print(f"{done * size:>12,}", *(f"{getattr(last, name):>12,}" for name in names), flush=True)
    growth = {name: getattr(last, name) - getattr(first, name) for name in names}
    print(f"{'growth':>12}", *(f"{amount:>+12,}" for amount in growth.values()))
    return [
        f"{name} grew by {amount:,} in {steps * size:,} {unit}; {getattr(ALLOWED_GROWTH, name):,} is allowed"
        for name, amount in growth.items()
        if amount > getattr(ALLOWED_GROWTH, name)
    ]


async def soak(jobs: int, cycles: int) -> list[str]:
    tally = Tally()
    logging.getLogger().addHandler(tally)
    load = Mix()
    async with ka.Engine([load], fps=1000, workers=2) as engine:
        await ka.wait_frames(WARM_UP_FRAMES)

        async def one_round(number: int) -> None:
            before = engine.stats().jobs.spawned, tally.planned
            await load.round()
            check("a full round", engine.stats().jobs.spawned - before[0] >= JOBS_PER_ROUND, True)
            check("failures logged", tally.planned - before[1], 1)
            check("jobs left", engine.stats().jobs.live, 0)

        problems = await watch("jobs", one_round, -(-jobs // JOBS_PER_ROUND), JOBS_PER_ROUND, ENGINE_REST)
    problems += await watch("cycles", cycle, cycles, 1, LOOP_REST)
    if tally.other:
        problems.append(f"{tally.other} unplanned errors were logged")
    return problems


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="200,000 jobs and 40 cycles")
    parser.add_argument("--jobs", type=count, help="default: 10000000")
    parser.add_argument("--cycles", type=count, help="default: 1000")
    parser.add_argument("--stock", action="store_true", help="use asyncio's own loop, not uvloop")
    args = parser.parse_args()
    jobs, cycles = (200_000, 40) if args.quick else (10_000_000, 1_000)
    run = asyncio.run if args.stock else uvloop.run
    core = "compiled" if ka.COMPILED else "interpreted"
    print(f"Python {sys.version.split()[0]}, {'stock loop' if args.stock else 'uvloop'}, {core} core")
    problems = run(soak(args.jobs or jobs, args.cycles or cycles))
    print("", *(problems or ["Flat."]), sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
