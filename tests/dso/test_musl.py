"""What is particular to musl's loader."""

import ctypes
import os

import pytest

from pyrtmod import DSOLibrary, LoadError, find_library, inspect_library, load_module
from support import child, is_mapped, run, usage

pytestmark = pytest.mark.musl
NEEDY = "int host(void); extern int limit; int ask(void) { return host() + limit; }"


@pytest.mark.parametrize("name", ["c", "m", "pthread", "libm.so.6", "libc.musl-x86_64.so.1"])
def test_the_names_of_libc(name):
    module = load_module(name)
    assert module.declare("double cos(double)")(0) == 1
    assert "cos" in module.function_names()
    assert is_mapped(os.path.realpath(find_library(name)))


@pytest.mark.parametrize("binding", ["-Wl,-z,lazy", "-Wl,-z,now"])
def test_each_library_gets_its_own_symbols(cc, binding):
    limit = ctypes.c_int(100)
    for value in (1, 2):
        host = ctypes.CFUNCTYPE(ctypes.c_int)(lambda value=value: value)
        symbols = {"host": host, "limit": ctypes.pointer(limit)}
        module = load_module(cc(NEEDY, binding), symbols=symbols)
        assert module.declare("int ask(void)")() == 100 + value
    assert not hasattr(ctypes.CDLL(None), "host")


def test_loading_again_maps_no_more_stubs(lib):
    path = lib("ffi_symbols")
    load_module(path).close()
    before = usage()[0]
    for _ in range(30):
        load_module(path).close()
    assert usage()[0] - before < 10


def test_a_kernel_that_is_mapped_without_its_services_is_refused(lib):
    path = lib("ffi_symbols")
    ctypes.CDLL(str(path), mode=os.RTLD_LAZY)
    with pytest.raises(LoadError, match=r"already mapped without .*TVMFFI"):
        load_module(path)


def test_deepbind_is_refused(lib):
    with pytest.raises(LoadError, match="deepbind=True needs glibc"):
        DSOLibrary(lib("basics"), deepbind=True)


def test_a_clash_with_a_global_symbol_is_refused(cc):
    path = cc("int getpagesize(void) { return -1; } int run(void) { return getpagesize(); }")
    with pytest.raises(LoadError, match=r"(?s)getpagesize.*deepbind=False") as caught:
        load_module(path)
    assert [p.kind for p in caught.value.problems] == [p.kind for p in inspect_library(path).problems]
    assert load_module(path, deepbind=False).declare("int run(void)")() == os.sysconf("SC_PAGESIZE")
    with pytest.raises(LoadError, match="would lose to a global symbol"):
        load_module(cc("int rand(void); int run(void) { return rand(); }"), symbols={"rand": 16})


def test_a_closed_library_that_was_rebuilt_gives_the_new_code(lib):
    path = lib("plugin")
    load_module(path).close()
    os.replace(lib("plugin_v2"), path)
    assert load_module(path)["version"]() == 2


@pytest.mark.parametrize("reloadable", [False, True])
@pytest.mark.parametrize(("more", "loads"), [("", True), (":$LIB", False)])
def test_a_runpath_is_inherited_unless_it_has_another_token(cc, tmp_path, more, loads, reloadable):
    link = f"-L{tmp_path}/deps", "-Wl,--enable-new-dtags"
    leaf = cc("int leaf(void) { return 7; }", name="deps/libinner.so")
    mid = cc("int leaf(); int mid() { return leaf(); }", *link, "-linner", name="deps/libouter.so")
    runpath = f"-Wl,-rpath,$ORIGIN/deps{more}"
    top = cc("int mid(); int top() { return mid(); }", *link, "-louter", runpath)
    code = """
        files = [d.path for d in pyrtmod.inspect_library(top).dependencies]
        try:
            result = pyrtmod.load_module(top, reloadable=reloadable).declare("int top(void)")()
        except pyrtmod.LoadError:
            result = None
        print(result, leaf in files, mid in files)
    """
    output = child(code, top=top, mid=mid, leaf=leaf, reloadable=reloadable)
    assert output == ("7 True True" if loads else "None False False")


def test_headers_give_musls_own_types(cc, tmp_path):
    header = tmp_path / "fast.h"
    header.write_text("#include <stdint.h>\nstruct pair { int_fast16_t a; int_fast32_t b; };\n")
    path = cc(f'#include "{header}"\nint size(void) {{ return sizeof(struct pair); }}')
    module = load_module(path, header=header)
    module.define("enum { SIZE = sizeof(struct pair) };")
    assert module.c.SIZE == module.declare("int size(void)")() == 8


@pytest.mark.parametrize("as_dependency", [False, True])
def test_packed_relocations_work_or_are_refused(cc, tmp_path, as_dependency):
    """ctypes tells whether this musl applies them."""
    source = "static int n = 7; int *volatile p = &n; int seven(void) { return *p; }"
    path = cc(source, "-Wl,-z,pack-relative-relocs", name="libpacked.so")
    if as_dependency:
        link = f"-L{tmp_path}", "-lpacked", f"-Wl,-rpath,{tmp_path}"
        path = cc("int seven(); int top() { return seven(); }", *link)
    works = run("-c", f"import ctypes; ctypes.CDLL({str(path)!r}).seven()").returncode == 0
    code = """
        try:
            print(pyrtmod.load_module(path).declare("int seven(void)")())
        except pyrtmod.LoadError as error:
            print(error.problems[0].kind)
        print(pyrtmod.inspect_library(path).loadable)
    """
    expected = ["7", "True"] if works else ["packed-relocations", "False"]
    assert child(code, path=path).split() == expected
