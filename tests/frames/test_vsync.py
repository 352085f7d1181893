"""Engine(vsync=True) and the present hook, on a fake timer and a model of a display."""

import asyncio

import pytest

import kerosene_async as ka
from tests.frames.display import Display
from tests.frames.support import busy, hooks, timed
from tests.support import turns


class Screen(ka.Module):
    """Works for 5 ms a frame, beside a LOW job that takes all the time it gets."""

    cost = 0.005

    def __init__(self, display, frames):
        self.display, self.frames = display, frames
        self.dts, self.real_dts, self.low, self.low_so_far = [], [], [], []

    async def start(self, ctx):
        self.ctx = ctx
        ctx.spawn(busy(self.timer, 0.0001, self.low), priority=ka.Priority.LOW)

    async def update(self, frame):
        self.dts.append(frame.dt)
        self.real_dts.append(frame.real_dt)
        self.low_so_far.append(len(self.low))
        self.timer.advance(self.cost)

    async def present(self, frame):
        self.timer.now = self.display.flip(self.timer.now)
        if frame.index + 1 == self.frames:
            self.ctx.engine.stop()


async def play(screen, *others, **options):
    engine, screen.timer = timed(screen, *others, vsync=True, **options)
    async with engine:
        await engine.wait_stopped()
    return engine.stats().frames


async def test_frames_follow_the_display_and_jobs_get_the_time_before_the_flip():
    screen = Screen(Display(59.94, jitter=0.0005), 100)
    stats = await play(screen, fps=30)
    assert stats.refresh_rate == pytest.approx(59.94, rel=0.002)
    assert stats.missed_refreshes == screen.display.missed == 0
    assert len(screen.low) * 0.0001 > 0.65 * 100 * (1 / 59.94 - 0.005)
    assert screen.dts[40:] == pytest.approx([1 / 59.94] * 60, rel=0.003)
    assert screen.real_dts[40:] != pytest.approx([1 / 59.94] * 60, rel=0.003)
    assert sum(screen.dts) == pytest.approx(sum(screen.real_dts), abs=0.001)


async def test_the_minimum_share_does_not_cost_a_refresh():
    screen = Screen(Display(144), 100)

    @ka.module
    async def others(ctx):
        for priority in (ka.Priority.HIGH, ka.Priority.MEDIUM):
            ctx.spawn(busy(screen.timer, 0.00005), priority=priority)
        yield

    stats = await play(screen, others)
    assert stats.refresh_rate == pytest.approx(144, rel=0.002)
    assert stats.missed_refreshes == 0
    assert len(screen.low) >= 100


async def test_with_no_time_to_spare_each_level_gets_turns_and_saves_up_no_long_one():
    screen, progress = Screen(Display(190), 400), []

    async def work(level):
        while True:
            progress.append(level)
            screen.timer.advance(0.0001)
            await ka.maybe_yield()

    async def update(frame):
        if frame.index == 50:
            for level in ka.Priority:
                ka.spawn(work(level), priority=level)
        if frame.index == 380:
            assert all(progress.count(level) >= 2 for level in ka.Priority)
            assert screen.ctx.engine.stats().frames.missed_refreshes == 0
            screen.cost = 0.001
        if frame.index == 390:
            progress.clear()

    await play(screen, hooks("others", update=update))
    assert progress.count(ka.Priority.HIGH) > 0.8 * len(progress) > 0


async def test_no_frame_is_late_when_the_beat_takes_over_from_a_trial():
    screen = Screen(Display(None), 40)
    await play(screen)
    assert max(screen.real_dts) < 1.1 / 60


async def test_fps_paces_the_frames_if_present_does_not_block():
    screen = Screen(Display(None), 40)
    stats = await play(screen, fps=50)
    assert stats.refresh_rate is None
    assert screen.dts[10:] == pytest.approx([0.02] * 30, abs=0.0002)


@pytest.mark.parametrize("vsync", [True, False, None])
async def test_present_comes_last_with_the_frame_that_was_rendered(vsync):
    events = []

    def recorded(kind):
        async def hook(frame):
            events.append((kind, frame))
            if kind == "render":
                ka.spawn(note_job(), priority=ka.Priority.LOW)

        return hook

    async def note_job():
        events.append(("job", None))

    first = hooks("first", render=recorded("render"), present=recorded("present"))
    second = hooks("second", present=recorded("second"))
    async with ka.Engine([first, second], fps=None, vsync=vsync) as engine:
        await engine.step()
    order = ["render", "job", "present", "second"] if vsync else ["render", "present", "second", "job"]
    assert [kind for kind, _ in events] == order
    assert dict(events)["render"] is dict(events)["present"]


def test_the_option_needs_a_present_hook_and_a_bool():
    with pytest.raises(TypeError, match=r"async def present\(self, frame\)"):
        ka.Engine([hooks()], vsync=True)
    with pytest.raises(TypeError, match="vsync must be True or False"):
        ka.Engine(vsync=60)


async def test_an_error_in_present_is_fatal():
    async def present(frame):
        raise OSError("device lost")

    with pytest.raises(ka.ModuleError, match=r"present\(\) of module 'world' failed"):
        async with ka.Engine([hooks(present=present)], vsync=True) as engine:
            await engine.wait_stopped()


@pytest.mark.parametrize("through_a_job", [False, True])
async def test_present_cannot_wait_for_a_frame(through_a_job):
    async def present(frame):
        await (ka.spawn(ka.next_frame()) if through_a_job else ka.next_frame())

    with pytest.raises(ka.ModuleError, match="would wait for ever"):
        async with ka.Engine([hooks(present=present)], vsync=True) as engine:
            await engine.wait_stopped()


async def test_a_stop_does_not_wait_for_a_present_that_hangs():
    reached = asyncio.Event()

    async def present(frame):
        reached.set()
        await asyncio.Event().wait()

    async with ka.Engine([hooks(present=present)], vsync=True) as engine:
        await reached.wait()
    assert engine.error is None


async def test_a_paused_game_still_presents_and_can_be_stepped():
    screen = Screen(Display(), None)
    engine, screen.timer = timed(screen, vsync=True)
    engine.clock.paused = True
    async with engine:
        await engine.step(2, 0.1)
        await turns()
    assert engine.clock.time == pytest.approx(0.2)


async def test_with_no_time_to_spare_jobs_get_a_turn_ten_times_a_second():
    screen = Screen(Display(190), 220)
    stats = await play(screen)
    assert stats.refresh_rate == pytest.approx(190, rel=0.002)
    turns_in_last_second = len(set(screen.low_so_far[-190:])) - 1
    assert 8 <= turns_in_last_second <= 12
    assert stats.missed_refreshes == 0
