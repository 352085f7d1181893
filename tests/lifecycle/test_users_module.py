"""A user's module keeps its own state, and gets none of the engine's."""

import asyncio
import contextvars
import pickle

import pytest

import kerosene_async as ka
from tests.lifecycle.support import Noted, doing
from tests.support import until

SESSION = contextvars.ContextVar("session", default=None)
REQUEST = contextvars.ContextVar("request", default="none")


class Saved(ka.Game):
    async def setup(self, ctx):
        self.gold = 3


@pytest.mark.parametrize("how", ["in an engine", "by itself"])
async def test_a_running_module_pickles(how):
    game = Saved()
    async with ka.Engine(game=game) if how == "in an engine" else game:
        assert vars(pickle.loads(pickle.dumps(game))) == {"gold": 3}


@pytest.mark.parametrize("fps", [1000, None])
async def test_a_variable_set_at_the_start_reaches_the_modules_hooks_and_commands_and_no_others(fps):
    seen = {}

    def look(where):
        seen[where] = SESSION.get()

    async def slow_command():
        look("async command")

    class Mine(ka.Game):
        async def setup(self, ctx):
            ctx.command("look", lambda: look("command") or REQUEST.get())
            ctx.scope("s").command("slow", slow_command)
            SESSION.set("ours")
            ctx.ticker("t", lambda dt: look("ticker"), hz=1000)

        async def fixed_update(self, frame):
            look("fixed_update")

        async def update(self, frame):
            look("update")
            SESSION.set("lasts for this call")

        async def render(self, frame):
            look("render")

    class Other(ka.Module):
        async def render(self, frame):
            look("another module")

    async with ka.Engine([Other()], game=Mine(), fps=fps, workers=0) as engine:
        REQUEST.set("the caller's")
        assert await engine.console.execute("look") == "the caller's"
        await engine.console.execute("slow")
        await (until(lambda: len(seen) == 7) if fps else engine.step(2))
    assert seen.pop("another module") is None
    assert list(seen.values()) == ["ours"] * 6


@pytest.mark.parametrize("hook", ["start", "update", "stop"])
@pytest.mark.parametrize("how", ["in an engine", "by itself"])
async def test_a_module_that_enters_itself_gets_an_error(hook, how):
    async def enter(self, _):
        async with self:
            pass

    module = type("Mine", (ka.Module,), {hook: enter, "preload": Noted.preload, "note": Noted.note})()
    module.events, module.actions = [], {}
    with pytest.raises(ka.ModuleError, match=rf"{hook}\(\).*already running"):
        async with ka.Engine([module]) if how == "in an engine" else module:
            if hook != "stop":
                await module.ctx.engine.wait_stopped()


async def boot(game, ctx):
    await game.setup(ctx)


class Loader:
    @staticmethod
    async def load(game, ctx):
        await boot(game, ctx)


@pytest.mark.parametrize("helper", ["method", "function", "object", "name"])
async def test_a_games_start_may_reach_setup_through_a_helper(helper):
    class Base(Saved):
        loader = Loader()

        async def prepare(self, ctx):
            await self.setup(ctx)

    start = {
        "method": lambda self, ctx: self.prepare(ctx),
        "function": lambda self, ctx: boot(self, ctx),
        "object": lambda self, ctx: self.loader.load(self, ctx),
        "name": lambda self, ctx: getattr(self, "setup")(ctx),  # noqa: B009
    }[helper]

    class Mine(Base):
        async def start(self, ctx):
            await start(self, ctx)

    async with Mine() as game:
        assert game.gold == 3


def test_a_start_whose_helpers_do_not_reach_setup_is_still_refused():
    class Mine(Saved):
        async def start(self, ctx):
            await self.connect(doing(print))

        async def connect(self, action):
            await action(self)

    with pytest.raises(TypeError, match="keeps setup from running"):
        ka.Engine(game=Mine())


async def test_an_override_may_leave_from_a_task_of_its_own():
    class Mine(Noted):
        async def __aexit__(self, *exception):
            await asyncio.create_task(super().__aexit__(*exception))

    events = []
    async with ka.Engine([Mine(events, "a")]):
        pass
    assert events == ["a.preload", "a.start", "a.stop"]
