"""The edits that patching would get wrong. A file with one of them is left as it was loaded."""

from __future__ import annotations

import ast
import dataclasses
import enum
from collections.abc import Iterable

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def why_restart(old: ast.Module | ast.ClassDef, new: ast.Module | ast.ClassDef, live: object) -> str | None:
    """`live` is the module or class that `old` has made."""
    if _main_blocks(old) != _main_blocks(new):
        return "the block that starts the program has changed"
    classes = {each.name: each for each in new.body if isinstance(each, ast.ClassDef)}
    for before in old.body:
        if isinstance(before, ast.ClassDef):
            made, after = getattr(live, before.name, None), classes.get(before.name)
            if why := _why_class_needs_restart(before, after, made):
                return why
    return None


def _why_class_needs_restart(old: ast.ClassDef, new: ast.ClassDef | None, live: object) -> str | None:
    """Its objects would be left with a class that has lost its name, and could no longer be pickled."""
    if new is None:
        return f"the class {old.name} is gone"
    if _header(old) != _header(new):
        return f"the bases or decorators of {old.name} have changed"
    is_generated = (
        isinstance(live, enum.EnumType) or dataclasses.is_dataclass(live) or hasattr(live, "_fields")
    )
    if is_generated and _assignments(old) != _assignments(new):
        return f"the fields or members of {old.name} have changed"
    unchanged = _texts(old.body)
    had_super = {each.name for each in old.body if isinstance(each, _Function) and "super" in _names(each)}
    for method in new.body:  # each is compiled alone, and so without what a class gives it
        if isinstance(method, _Function) and ast.dump(method) not in unchanged:
            names = _names(method) | {method.name}
            if "super" in names and method.name not in had_super:
                return f"{old.name}.{method.name} has begun to use super()"
            if any(name.startswith("__") and not name.endswith("__") for name in names):
                return f"{old.name}.{method.name} uses a name that begins with two underscores"
    return why_restart(old, new, live)


def _texts(nodes: Iterable[ast.AST]) -> list[str]:
    return [ast.dump(each) for each in nodes]


def _header(node: ast.ClassDef) -> list[str]:
    return _texts([*node.decorator_list, *node.bases, *node.keywords])


def _assignments(node: ast.ClassDef) -> list[str]:
    return _texts(each for each in node.body if isinstance(each, ast.Assign | ast.AnnAssign))


def _main_blocks(node: ast.Module | ast.ClassDef) -> list[str]:
    return _texts(each for each in node.body if isinstance(each, ast.If) and "__name__" in _names(each.test))


def _names(node: ast.AST) -> set[str]:
    return {getattr(each, "id", "") or getattr(each, "attr", "") for each in ast.walk(node)}
