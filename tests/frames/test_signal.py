import asyncio
import copy
import pickle

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.frames.support import hooks, note, noting
from tests.support import errors, turns

HIGH, MEDIUM, LOW = ka.Priority


async def test_listeners_are_called_in_order_and_go_with_their_scopes():
    signal, heard = ka.Signal(), []
    async with testing.engine(world := hooks()) as engine:
        first, second = world.ctx.scope("first"), world.ctx.scope("second")
        first.connect(signal, lambda value: heard.append(("first", value)))
        second.connect(signal, lambda value: note(heard, ("spawned", value)))
        world.ctx.connect(signal, lambda value: heard.append(("last", value)))
        signal.emit(1)
        await engine.settle()
        first.close()
        await second.aclose()
        signal.emit(2)
    signal.emit(3)
    assert heard == [("first", 1), ("last", 1), ("spawned", 1), ("last", 2)]


async def test_a_listeners_error_reaches_only_the_log(caplog):
    signal, heard = ka.Signal(), []
    async with ka.Engine([world := hooks()], fps=None):
        world.ctx.connect(signal, lambda value: 1 / value)
        world.ctx.connect(signal, heard.append)
        for _ in range(50):
            signal.emit(0)
    assert len(heard) == 50
    first, count = errors(caplog)
    assert first.exc_info[0] is ZeroDivisionError and "49 more times" in count.getMessage()


@pytest.mark.parametrize("wait", [ka.Signal.wait, lambda signal: ka.race(signal.wait(), ka.sleep(9))])
async def test_a_woken_script_steps_in_that_frame_by_its_priority(wait):
    signal, events = ka.Signal(), []

    async def script(name):
        await wait(signal)
        events.append(name)

    async def update(frame):
        signal.emit()

    world = hooks(update=update, render=noting(events, "render"), present=noting(events, "present"))
    async with testing.engine(world) as engine:
        for priority in LOW, MEDIUM, HIGH:
            world.ctx.spawn(script(priority.name), priority=priority)
        await engine.step()
    assert events == ["HIGH", "render", "MEDIUM", "present", "LOW"]


async def test_a_paused_scope_holds_its_script_and_keeps_the_value():
    signal = ka.Signal()
    async with testing.engine(world := hooks()) as engine:
        scope = world.ctx.scope("entity")
        held, free = scope.spawn(signal.wait()), scope.spawn(signal.wait(unscaled=True))
        await engine.step()
        scope.clock.paused = True
        signal.emit("first")
        signal.emit("second")
        await engine.step(2)
        assert free.result() == "first" and not held.done()
        scope.clock.paused = False
        await engine.step()
        assert held.result() == "first"


async def test_a_stop_does_not_wait_for_a_signal(caplog):
    async with ka.Engine([world := hooks()], grace=3600):
        job = world.ctx.spawn(ka.Signal().wait())
        await turns()
    assert job.cancelled() and not caplog.records


async def test_it_works_with_no_engine_and_a_cancelled_wait_harms_no_other():
    signal = ka.Signal()
    kept, cancelled = asyncio.create_task(signal.wait()), asyncio.create_task(signal.wait())
    await turns()
    cancelled.cancel()
    signal.emit(7)
    assert await kept == 7


async def test_misuse_is_named_and_a_copy_has_no_listeners():
    signal, heard = ka.Signal(), []
    async with testing.engine(world := hooks()):
        with pytest.raises(TypeError, match="a Signal and then a function"):
            world.ctx.connect(print, signal)
        with pytest.raises(TypeError, match="value"):
            world.ctx.connect(signal, lambda: None)
        world.ctx.connect(signal, heard.append)
        with pytest.raises(ka.WrongThreadError):
            await asyncio.to_thread(signal.emit)
        for twin in copy.deepcopy(signal), pickle.loads(pickle.dumps(signal)):
            twin.emit()
    assert heard == []
