"""What the executor tests run in other processes."""

import os
import time
import uuid


def hold(started, gate):
    """Make the file `started`, and return this process's id once the file `gate` is there."""
    draft = started.with_suffix(".draft")
    draft.write_text(str(os.getpid()))
    draft.replace(started)
    deadline = time.monotonic() + 45
    while not gate.exists() and time.monotonic() < deadline:
        time.sleep(0.005)
    return os.getpid()


def append(path, word):
    with path.open("a") as file:
        print(word, file=file)


def unique():
    return uuid.uuid4()


def fail(message):
    raise KeyError(message)


def die():
    os._exit(1)
