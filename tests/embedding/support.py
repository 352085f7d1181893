"""Servers in child processes, on loopback."""

import contextlib
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support import ROOT

PATIENCE = 30  # seconds; only a hang takes this long


class Server:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    @property
    def output(self):
        return self._log.read_text()

    def wait_for_output(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while True:
            ended = self.process.poll() is not None
            if found := re.search(pattern, self.output):
                return found
            assert not ended and time.monotonic() < deadline, f"no {pattern!r} in:\n{self.output}"
            time.sleep(0.01)

    @property
    def address(self):
        return self.wait_for_output(r"[Rr]unning on http://(127\.0\.0\.1:\d+)\s")[1]

    def exit_status(self):
        return self.process.wait(PATIENCE)


@contextlib.contextmanager
def server_process(command):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "output")
        with log.open("w") as output, _ctrl_c_reaches_children():
            process = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
            )
        try:
            yield Server(process, log)
        finally:
            process.kill()
            process.wait()
            print(log.read_text())


@contextlib.contextmanager
def _ctrl_c_reaches_children():
    # A test run in the background ignores SIGINT, and its children would inherit that.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
