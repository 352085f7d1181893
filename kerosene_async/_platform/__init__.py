"""What differs between operating systems and between builds of Python. This file has the small questions."""

import contextlib
import functools
import sys
import sysconfig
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
from ._children import (
    Family,
    become_worker,
    begin_worker,
    die_with_parent,
    keep_from_children,
    killer,
    starting_worker,
)
from ._cores import usable_cores
from ._forks import in_forked_child, undone_in_forked_child
from ._loops import (
    LEAST_SWITCH_INTERVAL,
    SELECT_TAKES_ONLY_SOCKETS,
    fast_loop,
    fine_timer,
    is_readable,
    wake_for_signals,
)
from ._memory import resident
from ._stops import (
    CTRL_C_ECHO_SECONDS,
    ask_server_to_exit,
    before_forced_end,
    block_sigterm,
    dropping_dead_output,
    hearing_stops,
    signal_main_thread,
)
from ._terminal import STATE_DIRECTORY, is_usable, keep_ctrl_c_a_signal, make_blocking, quote, read_input

if sys.platform == "linux":
    import resource

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# How the garbage collector divides its work. Without a GIL, each collection walks the whole heap.
_IS_INCREMENTAL = (3, 14) <= sys.version_info < (3, 14, 5)
GC_KIND = "whole heap" if FREE_THREADED else "incremental" if _IS_INCREMENTAL else "generational"

# The processor time of a thread or a process moves in steps of this many seconds.
CPU_CLOCK_STEP = 1 / 64 if sys.platform == "win32" else 0.0
COUNTS_SLEEPS = sys.platform == "linux"


def thread_sleeps() -> int:
    """How often the calling thread has gone to sleep; always 0 without `COUNTS_SLEEPS`."""
    if sys.platform == "linux":
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    return 0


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
