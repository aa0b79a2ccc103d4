"""A library gets its own definitions, whatever else the process has. What must be shared still is."""

import ctypes
import shutil

import pytest
from preloads import preloading

import pyrtmod
from pyrtmod import DSOLibrary, inspect_library, load_module
from support import child

pytestmark = pytest.mark.glibc
ASK = """
        modules = []
        def ask(path, name="f", **options):
            modules.append(pyrtmod.load_module(path, **options))
            return modules[-1].declare(f"int {name}(void)")()
"""
STEP = "int step(int x) { return x + 1; }"
COUNTER = 'inline int &counter() { static %s int n; return n; } extern "C" int %s() { return ++counter(); }'


def ask(path, name="f", **options):
    return load_module(path, **options).declare(f"int {name}(void)")()


def linking(*libraries):
    return (*(flag for path in libraries for flag in (f"-L{path.parent}", f"-l:{path.name}")), "-Wl,-rpath,$ORIGIN")


def test_the_names_that_libc_has_too(cc):
    """`step` is one that libc keeps only for old programs, and that dlsym does not find."""
    source = f"""{STEP}
        int err(int x) {{ return x; }} long random(void) {{ return 4; }} int optind = 9;
        int (*volatile pointer)(int) = err;
        int early; __attribute__((constructor)) void begin(void) {{ early = step(optind); }}
        int f(void) {{ return step(41) == 42 && pointer(3) == 3 && random() == 4 && early == 10; }}
    """
    path = cc(source, "-w")
    assert inspect_library(path).own_symbols == ["err", "optind", "random", "step"]
    code = f"""{ASK}
        import ctypes
        address = pyrtmod.DSOLibrary(other).get_symbol("f")
        module = pyrtmod.load_module(path)
        module.define("extern int optind;")
        print(ask(path), ctypes.CFUNCTYPE(ctypes.c_int)(address)(), module.c.optind)
    """
    assert child(code, path=path, other=cc(source, "-w")) == "1 1 9"


@pytest.mark.parametrize("others", [0, 400])  # many are ruled out by their hashes
@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_the_systems_rule_on_request(cc, others, style):
    more = "".join(f"int v{n}; int *p{n} = &v{n};" for n in range(others))
    source = f"int getpagesize(void) {{ return -1; }} int f(void) {{ return getpagesize(); }} {more}"
    path = cc(source, f"-Wl,--hash-style={style}")
    by_ctypes = ctypes.CDLL(path).f()
    assert by_ctypes > 0 and inspect_library(path, deepbind=False).own_symbols == []
    assert [ask(path), ask(path, deepbind=False), ask(path, deepbind=True)] == [-1, by_ctypes, -1]


@pytest.mark.parametrize("unresolved", ["", "int absent(void); int g(void) { return absent(); }"])
@pytest.mark.parametrize("load", ["load_module", "DSOLibrary"])
def test_a_global_library_before_or_after(cc, lib, load, unresolved):
    source = f"int version(void) {{ return 7; }} int f(void) {{ return version(); }} {unresolved}"
    code = f"""
        import ctypes, warnings
        warnings.simplefilter("ignore", pyrtmod.UnresolvedSymbolWarning)
        libraries = [pyrtmod.{load}(before), pyrtmod.DSOLibrary(other, local=False), pyrtmod.{load}(after)]
        print([ctypes.CFUNCTYPE(ctypes.c_int)(library.get_symbol("f"))() for library in libraries[::2]])
    """
    assert child(code, before=cc(source), other=lib("plugin"), after=cc(source)) == "[7, 7]"


@pytest.mark.parametrize("others", [0, 400])
def test_the_definitions_of_a_dependency(cc, others):
    more = "".join(f"int v{n};" for n in range(others))
    leaf = cc(
        f"{STEP} {more} long random(void) {{ return 4; }} int g(void) {{ return step(1); }}", name="libstepper.so"
    )
    top = cc("int g(void); long random(void); int f(void) { return 10 * g() + random(); }", *linking(leaf))
    assert child(f"{ASK}        print(ask(top), ask(second))", top=top, second=shutil.copy(top, f"{top}.2")) == "24 24"


def test_a_dependency_keeps_libcs_function_and_its_own(cc):
    shared = "int helper(void) { return %d; }"
    text = f"#include <unistd.h>\n{shared % 1} int g(void) {{ return getpagesize() > 0 ? helper() : -1; }}"
    leaf = cc(text, name="libkeeps.so")
    text = f"{shared % 2} int g(void); int getpagesize(void) {{ return -1; }}"
    top = cc(text + "int f(void) { return 100 * helper() + 10 * g() + getpagesize(); }", *linking(leaf))
    assert child(f"{ASK}        print(ask(top))", top=top) == "209"


def test_a_global_symbol_of_another_version_is_no_clash(cc, tmp_path):
    (tmp_path / "map").write_text("OWN_1 { *; };")
    source = "int getpagesize(void) { return -1; } int f(void) { return getpagesize(); }"
    path = cc(source, f"-Wl,--version-script={tmp_path}/map")
    assert (inspect_library(path).own_symbols, ask(path), ctypes.CDLL(path).f()) == ([], -1, -1)


def test_a_fortran_common_block_is_one(cc):
    leaf = cc("int block_; int get(void) { return block_; }", name="libcommon.so")
    top = cc("int block_, get(void); int f(void) { block_ = 5; return get(); }", *linking(leaf))
    assert ask(top) == 5


