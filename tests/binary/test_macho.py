"""Mach-O files from Apple's linker and from LLVM's, against LLVM's readers."""

import os
import struct
import sysconfig
import zipfile

import apple
import pytest

from pyrtmod import LoadError, inspect_library
from pyrtmod.binary.file_types import read_binary
from support import FIXTURES, run

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]
OWN_ARCH = {"x86_64": "x86_64", "aarch64": "arm64"}.get(sysconfig.get_platform().rpartition("-")[2])
SAMPLE = """
    extern int optional(void) __attribute__((weak_import)), required(void);
    const char text[] = "constant";
    int counter = 1, zeros[64];
    __attribute__((weak)) int replaceable(void) { return 2; }
    __attribute__((visibility("hidden"))) int hidden(void) { return 3; }
    int call(void) { return optional ? optional() : required(); }
    int call_twice(void) { return call() + call(); }
"""


def assert_as_llvm_reads(path, arch):
    tables = read_binary(path).tables
    assert {s.name: s.address for s in tables.exports()} == apple.exports(path, arch)
    functions, imports = apple.symbols(path, arch)
    assert {s.name for s in tables.exports() if s.is_function} == functions
    assert {s.name: s.weak for s in tables.imports()} == {n: w for n, (w, _) in imports.items()}
    for symbol in tables.imports():  # llvm-nm shortens a library's name
        short = imports[symbol.name][1]
        assert os.path.basename(symbol.library).startswith(short) if short else not symbol.library
    assert tables.needed == apple.commands(path, arch, "LC_LOAD_DYLIB", "LC_REEXPORT_DYLIB")
    assert tables.auxiliaries == apple.commands(path, arch, "LC_LOAD_WEAK_DYLIB")
    assert tables.run_paths == apple.commands(path, arch, "LC_RPATH")
    assert [tables.soname] == (apple.commands(path, arch, "LC_ID_DYLIB") or [None])


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    def unpack(requirement, tag):
        folder = tmp_path_factory.mktemp("wheel")
        options = "--no-deps", "--only-binary=:all:", "--python-version=3.12", f"--platform={tag}"
        done = run("-m", "pip", "download", *options, "-d", folder, requirement)
        assert done.returncode == 0, done.stderr
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
            archive.extractall(folder)
        return folder

    return unpack


@pytest.mark.peers
def test_dylibs_and_bundles_from_a_wheel(wheel):
    folder = wheel("pillow", "macosx_11_0_arm64")
    for pattern in ("libfreetype*.dylib", "libjpeg*.dylib", "libtiff*.dylib", "_imaging.*.so"):
        (path,) = folder.rglob(pattern)
        assert_as_llvm_reads(path, "arm64")


@pytest.mark.peers
def test_cxx_from_a_wheel(wheel):
    folder = wheel("apache-tvm-ffi==0.1.16", "macosx_11_0_arm64") / "tvm_ffi" / "lib"
    for name in ("libtvm_ffi.dylib", "libtvm_ffi_testing.dylib"):
        assert_as_llvm_reads(folder / name, "arm64")
    debug = folder / "libtvm_ffi.dylib.dSYM/Contents/Resources/DWARF/libtvm_ffi.dylib"
    assert read_binary(debug).header.role == "debug-information file"


@pytest.mark.peers
def test_a_universal_wheel(wheel):
    (path,) = wheel("markupsafe==2.1.5", "macosx_10_9_universal2").rglob("*.so")
    assert_as_llvm_reads(path, OWN_ARCH)
    assert inspect_library(path).exports == ["PyInit__speedups"]


@pytest.mark.parametrize("arch", ["x86_64", "arm64"])
@pytest.mark.parametrize("fixups", ["-fixup_chains", "-no_fixup_chains"])
@pytest.mark.parametrize("kind", ["-dylib", "-bundle"])
def test_linked_here(tmp_path, arch, fixups, kind):
    weak = apple.build(tmp_path / "libweak.dylib", "int optional(void) { return 1; }", arch=arch)
    leaf = apple.build(tmp_path / "libleaf.dylib", "int required(void) { return 1; }", arch=arch)
    flags = fixups, "-weak_library", weak, leaf, "-rpath", "@loader_path/a:b"
    path = apple.build(tmp_path / "sample.so", SAMPLE, *flags, arch=arch, kind=kind)
    assert_as_llvm_reads(path, arch)
    tables = read_binary(path).tables
    assert {s.name for s in tables.exports() if s.weak} == {"replaceable"}
    assert {s.name: s.library for s in tables.imports()} == {"optional": str(weak), "required": str(leaf)}
    assert sorted(inspect_library(path).functions) == ["call", "call_twice", "replaceable"]


