"""engine.hosted(): frames from someone else's synchronous main loop."""

import asyncio
import gc
import signal
import socket
import sys
import threading

import pytest

import kerosene_async as ka
from tests.frames.support import busy, hooks, note, recorder, timed
from tests.support import errors, run_python

LOW = ka.Priority.LOW


def lifecycle(events, name="world", **others):
    async def start(ctx):
        events.append(f"{name} started")

    async def stop(ctx):
        await asyncio.sleep(0)
        events.append(f"{name} stopped")

    return hooks(name, start=start, stop=stop, **others)


def tick_until(host, condition):
    while not condition():
        host.tick()


def test_entering_starts_the_modules_each_tick_is_a_frame_and_leaving_stops_them():
    events, frames = [], []
    engine = ka.Engine([lifecycle(events, update=recorder(frames))])
    with engine.hosted() as host:
        assert (events, frames, engine.running) == (["world started"], [], True)
        assert [host.tick(0.01), host.tick(0.02)] == [True, True]
    assert [(frame.index, frame.dt) for frame in frames] == [(0, 0.01), (1, 0.02)]
    assert events == ["world started", "world stopped"]


def test_dt_defaults_to_the_time_since_the_last_tick():
    frames = []
    engine, timer = timed(hooks(update=recorder(frames)))
    with engine.hosted() as host:
        host.tick()
        timer.advance(0.125)
        host.tick()
        timer.advance(0.125)
        host.tick(0.5)
    assert [(frame.dt, frame.real_dt) for frame in frames[1:]] == [(0.125, 0.125), (0.25, 0.125)]


def test_on_virtual_time_a_tick_is_one_fixed_step():
    with (engine := ka.Engine(fps=None, workers=0)).hosted() as host:
        fuse = ka.spawn(ka.sleep(1))
        for _ in range(60):
            host.tick()
        assert not fuse.done()
        host.tick()
        assert fuse.done()
        assert engine.clock.time == pytest.approx(61 / 60)


@pytest.mark.parametrize("budget", [0.001, 0.004, 0.05])
def test_busy_jobs_get_the_budget_and_not_a_step_more(budget):
    engine, timer = timed()
    with engine.hosted() as host:
        for _ in range(3):
            ka.spawn(busy(timer, 0.0001), priority=LOW)
        for _ in range(5):
            began = timer.now
            host.tick(budget=budget)
            assert timer.now - began == pytest.approx(budget, abs=0.00011)


@pytest.mark.parametrize("frame_takes", [0, 0.01])
def test_each_level_gets_on_with_no_budget_and_the_tick_stays_short(frame_takes):
    async def update(frame):
        timer.advance(frame_takes)

    progress = [[] for _ in ka.Priority]
    engine, timer = timed(hooks(update=update))
    with engine.hosted() as host:
        for level in ka.Priority:
            ka.spawn(busy(timer, 0.0001, progress[level]), priority=level)
        for _ in range(200):
            began = timer.now
            host.tick(budget=0)
            assert frame_takes < timer.now - began < frame_takes + 0.0003
    assert min(map(len, progress)) >= (50 if frame_takes else 4)


def test_a_tick_returns_when_jobs_are_idle():
    with ka.Engine().hosted() as host:
        sleeper = ka.spawn(asyncio.sleep(3600))
        assert host.tick(budget=3600)
        assert not sleeper.done()


def test_a_plain_task_that_never_rests_cannot_hold_a_tick():
    async def spin():
        while True:
            sum(range(5000))
            await asyncio.sleep(0)

    async def wait_for_spin():
        await asyncio.gather(spin())

    with ka.Engine().hosted() as host:
        ka.spawn(wait_for_spin())
        assert all(host.tick() for _ in range(3))


def test_the_hosts_callbacks_can_use_the_engine_between_ticks():
    events, world = [], hooks()
    engine = ka.Engine([world], workers=1)
    with engine.hosted() as host:
        ctx, counter = world.ctx, ka.Counter()
        scope = ctx.scope("level")
        ctx.mailbox.on(str, events.append)
        jobs = [
            ka.spawn(note(events, "spawn"), counter=counter),
            ctx.spawn(note(events, "ctx")),
            scope.spawn(note(events, "scope")),
            ctx.pool("work", 1).submit(events.append, "pool"),
        ]
        sleeper = scope.spawn(ka.sleep(3600))
        engine.mailbox.post("mail")
        assert engine.stats().jobs.live == 4
        assert "spawn" not in events
        with pytest.raises(ka.WrongThreadError, match="would freeze"):
            counter.wait_blocking()
        tick_until(host, lambda: all(job.done() for job in jobs))
        scope.close()
        tick_until(host, sleeper.cancelled)
    assert sorted(events) == ["ctx", "mail", "pool", "scope", "spawn"]
    with pytest.raises(ka.WrongThreadError, match="no event loop"):
        ka.spawn(note(events, "late"))


