"""Standard output and standard error, once nobody reads them."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def dropping_dead_output(is_stopping: Callable[[], bool]) -> Iterator[None]:
    """While `is_stopping()`, a write to a terminal that has hung up, or to a broken pipe, raises nothing.

    What asks for a stop often ends the reader too, and a print() in a `stop` hook must not cost the save.
    No check at the signal would do, since the reader can go before it or after it.
    """
    with contextlib.ExitStack() as changes:
        for stream in (sys.stdout, sys.stderr):
            buffer = getattr(stream, "buffer", None)
            file = getattr(buffer, "raw", buffer)  # every write ends here, whoever has kept the stream
            if isinstance(file, io.FileIO) and not file.closed and "write" not in vars(file):
                changes.enter_context(_guarded(file, is_stopping))
        yield


@contextlib.contextmanager
def _guarded(file: io.FileIO, is_stopping: Callable[[], bool]) -> Iterator[None]:
    usual, was_terminal = file.write, file.isatty()

    def write(data: Any) -> int:
        try:
            return usual(data)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE) or not is_stopping():
                raise
        _point_at_null(file)
        return usual(data)

    vars(file)["write"] = write
    try:
        yield
    finally:
        del vars(file)["write"]
        if was_terminal and not file.closed and not file.isatty():  # it hung up, and the program goes on
            _point_at_null(file)


def _point_at_null(file: io.FileIO) -> None:
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), file.fileno())
