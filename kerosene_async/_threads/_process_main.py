"""What runs inside a worker process."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from .._platform import _children
from .._platform._output import dropping_dead_output
from ._pickling import answer

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_NAME_PREFIX = "kerosene_async worker of process "  # no process of the user's may be taken for a worker
READY, STOP = b"ready", b"stop"
FOLLOW = b"follow"  # begins a message with the game's `Surroundings`; no pickle begins so
EXIT_UNGUARDED = 87  # an import went on to run the program

_is_importing = True  # in a worker: from its start until `serve`, and while it loads a call


class Surroundings(NamedTuple):
    """What a call on a thread would share with the game, and so a call in a process is given."""

    directory: str
    environment: dict[str, str]
    path: list[str]


def name_for_worker() -> str:
    """Its name is all that a worker knows of itself while it imports the main script."""
    return f"{_NAME_PREFIX}{os.getpid()}"


def _owning_process() -> int | None:
    """The id of the process whose pool started this one, if this is a worker."""
    current_process = getattr(sys.modules.get("multiprocessing"), "current_process", None)
    name = current_process().name if current_process else ""
    return int(name.removeprefix(_NAME_PREFIX)) if name.startswith(_NAME_PREFIX) else None


def exit_if_unguarded() -> None:
    """End a worker process in which an import has got as far as opening an engine or a process pool.

    It would run a second copy of the game. An exception would not do: the program might catch it.
    """
    if _is_importing and _owning_process() is not None:
        os._exit(EXIT_UNGUARDED)


def serve(connection: Connection, parent: int) -> None:
    """Answer calls until the pool says to stop, or has gone."""
    global _is_importing
    _is_importing = False
    _children.become_worker()
    _children.die_with_parent(parent)
    threading.Thread(target=_exit_with_parent, name="kerosene-parent-watch", daemon=True).start()
    # A process that a call starts must not keep the connection open, or the pool would miss this one's death.
    _children.keep_from_children(connection.fileno(), connection.close)
    games = Surroundings(os.curdir, {}, [])
    with dropping_dead_output(lambda: True), contextlib.suppress(EOFError, OSError):
        connection.send_bytes(READY)
        while (request := connection.recv_bytes()) != STOP:
            if request.startswith(FOLLOW):
                before, games = games, pickle.loads(request.removeprefix(FOLLOW))
                _follow(before, games)
                continue
            with contextlib.suppress(OSError):  # the directory has been deleted
                os.chdir(games.directory)  # each time, since the call before may have left it
            reply = answer(request, _load)
            _flush_output()  # the process may be killed later
            connection.send_bytes(reply)
            del request, reply


def _follow(before: Surroundings, now: Surroundings) -> None:
    """Take the game's variables and path, and keep what imports have added in this process alone."""
    for name in before.environment.keys() - now.environment.keys():
        os.environ.pop(name, None)
    os.environ.update(now.environment.items() - os.environ.items())
    sys.path[:] = now.path + [each for each in sys.path if each not in now.path + before.path]


def _load(request: bytes) -> Any:
    global _is_importing
    _is_importing = True
    try:
        return pickle.loads(request)
    finally:
        _is_importing = False


def _exit_with_parent() -> None:
    """For systems that cannot kill a process with its parent. A C call that holds the GIL delays it."""
    import multiprocessing

    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


if (_parent := _owning_process()) is not None:
    _children.begin_worker(_parent)
