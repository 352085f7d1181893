"""The game as the manual would have it written."""

import kerosene_async as ka

from .world import SAVE_EVERY, Creature, World, find_route


async def roam(creature: Creature) -> None:
    await ka.sleep(creature.rest)
    while True:
        route = await ka.to_thread(find_route, creature.place, creature.choose_goal())
        creature.take(route)
        while creature.walk(await ka.next_frame()):
            pass


class Roaming(ka.Game):
    def __init__(self, world: World) -> None:
        self.world = world

    async def setup(self, ctx: ka.Ctx) -> None:
        self.engine = ctx.engine
        ctx.autosave(self.world.save, self.world.snapshot, every=SAVE_EVERY, fork=True)
        for creature in self.world.creatures:
            ctx.spawn(roam(creature))

    async def update(self, frame: ka.Frame) -> None:
        self.world.update()

    async def render(self, frame: ka.Frame) -> None:
        self.world.render()
        if self.world.is_over:
            self.engine.stop()


def play(world: World) -> None:
    ka.run(Roaming(world))
