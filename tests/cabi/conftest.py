import shutil

import pytest

import pyrtmod
from support import build


@pytest.fixture(scope="module")
def compiled_once(request, tmp_path_factory):
    """The library that a test file's HEADER and BODIES make."""
    source = tmp_path_factory.mktemp("own") / "own.c"
    source.write_text(request.module.HEADER + request.module.BODIES)
    return build["compile_library"](source, source.with_name("libown.so"), "-w")


@pytest.fixture
def load_own(request, compiled_once, tmp_path):
    """Loads a fresh copy of that library, with its header defined."""
    path = shutil.copy(compiled_once, tmp_path)

    def load(**options):
        module = pyrtmod.load_module(path, **options)
        module.define(request.module.HEADER)
        return module

    return load


@pytest.fixture
def own(load_own):
    return load_own()
