"""Checks what was passed as modules or as a scene, and makes an Entry of each."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Container, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any

from .. import _checks
from .._frames import FRAME_HOOKS, PRESENT, Frame
from .._jobs import Timeouts, timeouts_for
from ._kinds import ClassEntry, Game, GeneratorEntry, GeneratorModule, Module, Scene
from ._runner import Entry, Phase


def plan(modules: Iterable[object], game: Game | None, timeouts: Timeouts, vsync: bool) -> list[Entry]:
    """Every module, in start order."""
    if game is not None and not isinstance(game, Game):
        raise TypeError(
            f"game must be an instance of a Game subclass, not {_checks.describe(game)}{_hint(game)}"
        )
    if game is not None and not callable(game.modules):
        raise TypeError(f"{game.name}.modules must be a method: write `def modules(self): return [...]`")
    sources = _as_list("modules", modules)
    if game is not None:
        sources += [*_as_list("Game.modules()", game.modules()), game]
    entries: dict[str, Entry] = {}
    names: dict[int, str] = {}  # by the id of the source
    for source in sources:
        entry = _entry(source, timeouts, entries)
        if (name := names.setdefault(id(source), entry.name)) in entries:
            raise ValueError(f"two modules are named {name!r}: list it once, or give one another `name`")
        entries[entry.name] = entry
    # A scene's hook does not count, since nothing would flip the display between two scenes.
    if vsync and not any(PRESENT in entry.frame_hooks for entry in entries.values()):
        raise TypeError(
            "vsync=True needs the game or a module, and not only a scene, to have "
            "`async def present(self, frame)`: move the call that flips the display there"
        )
    return list(entries.values())


def _as_list(what: str, modules: Any) -> list[object]:
    if isinstance(modules, Game):
        raise TypeError(f"{modules.name} is a Game, not a list of modules: pass it as Engine(game=...)")
    if not isinstance(modules, Iterable) or isinstance(modules, str):
        _checks.discard(modules)
        raise TypeError(f"{what} must be a list of modules, not {_checks.describe(modules)}: write [...]")
    sources = list(modules)
    for source in sources:
        if isinstance(source, Game):
            raise TypeError(f"{source.name} is a Game, not one of its modules: pass it as Engine(game=...)")
        if isinstance(source, Scene):
            raise TypeError(
                f"{source.name} is a Scene, not one of an engine's modules: start it from a game's setup "
                f"or a module's start, with `await ctx.start({type(source).__name__}())`"
            )
    return sources


def scene_entry(source: object, timeouts: Timeouts) -> Entry:
    if isinstance(source, Game):
        raise TypeError(f"{source.name} is a Game, and an engine has only one: subclass Scene instead")
    entry, method = _entry(source, timeouts, ()), getattr(type(source), "modules", None)
    if (
        isinstance(entry, ClassEntry)
        and inspect.isfunction(method)
        and len(_checks.signature(method).parameters) == 1
    ):
        raise TypeError(
            f"{type(source).__name__}.modules is a Game's hook, and would never run: list them in the game, "
            "or rename it and start each in the scene's start, with `await ctx.start(module)`"
        )
    return entry


def _entry(source: object, timeouts: Timeouts, taken: Container[str]) -> Entry:
    if isinstance(source, Module):
        name = _checks.name("a module", source.name)
        timeouts = timeouts_for(f"{name}.stop_timeout", source.stop_timeout, timeouts)
        if isinstance(source, GeneratorModule):
            return GeneratorEntry(source, name, Phase.MODULES, timeouts)
        return _class_entry(source, name, timeouts)
    if not isinstance(source, AbstractAsyncContextManager):
        _checks.discard(source)
        raise TypeError(
            f"{_checks.describe(source)} is not a module or an async context manager{_hint(source)}"
        )
    own_name = getattr(source, "name", None)
    if isinstance(own_name, str) and own_name:
        return Entry(source, own_name, Phase.MODULES, timeouts)
    # Its user had no way to name it, so two of a kind are numbered.
    name = stem = getattr(getattr(source, "gen", None), "__name__", type(source).__name__)
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return Entry(source, name, Phase.MODULES, timeouts)


def _hint(source: object) -> str:
    if inspect.isasyncgenfunction(source) or inspect.isasyncgen(source):
        return ": decorate the function with @module, and pass it without calling it"
    if callable(source) and not isinstance(source, Module):
        return f": call it, as in {_checks.describe(source)}()"
    return ": subclass Module or Game, or use @module"


def _class_entry(source: Module, name: str, timeouts: Timeouts) -> Entry:
    entry = ClassEntry(source, name, Phase.GAME if isinstance(source, Game) else Phase.MODULES, timeouts)
    entry.provides = source
    for kind in ("preload", "start", "stop"):
        _checked_hook(source, kind)
    for kind in FRAME_HOOKS:
        if _has_frame_hook(source, kind):
            entry.frame_hooks[kind] = hook = _checked_hook(source, kind)
            _check_takes_frame(f"{type(source).__name__}.{kind}", hook)
    for kind, games_kind in (("start", "setup"), ("stop", "shutdown")):
        if isinstance(source, Game):
            _checked_hook(source, games_kind)
        else:
            _check_is_not_misnamed(type(source), kind, games_kind)
    return entry


def _is_async(hook: Any) -> bool:
    return inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(inspect.unwrap(hook))


def _has_frame_hook(source: Module, kind: str) -> bool:
    if kind == PRESENT:  # a common word, so a plain method, property or value of that name is left alone
        # Not inspect.getattr_static, whose cache keeps the class alive on early Python 3.12.
        return _is_async(getattr(source, "__dict__", {}).get(kind, getattr(type(source), kind, None)))
    return getattr(getattr(source, kind), "__func__", None) is not getattr(Module, kind)


def _checked_hook(source: Module, kind: str) -> Any:
    hook = getattr(source, kind)
    if inspect.isasyncgenfunction(hook):
        raise TypeError(f"{type(source).__name__}.{kind} is a hook, so it cannot `yield`: use @module")
    if not _is_async(hook):
        raise TypeError(f"{type(source).__name__}.{kind} is a hook, so it must be `async def`")
    return hook


def _check_is_not_misnamed(kind: type[Module], hook: str, games_hook: str) -> None:
    """A Module and a Game name these hooks differently. Mixed up, one would never run, and lose a save."""
    games = getattr(kind, games_hook, None)
    if (
        getattr(kind, hook) is getattr(Module, hook)
        and inspect.iscoroutinefunction(games)
        and "ctx" in _checks.signature(games).parameters
    ):
        raise TypeError(f"{kind.__name__}.{games_hook} is a Game's hook, and would never run: call it {hook}")


def _check_takes_frame(name: str, hook: Callable[..., object]) -> None:
    """Refuse a method that has the name of a frame hook, and a signature that rules out a Frame."""
    parameter = _sole_parameter(_checks.signature(hook, follow_wrapped=False))
    if parameter is None:
        problem = "it cannot take one argument"
    else:
        if parameter.kind is parameter.VAR_POSITIONAL:  # a decorator, which may add arguments of its own
            parameter = _sole_parameter(_checks.signature(hook)) or parameter
        if _may_be_frame(parameter, getattr(inspect.unwrap(hook), "__globals__", {})):
            return
        problem = f"its parameter is `{parameter}`"
    raise TypeError(
        f"{name} is a frame hook, which every frame calls with a Frame, but {problem}: "
        "give it the parameter `frame: ka.Frame`, or rename it if it is not meant as a hook"
    )


def _sole_parameter(signature: inspect.Signature) -> inspect.Parameter | None:
    """The parameter that gets the argument of a call with just one. None if such a call would fail."""
    try:
        return signature.parameters[next(iter(signature.bind(None).arguments))]
    except TypeError:
        return None


def _may_be_frame(parameter: inspect.Parameter, namespace: dict[str, Any]) -> bool:
    if parameter.annotation is parameter.empty:
        return True
    holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return _admits_frame(typing.get_type_hints(holder, vars(typing), namespace)["it"])
    except Exception:  # the type does not exist at run time, so the words have to say that it is a frame
        return "frame" in f"{parameter.name} {parameter.annotation}".lower()


def _admits_frame(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    if kind in (typing.Union, types.UnionType):
        return any(map(_admits_frame, typing.get_args(hint)))
    if isinstance(kind, type):
        return kind in (Any, *Frame.__mro__) or Frame in kind.__mro__ or typing.Protocol in kind.__bases__
    for link in ("__value__", "__supertype__", "__bound__"):  # of a `type` alias, a NewType, a TypeVar
        if (meaning := getattr(kind, link, None)) is not None:
            return _admits_frame(meaning)
    return kind is not typing.Literal
