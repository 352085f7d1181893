"""Commands that modules add, and how a line reaches them."""

import asyncio
import enum
import functools
import sys
from pathlib import Path
from typing import Literal

import pytest

import kerosene_async as ka
from tests.support import errors, until


class Tower(enum.Enum):
    BOLT = 1
    FROST = 2


def adding(**commands):
    @ka.module
    async def cheats(ctx):
        for name, fn in commands.items():
            ctx.command(name, fn)
        yield ctx

    return ka.Engine([cheats], fps=None)


def build(kind: Tower, x: int, y: float = 0.5, *, free: bool = False, note=""):
    """Build a tower.

    It costs gold.
    """
    return repr((kind.name, x, y, free, note))


def load(path: "Path", slot: "int | None" = None, hint: "OnlyForTypeCheckers" = "", tries=1):  # noqa: F821
    return repr((str(path), slot, hint, tries))


def pick(what: Literal["Easy", "hard"] | int, *rest: int, **more: float):
    return repr((what, rest, more))


def say(*words):
    return "|".join(words)


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("build bolt 3", "('BOLT', 3, 0.5, False, '')"),
        ("\ufeff BUILD \t Frost\u00a0-3  1e1 FREE=On\r\n", "('FROST', -3, 10.0, True, '')"),
        ("build x=2 bolt 7 note='two words'", "('BOLT', 2, 7.0, False, 'two words')"),
        ('load "My Save" 2 x 3', "('My Save', 2, 'x', 3)"),
        ("load a", "('a', None, '', 1)"),
        ("pick easy 1 2 speed=3", "('Easy', (1, 2), {'speed': 3.0})"),
        ("pick 7", "(7, (), {})"),
        (r"say don't C:\saves #1 a=b '' Größe", r"don't|C:\saves|#1|a=b||Größe"),
        ("", ""),
        ("  # a comment", ""),
    ],
)
async def test_arguments_are_parsed_from_the_signature(line, output):
    async with adding(build=build, load=load, pick=pick, say=say) as engine:
        assert await engine.console.execute(line) == output


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("build bolt", "x is missing. Usage: build bolt|frost X [Y] [free=on|off] [note=NOTE]"),
        ("build wall 1", "kind must be bolt or frost, not 'wall'"),
        ("build bolt 1.5", "x must be a whole number, not '1.5'"),
        ("build bolt 1 2 3", "'3' is one word too many"),
        ("build bolt 1 free=maybe", "free must be on or off"),
        ("build bolt x=1 x=2", "x is given twice"),
        ("build 'bolt 1", "is never closed"),
        ("biuld", "unknown command 'biuld'. Did you mean 'build'?"),
        ("xyzzy", "Type help for a list"),
        ("pause\nquit", "one line at a time"),
        pytest.param("build " + "x" * 70_000, "at most 65,536 characters", id="long"),
    ],
)
async def test_a_mistake_is_explained_and_not_logged(line, problem, caplog):
    async with adding(build=build) as engine:
        output = await engine.console.execute(line)
        assert output.startswith("error: ") and problem in output
        assert engine.running and not engine.clock.paused
    assert not caplog.records


async def test_help_comes_from_the_docstring():
    async with adding(build=build, half=functools.partial(build, Tower.BOLT)) as engine:
        assert "Build a tower. (cheats)" in await engine.console.execute("help")
        assert (await engine.console.execute("help BUILD")).endswith("Build a tower.\n\nIt costs gold.")
        assert (await engine.console.execute("help half")).startswith("half X [Y]")
        assert "Did you mean 'build'?" in await engine.console.execute("help bild")


@pytest.mark.every_loop
@pytest.mark.parametrize("name", ["plain", "suspending"])
async def test_a_failed_command_is_reported_once_and_is_not_fatal(name, caplog):
    async def suspending():
        raise KeyError("gold")

    async with adding(plain=lambda: {}["gold"], suspending=suspending) as engine:
        assert await engine.console.execute(name) == f"error: {name} failed: KeyError('gold')"
        assert engine.running
    assert [each.exc_info[0] for each in errors(caplog)] == [KeyError]


