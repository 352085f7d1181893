"""What runs inside a worker process, and how a call and its outcome make the trip as parcels.

Given a file, pickle's protocol 5 keeps large `bytes`, bytearrays and arrays out of its frames. It hands the
objects themselves to `write`, and has `readinto` fill the memory of the new ones. So a parcel crosses with no
copy of its large buffers, and no long hold of the GIL.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextvars import Context
from typing import Any, NamedTuple

from .. import _checks
from .._core import Batch, outcome_of
from .._platform import PipeReader, become_worker, begin_worker, dropping_dead_output, write_to_pipe

Arrival = tuple[bool, Any]  # whether a parcel's value could not be rebuilt, and that exception or the value

# Its name is all that a worker knows of itself while it imports the main script.
NAME_PREFIX = "kerosene_async worker of process "  # no process of the user's may be taken for a worker
READY, STOP = b"ready", b"stop"
EXIT_UNGUARDED = 87  # an import went on to run the program

_SMALL = 2**17  # up to so many bytes, one message is quicker in spite of its copies
_HEADER = b"+"  # begins a message that gives the size of a stream; no pickle begins so

_is_importing = True  # in a worker: until it has loaded its first call, and while it loads any other
# What a worker was last told of the game: its working directory, its environment and its `sys.path`.
_games: tuple[str, dict[str, str], list[str]] = (os.curdir, {}, [])

_IF_IT_CAN = contextlib.suppress(AttributeError, OSError, ValueError)  # made once, since each call needs it

_FUNCTION_ADVICE = "define it at the top level of a module, and pass what it needs as arguments"
_DATA_ADVICE = "use plain data, or instances of classes that are defined at the top level of a module"
_EXCEPTION_ADVICE = "an exception must hold only plain data, and its class must accept its own `args`"


class Parcel(list[Any]):
    """The pieces of a pickle, which share the value's large buffers."""

    __slots__ = ()
    write = list.append

    def __init__(self, value: object) -> None:
        pickle.dump(value, self, 5)

    def send(self, connection: Any) -> None:
        if len(self) == 1:  # one frame, as for most calls
            connection.send_bytes(self[0])
            return
        views = self._views()
        if (size := sum(map(len, views))) <= _SMALL:
            connection.send_bytes(b"".join(views))
        else:
            connection.send_bytes(b"%b%d" % (_HEADER, size))
            write_to_pipe(connection, views)

    def open_here(self) -> Arrival:
        return _rebuild(pickle.loads, b"".join(self._views()))

    def _views(self) -> list[memoryview]:
        return [pickle.PickleBuffer(piece).raw() for piece in self]


def receive(connection: Any, message: bytes) -> Arrival:
    """Open the parcel that begins with `message`. Only a failure of the connection is raised."""
    if not message.startswith(_HEADER):
        return _rebuild(pickle.loads, message)
    with io.BufferedReader(PipeReader(connection, int(message.removeprefix(_HEADER)))) as file:
        try:
            return _rebuild(pickle.load, file)
        finally:
            while file.read1():  # what a failure has left would pass for the next message
                pass


def _rebuild(load: Callable[[Any], Any], source: object) -> Arrival:
    try:
        return False, load(source)
    except BaseException as error:  # an import can raise anything
        return True, error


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


def serve(connection: Any, parent: int) -> None:
    """Answer calls until the pool says to stop, or has gone."""
    become_worker(parent, connection)
    threading.Thread(target=_exit_with_parent, name="kerosene-parent-watch", daemon=True).start()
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


class _Raised(NamedTuple):
    """A reply in place of a result. Its texts arrive even if the exception cannot be rebuilt."""

    shown: str
    trace: str
    pickled: bytes


def pack_call(fn: Callable[..., Any], args: tuple[Any, ...], wants_result: bool = True) -> Parcel:
    try:
        return Parcel((fn, args, wants_result))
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
            Parcel(value)
        except Exception:
            return part, advice
    return f"the arguments of {name}", _DATA_ADVICE


