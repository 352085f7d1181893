"""Likely slips: refusing those that show in a hook's signature, and explaining others once they fail."""

from __future__ import annotations

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from .._frames import Frame


def signature_of(fn: Callable[..., object], follow_wrapped: bool = True) -> inspect.Signature:
    """It does not evaluate annotations, which may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn, follow_wrapped=follow_wrapped)


def check_takes_frame(name: str, hook: Callable[..., object]) -> None:
    """Refuse a method that has the name of a frame hook, and a signature that rules out a Frame."""
    parameter = _sole_parameter(signature_of(hook, follow_wrapped=False))
    if parameter is None:
        problem = "it cannot take one argument"
    else:
        if parameter.kind is parameter.VAR_POSITIONAL:  # a decorator, which may add arguments of its own
            parameter = _sole_parameter(signature_of(hook)) or parameter
        if _may_be_frame(parameter, getattr(inspect.unwrap(hook), "__globals__", {})):
            return
        problem = f"its parameter is `{parameter}`"
    raise TypeError(
        f"{name} is a frame hook, which every frame calls with a Frame, but {problem}: "
        "give it the parameter `frame: ka.Frame`, or rename it if it is not meant as a hook"
    )


def _sole_parameter(signature: inspect.Signature) -> inspect.Parameter | None:
    """The parameter that gets the argument of a call with just one. None if such a call would fail."""
    try:
        return signature.parameters[next(iter(signature.bind(None).arguments))]
    except TypeError:
        return None


def _may_be_frame(parameter: inspect.Parameter, namespace: dict[str, Any]) -> bool:
    if parameter.annotation is parameter.empty:
        return True
    holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return _admits_frame(typing.get_type_hints(holder, vars(typing), namespace)["it"])
    except Exception:  # the type does not exist at run time, so the words have to say that it is a frame
        return "frame" in f"{parameter.name} {parameter.annotation}".lower()


def _admits_frame(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    if kind in (typing.Union, types.UnionType):
        return any(map(_admits_frame, typing.get_args(hint)))
    if isinstance(kind, type):
        return kind in (Any, *Frame.__mro__) or Frame in kind.__mro__ or typing.Protocol in kind.__bases__
    for link in ("__value__", "__supertype__", "__bound__"):  # of a `type` alias, a NewType, a TypeVar
        if (meaning := getattr(kind, link, None)) is not None:
            return _admits_frame(meaning)
    return kind is not typing.Literal


def accidental_hook_hint(kind: str, hook: Callable[..., object]) -> str:
    """For a frame hook that has failed: a service's own `update(order)` is taken for one."""
    if next(iter(signature_of(hook).parameters), "") in ("frame", "_frame", "_"):
        return ""
    return (
        f". It was called as a frame hook, with a Frame, because it is named {kind}: "
        "rename it if that was not meant"
    )


def awaited_scope_hint(error: BaseException) -> str:
    """An `__await__` that raised would make every Scope look awaitable, to `inspect` and so to our checks."""
    text = error.args[0] if type(error) is TypeError and error.args else None
    if isinstance(text, str) and re.match(r"(object Scope|'Scope' object) can't be .*await", text):
        return ". replace() and scope() return a Scope at once: leave out the `await`"
    return ""
