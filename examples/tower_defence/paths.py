"""Path-finding: a job that is too long for one frame, so it gives way as it goes."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass

import kerosene_async as ka

from .levels import CELL, COLUMNS, ROWS, Cell, Level, Point, centre

FINE = 4  # nodes along a cell's side
SPACING = CELL / FINE
STEPS = [(dx, dy, math.hypot(dx, dy)) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]

Node = tuple[int, int]


@dataclass(frozen=True)
class Routes:
    """The way to the keep from everywhere. It never changes, so threads can share it."""

    onward: dict[Node, Node]
    cost: dict[Node, float]

    def reaches(self, point: Point) -> bool:
        return node_at(point) in self.onward

    def remaining(self, point: Point) -> float:
        return self.cost.get(node_at(point), math.inf)

    def waypoint(self, point: Point) -> Point | None:
        """Where to head for. Looking two nodes ahead rounds the corners."""
        node = self.onward.get(node_at(point))
        return None if node is None else middle(self.onward[node])

    def trail(self, start: Point) -> list[Point]:
        nodes = [node_at(start)]
        while (node := self.onward[nodes[-1]]) != nodes[-1]:
            nodes.append(node)
        return [middle(node) for node in nodes]


async def find_routes(level: Level, towers: Iterable[Cell] = ()) -> Routes:
    """Dijkstra's search, outwards from the keep."""
    tolls = await _tolls(level.obstacles | set(towers))
    goal = node_at(centre(level.keep))
    onward, cost = {goal: goal}, {goal: 0.0}
    frontier = [(0.0, goal)]
    while frontier:
        await ka.maybe_yield()
        so_far, node = heapq.heappop(frontier)
        if so_far > cost[node]:
            continue
        x, y = node
        for dx, dy, length in STEPS:
            near = x + dx, y + dy
            if near in tolls and (x + dx, y) in tolls and (x, y + dy) in tolls:  # no cutting corners
                total = so_far + length * tolls[near]
                if total < cost.get(near, math.inf):
                    onward[near], cost[near] = node, total
                    heapq.heappush(frontier, (total, near))
    return Routes(onward, cost)


async def _tolls(blocked: set[Cell]) -> dict[Node, float]:
    """What it costs to cross each open node: more beside a wall, so that creeps keep clear of it."""
    ground = {(column, row) for column in range(COLUMNS) for row in range(ROWS)} - blocked
    tolls = {}
    for x in range(COLUMNS * FINE):
        await ka.maybe_yield()
        for y in range(ROWS * FINE):
            if (x // FINE, y // FINE) in ground:
                corners = {((x + dx) // FINE, (y + dy) // FINE) for dx in (-1, 1) for dy in (-1, 1)}
                tolls[x, y] = 1.0 if corners <= ground else 5.0
    return tolls


def node_at(point: Point) -> Node:
    return int(point[0] // SPACING), int(point[1] // SPACING)


def middle(node: Node) -> Point:
    return (node[0] + 0.5) * SPACING, (node[1] + 0.5) * SPACING
