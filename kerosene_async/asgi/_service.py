"""The scheduler that runs a server's requests: the application's, or else one of the middleware's own."""

from __future__ import annotations

import asyncio
import contextlib
from contextvars import Context, ContextVar
from typing import Any

from .._core import Admission, Dispatcher, Job, current_owner, open_dispatchers, stop_jobs
from .._gate import referee
from .._jobs import STOP_TIMEOUT, Grace, open_on_standby, take_charge
from .._platform import reserve_descriptors
from .._threads import handler_threads
from .._tools import DEFAULT_LIMIT, watching
from ._exchange import App, Message, Receive, Send
from ._stop import GRACE, RequestStopper

_IN_LIFESPAN = ContextVar("kerosene_async.in_lifespan", default=False)  # and in all that it starts


class Service:
    """What a dispatcher has while it serves requests. All the middleware on it share one."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.is_own = False  # the middleware opened the scheduler
        self.admission = Admission(dispatcher, referee.computing)
        self.stopper = RequestStopper(self.admission)
        self.stopper.listen()
        reserve_descriptors()
        self.undo = contextlib.ExitStack()
        self.undo.enter_context(handler_threads(dispatcher.loop))
        dispatcher.at_close.append(self.undo.close)
        dispatcher.locals[Service] = self

    @staticmethod
    def of(dispatcher: Dispatcher) -> Service:
        return dispatcher.locals.get(Service) or Service(dispatcher)

    @staticmethod
    def find() -> Service | None:
        """The one that serves on this loop already, or else that of the caller's scheduler."""
        for each in reversed(open_dispatchers.get(asyncio.get_running_loop(), ())):
            if Service in each.locals:
                return Service.of(each)
        owner = current_owner()
        return None if owner is None else Service.of(owner.dispatcher)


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
        service.undo.enter_context(watching(self.dispatcher, DEFAULT_LIMIT))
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
            await self.service.stopper.finish()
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
        service.stopper.listen()
        if own is not None and not own.dispatcher.root.count:
            await own.close()
        return service
