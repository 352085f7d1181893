"""A benchmark whose sides misbehave as the environment variable CASE asks."""

import os
from functools import partial
from pathlib import Path

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, ratio

CASE = os.environ["CASE"]
turns = 0


def take_turn(name, scale):
    global turns
    turns += 1
    with Path(os.environ["TURNS"]).open("a") as log:
        print(name, os.getpid(), file=log)
    print("what a library might print")
    if name == "peer" and CASE == "raises" and turns == 2:
        raise ValueError("[bold]broken")
    if name == "peer" and CASE == "dies":
        os._exit(7)
    if CASE == "old" and hasattr(ka, "SLOWNESS"):
        scale *= ka.SLOWNESS
    if CASE == "new feature":
        ka.to_thread  # noqa: B018
    work = "less" if name == "peer" and CASE == "shirks" else "all"
    return Sample({"time": scale * turns}, work)


BENCHMARK = Benchmark(
    "A sample",
    [Metric("time", "ns")],
    [
        Side("ours", partial(take_turn, "ours", 1), "ours"),
        Side("peer", partial(take_turn, "peer", 10), "plain" if CASE == "untuned" else "peer"),
        Side("absent", partial(take_turn, "absent", 1), needs=["no_such_peer"]),
        Side("future", partial(take_turn, "future", 1), python=(3, 99)),
    ],
    [
        Target("reached", ratio("peer", "ours"), "at least", 10),
        Target("out of reach", figure("ours", "time"), "at most", 0.5),
        Target("against the absent", ratio("absent", "ours"), "at least", 1),
        Target("of another build", ratio("peer", "ours"), "at least", 1, build="interpreted"),
    ],
    warm_up=CASE == "warm",
    fresh=CASE == "fresh",
)
