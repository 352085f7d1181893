"""Calls into Windows. Imported only there, and on first use, because it imports ctypes."""

import atexit
import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from ctypes import wintypes

assert sys.platform == "win32"

# These instances are our own, so the types set on them reach no other package.
kernel32 = ctypes.WinDLL("kernel32")
user32 = ctypes.WinDLL("user32")
winmm = ctypes.WinDLL("winmm")

_THIS_PROCESS = ctypes.c_void_p(-1)


def console_mode(handle: int) -> int | None:
    """None if the handle is no console's."""
    mode = wintypes.DWORD()
    return mode.value if kernel32.GetConsoleMode(wintypes.HANDLE(handle), ctypes.byref(mode)) else None


def process_console_input(handle: int) -> None:
    """Have the console turn Ctrl-C into a signal: ENABLE_PROCESSED_INPUT."""
    kernel32.SetConsoleMode(wintypes.HANDLE(handle), (console_mode(handle) or 0) | 0x1)


class _Counters(ctypes.Structure):  # PROCESS_MEMORY_COUNTERS
    _fields_ = (
        ("size", ctypes.c_uint32),
        ("page_faults", ctypes.c_uint32),
        ("peak_working_set", ctypes.c_size_t),
        ("working_set", ctypes.c_size_t),
        ("others", ctypes.c_size_t * 6),
    )


def working_set() -> int | None:
    counters = _Counters()
    kernel32.K32GetProcessMemoryInfo(_THIS_PROCESS, ctypes.byref(counters), ctypes.sizeof(counters))
    return counters.working_set or None


# The system timer ends timed waits only every 15.6 ms, unless a process asks for better.

_PERIOD_MS = 1
_POWER_THROTTLING, _IGNORE_TIMER_RESOLUTION = 4, 0x4
# A version, the policies that the process decides, and which of them are on.
_Throttling = ctypes.c_uint32 * 3

_timer_lock = threading.Lock()
_timer_users = 0  # engines on several threads may end in any order
_timer_changes = contextlib.ExitStack()


@contextlib.contextmanager
def fine_timer() -> Iterator[None]:
    global _timer_users
    with _timer_lock:
        if not _timer_users:
            if winmm.timeBeginPeriod(_PERIOD_MS) == 0:
                _timer_changes.callback(winmm.timeEndPeriod, _PERIOD_MS)
            _timer_changes.enter_context(_also_while_hidden())
        _timer_users += 1
    try:
        yield
    finally:
        with _timer_lock:
            _timer_users -= 1
            if not _timer_users:
                _timer_changes.close()


@contextlib.contextmanager
def _also_while_hidden() -> Iterator[None]:
    """Windows 11 ignores the request while no window of the process shows. Older ones refuse these calls."""
    usual = _Throttling(1, 0, 0)
    _throttling_call("GetProcessInformation", usual)
    if usual[1] & _IGNORE_TIMER_RESOLUTION:  # the program has made its own choice
        yield
        return
    wanted = _Throttling(1, usual[1] | _IGNORE_TIMER_RESOLUTION, usual[2] & usual[1])
    is_set = _throttling_call("SetProcessInformation", wanted)
    try:
        yield
    finally:
        if is_set:
            _throttling_call("SetProcessInformation", usual)


def _throttling_call(name: str, state: ctypes.Array[ctypes.c_uint32]) -> bool:
    function = getattr(kernel32, name, None)
    return bool(function and function(_THIS_PROCESS, _POWER_THROTTLING, state, ctypes.sizeof(state)))


# A job object holds a `Family`: a worker process and the programs that it starts.

_IDLE_PRIORITY, _BELOW_NORMAL_PRIORITY = 0x40, 0x4000
_EXTENDED_LIMITS = 9
_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE = 0x800, 0x2000

kernel32.CreateJobObjectW.restype = wintypes.HANDLE


class _BasicLimits(ctypes.Structure):  # JOBOBJECT_BASIC_LIMIT_INFORMATION
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_sets", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
    )


class _Limits(ctypes.Structure):  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_uint64 * 6), ("memory", ctypes.c_size_t * 4))


class JobObject:
    """Only this process has a handle to the job, so Windows kills the family when it ends, however it does.

    If Windows refuses the job, these calls fail quietly, and the worker still watches its parent.
    """

    def __init__(self, sentinel: int) -> None:
        process = wintypes.HANDLE(sentinel)
        self._lock = threading.Lock()  # the number of a closed handle is soon that of another
        self._job = wintypes.HANDLE(kernel32.CreateJobObjectW(None, None))
        self._set_flags(_BREAKAWAY_OK | _KILL_ON_JOB_CLOSE)
        kernel32.AssignProcessToJobObject(self._job, process)
        if kernel32.GetPriorityClass(_THIS_PROCESS) != _IDLE_PRIORITY:  # which the worker has inherited
            kernel32.SetPriorityClass(process, _BELOW_NORMAL_PRIORITY)

    def kill(self) -> None:
        with self._lock:
            if self._job:
                kernel32.TerminateJobObject(self._job, 1)

    def release(self) -> None:
        with self._lock:
            if self._job:
                self._set_flags(_BREAKAWAY_OK)
                kernel32.CloseHandle(self._job)
                self._job = wintypes.HANDLE()

    def _set_flags(self, flags: int) -> None:
        limits = _Limits(_BasicLimits(flags=flags))
        kernel32.SetInformationJobObject(
            self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
        )


