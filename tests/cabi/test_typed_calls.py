"""Calls with the types that headers bring: typed pointers, `...`, complex numbers and lists."""

import ctypes
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import pyrtmod

pytestmark = pytest.mark.linux

HEADER = """
typedef struct door door;
typedef struct key key;
typedef struct point { int x; double y; } point;
typedef int (*step)(int);
typedef void (*dispose)(void *);
#define TRANSIENT ((dispose)-1)
door *door_new(void);
int door_open(door **out);
int door_number(door *from);
void door_free(door *d);
int key_number(key *k);
int point_x(const point *p);
char *copy_text(const char *text);
int is_the_copy(const char *text);
void drop(void *p);
int twice(int n);
double half(double n);
step find(int which);
int run(step s, int n);
int is_twice(step s);
long marker(dispose d);
int offer(int (*take)(step));
void text(void (*each)(const char *data, int len));
int format(char *out, const char *form, ...);
int run_extra(int n, ...);
double point_extra(int n, ...);
int join(char *out, char **words);
double _Complex rotate(double _Complex z, float _Complex by);
void conjugate(double _Complex *z, int n);
"""
BODIES = r"""
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
struct door { int number; };
static char *copy;
door *door_new(void) { door *d = malloc(sizeof *d); d->number = 7; return d; }
int door_open(door **out) { *out = door_new(); return 0; }
int door_number(door *d) { return d->number; }
void door_free(door *d) { free(d); }
int key_number(key *k) { return *(int *)k; }
int point_x(const point *p) { return p ? p->x : -1; }
char *copy_text(const char *text) { return copy = text ? strdup(text) : 0; }
int is_the_copy(const char *text) { return text == copy; }
void drop(void *p) { free(p); }
int twice(int n) { return 2 * n; }
double half(double n) { return n / 2; }
step find(int which) { return which ? twice : 0; }
int run(step s, int n) { return s(n); }
int is_twice(step s) { return s == twice; }
long marker(dispose d) { return (long)d; }
int offer(int (*take)(step)) { return take(twice); }
void text(void (*each)(const char *, int)) { each("a\0bcd", 3); }
#define START(last) va_list rest; va_start(rest, last)
int format(char *out, const char *form, ...) { START(form); return vsprintf(out, form, rest); }
int run_extra(int n, ...) { START(n); return va_arg(rest, step)(n); }
double point_extra(int n, ...) { START(n); point p = va_arg(rest, point); return p.x + p.y; }
int join(char *out, char **words) {
    int count = 0;
    for (; words[count]; count++) { strcat(out, words[count]); words[count][0] = '!'; }
    return count;
}
double _Complex rotate(double _Complex z, float _Complex by) { return z * by; }
void conjugate(double _Complex *z, int n) { while (n--) z[n] = ~z[n]; }
"""


@pytest.fixture
def load(cc):
    path = cc(HEADER + BODIES)

    def load_defined(**options):
        module = pyrtmod.load_module(path, **options)
        module.define(HEADER)
        return module

    return load_defined


@pytest.fixture
def mod(load):
    return load()


@pytest.fixture(params=["here", "isolated"])
def anywhere(load, request):
    return load(isolated=request.param == "isolated")


def test_pointers_keep_their_type(anywhere):
    c, out = anywhere.c, anywhere.type("door *")()
    assert not out and c.door_open(out) == 0
    owned = anywhere.declare("door *door_new(void)", release="door_free")()
    for door in (c.door_new(), out, owned):
        assert c.door_number(door) == 7
        with pytest.raises(TypeError, match=r"expected .*key \*, not struct door \*.*mod.cast"):
            c.key_number(door)
    with pytest.raises(TypeError, match=r"door \*\*, not struct key \*"):
        c.door_open(anywhere.type("key *")())
    with pytest.raises(TypeError, match="not bytearray"):
        c.door_number(bytearray(8))


def test_an_opaque_structure_cannot_be_made(mod):
    door = mod.c.door
    for make in (door, lambda: door * 2, lambda: 2 * door):
        with pytest.raises(TypeError, match=r"door cannot be made.*layout is not known"):
            make()
    assert mod.c.door_number(mod.c.door_new().contents) == 7


def test_ways_round_a_pointers_type(mod, load):
    door = mod.c.door_new()
    assert type(door) is mod.type("door *")
    assert mod.c.key_number(ctypes.cast(door, mod.type("key *"))) == 7
    assert mod.c.key_number(ctypes.cast(door, ctypes.c_void_p)) == 7
    assert load().c.door_number(door) == 7


def test_a_structure_for_a_typed_pointer(mod, load):
    point = mod.c.point(x=3)
    for spelling in (point, ctypes.byref(point), ctypes.pointer(point), load().c.point(x=3)):
        assert mod.c.point_x(spelling) == 3
    assert mod.c.point_x(None) == -1
    with pytest.raises(TypeError, match="door"):
        mod.c.door_number(point)


def test_writable_text_can_be_given_back(mod):
    text = mod.c.copy_text("né")
    assert text == "né".encode() and type(pickle.loads(pickle.dumps(text))) is bytes
    assert mod.c.is_the_copy(text) and not mod.c.is_the_copy(bytes(text))
    mod.c.drop(text)
    assert mod.c.copy_text(None) is None


