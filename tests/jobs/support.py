"""Small job bodies that the job tests share."""

import asyncio
import inspect

import kerosene_async as ka

HIGH, MEDIUM, LOW = ka.Priority


async def give(value=None):
    return value


async def note(log, entry):
    log.append(entry)


async def fail(error):
    raise error


async def wait_on(awaitable):
    return await awaitable


async def forever():
    await asyncio.Future()


async def own_priority():
    return asyncio.current_task().priority


async def clean_up_slowly(log, gate):
    """Waits to be cancelled, then needs `gate` to finish its clean-up."""
    try:
        await forever()
    finally:
        log.append("cleaning")
        await gate.wait()
        log.append("cleaned")


async def fail_when_cancelled(error):
    try:
        await forever()
    except asyncio.CancelledError:
        raise error from None


def is_closed(coro):
    return inspect.getcoroutinestate(coro) == inspect.CORO_CLOSED


class Gauge:
    """Counts how many are inside `with gauge:` at once."""

    def __init__(self):
        self.now = self.peak = self.total = 0

    def __enter__(self):
        self.now += 1
        self.total += 1
        self.peak = max(self.peak, self.now)

    def __exit__(self, *error):
        self.now -= 1
