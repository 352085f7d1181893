import asyncio
import gc

import pytest

import kerosene_async as ka
from tests.support import FakeTimer


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Many of these tests call gc.collect(), which would otherwise walk all that the suite has imported.

    Not for the whole suite: the embedding tests check that nothing has been frozen.
    """
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def timer():
    return FakeTimer()


@pytest.fixture
async def jobs(timer):
    """An open scheduler with a slice of 1 on the fake timer: a slice ends only when a test says so."""
    async with ka.Scheduler(1, timer=timer) as scheduler:
        yield scheduler
        await scheduler.aclose()


@pytest.fixture(params=["job", "task"])
def start(request, jobs):
    """Starts a job, or a plain task: a test that takes this proves that both follow one rule."""
    return jobs.spawn if request.param == "job" else lambda coro: asyncio.Task(coro)
