"""The browser's frame driver, on a fake display. tests/browser tries it in a real page."""

import asyncio
import os
import types
from types import SimpleNamespace

import pytest

import kerosene_async as ka
from kerosene_async._frames._refresh import Cadence
from kerosene_async._platform import _browser
from tests.frames.support import busy, hooks, recorder, timed
from tests.support import turns

REFRESH = 1 / 60


class FakeDisplay:
    is_hidden = is_open = is_requested = False
    time = 0.0

    def open(self, on_refresh, on_visibility):
        self.is_open, self._on_refresh, self._on_visibility = True, on_refresh, on_visibility

    def request_refresh(self):
        self.is_requested = True

    def close(self):
        self.is_open = self.is_requested = False

    def set_hidden(self, is_hidden):
        self.is_hidden = is_hidden
        self._on_visibility()

    def fire(self, after=REFRESH):
        self.time += after
        if self.is_requested and not self.is_hidden:
            self.is_requested = False
            self._on_refresh(self.time)

    async def refresh(self, after=REFRESH, then=lambda: None):
        """From a callback, as a page does. `then` sees what would be painted."""
        await turns()
        done = asyncio.get_running_loop().create_future()
        done.get_loop().call_soon(lambda: (self.fire(after), done.set_result(then())))
        return await done


@pytest.fixture
def display(monkeypatch):
    display = FakeDisplay()
    monkeypatch.setattr("kerosene_async._assembly.IN_BROWSER", True)
    monkeypatch.setattr("kerosene_async._assembly.PageDisplay", lambda period: display)
    return display


def on_page(*modules, **options):
    return timed(*modules, **{"fps": 60, "fixed_hz": 60, "workers": 0, **options})


def frames_at(hz, fps, seconds=10, rounding=1e-9):
    cadence, elapsed = Cadence(1 / fps if fps else 0.0), []
    for n in range(round(seconds * hz)):
        cadence.note_refresh(time := round(n / hz / rounding) * rounding)
        elapsed.append(cadence.take_frame(time))
    return cadence, [each for each in elapsed if each is not None]


@pytest.mark.parametrize("rounding", [1e-4, 1e-3])
@pytest.mark.parametrize(
    ("hz", "fps", "every"),
    [(60, 60, 1), (59.94, 60, 1), (60.3, 60, 1), (119.88, 60, 2), (60, 30, 2), (30, 60, 1), (144, 0, 1)],
)
def test_a_rate_that_nearly_fits_the_display_gets_evenly_spaced_frames(hz, fps, every, rounding):
    cadence, elapsed = frames_at(hz, fps, rounding=rounding)
    assert {round(each * hz) for each in elapsed[30:]} == {every}
    assert 1 / cadence.refresh == pytest.approx(hz, rel=0.02)
    assert cadence.missed == 0


@pytest.mark.parametrize(("hz", "fps"), [(144, 60), (165, 60), (75, 60), (60, 50), (60, 24)])
def test_any_other_rate_is_kept_on_average(hz, fps):
    cadence, elapsed = frames_at(hz, fps)
    assert len(elapsed) == pytest.approx(10 * fps, abs=2)
    assert max(elapsed[30:]) <= cadence.longest_gap + 1e-6
    assert cadence.missed == 0


def test_slow_frames_do_not_raise_their_own_budget():
    assert frames_at(20, 60)[0].budget == pytest.approx(REFRESH)


@pytest.mark.parametrize("vsync", [True, None])
async def test_a_frame_is_whole_when_its_refresh_returns_and_has_left_the_background_for_later(
    display, vsync
):
    events = []

    def noting(name):
        async def hook(frame):
            events.append(name)
            timer.advance(0.001)  # more than a slice

        return hook

    async def script():
        await ka.next_frame()
        events.append("script")

    world = hooks(**{kind: noting(kind) for kind in ("fixed_update", "update", "render", "present")})
    engine, timer = on_page(world, vsync=vsync)
    async with engine:
        world.ctx.spawn(script())
        world.ctx.spawn(busy(timer, 0.001, events), priority=ka.Priority.LOW)
        painted = await display.refresh(then=events.copy)
    assert painted[-5:] == ["fixed_update", "update", "render", "script", "present"]
    assert not display.is_open


async def test_no_frame_begins_without_a_refresh(display):
    engine, timer = on_page(world := hooks(update=recorder(frames := [])))
    async with engine:
        world.ctx.spawn(busy(timer, 0.01))
        await turns(500)
        assert timer.now > 0.2
        assert frames == []


async def test_each_priority_gets_on_although_the_refreshes_leave_the_loop_no_turn(display):
    async def update(frame):
        timer.advance(REFRESH)

    progress = [[] for _ in ka.Priority]
    engine, timer = on_page(world := hooks(update=update))
    async with engine:
        await turns()
        for level in ka.Priority:
            world.ctx.spawn(busy(timer, 0.0001, progress[level]), priority=level)
        for _ in range(20):
            display.fire()
        assert engine.stats().frames.count == 20
        assert min(map(len, progress)) * 0.0001 > 0.035 * timer.now


