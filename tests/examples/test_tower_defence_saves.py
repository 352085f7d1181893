"""The tower defence's save is the player's data."""

import json
import os
import signal
import subprocess
import sys

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.support import ROOT, python_command, send_signal

pygame = pytest.importorskip("pygame")
pytest.importorskip("pymunk")

from examples.tower_defence import TowerDefence, saves  # noqa: E402
from examples.tower_defence.progress import CreepRecord, Progress, TowerRecord  # noqa: E402
from examples.tower_defence.simulation import Simulation  # noqa: E402

VERSION_1 = {
    "version": 1,
    "level": 2,
    "gold": 12,
    "lives": 7,
    "score": 900,
    "best": 1500,
    "wave": 3,
    "released": 4,
    "towers": [{"kind": "mortar", "column": 3, "row": 7, "rank": 2}],
    "creeps": [{"kind": "brute", "x": 120.5, "y": 300.25, "health": 80.5, "full_health": 250}],
}
SAVED = Progress(
    2,
    12,
    7,
    900,
    1500,
    3,
    4,
    (TowerRecord("mortar", 3, 7, 2),),
    (CreepRecord("brute", 120.5, 300.25, 80.5, 250),),
)


def changed(**fields):
    return json.dumps({**VERSION_1, **fields}).encode()


def walls(*cells):
    return [{"kind": "wall", "column": column, "row": row, "rank": 1} for column, row in cells]


UNREADABLE = {
    "empty": b"",
    "cut short": changed()[:50],
    "not text": b"\x89PNG\xff\x00",
    "not an object": b"[1]",
    "nested deeply": b"[" * 100_000,
    "too large": changed() + b" " * saves.MOST_BYTES,
    "newer": changed(version=2),
    "wrong type": changed(gold="12"),
    "true for a number": changed(lives=True),
    "out of range": changed(wave=7),
    "not a number": changed(creeps=[{**VERSION_1["creeps"][0], "x": float("nan")}]),
    "unknown kind": changed(towers=[{**VERSION_1["towers"][0], "kind": "laser"}]),
    "tower in a tree": changed(towers=walls((0, 0))),
    "two towers on a cell": changed(towers=walls((3, 7), (3, 7))),
    "no way through": changed(towers=walls((0, 9), (2, 9), (1, 8), (1, 10))),
}


@pytest.fixture
def save(monkeypatch, tmp_path):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return tmp_path / "save.json"


async def test_a_version_1_save_resumes_mid_wave_and_is_written_back_whole(save):
    save.write_bytes(changed())
    async with testing.engine(TowerDefence(save)) as engine:
        assert engine.get(Simulation).world.progress() == SAVED
        save.unlink()
    assert json.loads(save.read_text()) == VERSION_1


@pytest.mark.parametrize("content", UNREADABLE.values(), ids=UNREADABLE)
def test_a_save_that_cannot_be_read_is_named_with_the_cause(save, content):
    save.write_bytes(content)
    with pytest.raises(saves.SaveError, match=r"cannot read .*save\.json: \S"):
        saves.read(save)


async def test_a_newer_save_that_turns_up_during_play_is_kept(save):
    with pytest.raises(ka.ModuleError, match="format version 2"):
        async with testing.engine(TowerDefence(save)):
            save.write_bytes(UNREADABLE["newer"])
    assert save.read_bytes() == UNREADABLE["newer"]


async def test_the_game_plays_on_beside_a_save_that_it_cannot_read(save, caplog):
    save.write_bytes(UNREADABLE["newer"])
    async with testing.engine(TowerDefence(save)) as engine:
        assert engine.get(Simulation).world.progress() == Progress.fresh()
    assert save.read_bytes() == UNREADABLE["newer"]
    assert "format version 2" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_DATA_HOME moves the data folder only on Linux")
async def test_only_a_person_at_a_window_uses_the_save_in_the_data_folder(save, monkeypatch):
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "x11")
    async with testing.engine(TowerDefence(autoplay=True)):
        pass
    assert not list(save.parent.iterdir())
    async with testing.engine(TowerDefence()):
        pass
    assert saves.read(save.parent / "data/kerosene/tower-defence/save.json") == Progress.fresh()


MID_WAVE = """
    import sys
    from pathlib import Path
    import kerosene_async as ka
    from examples.tower_defence import TowerDefence
    from examples.tower_defence.stage import Stage

    class Watched(TowerDefence):
        async def setup(self, ctx):
            await super().setup(ctx)
            ctx.engine.clock.scale = 4
            ctx.spawn(self.report(ctx.get(Stage)))

        async def report(self, stage):
            while not any(sprite.pose.look.name == "beetle" for sprite in stage.sprites):
                await ka.next_frame()
            print("under attack", flush=True)

    ka.run(Watched(Path(sys.argv[1])))
"""


@pytest.mark.slow
@pytest.mark.parametrize("threads", ["0", "2"])
def test_the_save_survives_ctrl_c(save, threads):
    with subprocess.Popen(
        [*python_command(MID_WAVE), str(save)],
        cwd=ROOT,
        env={**os.environ, "KEROSENE_THREADS": threads},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            assert child.stdout.readline() == "under attack\n"
            send_signal(child, signal.SIGINT)
            _, stderr = child.communicate(timeout=45)
        finally:
            child.kill()
    assert stderr.endswith("KeyboardInterrupt\n")
    progress = saves.read(save)
    assert progress.wave >= 1
    assert progress.released >= 1
    assert progress.towers
