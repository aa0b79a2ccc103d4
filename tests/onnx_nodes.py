"""Run the ONNX node tests that TVM got right, with no TVM, and compare with TVM bit for bit.

python fixtures/tvm/compile_onnx.py FOLDER
python tests/onnx_nodes.py FOLDER
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import pyrtmod
from pyrtmod.tvm.relax.replay import RUNS_BEFORE_REPLAY


def arrays_of(value):
    if isinstance(value, tuple) and not all(isinstance(item, int) for item in value):
        return [array for item in value for array in arrays_of(item)]
    return [np.array(value, "int64") if isinstance(value, tuple) else np.asarray(value)]


def check(recording):
    inputs, expected = pickle.loads(recording.read_bytes())
    with pyrtmod.load_module(recording.with_suffix(".so")) as model:
        # The first runs are interpreted, and the last two replayed.
        runs = [model["main"](*inputs) for _ in range(RUNS_BEFORE_REPLAY + 2)]
    for outputs in runs:
        for got, wanted in zip(arrays_of(outputs), expected, strict=True):
            assert got.shape == wanted.shape, (got.shape, wanted.shape)
            assert got.tobytes() == wanted.tobytes(), (got, wanted)
            assert got.dtype == wanted.dtype or not got.size, (got.dtype, wanted.dtype)


def main(folder):
    sys.modules["tvm"] = sys.modules["tvm_ffi"] = None
    recordings, failures = sorted(folder.glob("*.pickle")), 0
    for recording in recordings:
        try:
            check(recording)
        except Exception as error:
            failures += 1
            print(f"{recording.stem}: {type(error).__name__}: {error}")
    print(f"{len(recordings) - failures} of {len(recordings)} passed")
    return failures > 0 or not recordings


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
