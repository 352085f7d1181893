"""Odd use gives an error or works. It runs in a child process, where a crash or a hang is a plain failure."""

import sys

import pytest

from tests.support import run_python


def assert_prints(expected, source):
    child = run_python(source)
    assert (child.returncode, child.stdout.strip(), child.stderr) == (0, expected, "")


def test_an_object_that_skipped_its_init_cannot_crash_the_process():
    source = """
        import asyncio, contextlib, gc, warnings, kerosene_async as ka

        warnings.simplefilter("ignore")

        async def nothing():
            pass

        async def main():
            async with ka.Scheduler() as jobs, ka.Pool("p", 0) as pool:
                kinds = [each for name in ka.__all__ if isinstance(each := getattr(ka, name), type)]
                wait = ka.Counter().wait()
                kinds += [type(pool.submit(int)), type(wait)]
                for kind in kinds:
                    for name in [each for each in dir(kind) if each[0] != "_"] + ["__repr__", "__next__"]:
                        for args in [(), (1,), (print,), (ka.Priority.LOW,), (nothing(),), (int, print)]:
                            with contextlib.suppress(Exception):
                                getattr(kind.__new__(kind), name)(*args)
                            with contextlib.suppress(Exception):
                                setattr(kind.__new__(kind), name, *args)
                for method in (ka.Queue.get, ka.Queue.join, ka.Lock.__aenter__):
                    for wrong in (None, object()):
                        with contextlib.suppress(TypeError, AttributeError):
                            await method(wrong)
                for options in ({"limit": ka.Limit.__new__(ka.Limit)}, {"limit": 1}):
                    with contextlib.suppress(TypeError, AttributeError):
                        await jobs.spawn(nothing(), **options)
                with contextlib.suppress(TypeError, AttributeError):
                    mine = type("Mine", (ka.Job,), {})
                    mine.__new__(mine).cancel()
                gc.collect()
                print(len(kinds) > 20)

        with contextlib.redirect_stdout(None):
            asyncio.run(main())
        print("alive")
    """
    assert_prints("alive", source)


def test_no_chain_is_too_long_to_free():
    source = """
        import asyncio, threading, kerosene_async as ka

        limits = ka.Limit(4), ka.Limit(4)

        async def give(value):
            return value

        async def hand_on(left):
            if left:
                ka.spawn(hand_on(left - 1), limit=limits[left % 2])

        async def main():
            async with ka.Scheduler() as jobs, ka.Pool("p", 0, max_queued=50_000) as pool:
                job = call = None
                for _ in range(150_000):
                    job = jobs.spawn(give(job))
                for _ in range(50_000):
                    call = pool.submit(lambda earlier: earlier, call)
                await job, await call
                jobs.spawn(hand_on(50_000))
                for _ in range(100_000):
                    jobs.spawn(give(0), share=ka.Share())
            del job, call
            print("freed")

        threading.stack_size(1 << 20)  # 3.13 recurses 10,000 deep before it defers any freeing
        thread = threading.Thread(target=asyncio.run, args=[main()])
        thread.start()
        thread.join()
    """
    assert_prints("freed", source)


def test_an_interrupt_inside_the_loops_call_soon_does_not_hang_the_stop():
    source = """
        import asyncio, kerosene_async as ka

        class Loop(asyncio.SelectorEventLoop):
            armed = False

            def call_soon(self, callback, *args, context=None):
                if self.armed and getattr(callback, "__name__", "") == "turn":
                    self.armed = False
                    raise KeyboardInterrupt
                return super().call_soon(callback, *args, context=context)

        async def poll():
            asyncio.get_running_loop().armed = True
            while True:
                await asyncio.sleep(0)

        @ka.module
        async def saver(ctx):
            yield
            print("saved")

        async def main():
            async with ka.Engine([saver], grace=0, stop_timeout=3600) as engine:
                await asyncio.shield(engine.scheduler.spawn(poll()))

        try:
            with asyncio.Runner(loop_factory=Loop) as runner:
                runner.run(main())
        except KeyboardInterrupt:
            pass
    """
    assert_prints("saved", source)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="nest_asyncio supports 3.11 at most")
@pytest.mark.parametrize("patched", ["at start-up", "in the job"])
def test_jobs_go_on_while_one_runs_the_loop_inside_its_step(patched):
    pytest.importorskip("nest_asyncio")
    source = f"""
        import asyncio, nest_asyncio, kerosene_async as ka

        async def inner():
            counter = ka.Counter()
            first = await ka.spawn(asyncio.sleep(0.001, "inner"))
            ka.spawn(asyncio.sleep(0.001), counter=counter)
            await counter.wait()
            return first

        async def outer():
            await asyncio.sleep(0.001)
            nest_asyncio.apply()
            me = asyncio.current_task()
            result = asyncio.get_running_loop().run_until_complete(inner())
            await asyncio.sleep(0)
            return result, asyncio.current_task() is me

        async def main():
            if {patched == "at start-up"}:
                nest_asyncio.apply()
            async with ka.Scheduler() as jobs:
                print(*await jobs.spawn(outer()))

        asyncio.run(main())
    """
    assert_prints("inner True", source)


def test_greenback_can_await_from_plain_code_in_a_job():
    pytest.importorskip("greenback")
    source = """
        import asyncio, gc, greenback, kerosene_async as ka

        def plain():
            return greenback.await_(ka.spawn(asyncio.sleep(0.001, "awaited")))

        async def job():
            await greenback.ensure_portal()
            return plain(), asyncio.current_task().get_name()

        async def main():
            async with ka.Scheduler() as jobs:
                print(*await jobs.spawn(job()))

        asyncio.run(main())
        gc.collect()
    """
    assert_prints("awaited job", source)
