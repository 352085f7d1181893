"""A player for when there is none. It gives the same orders as a person does."""

import contextlib
import itertools
import math

import kerosene_async as ka

from . import rules
from .campaign import Campaign
from .levels import COLUMNS, ROWS, Cell, cell_at, centre
from .orders import Refused
from .stage import Stage

SHOPPING = ("bolt", "bolt", "mortar", "bolt", "frost", "mortar", "bolt", "frost", "mortar")


async def play(campaign: Campaign, stage: Stage) -> None:
    while True:
        await ka.sleep(0.3)
        with contextlib.suppress(Refused):
            if not await _spend(campaign, stage.status.gold) and (
                stage.status.countdown or not stage.status.wave
            ):
                await campaign.call_wave()


async def _spend(campaign: Campaign, gold: int) -> bool:
    """Buy the next thing on the list, if there is gold enough."""
    if len(campaign.towers) < len(SHOPPING):
        kind = SHOPPING[len(campaign.towers)]
        if gold < rules.TOWERS[kind].price:
            return False
        for cell in await _best_sites(campaign, kind):
            with contextlib.suppress(Refused):
                await campaign.build(kind, cell)
                return True
        return False
    for tower in sorted(campaign.towers.values(), key=lambda tower: tower.rank):
        if price := rules.upgrade_price(tower.kind, tower.rank):
            if gold >= price:
                await campaign.upgrade(tower.cell)
            return gold >= price
    return False


async def _best_sites(campaign: Campaign, kind: str) -> list[Cell]:
    """The few cells beside the trail from which a tower would cover the most of it."""
    trail, reach = campaign.trail, rules.reach(kind, 1)
    taken = {cell_at(point) for point in trail} | campaign.towers.keys()
    cover = {}
    for cell in itertools.product(range(COLUMNS), range(ROWS)):
        await ka.maybe_yield()
        if campaign.field.level.is_ground(cell) and cell not in taken:
            site = centre(cell)
            cover[cell] = sum(math.dist(site, point) < reach for point in trail)
    return sorted(cover, key=lambda cell: -cover[cell])[:3]
