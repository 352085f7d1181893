"""How long uvicorn takes to answer while a LOW job calls a library that gathers 200 busy coroutines.

Each coroutine does 0.3 ms of work and sleeps for 1 ms. The client is another process, and sends 200 requests
a second in an open loop. The requests are plain tasks on every side.
"""

import sys
import time
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Medians, Metric, Sample, Side, Target, run_script, sized
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.library import ADOPTED, EDITED, EDITED_NOTE, TASKS, Library, Start
from benchmarks._harness.serving import NEEDS, Message, Receive, Send, answer, latency, serve

SECONDS = sized(4.0, quick=0.1)
RATE = 200
CONNECTIONS = sized(128, quick=8)


async def beside(start: Start) -> Sample:
    async def app(scope: Message, receive: Receive, send: Send) -> None:
        served.append((time.perf_counter(), library.seconds))
        await answer(scope, send)

    library = Library()
    served: list[tuple[float, float]] = []
    answers = await serve(
        app, ["/timed"], seconds=SECONDS, rate=RATE, connections=CONNECTIONS, on_start=lambda: start(library)
    )
    library.stop()

    values = {"p50": latency(answers, 50), "p99": latency(answers, 99)}
    if library.chunks:
        (began, work_before), (ended, work_after) = served[0], served[-1]
        values["background"] = (work_after - work_before) / (ended - began) * 100
    return Sample(values, f"{len(served)} requests served and {len(answers)} right answers")


async def adopted() -> Sample:
    async with ka.Scheduler():
        return await beside(Library.in_job)


def added_to_idle(medians: Medians) -> float:
    return medians[ADOPTED]["p99"] - medians[IDLE]["p99"]


IDLE = "idle server"

BENCHMARK = Benchmark(
    "A web server's latency beside a library that gathers 200 busy coroutines",
    [Metric("p50", "ms"), Metric("p99", "ms"), Metric("background", "% of the time", "higher")],
    [
        Side(ADOPTED, on_uvloop(adopted), "ours", NEEDS),
        Side(EDITED, on_uvloop(beside, Library.edited), needs=NEEDS, note=EDITED_NOTE),
        Side(TASKS, on_uvloop(beside, Library.in_task), needs=NEEDS),
        Side(IDLE, on_uvloop(beside, Library.as_nothing), "reference", NEEDS),
    ],
    [Target("p99 above the idle server's", added_to_idle, "at most", 1, "ms")],
)

if __name__ == "__main__":
    run_script(__file__)
