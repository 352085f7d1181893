"""Ten seconds of a FastAPI service: a large cache, exports by markdown-it-py, and a spell of overload.

The times are those of 500 urgent lookups a second, each of which replaces 20 of the cache's 100,000 entries,
which are cycles. Two exports a second are plain `def` handlers of 75 calls of the library each. Searches
compute for 0.9 ms in three steps: 100 a second, and from the fourth second to the seventh 1,500, which one
core cannot serve. A client hangs up after 2 s. The sides are the files in service/.
"""

import importlib

import uvloop

from benchmarks._harness import Benchmark, Metric, Sample, libraries, programs, run_script, sized
from benchmarks._harness.open_client import Stream
from benchmarks._harness.serving import FRAMEWORK_NEEDS, latency, serve

SECONDS = sized(10, quick=0.5)
STREAMS = [
    Stream(["/lookup"], 500, 0, SECONDS),
    Stream(["/export"], 2, 0, SECONDS),
    Stream(["/search"], 100, 0, SECONDS),
    Stream(["/search"], 1400, 0.4 * SECONDS, 0.7 * SECONDS),
]


def measure(name: str) -> Sample:
    side = importlib.import_module(f"benchmarks.service.{name}")
    memory: list[float] = []
    answers = uvloop.run(
        serve(
            side.create_app(),
            streams=STREAMS,
            connections=sized(512, quick=4),
            timeout=2,
            is_framework=True,
            on_end=lambda: memory.append(programs.peak_memory()),
        )
    )
    lookups = [each for each in answers if each.path == "/lookup"]
    served = [each.path for each in answers if each.status == 200]
    written = [side, *([importlib.import_module("benchmarks.service.gate")] if name == "by_hand" else [])]
    values = {name: latency(lookups, rank) for name, rank in programs.RANKS.items()} | {
        "lookups lost": len(lookups) - served.count("/lookup"),
        "searches": served.count("/search"),
        "exports": served.count("/export"),
        "memory": memory[0],
        "scheduling code": sum(map(programs.lines_of_code, written)),
    }
    return Sample(values, f"{len(answers):,} requests sent")


BENCHMARK = Benchmark(
    "A whole service: a large cache, exports and a spell of overload",
    [
        *(Metric(name, "ms") for name in programs.RANKS),
        Metric("lookups lost", ""),
        Metric("searches", "served", "higher"),
        Metric("exports", "served", "higher"),
        *programs.COSTS,
    ],
    programs.sides(measure, FRAMEWORK_NEEDS + libraries.NEEDS),
    programs.targets("p99.9", "searches", "exports"),
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
