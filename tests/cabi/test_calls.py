import array
import ctypes
import errno
import gc
import math
import mmap
import sys
import zlib

import numpy as np
import pytest

import pyrtmod
from pyrtmod.dso.systems import system
from support import WINDOWS


class Point(ctypes.Structure):
    _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_double))


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("sign", ["", "u"])
def test_integer_ranges(basics, sign, bits):
    echo = basics.declare(f"{sign}int{bits}_t echo_{sign or 'i'}{bits}({sign}int{bits}_t value)")
    limits = np.iinfo(f"{sign}int{bits}")
    for edge, beyond in ((limits.min, limits.min - 1), (limits.max, limits.max + 1)):
        assert echo(edge) == echo(limits.dtype.type(edge)) == echo.bind(edge)() == edge
        with pytest.raises(OverflowError, match=r"argument 1 \(value: .*out of range"):
            echo(beyond)
    for wrong in (1.0, "1", None, np.float32(1)):
        with pytest.raises(TypeError, match="expected an int"):
            echo(wrong)


def test_other_scalars(basics):
    single = basics.declare("float echo_float(float)")
    assert [single(1.5), single(2), single(np.float32(3)), single(math.inf)] == [1.5, 2, 3, math.inf]
    with pytest.raises(OverflowError):
        single(1e300)
    with pytest.raises(TypeError, match="expected a number"):
        single("1.5")
    assert basics.declare("bool echo_bool(bool)")(np.True_) is True
    assert basics.declare("char echo_char(char)")("a") == 97
    mixed = basics.declare("double mixed(int8_t, double, uint64_t, float, short, int, long, int, uint8_t)")
    assert mixed(-1, 0.5, 1 << 40, 0.25, -3, 4, 5, 6, 255) == (1 << 40) + 266.75


@pytest.mark.parametrize("options", [{}, {"errno": True}])
@pytest.mark.parametrize("arguments", [(), (1,), (1, 2, 3)])
def test_argument_count(basics, options, arguments):
    with pytest.raises(TypeError, match=r"add\(\)"):
        basics.declare("int add(int a, int b)", **options)(*arguments)


def test_parameter_names_may_be_anything(basics):
    for names in (("lambda", "native"), ("a1", "a0"), ("x", "x"), ("type", "__debug__")):
        assert basics.declare("int add(int {}, int {})".format(*names))(1, 2) == 3


def test_strings(basics):
    echo = basics.declare("const char *echo_text(const char *)")
    assert [echo("né"), echo(b"raw"), echo(None)] == ["né".encode(), b"raw", None]
    assert basics.declare("size_t wide_length(const wchar_t *)")("né") == 2
    with pytest.raises(ValueError, match="NUL"):
        echo("a\0b")
    for immutable in ("text", b"text"):
        with pytest.raises(TypeError, match="read-only"):
            basics.declare("size_t length(char *)")(immutable)


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


def test_buffers_are_not_copied(basics):
    fill = basics.declare("void fill(double *, long, double)")
    values = np.zeros((2, 2))
    pointer = values.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    block = (ctypes.c_double * 4).from_buffer(values)
    spellings = [values, memoryview(values), values.ctypes.data, pointer, block, ctypes.byref(block)]
    spellings += [ctypes.c_void_p(values.ctypes.data), pyrtmod.from_dlpack(values), OnlyDLPack(values)]
    for number, spelling in enumerate(spellings, 1):
        fill(spelling, 4, float(number))
        assert values.sum() == 4 * number
    fill(np.zeros(0), 0, 0.0)
    total = basics.declare("double sum(const double *, long)")
    values.flags.writeable = False
    assert total(values, 4) == 36 and total(array.array("d", [1, 2]), 2) == 3
    with mmap.mmap(-1, 8) as memory:
        basics.declare("void move(void *, const void *, size_t)")(memory, b"abc", 3)
        assert memory[:3] == b"abc"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(4, "float32"), "not float32"),
        (np.zeros(4, "int64"), "not int64"),
        (bytearray(32), "not uint8"),
        ((ctypes.c_float * 4)(), "not float$"),
        (ctypes.pointer(ctypes.c_float()), r"expected double \*, not float \*"),
        (np.zeros(8)[::2], "not contiguous"),
        (np.zeros((2, 2)).T[:, ::-1], "not contiguous"),
        (np.frombuffer(bytes(32)), "read-only"),
        (np.zeros(4, ">f8"), "byte order"),
        (np.zeros(33, "u1")[1:].view("f8"), "not aligned"),
        (np.int32(4096), "NumPy int32 scalar"),
        (42, "not an address"),
        ((ctypes.c_double.__ctype_be__ * 4)(), "not c_double_be"),
        ([1.0], "not list"),
        (-1, "not an address"),
    ],
)
def test_refused_pointers(basics, value, message):
    with pytest.raises((TypeError, ValueError, OverflowError), match=rf"fill\(\) argument 1.*{message}"):
        basics.declare("void fill(double *, long, double)")(value, 0, 0.0)


def test_a_declared_length_is_checked(basics):
    with pytest.raises(ValueError, match="at least 3 elements, not 2"):
        basics.declare("double sum(const double values[3], long)")(np.zeros(2), 3)


