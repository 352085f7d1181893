import asyncio

import pytest

import kerosene_async as ka
from kerosene_async import Priority
from tests.frames.support import busy, frames_done, hooks, note, recorder
from tests.support import errors, turns, until
from tests.threads.support import coroutine_function, fail, on_thread, stopped_by


@pytest.mark.every_loop
async def test_a_frame_runs_in_the_promised_order():
    events = []

    def module(name):
        async def fixed_update(frame):
            events.append(f"{name}.fixed")

        async def update(frame):
            events.append(f"{name}.update")
            if name == "a":
                for priority in reversed(Priority):
                    frame.spawn(note(events, priority.name), priority=priority)

        async def render(frame):
            events.append(f"{name}.render")

        return hooks(name, fixed_update=fixed_update, update=update, render=render)

    async with ka.Engine([module("a"), module("b")], fps=None, workers=1) as engine:
        engine.mailbox.call(events.append, "mail")
        await engine.step(dt=2 / 60)
    fixed = ["a.fixed", "b.fixed"] * 2
    assert events == ["mail", *fixed, "a.update", "b.update", "HIGH", "a.render", "b.render", "MEDIUM", "LOW"]


@pytest.mark.parametrize("hook", ["fixed_update", "update", "render"])
async def test_a_frame_waits_for_its_high_job_and_for_those_that_it_adds(hook):
    release, events = asyncio.Event(), []

    async def child():
        await release.wait()
        events.append("child")

    async def parent(frame):
        await turns()
        frame.spawn(child())

    async def spawn(frame):
        frame.spawn(parent(frame))

    world = hooks(**{"render": recorder(events), hook: spawn})
    async with ka.Engine([world], fps=None) as engine:
        step = asyncio.create_task(engine.step())
        await turns(200)
        assert (step.done(), events) == (False, [])
        release.set()
        await step
    assert events[0] == "child"


async def test_a_medium_job_may_outlast_its_frame_but_not_the_next():
    release, rendered, jobs = asyncio.Event(), [], []

    async def update(frame):
        if frame.index == 0:
            jobs.append(frame.spawn(release.wait(), priority=Priority.MEDIUM))

    async with ka.Engine([hooks(update=update, render=recorder(rendered))], fps=None) as engine:
        step = asyncio.create_task(engine.step(2))
        await turns(200)
        assert len(rendered) == 1
        assert jobs[0].priority is Priority.HIGH
        release.set()
        await step
    assert len(rendered) == 2


async def test_a_frame_waits_for_no_other_job():
    async def update(frame):
        never = asyncio.Event()
        frame.spawn(never.wait(), priority=Priority.LOW)
        ka.spawn(never.wait(), priority=Priority.HIGH)
        if frame.index == 0:
            ka.spawn(busy(), priority=Priority.HIGH)

    async with ka.Engine([hooks(update=update)], fps=None) as engine:
        await engine.step(3)
        assert engine.stats().frames.count == 3


async def test_a_hook_runs_at_high_but_spawns_at_medium():
    seen = []

    async def update(frame):
        seen.extend([asyncio.current_task().priority, ka.spawn(coroutine_function()).priority])

    async with ka.Engine([hooks(update=update)], fps=None) as engine:
        await engine.step()
    assert seen == [Priority.HIGH, Priority.MEDIUM]


async def test_a_failed_frame_job_is_logged_and_not_fatal(caplog):
    async def broken():
        raise ValueError

    async def update(frame):
        frame.spawn(broken(), name="think")

    async with ka.Engine([hooks(update=update)], fps=None) as engine:
        await engine.step(2)
        assert ["'think' of module 'world'" in each.getMessage() for each in errors(caplog)] == [True, True]


@pytest.mark.parametrize("fps", [None, 1000])
@pytest.mark.parametrize("hook", ["fixed_update", "update", "render"])
async def test_no_hook_is_called_after_one_has_failed(fps, hook):
    later = []

    async def broken(frame):
        raise ValueError

    engine = ka.Engine([hooks(**{hook: broken}), hooks("later", **{hook: recorder(later)})], fps=fps)
    with pytest.raises(ka.ModuleError, match=hook):
        async with engine:
            await (engine.wait_stopped() if fps else engine.step(5))
    assert not later


