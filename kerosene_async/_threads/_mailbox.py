"""Mail from any thread to the main one: mailboxes, and the queue behind them."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from .. import _checks, _time
from .._asyncio import isolated_for_sentry, running_loop
from .._core import OWNER, Dispatcher, MailPath, Owner, Poster, Route
from .._errors import ClosedError, QueueFullError, WrongThreadError, log
from .._jobs import Deadline, count_by_name
from .._time import Meter
from ..memory import MISC_TAG, swap_tag
from ._handover import USUAL_FRAME, LoopWaker, Reply, Request

T = TypeVar("T")
Args = TypeVarTuple("Args")


_MOST_CACHED_TYPES = 1024  # a program may make a message type for each room or each request

# Without threads, what handlers post is handled before the first post() returns, to this depth. The rest
# waits like any other mail, so that a handler which posts to itself cannot hang the loop.
_DIRECT_ROUNDS = 16

# Except at the start of a frame, a delivery lets the loop turn after this long. A full mailbox of quick
# messages must fit, even if the sender takes the GIL for 5 ms meanwhile: each cut costs thread switches.
_TURN_SECONDS = 0.008

_CLOSED = "the mailbox is closed, because its engine has stopped: return when token.stopped"


class Mailbox(Poster):
    """Carries messages and calls to the engine's thread, in order for each sender.

    They are delivered when a frame starts, when a frame waits with no job of its own ready, and at once
    when no frames run. What a frame has no time for waits for the next; what a stop has no time for is
    dropped and logged. A full mailbox blocks a worker, and raises QueueFullError on the main thread.
    After the engine has stopped it raises ClosedError. Nothing here suspends.
    """

    __slots__ = ("_mail", "_owner")

    def __init__(self, mail: MailQueue, owner: Owner | None) -> None:
        super().__init__(mail)
        self._mail = mail
        self._owner = owner  # None for the engine's own, which serves whichever module is calling

    def on(self, message_type: type[T], handler: Callable[[T], object]) -> None:
        """Have `handler(message)` take this type and its subclasses, until its module or scope has stopped.

        Main thread only. A type has one handler. An exception in it is logged, and is not fatal.
        """
        if not isinstance(message_type, type):
            raise TypeError(f"mailbox.on() needs a class first, not {_checks.describe(message_type)}")
        _checks.plain_function("mailbox.on()", handler)
        if threading.get_ident() != self._mail.thread:
            raise WrongThreadError("mailbox.on() belongs to the main thread: call it in a start hook")
        owner = self._acting_owner()
        if owner.closed:
            raise ClosedError(f"{owner.label} is closed, so it can take no new handler")
        self._mail.add_handler(message_type, owner, isolated_for_sentry(handler))

    def call(self, fn: Callable[[*Args], T], *args: *Args) -> Reply[T]:
        """Have the main thread run `fn(*args)`. Any thread. A failure that nobody reads is logged.

        It returns a concurrent.futures.Future that can also be awaited.
        """
        _checks.plain_function("mailbox.call()", fn)
        reply: Reply[T] = Reply(self._mail.thread, self._mail.deliver_all)
        request = Request(self._acting_owner(), fn, args, reply)
        try:
            self._mail.send(request, None)
        except ClosedError:
            if request.reply is not None:  # otherwise the last delivery made the call, just before the close
                raise
        try:
            return reply
        finally:
            del reply  # without threads a traceback leads here, and must not keep a failure from the log

    def _acting_owner(self) -> Owner:
        owner = self._owner or OWNER.get()
        dispatcher = self._mail.dispatcher
        return owner if owner is not None and owner.dispatcher is dispatcher else dispatcher.root


@dataclass(frozen=True, slots=True)
class MailStats:
    pending: int
    delivered: int
    dropped: int
    """Mail about an unloaded object, or for a module or scope that had stopped, or that outlasted a stop."""
    per_second: float


class Unload(Request):
    """A call of `on_unload`."""


class MailQueue(MailPath):
    """The queue behind all of an engine's mailboxes: its handlers, its bounds, and when it is delivered."""

    def __init__(self, dispatcher: Dispatcher, direct: bool, capacity: int, fps: float | None = 60) -> None:
        """With `fps=None`, time cuts no delivery short, so that a stepped run is the same each time."""
        super().__init__(dispatcher, direct, capacity)
        self.waker = LoopWaker(dispatcher.loop, self._deliver_if_allowed)
        self.seconds = 0.0  # the time that all deliveries have taken
        # With a whole period for its mail, a game that holds its frame rate never has any left over.
        self._frame_seconds = math.inf if fps is None else max(1 / fps, USUAL_FRAME)
        self._turn_seconds = math.inf if fps is None else _TURN_SECONDS
        self._stop_seconds = 0.0  # what the latest `drain` was given
        self._owed = 0  # what the main thread has sent during a backlog: the next frame handles as many
        self.may_deliver: Callable[[], bool] = lambda: True  # the frame loop holds mail back through this
        self.ids = itertools.count(1)
        self.meter = Meter()
        self._handlers: dict[type, Route] = {}
        self._types_by_owner: dict[Owner, list[type]] = {}
        self._once_handled: weakref.WeakSet[type] = weakref.WeakSet()  # their mail is dropped, not refused
        self._room = threading.Condition()
        self._blocked = 0  # senders that wait for room; guarded by `_room`
        self._delivering = False
        self._ticks: set[object] = set()  # one entry for each that is under way on a ticker's thread
        self._held: deque[tuple[set[object], Unload]] = deque()  # each with the ticks that it waits for
        self.add_handler(Request, dispatcher.root, self._answer)
        dispatcher.locals[MailQueue] = self

    def add_handler(self, kind: type, owner: Owner, handler: Callable[[Any], object]) -> None:
        if taken := self._handlers.get(kind):
            raise ValueError(
                f"{kind.__qualname__} already has a handler, from {taken.owner.label}: "
                "a message type has one, so give this one a type of its own"
            )
        self._handlers[kind] = Route(owner, handler)
        self._types_by_owner.setdefault(owner, []).append(kind)
        self._once_handled.add(kind)
        self.routes = {}

    def remove_handlers(self, owner: Owner) -> None:
        for kind in self._types_by_owner.pop(owner, ()):
            del self._handlers[kind]
            self.known.clear()
            self.routes = {}

    def check_kind(self, kind: type) -> None:
        """Raise unless messages of this type have ever had a handler. Any thread."""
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

    def find_route(self, kind: type) -> Route | None:
        if len(self.routes) >= _MOST_CACHED_TYPES:
            self.routes.clear()
        route = self.routes[kind] = next(filter(None, map(self._handlers.get, kind.__mro__)), None)
        return route

    def send(self, message: object, about: int | None) -> None:
        """Queue a message. An `Unload` is taken even when the queue is full: its object is hidden already."""
        # The main thread cannot be slowed down by a full queue, as a worker is. So while a backlog lasts it
        # has room of its own, and each frame handles as many messages as it has sent since the last.
        cannot_wait = self.behind and threading.get_ident() == self.thread
        if len(self.queue) >= self.capacity * (2 if cannot_wait else 1) and type(message) is not Unload:
            self._wait_for_room()
        if cannot_wait and not self._delivering:
            self._owed += 1
        self.queue.append((message, about))
        self.announce()

    def send_unload(self, owner: Owner, on_unload: Callable[[Any], object], obj: object) -> None:
        """Any thread, once `obj` is hidden: a tick that begins after this cannot find it."""
        unload = Unload(owner, on_unload, (obj,), Reply(None, self.deliver))
        if (ticks := self._ticks.copy()) or self._held:
            self._held.append((ticks, unload))
            self.announce()
        else:
            self.send(unload, None)

    @contextlib.contextmanager
    def holding_unloads(self) -> Iterator[None]:
        """For a ticker's thread, around a tick or its calls.

        The ticker (1) takes its entry out, then (2) looks at `_held`. A sender (a) adds to `_held`, then
        (b) has the main thread look at the entries. So if 2 misses an unload, b sees the tick has ended.
        """
        tick = object()
        self._ticks.add(tick)
        try:
            yield
        finally:
            self._ticks.discard(tick)
            if self._held:
                self.waker.wake()

    def _queue_unloads(self) -> None:
        """Queue the unloads whose ticks have ended. Each leaves `_held` last, or a later one could pass."""
        while self._held and self._ticks.isdisjoint(self._held[0][0]):
            self.queue.append((self._held[0][1], None))
            self._held.popleft()

    def announce(self) -> None:
        """See to it that what has just been queued is delivered or refused."""
        if self.closed:  # checked after the append, so that close() or this thread sees the message
            self._refuse(len(self.queue), _CLOSED)
            raise ClosedError(_CLOSED)
        # Between the ticks of a hosted engine no loop runs, which a handler may need.
        if self.direct and threading.get_ident() == self.thread and not self._delivering and running_loop():
            for _ in range(_DIRECT_ROUNDS):
                self.deliver_all()
                if not self.queue:
                    return
        self.waker.wake()

    def _wait_for_room(self) -> None:
        if threading.get_ident() == self.thread:
            raise QueueFullError(
                f"the mailbox holds {len(self.queue)} messages, and the main thread cannot wait for itself: "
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
        self._queue_unloads()
        if self.queue and self.may_deliver():
            seconds = _TURN_SECONDS if self.dispatcher.stopping else self._turn_seconds
            self._deliver(len(self.queue), seconds, 0)
            if self.behind:
                self.waker.wake()

    def deliver(self) -> None:
        """For the start of a frame. What does not fit in the frame's time waits, in order, for the next."""
        # One more than is owed, or the backlog might never shrink, and a worker would wait for room for ever.
        self._deliver(len(self.queue), self._frame_seconds, self._owed + 1)

    def deliver_all(self) -> None:
        """Handle what is queued now, however long it takes."""
        self._deliver(len(self.queue), math.inf, len(self.queue))

    async def drain(self, seconds: float) -> str:
        """For a stop: handle what is queued now. Drop what `seconds` leave over, and return a summary of it.

        It suspends only if the mail is slow, so that the loop turns meanwhile.
        """
        self._stop_seconds = seconds
        self._queue_unloads()
        last = self.taken + len(self.queue)
        self._deliver(last - self.taken, _TURN_SECONDS, 0)
        if not self.behind:
            return ""
        with Deadline(self.dispatcher, seconds) as deadline:
            while self.queue and self.taken < last and not deadline.passed:
                await asyncio.sleep(0)
                self._deliver(last - self.taken, _TURN_SECONDS, 0)
        lost = self._drop(
            last - self.taken,
            f"this call was dropped, because the engine is stopping and its mail has used up the "
            f"stop_timeout of {seconds:g} s: return when token.stopped",
        )
        return _summary(lost)

    def _deliver(self, count: int, seconds: float, at_least: int) -> None:
        """Take `count` messages, or as many beyond `at_least` as fit in `seconds`. Later mail waits."""
        if not self.queue:
            self.behind = False
            return
        started = _time.now()
        until = math.inf if seconds == math.inf else self.dispatcher.turns.now() + seconds
        first = self.taken
        last = first + count
        outer, self._delivering = self._delivering, True
        outer_tag = swap_tag(MISC_TAG)
        try:
            handled = self.hand_out(count, until, at_least)
        finally:
            swap_tag(outer_tag)
            self._delivering = outer
        self.behind = self.taken < last and bool(self.queue)
        self._owed = max(self._owed - (self.taken - first), 0) if self.behind else 0
        self._offer_room()
        ended = _time.now()
        self.meter.mark(ended, handled)
        if not outer:
            self.seconds += ended - started
        if self.dispatcher.instruments.want_spans:
            self.dispatcher.instruments.tell("span", "mail", handled, started, ended)

    def _offer_room(self) -> None:
        if self._blocked:
            with self._room:
                self._room.notify_all()

    def _answer(self, request: Request) -> None:
        request.answer("the mailbox", self.dispatcher.failures)

    def handler_failed(self, message: object, error: BaseException) -> None:
        if isinstance(error, SystemExit | KeyboardInterrupt) and self.dispatcher.on_exit is not None:
            self.dispatcher.on_exit(error)
            return
        source = f"the handler of {_checks.describe(type(message))}"
        log.error("%s failed", source, exc_info=error)
        self.dispatcher.failures.add_logged(source, error).report()

    def close(self) -> None:
        """Make the last delivery, and refuse all later mail."""
        self._ticks.clear()  # a tick that is still under way has been left behind
        self._queue_unloads()
        self._deliver(len(self.queue), max(self._stop_seconds, _TURN_SECONDS), 0)
        self.close_undelivered()

    def close_undelivered(self) -> None:
        self.closed = True
        late = self._drop(len(self.queue), _CLOSED)
        if unheard := [message for message in late if type(message) is not Request]:  # a caller gets an error
            log.warning("the stop dropped mail that came after its last delivery: %s", _summary(unheard))

    def _drop(self, count: int, reason: str) -> list[object]:
        """Drop `count` messages. Return those that a delivery would have handled."""
        dropped = self._refuse(count, reason)
        self.taken += len(dropped)
        self.dropped += len(dropped)
        self._offer_room()
        return [message for message, about in dropped if self._is_wanted(message, about)]

    def _is_wanted(self, message: object, about: int | None) -> bool:
        if isinstance(message, Request):
            return not message.reply.cancelled()
        return (about is None or about in self.loaded) and self.find_route(type(message)) is not None

    def _refuse(self, count: int, reason: str) -> list[tuple[object, int | None]]:
        """Take out `count` messages, and give the calls among them ClosedError. Any thread, once closed."""
        taken = []
        with contextlib.suppress(IndexError):  # another thread found the mailbox closed, and has emptied it
            for _ in range(count):
                item = self.queue.popleft()
                message, about = item if type(item) is tuple else (item, None)
                if isinstance(message, Request):
                    message.refuse(ClosedError(reason))
                taken.append((message, about))
        return taken

    def stats(self) -> MailStats:
        return MailStats(len(self.queue), self.meter.total, self.dropped, self.meter.rate(_time.now()))


def _describe(message: object) -> str:
    if not isinstance(message, Request):
        return f"the message {_checks.describe(type(message))!r}"
    named = message.fn if hasattr(message.fn, "__qualname__") else type(message.fn)  # each repr would differ
    return f"the {'on_unload' if type(message) is Unload else 'call'} {_checks.describe(named)!r}"


def _summary(messages: list[object]) -> str:
    return f"{count_by_name(messages, _describe)}, {len(messages):,} in all" if messages else ""
