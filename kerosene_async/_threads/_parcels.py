"""How a value crosses to another process, with no copy of its large buffers and no long hold of the GIL.

Given a file, pickle's protocol 5 keeps large `bytes`, bytearrays and arrays out of its frames. It hands the
objects themselves to `write`, and has `readinto` fill the memory of the new ones.
"""

from __future__ import annotations

import io
import pickle
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from .._core import outcome_of
from .._platform import PipeReader, write_to_pipe

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# A parcel's note, whether its value could not be rebuilt, and the value or else the exception.
Arrival = tuple[Any, bool, Any]


class Parcel:
    """A pickled value, which shares the value's large buffers. `note` is plain data, and always arrives."""

    def __init__(self, value: object, note: object = None) -> None:
        self._note = note
        self._pieces: list[Any] = []
        self.write = self._pieces.append
        pickle.dump(value, self, 5)

    def send(self, connection: Connection) -> None:
        if len(self._pieces) == 1:  # it is small, and one message is quickest
            connection.send_bytes(pickle.dumps((self._note, self._pieces[0])))
            return
        views = self._views()
        connection.send_bytes(pickle.dumps((self._note, sum(map(len, views)))))
        write_to_pipe(connection, views)

    def open_here(self) -> Arrival:
        return self._note, *outcome_of(copy_context(), pickle.loads, (b"".join(self._views()),))

    def _views(self) -> list[memoryview]:
        return [pickle.PickleBuffer(piece).raw() for piece in self._pieces]


def receive(connection: Connection, message: bytes) -> Arrival:
    """Open the parcel that begins with `message`. Only a failure of the connection is raised."""
    note, body = pickle.loads(message)
    if isinstance(body, bytes):
        return note, *outcome_of(copy_context(), pickle.loads, (body,))
    with io.BufferedReader(PipeReader(connection, body)) as file:
        failed, value = outcome_of(copy_context(), pickle.load, (file,))
        while file.read1():  # what a failure has left would pass for the next message
            pass
    return note, failed, value
