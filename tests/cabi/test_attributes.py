"""Attributes that change a layout or a call are honoured or refused. The compiler is the oracle."""

import ctypes
import re
import sys
import sysconfig

import pytest
from apple import tool

import pyrtmod
from pyrtmod.cabi.ffi.registers import stand_in_for

pytestmark = pytest.mark.linux

HEADER = """
#include <stddef.h>
typedef float wide __attribute__((vector_size(32)));
typedef struct { char c; wide v; char after; } vectors;
typedef struct __attribute__((scalar_storage_order("big-endian"))) {
    int number; unsigned short pair[2]; double real; unsigned high : 3; int low : 9; char *text;
    struct { short inner; } own_order;
} network;
size_t size_of_vectors(void), offset_of_after(void);
void fill(network *n);
network doubled(network n);
typedef struct { double _Complex z; } boxed;
typedef struct { float _Complex z; int n; } mixed;
double real_of(boxed b, mixed m);
void conjugate(double _Complex *z);
"""
BODIES = """
size_t size_of_vectors(void) { return sizeof(vectors); }
size_t offset_of_after(void) { return offsetof(vectors, after); }
void fill(network *n) { n->number = 1; n->pair[1] = 2; n->real = 2.5; n->high = 5; n->low = -7; n->own_order.inner = 3; }
network doubled(network n) { n.number *= 2; n.low *= 2; return n; }
double real_of(boxed b, mixed m) { return __real__ b.z + __imag__ m.z + m.n; }
void conjugate(double _Complex *z) { *z = ~*z; }
"""


def test_a_vector_is_aligned_as_gcc_does(own):
    assert (ctypes.sizeof(own.c.vectors), own.c.vectors.after.offset) == (
        own.c.size_of_vectors(),
        own.c.offset_of_after(),
    )


def test_the_other_byte_order(own):
    own.c.fill(theirs := own.c.network())
    ours = own.c.network(1, [0, 2], 2.5, 5, -7, None, (3,))
    assert bytes(ours) == bytes(theirs) and repr(ours) == repr(theirs)
    assert (theirs.number, theirs.pair[1], theirs.real, theirs.high, theirs.low) == (1, 2, 2.5, 5, -7)
    assert (own.c.doubled(ours).number, own.c.doubled(ours).low) == (2, -14)


@pytest.mark.skipif(not sysconfig.get_platform().endswith("x86_64"), reason="only x86-64 has ms_abi")
def test_another_convention_is_refused_wherever_it_is_named(own):
    own.define("""
        typedef __attribute__((ms_abi)) int foreign(int);
        foreign real_of;
        typedef struct { foreign *run; } table;
    """)
    with pytest.raises(pyrtmod.NotFoundError, match="ms_abi"):
        _ = own.c.real_of
    with pytest.raises(TypeError, match="ms_abi"):
        own.c.table(abs)
    with pytest.raises(TypeError, match="ms_abi"):
        own.c.table(int(own.c.fill)).run(1)
    with pytest.raises(TypeError, match="expected"):
        own.c.table(own.declare("int fill(int)"))


if sys.version_info >= (3, 14):

    def test_ctypes_own_complex_types(own):
        class Boxed(ctypes.Structure):
            _fields_ = [("z", ctypes.c_double_complex)]

        class Mixed(ctypes.Structure):
            _fields_ = [("z", ctypes.c_float_complex), ("n", ctypes.c_int)]

        real_of = own.declare("double real_of(B, M)", types={"B": Boxed, "M": Mixed})
        assert [real_of(Boxed(1 + 2j), Mixed(3 + 4j, 10)) for _ in range(2)] == [15, 15]
        z = ctypes.c_double_complex(1 + 2j)
        for spelling in (z, ctypes.byref(z), ctypes.pointer(z)):
            own.c.conjugate(spelling)
        assert z.value == 1 - 2j


@pytest.mark.toolchain
@pytest.mark.parametrize("members", ["char a[3];", "short a;", "int a, b, c;", "char a; long b;", "float a, b, c;"])
def test_small_structures_take_the_stack_that_clang_gives_them_on_apple(own, members, tmp_path):
    (source := tmp_path / "small.c").write_text(f"typedef struct {{ {members} }} small; void take(small s) {{}}")
    code = tool("clang", "--target=arm64-apple-macos13", "-S", "-emit-llvm", "-o", "-", source)
    count, part = re.search(r"@take\(\[?(?:(\d) x )?(i64|float)", code).groups()
    own.define(f"typedef struct {{ {members} }} small;")
    stand_in, unit = stand_in_for(own.c_type("small"), "aarch64"), 8 if part == "i64" else 4
    assert (ctypes.sizeof(stand_in), ctypes.alignment(stand_in)) == (int(count or 1) * unit, unit)
