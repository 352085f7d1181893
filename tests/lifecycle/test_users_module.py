"""A user's module keeps its own state, and gets none of the engine's."""

import asyncio
import contextvars
import pickle

import pytest

import kerosene_async as ka
from tests.lifecycle.support import Noted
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


class Logged(ka.Game):
    def __init__(self):
        self.events = []

    async def setup(self, ctx):
        self.events.append("setup")

    async def shutdown(self, ctx):
        self.events.append("shutdown")


class Replaces(Logged):
    async def start(self, ctx):
        self.events.append("start")

    async def stop(self, ctx):
        self.events.append("stop")


class Extends(Logged):
    async def start(self, ctx):
        await super().start(ctx)
        self.events.append("start")

    async def stop(self, ctx):
        await super().stop(ctx)
        self.events.append("stop")


@pytest.mark.parametrize("how", ["in an engine", "by itself"])
@pytest.mark.parametrize(
    ("kind", "events"),
    [(Replaces, ["start", "setup", "stop", "shutdown"]), (Extends, ["setup", "start", "shutdown", "stop"])],
)
async def test_setup_and_shutdown_run_once_in_each_run_whatever_a_game_overrides(kind, events, how):
    game = kind()
    for _ in range(2):
        async with ka.Engine(game=game) if how == "in an engine" else game:
            pass
    assert game.events == events * 2


async def test_shutdown_runs_although_the_games_own_stop_has_failed():
    class Mine(Logged):
        async def stop(self, ctx):
            raise OSError("no disk")

    with pytest.raises(ka.ModuleError, match="no disk"):
        async with ka.Engine(game=(game := Mine())):
            pass
    assert game.events == ["setup", "shutdown"]


async def test_an_override_may_leave_from_a_task_of_its_own():
    class Mine(Noted):
        async def __aexit__(self, *exception):
            await asyncio.create_task(super().__aexit__(*exception))

    events = []
    async with ka.Engine([Mine(events, "a")]):
        pass
    assert events == ["a.preload", "a.start", "a.stop"]
