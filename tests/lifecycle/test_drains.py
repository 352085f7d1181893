"""A grace waits for a service's drain. An hour's grace stands for one that is not used up."""

import asyncio
import contextvars
import functools
import itertools
import threading

import pytest

import kerosene_async as ka
from tests.lifecycle.support import Boom, Noted, boom, context, doing, forever
from tests.support import errors, turns

HOUR = 3600


class Mailer:
    """It sends nothing until its drain has begun."""

    def __init__(self):
        self.queue, self.sent, self.draining = asyncio.Queue(), [], asyncio.Event()

    def serve(self, ctx, *backlog, restart=None):
        for item in backlog:
            self.queue.put_nowait(item)
        return ctx.service("mailer", self.send if restart else self.send(), restart=restart, drain=self.drain)

    async def send(self):
        await self.draining.wait()
        while True:
            item = await self.queue.get()
            await turns(100)
            if item is Boom:
                self.queue.task_done()
                raise Boom
            self.sent.append(item)
            self.queue.task_done()

    async def drain(self):
        self.draining.set()
        await self.queue.join()


@pytest.fixture(params=["module", "module's scope", "scope", "inner scope", "scene"])
async def closable(request):
    """A Ctx, and a function that closes it with a grace."""
    module = Noted([], "m")
    engine = ka.Engine([module], workers=0, grace=HOUR if "module" in request.param else 0)
    await engine.__aenter__()

    async def stop():
        await engine.__aexit__(None, None, None)

    if "module" in request.param:
        yield module.ctx if request.param == "module" else module.ctx.scope("room"), stop
    else:
        scope = await module.ctx.start(ka.Module()) if request.param == "scene" else module.ctx.scope("room")
        yield scope.scope("inner") if request.param == "inner scope" else scope, lambda: scope.aclose(HOUR)
    await stop()


async def test_a_service_works_off_its_backlog_in_a_grace(closable, caplog):
    (ctx, close), mailer = closable, Mailer()
    service = mailer.serve(ctx, 1, 2, 3)
    await turns()
    assert not mailer.draining.is_set()
    await close()
    assert (mailer.sent, service.cancelled(), caplog.records) == ([1, 2, 3], True, [])


async def test_what_a_job_queues_during_the_grace_is_drained_too(closable):
    (ctx, close), mailer = closable, Mailer()

    async def order():
        await mailer.draining.wait()
        await turns()
        mailer.queue.put_nowait("receipt")

    mailer.serve(ctx)
    ctx.spawn(order())
    await close()
    assert mailer.sent == ["receipt"]


async def test_what_a_later_modules_stop_queues_is_drained_too():
    mailer = Mailer()
    farewell = Noted([], "b", stop=doing(lambda _: mailer.queue.put_nowait("bye")))
    async with ka.Engine([Noted([], "a", start=doing(mailer.serve)), farewell], grace=HOUR):
        pass
    assert mailer.sent == ["bye"]


async def test_a_job_that_uses_up_the_grace_does_not_cost_a_drain_its_time(caplog):
    mailer = Mailer()
    farewell = Noted([], "b", stop=doing(lambda _: mailer.queue.put_nowait("bye")))
    async with ka.Engine([Noted([], "a", start=doing(mailer.serve)), farewell], grace=0.2):
        farewell.ctx.spawn(forever())
    assert (mailer.sent, len(caplog.records)) == (["bye"], 1)


async def test_a_drain_outlasts_a_restart(closable):
    (ctx, close), mailer = closable, Mailer()
    mailer.serve(ctx, 1, Boom, 2, restart=ka.Restart(delay=0))
    await close()
    assert mailer.sent == [1, 2]


@pytest.mark.parametrize("is_early", [False, True])
async def test_a_grace_does_not_wait_for_the_drain_of_a_service_that_has_ended(closable, is_early, caplog):
    (ctx, close), may_end = closable, asyncio.Event()

    async def drain():
        assert not is_early
        may_end.set()
        await forever()

    service = ctx.service("s", may_end.wait(), drain=drain)
    if is_early:
        may_end.set()
        await service
    await close()
    assert caplog.records == []


async def test_a_service_that_fails_in_its_drain_is_fatal_and_ends_the_grace():
    mailer = Mailer()
    with pytest.raises(ka.ModuleError, match="service 'mailer'"):
        async with context(grace=HOUR) as ctx:
            mailer.serve(ctx, 1, Boom, 2)
    assert mailer.sent == [1]


async def test_a_drain_that_fails_is_logged(closable, caplog):
    ctx, close = closable
    ctx.service("s", forever(), drain=boom)
    await close()
    assert "drain s" in errors(caplog)[0].getMessage()


async def test_a_drain_has_the_context_variables_of_its_service(closable):
    (ctx, close), tenant, seen = closable, contextvars.ContextVar("tenant"), set()

    async def drain():
        seen.add(tenant.get())

    tenant.set("acme")
    ctx.service("s", forever(), drain=drain)
    await close()
    assert seen == {"acme"}


