import ctypes
import gc
import weakref

import numpy as np
import pytest

import pyrtmod
from support import WINDOWS, is_mapped


def explode(*arguments):
    raise KeyError("from the callback")


def test_qsort():
    qsort = pyrtmod.load_module("msvcrt" if WINDOWS else "c").declare(
        "void qsort(void *base, size_t n, size_t size, int (*compare)(const int *, const int *));"
    )
    values = np.array([3, 1, 2, 0], "int32")
    qsort(values, 4, 4, lambda a, b: a[0] - b[0])
    assert values.tolist() == [0, 1, 2, 3]
    calls = []
    with pytest.raises(KeyError, match="from the callback"):
        qsort(values, 4, 4, lambda a, b: explode(calls.append(1)))
    assert calls == [1]


def test_a_stored_callback_lives_as_long_as_the_module(lib):
    path = lib("basics")
    module = pyrtmod.load_module(path)
    fire = module.declare("int fire(int)")

    def callback(value, keeps_a_cycle=module):
        return 10 // value

    alive = weakref.ref(callback)
    module.declare("void store(int (*)(int))")(callback)
    del callback
    gc.collect()
    assert fire(5) == 2
    with pytest.raises(ZeroDivisionError):
        fire(0)
    del module, fire
    for _ in range(3):
        gc.collect()
    assert alive() is None and not is_mapped(path)


def test_a_callback_on_the_librarys_own_thread(basics):
    apply = basics.declare("int apply_on_thread(int (*)(int), int)")
    assert apply(lambda value: value + 1, 1) == 2
    with pytest.raises(KeyError):
        apply(explode, 1)


def test_modules_of_one_file_share_its_callbacks(basics):
    fire = pyrtmod.load_module(basics.library.path).declare("int fire(int)")
    basics.declare("void store(int (*)(int))")(explode)
    with pytest.raises(KeyError):
        fire(1)


def test_results_are_checked(basics):
    apply = basics.declare("int apply(int (*)(int), int)")
    with pytest.raises(TypeError, match="callback's result"):
        apply(lambda value: None, 1)
    with pytest.raises(OverflowError):
        apply(lambda value: 1 << 40, 1)
    with pytest.raises(TypeError, match="expected a callable"):
        apply(b"code", 1)


def test_nested_calls_and_ctypes_callbacks(basics):
    apply = basics.declare("int apply(int (*)(int), int)")

    def recovering(value):
        with pytest.raises(KeyError):
            apply(explode, value)
        return apply(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs), value)

    assert apply(recovering, -4) == 4
