"""python -m examples.tower_defence"""

import argparse
import asyncio
import math
import os
from pathlib import Path

import kerosene_async as ka

from .game import TowerDefence
from .window import Window

HEADLESS_SECONDS, HEADLESS_SPEED = 5.0, 4


class Demo(TowerDefence):
    """The game with a time limit, and a summary at its end."""

    seconds: float | None = None

    async def setup(self, ctx: ka.Ctx) -> None:
        await super().setup(ctx)
        if ctx.get(Window).headless:
            self.seconds = self.seconds or HEADLESS_SECONDS
            ctx.engine.clock.scale = HEADLESS_SPEED
            print(
                f"No display: playing by itself for {self.seconds:g} s, at {HEADLESS_SPEED}x speed.",
                flush=True,
            )
        if self.seconds:
            ctx.service("time limit", self._end_after(self.seconds, ctx.engine))

    async def _end_after(self, seconds: float, engine: ka.Engine) -> None:
        await asyncio.sleep(seconds)
        stats = engine.stats()
        frames, world = stats.frames, stats.tickers[0]
        where = "on its own thread" if world.threaded else "inside the frame"
        print(f"battle  {await self.battle()}")
        print(f"frames  {frames.count}, at {frames.fps:.1f} fps; median {frames.time.p50 * 1000:.1f} ms each")
        print(f"vsync   {f'at {frames.refresh_rate:.1f} Hz' if frames.refresh_rate else 'none'}")
        print(f"world   {world.ticks} ticks, at {world.rate:.1f} Hz, {where}")
        print(f"mail    {stats.mail.delivered:,} messages, {stats.mail.per_second:,.0f} a second")
        engine.stop()


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.tower_defence", description="A small tower defence.")
    parser.add_argument("--save", type=Path, metavar="FILE", help="instead of the one in your data folder")
    parser.add_argument("--autoplay", action="store_true", help="watch it play itself; your save is not used")
    parser.add_argument("--headless", action="store_true", help="open no window, even if there is a display")
    parser.add_argument("--no-vsync", dest="vsync", action="store_false", help="do not wait for the display")
    parser.add_argument("--seconds", type=float, help="stop after this long, and print a summary")
    options = parser.parse_args()
    if options.seconds is not None and not 0 < options.seconds < math.inf:
        parser.error(f"--seconds must be a number above 0, not {options.seconds}")
    if options.headless:
        os.environ["SDL_VIDEODRIVER"] = "dummy"
    game = Demo(options.save, autoplay=options.autoplay, vsync=options.vsync)
    game.seconds = options.seconds
    try:
        ka.run(ka.Engine(game=game, vsync=game.vsync))
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
