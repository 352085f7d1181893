"""`kerosene run`: finds what a target runs, and gives the command line's options to its engine."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import glob
import importlib.util
import inspect
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _checks
from .._assembly import Assembly
from .._core import Instrument
from .._engine import Engine, configure, settings_of
from .._errors import ClosedError, ModuleError
from .._frames import next_frame
from .._modules import Game, Module
from .._run import ADJUST, Tools, run
from .._threads import default_workers
from .._tools import claim, suggestion
from ..memory import start_tracking

_RUNNABLE = "a Game, a Module or an Engine"


class Refusal(BaseException):
    """The command line asks for what cannot be done. No Exception, because it may pass through a game."""


def launch(options: argparse.Namespace, game_args: list[str]) -> None:
    if options.threads is not None:
        os.environ["KEROSENE_THREADS"] = str(options.threads)  # for pools that ask default_workers()
    try:
        default_workers()
    except ValueError as error:
        raise Refusal(error) from None
    trace = options.trace and os.path.abspath(os.path.expanduser(options.trace))  # the game may chdir
    reloader = _new_reloader() if options.reload else None
    has_run = False

    def adjust(engine: Engine, tools: Tools) -> Tools:
        nonlocal has_run
        has_run = True
        _adjust_engine(engine, options)
        if reloader is not None:
            configure(engine, reloader.patching)
        try:
            path = tools.trace if trace is None else claim(trace)
        except OSError as error:
            raise Refusal(f"cannot write the trace: {error}") from None
        watchdog = None if options.no_watchdog else options.watchdog or tools.watchdog
        return Tools(tools.console or options.console, tools.dashboard or options.dashboard, path, watchdog)

    where, name = _split(options.target)
    sys.argv = [where, *game_args]
    if not options.no_memory:
        start_tracking()  # where it cannot, `mem` says why; a warning is for those who asked
    with contextlib.ExitStack() as changes:
        changes.callback(ADJUST.reset, ADJUST.set(adjust))
        if reloader is not None:
            changes.enter_context(reloader.noting_imports())
        module = _load(where, not name, reloader)
        if not has_run:
            game = _made(_named(module, name), name) if name else _only_game(module, where)
            if isinstance(game, Module | Engine):
                run(game)
            elif not has_run:  # a function may call run() itself
                raise Refusal(f"{name}() returned {_checks.describe(game)}, not {_RUNNABLE}")


def _new_reloader() -> Any:
    try:
        from ._reload import Reloader
    except ModuleNotFoundError as error:
        raise Refusal(f'--reload needs {error.name}: pip install "kerosene-async[reload]"') from None
    return Reloader()


def _split(target: str) -> tuple[str, str]:
    """Where the code is, and the name after the colon, if any. A path may have a colon of its own."""
    where, colon, name = target.rpartition(":")
    if not colon or os.path.exists(target) or "/" in name or "\\" in name:
        return target, ""
    if not (where and name):
        raise Refusal(f"{target!r} lacks a part: write game.py:Name or package.module:Name")
    return where, name


def _load(where: str, as_main: bool, reloader: Any) -> ModuleType:
    """Import a directory, a file or a module, or run it as the program."""
    path = Path(where)
    _add_to_path(Path.cwd())
    if os.path.isdir(path):  # Path's own tests raise for a name too long or a locked directory
        names = ["__main__.py"] * as_main + ["__init__.py", "game.py"]
        if not (found := [path / each for each in names if os.path.isfile(path / each)]):
            raise Refusal(f"{where!r} is a directory with no __main__.py or game.py: name a file in it")
        path = found[0]
    if os.path.isfile(path):
        path = path.resolve()
        return _execute(_module_name(path), path, as_main, reloader)
    if where.endswith(".py") or not all(part.isidentifier() for part in where.split(".")):
        nearest = suggestion(path.name, glob.glob("*.py", root_dir=path.parent))
        raise Refusal(f"there is no file {where!r}.{nearest}")
    spec = _find(where)
    if as_main and spec.submodule_search_locations:
        spec = importlib.util.find_spec(f"{where}.__main__") or spec
    sys.argv[0] = origin = spec.origin or where
    if as_main and origin.endswith(".py"):
        return _execute(spec.name, Path(origin), as_main, reloader)
    return importlib.import_module(spec.name)


def _add_to_path(directory: Path) -> None:
    if sys.path[:1] != [str(directory)]:
        sys.path.insert(0, str(directory))


def _module_name(path: Path) -> str:
    """The dotted name of a file. This extends sys.path, so that the file's imports work."""
    names = [] if path.stem == "__init__" else [path.stem.replace(".", "_")]
    root = path.parent
    if names and names != ["__main__"]:
        _add_to_path(root)  # as Python does for a script
    while (root / "__init__.py").is_file() and root != root.parent:  # so that relative imports work
        names.insert(0, root.name)
        root = root.parent
    _add_to_path(root)
    return ".".join(names)


