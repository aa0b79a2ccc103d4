"""A load runs what is in the file now, and what is loaded survives whatever becomes of the file."""

import ctypes
import os
import pickle
import shutil

import pytest

from pyrtmod import DSOLibrary, load_module
from support import assert_flat, child, replace

pytestmark = pytest.mark.linux
glibc = pytest.mark.glibc
WAYS = {
    "replaced": "shutil.copy(new, new + '~'); os.replace(new + '~', path)",
    "overwritten": "shutil.copyfile(new, path)",
}
TOOLS = """
        import ctypes, shutil
        from pyrtmod import DSOLibrary, load_module
        def call(library, name):
            is_ours = not isinstance(library, ctypes.CDLL)
            return ctypes.CFUNCTYPE(ctypes.c_int)(library.get_symbol(name))() if is_ours else library[name]()
"""
WHERE = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    const char *where(void) { Dl_info info; dladdr(where, &info); return info.dli_fname; }
    int finds(void) { return dlopen("libbeside.so", RTLD_NOW) && dlopen("$ORIGIN/../up/libabove.so", RTLD_NOW); }
    static int found; static const char *first;
    __attribute__((constructor)) void begin(void) { found = finds(); first = where(); }
    int found_at_start(void) { return found; }
    const char *where_at_start(void) { return first; }
"""


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("load", ["load_module", "DSOLibrary"])
@pytest.mark.parametrize("options", ["", "keep_loaded=True", pytest.param("local=False", marks=glibc)])
def test_the_new_code_runs_beside_the_old(lib, way, load, options):
    code = f"""{TOOLS}
        old = {load}(path, {options})
        call(old, "count")
        {WAYS[way]}
        libraries = [old, {load}(path), {load}(path)]
        print([(call(each, "version_indirectly"), call(each, "count")) for each in libraries])
    """
    assert child(code, path=lib("plugin"), new=lib("plugin_v2")) == "[(1, 2), (2, 1), (2, 2)]"


@pytest.mark.parametrize("way", WAYS)
def test_after_ctypes(lib, way):
    code = f"""{TOOLS}
        old = ctypes.CDLL(path)
        {WAYS[way]}
        print(load_module(path)["version"](), flush=True)
        os._exit(0)  # what ctypes had mapped may be damaged
    """
    assert child(code, path=lib("plugin"), new=lib("plugin_v2")) == "2"


@glibc
@pytest.mark.parametrize("load", ["load_module", "DSOLibrary"])
def test_a_plugin_gets_the_new_build_of_a_global_library(cc, lib, load):
    before, after = (cc("int version(void); int f(void) { return version(); }") for _ in range(2))
    code = f"""{TOOLS}
        held = [DSOLibrary(path, local=False), {load}(before)]
        call(held[1], "f")
        {WAYS["replaced"]}
        held += DSOLibrary(path, local=False), {load}(after)
        print(call(held[1], "f"), call(held[3], "f"))
    """
    assert child(code, path=lib("plugin"), new=lib("plugin_v2"), before=before, after=after) == "1 2"


def test_an_unchanged_file_is_shared_with_ctypes_and_protected(lib):
    code = f"""{TOOLS}
        theirs, ours = ctypes.CDLL(path), load_module(path)
        {WAYS["overwritten"]}
        print(theirs.count(), ours["count"](), ours["version"]())
    """
    assert child(code, path=lib("plugin"), new=lib("plugin_v2")) == "1 2 1"
    path = lib("plugin", "libother.so")
    assert (load_module(path, keep_loaded=True)["count"](), ctypes.CDLL(path).count()) == (1, 2)


def test_a_build_that_the_system_keeps(cc):
    for version in (1, 2, 3):
        with load_module(cc(f"int f(void) {{ return {version}; }}", "-Wl,-z,nodelete", name="libkept.so")) as module:
            assert module.declare("int f(void)")() == version


def test_touching_changes_nothing_but_a_change_with_the_old_time_does(cc):
    path, new = (cc(f"int n = {n}; int f(void) {{ return ++n; }}", "-s", "-Wl,--build-id=none") for n in (10, 20))
    functions = [load_module(path).declare("int f(void)")]
    os.utime(path, (1, 1))
    path.chmod(0o700)
    functions.append(load_module(path).declare("int f(void)"))
    shutil.copyfile(new, path)
    os.utime(path, (1, 1))
    functions.append(load_module(path).declare("int f(void)"))
    assert [function() for function in functions] == [11, 12, 21]


def test_a_pickle_holds_the_build_that_runs(lib, built):
    old = load_module(path := lib("plugin"))
    replace(path, built("plugin_v2"))
    assert (pickle.loads(pickle.dumps(load_module(path)))["version"](), old["version"]()) == (2, 1)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("again", ["load_module(top)", "DSOLibrary(top)", "old.reload()"])
def test_a_rebuilt_dependency(cc, lib, way, again):
    top, _, path = lib("top"), lib("mid"), lib("leaf")
    code = f"""{TOOLS}
        old = load_module(top, reloadable="reload" in {again!r})
        {WAYS[way]}
        print(call({again}, "top"), call({again}, "leaf"), call(old, "top"))
    """
    assert child(code, top=top, path=path, new=cc("int leaf(void) { return 10; }")) == "12 10 3"


@pytest.mark.parametrize("size", [0, 100])
def test_code_and_data_survive_truncation(cc, size):
    source = """
        const int table[1 << 16] = {[60000] = 5}; int data = 1; static int *volatile pointer = &data;
        int f(int i) { return table[i] + ++*pointer; }"""
    code = """
        f = pyrtmod.load_module(path).declare("int f(int)")
        f(0)
        os.truncate(path, size)
        print(f(60000))
    """
    assert child(code, path=cc(source), size=size) == "8"


@pytest.mark.corpus
def test_a_model_keeps_its_weights(corpus, tmp_path):
    code = """
        import numpy as np
        model, image = pyrtmod.load_module(path), np.ones((1, 3, 8, 8), "float32")
        before = np.from_dlpack(model(image)).tolist()
        unused = pyrtmod.load_module(path)
        with open(path, "r+b") as file:
            file.write(bytes(os.path.getsize(path)))
        os.truncate(path, 0)
        print([np.from_dlpack(each(image)).tolist() == before for each in (model, unused)], np.any(before))
    """
    assert child(code, path=shutil.copy(corpus / "v0.19" / "convnet.so", tmp_path)) == "[True, True] True"


def test_threads_that_load_while_constructors_run(cc):
    """Python code under the loader's lock would let another thread take the GIL, and then wait for that lock."""
    source = "static int n; __attribute__((constructor)) static void begin(void) { n = 7; } int f(void) { return n; }"
    code = """
        import ctypes, shutil
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-6)
        def work(number):
            own = shutil.copy(path, f"{path}.{number}")
            for _ in range(30):
                with pyrtmod.load_module(own, reloadable=number == 0) as module:
                    assert module.declare("int f(void)")() == 7
                for _ in range(100):
                    ctypes.pythonapi["Py_IsInitialized"]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
    """
    child(code, path=cc(source))


