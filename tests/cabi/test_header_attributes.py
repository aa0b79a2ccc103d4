"""Attributes, pragmas and other platforms' headers, with gcc or clang as the oracle."""

import glob
import re
import shutil
import sys

import apple
import pytest

from pyrtmod import NotFoundError, load_module
from pyrtmod.cabi.constants import constant_of
from pyrtmod.cabi.definitions import Definitions
from pyrtmod.cabi.indexing import add_declarations
from pyrtmod.cabi.macros import Macro
from pyrtmod.cabi.preprocess.predefined import predefined
from pyrtmod.cabi.preprocess.reader import Preprocessor
from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.target import Target, is_built_by_msvc
from support import need

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]
on_x86 = pytest.mark.skipif("x86_64" not in getattr(sys.implementation, "_multiarch", ""), reason="of x86-64")

DECLARATIONS = """
enum wide { SMALL = 1, WIDE = 0x100000000 };
enum mixed { NEGATIVE = -1, LARGE = 0x80000000 };
enum upper { UPPER = 0x80000000, AFTER_UPPER };
extern int roomy __attribute__((aligned(64)));
extern int roomy;
struct holder { char c; int loose __attribute__((aligned(16))); int tight __attribute__((packed)); };
extern struct holder held;
typedef float eight __attribute__((vector_size(32)));
struct vectors { char c; eight v; int i; };
typedef float real __attribute__((mode(DF)));
char *(*get)(void) __attribute__((const));
"""


@pytest.mark.parametrize(
    "expression",
    [
        "-WIDE > 0", "WIDE - 0x100000001 > 0", "sizeof(WIDE) + sizeof(SMALL)", "-LARGE < 0", "sizeof(LARGE)",
        "-AFTER_UPPER > 0", "__alignof__(roomy)", "__alignof__(held.loose)", "__alignof__(held.tight)",
        "sizeof(struct vectors)", "sizeof(real)", "sizeof(u\"\\U0001F600\")", "(char)'\\377' + '\\1\\2'",
        "__builtin_types_compatible_p(__typeof__(get()), char *)", "(size_t)&((struct holder *)0)->tight",
    ],
)  # fmt: skip
def test_constants_equal_the_compilers(cc, expression):
    text = f"#include <stddef.h>\n{DECLARATIONS}\n#define OURS ({expression})\n"
    module = load_module(cc(text + "long theirs(void) { return OURS; }", "-w"))
    module.define(text)
    assert module.c.OURS == module.declare("long theirs(void)")()


@pytest.mark.parametrize(
    "text",
    [
        'struct __attribute__((scalar_storage_order("big-endian"))) packet { int n; short v[2]; };',
        "#pragma scalar_storage_order big-endian\nstruct packet { int n; short v[2]; };",
        "#pragma scalar_storage_order big-endian\n#pragma scalar_storage_order default\nstruct packet { int n; short v[2]; };",
    ],
)
def test_byte_order(cc, text):
    module = load_module(cc(text + "\nvoid fill(struct packet *p) { p->n = 1; p->v[1] = 2; }"))
    module.define(text + "\nvoid fill(struct packet *);")
    module.c.fill(packet := module.type("struct packet")())
    assert (packet.n, packet.v[1]) == (1, 2)


@on_x86
@pytest.mark.parametrize(
    "text",
    [
        "int __attribute__((ms_abi)) add(int, int);",
        "typedef int __attribute__((ms_abi)) binary(int, int); binary add;",
        "typedef int binary(int, int); __attribute__((ms_abi)) binary add;",
        "__attribute__((ms_abi)) int add(int, int); int add(int a, int b);",
        "[[gnu::ms_abi]] int add(int, int);",
    ],
)
def test_another_calling_convention_is_refused(basics, text):
    basics.define(text)
    with pytest.raises(NotFoundError, match="ms_abi"):
        basics.c.add  # noqa: B018


@on_x86
def test_a_convention_holds_through_a_pointer(cc):
    text = "extern int (__attribute__((ms_abi)) *pointer)(int, int); int __attribute__((sysv_abi)) own(int);"
    module = load_module(cc(f"{text} __attribute__((ms_abi)) int f(int a, int b) {{ return a; }} typeof(pointer) pointer = f; int own(int x) {{ return x; }}"))  # fmt: skip
    module.define(text + "\n#define THROUGH(x) pointer(x, x)")
    assert module.c.own(3) == 3
    for call in (lambda: module.c.pointer(1, 2), lambda: module.c.THROUGH(1)):
        with pytest.raises(TypeError, match="ms_abi"):
            call()


@pytest.mark.parametrize(
    "text",
    [
        "typedef float T __attribute__((ext_vector_type(4)));",
        "extern int model __attribute__((aligned(32))); typedef struct __attribute__((copy(model))) { int x; } T;",
        "typedef struct { int *__ptr32 p; } T;",
    ],
)
def test_an_attribute_that_is_not_honoured_is_refused(basics, text):
    basics.define(text)
    with pytest.raises(NotFoundError, match="is not supported"):
        basics.c.T  # noqa: B018


