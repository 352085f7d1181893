"""Many bytes through a multiprocessing connection, whose own methods copy a whole message under the GIL."""

from __future__ import annotations

import io
import os
import socket
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# Windows' pipes carry messages, so there the GIL is held for the copy of one. Elsewhere it is never held.
_AT_ONCE = 2**18 if sys.platform == "win32" else 2**30


def write_to_pipe(connection: Connection, views: list[memoryview]) -> None:
    """Send bytes for a PipeReader."""
    for view in views:
        while view:
            if sys.platform == "win32":
                connection.send_bytes(view[:_AT_ONCE])
                view = view[_AT_ONCE:]
            else:
                view = view[os.write(connection.fileno(), view[:_AT_ONCE]) :]


class PipeReader(io.RawIOBase):
    """The next `size` bytes of a connection. If they do not come, every read raises EOFError or OSError."""

    def __init__(self, connection: Connection, size: int) -> None:
        self._connection = connection
        self._left = size
        self._message = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (view := memoryview(buffer)[: min(self._left, _AT_ONCE)]):
            return 0
        if sys.platform == "win32":
            while not (count := self._message.readinto(view)):
                self._message = io.BytesIO(self._connection.recv_bytes())
        else:
            stream = socket.socket(fileno=self._connection.fileno())
            try:
                stream.setblocking(True)  # whatever socket.setdefaulttimeout() says
                # A plain read takes what has come, and each one would have to win the GIL back.
                count = stream.recv_into(view, 0, socket.MSG_WAITALL)
            finally:
                stream.detach()
            if not count:
                raise EOFError
        self._left -= count
        return count
