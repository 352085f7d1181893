"""What a random engine's modules do besides failing. None of it may spoil a stop or log an error.

calls     Jobs, services, threads and tickers keep calling into any module, earlier or later.
cycles    Jobs wait for each other in a ring, across modules and scopes.
scopes    Scopes nest, now and then hundreds deep, and close at any moment.
"""

import asyncio
import functools
import random
import threading
from collections import defaultdict

import kerosene_async as ka
from tests.lifecycle.support import forever
from tests.support import turns

KINDS = ("calls", "cycles", "scopes")
LOOP_CALLERS = ("service", "service", "job", "group", "spawner")
LINKS = ("gather", "gather twice", "gather a task", "task", "direct", "direct", "wait")


class Cleanup:
    """A job that waits until it is cancelled, and then awaits some more."""

    def __init__(self, tangles, rng, module, label, awaits_others=False):
        self.module, self.label, self.awaits_others = module, label, awaits_others
        self.turns, self.seconds = rng.choice((1, 3, 20)), rng.choice((0, 0.001, 0.003))
        self.state, self.cancels_before, self.cancels_after = "new", None, None
        tangles.cleanups.append(self)

    def __repr__(self):
        return f"<{self.label} of {self.module}: {self.state}, {self.cancels_after} cancellations>"

    async def run(self, wait=forever):
        job, self.state = asyncio.current_task(), "waiting"
        try:
            await wait()
            await forever()
        finally:
            self.state, self.cancels_before = "cleaning", job.cancelling()
            try:
                await turns(self.turns)
                await asyncio.sleep(self.seconds)
                self.state = "clean"
            except asyncio.CancelledError:
                self.state = "cut short"
            self.cancels_after = job.cancelling()


