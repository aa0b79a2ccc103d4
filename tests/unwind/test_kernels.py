"""TVM kernels, and the libraries that they link."""

import pytest

import pyrtmod
from pyrtmod import CallError, ClosedError, NativeExitError
from support import FIXTURES, build

pytestmark = [pytest.mark.linux, pytest.mark.glibc]


@pytest.fixture
def load_kernels(copy_of, path, tmp_path):
    def load(*flags):
        linked = path, copy_of("throwing.cc", "-std=c++17", "-O2")
        source = FIXTURES / "unwind" / "kernels.c"
        return pyrtmod.load_module(build["compile_library"](source, tmp_path / "kernels.so", *flags, *linked))

    return load


@pytest.mark.parametrize("flags", [("-DFFI",), ("-DFFI", "-DSLOTS", "-DLEAF"), ("-DSLOTS",)], ids=str)
def test_a_kernel_raises_on_each_of_its_paths(load_kernels, flags):
    kernels = load_kernels(*flags)
    attempt = kernels["attempt_with"]
    for _ in range(4):  # by then it has a fast path
        assert attempt(99) == 99
        with pytest.raises(CallError, match="not a number"):
            attempt(0)
    with pytest.raises(MemoryError):
        attempt.bind(4)()
    with pytest.raises(NativeExitError, match=r"exit\(2\)"):
        kernels["leave_with"](2)
    with pytest.raises(ClosedError):
        attempt(99)


def test_a_parallel_loop_raises(load_kernels):
    in_parallel = load_kernels("-DFFI")["attempt_in_parallel"]
    with pytest.raises(CallError, match="no more tea"):
        in_parallel(1)
    assert in_parallel(99) is None
