"""Bakes terrain textures on several cores, those of the first level first.

python examples/bake_assets.py baked            # on a ProcessPoolExecutor
python examples/bake_assets.py baked --dask     # on a local Dask cluster
"""

import argparse
import asyncio
import contextlib
import math
import multiprocessing
import random
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

from PIL import Image

import kerosene_async as ka

LEVELS = ("tundra", "desert", "meadow")
FIRST_LEVEL = "meadow"
TILES = 6
COLOURS = {"tundra": (200, 225, 255), "desert": (240, 200, 120), "meadow": (110, 200, 90)}


def bake(level: str, tile: int, size: int) -> Image.Image:
    """Shade a field of hills that tiles without seams. Pure Python, so threads would share one core."""
    chance = random.Random(f"{level}-{tile}")
    waves = [(chance.randint(-n, n), chance.randint(1, n), chance.random(), n) for n in range(1, 25)]
    image = Image.new("RGB", (size, size))
    for y in range(size):
        for x in range(size):
            height = sum(
                math.sin(math.tau * ((a * x + b * y) / size + shift)) / n for a, b, shift, n in waves
            )
            light = 0.6 + 0.4 * math.tanh(height / 2)
            image.putpixel((x, y), tuple(int(channel * light) for channel in COLOURS[level]))
    return image


@contextlib.contextmanager
def processes(workers: int) -> Iterator[Executor]:
    spawn = multiprocessing.get_context("spawn")  # forking a process that has threads can deadlock
    with ProcessPoolExecutor(workers, spawn, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as executor:
        yield executor  # its workers ignore Ctrl-C, and are stopped from here


@contextlib.contextmanager
def dask_cluster(workers: int) -> Iterator[Executor]:
    import dask
    from distributed import Client, LocalCluster

    with (
        # By default a call waits for ever once the last worker has gone.
        dask.config.set({"distributed.scheduler.no-workers-timeout": "30s"}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client.get_executor(pure=False)  # by default, equal calls are merged into one


async def bake_all(executor: Executor, workers: int, folder: Path, size: int) -> None:
    async with (
        ka.Scheduler(),
        ka.Pool("bake", workers, executor=executor) as ovens,
        ka.Pool("disk", 1) as disk,
    ):

        async def bake_tile(level: str, tile: int) -> None:
            # A call has its job's priority, and waits in the pool until the executor has a free worker.
            image = await ovens.run(bake, level, tile, size)
            await disk.run(image.save, folder / f"{level}-{tile}.png")

        async def bake_level(level: str) -> None:
            await ka.map(lambda tile: bake_tile(level, tile), range(TILES))
            print(f"{level} is ready", flush=True)

        async with ka.JobGroup() as group:
            for level in LEVELS:
                priority = ka.Priority.HIGH if level == FIRST_LEVEL else ka.Priority.LOW
                group.spawn(bake_level(level), priority=priority)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the PNG files go")
    parser.add_argument("--dask", action="store_true", help="needs the dask extra")
    parser.add_argument(
        "--workers", type=int, default=max(2, ka.default_workers()), help="default: %(default)s"
    )
    parser.add_argument("--size", type=int, default=256, help="of a tile, in pixels; default: %(default)s")
    args = parser.parse_args()
    if not (1 <= args.workers <= 256 and 1 <= args.size <= 4096):
        parser.error("--workers must be from 1 to 256, and --size from 1 to 4096")

    status = 0
    try:
        args.folder.mkdir(parents=True, exist_ok=True)
        with (dask_cluster if args.dask else processes)(args.workers) as executor:
            asyncio.run(bake_all(executor, args.workers, args.folder, args.size))
    except* Exception as errors:
        first: BaseException = errors
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        print(f"baking failed: {type(first).__name__}: {first}", file=sys.stderr)
        status = 1
    except* KeyboardInterrupt:
        status = 130
    return status


if __name__ == "__main__":
    sys.exit(main())
