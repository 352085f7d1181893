"""Busy tenants, and the fair queue that one would write by hand."""

import asyncio
import heapq
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple

import kerosene_async as ka

from .background import CHUNK, SLICE, burn

FAIR_QUEUE = "hand-written fair queue"
FAIR_QUEUE_NOTE = "all the work must take its turns from the queue, and give them back before it waits"


class Tenant(NamedTuple):
    weight: float
    jobs: int


class FairQueue:
    """One task has the turn. It passes to the tenant that has used the least time for its weight."""

    def __init__(self, weights: Sequence[float]) -> None:
        self.since = 0.0  # when the turn began
        self._loop = asyncio.get_running_loop()
        self._weights = weights
        self._used = [0.0] * len(weights)
        self._lines: list[deque[asyncio.Future[None]]] = [deque() for _ in weights]
        self._heap: list[tuple[float, int]] = []  # the tenants with a line, but for the one with the turn
        self._holder: int | None = None

    async def take(self, tenant: int) -> None:
        if self._holder is None:
            self._holder = tenant
            await asyncio.sleep(0)  # the tasks that start with this one join their lines
        else:
            await self._join(tenant)
        self.since = time.perf_counter()

    async def pass_on(self, tenant: int) -> None:
        turn = self._join(tenant)
        self.give_back(tenant)
        await (asyncio.sleep(0) if turn.done() else turn)
        self.since = time.perf_counter()

    def give_back(self, tenant: int) -> None:
        self._used[tenant] += (time.perf_counter() - self.since) / self._weights[tenant]
        if self._lines[tenant]:
            _, self._holder = heapq.heappushpop(self._heap, (self._used[tenant], tenant))
        elif self._heap:
            _, self._holder = heapq.heappop(self._heap)
        else:
            self._holder = None
            return
        self._lines[self._holder].popleft().set_result(None)

    def _join(self, tenant: int) -> asyncio.Future[None]:
        line = self._lines[tenant]
        if not line and tenant != self._holder:
            heapq.heappush(self._heap, (self._used[tenant], tenant))
        line.append(turn := self._loop.create_future())
        return turn


class Contest:
    """Every job works in chunks of 0.1 ms until time is up. The chunks are counted here, by tenant."""

    def __init__(self, tenants: Sequence[Tenant], seconds: float) -> None:
        self._tenants = tenants
        self._seconds = seconds
        self._chunks = [0] * len(tenants)
        self._until: float | None = None  # the first chunk starts the clock

    def errors(self) -> list[float]:
        """How far each tenant's work is from what its weight is due, in per cent of that."""
        per_weight = sum(self._chunks) / sum(each.weight for each in self._tenants)
        pairs = zip(self._tenants, self._chunks, strict=True)
        return [abs(chunks / (tenant.weight * per_weight) - 1) * 100 for tenant, chunks in pairs]

    @property
    def busy(self) -> float:
        """All the work, in per cent of the time."""
        return sum(self._chunks) * CHUNK / self._seconds * 100

    async def with_shares(self) -> None:
        shares = [ka.Share(each.weight) for each in self._tenants]
        async with ka.Scheduler() as scheduler:
            await self._run(lambda n: scheduler.spawn(self._work(n, ka.maybe_yield), share=shares[n]))

    async def with_tasks(self) -> None:
        await self._run(lambda n: asyncio.create_task(self._work(n, _sleep_0)))

    async def with_fair_queue(self) -> None:
        queue = FairQueue([each.weight for each in self._tenants])

        async def work(tenant: int) -> None:
            await queue.take(tenant)
            while self._chunk(tenant):
                if time.perf_counter() >= queue.since + SLICE:
                    await queue.pass_on(tenant)
            queue.give_back(tenant)

        await self._run(lambda n: asyncio.create_task(work(n)))

    async def _run(self, start: Callable[[int], Awaitable[None]]) -> None:
        numbers = (itertools.repeat(n, each.jobs) for n, each in enumerate(self._tenants))
        for each in [start(n) for n in itertools.chain(*numbers)]:
            await each

    async def _work(self, tenant: int, give_way: Callable[[], Awaitable[None]]) -> None:
        while self._chunk(tenant):
            await give_way()

    def _chunk(self, tenant: int) -> bool:
        if self._until is None:
            self._until = time.perf_counter() + self._seconds
        elif time.perf_counter() >= self._until:
            return False
        burn(CHUNK)
        self._chunks[tenant] += 1
        return True


def _sleep_0() -> Awaitable[None]:
    return asyncio.sleep(0)


Way = Callable[[Contest], Coroutine[Any, Any, None]]
"""One of the `with_` methods."""
