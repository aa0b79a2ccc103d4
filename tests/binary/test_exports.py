"""A large library's exports are searched in place, which must give what decoding them all does."""

import pytest

from pyrtmod import load_module
from pyrtmod.binary import elf_symbols
from pyrtmod.binary.file_types import Binary
from pyrtmod.binary.library_file import LibraryFile

pytestmark = pytest.mark.glibc

SOURCE = "".join(f"int data{i};" for i in range(1500)) + """
int get(void) { return 1; } int forget(void) { return 2; } int getter(void) { return 3; }
int old(void) { return 4; } int new(void) { return 5; }
__asm__(".symver old, both@V1; .symver new, both@@V2; .symver old, gone@V1");
int absent(void) __attribute__((weak)); int call(void) { return absent(); }
"""  # fmt: skip
NAMES = "get", "forget", "et", "ge", "data7", "both", "gone", "absent", "V1", "", "é", "\ud800"


@pytest.fixture
def path(cc, tmp_path):
    (tmp_path / "versions").write_text("V1 { }; V2 { } V1;")
    return cc(SOURCE, f"-Wl,--version-script={tmp_path / 'versions'}")


@pytest.fixture
def listings(monkeypatch):
    """Grows each time that all exports of a file are asked for."""
    calls, exports = [], elf_symbols.SymbolTables.exports
    monkeypatch.setattr(elf_symbols.SymbolTables, "exports", lambda self: calls.append(1) or exports(self))
    return calls


def test_a_search_agrees_with_the_list(path, listings):
    def read():
        with open(path, "rb") as stream:
            return LibraryFile(str(path), Binary(stream, str(path)), lambda: stream)

    def answers(file, name):
        symbols = file.exports.get(name), file.retired.get(name)
        return [s and (s.address, s.version) for s in symbols], file.is_function.get(name)

    listed = read()
    assert len(listed.exports) > 1500 and list(listed.retired) == ["gone"]
    assert listed.exports["both"].version == "V2"
    assert [answers(read(), name) for name in NAMES] == [answers(listed, name) for name in NAMES]
    listings.clear()
    searched = read()
    assert searched.is_function.starting_with("get") == {"get": True, "getter": True}
    assert "get" in searched.functions() and "data7" not in searched.functions()
    assert not listings


def test_a_large_librarys_module_offers_every_function(path):
    with load_module(path) as module:
        assert module.declare("int forget(void)")() == 2 and "getter" in module
        assert {"get", "both", "forget"} <= set(module) and "data7" not in module
