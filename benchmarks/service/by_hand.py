"""The steadiest service that we could write on asyncio alone.

Exports go to a worker process, and searches through a gate whose size suits them. The collector sees only
young objects, so the service breaks the cycles of each entry itself: any other old cycle would leak.
"""

import asyncio
import contextlib
import gc
import multiprocessing
import os
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor

from fastapi import FastAPI

from .gate import Gate
from .shop import Entry, Shop, write_report


class TunedShop(Shop):
    def evict(self, entry: Entry) -> None:
        entry.fields.clear()

    async def export(self) -> str:
        await asyncio.get_running_loop().run_in_executor(self.worker, write_report)
        return "/export\n"

    @contextlib.asynccontextmanager
    async def lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.nice, (10,)) as self.worker:
            await self.export()
            gc.disable()
            collecting = asyncio.create_task(collect_young())
            yield
            collecting.cancel()


async def collect_young() -> None:
    while True:
        gc.freeze()
        await asyncio.sleep(0.01)
        gc.collect(0)


def create_app() -> FastAPI:
    shop = TunedShop()
    shop.app.router.lifespan_context = shop.lifespan
    shop.app.add_middleware(Gate, is_low="/search".__eq__, at_once=4)
    return shop.app
