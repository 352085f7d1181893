"""Scripts stand still until a last save is over. They neither hold it up nor cost other work its grace."""

import asyncio
import contextlib

import anyio
import pytest

import kerosene_async as ka
from kerosene_async._modules import _halted
from tests.frames.support import hooks
from tests.lifecycle.support import Cave
from tests.support import turns
from tests.virtual import VirtualLoop


@pytest.mark.parametrize("where", ["module", "scene"])
async def test_a_stop_saves_before_it_cancels_scripts_and_does_not_wait_for_them(path, where, caplog):
    async def live(wait):
        entities.append(1)
        try:
            await wait()
        finally:
            entities.pop()

    async def snapshot():
        await ka.next_frame()
        return bytes(entities)

    async def in_group():
        async with asyncio.TaskGroup() as group:
            group.create_task(ka.sleep(60))

    entities = []
    waits = [lambda: ka.sleep(60), ka.Signal().wait, lambda: ka.race(ka.sleep(60), ka.sleep(70)), in_group]
    async with ka.Engine([world := hooks()], grace=3600):
        ctx = world.ctx if where == "module" else await world.ctx.start(hooks("level"))
        ctx.autosave(path, snapshot)
        for wait in waits:
            ctx.spawn(live(wait))
        await turns()
    assert entities == [] and len(path.read_bytes()) == len(waits) and not caplog.records


@pytest.mark.parametrize("shape", ["gather", "task group", "its body", "nested"])
@pytest.mark.parametrize("ends", [True, False])
async def test_work_beside_a_spared_script_has_its_grace_and_is_named(path, shape, ends, caplog):
    async def upload():
        await stop_has_begun.wait()
        await (turns() if ends else asyncio.Event().wait())
        cave.best += 1

    async def play():
        spinner = cave.live(cave.fly)
        if shape in ("gather", "nested"):
            await asyncio.gather(spinner, upload() if shape == "gather" else asyncio.wait_for(upload(), 60))
        async with asyncio.TaskGroup() as group:
            group.create_task(spinner)
            await upload() if shape == "its body" else group.create_task(upload())

    cave, stop_has_begun = Cave(), asyncio.Event()
    async with ka.Engine([world := hooks()], grace=3600 if ends else 0.01):
        world.ctx.autosave(path, cave.snapshot)
        world.ctx.spawn(play(), name="play")
        await turns()
        asyncio.get_running_loop().call_later(0.005, stop_has_begun.set)
    assert path.read_bytes() == bytes([1, ends]) and ("'play'" in caplog.text) != ends


@pytest.mark.parametrize("ends", [True, False])
async def test_a_spared_script_that_gets_past_its_wait_has_its_grace_and_is_named(path, ends, caplog):
    async def play():
        await asyncio.wait([ka.spawn(cave.live(cave.fly)), gave_up], return_when="FIRST_COMPLETED")
        has_gone_on.set()
        await (asyncio.sleep(0.005) if ends else asyncio.Event().wait())
        cave.best += 1

    async def tell():
        """A drain begins once the scripts have been spared."""
        gave_up.set_result(None)
        await has_gone_on.wait()

    cave, gave_up = Cave(), asyncio.get_running_loop().create_future()
    has_gone_on = asyncio.Event()
    async with ka.Engine([world := hooks()], grace=3600 if ends else 0.05):
        world.ctx.autosave(path, cave.snapshot)
        world.ctx.spawn(play(), name="play")
        world.ctx.service("backlog", asyncio.Event().wait(), drain=tell)
        world.ctx.spawn(has_gone_on.wait())
        await turns()
    assert path.read_bytes() == bytes([1, ends]) and ("'play'" in caplog.text) != ends


@pytest.mark.parametrize("pause", [ka.next_frame, lambda: asyncio.sleep(0)], ids=["frames", "turns"])
def test_slow_looks_at_the_spared_scripts_leave_the_last_save_its_time(path, pause, monkeypatch):
    def slowly(scripts):
        looks.append(scripts)
        loop.advance(0.06)
        return stuck_with(scripts)

    async def snapshot():
        for _ in range(50):
            await pause()
            loop.advance(0.001)
        return cave.snapshot()

    async def play():
        async with ka.Engine([world := hooks()]):
            world.ctx.autosave(path, snapshot)
            world.ctx.spawn(cave.live(cave.fly))
            await turns()

    cave, looks, stuck_with, loop = Cave(), [], _halted.stuck_with, VirtualLoop()
    monkeypatch.setattr(_halted, "stuck_with", slowly)
    monkeypatch.setattr("kerosene_async._time.now", loop.time)
    monkeypatch.setenv("KEROSENE_THREADS", "0")
    with contextlib.closing(loop):
        loop.run_until_complete(play())
    assert path.read_bytes() == bytes([1, 0]) and len(looks) < 25


async def test_a_script_that_waits_anew_just_before_its_save_is_over_is_not_named(path, monkeypatch, caplog):
    async def poll():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as cave.timeout:
                await ka.sleep(3600)
        await ka.sleep(3600)

    async def snapshot():
        monkeypatch.setattr(_halted.HaltedWaits, "look_soon", lambda *args: None)  # as beside a crowd
        cave.timeout.reschedule(0)
        await turns()
        return cave.snapshot()

    cave = Cave()
    async with ka.Engine([world := hooks()]):
        world.ctx.autosave(path, snapshot)
        world.ctx.spawn(cave.live(poll))
        await turns()
    assert path.read_bytes() == bytes([1, 0]) and not caplog.records


