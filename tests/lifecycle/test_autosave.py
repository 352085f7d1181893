"""The file is always a whole old save or a whole new one, and an older save never replaces a newer."""

import asyncio
import os
import random
import subprocess
import sys
import threading
import time

import pytest

import kerosene_async as ka
from kerosene_async import _platform, _time, testing
from kerosene_async._modules._autosave import Saver
from tests.frames.support import hooks
from tests.lifecycle.support import counting
from tests.support import errors, python_command, run_python, turns

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only there does it fork")


def full_disk(descriptor):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("workers", [0, 1])
async def test_it_saves_on_a_beat_even_while_paused_on_request_and_at_the_stop(path, workers):
    async with testing.engine(world := hooks(), workers=workers) as engine:
        saver = world.ctx.autosave(path, counting(), every=10)
        engine.clock.paused = True
        await engine.step(dt=10)
        await engine.settle()
        assert path.read_bytes() == b"1"
        await saver.save()
        assert path.read_bytes() == b"2"
    assert path.read_bytes() == b"3" and os.listdir(path.parent) == [path.name]
    with pytest.raises(ka.ClosedError):
        await saver.save()


async def test_a_frame_that_awaits_a_snapshot_which_waits_for_a_frame_gets_an_error(path):
    async def snapshot():
        await ka.next_frame()
        return b""

    async def update(frame):
        await saver.save()

    with pytest.raises(ka.ModuleError, match="waits for a later frame"):
        async with ka.Engine([game := hooks(update=update)], fps=None) as engine:
            saver = game.ctx.autosave(path, snapshot)
            await engine.step()


@linux_only
async def test_nothing_comes_between_the_wait_for_a_frames_end_and_the_fork(path, monkeypatch):
    def note_calls(holder, name):
        real = getattr(holder, name)

        def noted(*args):
            events.append((name, threading.current_thread() is threading.main_thread()))
            return real(*args)

        monkeypatch.setattr(holder, name, noted)

    events = []
    for holder, name in [(_platform, "draft_for"), (Saver, "_let_frame_pass"), (_platform, "DraftingChild")]:
        note_calls(holder, name)
    async with ka.Engine([world := hooks()], workers=1):
        await world.ctx.autosave(path, bytes, fork=True).save()
        assert events == [("draft_for", False), ("_let_frame_pass", True), ("DraftingChild", True)]


async def test_each_file_in_a_folder_has_its_old_drafts_removed(tmp_path):
    for name in "ab":
        (tmp_path / f".{name}.killed-run.draft").touch()
    async with testing.engine(world := hooks()):
        for name in "abc":
            world.ctx.autosave(tmp_path / name, bytes)
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "c"]


@linux_only
async def test_the_child_runs_at_a_lower_priority(path):
    def snapshot():
        patience = time.monotonic() + 5  # the game sets it, just after the fork
        while os.getpriority(os.PRIO_PROCESS, 0) == games and time.monotonic() < patience:
            time.sleep(0.001)
        return b"%d" % os.getpriority(os.PRIO_PROCESS, 0)

    if (games := os.getpriority(os.PRIO_PROCESS, 0)) == 19:
        pytest.skip("there is no lower priority")
    async with ka.Engine([world := hooks()]), world.ctx.scope("level") as level:
        await level.autosave(path, snapshot, fork=True).save()
        assert int(path.read_bytes()) > games
        games = None  # so that the last snapshot, which the game takes, does not wait


async def test_requests_during_a_slow_write_share_one_later_snapshot(path, monkeypatch):
    writing, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: (writing.set(), go_on.wait(30)))
    async with testing.engine(world := hooks(), workers=1):
        saver = world.ctx.autosave(path, counting())
        first = asyncio.create_task(saver.save())
        await asyncio.to_thread(writing.wait, 30)
        later = asyncio.gather(saver.save(), saver.save())
        first.cancel()
        await turns()
        go_on.set()
        await later
        assert path.read_bytes() == b"2"


