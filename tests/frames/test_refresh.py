"""What the engine learns from `present`, on a model of a display."""

import random

import pytest

from kerosene_async._frames._refresh import Refresh, Snapper
from tests.frames.display import Display

pytestmark = pytest.mark.parametrize("seed", range(5))


class Game:
    """Does what the driver does, with background jobs that take all the time they are given."""

    def __init__(self, display, work=0.005, overshoot=0.00005, fps=60):
        self.display, self.work, self.overshoot, self.fps = display, work, overshoot, fps
        self.refresh = Refresh(1 / fps)
        self.now = self.filled = self.spare = 0.0
        self.real_dts = []
        self._random = random.Random(0)

    def play(self, frames):
        self.filled = self.spare = 0.0
        self.display.missed = 0
        self.real_dts = []
        for _ in range(frames):
            began, was_unsynced = self.now, self.refresh.is_unsynced
            rendered = began + self.work
            called = self.refresh.present_at(rendered)
            if called > rendered:
                called += self._random.uniform(0, self.overshoot)
            self.now = self.display.flip(called)
            self.refresh.note(called, self.now)
            if was_unsynced:
                self.now = max(self.now, began + 1 / self.fps)
            self.filled += called - rendered
            self.spare += self.now - rendered
            self.real_dts.append(self.now - began)
        return self

    @property
    def share(self):
        return self.filled / self.spare

    @property
    def hz(self):
        return self.refresh.period and 1 / self.refresh.period


@pytest.mark.parametrize(("hz", "work"), [(30, 0.005), (59.94, 0.005), (144, 0.002), (240, 0.001)])
@pytest.mark.parametrize("queue", [0, 1, 2])
def test_it_learns_the_rate_and_fills_the_spare_time_without_a_miss(hz, work, queue, seed):
    game = Game(Display(hz, jitter=0.0003, queue=queue, seed=seed), work).play(20).play(600)
    assert game.hz == pytest.approx(hz, rel=0.0005)
    assert game.share > 0.65
    assert game.display.missed == game.refresh.missed == 0


def test_refreshes_that_the_compositor_drops_are_counted_and_cost_little(seed):
    game = Game(Display(jitter=0.0005, drops=0.01, seed=seed)).play(20)
    before = game.refresh.missed
    game.play(3000)
    assert game.hz == pytest.approx(59.94, rel=0.0005)
    assert game.refresh.missed - before == game.display.missed > 0
    assert game.share > 0.6


@pytest.mark.parametrize(
    ("before", "after"), [(60, 144), (144, 60), (60, 120), (120, 60), (60, 50), (60, 58), (60, 62), (60, 75)]
)
def test_it_follows_a_change_of_rate(before, after, seed):
    game = Game(Display(before, jitter=0.0003, seed=seed), work=0.002).play(100 + seed)
    game.display.hz = after
    game.play(300).play(300)
    assert game.hz == pytest.approx(after, rel=0.001)
    assert game.display.missed == 0
    assert game.share > 0.65


@pytest.mark.parametrize("cost", [0.0, 0.001, 0.004, 0.011, 0.02])
def test_a_present_that_is_merely_slow_is_not_taken_for_vsync(cost, seed):
    game = Game(Display(None, lead=cost, seed=seed))
    for _ in range(600):
        assert game.play(1).hz is None
    assert sum(game.play(600).real_dts) == pytest.approx(600 * max(1 / 60, 0.005 + cost), rel=0.03)


@pytest.mark.parametrize("queue", [0, 2])
def test_a_minimised_window_is_paced_by_fps_and_locks_again_when_it_is_back(queue, seed):
    game = Game(Display(144, jitter=0.0002, queue=queue, seed=seed), work=0.002).play(100 + seed)
    game.display.hz = None
    game.play(30).play(120)
    assert game.hz is None
    assert sum(game.real_dts) == pytest.approx(2, rel=0.1)
    game.display.hz = 144
    assert game.play(400).hz == pytest.approx(144, rel=0.001)


def test_a_driver_that_needs_the_frame_early_gets_it_early(seed):
    game = Game(Display(jitter=0.0003, lead=0.004, seed=seed), work=0.003).play(900).play(3000)
    assert game.display.missed <= 2
    assert game.share > 0.4


def test_it_locks_when_there_is_no_time_to_spare(seed):
    game = Game(Display(144, lead=0.0006, seed=seed), work=0.006).play(12)
    assert game.hz == pytest.approx(144, rel=0.01)
    assert game.play(100).play(300).display.missed <= 2


@pytest.mark.parametrize("hz", [60, 144])
@pytest.mark.parametrize("spare", [0.0001, 0.0002, 0.0004])
def test_it_locks_when_presents_hardly_wait(hz, spare, seed):
    game = Game(Display(hz, jitter=0.00005, seed=seed), work=1 / hz - spare)
    game.now = seed * spare / 4
    assert game.play(14).hz == pytest.approx(hz, rel=0.01)
    assert game.play(300).display.missed == 0


