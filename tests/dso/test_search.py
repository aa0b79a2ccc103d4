import os
import sys
from pathlib import Path

import pytest

from pyrtmod import DSOLibrary, LoadError, find_library, load_module
from support import SUFFIX, child


@pytest.mark.parametrize("name", [f"with space/ünï 库{SUFFIX}", f"LOUD{SUFFIX.upper()}", "plain"])
@pytest.mark.parametrize("spell", [str, os.fsencode, Path])
def test_paths_as_typed(lib, name, spell):
    assert load_module(spell(lib("plugin", name)))["version"]() == 1


def test_home_and_relative_paths(lib, tmp_path, monkeypatch):
    path = lib("plugin")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in (f"~/{path.name}", f"./{path.name}", Path(path.name)):
        assert DSOLibrary(name).path == str(path)


@pytest.mark.parametrize(("name", "error"), [("", ValueError), ("a\0b", ValueError), (None, TypeError)])
def test_refused_names(name, error):
    for function in (DSOLibrary, find_library, load_module):
        with pytest.raises(error):
            function(name)


def test_the_working_directory_is_never_searched(lib, tmp_path, monkeypatch):
    name = lib("plugin").name
    monkeypatch.chdir(tmp_path)
    for variable in ("PYRTMOD_LIBRARY_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(variable, os.pathsep.join(["", " ", str(tmp_path / "absent"), ""]))
    with pytest.raises(LoadError, match=rf"write \./{name}") as caught:
        load_module(name)
    assert caught.value.path == name and find_library(name) is None


def test_a_pathlike_is_never_searched(lib, tmp_path, monkeypatch):
    name = lib("plugin", f"libs/libplugin{SUFFIX}").name
    monkeypatch.setenv("PYRTMOD_LIBRARY_PATH", str(tmp_path / "libs"))
    assert find_library(name) == find_library("plugin") == str(tmp_path / "libs" / name)
    assert find_library(Path(name)) is None


@pytest.mark.linux
def test_order_of_search(lib, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "env"))
    monkeypatch.setenv("PYRTMOD_LIBRARY_PATH", str(tmp_path / "own"))
    assert not find_library("z").startswith(str(tmp_path))
    for name in ("env/lib/libz.so", "own/libz.so.9", "own/libz.so.10", "own/libz.so"):
        path = lib("plugin", name)
        assert find_library("z") == str(path)


@pytest.mark.linux
def test_a_foreign_build_is_passed_over_but_not_called_absent(lib, tmp_path, monkeypatch):
    monkeypatch.setenv("PYRTMOD_LIBRARY_PATH", f"{tmp_path}/a:{tmp_path}/b")
    foreign = lib("plugin", "a/libplugin.so")
    content = foreign.read_bytes()
    foreign.write_bytes(content[:18] + bytes([243]) + content[19:])
    with pytest.raises(LoadError, match="riscv"):
        DSOLibrary("plugin")
    fitting = lib("plugin", "b/libplugin.so")
    assert DSOLibrary("plugin").path == str(fitting)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        *[(name, "crc32") for name in ("z", "libz", "libz.so", "libz.so.1", b"z")],
        *[(name, "cos") for name in ("m", "libm.so")],
        ("c", "qsort"),
        ("sqlite3", "sqlite3_open"),
    ],
)
def test_system_libraries(name, symbol):
    assert symbol in load_module(name)


@pytest.mark.linux
def test_linker_scripts(lib, tmp_path):
    target = lib("plugin", "libreal.so.1")
    (tmp_path / "a.so").write_text("/* GNU ld script\r\n INPUT(no.so) */\r\nGROUP ( x.a, b.so AS_NEEDED ( c.so ) )")
    (tmp_path / "b.so").write_text(f"INPUT({target} -lother)")
    assert DSOLibrary(tmp_path / "a.so").path == find_library(tmp_path / "a.so") == str(target)
    (tmp_path / "b.so").write_text("INPUT(a.so)")
    with pytest.raises(LoadError, match="text file"):
        DSOLibrary(tmp_path / "a.so")


@pytest.mark.linux
def test_searching_starts_no_process():
    code = """
        events = set()
        sys.addaudithook(lambda event, details: events.add(event))
        found = [pyrtmod.find_library(name) is not None for name in ("z", "m", "no_such_library")]
        print(found, events & {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"})
    """
    assert child(code) == "[True, True, False] set()"


@pytest.mark.parametrize(
    "text",
    [
        "# INPUT(libwrong.so)\nINPUT(libreal.so.1)",
        "INPUT( # libwrong.so\n libreal.so.1)",
        "/* " + "A long licence. INPUT(libwrong.so)\n" * 500 + "*/ GROUP(libreal.so.1)",
        "INPUT(-l:libreal.so.1)",
        '\ufeffINPUT("libreal.so.1");\r\n',
        "INPUT(libwrong.so.a) OUTPUT(libwrong.so) GROUP(AS_NEEDED(libreal.so.1/* why */))",
    ],
    ids=["comment", "inner comment", "licence", "exact name", "from Windows", "other commands"],
)
def test_linker_scripts_as_people_write_them(lib, tmp_path, text):
    target, _ = lib("plugin", "libreal.so.1"), lib("plugin_v2", "libwrong.so")
    (tmp_path / "script.so").write_text(text, encoding="utf-8")
    with DSOLibrary(tmp_path / "script.so") as library:
        assert library.path == str(target)
