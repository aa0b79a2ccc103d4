"""Loading, plain C calls and isolated calls."""

import _ctypes
import ctypes
import multiprocessing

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
