"""Loader: which loads of one cache run, in what order, and where."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Coroutine
from types import FunctionType, MethodType
from typing import Any

from .. import _checks
from .._core import (
    HIGH,
    LOW,
    MEDIUM,
    PRIORITY_OF_LEVEL,
    Job,
    JobSet,
    Owner,
    Priority,
    failure_of,
    fit_for_await,
    spawn_in,
)
from .._errors import ClosedError
from .._threads import PoolCore
from ._asset import FINISHING, LOADING, RANK, READY, WAITING, Asset, AssetHandle, Ranking

_MOST_ON_THE_POOL = 64  # keeps the workers fed for a frame, and bounds the cost of putting them in order


class Line:
    """Chooses among lanes of one level each, by the rule of all lines: a level gets `share` of the turns.

    A lane holds handles and not assets, so an asset is as far forward as the best of its handles.
    """

    def __init__(self, lanes: list[Ranking], share: float) -> None:
        self._lanes = lanes
        self._share = share
        self.credits: dict[int, float] = {}  # the turns that each level has earned by being passed over

    def fronts(self) -> list[AssetHandle[Any]]:
        """The best handle of each lane that has one, best first."""
        fronts = [lane.best() for lane in self._lanes if lane.members]
        return sorted(fronts, key=RANK) if len(fronts) > 1 else fronts

    def take_turn(self, fronts: list[AssetHandle[Any]]) -> AssetHandle[Any]:
        """The handle that starts now: the best, unless a level that was passed over has earned a turn."""
        passed = [handle for handle in fronts if handle._level != fronts[0]._level]
        self.credits = {each._level: self.credits.get(each._level, 0.0) + self._share for each in passed}
        owed = max(passed, key=lambda handle: self.credits[handle._level], default=None)
        if owed is None or self.credits[owed._level] < 1:
            return fronts[0]
        self.credits[owed._level] -= 1
        return owed


class Loader:
    """Requests only leave notes here, which `work` acts on in a job.

    So a burst of requests starts in order, and one that is released in the same step never starts.

    The streaming pool knows priorities but no orders. So when a call that is queued there should no longer be
    next, the loader *recalls* it: it takes the call back, and puts the asset in line again.
    """

    def __init__(self, cache: Any, owner: Owner, pool: PoolCore, limit: int) -> None:
        self.needs_review = False
        self._cache = cache  # it is woken for `work`, and told how each load ends
        self._owner = owner
        self._pool = pool
        self._limit = limit
        self._in_slots: set[Asset] = set()  # the top-level loads under way
        self._top_level = {level: Ranking() for level in (HIGH, MEDIUM, LOW)}
        self._dependencies = {level: Ranking() for level in self._top_level}  # these need no slot
        share = owner.dispatcher.policy.minimum_share
        self._whole_line = Line([*self._top_level.values(), *self._dependencies.values()], share)
        self._slotless_line = Line([*self._dependencies.values()], share)
        # The assets that have a call, oldest first. False if the minimum share started it out of turn.
        self._on_pool: dict[Asset, bool] = {}
        self._recalled = 0  # this many starts only make up for recalls, and earn lower levels no turn
        self._changed: dict[Asset, None] = {}  # loads under way whose handles have changed

    def review(self) -> None:
        """Take note that the order of the line has changed."""
        self.needs_review = True
        self._cache.wake()

    def add(self, handle: AssetHandle[Any]) -> None:
        """Take note of a handle that is new or has moved, and whose asset is not ready."""
        asset = handle._asset
        if asset.state is WAITING:
            (self._top_level if handle._parent is None else self._dependencies)[handle._level].add(handle)
        else:
            self._changed[asset] = None
            if asset.ranking is not None:
                asset.ranking.add(handle)
        if not self.needs_review:
            self.review()

    def remove(self, handle: AssetHandle[Any]) -> None:
        """Take note that a handle has left its asset, which is not ready."""
        asset = handle._asset
        _unrank(handle)
        if not asset.handles and (asset.state is WAITING or self.recall(asset)):
            self._cache.drop(asset)
        elif asset.is_under_way:
            self._changed[asset] = None
            self.review()

    def move(self, handle: AssetHandle[Any], level: int, order: float) -> None:
        if level != handle._level or order != handle._order:
            handle._level, handle._order = level, order
            if handle._asset.state is not READY and handle in handle._asset.handles:
                _unrank(handle)
                self.add(handle)

    def end(self, asset: Asset) -> None:
        """Take note that a load is over, one way or another. Its slot is then free."""
        if asset.ranking is not None or asset.state is WAITING:
            for handle in asset.handles:
                _unrank(handle)
        asset.job = asset.ranking = None
        self._in_slots.discard(asset)

    def recall(self, asset: Asset) -> bool:
        """Return False if the asset has no call, or a worker has taken it."""
        call = asset.call
        if call is None:
            return False
        on_end, call.on_end = call.on_end, None
        self._pool.withdraw(call)
        if call in self._pool.pending:
            call.on_end = on_end  # not too late, since only this thread calls it
            return False
        asset.call = None
        del self._on_pool[asset]
        self._wait_again(asset)
        return True

    def work(self) -> bool:
        """Do one small thing. Return False if there was none to do."""
        if self._changed:
            self._follow_handles(self._changed.popitem()[0])
        elif self.needs_review:
            self._put_calls_in_order()
            self.needs_review = False
        else:
            return self.start_next()
        return True

    def start_next(self) -> bool:
        line = self._whole_line if len(self._in_slots) < self._limit else self._slotless_line
        if len(self._on_pool) >= _MOST_ON_THE_POOL or not (fronts := line.fronts()):
            return False
        handle = fronts[0]
        if self._recalled:
            self._recalled -= 1
        elif len(fronts) > 1 or line.credits:
            handle = line.take_turn(fronts)
        self._start(handle, is_in_turn=handle is fronts[0])
        return True

    def _wait_again(self, asset: Asset) -> None:
        self.end(asset)
        asset.state = WAITING
        for handle in asset.handles:
            self.add(handle)

    def _put_calls_in_order(self) -> None:
        """Recall the queued calls, unless they are in order and ahead of all that waits."""
        queued = [
            each for each, in_turn in self._on_pool.items() if in_turn and each.call and each.call.is_queued()
        ]
        if queued:
            ranks = [asset.rank for asset in queued] + [RANK(each) for each in self._whole_line.fronts()]
            if ranks != sorted(ranks):
                for asset in reversed(queued):  # newest first, or a worker could take one from the middle
                    self._recalled += self.recall(asset)

    def _follow_handles(self, asset: Asset) -> None:
        """Give a load under way the rank of its best handle, and pass that on to its dependencies."""
        if not asset.is_under_way:
            return
        if not asset.handles:
            self._abandon(asset)
            return
        if asset.ranking is None:
            asset.ranking = Ranking()
            for handle in asset.handles:
                asset.ranking.add(handle)
        before, asset.rank = asset.rank, RANK(asset.ranking.best())
        if asset.rank == before or asset.is_abandoned:
            return
        level, order, _ = asset.rank
        if asset.job is not None:
            asset.job.priority = _priority_of(asset)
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
            asset.job.priority = Priority.HIGH  # so that its clean-up soon frees its slot
            if not asset.job.cancelling():  # a stop may have begun its clean-up
                asset.job.cancel()
            for need in list(asset.needs):
                if not need.ready:
                    need.release()

    def _start(self, best: AssetHandle[Any], is_in_turn: bool) -> None:
        asset, is_top_level = best._asset, True
        asset.state = LOADING
        asset.rank = min(map(RANK, asset.handles)) if len(asset.handles) > 1 else RANK(best)
        for handle in asset.handles:
            _unrank(handle)
            is_top_level &= handle._parent is None
        if is_top_level:
            self._in_slots.add(asset)
        recipe = asset.recipe
        try:
            if _is_async(recipe.load):
                self.start_job(asset, self._owner, "load", self._run(asset))
            else:
                call = asset.context.run(self._pool.add, recipe.load, recipe.args, _priority_of(asset), None)
                asset.call, call.on_end = call, functools.partial(self._call_ended, asset)
                self._on_pool[asset] = is_in_turn
        except ClosedError:
            self._fail_as_closed(asset)
        except Exception as error:  # from the engine's `wrap`
            self._cache.fail(asset, error)

    def start_job(self, asset: Asset, owner: Owner, verb: str, work: Coroutine[Any, Any, None]) -> None:
        """Run one stage of a load, in the context of its request. If the job is cancelled, the load fails."""
        try:
            name = f"{verb} {asset.key!r:.60}"  # `describe` would cost as much as the job
        except Exception:
            name = verb
        asset.job = asset.context.run(spawn_in, owner, work, _priority_of(asset), name)
        JobSet(functools.partial(self._job_gave_no_result, asset)).add(asset.job)

    async def _run(self, asset: Asset) -> None:
        load = asset.recipe.load
        try:
            value = await load(*asset.recipe.args)
        except Exception as error:
            if not asset.is_abandoned:
                self._cache.fail(asset, fit_for_await(error, load))
                return
            # A request that came during the clean-up is owed a new load, and not this error.
            self._end_abandoned(asset)
            _, others = ExceptionGroup("", [error]).split(ClosedError)  # its released handles raise those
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
            self._fail_as_closed(asset)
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
        if len(self._on_pool) >= _MOST_ON_THE_POOL:
            self._cache.wake()
        del self._on_pool[asset]
        if (error := call.exception()) is not None:
            self._cache.fail(asset, error)
        elif isinstance(value := call.result(), Coroutine):
            value.close()
            advice = "pass the `async def` itself, then its arguments"
            self._cache.fail(asset, TypeError(f"the load of {asset} returned a coroutine: {advice}"))
        else:
            self._cache.loaded(asset, value)

    def _fail_as_closed(self, asset: Asset) -> None:
        self._cache.fail(asset, ClosedError(f"{asset} did not load, because {self._owner.label} is closing"))


def _unrank(handle: AssetHandle[Any]) -> None:
    if handle._ranking is not None:
        handle._ranking.remove(handle)


def _priority_of(asset: Asset) -> Priority:
    """A `finish` is for spare time, so it is never HIGH."""
    is_finish = asset.state is FINISHING and asset.recipe.finish is not None
    return PRIORITY_OF_LEVEL[max(asset.rank[0], MEDIUM) if is_finish else asset.rank[0]]


def order_within(parents_order: float, offset: float) -> float:
    order = parents_order + offset
    return order if order == order else parents_order  # infinities can make a nan, which would not sort


def _is_async(load: Any) -> bool:
    if _checks.is_async_def(load) or inspect.iscoroutinefunction(load):
        return True
    if isinstance(load, functools.partial):
        return _is_async(load.func)
    return not isinstance(load, (FunctionType, MethodType)) and inspect.iscoroutinefunction(
        type(load).__call__
    )