def _find(name: str) -> ModuleSpec:
    """Check each parent first, because find_spec would import one that is no package."""
    package = name.rpartition(".")[0]
    may_exist = _find(package).submodule_search_locations if package else name != "__main__"
    if may_exist and (spec := importlib.util.find_spec(name)):
        return spec
    raise Refusal(f"there is no file or module {name!r}: check the name, and the working directory")


def _execute(name: str, path: Path, as_main: bool, reloader: Any) -> ModuleType:
    """Unlike runpy, this leaves the module in place, for a game that runs after the file has ended."""
    if not os.access(path, os.R_OK):
        raise Refusal(f"{str(path)!r} cannot be read: check its permissions")
    sys.argv[0] = str(path)
    if path.name == "__init__.py":
        return importlib.import_module(name)
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)
    if not as_main and getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]  # its package has imported it
    free_name = "__main__" if as_main else name + "_" * (name in sys.modules)
    module = sys.modules[free_name] = ModuleType(free_name)
    if as_main:  # what a worker process sends back names its classes after this alias of multiprocessing's
        sys.modules["__mp_main__"] = module
    module.__file__, module.__package__ = str(path), package
    if package:  # so that a process pool's workers can import it too
        module.__spec__ = importlib.util.spec_from_file_location(name, path)
    if reloader is not None:  # which hears only of imports
        reloader.note(free_name, str(path))
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _named(module: ModuleType, name: str) -> object:
    found: object = module
    for part in name.split("."):
        if not hasattr(found, part):
            known = [each for each in dir(found) if not each.startswith("_")]
            raise Refusal(f"{module.__name__} has no {name!r}.{suggestion(part, known)}")
        found = getattr(found, part)
    return found


def _only_game(module: ModuleType, target: str) -> object:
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
        found: Mapping[str, object] = {**instances, **own} if kind is Module else instances or own or classes
        if len({id(value) for value in found.values()}) > 1:
            example = f"{target}:{next(iter(found))}"
            raise Refusal(f"{target} has several to run ({', '.join(found)}): name one, as in {example}")
        for name, value in found.items():
            return _made(value, name)
    raise Refusal(
        f"{target} calls no run() and defines no Game, Module or Engine: add one, or write {target}:Name"
    )


def _made(found: object, name: str) -> object:
    """An instance as it is; else what the class or the function gives."""
    if isinstance(found, Module | Engine):
        return found
    unrelated = isinstance(found, type) and not issubclass(found, Module | Engine)
    if unrelated or not callable(found) or inspect.iscoroutinefunction(found):
        raise Refusal(f"{name} is not {_RUNNABLE}, or a plain function that returns one")
    try:
        inspect.signature(found).bind()
    except (TypeError, ValueError) as error:
        advice = "name a function that takes none and calls it"
        raise Refusal(f"{name} needs arguments ({error}): {advice}") from None
    return found()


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
