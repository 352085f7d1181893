"""What differs between operating systems and between builds of Python. This file has the small questions.

Every program imports this part, so its files import what is slow only inside the functions that need it.
"""

import asyncio
import contextlib
import functools
import importlib
import os
import select
import sys
import threading
from collections.abc import Callable

from ._browser import (
    HAS_THREADS,
    IN_BROWSER,
    LOOP_HAS_TURNS,
    PageDisplay,
    block_on,
    call_soon_for_jobs,
    can_block,
    task_turn,
    timers_are_prompt_since,
)
from ._children import Family, PipeReader, become_worker, begin_worker, killer, starting_worker, write_to_pipe
from ._cores import usable_cores
from ._files import (
    CAN_FORK,
    CHILD_FAILED,
    DraftingChild,
    discard_draft,
    draft_for,
    put_in_place,
    remove_drafts,
    write_draft,
)
from ._stops import (
    CTRL_C_ECHO_SECONDS,
    ask_server_to_exit,
    before_forced_end,
    block_sigterm,
    dropping_dead_output,
    hearing_stops,
    in_forked_child,
    overhearing_server,
    signal_main_thread,
    undone_in_forked_child,
)
from ._switching import SHORT_SWITCH_INTERVAL, short_switch_interval, switch_interval
from ._terminal import (
    STATE_DIRECTORY,
    is_usable,
    join_halves,
    keep_ctrl_c_a_signal,
    make_blocking,
    quote,
    read_input,
)

if sys.platform == "linux":
    import resource

FREE_THREADED = "free-threading" in sys.version

# How the garbage collector divides its work. Without a GIL, each collection walks the whole heap.
_IS_INCREMENTAL = (3, 14) <= sys.version_info < (3, 14, 5)
GC_KIND = "whole heap" if FREE_THREADED else "incremental" if _IS_INCREMENTAL else "generational"

# The processor time of a thread or a process moves in steps of this many seconds.
CPU_CLOCK_STEP = 1 / 64 if sys.platform == "win32" else 0.0
COUNTS_SLEEPS = sys.platform == "linux"

SELECT_TAKES_ONLY_SOCKETS = sys.platform == "win32"

_SIGNAL_CHECK = 0.1


def fast_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        from winloop import new_event_loop  # type: ignore[import-not-found, unused-ignore]
    else:
        from uvloop import new_event_loop
    loop: asyncio.AbstractEventLoop = new_event_loop()
    return loop


def wake_for_signals(loop: asyncio.AbstractEventLoop) -> None:
    """No signal interrupts select() on Windows, and asyncio's selector loop does not make up for that."""
    if sys.platform == "win32" and isinstance(loop, asyncio.SelectorEventLoop):
        loop.call_later(_SIGNAL_CHECK, wake_for_signals, loop)


def fine_timer() -> contextlib.AbstractContextManager[object]:
    """Inside the block, timed waits end within about a millisecond. Windows' default is 15.6 ms."""
    if sys.platform == "win32":
        from . import _windows

        return _windows.fine_timer()
    return contextlib.nullcontext()


def is_readable(descriptor: int) -> bool:
    """This does not wait, and unlike select() it takes a descriptor of any size. Always False on Windows."""
    if sys.platform == "win32":
        return False
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


def resident() -> int | None:
    """In bytes, from the system or else psutil; None with neither."""
    if sys.platform == "win32":
        from ._windows import working_set

        return working_set()
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            return int(statm.read(256).split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except (OSError, ValueError, IndexError):
        pass
    try:
        return int(importlib.import_module("psutil").Process().memory_info().rss)
    except Exception:  # not installed, or refused with one of its own error types
        return None


def thread_sleeps() -> int:
    """How often the calling thread has gone to sleep; always 0 without `COUNTS_SLEEPS`."""
    if sys.platform == "linux":
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    return 0


def waits_for_a_core(native_thread_id: int) -> bool:
    """Whether that thread of this process is ready to run. False where the system does not tell."""
    with contextlib.suppress(OSError):
        descriptor = os.open(f"/proc/self/task/{native_thread_id}/stat", os.O_RDONLY)
        try:
            return os.read(descriptor, 256).rpartition(b") ")[2].startswith(b"R")
        finally:
            os.close(descriptor)
    return False


def find_malloc_trim() -> Callable[[], object]:
    """Return a call that has glibc give the holes in its heap back to the system, or else does nothing."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):  # no ctypes, or another C library
            import ctypes

            return functools.partial(ctypes.CDLL(None).malloc_trim, ctypes.c_size_t(0))
    return lambda: None


def has_gil() -> bool:
    """Ask each time: a free-threaded Python turns its GIL on when it imports an extension that needs one."""
    return not FREE_THREADED or bool(sys._is_gil_enabled())  # type: ignore[attr-defined, unused-ignore]


def debugger_is_loaded() -> bool:
    return "bdb" in sys.modules or "pydevd" in sys.modules


def set_stack_size(size: int) -> int:
    """`threading.stack_size`, with `size` raised to the least that this system and this Python accept."""
    size += -size % 4096  # macOS takes only whole pages, of this size or a multiple of it
    for larger in range(size, size + (1 << 22), 4096):
        with contextlib.suppress(ValueError):
            return threading.stack_size(larger)
    return threading.stack_size(size)


def reserve_descriptors() -> None:
    """Linux stalls a process with threads for some 10 ms each time that its table of descriptors doubles.

    A server's table would do so just as a crowd of connections arrives, so this makes it grow now.
    """
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), open(os.devnull, "rb") as file:
            os.close(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, min(os.sysconf("SC_OPEN_MAX"), 16_384) - 1))
