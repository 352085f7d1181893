"""Argument checks. Each error names the value and the way out."""

import inspect
import math
import numbers
import reprlib
import sys
from collections.abc import Callable, Coroutine
from types import BuiltinFunctionType, CoroutineType, FunctionType, MethodType


def describe(value: object) -> str:
    """A short name for a function or coroutine; a short repr for anything else."""
    name = getattr(value, "__qualname__", None)
    return name if isinstance(name, str) else reprlib.repr(value)


def whole_number(what: str, value: int, least: int, most: int | None = None) -> int:
    if type(value) is int and value >= least and (most is None or value <= most):
        return value
    wanted = f"of at least {least}" if most is None else f"from {least} to {most}"
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be a whole number {wanted}, not {value!r}")
    if value < least or (most is not None and value > most):
        raise ValueError(f"{what} must be a whole number {wanted}, not {value!r}")
    return int(value)


def number(
    what: str, value: object, *, zero: bool = False, infinite: bool = False, most: float = math.inf
) -> float:
    """Check a duration or a rate: above zero and finite, unless told otherwise."""
    if (type(value) is float or type(value) is int) and 0 < value <= most and value <= sys.float_info.max:
        return float(value)  # the common case first: the rest would cost more than most callers do
    wanted = f"a {'' if infinite else 'finite '}number {'of at least' if zero else 'above'} 0"
    if most < math.inf:
        wanted += f" and at most {most:,.0f}"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be {wanted}, not {value!r}")
    try:
        result = float(value)
    except OverflowError:
        raise ValueError(f"{what} must be {wanted}, not {describe(value)}") from None
    if not (result >= 0 if zero else result > 0) or result > most or (result == math.inf and not infinite):
        raise ValueError(f"{what} must be {wanted}, not {value!r}")
    return result


def flag(what: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, not {value!r}")
    return value


def name(what: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"the name of {what} must be a string, not {describe(value)}")
    if not value:
        raise ValueError(f"the name of {what} must not be empty")
    return value


def coroutine(where: str, value: object) -> None:
    if isinstance(value, Coroutine):
        return
    shown = describe(value)
    if inspect.iscoroutinefunction(value):
        raise TypeError(f"{where} needs a coroutine, not the function {shown}: call it, as in {shown}(...)")
    if callable(value):
        raise TypeError(
            f"{where} needs a coroutine, not the plain function {shown}: "
            "make it `async def` and call it, or give blocking work to pool.run()"
        )
    raise TypeError(f"{where} needs a coroutine, not {shown}: pass the result of calling an `async def`")


def function(where: str, value: object) -> None:
    if isinstance(value, Coroutine):
        value.close()
        raise TypeError(
            f"{where} needs a function, not a coroutine: pass {describe(value)} without calling it, "
            "or give the coroutine to spawn()"
        )
    if not callable(value):
        raise TypeError(f"{where} needs a function, not {describe(value)}: pass it without calling it")


def plain_function(where: str, value: object) -> None:
    # The common cases first: inspect would cost more than a whole pool call.
    inner = value.__func__ if type(value) is MethodType else value
    if type(inner) is FunctionType and not inner.__code__.co_flags & inspect.CO_COROUTINE:
        return
    if type(inner) is BuiltinFunctionType:
        return
    function(where, value)
    if inspect.iscoroutinefunction(value):
        raise TypeError(
            f"{where} needs a plain function, but {describe(value)} is `async def`: "
            "make it a plain `def`, or run it as a job with spawn()"
        )


def plain_result(fn: object, result: object, advice: str = "give it to spawn()") -> None:
    """What `plain_function` cannot see before the call: a lambda or a wrapper around an `async def`."""
    if type(result) is CoroutineType:
        discard(result)
        raise TypeError(f"{describe(fn)} returned a coroutine, which nothing would await: {advice}")


def is_async_def(fn: object) -> bool:
    """Strictly: a decorator can mark a plain function, whose call does run code, as a coroutine function."""
    inner = fn.__func__ if type(fn) is MethodType else fn
    return type(inner) is FunctionType and bool(inner.__code__.co_flags & inspect.CO_COROUTINE)


def signature(fn: Callable[..., object], follow_wrapped: bool = True) -> inspect.Signature:
    """It does not evaluate annotations, which may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn, follow_wrapped=follow_wrapped)


def takes(where: str, fn: Callable[..., object], *arguments: str) -> None:
    """Check that `fn` is a function, and can be called with these arguments."""
    inner, given = (fn.__func__, len(arguments) + 1) if type(fn) is MethodType else (fn, len(arguments))
    if type(inner) is FunctionType and not (code := inner.__code__).co_kwonlyargcount:
        spare = code.co_argcount - given  # the common case first: inspect would cost more than a whole scope
        if not spare or 0 < spare <= len(inner.__defaults__ or ()):
            return
    function(where, fn)
    try:
        signature(fn, follow_wrapped=False).bind(*arguments)
    except ValueError:
        pass  # a built-in with no signature to read
    except TypeError:
        count = ("no argument", "one argument, ", "two arguments, ")[len(arguments)]
        raise TypeError(f"{where} needs {describe(fn)} to take {count}{' and '.join(arguments)}") from None


def discard(value: object) -> None:
    """Close a refused coroutine, so that the real error is not followed by "never awaited"."""
    if isinstance(value, Coroutine) and not getattr(value, "cr_suspended", False):
        value.close()
