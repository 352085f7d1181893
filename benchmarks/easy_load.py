"""FastAPI under uvicorn at half of its capacity, and given half a second's work at once.

Each sample first finds what the bare application can serve. The client is another process, in an open loop.
Throughput is the requests over the time to the last answer. See _harness/shop.py for the handlers.
"""

import itertools
import sys
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import (
    Benchmark,
    Metric,
    Sample,
    Side,
    Target,
    figure,
    ratio,
    run_script,
    shop,
    sized,
)
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.serving import latency, serve

SECONDS = sized(2.0, quick=0.1)
BURST = sized(0.5, quick=0.05)  # seconds of work
BURSTS = sized(5, quick=1)
OURS, BARE = "kerosene", "the bare application"
APPS = {OURS: shop.with_middleware, BARE: shop.bare}


async def measure(who: str, handlers: shop.Handlers, are_new: bool) -> Sample:
    async def offer(requests: float, seconds: float) -> list[shop.Answer]:
        count = max(round(requests), 1)
        return await serve(
            app,
            shop.PATHS,
            seconds=seconds,
            rate=count / seconds,
            connections=round(capacity * BURST) + 1,
            is_framework=True,
            are_new=are_new,
        )

    capacity = await shop.capacity_of(handlers, are_new)
    app = APPS[who](handlers)
    steady = await offer(capacity / 2 * SECONDS, SECONDS)
    bursts = [await offer(capacity * BURST, 0.001) for _ in range(BURSTS)]
    values = {
        "refused": shop.per_cent([*steady, *itertools.chain(*bursts)], 503),
        "p50 at half": latency(steady, 50),
        "served at half": len(steady) / steady[-1].ended / (capacity / 2) * 100,
        "served in a burst": max(len(each) / each[-1].ended for each in bursts),
    }
    return Sample(values, "every request was answered rightly or refused")


CASES = {
    f"{kind}, {connections}": (shop.HANDLERS[kind], shop.CONNECTIONS[connections])
    for kind, connections in itertools.product(["1 ms", "0.1 ms"], shop.CONNECTIONS)
}

BENCHMARK = Benchmark(
    "A server at half of its capacity, and in a burst",
    [
        Metric("refused", "%"),
        Metric("p50 at half", "ms"),
        Metric("served at half", "% of those offered", "higher"),
        Metric("served in a burst", "a second", "higher"),
    ],
    [
        Side(f"{who}, {case}", on_uvloop(measure, who, *CASES[case]), role, shop.NEEDS)
        for case in CASES
        for who, role in ((OURS, "ours"), (BARE, "peer"))
    ],
    [
        target
        for case in CASES
        for target in (
            Target(f"{case}: refused", figure(f"{OURS}, {case}", "refused"), "at most", 0, "%"),
            *(
                Target(
                    f"{case}: {metric}", ratio(f"{OURS}, {case}", f"{BARE}, {case}", metric), "at least", 0.97
                )
                for metric in ("served at half", "served in a burst")
            ),
        )
    ],
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
