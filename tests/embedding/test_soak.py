"""The soak script passes, and would notice a leak."""

import subprocess
import sys

import pytest

from tests.support import ROOT, run_python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="it counts descriptors in /dev/fd"),
]


def soak(leak):
    source = f"""
        import os, sys, threading, time
        from benchmarks import soak

        kept, cycle = [], soak.cycle

        async def leaky_cycle(number):
            kept.append({leak})
            await cycle(number)

        soak.cycle = leaky_cycle
        sys.argv[1:] = ["--jobs", "20000", "--cycles", "10"]
        sys.exit(soak.main())
    """
    return run_python(source, cwd=ROOT)


@pytest.mark.timeout(180)
def test_jobs_and_engine_cycles_leave_nothing_behind():
    command = [sys.executable, "benchmarks/soak.py", "--quick"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()[-1], result.stderr) == (0, "Flat.", ""), result.stdout


def test_each_kind_of_leak_fails_the_run():
    result = soak("""(
                b"x" * 2_000_000,
                [[] for _ in range(200)],
                os.open(os.devnull, os.O_RDONLY),
                threading.Thread(target=time.sleep, args=(3600,), daemon=True).start(),
            )""")
    assert result.returncode == 1, result.stderr
    for name in ("resident_kb", "blocks", "threads", "descriptors"):
        assert f"{name} grew by" in result.stdout
