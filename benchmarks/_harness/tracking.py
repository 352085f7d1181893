"""The sides of the memory benchmarks: one workload, under each way of tracking allocations."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import kerosene_async as ka

from .model import Sample, Side

OFF, HOOK, TRACEMALLOC = "no tracking", "memory.enable()", "tracemalloc"


def each_tracker(workload: Callable[[], Sample], needs: tuple[str, ...] = ()) -> list[Side]:
    """The benchmark must be `fresh`, because the hook cannot be removed from a process."""
    return [
        Side(OFF, workload, "reference", needs),
        Side(HOOK, partial(_hooked, workload), "ours", (*needs, "kerosene_async.memory._hook")),
        Side(
            TRACEMALLOC,
            partial(_traced, workload),
            needs=needs,
            note="at its cheapest, one frame deep; it knows source lines, which the hook does not",
        ),
    ]


def _hooked(workload: Callable[[], Sample]) -> Sample:
    ka.memory.enable()
    sample = workload()
    if not ka.memory.snapshot().allocations:
        raise AssertionError("the hook counted nothing")
    return sample


def _traced(workload: Callable[[], Sample]) -> Sample:
    tracemalloc.start(1)
    sample = workload()
    tracemalloc.stop()
    return sample
