"""Threads race for all that two of them may touch. This matters most when compiled for free threading.

Each test runs in a child process, where a crash, a hang or any output to standard error fails it.
KEROSENE_STRESS_ROUNDS=2000 runs a hundred times as long; give pytest `--timeout=0` with it.
"""

import asyncio
import collections
import contextlib
import functools
import inspect
import json
import logging
import os
import sys
import tempfile
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import kerosene_async as ka
from tests.support import ROOT, run_python, turns, until

ROUNDS = int(os.environ.get("KEROSENE_STRESS_ROUNDS", "20"))
THREADS = 4


class Boom(Exception):
    pass


def in_child(scenario):
    def test():
        patience = 40 + ROUNDS / 4
        source = f"""
            import faulthandler, sys
            from tests.threads import test_stress
            faulthandler.enable()
            faulthandler.dump_traceback_later({patience}, exit=True)
            sys.setswitchinterval(1e-5)
            test_stress.call(test_stress.{scenario.__name__}.scenario)
        """
        child = run_python(source, cwd=ROOT, timeout=patience + 5)
        assert (child.returncode, child.stderr) == (0, ""), child.stderr

    test.scenario = scenario
    return test


def call(fn):
    """Call a plain function, or run a coroutine function on a loop of its own."""
    return asyncio.run(fn()) if inspect.iscoroutinefunction(fn) else fn()


def race(*functions):
    """Run each on its own thread, from the same moment, and return the results."""
    start = threading.Barrier(len(functions))

    def run(fn):
        start.wait()
        try:
            return call(fn)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)  # the others may be waiting for this one

    with ThreadPoolExecutor(len(functions)) as threads:
        return list(threads.map(run, functions))


def beside(*functions):
    """`race`, while this loop runs on."""
    return asyncio.create_task(asyncio.to_thread(race, *functions))


@contextlib.asynccontextmanager
async def context():
    @ka.module
    async def stress(ctx):
        yield ctx

    async with ka.Engine([stress], workers=2, stop_timeout=30) as engine:
        yield engine.get(stress)


def fail():
    raise Boom


async def attempt(number):
    return fail() if number % 3 == 0 else [number]


@in_child
def test_a_counter_that_threads_keep_taking_to_zero_loses_no_count():
    counter = ka.Counter()

    def churn():
        for _ in range(ROUNDS * 250):
            counter.add()
            assert not counter.wait_blocking(0)
            counter.done()

    def peek():
        for _ in range(ROUNDS * 250):
            counter.wait_blocking(0)

    race(churn, peek)
    race(churn, churn)  # more threads at once would seldom let it reach zero
    assert counter.value == 0


@in_child
def test_a_counter_wakes_each_waiter_on_any_thread_or_loop_with_every_failure():
    counter, step, rounds = ka.Counter(), threading.Barrier(THREADS), ROUNDS * 10

    def failures_in(error):
        assert all(isinstance(each, Boom) for each in error.exceptions)
        return len(error.exceptions)

    async def wait():
        try:
            await counter.wait()
        except ExceptionGroup as error:
            return failures_in(error)
        return 0

    def on_a_thread():
        for at in range(rounds):
            step.wait()
            counter.add()
            step.wait()
            counter.done()
            failures = 0
            try:
                assert counter.wait_blocking()
            except ExceptionGroup as error:
                failures = failures_in(error)
            assert (counter.value, failures) == (0, 2 * (at % 3 == 0))

    async def on_a_loop():
        async with ka.Scheduler() as jobs:
            for at in range(rounds):
                step.wait()
                counter.add()
                jobs.spawn(attempt(at), counter=counter)
                patient = [jobs.spawn(wait()), asyncio.create_task(wait())]
                impatient = [jobs.spawn(wait()), asyncio.create_task(wait())]
                await turns(at % 4)
                step.wait()
                counter.done()
                await turns(at % 5)
                cancelled = [each for each in impatient if each.cancel()]
                patient.append(jobs.spawn(wait()))
                await asyncio.wait(patient + impatient)
                assert all(each.cancelled() for each in cancelled)
                results = {each.result() for each in patient + impatient if each not in cancelled}
                assert (counter.value, results) == (0, {2 * (at % 3 == 0)})

    race(on_a_thread, on_a_thread, on_a_loop, on_a_loop)


