"""Translate the files of kerosene_async/_core into one Cython source, with C types from their annotations.

The rules, which CONTRIBUTING.md explains for those who edit the core:

- The files are joined, so their imports of each other go, and no two may define the same name.
- A class becomes a C class. Its fields are those annotated in its body, and those that `__init__` sets.
- `int`, `float`, `bool`, `list`, `dict`, `set` and the core's own classes give C types; all else is `object`.
- A loop variable has the type of its container's items, if an annotation gives that. See also INDEXED.
- A function with only plain parameters is called directly from C, unless it suspends or has a closure.
- A number that a module assigns to a name in capitals is written in where it is used.
- `with x._lock:` becomes a critical section on `x`.
"""

from __future__ import annotations

import ast
import collections
import re
import textwrap
from pathlib import Path

CORE = Path("kerosene_async/_core")
NOT_COMPILED = ("__init__", "_fast", "_failure", "_deadlocks")  # _fast.pxd takes the place of the second

# In these files the C code trusts fields and annotations. Elsewhere it checks for None, since users can make
# an object with `__new__` alone. Of those here they see only Share and Spawner, which check for themselves.
TRUSTED = ("_current", "_game_time", "_owner", "_policy", "_queue", "_run_loop", "_spawn", "_turns")
UNCHECKED = ["@cython.nonecheck(False)", "@cython.boundscheck(False)"]
INDEXED = (".lanes", ".timelines")  # the lists whose items have their type wherever they are read
UNTRACKED = ("Wait",)  # any cycle through one is broken when its engine stops

NUMBERS = {"float": "double", "int": "long long", "Index": "int", "Byte": "unsigned char", "bool": "bint"}
CONTAINERS = ("list", "dict", "set")
SIZES = {"int": 4, "unsigned char": 1, "Flag": 1}

PREAMBLE = """
cimport cython
from cpython.object cimport PyTypeObject
from cpython.type cimport PyType_Modified
from ._fast cimport *

cdef show_to_python(type kind, str name):
    cdef dict members = <dict>(<PyTypeObject *>kind).tp_dict
    members[name] = members.pop("python" + name)
    PyType_Modified(kind)
"""

Function = ast.FunctionDef | ast.AsyncFunctionDef


def translate() -> str:
    trees = {
        path.stem: ast.parse(path.read_text(encoding="utf-8"))
        for path in sorted(CORE.glob("*.py"))
        if path.stem not in NOT_COMPILED
    }
    order = in_import_order(trees)
    body = [node for name in order for node in trees[name].body if is_kept(node, order)]
    return Translator(body, {node for name in TRUSTED for node in ast.walk(trees[name])}).source(order)


def in_import_order(trees: dict[str, ast.Module]) -> list[str]:
    order: list[str] = []

    def visit(name: str) -> None:
        if name in trees and name not in order:
            for node in trees[name].body:
                if isinstance(node, ast.ImportFrom) and node.level == 1:
                    visit(node.module)
            order.append(name)

    for name in trees:
        visit(name)
    return order


def is_kept(node: ast.stmt, sources: list[str]) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.module != "__future__" and not (node.level == 1 and node.module in (*sources, "_fast"))
    is_for_typing = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    return not (is_for_typing or is_docstring(node) or "= TypeVar(" in ast.unparse(node).partition("\n")[0])


def is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def bare_name(annotation: ast.expr | None) -> str:
    """`Job` for `Job[Any] | None`."""
    if isinstance(annotation, ast.BinOp) and ast.unparse(annotation.right) == "None":
        name = bare_name(annotation.left)
        return "" if name in NUMBERS else name
    if isinstance(annotation, ast.Subscript):
        return bare_name(annotation.value)
    return annotation.id if isinstance(annotation, ast.Name) else ""


