"""Tools for the tests of frames."""

import kerosene_async as ka
from tests.support import FakeTimer, until

FPS = 64  # its period is exact in binary, so sums of it compare equal
PERIOD = 1 / FPS


def hooks(name="world", **functions):
    """A module made of the given hooks, which take no `self`. It keeps its Ctx."""

    async def preload(self, ctx):
        self.ctx = ctx

    members = {kind: staticmethod(fn) for kind, fn in functions.items()}
    return type(name, (ka.Module,), {"name": name, "preload": preload, **members})()


def recorder(frames):
    async def hook(frame):
        frames.append(frame)

    return hook


async def note(events, event):
    events.append(event)


def noting(events, event):
    async def hook(_):
        events.append(event)

    return hook


async def busy(timer=None, cost=0.0, progress=None):
    """An endless job. Each round costs fake time, and is counted in `progress`."""
    while True:
        if timer is not None:
            timer.advance(cost)
        if progress is not None:
            progress.append(None)
        await ka.maybe_yield()


def timed(*modules, **options):
    """An engine in real-time mode on a fake timer, and that timer. Its endless jobs get no grace."""
    timer = FakeTimer()
    return ka.Engine(modules, **{"fps": FPS, "fixed_hz": FPS, "timer": timer, "grace": 0, **options}), timer


async def frames_done(engine, count):
    await until(lambda: engine.stats().frames.count >= count)


async def advance(engine, timer, seconds):
    """Move the timer on, and wait for the frame that this makes due."""
    count = engine.stats().frames.count
    timer.advance(seconds)
    await frames_done(engine, count + 1)