async def test_a_hidden_page_stands_still_and_comes_back_with_one_usual_frame(display):
    engine, timer = on_page(hooks(update=recorder(frames := []), fixed_update=recorder(steps := [])))
    async with engine:
        await display.refresh()
        display.set_hidden(True)
        timer.advance(60)
        await display.refresh(60)
        assert (len(frames), len(steps)) == (1, 1)
        display.set_hidden(False)
        await display.refresh()
        await display.refresh()
        assert [frame.dt for frame in frames] == pytest.approx([REFRESH] * 3)
        assert len(steps) == 3
        stats = engine.stats().frames
        assert (stats.missed_refreshes, stats.slow) == (0, ())


async def test_a_hidden_page_runs_its_jobs_and_can_stop(display):
    display.is_hidden = True
    engine, _ = on_page(world := hooks(update=recorder(frames := [])))
    async with engine:
        assert await world.ctx.spawn(asyncio.sleep(0, "done"), priority=ka.Priority.LOW) == "done"
    assert frames == []


async def test_a_missed_refresh_is_counted_and_loses_no_time(display):
    engine, _ = on_page(hooks(update=recorder(frames := [])))
    async with engine:
        for gap in (1, 1, 1, 1, 3, 1):
            await display.refresh(gap * REFRESH)
        assert frames[4].dt == pytest.approx(3 * REFRESH)
        stats = engine.stats().frames
        assert (stats.missed_refreshes, round(stats.refresh_rate)) == (2, 60)


async def test_a_frame_that_waits_gives_the_page_back_and_skips_the_refreshes_meanwhile(display):
    release, began = asyncio.Event(), []

    async def update(frame):
        began.append(frame.dt)
        await release.wait()

    async with on_page(hooks(update=update))[0]:
        for _ in range(3):
            await display.refresh()
        release.set()
        await display.refresh()
        assert began == pytest.approx([REFRESH, 3 * REFRESH])


async def test_a_frame_that_waits_for_a_later_one_gets_an_error(display):
    async def update(frame):
        await world.ctx.spawn(ka.next_frame())

    engine, _ = on_page(world := hooks(update=update))
    with pytest.raises(ka.ModuleError, match="later frame"):
        async with engine:
            await display.refresh()
            await engine.wait_stopped()


async def test_a_hook_that_never_ends_gives_the_page_back(display):
    async def update(frame):
        await busy(timer, 0.01)

    engine, timer = on_page(hooks(update=update))
    async with engine:
        assert await display.refresh(then=timer) < 0.3


async def test_frames_go_on_after_a_refresh_that_came_in_the_middle_of_a_step(display):
    engine, _ = on_page(world := hooks(update=recorder(frames := [])))
    async with engine:
        await display.refresh()
        woken = asyncio.get_running_loop().create_future()

        async def job():
            await woken
            display.fire()  # as while time.sleep() lets the page go on

        world.ctx.spawn(job())
        await turns()
        woken.set_result(None)
        await display.refresh()
        await display.refresh()
        assert sum(frame.dt for frame in frames) == pytest.approx(4 * REFRESH)


async def test_an_engine_with_no_use_for_frames_asks_for_no_refreshes(display):
    engine, timer = on_page(world := hooks())
    async with engine:
        for _ in range(2):
            await display.refresh()
            assert not display.is_requested
            timer.advance(5)
            script = world.ctx.spawn(ka.next_frame())
            await display.refresh(5)
            await script
        assert engine.clock.time == pytest.approx(2 * REFRESH)


async def test_a_paused_game_can_be_stepped(display):
    engine, _ = on_page(hooks())
    async with engine:
        engine.clock.paused = True
        stepping = asyncio.ensure_future(engine.step(dt=0.1))
        await display.refresh()
        await stepping
        assert engine.clock.time == pytest.approx(0.1)


def test_slices_wait_for_the_marker_once_jobs_have_run_for_a_while():
    markers, called, jobs = [], [], SimpleNamespace()
    loop = SimpleNamespace(call_soon=lambda callback, context: called.append(callback))
    brake = _browser.MessageBrake(loop, jobs, markers.append)
    for jobs.job_seconds, callback in ((0.0, "first"), (0.0005, "second"), (0.002, "third")):
        brake.call_soon(callback, context=None)
    assert called == ["first", "second"]
    [arrive] = markers
    arrive()
    assert called == ["first", "second", "third"]


async def test_of_the_tasks_that_give_way_one_goes_on_after_each_marker():
    markers, went_on = [], []
    line = _browser.TaskLine(markers.append)

    async def gives_way(name):
        await types.coroutine(line.wait)()
        went_on.append(name)

    tasks = [asyncio.ensure_future(gives_way(name)) for name in "abc"]
    await turns()
    tasks[1].cancel()
    for expected in ([], ["a"], ["a"]):
        assert (went_on, len(markers)) == (expected, 1)
        markers.pop()()
        assert markers == []  # or the next could arrive in the same batch
        await turns()
    assert (went_on, markers) == (["a", "c"], [])


async def test_where_there_are_no_threads_a_game_that_asks_for_them_runs_without(monkeypatch):
    monkeypatch.setattr("kerosene_async._threads._workers.HAS_THREADS", False)
    monkeypatch.setenv("KEROSENE_THREADS", "4")
    assert ka.default_workers() == 0
    async with ka.Engine([world := hooks()], workers=2, fps=None):
        pool = world.ctx.pool("bake", 2, processes=True)
        assert await pool.run(os.getpid) == os.getpid()
