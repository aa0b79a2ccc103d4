import ctypes
import gc
import weakref
from pathlib import Path

import numpy as np
import pytest

import pyrtmod
from pyrtmod import DSOLibrary, LoadError, load_module
from pyrtmod.binary.file_types import read_binary
from support import assert_flat, child, is_mapped

Add = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int)
Log = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
linux = pytest.mark.linux


def host(add=lambda a, b: a + b, log=lambda text: None):
    return {"host_add": Add(add), "host_log": Log(log)}


def use_host(module):
    return module.declare("int use_host(int, int)")(6, 7)


@linux
def test_lazy_binding_loads_with_one_warning(lib):
    path = lib("needy")
    assert DSOLibrary(path).unresolved_symbols() == ["host_add", "host_log"]
    with pytest.warns(pyrtmod.UnresolvedSymbolWarning, match="host_add, host_log") as caught:
        module = load_module(path)
    assert [warning.filename for warning in caught] == [__file__]
    assert module.declare("int independent(void)")() == 5
    for _ in ("while mapped", "afresh"):
        with pytest.raises(LoadError, match=r"(?s)host_add.*host_log|host_log.*host_add"):
            load_module(path, lazy=False)
        module.close()
    report = pyrtmod.inspect_library(path)
    assert report.loadable and [p.kind for p in report.problems] == ["unresolved-function"]


@linux
def test_a_symbol_that_nothing_refers_to_is_no_alarm(cc):
    path = cc('__asm__(".globl never_used"); int f(void) { return 1; }')
    assert "never_used" in [s.name for s in read_binary(str(path)).tables.imports()]
    assert load_module(path, lazy=False).library.unresolved_symbols() == []


@linux
def test_the_list_outlives_the_file(lib):
    path = lib("needy")
    with pytest.warns(pyrtmod.UnresolvedSymbolWarning):
        module = load_module(path)
    path.unlink()
    assert module.library.unresolved_symbols() == ["host_add", "host_log"]


@linux
def test_unresolved_in_a_dependency(cc, lib):
    path = cc("int independent(void); int f(void) { return independent(); }", lib("needy"))
    assert DSOLibrary(path).unresolved_symbols() == ["host_add", "host_log"]


@pytest.mark.glibc
def test_a_symbol_of_the_wrong_version_is_unresolved(cc, tmp_path):
    def provider(versions):
        (tmp_path / "map").write_text(versions)
        return cc("int f(void) { return 1; }", f"-Wl,--version-script={tmp_path}/map", name="libv.so")

    path = cc("int f(void); int g(void) { return f(); }", provider("V1 {}; V2 { f; };"))
    assert DSOLibrary(path).unresolved_symbols() == []
    provider("V1 { f; }; V2 {};")
    assert DSOLibrary(path).unresolved_symbols() == ["f"]


@linux
@pytest.mark.toolchain
def test_no_false_alarm_on_healthy_libraries():
    site = Path(np.__file__).parent
    wheel = [str(p) for folder in (site, site.with_name("numpy.libs")) for p in folder.rglob("*.so*")]
    code = """
        import warnings
        warnings.simplefilter("error")
        modules = [pyrtmod.load_module(name, keep_loaded=True) for name in names]
        print([module.library.unresolved_symbols() for module in modules] == [[]] * len(names))
    """
    names = ["z", "m", "c", "sqlite3", "stdc++", "gomp", *wheel]
    assert len(wheel) > 10 and child(code, names=names) == "True"


@pytest.mark.glibc
@pytest.mark.parametrize("memfd", [True, False])
def test_host_symbols_reach_one_library_alone(lib, cc, tmp_path, monkeypatch, memfd):
    if not memfd:
        monkeypatch.setattr("pyrtmod.dso.memory_files._CLOSE_ON_EXEC", -1)  # so the kernel refuses, as a sandbox may
    logged = []
    paths = lib("needy"), lib("needy", "other.so"), lib("needy", "third.so")
    adding = load_module(paths[0], symbols=host(log=logged.append), lazy=False)
    multiplying = load_module(paths[1], symbols=host(lambda a, b: a * b), local=False)
    gc.collect()
    assert (use_host(adding), use_host(multiplying), logged) == (13, 42, [b"adding"])
    assert adding.library.unresolved_symbols() == []
    assert not hasattr(ctypes.CDLL(None), "host_add")
    assert (tmp_path / "cache").exists() == (not memfd)
    adding.close()
    multiplying.close()
    assert not is_mapped(tmp_path)


@linux
def test_an_address_as_a_host_symbol(lib, basics):
    symbols = host() | {"host_add": basics.get_symbol("add")}
    assert use_host(load_module(lib("needy"), symbols=symbols)) == 13


@pytest.mark.glibc
def test_a_mapped_library_refuses_other_symbols(lib):
    path, symbols = lib("needy"), host()
    with DSOLibrary(path), pytest.raises(LoadError, match="already mapped"):
        DSOLibrary(path, symbols=symbols)
    first, second = (load_module(path, symbols=symbols) for _ in range(2))
    with pytest.raises(LoadError, match="already mapped"):
        DSOLibrary(path, symbols=host())
    assert use_host(first) == use_host(second) == 13
    callback = weakref.ref(symbols["host_add"])
    third = load_module(path)
    del symbols, first, second
    gc.collect()
    assert use_host(third) == 13
    third.close()
    gc.collect()
    assert callback() is None


@pytest.mark.glibc
@pytest.mark.stress
def test_host_symbols_leak_nothing(lib):
    path = lib("needy")
    assert_flat(lambda: DSOLibrary(path, symbols=host()).close(), 300)


@pytest.mark.parametrize(("value", "message"), [(len, "CFUNCTYPE"), (0, "usable address"), ("x", "not str")])
def test_bad_host_symbols(lib, value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        DSOLibrary(lib("plugin"), symbols={"f": value})


@pytest.mark.windows
def test_windows_refuses_host_symbols(lib):
    with pytest.raises(LoadError, match="needs Linux"):
        DSOLibrary(lib("plugin"), symbols=host())
