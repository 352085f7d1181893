"""A grace lets work finish before a close cancels it. An hour's grace stands for one that is not used up."""

import asyncio
import re

import anyio
import pytest

import kerosene_async as ka
from tests.jobs.support import give, wait_on
from tests.lifecycle.support import Boom, Noted, boom, context, doing, forever
from tests.support import errors, turns, until
from tests.threads.support import Gate, occupy

HOUR = 3600


async def in_a_group(coro):
    async with ka.JobGroup() as group:
        group.spawn(coro)


async def in_a_job(coro):
    await ka.spawn(coro)


async def in_a_task(coro):
    await asyncio.gather(coro)


async def in_a_task_group(coro):
    async with asyncio.TaskGroup() as group:
        group.create_task(coro)


async def in_nested_task_groups(coro):
    await in_a_task_group(in_a_task_group(coro))


async def in_a_wait(coro):
    await asyncio.wait([asyncio.create_task(coro)])


@pytest.fixture(params=["scheduler", "scope", "inner scope", "module", "engine's scheduler"])
async def closable(request):
    """`await closable(grace)` gives a `spawn`, and a function that begins the close and returns its task."""
    closers = []

    async def make(grace):
        if request.param == "scheduler":
            scheduler = await ka.Scheduler().__aenter__()
            closers.append(scheduler.aclose)
            return scheduler.spawn, lambda: asyncio.create_task(scheduler.aclose(grace))
        module = Noted([], "m")
        in_scope = "scope" in request.param
        engine = await ka.Engine([module], workers=0, grace=0 if in_scope else grace).__aenter__()
        closers.append(lambda: engine.__aexit__(None, None, None))
        if in_scope:
            scope = module.ctx.scope("room")
            spawner = scope.scope("inner") if request.param == "inner scope" else scope
            return spawner.spawn, lambda: asyncio.create_task(scope.aclose(grace=grace))
        spawner = module.ctx if request.param == "module" else engine.scheduler
        return spawner.spawn, lambda: asyncio.create_task(closers[0]())

    yield make
    await closers[0]()


async def test_jobs_finish_with_all_that_they_need_to_spawn(closable, caplog):
    spawn, close = await closable(HOUR)
    event, limit, log = asyncio.Event(), ka.Limit(1), []

    async def afterthought():
        await asyncio.sleep(0.01)
        log.append("afterthought")

    async def library():
        return await ka.spawn(give(2))

    async def export():
        await event.wait()
        ka.spawn(afterthought())
        return await ka.map(give, [1]) + await asyncio.gather(library())

    jobs = [spawn(export(), limit=limit) for _ in range(2)]
    closing = close()
    await turns()
    event.set()
    await closing
    assert ([job.result() for job in jobs], len(log), errors(caplog)) == ([[1, 2]] * 2, 2, [])


async def test_what_outlasts_the_grace_is_cancelled_and_one_warning_counts_and_names_it(closable, caplog):
    spawn, close = await closable(0.01)
    jobs = [spawn(forever(), name=name) for name in ("export", "export", "upload")]
    spawn(give())
    await close()
    assert all(job.cancelled() for job in jobs)
    (warning,) = caplog.messages
    assert re.search(r"3 unfinished jobs .*'export' of .* \(2\), 'upload' of .* \(1\)", warning)


async def test_with_no_grace_jobs_are_cancelled_at_once_with_no_warning(closable, caplog):
    spawn, close = await closable(0)
    job = spawn(forever())
    await close()
    assert (job.cancelled(), caplog.messages) == (True, [])


async def test_an_engine_gives_a_grace_by_default():
    async with context() as ctx:
        job = ctx.spawn(asyncio.sleep(0.01, "saved"))
    assert job.result() == "saved"


@pytest.mark.parametrize("workers", [0, 1])
async def test_on_virtual_time_the_default_grace_waits_for_work_but_not_for_the_clock(workers, monkeypatch):
    monkeypatch.setattr("kerosene_async._modules._parts.DEFAULT_GRACE", HOUR)

    async def save():
        await turns()
        return await ctx.streaming.run(abs, -1)

    async with context(fps=None, workers=workers) as ctx:
        saving, sleeping = ctx.spawn(save()), ctx.spawn(asyncio.sleep(HOUR))
    assert (saving.result(), sleeping.cancelled()) == (1, True)


