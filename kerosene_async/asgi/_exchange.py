"""One request or WebSocket, as messages pass between the server and the application."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .._core import ServerRequest, enter_server, leave_server
from .._errors import ClosedError, QueueFullError

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_SERVICE_RESTART, _TRY_AGAIN_LATER = 1012, 1013  # WebSocket close codes
_MOST_READ_AHEAD = 64 * 1024  # bytes of a waiting request's body; the server holds the rest
_REFUSAL = b"The server cannot take this request now. Try again later.\n"
_INTERRUPTION = b"The server stopped in the middle of this request, which may have been carried out.\n"
_LAST_OF_HANDSHAKE_OR_FILE = frozenset({"websocket.accept", "websocket.close", "http.response.pathsend"})

Route = tuple[str | None, ...]  # the segments of a path, with None for each that varies


class Exchange:
    request: ServerRequest  # the middleware sets it
    _unread: deque[Message]  # what `_reader` has received

    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.scope, self._from_server, self._to_server = scope, receive, send
        self.first: Message | None = None  # that the application has sent
        self.is_answered = False  # the whole response has been sent
        self.is_cut_short = False  # by the server's stop
        self._is_muted = False  # the application's messages are no longer passed on
        self._reader: asyncio.Task[None] | None = None

    async def receive(self) -> Message:
        if self._reader is not None:
            if not (self._unread or self._reader.done()):
                await asyncio.wait([self._reader])
            if self._unread:
                return self._unread.popleft()
        entered = enter_server()
        try:
            return await self._from_server()
        finally:
            leave_server(entered)

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if self.first is None and not self._is_muted:
            if message.get("status") == 500 and self._answers_refusal():
                self._is_muted = True
            else:
                self.first = message
        if self._is_muted:
            if self.first is not None:
                raise ConnectionAbortedError("the server is stopping, and has closed this WebSocket")
            return
        entered = enter_server()
        try:
            await self._to_server(message)
        finally:
            leave_server(entered)
        if kind == "http.response.body":
            if not message.get("more_body"):
                self.is_answered = True
                self.request.release()
        elif kind != "http.response.start" and kind in _LAST_OF_HANDSHAKE_OR_FILE:
            self.is_answered = kind != "websocket.accept"
            self.request.release()

    def _answers_refusal(self) -> bool:
        """Most frameworks send a 500 while they handle its error. Django has finished with that by then."""
        error = sys.exception()
        return self.request.has_met_refusal if error is None else self.is_refusal(error)

    def is_refusal(self, error: BaseException | None) -> bool:
        """A ClosedError is one only in a stop. At any other time it is the application's fault."""
        if isinstance(error, BaseExceptionGroup):
            return all(map(self.is_refusal, error.exceptions))
        return isinstance(error, QueueFullError) or (isinstance(error, ClosedError) and self.is_closing())

    def is_closing(self) -> bool:
        dispatcher = self.request.admission.dispatcher
        return self.is_cut_short or dispatcher.root.closed or dispatcher.stopping

    def owes_refusal(self) -> bool:
        """Whether the application's own answer to a refusal was held back."""
        return self._is_muted and self.first is None

    def route(self) -> Route:
        """A segment varies if the framework has taken it for a parameter, or if it has a digit."""
        parameters = set(map(str, (self.scope.get("path_params") or {}).values()))
        segments = self.scope["path"].split("/")
        return tuple(None if each in parameters or any(map(str.isdigit, each)) else each for each in segments)

    def is_for(self, route: Route) -> bool:
        segments = self.scope["path"].split("/")
        return len(segments) == len(route) and all(map(lambda own, its: its in (None, own), segments, route))

    def watch_client(self) -> None:
        """A server tells of a client that has gone only through `receive`, so this reads ahead."""
        if self._reader is not None or self.scope["type"] != "http":
            return
        # To read would invite the body, which the application may not want.
        if all(name != b"expect" for name, _ in self.scope.get("headers", ())):
            self._unread = deque()
            self._reader = asyncio.Task(self._read_ahead())

    async def _read_ahead(self) -> None:
        """It is never cancelled while the application runs, since a server might lose a message that way."""
        size, is_whole = 0, False
        with contextlib.suppress(Exception):  # the application will meet the same error, if it reads
            while self.request.is_waiting() and size < _MOST_READ_AHEAD:
                self._unread.append(message := await self._from_server())
                if message["type"] == "http.disconnect":
                    self.request.turn_away()
                if is_whole or message["type"] != "http.request":
                    return
                size, is_whole = size + len(message.get("body", b"")), not message.get("more_body")

    def end(self) -> None:
        """Its job has ended."""
        self.request.end()
        if self._reader is not None:
            self._reader.cancel()

    async def refuse(self, was_interrupted: bool) -> None:
        """A write that was interrupted must not look as if it were safe to repeat."""
        kind, scope = "http", self.scope
        body = _INTERRUPTION if was_interrupted and not self._is_safe() else _REFUSAL
        headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", b"%d" % len(body))]
        if body is _REFUSAL:
            headers.append((b"retry-after", b"1"))
        with contextlib.suppress(OSError):  # the client has gone
            if scope["type"] == "websocket":
                if "websocket.http.response" not in (scope.get("extensions") or {}):
                    await self._to_server({"type": "websocket.close", "code": _TRY_AGAIN_LATER})
                    return
                kind = "websocket.http"
            await self._to_server({"type": f"{kind}.response.start", "status": 503, "headers": headers})
            await self._to_server({"type": f"{kind}.response.body", "body": body})

    def _is_safe(self) -> bool:
        return self.scope.get("method") in ("GET", "HEAD")

    # In a stop.

    def is_open_websocket(self) -> bool:
        is_accepted = self.first is not None and self.first["type"] == "websocket.accept"
        return is_accepted and not (self.is_answered or self._is_muted)

    async def close_websocket(self) -> None:
        """The server then tells the application of a disconnection, as when the client closes."""
        if self.is_open_websocket():
            self._is_muted = True
            with contextlib.suppress(Exception):  # the server may have closed it; each has its own error
                await self._to_server({"type": "websocket.close", "code": _SERVICE_RESTART})

    def only_reads(self) -> bool:
        """Whether it is a stream, a WebSocket or a long poll, which may be waiting for ever."""
        return not self.is_answered and (self.first is not None or self._is_safe())

    async def end_stream(self) -> None:
        """An event stream's client reconnects. Any other body must not pass for a whole one."""
        await self.close_websocket()
        if self.is_answered or self.first is None or self.scope["type"] != "http":
            return
        headers = {bytes(name).lower(): bytes(value) for name, value in self.first.get("headers", ())}
        if not headers.get(b"content-type", b"").startswith(b"text/event-stream"):
            raise ClosedError(
                f"the server is stopping, and has cut short the response for {self.scope['path']}"
            )
        with contextlib.suppress(OSError):
            await self._to_server({"type": "http.response.body", "body": b""})
