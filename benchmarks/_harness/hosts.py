"""Where a side's coroutine runs. A host turns an async function and its arguments into a Side.run."""

import asyncio
import functools
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

import kerosene_async as ka

from .model import Sample

Main = Callable[..., Coroutine[Any, Any, Sample]]
Run = Callable[[], Sample]


def on_uvloop(main: Main, *args: object) -> Run:
    return lambda: uvloop.run(main(*args))


def on_zuvloop(main: Main, *args: object) -> Run:
    def run() -> Sample:
        import zuvloop

        return zuvloop.run(main(*args))

    return run


def on_tonio(main: Main, *args: object) -> Run:
    return lambda: _tonio_runtime().run_until_complete(main(*args))


@functools.cache
def _tonio_runtime() -> Any:
    """A process can have only one. It is quickest with one thread, and with no context variables."""
    import tonio

    return tonio.runtime(threads=1, context=False)


def _eager_task(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
    """On Python 3.13 uvloop passes `eager_start`, which the standard factory of early 3.13 refuses."""
    options["eager_start"] = True
    return asyncio.Task(coro, loop=loop, **options)


def with_eager_tasks(main: Main, *args: object) -> Run:
    async def eager() -> Sample:
        asyncio.get_running_loop().set_task_factory(
            _eager_task if sys.version_info[:2] == (3, 13) else asyncio.eager_task_factory
        )
        return await main(*args)

    return on_uvloop(eager)


def in_scheduler(main: Main, *args: object, **options: Any) -> Run:
    """As a job of a bare Scheduler, on uvloop."""

    async def scheduled() -> Sample:
        async with ka.Scheduler(**options) as scheduler:
            return await scheduler.spawn(main(*args))

    return on_uvloop(scheduled)


def in_engine(main: Main, *args: object) -> Run:
    """As a job of a module, in an Engine that is running 60 frames a second on uvloop."""

    class Host(ka.Module):
        async def start(self, ctx: ka.Ctx) -> None:
            self.ctx = ctx

        async def update(self, frame: ka.Frame) -> None:
            """An engine runs frames only if something has a use for them."""

    async def hosted() -> Sample:
        host = Host()
        async with ka.Engine([host]):
            return await host.ctx.spawn(main(*args))

    return on_uvloop(hosted)
