"""What runs inside a worker process, and how a call and its outcome make the trip as parcels."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .. import _checks
from .._core import Batch, outcome_of
from .._platform import become_worker, begin_worker, die_with_parent, dropping_dead_output, keep_from_children
from ._parcels import Arrival, Parcel, pack, receive

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# Its name is all that a worker knows of itself while it imports the main script.
NAME_PREFIX = "kerosene_async worker of process "  # no process of the user's may be taken for a worker
READY, STOP = b"ready", b"stop"
EXIT_UNGUARDED = 87  # an import went on to run the program

_is_importing = True  # in a worker: until it has loaded its first call, and while it loads any other
# What a worker was last told of the game: its working directory, its environment and its `sys.path`.
_games: tuple[str, dict[str, str], list[str]] = (os.curdir, {}, [])

_IF_IT_CAN = contextlib.suppress(AttributeError, OSError, ValueError)  # made once, since each call needs it

_FUNCTION_ADVICE = "define it at the top level of a module, and pass what it needs as arguments"
_DATA_ADVICE = "use plain data, or instances of classes that are defined at the top level of a module"
_EXCEPTION_ADVICE = "an exception must hold only plain data, and its class must accept its own `args`"


def _owning_process() -> int | None:
    """The id of the process whose pool started this one, if this is a worker."""
    current_process = getattr(sys.modules.get("multiprocessing"), "current_process", None)
    name = current_process().name if current_process else ""
    return int(name.removeprefix(NAME_PREFIX)) if name.startswith(NAME_PREFIX) else None


def exit_if_unguarded() -> None:
    """End a worker process in which an import has got as far as opening an engine or a process pool.

    It would run a second copy of the game. An exception would not do: the program might catch it.
    """
    if _is_importing and _owning_process() is not None:
        os._exit(EXIT_UNGUARDED)


def serve(connection: Connection, parent: int) -> None:
    """Answer calls until the pool says to stop, or has gone."""
    become_worker()
    die_with_parent(parent)
    threading.Thread(target=_exit_with_parent, name="kerosene-parent-watch", daemon=True).start()
    # A process that a call starts must not keep the connection open, or the pool would miss this one's death.
    keep_from_children(connection.fileno(), connection.close)
    with dropping_dead_output(lambda: True), contextlib.suppress(EOFError, OSError):
        connection.send_bytes(READY)
        while (request := connection.recv_bytes()) != STOP:
            with _IF_IT_CAN:  # the directory has been deleted
                os.chdir(_games[0])  # each time, since the call before may have left it
            reply = answer(functools.partial(receive, connection, request))
            for stream in (sys.stdout, sys.stderr):
                with _IF_IT_CAN:
                    stream.flush()  # the process may be killed later
            reply.send(connection)
            del request, reply


def follow_game(directory: str, environment: dict[str, str], path: list[str]) -> None:
    """Take the game's surroundings, and keep the variables and paths that this process alone has added."""
    global _games
    _, old_environment, old_path = _games
    _games = directory, environment, path
    for name in old_environment.keys() - environment.keys():
        os.environ.pop(name, None)
    os.environ.update(environment.items() - os.environ.items())
    sys.path[:] = path + [each for each in sys.path if each not in path + old_path]


def _exit_with_parent() -> None:
    """For systems that cannot kill a process with its parent. A C call that holds the GIL delays it."""
    import multiprocessing

    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


class WorkerTraceback(Exception):
    """The cause of an exception from a worker process. Its text is the traceback there."""


def pack_call(fn: Callable[..., Any], args: tuple[Any, ...], wants_result: bool = True) -> Parcel:
    try:
        return pack((fn, args), None if wants_result else "no result")
    except Exception as error:
        part, advice = _unpicklable_part(fn, args)
        raise pickle.PicklingError(f"cannot send {part} to a worker process ({error}): {advice}") from error


def _unpicklable_part(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[str, str]:
    name = _checks.describe(fn)
    parts: list[tuple[object, str, str]] = [(fn, f"the function {name}", _FUNCTION_ADVICE)]
    for number, arg in enumerate(args, 1):
        part = f"argument {number} of {name}, of type {type(arg).__name__},"
        parts.append((arg, f"an item of {name}" if isinstance(fn, Batch) else part, _DATA_ADVICE))
    for value, part, advice in parts:
        try:
            pack(value)
        except Exception:
            return part, advice
    return f"the arguments of {name}", _DATA_ADVICE


def answer(open_request: Callable[[], Arrival]) -> Parcel:
    """Make the call that `pack_call` packed, and pack its outcome."""
    global _is_importing
    _is_importing = True
    try:
        no_result, failed, request = open_request()
    finally:
        _is_importing = False
    if failed:
        problem = pickle.UnpicklingError(
            f"a worker process cannot load a call ({show(request)}): its function, and the classes of its "
            "arguments, must be at the top level of a module that can be imported. That rules out a prompt, "
            "`python -c`, a package's __main__.py, and the body of `if __name__ == '__main__':`"
        )
        return _pack_error(problem, request)
    fn, args = request
    failed, outcome = outcome_of(Context(), fn, args)
    try:
        return _pack_error(outcome, outcome) if failed else pack(None if no_result else outcome)
    except Exception as error:
        name = _checks.describe(fn)
        if failed:
            text = f"{name} raised {show(outcome)}, which cannot leave its worker process"
            return _pack_error(pickle.PicklingError(f"{text} ({error}): {_EXCEPTION_ADVICE}"), outcome)
        kind = "" if isinstance(fn, Batch) else f", of type {type(outcome).__name__},"
        text = f"the result of {name}{kind} cannot leave its worker process"
        return _pack_error(pickle.PicklingError(f"{text} ({error}): {_DATA_ADVICE}"), error)


def _pack_error(error: BaseException, traced: BaseException) -> Parcel:
    """The text travels beside the pickle, so that it arrives even if the exception cannot be rebuilt."""
    return pack(error, (show(error), "".join(traceback.format_exception(traced)).rstrip()))


def unpack_outcome(reply: Arrival, fn: Callable[..., Any]) -> Any:
    """Return the result that `answer` packed, or raise the exception."""
    failure, is_lost, value = reply
    try:
        if failure is None:
            if is_lost:
                raise _not_rebuilt(value, f"the result of {_checks.describe(fn)}", _DATA_ADVICE) from value
            return value
        shown, trace = failure
        if is_lost:
            value = _not_rebuilt(value, f"{_checks.describe(fn)} raised {shown}, which", _EXCEPTION_ADVICE)
        raise value from WorkerTraceback(f"in a worker process:\n{trace}")
    finally:
        del reply, value  # the traceback leads here, and a cycle would keep an unread failure from the log


def _not_rebuilt(error: BaseException, what: str, advice: str) -> Exception:
    text = f"{what} cannot be rebuilt outside its worker process ({show(error)}): {advice}"
    return pickle.UnpicklingError(text)


def call_on_copies(fn: Callable[..., Any], args: tuple[Any, ...], wants_result: bool = True) -> Any:
    """Make the call here, through the same pickles: what would fail in a worker process fails here too."""
    return unpack_outcome(answer(pack_call(fn, args, wants_result).open_here).open_here(), fn)


def show(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


if (_parent := _owning_process()) is not None:
    begin_worker(_parent)
