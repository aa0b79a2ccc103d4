"""Causes that would end the process, or go unnoticed, if the loader did not look for them."""

import ctypes
import re
import struct
import subprocess
import sysconfig

import pytest

from pyrtmod import DSOLibrary, NotFoundError, UnresolvedSymbolWarning, WorkerCrashedError, inspect_library, load_module
from pyrtmod.dso.systems import system
from support import child, run

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]
glibc = pytest.mark.glibc
X86 = sysconfig.get_platform().rpartition("-")[2] == "x86_64"

ONE = "int one(void) { return 1; }"
READS = "int first(int *p) { return *p; }"
REFUSALS = """
    for load in (pyrtmod.load_module, pyrtmod.DSOLibrary):
        try:
            load(path)
        except pyrtmod.LoadError as error:
            print(error.problems[0].kind)
    report = pyrtmod.inspect_library(path)
    print(report.problems[0].kind, report.loadable)
    print(report.problems[0].message)
"""


def refused(path, kind):
    """The message, once both ways of loading and inspection agree, in a process that survives."""
    *verdicts, message = child(REFUSALS, path=path).split("\n", 3)
    assert verdicts == [kind, kind, f"{kind} False"]
    return message


def user_of(cc, library):
    flags = f"-L{library.parent}", "-Wl,--no-as-needed", f"-l:{library.name}", "-Wl,-rpath,$ORIGIN"
    return cc("int user(void) { return 2; }", *flags)


@glibc
def test_address_sanitizer_and_the_line_that_it_gives(cc):
    path = cc(READS, "-fsanitize=address")
    assert run("-c", f"import ctypes; ctypes.CDLL({str(path)!r})").returncode == 1
    message = refused(path, "sanitizer")
    inherited = refused(user_of(cc, path), "sanitizer")
    assert f"its dependency {path} is unusable" in inherited
    call = "print(pyrtmod.load_module(path).declare('int first(const void *)')(b'\\7\\0\\0\\0'))"
    advised = dict(re.findall(r"([A-Z_]+)=(\S+)", message))
    assert "LD_PRELOAD" in advised and child(call, env=advised, path=path) == "7"
    # Free-threaded Python's allocator has taken the addresses that a late sanitizer needs.
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        waived = {"ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"}
        assert child(call, env=waived, path=path) == "7"


@glibc
def test_a_sanitizer_runtime_that_is_left_to_the_program(cc):
    path = cc(READS, "-fsanitize=address", "-static-libasan")  # as Clang links by default
    assert "LD_PRELOAD=" in refused(path, "sanitizer")


@glibc
def test_other_sanitizers(cc):
    assert "LD_PRELOAD=libtsan" in refused(cc(READS, "-fsanitize=thread"), "sanitizer")
    assert DSOLibrary(cc(READS, "-fsanitize=undefined")).get_symbol("first")


@glibc
@pytest.mark.parametrize("name", ["libc.musl-x86_64.so.1", "libc.so"])
def test_a_build_for_musl(cc, name):
    libc = cc(ONE, "-nostdlib", f"-Wl,-soname,{name}", name="elsewhere/libc.so")
    path = cc(READS, "-nostdlib", "-Wl,--no-as-needed", str(libc))
    for library in (path, user_of(cc, path)):
        message = refused(library, "wrong-c-library")
        assert f"musl (it needs {name})" in message and "install" not in message


def test_a_build_for_glibc_is_blamed_only_on_musl(cc):
    libc = cc(ONE, "-nostdlib", "-Wl,-soname,libc.so.6", name="elsewhere/libc.so")
    text = "extern int only_in_glibc; int get(void) { return only_in_glibc; }"
    path = cc(text, "-nostdlib", "-Wl,--no-as-needed", str(libc))
    refused(path, "undefined-symbol" if system.c_library == "glibc" else "wrong-c-library")


