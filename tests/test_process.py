"""run() leaves no trace in a forked child or on the root logger, and no task can hold it."""

import os

import pytest

from tests.support import run_python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

FORKING = """
    import asyncio, gc, logging, multiprocessing, signal, sys, time, warnings, kerosene_async as ka

    warnings.filterwarnings("ignore", ".*multi-threaded")
    Process = multiprocessing.get_context("fork").Process
"""


@needs_fork
@pytest.mark.parametrize("forker", ["a hook", "a thread"])
def test_a_forked_child_has_the_process_as_it_was_before_run(forker):
    source = f"""{FORKING}
    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        collector = gc.isenabled(), gc.get_freeze_count() > frozen, [*gc.callbacks]
        signals = handlers, blocked, signal.set_wakeup_fd(-1)
        return signals, collector, logging.lastResort, round(sys.getswitchinterval(), 4)

    def fork():
        child = Process(target=lambda: print(state() == before, ka.main_thread_only(int)(), flush=True))
        child.start()
        child.join()
        print(signal.pthread_sigmask(signal.SIG_BLOCK, ()))

    class Game(ka.Game):
        async def setup(self, ctx):
            self.ctx = ctx

        async def update(self, frame):
            fork() if {forker == "a hook"} else await self.ctx.streaming.run(fork)
            self.ctx.engine.stop()

    frozen = gc.get_freeze_count()
    before = state()
    ka.run(ka.Engine(game=Game(), workers=1), watchdog=None)
    """
    child = run_python(source)
    assert (child.stdout, child.stderr) == ("True 0\nset()\n", "")


@needs_fork
def test_a_child_that_is_terminated_as_it_starts_ends():
    source = f"""{FORKING}
    class Game(ka.Game):
        async def setup(self, ctx):
            for _ in range(20):
                child = Process(target=time.sleep, args=[30])
                child.start()
                child.terminate()
                child.join()
                assert child.exitcode == -signal.SIGTERM
            print("ended")
            ctx.engine.stop()

    ka.run(Game(), watchdog=None)
    """
    child = run_python(source)
    assert (child.stdout, child.stderr) == ("ended\n", "")


@needs_fork
def test_a_child_forked_in_a_job_can_run_the_same_module_in_an_engine_of_its_own():
    source = f"""{FORKING}
    class Game(ka.Game):
        forks = True

        async def setup(self, ctx):
            if self.forks:
                self.forks = False
                child = Process(target=lambda: ka.run(self))
                child.start()
                child.join()
            print(await ka.spawn(asyncio.sleep(0, "ran")), flush=True)
            ctx.engine.stop()

    ka.run(Game(), watchdog=None)
    """
    child = run_python(source)
    assert (child.stdout, child.stderr) == ("ran\nran\n", "")


def test_a_game_can_set_logging_up_in_its_own_start():
    source = """
        import logging, sys, kerosene_async as ka

        class Game(ka.Game):
            async def setup(self, ctx):
                logging.getLogger("game").warning("before")
                logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
                logging.getLogger("game").info("after")
                ctx.engine.stop()

        ka.run(Game())
    """
    child = run_python(source)
    assert (child.stdout, child.stderr) == ("after\n", "WARNING before\n")


@pytest.mark.parametrize("task", ["swallows its cancellation", "starts another", "waits for itself"])
def test_no_plain_task_holds_run_or_the_exit(task):
    source = f"""
        import asyncio, kerosene_async as ka

        async def reconnect():
            while True:
                try:
                    if {task == "waits for itself"}:
                        await asyncio.gather(asyncio.current_task())
                    await asyncio.sleep(3600)
                except BaseException:
                    if {task == "starts another"}:
                        tasks.append(asyncio.create_task(reconnect(), name="socket"))
                        raise

        async def tidy():
            try:
                await asyncio.sleep(3600)
            finally:
                await asyncio.sleep(0)
                print("tidied")

        class Game(ka.Game):
            async def setup(self, ctx):
                tasks.extend([asyncio.create_task(reconnect(), name="socket"), asyncio.create_task(tidy())])
                ctx.engine.stop()

        tasks = []
        ka.run(ka.Engine(game=Game(), stop_timeout=0.1))
        print("returned")
    """
    child = run_python(source)
    assert (child.returncode, child.stdout) == (0, "tidied\nreturned\n"), child.stderr
    if task != "starts another":
        assert child.stderr.count("task 'socket' did not stop within 0.1 s and is left behind") == 1
        assert "in reconnect" in child.stderr


def test_an_exit_from_a_plain_task_gives_each_module_its_own_time_to_stop():
    source = """
        import asyncio, sys, kerosene_async as ka

        async def leave():
            sys.exit(3)

        class Game(ka.Game):
            stop_timeout = 3600

            async def update(self, frame):
                if frame.index == 0:
                    self.task = asyncio.create_task(leave())

            async def shutdown(self, ctx):
                await asyncio.sleep(0.3)
                print("saved")
                self.task.exception()

        ka.run(ka.Engine(game=Game(), stop_timeout=0), watchdog=None)
    """
    child = run_python(source)
    assert (child.returncode, child.stdout, child.stderr) == (3, "saved\n", "")
