import asyncio
import inspect
import re

import pytest

import kerosene_async as ka
from tests.support import run_python, until

NASTY = "[bold]a\x1b[2J\nb"
SPELLED = "[bold]a\\x1b[2J\\nb"


async def park():
    await asyncio.Event().wait()


PARK_LINE = inspect.getsourcelines(park)[1] + 1


class World(ka.Module):
    name = "world"
    steps = 0

    async def start(self, ctx):
        self.ctx = ctx

    async def fixed_update(self, frame):
        self.steps += 1


def row(output, start):
    (found,) = [line.split() for line in output.splitlines() if line.lstrip().startswith(start)]
    return found


@pytest.fixture
async def game():
    async with ka.Engine([World()], fps=None, workers=1) as engine:
        yield engine, engine.get(World).ctx, engine.console.execute


async def test_help_lists_every_built_in(game):
    *_, execute = game
    listed = {line.split()[0] for line in (await execute("help")).splitlines()}
    promised = "help mem modules jobs cancel threads pools frame pause resume step timescale trace quit"
    assert listed >= set(promised.split())


async def test_jobs_shows_priority_module_state_and_line(game):
    engine, ctx, execute = game
    assert await execute("jobs") == "No jobs."
    limit = ka.Limit(1)
    for name in ("load", "queued"):
        ctx.spawn(park(), priority=ka.Priority.LOW, name=name, limit=limit)
    engine.scheduler.spawn(park(), priority=ka.Priority.HIGH)
    await engine.settle()
    output = await execute("jobs")
    assert row(output, "1")[:6] == ["1", "park", "HIGH", "-", "-", "waiting"]
    assert row(output, "2")[:6] == ["2", "load", "LOW", "world", "-", "waiting"]
    assert row(output, "2")[-1].endswith(f"test_builtins.py:{PARK_LINE}")
    assert row(await execute("jobs LIMITED"), "3")[1] == "queued"
    assert [len((await execute(f"jobs {word}")).splitlines()) - 1 for word in ("low", "world", "oa")] == [
        2,
        2,
        1,
    ]


async def test_a_long_list_of_jobs_is_cut_short(game):
    _, ctx, execute = game
    for _ in range(1000):
        ctx.spawn(park())
    lines = (await execute("jobs")).splitlines()
    assert len(lines) == 42 and lines[-1].startswith("and 960 more")
    assert "and 998 more" in await execute("jobs limit=2")


async def test_cancel_takes_an_id_or_a_name_and_never_guesses(game):
    engine, ctx, execute = game
    jobs = [ctx.spawn(park(), name=name) for name in ("think", "think", "think", "load level")]
    await engine.settle()
    assert "3 jobs are called 'think'" in await execute("cancel think")
    assert "Did you mean 'think'?" in await execute("cancel thnik")
    assert "no job" in await execute("cancel 99")
    assert "no job" in await execute("cancel world")  # the job that holds the module open
    await execute("cancel 2")
    await execute("cancel 'Load Level'")
    await engine.settle()
    assert [job.cancelled() for job in jobs] == [False, True, False, True]
    assert await execute("cancel think all") == "Cancelled 2 jobs called 'think'."


async def test_modules_threads_pools_and_frame_show_the_engine(game):
    engine, ctx, execute = game
    ctx.spawn(park())
    ctx.thread("flush", lambda token: token.sleep(3600))
    ctx.ticker("physics", lambda dt: None, hz=120)
    await ctx.pool("bake", 2).run(int)
    await engine.step(3)
    assert row(await execute("modules"), "world")[:4] == ["world", "MODULES", "running", "1"]
    threads = await execute("threads")
    assert row(threads, "kerosene-world-flush")[1:] == ["world", "running"]
    assert row(threads, "world-physics")[-2:] == ["120", "Hz"]
    assert row(await execute("pools"), "world-bake")[1:] == ["2", "0", "0", "0", "1", "0"]
    assert (await execute("frame")).startswith("frame 3,")


async def test_frame_names_what_a_stuck_frame_waits_for():
    class Stuck(ka.Module):
        async def update(self, frame):
            frame.spawn(park(), name="think")

    async with ka.Engine([Stuck()]) as engine:
        await until(engine.scheduler.jobs)
        await engine.settle()
        assert re.search(rf"waits for 'think', waiting .*:{PARK_LINE}", await engine.console.execute("frame"))
        await engine.console.execute("cancel think")


@pytest.mark.parametrize("fps", [None, 500])
async def test_step_advances_a_paused_game_by_fixed_steps(fps):
    world = World()
    async with ka.Engine([world], fps=fps) as engine:
        await engine.console.execute("pause")
        await engine.console.execute("step")
        before = world.steps
        assert (await engine.console.execute("step 3")).startswith("Stepped 3 frames")
        assert world.steps == before + 3 and engine.clock.paused
        await engine.console.execute("resume")
        assert not engine.clock.paused


async def test_step_pauses_a_running_game():
    async with ka.Engine([World()], fps=500) as engine:
        assert "until resume" in await engine.console.execute("step")
        assert engine.clock.paused


@pytest.mark.parametrize("line", ["timescale -1", "timescale nan", "step 0", "wait -1", "jobs limit=0"])
async def test_a_number_out_of_range_changes_nothing(game, line, caplog):
    engine, _, execute = game
    assert await execute("timescale 0.5") == "The timescale is 0.5."
    assert re.match("error: .* must be", await execute(line))
    assert engine.clock.scale == 0.5 and not caplog.records


async def test_quit_stops_the_engine_and_ends_a_wait(game):
    engine, _, execute = game
    assert await execute("wait 0") == ""
    waiting = asyncio.create_task(execute("wait 3600"))
    await execute("quit")
    await waiting
    assert not engine.running and "no frames run" in await execute("step")


async def test_names_are_shown_as_text():
    world = World()
    world.name = NASTY
    async with ka.Engine([world], fps=None, workers=1) as engine:
        world.ctx.spawn(park(), name=NASTY)
        world.ctx.thread(NASTY, lambda token: token.sleep(3600))
        world.ctx.pool(NASTY)
        world.ctx.command("x", print)
        for line in ("modules", "jobs", "threads", "pools", "help", f"cancel {SPELLED}"):
            output = await engine.console.execute(line)
            assert SPELLED in output and "\x1b" not in output and "\nb" not in output


def test_mem_finds_the_module_that_leaks():
    pytest.importorskip("kerosene_async.memory._hook")
    child = run_python("""
        import asyncio, kerosene_async as ka

        @ka.module
        async def leaky(ctx):
            kept = []
            ctx.command("leak", lambda: kept.append(bytearray(8 << 20)))
            ctx.command("spike", lambda: len(bytearray(30 << 20)))
            yield

        async def main():
            async with ka.Engine([leaky]) as engine:
                print(await engine.console.execute("mem"), end="\\f")
                ka.memory.enable()
                for line in ("spike", "mem", "leak", "MEM  Reset_Peak", "modules"):
                    print(await engine.console.execute(line), end="\\f")

        asyncio.run(main())
    """)
    off, _, first, _, second, modules, _ = child.stdout.split("\f")
    assert "off" in off and "memory.enable()" in off
    assert "peak 30." in first and "allocations" in first and "frees" in first
    assert "peak 8." in second
    assert row(second, "leaky")[1:3] + row(second, "leaky")[-2:] == ["8.0", "MiB", "+8.0", "MiB"]
    assert row(modules, "leaky")[-2:] == ["8.0", "MiB"]
