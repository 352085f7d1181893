"""Stream a level in the background while a heartbeat keeps its beat.

    python -m examples.level_load [FOLDER]

Each of 2,000 entities starts a job for each of its materials, and each material a job for each of its
textures. Counters join them, and 20 entities load at a time. The textures are the images under FOLDER
(the first 6,000); with no folder, the example draws its own.
"""

import argparse
import asyncio
import itertools
import random
import sys
import tempfile
import time
from collections.abc import Coroutine, Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw

import kerosene_async as ka

Material = tuple[Path, ...]  # its textures
Entity = tuple[Material, ...]

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tga", ".webp"}
BEAT = 0.01  # seconds from one heartbeat to the next


class Level:
    """Loads entities and keeps their textures. Any module can use it."""

    def __init__(self, ctx: ka.Ctx) -> None:
        self.ctx = ctx
        self.textures: dict[Path, Image.Image] = {}
        self.broken: dict[Path, str] = {}
        self.decoded: list[Path] = []
        self.entities = 0
        self.peak_jobs = 0

    async def load(self, entities: Sequence[Entity], limit: int | None = 20, progress: bool = False) -> None:
        """With `limit=None`, every entity starts at once."""
        at_once = max(len(entities), 1) if limit is None else limit
        await ka.map(self.load_entity, entities, limit=at_once, priority=ka.Priority.LOW, progress=progress)

    async def load_entity(self, entity: Entity) -> None:
        await self.join(self.load_material(material) for material in entity)
        self.entities += 1

    async def load_material(self, material: Material) -> None:
        await self.join(self.load_texture(path) for path in material)

    async def load_texture(self, path: Path) -> None:
        # Requests that overlap share one call, and later ones find what it left behind.
        if path not in self.textures and path not in self.broken:
            await self.ctx.streaming.load(path, self.decode, path)

    async def join(self, parts: Iterable[Coroutine[object, object, None]]) -> None:
        """Run each part as a job, at the caller's priority, and wait for them all."""
        counter = ka.Counter()
        for part in parts:
            ka.spawn(part, counter=counter)
        self.peak_jobs = max(self.peak_jobs, self.ctx.engine.scheduler.stats().live)
        await counter.wait()

    def decode(self, path: Path) -> None:
        """Runs on a streaming worker. It stores the outcome itself, so no request can miss it."""
        self.decoded.append(path)
        try:
            with Image.open(path) as image:
                self.textures[path] = image.convert("RGBA")
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            self.broken[path] = getattr(error, "strerror", None) or str(error)


class Loading(ka.Game):
    """Loads one level beside a heartbeat, then stops the engine."""

    def __init__(self, entities: Sequence[Entity], limit: int | None = 20, progress: bool = False) -> None:
        self.entities = entities
        self.limit = limit
        self.progress = progress
        self.level: Level | None = None
        self.seconds = 0.0
        self.delays: list[float] = []

    async def setup(self, ctx: ka.Ctx) -> None:
        ctx.service("heartbeat", self.heartbeat(), priority=ka.Priority.HIGH)
        ctx.service("load", self.load(ctx))  # a service, so that a bug in the load ends the program

    async def load(self, ctx: ka.Ctx) -> None:
        self.level = Level(ctx)
        started = time.perf_counter()
        await self.level.load(self.entities, self.limit, self.progress)
        self.seconds = time.perf_counter() - started
        ctx.engine.stop()

    async def heartbeat(self) -> None:
        while True:
            due = time.perf_counter() + BEAT
            await asyncio.sleep(BEAT)
            self.delays.append(max(0.0, time.perf_counter() - due))


def plan_level(images: Sequence[Path], count: int = 2000) -> list[Entity]:
    """Entities of two materials of three textures each, with much sharing. The same on every run."""
    deck = itertools.cycle(images)
    materials = [(next(deck), next(deck), next(deck)) for _ in range(count)]
    shared = random.Random(0)
    return [(material, shared.choice(materials)) for material in materials]


def find_images(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)


def draw_images(folder: Path, count: int = 200) -> list[Path]:
    dice = random.Random(0)
    for number in range(count):
        image = Image.new("RGB", (256, 256), tuple(dice.randbytes(3)))
        pen = ImageDraw.Draw(image)
        for _ in range(30):
            pen.circle(tuple(dice.randbytes(2)), dice.randint(4, 40), fill=tuple(dice.randbytes(3)))
        image.save(folder / f"texture-{number:03}.png", compress_level=1)
    return find_images(folder)


def report(game: Loading) -> None:
    if (level := game.level) is None:
        return
    for path, reason in sorted(level.broken.items()):
        print(f"Could not load {str(path)!r}: {reason}", file=sys.stderr)
    if level.entities < len(game.entities):
        print(f"Stopped after {level.entities:,} of {len(game.entities):,} entities")
        return
    print(f"Loaded {level.entities:,} entities in {game.seconds:.2f} s")
    print(f"Textures: {len(level.textures):,} loaded, {len(level.broken):,} broken")
    print(f"Files decoded: {len(level.decoded):,}")
    print(f"Peak live jobs: {level.peak_jobs:,}")
    print(f"Worst heartbeat delay: {max(game.delays, default=0) * 1000:.1f} ms in {len(game.delays):,} beats")


def main() -> int:
    parser = argparse.ArgumentParser(description="Stream a level of 2,000 entities beside a heartbeat.")
    parser.add_argument("folder", nargs="?", type=Path, help="images for textures (default: draw some)")
    folder = parser.parse_args().folder
    if folder is not None and not folder.is_dir():
        parser.error(f"{str(folder)!r} is not a folder: name one that holds images, or none to draw some")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            images = draw_images(Path(scratch)) if folder is None else find_images(folder)
            if not images:
                parser.error(f"{str(folder)!r} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
            game = Loading(plan_level(images), progress=True)
            try:
                ka.run(game)
            finally:
                report(game)
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
