import pytest

import pyrtmod
from pyrtmod import Module, load_module, register_func
from support import SUFFIX, is_mapped, replace

KEY = "runtime.module.loadfile_so"


def test_by_registry_name(lib):
    module = pyrtmod.get_global_func(KEY)(lib("plugin"))
    assert isinstance(module, Module) and isinstance(module.library, pyrtmod.DSOLibrary)
    assert module["version"]() == 1


@pytest.mark.parametrize("name", ["a.so", "a.DLL", "a.dylib", "a.dso", "liba.so.1.2", "a.SO"])
def test_dispatch_goes_through_the_registry(name):
    register_func(KEY, lambda *args, **options: (args, options), override=True)
    assert load_module(name) == ((name, "so"), {})
    assert load_module(name, lazy=False) == ((name, "so"), {"lazy": False})


def test_a_new_format(tmp_path):
    path = tmp_path / "model.xyz"
    path.write_text("some words")
    with pytest.raises(
        pyrtmod.LoadError, match=r"(?s)no loader for the format 'xyz'.*available: so"
    ):
        load_module(path)
    register_func("runtime.module.loadfile_xyz", lambda *args: args)
    assert load_module(path) == (str(path), "xyz")
    assert load_module(tmp_path / "other", "xyz") == (str(tmp_path / "other"), "xyz")


@pytest.mark.parametrize("name", ["plugin", "plugin.bin", "plugin.1"])
def test_an_unknown_suffix_is_judged_by_content(lib, name):
    assert load_module(lib("plugin", name))["version"]() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lazzy": True}, "did you mean 'lazy'"),
        ({"abi": "tvm"}, "abi must be one of"),
        ({"staging": True}, "staging must be one of"),
        ({"alignment": 48}, "power of two"),
        ({"timeout": 1}, "needs isolated=True"),
        ({"timeout": 0, "isolated": True}, "positive"),
    ],
)
def test_bad_options(lib, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        load_module(lib("plugin"), **options)


def test_a_deferred_module_opens_on_first_use(lib, built):
    path = lib("plugin")
    module = load_module(path, defer=True)
    assert "twice" in module and not is_mapped(path)
    assert module["twice"](2) == 4 and is_mapped(path)
    other = lib("plugin", f"other{SUFFIX}")
    module = load_module(other, defer=True)
    replace(other, built("plugin_v2"))
    with pytest.raises(pyrtmod.LoadError, match="changed"):
        module["twice"]
