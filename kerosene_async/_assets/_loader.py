"""Loader: which loads of one cache run, in what order, and where."""

from __future__ import annotations

import functools
import heapq
import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from .. import _checks
from .._core import (
    PRIORITY_OF_LEVEL,
    Job,
    JobSet,
    Owner,
    Priority,
    failure_of,
    fit_for_await,
    level_of,
    spawn_in,
)
from .._errors import ClosedError
from .._threads import PoolCore
from ._asset import FINISHING, LOADING, RANK, READY, WAITING, Asset, AssetHandle, Lane, Line

_MOST_ON_THE_POOL = 64  # keeps the workers fed for a frame, and bounds the cost of putting them in order


class Loader:
    """Requests only leave notes here, which `work` acts on in a job.

    So a burst of requests starts in order, and one that is released in the same step never starts.
    """

    def __init__(self, cache: Any, owner: Owner, pool: PoolCore, limit: int) -> None:
        self._cache = cache  # it is woken for `work`, and told how each load ends
        self._owner = owner
        self._pool = pool
        self._free_slots = limit
        self._top = {level_of(priority): Lane() for priority in Priority}
        self._nested = {
            level: Lane() for level in self._top
        }  # what loads have requested, which needs no slot
        share = owner.dispatcher.policy.minimum_share
        self._with_a_slot = Line(
            {level: [self._nested[level], top] for level, top in self._top.items()}, share
        )
        self._with_no_slot = Line({level: [nested] for level, nested in self._nested.items()}, share)
        self._recalled = 0  # so many starts only make up for recalls, and are no turns
        self._calls = 0
        # Calls that may not have started, oldest first. False if a minimum share started it out of turn.
        self._queued: dict[Asset, bool] = {}
        self._changed: dict[Asset, None] = {}  # under way, and their handles have changed
        self._needs_review = False

    def review(self) -> None:
        """The order of the line has changed."""
        self._needs_review = True
        self._cache.wake()

    def add(self, handle: AssetHandle[Any]) -> None:
        """Take note of a new handle, whose asset is not ready."""
        if handle._asset.state is WAITING:
            handle._lane = (self._top if handle._parent is None else self._nested)[handle._level]
            handle._lane.add(handle)
        else:
            self._changed[handle._asset] = None
            if handle._asset.ranks is not None:
                heapq.heappush(handle._asset.ranks, (RANK(handle), handle))
        self.review()

    def remove(self, handle: AssetHandle[Any]) -> None:
        """Take note that a handle has left its asset, which is not ready."""
        asset = handle._asset
        self.leave_line(handle)
        if not asset.handles and (asset.state is WAITING or self.recall(asset)):
            self._cache.drop(asset)
        elif asset.is_under_way:
            self._changed[asset] = None
            self.review()

    def leave_line(self, handle: AssetHandle[Any]) -> None:
        if handle._lane is not None:
            handle._lane.remove(handle)
            handle._lane = None

    def move(self, handle: AssetHandle[Any], level: int, order: float) -> None:
        if level == handle._level and order == handle._order:
            return
        matters = handle._lane is not None or (handle._holder is not None and handle._asset.is_under_way)
        self.leave_line(handle)
        handle._level, handle._order = level, order
        if matters:
            self.add(handle)

    def end(self, asset: Asset) -> None:
        """Its load is over, one way or another."""
        asset.job = asset.ranks = None
        if asset.has_slot:
            asset.has_slot = False
            self._free_slots += 1
        self._cache.wake()

    def recall(self, asset: Asset) -> bool:
        """Take its call back from the pool, and put it in line again. False if a worker has it."""
        call = asset.call
        if call is None or self._queued.pop(asset, None) is None:
            return False
        on_end, call.on_end = call.on_end, None
        self._pool.withdraw(call)
        if call in self._pool.pending:
            call.on_end = on_end  # in time: only this thread calls it
            return False
        asset.call = None
        self._calls -= 1
        self._wait_again(asset)
        return True

    def work(self) -> bool:
        """Do one small thing. Return False if there was none to do."""
        if self._changed:
            self._follow_handles(self._changed.popitem()[0])
        elif self._needs_review:
            self._put_calls_in_order()
            self._needs_review = False
        else:
            return self._start_next()
        return True

    def _start_next(self) -> bool:
        line = self._with_a_slot if self._free_slots else self._with_no_slot
        if self._calls >= _MOST_ON_THE_POOL or (best := line.best()) is None:
            return False
        if self._recalled:
            self._recalled -= 1
            handle = best
        else:
            handle = line.take_turn(best)
        self._start(handle._asset, is_in_turn=handle is best)
        return True

    def _wait_again(self, asset: Asset) -> None:
        self.end(asset)
        asset.state = WAITING
        for handle in asset.handles:
            self.add(handle)

    def _put_calls_in_order(self) -> None:
        """The pool knows only priorities, so calls that should no longer be next are taken back from it."""
        in_turn = [asset for asset, is_in_turn in self._queued.items() if is_in_turn]
        if not in_turn:
            return
        ranks = [asset.rank for asset in in_turn]
        if (waiting := self._with_a_slot.best()) is not None:
            ranks.append(RANK(waiting))
        if ranks != sorted(ranks):
            for asset in reversed(in_turn):  # or a worker could take one from the middle
                self._recalled += self.recall(asset)

    def _follow_handles(self, asset: Asset) -> None:
        if not asset.is_under_way:
            return
        if not asset.handles:
            self._abandon(asset)
            return
        before, asset.rank = asset.rank, _best_rank(asset)
        if asset.rank == before or asset.is_abandoned:
            return
        level, order, _ = asset.rank
        if asset.job is not None:
            asset.job.priority = priority_of_job(asset)
        elif level != before[0]:  # it starts again at its new level, unless a worker has it
            self._recalled += self.recall(asset)
        for need in asset.needs:
            if need._asset.state is not READY:
                if need._follows:
                    need._own_level = level
                need._move(order_within(order, need._offset))

    def _abandon(self, asset: Asset) -> None:
        """Cancel an async load that nobody wants. A call cannot be stopped, so its value is cached."""
        if asset.state is LOADING and asset.job is not None and not asset.is_abandoned:
            asset.is_abandoned = True
            asset.job.priority = Priority.HIGH  # it still has a slot
            if not asset.job.cancelling():  # a stop may have begun its clean-up
                asset.job.cancel()
            for need in list(asset.needs):
                if not need.ready:
                    need.release()

    def _start(self, asset: Asset, is_in_turn: bool) -> None:
        for handle in asset.handles:
            self.leave_line(handle)
        asset.state = LOADING
        asset.rank = min(map(RANK, asset.handles))
        asset.has_slot = not asset.dependents()
        self._free_slots -= asset.has_slot
        recipe, priority = asset.recipe, PRIORITY_OF_LEVEL[asset.rank[0]]
        try:
            if _is_async(recipe.load):
                name = f"load {_checks.describe(asset.key)}"
                asset.job = recipe.context.run(spawn_in, self._owner, self._run(asset), priority, name)
                JobSet(functools.partial(self._job_gave_no_result, asset)).add(asset.job)
            else:
                asset.call = recipe.context.run(self._pool.add, recipe.load, recipe.args, priority, None)
                asset.call.on_end = functools.partial(self._call_ended, asset)
                self._calls += 1
                self._queued[asset] = is_in_turn
        except ClosedError:
            self._cache.fail(asset, self._closed_error(asset))
        except Exception as error:  # from the engine's `wrap`
            self._cache.fail(asset, error)

    async def _run(self, asset: Asset) -> None:
        load: Callable[..., Any] = asset.recipe.load
        try:
            value = await load(*asset.recipe.args)
        except Exception as error:
            if not asset.is_abandoned:
                self._cache.fail(asset, fit_for_await(error, load))
                return
            # A request that came during the clean-up is owed a new load, and not this error.
            self._end_abandoned(asset)
            _, others = ExceptionGroup("", [error]).split(ClosedError)  # which its released handles give
            if others is not None:
                raise
        else:
            asset.is_abandoned = False
            self._cache.loaded(asset, value)

    def _job_gave_no_result(self, asset: Asset, job: Job[None]) -> None:
        if asset.job is not job:
            return
        failure = failure_of(job)
        if asset.is_abandoned:
            self._end_abandoned(asset)
        elif failure is not None and isinstance(failure.error, Exception):
            self._cache.fail(asset, failure.take())
        elif self._owner.closed or self._owner.dispatcher.stopping:
            self._cache.fail(asset, self._closed_error(asset))
        else:
            error = RuntimeError(f"the load of {asset} was cancelled, or awaited something that was")
            self._cache.fail(asset, error)

    def _end_abandoned(self, asset: Asset) -> None:
        asset.is_abandoned = False
        if not asset.handles:
            self._cache.drop(asset)
            return
        for need in list(asset.needs):  # it was requested again meanwhile, and starts over
            need.release()
        self._wait_again(asset)

    def _call_ended(self, asset: Asset) -> None:
        call, asset.call = asset.call, None
        assert call is not None
        self._calls -= 1
        self._queued.pop(asset, None)
        self._cache.wake()
        if (error := call.exception()) is not None:
            self._cache.fail(asset, error)
        elif isinstance(value := call.result(), Coroutine):
            value.close()
            text = (
                f"the load of {asset} returned a coroutine: pass the `async def` itself, then its arguments"
            )
            self._cache.fail(asset, TypeError(text))
        else:
            self._cache.loaded(asset, value)

    def _closed_error(self, asset: Asset) -> ClosedError:
        return ClosedError(f"{asset} did not load, because {self._owner.label} is closing")


def priority_of_job(asset: Asset) -> Priority:
    """A `finish` is for spare time, so it is never HIGH."""
    priority = PRIORITY_OF_LEVEL[asset.rank[0]]
    return Priority.MEDIUM if asset.state is FINISHING and priority is Priority.HIGH else priority


def order_within(parents_order: float, offset: float) -> float:
    order = parents_order + offset
    return order if order == order else parents_order  # infinities can make a nan, which would not sort


def _is_async(load: Any) -> bool:
    while isinstance(load, functools.partial) and not inspect.iscoroutinefunction(load):
        load = load.func
    return inspect.iscoroutinefunction(load) or inspect.iscoroutinefunction(type(load).__call__)


def _best_rank(asset: Asset) -> tuple[int, float, int]:
    """From a heap, since a crowd of jobs may request and release one asset in turn."""
    ranks = asset.ranks
    if ranks is None or len(ranks) > 2 * len(asset.handles):
        ranks = asset.ranks = [(RANK(handle), handle) for handle in asset.handles]
        heapq.heapify(ranks)
    while True:
        rank, handle = ranks[0]
        if handle in asset.handles and rank == RANK(handle):
            return rank
        heapq.heappop(ranks)
