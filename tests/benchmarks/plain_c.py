"""Loading, plain C calls and isolated calls."""

import _ctypes
import array
import ctypes
import multiprocessing
import random

import cffi
import numpy as np

import pyrtmod
from harness import process, race, row
from subjects import c_library, own_copy


def start(folder):
    path = str(c_library(folder))
    scripts = {
        "pyrtmod": f"import pyrtmod; pyrtmod.DSOLibrary({path!r}).get_symbol('add')",
        "ctypes": f"import ctypes; ctypes.CDLL({path!r}).add",
        "cffi": f"import cffi; f = cffi.FFI(); f.cdef('int add(int, int);'); f.dlopen({path!r}).add",
    }
    results = race({name: process(code) for name, code in scripts.items()}, 41)
    row("process: import, open, `get_symbol`", results)


def opening(folder):
    ours, theirs = (own_copy(c_library(folder)) for _ in range(2))
    contenders = {
        "pyrtmod": lambda: pyrtmod.DSOLibrary(ours).close(),
        "`CDLL` + `dlclose`": lambda: _ctypes.dlclose(ctypes.CDLL(theirs)._handle),
    }
    row("`DSOLibrary` open and close", race(contenders))


def calls(folder):
    path = c_library(folder)
    ours, typed, bare = (pyrtmod.load_module(own_copy(path)), *(ctypes.CDLL(own_copy(path)) for _ in range(2)))
    ffi = cffi.FFI()
    ffi.cdef("int add(int, int); double sum(const double *, long);")
    foreign = ffi.dlopen(own_copy(path))
    typed.add.argtypes = ctypes.c_int, ctypes.c_int
    adders = {
        "pyrtmod": ours.declare("int add(int, int)"),
        "ctypes with argtypes": typed.add,
        "cffi": foreign.add,
        "bare ctypes": bare.add,
    }
    results = race({name: ("f(1, 2)", {"f": f}) for name, f in adders.items()})
    row("`int add(int, int)`", results)

    typed.sum.argtypes = np.ctypeslib.ndpointer("float64", flags="C"), ctypes.c_long
    typed.sum.restype = ctypes.c_double
    names = {"a": np.ones(8), "view": ffi.from_buffer}
    contenders = {
        "pyrtmod": ("f(a, 8)", names | {"f": ours.declare("double sum(const double *, long)")}),
        "`ndpointer`": ("f(a, 8)", names | {"f": typed.sum}),
        "cffi": ("f(view('double[]', a), 8)", names | {"f": foreign.sum}),
    }
    row("`sum(const double *, long)` on NumPy", race(contenders))


class _Point(ctypes.Structure):
    _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_double))


_BASICS = """
struct point { int x; double y; };
int add(int, int); void shift(struct point *); struct point midpoint(struct point, struct point);
size_t length(const char *); void *echo_pointer(void *); void store(int (*)(int));
int *box_new(int); int box_get(const int *); void box_free(int *);
"""


def _basics(folder):
    module = pyrtmod.load_module(own_copy(c_library(folder)))
    module.define(_BASICS)
    return module


def _typed(function, restype, *argtypes):
    function.restype, function.argtypes = restype, argtypes
    return function


