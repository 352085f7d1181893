"""A trap: a breakpoint that any thread sets on another, and that springs once, at its next bytecode.

The setter has the GIL, so the other thread has lost it or let go of it. It will spring the trap before it
does anything else in Python. So it stops only where the interpreter has switched threads already.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from operator import attrgetter, itemgetter
from types import CodeType
from typing import Any, cast

from .._asyncio import has_instruction_events

_TOOL_NAME = "kerosene_async"
_UNCLAIMED_TOOLS = (4, 3)  # the others are meant for debuggers, coverage, profilers and optimisers

_monitoring: Any = getattr(sys, "monitoring", None)
_INSTRUCTION, _UNWIND = attrgetter("INSTRUCTION", "PY_UNWIND")(_monitoring.events) if _monitoring else (0, 0)
_GLOBAL_EVENTS = _UNWIND if sys.version_info < (3, 15) else 0  # those that cannot be set for one code
_LOCAL_EVENTS = (_INSTRUCTION | _UNWIND) - _GLOBAL_EVENTS


class _Callback(threading.local):
    """Events belong to code, so other threads have them too. There it runs no bytecode, and so no switch."""

    action: Any = slice  # takes the arguments of both events, and does nothing
    trap: Trap | None = None
    __call__ = property(attrgetter("action"))


_callback = _Callback()
_traps: dict[int, Trap] = {}  # those that are set, by thread


class Trap:
    """From Python 3.12; _tracing.c has its twin for 3.11. It asks for INSTRUCTION in the thread's code.

    It also asks for PY_UNWIND, in case a call raises. Threads switch only at a call or a jump back. Steps
    that must not be parted have neither between them.
    """

    tool: int | None = None

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._locals = vars(_callback)
        self._code: CodeType | None = None
        # All in C, so that no frame is held through a switch, and then frees its variables on this thread.
        frames = map(itemgetter(self._thread), iter(sys._current_frames, None))
        self._places = map(attrgetter("f_code", "f_lasti", "f_globals"), frames)

    @property
    def is_set(self) -> bool:
        return self._code is not None

    def place(self) -> tuple[CodeType, int, dict[str, Any]] | None:
        """The code that its thread is in, the offset there, and the globals; None if the thread has ended."""
        with contextlib.suppress(KeyError):
            return next(self._places)
        return None

    def set(self, action: Callable[[], object], /) -> bool:
        """Have its thread call `action`. Return False if that is so already, or cannot be done now."""
        place, tool = self.place(), _claim_tool()
        if place is None or tool is None or place[0] is self._code or _is_stepped_by_another_tool(place[0]):
            return False
        self.lift()
        spring = functools.partial(self._spring, action)
        _traps[self._thread] = self
        with contextlib.suppress(KeyError):
            for code, _, _ in self._places:
                if code is not place[0] or self._code is not None:
                    break
                self._code, self._locals["action"] = code, spring
                _monitoring.set_local_events(tool, code, _LOCAL_EVENTS)
                return True
        return False

    def lift(self) -> None:
        code, self._code, self._locals["action"] = self._code, None, slice
        try:
            _traps.pop(self._thread, None)
            if code is not None and not _is_trapped(code):
                _monitoring.set_local_events(self.tool, code, 0)
        except RecursionError:  # the referee will lift it
            self._code, _traps[self._thread] = code, self
            raise

    def _spring(self, action: Callable[[], object], *event: object) -> None:
        try:
            self.lift()
            action()
        except RecursionError:  # the program was near its limit, and must not be pushed over it
            pass


def _is_stepped_by_another_tool(code: CodeType) -> bool:
    """In CPython, a second tool on INSTRUCTION makes the first lose its events."""
    return has_instruction_events(code) and not _is_trapped(code)


def _is_trapped(code: CodeType) -> bool:
    return any(trap._code is code for trap in list(_traps.values()))


def _free_tool() -> int | None:
    return next((tool for tool in _UNCLAIMED_TOOLS if _monitoring.get_tool(tool) in (None, _TOOL_NAME)), None)


def _claim_tool() -> int | None:
    if Trap.tool is None and (tool := _free_tool()) is not None:
        with contextlib.suppress(ValueError):  # another thread has just claimed it
            _monitoring.use_tool_id(tool, _TOOL_NAME)
            _monitoring.register_callback(tool, _INSTRUCTION, _callback)
            _monitoring.register_callback(tool, _UNWIND, _callback)
            _monitoring.set_events(tool, _GLOBAL_EVENTS)
            Trap.tool = tool
    return Trap.tool


def remove_all_traps() -> None:
    """For when no thread will set one. The program then runs with no monitoring of ours."""
    while _traps:
        _traps.popitem()[1].lift()
    tool, Trap.tool = Trap.tool, None
    if tool is not None:
        _monitoring.set_events(tool, 0)
        _monitoring.free_tool_id(tool)


def trap_of_this_thread() -> Trap | None:
    """None on Python 3.11 without the C module."""
    if _monitoring is not None:
        _callback.trap = _callback.trap or Trap()
        return _callback.trap
    try:
        import kerosene_async._gate._tracing as tracing  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        return None
    return cast(Trap, tracing.TracingTrap())


def can_trap() -> bool:
    return trap_of_this_thread() is not None and (_monitoring is None or _free_tool() is not None)
