"""Reads standard input on the loop, whatever it is, and leaves it as it was found."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
import os
import re
import select
import sys
import threading
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import Future
from typing import Any

from ._command import MAX_LINE

_CHUNK = 4096


def descriptor(stream: Any) -> int | None:
    """None if the stream is closed, or is no real file."""
    try:
        os.fstat(fd := stream.fileno())
    except (AttributeError, OSError, ValueError):
        return None
    return int(fd)


def in_background(fd: int) -> bool:
    """Whether reading this terminal, or changing its modes, would get the process suspended."""
    try:
        return sys.platform != "win32" and os.tcgetpgrp(fd) != os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def keeping_flags(fd: int) -> Iterator[None]:
    """For around `add_reader`, in which uvloop makes a descriptor non-blocking and leaves it so.

    The flag is shared with the shell, and on a terminal with standard output, where print() would fail.
    """
    blocking = os.get_blocking(fd)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.set_blocking(fd, blocking)


async def read(fd: int) -> bytes:
    """What comes next; nothing at the end. It reads only when asked, so a fast writer has to wait."""
    while True:
        try:
            if sys.platform == "win32":
                return await _read_on_thread(fd)
            # Files and the null device are always ready, and a loop refuses to watch them.
            while not select.select([fd], [], [], 0)[0]:
                await _wait_readable(fd)
            return os.read(fd, _CHUNK)
        except BlockingIOError:
            await asyncio.sleep(0.01)  # another reader was quicker
        except OSError:
            return b""  # a terminal that hung up, a directory, or not open for reading


async def _wait_readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    with keeping_flags(fd):
        loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


async def _read_on_thread(fd: int) -> bytes:
    """Windows cannot watch a pipe or a console. A daemon thread, so that it cannot delay the exit."""
    done: Future[bytes] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = os.read(fd, _CHUNK)
        done.set_result(data)

    threading.Thread(target=work, name="kerosene-stdin", daemon=True).start()
    return await asyncio.wrap_future(done)


async def lines(fd: int) -> AsyncGenerator[str, None]:
    """The lines of a script: UTF-8, or UTF-16 or 32 with a byte-order mark, with any kind of line end.

    Of a line that is too long, it keeps just enough for the console to refuse it.
    """
    data = await read(fd)
    while data[:1] in (b"\xff", b"\xfe", b"\0") and len(data) < 4 and (more := await read(fd)):
        data += more
    decoder = codecs.getincrementaldecoder(_encoding(data))("replace")
    rest, after_return = "", False
    while True:
        if text := decoder.decode(data, final=not data):
            *whole, rest = re.split("\r\n|\r|\n", rest + (text.removeprefix("\n") if after_return else text))
            rest, after_return = rest[: MAX_LINE + 1], text.endswith("\r")
            for line in whole:
                yield line
        if not data:
            break
        await asyncio.sleep(0)  # a file never makes `read` suspend
        data = await read(fd)
    if rest:
        yield rest


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
