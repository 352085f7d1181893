"""What the tests send to worker processes, which import this module."""

import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import kerosene_async as ka

started = []


class NeedsTwo(Exception):
    """Pickles, and cannot be rebuilt from its `args`."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Unloadable:
    def __reduce__(self):
        return fail, ()


class Fatal:
    """Kills the process that has pickled it, when another rebuilds it."""

    def __reduce__(self):
        return kill_and_wait, (os.getpid(),)


def kill_and_wait(pid):
    kill(pid)
    while is_alive(pid):
        time.sleep(0.002)


def use_a_pool():
    async def main():
        async with ka.Pool("inner", 1, processes=True) as pool:
            return await pool.run(os.getpid), os.getpid()

    return asyncio.run(main())


def echo(*args):
    return args


def before_much_data(kind):
    return kind(), bytes(20_000_000)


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


def start_a_program():
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    started.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"], **streams))
    return started[-1].pid


def holders(folder):
    return [int(path.name[4:]) for path in Path(folder).glob("pid-*")]


def exit_at_three(number):
    if number == 3:
        os._exit(3)


def kill(pid):
    """On Windows, the second argument is the exit code: here that of an access violation."""
    os.kill(pid, 0xC0000005 - 2**32 if sys.platform == "win32" else signal.SIGKILL)


def is_alive(pid):
    """A process that has ended, and that nobody has reaped yet, is not."""
    if sys.platform == "win32":
        from tests import windows

        return windows.is_alive(pid)
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False)
    return state.stdout.strip()[:1] not in ("", "Z")


user = contextvars.ContextVar("user", default="nobody")


def log_in(name):
    before = user.get()
    user.set(name)
    return before


def surroundings(folder=None):
    if folder is not None:
        hold(folder)
    return os.getcwd(), os.environ.get("LEVEL"), os.environ.get("CHEAT"), sys.path[0]


def wander(folder):
    os.chdir(folder)
    os.environ["SET_BY_AN_IMPORT"] = "1"
    sys.path.append("added by an import")


def what_imports_added():
    return os.environ.get("SET_BY_AN_IMPORT"), sys.path[-1]


def signal_a_program(number):
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"]) as program:
        program.send_signal(number)
    return program.returncode


worker = threading.local()


def set_up(*args):
    worker.set_ups = [*getattr(worker, "set_ups", []), args]
    user.set("the initializer")
    return threading.Lock()  # which need not pickle


def set_ups(*args):
    return worker.set_ups, user.get()


def note_and_call(folder, fn, *args):
    with Path(folder, "tries").open("a") as file:
        file.write("x")
    fn(*args)
