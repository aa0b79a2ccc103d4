"""What a C programmer would write: lists, initializers and callbacks, and how long they live."""

import ctypes
import functools
import gc
import inspect
import pydoc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyrtmod
from pyrtmod.process.failures import failed

pytestmark = pytest.mark.linux

HEADER = """
#include <stddef.h>
typedef struct { int num, den; } ratio;
typedef struct { ratio r; const char *name; } named;
typedef void (*generic)(void);
long total(const long *values, int n);
int fill(long *values);
int numerators(const ratio *all, int n);
int first_of(ratio *const *all);
ratio invert(ratio r);
size_t name_length(named n);
size_t length(const unsigned char *text);
void keep(char **argv);
const char *kept_at(int index);
void scribble(char **argv);
size_t address(int (*f)(int));
int apply(int (*f)(int), int n);
void connect(generic f);
int signal_with(int n);
int report(int (*handler)(int level, const char *form, ...));
"""
BODIES = r"""
#include <string.h>
long total(const long *values, int n) { long sum = 0; while (n--) sum += values[n]; return sum; }
int fill(long *values) { return 0; }
int numerators(const ratio *all, int n) { int sum = 0; while (n--) sum += all[n].num; return sum; }
int first_of(ratio *const *all) { return all[0]->num + !all[1]; }
ratio invert(ratio r) { return (ratio){r.den, r.num}; }
size_t name_length(named n) { return strlen(n.name); }
size_t length(const unsigned char *text) { return strlen(text); }
static char **kept;
void keep(char **argv) { kept = argv; }
const char *kept_at(int index) { return kept[index]; }
void scribble(char **argv) { argv[0][0]++; kept = argv; }
size_t address(int (*f)(int)) { return (size_t)f; }
int apply(int (*f)(int), int n) { return f(n); }
static generic handler;
void connect(generic f) { handler = f; }
int signal_with(int n) { return ((int (*)(int))handler)(n); }
int report(int (*handler)(int, const char *, ...)) { return handler(2, "%d %g", 1, 2.5); }
"""


def test_lists_for_const_pointers(own):
    c = own.c
    assert (c.total([1, 2, 3], 3), c.total((4,), 1), c.total([], 0), c.length("né")) == (6, 4, 0, 3)
    assert c.numerators([(1, 2), {"num": 3}, c.ratio(5)], 3) == 9
    assert c.numerators((7, 2), 1) == c.numerators({"num": 7}, 1) == 7
    assert c.first_of([c.ratio(4)]) == 5
    with pytest.raises(TypeError, match="item 1: expected an int"):
        c.total([1, 2.5], 2)
    with pytest.raises(TypeError, match=r"not list, since what C writes through long \* would be lost"):
        c.fill([0])
    with pytest.raises(ValueError, match="room for 2 elements"):
        own.declare("long total(const long values[n], int n)")([1, 2], 3)


def test_a_tuple_or_a_dict_by_value(own):
    assert own.c.invert((1, 2)).num == own.c.invert({"den": 2}).num == 2
    assert own.c.name_length({"r": (1, 2), "name": "temporary" * 9}) == 81
    with pytest.raises(TypeError, match="did you mean 'num'"):
        own.c.invert({"nun": 1})


def test_one_type_in_two_modules(load_own):
    first, second = load_own().c, load_own().c
    ratio = first.ratio(1, 2)
    assert isinstance(ratio, second.ratio) and second.named(r=ratio).r.den == 2
    assert [second.invert(ratio).num for _ in range(2)] == [2, 2] and second.numerators(ratio, 1) == 1
    other = pyrtmod.load_module("c")
    other.define("typedef struct { float num, den; } ratio;")
    assert not isinstance(ratio, other.c.ratio)
    for call in (first.invert, lambda value: first.numerators(value, 1)):
        with pytest.raises(TypeError, match="other members"):
            call(other.c.ratio())


