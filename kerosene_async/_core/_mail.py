"""The path of a message: into the queue from any thread, and out to its handler on the loop's."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from math import inf
from typing import Any, final

from .. import _checks
from ..memory import swap_tag
from ._fast import call_in, quick_now, thread_id
from ._owner import Owner
from ._run_loop import Dispatcher


@final
class Route:
    """Where the messages of one type go."""

    def __init__(self, owner: Owner, handler: Callable[[Any], object]) -> None:
        self.owner = owner
        self.handler = handler
        self.new_context = owner.new_context().copy  # as at registration, and marked as the owner's


class MailPath:
    """What the mail queue does for every message. A subclass provides the rest.

    Senders append to `queue` with no lock. Only the loop's thread takes from it, until it is closed. Other
    threads read only fields that are never rebound.
    """

    waker: Any

    def __init__(self, dispatcher: Dispatcher, direct: bool, capacity: int) -> None:
        self.dispatcher = dispatcher
        self.thread: int = dispatcher.thread
        self.direct = direct  # there are no threads, so the main thread's mail is handled as it is posted
        self.capacity: int = min(capacity, 1 << 62)
        # Bare messages, or pairs of a message and the id that it is about. A tuple always comes in a pair.
        self.queue: deque[Any] = deque()
        self.closed = False
        self.behind = False  # the last delivery ran out of time
        self.taken = self.dropped = 0
        self.loaded: set[int] = set()  # the ids in all of the engine's registries
        # Two caches by a message's exact type. `routes` is replaced when a handler comes or goes.
        self.known: set[type] = set()
        self.routes: dict[type, Route | None] = {}

    def check_kind(self, kind: type) -> None:
        """Add it to `known`, or raise."""

    def find_route(self, kind: type) -> Route | None:
        """Add it to `routes`."""

    def send(self, message: object, about: int | None) -> None:
        """Queue a message, whatever the state of the queue."""

    def announce(self) -> None:
        """See to it that what has just been queued is delivered or refused."""

    def handler_failed(self, message: object, error: BaseException) -> None:
        pass

    def hand_out(self, count: int, until: float, at_least: int) -> int:
        """Return how many were handled. It leaves off early at `until`, and when a stop is asked for."""
        route: Route | None = None  # messages of one type tend to come in a row, and then share this
        kind = routes = None
        queue, dispatcher, timer = self.queue, self.dispatcher, self.dispatcher.turns.timer
        is_timed, was_stopping = until != inf, dispatcher.stopping
        handled = 0
        for done in range(count):
            if not queue:
                break  # a handler waited for a reply, which delivered the rest
            if done and done >= at_least:
                now: float = quick_now() if timer is None or not is_timed else timer()
                if now >= until or dispatcher.stopping != was_stopping:
                    break
            message = queue.popleft()
            self.taken += 1
            if type(message) is tuple:
                message, about = message
                if about is not None and about not in self.loaded:
                    self.dropped += 1
                    continue
            if type(message) is not kind or routes is not self.routes:
                kind, routes = type(message), self.routes
                route = routes.get(kind) or self.find_route(kind)
                if route is not None:
                    swap_tag(route.owner.account.tag)
            if route is None:
                self.dropped += 1
                continue
            handled += 1
            context = route.new_context()
            try:
                if (result := call_in(context, route.handler, message)) is not None:
                    _checks.plain_result(route.handler, result)
            except BaseException as error:
                context.run(self.handler_failed, message, error)
        return handled


class Poster:
    """The `post` of Mailbox. Inherited, because a forwarding call would nearly double its cost."""

    def __init__(self, mail: MailPath) -> None:
        self._path = mail

    def post(self, message: object, *, about: int | None = None) -> None:
        """Send a message to the handler of its type; LookupError if there never was one. Any thread.

        `about` is a registry id: the message is dropped if that object is unloaded before delivery.
        """
        mail = self._path
        if type(message) not in mail.known:
            mail.check_kind(type(message))
        if about is not None and type(about) is not int:
            raise TypeError(
                f"about= needs the id that registry.add() returned, not {_checks.describe(about)}"
            )
        if len(mail.queue) >= mail.capacity or mail.direct or (mail.behind and thread_id() == mail.thread):
            mail.send(message, about)
            return
        mail.queue.append(message if about is None and type(message) is not tuple else (message, about))
        if mail.closed or not mail.waker.pending:
            mail.announce()
