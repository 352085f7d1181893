"""What differs between operating systems and between builds of Python."""

import asyncio
import contextlib
import functools
import os
import signal
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator

if sys.platform == "linux":
    import resource

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# How the garbage collector divides its work. Without a GIL, each collection walks the whole heap.
_IS_INCREMENTAL = (3, 14) <= sys.version_info < (3, 14, 5)
GC_KIND = "whole heap" if FREE_THREADED else "incremental" if _IS_INCREMENTAL else "generational"


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def usable_cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


COUNTS_SLEEPS = sys.platform == "linux"


def thread_sleeps() -> int:
    """How often the calling thread has gone to sleep; always 0 without `COUNTS_SLEEPS`."""
    if sys.platform == "linux":
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    return 0


def has_gil() -> bool:
    return not FREE_THREADED


def find_malloc_trim() -> Callable[[], object]:
    """Return a call that has glibc give the holes in its heap back to the system, or else does nothing."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):  # no ctypes, or another C library
            import ctypes

            return functools.partial(ctypes.CDLL(None).malloc_trim, ctypes.c_size_t(0))
    return lambda: None


def debugger_is_loaded() -> bool:
    return "bdb" in sys.modules or "pydevd" in sys.modules


def set_stack_size(size: int) -> int:
    """`threading.stack_size`, with `size` raised to the least that this system and this Python accept."""
    for larger in range(size, 1 << 22, 4096):
        with contextlib.suppress(ValueError):
            return threading.stack_size(larger)
    return threading.stack_size(size)


def in_forked_child(forget: Callable[[], object]) -> None:
    """Have each child that this process ever forks call `forget` first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


@contextlib.contextmanager
def undone_in_forked_child(undo: Callable[[], object]) -> Iterator[None]:
    """Have a child that is forked inside this block call `undo` first."""
    _undos.append(undo)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # this is that child
            _undos.remove(undo)


_undos: list[Callable[[], object]] = []
_forking = threading.local()


def _hold_signals() -> None:
    """A child loses a signal that comes before it has dropped our handler, and then outlives terminate()."""
    if _undos:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))


def _release_signals() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _undo_in_child() -> None:
    try:
        while _undos:
            _undos.pop()()
    finally:
        _release_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_signals, after_in_parent=_release_signals, after_in_child=_undo_in_child)
