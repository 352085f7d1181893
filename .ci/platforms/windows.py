"""Windows' own Python under Wine, with the core and the allocation hook cross-compiled by mingw.

    python .ci/platforms/windows.py                  the suite compiled, then the core's tests interpreted
    python .ci/platforms/windows.py -m pytest -k ... any command line for that Python, on a copy of the tree

KEROSENE_INTERPRETED=1 applies to the second form, and KEROSENE_WINDOWS_PYTHON=3.13 chooses the version.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement
from support import CACHE, ROOT, Failure, copy_project, require, run

VERSION = os.environ.get("KEROSENE_WINDOWS_PYTHON", "3.11")
HOME = CACHE / f"windows-{VERSION}"
PYTHON, PACKAGES, BUILT, PROJECT = (HOME / name for name in ("python", "packages", "built", "project"))
WINE = HOME / "wine"
GCC = "x86_64-w64-mingw32-gcc"

EXTRAS = ("testing", "dev-tests", "examples", "servers")
# pip reads the markers of indirect dependencies for the system that it runs on, so it would miss colorama.
ALSO = ("colorama", "pytest-xdist")  # xdist also outlives a time-out, which ends a process there
PYTEST = ("-m", "pytest", "-q", "-n", "2", "--dist", "worksteal")
CORE_TESTS = ("tests/jobs", "tests/threads", "tests/frames", "tests/lifecycle")
WHOLE_PROGRAMS = (  # the slow tests of signals, process pools, the console and saves
    "tests/cli",
    "tests/console",
    "tests/threads/test_process_programs.py",
    "tests/servers",
    "tests/lifecycle/test_autosave.py",
    "tests/embedding/test_fatal_errors.py",
    "tests/examples/test_tower_defence_saves.py",
    "tests/examples/test_open_world.py::test_ctrl_c_writes_what_is_unsaved",
)


def test() -> None:
    prepare()
    in_c = "kerosene_async._collector._slices, kerosene_async._gate._tracing, kerosene_async.memory._hook"
    check = f"import kerosene_async as ka, {in_c}; assert ka.COMPILED is {{}}"
    python("-c", check.format(True), KEROSENE_INTERPRETED="0")
    python("-c", check.format(False), KEROSENE_INTERPRETED="1")
    passes = [("0", "not slow", ()), ("0", "slow", WHOLE_PROGRAMS), ("1", "not slow", CORE_TESTS)]
    failures = []
    for interpreted, marks, tests in passes:
        try:
            python(*PYTEST, "-m", marks, *tests, KEROSENE_INTERPRETED=interpreted)
        except Failure as failure:
            failures.append(str(failure))
    if failures:
        raise Failure("; ".join(failures))


def prepare() -> None:
    require({"wine": "wine wine64", "wineserver": "wine", GCC: "gcc-mingw-w64-x86-64-win32"})
    install_python()
    add_missing_library()
    install_packages()
    build()
    copy_project(PROJECT)
    shutil.copytree(BUILT, PROJECT, dirs_exist_ok=True)
    set_up_wine()


def wine_environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return inherited | {
        "WINEPREFIX": str(WINE),
        "WINEDEBUG": "-all",
        # No Mono or Gecko, which Wine would fetch. Microsoft's C library, since Wine's ignores Ctrl-Break.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
        "WINEPATH": windows_path(PYTHON / "Library" / "bin"),
    }


def set_up_wine() -> None:
    """As Windows 10, with windows that need no display."""
    settings = {
        r"HKCU\Software\Wine": ("Version", "win10"),
        r"HKCU\Software\Wine\Drivers": ("Graphics", "null"),
    }
    if not is_current(WINE, recipe := repr(settings)):
        for key, (name, value) in settings.items():
            run("wine", "reg", "add", key, "/v", name, "/d", value, "/f", env=wine_environment())
        run("wineserver", "--wait", env=wine_environment())  # the settings apply from its next start
        (WINE / ".recipe").write_text(recipe)


def python(*arguments: str, **variables: str) -> None:
    command = ["wine", str(PYTHON / "python.exe"), "-u", *arguments]
    # Pipes, because Python cannot start on a file that Wine has inherited.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=PROJECT, env=wine_environment() | variables, **pipes) as process:
        process.stdin.close()
        while output := process.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    if process.returncode:
        raise Failure(f"`python {' '.join(arguments)}` exited with {process.returncode} under Wine")


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def is_current(folder: Path, recipe: str) -> bool:
    """Whether `folder` was finished from this recipe. If not, it is removed."""
    stamp = folder / ".recipe"
    if stamp.exists() and stamp.read_text() == recipe:
        return True
    shutil.rmtree(folder, ignore_errors=True)
    return False


def install_python() -> None:
    if is_current(PYTHON, VERSION):
        return
    if not shutil.which("micromamba"):
        raise Failure("missing micromamba, which installs conda-forge's Python for Windows")
    channel = ("--override-channels", "-c", "conda-forge", "--platform", "win-64")
    run("micromamba", "create", "-qy", "-p", PYTHON, *channel, f"python={VERSION}")
    shutil.rmtree(PYTHON / "lib", ignore_errors=True)  # Wine would take it for Lib
    (PYTHON / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)  # optional, and Wine cannot answer its queries
    paths = "".join(f"{windows_path(folder)}\n" for folder in (PROJECT, PACKAGES))
    (PYTHON / "Lib" / "site-packages" / "project.pth").write_text(paths)
    (PYTHON / ".recipe").write_text(VERSION)


def add_missing_library() -> None:
    """Wine 8 lacks the source of random numbers that Rust extensions, such as FastAPI's pydantic, link to."""
    source = """
        unsigned char SystemFunction036(void *, unsigned long);
        __declspec(dllexport) int ProcessPrng(void *to, unsigned long size) {
            return SystemFunction036(to, size);
        }
    """
    if not (library := PYTHON / "bcryptprimitives.dll").exists():
        run(GCC, "-shared", "-xc", "-", "-ladvapi32", "-o", library, input=source, text=True)