class Tangles:
    """It uses only modules with the long stop timeout, so nothing here may ever be left behind.

    Each kind, and each step of a plan, has its own generator: neither timing nor another kind changes it.
    """

    def __init__(self, world, seed, kinds):
        self.world = world
        parts = [part for part in world.parts if part.kind != "foreign" and part.name not in world.hasty]
        self.modules = [part.name for part in parts]
        self.owners = self.modules + [None] * (not world.engine_is_hasty)  # None is "no module"
        self.plans = defaultdict(list)  # by module and hook
        self.scopes = defaultdict(list)  # by module
        self.cleanups, self.registries, self.unfinished_at_stop, self.kinds = [], [], [], []
        self.has_closed_a_scope = False
        for kind in kinds:
            rng = random.Random(f"{seed} {kind}")
            if self.modules and rng.random() < 0.5:
                self.kinds.append(kind)
                getattr(self, f"plan_{kind}")(rng)

    def plan(self, rng, module, step, *args, hook="start"):
        own = random.Random(rng.random())
        self.plans[module, hook].append(functools.partial(step, own, module, *args))

    def enter(self, module, hook, ctx):
        """The world calls this as each hook begins. The body of `async with` is the start of no module."""
        if hook == "stop":
            self.unfinished_at_stop += [
                repr(each)
                for each in self.cleanups
                if each.module in (module, None) and each.state in ("waiting", "cleaning")
            ]
            self.unfinished_at_stop += [scope for scope in self.scopes[module] if not scope.closed]
            self.unfinished_at_stop += [list(each) for each in self.registries if module in list(each)]
        for step in self.plans.pop((module, hook), ()):
            step(ctx)

    def place(self, rng, module, ctx):
        """The module itself, a new scope, or one of the nested scopes, which may close early."""
        where, which = rng.choice(("module", "module", "scope", "nest")), rng.random()
        if module is None or where == "module":
            return ctx
        nest = [scope for scope in self.scopes[module] if not scope.closed]
        return nest[int(which * len(nest))] if nest and where == "nest" else ctx.scope("side")

    # Calls

    def plan_calls(self, rng):
        for _ in range(rng.randint(1, 4)):
            module = rng.choice(self.owners)
            blocking = ("ticker", "thread") if self.world.workers else ("ticker",)
            caller = rng.choice(LOOP_CALLERS + blocking) if module else "job"
            targets = ("ticker", "ticker", "mailbox", *(() if caller in blocking else ("pool", "job")))
            line = []  # holds the function to call, once the module that serves it has started
            self.plan(rng, rng.choice(self.modules), self.serve, rng.choice(targets), line)
            self.plan(rng, module, self.keep_calling, caller, line)

    def serve(self, rng, module, target, line, ctx):
        if target == "mailbox":
            line.append(functools.partial(ctx.mailbox.call, int))
            return
        ctx = ctx.scope("server") if rng.random() < 0.3 else ctx
        if target == "ticker":
            line.append(functools.partial(ctx.ticker("server", lambda dt: None).call, int))
        elif target == "pool":
            line.append(functools.partial(ctx.pool("server", min(self.world.workers, 1) or None).run, int))
        else:
            line.append(lambda: ctx.spawn(asyncio.sleep(0, 0)))

    def keep_calling(self, rng, module, caller, line, ctx):
        ctx, pause = self.place(rng, module, ctx), rng.choice((0, 0.0005))

        async def once():
            for call in line:
                assert await call() == 0

        async def again_and_again():
            while True:
                if caller == "group":
                    async with ka.JobGroup() as group:
                        group.spawn(once())
                elif caller == "spawner":
                    await asyncio.wait([ka.spawn(once())])  # which reads no failure
                else:
                    await once()
                await asyncio.sleep(pause)

        def once_blocking(dt=None):
            for call in line:
                assert call().result() == 0

        def until_stopped(token):
            while not token.sleep(0.0002):
                once_blocking()

        if caller == "ticker":
            ctx.ticker("caller", once_blocking, hz=2000)
        elif caller == "thread":
            ctx.thread("caller", until_stopped)
        elif caller in ("service", "group"):
            ctx.service("caller", again_and_again())
        else:
            ctx.spawn(again_and_again())

    # Cycles

    def plan_cycles(self, rng):
        for _ in range(rng.randint(1, 2)):
            size = rng.choice((1, 2, 2, 3, 6))
            owners = rng.choices(self.owners, k=rng.randint(1, 3))
            ring = [([], asyncio.Event()) for _ in range(size)]  # a job, and that it has been spawned
            for at in range(size):
                link = rng.choice(LINKS if size > 1 else LINKS[:4])  # to await itself is an error
                self.plan(rng, rng.choice(owners), self.join_ring, link, ring[at], ring[at - 1])

    def join_ring(self, rng, module, link, seat, next_seat, ctx):
        async def relay(job):
            await job

        async def wait():
            await next_seat[1].wait()
            [job] = next_seat[0]
            if link == "direct":
                await job
            elif link == "wait":
                await asyncio.wait([job])
            elif link == "task":
                await asyncio.create_task(relay(job))
            elif link == "gather a task":
                await asyncio.gather(relay(job))
            else:
                await (asyncio.gather(job) if link == "gather" else asyncio.gather(asyncio.gather(job), job))

        cleanup = Cleanup(self, rng, module, f"{link} in a ring", awaits_others=True)
        seat[0].append(self.place(rng, module, ctx).spawn(cleanup.run(wait)))
        seat[1].set()

    # Scopes

    def plan_scopes(self, rng):
        for _ in range(rng.randint(1, 2)):
            depth = rng.randint(300, 700) if rng.random() < 0.1 else rng.randint(1, 12)
            hook = rng.choice(("preload", "start", "start", "stop"))
            self.plan(rng, rng.choice(self.modules), self.nest, depth, hook=hook)

    def nest(self, rng, module, depth, ctx):
        chain = [ctx]
        for _ in range(depth):
            if rng.random() < 0.1:
                self.scopes[module].append(chain[-1].scope("branch"))
            chain.append(chain[-1].scope("level"))
        scopes = chain[1:]
        self.scopes[module] += scopes
        for scope in (scopes[-1], *rng.choices(scopes, k=3)):
            scope.spawn(Cleanup(self, rng, module, "nested job").run())
            self.registries.append(scope.registry())
            self.registries[-1].add(module)
        for scope in rng.choices(scopes, k=rng.randint(0, 3)):
            how, delay = rng.choice(("close", "aclose", "thread")), rng.choice((0, 1, 3, 10, 30))
            rng.choice((ctx, scope, scopes[-1])).spawn(self.close_later(scope, how, delay))

    async def close_later(self, scope, how, delay):
        await turns(delay)
        self.has_closed_a_scope = True
        if how == "aclose":
            await scope.aclose()
        elif how == "close":
            scope.close()
        else:
            thread = threading.Thread(target=scope.close)
            thread.start()
            thread.join()
