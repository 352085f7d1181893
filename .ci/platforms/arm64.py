"""The core's tests on ARM64 Linux: cross-compiled, on conda-forge's Python, under qemu-user.

The emulated threads keep the host's memory ordering, so this cannot show a fault that needs ARM's weaker one.
"""

import os
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

from support import CACHE, ROOT, Failure, copy_project, require, run

VERSION = "3.12"
HOME = CACHE / "arm64"
PREFIX = HOME / f"python-{VERSION}"
PACKAGES = PREFIX / "lib" / f"python{VERSION}" / "site-packages"
COMPILER = "aarch64-linux-gnu-gcc"
C_LIBRARY = Path("/usr/aarch64-linux-gnu")

TESTS = [f"tests/{part}" for part in ("jobs", "threads", "frames", "lifecycle", "assets", "memory")]
# Emulation is slow, so this leaves out what reaches no more compiled code: the loops other than uvloop, the
# searches against models, the arithmetic of refresh rates, the soaks, and most rounds of the random tests.
LEFT_OUT = ("[stock", "[debug", "[eager", "test_model.py", "test_model_of_time.py", "test_refresh.py")
# qemu itself aborts when the forked child of a process with threads starts one.
CRASHES_QEMU = "test_a_child_that_is_forked_beside_parked_workers_parks_its_own"
SELECTION = ["-k", f"not ({' or '.join([*LEFT_OUT, CRASHES_QEMU])})", "-m", "not slow"]
ROUNDS = {"KEROSENE_STRESS_ROUNDS": "2", "KEROSENE_FAULT_SEEDS": "40"}
TEST_TOOLS = ["aiohttp", "httpx", "hypothesis", "pytest-timeout", "pytest-xdist"]
PROBE = """
import platform, kerosene_async as ka
from kerosene_async.memory import _hook
print("Python", platform.python_version(), "on", platform.machine(), "compiled:", ka.COMPILED)
assert platform.machine() == "aarch64" and ka.COMPILED
"""


def test() -> None:
    require({"qemu-aarch64": "qemu-user", COMPILER: "gcc-aarch64-linux-gnu"})
    if not (C_LIBRARY / "include" / "stdio.h").exists():
        raise Failure("missing the C library for ARM64: apt-get install libc6-dev-arm64-cross")
    python = install_python()
    install_packages()
    project = copy_project(HOME / "project")
    cross_compile(project)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("KEROSENE_", "PYTHON"))}
    # Emulated, compiling to bytecode is slow, so the bytecode outlasts the copy.
    env |= ROUNDS | {"PYTHONPATH": str(project), "PYTHONPYCACHEPREFIX": str(HOME / "bytecode")}
    run(python, "-c", PROBE, cwd=project, env=env)
    options = ["-q", "-rfEs", "--numprocesses=auto", "--dist=worksteal", "--timeout=300"]
    run(python, "-m", "pytest", *options, *SELECTION, *TESTS, cwd=project, env=env)


def install_python() -> Path:
    """Return a script that stands for it. As `sys.executable`, that puts child Pythons under qemu too."""
    script = PREFIX / "bin" / "python-emulated"
    if not script.exists():
        if not shutil.which("micromamba"):
            raise Failure("missing micromamba, which installs conda-forge's Python for ARM64: put it on PATH")
        shutil.rmtree(PREFIX, ignore_errors=True)
        source = ["--platform", "linux-aarch64", "--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", "--quiet", "--yes", "--prefix", PREFIX, *source, f"python={VERSION}")
    real = shlex.quote(str(PREFIX / "bin" / f"python{VERSION}"))
    script.write_text(f'#!/bin/sh\nexec qemu-aarch64 -L {C_LIBRARY} -0 "$0" {real} "$@"\n')
    script.chmod(0o755)
    return script


def install_packages() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["testing"], *TEST_TOOLS]
    target = ["--python-platform", "aarch64-manylinux_2_28", "--python-version", VERSION]
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    run(*install, *target, "--only-binary", ":all:", "--target", PACKAGES, *wanted)


def cross_compile(project: Path) -> None:
    """With this machine's Python and setup.py: the C that Cython writes is the same for every target."""
    variables = {
        "CC": f"ccache {COMPILER}" if shutil.which("ccache") else COMPILER,
        "CFLAGS": "-DNDEBUG -fno-strict-overflow",  # in place of the host Python's, which may be for x86
        "LDSHARED": f"{COMPILER} -shared",
        "SETUPTOOLS_EXT_SUFFIX": f".cpython-{VERSION.replace('.', '')}-aarch64-linux-gnu.so",
        "KEROSENE_REQUIRE_COMPILED": "1",
    }
    build = ["build_ext", "--inplace", "--include-dirs", PREFIX / "include" / f"python{VERSION}"]
    run(sys.executable, "setup.py", "--quiet", *build, cwd=project, env=os.environ | variables)
