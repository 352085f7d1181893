"""FastAPI at twice the load that it can serve, with the handlers that are hardest for admission.

One request in eight is HIGH, and one in three has a plain `def`. A handler takes three steps, with 1 ms of
sleep after each. Each sample first finds what the bare application serves in a closed loop. The client then
sends twice that, and hangs up on a request after a second. Useful work is the right answers that come while
the load lasts, against that capacity.
"""

import asyncio
import time
from typing import Any, NamedTuple

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, ratio, run_script, sized
from benchmarks._harness.background import burn
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.open_client import TIMED_OUT, Answer, Stream
from benchmarks._harness.serving import FRAMEWORK_NEEDS, PAUSE, STEPS, Message, latency, serve
from benchmarks.service.gate import Gate
from kerosene_async import asgi

SECONDS = sized(3.0, quick=0.2)
TIMEOUT = 1.0
PATHS = [f"/{'low' if n % 8 else 'high'}/{'async' if n % 3 else 'def'}" for n in range(24)]
OURS, GATE = "kerosene", "a gate by hand"


class Case(NamedTuple):
    step: float
    are_new: bool
    """Whether each request comes on a connection of its own."""
    at_once: int
    """The size of the gate, large enough to keep the core busy."""


CASES = {"10 ms": Case(0.003, False, 2), "0.1 ms, new connections": Case(0.00003, True, 32)}


def create_app(step: float) -> Any:
    from fastapi import FastAPI
    from fastapi.responses import PlainTextResponse

    app = FastAPI()

    @app.get("/{priority}/async")
    async def on_loop(priority: str) -> PlainTextResponse:
        for _ in range(STEPS):
            burn(step)
            await asyncio.sleep(PAUSE)
        return PlainTextResponse(f"/{priority}/async\n")

    @app.get("/{priority}/def")
    def on_thread(priority: str) -> PlainTextResponse:
        for _ in range(STEPS):
            burn(step)
            time.sleep(PAUSE)
        return PlainTextResponse(f"/{priority}/def\n")

    return app


def is_low(path: str) -> bool:
    return path.startswith("/low")


def choose(scope: Message) -> ka.Priority:
    return ka.Priority.LOW if is_low(scope["path"]) else ka.Priority.HIGH


async def capacity_of(case: Case) -> float:
    """In requests a second. The first third of the time is for warming up."""
    seconds = sized(0.9, quick=0.15)
    answers = await serve(
        create_app(case.step),
        streams=[Stream(PATHS, None, 0, seconds)],
        connections=sized(2 * case.at_once + 8, quick=4),
        is_framework=True,
        are_new=case.are_new,
    )
    return sum(seconds / 3 < each.ended <= seconds for each in answers) / (seconds * 2 / 3) or 1 / seconds


def per_cent(answers: list[Answer], status: int) -> float:
    return sum(each.status == status for each in answers) / len(answers) * 100


async def overload(who: str, case: Case) -> Sample:
    capacity, app = await capacity_of(case), create_app(case.step)
    if who == OURS:
        app.add_middleware(asgi.PriorityMiddleware, choose=choose)
    else:
        app.add_middleware(Gate, is_low=is_low, at_once=case.at_once)
    answers = await serve(
        app,
        streams=[Stream(PATHS, max(2 * capacity, 1 / SECONDS), 0, SECONDS)],
        connections=round(2 * capacity * sized(TIMEOUT, quick=0.01)),
        is_framework=True,
        are_new=case.are_new,
        timeout=TIMEOUT,
    )
    high = [each for each in answers if not is_low(each.path)]
    served = sum(each.status == 200 and each.ended <= SECONDS for each in answers)
    values = {
        "HIGH p50": latency(high, 50),
        "HIGH p99": latency(high, 99),
        "HIGH refused": per_cent(high, 503),
        "HIGH timed out": per_cent(high, TIMED_OUT),
        "useful work": served / SECONDS / capacity * 100,
        "timed out": per_cent(answers, TIMED_OUT),
    }
    return Sample(values, "every request was answered rightly, refused, or given up on")


def targets(case: str) -> list[Target]:
    ours, gate = f"{OURS}, {case}", f"{GATE}, {case}"
    return [
        Target(f"{case}: HIGH p99 of the gate against ours", ratio(gate, ours, "HIGH p99"), "at least", 1),
        Target(f"{case}: useful work against the gate", ratio(ours, gate, "useful work"), "at least", 0.95),
        Target(f"{case}: timed out", figure(ours, "timed out"), "at most", 1, "%"),
    ]


BENCHMARK = Benchmark(
    "A server at twice its capacity, with one request in eight HIGH",
    [
        Metric("HIGH p50", "ms"),
        Metric("HIGH p99", "ms"),
        Metric("HIGH refused", "%"),
        Metric("HIGH timed out", "%"),
        Metric("useful work", "%", "higher"),
        Metric("timed out", "%"),
    ],
    [
        Side(f"{who}, {name}", on_uvloop(overload, who, case), role, FRAMEWORK_NEEDS)
        for name, case in CASES.items()
        for who, role in ((OURS, "ours"), (GATE, "peer"))
    ],
    [target for name in CASES for target in targets(name)],
    rounds=1,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