def test_an_array_lives_as_long_as_its_list(own):
    argv = [f"word {number}" * 3 for number in range(3)]
    own.c.keep(argv)
    other = pyrtmod.load_module("c").declare("size_t strlen(char **)")
    for number in range(2000):
        other([f"other {number}"] * 3)
    gc.collect()
    assert [own.c.kept_at(index) for index in range(4)] == [*map(str.encode, argv), None]
    for _ in range(2):  # C writes to a copy, which is made true again
        own.c.scribble(argv)
        assert own.c.kept_at(0).startswith(b"xord")


def test_what_a_dropped_list_held_is_freed(own):
    ratio = own.c.ratio()
    alive = weakref.ref(ratio)
    own.c.first_of([ratio])
    del ratio
    for _ in range(2):
        gc.collect()
    assert alive() is None


def test_equal_callables_share_an_entry_point(own):
    def made(step):
        return lambda n: n + step

    def passed(step):
        offset = step
        return own.c.address(lambda n: n + step + offset)

    makers = (lambda: lambda n: n), (lambda: made(1)), (lambda: functools.partial(max, 1))
    for make in makers:
        assert len({own.c.address(make()) for _ in range(20)}) == 1
    assert passed(1) == passed(1) != passed(2)
    assert [own.c.apply(made(step), 1) for step in (1, 2, 1)] == [2, 3, 2]


def test_variables_that_change_are_not_shared(own):
    def counter():
        count = 0

        def step(n):
            nonlocal count
            count += n
            return count

        return step

    def changed_later(value):
        step = 0
        own.c.connect(own.type("int (*)(int)")(lambda n: n + step))
        step = value
        return own.c.signal_with(0)

    assert [own.c.apply(counter(), n) for n in (0, 1, 1)] == [0, 1, 1]
    assert [changed_later(value) for value in (0, 5, 0, 7)] == [0, 5, 0, 7]


def test_a_with_block_ends_a_callback(own):
    addresses = set()
    for step in range(5):
        captured = own.c.ratio(step)
        alive = weakref.ref(captured)
        with pyrtmod.callback(lambda n, captured=captured: n + captured.num) as function:
            del captured
            assert own.c.apply(function, 1) == step + 1
            addresses.add(own.c.address(function))
        assert alive() is None
    assert len(addresses) == 1
    with pytest.raises(pyrtmod.ClosedError, match="with"):
        own.c.apply(function, 1)


def test_any_typed_callback_is_a_generic_one(own):
    typed = own.type("int (*)(int)")(lambda n: 10 // n)
    for given in (typed, own.cast("generic", typed), ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda n: 5)):
        own.c.connect(given)
        assert own.c.signal_with(2) == 5
    own.c.connect(own.cast("generic", typed))
    del typed
    gc.collect()
    with pytest.raises(ZeroDivisionError):
        own.c.signal_with(0)


@pytest.mark.parametrize("function", [lambda: 0, lambda a, b: 0, lambda a, *, b: 0, functools.partial(lambda a: 0, 1)])
def test_a_callable_that_cannot_take_the_arguments_is_refused_at_once(own, function):
    with pytest.raises(TypeError, match=r"C will call it with 1 argument.*mod\.type"):
        own.c.address(function)


def test_a_variadic_callback_gets_its_fixed_arguments(own):
    assert own.c.report(lambda level, form: level + len(form)) == 7


def test_help_shows_the_comment_in_the_header(compiled_once, tmp_path):
    (header := tmp_path / "own.h").write_text("/* Adds them all up. */\nlong total(const long *values, int n);\n")
    total = pyrtmod.load_module(compiled_once, header=header).c.total
    assert total.__doc__ == "long total(const long *values, int n)\n\nAdds them all up."
    assert "Adds them all up." in pydoc.render_doc(total) and list(inspect.signature(total).parameters) == [
        "values",
        "n",
    ]


def test_threads_get_their_own_exceptions(own):
    own.c.connect(own.type("int (*)(int)")(lambda n: n if n % 2 else {}[n]))

    def run(start):
        for n in range(start, start + 400):
            try:
                assert own.c.signal_with(n) == n and n % 2
            except KeyError as error:
                assert error.args == (n,)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, range(0, 4000, 1000)))
    assert not failed
