"""What a run was measured on."""

import contextlib
import importlib.metadata
import os
import platform
import subprocess
import sysconfig
from pathlib import Path

import kerosene_async as ka

from .results import Environment

ROOT = Path(__file__).resolve().parents[2]

PACKAGES = (
    "kerosene-async",
    "anyio",
    "asyncgui",
    "fastapi",
    "markdown-it-py",
    "networkx",
    "tonio",
    "uvicorn",
    "uvloop",
    "zuvloop",
)


def describe() -> Environment:
    packages = {}
    for name in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    return Environment(
        python=platform.python_version(),
        compiled=ka.COMPILED,
        free_threaded=bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        processor=_processor(),
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        memory_gib=round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        system=f"{platform.system()} {platform.machine()}",
        load_average=round(os.getloadavg()[0], 2),
        commit=_commit(),
        packages=packages,
    )


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _commit() -> str | None:
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "rev-parse", "--short", "HEAD"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()
    return None
