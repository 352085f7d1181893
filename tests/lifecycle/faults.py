"""A random engine, made from a seed, with faults planted wherever a user's code can run."""

import asyncio
import contextlib
import itertools
import math
import random
import threading
from collections import Counter

import kerosene_async as ka
from tests.lifecycle.support import forever, stubborn
from tests.lifecycle.tangles import KINDS, Tangles
from tests.support import turns

FAULTS = ("raise", "raise", "exit", "hang", "stubborn", "cancelled", "cancel host", "cancel tasks", "stop")
FRAME_HOOKS = ("fixed_update", "update", "render")
WORK = ("job", "service", "thread", "ticker", "call", "handler")
FATAL = {"preload", "start", "stop", "service", "thread", "ticker", *FRAME_HOOKS}

# Only a module with a planted hang gets the short timeout, so a slow machine leaves nothing else behind.
SHORT, LONG = 0.01, 30


class Injected(Exception):
    def __init__(self, site):
        super().__init__(site)
        self.site = site


class Site:
    """One place where user code runs: it does `fault` after `delay` turns, or `late`, once told to stop."""

    def __init__(self, world, module, kind, scoped=False):
        rng = world.rng
        self.world, self.module, self.kind, self.scoped = world, module, kind, scoped
        self.fault = rng.choice(FAULTS) if rng.random() < world.fault_rate else None
        self.delay = rng.choice((0, 0, 1, 3, 10))
        self.late = kind in ("job", "loose job", "service", "thread") and rng.random() < 0.5
        self.by_cancel = rng.random() < 0.5
        self.begun = self.fired = False
        on_loop = kind == "handler" or (kind in ("ticker", "call") and not world.workers)
        on_loop |= kind == "ticker" and world.virtual
        if (self.hangs and on_loop) or (kind == "call" and self.fault == "exit"):
            self.fault = "raise"  # nothing can interrupt the loop's thread; a call's exit is its result
        world.sites.append(self)

    def __repr__(self):
        return f"{self.module}.{'scoped ' * self.scoped}{self.kind}: {'late ' * self.late}{self.fault}"

    @property
    def hangs(self):
        return self.fault in ("hang", "stubborn")

    @property
    def fatal(self):
        return self.kind in FATAL and not self.scoped

    async def run(self):
        with self.world.busy(self):
            if self.late:
                with contextlib.suppress(asyncio.CancelledError):
                    await forever()
            await turns(self.delay)
            if self.strike():
                await (stubborn() if self.fault == "stubborn" else forever())

    def run_blocking(self, token=None):
        with self.world.busy(self):
            if self.late:
                token.sleep(LONG)
            if self.strike():
                self.world.release.wait(LONG)

    def strike(self):
        """Do the fault, the first time. Return whether the caller should now hang."""
        world, fault = self.world, None if self.fired else self.fault
        self.fired = True
        if fault in ("raise", "exit"):
            error = Injected(self) if fault == "raise" else SystemExit(next(world.codes))
            world.raised.append((self, error, threading.get_ident() == world.thread))
            raise error
        if fault == "cancelled":
            raise asyncio.CancelledError
        hangs = fault in ("hang", "stubborn")
        if fault == "stop" or (hangs and not self.by_cancel):
            world.engine.stop()
        elif fault is not None:
            with contextlib.suppress(RuntimeError):  # a thread that was left behind may outlive the loop
                world.loop.call_soon_threadsafe(world.cancel, fault == "cancel tasks")
        return hangs


class Part:
    """The behaviour of one module, which `build` dresses as one of the kinds."""

    def __init__(self, world, name, kind):
        rng = world.rng
        self.world, self.name, self.kind = world, name, kind
        hooks = ["start", "stop"]
        if kind in ("class", "game"):
            hooks += ["preload", *rng.sample([*FRAME_HOOKS, "frame job"], rng.randint(0, 4))]
        self.hooks = {hook: Site(world, name, hook) for hook in hooks}
        kinds = [] if kind == "foreign" else [each for each in WORK if world.workers or each != "thread"]
        self.work = [
            (rng.choice(("preload", "start", "start", "stop")), Site(world, name, each, rng.random() < 0.3))
            for each in kinds
            if rng.random() < 0.4
        ]
        if kind == "foreign":
            self.work = [("start", Site(world, name, "job"))]

    async def hook(self, hook, ctx):
        world = self.world
        world.events.append((hook, self.name))
        if hook == "stop":
            world.busy_at_stop += [site for site in list(world.running) if site.module == self.name]
        world.tangles.enter(self.name, hook, ctx)
        for when, site in self.work:
            if when == hook:
                self.begin(site, ctx.scope("room") if site.scoped else ctx)
        await self.hooks[hook].run()
        if hook == "start":
            world.events.append(("started", self.name))

    def begin(self, site, ctx):
        site.begun = True
        if site.kind == "job":
            (ctx or ka).spawn(site.run(), priority=ka.Priority(site.delay % 3))
        elif site.kind == "service":
            ctx.service("service", site.run())
        elif site.kind == "thread":
            ctx.thread("thread", site.run_blocking)
        elif site.kind == "ticker":
            ctx.ticker("ticker", site.run_blocking, hz=1000)
        elif site.kind == "call":
            ctx.pool("pool").submit(site.run_blocking)
        else:
            message = type("Message", (), {})
            ctx.mailbox.on(message, lambda _: site.run_blocking())
            ctx.mailbox.post(message())

    def build(self, stop_timeout):
        part = self

        async def body(ctx):
            await part.hook("start", ctx)
            yield
            await part.hook("stop", ctx)

        if self.kind == "generator":
            return ka.module(name=self.name, stop_timeout=stop_timeout)(body)

        def method(hook):
            async def call(self, *args):
                if hook in FRAME_HOOKS:
                    if site := part.hooks.get("frame job"):
                        args[0].spawn(site.run())
                    await part.hooks[hook].run()
                else:
                    await part.hook(hook, None if part.kind == "foreign" else args[0])

            return call

        renamed = {
            "game": {"start": "setup", "stop": "shutdown"},
            "foreign": {"start": "__aenter__", "stop": "__aexit__"},
        }.get(self.kind, {})
        members = {renamed.get(hook, hook): method(hook) for hook in self.hooks if hook != "frame job"}
        base = {"game": ka.Game, "class": ka.Module, "foreign": object}[self.kind]
        return type("Random", (base,), {"name": self.name, "stop_timeout": stop_timeout, **members})()


