"""Whole programs with parked workers: beside other tools, through a fork, and at the exit."""

import os
import subprocess
import sys
import textwrap

import pytest

from kerosene_async import _platform
from kerosene_async._gate import can_trap

pytestmark = pytest.mark.skipif(not (_platform.has_gil() and can_trap()), reason="nothing is parked here")

PRELUDE = """
import asyncio, os, sys, threading, time
import kerosene_async as ka
from kerosene_async._gate import Worker, referee

parks, sleep = [], Worker.sleep
Worker.sleep = lambda *args, **options: (parks.append(None), sleep(*args, **options))[1]

def step(number):
    if number % 3:
        return number + 1
    try:
        int("x")
    except ValueError:
        return number + 1

def work():
    number = 0
    while len(parks) < 100 or number % 3:
        number = step(number)
    return number

def spin():
    while True:
        pass

def beside_rivals(fn):
    async def main():
        async with ka.Pool("p", 3) as pool:
            return (await asyncio.gather(pool.run(fn), pool.run(work), pool.run(work)))[0]
    return asyncio.run(main())
"""


def run(tmp_path, program):
    (script := tmp_path / "program.py").write_text(PRELUDE + textwrap.dedent(program))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=50, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("opcodes", [False, True])
def test_a_trace_function_gets_every_event_and_no_other(tmp_path, opcodes):
    program = f"""
        import collections

        # Python itself loses opcodes if a thread that is not traced runs the same code.
        own_step = type(step)(step.__code__.replace(), globals())

        def traced(times=None):
            def trace(frame, event, argument):
                if frame.f_code is own_step.__code__:
                    frame.f_trace, frame.f_trace_opcodes = trace, {opcodes}
                    events[event, frame.f_lineno] += 1
                    return trace

            events, number = collections.Counter(), 0
            sys._getframe().f_trace_opcodes = {opcodes}  # Python 3.12 asks for that before settrace()
            sys.settrace(trace)
            # Where opcodes are traced, Python 3.12 parks no thread.
            while number < times if times else number < 10_000 or (len(parks) < 100 and not {opcodes}):
                number = own_step(number)
            assert sys.gettrace() is trace
            sys.settrace(None)
            parks.extend(range(100))
            return number, events

        number, events = beside_rivals(traced)
        reference = traced(number)[1]
        print(events == reference, any(event == "opcode" for event, _ in events))
    """
    assert run(tmp_path, program) == f"True {opcodes}"


def test_a_profile_counts_every_call(tmp_path):
    program = """
        import cProfile

        def own_step(number):
            return number + 1

        def count(depth):
            # In Python 3.12 all threads share the profile's stack, and a call is lost if they empty that.
            number = count(depth - 1) if depth else 0
            while len(parks) < 100:
                number = own_step(number)
            return number

        def profiled():
            with cProfile.Profile() as profile:
                number = count(50)
            counts = [each.callcount for each in profile.getstats() if each.code is own_step.__code__]
            return counts == [number]

        async def main():
            async def higher():
                while not call.done():
                    sum(range(100_000))
                    await asyncio.sleep(0.002)

            async with ka.Scheduler():
                call = ka.spawn(ka.to_thread(profiled), priority=ka.Priority.LOW)
                await ka.spawn(higher(), priority=ka.Priority.HIGH)
            print(call.result())

        asyncio.run(main())
    """
    assert run(tmp_path, program) == "True"


def test_coverage_sees_the_lines_that_ran(tmp_path):
    pytest.importorskip("coverage")
    program = """
        import coverage, dis

        with (measure := coverage.Coverage(data_file=None, include=[__file__])).collect():
            beside_rivals(work)
        lines = {line for _, line in dis.findlinestarts(step.__code__)} - {None, step.__code__.co_firstlineno}
        print(lines - set(measure.get_data().lines(os.path.realpath(__file__))))
    """
    assert run(tmp_path, program) == "set()"


