"""Draws the bars, the shop, notices and the engine's overlay."""

import functools
from typing import Any

import pygame

import kerosene_async as ka

from . import rules
from .art.brush import COLOURS, Canvas, darker, faded, text
from .art.sprites import picture
from .campaign import Campaign
from .controls import Controls
from .levels import centre
from .messages import TURNS, Look
from .stage import Stage
from .window import CARDS, FIELD, SHOP, TOP_BAR, WAVE_BUTTON, Window

HELP = "Click to build or upgrade  ·  Right-click to sell  ·  P pause  ·  F fast  ·  Tab overlay  ·  Esc quit"


class Hud(ka.Module):
    name = "hud"

    async def start(self, ctx: ka.Ctx) -> None:
        self._screen, self._engine = ctx.get(Window).screen, ctx.engine
        self._stage, self._campaign, self._controls = ctx.get(Stage), ctx.get(Campaign), ctx.get(Controls)
        self._readings: list[tuple[str, str]] = []

    async def render(self, frame: ka.Frame) -> None:
        self._draw_top_bar()
        self._draw_shop()
        self._draw_wave_button()
        if self._controls.overlay:
            if frame.index % 20 == 0 or not self._readings:
                self._readings = self._read_engine()
            self._draw_overlay()
        self._draw_tooltip()
        self._draw_notices()

    def _put(self, image: pygame.Surface, **anchor: Any) -> pygame.Rect:
        return self._screen.blit(image, image.get_rect(**anchor))

    def _pill(self, words: str, size: int, colour: str = "paper", **anchor: Any) -> None:
        label = text(words, size, colour)
        box = label.get_rect().inflate(size + 4, size // 2 + 4).move_to(**anchor).clamp(FIELD)
        self._put(_panel(*box.size), center=box.center)
        self._put(label, center=box.center)

    def _draw_top_bar(self) -> None:
        status, level, y = self._stage.status, self._campaign.field.level, TOP_BAR.centery
        self._screen.fill(COLOURS["ink"], TOP_BAR)
        for x, icon, value in (14, "danger", status.lives), (94, "gold", status.gold):
            self._put(_icon(icon), midleft=(x, y))
            self._put(text(str(value), 30, icon), midleft=(x + 30, y + 1))
        self._put(text(f"{level.number}  ·  {level.name}", 26), midright=(TOP_BAR.centerx + 10, y + 1))
        for wave in range(1, len(rules.WAVES) + 1):
            colour = "gold" if wave == status.wave else "dim" if wave < status.wave else "panel"
            pygame.draw.aacircle(self._screen, COLOURS[colour], (TOP_BAR.centerx + 16 + 18 * wave, y), 6)
        best = text(f"best {max(self._campaign.best, status.score):,}", 20, "dim")
        left = self._put(best, midright=(TOP_BAR.right - 14, y + 2)).left
        self._put(text(f"{status.score:,}", 30), midright=(left - 14, y + 1))

    def _draw_shop(self) -> None:
        self._screen.fill(COLOURS["ink"], SHOP)
        for key, (kind, card) in enumerate(CARDS.items(), 1):
            tower = rules.TOWERS[kind]
            pygame.draw.rect(self._screen, COLOURS["panel"], card, border_radius=9)
            if kind == self._controls.chosen:
                pygame.draw.rect(self._screen, COLOURS[kind], card, 2, border_radius=9)
            self._put(picture(Look(kind, turn=TURNS * 7 // 8, variant=1)), center=(card.x + 30, card.centery))
            self._put(text(f"{key}  {kind.title()}", 22), topleft=(card.x + 60, card.y + 11))
            self._put(text(tower.blurb, 18, "dim"), topleft=(card.x + 60, card.y + 33))
            colour = "gold" if self._stage.status.gold >= tower.price else "danger"
            self._put(text(str(tower.price), 22, colour), topright=(card.right - 10, card.y + 11))

    def _draw_wave_button(self) -> None:
        status, (x, y) = self._stage.status, WAVE_BUTTON.center
        if not status.can_call_wave:
            title, hint = f"Wave {status.wave} of {len(rules.WAVES)}", "hold the line"
        elif status.countdown:
            title, hint = f"Wave {status.wave + 1} in {status.countdown}", "Space: now, for a bonus"
        else:
            title, hint = f"Call wave {status.wave + 1}", "Space: double bonus" if status.wave else "Space"
        fill = darker(COLOURS["good"], 0.55) if status.can_call_wave else COLOURS["panel"]
        pygame.draw.rect(self._screen, fill, WAVE_BUTTON, border_radius=9)
        self._put(text(title, 24), center=(x, y - 9))
        self._put(text(hint, 18, "good" if status.can_call_wave else "dim"), center=(x, y + 12))

    def _draw_tooltip(self) -> None:
        if (cell := self._controls.pointed) and (tower := self._campaign.towers.get(cell)):
            words = f"Right-click: sell for {rules.refund(tower.kind, tower.rank)}"
            if price := rules.upgrade_price(tower.kind, tower.rank):
                words = f"Click: upgrade for {price}  ·  {words}"
            x, y = centre(cell)
            self._pill(words, 19, midbottom=(x, FIELD.top + y - 28))

    def _draw_notices(self) -> None:
        stage, clock = self._stage, self._engine.clock
        if stage.status.outcome == "won":
            self._pill(f"{self._campaign.field.level.name} is safe!", 56, "gold", center=FIELD.center)
        elif stage.status.outcome == "lost":
            self._pill("The lantern is out. Try again!", 56, "danger", center=FIELD.center)
        if stage.notice_for > 0:
            self._pill(stage.notice, 28, midtop=(FIELD.centerx, FIELD.top + 16))
        elif clock.paused:
            self._pill("Paused  ·  P to play on", 36, "gold", midtop=(FIELD.centerx, FIELD.top + 16))
        if clock.paused or not stage.status.wave:
            self._pill(HELP, 20, bottomleft=(10, FIELD.bottom - 10))
        elif clock.scale != 1:
            self._pill(f"speed x{clock.scale:g}", 20, "gold", bottomleft=(10, FIELD.bottom - 10))

    def _read_engine(self) -> list[tuple[str, str]]:
        stats = self._engine.stats()
        world = next((ticker for ticker in stats.tickers if ticker.name == "simulation-world"), None)
        return [
            ("main thread", f"{stats.frames.fps:.0f} fps"),
            (
                "world thread" if world and world.threaded else "world, in frame",
                f"{world.rate if world else 0:.0f} Hz",
            ),
            ("messages", f"{stats.mail.per_second:,.0f} /s"),
            ("sprites", str(len(self._stage.sprites))),
            ("next level", "ready" if self._campaign.upcoming.done() else "streaming"),
        ]

    def _draw_overlay(self) -> None:
        panel = _panel(176, 14 + 17 * len(self._readings))
        box = self._put(panel, bottomright=FIELD.move(-8, -8).bottomright)
        for line, (name, value) in enumerate(self._readings):
            self._put(text(name, 18, "dim"), topleft=(box.left + 10, box.top + 9 + 17 * line))
            self._put(text(value, 18), topright=(box.right - 10, box.top + 9 + 17 * line))


@functools.lru_cache(maxsize=32)
def _panel(width: int, height: int) -> pygame.Surface:
    canvas = Canvas(width, height, zoom=2)
    canvas.slab(faded(COLOURS["ink"], 0.82), (0, 0), width, height, 9)
    return canvas.finish()


@functools.cache
def _icon(name: str) -> pygame.Surface:
    canvas, colour = Canvas(24, 24), COLOURS[name]
    if name == "gold":
        canvas.disc(colour, (0, 0), 10)
        canvas.disc(darker(colour), (0, 0), 7, 1.5)
    else:
        canvas.disc(colour, (-5, -4), 6)
        canvas.disc(colour, (5, -4), 6)
        canvas.shape(colour, (-9.6, 0), (0, -3), (9.6, 0), (0, 10))
    return canvas.finish()
