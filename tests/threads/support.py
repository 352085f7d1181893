"""Tools for the tests of threads and frames."""

import asyncio
import contextlib
import gc
import sys
import sysconfig
import threading

import kerosene_async as ka
from kerosene_async._gate import LoopThread, _referee, _watched, referee
from tests.support import until


class Host(ka.Module):
    """Hands its Ctx to the test."""

    name = "host"

    async def start(self, ctx):
        self.ctx = ctx


@contextlib.asynccontextmanager
async def hosted(*modules, **options):
    """An engine with two workers, and the Ctx of its last module."""
    host = Host()
    async with ka.Engine([*modules, host], **{"workers": 2, **options}):
        yield host.ctx


class Stage(ka.Game):
    """Runs the test's function as its `update`."""

    async def setup(self, ctx):
        self.ctx = ctx

    async def update(self, frame):
        await self.script()

    async def frame(self, script):
        self.script = script
        await self.ctx.engine.step()

    def held(self):
        return sum(worker.sleeps_on is not None for worker in list(referee.workers))

    def compute_until_held(self, threads=1):
        compute_until(lambda: self.held() == threads)


@contextlib.asynccontextmanager
async def staged():
    stage = Stage()
    async with ka.Engine(game=stage, fps=None, workers=2):
        yield stage


def compute_until(condition):
    while not condition():
        pass


@contextlib.contextmanager
def lift_time_limits(monkeypatch):
    """No sleeping thread is woken because time has passed."""
    monkeypatch.setattr(_referee, "LONGEST_WAIT", 3600.0)
    monkeypatch.setattr(_watched, "_LONGEST_SLEEP", 3600.0)
    monkeypatch.setattr(
        referee, "_workers_hunger", _referee.Referee()._workers_hunger
    )  # not an earlier test's
    # On a busy machine, a main thread that loses its core would pass for blocked, and wake them all.
    monkeypatch.setattr(LoopThread, "look", lambda *args, **options: None)
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


class Gate:
    """A blocking function that tells when it has been entered, and returns when it is opened."""

    def __init__(self):
        self.entered = []
        self._opened = threading.Event()

    def __call__(self, value=None):
        self.entered.append(value)
        assert self._opened.wait(50)
        return value

    def open(self):
        self._opened.set()


async def occupy(pool, gate, workers=1):
    calls = [pool.submit(gate) for _ in range(workers)]
    await until(lambda: len(gate.entered) == workers)
    return calls


async def on_thread(fn, *args):
    """Run `fn` on a foreign thread."""
    return await asyncio.to_thread(fn, *args)


async def stopped_by(engine):
    """Run an engine until it stops by itself."""
    async with engine:
        await engine.wait_stopped()


async def until_freed(condition):
    """Wait for something that follows from an object being freed.

    Without a GIL, what a sleeping thread made is freed only when it wakes, or by the collector.
    """

    def check():
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            gc.collect()
        return condition()

    await until(check)


class Thing:
    """Something that can be weakly referenced."""


def fail(*args):
    raise ValueError("on purpose")


async def coroutine_function(*args):
    pass
