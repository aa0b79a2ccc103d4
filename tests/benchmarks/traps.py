"""What it costs to be ready for C that does not return, against the same code with no traps set."""

import ctypes

import pyrtmod
from harness import ROOT, process, race, row
from subjects import build, own_copy

_FIRST_CALL = """
import pyrtmod.process.libc
pyrtmod.process.libc.CAN_UNWIND = {has_traps}
pyrtmod.load_module({path!r}).declare("int {function}(int)")(-1)
"""


def _library(folder, source):
    return build["compile_library"](ROOT / "fixtures" / "unwind" / source, folder / f"{source}.so", "-w", "-pthread")


def start(folder):
    for language, source, function in ("C", "leaving.c", "leave"), ("C++", "throwing.cc", "attempt"):
        path = str(_library(folder, source))
        contenders = {
            name: process(_FIRST_CALL.format(has_traps=has_traps, path=path, function=function))
            for name, has_traps in (("pyrtmod", True), ("with no traps", False))
        }
        row(f"process: first call of {language} that may not return", race(contenders, 101))


def calls(folder):
    path = _library(folder, "leaving.c")
    ours, theirs = pyrtmod.load_module(own_copy(path)), ctypes.CDLL(own_copy(path))
    ours.declare("int apply(int (*)(int), int)")(abs, 1)  # from now on its jumps are trapped too
    theirs.protect_inside.argtypes = (ctypes.c_int,)
    jumpers = {"pyrtmod": ours.declare("int protect_inside(int)"), "ctypes with argtypes": theirs.protect_inside}
    row("a `longjmp` within C, outside callbacks", race({name: ("f(1)", {"f": f}) for name, f in jumpers.items()}))
