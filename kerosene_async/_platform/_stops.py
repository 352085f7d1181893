"""Signals: how a system asks a process to stop, the output that dies meanwhile, and what a fork must undo."""

import contextlib
import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], object]

if sys.platform == "win32":
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)  # Ctrl-Break is how programs there ask for a stop
else:
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)

# A terminal sends Ctrl-C to a one-file game and to its launcher, which passes it on, except on Windows. So a
# second signal within this time of the first is the same press.
CTRL_C_ECHO_SECONDS = 0.25 if getattr(sys, "frozen", False) and sys.platform != "win32" else 0.0

_undos: list[Callable[[], object]] = []
_forking = threading.local()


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


def _hold_signals() -> None:
    """A child loses a signal that comes before it has dropped our handler, and then outlives terminate()."""
    if sys.platform != "win32" and _undos:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, *STOP_SIGNALS])


def _release_signals() -> None:
    if sys.platform != "win32" and (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _undo_in_child() -> None:
    try:
        while _undos:
            _undos.pop()()
    finally:
        _release_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_signals, after_in_parent=_release_signals, after_in_child=_undo_in_child)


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


@contextlib.contextmanager
def hearing_stops(
    on_interrupt: Handler | None, on_stop: Handler, is_stopping: Callable[[], bool]
) -> Iterator[None]:
    """On the main thread, handle Ctrl-C, and each of `STOP_SIGNALS` that has its default action.

    They are Python's handlers, not the loop's, so they run even while a job spins without awaiting.
    """
    handlers: dict[int, Handler] = {
        number: on_stop for number in STOP_SIGNALS if signal.getsignal(number) is signal.SIG_DFL
    }
    if on_interrupt is not None:
        handlers[signal.SIGINT] = on_interrupt
    with _handling(handlers), dropping_dead_output(is_stopping) if _is_main() else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def _handling(handlers: dict[int, Handler]) -> Iterator[None]:
    """Only the main thread can set a handler, so on any other this does nothing."""
    usual = {number: signal.signal(number, handler) for number, handler in handlers.items() if _is_main()}

    def restore() -> None:
        for number, handler in usual.items():
            if _is_main() and signal.getsignal(number) is handlers[number]:  # unless the program set its own
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    try:
        with undone_in_forked_child(restore):
            yield
    finally:
        restore()


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def signal_main_thread(number: int) -> None:
    """From another thread. Except on Windows, this also interrupts a call in which the main thread waits."""
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def before_forced_end(
    stop: Callable[[], object], *, may_start_thread: bool
) -> contextlib.AbstractContextManager[object]:
    """Inside the block, have another thread call `stop` when the system is about to end the process.

    Windows does so for a closed console, a log-off and a shutdown. Hearing of the last two takes a thread.
    """
    if sys.platform == "win32":
        from ._windows import watching_endings

        return watching_endings(stop, may_start_thread)
    return contextlib.nullcontext()


def overhearing_server(on_stop: Callable[[], object]) -> contextlib.AbstractContextManager[None]:
    """On the main thread, also call `on_stop` for each signal that a server takes as it takes SIGTERM."""
    if not callable(usual := signal.getsignal(signal.SIGTERM)):
        return contextlib.nullcontext()

    def handler(number: int, frame: FrameType | None) -> None:
        on_stop()
        usual(number, frame)

    vars(handler)["__self__"] = _server()  # libraries find uvicorn's server through its handler
    numbers = (signal.SIGINT, *STOP_SIGNALS)
    return _handling({number: handler for number in numbers if signal.getsignal(number) == usual})


def ask_server_to_exit(workers_stop: Any) -> None:
    """Act as SIGTERM, for a server that handles it. A worker of hypercorn has `workers_stop` in its place.

    The last thing that uvicorn does is to raise the signal that it caught. On Windows that ends the process
    with status 3, and cannot be blocked. So there this sets the flag that uvicorn's handler would.
    """
    server = _server()
    if workers_stop is not None and sys.platform == "win32":
        workers_stop.set()
    elif workers_stop is not None:
        os.kill(os.getppid(), signal.SIGTERM)  # or the parent would replace a worker that ends cleanly
    elif sys.platform == "win32" and hasattr(server, "should_exit"):
        server.should_exit = True
    else:
        signal.raise_signal(signal.SIGTERM)


def block_sigterm() -> None:
    """Keep uvicorn's last act from ending the process. Windows blocks no signal, so there it forgets it."""
    if sys.platform == "win32":
        caught = getattr(_server(), "_captured_signals", [])
        caught[:] = [number for number in caught if number == signal.SIGINT]
    else:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _server() -> Any:
    return getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