async def test_scripts_that_time_out_and_wait_again_are_not_named(path, caplog):
    async def poll():
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0):
                    await ka.sleep(3600)

    cave = Cave()
    async with ka.Engine([world := hooks()]):
        world.ctx.autosave(path, cave.snapshot)
        for _ in range(3):
            world.ctx.spawn(cave.live(poll))
        await turns()
    assert path.read_bytes() == bytes([3, 0]) and not caplog.records


@pytest.mark.parametrize("wait", [asyncio.gather, asyncio.shield, lambda job: asyncio.wait([job])])
async def test_a_high_job_that_awaits_a_script_does_not_cost_the_save_its_entity(path, wait, caplog):
    async def play():
        await wait(ka.spawn(cave.live(cave.fly)))

    async def slow_snapshot():
        await asyncio.sleep(0.15)  # past a look for the scripts that the stop needs
        return cave.snapshot()

    cave = Cave()
    async with ka.Engine([world := hooks()], grace=3600):
        world.ctx.autosave(path, slow_snapshot)
        world.ctx.spawn(play(), priority=ka.Priority.HIGH)
        await turns()
    assert path.read_bytes() == bytes([1, 0]) and not caplog.records


async def test_a_levels_save_has_the_entities_that_the_games_scripts_keep_in_it(path, caplog):
    cave = Cave()
    async with ka.Engine([world := hooks()], grace=3600):
        (await world.ctx.start(hooks("level"))).autosave(path, cave.snapshot)
        world.ctx.spawn(cave.live(cave.fly))
        await turns()
    assert path.read_bytes() == bytes([1, 0]) and not cave.bats and not caplog.records


@pytest.mark.parametrize("paused", ["level", "engine"])
async def test_a_pause_does_not_hold_the_last_save_of_a_level_that_closes(path, paused):
    async def move():
        async with lock:
            await ka.sleep(60)

    async def snapshot():
        await ka.next_frame()
        async with lock:
            return cave.snapshot()

    cave, lock = Cave(), ka.Lock()
    async with ka.Engine([world := hooks()], stop_timeout=3600) as engine:
        (level := await world.ctx.start(hooks("level"))).autosave(path, snapshot)
        level.spawn(move())
        level.spawn(cave.live(cave.fly))
        await turns()
        (level if paused == "level" else engine).clock.paused = True
        await level.aclose()
        assert path.read_bytes() == bytes([1, 0])


@pytest.mark.parametrize("kind", [ka.Lock, asyncio.Lock, asyncio.Semaphore, asyncio.Condition, anyio.Lock])
@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_of_all_scripts_only_the_one_that_holds_a_lock_ends_before_the_last_save(
    path, kind, is_wrapped, caplog
):
    @contextlib.asynccontextmanager
    async def transaction():
        async with lock:
            yield

    async def trade():
        async with transaction() if is_wrapped else lock:
            await ka.sleep(60)

    async def watch(lock):
        await cave.live(cave.fly)

    async def snapshot():
        async with lock:
            return cave.snapshot()

    lock, cave = kind(), Cave()
    async with ka.Engine([game := hooks()], stop_timeout=10):
        game.ctx.autosave(path, snapshot)
        game.ctx.spawn(trade(), priority=ka.Priority.HIGH)
        game.ctx.spawn(watch(lock), priority=ka.Priority.HIGH)
        await turns()
    assert path.read_bytes() == bytes([1, 0]) and not caplog.records


async def test_a_last_snapshot_that_waits_for_long_never_costs_the_scripts_their_entities(path):
    async def snapshot():
        await emptied.wait()
        return cave.snapshot()

    async def fly():
        try:
            await cave.live(cave.fly)
        finally:
            emptied.set()

    cave, emptied = Cave(), asyncio.Event()
    with pytest.raises(ka.ModuleError, match="the last save"):
        async with ka.Engine([game := hooks()], stop_timeout=0.3):
            game.ctx.autosave(path, snapshot)
            game.ctx.spawn(fly())
            await turns()
    assert not path.exists()


async def test_work_that_a_script_begins_too_late_for_the_last_save_is_named(path, caplog):
    async def play():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as cave.timeout:
                await ka.sleep(3600)
        await asyncio.Event().wait()

    async def snapshot():
        cave.timeout.reschedule(0)
        await turns()
        return cave.snapshot()

    cave = Cave()
    async with ka.Engine([world := hooks()], grace=3600):
        world.ctx.autosave(path, snapshot)
        world.ctx.spawn(cave.live(play), name="play")
        await turns()
    assert path.read_bytes() == bytes([1, 0]) and "'play'" in caplog.text


async def test_a_script_that_times_out_while_the_last_save_is_written_keeps_its_entity_in_it(path):
    async def walk():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as cave.timeout:
                await ka.sleep(3600)

    def snapshot():
        if cave.bats:
            cave.timeout.reschedule(0)
        return cave.snapshot()

    cave = Cave()
    async with ka.Engine([world := hooks()], grace=3600):
        world.ctx.autosave(path, snapshot)
        world.ctx.spawn(cave.live(walk))
        await turns()
    assert path.read_bytes() == bytes([1, 0])