@glibc
def test_the_warning_names_a_string_abi_mismatch(cc):
    declaration = "#include <string>\nint size(const std::string &s)"
    new = cc(declaration + " { return s.size(); }", "-lstdc++", language="cc")
    caller = declaration + '; extern "C" int run() { return size("a"); }'
    flags = "-D_GLIBCXX_USE_CXX11_ABI=0", "-Wl,--no-as-needed", str(new), "-lstdc++"
    with pytest.warns(UnresolvedSymbolWarning, match="found instead: size.*string ABI differs"):
        load_module(cc(caller, *flags, language="cc"))


if X86:

    @glibc
    def test_the_processor_level_in_the_notes(cc):
        from pyrtmod.dso.requirements import x86_level

        loader = subprocess.run(["/lib64/ld-linux-x86-64.so.2", "--help"], capture_output=True)
        level = int(max(re.findall(rb"x86-64-v(\d) \(supported", loader.stdout)))
        assert x86_level() == level
        path = cc(ONE, f"-Wl,-z,x86-64-v{level}")
        assert child("print(pyrtmod.load_module(path).function_names())", path=path) == "['one']"
        user = user_of(cc, path)
        notes = [struct.pack("<III", 0xC0008002, 4, 1 << bit) for bit in (level - 1, level)]
        path.write_bytes(path.read_bytes().replace(*notes))
        with pytest.raises(OSError, match="ISA level"):
            ctypes.CDLL(path)
        for library in (path, user):
            assert f"needs x86-64-v{level + 1}" in refused(library, "newer-processor")


def test_an_illegal_instruction_in_a_worker(cc):
    instruction = "ud2" if X86 else ".inst 0"
    path = cc(f'void newer(void) {{ __asm__("{instruction}"); }}')
    with load_module(path, isolated=True) as module:
        with pytest.raises(WorkerCrashedError, match=r"(?s)SIGILL.*newer processor.*-march"):
            module.declare("void newer(void)")()


@glibc
def test_nodlopen(cc):
    path = cc(ONE, "-Wl,-z,nodlopen")
    user = user_of(cc, path)
    for library in (path, user):
        assert f"{path} was linked with -z nodlopen" in refused(library, "no-dlopen")
    code = "print([pyrtmod.inspect_library(p).loadable and bool(pyrtmod.DSOLibrary(p)) for p in paths])"
    assert child(code, env={"LD_PRELOAD": path}, paths=[str(path), str(user)]) == "[True, True]"


@pytest.mark.glibc
def test_a_name_that_only_an_old_version_has(cc, tmp_path):
    text = """
        int a(void) { return 1; } __asm__(".symver a, gone@V1");
        int b(void) { return 2; } __asm__(".symver b, kept@V1");
        int c(void) { return 3; } __asm__(".symver c, kept@@V2");
    """
    (tmp_path / "versions").write_text("V1 { local: a; b; c; }; V2 {} V1;")
    path = cc(text, f"-Wl,--version-script={tmp_path / 'versions'}")
    assert not hasattr(ctypes.CDLL(path), "gone")
    module, report = load_module(path), inspect_library(path)
    assert module.function_names() == list(report.functions) == ["kept"]
    assert "gone" not in report.exports and module.declare("int kept(void)")() == 3
    for ask in (lambda: module["gone"], lambda: module.declare("int gone(void)")):
        with pytest.raises(NotFoundError, match="keeps gone@V1 only for programs"):
            ask()


@glibc
def test_a_global_library_and_the_cxx_runtime_replace_nothing(cc):
    text = """
        #include <cstdlib>
        void *operator new(std::size_t size) { return std::malloc(size); }
        extern "C" int *make() { return new int; }
        extern "C" int *again() { return make(); }
    """
    code = """
        pyrtmod.DSOLibrary("stdc++", local=False), pyrtmod.DSOLibrary(path, local=False)
        print([pyrtmod.inspect_library(name).problems for name in (path, "c", "m", "stdc++")])
    """
    assert child(code, path=cc(text, "-lstdc++", language="cc")) == "[[], [], [], []]"
