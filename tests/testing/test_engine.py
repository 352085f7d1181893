import asyncio
import contextlib
import gc
import threading

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.support import run_python


def starting(fn):
    """A module whose start calls `fn(ctx)`, and provides the result."""

    @ka.module
    async def subject(ctx):
        yield fn(ctx)

    return subject


async def boom():
    raise ValueError("boom")


async def stubborn():
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


class Store(ka.Module):
    name = "store"

    async def start(self, ctx):
        raise AssertionError("the real store was started")


class Shop(ka.Game):
    frames = 0

    def modules(self):
        return [Store()]

    async def setup(self, ctx):
        self.found = ctx.get(Store), ctx.get("store")

    async def update(self, frame):
        self.frames += 1


@pytest.mark.parametrize("key", [Store, "store"])
async def test_a_fake_replaces_its_module_under_both_its_type_and_its_name(key):
    shop, fake = Shop(), object()
    async with testing.engine(shop, provide={key: fake}) as engine:
        assert "store" not in engine.stats().modules
    assert shop.found == (fake, fake)


async def test_a_fake_needs_no_module_to_replace():
    async with testing.engine(starting(lambda ctx: ctx.get(int)), provide={int: 7}) as engine:
        assert engine.get("subject") == 7


async def test_a_fake_that_is_listed_as_a_module_is_started():
    class FakeStore(Store):
        name = "fake"

        async def start(self, ctx):
            self.started = True

    fake = FakeStore()
    async with testing.engine(fake, Shop(), provide={Store: fake}):
        assert fake.started


async def test_frames_run_only_when_stepped():
    shop = Shop()
    async with testing.engine(game=shop, provide={Store: None}, fixed_hz=10) as engine:
        await engine.settle()
        assert shop.frames == 0
        await engine.step(600)
        assert (shop.frames, engine.clock.time) == (600, pytest.approx(60))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((Shop(), Shop()), {}, "one Game"),
        ((Shop(),), {"game": Shop()}, "one Game"),
        ((), {"provide": [1]}, "must be a mapping"),
        ((), {"provide": {1: 2}}, "a class or a module's name, not 1"),
        ((Shop,), {}, "call it"),
    ],
)
def test_misuse_is_refused_at_the_call(args, options, message):
    with pytest.raises(TypeError, match=message):
        testing.engine(*args, **options)


@pytest.mark.parametrize(("always", "expected"), [(False, "aabb"), (True, "abab")])
async def test_always_yield_suspends_at_every_check(always, expected):
    order = []

    async def work(letter):
        for _ in range(2):
            order.append(letter)
            await ka.maybe_yield()

    async with testing.engine(always_yield=always) as engine:
        await asyncio.gather(*(engine.scheduler.spawn(work(letter)) for letter in "ab"))
    assert "".join(order) == expected


async def test_by_default_pool_calls_are_jobs_and_threads_still_start():
    def begin(ctx):
        return ctx.thread("own", lambda token: token.sleep(3600)), ctx.pool("p").submit(threading.get_ident)

    async with testing.engine(starting(begin)) as engine:
        thread, call = engine.get("subject")
        assert thread.is_alive()
        assert await call == threading.get_ident()
    assert not thread.is_alive()


async def test_a_number_of_workers_means_what_it_does_to_an_engine():
    calls = starting(lambda ctx: ctx.pool("p").submit(threading.get_ident))
    async with testing.engine(calls, workers=1) as engine:
        assert await engine.get("subject") != threading.get_ident()
    with pytest.raises(ka.ModuleError, match="no threads"):
        async with testing.engine(starting(lambda ctx: ctx.thread("own", print)), workers=0):
            pass


def failing_handler(ctx):
    ctx.mailbox.on(str, int)
    ctx.mailbox.post("x")


