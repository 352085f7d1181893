"""What lives as long as the server: the application's engine, or a scheduler of the middleware's own."""

from __future__ import annotations

import asyncio
import contextlib
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextvars import Context, ContextVar
from typing import Any

from .. import _checks
from .._asyncio import hypercorns_stop_event
from .._collector import DEFAULT_GROWTH
from .._core import Job, open_dispatchers, stop_jobs
from .._engine import Engine, configure, end_grace, stop_without_grace
from .._errors import ClosedError
from .._jobs import STOP_TIMEOUT, Grace, choose_gc, open_on_standby, take_charge, wait_through_cancel
from .._platform import ask_server_to_exit, before_forced_end, block_sigterm
from .._time import LONGEST_WAIT
from .._tools import Watchdog, watching
from ._exchange import App, Message, Receive, Send
from ._service import GRACE, Service

_IN_LIFESPAN = ContextVar("kerosene_async.in_lifespan", default=False)  # and in all that it starts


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
    configure(engine, watching, default_grace=GRACE / 2)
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


class OwnScheduler:
    """It opens before the application's lifespan, which may spawn, and takes charge only if it is needed."""

    def __init__(self) -> None:
        self._scheduler, self.dispatcher = open_on_standby()
        self._grace = Grace(self.dispatcher, GRACE)
        self._grace.advice = "Cancel endless jobs in the lifespan, or use asgi.lifespan(Engine(grace=...))"

    def serve(self) -> Service:
        take_charge(self.dispatcher)
        service = Service.of(self.dispatcher)
        service.is_own = True
        self.dispatcher.at_close.append(Watchdog(self.dispatcher).close)
        return service

    def serve_until_loop_ends(self) -> Service:
        """With no lifespan. `asyncio.run` and its like end by cancelling every task."""

        async def hold_open() -> None:
            try:
                await forever
            except asyncio.CancelledError:
                await self.close()
                raise

        service = self.serve()
        forever = self.dispatcher.locals[OwnScheduler] = self.dispatcher.loop.create_future()
        asyncio.Task(hold_open(), name="kerosene-scheduler", context=Context())  # `forever` keeps it alive
        return service

    async def finish_requests_jobs(self) -> None:
        """Before the application closes what they use. The lifespan may yet cancel the jobs that it began."""
        await self._grace.wait(self._requests_jobs)
        if late := self._requests_jobs():
            stop_jobs(late)
            await asyncio.wait(late, timeout=STOP_TIMEOUT)

    def _requests_jobs(self) -> list[Job[Any]]:
        return [job for job in self._scheduler.jobs() if not job.get_context().get(_IN_LIFESPAN)]

    async def close(self, *, with_grace: bool = True) -> None:
        try:
            if with_grace:
                await self._grace.wait(self._scheduler.jobs)
        finally:
            self._grace.shorten(0)
            await self._scheduler.aclose()


class Lifespan:
    """Stands between the server and the application's lifespan, or in for it if it has none."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.service: Service | None = None
        self._from_server, self._to_server = receive, send
        self._loop = asyncio.get_running_loop()
        self._earlier = list(open_dispatchers.get(self._loop, ()))
        self._own = None if self._earlier else OwnScheduler()
        self._has_received = False

    async def run(self, app: App, scope: Message) -> None:
        token = _IN_LIFESPAN.set(True)
        try:
            try:
                await app(scope, self._receive, self._send)
            except Exception:
                if self._has_received or self.service is not None:
                    raise
            if not self._has_received and self.service is None:  # that is how ASGI says "not supported"
                for stage in ("startup", "shutdown"):
                    await self._receive()
                    await self._send({"type": f"lifespan.{stage}.complete"})
        finally:
            with contextlib.suppress(ValueError):  # this coroutine is being collected
                _IN_LIFESPAN.reset(token)
            if self._own is not None:
                await self._own.close(with_grace=False)

    async def _receive(self) -> Message:
        self._has_received = True
        message = await self._from_server()
        if message["type"] == "lifespan.shutdown" and self.service is not None:
            await self.service.finish()
            if self._own is not None:
                await self._own.finish_requests_jobs()
        return message

    async def _send(self, message: Message) -> None:
        if message["type"] == "lifespan.startup.complete":
            self.service = await self._choose_service()
        elif self._own is not None:
            await self._own.close(with_grace=self.service is not None)
        await self._to_server(message)

    async def _choose_service(self) -> Service:
        """The first scheduler that the application opened: a module may have a private one."""
        own = self._own
        known = self._earlier if own is None else [own.dispatcher]
        opened = [each for each in open_dispatchers.get(self._loop, ()) if each not in known]
        if own is not None and not opened:
            return own.serve()
        service = Service.of(opened[0]) if opened else Service.find() or Service.of(self._earlier[-1])
        service.listen()
        if own is not None and not own.dispatcher.root.count:
            await own.close()
        return service
