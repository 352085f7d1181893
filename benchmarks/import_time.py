"""The time that a new Python takes for one import statement. Each includes the import of asyncio."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, ratio, run_script


def sample(statement: str) -> Sample:
    program = f"import time; started = time.perf_counter(); {statement}; print(time.perf_counter() - started)"
    with_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    seconds = float(subprocess.check_output([sys.executable, "-c", program], env=with_bytecode))
    return Sample({"time": seconds * 1000}, "one import")


BENCHMARK = Benchmark(
    "Importing the package",
    [Metric("time", "ms")],
    [
        Side("Scheduler", partial(sample, "from kerosene_async import Scheduler"), "ours"),
        Side("everything", partial(sample, "from kerosene_async import *"), "ours"),
        Side("asyncio", partial(sample, "import asyncio"), "reference"),
    ],
    [Target("time for a Scheduler against asyncio", ratio("Scheduler", "asyncio"), "at most", 1.6)],
    rounds=21,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