async def test_a_stopping_engine_takes_work_from_its_own_code_and_not_from_outside():
    async def from_a_plain_task(ctx):
        await until(lambda: ctx.engine.stats().jobs.live and not ctx.engine.running)
        ctx.spawn(give()).add_done_callback(lambda _: done.set())

    done, tasks = asyncio.Event(), []
    module = Noted(
        [], "m", start=doing(lambda ctx: tasks.append(asyncio.create_task(from_a_plain_task(ctx))))
    )
    async with ka.Engine([module], grace=HOUR) as engine:
        module.ctx.spawn(done.wait())
        engine.stop()
        for spawner in (module.ctx, engine.scheduler):
            with pytest.raises(ka.ClosedError):
                spawner.spawn(give())
    await tasks[0]


async def test_a_hook_and_the_jobs_of_the_last_frame_get_the_grace(monkeypatch):
    monkeypatch.setattr("kerosene_async._frames._frames.STALL", 0.001)
    saved = []

    async def save(what):
        await asyncio.sleep(0.05)
        saved.append(what)

    class Game(ka.Game):
        async def update(self, frame):
            frame.spawn(save("high"))
            frame.spawn(save("medium"), priority=ka.Priority.MEDIUM)
            engine.stop()
            await save("hook")

    async with ka.Engine(game=Game(), grace=HOUR) as engine:
        await engine.wait_stopped()
    assert sorted(saved) == ["high", "hook", "medium"]


@pytest.mark.parametrize("workers", [0, 1])
async def test_in_the_grace_a_ticker_answers_calls_and_no_longer_ticks(workers):
    ticks = []

    async def snapshot():
        await until(lambda: not ctx.engine.running)
        before = await ticker.call(len, ticks)
        await asyncio.sleep(0.02)
        return await ticker.call(len, ticks) - before

    async with context(grace=HOUR, workers=workers) as ctx:
        ticker = ctx.ticker("physics", ticks.append, hz=1000)
        job = ctx.spawn(snapshot())
        await until(lambda: ticks)
    assert job.result() == 0


async def test_a_closing_scheduler_takes_no_work_from_outside():
    async with ka.Scheduler() as jobs:
        job = jobs.spawn(forever())
        closing = asyncio.create_task(jobs.aclose(grace=HOUR))
        await turns()
        with pytest.raises(ka.ClosedError):
            jobs.spawn(give())
        assert not job.cancelling()
        job.cancel()
        await closing


@pytest.mark.parametrize("cut", ["cancel", "aclose", "shorter grace"])
async def test_a_schedulers_grace_can_be_cut_short(cut):
    async with ka.Scheduler() as jobs:
        job = jobs.spawn(forever())
        closing = asyncio.create_task(jobs.aclose(grace=HOUR))
        await turns()
        closing.cancel() if cut == "cancel" else await jobs.aclose(0 if cut == "aclose" else 0.01)
        await asyncio.wait([closing])
        assert (job.cancelled(), closing.cancelled()) == (True, cut == "cancel")


@pytest.mark.parametrize("cut", ["close", "parent", "engine", "shorter grace"])
async def test_a_scopes_grace_can_be_cut_short(cut):
    async with context() as ctx:
        parent = ctx.scope("parent")
        scope = parent.scope("room")
        job = scope.spawn(forever())
        closing = asyncio.create_task(scope.aclose(grace=HOUR))
        await turns()
        assert scope.closed
        with pytest.raises(ka.ClosedError):
            scope.spawn(give())
        if cut == "shorter grace":
            await scope.aclose(grace=0.01)
        else:
            {"close": scope.close, "parent": parent.close, "engine": ctx.engine.stop}[cut]()
        await closing
        assert job.cancelled()


