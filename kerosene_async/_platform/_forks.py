"""What a forked child must forget or undo. Where there is no fork, these do nothing."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator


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
    if sys.platform != "win32" and _undos:
        handled = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, handled)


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
