"""The @module decorator, and the classes of module that the ways in need."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, overload

from ._modules import Body, Game, GeneratorModule, Module, Scene

__all__ = ["Game", "Module", "Scene", "module"]

T = TypeVar("T")


@overload
def module(body: Body[T], /) -> GeneratorModule[T]: ...
@overload
def module(
    *, name: str | None = None, stop_timeout: float | None = None
) -> Callable[[Body[T]], GeneratorModule[T]]: ...
def module(
    body: Body[T] | None = None, /, *, name: str | None = None, stop_timeout: float | None = None
) -> GeneratorModule[T] | Callable[[Body[T]], GeneratorModule[T]]:
    """Make a module of an async generator that takes `ctx`, and name it after the function.

    The code before its `yield` is its start, the code after is its stop, and what it yields is what
    `ctx.get` gives later modules. Both halves run in one job, so `async with` can span the `yield`.
    """
    if body is None:
        return lambda body: GeneratorModule(body, name, stop_timeout)
    return GeneratorModule(body, name, stop_timeout)
