"""The queue behind an engine's mailboxes, and its delivery on the main thread."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from .. import _checks, _time
from .._errors import ClosedError, QueueFullError, log
from .._jobs._dispatcher import Dispatcher
from .._jobs._owner import Owner
from ..memory import _tags
from ._meter import Meter
from ._reply import Request
from ._waker import LoopWaker

CAPACITY = 16_384

_MOST_CACHED_TYPES = 1024  # a program may make a message type for each room or each request

# Without threads, what handlers post is handled before the first post() returns, to this depth. The rest
# waits like any other mail, so that a handler which posts to itself cannot hang the loop.
_DIRECT_ROUNDS = 16


@dataclass(frozen=True, slots=True)
class Route:
    owner: Owner
    handler: Callable[[Any], object]
    context: Context  # as at registration, and marked as the owner's


@dataclass(frozen=True, slots=True)
class MailStats:
    pending: int
    delivered: int
    dropped: int
    """Mail about an unloaded object, or for a module or scope that had stopped."""
    per_second: float


class MailQueue:
    """Senders append to `queue` with no lock. Only the main thread takes from it, until it is closed."""

    def __init__(self, dispatcher: Dispatcher, direct: bool, capacity: int) -> None:
        self.dispatcher = dispatcher
        self.thread = dispatcher.thread
        self.direct = direct  # no threads: the main thread's mail is handled as it is posted
        self.capacity = capacity
        # Bare messages, or pairs of a message and the id that it is about. A tuple always comes in a pair.
        self.queue: deque[Any] = deque()
        self.waker = LoopWaker(dispatcher.loop, self._deliver_if_allowed)
        self.closed = False
        self.may_deliver: Callable[[], bool] = lambda: True  # the frame loop holds mail back through this
        self.loaded: set[int] = set()  # the ids in all of the engine's registries
        self._ids = itertools.count(1)
        self.meter = Meter()
        self._handlers: dict[type, Route] = {}
        self._types_by_owner: dict[Owner, list[type]] = {}
        self._once_handled: weakref.WeakSet[type] = weakref.WeakSet()  # their mail is dropped, not refused
        # Two caches by a message's exact type. `_routes` is replaced when a handler comes or goes.
        self.known: set[type] = set()
        self._routes: dict[type, Route | None] = {}
        self._room = threading.Condition()
        self._blocked = 0  # senders that wait for room; guarded by `_room`
        self._delivering = False
        self._dropped = 0
        self.add_handler(Request, dispatcher.root, self._answer)

    def register(self) -> int:
        id = next(self._ids)
        self.loaded.add(id)
        return id

    def add_handler(self, kind: type, owner: Owner, handler: Callable[[Any], object]) -> None:
        if taken := self._handlers.get(kind):
            raise ValueError(
                f"{kind.__qualname__} already has a handler, from {taken.owner.label}: "
                "a message type has one, so give this one a type of its own"
            )
        self._handlers[kind] = Route(owner, handler, owner.new_context())
        self._types_by_owner.setdefault(owner, []).append(kind)
        self._once_handled.add(kind)
        self._routes = {}

    def remove_handlers(self, owner: Owner) -> None:
        for kind in self._types_by_owner.pop(owner, ()):
            del self._handlers[kind]
            self.known.clear()
            self._routes = {}

    def check_kind(self, kind: type) -> None:
        """Any thread."""
        if not any(base in self._once_handled for base in kind.__mro__):
            if issubclass(kind, type):
                raise TypeError("a message is an instance, not a class: write post(Message(...))")
            raise LookupError(
                f"no handler takes a {kind.__qualname__} message: "
                f"call mailbox.on({kind.__name__}, handler) before anything can post one"
            )
        if len(self.known) >= _MOST_CACHED_TYPES:
            self.known.clear()
        self.known.add(kind)

    def _route(self, kind: type) -> Route | None:
        if len(self._routes) >= _MOST_CACHED_TYPES:
            self._routes.clear()
        route = self._routes[kind] = next(filter(None, map(self._handlers.get, kind.__mro__)), None)
        return route

    def send(self, message: object, about: int | None, *, urgent: bool = False) -> None:
        """Queue a message. One that is `urgent` is taken even when the queue is full."""
        if len(self.queue) >= self.capacity and not urgent:
            self._wait_for_room()
        self.queue.append((message, about))
        self.announce()

    def announce(self) -> None:
        """See to it that what has just been queued is delivered or refused."""
        if self.closed:  # checked after the append, so that close() or this thread sees the message
            self._refuse_all()
            raise self._closed_error()
        if self.direct and threading.get_ident() == self.thread and not self._delivering:
            for _ in range(_DIRECT_ROUNDS):
                self.deliver()
                if not self.queue:
                    return
        self.waker.wake()

    def _wait_for_room(self) -> None:
        if threading.get_ident() == self.thread:
            raise QueueFullError(
                f"the mailbox holds {self.capacity} messages, and the main thread cannot wait for itself: "
                "call the handler directly, or post fewer per frame"
            )
        with self._room:
            # This thread (1) counts itself, then (2) looks at the queue. The main thread (a) takes from the
            # queue, then (b) reads the count. If b finds zero, then 2 follows a and sees the room.
            self._blocked += 1
            try:
                self._room.wait_for(lambda: len(self.queue) < self.capacity or self.closed)
            finally:
                self._blocked -= 1

    def _deliver_if_allowed(self) -> None:
        if self.queue and self.may_deliver():
            self.deliver()

    def deliver(self) -> int:
        """Handle what is queued now, and no more, so that a busy sender cannot stretch a frame."""
        if not self.queue:
            return 0
        started = _time.now()
        outer, self._delivering = self._delivering, True
        outer_tag = _tags.swap(_tags.MISC)
        try:
            handled = self._hand_out(len(self.queue))
        finally:
            _tags.swap(outer_tag)
            self._delivering = outer
        if self._blocked:
            with self._room:
                self._room.notify_all()
        ended = _time.now()
        self.meter.mark(ended, handled)
        if self.dispatcher.instruments.want_spans:
            self.dispatcher.instruments.tell("span", "mail", handled, started, ended)
        return handled

    def _hand_out(self, count: int) -> int:
        # Messages of one type tend to come in a row, and then share a route, a tag and a context.
        queue, loaded = self.queue, self.loaded
        kind = routes = route = None
        handled = 0
        for _ in range(count):
            if not queue:
                break  # a handler waited for a reply, which delivered the rest
            message = queue.popleft()
            if type(message) is tuple:
                message, about = message
                if about is not None and about not in loaded:
                    self._dropped += 1
                    continue
            if type(message) is not kind or routes is not self._routes:
                kind, routes = type(message), self._routes
                route = routes.get(kind) or self._route(kind)
                if route is not None:
                    handler, run = route.handler, route.context.copy().run
                    _tags.swap(route.owner.account.tag)
            if route is None:
                self._dropped += 1
                continue
            handled += 1
            try:
                run(handler, message)
            except BaseException as error:
                self._handler_failed(message, error)
        return handled

    def _answer(self, request: Request) -> None:
        request.answer("the mailbox", self.dispatcher.failures)

    def _handler_failed(self, message: object, error: BaseException) -> None:
        if isinstance(error, SystemExit | KeyboardInterrupt) and self.dispatcher.on_exit is not None:
            self.dispatcher.on_exit(error)
            return
        source = f"the handler of {_checks.describe(type(message))}"
        log.error("%s failed", source, exc_info=error)
        self.dispatcher.failures.add_logged(source, error).report()

    def close(self) -> None:
        self.deliver()
        self.closed = True
        self._refuse_all()
        with self._room:
            self._room.notify_all()

    def _refuse_all(self) -> None:
        while True:
            try:
                item = self.queue.popleft()
            except IndexError:
                return
            if type(item) is tuple and isinstance(item[0], Request):
                item[0].refuse(self._closed_error())

    def _closed_error(self) -> ClosedError:
        return ClosedError("the mailbox is closed, because its engine has stopped: return when token.stopped")

    def stats(self) -> MailStats:
        return MailStats(len(self.queue), self.meter.total, self._dropped, self.meter.rate(_time.now()))
