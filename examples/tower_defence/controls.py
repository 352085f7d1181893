"""Keys and the mouse."""

from collections.abc import Awaitable, Callable
from typing import TypeVarTuple

import pygame

import kerosene_async as ka

from .campaign import Campaign
from .levels import Cell, cell_at
from .orders import Refused
from .rules import TOWERS
from .stage import Stage
from .window import CARDS, FIELD, WAVE_BUTTON

Args = TypeVarTuple("Args")

MOST_ORDERS = 32


class Controls(ka.Module):
    name = "controls"

    async def start(self, ctx: ka.Ctx) -> None:
        self.chosen = "bolt"
        self.pointed: Cell | None = None
        self.overlay = True
        self._ctx = ctx
        self._stage, self._campaign = ctx.get(Stage), ctx.get(Campaign)
        self._orders = ka.Counter()

    async def update(self, frame: ka.Frame) -> None:
        for event in pygame.event.get():
            match event.type:
                case pygame.QUIT:
                    self._ctx.engine.stop()
                case pygame.KEYDOWN:
                    self._press(event.key)
                case pygame.MOUSEBUTTONDOWN:
                    self._point(event.pos)
                    self._click(event.pos, event.button)
                case pygame.MOUSEMOTION:
                    self._point(event.pos)
                case pygame.WINDOWLEAVE:
                    self.pointed = None

    def _press(self, key: int) -> None:
        clock = self._ctx.engine.clock
        match key:
            case pygame.K_1 | pygame.K_2 | pygame.K_3 | pygame.K_4:
                self.chosen = list(TOWERS)[key - pygame.K_1]
            case pygame.K_SPACE:
                self._order(self._campaign.call_wave)
            case pygame.K_p:
                clock.paused = not clock.paused
            case pygame.K_f:
                clock.scale = 2 if clock.scale == 1 else 1
            case pygame.K_TAB:
                self.overlay = not self.overlay
            case pygame.K_ESCAPE:
                self._ctx.engine.stop()

    def _point(self, position: tuple[int, int]) -> None:
        x, y = position
        self.pointed = cell_at((x - FIELD.left, y - FIELD.top)) if FIELD.collidepoint(position) else None

    def _click(self, position: tuple[int, int], button: int) -> None:
        campaign, cell = self._campaign, self.pointed
        if button == pygame.BUTTON_RIGHT and cell:
            self._order(campaign.sell, cell)
        elif button != pygame.BUTTON_LEFT:
            return
        elif cell and cell in campaign.towers:
            self._order(campaign.upgrade, cell)
        elif cell:
            self._order(campaign.build, self.chosen, cell)
        elif WAVE_BUTTON.collidepoint(position):
            self._order(campaign.call_wave)
        else:
            self.chosen = next((kind for kind in CARDS if CARDS[kind].collidepoint(position)), self.chosen)

    def _order(self, give: Callable[[*Args], Awaitable[None]], *args: *Args) -> None:
        """An order may take several frames, so it is a job of this module and not of the frame."""

        async def carry_out() -> None:
            try:
                await give(*args)
            except Refused as refusal:
                self._stage.announce(str(refusal))

        if self._orders.value < MOST_ORDERS:
            self._ctx.spawn(carry_out(), counter=self._orders, name="order")
        else:
            self._stage.announce("Too many orders at once")