def test_exports_without_a_trie(tmp_path):
    path = apple.build(tmp_path / "sample.dylib", SAMPLE, "-no_fixup_chains")

    def exports():
        found = read_binary(path).tables.exports()
        return {(s.name, s.address, s.size, s.is_function, s.weak) for s in found}

    expected, data = exports(), path.read_bytes()
    trie, unknown = struct.pack("<2I", 0x80000022, 48), struct.pack("<2I", 0x7F, 48)
    assert data.count(trie) == 1 and len(expected) == 6
    path.write_bytes(data.replace(trie, unknown))
    assert exports() == expected


def test_a_reexported_library_is_needed(tmp_path):
    leaf = apple.build(tmp_path / "libleaf.dylib", "int required(void) { return 1; }")
    path = apple.build(tmp_path / "sample.dylib", SAMPLE, "-reexport_library", leaf)
    assert set(read_binary(path).tables.needed) == {str(leaf)}


@pytest.fixture
def universal(tmp_path):
    text = 'int only_NAME(void) { return 1; } const char pyrtmod_prototypes[] = "int only_NAME();";'
    parts = [
        apple.build(tmp_path / f"{arch}.dylib", text.replace("NAME", arch), arch=arch) for arch in ("x86_64", "arm64")
    ]
    apple.tool("llvm-lipo", "-create", *parts, "-output", tmp_path / "universal.dylib")
    return tmp_path / "universal.dylib"


@pytest.mark.parametrize(("arch", "machine"), [("x86_64", "x86-64"), ("arm64", "aarch64")])
def test_a_universal_file_gives_the_running_architecture(universal, monkeypatch, arch, machine):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Darwin", "", "", "", arch)))
    assert read_binary(universal).header.machine == machine
    assert_as_llvm_reads(universal, arch)
    report = inspect_library(universal)  # which reads the prototypes from within the slice
    assert list(report.functions) == [f"only_{arch}"]
    assert [problem.kind for problem in report.problems] == ["wrong-format"]


def test_truncation(tmp_path, universal):
    for path in (universal, apple.build(tmp_path / "sample.dylib", SAMPLE)):
        data = path.read_bytes()
        for size in (20, 100, len(data) // 2, len(data) - 1):
            path.write_bytes(data[:size])
            with pytest.raises(LoadError, match="truncated"):
                read_binary(str(path))


def test_a_trie_with_a_loop(tmp_path):
    path = apple.build(tmp_path / "one.dylib", "int only(void) { return 1; }")
    data = bytearray(path.read_bytes())
    data[data.index(b"\0\1_only\0") + 8] = 0  # the root is its own child
    path.write_bytes(data)
    with pytest.raises(LoadError, match="has a loop"):
        read_binary(str(path)).tables.exports()


def test_a_plugin_describes_itself(tmp_path):
    text = (FIXTURES / "c" / "plugin.c").read_text()
    report = inspect_library(apple.build(tmp_path / "good.dylib", text))
    assert report.abi == "c" and {"count", "twice", "version"} <= set(report.functions)
    broken = inspect_library(apple.build(tmp_path / "broken.dylib", text, defines=["-DBROKEN"]))
    assert "exports no function 'not_exported'" in broken.problems[-1].message


@pytest.mark.parametrize(
    ("text", "abi"),
    [
        ("int __tvm_ffi_add(void) { return 0; }", "ffi"),
        ('const char __tvm_main__[] = "add"; int add(void) { return 0; }', "packed"),
    ],
)
def test_conventions_are_detected(tmp_path, text, abi):
    report = inspect_library(apple.build(tmp_path / "kernels.dylib", text))
    assert (report.abi, list(report.functions)) == (abi, ["add"])


@pytest.mark.parametrize(
    ("name", "expected"), [("pthread_create", True), ("dispatch_async_f", True), ("dispatch_once_f", False)]
)
def test_runs_by_itself(tmp_path, name, expected):
    text = f'extern char taken[] __asm__("_{name}"); char *get(void) {{ return taken; }}'
    path = apple.build(tmp_path / "sample.dylib", text)
    assert read_binary(path).tables.runs_by_itself() is expected
