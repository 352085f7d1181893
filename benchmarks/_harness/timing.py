"""Timing and counting, inside a side's process."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from .model import Sample

T = TypeVar("T")

QUICK = False  # the worker sets it before it imports the script


def sized(full: T, *, quick: T) -> T:
    """A size or a duration, and what `--quick` uses instead."""
    return quick if QUICK else full


class Tally:
    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


TALLY = Tally()
"""The work adds to it as it runs, which proves that it did."""


async def timed(once: Callable[[], Awaitable[object]], items: int, noun: str) -> Sample:
    """Repeat `once` for 50 ms, or once if it takes longer, and give the mean nanoseconds per item.

    The mean, not the best, so that garbage collections count. Each repetition must tally `items`.
    """
    window = sized(0.05, quick=0.0)
    repetitions = 0
    started = time.perf_counter()
    while True:
        TALLY.count = 0
        await once()
        if TALLY.count != items:
            raise AssertionError(f"it did {TALLY.count:,} {noun} instead of {items:,}")
        repetitions += 1
        if (elapsed := time.perf_counter() - started) >= window:
            return Sample({"time": elapsed / repetitions / items * 1e9}, f"{items:,} {noun}")


def percentile(values: Iterable[float], rank: float) -> float:
    """The smallest value that `rank` per cent of the values do not exceed."""
    ordered = sorted(values)
    return ordered[math.ceil(rank * len(ordered) / 100) - 1]
