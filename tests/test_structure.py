"""What the import check cannot see: no part uses the underscore names of another."""

import ast
from collections import defaultdict

from tests.support import ROOT

PACKAGE = ROOT / "kerosene_async"


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def is_own_field(node):
    return isinstance(node.value, ast.Name) and node.value.id == "self"


def test_no_part_reaches_into_the_underscore_names_of_another():
    defined, used = defaultdict(set), []
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                defined[node.name].add(part)
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                defined[node.target.id].add(part)
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                if not is_own_field(node):
                    used.append((part, node.attr, f"{path.name}:{node.lineno}"))
                elif isinstance(node.ctx, ast.Store):
                    defined[node.attr].add(part)
    assert len(used) > 100
    assert [(where, name) for part, name, where in used if defined[name] and part not in defined[name]] == []
