"""How long an aiohttp server takes to answer while 200 busy jobs share its loop.

The client is another process, and sends 200 requests a second over loopback. The background's figure is its
work as a share of the time between the first request and the last.
"""

import asyncio
import json
import sys
import time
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
    client,
    percentile,
    ratio,
    run_script,
    sized,
)
from benchmarks._harness.background import (
    BEHIND_LOCK,
    BEHIND_LOCK_NOTE,
    HAND_WRITTEN,
    HAND_WRITTEN_NOTE,
    Background,
    Load,
)
from benchmarks._harness.hosts import in_scheduler, on_uvloop

REQUESTS = sized(1000, quick=20)
RATE = 200
CONNECTIONS = sized(32, quick=4)


async def serve(load: Load) -> Sample:
    from aiohttp import web

    async def warm(request: web.Request) -> web.Response:
        return web.Response(text=request.path)

    async def timed(request: web.Request) -> web.Response:
        served.append((time.perf_counter(), background.seconds))
        return web.Response(text=request.path)

    background = Background()
    served: list[tuple[float, float]] = []
    app = web.Application()
    app.add_routes([web.get("/warm", warm), web.get("/timed/{number}", timed)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    load(background)
    while not background.all_started:
        await asyncio.sleep(0.001)
    latencies = await run_client(runner.addresses[0][1])
    background.stop()
    await runner.cleanup()

    values = {"p50": percentile(latencies, 50) * 1000, "p99": percentile(latencies, 99) * 1000}
    if background.chunks:
        (began, work_before), (ended, work_after) = served[0], served[-1]
        values["background"] = (work_after - work_before) / (ended - began) * 100
    return Sample(values, f"{len(served)} requests served and {len(latencies)} right answers")


async def run_client(port: int) -> list[float]:
    arguments = map(str, (port, REQUESTS, RATE, CONNECTIONS))
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-I", client.__file__, *arguments, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"the client ended with code {process.returncode}")
    return json.loads(output)


def added_to_idle(medians: Medians) -> float:
    return medians[OURS]["p99"] - medians[IDLE]["p99"]


OURS, TASKS, IDLE = "kerosene", "plain tasks", "idle server"
NEEDS = ["aiohttp"]

BENCHMARK = Benchmark(
    "A web server's latency beside 200 busy LOW jobs",
    [Metric("p50", "ms"), Metric("p99", "ms"), Metric("background", "% of the time", "higher")],
    [
        Side(OURS, in_scheduler(serve, Background.as_jobs), "ours", NEEDS),
        Side(
            BEHIND_LOCK, on_uvloop(serve, Background.as_tasks_behind_lock), needs=NEEDS, note=BEHIND_LOCK_NOTE
        ),
        Side(TASKS, on_uvloop(serve, Background.as_tasks), needs=NEEDS),
        Side(HAND_WRITTEN, on_uvloop(serve, Background.as_one_worker), needs=NEEDS, note=HAND_WRITTEN_NOTE),
        Side(IDLE, on_uvloop(serve, Background.as_nothing), "reference", NEEDS),
    ],
    [
        Target("p99 of tasks behind a Lock against ours", ratio(BEHIND_LOCK, OURS, "p99"), "at least", 30),
        Target("p99 of plain tasks against ours", ratio(TASKS, OURS, "p99"), "at least", 30),
        Target("p99 above the idle server's", added_to_idle, "at most", 1, "ms"),
        Target("background work against plain tasks", ratio(OURS, TASKS, "background"), "at least", 0.9),
    ],
    rounds=5,
)

if __name__ == "__main__":
    run_script(__file__)
