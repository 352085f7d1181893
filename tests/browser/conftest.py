"""These tests need Chromium, npm and Playwright. Without them they fail."""

import textwrap

import pytest

from examples.browser.publish import PYODIDE
from tests.browser.chromium import chromium, load_pyodide, served_site


class Tab:
    """A page. Python that it runs shares one namespace, with `ka` and `asyncio` in it."""

    def __init__(self, page):
        self.page, self.logged, self.errors = page, [], []
        page.set_default_timeout(60_000)
        page.on("console", lambda message: self.logged.append(message.text))
        page.on("pageerror", self.errors.append)

    def run(self, source):
        """As a page runs a script, so that it may await and block. Return its last value."""
        return self._call("runPythonAsync", source)

    def run_at_once(self, source):
        """It cannot block, as in a browser without stack switching."""
        return self._call("runPython", source)

    def _call(self, method, source):
        script = f"""async source => {{
            const value = await pyodide.{method}(source);
            return value?.toJs ? value.toJs({{ dict_converter: Object.fromEntries }}) : value;
        }}"""
        return self.page.evaluate(script, "import asyncio, kerosene_async as ka\n" + textwrap.dedent(source))

    def until(self, expression):
        self.page.wait_for_function("each => pyodide.runPython(`bool(${each})`)", arg=expression, polling=50)


@pytest.fixture(scope="session", params=[PYODIDE, "0.29.5"])
def site(request):
    with served_site(request.param) as address_and_folder:
        yield address_and_folder


@pytest.fixture(scope="session")
def browser():
    with chromium() as context:
        yield context


@pytest.fixture
def empty_tab(browser):
    tab = Tab(browser.new_page())
    yield tab
    tab.page.close()
    assert tab.errors == []


@pytest.fixture
def tab(empty_tab, site):
    load_pyodide(empty_tab.page, site[0])
    return empty_tab
