"""What a cache knows of one key, and the graph of assets that hold each other."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any

from .. import _checks
from .._jobs._failure import Failure
from .._jobs._job import Job
from .._threads._calls import Call


class State(enum.Enum):
    WAITING = "its handles are in a line"
    LOADING = "it has a job, or a call on the streaming pool"
    FINISHING = "it has a job that will call `finish`, or that measures its value"
    READY = "it has its value"
    GONE = "it has left the cache: failed, dropped or unloaded"


WAITING, LOADING, FINISHING, READY, GONE = State

# The asset whose load is running. A context variable, so that it reaches the jobs and tasks of that load.
CURRENT: ContextVar[Asset | None] = ContextVar("kerosene_async.asset", default=None)


@dataclass(frozen=True, slots=True)
class Recipe:
    """From the first request for a key. It is dropped when the load ends, and the arguments with it."""

    load: Callable[..., Any]
    args: tuple[Any, ...]
    is_async: bool
    size: float | Callable[[Any], float] | None
    finish: Callable[[Any], Any] | None
    context: Context


class Asset:
    """The engine's thread only."""

    __slots__ = (
        "cache",
        "call",
        "failure",
        "handles",
        "has_slot",
        "is_abandoned",
        "is_counted",
        "is_out_of_turn",
        "job",
        "key",
        "needs",
        "rank",
        "ranks",
        "recipe",
        "size",
        "state",
        "unload",
        "used_at",
        "value",
    )

    def __init__(self, cache: Any, key: Hashable, unload: Callable[[Any], object] | None) -> None:
        self.cache = cache
        self.key = key
        self.unload = unload
        self.recipe: Recipe
        self.state = WAITING
        self.handles: dict[Any, None] = {}  # those that hold it
        self.needs: dict[Any, None] = {}  # the handles that its load has requested
        self.rank: tuple[int, float, int] = (0, 0, 0)  # level, order and serial of its best handle
        # While it is under way: None, or a heap with the rank of every handle, and some that are out of date.
        self.ranks: list[tuple[tuple[int, float, int], Any]] | None = None
        self.job: Job[None] | None = None
        self.call: Call | None = None
        self.has_slot = False
        self.is_counted = False  # `progress` is waiting for it
        self.is_out_of_turn = False  # its level's minimum share started it, ahead of higher ones
        self.is_abandoned = False  # its job was cancelled, because nobody wanted it
        self.value: Any = None
        self.size = 0
        self.used_at = 0
        self.failure: Failure | None = None

    def __str__(self) -> str:
        return f"asset {_checks.describe(self.key)}"

    @property
    def is_under_way(self) -> bool:
        return self.state is LOADING or self.state is FINISHING

    def dependents(self) -> list[Asset]:
        return [handle._parent for handle in self.handles if handle._parent is not None]


def check_no_circle(parent: Asset, wanted: Asset) -> None:
    """Raise if `wanted` already holds `parent`, however indirectly."""
    if wanted is not parent and not wanted.needs:
        return
    leads_to: dict[Asset, Asset | None] = {parent: None}
    unvisited = [parent]
    while unvisited and wanted not in leads_to:
        held = unvisited.pop()
        for holder in held.dependents():
            if holder not in leads_to:
                leads_to[holder] = held
                unvisited.append(holder)
    if wanted in leads_to:
        circle = [wanted]
        while (following := leads_to[circle[-1]]) is not None:
            circle.append(following)
        keys = " -> ".join(_checks.describe(each.key) for each in [*circle, wanted])
        raise RuntimeError(
            f"these loads depend on each other in a circle: {keys}. "
            "Have one of them keep the other's key, and request it later"
        )


def dependents_first(assets: Iterable[Asset]) -> list[Asset]:
    """Each asset before all that it holds."""
    holders = dict.fromkeys(assets, 0)
    for asset in holders:
        for handle in asset.needs:
            if handle._asset in holders:
                holders[handle._asset] += 1
    ordered = [asset for asset, count in holders.items() if not count]
    for asset in ordered:
        for handle in asset.needs:
            if handle._asset in holders:
                holders[handle._asset] -= 1
                if not holders[handle._asset]:
                    ordered.append(handle._asset)
    return ordered