async def test_sys_exit_in_a_command_stops_in_order():
    with pytest.raises(SystemExit) as caught:
        async with adding(leave=lambda: sys.exit(3)) as engine:
            await engine.console.execute("leave")
    assert caught.value.code == 3


async def test_what_a_command_spawns_belongs_to_its_module():
    def start():
        ka.spawn(asyncio.Event().wait())

    async with adding(start=start) as engine:
        assert await engine.console.execute("start") == ""
        assert engine.stats().modules["cheats"].jobs == 1
        assert [job.priority for job in engine.scheduler.jobs()] == [ka.Priority.MEDIUM]


@pytest.mark.every_loop
async def test_a_command_ends_with_its_caller_or_its_module():
    async with adding(hang=asyncio.Event().wait) as engine:
        first, second = (asyncio.create_task(engine.console.execute("hang")) for _ in range(2))
        await until(lambda: len(engine.scheduler.jobs()) == 2)
        first.cancel()
        await asyncio.wait([first])
        assert first.cancelled() and len(engine.scheduler.jobs()) == 1
        engine.stop()
        assert await second == "error: hang was cancelled"


async def test_a_scopes_command_goes_with_the_scope():
    async with adding() as engine:
        for _ in range(2):
            async with engine.get("cheats").scope("level") as level:
                level.command("Door", lambda: "open")
                assert await engine.console.execute("door") == "open"
            assert "unknown command" in await engine.console.execute("door")


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("name", "fn", "kind", "problem"),
    [
        ("Say", say, ValueError, "belongs to module 'cheats'"),
        ("two words", say, ValueError, "one word"),
        ("\x1b[2J", say, ValueError, "one word"),
        ("sum", lambda numbers: 0, TypeError, "use \\*args"),
    ],
)
async def test_a_command_that_could_not_be_typed_is_refused(name, fn, kind, problem):
    if name == "sum":
        fn.__annotations__ = {"numbers": list[int]}
    async with adding(say=say) as engine:
        with pytest.raises(kind, match=problem):
            engine.get("cheats").command(name, fn)
        assert await engine.console.execute("say so") == "so"


async def test_a_command_hides_a_built_in_one_for_as_long_as_it_lasts():
    async with adding() as engine:
        async with engine.get("cheats").scope("level") as level:
            level.command("Assets", lambda: "mine")
            assert await engine.console.execute("assets") == "mine"
        assert await engine.console.execute("assets") == "No asset caches."


async def test_output_keeps_its_lines_and_loses_its_escape_sequences():
    from rich.text import Text

    async with adding(
        raw=lambda: "[bold]a\r\nb\x1b[2J\n", fancy=lambda: Text("hot", "red"), n=lambda: 0
    ) as engine:
        assert await engine.console.execute("raw") == "[bold]a\nb\\x1b[2J"
        assert await engine.console.execute("fancy") == "hot"
        assert await engine.console.execute("n") == "0"


async def test_execute_refuses_other_threads_and_other_types():
    async with adding() as engine:
        with pytest.raises(ka.WrongThreadError, match="run_coroutine_threadsafe"):
            await asyncio.to_thread(asyncio.run, engine.console.execute("quit"))
        with pytest.raises(TypeError, match="line of text"):
            await engine.console.execute(b"quit")
        assert engine.running


async def test_completion_offers_commands_choices_and_jobs():
    async with adding(build=build) as engine:
        engine.scheduler.spawn(asyncio.Event().wait(), name="load level")
        complete = engine.console._complete
        assert complete("M") == ["mem", "modules"]
        assert complete("help bu") == ["build"]
        assert complete("build ") == ["bolt", "frost", "free=", "note="]
        assert complete("cancel lo") == ['"load level"']
        assert complete("nothing ") == []


async def test_a_command_can_refuse_in_one_line(caplog):
    async def gold(amount: int):
        raise ka.CommandError(f"{amount} is too much")

    async with adding(gold=gold) as engine:
        assert await engine.console.execute("gold 9") == "error: 9 is too much"
    assert not caplog.records
