"""The client of host_latency, a program of its own. It prints the latency of each request, as JSON.

Requests go out at seeded random times, however slow the answers are, over connections made beforehand.
"""

import http.client
import json
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def measure(port: int, requests: int, rate: float, connections: int) -> list[float]:
    draw = random.Random(0)
    times = [(number + draw.random()) / rate for number in range(requests)]
    start: list[float] = []
    connected = threading.Barrier(connections, lambda: start.append(time.perf_counter()), timeout=60)

    def get(connection: http.client.HTTPConnection, path: str) -> float:
        sent = time.perf_counter()
        connection.request("GET", path)
        response = connection.getresponse()
        if response.read().decode() != path:
            raise AssertionError(f"{path} got the wrong answer, with status {response.status}")
        return time.perf_counter() - sent

    def use_connection(first: int) -> list[float]:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        get(connection, "/warm")
        connected.wait()
        latencies = []
        for number in range(first, requests, connections):
            time.sleep(max(0.0, start[0] + times[number] - time.perf_counter()))
            latencies.append(get(connection, f"/timed/{number}"))
        return latencies

    with ThreadPoolExecutor(connections) as threads:
        return [latency for each in threads.map(use_connection, range(connections)) for latency in each]


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:]))))
