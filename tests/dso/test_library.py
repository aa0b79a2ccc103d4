import ctypes
import gc
import os
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyrtmod
from pyrtmod import ClosedError, DSOLibrary, load_module
from support import SUFFIX, child, is_mapped, unavailable


def call(library, name):
    return ctypes.CFUNCTYPE(ctypes.c_int)(library.get_symbol(name))()


@pytest.mark.unloads
def test_symbols_and_closing(lib):
    path = lib("plugin")
    with DSOLibrary(path) as library:
        assert (library.path, library.closed) == (str(path), False)
        assert call(library, "version") == call(library, b"version") == 1
        assert library.get_symbol("absent") is None
        with pytest.raises(ValueError, match="NUL"):
            library.get_symbol("version\0more")
    assert library.closed and not is_mapped(path)
    library.close()
    for use in (lambda: library.get_symbol("version"), library.unresolved_symbols, library.__enter__):
        with pytest.raises(ClosedError):
            use()


@pytest.mark.unloads
def test_dropping_unmaps_unless_an_address_is_out(lib):
    path = lib("plugin")
    DSOLibrary(path).get_symbol("absent")
    assert not is_mapped(path)
    address = DSOLibrary(path).get_symbol("version")
    gc.collect()
    assert ctypes.CFUNCTYPE(ctypes.c_int)(address)() == 1


def test_keep_loaded(lib):
    path = lib("plugin")
    DSOLibrary(path, keep_loaded=True).close()
    assert is_mapped(path)


@pytest.mark.unloads
def test_a_function_keeps_its_library_until_dropped_or_closed(lib):
    path = lib("plugin")
    twice = load_module(path)["twice"]
    gc.collect()
    assert twice(2) == 4
    del twice
    assert not is_mapped(path)
    with load_module(path) as module:
        twice, bound = module["twice"], module["twice"].bind(2)
    assert not is_mapped(path)
    for use in (lambda: twice(2), bound, lambda: module["twice"]):
        with pytest.raises(ClosedError):
            use()


@pytest.mark.glibc
def test_closing_during_another_threads_call(cc):
    path = cc(
        "#include <unistd.h>\nint relay(int out, int in) { char c = 0; write(out, &c, 1); read(in, &c, 1); return c; }",
        "-w",
    )
    module, (from_c, to_python), (from_python, to_c) = load_module(path), os.pipe(), os.pipe()
    with ThreadPoolExecutor() as threads:
        result = threads.submit(module.declare("int relay(int, int)"), to_python, from_python)
        os.read(from_c, 1)  # which also shows that the call released the GIL
        module.close()
        was_mapped = is_mapped(path)
        os.write(to_c, bytes([42]))
    assert (result.result(), was_mapped, is_mapped(path)) == (42, True, False)
    for descriptor in (from_c, to_python, from_python, to_c):
        os.close(descriptor)


@pytest.mark.unloads
def test_a_finalizer_in_a_cycle_can_still_call(lib):
    code = """
        from support import is_mapped
        class User:
            def __del__(self):
                print(self.twice(4))
        twice = pyrtmod.load_module(path)["twice"]
        user = User()
        user.twice, user.cycle = twice, user
        del twice, user
        gc.collect()
        print(is_mapped(path))
    """
    assert child(code, path=lib("plugin")).split() == ["8", "False"]


@pytest.mark.unloads
def test_defer_opens_once_across_threads(lib, tmp_path):
    library = DSOLibrary(tmp_path / f"later{SUFFIX}", defer=True)
    with pytest.raises(pyrtmod.LoadError):
        library.get_symbol("version")
    path = lib("plugin", f"later{SUFFIX}")
    with ThreadPoolExecutor(16) as threads:
        assert len(set(threads.map(library.get_symbol, ["version"] * 64))) == 1
    library.close()
    assert not is_mapped(path)  # a second opening would have left a reference behind


def test_local_libraries_keep_their_own_names(lib):
    with DSOLibrary(lib("plugin")) as one, DSOLibrary(lib("plugin_v2")) as two:
        assert [call(library, "version_indirectly") for library in (one, two)] == [1, 2]


@pytest.mark.glibc
def test_a_symbol_whose_value_is_null(cc):
    with DSOLibrary(cc("int f;", "-Wl,--defsym,zero=0")) as library:
        assert library.get_symbol("zero") == 0


@pytest.mark.glibc
def test_dropping_an_openmp_library_right_after_a_call(cc):
    source = """
        int threads(void) {
            int count = 0;
            #pragma omp parallel num_threads(4) reduction(+:count)
            count++;
            return count;
        }"""
    code = """
        from support import is_mapped
        counts = {pyrtmod.load_module(path).declare("int threads(void)")() for _ in range(50)}
        print(counts, is_mapped(path), is_mapped("libgomp"))
    """
    assert child(code, path=cc(source, "-fopenmp")) == "{4} False True"


@pytest.mark.linux
@pytest.mark.toolchain
def test_dlopen_flags_expose_an_extension_module(cc, tmp_path):
    extension = """
        #include <Python.h>
        int from_extension(void) { return 7; }
        static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "host_extension"};
        PyMODINIT_FUNC PyInit_host_extension(void) { return PyModuleDef_Init(&definition); }"""
    include = sysconfig.get_path("include")
    if not os.path.exists(f"{include}/Python.h"):
        unavailable("needs Python's headers")
    cc(extension, "-I" + include, name="host_extension.so")
    plugin = cc("int from_extension(void); int ask(void) { return from_extension(); }")
    code = """
        import contextlib, warnings
        warnings.filterwarnings("ignore", "The global interpreter lock")
        sys.path.append(folder)
        with pyrtmod.dlopen_flags() if wanted else contextlib.nullcontext():
            import host_extension
        print(pyrtmod.DSOLibrary(plugin).unresolved_symbols())
    """
    assert child(code, folder=tmp_path, plugin=plugin, wanted=True) == "[]"
    assert child(code, folder=tmp_path, plugin=plugin, wanted=False) == "['from_extension']"


@pytest.mark.linux
def test_dlopen_flags_nest_and_restore():
    flags = sys.getdlopenflags
    before = flags()
    with pytest.raises(KeyError), pyrtmod.dlopen_flags():
        with pyrtmod.dlopen_flags(os.RTLD_NODELETE):
            assert flags() == before | os.RTLD_GLOBAL | os.RTLD_NODELETE
        assert flags() == before | os.RTLD_GLOBAL
        raise KeyError
    pyrtmod.set_dlopen_flags()
    pyrtmod.set_dlopen_flags(os.RTLD_NODELETE)
    assert flags() == before | os.RTLD_GLOBAL | os.RTLD_NODELETE
    pyrtmod.reset_dlopen_flags()
    assert flags() == before


def test_dlopen_flags_do_nothing_where_python_has_none(monkeypatch):
    monkeypatch.delattr("sys.setdlopenflags", raising=False)
    flags = getattr(sys, "getdlopenflags", int)
    before = flags()
    pyrtmod.set_dlopen_flags()
    with pyrtmod.dlopen_flags():
        assert flags() == before
    pyrtmod.reset_dlopen_flags()
