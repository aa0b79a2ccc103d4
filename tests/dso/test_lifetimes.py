"""What stays mapped when it is dropped without being closed, and what a later load gets."""

import ctypes
import gc
import os
import shutil

import pytest

from pyrtmod import DSOLibrary, inspect_library, load_module
from pyrtmod.binary.file_types import read_binary
from support import assert_flat, build, child, is_mapped, replace, unavailable

pytestmark = pytest.mark.filterwarnings("error")

HEAD = """
    #include <pthread.h>
    #include <signal.h>
    #include <threads.h>
    #include <unistd.h>
    static void *spin(void *unused) { for (;;) pause(); }
    static int spin11(void *unused) { for (;;) pause(); }
    static void forget(void *unused) {}
    static void handle(int number) {}
"""
STARTS = {
    "pthread": "pthread_t t; pthread_create(&t, 0, spin, 0);",
    "c11": "thrd_t t; thrd_create(&t, spin11, 0);",
    "key": "pthread_key_t k; pthread_key_create(&k, forget); pthread_setspecific(k, &k);",
    "tss": "tss_t k; tss_create(&k, forget); tss_set(k, &k);",
    "signal": "signal(SIGURG, handle);",
    "sigaction": "struct sigaction a = {.sa_handler = handle}; sigaction(SIGURG, &a, 0);",
}
START_AND_DROP = """
    import signal, threading
    from support import is_mapped
    thread = threading.Thread(target=lambda: pyrtmod.load_module(path).declare("int start(void)")())
    thread.start()
    thread.join()
    gc.collect()
    signal.raise_signal(signal.SIGURG)
    print(is_mapped(path))
"""


def starter(how):
    return f"{HEAD} int start(void) {{ {STARTS[how]} return 0; }}"


@pytest.mark.linux
@pytest.mark.parametrize("how", STARTS)
def test_a_library_that_runs_by_itself_outlives_its_module(cc, how):
    assert child(START_AND_DROP, path=cc(starter(how))) == "True"


@pytest.mark.linux
@pytest.mark.toolchain
def test_cxx_stays_only_with_a_thread(cc):
    threaded = """
        #include <thread>
        #include <unistd.h>
        extern "C" int start() { std::thread([] { for (;;) pause(); }).detach(); return 0; }"""
    quiet = 'extern "C" int start() { try { throw 1; } catch (int n) { return n; } }'
    paths = [cc(text, "-lstdc++", language="cpp") for text in (threaded, quiet)]
    assert [child(START_AND_DROP, path=path) for path in paths] == ["True", "False"]


@pytest.mark.linux
def test_a_dependency_that_runs_by_itself_whoever_loaded_it(cc, tmp_path):
    dependency = cc(starter("pthread").replace("start(", "begin("), name="libworker.so")
    flags = f"-L{tmp_path}", "-lworker", "-Wl,-rpath,$ORIGIN"
    text = "int begin(void); int start(void) { return begin(); }"
    path, other = cc(text, *flags), cc(text, *flags)
    assert child(START_AND_DROP, path=path) == "True"
    code = """
        from support import is_mapped
        with pyrtmod.DSOLibrary(other):
            start = pyrtmod.load_module(path).declare("int start(void)")
        start()
        del start
        print(is_mapped(dependency))
    """
    assert child(code, path=path, other=other, dependency=dependency) == "True"
    DSOLibrary(other).get_symbol("absent")
    assert is_mapped(other)


@pytest.mark.glibc
def test_only_close_unmaps_a_library_that_could_run_by_itself(cc):
    path = cc(starter("pthread"))
    with load_module(path) as module:
        module.declare("int start(void)")
    assert not is_mapped(path)
    with DSOLibrary(path) as library:
        library.get_symbol("absent")
    assert not is_mapped(path)
    with load_module(path):  # closing this one does not speak for the other
        DSOLibrary(path).get_symbol("absent")
    assert is_mapped(path)


@pytest.mark.linux
@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("CreateThread(0, 0, 0, 0, 0, 0);", True),
        ("_beginthreadex(0, 0, 0, 0, 0, 0);", True),
        ("FlsAlloc(0);", True),
        ("SetConsoleCtrlHandler(0, 1);", True),
        ("Sleep(1);", False),
    ],
)
def test_the_imports_of_a_dll(tmp_path, monkeypatch, body, expected):
    compiler = "x86_64-w64-mingw32-gcc"
    if not shutil.which(compiler):
        unavailable("needs mingw-w64")
    monkeypatch.setenv("CC", compiler)
    source = tmp_path / "a.c"
    source.write_text(f"#include <windows.h>\n#include <process.h>\nvoid f(void) {{ {body} }}")
    path = str(build["compile_library"](source, tmp_path / "a.dll"))
    assert read_binary(path).tables.runs_by_itself() is expected


