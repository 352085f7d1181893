"""Run the tests on every supported Python that can be found, and once with the lowest dependencies allowed.

    python .ci/matrix.py [PYTHON ...]

With no arguments it looks on PATH, under pyenv and among uv's installs. Each run gets a fresh copy of the
project and a fresh environment, so no build is shared.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SUPPORTED = ("3.11", "3.12", "3.13", "3.14", "3.14t", "3.15")
UV = [sys.executable, "-m", "uv"]
PROBE = "import sys; print('%d.%d' % sys.version_info[:2] + 't' * ('t' in getattr(sys, 'abiflags', '')))"
# Not every example's dependency has a wheel for every Python. Their tests skip themselves.
OPTIONAL = ("examples", "hosts", "servers", "dask")
INTERPRETED_TOO = ("tests/jobs", "tests/threads", "tests/frames", "tests/lifecycle")


def version_of(python: str) -> str:
    result = subprocess.run([python, "-c", PROBE], capture_output=True, text=True, check=False)
    return result.stdout.strip()


def find_pythons() -> list[str]:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [shutil.which(f"python{version}") for version in SUPPORTED]
    found += map(str, sorted(pyenv.glob("versions/3.*/bin/python"), reverse=True))
    found += map(
        str, sorted(Path.home().glob(".local/share/uv/python/cpython-3.*/bin/python3"), reverse=True)
    )
    return [python for python in found if python]


def project() -> dict:
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def lowest_pins() -> str:
    """The floors of the dependencies, and of the extras that the package or its examples use."""
    extras = project()["optional-dependencies"]
    wanted = [
        *project()["dependencies"],
        *(each for name in ("testing", *OPTIONAL) for each in extras[name]),
    ]
    return "\n".join(re.sub(r"(\[.*\])?>=", "==", requirement, count=1) for requirement in wanted)


def run(python: str, lowest: bool) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        copy, venv = Path(scratch, "project"), Path(scratch, "venv")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info"))
        inside = str(venv / ("Scripts" if os.name == "nt" else "bin") / "python")
        install = [*UV, "pip", "install", "--quiet", "--python", inside]
        if lowest:
            Path(scratch, "lowest.txt").write_text(lowest_pins())
            install += ["--constraint", str(Path(scratch, "lowest.txt"))]

        def call(*command: str, **variables: str) -> bool:
            return subprocess.run(command, cwd=copy, env=os.environ | variables, check=False).returncode == 0

        if not call(*UV, "venv", "--quiet", "--python", python, str(venv)):
            return False
        if not call(*install, "--editable", ".[dev-tests]", KEROSENE_REQUIRE_COMPILED="1"):
            return False
        for extra in OPTIONAL:
            if not call(*install, "--only-binary", ":all:", *project()["optional-dependencies"][extra]):
                print(f"The {extra} extra does not install here, so its tests are skipped.", flush=True)
        pytest = (inside, "-m", "pytest", "-q", "-n", "auto")
        interpreted = call(*pytest, *INTERPRETED_TOO, KEROSENE_INTERPRETED="1")
        return call(*pytest, "-m", "not installs") and interpreted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "pythons", nargs="*", metavar="PYTHON", help="interpreters to use (default: all found)"
    )
    parser.add_argument("--no-lowest", action="store_true", help="leave out the run with the lowest versions")
    arguments = parser.parse_args()
    by_version: dict[str, str] = {}
    for python in arguments.pythons or find_pythons():
        if shutil.which(python) and (version := version_of(python)) in SUPPORTED:
            by_version.setdefault(version, python)
        elif arguments.pythons:
            parser.error(f"{python} is not one of Python {', '.join(SUPPORTED)}")
    runs = {version: (by_version[version], False) for version in SUPPORTED if version in by_version}
    if runs and not arguments.no_lowest:
        oldest = next(iter(runs))
        runs[f"{oldest}, lowest dependencies"] = (by_version[oldest], True)
    results = dict.fromkeys(SUPPORTED, "not run")
    for name, (python, lowest) in runs.items():
        print(f"\n== Python {name}", flush=True)
        results[name] = "passed" if run(python, lowest) else "FAILED"
    print("", *(f"{name:28}{result}" for name, result in results.items()), sep="\n")
    if missing := [version for version in SUPPORTED if version not in by_version]:
        print(f"{len(missing)} of {len(SUPPORTED)} versions were not found, so this is not the whole matrix.")
    return 0 if runs and "FAILED" not in results.values() else 1


if __name__ == "__main__":
    sys.exit(main())
