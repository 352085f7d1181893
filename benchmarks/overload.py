"""FastAPI under uvicorn at twice the load that it can serve, with one request in eight HIGH.

Each sample first finds what the bare application can serve. A client in another process then sends twice
that, in an open loop, and hangs up on a request after a second. Useful work is the right answers that come
while the load lasts, against that capacity. The idle server gets the HIGH requests alone. See
_harness/shop.py for the handlers and the gate.
"""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import (
    Benchmark,
    Medians,
    Metric,
    Sample,
    Side,
    Target,
    figure,
    run_script,
    shop,
    sized,
)
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.open_client import TIMED_OUT
from benchmarks._harness.serving import App, latency, serve

SECONDS = sized(5.0, quick=0.2)
TIMEOUT = 1.0
OURS, PLAIN, GATE, IDLE = "kerosene", "plain asyncio", "a gate by hand", "idle"
APPS = {OURS: shop.with_middleware, PLAIN: shop.bare, GATE: shop.with_gate, IDLE: shop.bare}


async def overload(who: str, handlers: shop.Handlers, are_new: bool) -> Sample:
    capacity = await shop.capacity_of(handlers, are_new)
    paths = [path for path in shop.PATHS if who != IDLE or shop.is_high(path)]
    rate = max(2 * capacity * len(paths) / len(shop.PATHS), 1 / SECONDS)
    app: App = APPS[who](handlers)
    answers = await serve(
        app,
        paths,
        seconds=SECONDS,
        rate=rate,
        connections=round(rate * sized(TIMEOUT, quick=0.01)),
        is_framework=True,
        are_new=are_new,
        timeout=TIMEOUT,
    )
    high = [each for each in answers if shop.is_high(each.path)]
    values = {"HIGH p50": latency(high, 50), "HIGH p99": latency(high, 99), "capacity": capacity}
    if who != IDLE:
        served = sum(each.status == 200 and each.ended <= SECONDS for each in answers)
        values |= {
            "HIGH refused": shop.per_cent(high, 503),
            "useful work": served / SECONDS / capacity * 100,
            "timed out": shop.per_cent(answers, TIMED_OUT),
        }
    return Sample(values, "every request was answered rightly, refused, or given up on")


def above_idle(case: str) -> Callable[[Medians], float]:
    return lambda medians: medians[f"{OURS}, {case}"]["HIGH p99"] - medians[f"{IDLE}, {case}"]["HIGH p99"]


def against_best_peer(case: str) -> Callable[[Medians], float]:
    def measure(medians: Medians) -> float:
        ours, *peers = (medians[f"{who}, {case}"]["useful work"] for who in (OURS, PLAIN, GATE))
        return ours / (max(peers) or 1)

    return measure


CASES = {
    f"{kind}, {connections}": (shop.HANDLERS[kind], shop.CONNECTIONS[connections])
    for kind, connections in itertools.product(shop.HANDLERS, shop.CONNECTIONS)
}
ROLES = {OURS: "ours", PLAIN: "peer", GATE: "peer", IDLE: "reference"}

BENCHMARK = Benchmark(
    "A server at twice its capacity, with one request in eight HIGH",
    [
        Metric("HIGH p50", "ms"),
        Metric("HIGH p99", "ms"),
        Metric("HIGH refused", "%"),
        Metric("useful work", "%", "higher"),
        Metric("timed out", "%"),
        Metric("capacity", "a second", "neither"),
    ],
    [
        Side(f"{who}, {case}", on_uvloop(overload, who, *CASES[case]), role, shop.NEEDS)
        for case in CASES
        for who, role in ROLES.items()
    ],
    [
        target
        for case in CASES
        for target in (
            Target(f"{case}: HIGH p99 above an idle server's", above_idle(case), "at most", 5, "ms"),
            Target(f"{case}: HIGH refused", figure(f"{OURS}, {case}", "HIGH refused"), "at most", 0, "%"),
            Target(f"{case}: useful work against the best peer", against_best_peer(case), "at least", 0.95),
            Target(f"{case}: timed out", figure(f"{OURS}, {case}", "timed out"), "at most", 1, "%"),
        )
    ],
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