@pytest.mark.parametrize("fork", [False, pytest.param(True, marks=linux_only)])
@pytest.mark.parametrize("fault", ["full disk", "snapshot"])
async def test_a_failure_keeps_the_old_file_is_logged_once_and_is_tried_again(
    path, fault, fork, monkeypatch, caplog
):
    state = {"content": b"old"}
    async with ka.Engine([world := hooks()], fps=None, workers=0) as engine:
        saver = world.ctx.autosave(path, lambda: state["content"], fork=fork)
        await saver.save()
        with monkeypatch.context() as patch:
            if fault == "snapshot":
                state.clear()
            else:
                patch.setattr(os, "fsync", full_disk)
            for _ in range(2):
                with pytest.raises(KeyError if fault == "snapshot" else OSError):
                    await saver.save()
        assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]
        state["content"] = b"new"
        await engine.step(dt=1)
        while path.read_bytes() != b"new":
            await asyncio.sleep(0.001)
    assert len(errors(caplog)) == 1


@linux_only
@pytest.mark.parametrize("hangs", [False, True])
async def test_a_child_takes_the_snapshot_unless_it_hangs(path, hangs):
    game = os.getpid()

    def snapshot():
        if hangs and os.getpid() != game:
            time.sleep(3600)
        return b"%d" % os.getpid()

    async with ka.Engine([world := hooks()], stop_timeout=0.5 if hangs else None):
        await world.ctx.autosave(path, snapshot, fork=True).save()
        assert (int(path.read_bytes()) == game) == hangs


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
async def test_a_link_and_a_mode_are_kept(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    async with testing.engine(world := hooks()):
        world.ctx.autosave(link, counting())
    assert link.is_symlink() and real.read_bytes() == b"1" and real.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere an open file can be replaced")
async def test_a_save_waits_for_a_program_that_is_reading_the_old_one(path, monkeypatch):
    async with testing.engine(world := hooks(), workers=0):
        await (saver := world.ctx.autosave(path, counting())).save()
        with path.open("rb") as scanner:
            monkeypatch.setattr(_time, "nap", lambda _: scanner.close())
            await saver.save()
        assert path.read_bytes() == b"2"


async def test_misuse_is_refused_at_once(path, tmp_path):
    async with testing.engine(world := hooks()):
        for arguments, options, error in [
            ((bytes, path), {}, TypeError),
            ((path, b"bytes"), {}, TypeError),
            ((path, lambda world: b""), {}, TypeError),
            ((path, bytes), {"every": 0}, ValueError),
            ((tmp_path, bytes), {}, IsADirectoryError),
        ]:
            with pytest.raises(error):
                world.ctx.autosave(*arguments, **options)


SAVING = """
    import os, pathlib, time
    import kerosene_async as ka

    path = pathlib.Path(os.environ["SAVE"])

    class Game(ka.Game):
        async def setup(self, ctx):
            self.number = int(path.read_bytes()[:10]) if path.exists() else 0
            self.saver = ctx.autosave(path, lambda: b"%010d" % self.number * 100_000, fork=FORK)
            ctx.spawn(self.play(ctx))

        async def play(self, ctx):
            while not os.environ.get("QUIT"):
                self.number += 1
                await self.saver.save()
                print(self.number, flush=True)
            ctx.engine.stop()

    ka.run(Game())
"""


@pytest.mark.slow
@pytest.mark.parametrize("fork", [False, pytest.param(True, marks=linux_only)])
def test_a_kill_at_any_moment_leaves_a_whole_save_no_older_than_was_promised(path, fork):
    source, env, moments = (
        SAVING.replace("FORK", str(fork)),
        {**os.environ, "SAVE": str(path)},
        random.Random(0),
    )
    for _ in range(12):
        with subprocess.Popen(python_command(source), env=env, stdout=subprocess.PIPE) as child:
            promised = child.stdout.readline()
            time.sleep(moments.random() / 30)
            child.kill()
            promised += child.stdout.read()
        content = path.read_bytes()
        assert content == content[:10] * 100_000 and int(content[:10]) >= int(promised.split()[-1])
    assert run_python(source, env={**env, "QUIT": "1"}).returncode == 0
    assert os.listdir(path.parent) == [path.name]
