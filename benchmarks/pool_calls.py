"""10,000 calls of a function that does next to nothing, on two worker threads, and their results.

All at once, the figure is throughput: the whole time over the number of calls. One at a time, it is how long
a caller waits for one call: the round trip to a sleeping worker.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import kerosene_async as ka
from benchmarks._harness import (
    TALLY,
    Benchmark,
    Metric,
    Sample,
    Side,
    Target,
    ratio,
    run_script,
    sized,
    timed,
)
from benchmarks._harness.hosts import in_scheduler, on_uvloop

CALLS = sized(10_000, quick=200)
ROUND_TRIPS = sized(500, quick=20)
WORKERS = 2

Call = Callable[[int], Awaitable[int]]


def double(number: int) -> int:
    return 2 * number


async def in_turn(call: Call, numbers: range) -> None:
    for number in numbers:
        result = await call(number)
        TALLY.count += result == 2 * number


async def submit_all(submit: Call) -> None:
    futures = [submit(number) for number in range(CALLS)]
    await futures[-1]  # by then nearly all are done, so it is woken once and not for each
    for number, future in enumerate(futures):
        TALLY.count += await future == 2 * number


async def measure(all_at_once: Callable[[], Awaitable[None]], call: Call) -> Sample:
    await asyncio.gather(*map(call, range(4 * WORKERS)))  # starts the threads
    batch = await timed(all_at_once, CALLS, "right results")
    single = await timed(partial(in_turn, call, range(ROUND_TRIPS)), ROUND_TRIPS, "right results")
    values = {"all at once": batch.values["time"] / 1000, "one at a time": single.values["time"] / 1000}
    return Sample(values, batch.work)


async def with_pool() -> Sample:
    async with ka.Pool("calls", WORKERS) as pool:
        return await measure(partial(submit_all, partial(pool.submit, double)), partial(pool.run, double))


async def with_executor() -> Sample:
    with ThreadPoolExecutor(WORKERS) as executor:
        submit = partial(asyncio.get_running_loop().run_in_executor, executor, double)
        return await measure(partial(submit_all, submit), submit)


OURS, EXECUTOR = "kerosene Pool", "run_in_executor"

BENCHMARK = Benchmark(
    "10,000 small calls on worker threads",
    [Metric("all at once", "µs per call"), Metric("one at a time", "µs per call")],
    [Side(OURS, in_scheduler(with_pool), "ours"), Side(EXECUTOR, on_uvloop(with_executor))],
    [
        Target("speed, all at once", ratio(EXECUTOR, OURS, "all at once"), "at least", 5, build="compiled"),
        Target("speed, one at a time", ratio(EXECUTOR, OURS, "one at a time"), "at least", 1),
    ],
    rounds=5,
)

if __name__ == "__main__":
    run_script(__file__)
