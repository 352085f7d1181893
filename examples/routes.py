"""Couriers ask networkx for routes across a city, while the game keeps 60 frames a second.

    python -m examples.routes [SECONDS]

One search takes several frames' worth of time, in a library that knows nothing of frames. An ambulance's
search goes ahead of those of the vans, even if theirs have begun.
"""

import argparse
import random
import statistics
import time

import networkx

import kerosene_async as ka

SIDE = 120  # crossings
VANS, RAINDROPS = 40, 20_000


class City(ka.Game):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.streets = networkx.grid_2d_graph(SIDE, SIDE)
        for _, _, street in self.streets.edges(data=True):
            street["weight"] = random.uniform(1, 5)
        self.crossings = list(self.streets)
        self.rain = [random.random() for _ in range(RAINDROPS)]
        self.intervals: list[float] = []
        self.waits: dict[str, list[float]] = {"ambulance": [], "van": []}

    async def setup(self, ctx: ka.Ctx) -> None:
        self.engine, self.pool = ctx.engine, ctx.pool("routes")
        ctx.spawn(self.drive("ambulance"), priority=ka.Priority.MEDIUM)
        for _ in range(VANS):
            ctx.spawn(self.drive("van"), priority=ka.Priority.LOW)

    async def drive(self, kind: str) -> None:
        here = random.choice(self.crossings)
        while True:
            asked_at, goal = time.perf_counter(), random.choice(self.crossings)
            route = await self.pool.run(networkx.dijkstra_path, self.streets, here, goal)
            self.waits[kind].append(time.perf_counter() - asked_at)
            for here in route:  # noqa: B007
                await ka.next_frame()

    async def update(self, frame: ka.Frame) -> None:
        self.rain = [(height - frame.dt) % 1 for height in self.rain]
        self.intervals.append(frame.real_dt)
        if sum(self.intervals) >= self.seconds and all(self.waits.values()):
            self.engine.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seconds", nargs="?", type=float, default=5.0)
    ka.run(city := City(parser.parse_args().seconds))
    intervals = city.intervals
    print(f"{1 / statistics.mean(intervals):.1f} fps; the longest frame took {max(intervals) * 1000:.0f} ms")
    for kind, waits in city.waits.items():
        print(f"{kind}: {len(waits)} routes, each in {statistics.median(waits) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