def arguments(folder):
    """The kinds of argument that real programs pass."""
    module, path = _basics(folder), own_copy(c_library(folder))
    c, plain, point_pointer = module.c, ctypes.CDLL(path), ctypes.POINTER(_Point)
    point, box = module.type("struct point")(), module.declare("box_new", release="box_free")(1)
    shift, box_get = (
        _typed(plain.shift, None, point_pointer),
        _typed(plain.box_get, ctypes.c_int, ctypes.POINTER(ctypes.c_int)),
    )
    echo = _typed(plain.echo_pointer, ctypes.c_void_p, ctypes.c_void_p)
    midpoint, length = (
        _typed(plain.midpoint, _Point, _Point, _Point),
        _typed(plain.length, ctypes.c_size_t, ctypes.c_char_p),
    )
    work = {
        "`None` for a pointer": (("f(a)", c.echo_pointer, None), ("f(a)", echo, None)),
        "a structure for a pointer to it": (("f(a)", c.shift, point), ("f(byref(a))", shift, _Point())),
        "a pointer to a structure": (("f(a)", c.shift, module.cast("struct point *", point)), ("f(a)", shift, ctypes.pointer(_Point()))),
        "structures by value, and as the result": (("f(a, a)", c.midpoint, point), ("f(a, a)", midpoint, _Point())),
        "a `Handle`": (("f(a)", c.box_get, box), ("f(a)", box_get, ctypes.pointer(ctypes.c_int()))),
        "a `str`": (("f(a)", c.length, "hello"), ("f(a.encode())", length, "hello")),
    }  # fmt: skip
    for name, pair in work.items():
        contenders = [(code, {"f": f, "a": a, "byref": ctypes.byref}) for code, f, a in pair]
        row(name, race(dict(zip(("pyrtmod", "ctypes with argtypes"), contenders, strict=True))))

    saving = _typed(ctypes.CDLL(path, use_errno=True).add, ctypes.c_int, ctypes.c_int, ctypes.c_int)
    for name, add in {"saving errno": c.add, "zeroing it too": _basics(folder).declare("add", errno=True)}.items():
        adders = {"pyrtmod": add, "ctypes with `use_errno`": saving}
        row(f"`add`, {name}", race({name: ("f(1, 2)", {"f": f}) for name, f in adders.items()}))
    (calling_back := _basics(folder)).c.store(abs)
    adders = {"pyrtmod": calling_back.c.add, "before the callback": c.add}
    row("`add` once its library has a callback", race({name: ("f(1, 2)", {"f": f}) for name, f in adders.items()}))


def fields(folder):
    module = _basics(folder)
    point, plain = module.type("struct point")(), _Point()
    statement = "p.x = p.x + 0"
    row(
        "reading and setting a field", race({"pyrtmod": (statement, {"p": point}), "ctypes": (statement, {"p": plain})})
    )
    contenders = {
        "pyrtmod": (statement, {"p": module.cast("struct point *", point)}),
        "ctypes": ("p[0].x = p[0].x + 0", {"p": ctypes.pointer(plain)}),
    }
    row("the same through a pointer", race(contenders))


def callbacks(folder):
    def compare(a, b):
        return a[0] - b[0]

    numbers = random.Random(0).sample(range(1000), 1000)
    ours = pyrtmod.load_module("c").declare("void qsort(void *, size_t, size_t, int (*)(const int *, const int *))")
    order = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.POINTER(ctypes.c_int)] * 2)
    theirs = _typed(ctypes.CDLL(None).qsort, None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, order)
    wrapped, values = order(compare), array.array("i", numbers)

    def sort(qsort, callback):
        values[:] = array.array("i", numbers)
        qsort(values.buffer_info()[0], len(values), values.itemsize, callback)

    contenders = {"pyrtmod": lambda: sort(ours, compare), "ctypes": lambda: sort(theirs, wrapped)}
    row("`qsort` of 1,000 ints with a Python callback", race(contenders))


_SQLITE = """
typedef struct sqlite3 sqlite3; typedef struct sqlite3_stmt sqlite3_stmt;
int sqlite3_open(const char *, sqlite3 **); int sqlite3_close(sqlite3 *);
int sqlite3_exec(sqlite3 *, const char *, void *, void *, char **);
int sqlite3_prepare_v2(sqlite3 *, const char *, int, sqlite3_stmt **, const char **);
int sqlite3_bind_int64(sqlite3_stmt *, int, long long); int sqlite3_bind_double(sqlite3_stmt *, int, double);
int sqlite3_bind_text(sqlite3_stmt *, int, const char *, int, void (*)(void *));
int sqlite3_step(sqlite3_stmt *); int sqlite3_reset(sqlite3_stmt *); int sqlite3_finalize(sqlite3_stmt *);
long long sqlite3_column_int64(sqlite3_stmt *, int); double sqlite3_column_double(sqlite3_stmt *, int);
const unsigned char *sqlite3_column_text(sqlite3_stmt *, int);
"""
_ROWS, _SQLITE_ROW = 100_000, 100


