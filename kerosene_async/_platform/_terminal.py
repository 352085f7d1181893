"""Standard input, the terminal and the shell, where systems differ and prompt_toolkit does not help."""

import asyncio
import contextlib
import os
import re
import select
import sys
from typing import TextIO

if sys.platform == "win32":
    import _winapi
    import msvcrt
    import stat

    STATE_DIRECTORY = os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
else:
    STATE_DIRECTORY = os.path.expanduser("~/.local/state")

_NO_FILE = (AttributeError, OSError, ValueError)  # the stream is None, has no descriptor, or is closed


def is_usable(stream: TextIO) -> bool:
    """Whether the stream is a terminal on which this process may move the cursor and read keys."""
    with contextlib.suppress(*_NO_FILE):
        if sys.platform == "win32":  # isatty() is also true of NUL
            from ._windows import console_mode

            return console_mode(msvcrt.get_osfhandle(stream.fileno())) is not None
        with contextlib.suppress(OSError):  # it is not this process's controlling terminal
            return os.tcgetpgrp(stream.fileno()) == os.getpgrp()  # or the process is in the background
        return stream.isatty()
    return False


def keep_ctrl_c_a_signal(fd: int, ctrl_z_is_a_key: bool) -> None:
    """Call it in raw mode, where Ctrl-C is a key, which would go unread while a job spins."""
    if sys.platform == "win32":
        from ._windows import process_console_input

        process_console_input(msvcrt.get_osfhandle(fd))
    else:
        import termios

        with contextlib.suppress(termios.error):  # it hung up
            modes = termios.tcgetattr(fd)
            modes[3] |= termios.ISIG
            modes[6][termios.VSUSP] = b"\0" if ctrl_z_is_a_key else modes[6][termios.VSUSP]
            termios.tcsetattr(fd, termios.TCSANOW, modes)


def make_blocking(fd: int) -> None:
    """uvloop makes a terminal that it watches non-blocking, so that print() and the shell could fail."""
    if sys.platform != "win32":
        os.set_blocking(fd, True)


def join_halves(text: str) -> str:
    """A Windows console sends a character beyond U+FFFF, such as an emoji, as two keys."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


async def read_input(stream: TextIO, most: int) -> bytes:
    """What comes next; nothing at the end. It polls, since a loop cannot watch every kind of input."""
    with contextlib.suppress(*_NO_FILE):
        line = ""
        while not line.endswith("\r"):
            if not _has_input(stream):
                await asyncio.sleep(0.02)
            elif sys.platform == "win32" and is_usable(stream):  # a console's own editing of a line blocks
                line = line[:-1] if (key := msvcrt.getwch()) == "\b" else join_halves(line + key)
                for echo in {"\b": "\b \b", "\r": "\r\n"}.get(key, key):
                    msvcrt.putwch(echo)
            else:
                return os.read(stream.fileno(), most)
        return f"{line}\n".encode(errors="replace")
    return b""


def _has_input(stream: TextIO) -> bool:
    if sys.platform == "win32":
        if stat.S_ISFIFO(os.fstat(fd := stream.fileno()).st_mode):
            return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(fd))[0])
        return not is_usable(stream) or msvcrt.kbhit()
    is_in_background = stream.isatty() and not is_usable(stream)  # a read would get the process suspended
    return not is_in_background and bool(select.select([stream], [], [], 0)[0])


def quote(path: str) -> str:
    """As one word for the shell. Double quotes are the only kind that both cmd and PowerShell know."""
    if sys.platform == "win32":
        return path if re.fullmatch(r"[\w.:/\\-]+", path) else f'"{path}"'
    import shlex

    return shlex.quote(path)