@pytest.mark.parametrize("wait", [wait_on, in_a_job])
async def test_a_job_that_closes_its_own_scope_or_scheduler_is_not_waited_for(wait):
    async with context() as ctx, ka.Scheduler() as jobs:
        for closed in (ctx.scope("room"), jobs):
            other = closed.spawn(asyncio.sleep(0.01, "finished"))
            closer = closed.spawn(wait(closed.aclose(grace=HOUR)))
            await asyncio.wait([closer])
            assert (closer.cancelled(), other.result()) == (True, "finished")


async def test_services_run_on_during_the_grace_and_are_not_waited_for_but_the_jobs_they_spawn_are(caplog):
    requests, gate, errands = asyncio.Queue(), Gate(), []
    async with context(grace=HOUR, workers=2) as ctx:

        async def consume():
            while True:
                (await requests.get()).set_result("served")
                errands.append(ka.spawn(asyncio.sleep(0.02, "done")))

        async def export():
            await until(lambda: not ctx.engine.running)
            requests.put_nowait(reply := asyncio.Future())
            return await reply

        async def poll():
            try:
                await ctx.streaming.run(gate)
            finally:
                gate.open()

        ctx.service("consumer", consume())
        ctx.service("poller", poll())
        ctx.periodic("idle", forever, HOUR)
        job = ctx.spawn(export())
    assert (job.result(), errands[0].result(), errors(caplog)) == ("served", "done", [])


async def test_the_workers_in_a_services_group_are_part_of_the_service():
    async with context(grace=HOUR) as ctx:
        job = ctx.service("workers", lambda: ka.map(forever, range(3)), restart=ka.Restart())
        await turns()
    assert job.cancelled()


async def test_what_stop_hooks_begin_gets_the_rest_of_the_grace():
    events, jobs = [], []

    async def flush(ctx):
        jobs.extend(each.spawn(asyncio.sleep(0.01, "flushed")) for each in (first.ctx, ctx))

    first = Noted(events, "a")
    async with ka.Engine([first, Noted(events, "b", stop=flush)], grace=HOUR):
        pass
    assert [job.result() for job in jobs] == ["flushed"] * 2


async def test_a_failed_start_gets_no_grace():
    first = Noted([], "a", start=doing(lambda ctx: ctx.spawn(forever())))
    with pytest.raises(ka.ModuleError):
        await ka.Engine([first, Noted([], "b", start=boom)], grace=HOUR).__aenter__()


async def test_a_grace_ends_within_turns_of_its_last_job():
    async with ka.Scheduler() as jobs:
        event = asyncio.Event()
        jobs.spawn(event.wait())
        closing = asyncio.create_task(jobs.aclose(grace=HOUR))
        await turns()
        event.set()
        await turns()
        assert closing.done()


async def test_a_periodic_run_that_is_under_way_finishes():
    log = []

    async def flush():
        log.append("began")
        await until(lambda: not ctx.engine.running)
        await asyncio.sleep(0.01)
        log.append("finished")

    async with context(grace=HOUR) as ctx:
        ctx.periodic("flush", flush, 0.001)
        await until(lambda: log)
    assert log[:2] == ["began", "finished"]


HALTED = {
    "next_frame": lambda ctx: spinner(),
    "sleep": lambda ctx: ka.sleep(HOUR, unscaled=True),
    "wait_closed": lambda ctx: ctx.scope("room").wait_closed(),
    "wait_stopped": lambda ctx: ctx.engine.wait_stopped(),
}


@pytest.mark.parametrize("begins", ["before the stop", "in the grace"])
@pytest.mark.parametrize("wait", HALTED)
@pytest.mark.parametrize(
    "how", [wait_on, in_a_group, in_a_job, in_a_task, in_a_task_group, in_nested_task_groups, in_a_wait]
)
async def test_a_job_in_a_wait_that_only_a_running_engine_could_end_is_cancelled_at_once(
    how, wait, begins, caplog
):
    async def script():
        if begins == "in the grace":
            await until(lambda: not ctx.engine.running)
            await asyncio.sleep(0.005)
        await how(HALTED[wait](ctx))

    async with context(grace=HOUR) as ctx:
        job = ctx.spawn(script())
        await turns()
    assert (job.cancelled(), caplog.messages) == (True, [])


