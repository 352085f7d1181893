"""100 clients each send a line and read its echo, over asyncio's streams on loopback.

The clients and the server's handlers share one loop, and all of them are jobs, or all are tasks.
"""

import asyncio
from collections.abc import Awaitable, Callable

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Sample, Side, Target, ratio, run_script, timed
from benchmarks._harness.hosts import in_scheduler, on_uvloop, on_zuvloop

CONNECTIONS = 100
ROUND_TRIPS = 20
LINE = b"x" * 63 + b"\n"


async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while line := await reader.readline():
        writer.write(line)
        await writer.drain()
    writer.close()


async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    for _ in range(ROUND_TRIPS):
        writer.write(LINE)
        await writer.drain()
        answer = await reader.readline()
        TALLY.count += answer == LINE


async def serve_and_talk(spawn: Callable[..., Awaitable[None]]) -> Sample:
    async def all_talk() -> None:
        for talker in [spawn(talk(*client)) for client in clients]:
            await talker

    handlers: list[Awaitable[None]] = []
    server = await asyncio.start_server(lambda *ends: handlers.append(spawn(echo(*ends))), "127.0.0.1", 0)
    async with server:
        clients = [
            await asyncio.open_connection(*server.sockets[0].getsockname()) for _ in range(CONNECTIONS)
        ]
        await all_talk()
        sample = await timed(all_talk, CONNECTIONS * ROUND_TRIPS, "echoes")
        for _, writer in clients:
            writer.close()
        await asyncio.gather(*handlers)
    return sample


BENCHMARK = Benchmark(
    "An echo on 100 connections",
    [Metric("time", "ns per round trip")],
    [
        Side("kerosene jobs", in_scheduler(serve_and_talk, ka.spawn), "ours"),
        Side("tasks", on_uvloop(serve_and_talk, asyncio.create_task)),
        Side("tasks, zuvloop", on_zuvloop(serve_and_talk, asyncio.create_task), needs=["zuvloop"]),
    ],
    [Target("speed against tasks", ratio("tasks", "kerosene jobs"), "at least", 1, build="compiled")],
    rounds=15,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
