import os
import pickle
import struct
import subprocess
import sys

import pytest

from pyrtmod import DSOLibrary, LoadError, inspect_library, load_module
from support import FIXTURES, SUFFIX, child, run, script, unavailable

linux = pytest.mark.linux


def failure(path, kind, *phrases, **options):
    """Both ways of loading, and inspection, must agree on the cause."""
    for load in (load_module, DSOLibrary):
        with pytest.raises(LoadError) as caught:
            load(path, **options)
        error = caught.value
        assert error.path == str(path) and error.problems[0].kind == kind, str(error)
        assert [phrase for phrase in phrases if phrase not in str(error)] == [], str(error)
    if not options:
        report = inspect_library(path)
        assert report.problems[0].kind == kind and not report.loadable
    return error


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"libreal.so.1.2", "symbolic link checked out as text"),
        (b"INPUT(libstatic.a)", "a linker script"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE HTML><title>404</title>", "an HTML page"),
        (b"!<arch>\n", "static archive"),
        (b"PK\x03\x04", "zip archive"),
        (b"\x1f\x8b\x08", "gzip archive"),
        (bytes(257) + b"ustar", "tar archive"),
        (b"int main() {}", "text file"),
    ],
)
def test_impostors(tmp_path, content, phrase):
    path = tmp_path / f"lib{SUFFIX}"
    path.write_bytes(content)
    error = failure(path, "not-a-library", phrase, "the system loader said")
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.path) == (str(error), error.path) and isinstance(copy, OSError)


def test_no_file_and_a_folder(tmp_path):
    failure(tmp_path / f"lib{SUFFIX}", "not-found", "no such file")
    (tmp_path / f"lib{SUFFIX}").mkdir()
    failure(tmp_path / f"lib{SUFFIX}", "not-a-library", "a folder")


@linux
def test_a_dangling_link_and_a_pipe(tmp_path):
    (tmp_path / "link.so").symlink_to("gone.so")
    failure(tmp_path / "link.so", "not-found", "dangling symbolic link to gone.so")
    os.mkfifo(tmp_path / "pipe.so")
    failure(tmp_path / "pipe.so", "special-file", "not a regular file")


@linux
@pytest.mark.parametrize(("flag", "phrase"), [("-c", "object file"), ("-pie", "executable"), ("-no-pie", "executable")])
def test_other_compiler_outputs(tmp_path, flag, phrase):
    command = [os.environ.get("CC", "cc"), flag, "-fPIE", "-xc", "-", "-o", tmp_path / "out.so"]
    subprocess.run(command, input=b"int main() { return 0; }", check=True)
    failure(tmp_path / "out.so", "not-a-library", phrase)


@linux
def test_no_read_permission(lib):
    path = lib("plugin")
    path.chmod(0)
    code = """
        import pytest, pyrtmod.dso.diagnose  # the other user may not read the clone
        library = pyrtmod.DSOLibrary
        if os.geteuid() == 0:
            os.seteuid(65534)
        with pytest.raises(pyrtmod.LoadError, match="no permission to read") as caught:
            library(path)
        print(caught.value.problems[0].kind)
    """
    assert child(code, path=path) == "unreadable"


@linux
@pytest.mark.parametrize(("offset", "byte", "phrase"), [(18, 243, "riscv (64-bit)"), (18, 22, "s390")])
def test_another_processor(lib, offset, byte, phrase):
    path = lib("plugin")
    own = inspect_library(path).processor
    content = path.read_bytes()
    path.write_bytes(content[:offset] + bytes([byte]) + content[offset + 1 :])
    failure(path, "wrong-processor", phrase, own)


@pytest.mark.glibc
@pytest.mark.toolchain
def test_another_word_size(cc):
    if os.uname().machine != "x86_64":
        unavailable("needs a compiler with -m32")
    path = cc("int f(void) { return 1; }", "-m32", "-nostdlib")
    failure(path, "wrong-processor", "x86 (32-bit)", "x86-64 (64-bit)")
    assert inspect_library(path).exports == ["f"]


def test_another_systems_format(tmp_path):
    path = tmp_path / f"lib{SUFFIX}"
    path.write_bytes(struct.pack("<4I", 0xFEEDFACF, 0x100000C, 0, 6) + bytes(64))
    failure(path, "wrong-format", "macOS", "Mach-O", "aarch64")


def test_truncated(lib):
    path = lib("basics")
    content = path.read_bytes()
    for size in (6000, 1000):
        path.write_bytes(content[:size])
        failure(path, "truncated", f"it has {size} bytes")


@pytest.mark.parametrize("load", ["load_module", "DSOLibrary"])
def test_a_truncated_dependency(lib, load):
    top, _, leaf = lib("top"), lib("mid"), lib("leaf")
    leaf.write_bytes(leaf.read_bytes()[:3000])
    code = """
        try:
            getattr(pyrtmod, load)(top)
        except pyrtmod.LoadError as error:
            print(error)
    """
    message = child(code, top=top, load=load)
    assert "truncated" in message and f"libtop{SUFFIX} -> libmid{SUFFIX} -> libleaf{SUFFIX}" in message