def test_what_stays_shared(cc):
    source = f"""
        #include <stdlib.h>
        #include <string.h>
        extern char **environ;
        {STEP}
        __attribute__((weak)) int getpagesize(void) {{ return -1; }}
        void *malloc(size_t size) {{ return 0; }}
        int replaced(void) {{ return 1; }}
        int f(void) {{ return step(0) && getpagesize() > 0 && malloc(1) && environ && *environ ? replaced() : 0; }}
    """
    preload = cc("int replaced(void) { return 2; }")
    assert child(f"{ASK}        print(ask(path))", {"LD_PRELOAD": preload}, path=cc(source, "-fno-builtin")) == "2"


@pytest.mark.toolchain
@pytest.mark.parametrize("allocator", ["jemalloc", "asan"])
def test_a_preloaded_allocator(cc, allocator):
    source = f"""#include <stdlib.h>\n#include <string.h>\n{STEP}
        int f(void) {{ char *text = strdup("41"); int n = atoi(text); free(text); return step(n); }}"""
    assert child(f"{ASK}        print(ask(path))", preloading(allocator), path=cc(source, "-O0")) == "42"


@pytest.mark.toolchain
def test_exceptions_cross_into_a_library_with_a_clash(cc):
    head = "#include <iostream>\nstruct Mine : std::runtime_error { using runtime_error::runtime_error; };"
    host = cc(f'{head} void fail() {{ throw Mine("x"); }}', language="cc")
    text = f"""{head} void fail(); extern "C" {{ {STEP}
        int f() {{ try {{ fail(); }} catch (Mine &e) {{ std::cout << e.what() << std::flush; }} return step(1); }} }}"""
    code = f"{ASK}        pyrtmod.DSOLibrary(host, local=False); print(ask(path))"
    assert child(code, host=host, path=cc(text, language="cc")) == "x2"


@pytest.mark.parametrize("deepbind", [None, False, True])
def test_host_symbols_win(cc, deepbind):
    path = cc("#include <stdlib.h>\nint f(void) { return rand(); }")
    assert ask(path, symbols={"rand": ctypes.CFUNCTYPE(ctypes.c_int)(lambda: -5)}, deepbind=deepbind) == -5


def test_an_exception_in_a_host_symbol(cc):
    def fail():
        raise KeyError("from the host")

    source = "int host(void); int seen = -1; int f(void) { return seen = host(); } int g(void) { return seen; }"
    cases = (fail, KeyError, 0), (lambda: "text", TypeError, 0), (pyrtmod.callback(fail, on_error=-7), KeyError, -7)
    for function, error, seen in cases:
        module = load_module(cc(source), symbols={"host": ctypes.CFUNCTYPE(ctypes.c_int)(function)})
        with pytest.raises(error):
            module.declare("int f(void)")()
        assert module.declare("int g(void)")() == seen
    path = cc("int host(void); __attribute__((constructor)) void begin(void) { host(); }")
    with pytest.raises(KeyError, match="from the host"):
        DSOLibrary(path, symbols={"host": ctypes.CFUNCTYPE(ctypes.c_int)(fail)})


def test_a_destructor_may_call_a_host_symbol_as_python_exits(cc):
    path = cc("void host(void); __attribute__((destructor)) void end(void) { host(); }")
    child('import ctypes; kept = pyrtmod.DSOLibrary(path, symbols={"host": ctypes.CFUNCTYPE(None)(int)})', path=path)


@pytest.mark.toolchain
@pytest.mark.parametrize("storage", ["", "thread_local"])
@pytest.mark.parametrize("first", ["ask(a)", "ask(a, local=False)", "ctypes.CDLL(a).f()"])
def test_cxx_plugins_keep_their_statics(cc, storage, first):
    a, b = (cc(COUNTER % (storage, "f"), language="cc") for _ in "ab")
    code = f"""{ASK}
        import ctypes
        print({first}, len(pyrtmod.inspect_library(b).own_symbols), ask(b), ask(b), ask(a))
    """
    assert child(code, a=a, b=b) == "1 1 1 2 2"


@pytest.mark.toolchain
def test_statics_are_shared_with_a_dependency_alone(cc):
    stranger = cc(COUNTER % ("", "f"), language="cc")
    core = cc(COUNTER % ("", "in_core"), language="cc", name="libcore.so")
    a, b = (cc(COUNTER % ("", "f"), "-Wl,--no-as-needed", *linking(core), language="cc") for _ in "ab")
    code = f"""{ASK}
        before = [ask(stranger) for _ in range(count)]
        print(ask(a), ask(core, "in_core"), ask(b), ask(stranger) - count)
    """
    assert [child(code, stranger=stranger, core=core, a=a, b=b, count=count) for count in (0, 5)] == ["1 2 3 1"] * 2


@pytest.mark.toolchain
@pytest.mark.parametrize("again", ["old.reload()", "pyrtmod.load_module(path)"])
def test_a_new_build_has_new_statics(cc, again):
    path, new = (cc((COUNTER % ("", "f")).replace(" n;", f" n = {n};", 1), language="cc") for n in (10, 20))
    code = f"""
        old = pyrtmod.load_module(path, reloadable="reload" in {again!r})
        count = old.declare("int f(void)")
        count()
        os.replace(new, path)
        print({again}.declare("int f(void)")(), count())
    """
    assert child(code, path=path, new=new) == "21 12"
