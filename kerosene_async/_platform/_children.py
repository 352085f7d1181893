"""Worker processes: their signals, their priority, and how they end."""

import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator

from ._forks import in_forked_child
from ._stops import STOP_SIGNALS

_WORKER_NICENESS = 10  # on a full machine, a worker then gets a tenth of the time that the game does
_PR_SET_PDEATHSIG = 1
_FIRST_WINDOWS_FAULT = 0xC0000000  # from here on, an exit code says why Windows ended the process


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
        become_worker()


def become_worker() -> None:
    """Leave Ctrl-C and every other request to stop to the parent, which ends its workers in order."""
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


def keep_from_children(descriptor: int, close: Callable[[], object]) -> None:
    """See that no process which this one starts or forks holds `descriptor` open."""
    if sys.platform != "win32":
        os.set_inheritable(descriptor, False)
        in_forked_child(close)
