"""TVM kernels, and the libraries that they link."""

import shutil

import numpy as np
import pytest
from tvm_builds import built_by_tvm

import pyrtmod
from pyrtmod import CallError, ClosedError, NativeExitError
from pyrtmod.tvm.relax.replay import RUNS_BEFORE_REPLAY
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


@pytest.mark.peers
@pytest.mark.parametrize("mode", ["bytecode", "compiled"])
@pytest.mark.parametrize("good_runs", [0, RUNS_BEFORE_REPLAY + 2], ids=["interpreted", "replayed"])
def test_a_model_that_tvm_compiled(cc, copy_of, path, tmp_path, mode, good_runs):
    shutil.unpack_archive(built_by_tvm("compile_leaving.py") / f"{mode}.tar", tmp_path)
    model = cc("", *tmp_path.glob("*.o"), path, copy_of("throwing.cc", "-std=c++17", "-O2"))

    def run(main, kind=99, status=-1):
        return np.from_dlpack(main(np.array([kind, status], "int32"))).tolist()

    main = pyrtmod.load_module(model)["main"]
    for error, message, inputs in [
        (CallError, "no more tea", {"kind": 1}),
        (NativeExitError, r"exit\(2", {"status": 2}),
    ]:
        assert [run(main) for _ in range(good_runs)] == [[198, -2]] * good_runs
        with pytest.raises(error, match=message):
            run(main, **inputs)
    with pytest.raises(ClosedError):
        run(main)
    assert run(pyrtmod.load_module(model)["main"]) == [198, -2]
