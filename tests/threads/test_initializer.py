"""A pool's `initializer` and `initargs`, on threads, in processes and with no workers."""

import asyncio
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest

import kerosene_async as ka
from tests.support import until
from tests.threads import in_worker
from tests.threads.in_worker import note_and_call, set_up, set_ups
from tests.threads.support import coroutine_function, hosted

pytestmark = pytest.mark.one_loop
WITH_AND_WITHOUT = pytest.mark.parametrize("workers", [1, 0])
EITHER_KIND = pytest.mark.parametrize("processes", [False, True])


@pytest.fixture(autouse=True)
def fresh_workers(monkeypatch):
    monkeypatch.setattr(in_worker, "worker", threading.local())
    yield
    assert not multiprocessing.active_children()


@EITHER_KIND
@WITH_AND_WITHOUT
async def test_it_runs_once_before_the_first_call_and_keeps_its_context_to_itself(workers, processes):
    async with hosted(workers=workers) as ctx:
        pool = ctx.pool("p", processes=processes, initializer=set_up, initargs=(1, 2))
        seen = [await pool.run(set_ups), await pool.run(set_ups), *await pool.map(set_ups, [0])]
    assert seen == [([(1, 2)], "nobody")] * 3


async def test_each_thread_runs_it():
    def meet():
        together.wait(50)
        return set_ups()[0]

    together = threading.Barrier(3)
    async with ka.Pool("p", 3, initializer=set_up) as pool:
        assert await asyncio.gather(*[pool.submit(meet) for _ in range(3)]) == [[()]] * 3


async def test_a_replaced_process_runs_it():
    async with ka.Pool("p", 1, processes=True, initializer=set_up, initargs=[1]) as pool:
        with pytest.raises(BrokenProcessPool):
            await pool.run(os._exit, 3)
        assert await pool.run(set_ups) == ([(1,)], "nobody")


@EITHER_KIND
@WITH_AND_WITHOUT
async def test_its_failure_is_the_cause_of_every_calls_and_it_is_not_repeated(workers, processes, tmp_path):
    options = {"initializer": note_and_call, "initargs": (tmp_path, open, tmp_path / "missing")}
    async with ka.Pool("p", workers, processes=processes, **options) as pool:
        for call in [pool.submit(os.mkdir, tmp_path / "ran") for _ in range(3)]:
            with pytest.raises(BrokenExecutor, match=r"'p'.*initializer note_and_call.*missing") as caught:
                await call
            assert isinstance(caught.value.__cause__, FileNotFoundError)
    assert os.listdir(tmp_path) == ["tries"]
    assert (tmp_path / "tries").read_text() == "x"


async def test_one_that_ends_its_process_gets_no_other(tmp_path):
    options = {"initializer": note_and_call, "initargs": (tmp_path, os._exit, 3)}
    async with ka.Pool("p", 1, processes=True, **options) as pool:
        for _ in range(3):
            with pytest.raises(BrokenExecutor, match=r"initializer note_and_call.*exited with code 3"):
                await pool.run(abs, 1)
            assert not multiprocessing.active_children()
    assert (tmp_path / "tries").read_text() == "x"


@WITH_AND_WITHOUT
@pytest.mark.parametrize(
    ("fn", "args", "text"),
    [(lambda: None, (), "the function .*lambda"), (set_up, (threading.Lock(),), "argument 1 of set_up")],
)
async def test_what_will_not_pickle_is_named(workers, fn, args, text):
    async with ka.Pool("p", workers, processes=True, initializer=fn, initargs=args) as pool:
        with pytest.raises(BrokenExecutor, match=f"initializer.*cannot send {text}") as caught:
            await pool.run(abs, 1)
    assert isinstance(caught.value.__cause__, pickle.PicklingError)


async def test_one_that_outlasts_the_stop_is_killed(tmp_path):
    async with hosted(grace=0, stop_timeout=0) as ctx:
        pool = ctx.pool("p", 1, processes=True, initializer=in_worker.hold, initargs=(tmp_path,))
        call = pool.submit(abs, 1)
        await until(lambda: in_worker.holders(tmp_path))
    assert isinstance(call.exception(), ka.ClosedError)


def test_bad_options_are_refused_with_the_way_out():
    with ThreadPoolExecutor(1) as executor, pytest.raises(ValueError, match="initializer to the executor"):
        ka.Pool("p", executor=executor, initializer=set_up)
    with pytest.raises(TypeError, match="make it a plain `def`"):
        ka.Pool("p", initializer=coroutine_function)
    with pytest.raises(TypeError, match=r"not 'save\.db': write \(value,\)"):
        ka.Pool("p", initializer=set_up, initargs="save.db")
    with pytest.raises(ValueError, match="pass initializer= too"):
        ka.Pool("p", initargs=(1,))
