"""Names, times, sizes and tables as people read them."""

import contextlib
import os
from collections.abc import Iterable, Sequence

from .._frames import SlowFrame
from ..memory import Snapshot

Row = Sequence[object]


def one_line(text: str) -> str:
    """Spell out line breaks, escape sequences and whatever else a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def many_lines(text: str) -> str:
    """As `one_line`, but line breaks and tabs keep their meaning."""
    return "\n".join(one_line(line.removesuffix("\r").expandtabs()) for line in text.split("\n"))


def encodable(text: str, stream: object) -> str:
    """Spell out what the stream's encoding lacks. On Windows a pipe or a file has a legacy code page."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(count) < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:.2f} GiB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def place(where: str) -> str:
    """`file:line`, without the working directory."""
    with contextlib.suppress(OSError):  # it may have been deleted
        where = where.removeprefix(os.getcwd() + os.sep)
    return one_line(where)


def table(sides: str, rows: Iterable[Row]) -> str:
    """`sides` has a < or a > for each column, and any further columns are aligned to the right.

    It is no rich table, because one of forty jobs would take longer than a frame.
    """
    from rich.cells import cell_len  # here, since importing the package imports no rich

    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad(cell: str, side: str, room: int) -> str:
        gap = " " * (room - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return "\n".join("  ".join(map(pad, row, sides.ljust(len(row), ">"), widths)).rstrip() for row in cells)


def resident(now: Snapshot, lead: str) -> str:
    return "" if now.resident is None else f"{lead}resident {size(now.resident)}"


def pace(paused: bool, scale: float) -> str:
    return ", paused" * paused + ("" if scale == 1 else f", timescale {scale:g}")


def breakdown(slow: SlowFrame) -> str:
    """The length of a frame, and each cause that took at least a twentieth of it."""
    names = {slow.cause: f"{slow.cause} ({one_line(slow.culprit)})"} if slow.culprit else {}
    parts = (
        f"{names.get(cause, cause)} {duration(seconds)}"
        for cause, seconds in slow.parts.items()
        if seconds >= slow.seconds / 20
    )
    return f"{duration(slow.seconds)}: {', '.join(parts)}"
