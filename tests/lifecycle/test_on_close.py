import asyncio

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.frames.support import hooks, note, noting


async def test_clean_ups_run_newest_first_after_the_jobs_and_the_stop():
    events = []

    async def job():
        try:
            await ka.sleep(60)
        finally:
            await asyncio.sleep(0)
            events.append("job")

    async with testing.engine(world := hooks(stop=noting(events, "stop"))) as engine:
        world.ctx.on_close(events.append, "module")
        scope = world.ctx.scope("entity")
        scope.on_close(events.append, "older")
        scope.on_close(events.append, "newer")
        scope.spawn(job())
        await engine.step()
        assert "entity" in await engine.console.execute("jobs entity")
    assert events == ["job", "newer", "older", "stop", "module"]


async def test_one_that_raises_fails_the_run_and_the_others_still_run():
    events = []
    with pytest.raises(ka.ModuleError, match="ZeroDivisionError"):
        async with ka.Engine([world := hooks()]):
            world.ctx.on_close(events.append, "ran")
            world.ctx.on_close(divmod, 1, 0)
    assert events == ["ran"]


async def test_misuse_is_refused():
    async with testing.engine(world := hooks()):
        with pytest.raises(TypeError, match="on_close"):
            world.ctx.on_close(note, [], "async")
        await (scope := world.ctx.scope("entity")).aclose()
        with pytest.raises(ka.ClosedError):
            scope.on_close(print)
