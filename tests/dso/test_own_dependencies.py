"""Each library gets the dependencies that it ships, and finds those that it opens by itself."""

import glob
import shutil
import subprocess

import pytest

from support import child, unavailable

TOOLS = """
        import ctypes
        from pyrtmod import DSOLibrary, LoadError, inspect_library, load_module
        def call(library, name="top"):
            return ctypes.CFUNCTYPE(ctypes.c_int)(library.get_symbol(name))()
"""
ORIGIN = "-Wl,-rpath,$ORIGIN"
both_ways = pytest.mark.parametrize("load", ["DSOLibrary", "load_module"])
linux, glibc = pytest.mark.linux, pytest.mark.glibc


@pytest.fixture
def builds(cc, tmp_path):
    """Two libraries, each with its own dependency of one name beside it. `top` gives 1 or 2."""

    def build(versions=(None, None), name="libv.so.1", soname=True, more=""):
        paths = []
        for number, version in enumerate(versions, 1):
            flags = [f"-Wl,-soname,{name}"] * soname
            if version:
                (tmp_path / "map").write_text(f"{version} {{ *; }};")
                flags.append(f"-Wl,--version-script={tmp_path}/map")
            extra = more if number == 2 else ""
            text = f"int n; __attribute__((constructor)) static void begin(void) {{ n = {number}; }}"
            v = cc(f"{text} int v(void) {{ return n; }} {extra}", *flags, name=f"{number}/{name}")
            # What the constructor sees shows that the dependency's had run.
            source = (
                "int v(void); static int seen; __attribute__((constructor)) static void begin(void) { seen = v(); }"
            )
            source += "int top(void) { return seen; }" + ("int w(void); int u(void) { return w(); }" if extra else "")
            paths.append(cc(source, f"-L{v.parent}", f"-l:{name}", ORIGIN, name=f"{number}/libtop.so"))
        return dict(zip(("first", "second"), paths, strict=True))

    return build


@linux
@both_ways
@pytest.mark.parametrize(
    "how", [{}, {"soname": False}, {"versions": ("V_1", "V_1")}, {"versions": ("V_1", "V_2")}], ids=str
)
def test_each_gets_its_own(builds, load, how):
    code = f"""{TOOLS}
        libraries = [{load}(first)]
        foreseen = inspect_library(second).dependencies[0].path
        libraries += [{load}(second), {load}(second), {load}(first)]
        print([call(library) for library in libraries], call(libraries[1], "v"), foreseen.startswith(second[:-9]))
    """
    assert child(code, **builds(**how)) == "[1, 2, 2, 1] 2 True"


@linux
@pytest.mark.parametrize(
    ("before", "options", "expected"),
    [
        ("load_module(first)", {"own_dependencies": False}, 1),
        ("load_module(first), load_module(second)", {"own_dependencies": False}, 1),
        ("ctypes.CDLL(first)", {}, 2),
        ("ctypes.CDLL(first), ctypes.CDLL(second)", {}, 2),
        ("load_module(first)", {"local": False}, 2),
        ("load_module(first, reloadable=True)", {"reloadable": True}, 2),
        ("load_module(first, local=False)", {}, 1),
        pytest.param("load_module(first, local=False)", {"own_dependencies": True}, 2, marks=glibc),
    ],
)
def test_what_else_is_in_the_process(builds, before, options, expected):
    code = f"{TOOLS}        kept = {before}; print(call(load_module(second, **options)))"
    assert child(code, options=options, **builds()) == str(expected)


@glibc
@pytest.mark.parametrize("how", [{"more": "int w(void) { return 0; }"}, {"versions": ("V_1", "V_2")}], ids=str)
def test_a_global_copy_that_lacks_something(builds, how):
    code = f"{TOOLS}        kept = load_module(first, local=False); print(call(load_module(second)))"
    assert child(code, **builds(**how)) == "2"


@linux
@pytest.mark.parametrize(
    ("name", "expected"), [("libgomp.so.99", 1), ("libglib-2.0.so.99", 1), ("libompl.so", 2), ("cuda.so", 2)]
)
def test_a_process_has_one_of_each_runtime(builds, name, expected):
    code = f"{TOOLS}        kept = load_module(first); print(call(load_module(second)))"
    assert child(code, **builds(name=name)) == str(expected)


