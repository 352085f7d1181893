"""What an engine is to be made from."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from .. import _checks
from .._threads._workers import MOST_WORKERS, default_workers
from ._parts import Parts
from ._plan import Entry, StandIns


@dataclass(slots=True)
class Settings:
    """Until the engine is entered, run(), the command and the test harness may still change it."""

    fps: float | None
    fixed_hz: float
    workers: int
    stop_timeout: float
    background_minimum: float
    max_mail: int
    entries: list[Entry] = field(default_factory=list)  # the modules, in start order
    # Each makes a context manager, which is held from before the first preload to after the last stop.
    attachments: list[Callable[[Parts], AbstractContextManager[Any]]] = field(default_factory=list)
    stand_ins: StandIns = field(default_factory=StandIns)
    threads_without_workers: bool = False  # a test's: pool calls are jobs, yet ctx.thread() works


def checked_settings(
    fps: float | None,
    fixed_hz: float,
    workers: int | None,
    stop_timeout: float,
    background_minimum: float,
    max_mail: int,
) -> Settings:
    return Settings(
        None if fps is None else _checks.number("fps", fps, infinite=True),
        _checks.number("fixed_hz", fixed_hz),
        default_workers() if workers is None else _checks.whole_number("workers", workers, 0, MOST_WORKERS),
        _checks.number("stop_timeout", stop_timeout, zero=True, infinite=True),
        _checks.number("background_minimum", background_minimum, zero=True),
        _checks.whole_number("max_mail", max_mail, 1),
    )
