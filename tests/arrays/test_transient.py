"""What a callback keeps of the tensors that a kernel shows it."""

import gc

import numpy as np
import pytest

import pyrtmod
from pyrtmod.arrays.transient import TransientTensors

EXPORTS = [pyrtmod.Tensor.numpy, np.asarray, np.from_dlpack]


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[1:], np.s_[::2]])
def test_a_kept_view_keeps_its_value(kernels, export, size, cut):
    kept = []
    pyrtmod.register_func("test.callback", lambda tensor: kept.append(export(tensor)))
    for value in range(6):
        kernels["forward"](pyrtmod.tensor(np.full(size, value, "float32")).numpy()[cut])
        gc.collect(0)
    assert [set(view.tolist()) for view in kept] == [{value} for value in range(6)]


def test_writes_through_a_view_reach_the_caller(kernels):
    values = pyrtmod.empty(4).numpy()
    pyrtmod.register_func("test.callback", lambda a, b: np.add(a, 1, out=b.numpy()).sum() + a.numpy().sum())
    for round in range(1, 6):
        assert kernels["forward"](values, values) == 8 * round and set(values) == {round}


def test_scratch_is_copied_and_only_changes_go_back():
    scratch = np.arange(8.0)
    low, high, reversed_ = (pyrtmod.from_dlpack(part) for part in (scratch[:4], scratch[3:], scratch[::-1]))
    with TransientTensors([low, high, reversed_]):
        kept = low.numpy()
        kept[3] = -1
        scratch[0] = -2  # as another thread of the kernel might
        assert high.numpy()[0] == reversed_.numpy()[4] == -1
    assert scratch.tolist() == [-2, 1, 2, -1, 4, 5, 6, 7]
    scratch[:] = 0
    assert kept.tolist() == [0, 1, 2, -1]
    with pytest.raises(pyrtmod.ClosedError):
        low.numpy()


def test_lasting_memory_is_shared():
    argument = pyrtmod.empty(8)
    with TransientTensors([shown := pyrtmod.from_dlpack(argument.numpy()[2:])], [argument]):
        assert np.shares_memory(shown.numpy(), argument.numpy())
