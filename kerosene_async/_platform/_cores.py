"""How many cores this process can keep busy, within any CPU quota that Linux's control groups set."""

import contextlib
import os
import sys
from collections.abc import Iterator


def cpu_quota() -> int | None:
    """In cores, rounded up: the least of its group and those above. What cannot be read sets no limit."""
    quotas: list[int] = []
    for line in _read("/proc/self/cgroup").split("\n"):
        match line.split(":", 2):
            case ["0", "", group]:
                quotas += _quotas("/sys/fs/cgroup", group, "cpu.max")
            case [_, controllers, group] if "cpu" in controllers.split(","):
                quotas += _quotas("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min(quotas, default=None)


def _quotas(mount: str, group: str, *files: str) -> Iterator[int]:
    """A container may have its own group mounted as the top, which is why that is always read."""
    names = [name for name in group.split("/") if name]
    if not group or ".." in names:  # it is outside this process's namespace, and below none that it can see
        return
    for depth in range(len(names) + 1):
        text = " ".join(_read("/".join([mount, *names[:depth], file])) for file in files)
        with contextlib.suppress(ValueError):  # also for "max", which like -1 means that there is none
            quota, period = map(int, text.split())
            if quota > 0 and period > 0:
                yield -(-quota // period)


def _read(path: str) -> str:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            return os.fsdecode(file.read())
    return ""


def usable_cores() -> int:
    """The count that Python was given, or else the cores that it may run on, cut to its CPU quota."""
    # By the rules of Python 3.13, which is the first to read these two itself.
    name, given = "-X cpu_count", sys._xoptions.get("cpu_count")
    if given is None and not sys.flags.ignore_environment:
        name, given = "PYTHON_CPU_COUNT", os.environ.get("PYTHON_CPU_COUNT") or None
    if given is not None and given != "default":
        with contextlib.suppress(ValueError):
            if (count := int(str(given))) > 0:
                return count
        raise ValueError(
            f"{name} must be a whole number above 0 or 'default', not {given!r}: "
            "leave it out to have the cores counted"
        )
    cores = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    return min(cores, cpu_quota() or cores)