def install_packages() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = project["dependencies"] + [each for x in EXTRAS for each in project["optional-dependencies"][x]]
    windows = {"sys_platform": "win32", "python_version": VERSION}
    wanted = [
        str(each).partition(";")[0]
        for each in map(Requirement, [*listed, *ALSO])
        if each.name != project["name"] and (each.marker is None or each.marker.evaluate(windows))
    ]
    if not is_current(PACKAGES, recipe := " ".join(wanted)):
        wheels = ("--platform", "win_amd64", "--python-version", VERSION, "--only-binary", ":all:")
        install = ("install", "-q", "--no-compile", "--no-warn-conflicts", "--target", PACKAGES)
        run(sys.executable, "-m", "pip", *install, *wheels, *wanted)
        (PACKAGES / ".recipe").write_text(recipe)


def build() -> None:
    """Fill BUILT with what an install adds to the tree: the extensions and the metadata."""
    core = [ROOT / "compile_core.py", *sorted(ROOT.glob("kerosene_async/_core/*.p*[yd]"))]
    sources = [ROOT / "setup.py", ROOT / "pyproject.toml", *sorted(ROOT.glob("kerosene_async/*/*.[ch]"))]
    sources += core
    if is_current(BUILT, recipe := hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()):
        return
    print("Compiling for Windows", flush=True)
    copy_project(PROJECT)
    BUILT.mkdir()
    describe = (sys.executable, "setup.py", "-q", "egg_info", "--egg-base", BUILT)  # which also runs Cython
    run(*describe, cwd=PROJECT, stdout=subprocess.DEVNULL)
    specs = subprocess.check_output([GCC, "-dumpspecs"], text=True)
    (HOME / "ucrt.specs").write_text(specs.replace("-lmsvcrt", "-lucrt"))  # the C library that Python uses
    files = [*PROJECT.glob("build/cython/kerosene_async/*/*.c"), *PROJECT.glob("kerosene_async/*/*.c")]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(compile_extension, files))
    (BUILT / ".recipe").write_text(recipe)


def compile_extension(source: Path) -> None:
    target = BUILT.joinpath(*source.parts[-3:]).with_suffix(".pyd")
    target.parent.mkdir(parents=True, exist_ok=True)
    cache = ["ccache"] if shutil.which("ccache") else []
    flags = ("-O1", "-DMS_WIN64", "-D_UCRT", "-D__MSVCRT_VERSION__=0xE00", "-I", PYTHON / "include")
    run(*cache, GCC, "-c", *flags, source, "-o", source.with_suffix(".o"))
    library = PYTHON / f"python{VERSION.replace('.', '')}.dll"
    link = ("-shared", "-static-libgcc", f"-specs={HOME / 'ucrt.specs'}")
    run(GCC, *link, source.with_suffix(".o"), library, "-o", target)


if __name__ == "__main__":
    try:
        if sys.argv[1:]:
            prepare()
            python(*sys.argv[1:])
        else:
            test()
    except Failure as failure:
        sys.exit(str(failure))
