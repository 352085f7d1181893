"""How long an echo server takes to answer beside three workers in networkx, markdown-it-py and deepcopy.

The client is another process, and sends a line about every 5 ms over loopback. Our handler is a HIGH job, and
the calls are LOW. The workers' figure is their work as a share of the time.
"""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import (
    Benchmark,
    Metric,
    Sample,
    Side,
    Target,
    libraries,
    percentile,
    ratio,
    run_script,
    sized,
)
from benchmarks._harness.hosts import in_scheduler, on_uvloop

SECONDS = sized(3.0, quick=0.1)
CLIENT = """
import json, random, socket, sys, time
times, until = [], time.perf_counter() + float(sys.argv[2])
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    while time.perf_counter() < until:
        time.sleep(random.uniform(0.004, 0.006))
        began = time.perf_counter()
        server.sendall(b"hello\\n")
        assert server.recv(100) == b"hello\\n"
        times.append(time.perf_counter() - began)
print(json.dumps(times))
"""


async def serve(to_thread: Callable[..., Awaitable[object]] | None) -> Sample:
    async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while line := await reader.readline():
            writer.write(line)
        writer.close()

    async def keep_busy(library: int) -> None:
        while not output:
            await to_thread(work.call, library)

    def on_connection(*streams: object) -> Awaitable[None]:
        return ka.spawn(echo(*streams), priority=ka.Priority.HIGH) if is_ours else echo(*streams)

    work, output, is_ours = libraries.Work(), b"", ka.current_priority() is not None
    async with await asyncio.start_server(on_connection, "127.0.0.1") as server, asyncio.TaskGroup() as group:
        arguments = "-I", "-c", CLIENT, str(server.sockets[0].getsockname()[1]), str(SECONDS)
        client = await asyncio.create_subprocess_exec(
            sys.executable, *arguments, stdout=asyncio.subprocess.PIPE
        )
        for library in range(3 if to_thread else 0):
            group.create_task(keep_busy(library))
        began = time.perf_counter()
        output = (await client.communicate())[0] or b"the client failed"
        share = work.seconds / (time.perf_counter() - began)
    values = {f"p{rank}": percentile(json.loads(output), rank) * 1000 for rank in (50, 99)}
    return Sample(values | ({"workers": share * 100} if to_thread else {}), "right answers")


async def as_low_job(to_thread: Callable[..., Awaitable[object]] | None) -> Sample:
    return await ka.spawn(serve(to_thread), priority=ka.Priority.LOW)


def in_engine(to_thread: Callable[..., Awaitable[object]]) -> Sample:
    class Server(ka.Module):
        async def start(self, ctx: ka.Ctx) -> None:
            self.job = ctx.spawn(as_low_job(to_thread))
            self.job.add_done_callback(lambda _: ctx.engine.stop())

    libraries.Work()  # times the pieces, which would hold the loop
    ka.run(ka.Engine([server := Server()]))
    return server.job.result()


async def tuned() -> Sample:
    sys.setswitchinterval(0.00005)
    return await serve(asyncio.to_thread)


BARE, RUN, PLAIN, IDLE = (
    "ka.to_thread, Scheduler",
    "asyncio.to_thread, ka.run",
    "plain to_thread",
    "idle server",
)
side = partial(Side, needs=libraries.NEEDS)


def above_idle(metric: str, most: float) -> Target:
    return Target(
        f"{metric} above the idle server's",
        lambda all: max(all[BARE][metric], all[RUN][metric]) - all[IDLE][metric],
        "at most",
        most,
        "ms",
    )


BENCHMARK = Benchmark(
    "An echo server's latency beside three workers in pure-Python libraries",
    [Metric("p50", "ms"), Metric("p99", "ms"), Metric("workers", "% of the time", "higher")],
    [
        side(BARE, in_scheduler(as_low_job, ka.to_thread), "ours"),
        side(f"{BARE}, manage_gc", in_scheduler(as_low_job, ka.to_thread, manage_gc=True), "ours"),
        side(RUN, partial(in_engine, asyncio.to_thread), "ours"),
        side(PLAIN, on_uvloop(serve, asyncio.to_thread)),
        side("to_thread, switch interval of 0.05 ms", on_uvloop(tuned)),
        side(IDLE, in_scheduler(as_low_job, None), "reference"),
    ],
    [
        above_idle("p50", 0.3),
        above_idle("p99", 4),
        Target("p50 of plain to_thread against ours", ratio(PLAIN, BARE, "p50"), "at least", 10),
        Target("p99 of plain to_thread against ours", ratio(PLAIN, BARE, "p99"), "at least", 10),
    ],
    rounds=3,
)

if __name__ == "__main__":
    run_script(__file__)