def item_name(annotation: ast.expr | None) -> str:
    """`Job` for `list[Job[Any]] | None`, and for a set of those, or a dict with those as its keys."""
    found = re.match(r"(?:list|set|dict)\[(\w+)(?![^,]*\| None\])", ast.unparse(annotation or ast.Name("")))
    return found[1] if found else ""


def container_name(node: ast.expr) -> str:
    """`.field` for `a.field`, `call()` for `a.call(b)`, or a variable's name; also for a copy or slice."""
    match node:
        case ast.Call(ast.Name("list" | "reversed" | "sorted"), [inner]) | ast.Subscript(inner, ast.Slice()):
            return container_name(inner)
        case ast.IfExp(body=inner) | ast.BoolOp(values=[inner, *_]):
            return container_name(inner)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return f"{name}()"
        case ast.Attribute(attr=name):
            return f".{name}"
    return node.id if isinstance(node, ast.Name) else ""


def declared_items(body: list[ast.stmt]) -> dict[str, str]:
    """The `item_name` of each field and function, by `container_name`, where all of that name agree."""
    names: dict[str, set[str]] = collections.defaultdict(set)
    for node in ast.walk(ast.Module(body, [])):
        if isinstance(node, Function):
            names[f"{node.name}()"].add(item_name(node.returns))
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Attribute):
            names[f".{node.target.attr}"].add(item_name(node.annotation))
        elif isinstance(node, ast.ClassDef):
            for field in [each for each in node.body if isinstance(each, ast.AnnAssign)]:
                names[f".{field.target.id}"].add(item_name(field.annotation))
    return {name: items.pop() for name, items in names.items() if len(items) == 1}


def own_nodes(function: Function) -> list[ast.AST]:
    """All that is in its body, down to any inner function but not inside that."""
    nodes: list[ast.AST] = list(function.body)
    for node in nodes:
        if not isinstance(node, Function | ast.Lambda):
            nodes += ast.iter_child_nodes(node)
    return nodes