def test_structures(basics):
    types = {"struct point": Point}
    middle = basics.declare("struct point midpoint(struct point, struct point)", types=types)
    point = middle(Point(0, 1), Point(4, 2))
    shift = basics.declare("void shift(struct point *)", types=types)
    for spelling in (point, ctypes.byref(point), ctypes.pointer(point)):
        shift(spelling)
    assert (point.x, point.y) == (5, 1.5)
    assert middle((1, 1), {"x": 3}).x == 2
    with pytest.raises(TypeError, match="Point"):
        middle(5, point)
    with pytest.raises(TypeError, match="Point"):
        shift(ctypes.c_int())
    shift(records := np.zeros(1, np.dtype([("a", "i4"), ("b", "f8")], align=True)))
    assert records["a"] == 1
    with pytest.raises(TypeError, match="argument 1"):
        shift(np.zeros(1, [("x", "f8"), ("y", "f8")]))


def test_pointer_results_and_out_parameters(basics):
    box = ctypes.c_void_p()
    basics.declare("int box_open(int, int **)")(3, box)
    assert basics.declare("void *echo_pointer(void *)")(box) == box.value
    typed = basics.declare("int *echo_pointer(int *)")
    assert typed(box)[0] == 3 and typed(None) is None and typed.bind(None)() is None


@pytest.mark.parametrize("isolated", [False, True])
def test_errno(isolated):
    library, name = (system.mapped_path("ucrtbase.dll"), "_chdir") if WINDOWS else ("c", "chdir")
    module = pyrtmod.load_module(library, isolated=isolated)
    chdir = module.declare(f"int {name}(const char *path);", errno=True)
    assert (chdir("/no/such/folder"), ctypes.get_errno()) == (-1, errno.ENOENT)
    assert (chdir("."), ctypes.get_errno()) == (0, 0)


@pytest.mark.linux
def test_real_libraries():
    crc32 = pyrtmod.load_module("z").declare("unsigned long crc32(unsigned long, const char *, unsigned)")
    assert crc32(0, "hello", 5) == zlib.crc32(b"hello")
    libm = pyrtmod.load_module("m")
    assert libm.declare("double cos(double x);")(1) == math.cos(1)
    assert libm.declare("long double fabsl(long double)")(-2.5) == 2.5

    sqlite, types = pyrtmod.load_module("sqlite3"), {"sqlite3": "struct sqlite3"}
    database, rows = ctypes.c_void_p(), []
    sqlite.declare("int sqlite3_open(const char *, sqlite3 **)", types=types)(":memory:", database)
    execute = sqlite.declare(
        "int sqlite3_exec(sqlite3*, const char *sql, int (*)(void*,int,char**,char**), void *, char **)", types=types
    )
    execute(database, "SELECT 6 * 7", lambda _, n, row, names: rows.append(row[0]) or 0, None, None)
    assert rows == [b"42"] and sqlite.declare("int sqlite3_close(void *)")(database) == 0


def python_frames(function, *arguments):
    events, previous = [], sys.getprofile()
    for _ in range(2):  # the first call writes the fast path, which then remembers a str
        function(*arguments)
    gc.collect()  # so that no finalizer adds its own
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(previous)
    return events.count("call")


@pytest.mark.parametrize(
    ("prototype", "arguments"),
    [
        ("int add(int, int)", (1, 2)),
        ("uint64_t echo_u64(uint64_t)", (1 << 63,)),
        ("float echo_float(float)", (1.5,)),
        ("bool echo_bool(bool)", (True,)),
        ("void *echo_pointer(void *)", (4096,)),
        ("size_t length(const char *)", (b"text",)),
        ("void fill(double *, long, double)", (np.zeros(2), 2, 1.0)),
        ("void *echo_pointer(void *)", (None,)),
        ("size_t length(const char *)", ("text",)),
        ("size_t length(const char *)", (ctypes.create_string_buffer(b"text"),)),
        ("int box_get(const int *)", (ctypes.c_int(),)),
        ("int box_get(const int *)", (ctypes.pointer(ctypes.c_int()),)),
    ],
)
def test_usual_arguments_take_the_fast_path(basics, prototype, arguments):
    assert python_frames(basics.declare(prototype), *arguments) == 1
    assert python_frames(basics.declare(prototype, errno=True), *arguments) == 1


def test_what_was_accepted_before_lets_nothing_wrong_through(basics):
    total = basics.declare("double sum(const double values[n], long n)")
    frozen = np.frombuffer(np.ones(2).tobytes())
    for _ in range(2):
        for values in (np.ones(2), frozen, [1, 1], (ctypes.c_double * 2)(1, 1)):
            assert total(values, 2) == total(values, np.int64(2)) == 2
            for count in (3, np.int32(1 << 29)):
                with pytest.raises(ValueError, match="room for 2"):
                    total(values, count)
        for values in (np.ones(4, "f4"), np.ones(4)[::2], ["1", "1"], (ctypes.c_float * 4)()):
            with pytest.raises((TypeError, ValueError), match="argument 1"):
                total(values, 2)