async def test_a_wait_for_a_scope_that_is_closing_is_left_to_end():
    async def leave_room():
        async with ctx.scope("room") as room:
            room.spawn(clean_up_slowly())
            await turns()
        return "left"

    async def clean_up_slowly():
        try:
            await forever()
        finally:
            ctx.engine.stop()
            await asyncio.sleep(0.02)

    async with context(grace=HOUR) as ctx:
        job = ctx.spawn(leave_room())
        await ctx.engine.wait_stopped()
    assert job.result() == "left"


@pytest.mark.parametrize("wait", HALTED)
async def test_a_clean_up_that_waits_for_a_running_engine_fails_loudly(wait, caplog):
    async def script():
        try:
            await spinner()
        finally:
            await HALTED[wait](ctx)

    async with context(grace=HOUR) as ctx:
        ctx.spawn(script())
        await turns()
    (record,) = errors(caplog)
    assert "because the engine is stopping" in str(record.exc_info[1])


@pytest.mark.parametrize("how", [wait_on, in_a_job, in_a_task])
async def test_a_stop_hook_that_waits_in_game_time_fails_at_once(how):
    with pytest.raises(ka.ModuleError, match=r"use asyncio\.sleep"):
        async with ka.Engine([Noted([], "m", stop=lambda ctx: how(ka.sleep(1)))]):
            pass


async def test_a_stop_hook_that_waits_for_the_stop_fails_at_once():
    with pytest.raises(ka.ModuleError, match="cannot come first"):
        async with ka.Engine([Noted([], "m", stop=lambda ctx: ctx.engine.wait_stopped())]):
            pass


async def spinner():
    while True:
        await ka.next_frame()


async def in_the_body_of_a_group(save):
    async with asyncio.TaskGroup() as group:
        group.create_task(spinner())
        await save


async def in_a_group_being_left(save):
    async with asyncio.TaskGroup() as group:
        group.create_task(spinner())
        group.create_task(save)


async def in_a_gather(save):
    await asyncio.gather(spinner(), save)


async def after_a_wait_times_out(save):
    await asyncio.wait([ka.spawn(spinner())], timeout=0.02)
    await save


async def in_a_race(save):
    await ka.race(save, spinner())


async def in_a_task_under_a_script(save):
    async with asyncio.TaskGroup() as group:
        group.create_task(save)
        await spinner()


async def in_a_job_under_two_scripts(save):
    async def animate(work):
        async with ka.JobGroup(ka.Priority.LOW) as group:
            group.spawn(work)
            await spinner()

    await animate(animate(save))


@pytest.mark.parametrize(
    "how",
    [
        in_the_body_of_a_group,
        in_a_group_being_left,
        in_a_gather,
        after_a_wait_times_out,
        in_a_race,
        in_a_task_under_a_script,
        in_a_job_under_two_scripts,
    ],
)
async def test_work_beside_a_script_still_gets_the_grace(how):
    saved = []

    async def save():
        await until(lambda: not ctx.engine.running)
        await asyncio.sleep(0.02)
        saved.append(True)

    async with context(grace=HOUR) as ctx:
        ctx.spawn(how(save()))
        await turns()
    assert saved == [True]


async def test_a_call_that_a_service_makes_through_a_task_is_not_waited_for():
    gate = Gate()

    async def poll():
        try:
            await asyncio.gather(ctx.streaming.run(gate))
        finally:
            gate.open()

    async with context(grace=HOUR) as ctx:
        job = ctx.service("poller", poll())
        await until(lambda: gate.entered)
    assert job.cancelled()


async def test_cancelling_the_task_that_leaves_an_engine_cuts_its_grace_short():
    jobs = []

    async def serve():
        async with context(grace=HOUR) as ctx:
            jobs.append(ctx.spawn(forever()))

    task = asyncio.create_task(serve())
    await until(lambda: jobs)
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), jobs[0].cancelled()) == (True, True)


