"""A sample of the ONNX package's node tests. tests/onnx_nodes.py tells how to run them all."""

import pytest
from tvm_builds import built_by_tvm

from support import ROOT, need, run

pytestmark = [pytest.mark.linux, pytest.mark.peers]
OPERATORS = ("Unique", "NonZero", "TopK", "NonMaxSuppression", "Squeeze", "Gemm", "Where", "Conv")


def test_a_seeded_sample():
    need("onnx")
    folder = built_by_tvm("compile_onnx.py", *OPERATORS, "--sample", 30)
    names = [path.stem for path in folder.glob("*.pickle")]
    assert len(names) >= 15 and any("unique" in name for name in names), names
    done = run(ROOT / "tests" / "onnx_nodes.py", folder)
    assert done.stdout.strip() == f"{len(names)} of {len(names)} passed", done.stderr
