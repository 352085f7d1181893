"""Modules of every kind that write what happens to them in a list."""

import asyncio
import contextlib
import itertools

import pytest

import kerosene_async as ka


class Boom(Exception):
    pass


async def boom(*_):
    raise Boom


def crash(*_):
    raise Boom


async def forever(*_):
    await asyncio.Event().wait()


async def stubborn(*_):
    while True:
        with contextlib.suppress(BaseException):
            await asyncio.Event().wait()


class Noted(ka.Module):
    """`Noted(events, "a", start=fn)` notes "a.start", then awaits `fn(ctx)`."""

    def __init__(self, events, name, stop_timeout=None, **actions):
        self.events, self.name, self.stop_timeout, self.actions = events, name, stop_timeout, actions

    async def note(self, hook, ctx):
        self.ctx = ctx
        self.events.append(f"{self.name}.{hook}")
        if hook in self.actions:
            await self.actions[hook](ctx)

    async def preload(self, ctx):
        await self.note("preload", ctx)

    async def start(self, ctx):
        await self.note("start", ctx)

    async def stop(self, ctx):
        await self.note("stop", ctx)


def generator(events, name, stop_timeout=None, **actions):
    noted = Noted(events, name, **actions)

    @ka.module(name=name, stop_timeout=stop_timeout)
    async def body(ctx):
        await noted.note("start", ctx)
        yield
        await noted.note("stop", ctx)

    return body


class Foreign:
    def __init__(self, events, name, **actions):
        self.name, self.noted = name, Noted(events, name, **actions)

    async def __aenter__(self):
        await self.noted.note("start", None)

    async def __aexit__(self, *_):
        await self.noted.note("stop", None)


every_kind = pytest.mark.parametrize("kind", [Noted, generator, Foreign])


def names(events, hook):
    """The modules whose `hook` ran, in order, as one string."""
    return "".join(event.split(".")[0] for event in events if event.endswith(f".{hook}"))


def doing(fn):
    """A plain function as an action."""

    async def action(ctx):
        fn(ctx)

    return action


@contextlib.asynccontextmanager
async def context(**options):
    """The Ctx of a running module named "m"."""
    module = Noted([], "m")
    async with ka.Engine([module], **{"workers": 1, **options}):
        yield module.ctx


def counting():
    """A snapshot that gives b"1", then b"2", and so on."""
    numbers = itertools.count(1)
    return lambda: b"%d" % next(numbers)


class Cave:
    """A world whose entities leave it in each of the usual ways. `best` is what a scene's `stop` writes."""

    def __init__(self):
        self.bats, self.best = [], 0

    def snapshot(self):
        return bytes([len(self.bats), self.best])

    async def live(self, wait):
        self.bats.append(bat := object())
        try:
            await wait()
        finally:
            self.bats.remove(bat)

    async def fill(self, ctx, has_scripts=True):
        for scope in (ctx, ctx.scope("bat").scope("wing")):
            self.bats.append(bat := object())
            scope.on_close(self.bats.remove, bat)
            if has_scripts:
                scope.spawn(self.live(lambda: ka.race(ka.sleep(60), ka.Signal().wait())))
                scope.spawn(self.live(self.fly), priority=ka.Priority.LOW)

    async def fly(self):
        while True:
            await ka.next_frame()

    async def score(self, ctx):
        await asyncio.sleep(0.001)
        self.best += 1