def test_pdb_stops_at_its_breakpoint_in_a_call_that_was_parked(tmp_path):
    program = """
        import io, pdb

        def found(secret):
            return secret

        def debugged():
            commands, output = io.StringIO("break found\\ncontinue\\np secret\\ncontinue\\n"), io.StringIO()
            debugger = pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False)
            debugger.runcall(lambda: found(work() and "swordfish"))
            return "'swordfish'" in output.getvalue()

        print(beside_rivals(debugged))
    """
    assert run(tmp_path, program) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_beside_parked_workers_parks_its_own(tmp_path):
    program = """
        import warnings
        warnings.simplefilter("ignore")

        def fork():
            while len(parks) < 20:
                pass
            if not (child := os.fork()):
                parks.clear()
                print(sys.getswitchinterval(), beside_rivals(work) > 0, flush=True)
                os._exit(0)
            os.waitpid(child, 0)

        beside_rivals(fork)
    """
    assert run(tmp_path, program) == "0.005 True"


def test_the_process_exits_with_workers_parked_and_one_holds_a_lock_that_the_exit_needs(tmp_path):
    program = """
        import atexit

        lock, leaving = threading.Lock(), []

        def hold():
            with lock:
                while not leaving:
                    pass
            spin()

        class Game(ka.Game):
            async def setup(self, ctx):
                self.engine, pool = ctx.engine, ctx.pool("p", 3)
                for fn, priority in zip([spin, spin, hold], ka.Priority):
                    pool.submit(fn, priority=priority)

            async def update(self, frame):
                if len(parks) > 20 and lock.locked():
                    self.engine.stop()

        atexit.register(lambda: (leaving.append(None), print(lock.acquire())))
        ka.run(ka.Engine(game=Game(), stop_timeout=0.1, grace=0))
    """
    assert run(tmp_path, program) == "True"


LONG_CALL = """
    import logging
    logging.basicConfig(stream=sys.stdout, format="%(message)s")

    began = time.thread_time()
    sum(range(1_000_000))
    TERMS = int(300_000 / max(time.thread_time() - began, 0.001))  # 0.3 s of them, on any machine

    def add_up(go=None):
        go is None or go.wait()
        return sum(range(TERMS))
"""
names_calls = pytest.mark.skipif(sys.platform != "linux", reason="needs another thread's processor clock")


@names_calls
@pytest.mark.parametrize("hook", ["update", "present"])
def test_a_slow_frame_names_the_call_that_kept_the_gil(tmp_path, hook):
    program = f"""
    class Game(ka.Game):
        async def setup(self, ctx):
            self.engine, self.go, self.ended = ctx.engine, threading.Event(), threading.Event()
            await (pool := ctx.pool("saves", 1)).run(int)  # on a slow machine its thread is slow to start
            pool.submit(self.save)

        def save(self):
            add_up(self.go)
            self.ended.set()

        async def {hook}(self, frame):
            if frame.index == 5:
                self.go.set()
                self.ended.wait()
            elif frame.index == 7:
                slow = max(self.engine.stats().frames.slow, key=lambda each: each.seconds)
                print(slow.cause, slow.culprit, "pickle" in slow.advice)
                self.engine.stop()

    ka.run(ka.Engine(game=Game(), vsync={hook == "present"}))
    """
    *logged, last = run(tmp_path, LONG_CALL + program).splitlines()
    assert last == "GIL Game.save on pool 'Game-saves' True"
    assert any("GIL (Game.save on pool" in line for line in logged)
    assert not any("has held the main thread" in line for line in logged)


@names_calls
def test_the_watchdog_of_a_server_names_it_too(tmp_path):
    program = """
    async def main():
        async with ka.Scheduler(), ka.watchdog():
            await ka.to_thread(add_up)
            await asyncio.sleep(0.1)

    asyncio.run(main())
    """
    assert run(tmp_path, LONG_CALL + program).startswith("add_up on pool 'to_thread' kept the GIL for ")
