"""A command: a function, and how the words of a line become its arguments."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import Context
from inspect import Parameter
from typing import Any, NamedTuple

from .. import _checks
from .._core import Owner

MAX_LINE = 65_536

# A quote counts only at the start of a word or after `name=`, and a backslash is never special, so that
# don't and C:\saves need no escaping.
_WORD = re.compile(r"""(?:(?P<key>\w+)=)?(?:(?P<quote>["'])(?P<quoted>.*?)(?P=quote)(?!\S)|(?P<bare>\S*))""")
_TRUTH = dict.fromkeys(("on", "true", "yes", "1"), True) | dict.fromkeys(("off", "false", "no", "0"), False)


class CommandError(Exception):
    """Raise it in a console command to refuse what was typed. The message is shown; nothing is logged."""


class Word(NamedTuple):
    key: str | None  # what came before `=`
    value: str

    @property
    def text(self) -> str:
        return self.value if self.key is None else f"{self.key}={self.value}"


def split(line: str) -> list[Word]:
    """The words of a line; none if it is blank or a comment."""
    if "\n" in line.strip():
        raise CommandError("give one line at a time")
    if len(line) > MAX_LINE:
        raise CommandError(f"a line may have at most {MAX_LINE:,} characters")
    line = line.lstrip("\ufeff").strip()
    if line.startswith("#"):
        return []
    if "\ufffd" in line or "\0" in line:
        raise CommandError("this line is not UTF-8 text: save the script as UTF-8")
    words = []
    for match in _WORD.finditer(line):
        if match["quote"]:
            words.append(Word(match["key"], match["quoted"]))
        elif match["bare"].startswith(("'", '"')):
            raise CommandError(f"the quote before {match['bare'][1:]!r} is never closed")
        elif match[0]:
            words.append(Word(match["key"], match["bare"]))
    return words


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or nothing."""
    import difflib

    folded = {each.casefold(): each for each in known}
    word = word.casefold()
    nearest = difflib.get_close_matches(word, folded, 1) or [each for each in folded if each.startswith(word)]
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def find_command(name: str, commands: Mapping[str, Command]) -> Command:
    if (command := commands.get(name.casefold())) is None:
        nearest = suggestion(name, (each.name for each in commands.values()))
        raise CommandError(f"unknown command {name!r}.{nearest or ' Type help for a list.'}")
    return command


class Reader(NamedTuple):
    """Turns a word into a value of one type."""

    wanted: str
    convert: Callable[[str], object]
    choices: tuple[str, ...] = ()


def _one_of(values: Mapping[str, object], *shown: str) -> Reader:
    folded = {name.casefold(): value for name, value in values.items()}
    return Reader(" or ".join(shown), lambda text: values.get(text, folded[text.casefold()]), shown)


def _readers(kind: Any) -> Iterator[Reader]:
    """One for each member of a union, to be tried in order. A type that no word can give has none."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        yield from _readers(members[0])
    elif origin in (typing.Union, types.UnionType):
        for member in members:
            yield from _readers(member)
    elif hasattr(kind, "__supertype__") or hasattr(kind, "__value__"):  # NewType, or a `type` statement
        yield from _readers(getattr(kind, "__supertype__", None) or kind.__value__)
    elif origin is typing.Literal:
        yield _one_of({str(member): member for member in members}, *map(str, members))
    elif kind is bool:
        yield _one_of(_TRUTH, "on", "off")
    elif isinstance(kind, enum.EnumType):
        yield _one_of(kind.__members__, *map(str.lower, kind.__members__))
    elif kind in (str, Any, object):
        yield Reader("text", str)
    elif isinstance(kind, type) and kind not in (list, tuple, set, frozenset, dict, bytes, type(None)):
        yield Reader({int: "a whole number", float: "a number"}.get(kind, f"a {kind.__name__}"), kind)


def _kind_of(parameter: Parameter, fn: Any) -> Any:
    kind = parameter.annotation
    if isinstance(kind, str):
        while isinstance(fn, functools.partial):
            fn = fn.func
        fn = inspect.unwrap(fn)
        scope = getattr(fn, "__globals__", None) or getattr(type(fn).__call__, "__globals__", {})
        holder = types.SimpleNamespace(__annotations__={"it": kind})
        try:  # one at a time: another annotation may name what only a type checker imports
            return typing.get_type_hints(holder, scope)["it"]
        except (NameError, AttributeError):
            kind = Parameter.empty
    if kind is Parameter.empty:
        return str if parameter.default is None or parameter.default is kind else type(parameter.default)
    return kind


class Command:
    """One that a module has added runs as code of its `owner`, in a `new_context()`."""

    def __init__(
        self,
        name: str,
        fn: Callable[..., object],
        owner: Owner | None = None,
        new_context: Callable[[], Context] = Context,
    ) -> None:
        self.name, self.fn = name, fn
        self.owner, self.new_context = owner, new_context
        self.module = None if owner is None else owner.account.module
        self.help = inspect.getdoc(fn.func if isinstance(fn, functools.partial) else fn) or ""
        self._signature = _signature(fn)
        self._readers: dict[str, list[Reader]] = {}
        self._parameters: list[Parameter] = []  # those that can be typed
        for parameter in self._signature.parameters.values():
            if readers := list(_readers(_kind_of(parameter, fn))):
                self._readers[parameter.name] = readers
                self._parameters.append(parameter)
            elif parameter.default is Parameter.empty:
                raise TypeError(
                    f"command {name!r} cannot read {parameter} of {_checks.describe(fn)} from a word: "
                    "use str, int, float, bool, an Enum, a Literal or a class made from one string; "
                    "for several values, use *args"
                )
        self._positional = [each for each in self._parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        self._rest = next((each for each in self._parameters if each.kind is Parameter.VAR_POSITIONAL), None)

    @property
    def usage(self) -> str:
        words = [self.name]
        for parameter in self._parameters:
            word = "|".join(self._choices(parameter)) or parameter.name.upper()
            if parameter.kind is Parameter.KEYWORD_ONLY:
                word = f"{parameter.name}={word}"
            if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                word = f"[{word}...]" if parameter is self._rest else f"[NAME={word}...]"
            words.append(word if parameter.default is Parameter.empty else f"[{word}]")
        return " ".join(words)

    def choices(self, position: int) -> list[str]:
        """What could be typed as the argument at `position`."""
        parameter = self._positional[position] if position < len(self._positional) else self._rest
        keywords = [f"{each.name}=" for each in self._parameters if each.kind is Parameter.KEYWORD_ONLY]
        return [*(self._choices(parameter) if parameter else ()), *keywords]

    def parse(self, words: list[Word]) -> Callable[[], object]:
        """The call that `words` ask for."""
        extra = next((each for each in self._parameters if each.kind is Parameter.VAR_KEYWORD), None)
        by_name = {each.name.casefold(): each for each in self._parameters if each not in (self._rest, extra)}
        values: dict[str, Any] = {}
        unnamed = []
        for word in words:
            if word.key is not None and (parameter := by_name.get(word.key.casefold())):
                if parameter.name in values:
                    raise self._misuse(f"{parameter.name} is given twice")
                values[parameter.name] = self._read(parameter, word.value)
            elif word.key is not None and extra is not None:
                values.setdefault(extra.name, {})[word.key] = self._read(extra, word.value)
            else:
                unnamed.append(word.text)
        for parameter in self._positional:
            if unnamed and parameter.name not in values:
                values[parameter.name] = self._read(parameter, unnamed.pop(0))
        if self._rest is not None:
            values[self._rest.name] = tuple(self._read(self._rest, text) for text in unnamed)
        elif unnamed:
            raise self._misuse(f"{unnamed[0]!r} is one word too many")
        for parameter in by_name.values():
            if parameter.name not in values and parameter.default is Parameter.empty:
                raise self._misuse(f"{parameter.name} is missing")
        bound = self._signature.bind_partial()
        bound.arguments.update(values)
        bound.apply_defaults()
        return functools.partial(self.fn, *bound.args, **bound.kwargs)

    def _choices(self, parameter: Parameter) -> list[str]:
        return [choice for reader in self._readers[parameter.name] for choice in reader.choices]

    def _read(self, parameter: Parameter, text: str) -> object:
        readers = self._readers[parameter.name]
        for reader in readers:
            with contextlib.suppress(Exception):  # any class may stand here, and refuse a word in its own way
                return reader.convert(text)
        wanted = " or ".join(reader.wanted for reader in readers)
        raise self._misuse(f"{parameter.name} must be {wanted}, not {text!r}")

    def _misuse(self, problem: str) -> CommandError:
        return CommandError(f"{problem}. Usage: {self.usage}")


def _signature(fn: Callable[..., object]) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            try:
                return inspect.signature(fn)
            except NameError:  # an annotation names what only a type checker imports
                return inspect.signature(fn, annotation_format=Format.STRING)
        return inspect.signature(fn)
    except ValueError:  # some built-in functions have none
        return inspect.Signature([Parameter("words", Parameter.VAR_POSITIONAL)])
