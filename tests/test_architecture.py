import ast
import inspect
import re

import pyrtmod
from support import ROOT, run

PACKAGE = ROOT / "pyrtmod"
# What is released here may be added to, but never changed or taken away.
PUBLIC = """
CallError: PyrtmodError, RuntimeError
ClosedError: PyrtmodError, ValueError
DSOLibrary(path, *, lazy=True, local=True, deepbind=False, defer=False, keep_loaded=False, symbols=None)
  close() closed get_symbol(name) path unresolved_symbols()
DataType(name)
Device(type=1, index=0)
Function
  bind(*args)
Handle(value, owner)
  close() closed detach() read(size) value write(data)
LoadError: PyrtmodError, OSError
Module(functions=None)
  close() closed declare(prototype, *, types=None, release=None, errno=False) find_function(name)
  function_names() get_function(name, query_imports=False) get_symbol(name) import_module(other)
  imported_modules library reload()
NotFoundError: PyrtmodError, LookupError
Plugin
  load()
Problem
  kind message
PyrtmodError: Exception
ResourceManager()
  cleanup(container) create(container, name, resource) delete(container, name) lookup(container, name)
Tensor
  data_ptr dtype numpy() shape
UnresolvedSymbolWarning: RuntimeWarning
WorkerCrashedError: PyrtmodError, RuntimeError
default_resources()
discover_plugins()
dlopen_flags(extra=None)
empty(shape, dtype='float32')
find_library(name)
from_dlpack(obj)
get_global_func(name, allow_missing=False)
inspect_library(path)
list_global_func_names()
load_graph_model(library, graph_json, params)
load_module(path, fmt='', **options)
load_plugins()
register_func(name, func=None, *, override=False)
release_all(handles)
remove_global_func(name)
reset_dlopen_flags()
set_dlopen_flags(extra=None)
tensor(array)
"""
NOT_CONSTRUCTED = ("Function", "Plugin", "Problem", "Tensor")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def described(name):
    value = getattr(pyrtmod, name)
    if not isinstance(value, type):
        return name + signature(value)
    if issubclass(value, Exception):
        return f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
    own = vars(value)
    head = name + ("" if name in NOT_CONSTRUCTED else signature(own.get("__init__", value.__new__)))
    members = [
        n + (signature(m) if inspect.isfunction(m) else "") for n, m in own.items() if n[0] != "_"
    ]
    return " ".join([head, *sorted(members)])


def test_public_names_and_signatures():
    assert " ".join(map(described, sorted(pyrtmod.__all__))).split() == PUBLIC.split()
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in pyrtmod.__all__ if not re.search(rf"`{name}\b", reference)] == []


def imports_at_run_time(node):
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    for inner in ast.iter_child_nodes(node):
        yield from imports_at_run_time(inner)


def test_a_part_imports_only_those_above_it():
    table = (
        (ROOT / "docs" / "architecture.md")
        .read_text("utf-8")
        .split("## Layers")[1]
        .split("\n## ")[0]
    )
    order = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE)))
    files = [
        path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE or path.name[0] != "_"
    ]
    parts = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in files}
    assert sorted(order) == sorted(set(parts.values()))
    for path, part in parts.items():
        for name in imports_at_run_time(ast.parse(path.read_text("utf-8"))):
            package, imported = [*name.split("."), "cli"][
                :2
            ]  # a bare `import pyrtmod` is for the top
            assert package not in ("numpy", "torch", "tvm", "tvm_ffi"), path
            assert package != "pyrtmod" or order.index(imported) <= order.index(part), (path, name)


def test_a_first_call_imports_little(lib):
    code = f"""
import sys, ctypes, _thread
before = set(sys.modules)
import pyrtmod
at_import = {{name for name in set(sys.modules) - before if not name.startswith("pyrtmod")}}
pyrtmod.load_module({str(lib("ffi_leaf"))!r})(1, 2)
heavy = {{"typing", "re", "threading", "logging", "platformdirs", "importlib.metadata", "hashlib"}}
print(at_import - {{"__future__"}}, heavy & set(sys.modules) - before, _thread._count())
"""
    assert run("-S", "-c", code).stdout.strip() == "set() set() 0"
