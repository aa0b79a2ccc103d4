"""Ways in which real headers rename functions, and wrap them in macros."""

import ctypes
import os
import pickle
import subprocess

import pytest

from pyrtmod import Handle, load_module


@pytest.mark.parametrize("isolated", [False, True])
def test_a_macro_for_a_function_serves_wherever_its_name_does(lib, isolated):
    module = load_module(lib("basics"), isolated=isolated)
    module.define("""
        int add(int, int); void *box_new(int); int boxes_alive(void);
        void drop(void *) __asm__("box_free");
        #define JOIN(a, b) a##b
        #define plus add
        #define make JOIN(box_, new)
        #define unmake drop
    """)
    assert module["plus"] is module.c.plus is module["add"]
    module.declare("make", release="unmake")
    box = module.c.make(1)
    assert isinstance(box, Handle) and module.c.boxes_alive() == 1
    del box
    assert module.c.boxes_alive() == 0
    assert isinstance(pickle.loads(pickle.dumps(module)).c.make(1), Handle)
    with pytest.raises(ValueError, match="did you mean 'box_new'"):
        module.declare("box_nwe")


def test_a_function_declared_again_keeps_its_symbol_and_parameters(basics):
    basics.define('int plus(int, int) __asm__("add");')
    basics.define("int plus(int left, int right); int plus();")
    for module in (basics, pickle.loads(pickle.dumps(basics))):
        assert module.c.plus(1, 2) == 3 and "left" in module.c.plus.__doc__
    assert basics.declare("int plus(int, unsigned)")(3, 4) == 7


def test_a_missing_type_can_be_defined_later(basics):
    basics.define("number add(number, number);")
    assert not hasattr(basics.c, "add")
    basics.define("typedef int number;")
    assert basics.c.add(1, 2) == 3


def test_an_unclosed_parenthesis_does_not_swallow_the_next_declaration(basics):
    with pytest.raises(ValueError, match="<define>:1"):
        basics.define("int add(int, int\nint boxes_alive(void);")


def test_an_unknown_enum_has_no_size(basics):
    with pytest.raises(ValueError, match="enum colour is not defined"):
        basics.type("enum colour")


def test_one_of_defines_does_not_run_into_the_next(lib):
    assert load_module(lib("basics"), defines={"A": "\\", "B": 2}).c.B == 2


@pytest.mark.parametrize(
    ("prototype", "types"),
    [
        ("_Float16 add(_Float16, _Float16)", {"_Float16": "int"}),
        ("_Float32 add(_Float32, _Float32)", {"_Float32": ctypes.c_int}),
        ("enum __attribute__((unused)) e add(int, int)", {}),
        ("int add(int, int); /* the sum", {}),
    ],
)
def test_prototypes_that_the_first_release_took(basics, prototype, types):
    assert basics.declare(prototype, types=types)(1, 2) == 3


def test_macros_compute_in_the_types_of_what_they_read(basics):
    basics.define("""
        typedef struct { unsigned count; unsigned flag : 1; } item, items[1];
        unsigned echo_u32(unsigned); extern int a_variable;
        #define LAST(p) ((p)->count - 1)
        #define BELOW(p) ((*(p)).flag - 1)
        #define BEFORE(x) (echo_u32(x) - 1)
        #define FIRST(p) (~*(p))
        #define AT(p, i) (p)[i]
        #define SCALED(x) (a_variable * (x))
    """)
    c, largest = basics.c, 0xFFFFFFFF
    for given in (c.item(), c.items(), ctypes.pointer(c.item())):
        assert (c.LAST(given), c.BELOW(given)) == (largest, -1)
    assert c.BEFORE(0) == c.FIRST(ctypes.pointer(ctypes.c_uint())) == largest
    assert (c.AT(b"ab", 1), c.AT(b"ab", 2), c.AT([4, 5], 1)) == (98, 0, 5)
    with pytest.raises(IndexError):
        c.AT([4, 5], -1)
    with pytest.raises(ValueError, match="NULL"):
        c.LAST(basics.type("item *")())
    c.a_variable = 3
    assert c.SCALED(2) == c.SCALED(ctypes.c_short(2)) == 6


def test_macros_on_pointers(basics):
    basics.define("""
        typedef struct { int x; double y; } point;
        typedef struct { point start, end; } line;
        void shift(point *);
        #define IS_SET(p) ((p) != (void *)0)
        #define IS_NULL(p) (!(p))
        #define SAME(a, b) ((a) == (b))
        #define SHIFT_END(l) shift(&(l)->end)
    """)
    c = basics.c
    line = c.line()
    for given in (ctypes.pointer(line), line, bytearray(), "", b"\0", 8):
        assert (c.IS_SET(given), c.IS_NULL(given)) == (1, 0)
    for null in (None, basics.type("line *")(), ctypes.c_void_p()):
        assert (c.IS_SET(null), c.IS_NULL(null)) == (0, 1)
    assert c.SAME(ctypes.pointer(line), ctypes.pointer(line))
    assert not c.SAME(ctypes.pointer(line), ctypes.pointer(line.end))
    c.SHIFT_END(line)
    assert (line.start.x, line.end.x) == (0, 1)


def test_macros_that_ask_the_compiler(basics):
    basics.define("""int add(int, int); unsigned long long length(const char *);
        #define TRACED(x) add(x, __LINE__ + length(__FILE__) + length(__func__))
        #define QUICK(x) (__builtin_constant_p(x) && (x) == 0 ? 0 : add(x, 1))
        #define OR_NINE(x) (__builtin_expect(x, 1) ?: 9)
    """)
    c = basics.c
    assert c.TRACED(0) == 2 + len("<define>") + len("TRACED")
    assert (c.QUICK(2), c.OR_NINE(0), c.OR_NINE(3)) == (3, 9, 3)


def test_a_macro_that_names_a_member_is_a_field(basics):
    basics.define("""
        typedef struct { int kind; union { short halves[2]; char *text; } u; } event;
        #define high u.halves[1]
        #define beyond u.halves[99]
        #define label u.text
        #define ANSWER 42
    """)
    event = basics.c.event(high=7)
    assert event.high == event.u.halves[1] == 7
    with pytest.raises(OverflowError, match=r"event\.high"):
        event.high = 1 << 20
    event.label = "kept " + "alive"
    assert event.u.text == b"kept alive"
    assert not hasattr(event, "beyond") and not hasattr(event, "ANSWER")


@pytest.mark.linux
@pytest.mark.toolchain
def test_posix_members_that_are_macros(tmp_path):
    libc = load_module("c", header="sys/stat.h")
    os.utime(tmp_path, (1, 12345))
    status = libc.type("struct stat")()
    assert libc.c.stat(tmp_path, status) == 0 and status.st_mtime == 12345


@pytest.mark.linux
@pytest.mark.toolchain
@pytest.mark.parametrize(
    "text",
    [
        "typedef enum __attribute__((mode(QI))) { A } T;",
        "typedef enum { A } __attribute__((mode(HI))) T;",
        "typedef struct { char c; _Atomic struct { char a[8]; } x; } T;",
        "typedef _Atomic(float _Complex) Z; typedef struct { char c; Z z; } T;",
        "typedef struct { char c; _Atomic struct { char a[3]; } x; _Atomic char d[8]; } T;",
        "typedef char T[sizeof(1.0L)];",
    ],
)
def test_sizes_equal_the_compilers(basics, text):
    basics.define(text)
    probe = f'{text} _Static_assert(sizeof(T) == {ctypes.sizeof(basics.c.T)}, "");'
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=probe, text=True, check=True)
