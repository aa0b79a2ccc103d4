import re

import pytest

import pyrtmod
from pyrtmod import Module, catalog, inspect_library, load_module, register_func
from pyrtmod.cabi.library_module import PlainC
from pyrtmod.dso.link_plan import LinkPlan
from support import ROOT, SUFFIX, child, is_mapped, need, replace, run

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
    with pytest.raises(pyrtmod.LoadError, match=r"(?s)no loader for the format 'xyz'.*available: so"):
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


@pytest.mark.parametrize("option", ["lazy", "local", "defer", "reloadable", "isolated"])
def test_text_is_no_flag(lib, option):
    path = lib("plugin")
    with pytest.raises(TypeError, match=f"{option} must be True or False, not the text 'false'"):
        load_module(path, **{option: "false"})
    for number in (1,) if option == "local" else (0, 1):  # on musl, it would stay global for later tests
        with load_module(path, **{option: number}) as module:
            assert module["twice"](2) == 4
    with pytest.raises(TypeError, match=r"DSOLibrary\(\): lazy must be"):
        pyrtmod.DSOLibrary(path, lazy=b"0")


@pytest.mark.peers
def test_mypy_knows_the_options(tmp_path):
    need("mypy")
    calls = ['"z", isolated=True', '"z", isolatd=True', '"z", lazy="no"', '"a", "words", level=1']
    lines = [f"import pyrtmod; pyrtmod.load_module({call})" for call in calls]
    arguments = "-m", "mypy", "--config-file=", "--cache-dir", tmp_path, "-c", "\n".join(lines)
    assert re.findall(r":(\d): error", run(*arguments, cwd=ROOT).stdout) == ["2", "3"]


def test_a_calling_convention_is_an_added_class(lib, monkeypatch):
    class Doubling(PlainC):
        name = "doubling"

        def plan(self, tree):
            problems = [pyrtmod.Problem("unsupported", "not today")] if refusing else []
            return LinkPlan(tree, problems=problems)

        def modules(self, file, library_handle):
            return [Module({name: lambda x: 2 * x for name in file.functions()})]

    monkeypatch.setattr(catalog, "ABIS", {"doubling": ("a test's own", Doubling)} | catalog.ABIS)
    path, refusing = lib("plugin"), False
    assert load_module(path)["version"](4) == 8 and inspect_library(path).abi == "doubling"
    assert load_module(path, abi="c")["version"]() == 1
    refusing = True  # one plan serves both
    with pytest.raises(pyrtmod.LoadError, match="not today"):
        load_module(path)
    assert [problem.message for problem in inspect_library(path).problems] == ["not today"]


@pytest.mark.linux
@pytest.mark.parametrize("options", ["", ', header="zlib.h"'])
def test_a_load_reads_each_file_once_and_searches_once(options):
    code = f"""
        from collections import Counter
        from pyrtmod.dso import search
        opened, searched, find = Counter(), [], search.locate
        sys.addaudithook(lambda event, details: event == "open" and opened.update([str(details[0])]))
        search.locate = lambda name, *rest: (search.is_bare(name) and searched.append(name)) or find(name, *rest)
        path = pyrtmod.load_module("z"{options}).library.path
        libraries = {{name: count for name, count in opened.items() if "/lib" in name and ".so" in name[-12:]}}
        print(searched, opened[path], max(libraries.values()))
    """
    assert child(code) == "['z'] 1 1"
