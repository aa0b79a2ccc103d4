"""DLPack's IS_COPIED flag."""

import ctypes

import numpy as np
import pytest

import pyrtmod

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Copying:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options, copy=True)


@pytest.mark.parametrize(("copy", "flags"), [(None, 0), (False, 0), (True, 2)])
def test_a_copy_says_so(copy, flags):
    capsule = pyrtmod.empty(3).__dlpack__(max_version=(1, 0), copy=copy)
    start = capsule_pointer(capsule, b"dltensor_versioned")
    assert ctypes.c_uint64.from_address(start + 24).value == flags


def test_c_may_read_a_copy_but_not_write_to_it(basics):
    values = Copying(np.ones(2))
    assert basics.declare("double sum(const double *, long)")(values, 2) == 2
    with pytest.raises(TypeError, match="gave a copy"):
        basics.declare("void fill(double *, long, double)")(values, 2, 0.0)


def test_a_kernel_may_read_a_copy_but_not_write_to_it(kernels):
    ones, out = Copying(np.ones(4, "float32")), np.zeros(4, "float32")
    kernels["vadd"](ones, ones, out)
    assert out.tolist() == [2] * 4
    with pytest.raises(ValueError, match="gave a copy"):
        kernels["vadd"](out, out, ones)


def test_a_copy_that_was_asked_for_is_writable():
    capsule = np.ones(2).__dlpack__(max_version=(1, 0), copy=True)
    assert pyrtmod.from_dlpack(capsule).numpy().flags.writeable
