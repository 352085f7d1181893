"""A scheduler that serves requests, and ends them when the server is told to stop.

A server waits for all its requests before its lifespan ends. So, counted from the signal or a later start:

1. A WebSocket is closed at once.
2. A request that only reads is cancelled after half of the grace, which leaves the other half for saving.
3. Any other is cancelled after the whole grace, and named in a warning.
4. A handler on a thread cannot be stopped, so it gets a stop timeout more in which to answer.
5. One that ignores its cancellation is left behind.
"""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from contextvars import Context
from typing import Any

from .._assembly import Assembly
from .._asyncio import hypercorns_stop_event
from .._core import Admission, Dispatcher, Job, current_owner, open_dispatchers, request_of, stop_jobs
from .._errors import log
from .._gate import referee
from .._jobs import STOP_TIMEOUT, count_by_name, leave_jobs_behind
from .._platform import overhearing_server, reserve_descriptors
from .._threads import handler_threads
from ._exchange import Exchange

GRACE = 10.0
_LOOK = 0.1  # seconds between two looks at the requests in a stop, and at a stop that sends no signal


class Service:
    """What a dispatcher has while it serves requests. All the middleware on it share one."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.is_own = False  # the middleware opened the scheduler
        self.admission = Admission(dispatcher, referee.computing)
        engine: Assembly | None = dispatcher.locals.get(Assembly)
        given = None if engine is None else engine.settings.grace
        self._grace = GRACE if given is None else given
        self._timeout = STOP_TIMEOUT if engine is None else engine.settings.timeouts.ignoring
        self._listening = contextlib.ExitStack()
        self._stop_event = hypercorns_stop_event()
        self._is_stopping = False
        self._timer: asyncio.TimerHandle | None = None
        self._since: dict[Job[Any], float] = {}  # when each job was first seen in the stop, or was cancelled
        self._on_threads: weakref.WeakSet[Job[Any]] = weakref.WeakSet()  # at any look
        self._closing: set[asyncio.Task[None]] = set()
        undo = contextlib.ExitStack()
        dispatcher.at_close.extend([self._rest, undo.close])
        self.listen()
        reserve_descriptors()
        undo.enter_context(handler_threads(dispatcher.loop))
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

    def listen(self) -> None:
        """A server has started."""
        self._rest()
        self._listening.enter_context(overhearing_server(self._on_signal))
        if self._stop_event is not None:
            self._look()

    async def finish(self) -> None:
        """Not every server waits for its requests before it ends the lifespan."""
        self._begin()
        await self.admission.jobs.wait()
        self._rest()

    def _rest(self) -> None:
        self._listening.close()
        self._is_stopping, self._since = False, {}
        if self._timer is not None:
            self._timer.cancel()

    def _on_signal(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.dispatcher.loop.call_soon_threadsafe(self._begin, context=Context())

    def _begin(self) -> None:
        if not (self._is_stopping or self.dispatcher.is_closed):
            self._is_stopping = True
            self._look()

    def _look(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.dispatcher.call_later(_LOOK, self._look)
        self._is_stopping = self._is_stopping or self._stop_event.is_set()
        if self._is_stopping:
            self._end_requests()

    def _end_requests(self) -> None:
        now = self.dispatcher.loop.time()
        self._since = {job: self._since.get(job, now) for job in self.admission.jobs.jobs()}
        readers, unfinished, stuck = [], [], []
        for job, since in self._since.items():
            exchange: Exchange | None = request_of(job).protocol
            if exchange is None:  # the server has dropped the task that waited for it
                continue
            if exchange.first is None and exchange.request.is_on_thread():
                self._on_threads.add(job)
            if job in self._on_threads and not exchange.is_cut_short:
                since += self._timeout
            if exchange.is_cut_short:
                stuck += [job] if now - since >= self._timeout else []
            elif exchange.is_open_websocket():
                self._closing.add(task := asyncio.Task(exchange.close_websocket()))
                task.add_done_callback(self._closing.discard)
            elif exchange.only_reads() and now - since >= self._grace / 2:
                readers.append(job)
            elif now - since >= self._grace:
                unfinished.append(job)
        if unfinished:
            log.warning(
                "the grace is over, and unfinished requests will be cancelled: %s. Spawn long work as a job, "
                "or give Engine(grace=...) in asgi.lifespan()",
                count_by_name(unfinished, lambda job: repr(job.get_name())),
            )
        for job in readers + unfinished:
            request_of(job).protocol.is_cut_short, self._since[job] = True, now
        stop_jobs(readers + unfinished)
        leave_jobs_behind(stuck, self._timeout)