@linux
def test_equal_files_are_shared_unless_their_dependencies_differ(cc, tmp_path):
    link = f"-L{tmp_path}/a", ORIGIN
    cc("int leaf(void) { return 10; }", name="a/libleaf.so")
    cc("int leaf(void); int mid(void) { static int n; return leaf() + ++n; }", *link, "-lleaf", name="a/libmid.so")
    cc("int mid(void); int top(void) { return mid(); }", *link, "-lmid", name="a/libtop.so")
    for folder in "bc":
        shutil.copytree(tmp_path / "a", tmp_path / folder)
    cc("int leaf(void) { return 20; }", name="c/libleaf.so")
    code = f"{TOOLS}        print([call(load_module(f'{{root}}/{{folder}}/libtop.so')) for folder in 'abcbc'])"
    assert child(code, root=tmp_path) == "[11, 12, 21, 13, 22]"


@glibc
def test_a_dependency_that_pythons_own_modules_use_too(cc):
    """With no files in memory, a load needs `tempfile`, and importing that maps zlib."""
    own = cc("int zlibCompileFlags(void) { return -5; }", "-Wl,-soname,libz.so.1", name="libz.so.1")
    top = cc("int zlibCompileFlags(void); int top(void) { return zlibCompileFlags(); }", own, ORIGIN)
    code = f"""{TOOLS}
        from pyrtmod.dso import memory_files
        memory_files._CLOSE_ON_EXEC = -1  # so the kernel refuses, as a sandbox may
        print(call(load_module(top)))
    """
    assert child(code, top=top) == "-5"


@linux
@both_ways
def test_search_reaches_past_a_loaded_dependency(cc, lib, load):
    top, mid, _ = lib("top"), lib("mid"), lib("leaf")
    other = cc("int leaf(void) { return 10; }", name="other/libleaf.so")
    code = f"{TOOLS}        kept = {load}(mid); print(call({load}(top, search=folder)), call(kept, 'mid'))"
    assert child(code, top=top, mid=mid, folder=other.parent) == "12 2"


@glibc
def test_a_library_that_was_loaded_by_hand_stands_for_the_systems(cc):
    own = cc("int BZ2_bzlibVersion(void) { return 5; }", "-Wl,-soname,libbz2.so.1.0")
    top = cc("int BZ2_bzlibVersion(void); int top(void) { return BZ2_bzlibVersion(); }", own)
    assert child(f"{TOOLS}        ctypes.CDLL(own); print(call(load_module(top)))", own=own, top=top) == "5"


@pytest.mark.windows
def test_windows_refuses_what_it_cannot_keep_apart(lib):
    first, second, same = (lib("mid", f"{folder}/libmid.dll") for folder in "abc")
    _, other, _ = (lib("leaf", f"{folder}/libleaf.dll") for folder in "abc")
    other.write_bytes(other.read_bytes() + b"another build")
    code = f"""{TOOLS}
        kept = load_module(first)
        try:
            load_module(second)
        except LoadError as error:
            print(error.problems[0].kind, "isolated=True" in str(error))
        print(call(load_module(same), "mid"), call(load_module(second, own_dependencies=False), "mid"))
    """
    assert child(code, first=first, second=second, same=same).split() == ["shared-dependency", "True", "2", "2"]


OPENS = """
    #include <dlfcn.h>
    #include <stdio.h>
    static int open_helper(void) {
        char name[99];
        %s;
        void *helper = dlopen(name, RTLD_NOW);
        return helper ? ((int (*)(void))dlsym(helper, "help"))() : -1;
    }
    int top(void) { return open_helper(); }
"""
NAMES = {
    "literal": 'const char *volatile text = "libhelper.so.8"; snprintf(name, 99, "%s", text)',
    "format": 'volatile int major = 8; snprintf(name, 99, "libhelper.so.%d", major)',
}


