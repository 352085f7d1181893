"""Rooms, and the lobby that opens them. Each room is a scope, so what goes wrong in one stays there."""

import asyncio
import contextlib
import itertools
import json
import math
import random
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import kerosene_async as ka

from .scores import Scores

HZ = 30
MAX_ROOMS = 64
MAX_PLAYERS = 16  # in a room
MAX_ORDERS = 64  # from one player between two ticks
EMPTY_TICKS = 60 * HZ  # a room closes after this long with nobody in it

SIZE = 20.0
SPEED = 6.0
COINS = 8
HEADINGS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0), "stop": (0, 0)}

Point = tuple[float, float]


class Refused(Exception):
    """What a client asked for cannot be done. The message is for that client."""


class NoSuchRoom(Refused):
    pass


@dataclass
class Player:
    at: Point = (SIZE / 2, SIZE / 2)
    heading: Point = (0, 0)
    coins: int = 0
    orders: int = 0

    def steer(self, order: str) -> None:
        """The newest order wins, so orders never queue."""
        self.orders += 1
        if self.orders > MAX_ORDERS:
            raise Refused("too many orders: send one only when the direction changes")
        if order not in HEADINGS:
            raise Refused(f"an order is one of: {', '.join(HEADINGS)}")
        self.heading = HEADINGS[order]

    def move(self, dt: float) -> None:
        x, y = (at + way * SPEED * dt for at, way in zip(self.at, self.heading, strict=True))
        self.at = round(x % SIZE, 3), round(y % SIZE, 3)
        self.orders = 0


class Room:
    def __init__(self, scope: ka.Scope) -> None:
        self.scope = scope
        self.scores = scope.get(Scores)
        self.random = random.Random(scope.name)
        self.players: dict[str, Player] = {}
        self.coins = [self.drop_coin() for _ in range(COINS)]
        self.route: list[Point] = []
        self.planner: ka.Job[None] | None = None
        self.ticks = 0
        self.state = self.describe()
        self.changed = asyncio.Event()
        # An exception in a scope's service closes that scope, and nothing else.
        self.ticking = scope.service("tick", self.run(), priority=ka.Priority.HIGH)
        self.ticking.add_done_callback(lambda job: self.announce())

    async def run(self) -> None:
        last_occupied = 0
        while self.ticks - last_occupied < EMPTY_TICKS:
            await ka.next_frame()
            self.tick(1 / HZ)
            self.state = self.describe()
            self.announce()
            if self.players:
                last_occupied = self.ticks
        await self.scope.aclose()

    def tick(self, dt: float) -> None:
        self.ticks += 1
        for name, player in self.players.items():
            player.move(dt)
            for index, coin in enumerate(self.coins):
                if math.dist(player.at, coin) < 1:
                    self.coins[index] = self.drop_coin()
                    player.coins += 1
                    self.scores.record(name, player.coins)

    def drop_coin(self) -> Point:
        return self.random.randrange(int(SIZE)), self.random.randrange(int(SIZE))

    def describe(self) -> str:
        players = {name: {"at": each.at, "coins": each.coins} for name, each in self.players.items()}
        return json.dumps({"tick": self.ticks, "players": players, "coins": self.coins, "route": self.route})

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def states(self) -> AsyncIterator[str]:
        """The newest state after each tick, until the room closes. A slow reader misses some; none queue."""
        while not self.ticking.done():
            await self.changed.wait()
            if not self.ticking.done():
                yield self.state

    @contextlib.contextmanager
    def seat(self, name: str) -> Iterator[Player]:
        if name in self.players:
            raise Refused(f"{name} is here already: choose another name")
        if len(self.players) >= MAX_PLAYERS:
            raise Refused(f"the room has {MAX_PLAYERS} players: join another")
        player = self.players[name] = Player()
        try:
            yield player
        finally:
            del self.players[name]

    def plan_route(self) -> None:
        """Start the search, unless one is under way. The job is the room's, so it ends with the room."""
        if self.planner is None or self.planner.done():
            self.planner = self.scope.spawn(self.find_route(), priority=ka.Priority.LOW)

    async def find_route(self) -> None:
        """Try every order of the coins. That is many frames of work, done in the time between them."""
        best, shortest = tuple(self.coins), math.inf
        for route in itertools.permutations(best):
            if (length := sum(map(math.dist, route, route[1:]))) < shortest:
                best, shortest = route, length
            await ka.maybe_yield()
        self.route = list(best)


class Lobby(ka.Module):
    name = "lobby"

    async def start(self, ctx: ka.Ctx) -> None:
        self.ctx = ctx
        self.rooms: dict[str, Room] = {}

    def open(self, name: str) -> Room:
        if name in self.rooms:
            raise Refused(f"there is a room called {name} already: join it, or choose another name")
        if len(self.rooms) >= MAX_ROOMS:
            raise Refused(f"there are {MAX_ROOMS} rooms: join one, or try again later")
        room = self.rooms[name] = Room(self.ctx.scope(name))
        room.ticking.add_done_callback(lambda job: self.rooms.pop(name))
        return room

    def find(self, name: str) -> Room:
        if name not in self.rooms or self.rooms[name].scope.closed:
            raise NoSuchRoom(f"there is no room called {name}: open it first")
        return self.rooms[name]
