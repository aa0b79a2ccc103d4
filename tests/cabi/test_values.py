"""Values that are easy to get wrong on their way to C and back."""

import array
import ctypes
import gc
import sys
import sysconfig
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import pyrtmod
from support import is_mapped

pytestmark = pytest.mark.linux

SOURCE = r"""
#include <stddef.h>
#include <string.h>
static const int table[] = {7, 8};
static const void *held;
struct view { const int *items; int count; };
enum flags { TOP = 0x80000000u };
int add(int a, int b) { return a + b; }
const char *greeting(void) { return "hello"; }
const int *numbers(void) { return table; }
void numbers_into(const int **out) { *out = table; }
struct view view(void) { return (struct view){table, 2}; }
void view_into(struct view *out) { *out = view(); }
void visit(void (*each)(const int *)) { each(table); }
void release(void *pointer) {}
char high_char(void) { return (char)200; }
int high_char_in_c(void) { return high_char(); }
int is_top(enum flags f) { return f == TOP; }
size_t address(const void *p) { return (size_t)p; }
double second(const double *p) { return p[1]; }
void hold(const void *p) { held = p; }
const void *give_back(void) { return held; }
void text(void (*each)(const char *, long), long n) { each("ab\0cd", n); }
void no_text(void (*each)(const char *, long)) { each(0, 3); }
"""


class View(ctypes.Structure):
    _fields_ = (("items", ctypes.POINTER(ctypes.c_int)), ("count", ctypes.c_int))


@pytest.fixture
def path(cc):
    return cc(SOURCE)


@pytest.fixture
def mod(path):
    return pyrtmod.load_module(path)


@pytest.mark.unloads
@pytest.mark.parametrize(
    ("prototype", "options", "arguments", "stays"),
    [
        ("int add(int, int)", {}, (1, 2), False),
        ("const char *greeting(void)", {}, (), False),
        ("const int *numbers(void)", {"release": "release"}, (), False),
        ("size_t address(void *)", {}, (bytearray(8),), False),
        ("size_t address(const View *)", {}, (View(),), False),
        ("const int *numbers(void)", {}, (), True),
        ("void *numbers(void)", {}, (), True),
        ("void numbers_into(const int **)", {}, (ctypes.c_void_p(),), True),
        ("View view(void)", {}, (), True),
        ("void view_into(View *)", {}, (View(),), True),
        ("void view_into(void *)", {}, (ctypes.pointer(View()),), True),
        ("void visit(void (*)(const int *))", {}, (lambda items: None,), True),
    ],
)
@pytest.mark.parametrize("bound", [False, True])
def test_a_library_stays_once_an_address_came_out(path, prototype, options, arguments, stays, bound):
    function = pyrtmod.load_module(path).declare(prototype, types={"View": View}, **options)
    function.bind(*arguments)() if bound else function(*arguments)
    del function
    gc.collect()
    assert is_mapped(path) == stays


@pytest.mark.parametrize(
    ("kind", "word", "expected"),
    [
        ("char", "plain", b"plain" * 9),
        ("char", "né", "né".encode() * 9),
        ("char", "\udcff", b"\xff" * 9),
        ("wchar_t", "né", "né" * 9),
    ],
    ids=["ascii", "accents", "surrogates", "wide"],
)
@pytest.mark.parametrize("make", [str, Path])
def test_kept_text_stays_valid(mod, kind, word, expected, make):
    kept, other = make(word * 9), mod.declare(f"size_t address(const {kind} *)")
    mod.declare(f"void hold(const {kind} *)")(kept)
    for number in range(2000):
        other(make(f"{word}{number:0{8 * len(word)}}"))
    assert other(kept) == mod.declare("size_t give_back(void)")()
    assert mod.declare(f"const {kind} *give_back(void)")() == expected


def test_dropped_text_is_freed(mod):
    wide, narrow = (mod.declare(f"void hold(const {kind} *)") for kind in ("wchar_t", "char"))
    tracemalloc.start()
    try:
        for number in range(3000):
            text = f"\udcff{number:0300}"
            wide(text), narrow(text)
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert used < 200_000


@pytest.mark.parametrize("spell", [lambda p: p, ctypes.byref, ctypes.pointer])
@pytest.mark.parametrize("ctype", [ctypes.c_void_p, ctypes.POINTER(ctypes.c_int)])
@pytest.mark.parametrize("declared", ["void **", "const int **"])
def test_out_pointers(mod, declared, ctype, spell):
    out = ctype()
    mod.declare(f"void numbers_into({declared})")(spell(out))
    assert ctypes.cast(out, ctypes.c_void_p).value == mod.declare("void *numbers(void)")()


def test_a_pointer_to_a_pointer_is_passed_by_reference_for_three_stars(mod):
    out = ctypes.POINTER(ctypes.c_void_p)()
    assert mod.declare("size_t address(void ***)")(out) == ctypes.addressof(out)


