"""Holds the chunks around the player. The cache orders their loads, and drops what is no longer held."""

import kerosene_async as ka

from .files import chunk_name
from .land import Chunk, Land, key_of, keys_around, make_chunk
from .saves import Saves
from .terrain import Cell, Key


class Chunks:
    def __init__(self, ctx: ka.Ctx, assets: ka.Assets) -> None:
        self.land = Land()
        self.held: dict[Key, ka.AssetHandle[Chunk]] = {}
        self._assets, self._saves, self._streaming = assets, ctx.get(Saves), ctx.streaming

    def follow(self, x: float, y: float) -> None:
        wanted = keys_around(x, y)
        for key in self.held.keys() - wanted.keys():
            self.held.pop(key).release()
        for key, distance in wanted.items():
            if key not in self.held:
                self.held[key] = self._assets.request(
                    key, self._load, key, priority=ka.Priority.MEDIUM, order=distance
                )
            elif not self.held[key].ready:
                self.held[key].order = distance
        self.land.update({key: handle.value for key, handle in self.held.items() if handle.ready}, x, y)

    def toggle_lantern(self, cell: Cell) -> None:
        key = key_of(cell)
        if chunk := self.land.chunks.get(key):
            lanterns = chunk.lanterns ^ {cell}
            if self._saves.put(chunk_name(key), lanterns):
                chunk.lanterns = lanterns

    async def _load(self, key: Key) -> Chunk:
        lanterns = await self._saves.get(chunk_name(key))
        return await self._streaming.run(make_chunk, key, lanterns)