def methods_called_on_changing_fields(body: list[ast.stmt]) -> set[str]:
    """For `a.b.method()`, Cython only borrows `a.b`, so a change of that field could free `self`."""
    functions = [node for top in body for node in ast.walk(top) if isinstance(node, Function)]
    changing = {
        node.attr
        for function in functions
        for node in ast.walk(function)
        if function.name != "__init__" and isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    return {
        node.func.attr
        for function in functions
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        if any(getattr(link, "attr", None) in changing for link in ast.walk(node.func.value))
    }


class Translator:
    def __init__(self, body: list[ast.stmt], trusted: set[ast.AST]) -> None:
        self.body = body
        self.trusted = trusted
        self.classes = {
            node.name: node
            for node in body
            if isinstance(node, ast.ClassDef) and "enum." not in "".join(map(ast.unparse, node.bases))
        }
        self.may_lose_self = methods_called_on_changing_fields(body)
        self.items = {name: item for name, item in declared_items(body).items() if item in self.classes}
        self.constants = {
            node.targets[0].id: node.value
            for node in body
            if isinstance(node, ast.Assign) and re.fullmatch(r"[A-Z_]+ = [\d.e+-]+", ast.unparse(node))
        }

    def source(self, files: list[str]) -> str:
        variables, parts = {}, []
        for node in self.body:
            for name, meaning in self.names_bound_by(node).items():
                if variables.setdefault(name, meaning) != meaning:
                    raise SyntaxError(f"two files of the core define {name}: rename one")
            if isinstance(node, ast.ClassDef) and node.name in self.classes:
                parts.append(self.c_class(node))
            elif isinstance(node, Function):
                parts.append(self.function(node, None))
            else:
                plain = node if isinstance(node, ast.ClassDef) else Simplifier({}, {}).visit(node)
                parts.append(ast.unparse(plain))
        # A C variable is quicker to read than a global. The last lines copy each to a global as well.
        in_c = [name for name, what in variables.items() if not isinstance(what, Function | ast.ClassDef)]
        declarations = [f"cdef object {name}" for name in in_c]
        copies = [f"globals()[{name!r}] = {name}" for name in in_c]
        return "\n".join([PREAMBLE, f"SOURCES = {files}", *declarations, *parts, *copies, ""])

    def names_bound_by(self, node: ast.stmt) -> dict[str, object]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return {each.asname or each.name: (getattr(node, "module", ""), each.name) for each in node.names}
        if isinstance(node, Function | ast.ClassDef):
            return {node.name: node}
        stored = [each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store)]
        return {each.id: node for each in stored if isinstance(each, ast.Name)}

    def c_type(self, annotation: ast.expr | None) -> str:
        name = bare_name(annotation)
        return name if name in self.classes or name in CONTAINERS else NUMBERS.get(name, "object")

    def lineage(self, kind: ast.ClassDef) -> list[ast.ClassDef]:
        """The class and its bases in the core. Any other base is only for type checkers."""
        base = self.classes.get(bare_name(kind.bases[0])) if kind.bases else None
        return [kind] if base is None else [kind, *self.lineage(base)]

    def c_class(self, kind: ast.ClassDef) -> str:
        bases = self.lineage(kind)[1:]
        inherited = {name for base in bases for name in self.fields(base)}
        fields = {name: c_type for name, c_type in self.fields(kind).items() if name not in inherited}
        lines = [repr(signature_of(kind) + kind.body[0].value.value)] if is_docstring(kind.body[0]) else []
        after = []
        for name, c_type in sorted(fields.items(), key=lambda field: -SIZES.get(field[1], 8)):
            lines.append(f"cdef {c_type} {name}" if name.startswith("__") else f"cdef public {c_type} {name}")
        for node in kind.body:
            if isinstance(node, Function):
                is_new = all(node.name not in map(name_of, base.body) for base in bases)
                if is_new and self.keyword(node, kind) == "cdef":
                    names = ", ".join(each.arg for each in node.args.args[1:])
                    lines.append(f"def python{node.name}(self, {names}): return self.{node.name}({names})")
                    after.append(f"show_to_python({kind.name}, {node.name!r})")
                lines.append(self.function(node, kind))
            elif isinstance(node, ast.Assign) and not ast.unparse(node).startswith(("__slots__", "_lock")):
                lines.append(ast.unparse(node))
        header = f"cdef class {kind.name}({bases[0].name if bases else 'object'}):"
        decorators = ["@cython.final" * is_final(kind), "@cython.no_gc" * (kind.name in UNTRACKED)]
        return "\n".join([*decorators, header, indented(lines), *after])

    def fields(self, kind: ast.ClassDef) -> dict[str, str]:
        found = {}
        for node in kind.body:
            if isinstance(node, ast.AnnAssign):
                if node.value is not None and ast.literal_eval(node.value):
                    raise SyntaxError(f"{kind.name}.{node.target.id} begins as zero in C: set it in code")
                found[node.target.id] = self.c_type(node.annotation)
            elif isinstance(node, ast.FunctionDef) and node.name == "__init__":
                found = self.fields_set_by(node) | found
        return {name: "Flag" if c_type == "bint" else c_type for name, c_type in found.items()}

    def fields_set_by(self, init: ast.FunctionDef) -> dict[str, str]:
        parameters = {each.arg: each.annotation for each in init.args.args}
        found: dict[str, str] = {}
        for node in own_nodes(init):
            if isinstance(node, ast.AnnAssign):
                targets, c_type = [node.target], self.c_type(node.annotation)
            elif isinstance(node, ast.Assign):
                targets, c_type = node.targets, self.c_type(evident_type(node.value, parameters))
            else:
                continue
            for target in targets:
                if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
                    found.setdefault(target.attr, c_type)
        return {name: c_type for name, c_type in found.items() if not name.startswith("__")}

    def variables(self, function: Function) -> dict[str, str]:
        """The C types of those of its local variables for which Cython would infer none."""
        nodes, parameters = own_nodes(function), {each.arg: each.annotation for each in function.args.args}
        declared = {
            each.target.id: each.annotation
            for each in nodes
            if isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name)
        }
        items = self.items | {name: item_name(each) for name, each in (parameters | declared).items()}
        found = {name: self.c_type(annotation) for name, annotation in declared.items()}
        for each in nodes:
            if isinstance(each, ast.For | ast.comprehension) and isinstance(each.target, ast.Name):
                item = items.get(container_name(each.iter))
                if item in self.classes and each.target.id not in parameters:
                    found.setdefault(each.target.id, item)
            made = re.fullmatch(r"(\w+) = .*?(\w+)\.__new__\(\2\)", ast.unparse(each))
            if made and isinstance(each, ast.Assign):  # `Kind.__new__(Kind)` is the quicker constructor
                found[made[1]] = made[2]
        return found

    def function(self, node: Function, kind: ast.ClassDef | None) -> str:
        keyword, nodes, arguments = self.keyword(node, kind), own_nodes(node), node.args
        is_private = node.name.startswith("_") and not node.name.startswith("__")
        result = self.c_type(node.returns)
        has_status = (
            (is_private or node in self.trusted) and keyword != "def" and ast.unparse(node.returns) == "None"
        )
        # Only a function that C can call has its numbers converted: the others check a user's arguments.
        parameters = {
            each.arg: c_type
            for each in arguments.args
            if (c_type := self.c_type(each.annotation)) != "object"
            and (keyword != "def" or c_type in self.classes)
        }
        variables = self.variables(node)
        docstring = ast.unparse(ast.Module(node.body[:1], [])) if is_docstring(node.body[0]) else ""
        decorators = [f"@{ast.unparse(each)}" for each in node.decorator_list]
        if node in self.trusted and keyword != "def":
            decorators += UNCHECKED
            for each in nodes:
                c_type = self.c_type(each.annotation) if isinstance(each, ast.AnnAssign) else ""
                if c_type in self.classes and each.value is not None:
                    value = ast.unparse(Simplifier(self.constants, {}).visit(each.value))
                    each.value = ast.Name(f"<{c_type}>({value})")
        body = ast.Module(node.body[bool(docstring) :] or [ast.Pass()], [])
        body = Simplifier(self.constants, self.items, has_status, node.name == "__next__").visit(body)
        for each in ast.walk(arguments):
            if isinstance(each, ast.arg):
                each.annotation = None
                each.arg = f"{parameters.get(each.arg, '')} {each.arg}".strip()
        signature = f"{node.name}({ast.unparse(arguments)})"
        if keyword == "def":
            header = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {signature}:"
        elif has_status:
            header = f"{keyword} int {signature} except -1:"
        else:
            header = f"{keyword} {result} {signature}{' except? -1' * (result in NUMBERS.values())}:"
        if kind and isinstance(node, ast.AsyncFunctionDef) and not node.name.startswith("_"):
            # Only a binding function passes inspect.iscoroutinefunction(), and it does not check `self`.
            decorators.append("@cython.binding(True)")
            body.body.insert(0, ast.Expr(ast.Name(f"<{kind.name}?><object>self")))
        hold = "held_self = self" if kind and keyword != "def" and node.name in self.may_lose_self else ""
        declarations = [f"cdef {c_type} {name}" for name, c_type in variables.items()]
        return "\n".join([*decorators, header, indented([docstring, *declarations, hold, ast.unparse(body)])])

    def keyword(self, node: Function, kind: ast.ClassDef | None) -> str:
        """In a class with subclasses, each call of a `cpdef` would look for an override in Python.

        So a private method there is a `cdef`, which `c_class` makes callable from Python by itself.
        """
        first_kind, first = kind, node  # where it is first defined
        for base in [] if kind is None else self.lineage(kind):
            for each in base.body:
                if name_of(each) == node.name:
                    first_kind, first = base, each
        arguments = first.args
        has_closure = ast.Lambda | ast.GeneratorExp | ast.Yield | ast.YieldFrom | Function
        if (
            isinstance(first, ast.AsyncFunctionDef)
            or first.decorator_list
            or first.name.startswith("__")
            or any((arguments.defaults, arguments.kwonlyargs, arguments.vararg, arguments.kwarg))
            or any(isinstance(each, has_closure) for each in own_nodes(first))
        ):
            return "def"
        return "cdef" if node.name.startswith("_") and not (first_kind and is_final(first_kind)) else "cpdef"


def indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(filter(None, lines)), "    ")


def name_of(node: ast.stmt) -> str:
    return node.name if isinstance(node, Function) else ""


def signature_of(kind: ast.ClassDef) -> str:
    """The start of a docstring from which `inspect.signature` reads that of a C class."""
    for node in kind.body:
        if name_of(node) == "__init__":
            arguments = ast.parse(ast.unparse(node)).body[0].args
            del arguments.args[0]
            for each in (*arguments.args, *arguments.kwonlyargs):
                each.annotation = None
            return f"{kind.name}({ast.unparse(arguments)})\n--\n\n"
    return ""


def is_final(kind: ast.ClassDef) -> bool:
    return "final" in map(ast.unparse, kind.decorator_list)


def evident_type(value: ast.expr, parameters: dict[str, ast.expr | None]) -> ast.expr | None:
    """That of a literal, of a parameter, or of a call of a class."""
    if isinstance(value, ast.Constant):
        return ast.Name(type(value.value).__name__)
    if isinstance(value, ast.Name):
        return parameters.get(value.id)
    return value.func if isinstance(value, ast.Call) else None


class Simplifier(ast.NodeTransformer):
    """Rewrites the statements of one function."""

    def __init__(
        self,
        constants: dict[str, ast.expr],
        items: dict[str, str],
        has_status: bool = False,
        ends_an_await: bool = False,
    ) -> None:
        self.constants = constants
        self.items = items
        self.has_status = has_status  # it returns an int in C, which is -1 for an exception
        self.ends_an_await = ends_an_await

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.constants.get(node.id, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        name = container_name(node.value)
        self.generic_visit(node)
        if name in INDEXED and name in self.items and not isinstance(node.slice, ast.Slice):
            return ast.Name(f"(<{self.items[name]}?>{ast.unparse(node)})")
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return ast.Pass()
        return ast.Assign([self.visit(node.target)], self.visit(node.value), lineno=node.lineno)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """Cython infers no type from `x = None if a else b`, but does from two assignments."""
        self.generic_visit(node)
        if not isinstance(node.value, ast.IfExp):
            return node
        values = node.value.body, node.value.orelse
        return ast.If(
            node.value.test, *([ast.Assign(node.targets, each, lineno=node.lineno)] for each in values)
        )

    def visit_Return(self, node: ast.Return) -> ast.AST:
        return ast.Return(ast.Constant(0)) if self.has_status else self.generic_visit(node)

    def visit_With(self, node: ast.With) -> ast.AST:
        manager = node.items[0].context_expr
        if isinstance(manager, ast.Attribute) and manager.attr == "_lock":
            node.items[0].context_expr = ast.Call(ast.Name("cython.critical_section"), [manager.value], [])
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST | list[ast.AST]:
        """Cython adds a costly traceback to a StopIteration with a value, but only returns for a bare one."""
        if (
            self.ends_an_await
            and isinstance(node.exc, ast.Call)
            and bare_name(node.exc.func) == "StopIteration"
        ):
            result = ast.Call(ast.Name("set_await_result"), [self.visit(node.exc.args[0])], [])
            return [ast.Expr(result), ast.Raise(node.exc.func)]
        return self.generic_visit(node)
