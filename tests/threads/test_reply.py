"""The future of `mailbox.call` and `ticker.call`, awaited on the loop."""

import asyncio

import pytest

import kerosene_async as ka
from tests.support import errors, turns, until
from tests.threads.support import Gate, fail, hosted

EVERY_CALLER = pytest.mark.parametrize(
    ("through", "workers"), [("mailbox", 0), ("mailbox", 2), ("ticker", 0), ("ticker", 2)]
)


def caller(ctx, through):
    return ctx.mailbox.call if through == "mailbox" else ctx.ticker("physics", abs).call


@EVERY_CALLER
async def test_awaiting_a_call_gives_its_result_or_its_exception(through, workers, caplog):
    async def use(call):
        assert await call(abs, -1) == 1
        assert await asyncio.gather(call(abs, -2), call(abs, -3)) == [2, 3]
        with pytest.raises(ValueError, match="on purpose"):
            await call(fail)

    async with hosted(workers=workers) as ctx:
        call = caller(ctx, through)
        await use(call)
        await ctx.spawn(use(call))
    assert not errors(caplog)


@EVERY_CALLER
@pytest.mark.parametrize("kind", [StopIteration, asyncio.CancelledError])
async def test_an_exception_that_await_cannot_carry_arrives_as_a_cause(through, workers, kind):
    def throw():
        raise kind

    async with hosted(workers=workers) as ctx:
        with pytest.raises(RuntimeError, match=kind.__name__) as caught:
            await caller(ctx, through)(throw)
    assert isinstance(caught.value.__cause__, kind)


@EVERY_CALLER
async def test_a_hook_can_await_a_call(through, workers):
    answers = []

    class World(ka.Module):
        async def start(self, ctx):
            self.call = caller(ctx, through)

        async def update(self, frame):
            answers.append(await self.call(abs, -frame.index))

    async with ka.Engine([World()], fps=1000, workers=workers):
        await until(lambda: len(answers) >= 3)
    assert answers[:3] == [0, 1, 2]


async def test_cancelling_the_wait_drops_a_call_that_has_not_started():
    gate, made = Gate(), []
    async with hosted() as ctx:
        ticker = ctx.ticker("physics", gate, hz=1000)
        await until(lambda: gate.entered)
        waiter = asyncio.ensure_future(ticker.call(made.append, "cancelled"))
        await turns()
        waiter.cancel()
        await turns()
        gate.open()
        await ticker.call(made.append, "kept")
    assert made == ["kept"]
