import ctypes

import pytest

import pyrtmod
from pyrtmod import Module, load_module


def test_import_tree():
    root, middle, leaf = Module({"a": abs}), Module(), Module({"a": len, "b": len})
    root.import_module(middle)
    middle.import_module(leaf)
    assert root.imported_modules == [middle]
    assert root.get_function("a", query_imports=True) is abs
    assert root.get_function("b", query_imports=True) is len
    assert "b" not in root
    with pytest.raises(pyrtmod.NotFoundError, match="query_imports=True"):
        root["b"]
    for importer in (leaf, root):
        with pytest.raises(ValueError, match="cycle"):
            importer.import_module(root)
    root.close()
    assert leaf["b"] is len


def test_an_undeclared_function_is_never_called(basics):
    assert "crash" in basics
    with pytest.raises(TypeError, match=r'mod\.declare\(.*abi="packed"'):
        basics["crash"]()
    declared = basics.declare("int add(int, int)")
    assert basics["add"] is declared
    with pytest.raises(pyrtmod.NotFoundError, match="no entry function"):
        basics()


def test_lookups_see_own_functions_only(basics):
    assert {"add", "sum"} <= set(basics.function_names())
    assert not {"malloc", "a_variable", "_init"} & set(basics.function_names())
    with pytest.raises(pyrtmod.NotFoundError):
        basics.declare("void *malloc(size_t)")
    with pytest.raises(pyrtmod.NotFoundError, match="did you mean 'midpoint'"):
        basics["midpiont"]
    with pytest.raises(pyrtmod.NotFoundError, match="variable"):
        basics.declare("int a_variable(void)")
    assert ctypes.c_int.from_address(basics.get_symbol("a_variable")).value == 7


@pytest.mark.linux
def test_get_symbol_is_plain_dlsym(basics):
    assert basics.get_symbol("malloc")
    with pytest.raises(pyrtmod.NotFoundError, match="depends on"):
        basics["malloc"]


@pytest.mark.glibc
def test_a_missing_extern_c_is_spotted(cc):
    module = load_module(cc("int triple(int x) { return 3 * x; }", language="cc"))
    with pytest.raises(pyrtmod.NotFoundError, match=r'triple\(int\).*extern "C"'):
        module.declare("int triple(int)")


def test_a_library_describes_itself(lib):
    assert load_module(lib("plugin"))["twice"](4) == 8
    with pytest.raises(pyrtmod.LoadError, match="not_exported"):
        load_module(lib("plugin_broken"))


@pytest.mark.linux
def test_prototypes_must_be_an_array(cc):
    with pytest.raises(pyrtmod.LoadError, match="it is a pointer"):
        load_module(cc('const char *pyrtmod_prototypes = "int f(void)"; int f(void) { return 1; }'))
