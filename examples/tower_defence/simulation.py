"""The second thread: a ticker that steps the world, and the one way to reach that world."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import kerosene_async as ka

from . import combat, creeps
from .actors import Actor
from .levels import Level
from .paths import Routes
from .progress import Progress
from .stage import Stage
from .world import World

T = TypeVar("T")
Args = TypeVarTuple("Args")

HZ = 60
MANAGERS = (creeps.release, creeps.march, combat.aim, combat.fly)


class Simulation(ka.Module):
    name = "simulation"

    world: World
    """The ticker's own. The main thread may read it only once tickers have halted, for the last save."""

    async def start(self, ctx: ka.Ctx) -> None:
        self._ctx = ctx
        self._actors: ka.Registry[Actor] = ctx.registry()
        self._begun = False
        self.ticker = ctx.ticker("world", self._tick, hz=HZ)

    async def begin(self, level: Level, routes: Routes, progress: Progress) -> None:
        """Replace the world."""

        def replace() -> None:
            for actor in self._actors:
                self.world.unload(actor)
            self.world = World(level, routes, progress, self._actors, self._ctx.mailbox, self._ctx.get(Stage))
            self.world.publish()
            self._begun = True

        await self.ticker.call(replace)

    async def ask(self, fn: Callable[[World, *Args], T], *args: *Args) -> T:
        """Run `fn(world, *args)` on the world's thread, between two ticks. It works while paused."""

        def answer() -> T:
            result = fn(self.world, *args)
            self.world.publish()
            return result

        return await self.ticker.call(answer)

    def _tick(self, dt: float) -> None:
        if not self._begun or not dt:
            return
        steps = max(1, round(dt * HZ))  # fast-forward takes more steps, not longer ones
        for _ in range(steps):
            if self.world.lives:
                for manager in MANAGERS:
                    manager(self.world, dt / steps)
        self.world.time += dt
        self.world.publish()
