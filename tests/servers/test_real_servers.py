"""The shop of shop_app.py under each server's own command, on loopback."""

import contextlib
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.embedding.support import PATIENCE, server_process
from tests.support import WINDOWS

httpx = pytest.importorskip("httpx")
websockets = pytest.importorskip("websockets")

from websockets.sync.client import connect  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.skipif(WINDOWS, reason="it stops servers with SIGTERM")]

APP = "tests.servers.shop_app:app"
SERVERS = {
    "uvicorn": (1, "uvicorn {app} --port {port}"),
    "uvicorn with two workers": (2, "uvicorn {app} --port {port} --workers 2"),
    "hypercorn": (1, "hypercorn {app} --bind 127.0.0.1:{port} --graceful-timeout 60"),
    "granian": (1, "granian {app} --interface asgi --port {port}"),
    "gunicorn": (1, "gunicorn {app} --worker-class asgi --bind 127.0.0.1:{port} --no-control-socket"),
}


class Shop:
    def __init__(self, server, http, folder):
        self.server, self.http, self.folder = server, http, folder

    def events(self):
        return (self.folder / "events").read_text().splitlines()

    def wait_for(self, count, *events):
        deadline = time.monotonic() + PATIENCE
        while sum(map(self.events().count, events)) < count:
            assert time.monotonic() < deadline, f"too few of {events} in {self.events()}"
            time.sleep(0.01)

    def release(self, name):
        (self.folder / name).touch()


@contextlib.contextmanager
def serving(command, workers, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "events").touch()
    retrying = httpx.HTTPTransport(retries=6)
    with (
        server_process([sys.executable, "-m", *command.format(app=APP, port=port).split()]) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=retrying, timeout=PATIENCE) as http,
    ):
        try:
            (shop := Shop(server, http, folder)).wait_for(workers, "started")
            yield shop
        finally:
            server.process.terminate()  # a kill would leave its workers running
            server.exit_status()


def check_priorities(shop):
    assert [shop.http.get(f"/{each}/priority").text for each in ("high", "low")] == ["HIGH", "LOW"]
    assert shop.http.get("/high/thread").text == "spawned"
    shop.wait_for(1, "spawned at HIGH")


def check_a_refusal(shop, workers, threads):
    requests = [threads.submit(shop.http.post, "/held/impatient") for _ in range(3)]
    shop.wait_for(3, "refused /held/impatient", "ran impatient")
    shop.release("impatient")
    answers = [each.result() for each in requests]
    refusals = [each.headers["retry-after"] for each in answers if each.status_code == 503]
    assert 3 - workers <= len(refusals) < 3 and set(refusals) == {"1"}


def check_departed_clients(shop, workers):
    with contextlib.ExitStack() as clients:
        for _ in range(4):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", shop.http.base_url.port)))
            client.sendall(b"POST /held/patient HTTP/1.1\r\nHost: shop\r\nContent-Length: 0\r\n\r\n")
        shop.wait_for(4, "arrived patient")
    shop.wait_for(4, "refused /held/patient", "ran patient")
    shop.release("patient")
    assert shop.events().count("ran patient") <= workers


def check_background_tasks(shop):
    assert shop.http.post("/later", headers={"Connection": "close"}).status_code == 200
    shop.wait_for(1, "ran later")
    shop.release("later")
    shop.wait_for(1, "background done")


def check_sigterm(shop, workers, threads):
    with (
        connect(f"ws://127.0.0.1:{shop.http.base_url.port}/high/echo", proxy=None) as feed,
        shop.http.stream("GET", "/events") as events,
        shop.http.stream("GET", "/download") as download,
    ):
        feed.send("hello")
        assert feed.recv(PATIENCE) == "hello HIGH"
        assert shop.http.post("/export", headers={"Connection": "close"}).text == "started"
        order = threads.submit(shop.http.post, "/held/order", headers={"Connection": "close"})
        shop.wait_for(1, "ran order")
        shop.server.process.send_signal(signal.SIGTERM)
        with pytest.raises(websockets.ConnectionClosed):
            feed.recv(PATIENCE)
        shop.release("order")
        assert order.result().text == "order"
        assert events.read().endswith(b"data: tick\n\n")
        with pytest.raises(httpx.TransportError):
            download.read()
    shop.release("export")
    shop.server.exit_status()
    assert shop.events().count("saved") == workers
    assert {"socket closed", "exported"} <= set(shop.events()) and shop.events()[-1] == "saved"


@pytest.mark.parametrize("framework", ["fastapi", "litestar"])
@pytest.mark.parametrize("name", SERVERS)
def test_a_shop_keeps_every_promise_under(name, framework, tmp_path, monkeypatch):
    workers, command = SERVERS[name]
    pytest.importorskip(framework)
    pytest.importorskip(command.split()[0])
    monkeypatch.setenv("SHOP", str(tmp_path))
    monkeypatch.setenv("SHOP_FRAMEWORK", framework)
    with ThreadPoolExecutor(4) as threads, serving(command, workers, tmp_path) as shop:
        check_priorities(shop)
        check_a_refusal(shop, workers, threads)
        check_departed_clients(shop, workers)
        check_background_tasks(shop)
        check_sigterm(shop, workers, threads)


@pytest.mark.parametrize("action", ["fail", "stop"])
def test_an_engine_that_stops_ends_the_hypercorn_command(action):
    pytest.importorskip("hypercorn")
    command = ["-m", "hypercorn", "tests.servers.fragile_app:create_app()", "--bind", "127.0.0.1:0"]
    with server_process([sys.executable, *command]) as server:
        httpx.get(f"http://{server.address}/plain/{action}", trust_env=False)
        server.exit_status()
        assert server.output.count("cleaned") == 1
