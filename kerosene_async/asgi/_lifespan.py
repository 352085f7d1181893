"""An engine that lives as long as its server, and ends that server if it stops first."""

from __future__ import annotations

import asyncio
import contextlib
import signal
import sys
import threading
from collections.abc import AsyncIterator
from typing import Any

from .. import _checks
from .._asyncio import hypercorns_stop_event
from .._collector import DEFAULT_GROWTH
from .._engine import Engine, configure, end_grace, stop_without_grace
from .._errors import ClosedError
from .._jobs import choose_gc, wait_through_cancel
from .._platform import ask_server_to_exit, before_forced_end, block_sigterm
from .._time import LONGEST_WAIT
from .._tools import DEFAULT_LIMIT, watching
from ._stop import GRACE


@contextlib.asynccontextmanager
async def lifespan(engine: Engine) -> AsyncIterator[Engine]:
    """`async with engine:` for the lifespan of a server that owns its process, as under `uvicorn`.

    The watchdog is on, `manage_gc` defaults to True, and `grace` to 5 s.

    A server goes on serving when its lifespan fails. So if the engine stops first, this sends the process
    SIGTERM, and waits until the server has finished its requests and leaves the block. Requests that are jobs
    get the engine's `grace`, like any other. After a fatal error, even one in the stop, it raises that error,
    and the process exits with status 1 when the server has finished.

    Off the main thread, or if nothing handles SIGTERM, as under a test client, it sends no signal and does
    not exit: leaving the block only raises the error.
    """
    if not isinstance(engine, Engine):
        raise TypeError(f"lifespan() needs an Engine, not {_checks.describe(engine)}: pass Engine([...])")
    choose_gc(engine.scheduler, None, DEFAULT_GROWTH, by_default=True)
    # Half, so that the `stop` hooks run before a supervisor that waits for the whole grace kills the process.
    configure(engine, _watched, default_grace=GRACE / 2)
    loop = asyncio.get_running_loop()
    started: asyncio.Future[Any] = loop.create_future()
    is_serving = False

    async def hold_open() -> BaseException | None:
        """In a task of its own, since a fatal error cancels the task that entered the engine."""
        try:
            with before_forced_end(lambda: stop_without_grace(engine), may_start_thread=False):
                async with engine:
                    started.set_result(None)
                    await engine.wait_stopped()
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            return error
        finally:
            if is_serving and _can_end_server():
                ask_server_to_exit(hypercorns_stop_event())
        return None

    holder = loop.create_task(hold_open(), name="kerosene-lifespan")
    try:
        await asyncio.wait([started, holder], return_when=asyncio.FIRST_COMPLETED)
        if not holder.done():
            is_serving = True
            yield engine
    finally:
        was_serving, is_serving = is_serving, False
        engine.stop()
        cancelled = await wait_through_cancel(lambda: asyncio.wait([holder]), lambda: end_grace(engine))
    if (error := cancelled or holder.result()) is not None:
        if was_serving and cancelled is None and _can_end_server():
            _exit_when_the_loop_ends(error.code if isinstance(error, SystemExit) else 1)
        raise error
    if not was_serving:
        raise ClosedError("the engine stopped while it started: do not call stop() in a module's start")


def _watched(assembly: Any) -> contextlib.AbstractContextManager[None]:
    return watching(assembly.dispatcher, DEFAULT_LIMIT)


def _can_end_server() -> bool:
    is_heard = callable(signal.getsignal(signal.SIGTERM)) or hypercorns_stop_event() is not None
    return is_heard and threading.current_thread() is threading.main_thread()


def _exit_when_the_loop_ends(status: str | int | None) -> None:
    """Exit when `asyncio.run` cancels the tasks that are left, so that the server first finishes its work.

    The last thing that uvicorn does is to raise the SIGTERM that it caught. Unless that is blocked, it kills
    the process, with the status of a clean stop.
    """
    block_sigterm()
    task = asyncio.create_task(asyncio.sleep(LONGEST_WAIT), name="kerosene-exit")  # its timer keeps it alive
    task.add_done_callback(lambda _: sys.exit(status))