def answer(open_request: Callable[[], Arrival]) -> Parcel:
    """Make the call that `pack_call` packed, and pack its outcome."""
    global _is_importing
    _is_importing = True
    try:
        failed, request = open_request()
    finally:
        _is_importing = False
    if failed:
        problem = pickle.UnpicklingError(
            f"a worker process cannot load a call ({_show(request)}): its function, and the classes of its "
            "arguments, must be at the top level of a module that can be imported. That rules out a prompt, "
            "`python -c`, a package's __main__.py, and the body of `if __name__ == '__main__':`"
        )
        return _pack_error(problem, request)
    fn, args, wants_result = request
    failed, outcome = outcome_of(Context(), fn, args)
    try:
        return _pack_error(outcome, outcome) if failed else Parcel(outcome if wants_result else None)
    except Exception as error:
        name = _checks.describe(fn)
        if failed:
            text = f"{name} raised {_show(outcome)}, which cannot leave its worker process"
            return _pack_error(pickle.PicklingError(f"{text} ({error}): {_EXCEPTION_ADVICE}"), outcome)
        kind = "" if isinstance(fn, Batch) else f", of type {type(outcome).__name__},"
        text = f"the result of {name}{kind} cannot leave its worker process"
        return _pack_error(pickle.PicklingError(f"{text} ({error}): {_DATA_ADVICE}"), error)


def _pack_error(error: BaseException, traced: BaseException) -> Parcel:
    trace = "".join(traceback.format_exception(traced)).rstrip()
    return Parcel(_Raised(_show(error), trace, pickle.dumps(error, 5)))


def unpack_outcome(reply: Arrival, fn: Callable[..., Any]) -> Any:
    """Return the result that `answer` packed, or raise the exception."""
    is_lost, value = reply
    try:
        if is_lost:
            raise _not_rebuilt(value, f"the result of {_checks.describe(fn)}", _DATA_ADVICE) from value
        if type(value) is not _Raised:
            return value
        shown, trace, pickled = value
        is_lost, value = _rebuild(pickle.loads, pickled)
        if is_lost:
            value = _not_rebuilt(value, f"{_checks.describe(fn)} raised {shown}, which", _EXCEPTION_ADVICE)
        raise value from WorkerTraceback(f"in a worker process:\n{trace}")
    finally:
        del reply, value  # the traceback leads here, and a cycle would keep an unread failure from the log


def _not_rebuilt(error: BaseException, what: str, advice: str) -> Exception:
    text = f"{what} cannot be rebuilt outside its worker process ({_show(error)}): {advice}"
    return pickle.UnpicklingError(text)


def call_on_copies(fn: Callable[..., Any], args: tuple[Any, ...], wants_result: bool = True) -> Any:
    """Make the call here, through the same pickles: what would fail in a worker process fails here too."""
    return unpack_outcome(answer(pack_call(fn, args, wants_result).open_here).open_here(), fn)


def _show(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


class Initializer:
    """What each worker of a pool, thread or process, runs before its first call. For any thread.

    One failure breaks the pool, or each call could start a process only to lose it.
    """

    def __init__(self, pool: str, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._pool = pool
        self._fn = fn
        self._args = args
        self._failure: BaseException | None = None
        self._thread = threading.local()

    def check(self) -> None:
        if (error := self._failure) is not None:
            raise BrokenExecutor(
                f"pool {self._pool!r} runs no calls, because its initializer {_checks.describe(self._fn)} "
                f"failed ({_show(error)}): mend that, and make a new pool"
            ) from error

    def run(self, call: Callable[[Callable[..., object], tuple[Any, ...]], object]) -> None:
        """Have `call` run it, in an empty context: the worker's first call must be like any other."""
        self.check()
        try:
            Context().run(call, self._fn, self._args)
        except BaseException as error:
            self._failure = error
        self.check()

    def run_here(self, on_copies: bool) -> None:
        """Run it on this thread, unless it has run there."""
        if not hasattr(self._thread, "has_run"):
            self._thread.has_run = True
            self.run(lambda fn, args: call_on_copies(fn, args, False) if on_copies else fn(*args))
        self.check()


if (_parent := _owning_process()) is not None:
    begin_worker(_parent)
