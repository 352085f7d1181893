"""The game that the tests freeze. It forgets `freeze_support()` on purpose."""

import argparse
import asyncio
import concurrent.futures
import contextlib
import dataclasses
import multiprocessing
import os
import signal

import kerosene_async as ka


@dataclasses.dataclass
class Square:
    area: int


def square(side):
    return Square(side * side)


@contextlib.asynccontextmanager
async def resting():
    await asyncio.sleep(3600)
    yield


async def rest():
    async with resting():
        pass


class Game(ka.Game):
    async def setup(self, ctx):
        print("setup", flush=True)
        self.pool = ctx.pool("bakers", 1, processes=True)
        ctx.command("squares", self.squares)
        ctx.command("core", lambda: f"compiled {ka.COMPILED}, tracking {ka.memory.snapshot().enabled}")
        ctx.service("rest", rest())
        self.threads = ctx.pool("readers", 1)
        print("ready", await self.pool.run(os.getpid), flush=True)

    async def squares(self):
        results = [*await self.pool.map(square, range(3)), await self.threads.run(square, 3)]
        return f"squares {results == [Square(0), Square(1), Square(4), Square(9)]}"

    async def shutdown(self, ctx):
        print("saving", flush=True)
        await asyncio.sleep(float(os.environ.get("SECONDS_TO_SAVE", 0)))
        print("saved", flush=True)


def use_executors():
    for method in multiprocessing.get_all_start_methods():
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as executor:
            print(executor.submit(square, 2).result() == Square(4), flush=True)


def main():
    parser = argparse.ArgumentParser()  # it would refuse the arguments of a child
    parser.add_argument(
        "-c", dest="mode", choices=["play", "console", "dashboard", "executors"], required=True
    )
    mode = parser.parse_args().mode
    if mode == "executors":
        return use_executors()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background command ignores it
    if ka.COMPILED:
        ka.memory.enable()
    try:
        ka.run(Game(), console=mode != "play", dashboard=mode == "dashboard", watchdog=30)
    except KeyboardInterrupt:
        print("interrupted", flush=True)


if "FREEZE_SUPPORT" in os.environ:
    multiprocessing.freeze_support()
if __name__ == "__main__" or "UNGUARDED" in os.environ:
    main()
