"""A call and its outcome as bytes, with an error that names the part which would not make the trip."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .. import _checks
from ._batch import Batch
from ._calls import fit_for_await

_FUNCTION_ADVICE = "define it at the top level of a module, and pass what it needs as arguments"
_DATA_ADVICE = "use plain data, or instances of classes that are defined at the top level of a module"
_EXCEPTION_ADVICE = "an exception must hold only plain data, and its class must accept its own `args`"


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
