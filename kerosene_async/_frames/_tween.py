"""tween: moving attributes to new values in game time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _checks
from .._core import Motion


async def tween(
    target: object,
    seconds: float,
    *,
    ease: Callable[[float], float] | None = None,
    unscaled: bool = False,
    **attributes: Any,
) -> None:
    """Move `target`'s attributes to these values, a step in each frame, and end on them exactly.

    A value is anything with `+`, `-` and `*`, or a tuple of such. `ease` maps the part of the time that has
    passed, from 0 to 1, to the part of the way. With 0 seconds it does not suspend. Cancelled, it leaves the
    attributes where they are. Otherwise it is like `sleep()`.
    """
    if not (type(seconds) is float and 0 <= seconds < 1e9):
        seconds = _checks.number("the seconds of tween()", seconds, zero=True)
    if ease is not None:
        _checks.plain_function("tween(ease=...)", ease)
    if not attributes:
        raise TypeError("tween() needs an attribute to move: write tween(target, seconds, x=100)")
    moves = [_plan(target, name, end) for name, end in attributes.items()]
    if seconds:
        motion = Motion(target, moves, seconds, ease, _checks.flag("unscaled", unscaled))
        await motion.next_frame()
        while (next_frame := motion.step()) is not None:
            await next_frame
    for name, _, _, end in moves:
        setattr(target, name, end)


def _plan(target: object, name: str, end: Any) -> tuple[str, Any, Any, Any]:
    """The name, the start, the change and the end. Whatever cannot work fails now, before anything moves."""
    start = getattr(target, name)
    try:
        if hasattr(start, "dtype"):
            start = start * 1.0  # or a difference of unsigned numbers would wrap around
        if _is_items(start):
            end = end if isinstance(start, tuple | list) else type(start)(end)
            start = _Items(start)
            return name, start, _Items(end) - start, end
        change = end - start
        if isinstance(end, tuple | list):
            end = start * 0 + end  # so that a vector stays a vector
        return name, start + change * 0.0, change, end  # a copy, in case the game changes the start in place
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"tween() cannot move {name} from {_checks.describe(getattr(target, name))} to "
            f"{_checks.describe(end)}: use numbers, vectors, or tuples of the same length"
        ) from error


def _is_items(value: Any) -> bool:
    """Whether it has items but not the arithmetic of a vector, as a tuple or a pygame.Color."""
    try:
        value * 1.0
    except TypeError:
        return hasattr(value, "__len__") and not isinstance(value, str | bytes)
    return False


class _Items:
    """Gives a tuple the arithmetic of a vector. A sum is of the tuple's own type again."""

    def __init__(self, items: Any) -> None:
        self._make = getattr(items, "_make", type(items))
        self._items = [_Items(each) if isinstance(each, tuple | list) else each for each in items]

    def _with(self, items: list[Any]) -> _Items:
        result = _Items(())
        result._items = items
        return result

    def __sub__(self, other: _Items) -> _Items:
        return self._with([own - its for own, its in zip(self._items, other._items, strict=True)])

    def __mul__(self, factor: float) -> _Items:
        return self._with([each * factor for each in self._items])

    def __add__(self, other: _Items) -> Any:
        return self._make([own + its for own, its in zip(self._items, other._items, strict=True)])
