"""The module that every host runs: lanterns rise over hills that stream in as they slide past."""

import itertools
import math
import random
from dataclasses import dataclass

from PIL import Image

import kerosene_async as ka

from . import art

TITLE = "Lantern festival"


@dataclass(eq=False)
class Lantern:
    x: float
    y: float
    size: int


class Festival(ka.Module):
    """After each frame, `picture` is what the host should show."""

    name = "festival"

    async def start(self, ctx: ka.Ctx) -> None:
        self._ctx, self._clock = ctx, ctx.engine.clock
        self._sky = self.picture = await ctx.streaming.run(art.sky)
        self.panels: dict[art.Ridge, dict[int, Image.Image]] = {ridge: {} for ridge in art.RIDGES}
        self.lanterns: list[Lantern] = []
        self.released = 0
        for ridge in art.RIDGES:
            ctx.service(f"ridge {ridge.height}", self._stream(ridge), priority=ka.Priority.LOW)
        ctx.service("crowd", self._keep_releasing())

    async def stop(self, ctx: ka.Ctx) -> None:
        print(f"The festival is over. Lanterns released: {self.released}")

    def release(self, x: float, y: float, size: int = art.LANTERN_SIZES[-1]) -> None:
        """Send up a lantern. The host calls this between ticks, on a click."""
        self.released += 1
        self._ctx.spawn(self._fly(Lantern(x, y, size)), priority=ka.Priority.HIGH)

    async def _fly(self, lantern: Lantern) -> None:
        """A HIGH script steps before `render`, so each move shows in the frame that made it."""
        self.lanterns.append(lantern)
        x, y, began, sway = lantern.x, lantern.y, self._clock.time, random.uniform(0.6, 1.2)
        while lantern.y > -lantern.size:
            await ka.next_frame()
            age = self._clock.time - began
            lantern.x = x + lantern.size * (math.sin(age * sway) - age) / 6
            lantern.y = y - lantern.size * age * 0.7
        self.lanterns.remove(lantern)

    async def _keep_releasing(self) -> None:
        while True:
            self.release(random.uniform(0, art.WIDTH + 80), art.HEIGHT - 20, random.choice(art.LANTERN_SIZES))
            await ka.sleep(random.uniform(0.05, 0.3))

    async def _stream(self, ridge: art.Ridge) -> None:
        """Paint each panel on the streaming pool before it comes into view, and drop those that have left."""
        panels, kept = self.panels[ridge], art.WIDTH // art.PANEL_WIDTH + 2
        for number in itertools.count():
            await self._wait_until_passed(ridge, number - kept)
            panels.pop(number - kept, None)
            panels[number] = await self._ctx.streaming.load((ridge, number), art.panel, ridge, number)

    async def _wait_until_passed(self, ridge: art.Ridge, number: int) -> None:
        if (seconds := (number + 1) * art.PANEL_WIDTH / ridge.speed - self._clock.time) > 0:
            await ka.sleep(seconds)

    async def render(self, frame: ka.Frame) -> None:
        self.picture = self._sky.copy()
        *behind, nearest = art.RIDGES
        for ridge in behind:
            self._draw_ridge(ridge)
        for lantern in sorted(self.lanterns, key=lambda lantern: lantern.size):
            image, half = art.lantern(lantern.size), lantern.size / 2
            self.picture.paste(image, (round(lantern.x - half), round(lantern.y - half)), image)
        self._draw_ridge(nearest)

    def _draw_ridge(self, ridge: art.Ridge) -> None:
        passed = round(ridge.speed * self._clock.time)
        for number, mask in self.panels[ridge].items():
            self.picture.paste(
                ridge.colour, (number * art.PANEL_WIDTH - passed, art.HEIGHT - ridge.height), mask
            )
