"""Worker processes: their signals, their priority, their pipes, and how they end."""

import contextlib
import functools
import io
import os
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any

from ._stops import STOP_SIGNALS, in_forked_child

Connection = Any  # multiprocessing's, which is slow to import, and of another class on Windows

_WORKER_NICENESS = 10  # on a full machine, a worker then gets a tenth of the time that the game does
_PR_SET_PDEATHSIG = 1
_FIRST_WINDOWS_FAULT = 0xC0000000  # from here on, an exit code says why Windows ended the process

# Windows' pipes carry messages, so there the GIL is held for the copy of one. Elsewhere it is never held.
_AT_ONCE = 2**18 if sys.platform == "win32" else 2**30


@contextlib.contextmanager
def starting_worker() -> Iterator[None]:
    """A process that this thread starts in the block hears no request to stop before `become_worker`."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    usual = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        # The tracker keeps SIGHUP blocked for good, and ignores the other two. Its start unblocks those here.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, *STOP_SIGNALS])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def begin_worker(parent: int) -> None:
    """As early as a worker can, since the rest of the main script's import may never end."""
    die_with_parent(parent)
    if sys.platform == "win32":  # where `starting_worker` can do nothing
        _leave_stops_to_parent()


def become_worker(parent: int, connection: Connection) -> None:
    """Once the main script, which may have set handlers of its own, has been imported."""
    _leave_stops_to_parent()
    die_with_parent(parent)
    if sys.platform != "win32":
        # If a process that a call starts kept the connection open, the pool would miss this one's death.
        os.set_inheritable(connection.fileno(), False)
        in_forked_child(connection.close)


def _leave_stops_to_parent() -> None:
    """The parent hears Ctrl-C and every other request to stop, and ends its workers in order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # this also discards one that came during the start
    if sys.platform == "win32":
        from ._windows import kernel32

        signal.signal(signal.SIGBREAK, signal.SIG_IGN)
        kernel32.SetConsoleCtrlHandler(None, True)  # the programs that calls start inherit this
        return
    with contextlib.suppress(OSError):  # the main script has made it a session's leader
        os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # or the programs that calls start would ignore it too
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            # A handler, because a program that a call starts would inherit SIG_IGN.
            signal.signal(number, lambda number, frame: None)
            signal.siginterrupt(number, False)
            in_forked_child(functools.partial(signal.signal, number, signal.SIG_DFL))
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # its group may still write to the terminal
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, *STOP_SIGNALS])


def die_with_parent(parent: int) -> None:
    """End this process if its parent has gone, and on Linux have it killed when that happens later."""
    if sys.platform == "win32":  # there the id of a parent outlasts it, and `Family` sees to this
        return
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            # The signal comes when the thread that started this process ends, so that must outlive it.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def lower_priority(child: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # it has ended
            os.setpriority(os.PRIO_PROCESS, child, os.getpriority(os.PRIO_PROCESS, 0) + _WORKER_NICENESS)


class Family:
    """A worker and the programs that it starts, seen from the pool.

    Making it lowers the worker's priority, from outside, so that this covers its imports.
    """

    def __init__(self, pid: int, sentinel: int) -> None:
        if sys.platform == "win32":
            from ._windows import JobObject

            self._job = JobObject(sentinel)
        else:
            self._pid = pid
            lower_priority(pid)

    def kill(self) -> None:
        """Any thread."""
        if sys.platform == "win32":
            self._job.kill()
        else:
            with contextlib.suppress(OSError):  # its group is empty, or it had yet to make one
                os.killpg(self._pid, signal.SIGKILL)

    def release(self) -> None:
        """The worker has gone. What it left running may go on."""
        if sys.platform == "win32":
            self._job.release()


def killer(exit_code: int) -> str | None:
    """What ended a process with this exit code; None if it exited by itself."""
    if exit_code >= _FIRST_WINDOWS_FAULT:
        return f"Windows, with status 0x{exit_code:X},"
    if exit_code >= 0:
        return None
    try:
        return signal.Signals(-exit_code).name
    except ValueError:
        return f"signal {-exit_code}"


def write_to_pipe(connection: Connection, views: list[memoryview]) -> None:
    """Send bytes for a PipeReader. A connection's own methods copy a whole message under the GIL."""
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
