"""Starcatcher. `python -m examples.browser` serves it, and `python -m examples.browser.game` runs it here."""

import math
import random
import sys
from dataclasses import dataclass

import kerosene_async as ka

from . import sky
from .chores import Chores

if sys.platform == "emscripten":
    from .canvas import Screen
else:
    from .window import Screen

WIDTH, HEIGHT = 720, 405
SCROLL, THRUST = 60, 260  # pixels a second
STEERING = {"left": -1, "a": -1, "right": 1, "d": 1, "up": -1j, "w": -1j, "down": 1j, "s": 1j}
HELP = "Click, or use the arrows, to catch stars.   P: pause   B: 200 busy jobs"


@dataclass(eq=False)
class Spot:
    at: complex
    radius: float
    colour: str


class Starcatcher(ka.Game):
    def modules(self) -> list[ka.Module]:
        return [Screen("Starcatcher", WIDTH, HEIGHT), Chores()]

    async def setup(self, ctx: ka.Ctx) -> None:
        self.engine, self.clock = ctx.engine, ctx.engine.clock
        self.screen, self.chores = ctx.get(Screen), ctx.get(Chores)
        self.assets = ctx.assets(4 * 2**20, limit=2)
        self.sectors: dict[int, ka.AssetHandle] = {}
        self.spots: list[Spot] = []
        self.ship = self.target = complex(WIDTH / 4, HEIGHT / 2)
        self.score = 0
        self.status = ""
        ctx.spawn(self.send_stars())
        ctx.spawn(self.report())

    async def update(self, frame: ka.Frame) -> None:
        for key in self.screen.take_presses():
            if key == "p":
                self.clock.paused = not self.clock.paused
            elif key == "b":
                self.chores.toggle()
        for click in self.screen.take_clicks():
            self.target = click
        if push := sum(STEERING.get(key, 0) for key in self.screen.held):
            ahead = self.ship + 20 * push
            self.target = complex(min(max(ahead.real, 0), WIDTH), min(max(ahead.imag, 0), HEIGHT))
        if way := self.target - self.ship:
            self.ship += way * min(1, THRUST * frame.dt / abs(way))
        self.stream_sky()

    def stream_sky(self) -> None:
        """Hold the sectors on screen and two more, and load the nearest first."""
        first = int(self.clock.time * SCROLL // sky.WIDTH)
        wanted = range(first, first + WIDTH // sky.WIDTH + 3)
        for index in self.sectors.keys() - wanted:
            self.sectors.pop(index).release()
        for index in wanted - self.sectors.keys():
            self.sectors[index] = self.assets.request(
                index, sky.paint, index, finish=self.screen.picture, size=4 * sky.WIDTH * HEIGHT, order=index
            )

    async def send_stars(self) -> None:
        async for _ in ka.every(0.7):
            ka.spawn(self.star(random.uniform(70, HEIGHT - 70)))

    async def star(self, height: float) -> None:
        """A script: it weaves across the screen, and bursts if it is caught."""
        self.spots.append(spot := Spot(complex(WIDTH + 10, height), 7, "#ffd866"))
        born = self.clock.time
        while abs(spot.at - self.ship) > 24 and spot.at.real > -10:
            age = self.clock.time - born
            spot.at = complex(WIDTH + 10 - 2 * SCROLL * age, height + 30 * math.sin(2 * age))
            await ka.next_frame()
        self.spots.remove(spot)
        if spot.at.real > -10:
            self.score += 1
            for n in range(8):
                ka.spawn(self.spark(spot.at, 1j ** (n / 2)))

    async def spark(self, at: complex, direction: complex) -> None:
        self.spots.append(spot := Spot(at, 4, "#fff4d0"))
        born = self.clock.time
        while (age := self.clock.time - born) < 0.5:
            spot.at, spot.radius = at + 110 * age * direction, 4 - 7 * age
            await ka.next_frame()
        self.spots.remove(spot)

    async def report(self) -> None:
        before = 0.0
        async for seconds in ka.every(1, unscaled=True):
            stats = self.engine.stats()
            worked = stats.modules[self.chores.name].seconds
            self.status = f"{stats.frames.fps:.0f} fps    busy jobs: {(worked - before) / seconds:.0%}"
            before = worked

    async def render(self, frame: ka.Frame) -> None:
        screen = self.screen
        screen.clear("#0a0c20")
        for index, sector in self.sectors.items():
            if sector.ready:
                screen.draw(sector.value, index * sky.WIDTH - round(self.clock.time * SCROLL))
        for spot in self.spots:
            screen.circle(spot.at, spot.radius, spot.colour)
        screen.circle(self.ship - 14, 6 + 2 * math.sin(30 * self.clock.time), "#ff8a5c")
        screen.circle(self.ship, 14, "#d8ecff")
        screen.circle(self.ship + 5 - 2j, 6, "#2f6fd0")
        screen.text(f"Stars: {self.score}    {'Paused' if self.clock.paused else self.status}", 14 + 12j)
        screen.text(HELP, complex(14, HEIGHT - 28))


if __name__ == "__main__":
    ka.run(Starcatcher())
