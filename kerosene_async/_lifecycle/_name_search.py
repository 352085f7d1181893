"""Whether a method may lead to another, judged by the names in its code."""

import contextlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

_MOST_OBJECTS = 5000


def may_use(method: Any, instance: object, wanted: set[str]) -> bool:
    """Whether `method`, or a helper that it names, mentions one of the names `wanted`. In doubt, it may."""
    if not isinstance(inspect.unwrap(method), FunctionType):
        return True
    found = {id(method): method}
    unvisited = [method]
    while unvisited:
        function = inspect.unwrap(unvisited.pop())
        if not isinstance(function, FunctionType):
            continue
        names = set(_names_in(function.__code__))
        if names & wanted:
            return True
        holders = [instance, *inspect.getmro(type(instance)), *_variables_of(function, names)]
        for holder in holders:  # it grows: `self.loader.boot` is two steps from the instance
            if id(holder) not in found and isinstance(helper := _function_in(holder), FunctionType):
                found[id(holder)] = holder
                unvisited.append(helper)
            members = (inspect.getattr_static(holder, name, None) for name in names)
            holders += [
                each for each in members if each is not None and all(each is not other for other in holders)
            ]
            if len(holders) + len(found) > _MOST_OBJECTS:
                return True
    return False


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # as in getattr(self, "setup")
            yield constant


def _variables_of(function: FunctionType, names: set[str]) -> list[object]:
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            values.append(cell.cell_contents)
    return values


def _function_in(value: object) -> object:
    """The function behind a method, a static method or a class method."""
    return value.__func__ if isinstance(value, staticmethod | classmethod | MethodType) else value
