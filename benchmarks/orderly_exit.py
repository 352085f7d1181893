"""SIGTERM reaches a program that has 10,000 scripts and 200 writes of 2 ms each queued for its threads.

The program has a save to make as it stops. The figures are the time from the signal until the process has
gone, and what never reached the disk.
"""

import asyncio
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import uvloop

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script

SCRIPTS, WRITES = 10_000, 200


def write(path: Path) -> None:
    time.sleep(0.002)
    path.write_text("written")


def terminate_now(folder: Path) -> None:
    folder.with_name("signalled").write_text(str(time.monotonic()))
    os.kill(os.getpid(), signal.SIGTERM)


def in_game(folder: Path) -> None:
    class Writing(ka.Game):
        async def setup(self, ctx: ka.Ctx) -> None:
            for _ in range(SCRIPTS):
                ctx.spawn(ka.sleep(60))
            ctx.spawn(self.play(ctx))

        async def play(self, ctx: ka.Ctx) -> None:
            await ka.next_frame()
            for number in range(WRITES):
                ctx.spawn(asyncio.to_thread(write, folder / str(number)))
            terminate_now(folder)

        async def shutdown(self, ctx: ka.Ctx) -> None:
            write(folder / "save")

    ka.run(Writing())


def in_tasks(is_careful: bool, folder: Path) -> None:
    async def main() -> None:
        stop = asyncio.Event()
        if is_careful:
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        scripts = [asyncio.create_task(asyncio.sleep(60)) for _ in range(SCRIPTS)]
        await asyncio.sleep(0)
        writes = [asyncio.create_task(asyncio.to_thread(write, folder / str(n))) for n in range(WRITES)]
        try:
            terminate_now(folder)
            await stop.wait()
        finally:
            for script in scripts:
                script.cancel()
            await asyncio.gather(*writes)
            write(folder / "save")

    uvloop.run(main())


def measure(program: Callable[[Path], None]) -> Sample:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "files")).mkdir()
        process = multiprocessing.get_context("spawn").Process(target=program, args=[folder])
        process.start()
        process.join()
        seconds = time.monotonic() - float(folder.with_name("signalled").read_text())
        values = {"exit": seconds * 1000, "lost": WRITES + 1 - len(os.listdir(folder))}
    return Sample(values, f"{WRITES} writes and a save asked for")


OURS = "kerosene"

BENCHMARK = Benchmark(
    "SIGTERM with work under way",
    [Metric("exit", "ms"), Metric("lost", "files")],
    [
        Side(OURS, partial(measure, in_game), "ours"),
        Side(
            "by hand", partial(measure, partial(in_tasks, True)), note="a call that hangs would hang its exit"
        ),
        Side("plain asyncio", partial(measure, partial(in_tasks, False)), "plain"),
    ],
    [Target("files lost", figure(OURS, "lost"), "at most", 0, "")],
)

if __name__ == "__main__":
    run_script(__file__)
