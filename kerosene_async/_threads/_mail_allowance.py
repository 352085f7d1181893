"""How much time a stop gives to mail, and the record of what it had to drop."""

from __future__ import annotations

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from .. import _checks, _platform, _time
from .._errors import ClosedError, log
from .._jobs._owner import Owner
from ._reply import Request

# Past the timeout, a handler that has had less than its share still gets its mail, until the overtime too is
# spent. So one handler's backlog does not cost another its last word. A call that began before the timeout
# takes nothing from the overtime, however late it ends.
_SHARE = 0.05
_OVERTIME = 0.25

_LONGEST_UNDER_A_DEBUGGER = 0.25  # a breakpoint in one handler must not lose the mail behind it
_MOST_KINDS_SHOWN = 5


@dataclass(slots=True)
class _Spent:
    total: float = 0.0
    overtime: float = 0.0
    by_handler: defaultdict[object, float] = field(default_factory=lambda: defaultdict(float))


class StopAllowance:
    """A module's mail is handled until all of the stop's mail has taken that module's `stop_timeout`.

    Clean-ups come last in a stop, so they are counted apart, or any backlog would leave them no time.
    The main thread only.
    """

    def __init__(self) -> None:
        self._engine_timeout = math.inf
        self._module_timeouts: Mapping[str, float] = {}
        self._mail, self._clean_ups = _Spent(), _Spent()
        self._charged = 0.0
        self._dropped: Counter[str] = Counter()

    def set_timeouts(self, of_engine: float, of_modules: Mapping[str, float]) -> None:
        self._engine_timeout, self._module_timeouts = of_engine, of_modules

    def admits(self, message: object, owner: Owner, handler: Callable[..., object]) -> bool:
        spent = self._spent_on(message)
        if not self._is_past_timeout(message, owner):
            return True
        return spent.overtime < _OVERTIME and spent.by_handler[_key(message, handler)] < _SHARE

    @contextlib.contextmanager
    def charging(self, message: object, owner: Owner, handler: Callable[..., object]) -> Iterator[None]:
        started, charged = _time.now(), self._charged
        is_overtime = self._is_past_timeout(message, owner)
        yield
        # A handler that waits for a reply delivers mail itself, which has been charged already.
        seconds = _time.now() - started - (self._charged - charged)
        self._charged += seconds
        if _platform.debugger_is_loaded():
            seconds = min(seconds, _LONGEST_UNDER_A_DEBUGGER)
        spent = self._spent_on(message)
        spent.total += seconds
        if is_overtime:
            spent.overtime += seconds
        spent.by_handler[_key(message, handler)] += seconds

    def refuse(self, message: object, owner: Owner) -> None:
        owner = _owner_of(message, owner)
        self._dropped[f"{_describe(message)} for {owner.label}"] += 1
        if isinstance(message, Request):
            message.refuse(
                ClosedError(
                    f"{_describe(message)} was dropped, because the engine is stopping and its mail has used "
                    f"up the stop_timeout of {self._timeout_of(owner):g} s: return when token.stopped"
                )
            )

    def report(self, late: list[object]) -> None:
        """Log all that was dropped. `late` is the mail that came after the last delivery had begun."""
        if self._dropped:
            log.error(
                "the stop ran out of time for mail, and dropped %s. "
                "Make the handlers quicker, post less, or raise stop_timeout",
                _summary(self._dropped),
            )
        if late:
            log.warning(
                "the stop dropped mail that came after its last delivery: %s",
                _summary(Counter(map(_describe, late))),
            )

    def _spent_on(self, message: object) -> _Spent:
        return self._clean_ups if isinstance(message, Request) and message.is_clean_up else self._mail

    def _is_past_timeout(self, message: object, owner: Owner) -> bool:
        return self._spent_on(message).total >= self._timeout_of(_owner_of(message, owner))

    def _timeout_of(self, owner: Owner) -> float:
        return self._module_timeouts.get(owner.account.module or "", self._engine_timeout)


def _owner_of(message: object, handlers_owner: Owner) -> Owner:
    return message.owner if isinstance(message, Request) else handlers_owner


def _key(message: object, handler: Callable[..., object]) -> object:
    """What shares a handler's share. Calls go by name, since each may bring a new closure."""
    if isinstance(message, Request):
        return message.owner.account, _name_of(message.fn)
    return id(handler)


def _name_of(fn: object) -> str:
    """Never a repr, which would differ for each `partial`."""
    return _checks.describe(fn if hasattr(fn, "__qualname__") else type(fn))


def _describe(message: object) -> str:
    if isinstance(message, Request):
        return f"the {'on_unload' if message.is_clean_up else 'call'} {_name_of(message.fn)!r}"
    return f"the message {_checks.describe(type(message))!r}"


def _summary(counts: Counter[str]) -> str:
    shown = counts.most_common(_MOST_KINDS_SHOWN)
    rest = counts.total() - sum(count for _, count in shown)
    return "; ".join([f"{count:,} of {kind}" for kind, count in shown] + [f"{rest:,} more"] * bool(rest))