class World:
    def __init__(self, seed, tangles=KINDS):
        self.rng = rng = random.Random(seed)
        self.fault_rate = rng.choice((0.02, 0.05, 0.1, 0.3))
        self.workers, self.virtual = rng.choice((0, 1, 2)), rng.random() < 0.5
        self.frames = rng.randint(0, 3)
        self.ending = rng.choice(("return", "raise", "stop", "cancel"))
        self.sites, self.events, self.raised, self.busy_at_stop = [], [], [], []
        self.running, self.codes, self.release = {}, itertools.count(1), threading.Event()
        self.thread = threading.get_ident()
        self.cancels, self.inside, self.outcome, self.body_error = 0, True, None, None
        kinds = rng.choices(("class", "generator", "foreign"), (2, 1, 1), k=rng.randint(0, 5))
        kinds += ["game"] * rng.randint(0, 1)
        self.parts = [Part(self, f"m{at}", kind) for at, kind in enumerate(kinds)]
        self.loose = Site(self, None, "loose job")

        hanging = [site for site in self.sites if site.hangs]
        foreign = {part.name for part in self.parts if part.kind == "foreign"}
        self.hasty = {site.module for site in hanging}
        self.engine_is_hasty = any(
            site.module in {None, *foreign} or site.kind in (*FRAME_HOOKS, "frame job") for site in hanging
        )
        self.hasty |= foreign if self.engine_is_hasty else set()
        self.tangles = Tangles(self, seed, tangles)
        modules = [part.build(SHORT if part.name in self.hasty else LONG) for part in self.parts]
        game = modules.pop() if "game" in kinds else None
        self.engine = ka.Engine(
            modules,
            game=game,
            fps=None if self.virtual else math.inf,
            fixed_hz=1000,
            workers=self.workers,
            stop_timeout=SHORT if self.engine_is_hasty else LONG,
            grace=rng.choice((0, 0.002)),
            time_slice=rng.choice((0, 0.0005)),
        )

    def __repr__(self):
        faults = [site for site in self.sites if site.fault and site.fired]
        kinds = dict(Counter(part.kind for part in self.parts))
        settings = f"workers={self.workers} virtual={self.virtual} ending={self.ending}"
        return f"<{kinds} {settings} {self.tangles.kinds} {faults}>"

    @contextlib.contextmanager
    def busy(self, site):
        self.running[site] = None
        try:
            yield
        finally:
            self.running.pop(site, None)

    def cancel(self, every_task=False):
        """Cancel the host, or with it every task, as asyncio.run() does when it ends."""
        if self.inside:
            self.cancels += 1
            for task in asyncio.all_tasks() - {self.main} if every_task else [self.host]:
                task.cancel()

    async def body(self):
        engine = self.engine
        with contextlib.suppress(ka.ClosedError):
            engine.scheduler.spawn(self.loose.run())
            self.tangles.enter(None, "start", engine.scheduler)
            await (engine.step(self.frames) if self.virtual else ka.wait_frames(self.frames))
        await turns(self.loose.delay * 3)
        if self.ending == "raise":
            self.body_error, self.body_came_first = Injected("body"), engine.error is None
            raise self.body_error
        if self.ending == "stop":
            engine.stop()
            await engine.wait_stopped()
        elif self.ending == "cancel":
            self.loop.call_soon(self.cancel)
            await forever()

    async def live(self):
        try:
            async with self.engine:
                await self.body()
        except (Exception, SystemExit) as error:
            self.outcome = error
        finally:
            self.inside = False
        await turns(3)  # a cancellation that gave way to an error arrives here

    async def play(self):
        self.loop, self.main = asyncio.get_running_loop(), asyncio.current_task()
        self.host = asyncio.create_task(self.live())
        await asyncio.wait([self.host], timeout=LONG / 2)
