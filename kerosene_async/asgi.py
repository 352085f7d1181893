"""For ASGI servers: requests that run as jobs, and an engine that lives as long as the server.

Write `from kerosene_async import asgi`. It needs no web framework.
"""

from __future__ import annotations

import asyncio
import contextlib
import signal
import sys
import threading
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, MutableMapping
from typing import Any, NamedTuple

from . import _checks
from ._core import (
    SHARE,
    SLOTS,
    Dispatcher,
    Job,
    Limit,
    Priority,
    Share,
    Spawner,
    adopt_tasks_of,
    current_owner,
    last_in_line,
    not_for_sentry,
    open_dispatchers,
    running_dispatcher,
)
from ._engine import Engine, end_grace, stop_without_grace
from ._errors import ClosedError, QueueFullError
from ._jobs import wait_through_cancel
from ._platform import ask_server_to_exit, before_forced_end, block_sigterm
from ._time import LONGEST_WAIT

__all__ = ["Placement", "PriorityMiddleware", "lifespan"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
_App = Callable[[_Message, _Receive, _Send], Awaitable[None]]

_TRY_AGAIN_LATER = 1013  # a WebSocket close code
_REFUSALS = (QueueFullError, ClosedError)


class Placement(NamedTuple):
    """Where a request runs. A plain tuple in this order will do."""

    priority: Priority = Priority.MEDIUM
    share: Share | None = None
    limit: Limit | None = None


class PriorityMiddleware:
    """Runs each request and WebSocket as a job of the Scheduler or Engine that is open on the server's loop.

    `choose(scope)` returns a Priority, a Placement, or None to leave the request a plain task. `limit` is for
    the jobs that are given no other. The tasks of a request are adopted, whatever `adopt_tasks` says, so
    inner middleware and streamed bodies keep its priority and share. The next request on its connection
    inherits neither, nor its slot. If the server cancels a request, that cancels the job.

    It answers 503 if the line behind a Limit is full, or the scheduler has closed, unless the response has
    begun. That includes a QueueFullError or a ClosedError that the application lets out. In a full line, a
    request takes the place of the newest of the lowest priority, if that is below its own.
    """

    def __init__(
        self,
        app: _App,
        choose: Callable[[Any], Priority | Placement | tuple[Any, ...] | None],
        *,
        limit: Limit | None = None,
    ) -> None:
        _checks.plain_function("PriorityMiddleware(choose=...)", choose)
        _checks.takes("PriorityMiddleware", choose, "scope")
        if not (limit is None or isinstance(limit, Limit)):
            raise TypeError(f"limit must be a Limit, not {limit!r}: write Limit(n, max_waiting=m)")
        self.app = app
        self._choose = choose
        self._limit = limit
        self._home: Dispatcher | None = None  # of the scheduler that runs the requests
        self._was_displaced: dict[Job[None], bool] = {}  # for the job of each request under way

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":
            await self._watch_lifespan(scope, receive, send)
            return
        self._look_for_scheduler()
        placement = self._place(scope) if scope["type"] in ("http", "websocket") else None
        if placement is None:
            await self.app(scope, receive, send)
            return
        has_begun = False

        async def receive_from_server() -> _Message:
            message: _Message = await _outside_the_job(receive)
            return message

        async def send_to_server(message: _Message) -> None:
            nonlocal has_begun
            has_begun = True
            await _outside_the_job(send, message)

        @not_for_sentry
        async def request() -> None:
            await self.app(scope, receive_from_server, send_to_server)

        # A scheduler on another loop is left over from an earlier run of the lifespan, as in a test suite.
        if (home := self._home) is None or home.loop is not asyncio.get_running_loop():
            raise ClosedError(
                "PriorityMiddleware needs an open scheduler: enter a Scheduler or an Engine in the lifespan. "
                "If it has one, the lifespan may not have run: in a test, write `with TestClient(app) as "
                "client:`. httpx.ASGITransport runs no lifespan, so enter it yourself."
            )
        name = f"{scope.get('method', 'WebSocket')} {scope['path']}"
        job: Any = None
        try:
            job = self._start(Spawner(home.root), request, name, *placement)
            await job
        except (*_REFUSALS, ExceptionGroup) as error:
            if has_begun or (isinstance(error, ExceptionGroup) and error.split(_REFUSALS)[1]):
                raise
        except asyncio.CancelledError:
            task: Any = asyncio.current_task()
            is_closing = home.root.closed or home.stopping
            if has_begun or task.cancelling() or not (is_closing or self._was_displaced[job]):
                raise
        else:
            return
        finally:
            self._was_displaced.pop(job, None)
            job = None  # a failure's traceback leads back to this frame
        await _refuse(scope, send)

    def _start(
        self,
        spawner: Spawner,
        request: Callable[[], Any],
        name: str,
        priority: Priority,
        share: Share | None,
        limit: Limit | None,
    ) -> Job[None]:
        limit = self._limit if limit is None else limit
        job: Job[None]
        try:
            job = spawner.spawn(request(), priority=priority, share=share, limit=limit, name=name)
        except QueueFullError:
            last = None if limit is None else last_in_line(limit)
            if last is None or last not in self._was_displaced or last.priority <= priority:
                raise
            self._was_displaced[last] = True
            last.cancel()
            last.priority = Priority.HIGH  # so that its 503 is sent at once
            job = spawner.spawn(request(), priority=priority, share=share, limit=limit, name=name)
        adopt_tasks_of(job)
        self._was_displaced[job] = False
        return job

    async def _watch_lifespan(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        loop = asyncio.get_running_loop()
        earlier = list(open_dispatchers.get(loop, ()))

        async def look_and_send(message: _Message) -> None:
            # Take the first scheduler that the lifespan opened: a module may have a private one.
            for each in open_dispatchers.get(loop, ()):
                if each not in earlier:
                    self._home = each
                    break
            self._look_for_scheduler()
            await send(message)

        await self.app(scope, receive, look_and_send)

    def _look_for_scheduler(self) -> None:
        """Keep to one scheduler while it is open, whatever others the application opens."""
        home = self._home
        is_gone = home is None or home.is_closed or home.loop is not asyncio.get_running_loop()
        if is_gone and (owner := current_owner()) is not None:
            self._home = owner.dispatcher

    def _place(self, scope: _Message) -> Placement | None:
        chosen = self._choose(scope)
        if chosen is None or type(chosen) is Placement:
            return chosen
        if isinstance(chosen, Priority):
            return Placement(chosen)
        if isinstance(chosen, tuple) and len(chosen) <= len(Placement._fields):
            return Placement(*chosen)
        raise TypeError(
            f"{_checks.describe(self._choose)} returned {_checks.describe(chosen)}: "
            "return a Priority, a Placement(priority, share, limit), or None"
        )


@types.coroutine
def _outside_the_job(fn: Callable[..., Awaitable[Any]], *args: Any) -> Generator[Any, Any, Any]:
    """`await fn(*args)`, with the caller's priority, share and slots hidden at each step.

    Within `send` and `receive`, a server starts the task of a pipelined request, and registers the reader
    that starts later ones. They would be adopted, be charged to this share, and pass a Limit on this slot.
    """
    coro = _call(fn, args)
    step: Callable[[Any], Any] = coro.send
    value = None
    while True:
        dispatcher = running_dispatcher()
        acting = None if dispatcher is None else dispatcher.carry(None, None)
        is_placed = SHARE.get() is not None or SLOTS.get() is not None
        if is_placed:  # setting and resetting them is a third of the cost of a send
            share, slots = SHARE.set(None), SLOTS.set(None)
        try:
            awaited = step(value)
        except StopIteration as end:
            return end.value
        finally:
            value = None  # or an exception would hold itself, through this frame
            if is_placed:
                SLOTS.reset(slots)
                SHARE.reset(share)
            if dispatcher is not None and acting is not None:
                dispatcher.carry(*acting)
        try:
            step, value = coro.send, (yield awaited)
        except BaseException as error:
            step, value = coro.throw, error


async def _call(fn: Callable[..., Awaitable[Any]], args: tuple[Any, ...]) -> Any:
    return await fn(*args)


async def _refuse(scope: _Message, send: _Send) -> None:
    kind = "http"
    if scope["type"] == "websocket":
        if "websocket.http.response" not in (scope.get("extensions") or {}):
            await send({"type": "websocket.close", "code": _TRY_AGAIN_LATER})
            return
        kind = "websocket.http"
    body = b"The server cannot take this request now. Try again later.\n"
    headers = [
        (b"content-type", b"text/plain; charset=utf-8"),
        (b"content-length", b"%d" % len(body)),
        (b"retry-after", b"1"),
    ]
    await send({"type": f"{kind}.response.start", "status": 503, "headers": headers})
    await send({"type": f"{kind}.response.body", "body": body})


@contextlib.asynccontextmanager
async def lifespan(engine: Engine) -> AsyncIterator[Engine]:
    """`async with engine:` for the lifespan of a server that owns its process, as under `uvicorn`.

    A server goes on serving when its lifespan fails. So if the engine stops first, this sends the process
    SIGTERM, and waits until the server has finished its requests and leaves the block. Requests that are jobs
    get the engine's `grace`, like any other. After a fatal error, even one in the stop, it raises that error,
    and the process exits with status 1 when the server has finished.

    Off the main thread, or if nothing handles SIGTERM, as under a test client, it sends no signal and does
    not exit: leaving the block only raises the error.
    """
    if not isinstance(engine, Engine):
        raise TypeError(f"lifespan() needs an Engine, not {_checks.describe(engine)}: pass Engine([...])")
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
            if is_serving and _server_handles_sigterm():
                ask_server_to_exit()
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
        if was_serving and cancelled is None and _server_handles_sigterm():
            _exit_when_the_loop_ends(error.code if isinstance(error, SystemExit) else 1)
        raise error
    if not was_serving:
        raise ClosedError("the engine stopped while it started: do not call stop() in a module's start")


def _server_handles_sigterm() -> bool:
    return threading.current_thread() is threading.main_thread() and callable(
        signal.getsignal(signal.SIGTERM)
    )


def _exit_when_the_loop_ends(status: str | int | None) -> None:
    """Exit when `asyncio.run` cancels the tasks that are left, so that the server first finishes its work.

    The last thing that uvicorn does is to raise the SIGTERM that it caught. Unless that is blocked, it kills
    the process, with the status of a clean stop.
    """
    block_sigterm()
    task = asyncio.create_task(asyncio.sleep(LONGEST_WAIT), name="kerosene-exit")  # its timer keeps it alive
    task.add_done_callback(lambda _: sys.exit(status))