async def test_a_stop_lets_the_frame_end_and_begins_no_other():
    rendered = []

    async def update(frame):
        engine.stop()

    engine = ka.Engine([hooks(update=update, render=recorder(rendered))], fps=1000)
    await stopped_by(engine)
    assert len(rendered) == 1


@pytest.mark.parametrize("stuck", ["hook", "job"])
async def test_a_stop_cuts_a_stalled_frame_short(stuck, caplog):
    events = []

    async def wait():
        events.append("waiting")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("cancelled")

    async def update(frame):
        await wait() if stuck == "hook" else frame.spawn(wait())

    async with ka.Engine([hooks(update=update, render=recorder(events))], stop_timeout=3600):
        await until(lambda: events)
    assert events == ["waiting", "cancelled"]
    assert not errors(caplog)


@pytest.mark.parametrize("fps", [None, 1000])
@pytest.mark.parametrize("workers", [0, 1])
async def test_a_frame_ends_when_its_job_awaits_a_pool_call_that_waits_for_mail(fps, workers):
    results = []

    async def upload(ctx):
        results.append(await ctx.streaming.run(lambda: ctx.mailbox.call(abs, -1).result()))

    async def update(frame):
        frame.spawn(upload(world.ctx))

    async with ka.Engine([world := hooks(update=update)], fps=fps, workers=workers) as engine:
        world.ctx.spawn(busy(), priority=Priority.HIGH)
        await (frames_done(engine, 3) if fps else engine.step(3))
    assert results[:3] == [1, 1, 1]


async def test_mail_waits_while_a_frames_own_job_is_ready():
    events = []

    async def think():
        engine.mailbox.call(events.append, "mail")
        for _ in range(1000):
            await ka.maybe_yield()
        events.append("thought")

    async def update(frame):
        if frame.index == 0:
            frame.spawn(think())

    async def render(frame):
        events.append("render")

    async with ka.Engine([hooks(update=update, render=render)], fps=None, workers=1) as engine:
        await engine.step(2)
    assert events == ["thought", "render", "mail", "render"]


async def test_a_frame_delivers_only_the_mail_that_was_there_when_it_began():
    events = []

    def echo(message):
        events.append(message)
        if engine.running:
            engine.mailbox.post(message)

    async def update(frame):
        events.append("update")

    async with ka.Engine([hooks(update=update)], fps=None, workers=1) as engine:
        engine.mailbox.on(str, echo)
        engine.mailbox.post("mail")
        await engine.step(3)
        first = events.index("update")
        assert events[first : first + 5] == ["update", "mail", "update", "mail", "update"]


async def test_frame_spawn_refuses_misuse_and_an_old_frame():
    frames = []

    async def update(frame):
        frames.append(frame)
        with pytest.raises(TypeError, match="call it"):
            frame.spawn(coroutine_function)
        with pytest.raises(ValueError, match="not 7"):
            frame.spawn(coroutine_function(), priority=7)
        with pytest.raises(ka.WrongThreadError):
            await on_thread(frame.spawn, coroutine_function())

    async with ka.Engine([hooks(update=update)], fps=None) as engine:
        await engine.step()
        with pytest.raises(ka.ClosedError, match=r"frame 0 has ended.*ctx\.spawn"):
            frames[0].spawn(coroutine_function())


@pytest.mark.parametrize("fps", [1000, None])
async def test_a_failure_of_the_frame_loop_is_logged_and_stops_the_engine_in_order(fps, caplog):
    frames, events = [], []

    async def stop(ctx):
        events.append(len(errors(caplog)))

    async def play():
        async with ka.Engine([hooks(update=recorder(frames), stop=stop)], fps=fps) as engine:
            engine._assembly.frames.log.add = fail
            await (engine.wait_stopped() if fps else engine.step(5))

    with pytest.raises(ValueError, match="on purpose"):
        await play()
    assert len(frames) == 1
    assert events == [1]
    assert caplog.text.count("the frame loop failed") == 1
