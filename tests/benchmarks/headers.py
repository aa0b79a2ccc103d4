"""Reading headers, cold and from the cache, and calling what they declare."""

import os
import shutil
import subprocess
import sys

import pyrtmod
from harness import process, race, row
from subjects import c_library, own_copy

# The library and its header, and one function: its prototype and a call.
SUBJECTS = {
    "sqlite3": ("sqlite3.h", "int sqlite3_threadsafe(void)", "sqlite3_threadsafe"),
    "SDL2": ("SDL2/SDL.h", "int SDL_GetCPUCount(void)", "SDL_GetCPUCount"),
}


def _first_call(library):
    header, _, name = SUBJECTS[library]
    return process(f"import pyrtmod; pyrtmod.load_module({library!r}, header={header!r}).c.{name}()")


def reading(folder):
    cache = os.environ["PYRTMOD_CACHE_DIR"] = str(folder / "cache")
    read = _first_call("sqlite3")
    script = shutil.which("ctypesgen", path=os.path.dirname(sys.executable))
    command = [script, "-lsqlite3", "/usr/include/sqlite3.h", "-o", folder / "generated.py"]
    contenders = {
        "pyrtmod": lambda: (shutil.rmtree(cache, ignore_errors=True), read()),
        "ctypesgen": lambda: subprocess.run(command, check=True, capture_output=True),
    }
    row("process: first read of sqlite3.h", race(contenders, 7))

    # As users have it, the cache's folder comes from platformdirs.
    os.environ["XDG_CACHE_HOME"] = os.environ.pop("PYRTMOD_CACHE_DIR")
    for library, (header, prototype, _) in SUBJECTS.items():
        declared = process(f"import pyrtmod; pyrtmod.load_module({library!r}).declare({prototype!r})()")
        results = race({"pyrtmod": _first_call(library), "one `declare`": declared})
        row(f"process: first call through {header}, cached", results)


def calls(folder):
    z = pyrtmod.load_module("z", header="zlib.h").c
    declared = pyrtmod.load_module("z").declare("unsigned long crc32(unsigned long, const unsigned char *, unsigned)")
    contenders = {"pyrtmod": z.crc32, "declared": declared}
    results = race({name: ("f(0, b'hi', 2)", {"f": f}) for name, f in contenders.items()})
    row("`crc32` from zlib.h", results)

    module = pyrtmod.load_module(own_copy(c_library(folder)))
    module.define("""
        int add(int, int);
        #define PACK(a, b) (((a) << 8) | ((b) & 255))
        #define PLUS(a, b) add((a), (b))
        static inline int scaled(int a, int b) { return a * b + (a >> 1); }
        static inline int plus(int a, int b) { return add(a, b); }
    """)
    work = {
        "a macro that computes": "PACK", "a macro that forwards to `add`": "PLUS",
        "an inline function that computes": "scaled", "an inline function that forwards to `add`": "plus",
    }  # fmt: skip
    for title, name in work.items():
        contenders = {"pyrtmod": getattr(module.c, name), "a checked `add`": module.c.add}
        row(title, race({label: ("f(1, 2)", {"f": f}) for label, f in contenders.items()}))