@in_child
async def test_traces_start_and_stop_while_tickers_and_workers_run():
    async def keep_busy():
        while True:
            assert await asyncio.gather(*[pool.submit(abs, -n) for n in range(20)]) == list(range(20))

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "trace.json")

        def spans():
            with open(path) as file:
                return [each["cat"] for each in json.load(file)["traceEvents"] if each["ph"] == "X"]

        async with context() as ctx:
            pool = ctx.pool("busy", 2)
            tickers = [ctx.ticker(f"fast-{n}", lambda dt: None, hz=1e7) for n in range(2)]
            ctx.service("busy", keep_busy())
            for _ in range(ROUNDS * 3):
                async with ka.trace(path, max_events=1):
                    await turns(1)
                assert len(spans()) <= 1
            async with ka.trace(path, max_events=1000):
                for ticker in tickers * 3:
                    await ticker.call(int)
            assert "tick" in spans()


@in_child
def test_the_watchdog_reads_jobs_that_are_renamed_and_end_under_it():
    count, reports, ended = ROUNDS * 50, [], []
    logging.getLogger("kerosene_async").addFilter(reports.append)

    async def restless(number):
        for at in range(200):
            asyncio.current_task().set_name(f"restless {number} {at}")
        ended.append(number)

    class Restless(ka.Game):
        async def setup(self, ctx):
            ctx.service("spawner", self.keep_spawning(ctx))

        async def keep_spawning(self, ctx):
            for first in range(0, count, 50):
                await asyncio.gather(*[ctx.spawn(restless(first + n)) for n in range(50)])
            assert ended == list(range(count))
            while not any("restless" in each.getMessage() for each in reports):
                await restless(count)  # it never suspends, so the watchdog is sure to catch it
            ctx.engine.stop()

    sys.modules["kerosene_async._tools._watchdog"]._QUIET = 0  # so that it never holds a report back
    ka.run(ka.Engine(game=Restless(), workers=1, time_slice=1), watchdog=1e-6)
    assert {each.levelno for each in reports} == {logging.WARNING}


@in_child
def test_a_limit_serves_one_thread_at_a_time_and_refuses_the_other():
    limit, under_way = ka.Limit(2), []

    async def work():
        under_way.append(threading.get_ident())
        await turns(1)
        assert under_way in ([threading.get_ident()], [threading.get_ident()] * 2)
        under_way.pop()
        return 1

    async def compete():
        ran = 0
        async with ka.Scheduler() as jobs:
            while ran < ROUNDS * 60:
                admitted = []
                for _ in range(3):
                    with contextlib.suppress(ka.WrongThreadError):
                        admitted.append(jobs.spawn(work(), limit=limit))
                if len(admitted) == 3 and ran % 2:
                    admitted.pop().cancel()
                ran += sum(await asyncio.gather(*admitted))
                await turns(2)
                repr(limit)

    race(compete, compete)
    assert repr(limit) == "<Limit 0 of 2 under way, 0 waiting>"


@in_child
async def test_any_thread_can_read_a_job_or_a_pool_future_while_it_ends():
    latest, finished = collections.deque(maxlen=8), threading.Event()
    logging.getLogger("kerosene_async").addFilter(lambda record: "Boom" not in str(record.exc_info))

    def check(number, future):
        assert repr(future).startswith(("<Job", "<call on pool"))
        if type(future) is ka.Job:
            assert future.get_name() in ("attempt", f"job {number}")
        was_done = future.done()
        try:
            assert future.result() == [number]
        except Boom:
            assert number % 3 == 0
        except asyncio.CancelledError as error:
            assert error.args == (f"cancel {number}",)
        except asyncio.InvalidStateError:
            assert not was_done

    def read():
        while not finished.is_set():
            for number, future in latest.copy():
                check(number, future)

    readers = beside(read, read)
    async with ka.Scheduler() as jobs, ka.Pool("read", 2) as pool:
        try:
            for first in range(0, ROUNDS * 20, 4):
                batch = [(n, jobs.spawn(attempt(n))) for n in range(first, first + 4)]
                batch += [(n, pool.submit(list, (n,)) if n % 3 else pool.submit(fail)) for n, _ in batch]
                latest.extend(batch)
                for number, future in batch:
                    if type(future) is ka.Job:
                        future.set_name(f"job {number}")
                    if number % 5 == 0:
                        future.cancel(f"cancel {number}")
                await asyncio.wait([future for _, future in batch])
                for number, future in batch:
                    check(number, future)
        finally:
            finished.set()
    await readers


