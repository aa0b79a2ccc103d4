"""What was released keeps working: its interface, and what its own code stored."""

import ctypes
import importlib
import io
import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import platformdirs
import pytest

import pyrtmod
from support import FIXTURES, ROOT, run, unavailable

RELEASES = {"0.1.0": "9030fd2dd2520d28a2fb993ec517bc5fe0db9e23", "0.2.0": "2c26a778d257b582b7ea50ac55203c5df2231473"}
CHANGED = {
    # None is the default now, with an upgrade step in the changelog.
    "DSOLibrary takes deepbind=False by keyword": "DSOLibrary takes deepbind=None by keyword",
    "DSOLibrary takes own_dependencies=False by keyword": "DSOLibrary takes own_dependencies=None by keyword",
    # It may be left out now.
    "callback requires (on_error)": "callback requires ()",
    "callback takes on_error by keyword": "callback takes on_error=... by keyword",
}
SCRIPTS = FIXTURES / "releases"
of_old_code = pytest.mark.linux, pytest.mark.toolchain
since_0_2_0 = pytest.mark.parametrize("stored", [pytest.param("0.2.0", marks=of_old_code)], indirect=True)


@pytest.mark.parametrize("version", RELEASES)
def test_the_released_interface_is_all_there(version):
    today = run(SCRIPTS / "interface.py").stdout.splitlines()
    released = (SCRIPTS / f"{version}.txt").read_text().splitlines()
    assert len(released) > 200 and [line for line in released if CHANGED.get(line, line) not in today] == []


@pytest.fixture(scope="module", params=[pytest.param(v, marks=of_old_code) for v in RELEASES])
def stored(request, tmp_path_factory, built):
    """A folder of pickles and a cache, written by a release's code from the git history."""
    folder = tmp_path_factory.mktemp("stored")
    command = ["git", "-C", ROOT, "archive", "--format=zip", RELEASES[request.param], "pyrtmod"]
    archive = shutil.which("git") and subprocess.run(command, capture_output=True).stdout
    if not archive:
        unavailable("needs git and a clone with its history")
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder / "code")
    for recipe in ("basics", "plugin", "ffi_slots"):
        shutil.copy(built(recipe), folder)
    shutil.copy(built("plugin_v2"), folder / "portable.so")
    shutil.copytree(platformdirs.__path__[0], folder / "code" / "platformdirs")
    env = {"PYTHONPATH": folder / "code", "PYRTMOD_CACHE_DIR": folder / "cache"}
    # -S keeps an installed pyrtmod out of the way.
    done = run("-S", SCRIPTS / "store.py", folder, env=env, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def arrived(stored, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return lambda name: pickle.loads((stored / f"{name}.pickle").read_bytes())


def test_modules_and_functions(arrived):
    assert arrived("module")["version"]() == arrived("reloadable").reload()["version"]() == 1
    assert arrived("portable")["version"]() == 2
    for name in ("function", "isolated_function", "portable_function"):
        assert arrived(name)(21) == 42
    assert arrived("kernel")(2, 3) == 5


def test_options_and_imports(arrived):
    importer = arrived("importer")
    assert importer.get_function("negate", query_imports=True)(1) == -1
    with pytest.raises(ValueError, match="aligned to 16"):
        importer["address"](np.asarray(pyrtmod.empty(8))[1:])


@pytest.mark.parametrize("stored", [pytest.param("0.1.0", marks=of_old_code)], indirect=True)
def test_a_flag_that_was_given_as_text(arrived):
    assert arrived("flag_as_text").reload()["version"]() == 1


def assert_has_the_headers_names(c):
    assert (c.add(2, 3), c.TWICE(21), c.BLUE, c.GREETING, c.VALUE_OFFSET) == (5, 42, 17, b"hello", 2)
    assert c.midpoint(c.point(0, 1), c.point(4, 2)).y == 1.5
    assert ctypes.sizeof(c.record) == 12


@since_0_2_0
@pytest.mark.parametrize("name", ["header", "isolated_header"])
def test_definitions(arrived, name):
    module = arrived(name)
    assert_has_the_headers_names(module.c)
    assert (module.c.ANSWER, module.c.corner) == (42, module.c.point)
    with module.c.box_new(7) as box:
        assert module.c.box_get(box) == 7


@since_0_2_0
def test_a_headers_names_by_themselves(arrived):
    assert_has_the_headers_names(arrived("namespace"))
    assert arrived("header_function")(2, 3) == 5


@since_0_2_0
def test_generated_bindings(stored, monkeypatch):
    monkeypatch.syspath_prepend(stored)
    bindings = importlib.import_module("stored_bindings")
    del sys.modules["stored_bindings"]
    assert_has_the_headers_names(bindings)
    assert bindings.apply(abs, -3) == 3


@pytest.mark.parametrize("name", ["declarations", "isolated"])
def test_declarations(arrived, name):
    module = arrived(name)
    from stored_types import Point

    assert module["add"](2, 3) == 5 and ctypes.get_errno() == 0
    assert module["midpoint"](Point(0, 1), Point(4, 2)).y == 1.5
    assert module["sum"](np.ones(2), 2) == 2
    with pytest.raises(ValueError, match="at least 2"):
        module["sum"](np.ones(1), 1)
    with module["box_new"](7) as box:
        assert module["box_get"](box) == 7
    assert (module.declare("int process_id(void)")() != os.getpid()) == (name == "isolated")
    assert name == "isolated" or module["apply"](abs, -3) == 3
    assert arrived("declared_function")(Point(0, 1), Point(4, 2)).x == 2


def test_modules_of_python_functions(arrived):
    assert arrived("python_module").get_function("negate", query_imports=True)(2) == -2
    with arrived("module_subclass") as shouting:
        assert (shouting(), list(shouting), shouting.origin) == ("HEY", ["main"], "hey")
    assert shouting.closed


def test_values(arrived):
    assert arrived("tensor").numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (arrived("dtype").lanes, repr(arrived("device"))) == (4, "Device(2, 1)")


def test_the_cache(stored, monkeypatch):
    monkeypatch.setenv("PYRTMOD_CACHE_DIR", str(stored / "cache"))
    entries = {path: path.stat().st_ino for path in (stored / "cache").rglob("*.so")}
    assert pyrtmod.load_module(stored / "libplugin.so", reloadable=True)["version"]() == 1
    assert {path: path.stat().st_ino for path in (stored / "cache").rglob("*.so")} == entries
    files = [path for path in (stored / "cache").rglob("*") if path.suffix in (".so", ".json")]
    assert f"{len(files)} file(s)" in run("-m", "pyrtmod", "cache").stdout
