"""A thread sends 100,000 messages as fast as it can, and the main thread handles them in order."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import (
    TALLY,
    Benchmark,
    Metric,
    Sample,
    Side,
    Target,
    ratio,
    run_script,
    sized,
    timed,
)
from benchmarks._harness.hosts import on_stock_loop, on_uvloop

MESSAGES = sized(100_000, quick=2000)
CAPACITY = 16_384  # the mailbox's default


class Receiver:
    def __init__(self) -> None:
        self.finished = asyncio.Event()

    def handle(self, number: int) -> None:
        TALLY.count += TALLY.count == number
        if number == MESSAGES - 1:
            self.finished.set()

    async def wait(self) -> None:
        await self.finished.wait()
        self.finished.clear()


async def measure(send: Callable[[], None], receive: Callable[[], Awaitable[object]]) -> Sample:
    async def once() -> None:
        sender = threading.Thread(target=send)
        sender.start()
        await receive()
        sender.join()

    return await timed(once, MESSAGES, "messages in order")


async def with_mailbox() -> Sample:
    def send() -> None:
        for number in range(MESSAGES):
            mailbox.post(number)

    receiver = Receiver()
    async with ka.Engine(workers=1, max_mail=CAPACITY) as engine:
        mailbox = engine.mailbox
        mailbox.on(int, receiver.handle)
        return await measure(send, receiver.wait)


async def with_call_soon() -> Sample:
    def send() -> None:
        for number in range(MESSAGES):
            loop.call_soon_threadsafe(handle, number)

    loop, receiver = asyncio.get_running_loop(), Receiver()
    handle = receiver.handle
    return await measure(send, receiver.wait)


async def with_deque() -> Sample:
    """What a careful user writes by hand: a deque, and one wake-up of the loop for all that is in it."""

    def send() -> None:
        nonlocal woken
        for number in range(MESSAGES):
            mail.append(number)
            if not woken:
                woken = True
                loop.call_soon_threadsafe(deliver)

    def deliver() -> None:
        nonlocal woken
        woken = False  # before counting, or a message added in between would wait for ever
        for _ in range(len(mail)):
            handle(mail.popleft())

    mail: deque[int] = deque()
    loop, receiver, woken = asyncio.get_running_loop(), Receiver(), False
    handle = receiver.handle
    return await measure(send, receiver.wait)


async def with_janus() -> Sample:
    import janus

    def send() -> None:
        for number in range(MESSAGES):
            put(number)

    async def receive() -> None:
        while not receiver.finished.is_set():
            handle(await get())
            for _ in range(queue.async_q.qsize()):  # cheaper than awaiting each
                handle(get_nowait())
        await receiver.wait()

    receiver, queue = Receiver(), janus.Queue(CAPACITY)
    handle = receiver.handle
    put, get, get_nowait = queue.sync_q.put, queue.async_q.get, queue.async_q.get_nowait
    sample = await measure(send, receive)
    await queue.aclose()
    return sample


OURS, CALL_SOON = "kerosene mailbox", "call_soon_threadsafe"
UNBOUNDED = "no limit, so a fast sender is never held back"

BENCHMARK = Benchmark(
    "Messages from a thread to the main one",
    [Metric("time", "ns per message")],
    [
        Side(OURS, on_uvloop(with_mailbox), "ours"),
        Side(CALL_SOON, on_uvloop(with_call_soon), note=UNBOUNDED),
        Side("call_soon_threadsafe, stock loop", on_stock_loop(with_call_soon), note=UNBOUNDED),
        Side("hand-written deque", on_uvloop(with_deque), note=UNBOUNDED),
        Side("janus", on_uvloop(with_janus), needs=["janus"]),
    ],
    [Target("speed against call_soon_threadsafe", ratio(CALL_SOON, OURS), "at least", 3, build="compiled")],
    rounds=5,
)

if __name__ == "__main__":
    run_script(__file__)
