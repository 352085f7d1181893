"""What asgi.PriorityMiddleware adds to a request and to each `send`, with no server and no framework.

Each request has a task of its own, as under a server. The application only answers.
"""

import asyncio
import sys
from collections.abc import Callable
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Medians, Metric, Sample, Side, Target, run_script, timed
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.serving import Message, Receive, Send
from kerosene_async import asgi

REQUESTS = 200
SHAPES = {"one at a time": (1, 1), "100 at once": (100, 1), "a send": (100, 100)}  # at once, and chunks


async def receive() -> Message:
    return {"type": "http.request"}


async def discard(message: Message) -> None:
    pass


async def measure(is_wrapped: bool, at_once: int, chunks: int) -> float:
    async def app(scope: Message, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        for left in range(chunks, 0, -1):
            await send({"type": "http.response.body", "body": b"ok", "more_body": left > 1})
        TALLY.count += chunks

    async def once() -> None:
        for _ in range(REQUESTS // at_once):
            for task in [loop.create_task(served(scope, receive, discard)) for _ in range(at_once)]:
                await task

    loop, scope = asyncio.get_running_loop(), {"type": "http", "method": "GET", "path": "/"}
    served = asgi.PriorityMiddleware(app, lambda scope: ka.Priority.HIGH) if is_wrapped else app
    await once()
    return (await timed(once, REQUESTS * chunks, "chunks")).values["time"] / 1000


async def every_shape(is_wrapped: bool) -> Sample:
    async with ka.Scheduler(adopt_tasks=is_wrapped):
        return Sample({name: await measure(is_wrapped, *SHAPES[name]) for name in SHAPES}, "every chunk sent")


def added(metric: str) -> Callable[[Medians], float]:
    return lambda medians: medians[OURS][metric] - medians[BARE][metric]


OURS, BARE = "kerosene", "the bare application"

BENCHMARK = Benchmark(
    "The middleware's own cost",
    [Metric(name, "µs") for name in SHAPES],
    [
        Side(OURS, on_uvloop(every_shape, True), "ours"),
        Side(BARE, on_uvloop(every_shape, False), "reference"),
    ],
    [
        Target(f"added, {name}", added(name), "at most", goal, "µs", "compiled")
        for name, goal in zip(SHAPES, (4, 4, 0.65), strict=True)
    ],
    rounds=7,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
