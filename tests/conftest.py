import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from tvm_builds import built_by_tvm

import pyrtmod
from pyrtmod import registry
from support import CORPUS, FIXTURES, MUSL, SUFFIX, WINDOWS, build, unavailable


def pytest_configure(config):
    if "PYRTMOD_TEST_BUILDS" not in os.environ:  # the workers of xdist inherit it
        folder = tempfile.TemporaryDirectory(prefix="pyrtmod-builds-")
        os.environ["PYRTMOD_TEST_BUILDS"] = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_collection_modifyitems(config, items):
    is_linux = sys.platform == "linux"
    applies = {"linux": is_linux, "glibc": is_linux and not MUSL, "musl": MUSL, "windows": WINDOWS}
    applies["unloads"] = not MUSL
    other = [item for item in items if not all(applies.get(mark.name, True) for mark in item.iter_markers())]
    config.hook.pytest_deselected(items=other)
    items[:] = [item for item in items if item not in other]


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    """No test sees the user's folders, or what another test registered."""
    monkeypatch.setenv("PYRTMOD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user-data"))
    monkeypatch.setenv("XDG_DATA_DIRS", str(tmp_path / "site-data"))
    for name in ("PYRTMOD_LIBRARY_PATH", "PYRTMOD_PLUGIN_PATH", "PYRTMOD_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    before = dict(registry._entries)
    yield
    for name in set(registry._entries) - set(before):
        pyrtmod.remove_global_func(name)
    registry._entries.update(before)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The shared build of a recipe. Load `lib`'s copy instead, since mappings carry state."""
    folder = Path(os.environ.get("PYRTMOD_TEST_PREBUILT") or tmp_path_factory.mktemp("built"))
    return lambda name: build["compile_recipe"](name, folder, SUFFIX)


@pytest.fixture
def lib(built, tmp_path):
    def copy(recipe, name=None):
        destination = tmp_path / (name or built(recipe).name)
        destination.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(built(recipe), destination))

    return copy


@pytest.fixture
def cc(tmp_path):
    """Compile a few lines, for a library that only one test needs."""
    numbers = itertools.count()

    def compile_text(text, *flags, name=None, language="c"):
        source = tmp_path / f"source{next(numbers)}.{language}"
        source.write_text(text)
        output = tmp_path / (name or f"lib{source.stem}.so")
        output.parent.mkdir(parents=True, exist_ok=True)
        return build["compile_library"](source, output, "-Wl,-z,lazy", *flags)

    return compile_text


@pytest.fixture
def mingw(tmp_path, monkeypatch):
    """Cross-compile one of the C fixtures to a DLL."""
    compiler = "x86_64-w64-mingw32-gcc"
    if not shutil.which(compiler):
        unavailable("needs mingw-w64")
    monkeypatch.setenv("CC", compiler)
    return lambda name, *flags: build["compile_library"](FIXTURES / "c" / f"{name}.c", tmp_path / f"{name}.dll", *flags)


@pytest.fixture
def basics(lib):
    return pyrtmod.load_module(lib("basics"))


@pytest.fixture(
    params=[
        "packed_slots",
        "ffi_slots",
        pytest.param("packed_symbols", marks=pytest.mark.linux),
        pytest.param("ffi_symbols", marks=pytest.mark.linux),
    ]
)
def kernels_path(request, lib):
    return lib(request.param)


@pytest.fixture
def kernels(kernels_path):
    return pyrtmod.load_module(kernels_path)


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        unavailable("the libraries of classic TVM are absent; set PYRTMOD_TEST_CORPUS")
    return CORPUS


@pytest.fixture
def compiled(tmp_path):
    return Path(shutil.copytree(built_by_tvm("compile_cases.py"), tmp_path / "compiled"))
