"""A pool call runs in the right context, place and loop, or fails: it is never quietly another call."""

import asyncio
import concurrent.futures
import gc
import os
import sys
import threading
import warnings

import anyio.from_thread
import pytest
from anyio._backends import _asyncio as backend

import kerosene_async as ka
from tests.support import until
from tests.threads import in_worker
from tests.threads.support import coroutine_function


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
async def test_each_item_of_a_map_has_its_own_copy_of_the_callers_context(workers, processes):
    in_worker.user.set("caller")
    async with ka.Pool("p", workers, processes=processes) as pool:
        seen = await pool.map(in_worker.log_in, range(1000))
    assert set(seen) == {"nobody" if processes else "caller"}
    assert in_worker.user.get() == "caller"


async def test_old_and_new_workers_follow_the_games_directory_environment_and_path(tmp_path, monkeypatch):
    monkeypatch.setenv("CHEAT", "on")
    async with ka.Pool("p", 2, processes=True) as pool:
        assert await pool.run(in_worker.surroundings) == in_worker.surroundings()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("LEVEL", "2")
        monkeypatch.delenv("CHEAT")
        monkeypatch.syspath_prepend(tmp_path)
        calls = [pool.submit(in_worker.surroundings, tmp_path) for _ in range(2)]
        await until(lambda: len(in_worker.holders(tmp_path)) == 2)
        (tmp_path / "go").touch()
        assert await asyncio.gather(*calls) == [(os.getcwd(), "2", None, sys.path[0])] * 2


async def test_a_worker_returns_to_the_games_directory_and_keeps_what_imports_added(tmp_path, monkeypatch):
    async with ka.Pool("p", 1, processes=True) as pool:
        await pool.run(in_worker.wander, tmp_path)
        assert await pool.run(os.getcwd) == os.getcwd()
        monkeypatch.setenv("LEVEL", "2")
        assert await pool.run(in_worker.what_imports_added) == ("1", "added by an import")


@pytest.mark.parametrize("way", ["run", "run_sync"])
async def test_anyios_from_thread_is_refused_and_reaches_no_other_loop(way):
    fn = coroutine_function if way == "run" else int
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # anyio drops a coroutine of its own
        async with ka.Pool("p", 1) as pool:
            with pytest.raises(RuntimeError, match=r"from a pool call.*mailbox"):
                await pool.run(getattr(anyio.from_thread, way), fn)
            assert await pool.run(abs, -1) == 1
        await asyncio.sleep(0)
        gc.collect()


@pytest.mark.skipif(not hasattr(backend, "WorkerThreadPool"), reason="this anyio is used by its public names")
@pytest.mark.parametrize("change", ["constructor", "arguments", "result"])
async def test_a_pool_works_with_its_own_size_if_anyios_private_class_changes(change, monkeypatch):
    submit = backend.WorkerThreadPool.submit

    def submit_for_another_future(*args):
        submit(*args)
        return concurrent.futures.Future()

    name, changed = {
        "constructor": ("__init__", lambda self, size: None),
        "arguments": ("submit", lambda self, call: None),
        "result": ("submit", submit_for_another_future),
    }[change]
    monkeypatch.setattr(backend.WorkerThreadPool, name, changed)
    async with ka.Pool("p", 1) as pool:
        [worker] = set(await asyncio.gather(*(pool.run(threading.current_thread) for _ in range(100))))
    assert (worker.name, worker.daemon, worker.is_alive()) == ("kerosene-p-1", True, False)
