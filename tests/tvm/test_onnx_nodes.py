"""A sample of the ONNX package's node tests. tests/onnx_nodes.py tells how to run them all."""

import pytest

from support import FIXTURES, ROOT, need, run

pytestmark = [pytest.mark.linux, pytest.mark.peers]
OPERATORS = ("Unique", "NonZero", "TopK", "NonMaxSuppression", "Squeeze", "Gemm", "Where", "Conv")


def test_a_seeded_sample(tmp_path):
    need("tvm"), need("onnx")
    done = run(FIXTURES / "tvm" / "compile_onnx.py", tmp_path, *OPERATORS, "--sample", 30)
    assert done.returncode == 0, done.stderr
    names = [path.stem for path in tmp_path.glob("*.pickle")]
    assert len(names) >= 15 and any("unique" in name for name in names), names
    done = run(ROOT / "tests" / "onnx_nodes.py", tmp_path)
    assert done.stdout.strip() == f"{len(names)} of {len(names)} passed", done.stderr