def test_the_host_can_run_a_loop_of_its_own_between_ticks():
    with ka.Engine().hosted() as host:
        assert asyncio.run(asyncio.sleep(0, "done")) == "done"
        assert host.tick()


def test_sockets_and_timers_work_in_jobs():
    async def read(connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        await asyncio.sleep(0.001)
        try:
            return await reader.readline()
        finally:
            writer.close()

    ours, theirs = socket.socketpair()
    with theirs, ka.Engine().hosted() as host:
        job = ka.spawn(read(ours))
        theirs.sendall(b"hello\n")
        tick_until(host, job.done)
    assert job.result() == b"hello\n"


@pytest.mark.parametrize("from_a_hook", [False, True])
def test_after_a_stop_the_tick_says_so_and_the_modules_have_stopped(from_a_hook):
    async def update(frame):
        if from_a_hook and frame.index == 1:
            engine.stop()

    events = []
    engine = ka.Engine([lifecycle(events, update=update)])
    with engine.hosted() as host:
        assert host.tick()
        if not from_a_hook:
            engine.stop()
        assert not host.tick()
        assert events[-1] == "world stopped"
        assert not host.tick()


def test_a_fatal_error_is_raised_from_the_tick_once_the_modules_have_stopped():
    async def update(frame):
        raise ValueError("broken")

    events = []
    with ka.Engine([lifecycle(events, update=update)]).hosted() as host:
        with pytest.raises(ka.ModuleError, match="broken"):
            host.tick()
        assert events[-1] == "world stopped"
        assert not host.tick()


def test_an_exit_in_a_job_or_a_plain_task_stops_in_order():
    async def leave():
        sys.exit(3)

    async def leave_from_a_task():
        await asyncio.create_task(leave())

    for way in (leave, leave_from_a_task):
        events = []
        with pytest.raises(SystemExit, match="3"), ka.Engine([lifecycle(events)]).hosted() as host:
            ka.spawn(way())
            tick_until(host, lambda: False)
        assert events[-1] == "world stopped"


def test_a_failed_start_is_raised_on_entering():
    async def start(ctx):
        raise ValueError("no display")

    events = []
    with pytest.raises(ka.ModuleError, match="no display"):
        ka.Engine([lifecycle(events, "first"), hooks(start=start)]).hosted().__enter__()
    assert events == ["first started", "first stopped"]


def test_a_failed_stop_is_raised_on_leaving_unless_the_body_failed_first(caplog):
    async def stop(ctx):
        raise ValueError("disk full")

    with pytest.raises(ka.ModuleError, match="disk full"), ka.Engine([hooks(stop=stop)]).hosted():
        pass
    with pytest.raises(KeyError), ka.Engine([hooks(stop=stop)]).hosted():
        raise KeyError
    assert len(errors(caplog)) == 2


def test_leaving_does_not_wait_for_a_task_that_will_not_end(caplog):
    async def stubborn():
        while True:
            try:
                await asyncio.sleep(3600)
            except asyncio.CancelledError:
                continue

    async def start(ctx):
        tasks.append(asyncio.create_task(stubborn()))

    tasks = []
    with ka.Engine([hooks(start=start)], stop_timeout=0.01).hosted() as host:
        host.tick()
    assert "left behind" in errors(caplog)[0].getMessage()


def test_a_paused_game_can_be_stepped_and_a_running_one_says_why_not():
    engine = ka.Engine()
    with engine.hosted() as host:
        refused = ka.spawn(engine.step())
        host.tick(0)
        assert "host.tick()" in str(refused.exception())
        engine.clock.paused = True
        tick_until(host, ka.spawn(engine.step(2, 0.1)).done)
    assert engine.clock.time == pytest.approx(0.2)


@pytest.mark.parametrize("vsync", [True, None])
def test_each_tick_calls_present(vsync):
    frames = []
    with ka.Engine([hooks(present=recorder(frames))], vsync=vsync).hosted() as host:
        host.tick()
        assert len(frames) == 1


def test_misuse_is_refused_and_the_engine_carries_on():
    async def update(frame):
        with pytest.raises(RuntimeError, match="inside a tick"):
            host.tick()

    async def from_a_loop():
        with pytest.raises(RuntimeError, match="inside an event loop"):
            host.tick()
        with pytest.raises(RuntimeError, match="async with engine"):
            ka.Engine().hosted().__enter__()

    def from_a_thread():
        with pytest.raises(ka.WrongThreadError, match="thread that entered"):
            host.tick()

    engine = ka.Engine([hooks(update=update)])
    host = engine.hosted()
    with pytest.raises(ka.ClosedError, match=r"with engine\.hosted\(\)"):
        host.tick()
    with host:
        asyncio.run(from_a_loop())
        thread = threading.Thread(target=from_a_thread)
        thread.start()
        thread.join()
        with pytest.raises(ValueError, match="budget"):
            host.tick(budget=-1)
        with pytest.raises(TypeError, match="dt"):
            host.tick("16")
        with pytest.raises(RuntimeError, match="only once"), engine.hosted():
            pass
        assert host.tick()
    with pytest.raises(ka.ClosedError):
        host.tick()


def test_two_engines_can_share_a_host():
    first, second = ka.Engine(), ka.Engine()
    with first.hosted() as one, second.hosted() as other:
        job = first.scheduler.spawn(ka.wait_frames(2))
        for _ in range(5):
            other.tick()
        assert not job.done()
        tick_until(one, job.done)


@pytest.mark.parametrize("manage_gc", [False, True])
def test_it_leaves_the_process_as_it_was(manage_gc):
    def settings():
        return (
            gc.isenabled(),
            gc.get_threshold(),
            len(gc.callbacks),
            sys.getswitchinterval(),
            signal.getsignal(signal.SIGINT),
        )

    async def update(frame):
        seen.append(gc.isenabled())

    before, seen = settings(), []
    with ka.Engine([hooks(update=update)]).hosted(manage_gc=manage_gc) as host:
        host.tick()
        assert (gc.isenabled(), sys.getswitchinterval()) == (True, before[3])
    assert seen == [not manage_gc]
    assert settings() == before


@pytest.mark.parametrize("where", ["start", "update", "between"])
def test_ctrl_c_stops_in_order_wherever_it_lands(where):
    result = run_python(f"""
        import signal
        import kerosene_async as ka

        signal.signal(signal.SIGINT, signal.default_int_handler)

        def press(at):
            if at == {where!r}:
                signal.raise_signal(signal.SIGINT)
                print("went on")

        class Saver(ka.Module):
            async def stop(self, ctx):
                print("saved")

        class World(ka.Module):
            async def start(self, ctx):
                press("start")

            async def update(self, frame):
                press("update")

        try:
            with ka.Engine([Saver(), World()]).hosted() as host:
                while host.tick():
                    press("between")
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert result.stderr == ""
    assert result.stdout.split("\n")[:-1] == ["went on"] * (where != "between") + ["saved", "interrupted"]


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize("first", ["in a tick", "between"])
def test_a_second_ctrl_c_leaves_at_once(first, blocks):
    result = run_python(f"""
        import asyncio, gc, signal
        import kerosene_async as ka

        signal.signal(signal.SIGINT, signal.default_int_handler)

        class Stuck(ka.Module):
            async def stop(self, ctx):
                await asyncio.sleep(3600)

        class World(ka.Module):
            async def update(self, frame):
                if {first!r} == "in a tick":
                    signal.raise_signal(signal.SIGINT)

            async def stop(self, ctx):
                if {blocks}:
                    signal.raise_signal(signal.SIGINT)
                asyncio.get_running_loop().call_later(0.01, signal.raise_signal, signal.SIGINT)

        try:
            with ka.Engine([Stuck(), World()], stop_timeout=3600).hosted(manage_gc=True) as host:
                host.tick()
                signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("left", gc.callbacks)
    """)
    assert (result.stdout, result.returncode) == ("left []\n", 0)
    assert "Exception ignored" not in result.stderr
    assert "destroyed" not in result.stderr


def test_without_workers_mail_from_between_ticks_waits_for_the_loop():
    loops = []
    with ka.Engine([world := hooks()], workers=0).hosted() as host:
        world.ctx.mailbox.on(str, lambda _: loops.append(asyncio.get_running_loop()))
        world.ctx.mailbox.post("click")
        assert loops == []
        host.tick()
        assert len(loops) == 1
