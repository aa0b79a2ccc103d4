"""Builtins as users call them."""

import ctypes

import numpy as np
import pytest

from pyrtmod import DataType, Device, NotFoundError, empty, get_global_func
from pyrtmod.arrays.pool import StoragePool


def call(name, *arguments):
    return get_global_func(name if "." in name else f"vm.builtin.{name}")(*arguments)


def test_arrays_and_sequences_are_taken():
    array = np.arange(6, dtype="int64")
    reshaped = call("reshape", array, [2, np.int32(3)])
    array[5] = 9
    assert reshaped.numpy().tolist() == [[0, 1, 2], [3, 4, 9]]
    assert call("reshape", array[::-2], (3, 1)).numpy().tolist() == [[9], [3], [1]]
    assert call("shape_of", array) == (6,)
    assert call("tensor_to_shape", array[:3]) == (0, 1, 2)
    assert call("relax.run.shape_to_tensor", [4, 5]).numpy().tolist() == [4, 5]
    assert np.array_equal(call("to_device", array, 1, 0), array)
    assert call("ensure_zero_offset", array[1:]).data_ptr % 64 == 0
    assert call("copy", array) is array
    call("check_prim_value_info", 1.5, "float32", None)
    with pytest.raises(TypeError, match="expected dtype int8, not int64"):
        call("check_tensor_info", array, 1, "int8", None)
    with pytest.raises(TypeError, match="reshape: expected an array, not list"):
        call("reshape", [1, 2], (2,))


def test_uint1_is_bool():
    call("check_tensor_info", np.zeros(2, bool), 1, DataType("uint1"), None)
    assert empty(3, "uint1").numpy().dtype == bool


@pytest.mark.parametrize(
    ("device", "error", "words"),
    [
        ("cuda:1", ValueError, "cuda is not supported"),
        (Device(7), ValueError, "device type 7 is not supported"),
        ("gpu", ValueError, "unknown device 'gpu'"),
        ("opencl:-1", ValueError, "unknown device"),
        (4, TypeError, "device must be a name"),
    ],
)
def test_a_wrong_device_is_named(device, error, words):
    with pytest.raises(error, match=words):
        empty(1, device=device)


def test_debug_print(capsys):
    call("invoke_debug_func", None, "vm.builtin.debug_print", "f.py:3", np.arange(2, dtype="int8"))
    assert capsys.readouterr().out == "f.py:3: shape = (2,), dtype = int8, data =\n[0 1]\n"


def test_python_functions():
    call("register_py_func", "twice", lambda x: 2 * x)
    assert call("call_py_func", ("twice", (4,))) == call("get_py_func", "twice")(4) == 8
    call("clear_py_func_registry")
    with pytest.raises(NotFoundError, match="twice"):
        call("get_py_func", "twice")


ROW = np.zeros(4, "float32")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("sort", (ROW, ROW, 1, True), "has no axis 1"),
        ("sort", (ROW, np.zeros(4), 0, True), "an output of float32, not float64"),
        ("argsort", (ROW, ROW[:3], 0, True), r"an output of shape \(4,\)"),
        ("argsort_nms", (ROW, np.array(5), ROW, 0, True), "1 counts of at most 4"),
        ("topk", (ROW, ROW, 4, 0, "both", True), "not 1 for 'both'"),
    ],
)
def test_sorting_checks_its_arguments(name, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(f"tvm.contrib.sort.{name}", *arguments)


@pytest.mark.parametrize("ascending", [False, True])
def test_topk_takes_nan_as_largest_however_long_the_row(ascending):
    row = np.random.default_rng(0).standard_normal(1000)
    row[[5, 70]] = np.nan
    order, top = np.zeros(1000, "int64"), np.zeros(4, "int64")
    call("tvm.contrib.sort.argsort", row, order, 0, ascending)
    call("tvm.contrib.sort.topk", row, top, 4, 0, "indices", ascending)
    assert top.tolist() == order[:4].tolist()
    assert (order[-2:] if ascending else order[:2]).tolist() == [5, 70]


def test_clearing_the_memory_manager_frees_idle_blocks_only():
    pool = StoragePool(64, 1 << 20)
    kept, idle = pool.take(1 << 16), pool.take(1 << 16)
    ctypes.memset(kept.address, 7, kept.size)
    del idle
    (spare,) = pool._spare.values()
    assert len(spare) == 1
    call("vm.builtin.memory_manager.clear")
    assert not spare and ctypes.string_at(kept.address, kept.size) == b"\7" * kept.size


def test_a_pool_reuses_blocks_and_keeps_within_its_budget():
    pool = StoragePool(64, 1 << 20)
    assert len({pool.take(1 << 16).address for _ in range(5)}) == 1
    for sizes in ([1 << 18] * 9, range(1 << 16, 1 << 21, 1 << 16)):
        lent = [pool.take(size) for size in sizes]
        lent.clear()
        assert sum(block.size for spare in pool._spare.values() for block in spare) <= 1 << 20