def test_function_pointers_are_checked_callables(mod):
    c, twice = mod.c, mod.c.find(1)
    assert (twice(4), c.run(twice, 5), c.find(0)) == (8, 10, None)
    assert c.is_twice(twice) and c.is_twice(c.twice)
    assert c.offer(lambda given: given(21)) == 42
    with pytest.raises(TypeError, match="expected an int"):
        twice("4")
    with pytest.raises(TypeError, match=r"expected int \(\*\)\(int\), not double"):
        c.run(c.half, 1)
    mod.close()
    with pytest.raises(pyrtmod.ClosedError):
        twice(4)


def test_a_marker_is_passed_and_never_called(anywhere):
    c = anywhere.c
    assert (c.marker(c.TRANSIENT), c.marker(-1), c.marker(None)) == (-1, -1, 0)
    with pytest.raises(TypeError):
        c.TRANSIENT(None)


def test_a_marker_that_c_returns(mod):
    number_of = mod.c.marker
    marker = mod.declare("dispose marker(dispose)")(-1)
    assert number_of(marker) == -1
    with pytest.raises(TypeError, match="not an address"):
        marker(None)


def test_text_beside_a_length_is_a_pointer(mod):
    seen = []
    mod.c.text(lambda data, length: seen.append(data[:length]))
    assert seen == [b"a\0b"]


@pytest.mark.parametrize(
    ("form", "values", "expected"),
    [
        ("plain", (), "plain"),
        ("%d %ld %lu", (-1, -(1 << 40), (1 << 64) - 1), f"-1 {-(1 << 40)} {(1 << 64) - 1}"),
        ("%g %g %d %d", (1.5, np.float32(2), np.int8(-3), True), "1.5 2 -3 1"),
        ("%g %d %c", (ctypes.c_float(0.5), ctypes.c_short(-2), ctypes.c_char(b"x")), "0.5 -2 x"),
        ("%Lg %u", (ctypes.c_longdouble(2.5), ctypes.c_uint(-1)), "2.5 4294967295"),
        ("%s %s %s %s", ("né", b"b", Path("p"), ctypes.c_char_p(b"c")), "né b p c"),
        ("%ld", (None,), "0"),
        ("%d%g" * 10, (1, 2.0) * 10, "12" * 10),
    ],
)
def test_variadic_arguments(anywhere, form, values, expected):
    out = bytearray(100)
    assert out[: anywhere.c.format(out, form, *values)] == expected.encode()


def test_variadic_mistakes_and_out_parameters(anywhere):
    format, out, count = anywhere.c.format, bytearray(9), ctypes.c_int()
    format(out, "abc%n", ctypes.byref(count))
    assert count.value == 3
    with pytest.raises(TypeError, match="at least 2 arguments, not 1"):
        format(out)
    with pytest.raises(OverflowError, match="argument 3"):
        format(out, "", 1 << 64)
    with pytest.raises(TypeError, match=r"argument 4.*not dict"):
        format(out, "", 1, {})


def test_variadic_callbacks_and_structures(mod):
    c, step = mod.c, mod.type("step")
    assert (c.run_extra(3, step(lambda n: n + 1)), c.run_extra(3, c.twice)) == (4, 6)
    with pytest.raises(ZeroDivisionError):
        c.run_extra(0, step(lambda n: 1 // n))
    with pytest.raises(TypeError, match="give it its C type"):
        c.run_extra(3, abs)
    assert c.point_extra(0, c.point(1, 0.5)) == 1.5


def test_a_list_of_strings(anywhere):
    out, words = bytearray(20), ["one", b"two", Path("é")]
    assert anywhere.c.join(out, words) == 3 and anywhere.c.join(out, []) == 0
    assert out.rstrip(b"\0").decode() == "onetwoé"
    assert (words[0][0], words[1][0]) == ("o", ord("t"))  # C wrote to copies
    with pytest.raises(ValueError, match="item 1: a NUL"):
        anywhere.c.join(out, ["a", "b\0"])


def test_complex_numbers(anywhere):
    c, values = anywhere.c, np.array([1 + 2j, 3j])
    assert (c.rotate(1 + 2j, 1j), c.rotate(np.complex64(1j), 2)) == (-2 + 1j, 2j)
    c.conjugate(values, 2)
    assert values.tolist() == [1 - 2j, -3j]
    with pytest.raises(TypeError, match="not complex64"):
        c.conjugate(values.astype("complex64"), 2)


def test_pairs_of_reals_take_complex_arrays(mod):
    mod.define("typedef double pair[2];")
    conjugate = mod.declare("void conjugate(pair *z, int n)")
    for values in (np.array([1 + 2j]), np.array([1.0, 2.0]), (mod.c.pair * 1)((1, 2))):
        conjugate(values, 1)
        assert np.frombuffer(values).tolist() == [1, -2]
    with pytest.raises(TypeError, match="not complex64"):
        conjugate(np.zeros(2, "complex64"), 1)
    with pytest.raises(TypeError, match="not complex128"):
        mod.declare("void conjugate(double *z, int n)")(np.zeros(1, complex), 1)


def test_a_structure_with_pointers_stays_out_of_a_worker(load):
    module = load(isolated=True)
    module.define("struct named { int x : 3; char *name; };")
    with pytest.raises(TypeError, match="named holds pointers"):
        module.c.drop(module.type("struct named")())


def test_python_signatures(mod):
    assert str(inspect.signature(mod.c.twice)) == "(n: 'int', /) -> 'int'"
    assert list(inspect.signature(mod.c.door_number).parameters) == ["from_"]
    assert list(inspect.signature(mod.c.format).parameters) == ["out", "form", "args"]
    assert inspect.signature(mod.c.door_new).return_annotation == "ctypes._Pointer[door] | None"
