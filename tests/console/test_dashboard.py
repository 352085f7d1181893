import dataclasses
import re

import pytest
from rich.cells import cell_len

import kerosene_async as ka
from kerosene_async._tools._dashboard import Dashboard, Reading
from tests.support import FakeTimer


class Busy(ka.Module):
    def __init__(self, name, timer, cost):
        self.name, self.timer, self.cost = name, timer, cost

    async def start(self, ctx):
        self.ctx = ctx
        ctx.ticker("tick", lambda dt: None, hz=30)

    async def work(self):
        self.timer.advance(self.cost)


async def readings(costs):
    """Two, a second apart, between which each module has run a LOW job."""
    timer = FakeTimer()
    modules = [Busy(name, timer, cost) for name, cost in costs.items()]
    memory = ka.memory.Snapshot(3 << 20, 4 << 20, 2, 1, {modules[0].name: 3 << 20}, True, 9 << 20)
    async with ka.Engine(modules, fps=None, timer=timer) as engine:
        before = Reading(0.0, engine.stats(), memory, False, 1.0, 1 / 60)
        for module in modules:
            await module.ctx.spawn(module.work(), priority=ka.Priority.LOW)
        return before, Reading(1.0, engine.stats(), memory, True, 0.5, 1 / 60)


def draw(before, now, columns=100, rows=40):
    return Dashboard("utf-8", False).render(before, now, columns, rows)


async def test_it_shows_time_by_priority_and_time_and_memory_by_module():
    text = "\n".join(draw(*await readings({"ai": 0.25, "audio": 0.125})))
    for wanted in (
        r"LOW +0 +37\.5%",
        r"ai +0 +25\.0% +3\.0 MiB",
        r"audio +0 +12\.5% +0 B",
        r"ai-tick +0/30 Hz",
        r"live 3\.0 MiB, peak 4\.0 MiB, resident 9\.0 MiB",
        r"paused, timescale 0\.5",
        r"0 pending",
    ):
        assert re.search(wanted, text)


async def test_it_draws_scenes_that_have_started_or_been_replaced_since_the_last_reading():
    low, high = await readings({"level": 0.25})
    none = low._replace(stats=dataclasses.replace(low.stats, modules={}))
    assert re.search(r"level +0 +25\.0%", "\n".join(draw(none, high)))
    assert re.search(r"level +0 +0\.0%", "\n".join(draw(high, low._replace(at=2.0))))


async def test_one_slow_frame_among_hundreds_is_a_full_bar():
    before, now = await readings({"ai": 0})
    frames = dataclasses.replace(now.stats.frames, recent=(0.001,) * 301 + (0.05,) + (0.001,) * 298)
    now = now._replace(stats=dataclasses.replace(now.stats, frames=frames))
    assert re.fullmatch("│ ▁+█▁+ *│", (draw(before, now))[2])


async def test_names_are_shown_as_text():
    text = "\n".join(draw(*await readings({"[bold]a\x1b[2J\nb:smile:": 0}), columns=140))
    assert text.count("[bold]a\\x1b[2J\\nb:smile:") == 2 and "\x1b" not in text


@pytest.mark.parametrize(("columns", "rows"), [(80, 18), (200, 23), (60, 30), (20, 3)])
async def test_it_fits_the_terminal_and_keeps_the_busiest_module(columns, rows):
    lines = draw(*await readings({**{f"模块{n}": 0 for n in range(30)}, "hog": 0.5}), columns, rows)
    assert len(lines) <= rows and max(map(cell_len, lines)) <= columns
    if rows > 3:
        assert all(any(word in line for line in lines) for word in ("hog", "more", "pending"))
