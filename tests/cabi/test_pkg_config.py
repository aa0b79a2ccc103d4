"""Libraries and headers that only their .pc files lead to, with pkg-config itself as the oracle."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import pyrtmod
from pyrtmod import LoadError, load_module
from pyrtmod.cabi.pkg_config import CompilerFlags
from pyrtmod.cli.main import main
from pyrtmod.dso.pkg_config import Package, with_requirements
from pyrtmod.dso.pkg_config_path import search_path
from support import child, unavailable

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]

BASE = "Name: base\nDescription: d\nVersion: 1\nLibs: -L${pcfiledir}/../base -lbase\nCflags: -I${pcfiledir}/../base\n"
KIT = """\
# A comment, and another after a value
root=${pcfiledir}/../kit # here
width=64

Name: kit
Description: d
Version: 2
Requires.private: base >= 0.5, absent
Libs: -L ${root}/lib \\
    -lkit
CFlags: -isystem ${root}/headers -DKIT_WIDTH=${width} -D KIT_ON '-DKIT_NAME="a \\#1 kit"' -DGONE -UGONE
"""
HEADER = """\
#include <base.h>
#if KIT_WIDTH == 64
typedef long long kit_int;
#else
typedef int kit_int;
#endif
kit_int kit_big(void);
"""


@pytest.fixture
def prefix(cc, tmp_path, monkeypatch):
    """The package kit-2 has libkit.so, which needs libbase.so from another package. Nothing else finds either."""
    base = cc("int base_one(void) { return 1; }", name="a b's/base/libbase.so")
    source = "int base_one(void); long long kit_big(void) { return (1LL << 40) + base_one(); }"
    cc(source, "-Wl,--no-as-needed", f"-L{base.parent}", "-lbase", name="a b's/kit/lib/libkit.so")
    root = base.parent.parent
    files = {"pc/base.pc": BASE, "pc/kit-2.pc": KIT, "kit/headers/kit.h": HEADER, "base/base.h": "int base_one(void);"}
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.setenv("PKG_CONFIG_PATH", f"{tmp_path / 'absent'}::{root / 'pc'}")
    monkeypatch.chdir(tmp_path)
    return root


@pytest.mark.parametrize(("name", "options"), [("kit", {}), ("kit-2", {}), ("kit", {"isolated": True})])
def test_a_library_its_header_and_its_dependency(prefix, name, options):
    code = """
        c = pyrtmod.load_module(name, header="kit.h", **options).c
        print(c.kit_big() - (1 << 40), c.KIT_ON, c.KIT_NAME, hasattr(c, "GONE"))
    """
    assert child(code, {"PATH": ""}, name=name, options=options) == "1 1 b'a #1 kit' False"


def test_every_way_to_name_a_library_agrees(prefix):
    path = str(prefix / "kit/lib/libkit.so")
    assert pyrtmod.find_library("kit-2") == pyrtmod.find_library("libkit.so") == path
    report = pyrtmod.inspect_library("kit")
    assert report.loadable and (report.dependencies[0].name, report.dependencies[0].found_by) == (
        "libbase.so",
        "pkg-config",
    )
    assert pyrtmod.find_library("kit-3") is None


def test_the_users_options_win_and_a_changed_file_is_noticed(prefix):
    def width(**options):
        with load_module("kit", header="kit.h", defer=True, **options) as module:
            return module.c.KIT_WIDTH

    assert (width(), width(), width(defines={"KIT_WIDTH": 8})) == (64, 64, 8)
    (prefix / "pc/kit-2.pc").write_text(KIT.replace("width=64", "width=32"))
    assert width() == 32


def test_a_file_as_an_editor_on_windows_saves_it(prefix):
    (prefix / "pc/kit-2.pc").write_text("\ufeff" + KIT.partition("\n")[2], "utf-8", newline="\r\n")
    assert load_module("kit", header="kit.h", defer=True).c.KIT_WIDTH == 64


def test_flags_apply_to_a_header_that_is_found_without_them(prefix):
    Path("width.h").write_text("enum { WIDTH = KIT_WIDTH };")
    assert load_module(prefix / "kit/lib/libkit.so", header="./width.h", defer=True).c.WIDTH == 64


def test_another_build_does_not_get_the_packages_flags(prefix, cc):
    other = cc("int f(void) { return 1; }", name="mine/libkit.so")
    with pytest.raises(pyrtmod.NotFoundError, match=r"cannot find the header 'kit\.h'"):
        load_module(other, header="kit.h")


def test_define_includes_from_the_package(prefix):
    module = load_module("kit", defer=True)
    module.define("#include <kit.h>")
    assert module.type("kit_int")(1 << 40).value == 1 << 40


def test_a_header_that_includes_one_of_a_dependency(prefix, cc):
    flags = "-Wl,--no-as-needed", f"-L{prefix}/kit/lib", "-lkit", f"-Wl,-rpath,{prefix}/kit/lib"
    mine = cc("int mine(void) { return 1; }", *flags)
    Path("mine.h").write_text("#include <kit.h>\nenum { SIZE = sizeof(kit_int) };")
    assert load_module(mine, header="./mine.h", defer=True).c.SIZE == 8


def test_damaged_files_hide_nothing(prefix):
    doubling = "".join(f"v{n + 1}=${{v{n}}}${{v{n}}}\n" for n in range(80))
    (prefix / "pc/kit.pc").write_text(f"v0=x\n{doubling}Libs: -lkit")
    (prefix / "pc/a.pc").write_bytes(b"\xff\0Libs: -l\nLibs: 'open\nRequires: a, ,>=")
    (prefix / "pc/b.pc").mkdir()
    (prefix / "pc/base.pc").write_text(BASE + "Requires: kit-2 base")
    assert load_module("kit", header="kit.h", defer=True).c.KIT_WIDTH == 64
    with pytest.raises(LoadError, match="no library of that name"):
        load_module("a")


def test_the_command_and_its_bindings(prefix, capsys):
    assert main(["inspect", "kit-2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["exports"] == ["kit_big"]
    assert main(["bind", "kit-2", "kit.h", "-o", "kit_c.py"]) == 0
    assert str(prefix.parent) not in Path("kit_c.py").read_text()
    # A machine that only runs the library has no .pc files.
    env = {"PKG_CONFIG_PATH": "", "PYRTMOD_LIBRARY_PATH": f"{prefix}/kit/lib:{prefix}/base"}
    assert child("import kit_c; print(kit_c.kit_big() >> 40, kit_c.KIT_ON)", env) == "1 1"


@pytest.mark.glibc
def test_the_systems_files_give_what_pkg_config_gives():
    if not shutil.which("pkg-config"):
        unavailable("needs pkg-config")
    paths = [path for folder in search_path() for path in sorted(Path(folder).glob("*.pc"))]
    compared = 0
    for path in paths:
        folders = ":".join([str(path.parent), *search_path()])  # a package needs its neighbours first
        environment = os.environ | {"PKG_CONFIG_ALLOW_SYSTEM_CFLAGS": "1", "PKG_CONFIG_PATH": folders}
        done = subprocess.run(["pkg-config", "--cflags", path], env=environment, capture_output=True, text=True)
        if done.returncode == 0:
            words = shlex.split(done.stdout.replace("-isystem ", "-I"))
            flags = CompilerFlags(with_requirements([Package(str(path), path.read_bytes())]))
            assert set(flags.include_dirs) == {os.path.abspath(w[2:]) for w in words if w.startswith("-I")}, path
            defined = {word[2:].partition("=")[0] for word in words if word.startswith("-D")}
            assert set(flags.defines) == defined | ({"_REENTRANT"} if "-pthread" in words else set()), path
            compared += 1
    assert compared > 0


@pytest.mark.glibc
@pytest.mark.peers
@pytest.mark.parametrize(
    ("library", "header", "check"),
    [
        ("glib-2.0", "glib.h", "c.g_ascii_digit_value(ord('7')) == 7"),
        ("freetype", ["ft2build.h", "freetype/freetype.h"], "c.FT_MulDiv(6, 7, 2) == 21"),
        ("lua5.4", "lua.h", "c.lua_version(None) == c.LUA_VERSION_NUM == 504"),
        ("hdf5", "hdf5.h", "c.H5open() == 0"),
        ("hdf5_serial_hl", "hdf5_hl.h", "callable(c.H5LTmake_dataset)"),
    ],
)
def test_real_libraries_as_their_tutorials_name_them(library, header, check):
    code = f"c = pyrtmod.load_module(library, header=header).c; print({check})"
    assert child(code, {"PATH": ""}, library=library, header=header) == "True"
