import asyncio
import inspect

import pytest

import kerosene_async as ka
from tests.threads.support import hosted, on_thread


@ka.main_thread_only
def draw(x, *, y=0):
    """Draws."""
    return x + y


@ka.main_thread_only
async def present():
    return "shown"


async def test_a_worker_is_pointed_to_the_mailbox_which_works():
    async with hosted() as ctx:
        assert draw(1, y=2) == 3
        with pytest.raises(ka.WrongThreadError, match=r"draw.*kerosene-streaming.*mailbox\.call"):
            await ctx.streaming.run(draw, 1)
        assert await ctx.streaming.run(lambda: ctx.mailbox.call(draw, 1).result()) == 1


async def test_it_follows_the_engine_to_another_thread():
    async def elsewhere():
        async with ka.Engine():
            return draw(1), await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(try_here(), loop))

    async def try_here():
        with pytest.raises(ka.WrongThreadError):
            draw(1)
        return "refused"

    loop = asyncio.get_running_loop()
    assert await on_thread(lambda: asyncio.run(elsewhere())) == (1, "refused")


async def test_with_no_engine_it_means_the_main_thread():
    assert await present() == "shown"
    with pytest.raises(ka.WrongThreadError):
        await on_thread(lambda: asyncio.run(present()))


def test_it_keeps_the_function_as_it_was():
    assert (draw.__name__, draw.__doc__) == ("draw", "Draws.")
    assert inspect.iscoroutinefunction(present)
    with pytest.raises(TypeError, match="needs a function"):
        ka.main_thread_only(3)
