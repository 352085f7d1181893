"""The client of the service benchmarks, a program of its own. It reads a plan and prints answers, as JSON.

The loop is open: a request goes out when it is due, on a connection that is free, however slow the answers
are. It is timed from when it was due, so a client that falls behind cannot hide a wait.
"""

import contextlib
import gc
import json
import random
import select
import selectors
import socket
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

PATIENCE = 60  # seconds without an answer
TIMED_OUT = 0  # in place of a status
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # or closed connections would use up the ports


class Stream(NamedTuple):
    """Requests that go round `paths`. With a `rate` of None the loop is closed, and the only stream."""

    paths: Sequence[str]
    rate: float | None
    begin: float
    end: float


class Answer(NamedTuple):
    path: str
    status: int
    due: float
    """In seconds from the start, as is `ended`."""
    sent: float
    ended: float


class Connections:
    """With `are_new`, each request has one of its own. After `timeout`, a client hangs up."""

    def __init__(self, port: int, count: int, are_new: bool, timeout: float | None) -> None:
        self._port, self._are_new, self._timeout = port, are_new, None
        self._free: list[socket.socket] = []
        self._selector = selectors.DefaultSelector()
        self._started = 0.0
        self.waiting: dict[Any, tuple[str, float, float, bytearray]] = {}  # oldest first
        for _ in range(0 if are_new else count):
            self._connect()
            self._ask("/warm")
        self._timeout_once_started = timeout

    def start(self) -> None:
        self._ask("/start")
        self._started, self._timeout = time.perf_counter(), self._timeout_once_started

    def now(self) -> float:
        return time.perf_counter() - self._started

    def send(self, path: str, due: float) -> None:
        if not self._free:
            self._connect()
        connection = self._free.pop()
        self.waiting[connection] = (path, due, self.now(), bytearray())
        with contextlib.suppress(BlockingIOError):  # the server's backlog is full, so this one will time out
            connection.send(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

    def receive(self, timeout: float | None = None) -> Iterator[Answer]:
        while self._timeout and (oldest := next(iter(self.waiting), None)):
            if self.now() - self.waiting[oldest][1] < self._timeout:
                break
            yield self._end(oldest, TIMED_OUT)
        if timeout is None and self._timeout:
            timeout = self._timeout / 100
        # The selector's own timeout counts whole milliseconds, which would make requests late.
        ready, _, _ = select.select([self._selector], [], [], PATIENCE if timeout is None else timeout)
        if not ready and timeout is None:
            raise TimeoutError(f"{len(self.waiting)} requests got no answer")
        for key, _ in self._selector.select(0):
            connection: Any = key.fileobj
            if not (data := connection.recv(4096)):
                raise ConnectionError("the server closed a connection")
            path, _, _, received = self.waiting[connection]
            received += data
            if received.partition(b"\r\n\r\n")[2].endswith(b"\n"):  # every body is one line
                status = int(received.split(None, 2)[1])
                if status != 503 and not (status == 200 and received.endswith(f"{path}\n".encode())):
                    raise AssertionError(f"{path} got the wrong answer: {bytes(received)!r}")
                yield self._end(connection, status)

    def _end(self, connection: socket.socket, status: int) -> Answer:
        path, due, sent, _ = self.waiting.pop(connection)
        answer = Answer(path, status, due, sent, self.now())
        if self._are_new or status == TIMED_OUT:
            self._selector.unregister(connection)
            connection.close()
        else:
            self._free.append(connection)
        return answer

    def _connect(self) -> None:
        connection = socket.socket()
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        connection.connect_ex(("127.0.0.1", self._port))  # on loopback that is done when it returns
        self._selector.register(connection, selectors.EVENT_READ)
        self._free.append(connection)

    def _ask(self, path: str) -> None:
        self.send(path, 0)
        while self.waiting:
            list(self.receive())


def at_rates(connections: Connections, streams: list[Stream]) -> list[Answer]:
    """Each stream has one request at a seeded random time in each 1/rate of a second."""
    draw = random.Random(0)
    plan = sorted(
        (begin + (number + draw.random()) / rate, paths[number % len(paths)])
        for paths, rate, begin, end in streams
        for number in range(round((end - begin) * rate))
    )
    answers: list[Answer] = []
    connections.start()
    for due, path in plan:
        answers += connections.receive(0)
        while (early := due - connections.now()) > 0:
            answers += connections.receive(early)
        connections.send(path, due)
    while connections.waiting:
        answers += connections.receive()
    return answers


def flat_out(connections: Connections, paths: Sequence[str], seconds: float, at_once: int) -> list[Answer]:
    """A closed loop, for finding what a server can serve."""
    answers: list[Answer] = []
    connections.start()
    while connections.now() < seconds or connections.waiting:
        while len(connections.waiting) < at_once and connections.now() < seconds:
            connections.send(paths[(len(answers) + len(connections.waiting)) % len(paths)], connections.now())
        if connections.waiting:
            answers += connections.receive()
    return answers


def main(
    port: int,
    connections: int,
    streams: list[Any],
    are_new: bool = False,
    timeout: float | None = None,
) -> list[Answer]:
    gc.disable()
    opened = Connections(port, connections, are_new, timeout)
    paths, rate, _, end = streams[0]
    return flat_out(opened, paths, end, connections) if rate is None else at_rates(opened, streams)


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
