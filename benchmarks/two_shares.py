"""Two busy tenants, one with 1 job and one with 100, at weights of 1:1, 3:1 and 1:3.

The error is how far a tenant's work is from what its weight is due, as a part of that; the worse of the two.
"""

import statistics

from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script, sized
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.tenants import FAIR_QUEUE, FAIR_QUEUE_NOTE, Contest, Tenant, Way

SECONDS = sized(0.2, quick=0.02)
WEIGHTS = {f"error at {few}:{many}": (few, many) for few, many in ((1, 1), (3, 1), (1, 3))}


async def compete(way: Way) -> Sample:
    values, busy = {}, []
    for name, (few, many) in WEIGHTS.items():
        contest = Contest([Tenant(few, 1), Tenant(many, 100)], SECONDS)
        await way(contest)
        values[name] = max(contest.errors())
        busy.append(contest.busy)
    return Sample({**values, "work": statistics.mean(busy)}, f"101 busy jobs, for {SECONDS} s at each weight")


OURS = "kerosene"

BENCHMARK = Benchmark(
    "A tenant with 1 job beside one with 100",
    [*(Metric(name, "%") for name in WEIGHTS), Metric("work", "% of the time", "higher")],
    [
        Side(OURS, on_uvloop(compete, Contest.with_shares), "ours"),
        Side(FAIR_QUEUE, on_uvloop(compete, Contest.with_fair_queue), note=FAIR_QUEUE_NOTE),
        Side("plain tasks", on_uvloop(compete, Contest.with_tasks), "plain"),
    ],
    [Target(name, figure(OURS, name), "at most", 10, "%") for name in WEIGHTS],
)

if __name__ == "__main__":
    run_script(__file__)
