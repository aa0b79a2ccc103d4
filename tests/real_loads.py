"""Compare inspection with real loads: python tests/real_loads.py [FOLDER ...]

By default it takes every library of the system and of the running Python's environment. Each is
inspected and then loaded in a forked process, which runs its constructors.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from pyrtmod import DSOLibrary, LoadError, inspect_library
from pyrtmod.dso import cache
from pyrtmod.dso.checks import examine
from pyrtmod.dso.systems import system

NOT_ABOUT_FILES = {"undefined-symbol", "static-tls", "executable-stack"}
STUB_FOLDERS = ("/proc/", cache.folder())  # asked now, since the import behind it may map libraries


class LinkMap(ctypes.Structure):
    pass


LinkMap._fields_ = [
    ("base", ctypes.c_size_t),
    ("path", ctypes.c_char_p),
    ("dynamic", ctypes.c_void_p),
    ("next", ctypes.POINTER(LinkMap)),
]


def libraries(folders=(), pattern="*.so*"):
    if not folders:
        places = system.default_places()
        listed = [p for place in places for ps in (system.index(place) or {}).values() for p in ps]
        folders = {*map(os.path.dirname, listed), os.path.join(sys.base_prefix, "lib")}
    files = (path for folder in folders for path in Path(folder).glob(pattern))
    return sorted(path for path in set(map(os.path.realpath, files)) if not examine(path)[1])


def mapped_files():
    """The system loader's own list, less stubs."""
    paths, link = set(), ctypes.cast(ctypes.CDLL(None)._handle, ctypes.POINTER(LinkMap))
    while link:
        paths.add(os.fsdecode(link.contents.path))
        link = link.contents.next
    return {os.path.realpath(p) for p in paths if os.path.isfile(p) and not p.startswith(STUB_FOLDERS)}


def compare(path):
    """Nothing is imported between the report and the load: a module's zlib, say, would then stand for the system's."""
    report = inspect_library(path)
    named = {os.path.realpath(d.path) for d in report.dependencies if d.path} | {path}
    before = mapped_files()
    try:
        library = DSOLibrary(path)
    except LoadError as error:
        if _loads_with_ctypes(path):
            return "wrong", f"ctypes loads it, but: {error}"
        is_foreseen = not report.loadable or {p.kind for p in error.problems} & NOT_ABOUT_FILES
        return ("refused", "") if is_foreseen else ("wrong", f"called loadable, but: {error}")
    after = mapped_files()
    if not report.loadable:
        return "wrong", f"{library} loads, but: {report.problems}"
    if named - after:
        return "wrong", f"named, but not mapped: {named - after}; mapped: {after - before}"
    if extra := after - before - named:
        return "unnamed", f"mapped as well, perhaps by a constructor: {extra}"
    return "agrees", ""


def _loads_with_ctypes(path):
    """In a process of its own, since a library that was refused may well end it."""
    code = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1]); os._exit(0)"
    return subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=False).returncode == 0


def compare_in_child(path):
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(60)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            try:
                outcome = compare(path)
            except Exception as error:
                outcome = "wrong", repr(error)
            os.write(writer, json.dumps(outcome).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as file:
        answer = file.read()
    status = os.waitpid(pid, 0)[1]
    return json.loads(answer) if answer else ("died", f"its process ended with status {status}")


def survey(paths):
    """Print each difference, and count the outcomes."""
    warnings.simplefilter("ignore")
    inspect_library("c")  # so that no child has to import anything
    outcomes = Counter()
    for path in paths:
        outcome, details = compare_in_child(path)
        outcomes[outcome] += 1
        if details:
            print(f"{outcome}: {path}: {details}", flush=True)
    return outcomes


if __name__ == "__main__":
    counts = survey(libraries(sys.argv[1:], "**/*.so*"))
    print(dict(counts))
    sys.exit(bool(counts["wrong"]))