@pytest.mark.unloads
@pytest.mark.parametrize("load", [load_module, DSOLibrary])
def test_a_bare_load_stays_unless_closed(lib, load):
    path = lib("plugin")
    load(path).close()
    load(path, defer=True)
    inspect_library(path)
    assert not is_mapped(path)
    load(path)
    gc.collect()
    load(path).close()
    assert is_mapped(path)


@pytest.mark.glibc
@pytest.mark.parametrize("load", ["load_module", "DSOLibrary"])
def test_a_preload_serves_a_later_library(cc, tmp_path, load):
    first = cc("int base(void) { return 7; }", "-Wl,-soname,libbase.so", name="away/libbase.so")
    second = cc("int base(void); int ask(void) { return base(); }", f"-L{first.parent}", "-lbase")
    code = f"""
        pyrtmod.{load}(first)
        print(pyrtmod.load_module(second).declare("int ask(void)")())
    """
    assert child(code, first=first, second=second) == "7"


@pytest.mark.parametrize("load", [load_module, DSOLibrary])
def test_a_new_build_replaces_one_that_was_dropped_but_stays(lib, built, load):
    path, pointers = lib("plugin"), []
    for round, recipe in enumerate(["plugin_v2", "plugin"] * 3):
        pointers.append(ctypes.CFUNCTYPE(ctypes.c_int)(load(path).get_symbol("version")))
        os.rename(path, f"{path}.{round}")  # Windows lets a mapped file be moved, not replaced
        replace(path, built(recipe))
        for _ in range(2):  # also after the new build was closed
            with load_module(path) as module:
                assert module["version"]() == 2 - round % 2
                assert (module.library.path, module.library.unresolved_symbols()) == (str(path), [])
    assert [version() for version in pointers] == [1, 2] * 3


@pytest.mark.linux
def test_a_new_build_is_in_its_own_folder(cc, tmp_path):
    def rebuild(version):
        text = f"{starter('key')} int late(void); int ask(void) {{ return {version}; }}"
        if version > 1:
            text = text.replace("return 2", "return late()")
        flags = [f"-L{tmp_path}", "-lonlylater", "-Wl,-rpath,$ORIGIN"] if version == 2 else []
        return cc(text, *flags, name="librebuilt.so")

    cc("int late(void) { return 2; }", name="libonlylater.so")
    assert load_module(rebuild(1)).declare("int ask(void)")() == 1
    held = load_module(rebuild(2))
    assert held.declare("int ask(void)")() == 2
    assert load_module(rebuild(3)).declare("int ask(void)")() == 3
    del held
    assert load_module(rebuild(4)).declare("int ask(void)")() == 4


@pytest.mark.linux
@pytest.mark.parametrize("reloadable", [False, True])
def test_a_dropped_library_can_be_loaded_with_other_symbols(cc, reloadable):
    path = cc(f"{starter('key')} int hosted(void); int ask(void) {{ return hosted(); }}")
    DSOLibrary(path)
    for value in range(3):
        symbols = {"hosted": ctypes.CFUNCTYPE(ctypes.c_int)(lambda value=value: value)}
        module = load_module(path, symbols=symbols, reloadable=reloadable)
        assert module.declare("int ask(void)")() == value
        del module


@pytest.mark.linux
def test_libraries_that_stay_do_not_pile_up(lib):
    path = lib("plugin")
    assert_flat(lambda: DSOLibrary(path).get_symbol("version"), 10_000)
    gc.collect()
    before = len(gc.get_objects())
    for _ in range(300):
        load_module(path)
    gc.collect()
    assert len(gc.get_objects()) - before < 100


@pytest.mark.linux
def test_a_copy_keeps_an_origin_with_a_colon(lib):
    top, *_ = (lib(name, f"at 12:30/lib{name}.so") for name in ("top", "mid", "leaf"))
    code = 'print(pyrtmod.load_module(top, reloadable=True).reload().declare("int top(void)")())'
    assert child(code, top=top) == "3"
