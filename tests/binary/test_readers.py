import io
import os
import struct
import subprocess

import pytest

from pyrtmod import inspect_library
from pyrtmod.binary.elf import DT_RUNPATH
from pyrtmod.binary.file_types import Binary, read_binary
from pyrtmod.dso.systems import system
from support import unavailable

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]


@pytest.fixture(scope="module")
def system_libraries():
    paths = sorted({os.path.realpath(path) for paths in system.index("/etc/ld.so.cache").values() for path in paths})
    paths = [path for path in paths if os.path.isfile(path) and os.path.getsize(path) < 3 << 20]
    if len(paths) < 220:
        unavailable("this machine has too few libraries to compare")
    return paths


def assert_agrees_with_pyelftools(file, tables):
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(file)
    (dynamic,) = elf.iter_segments("PT_DYNAMIC")
    assert tables.needed == [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")]
    assert tables.runpath == next((tag.runpath for tag in dynamic.iter_tags("DT_RUNPATH")), None)
    symbols = [
        (symbol.name, symbol["st_value"], symbol["st_shndx"] != "SHN_UNDEF")
        for symbol in (elf.get_section_by_name(".dynsym") or dynamic).iter_symbols()
        if symbol["st_info"]["bind"] != "STB_LOCAL" and symbol.name not in tables.versions_defined
    ]
    own = [(s.name, s.address, True) for s in tables.exports()]
    assert sorted(own + [(s.name, s.address, False) for s in tables.imports()]) == sorted(symbols)
    needs = elf.get_section_by_name(".gnu.version_r")
    pairs = needs.iter_versions() if needs else ()
    expected = [(need.name, v.name) for need, versions in pairs for v in versions if not v["vna_flags"]]
    assert tables.versions_needed == expected


def test_the_machines_own_libraries(system_libraries):
    for path in system_libraries[:: len(system_libraries) // 60]:
        with open(path, "rb") as file:
            assert_agrees_with_pyelftools(file, read_binary(path).tables)


@pytest.mark.parametrize("tag", ["--enable-new-dtags", "--disable-new-dtags"])
def test_an_rpath_serves_the_subtree_and_a_runpath_does_not(cc, tmp_path, tag):
    cc("int leaf;", name="deps/libleaf.so")
    link = f"-L{tmp_path}/deps", "-Wl,--no-as-needed"
    cc("int mid;", *link, "-lleaf", name="deps/libmid.so")
    top = cc("int top;", *link, "-lmid", f"-Wl,{tag},-rpath,${{ORIGIN}}/deps")
    found = {d.name: d.found_by for d in inspect_library(top).dependencies}
    expected = ("RUNPATH", None) if "enable" in tag else ("RPATH", "RPATH")
    assert (found["libmid.so"], found["libleaf.so"]) == expected
    listing = subprocess.run(["ldd", top], capture_output=True, text=True).stdout
    assert ("not found" in listing) == (found["libleaf.so"] is None)


@pytest.mark.linux
@pytest.mark.parametrize("bits", [1, 2])
@pytest.mark.parametrize(("data", "order"), [(1, "<"), (2, ">")])
def test_every_word_size_and_byte_order(bits, data, order):
    from pyrtmod.binary.elf_writer import build_stub

    model = b"\x7fELF" + bytes([bits, data, 1]) + bytes(9) + struct.pack(order + "HHI", 2, 20, 1)  # a program
    stub = build_stub(model + bytes(40), ["liba.so"], {("f", None): 16, ("g", "V1"): 32}, names={DT_RUNPATH: "/x"})
    assert struct.unpack_from(order + "H", stub, 16) == (3,)  # a library
    tables = Binary(io.BytesIO(stub), "stub").tables
    assert [(s.name, s.version, s.address) for s in tables.exports()] == [("g", "V1", 32), ("f", None, 16)]
    assert_agrees_with_pyelftools(io.BytesIO(stub), tables)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
@pytest.mark.parametrize("storage", ["", "static __attribute__((used))"])
def test_without_sections(cc, style, storage):
    path = cc(f"int g(void); {storage} int f(void) {{ return g(); }}", f"-Wl,--hash-style={style}")
    content = path.read_bytes()
    path.write_bytes(content[:40] + bytes(8) + content[48:58] + bytes(6) + content[64:])
    report = inspect_library(path)
    assert (report.exports, report.unresolved) == ([] if storage else ["f"], ["g"])


def test_a_huge_library_costs_a_few_pages(cc):
    class Counted(io.FileIO):
        total = 0

        def read(self, size):
            self.total += size
            return super().read(size)

    with Counted(cc("const char weights[64 << 20] = {1};")) as file:
        assert Binary(file, "big").tables.exports()[0].size == 64 << 20
        assert file.total < 16 << 10


def test_inspection_runs_no_code(cc, tmp_path):
    source = (
        f'int creat(const char *, int); __attribute__((constructor)) void f(void) {{ creat("{tmp_path}/ran", 0600); }}'
    )
    assert inspect_library(cc(source)).exports == ["f"] and not (tmp_path / "ran").exists()


def test_pe_agrees_with_pefile(mingw):
    import pefile

    path = mingw("basics")
    report, tables = inspect_library(path), read_binary(str(path)).tables
    with pefile.PE(str(path)) as pe:
        assert report.exports == sorted(s.name.decode() for s in pe.DIRECTORY_ENTRY_EXPORT.symbols)
        imports = [(d.dll.decode(), i.name.decode()) for d in pe.DIRECTORY_ENTRY_IMPORT for i in d.imports]
    assert [(symbol.library, symbol.name) for symbol in tables.imports()] == imports
    assert (report.format, report.processor) == ("PE", "x86-64 (64-bit)")
    assert report.problems[0].kind == "wrong-format" and "a_variable" not in report.functions
