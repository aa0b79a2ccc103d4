"""What was released keeps working: its interface, and what its own code stored."""

import ctypes
import io
import os
import pickle
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

import pyrtmod
from support import FIXTURES, ROOT, run, unavailable

RELEASES = {"0.1.0": "9030fd2dd2520d28a2fb993ec517bc5fe0db9e23"}
SCRIPTS = FIXTURES / "releases"
of_old_code = pytest.mark.linux, pytest.mark.toolchain


@pytest.mark.parametrize("version", RELEASES)
def test_the_released_interface_is_all_there(version):
    today = run(SCRIPTS / "interface.py").stdout.splitlines()
    released = (SCRIPTS / f"{version}.txt").read_text().splitlines()
    assert len(released) > 200 and [line for line in released if line not in today] == []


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
    assert arrived("module")["version"]() == 1
    assert arrived("portable")["version"]() == 2
    for name in ("function", "isolated_function", "portable_function"):
        assert arrived(name)(21) == 42
    assert arrived("kernel")(2, 3) == 5


def test_options_and_imports(arrived):
    importer = arrived("importer")
    assert importer.get_function("negate", query_imports=True)(1) == -1
    with pytest.raises(ValueError, match="aligned to 16"):
        importer["address"](np.asarray(pyrtmod.empty(8))[1:])
    assert arrived("flag_as_text").reload()["version"]() == 1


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
    assert f"{len(entries)} file(s)" in run("-m", "pyrtmod", "cache").stdout
