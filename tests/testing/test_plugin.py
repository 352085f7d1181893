"""Each case is a user's project, run by pytest in a child process."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT

HEAD = """
import asyncio, pytest
import kerosene_async as ka
from kerosene_async import testing
"""


def run_pytest(folder, source, *options):
    (folder / "pytest.ini").write_text("[pytest]\nfilterwarnings = error\n")
    (folder / "test_user.py").write_text(HEAD + textwrap.dedent(source))
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "kerosene_async.testing._plugin", *options],
        cwd=folder,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=False,
    ).stdout


def with_asyncio(mode="auto", fixture_loop="function"):
    scope = f"asyncio_default_fixture_loop_scope={fixture_loop}"
    return "-p", "pytest_asyncio.plugin", f"--asyncio-mode={mode}", "-o", scope


async def test_the_fixture_is_installed_with_the_package(kerosene_engine):
    engine = await kerosene_engine(fixed_hz=4)
    await engine.step(2)
    assert engine.clock.time == 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "fixture_loop"), [("strict", "function"), ("auto", "session")])
def test_teardown_stops_and_checks_engines_before_other_fixtures_end(tmp_path, mode, fixture_loop):
    source = """
        events = []

        @pytest.fixture
        def database():
            yield
            events.append("database")

        def noting(name):
            @ka.module
            async def noted(ctx):
                yield
                events.append(name)
            return noted

        @pytest.mark.asyncio
        async def test_two(kerosene_engine, database):
            await kerosene_engine(noting("first"))
            await kerosene_engine(noting("second"))

        @pytest.mark.asyncio(loop_scope="module")
        async def test_on_a_shared_loop(kerosene_engine):
            await kerosene_engine(noting("third"))

        def test_order():
            assert events == ["second", "first", "database", "third"]

        @pytest.mark.asyncio
        async def test_unseen(kerosene_engine):
            async def boom():
                raise ValueError("nobody saw this")
            engine = await kerosene_engine()
            engine.scheduler.spawn(boom())
            await engine.settle()
    """
    output = run_pytest(tmp_path, source, *with_asyncio(mode, fixture_loop))
    assert "4 passed, 1 error" in output
    assert "failed unseen: ValueError('nobody saw this')" in output


@pytest.mark.slow
def test_a_fatal_error_ends_a_test_that_would_wait_for_ever(tmp_path):
    source = """
        @ka.module
        async def fragile(ctx):
            async def crash():
                await ka.next_frame()
                raise ValueError("the real cause")
            ctx.service("crash", crash())
            yield

        async def test_waits(kerosene_engine):
            engine = await kerosene_engine(fragile, fps=1000)
            await asyncio.Event().wait()
    """
    output = run_pytest(tmp_path, source, *with_asyncio())
    assert "1 failed, 1 error" in output
    assert "ModuleError: service 'crash' of module 'fragile' failed" in output


@pytest.mark.slow
def test_the_option_makes_every_check_yield(tmp_path):
    source = """
        async def check():
            return ka.should_yield()

        async def test_fixture(kerosene_engine):
            assert await (await kerosene_engine()).scheduler.spawn(check())

        async def test_block():
            async with testing.engine() as engine:
                assert await engine.scheduler.spawn(check())
    """
    assert "2 failed" in run_pytest(tmp_path, source, *with_asyncio())
    assert "2 passed" in run_pytest(tmp_path, source, *with_asyncio(), "--kerosene-always-yield")


@pytest.mark.slow
def test_pytest_works_without_pytest_asyncio(tmp_path):
    source = """
        import sys

        def test_plain():
            assert "pytest_asyncio" not in sys.modules

        def test_own_loop(kerosene_engine):
            async def main():
                await kerosene_engine()
            asyncio.run(main())
    """
    output = run_pytest(tmp_path, source)
    assert "2 passed, 1 error" in output
    assert "run the test with pytest-asyncio" in output
