import array
import mmap

import numpy as np
import pytest

import pyrtmod
from pyrtmod.arrays.staging import Policy, Staging


def aligned(values):
    return np.asarray(pyrtmod.tensor(np.asarray(values, "float32")))


@pytest.fixture(params=["packed_leaf", "ffi_leaf"])
def path(request, lib):
    return lib(request.param)


@pytest.fixture
def leaf(path):
    return pyrtmod.load_module(path)


def test_borrowed_when_safe(leaf, path):
    values = aligned(range(64))
    wanted = 128 if "packed" in path.name else 64
    for _ in range(4):  # the later rounds take the fast path
        for start in (0, 1, 16, 32):
            view = values[start:]
            assert (leaf["address"](view) == view.ctypes.data) == (4 * start % wanted == 0)
    assert pyrtmod.load_module(path, alignment=4)["address"](values[1:]) == values[1:].ctypes.data
    with mmap.mmap(-1, 4096) as memory:
        assert leaf["address"](memory) % 4096 == 0


@pytest.mark.parametrize("wrap", [lambda view: view, pyrtmod.from_dlpack])
@pytest.mark.parametrize("cut", [np.s_[:4], np.s_[1:5], np.s_[::2, ::-3], np.s_[:, 1], np.s_[3, 3, ...], np.s_[:0]])
def test_any_view_gives_the_right_answer(leaf, cut, wrap):
    a, out = aligned(np.arange(81).reshape(9, 9)), aligned(np.zeros((9, 9)))
    for _ in range(3):
        leaf["vadd"](*map(wrap, [aligned([1])] * 3))
    for transpose in (np.asarray, np.transpose):
        out[:], expected = 0, np.zeros((9, 9))
        transpose(expected)[cut] = 2 * a[cut]
        leaf["vadd"](wrap(a[cut]), wrap(a[cut]), wrap(transpose(out)[cut]))
        assert np.array_equal(out, expected)


def test_one_array_passed_twice_stays_one(leaf):
    values = aligned(range(8))
    assert leaf["same"](values[1::2], values[1::2])
    leaf["vadd"](values[1:], values[1:], values[1:])
    assert values.tolist() == list(range(0, 16, 2))


@pytest.mark.parametrize(("source", "target"), [(1, 0), (1, 2), (2, 1), (0, 1)])
def test_an_untouched_input_never_overwrites_an_overlapping_output(leaf, source, target):
    values, expected = aligned(range(10)), np.arange(10.0)
    expected[target : target + 8] = expected[source : source + 8].copy()
    leaf["copy"](values[source : source + 8], values[target : target + 8])
    assert np.array_equal(values, expected)


def test_a_change_from_outside_during_the_call_is_not_undone(kernels):
    values = aligned([1, 1, 1])
    pyrtmod.register_func("test.callback", lambda copy: values.fill(7))
    kernels["forward"](values[1:])
    assert values.tolist() == [7, 7, 7]


def test_writes_to_overlapping_copies_are_refused(kernels):
    values = aligned([0] * 4)
    pyrtmod.register_func("test.callback", lambda a, b: a.numpy().fill(1) or b.numpy().fill(1))
    with pytest.raises(ValueError, match="overlap"):
        kernels["forward"](values[1:], values[2:])
    assert not values.any()


def test_read_only_arrays_are_never_modified(leaf):
    frozen, out = aligned([1, 2]), array.array("f", [0, 0])
    frozen.flags.writeable = False
    leaf["vadd"](frozen, np.broadcast_to(np.float32(1), 2), out)
    assert out.tolist() == [2, 3]
    with pytest.raises(ValueError, match="argument 2 is read-only"):
        leaf["copy"](out, frozen)
    assert frozen.tolist() == [1, 2]


def test_a_failed_call_writes_nothing_back(leaf):
    out = aligned([0, 0, 0])
    with pytest.raises(Exception, match="failed after writing"):
        leaf["copy"](aligned([1, 2]), out[1:], True)
    assert not out.any()


def test_staging_modes_and_bind(leaf, path):
    values = aligned(range(8))
    strict = pyrtmod.load_module(path, staging="error")
    frozen = np.broadcast_to(values, 8)
    for view, reason in ((values[1:], "aligned"), (values[::2], "compact"), (frozen, "read-only")):
        for call in (strict["address"], leaf["address"].bind):
            with pytest.raises(ValueError, match=rf"address\(\) argument 1.*{reason}"):
                call(view)
        assert pyrtmod.load_module(path, staging="off")["address"](view) == view.ctypes.data
    double = leaf["vadd"].bind(values, values, values)
    assert (double(), double(), values[1]) == (None, None, 4)


def test_the_shortcut_for_small_arrays_keeps_the_promises():
    values, staging = aligned(range(20)), Staging(Policy(64))
    for other in (values, values[1::2], np.broadcast_to(values[1:], 19), values[1:1], aligned(range(9000))[1:], [1]):
        assert staging.admit_small(other, "other") is None
    read, written = staging.admit_small(values[1:9], "read"), staging.admit_small(values[5:13].reshape(2, 4), "written")
    assert read.data_ptr % 64 == 0 and read.numpy().tolist() == list(range(1, 9))
    assert staging.admit(pyrtmod.from_dlpack(values[1:9]), "again") is read
    written.numpy()[:] = values[1] = -1
    staging.finish()
    assert values[:14].tolist() == [0, -1, 2, 3, 4, *[-1] * 8, 13]
    read.numpy()[0] = 7
    with pytest.raises(ValueError, match="read and written, which overlap"):
        staging.finish()


def test_bool_is_spelled_as_the_convention_expects(leaf, path):
    mask = pyrtmod.empty(4, "bool")
    for value in [mask] * 3 + [np.asarray(mask)] * 3:
        assert leaf["dtype"](value) == (101 if "packed" in path.name else 608)