@pytest.mark.parametrize(
    "begin",
    [
        lambda ctx: ctx.spawn(boom()),
        lambda ctx: ctx.spawn(boom()) and None,
        lambda ctx: ctx.pool("p").submit(int, "x"),
        lambda ctx: ctx.mailbox.call(int, "x"),
        lambda ctx: ctx.scope("room").service("rules", boom()),
        failing_handler,
    ],
    ids=["held job", "dropped job", "pool call", "mailbox call", "scope", "handler"],
)
async def test_a_failure_that_reached_nobody_fails_the_test(begin):
    with pytest.raises(AssertionError, match=r"failed unseen.*ValueError") as caught:
        async with testing.engine(starting(begin)) as engine:
            await engine.settle()
    assert str(caught.value).count("\n- ") == 1
    assert isinstance(caught.value.__cause__, ValueError | ka.ModuleError)


async def test_a_failure_that_the_test_saw_is_no_finding():
    async with testing.engine(starting(lambda ctx: ctx)) as engine:
        ctx = engine.get("subject")
        with pytest.raises(ValueError, match="boom"):
            await ctx.spawn(boom())
        room = ctx.scope("room")
        room.service("rules", boom())
        await room.wait_closed()
        assert isinstance(room.error, ka.ModuleError)


async def test_what_ends_when_told_to_is_no_leak():
    @ka.module
    async def tidy(ctx):
        ctx.spawn(asyncio.Event().wait())
        await asyncio.to_thread(int)
        task = asyncio.create_task(asyncio.Event().wait())
        yield task
        task.cancel()

    async with testing.engine(tidy) as engine:
        the_tests_own = asyncio.create_task(asyncio.Event().wait())
    assert engine.get("tidy").cancelled()
    assert the_tests_own.cancel()


async def test_a_job_left_behind_fails_the_test():
    with pytest.raises(AssertionError, match="job 'stubborn' of module 'subject' was left behind"):
        async with testing.engine(starting(lambda ctx: ctx.spawn(stubborn())), stop_timeout=0.05) as engine:
            await engine.settle()


@pytest.mark.leaves_threads
@pytest.mark.parametrize(
    ("begin", "message"),
    [
        (lambda ctx, block: ctx.thread("own", block), "'kerosene-subject-own' was left behind"),
        (lambda ctx, block: ctx.pool("p").submit(block).done(), "'kerosene-subject-p-1' was left behind"),
        (lambda ctx, block: threading.Thread(target=block, name="raw").start(), "'raw' is still running"),
    ],
    ids=["managed", "worker", "raw"],
)
async def test_a_thread_that_outlives_the_engine_fails_the_test(begin, message):
    began, release = threading.Event(), threading.Event()

    def block(*_):
        began.set()
        release.wait()

    try:
        with pytest.raises(AssertionError, match=message):
            async with testing.engine(starting(lambda ctx: begin(ctx, block)), workers=1, stop_timeout=0.05):
                began.wait()
    finally:
        release.set()


@pytest.mark.parametrize("adopt_tasks", [False, True])
async def test_a_plain_task_that_a_module_forgot_fails_the_test(adopt_tasks):
    forgetful = starting(lambda ctx: asyncio.create_task(asyncio.Event().wait()))
    with pytest.raises(AssertionError, match=r"task 'Event\.wait' of module 'subject' is still running"):
        async with testing.engine(forgetful, adopt_tasks=adopt_tasks) as engine:
            pass
    engine.get("subject").cancel()
    assert asyncio.get_running_loop().get_task_factory() is None


async def test_a_pool_that_was_never_closed_fails_the_test():
    with pytest.raises(AssertionError, match="pool 'loose' is still open"):
        async with testing.engine():
            pool = await ka.Pool("loose").__aenter__()
    await pool.__aexit__(None, None, None)


async def test_a_pool_that_was_dropped_while_open_fails_the_test():
    with pytest.raises(AssertionError, match="pool 'loose' is still open"):
        async with testing.engine():
            await ka.Pool("loose").__aenter__()
            gc.collect()


async def test_findings_do_not_hide_the_tests_own_failure():
    with pytest.raises(KeyError) as caught:
        async with testing.engine(starting(lambda ctx: ctx.spawn(boom()))) as engine:
            await engine.settle()
            raise KeyError
    assert "failed unseen" in caught.value.__notes__[0]


def test_importing_it_needs_no_pytest():
    done = run_python("import sys; sys.modules['pytest'] = None; import kerosene_async.testing")
    assert (done.returncode, done.stderr) == (0, "")