@pytest.mark.parametrize("grace", [0, 1e-9])
async def test_a_drain_that_got_too_little_grace_or_none_is_reported(grace, caplog):
    async with context() as ctx:
        scope = ctx.scope("room")
        scope.service("s", forever(), drain=forever)
        await scope.aclose(grace)
    (record,) = caplog.records
    assert "s' of scope 'room' of module 'm'" in record.getMessage()


async def test_a_drain_that_could_never_run_is_refused():
    async with context(grace=0) as ctx:
        with pytest.raises(ValueError, match="grace=0"):
            ctx.service("s", forever(), drain=forever)
    async with context(grace=HOUR) as ctx:
        with pytest.raises(TypeError, match="without calling it"):
            ctx.service("s", forever(), drain=forever())


@pytest.mark.parametrize("order", [1, -1])
async def test_a_backlog_passes_through_a_chain_of_services(closable, order, caplog):
    (ctx, close), queues, draining = closable, [asyncio.Queue() for _ in range(5)], asyncio.Event()

    async def pass_on(source, sink):
        await draining.wait()
        while True:
            item = await source.get()
            await turns(100)
            sink.put_nowait(item)
            source.task_done()

    async def drain(queue):
        draining.set()
        await queue.join()

    for source, sink in list(itertools.pairwise(queues))[::order]:
        source.put_nowait("item")
        ctx.service("stage", pass_on(source, sink), drain=functools.partial(drain, source))
    await close()
    assert (queues[-1].qsize(), caplog.records) == (4, [])


async def test_drains_that_always_wait_do_not_run_once_for_each_other(closable):
    (ctx, close), runs = closable, []

    async def flush():
        runs.append(None)
        await turns()

    for _ in range(10):
        ctx.service("s", forever(), drain=flush)
    await close()
    assert len(runs) <= 3 * 10


async def test_what_a_scenes_stop_queues_is_drained_too(closable):
    (ctx, close), mailer = closable, Mailer()
    mailer.serve(ctx)
    await ctx.start(Noted([], "level", stop=doing(lambda _: mailer.queue.put_nowait("save"))))
    await close()
    assert mailer.sent == ["save"]


async def test_what_a_job_of_a_later_modules_stop_queues_is_drained_too():
    mailer = Mailer()

    async def order():
        await turns(100)
        mailer.queue.put_nowait("bye")

    first = Noted([], "a", start=doing(mailer.serve))
    async with ka.Engine([first, Noted([], "b", stop=doing(lambda _: first.ctx.spawn(order())))], grace=HOUR):
        pass
    assert mailer.sent == ["bye"]


async def test_a_grace_that_ends_between_the_runs_of_a_drain_is_reported(caplog):
    mailer = Mailer()

    async def order(scope):
        await mailer.draining.wait()
        await turns()
        mailer.queue.put_nowait("receipt")
        scope.close()

    async with context() as ctx:
        scope = ctx.scope("room")
        mailer.serve(scope)
        scope.spawn(order(scope))
        await scope.aclose(HOUR)
    assert mailer.sent == []
    assert "its backlog may be lost" in caplog.text


async def test_a_drain_that_something_else_cancels_is_reported(closable, caplog):
    (ctx, close), dropped = closable, asyncio.get_running_loop().create_future()
    dropped.cancel()
    ctx.service("s", forever(), drain=lambda: dropped)
    await close()
    assert "its backlog may be lost" in caplog.text


async def test_what_an_inner_scenes_stop_queues_for_the_outer_is_drained_too(closable, caplog):
    (ctx, close), mailer = closable, Mailer()
    level = await ctx.start(Noted([], "level", start=doing(mailer.serve)))
    await level.start(Noted([], "menu", stop=doing(lambda _: mailer.queue.put_nowait("save"))))
    await close()
    assert (mailer.sent, caplog.records) == (["save"], [])


async def test_a_grace_waits_for_the_jobs_of_every_run_of_a_drain(closable):
    (ctx, close), jobs = closable, []

    async def flush():
        jobs.append(ctx.spawn(turns(100)))

    ctx.service("s", forever(), drain=flush)
    await close()
    assert [job.cancelled() for job in jobs] == [False, False]


@pytest.mark.parametrize("is_scene", [False, True])
async def test_no_run_of_a_drain_waits_for_the_job_that_closes_its_scope(is_scene, caplog):
    mailer = Mailer()
    async with context() as ctx:
        scope = await ctx.start(ka.Module()) if is_scene else ctx.scope("room")
        mailer.serve(scope, 1)
        scope.spawn(scope.aclose(HOUR))
        await scope.wait_closed()
    assert (mailer.sent, caplog.records) == ([1], [])


@pytest.mark.parametrize("cause", ["a wait in game time", "a pool call"])
async def test_a_backlog_that_the_drain_could_not_cover_is_warned_of(cause, caplog):
    queue, gate = asyncio.Queue(), threading.Event()

    async def consume():
        try:
            await (ka.sleep(3600) if cause == "a wait in game time" else queue.get())
        finally:
            gate.set()

    async with context(grace=0.01) as ctx:
        ctx.service("mailer", consume(), drain=queue.join)
        ctx.pool("feeder").submit(gate.wait)
        await turns()
    assert "service 'mailer' of module 'm' is cancelled before its drain" in caplog.text
