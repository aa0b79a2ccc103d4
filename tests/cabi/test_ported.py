"""Idioms of programs that were written for ctypes, and the lengths of their buffers."""

import ctypes
import gc

import numpy as np
import pytest

import pyrtmod
from support import is_mapped

pytestmark = pytest.mark.linux


class StandsFor:
    def __init__(self, value):
        self._as_parameter_ = value


@pytest.fixture(scope="module", params=[False, True], ids=["here", "isolated"])
def either(request):
    with pyrtmod.load_module("c", isolated=request.param) as module:
        yield module


@pytest.fixture
def c():
    return pyrtmod.load_module("c")


def test_an_object_stands_for_its_as_parameter(either):
    assert either.declare("int abs(int)")(StandsFor(StandsFor(-3))) == 3
    show = either.declare("int snprintf(char out[n], size_t n, const char *, ...)")
    out = bytearray(8)
    assert show(StandsFor(out), StandsFor(8), "%s%g", StandsFor(b"a"), StandsFor(1.5)) == 4
    assert out[:4] == b"a1.5"
    with pytest.raises(ValueError, match="room for 8 bytes"):
        show(StandsFor(out), StandsFor(9), "")
    with pytest.raises(TypeError, match=r"argument 2 .* not str"):
        show(out, StandsFor("8"), "")


def test_a_bound_call_keeps_what_owns_the_parameter(c):
    array = np.array([1, 2, 0], "u1")
    length = c.declare("size_t strlen(const char *)").bind(array.ctypes)
    del array
    gc.collect()
    assert length() == 2


def test_void_takes_ctypes_objects_that_have_no_c_type(c):
    address = c.declare("void *memset(void *, int, size_t)")
    context, swapped = ctypes.py_object("data"), (ctypes.c_int.__ctype_be__ * 2)()
    for given in (ctypes.byref(context), ctypes.pointer(context)):
        assert address(given, 0, 0) == ctypes.addressof(context)
    assert address(swapped, 0, 0) == ctypes.addressof(swapped)
    with pytest.raises(TypeError, match="byref"):
        address(context, 0, 0)


@pytest.mark.parametrize("bound", ["n", ".n"])
@pytest.mark.parametrize("text", [b"ab", "ab", bytearray(b"ab"), np.array([97, 98, 0], "u1")])
def test_text_is_held_to_its_length(either, bound, text):
    write = either.declare(f"ssize_t write(int, const char data[{bound}], size_t n)")
    assert write(-1, text, 3) == -1
    with pytest.raises(ValueError, match=r"given as 4, .* declare it as const char \*"):
        write(-1, text, 4)
    with pytest.raises(ValueError, match="given as 4000"):  # whatever the function's name suggests
        either.declare(f"size_t strnlen(const char s[{bound}], size_t n)")(text, 4000)
    assert either.declare("size_t strnlen(const char *s, size_t n)")(text, 4000) == 2


@pytest.mark.parametrize("kind", ["void", "unsigned char", "uint8_t"])
def test_bytes_that_are_not_text_have_no_nul_to_count(either, kind):
    with pytest.raises(ValueError, match=r"room for 2 bytes$"):
        either.declare(f"size_t strnlen(const {kind} s[n], size_t n)")(b"ab", 3)


def test_rows_count_with_their_width(either):
    write = either.declare("ssize_t write(int, const double rows[n][3], size_t n)")
    assert write(-1, np.ones((2, 3)), 2) == -1
    with pytest.raises(ValueError, match="given as 9, but there is only room for 6"):
        write(-1, np.ones((2, 3)), 3)


def test_an_element_stands_for_the_rest_of_its_array(c):
    class Pair(ctypes.Structure):
        _fields_ = [("a", ctypes.c_int), ("b", ctypes.c_int)]

    fill = c.declare("void *memset(void data[.n], int, size_t n)")
    pairs, raw = (Pair * 3)(), bytearray(4)
    fill(ctypes.byref(pairs[1]), 1, 16)
    assert bytes(pairs) == bytes(8) + b"\1" * 16
    fill(ctypes.byref(ctypes.c_char.from_buffer(raw)), 2, 4)
    assert raw == b"\2" * 4
    for given, room in ((pairs[1], 16), (Pair(), 8)):
        with pytest.raises(ValueError, match=f"room for {room} bytes"):
            fill(ctypes.byref(given), 0, 17)


def test_a_c_char_p_keeps_the_bytes_after_a_nul(either):
    compare = either.declare("int memcmp(const void *, const void *, size_t)")
    assert compare(ctypes.c_char_p(b"a\0c"), b"a\0c", 3) == 0


@pytest.mark.parametrize("make", [str, str.encode])
def test_a_callback_returns_text(cc, make):
    source = """int strcmp(const char *, const char *);
    int both(const char *(*name)(int)) {
        const char *first = name(1000), *second = name(2000);
        return first && second && !strcmp(first, "n1000") && !strcmp(second, "n2000");
    }"""
    both = pyrtmod.load_module(cc(source)).declare("int both(const char *(*)(int))")
    assert both(lambda number: make(f"n{number}")) == 1


def test_a_ctypes_callback_given_as_void_keeps_the_library_whose_address_it_got(cc):
    path = cc("static const int table[] = {7, 8}; void give(void (*f)(const int *)) { f(table); }")
    got = []
    note = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int))(got.append)
    pyrtmod.load_module(path).declare("void give(void *)")(note)
    gc.collect()
    assert is_mapped(path) and got[0][1] == 8


def test_a_ctypes_callback_may_take_a_py_object(cc):
    path = cc("void give(void (*f)(void *), void *data) { f(data); }")
    give, got = pyrtmod.load_module(path).declare("void give(void (*)(void *), void *)"), []
    give(ctypes.CFUNCTYPE(None, ctypes.py_object)(got.append), id(give))
    assert got == [give]


@pytest.mark.parametrize("length", ["2 * count", ".count * 2", "TWO * count"])
def test_a_constant_factor_in_a_length_counts(basics, length):
    basics.define("enum { TWO = 2 };")
    total = basics.declare(f"double sum(const double values[{length}], long count)")
    assert total((ctypes.c_double * 4)(1, 2), 2) == 3
    with pytest.raises(ValueError, match="given as 4"):
        total((ctypes.c_double * 3)(), 2)
