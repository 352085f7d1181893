"""How a value crosses to another process, with no copy of its large buffers and no long hold of the GIL.

Given a file, pickle's protocol 5 keeps large `bytes`, bytearrays and arrays out of its frames. It hands the
objects themselves to `write`, and has `readinto` fill the memory of the new ones.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._platform import PipeReader, write_to_pipe

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# A parcel's note, whether its value could not be rebuilt, and the value or else the exception.
Arrival = tuple[Any, bool, Any]

_SMALL = 2**17  # up to so many bytes, one message is quicker in spite of its copies
_HEADER = b"+"  # begins a message that announces a stream; no pickle begins so


class Parcel(list[Any]):
    """The pieces of a pickle, which share the value's large buffers."""

    __slots__ = ("note",)
    write = list.append
    note: object  # plain data, which arrives even if the value cannot be rebuilt

    def send(self, connection: Connection) -> None:
        if len(self) == 1 and self.note is None:  # one frame, as for most calls
            connection.send_bytes(self[0])
            return
        views = self._views()
        if (size := sum(map(len, views))) <= _SMALL and self.note is None:
            connection.send_bytes(b"".join(views))
        else:
            connection.send_bytes(_HEADER + pickle.dumps((self.note, size)))
            write_to_pipe(connection, views)

    def open_here(self) -> Arrival:
        return _open(self.note, pickle.loads, b"".join(self._views()))

    def _views(self) -> list[memoryview]:
        return [pickle.PickleBuffer(piece).raw() for piece in self]


def pack(value: object, note: object = None) -> Parcel:
    parcel = Parcel()
    parcel.note = note
    pickle.dump(value, parcel, 5)
    return parcel


def receive(connection: Connection, message: bytes) -> Arrival:
    """Open the parcel that begins with `message`. Only a failure of the connection is raised."""
    if not message.startswith(_HEADER):
        return _open(None, pickle.loads, message)
    note, size = pickle.loads(message.removeprefix(_HEADER))
    with io.BufferedReader(PipeReader(connection, size)) as file:
        try:
            return _open(note, pickle.load, file)
        finally:
            while file.read1():  # what a failure has left would pass for the next message
                pass


def _open(note: object, load: Callable[[Any], Any], source: object) -> Arrival:
    try:
        return note, False, load(source)
    except BaseException as error:  # an import can raise anything
        return note, True, error
