"""Each way to install gives a package that works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT

pytest.importorskip("build")
pytest.importorskip("uv")
pytestmark = [pytest.mark.slow, pytest.mark.installs, pytest.mark.timeout(900)]

UV = [sys.executable, "-m", "uv"]


def call(*command, cwd, **variables):
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith(("KEROSENE_", "PYTHON"))
    }
    # Unoptimised, the same code compiles in a third of the time.
    env = inherited | {"KEROSENE_CFLAGS": "-O0"} | variables
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "project"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "__pycache__")
    )
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        call(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(repository):
    """The sdist, and a wheel built from that."""
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "../dist", cwd=repository)
    return repository.parent / "dist"


def install_and_play(requirement, folder, **variables):
    """Return ka.COMPILED, as printed in the new environment."""
    call(*UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    call(*pip, "install", "--no-cache-dir", requirement, cwd=folder, **variables)
    call(scripts / "kerosene", "new", "pond", cwd=folder)
    (game,) = (
        path for path in (folder / "pond").glob("*.py") if not path.name.startswith(("test", "conftest"))
    )
    call(scripts / "kerosene", "run", game, "--frames", "5", cwd=folder)
    return call(
        scripts / "python", "-c", "import kerosene_async as ka; print(ka.COMPILED)", cwd=folder
    ).strip()


def test_the_wheel_installs_compiled_and_needs_no_compiler(dist, tmp_path):
    assert install_and_play(next(dist.glob("*.whl")), tmp_path, CC="no-such-compiler") == "True"


def test_the_wheel_ships_its_types_and_the_sources_of_the_core(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assert {"kerosene_async/py.typed", "kerosene_async/_core/_job.py"} <= set(wheel.namelist())


def test_the_wheel_ships_all_that_pyinstaller_reads(dist):
    hooks = ("hook-kerosene_async.py", "rthooks.dat", "rthooks/pyi_rth_kerosene_async.py")
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assert {f"kerosene_async/_platform/_pyinstaller/{name}" for name in hooks} <= set(wheel.namelist())


def test_the_sdist_installs_compiled(dist, tmp_path):
    assert install_and_play(next(dist.glob("*.tar.gz")), tmp_path) == "True"


def test_a_git_url_installs_compiled(repository, tmp_path):
    assert install_and_play(f"git+{repository.as_uri()}", tmp_path) == "True"


def test_without_a_compiler_the_install_succeeds_and_runs_interpreted(dist, tmp_path):
    assert install_and_play(next(dist.glob("*.tar.gz")), tmp_path, CC="no-such-compiler") == "False"


def test_a_git_url_installs_without_a_compiler_too(repository, tmp_path):
    assert install_and_play(f"git+{repository.as_uri()}", tmp_path, CC="no-such-compiler") == "False"
