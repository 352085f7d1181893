"""For `--against`: the package as it was at another commit. Today's workloads then run on both."""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from .environment import ROOT
from .results import BadFile

BUILDS = ROOT / "build" / "against" / sysconfig.get_config_var("SOABI")


class Earlier(NamedTuple):
    commit: str
    folder: Path


def install(revision: str) -> Earlier:
    """Build that revision into a folder of its own, which later runs find again."""
    unknown = f"--against needs a commit of this repository, and git does not know {revision!r}"
    commit = _run(
        unknown, "git", "rev-parse", "--short", "--verify", "--end-of-options", f"{revision}^{{commit}}"
    )
    folder = BUILDS / commit
    if not folder.is_dir():
        print(f"Building {commit}, which takes a minute or two.", file=sys.stderr)
        BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILDS) as scratch:
            source, built, failed = f"{scratch}/source.tar", f"{scratch}/built", f"cannot build {commit}"
            _run(failed, "git", "archive", "--prefix=source/", "--output", source, commit)
            _run(failed, sys.executable, "-m", "pip", "install", "--no-deps", "--target", built, source)
            Path(built).rename(folder)
    return Earlier(commit, folder)


def _run(complaint: str, *command: str) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BadFile(f"{complaint}: {done.stderr.strip()}")
    return done.stdout.strip()
