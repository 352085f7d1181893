"""Registry: objects by id, shared between the main thread and the managers on others."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .. import _checks
from .._errors import ClosedError
from .._jobs._owner import Owner
from ._mail_queue import MailQueue
from ._reply import Reply, Request

T = TypeVar("T")


class Registry(Generic[T]):
    """Any thread may use every method, and none suspends. Iterating gives the objects, oldest first.

    An iteration sees no object added after it began, and none unloaded before it is reached.
    Whatever is left is unloaded when the registry's module or scope has stopped.
    """

    def __init__(self, mail: MailQueue, owner: Owner) -> None:
        self._mail = mail
        self._owner = owner
        self._lock = threading.Lock()  # for writers; readers use single dict operations
        self._objects: dict[int, T] = {}
        self._on_unload: dict[int, Callable[[T], object]] = {}
        self._closed = False

    def add(self, obj: T, on_unload: Callable[[T], object] | None = None) -> int:
        """Register `obj` and return its id, which is never used again."""
        if on_unload is not None:
            _checks.plain_function("on_unload=", on_unload)
        with self._lock:
            if self._closed:
                raise ClosedError(
                    f"this registry closed with {self._owner.label}: use one that is still open"
                )
            id = self._mail.register()
            if on_unload is not None:
                self._on_unload[id] = on_unload
            self._objects[id] = obj
        return id

    def get(self, id: int) -> T | None:
        """The object, or None if it has been unloaded."""
        return self._objects.get(id)

    def unload(self, id: int) -> bool:
        """Hide the object at once, drop mail about it, and have the main thread run `on_unload(obj)`.

        Return False if it was unloaded already.
        """
        if type(id) is not int:
            raise TypeError(f"unload() needs the id that add() returned, not {_checks.describe(id)}")
        with self._lock:
            if id not in self._objects:
                return False
            self._mail.loaded.discard(id)
            obj = self._objects.pop(id)
            on_unload = self._on_unload.pop(id, None)
        if on_unload is not None:
            request = Request(self._owner, on_unload, (obj,), Reply(None, self._mail.deliver))
            # Urgent: it is hidden already, so a full mailbox may not lose its clean-up.
            self._mail.send(request, None, urgent=True)
        return True

    def items(self) -> Iterator[tuple[int, T]]:
        """Iterate over `(id, object)` pairs."""
        objects = self._objects
        return (item for item in objects.copy().items() if item[0] in objects)

    def __iter__(self) -> Iterator[T]:
        objects = self._objects
        return (obj for id, obj in objects.copy().items() if id in objects)

    def __contains__(self, id: object) -> bool:
        return id in self._objects

    def __len__(self) -> int:
        return len(self._objects)


def close_registry(registry: Registry[T]) -> None:
    with registry._lock:
        registry._closed = True
    for id in registry._objects.copy():
        registry.unload(id)
