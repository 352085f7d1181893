"""Mailbox: from any thread to the main one."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple, Unpack

from .. import _checks
from .._errors import ClosedError, WrongThreadError
from .._jobs._owner import OWNER, Owner
from ._mail_queue import MailQueue
from ._reply import Reply, Request

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Mailbox:
    """Carries messages and calls to the engine's thread, in order for each sender.

    They are delivered when a frame starts, when a frame waits with no job of its own ready, and at once
    when no frames run. What a frame has no time for waits for the next; what a stop has no time for is
    dropped and logged. A full mailbox blocks a worker, and raises QueueFullError on the main thread.
    After the engine has stopped it raises ClosedError. Nothing here suspends.
    """

    __slots__ = ("_mail", "_owner")

    def __init__(self, mail: MailQueue, owner: Owner | None) -> None:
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
        self._mail.add_handler(message_type, owner, handler)

    def post(self, message: object, *, about: int | None = None) -> None:
        """Send a message to the handler of its type; LookupError if there never was one. Any thread.

        `about` is a registry id: the message is dropped if that object is unloaded before delivery.
        """
        mail = self._mail
        if type(message) not in mail.known:
            mail.check_kind(type(message))
        if about is not None and type(about) is not int:
            raise TypeError(
                f"about= needs the id that registry.add() returned, not {_checks.describe(about)}"
            )
        # The common case of `send` is repeated here to save a call per message.
        queue = mail.queue
        adds_to_own_backlog = mail.behind and threading.get_ident() == mail.thread
        if len(queue) >= mail.capacity or mail.direct or adds_to_own_backlog:
            mail.send(message, about)
            return
        queue.append(message if about is None and type(message) is not tuple else (message, about))
        if mail.closed or not mail.waker.pending:
            mail.announce()

    # Cython cannot print a starred annotation.
    def call(self, fn: Callable[[Unpack[Args]], T], *args: Unpack[Args]) -> Reply[T]:  # noqa: UP044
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
