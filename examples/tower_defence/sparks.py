"""Sparks and floating numbers. They change nothing in the world, so the main thread moves them."""

import random
from dataclasses import dataclass

from pygame import Vector2

import kerosene_async as ka

from .levels import Point

MOST = 400


@dataclass(slots=True)
class Spark:
    earlier: Vector2  # one fixed step ago
    position: Vector2
    velocity: Vector2
    life: float
    colour: str
    text: str = ""


class Sparks:
    def __init__(self) -> None:
        self.live: list[Spark] = []
        self._random = random.Random(0)

    @ka.main_thread_only
    def burst(self, place: Point, colour: str, count: int) -> None:
        between = self._random.uniform
        for _ in range(min(count, MOST - len(self.live))):
            velocity = Vector2(between(50, 210), 0).rotate(between(0, 360))
            self.live.append(Spark(Vector2(place), Vector2(place), velocity, between(0.3, 0.6), colour))

    @ka.main_thread_only
    def label(self, place: Point, text: str) -> None:
        if len(self.live) < MOST:
            self.live.append(Spark(Vector2(place), Vector2(place), Vector2(0, -150), 0.8, "gold", text))

    def step(self, dt: float) -> None:
        for spark in self.live:
            spark.earlier, spark.position = spark.position, spark.position + spark.velocity * dt
            spark.velocity *= 1 - 5 * dt
            spark.life -= dt
        self.live = [spark for spark in self.live if spark.life > 0]
