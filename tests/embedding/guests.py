"""A Scheduler, a Pool and an Engine at work, each noting the process-wide settings wherever its code runs."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
import warnings
from unittest.mock import ANY

import anyio.to_thread

import kerosene_async as ka
from kerosene_async._core import open_dispatchers


def switch_interval():
    """Busy jobs lower it, as does a worker that computes, which may be another engine's."""

    def may_be_lowered():
        has_referee = any(thread.name == "kerosene-referee" for thread in threading.enumerate())
        return has_referee or any(not each.policy.is_idle() or each.current for each in schedulers())

    def schedulers():
        return [each for on_a_loop in list(open_dispatchers.values()) for each in on_a_loop]

    before, interval = may_be_lowered(), sys.getswitchinterval()
    return ANY if interval < 0.0011 and (before or may_be_lowered()) else interval


def process_settings():
    root, ours = logging.getLogger(), logging.getLogger("kerosene_async")
    return {
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "root logger": (root.level, list(root.handlers), list(root.filters), root.manager.disable),
        "package logger": (ours.level, list(ours.handlers), list(ours.filters), ours.propagate),
        "logging": (logging.getLoggerClass(), logging.getLogRecordFactory(), logging.lastResort),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_debug(), list(gc.callbacks)),
        "frozen objects": gc.get_freeze_count() > 0,
        "switch interval": switch_interval(),
        "recursion limit": sys.getrecursionlimit(),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, warnings.showwarning),
        "streams": (sys.stdin, sys.stdout, sys.stderr),
        "asyncio": (asyncio.Task, asyncio.sleep, asyncio.current_task, asyncio.new_event_loop),
        "environment": dict(os.environ),
        "memory tracking": ka.memory.snapshot().enabled,
    }


class Witness:
    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.seen = {}
        self.at_first = self.settings()
        self.factory = self.loop.get_task_factory()  # adoption has its own in place meanwhile

    def settings(self):
        loop = self.loop
        of_loop = (loop.get_exception_handler(), loop.get_debug())
        return {**process_settings(), "loop": (*of_loop, loop.slow_callback_duration)}

    def note(self, where):
        self.seen[where] = self.settings()
        return where

    def check(self, *places):
        self.note("afterwards")
        assert self.loop.get_task_factory() is self.factory
        assert self.seen == dict.fromkeys([*places, "afterwards"], self.at_first)


async def scheduler_guest():
    witness, order = Witness(), []

    async def job(name):
        order.append(witness.note(name))
        assert asyncio.get_running_loop() is witness.loop
        with anyio.move_on_after(0) as scope:
            await anyio.sleep_forever()
        assert scope.cancelled_caught
        return await asyncio.create_task(asyncio.sleep(0, name))

    async with ka.Scheduler() as scheduler:
        jobs = [scheduler.spawn(job(each.name), priority=each) for each in reversed(ka.Priority)]
        assert await asyncio.gather(*jobs) == ["LOW", "MEDIUM", "HIGH"]
    assert order == ["HIGH", "MEDIUM", "LOW"]
    witness.check(*order)


async def pool_guest():
    witness = Witness()
    limiter = anyio.to_thread.current_default_thread_limiter()
    tokens = limiter.total_tokens
    async with ka.Pool("guest", 2) as pool:
        assert await pool.run(witness.note, "call") == "call"
        assert (await pool.run(threading.current_thread)).name.startswith("kerosene-guest-")
        assert (limiter.total_tokens, limiter.borrowed_tokens) == (tokens, 0)
    witness.check("call")


async def engine_guest():
    witness = Witness()
    places = ("preload", "start", "thread", "ticker", "call", "mail", "fixed_update", "update", "render")

    class Everything(ka.Module):
        async def preload(self, ctx):
            witness.note("preload")

        async def start(self, ctx):
            witness.note("start")
            ctx.mailbox.on(str, witness.note)
            ctx.thread("once", lambda token: (witness.note("thread"), ctx.mailbox.post("mail")))
            ctx.ticker("tick", lambda dt: witness.note("ticker"), hz=200)
            await ctx.pool("calls", 1).run(witness.note, "call")

        async def fixed_update(self, frame):
            witness.note("fixed_update")

        async def update(self, frame):
            witness.note("update")

        async def render(self, frame):
            witness.note("render")

        async def stop(self, ctx):
            witness.note("stop")

    async with ka.Engine([Everything()], workers=2):
        while len(witness.seen) < len(places):
            await ka.next_frame()
    witness.check(*places, "stop")


GUESTS = {"Scheduler": scheduler_guest, "Pool": pool_guest, "Engine": engine_guest}
