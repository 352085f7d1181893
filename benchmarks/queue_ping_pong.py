"""Two jobs pass a number back and forth through a pair of queues: ours, or asyncio's.

A job that waits on asyncio's own futures is woken by the loop, and then stepped by its scheduler. This shows
what that detour costs code that was written for tasks.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Side, Target, ratio, run_script, timed
from benchmarks._harness.hosts import in_scheduler, on_uvloop, on_zuvloop

MESSAGES = 2000


async def play(inbox: asyncio.Queue[int], outbox: asyncio.Queue[int]) -> None:
    for _ in range(MESSAGES // 2):
        outbox.put_nowait(await inbox.get() + 1)


async def ping_pong(spawn: Callable[..., Awaitable[None]], kind: type = asyncio.Queue) -> None:
    ping, pong = kind(), kind()
    ping.put_nowait(0)
    await asyncio.gather(spawn(play(ping, pong)), spawn(play(pong, ping)))
    TALLY.count = ping.get_nowait()


IN_JOBS = (partial(ping_pong, ka.spawn), MESSAGES, "messages")
ON_OUR_QUEUES = (partial(ping_pong, ka.spawn, ka.Queue), MESSAGES, "messages")
IN_TASKS = (partial(ping_pong, asyncio.create_task), MESSAGES, "messages")

BENCHMARK = Benchmark(
    "Queue ping-pong",
    [Metric("time", "ns per message")],
    [
        Side("kerosene jobs", in_scheduler(timed, *IN_JOBS), "ours"),
        Side("kerosene jobs, ka.Queue", in_scheduler(timed, *ON_OUR_QUEUES), "ours"),
        Side("tasks", on_uvloop(timed, *IN_TASKS)),
        Side("tasks, zuvloop", on_zuvloop(timed, *IN_TASKS), needs=["zuvloop"]),
    ],
    [
        Target("speed against tasks", ratio("tasks", "kerosene jobs"), "at least", 0.85, build="compiled"),
        Target(
            "ka.Queue against tasks",
            ratio("tasks", "kerosene jobs, ka.Queue"),
            "at least",
            3,
            build="compiled",
        ),
    ],
    rounds=11,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
