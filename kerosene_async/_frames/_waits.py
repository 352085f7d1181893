"""Waiting in game time: for frames, seconds, fixed steps, conditions, beats and timeouts; and tweens."""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _checks, _time
from .._core import (
    COMPILED,
    FIXED_STEPS,
    FRAMES,
    SECONDS,
    Dispatcher,
    Every,
    Moment,
    Motion,
    QuickWait,
    Scripts,
    Timeout,
    find_scripts,
    moment_after,
)
from .._jobs import LoopClock, Timer
from ._clock import Beat

F = TypeVar("F")
T = TypeVar("T")


def _quick(unit: int) -> Callable[[F], F]:
    """Interpreted, a stand-in would be slower than the `async def`."""
    quick: Any = functools.partial(QuickWait, unit)
    return quick if COMPILED else lambda function: function


@_quick(FRAMES)
async def next_frame(*, unscaled: bool = False) -> float:
    """Suspend until the next frame that is not paused, and return its `dt`. Main thread only.

    A HIGH job resumes between that frame's `update` and `render`, a MEDIUM one after `render`, and a LOW one
    in the time left. A hook or a frame's own job gets a RuntimeError, because the frame is waiting for it.

    It follows the clock of the caller's scope. With `unscaled`, it ignores every clock's pause and scale.
    """
    return await moment_after(  # type: ignore[no-any-return]
        "next_frame()", FRAMES, 1, unscaled is not False and _checks.flag("unscaled", unscaled)
    )


@_quick(FRAMES)
async def wait_frames(n: int, *, unscaled: bool = False) -> None:
    """`next_frame()`, `n` times over. With 0 it does not suspend."""
    if n := min(_checks.whole_number("the n of wait_frames(n)", n, 0), sys.maxsize):
        await moment_after("wait_frames()", FRAMES, n, _checks.flag("unscaled", unscaled))
    else:
        find_scripts("wait_frames()")


@_quick(SECONDS)
async def sleep(seconds: float, *, unscaled: bool = False) -> None:
    """Suspend until the first frame after `seconds` of game time. Otherwise it is like `next_frame()`.

    The time is counted from the start of the current frame.
    """
    if not (type(seconds) is float and seconds >= 0):
        seconds = _checks.number("the seconds of sleep()", seconds, zero=True, infinite=True)
    await moment_after("sleep()", SECONDS, seconds, _checks.flag("unscaled", unscaled))


@_quick(FIXED_STEPS)
async def next_fixed_update() -> None:
    """Suspend until the `fixed_update` hooks of the next fixed step have run. Otherwise like `next_frame()`.

    A HIGH or MEDIUM job resumes before the step after that, so a loop on it sees every step.
    """
    await moment_after("next_fixed_update()", FIXED_STEPS, 1, False)


async def wait_until(predicate: Callable[[], T], *, unscaled: bool = False) -> T:
    """Call `predicate()` now and after each `next_frame()`, and return its first result that is true."""
    _checks.plain_function("wait_until()", predicate)
    _checks.flag("unscaled", unscaled)
    while not (result := predicate()):
        await next_frame(unscaled=unscaled)
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"wait_until() got the coroutine {_checks.describe(result)}: await that directly")
    return result


def timeout(seconds: float | None, *, unscaled: bool = False) -> Timeout:
    """`asyncio.timeout` in game time: `async with` it, and it raises TimeoutError. None is no limit.

    It ends in the frame in which `sleep(seconds)` would, and can be used wherever that can.
    """
    if seconds is not None and not (type(seconds) in (int, float) and 0 <= seconds < _time.LONGEST_WAIT):
        seconds = _checks.number("the seconds of timeout()", seconds, zero=True, infinite=True)
    return Timeout(seconds, _checks.flag("unscaled", unscaled))


def every(seconds: float, *, unscaled: bool = False) -> Every:
    """For `async for`: a beat in game time, first after one period. Each item is the time since the last.

    It does not drift. Beats that pass in a stall or in the loop's body are skipped, and there is at most one
    in a frame. Otherwise it is like `sleep()`.
    """
    return Every(_checks.number("the seconds of every()", seconds), _checks.flag("unscaled", unscaled))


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


class VirtualClock:
    """A LoopClock for `fps=None`: each frame moves it by its length, whatever the pause and the scale.

    No frames run while modules start or stop, so a sleep then ends in real time.
    """

    def __init__(self, dispatcher: Dispatcher, scripts: Scripts) -> None:
        self._dispatcher = dispatcher
        self._scripts = scripts
        self._timeline = scripts.times.virtual
        self._offset = -self._timeline.now
        self._timer: asyncio.Handle

    def now(self) -> float:
        return self._timeline.now + self._offset

    def call_later(self, seconds: float, fn: Callable[[], object]) -> Timer:
        moment = self._timeline.own_moment(seconds, None, None)
        moment.add_done_callback(lambda ended: ended.cancelled() or ended.exception() or fn())
        return moment

    async def sleep(self, seconds: float) -> None:
        if seconds <= 0:
            await asyncio.sleep(0)
            return
        due = self.now() + seconds
        moment = self._timeline.own_moment(seconds, None, None)
        self._set_timer(min(seconds, _time.LONGEST_WAIT), moment)
        try:
            await moment
        finally:
            self._timer.cancel()
            moment.cancel()
        self._offset += max(due - self.now(), 0.0)

    def _set_timer(self, seconds: float, moment: Moment) -> None:
        self._timer = self._dispatcher.call_later(seconds, self._end_unless_running, seconds, moment)

    def _end_unless_running(self, seconds: float, moment: Moment) -> None:
        if self._scripts.have_modules_started and not self._dispatcher.stopping:
            self._set_timer(seconds, moment)
        else:
            moment.pass_early()


def new_clock(dispatcher: Dispatcher) -> LoopClock | VirtualClock:
    """For one job's delays that are not in game time. It reads 0 now."""
    if dispatcher.scripts and dispatcher.locals[Beat].is_exact:
        return VirtualClock(dispatcher, dispatcher.scripts)
    return LoopClock(dispatcher)
