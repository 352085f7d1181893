"""Headless Chromium, and the browser example's site on loopback."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from examples.browser.publish import PROJECT, PYODIDE, build, server_for

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
    "--window-size=900,700",
)
LOAD_PYODIDE = """async () => {
    window.pyodide = await (await import("./pyodide/pyodide.mjs")).loadPyodide();
    const wheels = await (await fetch("wheels.json")).json();
    await pyodide.loadPackage(wheels, { messageCallback() {} });
    pyodide.unpackArchive(await (await fetch("game.zip")).arrayBuffer(), "zip");
}"""


@contextlib.contextmanager
def served_site(pyodide: str = PYODIDE) -> Iterator[tuple[str, Path]]:
    """Build it, and yield its address and its folder. `blank.html` has only a canvas."""
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder)
        build(site, PROJECT / "build" / "browser" / "downloads", pyodide)
        (site / "blank.html").write_text('<!doctype html><link rel="icon" href="data:,"><canvas></canvas>')
        with server_for(site) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/", site
            finally:
                server.shutdown()


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    """Yield Playwright's context."""
    from playwright.sync_api import sync_playwright

    with chromium_process() as address, sync_playwright() as playwright:
        yield playwright.chromium.connect_over_cdp(address).contexts[0]


@contextlib.contextmanager
def chromium_process() -> Iterator[str]:
    """Yield the address of its DevTools."""
    if (program := shutil.which("chromium")) is None:
        raise FileNotFoundError("chromium is not on PATH: install it")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *_FLAGS, *as_root, f"--user-data-dir={profile}", "about:blank"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                yield f"http://127.0.0.1:{_port(process, Path(profile, 'DevToolsActivePort'))}"
            finally:
                process.kill()  # asked politely, it would wait for a page that never yields


def _port(process: subprocess.Popen[bytes], file: Path) -> str:
    while not (file.exists() and "\n" in (text := file.read_text())):
        if process.poll() is not None:
            raise RuntimeError(f"chromium exited with {process.returncode}")
        time.sleep(0.05)
    return text.split()[0]


def load_pyodide(page: Any, address: str) -> None:
    """A page with the package and the game's files, in which nothing runs yet."""
    page.goto(address + "blank.html")
    page.evaluate(LOAD_PYODIDE)