def test_moved_pages_keep_their_rights(cc):
    code = """
        import ctypes
        def rights(library, name):
            is_ours = isinstance(library, pyrtmod.DSOLibrary)
            address = library.get_symbol(name) if is_ours else ctypes.cast(library[name], ctypes.c_void_p).value
            with open("/proc/self/maps") as maps:
                rows = [line.replace("-", " ", 1).split() for line in maps]
            return next(row[2] for row in rows if int(row[0], 16) <= address < int(row[1], 16))
        libraries = pyrtmod.DSOLibrary(ours), ctypes.CDLL(theirs)
        found = [[rights(library, name) for name in ("f", "constant", "relocated", "data")] for library in libraries]
        print(found[0] == found[1] or found)
    """
    source = "int f(void) { return 1; } const int constant = 1; int data = 1; int *const relocated = &data;"
    assert child(code, ours=cc(source, "-Wl,-z,relro"), theirs=cc(source, "-Wl,-z,relro")) == "True"


def test_a_thread_that_a_constructor_starts_loses_no_write(cc):
    source = """
        #include <pthread.h>
        static volatile long shared = 1, stop, started; static pthread_t thread;
        static void *count(void *unused) { long own = 1; for (started = 1; !stop; own++) shared++; return (void *)own; }
        __attribute__((constructor)) void begin(void) { pthread_create(&thread, 0, count, 0); while (!started); }
        long lost(void) { void *own; stop = 1; pthread_join(thread, &own); return (long)own - shared; }"""
    code = """
        import shutil
        for number in range(20):
            with pyrtmod.load_module(copy := shutil.copy(path, f"{path}.{number}")) as module:
                os.truncate(copy, 0)
                assert module.declare("long lost(void)")() == 0
    """
    child(code, path=cc(source, "-pthread"))


def test_a_deleted_files_inode_is_not_taken_for_it(cc, lib, tmp_path):
    """The loader knows a library by its inode, whose number a file system gives to the next new file."""
    content, path = lib("plugin_v2").read_bytes(), lib("plugin")
    old = load_module(path)
    path.unlink()
    (new := tmp_path / "libnext.so").write_bytes(content)
    assert (ctypes.CDLL(new).version(), old["version"]()) == (2, 1)


@glibc
@pytest.mark.parametrize("how", ["plain", "reloadable", "overwritten", "replaced"])
def test_dladdr_and_origin_give_the_original(cc, how):
    path, new = (cc(WHERE + more, "-Wl,-rpath,$ORIGIN", name=f"in/lib{more[4:5]}.so") for more in ("int a;", "int b;"))
    cc("int beside;", name="in/libbeside.so"), cc("int above;", name="up/libabove.so")
    before = f"DSOLibrary(path, keep_loaded=True); {WAYS[how]}" if how in WAYS else ""
    code = f"""{TOOLS}
        {before}
        module = load_module(path, reloadable={how == "reloadable"})
        names = [module.declare(f"const char *{{name}}(void)")().decode() for name in ("where", "where_at_start")]
        print(call(module, "found_at_start"), call(module, "finds"), set(map(os.path.normpath, names)) == {{path}})
    """
    assert child(code, path=path, new=new) == "1 1 True"


def test_equal_files_in_two_folders_have_their_own_globals(lib):
    a, b = (lib("plugin", f"{folder}/libplugin.so") for folder in "ab")
    modules = [load_module(path, reloadable=True) for path in (a, b, a, b)]
    assert [module["count"]() for module in modules] == [1, 1, 2, 2]


@glibc
def test_rebuilding_again_and_again_leaks_nothing(lib, built):
    path, builds = lib("plugin"), [built("plugin"), built("plugin_v2")]
    held = [DSOLibrary(path)]

    def rebuild():
        builds.reverse()
        shutil.copyfile(builds[0], path)
        held.append(DSOLibrary(path))
        held.pop(0).close()

    assert_flat(rebuild, 200)
