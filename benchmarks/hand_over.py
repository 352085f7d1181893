"""Two jobs take turns: each wakes the other, then waits to be woken."""

import asyncio
import sys
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Side, Target, ratio, run_script, timed
from benchmarks._harness.hosts import in_scheduler, on_stock_loop, on_trio, on_uvloop

HAND_OVERS = 2000

# One player has the even turns and one the odd. The tally advances only on a turn taken in order.


async def with_counters() -> None:
    async def play(first: int, mine: ka.Counter, theirs: ka.Counter) -> None:
        for turn in range(first, HAND_OVERS, 2):
            await mine.wait()
            mine.add()
            TALLY.count += TALLY.count == turn
            theirs.done()

    even, odd = ka.Counter(), ka.Counter()
    odd.add()
    await asyncio.gather(ka.spawn(play(0, even, odd)), ka.spawn(play(1, odd, even)))


async def with_events() -> None:
    async def play(first: int, mine: asyncio.Event, theirs: asyncio.Event) -> None:
        for turn in range(first, HAND_OVERS, 2):
            await mine.wait()
            mine.clear()
            TALLY.count += TALLY.count == turn
            theirs.set()

    even, odd = asyncio.Event(), asyncio.Event()
    even.set()
    await asyncio.gather(play(0, even, odd), play(1, odd, even))


async def with_futures() -> None:
    async def play(me: int) -> None:
        for turn in range(me, HAND_OVERS, 2):
            await futures[me]
            futures[me] = create_future()
            TALLY.count += TALLY.count == turn
            futures[1 - me].set_result(None)

    create_future = asyncio.get_running_loop().create_future
    futures = [create_future(), create_future()]
    futures[0].set_result(None)
    await asyncio.gather(play(0), play(1))


async def with_trio() -> None:
    import trio

    async def play(me: int) -> None:
        for turn in range(me, HAND_OVERS, 2):
            await events[me].wait()
            events[me] = trio.Event()  # trio's cannot be cleared
            TALLY.count += TALLY.count == turn
            events[1 - me].set()

    events = [trio.Event(), trio.Event()]
    events[0].set()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(play, 0)
        nursery.start_soon(play, 1)


WORK = (HAND_OVERS, "turns in order")
OURS, EVENTS = "kerosene counters", "tasks with Events"

BENCHMARK = Benchmark(
    "Hand-over between two jobs",
    [Metric("time", "ns per hand-over")],
    [
        Side(OURS, in_scheduler(timed, with_counters, *WORK), "ours"),
        Side(EVENTS, on_uvloop(timed, with_events, *WORK)),
        Side("tasks with Events, stock loop", on_stock_loop(timed, with_events, *WORK)),
        Side("tasks with bare futures", on_uvloop(timed, with_futures, *WORK)),
        Side("trio with Events", on_trio(timed, with_trio, *WORK), needs=["trio"]),
    ],
    [Target("speed against tasks with Events", ratio(EVENTS, OURS), "at least", 2, build="compiled")],
    rounds=7,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
