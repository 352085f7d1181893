"""How long a server takes to answer while 200 busy jobs share its loop. Its requests are plain tasks.

The client sends 400 requests a second. The background's figure is its work as a share of the time between the
first request and the last.
"""

import asyncio
import time

import kerosene_async as ka
from benchmarks._harness import Benchmark, Medians, Metric, Sample, Side, Target, ratio, run_script, sized
from benchmarks._harness.background import BEHIND_LOCK, BEHIND_LOCK_NOTE, Background, Load
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.open_client import Stream
from benchmarks._harness.serving import NEEDS, Message, Receive, Send, answer, latency, serve

STREAM = Stream(["/hello"], 400, 0, sized(1.0, quick=0.1))


async def measure(load: Load) -> Sample:
    async def app(scope: Message, receive: Receive, send: Send) -> None:
        served.append((time.perf_counter(), background.seconds))
        await answer(scope, send)

    background = Background()
    served: list[tuple[float, float]] = []
    answers = await serve(
        app, streams=[STREAM], connections=sized(64, quick=4), on_start=lambda: load(background)
    )
    while not background.all_started:
        await asyncio.sleep(0.001)
    background.stop()
    values = {"p50": latency(answers, 50), "p99": latency(answers, 99)}
    if background.chunks:
        (began, work_before), (ended, work_after) = served[0], served[-1]
        values["background"] = (work_after - work_before) / (ended - began) * 100
    return Sample(values, f"{len(answers)} right answers")


async def beside_jobs() -> Sample:
    async with ka.Scheduler():
        return await measure(Background.as_jobs)


def added_to_idle(medians: Medians) -> float:
    return medians[OURS]["p99"] - medians[IDLE]["p99"]


OURS, TASKS, IDLE = "kerosene", "plain tasks", "idle server"

BENCHMARK = Benchmark(
    "A web server's latency beside 200 busy LOW jobs",
    [Metric("p50", "ms"), Metric("p99", "ms"), Metric("background", "% of the time", "higher")],
    [
        Side(OURS, on_uvloop(beside_jobs), "ours", NEEDS),
        Side(
            BEHIND_LOCK,
            on_uvloop(measure, Background.as_tasks_behind_lock),
            needs=NEEDS,
            note=BEHIND_LOCK_NOTE,
        ),
        Side(TASKS, on_uvloop(measure, Background.as_tasks), "plain", NEEDS),
        Side(IDLE, on_uvloop(measure, Background.as_nothing), "reference", NEEDS),
    ],
    [
        Target("p99 above the idle server's", added_to_idle, "at most", 1, "ms"),
        Target("background work against plain tasks", ratio(OURS, TASKS, "background"), "at least", 0.9),
    ],
    rounds=2,
)

if __name__ == "__main__":
    run_script(__file__)