def test_jobs_with_long_steps_are_stopped_earlier(seed):
    game = Game(Display(jitter=0.0003, seed=seed), overshoot=0.005).play(200).play(2000)
    assert game.display.missed <= 4
    assert game.share > 0.5


def test_steps_that_no_margin_could_cover_do_not_starve_the_jobs_afterwards(seed):
    game = Game(Display(jitter=0.0003, seed=seed), work=0.002).play(100)
    game.overshoot = 0.05
    game.play(10)
    game.overshoot = 0.00005
    assert game.play(100).share > 0.2
    assert game.play(50).play(100).share > 0.65


@pytest.mark.parametrize(("drops", "least"), [(0.02, 0.55), (0.1, 0.25)])
def test_a_compositor_that_often_drops_frames_does_not_starve_the_jobs(drops, least, seed):
    game = Game(Display(jitter=0.0003, drops=drops, seed=seed)).play(3000)
    assert game.play(1000).share > least
    game.display.drops = 0
    assert game.play(1000).play(100).share > 0.75


def test_jobs_get_their_time_back_when_the_driver_no_longer_needs_all_of_it(seed):
    game = Game(Display(jitter=0.0003, lead=0.001, seed=seed)).play(100)
    game.display.lead = 0.0105
    assert game.play(400).play(200).display.missed <= 2
    game.display.lead = 0
    assert game.play(1500).play(100).share > 0.75


@pytest.mark.parametrize("work", [0.0171, 0.018])
def test_frames_that_always_just_miss_leave_the_rest_to_jobs(work, seed):
    game = Game(Display(jitter=0.0003, seed=seed)).play(100)
    game.work = work
    assert game.play(300).share > 0.65
    game.work = 0.005
    assert game.play(100).display.missed == 0


def test_frames_that_take_two_refreshes_leave_the_rest_to_jobs_and_recover(seed):
    game = Game(Display(jitter=0.0003, seed=seed)).play(100)
    game.work = 0.02
    game.play(200)
    assert game.display.missed == 200
    assert game.share > 0.65
    game.work = 0.005
    assert game.play(100).display.missed == 0


@pytest.mark.parametrize("hz", [59.94, 120, 144])
def test_a_game_that_cannot_keep_up_still_learns_the_displays_own_rate(hz, seed):
    game = Game(Display(hz, jitter=0.0003, seed=seed), work=1.2 / hz).play(100)
    assert game.hz == pytest.approx(hz, rel=0.001)
    assert game.refresh.missed > 80
    assert game.share > 0.5
    game.work = 0.005
    assert game.play(10).play(300).display.missed == 0


def test_a_game_that_starts_at_half_of_a_fast_display_finds_the_true_rate_later(seed):
    game = Game(Display(144, jitter=0.0003, seed=seed), work=0.008).play(100)
    game.work = 0.003
    assert game.play(100).play(300).hz == pytest.approx(144, rel=0.001)


@pytest.mark.parametrize("spread", [0, 0.002])
def test_a_short_blit_is_paced_by_fps_with_no_bursts(spread, seed):
    game = Game(Display(None, seed=seed), work=0.001, fps=30)
    costs, lengths = random.Random(seed), []
    for _ in range(1000):
        game.display.lead = 0.001 + costs.uniform(0, spread)
        lengths += game.play(1).real_dts
    assert lengths[60:] == pytest.approx([1 / 30] * 940)


@pytest.mark.parametrize("spread", [0.001, 0.002])
def test_a_blit_of_uneven_length_after_a_long_frame_is_not_taken_for_vsync_for_long(spread, seed):
    game, costs = Game(Display(None, seed=seed), work=0.012), random.Random(seed)
    rates = []
    for _ in range(400):
        game.display.lead = 0.001 + costs.uniform(0, spread)
        rates.append(game.play(1).hz)
    assert rates.count(None) > 380


@pytest.mark.parametrize("queue", [1, 2])
def test_a_swap_chain_that_takes_a_late_frame_at_once_does_not_spoil_the_rate(queue, seed):
    game = Game(Display(jitter=0.0003, queue=queue, seed=seed), work=0.009).play(30).play(300)
    assert game.hz == pytest.approx(59.94, rel=0.001)
    assert game.display.missed == 0


def test_a_long_stall_does_not_spoil_the_rate(seed):
    game = Game(Display(jitter=0.0003, seed=seed)).play(300)
    game.now += 3600.004
    game.play(30)
    assert game.play(300).hz == pytest.approx(59.94, rel=0.001)
    assert game.display.missed == 0


def test_dt_is_whole_refreshes_and_adds_up_to_real_time(seed):
    game = Game(Display(jitter=0.002, drops=0.02, seed=seed)).play(300)
    snapper, period = Snapper(), 1 / 60  # a little off, as an estimate may be
    dts = [snapper.snap(real_dt, period) for real_dt in game.play(5000).real_dts]
    assert all(abs(dt / period - round(dt / period)) < 0.0101 for dt in dts)
    assert sum(dts) == pytest.approx(sum(game.real_dts), abs=0.004)
