"""`kerosene run`: finds what a target runs, and gives the command line's options to its engine."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import glob
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _checks
from .._assembly import Assembly
from .._core import Instrument
from .._engine import Engine, configure, settings_of
from .._errors import ClosedError, ModuleError
from .._frames import next_frame
from .._module import Game, Module
from .._run import ADJUST, Tools, run
from .._threads import default_workers
from .._tools import claim, suggestion
from ..memory import start_tracking
from ._refusal import Refusal


@dataclass(frozen=True, slots=True)
class Source:
    module: str
    path: str
    is_file: bool  # named by its path, so that the module's name may be taken or be no identifier


def locate(target: str) -> tuple[Source, str | None]:
    """Where the code is, and the name after the colon. It extends sys.path, and runs no code of the game."""
    where, colon, name = target.rpartition(":")
    if not colon or os.path.exists(target) or "/" in name or "\\" in name:
        where, name = target, ""
    elif not (where and name):
        raise Refusal(f"{target!r} lacks a part: write game.py:Name or package.module:Name")
    path = Path(where)
    _add_to_path(Path.cwd())
    if os.path.isdir(path):  # Path's own tests raise for a name too long or a locked directory
        inside = (
            path / each for each in ("__init__.py" if name else "__main__.py", "__init__.py", "game.py")
        )
        if (found := next((each for each in inside if os.path.isfile(each)), None)) is None:
            raise Refusal(f"{where!r} is a directory with no __main__.py or game.py: name a file in it")
        path = found
    if os.path.isfile(path):
        return _file(path.resolve()), name or None
    if where.endswith(".py") or not all(part.isidentifier() for part in where.split(".")):
        nearest = suggestion(path.name, glob.glob("*.py", root_dir=path.parent))
        raise Refusal(f"there is no file {where!r}.{nearest}")
    return _module(where, not name), name or None


def _add_to_path(directory: Path) -> None:
    if sys.path[:1] != [str(directory)]:
        sys.path.insert(0, str(directory))


def _file(path: Path) -> Source:
    if not os.access(path, os.R_OK):
        raise Refusal(f"{str(path)!r} cannot be read: check its permissions")
    names = [] if path.stem == "__init__" else [path.stem.replace(".", "_")]
    root = path.parent
    if names and names != ["__main__"]:
        _add_to_path(root)  # as Python does for a script
    while (root / "__init__.py").is_file() and root != root.parent:  # so that relative imports work
        names.insert(0, root.name)
        root = root.parent
    _add_to_path(root)
    return Source(".".join(names), str(path), True)


def _module(name: str, prefers_main: bool) -> Source:
    """Walks the packages without importing them, so that memory is tracked from their first line."""
    spec = None
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        so_far = ".".join(parts[:depth])
        if spec is None:
            spec = None if name == "__main__" else importlib.util.find_spec(so_far)
        else:
            spec = _inside(spec, parts[depth - 1])
        if spec is None:
            raise Refusal(f"there is no file or module {so_far!r}: check the name, and the working directory")
    assert spec is not None
    if prefers_main and (main := _inside(spec, "__main__")) is not None:
        name, spec = f"{name}.__main__", main
    return Source(name, spec.origin or name, False)


def _inside(package: importlib.machinery.ModuleSpec, name: str) -> importlib.machinery.ModuleSpec | None:
    return importlib.machinery.PathFinder.find_spec(name, list(package.submodule_search_locations or ()))


def load(source: Source, *, as_main: bool) -> ModuleType:
    """Import it, or run it as the program."""
    is_package = Path(source.path).name == "__init__.py"
    if is_package or not (source.is_file or (as_main and source.path.endswith(".py"))):
        return importlib.import_module(source.module)
    package = source.module.rpartition(".")[0]
    if package:
        importlib.import_module(package)
    if not as_main and getattr(sys.modules.get(source.module), "__file__", None) == source.path:
        return sys.modules[source.module]  # its package has imported it
    name = "__main__" if as_main else source.module + "_" * (source.module in sys.modules)
    module = sys.modules[name] = ModuleType(name)
    if as_main:  # what a worker process sends back names its classes after this alias of multiprocessing's
        sys.modules["__mp_main__"] = module
    module.__file__, module.__package__ = source.path, package
    if package:  # so that a process pool's workers can import it too
        module.__spec__ = importlib.util.spec_from_file_location(source.module, source.path)
    exec(compile(Path(source.path).read_bytes(), source.path, "exec", dont_inherit=True), vars(module))
    return module


def named(module: ModuleType, name: str) -> Module | Engine:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            known = [each for each in dir(found) if not each.startswith("_")]
            raise Refusal(f"{module.__name__} has no {name!r}.{suggestion(part, known)}")
        found = getattr(found, part)
    return _made(found, name)


def only_game(module: ModuleType, target: str) -> Module | Engine:
    """Its one Engine, else Game, else Module. An instance goes before a class, and its own before imports."""
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    for kind in (Engine, Game, Module):
        classes = {
            name: value
            for name, value in public.items()
            if isinstance(value, type) and issubclass(value, kind) and value not in (Engine, Game, Module)
        }
        bases = {base for each in classes.values() for base in each.__mro__[1:]}
        classes = {name: each for name, each in classes.items() if each not in bases}
        own = {name: each for name, each in classes.items() if each.__module__ == module.__name__}
        instances = {name: value for name, value in public.items() if isinstance(value, kind)}
        found: dict[str, Any] = {**instances, **own} if kind is Module else instances or own or classes
        if len({id(value) for value in found.values()}) > 1:
            example = f"{target}:{next(iter(found))}"
            raise Refusal(f"{target} has several to run ({', '.join(found)}): name one, as in {example}")
        for name, value in found.items():
            return _made(value, name)
    raise Refusal(
        f"{target} calls no run() and defines no Game, Module or Engine: add one, or write {target}:Name"
    )


def _made(found: Any, name: str) -> Module | Engine:
    """An instance as it is; else what the class or the function gives."""
    if isinstance(found, Module | Engine):
        return found
    wanted = "a Game, a Module or an Engine"
    unrelated = isinstance(found, type) and not issubclass(found, Module | Engine)
    if unrelated or not callable(found) or inspect.iscoroutinefunction(found):
        raise Refusal(f"{name} is not {wanted}, or a plain function that returns one")
    try:
        inspect.signature(found).bind()
    except (TypeError, ValueError) as error:
        raise Refusal(
            f"{name} needs arguments ({error}): name a function that takes none and calls it"
        ) from None
    made = found()
    if not isinstance(made, Module | Engine):
        raise NothingToRun(f"{name}() returned {_checks.describe(made)}, not {wanted}")
    return made


class NothingToRun(Refusal):
    """A function returned nothing to run. That is no mistake if it has called run() itself."""


def launch(options: argparse.Namespace, game_args: list[str]) -> None:
    if options.threads is not None:
        os.environ["KEROSENE_THREADS"] = str(options.threads)  # for pools that ask default_workers()
    try:
        default_workers()
    except ValueError as error:
        raise Refusal(error) from None
    runs = 0

    def adjust(engine: Engine, tools: Tools) -> Tools:
        nonlocal runs
        runs += 1
        _adjust_engine(engine, options)
        return Tools(
            tools.console or options.console,
            tools.dashboard or options.dashboard,
            tools.trace if options.trace is None else _trace_path(trace),
            None if options.no_watchdog else options.watchdog or tools.watchdog,
        )

    trace = options.trace and os.path.abspath(os.path.expanduser(options.trace))  # the game may chdir
    source, name = locate(options.target)
    sys.argv = [source.path, *game_args]
    if not options.no_memory:
        start_tracking()  # where it cannot, `mem` says why; a warning is for those who asked
    token = ADJUST.set(adjust)
    try:
        module = load(source, as_main=name is None)
        if not runs:
            run(only_game(module, options.target) if name is None else named(module, name))
    except NothingToRun:
        if not runs:
            raise
    finally:
        ADJUST.reset(token)


def _trace_path(path: str) -> str:
    try:
        return claim(path)
    except OSError as error:
        raise Refusal(f"cannot write the trace: {error}") from None


def _adjust_engine(engine: Engine, options: argparse.Namespace) -> None:
    if options.fps is not None:
        if settings_of(engine).fps is None:
            raise Refusal("--fps cannot apply to an Engine made with fps=None: leave out one or the other")
        configure(engine, fps=options.fps)
    if options.threads is not None:
        configure(engine, workers=options.threads)
    if options.frames is not None:
        configure(engine, lambda assembly: FrameLimit(assembly, options.frames))


class FrameLimit(Instrument):
    """Stops the engine after a number of frames."""

    def __init__(self, assembly: Assembly, frames: int) -> None:
        self._assembly = assembly
        self._frames = frames

    def __enter__(self) -> None:
        self._assembly.dispatcher.instruments.attach(self)
        self._task = asyncio.create_task(self._ask_for_frames(), name="kerosene-frames")

    def __exit__(self, *exception: object) -> None:
        self._task.cancel()

    def span(self, kind: str, subject: int, start: float, end: float) -> None:
        if kind == "frame" and subject + 1 >= self._frames:
            self._assembly.stop()

    async def _ask_for_frames(self) -> None:
        """An engine with no frame hook does not tick by itself, and one on virtual time never does."""
        assembly = self._assembly
        await assembly.supervisor.started.wait()
        # run() reports these.
        with contextlib.suppress(ClosedError, ModuleError, SystemExit, KeyboardInterrupt):
            while assembly.running:
                await (assembly.step(self._frames) if assembly.is_stepped else next_frame())
