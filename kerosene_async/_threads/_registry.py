"""Registry: objects by id, which any thread can use, and whose unloading the main thread is told of."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .. import _checks
from .._core import Owner
from .._errors import ClosedError
from ._mailbox import MailQueue

T = TypeVar("T")


class Registry(Generic[T]):
    """Any thread may use every method, and none suspends. Iterating gives the objects, oldest first.

    An iteration sees no object added after it began, and none unloaded before it is reached.
    Whatever is left is unloaded when the registry's module or scope has stopped.
    """

    def __init__(self, mail: MailQueue, owner: Owner) -> None:
        self._mail = mail
        self._owner = owner
        # No lock, which a finaliser that unloads could find held: each change is one dict operation.
        self._objects: dict[int, T] = {}
        self._on_unload: dict[int, Callable[[T], object]] = {}
        self._closed = False

    def add(self, obj: T, on_unload: Callable[[T], object] | None = None) -> int:
        """Register `obj` and return its id, which is never used again."""
        if on_unload is not None:
            _checks.plain_function("on_unload=", on_unload)
        id = next(self._mail.ids)
        self._mail.loaded.add(id)
        if on_unload is not None:
            self._on_unload[id] = on_unload
        self._objects[id] = obj
        # Checked after the insertion, so that a close on another thread either sees the object or is seen.
        if self._closed and self._take(id) is not None:
            raise ClosedError(f"this registry closed with {self._owner.label}: use one that is still open")
        return id

    def get(self, id: int) -> T | None:
        """The object, or None if it has been unloaded."""
        return self._objects.get(id)

    def unload(self, id: int) -> bool:
        """Hide the object at once, drop mail about it, and have the main thread run `on_unload(obj)`.

        That waits for the ticks which are under way, since they may still hold the object; this does not.
        Return False if it was unloaded already.
        """
        if type(id) is not int:
            raise TypeError(f"unload() needs the id that add() returned, not {_checks.describe(id)}")
        if (taken := self._take(id)) is None:
            return False
        obj, on_unload = taken
        if on_unload is not None:
            self._mail.send_unload(self._owner, on_unload, obj)
        return True

    def _take(self, id: int) -> tuple[T, Callable[[T], object] | None] | None:
        """Of all who try at once, one gets the object and its `on_unload`."""
        if id not in self._objects:
            return None
        self._mail.loaded.discard(id)
        try:
            return self._objects.pop(id), self._on_unload.pop(id, None)
        except KeyError:
            return None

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
    registry._closed = True
    for id in registry._objects.copy():
        registry.unload(id)
