"""The asset baker, on real worker processes."""

import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

Image = pytest.importorskip("PIL.Image")


def run_baker(*arguments):
    command = [sys.executable, "examples/bake_assets.py", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=55)


@pytest.mark.parametrize("options", [[], ["--dask"]], ids=["processes", "dask"])
def test_every_tile_is_baked_and_the_first_level_comes_first(options, tmp_path):
    from examples.bake_assets import LEVELS, TILES, bake

    if options:
        pytest.importorskip("distributed")
    result = run_baker(tmp_path, "--size", "16", "--workers", "1", *options)
    assert (result.returncode, result.stdout.splitlines()[:1]) == (0, ["meadow is ready"]), result.stderr
    assert len(list(tmp_path.iterdir())) == len(LEVELS) * TILES
    with Image.open(tmp_path / "desert-3.png") as baked:
        assert baked.tobytes() == bake("desert", 3, 16).tobytes() != bake("desert", 4, 16).tobytes()


def test_a_tile_that_cannot_be_saved_ends_the_run_with_one_line(tmp_path):
    (tmp_path / "meadow-2.png").mkdir()
    result = run_baker(tmp_path, "--size", "16", "--workers", "1")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("baking failed") and "meadow-2.png" in line


def test_a_dead_worker_ends_the_run_with_an_error(tmp_path):
    psutil = pytest.importorskip("psutil")
    command = [sys.executable, "examples/bake_assets.py", tmp_path, "--size", "4096", "--workers", "1"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as baker:
        try:
            while not (workers := [each for each in psutil.Process(baker.pid).children() if is_worker(each)]):
                with pytest.raises(subprocess.TimeoutExpired):
                    baker.wait(0.02)
            workers[0].kill()
            last_line = baker.communicate(timeout=45)[1].splitlines()[-1]
            assert baker.returncode == 1 and last_line.startswith("baking failed: BrokenProcessPool")
        finally:
            baker.kill()


def is_worker(process):
    return "--multiprocessing-fork" in process.cmdline()