def _insert_and_read(c, made, null, transient, text_of):
    """`made(type, function, *arguments)` calls a function that has an out-parameter, where `...` stands."""
    db = made("sqlite3", c.sqlite3_open, b":memory:", ...)
    c.sqlite3_exec(db, b"CREATE TABLE t(id, name, score); BEGIN", null, null, null)
    insert = made("sqlite3_stmt", c.sqlite3_prepare_v2, db, b"INSERT INTO t VALUES(?, ?, ?)", -1, ..., null)
    for number in range(_ROWS):
        c.sqlite3_bind_int64(insert, 1, number)
        c.sqlite3_bind_text(insert, 2, b"row %d" % number, -1, transient)
        c.sqlite3_bind_double(insert, 3, number / 2)
        c.sqlite3_step(insert)
        c.sqlite3_reset(insert)
    select, rows = made("sqlite3_stmt", c.sqlite3_prepare_v2, db, b"SELECT * FROM t", -1, ..., null), []
    while c.sqlite3_step(select) == _SQLITE_ROW:
        name = text_of(c.sqlite3_column_text(select, 1))
        rows.append((c.sqlite3_column_int64(select, 0), name, c.sqlite3_column_double(select, 2)))
    assert len(rows) == _ROWS and rows[5] == (5, b"row 5", 2.5)
    c.sqlite3_finalize(insert), c.sqlite3_finalize(select), c.sqlite3_close(db)


def sqlite(folder):
    module, ffi = pyrtmod.load_module("sqlite3", header="sqlite3.h"), cffi.FFI()
    ffi.cdef(_SQLITE)
    c, foreign = module.c, ffi.dlopen(module.library.path)

    def filled(out, function, arguments):
        function(*(out if argument is ... else argument for argument in arguments))
        return out

    def ours(type, function, *arguments):
        return filled(module.type(f"{type} *")(), function, arguments)

    def theirs(type, function, *arguments):
        return filled(ffi.new(f"{type} **"), function, arguments)[0]

    contenders = {
        "pyrtmod": lambda: _insert_and_read(c, ours, None, c.SQLITE_TRANSIENT, bytes),
        "cffi": lambda: _insert_and_read(foreign, theirs, ffi.NULL, ffi.cast("void (*)(void *)", -1), ffi.string),
    }
    row("SQLite: insert and read 100,000 rows", race(contenders, 5))


def _answer(connection):
    while True:
        connection.send(sum(connection.recv()))


def isolated(folder):
    near, far = multiprocessing.Pipe()
    peer = multiprocessing.get_context("fork").Process(target=_answer, args=[far], daemon=True)
    peer.start()
    remote = pyrtmod.load_module(own_copy(c_library(folder)), isolated=True)
    add, fill = (remote.declare("int add(int, int)"), remote.declare("void fill(double *, long, double)"))
    contenders = {"pyrtmod": lambda: add(1, 2), "`Pipe`": lambda: (near.send((1, 2)), near.recv())}
    row("isolated scalar call", race(contenders, 41))
    peer.kill()

    values, spare = np.ones(12_500_000), np.ones(12_500_000)
    contenders = {
        # Only the first element changes, so the work is all transport: in, and out again.
        "pyrtmod": lambda: fill(values, 1, values[0] + 1),
        "copying in and out": lambda: (np.copyto(spare, values), np.copyto(values, spare)),
    }
    row("isolated call on 100 MB", race(contenders, 11))
