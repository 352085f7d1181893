"""What the tests send to worker processes, which import this module."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path


class NeedsTwo(Exception):
    """Pickles, and cannot be rebuilt from its `args`."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Unloadable:
    def __reduce__(self):
        return fail, ()


def fail(*args):
    raise ValueError("on purpose")


def raise_needs_two():
    raise NeedsTwo("this", "that")


def raise_with_lock():
    raise ValueError("with a lock", threading.Lock())


def make_lock(*args):
    return threading.Lock()


def hold(folder):
    """Say which process has the call, and return once the folder holds `go`."""
    Path(folder, f"pid-{os.getpid()}").touch()
    while not Path(folder, "go").exists():
        time.sleep(0.002)
    return os.getpid()


def hold_in_a_program(folder):
    program = "import os, time; open(f'pid-{os.getpid()}', 'w').close(); time.sleep(100)"
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=False)


def holders(folder):
    return [int(path.name[4:]) for path in Path(folder).glob("pid-*")]


def exit_at_three(number):
    if number == 3:
        os._exit(3)


def is_alive(pid):
    """A process that has ended, and that nobody has reaped yet, is not."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False)
    return state.stdout.strip()[:1] not in ("", "Z")