# Windows tells of a closed console, a log-off or a shutdown by a call, and ends the process when that
# returns, or after about 5 s. So the call asks for a stop and never returns: the program exits by itself,
# with what follows run() and its exit handlers.

_CONSOLE_ENDINGS = (2, 5, 6)  # CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT, CTRL_SHUTDOWN_EVENT
_WM_CLOSE, _WM_QUIT, _WM_ENDSESSION = 0x10, 0x12, 0x16
_GWLP_WNDPROC = -4
_FOR_EVER = wintypes.DWORD(-1)
_LONGEST_JOIN = 1.0
_MESSAGE = (wintypes.HWND, wintypes.UINT, wintypes.WPARAM, wintypes.LPARAM)

user32.CreateWindowExW.restype = wintypes.HWND
user32.DefWindowProcW.argtypes, user32.DefWindowProcW.restype = _MESSAGE, wintypes.LPARAM
user32.PostMessageW.argtypes = _MESSAGE

_stops: list[Callable[[], object]] = []
_holders: list[int] = []  # the threads that hold up an ending


@contextlib.contextmanager
def watching_endings(stop: Callable[[], object], may_start_thread: bool) -> Iterator[None]:
    """A thread (1) lists `stop`, then (2) reads `_holders`. An ending (a) joins that, then (b) calls those
    listed. So if b misses a stop, 2 sees the ending.
    """
    _add_handler()
    _stops.append(stop)
    try:
        if _holders:
            stop()
        with _hidden_window() if may_start_thread else contextlib.nullcontext():
            yield
    finally:
        _stops.remove(stop)


def _stop_all() -> None:
    for stop in _stops.copy():
        stop()


def _hold_the_ending() -> None:
    if _stops:
        _holders.append(threading.get_ident())
        _stop_all()
        kernel32.Sleep(_FOR_EVER)


def _on_console_event(event: int) -> bool:
    """On a thread that Windows starts for the event."""
    if event in _CONSOLE_ENDINGS:
        _hold_the_ending()
    return False  # on to the next handler


def _on_message(window: int, message: int, first: int, second: int) -> int:
    if message == _WM_CLOSE:  # as from `taskkill` without /F
        _stop_all()
        return 0
    if message == _WM_ENDSESSION and first:
        _hold_the_ending()
    return int(user32.DefWindowProcW(window, message, first, second))


_CONSOLE_HANDLER = ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)(_on_console_event)
_WINDOW_PROCEDURE = ctypes.WINFUNCTYPE(wintypes.LPARAM, *_MESSAGE)(_on_message)


@contextlib.contextmanager
def _hidden_window() -> Iterator[None]:
    """A process that has loaded user32.dll, as any game has, hears of a log-off only through a window."""
    window, is_made = wintypes.HWND(), threading.Event()
    thread = threading.Thread(target=_serve, args=(window, is_made), name="kerosene-log-off", daemon=True)
    thread.start()
    try:
        is_made.wait()
        yield
    finally:
        if window:
            user32.PostMessageW(window, _WM_QUIT, 0, 0)
        if thread.ident not in _holders:
            thread.join(_LONGEST_JOIN)


def _serve(window: wintypes.HWND, is_made: threading.Event) -> None:
    try:
        window.value = user32.CreateWindowExW(0, "STATIC", "kerosene", 0, 0, 0, 0, 0, None, None, None, None)
        if not window:  # there is no desktop, and so nobody to log off
            return
        set_field = getattr(user32, "SetWindowLongPtrW", user32.SetWindowLongW)  # the second, in 32 bits
        set_field(window, _GWLP_WNDPROC, _WINDOW_PROCEDURE)
    finally:
        is_made.set()
    message = ctypes.byref(wintypes.MSG())
    while user32.GetMessageW(message, None, 0, 0) > 0:
        user32.DispatchMessageW(message)
    user32.DestroyWindow(window)


@functools.cache
def _add_handler() -> None:
    kernel32.SetConsoleCtrlHandler(_CONSOLE_HANDLER, True)
    atexit.register(_remove_handler)


def _remove_handler() -> None:
    """The handler must not outlive Python. Its removal would hang behind a call that holds an ending."""
    if not _holders:
        kernel32.SetConsoleCtrlHandler(_CONSOLE_HANDLER, False)
