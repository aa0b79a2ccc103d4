import ast
import graphlib
import importlib
import re

import pytest

from support import ROOT, run

PACKAGE = ROOT / "pyrtmod"
ARCHITECTURE = ROOT / "docs" / "internals" / "architecture.md"
SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
# Documented by ctypes, sys and collections, underscore and all.
OF_THE_STANDARD_LIBRARY = {
    "_CFuncPtr", "_Pointer", "_SimpleCData", "_handle", "_obj", "_objects", "_getframe", "_exit",
    "_replace", "_asdict", "_current_frames", "_current_exceptions",
}  # fmt: skip


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_in(tree):
    """Those for types too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_part_imports_only_those_above_it():
    table = ARCHITECTURE.read_text("utf-8").split("## Layers")[1].split("\n## ")[0]
    order = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE)))
    parts = {path: part_of(path) for path in SOURCES if not part_of(path).startswith("_")}
    assert sorted(order) == sorted(set(parts.values()))
    for path, part in parts.items():
        for name in imports_in(SOURCES[path]):
            package, imported, *_ = *name.split("."), "cli"  # a bare `import pyrtmod` is the top's
            assert package not in ("numpy", "torch", "tvm", "tvm_ffi"), path
            assert package != "pyrtmod" or order.index(imported) <= order.index(part), (path, name)


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions, and those for types, count."""
    names = {module_name(path) for path in SOURCES}
    graph = {
        module_name(path): {name if name in names else name.rpartition(".")[0] for name in imports_in(tree)} & names
        for path, tree in SOURCES.items()
    }
    assert "pyrtmod.errors" in graph["pyrtmod.registry"]
    graph["pyrtmod"] = set()  # it re-exports from every part, and a part may ask it for the version
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which lists the files


def test_a_package_file_only_re_exports():
    for path, tree in SOURCES.items():
        if path.name == "__init__.py" and path.parent != PACKAGE:  # the top one re-exports on first use
            others = [node for node in tree.body[1:] if not isinstance(node, ast.ImportFrom)]
            assert ast.get_docstring(tree), path
            assert all(ast.unparse(node).startswith("__all__ = ") for node in others), path


def test_the_architecture_page_names_files_that_exist():
    page = ARCHITECTURE.read_text("utf-8")
    named = set(re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", page))
    assert len(named) > 20
    assert [name for name in named if not any((at / name).exists() for at in (PACKAGE, ROOT))] == []


def test_only_the_lists_of_parts_name_tvm_outside_its_folder():
    naming = [p for p in SOURCES if part_of(p) != "tvm" and "tvm" in p.read_text("utf-8").lower()]
    assert sorted(naming) == [PACKAGE / "__init__.py", PACKAGE / "catalog.py"]


def test_no_file_uses_anothers_private_names():
    for path, tree in SOURCES.items():
        nodes = list(ast.walk(tree))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {n.target.id for n in nodes if isinstance(n, ast.AnnAssign) and hasattr(n.target, "id")}
        own |= {t.id for n in nodes if isinstance(n, ast.Assign) for t in n.targets if hasattr(t, "id")}
        own |= {
            node.attr
            for node in attributes
            if isinstance(node.ctx, ast.Store) and getattr(node.value, "id", "") == "self"
        }
        imported = [name.rpartition(".")[2] for name in imports_in(tree) if name.startswith("pyrtmod")]
        used = {*imported, *(node.attr for node in attributes)} - own - OF_THE_STANDARD_LIBRARY
        assert [name for name in used if re.fullmatch(r"_\w*[^_]", name)] == [], path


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


@pytest.mark.glibc
def test_every_module_can_be_imported():
    """Many are imported only when something goes wrong, which is too late to find out."""
    for path in SOURCES:
        if not part_of(path).startswith("_") and path.stem != "windows":
            importlib.import_module(module_name(path))
