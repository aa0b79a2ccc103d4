import functools
import shutil

import pytest
from leaving import Functions

from support import FIXTURES, build


@pytest.fixture(scope="session")
def compiled_once(tmp_path_factory):
    @functools.cache
    def compile_source(source, *flags):
        output = tmp_path_factory.mktemp("unwind") / "library.so"
        return build["compile_library"](FIXTURES / "unwind" / source, output, "-w", "-pthread", "-Wl,-z,lazy", *flags)

    return compile_source


@pytest.fixture
def copy_of(compiled_once, tmp_path):
    """Each test has its own file, since a stopped library stays."""

    def copy(source, *flags, name=None):
        return shutil.copy(compiled_once(source, *flags), tmp_path / f"lib{name or source.partition('.')[0]}.so")

    return copy


@pytest.fixture
def path(copy_of):
    return copy_of("leaving.c")


@pytest.fixture
def c(path):
    return Functions(path)
