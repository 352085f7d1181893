"""A hook that ends at once starts the next, with no step of the driver between them."""

import asyncio
import contextvars
import copy
import inspect

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.frames.support import hooks

LAST = contextvars.ContextVar("last", default=None)


@pytest.mark.parametrize("waiting", [(), (0,), (17,), (39,), (3, 4, 30), range(40)], ids=str)
async def test_each_hook_is_a_job_of_its_own_and_ends_before_the_next_begins(waiting):
    events, tasks = [], set()

    def module(number):
        async def update(frame):
            events.append((number, "began", LAST.get()))
            LAST.set(number)
            tasks.add(asyncio.current_task())
            if number in waiting:
                await asyncio.sleep(0)
            events.append((number, "ended"))

        return hooks(f"m{number}", update=update)

    async with testing.engine(*map(module, range(40))) as engine:
        await engine.step(2)
    assert events == 2 * [each for n in range(40) for each in ((n, "began", None), (n, "ended"))]
    assert len(tasks) == 80


async def test_no_hook_follows_one_that_failed():
    called = []

    def module(number):
        async def update(frame):
            called.append(number)
            if number == 2:
                raise KeyError

        return hooks(f"m{number}", update=update)

    with pytest.raises(ka.ModuleError):
        async with ka.Engine([module(number) for number in range(6)], fps=None) as engine:
            await engine.step()
    assert called == [0, 1, 2]


async def test_a_copy_of_a_frame_spawns_into_that_frame():
    events = []

    async def cull(index):
        events.append(index)

    async def update(frame):
        twin = copy.copy(frame)
        twin.spawn(cull(twin.index))

    async def render(frame):
        events.append("render")

    async with testing.engine(hooks(update=update, render=render)) as engine:
        await engine.step(2)
    assert events == [0, "render", 1, "render"]


def test_frame_spawn_has_a_signature_that_mocks_can_check():
    assert list(inspect.signature(ka.Frame.spawn).parameters) == ["self", "coro", "priority", "name"]
