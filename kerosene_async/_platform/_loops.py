"""The event loop that suits this system, and the timers and descriptors that it and the GIL wait on."""

import asyncio
import contextlib
import select
import sys

# Windows counts waits in whole milliseconds. Below one, a thread that wants the GIL would spin.
LEAST_SWITCH_INTERVAL = 0.001 if sys.platform == "win32" else 0.0

_SIGNAL_CHECK = 0.1


def fast_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        from winloop import new_event_loop  # type: ignore[import-not-found, unused-ignore]
    else:
        from uvloop import new_event_loop
    loop: asyncio.AbstractEventLoop = new_event_loop()
    return loop


def wake_for_signals(loop: asyncio.AbstractEventLoop) -> None:
    """No signal interrupts select() on Windows, and asyncio's selector loop does not make up for that."""
    if sys.platform == "win32" and isinstance(loop, asyncio.SelectorEventLoop):
        loop.call_later(_SIGNAL_CHECK, wake_for_signals, loop)


def fine_timer() -> contextlib.AbstractContextManager[object]:
    """Inside the block, timed waits end within about a millisecond. Windows' default is 15.6 ms."""
    if sys.platform == "win32":
        from ._windows import _timer

        return _timer.fine_timer()
    return contextlib.nullcontext()


SELECT_TAKES_ONLY_SOCKETS = sys.platform == "win32"


def is_readable(descriptor: int) -> bool:
    """It does not wait, and unlike select() it takes a descriptor of any size. Always False on Windows."""
    if sys.platform == "win32":
        return False
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))