@in_child
async def test_mail_and_ticker_calls_from_many_threads_arrive_once_and_in_order():
    count, mail, calls = ROUNDS * 50, collections.defaultdict(list), collections.defaultdict(list)

    def note(book, sender, number):
        book[sender].append(number)
        return number

    def send(sender):
        for number in range(0, count, 2):
            ctx.mailbox.post((sender, number))
            replies = [ctx.mailbox.call(note, mail, sender, number + 1)]
            replies += [ticker.call(note, calls, sender, number + n) for n in range(2)]
            if number % 10 == 0:
                assert [reply.result() for reply in replies] == [number + 1, number, number + 1]

    async with context() as ctx:
        ctx.mailbox.on(tuple, lambda message: note(mail, *message))
        ticker = ctx.ticker("server", lambda dt: None, hz=1e-3)  # so only a wake-up gets a call made
        await beside(*[functools.partial(send, sender) for sender in range(THREADS)])
    assert mail == calls == {sender: list(range(count)) for sender in range(THREADS)}


@in_child
async def test_a_registry_unloads_each_object_once_for_threads_and_finalisers():
    count, unloaded = ROUNDS * 50, []

    class Sprite:
        def __init__(self, texture):
            self.cycle = self  # so that the collector finalises it, in the midst of anything
            weakref.finalize(self, registry.unload, registry.add(texture, unloaded.append)).atexit = False

    def load(first):
        for texture in range(first, first + count):
            Sprite(texture)
            if texture % 20 == 0:
                for id, each in registry.items():
                    assert registry.get(id) in (each, None)
                    if each % 2:
                        registry.unload(id)

    async with context() as ctx:
        registry = ctx.registry()
        await beside(*[functools.partial(load, n * count) for n in range(THREADS)])
    assert (len(registry), sorted(unloaded)) == (0, list(range(THREADS * count)))


@in_child
async def test_closes_and_stops_from_many_threads_reach_every_caller_and_waiter():
    async def one_engine(at):
        cleaned, answered, made = [], [], []

        async def tenant():
            try:
                await asyncio.Event().wait()
            finally:
                await turns(2)
                cleaned.append(asyncio.current_task().cancelling())

        def close():
            for scope in scopes[:: -1 if at % 2 else 1]:
                scope.close()
            ctx.engine.stop()

        def keep_calling(target):
            with contextlib.suppress(ka.ClosedError):
                while True:
                    answered.append(target.call(made.append, None).result())

        async def watch():
            async with ka.Scheduler() as jobs:
                for wait in (*[scope.wait_closed for scope in scopes], ctx.engine.wait_stopped):
                    impatient, *patient = jobs.spawn(wait()), jobs.spawn(wait()), asyncio.create_task(wait())
                    await turns(at % 3)
                    impatient.cancel()
                    await asyncio.gather(*patient)
            assert cleaned == [1] * len(scopes)

        async with context() as ctx:
            scopes = [ctx.scope("room")]
            scopes += [scopes[0].scope("table"), ctx.scope("hall")]
            ticker = scopes[1].ticker("dealer", lambda dt: None)
            tenants = [scope.spawn(tenant()) for scope in scopes]
            await until(lambda: all("waiting" in repr(each) for each in tenants))
            callers = [functools.partial(keep_calling, target) for target in (ticker, ctx.mailbox)]
            others = beside(close, close, watch, watch, *callers)
            await ctx.engine.wait_stopped()
        await others
        assert len(answered) == len(made)

    for at in range(ROUNDS):
        await one_engine(at)