def test_a_pragma_that_is_not_honoured_is_refused(basics):
    with pytest.raises(ValueError, match="pack-struct is not supported"):
        basics.define('#pragma GCC optimize ("O2", "pack-struct")')


@pytest.mark.parametrize(
    "texts",
    [
        ["#pragma redefine_extname plus add\nint plus(int, int);"],
        ['int plus(int, int);\n#define TO add\n_Pragma("redefine_extname plus TO")'],
        ["#pragma redefine_extname plus add", "int plus(int, int);"],
    ],
)
def test_redefine_extname(cc, texts):
    source = "\n".join(texts) + "\nint add(int a, int b) { return a + b; } int theirs(void) { return plus(1, 2); }"
    module = load_module(cc(source))
    for text in texts:
        module.define(text)
    assert module.c.plus(1, 2) == module.declare("int theirs(void)")() == 3


def test_what_attributes_say_of_a_call(basics):
    basics.define("""
        typedef void *maker(int, int) __attribute__((alloc_size(1, 2)));
        void f(char *, int, char *) __attribute__((nonnull(1), noreturn));
        void f(char *a, int n, char *b) __attribute__((__nonnull__(3), access(write_only, 3, 2)));
        struct table { int (*log)(void *, const char *, ...) __attribute__((format(gnu_printf, 2, 3))); maker *make; };
    """)
    f, table = basics.scope.find("f").type, basics.scope.tag("struct table")
    assert (set(f.nonnull), f.noreturn, f.parameters[2].counted_by) == ({0, 2}, True, (1,))
    assert table.member("log").member.type.target.format == ("printf", 1)
    assert table.member("make").member.type.target.alloc_size == (0, 1)
    with pytest.raises(ValueError, match="NULL"):
        basics.declare("size_t length(const char *s) __THROW __nonnull ((1));")(None)


def scope_for(target, folders, headers):
    definitions = Definitions()
    definitions.macros.update({name: Macro(text) for name, text in predefined(target).items()})
    reader = Preprocessor(definitions.macros, folders, set())
    for header in headers:
        add_declarations(definitions, reader.include(header))
    return Scope(definitions)


@pytest.mark.peers
@pytest.mark.parametrize(("processor", "arch"), [("aarch64", "arm64"), ("x86_64", "x86_64")])
def test_apples_headers(tmp_path, processor, arch):
    (folder,) = glob.glob(f"{need('ziglang')}/lib/libc/include/any-darwin-any")
    headers = ["TargetConditionals.h", "stdio.h", "unistd.h", "fcntl.h", "sys/stat.h", "mach/mach.h"]
    scope = scope_for(Target("darwin", processor, 8, 8, 8 if arch == "arm64" else 16), [folder], headers)
    names = ["fopen", "read", "open", "stat", "mach_port_allocate"]
    measures = ["sizeof(struct stat)", "sizeof(mach_task_basic_info_data_t)", "sizeof(NDR_record_t)", "TARGET_OS_MAC"]
    source = "".join(f"#include <{header}>\n" for header in headers) + f"void *used[] = {{ {', '.join(names)} }};\n"
    source += "".join(
        f'_Static_assert({m} == {constant_of(re.findall(r"[()]|[^() ]+", m), scope)}, "");' for m in measures
    )
    (path := tmp_path / "probe.c").write_text(source)
    assembly = apple.tool("clang", f"--target={arch}-apple-macos11", "-w", "-isystem", folder, "-S", "-o", "-", path)
    assert [scope.symbol_for(name) for name in names] == re.findall(r"\.quad\s+_(\S+)", assembly)


@pytest.mark.peers
def test_a_dll_gets_the_macros_of_its_own_compiler(tmp_path, mingw):
    (source := tmp_path / "one.c").write_text("__declspec(dllexport) int one(void) { return 1; }")
    msvc = "--target=x86_64-pc-windows-msvc"
    apple.tool("clang", msvc, "-c", source, "-o", tmp_path / "one.obj")
    apple.tool("lld-link", "/dll", "/noentry", tmp_path / "one.obj", f"/out:{tmp_path / 'one.dll'}")
    assert is_built_by_msvc(str(tmp_path / "one.dll")) and not is_built_by_msvc(str(mingw("basics")))

    target = Target("win32", "x86_64", 8, 4, 8, is_msvc=True)
    theirs = set(re.findall(r"#define (\w+)", apple.tool("clang", msvc, "-E", "-dM", source)))
    telling = {"_MSC_VER", "_WIN32", "_WIN64", "_M_X64", "__GNUC__", "__MINGW32__", "__STDC__"}
    assert telling & theirs == telling & set(predefined(target))
    for name in ("zlib.h", "zconf.h"):
        shutil.copy(f"/usr/include/{name}", tmp_path)
    scope = scope_for(target, [str(tmp_path)], ["zlib.h"])
    assert scope.expanded(["z_off64_t"]) == ["__int64"] and scope.declares_function("deflate")
