"""Through DevTools itself, since Playwright makes every tab pass for shown."""

import json
import urllib.request

import pytest
from websockets.sync.client import connect

from tests.browser.chromium import LOAD_PYODIDE, chromium_process

GAME = """
import asyncio, js, json, logging.handlers, kerosene_async as ka
frames, steps, mail = [], [], []
logging.getLogger("kerosene_async").addHandler(log := logging.handlers.BufferingHandler(1000))

async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)

class Endless(ka.Game):
    async def setup(self, ctx):
        self.ctx = ctx
        ctx.mailbox.on(str, mail.append)

    async def fixed_update(self, frame):
        steps.append(frame.index)

    async def update(self, frame):
        frames.append(frame.dt)

asyncio.get_running_loop().call_soon(ka.run, game := Endless())
await until(lambda: len(frames) > 10)
"""

WHILE_HIDDEN = """
await until(lambda: js.document.hidden)
await asyncio.sleep(0.1)
count = len(frames)
log.flush()
game.ctx.mailbox.post("while hidden")
await game.ctx.spawn(asyncio.sleep(4))
json.dumps([len(frames) - count, mail, [record.getMessage() for record in log.buffer]])
"""

AFTERWARDS = """
await until(lambda: len(frames) > count)
json.dumps([frames[count], steps.count(count)])
"""


def test_a_hidden_tab_pauses_and_returns_with_no_burst(site):
    def ask(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"{devtools}/json/{path}", method="PUT")) as response:
            return response.read()

    def send(method, **params):
        socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        answer = json.loads(socket.recv())["result"]
        assert "exceptionDetails" not in answer
        return answer

    def evaluate(expression):
        return send("Runtime.evaluate", expression=expression, awaitPromise=True)["result"].get("value")

    def python(source):
        return json.loads(evaluate(f"pyodide.runPythonAsync({json.dumps(source)})") or "null")

    with chromium_process() as devtools:
        tab = json.loads(ask("new"))
        with connect(tab["webSocketDebuggerUrl"], proxy=None, ping_interval=None) as socket:
            send("Page.navigate", url=site[0] + "blank.html")
            evaluate(f"({LOAD_PYODIDE})()")
            python(GAME)
            ask("new")
            assert python(WHILE_HIDDEN) == [0, ["while hidden"], []]  # no warning of slowed timers either
            ask(f"activate/{tab['id']}")
            dt, steps = python(AFTERWARDS)
    assert dt == pytest.approx(1 / 60, abs=0.002)
    assert steps <= 2
