"""How many cores this process can keep busy, within any CPU quota that Linux's control groups set."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator

# By the type of file system. They are also read where they usually are, for a sandbox that lists no mounts.
_USUAL_MOUNTS = {"cgroup2": "/sys/fs/cgroup", "cgroup": "/sys/fs/cgroup/cpu"}
_QUOTA_AND_PERIOD = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def cpu_quota() -> int | None:
    """In cores, rounded up: the least of its group and those above. What cannot be read sets no limit."""
    quotas = (_quota_in(folder, kind) for kind, group in _own_groups() for folder in _folders(kind, group))
    return min(filter(None, quotas), default=None)


def _own_groups() -> Iterator[tuple[str, str]]:
    for line in _read("/proc/self/cgroup").split("\n"):
        match line.split(":", 2):
            case ["0", "", group]:
                yield "cgroup2", group
            case [_, controllers, group] if "cpu" in controllers.split(","):
                yield "cgroup", group


def _folders(kind: str, group: str) -> Iterator[str]:
    """Those of the group and of its ancestors, as far as they are mounted."""
    for top, mount in [*_mounts(kind), ("/", _USUAL_MOUNTS[kind])]:
        top = top.rstrip("/") + "/"
        below = [name for name in f"{group}/"[len(top) :].split("/") if name]
        # A group outside this process's namespace begins with "..", and is below none that it can see.
        if group and f"{group}/".startswith(top) and ".." not in below:
            yield from ("/".join([mount, *below[:depth]]) for depth in range(len(below) + 1))


def _mounts(kind: str) -> Iterator[tuple[str, str]]:
    """Each group that is mounted, with where."""
    for line in _read("/proc/self/mountinfo").split("\n"):
        match line.split(" "):
            case [_, _, _, top, mount, *_, "-", its_kind, _, options] if its_kind == kind:
                if kind == "cgroup2" or "cpu" in options.split(","):
                    yield _unescaped(top), _unescaped(mount)


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _quota_in(folder: str, kind: str) -> int | None:
    try:
        quota, period = (
            int(word) for name in _QUOTA_AND_PERIOD[kind] for word in _read(f"{folder}/{name}").split()
        )
    except ValueError:  # also for "max", which like -1 means that there is none
        return None
    return -(-quota // period) if quota > 0 and period > 0 else None


def _read(path: str) -> str:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            return os.fsdecode(file.read())
    return ""


def usable_cores() -> int:
    """The count that Python was given, or else the cores that it may run on, cut to its CPU quota."""
    if (given := _given_count()) is not None:
        return given
    cores = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    return min(cores, cpu_quota() or cores)


def _given_count() -> int | None:
    """By the rules of Python 3.13, which is the first to read these two itself."""
    name, value = "-X cpu_count", sys._xoptions.get("cpu_count")
    if value is None and not sys.flags.ignore_environment:
        name, value = "PYTHON_CPU_COUNT", os.environ.get("PYTHON_CPU_COUNT") or None
    if value is None or value == "default":
        return None
    text = "" if value is True else value  # the option with no `=`
    digits = text.strip().removeprefix("+")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 10 and int(digits) > 0):
        raise ValueError(
            f"{name} must be a whole number above 0 or 'default', not {text!r}: "
            "leave it out to have the cores counted"
        )
    return int(digits)