@pytest.fixture
def helper(cc, tmp_path):
    """It lies in a wheel, and needs a library of another."""
    inner = cc("int inner(void) { return 8; }", name="site/other/libinner.so")
    source = "int inner(void); int help(void) { return inner(); }"
    path = cc(source, f"-L{inner.parent}", "-linner", name="site/vendor/lib/libhelper.so.8")
    (record := tmp_path / "site" / "vendor-1.dist-info" / "RECORD").parent.mkdir()
    record.write_text("vendor/lib/libhelper.so.8,,\r\nother/libinner.so,,")
    return {"site": tmp_path / "site", "folders": [str(path.parent), str(inner.parent)], "helper": path}


@linux
@both_ways
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("how", ["options = {'search': folders}", "options = {}; sys.path.append(site)"])
def test_a_helper_is_found_as_a_dependency_is(cc, helper, load, name, how):
    early = "static int seen; __attribute__((constructor)) void begin(void) { seen = open_helper(); }"
    path = cc(OPENS % NAMES[name] + early + "int at_start(void) { return seen; }", "-Wl,--enable-new-dtags", ORIGIN)
    code = f"""{TOOLS}
        {how}
        foreseen = [dependency.path for dependency in inspect_library(path, **options).dependencies]
        library = {load}(path, **options)
        print(call(library), call(library, "at_start"), helper in foreseen)
    """
    assert child(code, path=path, **helper) == "8 8 True"


@glibc
def test_a_helper_that_needs_its_user_or_is_named_by_the_caller(cc, tmp_path):
    text = OPENS % NAMES["literal"] + "int base(void) { return 3; } int has(char *name) { return !!dlopen(name, 2); }"
    path = cc(text, "-Wl,-soname,libuser.so", name="libuser.so")
    cc("int base(void); int help(void) { return base(); }", path, name="far/libhelper.so.8")
    cc("int any;", name="far/libunmentioned.so")
    code = f"""{TOOLS}
        module = load_module(path, search=folder)
        print(call(module), module.declare("int has(const char *)")("libunmentioned.so"))
    """
    assert child(code, path=path, folder=tmp_path / "far") == "3 1"


@linux
def test_a_helper_whose_name_another_helper_has_is_refused(cc):
    folders = [str(cc(f"int help(void) {{ return {n}; }}", name=f"{n}/libhelper.so.8").parent) for n in (1, 2)]
    code = f"""{TOOLS}
        kept = load_module(first, search=folders[0])
        try:
            load_module(second, search=folders[1])
        except LoadError as error:
            print(error.problems[0].kind, call(load_module(second, search=folders[1], own_dependencies=False)))
    """
    first, second = (cc(OPENS % NAMES["literal"]) for _ in folders)
    assert child(code, first=first, second=second, folders=folders) == "shared-dependency 1"


@linux
def test_a_helper_that_does_not_load_spoils_nothing(cc):
    broken = cc("extern int absent; int help(void) { return absent; }", name="far/libhelper.so.8")
    code = f"{TOOLS}        print(call(load_module(path, search=folder)))"
    assert child(code, path=cc(OPENS % NAMES["literal"]), folder=broken.parent) == "-1"


@glibc
@pytest.mark.toolchain
def test_a_second_openmp_runtime(cc, tmp_path):
    installed = glob.glob("/usr/lib/llvm-*/lib/libomp.so.5")
    if not installed or not shutil.which("patchelf"):
        unavailable("needs LLVM's libomp and patchelf")
    source = "int top(void) { int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\n n++; return n; }"
    paths = {}
    for name in ("first", "second"):
        runtime = shutil.copy(installed[0], tmp_path / f"libomp-{name}.so")
        subprocess.run(["patchelf", "--set-soname", f"libomp-{name}.so", runtime], check=True)
        paths[name] = cc(source, "-fopenmp", "-Wl,--as-needed", runtime, ORIGIN)
    code = f"""{TOOLS}
        print(ctypes.CDLL(first).top())
        try:
            load_module(runtime)
        except LoadError as error:
            print(error.problems[0].kind, inspect_library(runtime).loadable)
        print(call(load_module(second)))
    """
    assert child(code, runtime=runtime, **paths).split() == ["3", "second-runtime", "False", "3"]
