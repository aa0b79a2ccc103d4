"""The scripts that record TVM's own tests and make their calls again, on a test in the same style."""

import pickle

import pytest
from tvm_builds import run_fixture

from support import ROOT, need, run

pytestmark = [pytest.mark.linux, pytest.mark.peers]
TEST = """
import numpy as np, pytest, tvm
from tvm import relax
from tvm.script import ir as I, relax as R

@I.ir_module
class Model:
    @R.function(pure=False)
    def main(x: R.Tensor((2,), "float32")):
        return R.call_packed("test.negate", R.add(x, x), ty_args=R.Tensor((2,), "float32"))

def test_main():
    tvm.register_global_func("test.negate", lambda x: tvm.runtime.tensor(-x.numpy()), override=True)
    vm = relax.VirtualMachine(relax.build(Model, "llvm"), tvm.cpu())
    assert vm["main"](tvm.runtime.tensor(np.ones(2, "float32"))).numpy()[0] == -2
    with pytest.raises(Exception):
        vm["main"](tvm.runtime.tensor(np.ones(3, "float32")))
"""


def test_both_modes_are_recorded_and_a_difference_is_found(tmp_path):
    need("tvm")
    tests, folder = tmp_path / "tests" / "python" / "relax", tmp_path / "recorded"
    tests.mkdir(parents=True)
    (tests / "test_vm_demo.py").write_text(TEST)
    done = run_fixture("record_vm_tests.py", folder, tmp_path)
    assert [b"__vmtir__" in path.read_bytes() for path in sorted(folder.glob("*.so"))] == [False, True], done
    assert run(ROOT / "tests" / "vm_calls.py", folder).stdout == "4 of 4 calls passed\n"
    recording = next(folder.glob("*.pickle"))
    functions, calls = pickle.loads(recording.read_bytes())
    calls[0]["result"] += 1
    recording.write_bytes(pickle.dumps((functions, calls)))
    assert run(ROOT / "tests" / "vm_calls.py", folder).stdout.endswith("\n3 of 4 calls passed\n")