def test_a_missing_dependency_at_depth(lib):
    top, _ = lib("top"), lib("mid")
    chain = f"libtop{SUFFIX} -> libmid{SUFFIX} -> libleaf{SUFFIX}"
    said = "error 126" if SUFFIX == ".dll" else "No such file or directory"
    failure(top, "missing-dependency", chain, f"searched: {top.parent}", said)
    lib("leaf")
    assert load_module(top).declare("int top(void)")() == 3


@linux
def test_all_missing_dependencies_and_nearby_copies(cc, tmp_path, monkeypatch):
    beside = cc("int a;", name="libbeside.so")
    packaged = cc("int b;", name="site-packages/pkg/lib/libpackaged.so")
    flags = f"-L{tmp_path}", f"-L{packaged.parent}", "-Wl,--no-as-needed", "-lbeside", "-lpackaged"
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    copies = f"a copy lies at {beside}", f"a copy lies at {packaged}"
    failure(cc("int c;", *flags), "missing-dependency", *copies)


@pytest.mark.glibc
def test_a_missing_version(cc, tmp_path):
    def provider(version):
        (tmp_path / "map").write_text(f"DEMO_1.9 {{}}; {version} {{ f; }};")
        flags = f"-Wl,--version-script={tmp_path}/map", "-Wl,-soname,libversioned.so"
        return cc("int f(void) { return 1; }", *flags, name="libversioned.so")

    user = cc("int f(void); int g(void) { return f(); }", provider("DEMO_2.0"), "-Wl,-rpath,$ORIGIN")
    old = provider("DEMO_1.10")
    facts = "needs version DEMO_2.0", "offers up to DEMO_1.10", str(old)
    failure(user, "missing-version", *facts, "not loaded before")
    with DSOLibrary(old):
        failure(user, "missing-version", *facts, "already loaded")


@pytest.mark.glibc
def test_undefined_symbols_and_their_twins(cc):
    provider = cc(
        "#include <string>\nnamespace ns { void greet(const std::string&) {} void scale(float) {} }",
        "-D_GLIBCXX_USE_CXX11_ABI=0",
        language="cc",
    )
    source = """#include <string>
        namespace ns { void greet(const std::string&); void scale(double); }
        extern "C" void plain();
        void use() { ns::greet("x"); ns::scale(1); plain(); }"""
    user = cc(source, "-Wl,--no-as-needed", provider, "-Wl,-z,now", language="cc")
    phrases = "3 undefined symbols", "plain", "ns::scale(double)", "ns::scale(float): its signature"
    failure(user, "undefined-symbol", *phrases, "_GLIBCXX_USE_CXX11_ABI")


@linux
def test_undefined_data_fails_even_lazily(cc):
    path = cc("extern int datum; int other(void); int f(void) { return datum + other(); }")
    failure(path, "undefined-symbol", "datum", "other")


@pytest.mark.glibc
def test_static_tls_exhaustion(cc):
    path = cc("__thread char big[1 << 20]; char *f(void) { return big; }", "-ftls-model=initial-exec")
    failure(path, "static-tls", "1048576 bytes", "GLIBC_TUNABLES", lazy=True)


REPORT = """
    try:
        pyrtmod.load_module(path)
    except pyrtmod.LoadError as error:
        print(error.problems[0].kind, error)
"""


@linux
@pytest.mark.toolchain
def test_a_noexec_mount(lib, tmp_path):
    """In a mount namespace of the test's own."""
    (tmp_path / "mount").mkdir()
    prepare = f'mount -t tmpfs -o noexec none "{tmp_path}/mount" && cp "{lib("plugin")}" "{tmp_path}/mount"'
    if run("-rm", "sh", "-c", prepare, python="unshare").returncode:
        unavailable("this machine allows no private mount namespace")
    code = script(REPORT, path=tmp_path / "mount" / "libplugin.so")
    done = run("-rm", "sh", "-c", f'{prepare} && exec "$@"', "sh", sys.executable, "-c", code, python="unshare")
    assert done.stdout.startswith("noexec-mount") and "remount" in done.stdout, done


@pytest.mark.glibc
@pytest.mark.toolchain
def test_a_refused_executable_stack(cc):
    """Before glibc 2.41, the child forbids itself executable stacks to get the same refusal."""
    forbid = cc((FIXTURES / "c" / "forbid_executable_stack.c").read_text())
    code = '\n    assert pyrtmod.load_module(forbid).declare("int forbid(void)")() == 0' + REPORT
    message = child(code, forbid=forbid, path=cc("int f;", "-Wl,-z,execstack"))
    assert message.startswith("executable-stack") and "noexecstack" in message