def test_char_has_the_sign_that_c_gives_it(mod):
    assert mod.declare("char high_char(void)")() == mod.declare("int high_char_in_c(void)")()


def test_an_enum_may_be_unsigned(mod):
    is_top = mod.declare("int is_top(enum flags)")
    assert (is_top(0x80000000), is_top.bind(0x80000000)(), is_top(-1)) == (1, 1, 0)
    with pytest.raises(OverflowError):
        is_top(1 << 32)


def test_an_empty_array_is_aligned(mod):
    address = mod.declare("size_t address(const double *)")
    for empty in (array.array("d"), np.zeros(9, "u1")[1:1].view("f8")):
        assert address(empty) and address(empty) % 8 == 0


def test_a_fortran_array_is_passed_as_it_lies(mod):
    matrix = np.asfortranarray([[1.0, 2, 3], [4, 5, 6]])
    for spelling in (matrix, pyrtmod.from_dlpack(matrix)):
        assert mod.declare("double second(double *)")(spelling) == 4
        assert mod.declare("size_t address(void *)")(spelling) == matrix.ctypes.data


def test_bit_fields_that_ctypes_misplaces_are_refused(cc):
    class Mixed(ctypes.Structure):
        _fields_ = (("a", ctypes.c_uint, 3), ("b", ctypes.c_ushort, 16))

    class Outer(ctypes.Structure):
        _fields_ = (("inner", Mixed),)

    mod = pyrtmod.load_module(cc("struct m {unsigned a:3; unsigned short b:16;}; int b(struct m *m) {return m->b;}"))
    for value in (Mixed(b=42), Outer(Mixed(b=42))):
        if sys.version_info >= (3, 14):
            assert mod.declare("int b(T *)", types={"T": type(value)})(value) == 42
        else:
            with pytest.raises(ValueError, match=r"bit-fields of .* define\(\)"):
                mod.declare("int b(T *)", types={"T": type(value)})


def test_a_small_packed_structure_is_right_or_refused(cc):
    class Packed(ctypes.Structure):
        _pack_, _layout_ = 1, "ms"
        _fields_ = (("c", ctypes.c_char), ("i", ctypes.c_int))

    mod = pyrtmod.load_module(cc("struct __attribute__((packed)) p {char c; int i;}; int i(struct p p) {return p.i;}"))
    if sysconfig.get_platform().endswith("x86_64"):
        with pytest.raises(ValueError, match=r"packed.*takes a pointer"):
            mod.declare("int i(P)", types={"P": Packed})
    else:
        assert mod.declare("int i(P)", types={"P": Packed})(Packed(b"x", 77)) == 77


@pytest.mark.parametrize("bound", ["size", ".size", "restrict .size"])
def test_a_callback_gets_exactly_the_counted_text(mod, bound):
    each, seen = f"void (*)(const char data[{bound}], long size)", []

    def note(data, size):
        seen.append(data)

    for size in (4, 1, 0, -1):
        mod.declare(f"void text({each}, long)")(note, size)
    mod.declare(f"void no_text({each})")(note)
    assert seen == [b"ab\0c", b"a", b"", b"ab", None]


@pytest.mark.parametrize("isolated", [False, True])
def test_a_count_beyond_the_buffer(isolated):
    libc = pyrtmod.load_module("c", isolated=isolated)
    compare = libc.declare("int memcmp(const unsigned char a[n], const void b[.n], size_t n)")
    assert compare(b"abcd", b"abcx", 3) == 0 and compare(b"abcd", b"abcx", 4) < 0
    with pytest.raises(ValueError, match=r"argument 1 .* 5, but there is only room for 4 bytes"):
        compare(b"abcd", b"abcde", 5)
    with pytest.raises(ValueError, match="argument 2"):
        compare(b"abcde", b"abcd", np.int64(5))
    sort = libc.declare("void qsort(void base[.size * .n], size_t n, size_t size, void *compare)")
    with pytest.raises(ValueError, match="given as 12"):
        sort(bytearray(8), 3, 4, None)
    text = libc.declare("int strncmp(const char a[.n], const char b[.n], size_t n)")
    assert text("ab", b"ab", 3) == text(bytearray(b"a"), np.array([97, 0], "u1"), 2) == 0
    with pytest.raises(ValueError, match="room for 2 bytes"):
        text(memoryview(b"abc")[:2], b"ab", 3)


def test_counts_are_checked_on_the_fast_path(basics):
    total = basics.declare("double sum(const double values[n], long n)")
    assert total(np.ones(3), 3) == 3 and total(None, 0) == 0
    for call in (total, total.bind):
        with pytest.raises(ValueError, match="room for 3 elements"):
            call(np.ones(3), 4)