async def test_every_modules_jobs_finish_before_any_module_stops_even_after_a_fatal_error():
    events = []
    first, second = Noted(events, "a"), Noted(events, "b")

    async def export():
        await until(lambda: not engine.running)
        await asyncio.sleep(0.01)
        events.append("exported")

    with pytest.raises(ka.ModuleError) as caught:
        async with ka.Engine([first, second], grace=HOUR) as engine:
            first.ctx.spawn(export())
            second.ctx.service("fragile", boom())
            await engine.wait_stopped()
    assert (events[-3:], type(caught.value.__cause__)) == (["exported", "b.stop", "a.stop"], Boom)


@pytest.mark.parametrize("whose", ["pool", "scope", "engine"])
async def test_queued_calls_get_the_grace(whose, caplog):
    gate = Gate()
    async with context(grace=HOUR * (whose == "engine")) as ctx:
        scope = ctx.scope("room")
        pool = scope.pool("saves", 1, grace=HOUR * (whose == "pool"))
        await occupy(pool, gate)
        calls = [pool.submit(abs, -n) for n in range(3)]
        if whose == "engine":
            ctx.engine.stop()
        closing = asyncio.create_task(
            ctx.engine.wait_stopped() if whose == "engine" else scope.aclose(HOUR * (whose == "scope"))
        )
        await turns()
        gate.open()
        await closing
    assert ([call.result() for call in calls], caplog.records) == ([0, 1, 2], [])


async def test_a_pools_own_grace_outlasts_a_short_stop_timeout():
    gate = Gate()
    async with context(stop_timeout=0) as ctx:
        scope = ctx.scope("room")
        pool = scope.pool("saves", 1, grace=HOUR)
        await occupy(pool, gate)
        queued = pool.submit(abs, -1)
        scope.close()
        await asyncio.sleep(0.02)
        gate.open()
        await scope.wait_closed()
        assert (queued.result(), scope.error) == (1, None)


@pytest.mark.one_loop
@pytest.mark.parametrize("grace", [-1, "5", True])
async def test_a_bad_grace_is_refused_and_closes_nothing(grace):
    refused = pytest.raises((TypeError, ValueError), match="grace must be a number of at least 0")
    async with context() as ctx, ka.Scheduler() as jobs:
        for closed in (ctx.scope("room"), jobs):
            with refused:
                await closed.aclose(grace)
            assert await closed.spawn(give(1)) == 1
        with refused:
            ctx.pool("saves", grace=grace)
        with refused:
            ka.Engine(grace=grace)


async def in_games_time():
    await ka.sleep(60)


@pytest.mark.parametrize("group", [ka.JobGroup, asyncio.TaskGroup, anyio.create_task_group])
@pytest.mark.parametrize("work_is_in", ["body", "member"])
@pytest.mark.parametrize(
    "wait",
    [
        in_games_time,
        lambda: ka.spawn(in_games_time()),
        lambda: ka.race(in_games_time(), in_games_time()),
        lambda: asyncio.gather(in_games_time(), in_games_time()),
    ],
    ids=["directly", "in a job", "in a race", "in a gather"],
)
async def test_the_end_of_a_wait_in_game_time_costs_no_work_in_its_group(group, work_is_in, wait, caplog):
    async def upload():
        await stop_has_begun.wait()
        done.append("upload")

    async def script():
        await wait()

    async def play():
        body, member = (upload, script) if work_is_in == "body" else (script, upload)
        async with group() as tasks:
            if group is anyio.create_task_group:
                tasks.start_soon(member)
            else:
                (tasks.spawn if group is ka.JobGroup else tasks.create_task)(member())
            await body()

    done, stop_has_begun = [], asyncio.Event()
    async with ka.Engine(grace=3600) as engine:
        engine.scheduler.spawn(play())
        await turns()
        asyncio.get_running_loop().call_later(0.005, stop_has_begun.set)
    assert done == ["upload"] and not caplog.records
