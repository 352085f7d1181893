"""For ASGI servers: requests that run as jobs, and an engine that lives as long as the server.

Write `from kerosene_async import asgi`. It needs no web framework.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _checks
from .._asyncio import is_in_cancel_scope
from .._core import Limit, Priority, ServerRequest, Share, check_max_wait, start_request
from ._exchange import App, Exchange, Message, Receive, Send
from ._lifespan import Lifespan, OwnScheduler, lifespan
from ._service import Service

__all__ = ["Placement", "PriorityMiddleware", "lifespan"]


class Placement(NamedTuple):
    """Where a request runs. A plain tuple in this order will do."""

    priority: Priority = Priority.MEDIUM
    share: Share | None = None
    limit: Limit | None = None


class PriorityMiddleware:
    """Runs each request and WebSocket as a job, and refuses what an overloaded server cannot get to.

    It uses the Scheduler or Engine that the lifespan opens, or else opens its own, which manages the
    collector, has a watchdog, and gives jobs 10 s to finish in a stop.

    `choose(scope)` returns a Priority, a Placement, or None to leave the request a plain task. Without it,
    every request is MEDIUM. `limit` is for the requests that are given no other. Their tasks, and the threads
    of plain `def` handlers, keep their priority. If the server cancels a request, that cancels the job.

    Requests wait unstarted while those before them keep the server busy. Once a priority's line has stood
    for a second, those that have waited `max_wait` seconds get 503; with None they wait on. So does one that
    meets a full Limit, a QueueFullError, or a scheduler that is closing, unless its response has begun.
    """

    def __init__(
        self,
        app: App,
        choose: Callable[[Any], Priority | Placement | tuple[Any, ...] | None] | None = None,
        limit: Limit | None = None,
        max_wait: float | None = 0.1,
    ) -> None:
        if choose is not None:
            _checks.plain_function("PriorityMiddleware(choose=...)", choose)
            _checks.takes("PriorityMiddleware", choose, "scope")
        if not (limit is None or isinstance(limit, Limit)):
            raise TypeError(f"limit must be a Limit, not {limit!r}: write Limit(n)")
        self.app = app
        self._choose = choose
        self._limit = limit
        self._max_wait = math.inf if max_wait is None else check_max_wait(max_wait)
        self._lifespan: Lifespan | None = None  # its latest, until a request has seen it
        self._service: Service | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        kind = scope["type"]
        if kind != "http" and kind != "websocket":
            if kind != "lifespan":
                return await self.app(scope, receive, send)
            self._lifespan = Lifespan(receive, send)
            return await self._lifespan.run(self.app, scope)
        service = self._service
        if service is None or self._lifespan is not None or not service.admission.is_open_here():
            service = self._find_service()
        priority: Any = Priority.MEDIUM if self._choose is None else self._choose(scope)
        share, limit = None, self._limit
        if type(priority) is not Priority:
            if priority is None:
                return await self.app(scope, receive, send)
            priority, share, limit = self._place(priority)
        exchange = Exchange(scope, receive, send)
        request = exchange.request = ServerRequest(service.admission, exchange, priority)
        name = f"{scope.get('method', 'WebSocket')} {scope['path']}"
        was_interrupted = False
        try:
            work = self.app(scope, exchange.receive, exchange.send)
            if is_in_cancel_scope():
                await _run_in_cancel_scope(request, work, name, share, limit, self._max_wait)
            else:
                await start_request(request, work, name, share, limit, self._max_wait)
        except asyncio.CancelledError:
            task: Any = asyncio.current_task()
            if task.cancelling() or not (request.is_turned_away or exchange.is_closing()):
                raise
            was_interrupted = request.has_started()
        except Exception as error:
            if exchange.first is not None or not exchange.is_refusal(error):
                raise
        else:
            if not exchange.owes_refusal():
                return None
        finally:
            exchange.end()
        await (exchange.refuse(was_interrupted) if exchange.first is None else exchange.end_stream())

    def _find_service(self) -> Service:
        """Keep to one scheduler while it is open, whatever others the application opens."""
        if self._lifespan is not None and self._lifespan.service is not None:
            self._service, self._lifespan = self._lifespan.service, None
        last = self._service
        if last is not None and last.admission.is_open_here():
            return last
        service = Service.find()
        # The application's scheduler has closed, as after a fatal error, so its requests are refused.
        if last is not None and not last.is_own and last.dispatcher.loop is asyncio.get_running_loop():
            service = service or last
        self._service = service or OwnScheduler().serve_until_loop_ends()
        return self._service

    def _place(self, chosen: object) -> Placement:
        if not (isinstance(chosen, tuple) and len(chosen) <= len(Placement._fields)):
            raise TypeError(
                f"{_checks.describe(self._choose)} returned {_checks.describe(chosen)}: "
                "return a Priority, a Placement(priority, share, limit), or None"
            )
        placement = chosen if type(chosen) is Placement else Placement(*chosen)
        return placement._replace(limit=self._limit) if placement.limit is None and self._limit else placement


async def _run_in_cancel_scope(request: ServerRequest, work: Any, *options: Any) -> None:
    """Under an outer middleware that uses anyio, whose cancellation must respect the handler's shields."""
    import anyio

    async def run() -> None:
        with scope:
            await work

    scope, job = anyio.CancelScope(), None
    try:
        job = start_request(request, run(), *options)
        await asyncio.wait([job])
    except asyncio.CancelledError:
        assert job is not None
        if request.has_started() and anyio.current_effective_deadline() == -math.inf:
            scope.cancel()
        else:
            job.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([job])
        if job.cancelled() or scope.cancelled_caught:
            raise
    finally:
        if job is None or job.done():
            _checks.discard(work)  # it may never have started
    job.result()
