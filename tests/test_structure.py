"""What the import check cannot see: no part goes past another's __init__, or uses its underscore names."""

import ast
import importlib
from collections import defaultdict

import kerosene_async as ka
from tests.support import ROOT, run_python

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


def test_no_part_imports_past_the_init_of_another():
    trespasses = []
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(ROOT).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                base = home[: len(home) - node.level + 1] if node.level else ()
                module = (*base, *filter(None, (node.module or "").split(".")))
                for target in [(*module, alias.name) for alias in node.names]:
                    part = ROOT.joinpath(*target[:2])
                    is_file = len(target) > 3 or (part / f"{target[-1]}.py").exists()
                    if target[0] == PACKAGE.name and target[:2] != home[:2] and is_file:
                        trespasses.append(f"{path.name}:{node.lineno}")
    assert trespasses == []


def test_the_lazy_names_are_those_that_a_type_checker_sees():
    imports = [
        node
        for node in ast.walk(ast.parse((PACKAGE / "__init__.py").read_text()))
        if isinstance(node, ast.ImportFrom)
    ]
    for node in imports:
        source = importlib.import_module(f".{node.module or ''}", PACKAGE.name)
        assert all(getattr(ka, each.name) is getattr(source, each.name) for each in node.names)
    assert {each.name for node in imports for each in node.names} == set(ka.__all__)


def test_a_program_that_uses_only_jobs_imports_no_engine_and_no_library():
    child = run_python("import sys; from kerosene_async import Scheduler; print(*sys.modules)")
    heavy = {"anyio", "rich", "ctypes", "mmap", "shlex", "kerosene_async._frames", "kerosene_async._threads"}
    assert "kerosene_async._jobs" in child.stdout.split()
    assert not heavy & set(child.stdout.split())
