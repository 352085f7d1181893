"""The high scores. The server must not run on without them, so a failure here is fatal."""

import contextlib
import json
from pathlib import Path

import kerosene_async as ka

PLACES = 10


class Scores(ka.Module):
    name = "scores"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.best: dict[str, int] = {}  # replaced and never changed, so the ticker's thread needs no lock
        self.saved = self.best

    async def preload(self, ctx: ka.Ctx) -> None:
        self.best = self.saved = await ctx.streaming.run(self.load)

    async def start(self, ctx: ka.Ctx) -> None:
        ctx.ticker("save", lambda dt: self.save(), hz=1)  # on a thread, so a slow disk delays no room

    async def stop(self, ctx: ka.Ctx) -> None:
        await ctx.streaming.run(self.save)

    def record(self, player: str, coins: int) -> None:
        if coins > self.best.get(player, 0):
            ranked = sorted({**self.best, player: coins}.items(), key=lambda entry: -entry[1])
            self.best = dict(ranked[:PLACES])

    def load(self) -> dict[str, int]:
        if not self.path.exists():
            return {}
        with contextlib.suppress(ValueError):
            best = json.loads(self.path.read_text())
            if isinstance(best, dict) and all(isinstance(coins, int) for coins in best.values()):
                return best
        raise ValueError(f"{self.path} is not a table of scores: choose another file with --scores")

    def save(self) -> None:
        if (best := self.best) != self.saved:
            draft = self.path.with_name(f"{self.path.name}.new")
            draft.write_text(json.dumps(best))
            draft.replace(self.path)
            self.saved = best
