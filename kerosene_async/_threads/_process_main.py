"""What runs inside a worker process, and how a call and its outcome make the trip as pickles."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _checks
from .._platform import _children
from .._platform._output import dropping_dead_output
from ._calls import Batch, fit_for_await

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_NAME_PREFIX = "kerosene_async worker of process "  # no process of the user's may be taken for a worker
READY, STOP = b"ready", b"stop"
FOLLOW = b"follow"  # begins a message with the game's `Surroundings`; no pickle begins so
EXIT_UNGUARDED = 87  # an import went on to run the program

_is_importing = True  # in a worker: from its start until `serve`, and while it loads a call

_FUNCTION_ADVICE = "define it at the top level of a module, and pass what it needs as arguments"
_DATA_ADVICE = "use plain data, or instances of classes that are defined at the top level of a module"
_EXCEPTION_ADVICE = "an exception must hold only plain data, and its class must accept its own `args`"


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


class WorkerTraceback(Exception):
    """The cause of an exception from a worker process. Its text is the traceback there."""


def pack_call(fn: Callable[..., Any], args: tuple[Any, ...]) -> bytes:
    try:
        return _dumps((fn, args))
    except Exception as error:
        part, advice = _unpicklable_part(fn, args)
        raise pickle.PicklingError(f"cannot send {part} to a worker process ({error}): {advice}") from error


def _unpicklable_part(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[str, str]:
    name = _checks.describe(fn)
    if not _pickles(fn):
        return f"the function {name}", _FUNCTION_ADVICE
    if isinstance(fn, Batch):
        return f"an item of {name}", _DATA_ADVICE
    for number, arg in enumerate(args, 1):
        if not _pickles(arg):
            return f"argument {number} of {name}, of type {type(arg).__name__},", _DATA_ADVICE
    return f"the arguments of {name}", _DATA_ADVICE


def answer(request: bytes, load: Callable[[bytes], Any] = pickle.loads) -> bytes:
    """Make the call that `pack_call` packed, and pack its outcome."""
    try:
        fn, args = load(request)
    except BaseException as error:  # an import can raise anything
        problem = pickle.UnpicklingError(
            f"a worker process cannot load a call ({_show(error)}): its function, and the classes of its "
            "arguments, must be at the top level of a module that can be imported. That rules out a prompt, "
            "`python -c`, a package's __main__.py, and the body of `if __name__ == '__main__':`"
        )
        return _pack_error(problem, error)
    try:
        failed, outcome = False, Context().run(fn, *args)
    except BaseException as error:
        failed, outcome = True, fit_for_await(error, fn)
    try:
        return _pack_error(outcome, outcome) if failed else _dumps((_dumps(outcome), None))
    except Exception as error:
        name = _checks.describe(fn)
        if failed:
            text = f"{name} raised {_show(outcome)}, which cannot leave its worker process"
            return _pack_error(pickle.PicklingError(f"{text} ({error}): {_EXCEPTION_ADVICE}"), outcome)
        kind = "" if isinstance(fn, Batch) else f", of type {type(outcome).__name__},"
        text = f"the result of {name}{kind} cannot leave its worker process"
        return _pack_error(pickle.PicklingError(f"{text} ({error}): {_DATA_ADVICE}"), error)


def _pack_error(error: BaseException, traced: BaseException) -> bytes:
    """The text travels beside the pickle, so that it arrives even if the exception cannot be rebuilt."""
    return _dumps((_dumps(error), (_show(error), "".join(traceback.format_exception(traced)).rstrip())))


def unpack_outcome(reply: bytes, fn: Callable[..., Any]) -> Any:
    """Return the result that `answer` packed, or raise the exception."""
    packed, failure = pickle.loads(reply)
    if failure is None:
        try:
            return pickle.loads(packed)
        except Exception as error:
            raise pickle.UnpicklingError(
                f"the result of {_checks.describe(fn)} cannot be rebuilt outside its worker process "
                f"({_show(error)}): {_DATA_ADVICE}"
            ) from error
    shown, trace = failure
    raise _rebuilt_error(packed, shown, fn) from WorkerTraceback(f"in a worker process:\n{trace}")


def _rebuilt_error(packed: bytes, shown: str, fn: Callable[..., Any]) -> BaseException:
    try:
        return pickle.loads(packed)  # type: ignore[no-any-return]
    except Exception as error:
        return pickle.UnpicklingError(
            f"{_checks.describe(fn)} raised {shown}, which cannot be rebuilt outside its worker process "
            f"({_show(error)}): {_EXCEPTION_ADVICE}"
        )


def call_on_copies(fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Make the call here, through the same pickles: what would fail in a worker process fails here too."""
    return unpack_outcome(answer(pack_call(fn, args)), fn)


def _dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _pickles(value: object) -> bool:
    try:
        _dumps(value)
    except Exception:
        return False
    return True


def _show(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__
