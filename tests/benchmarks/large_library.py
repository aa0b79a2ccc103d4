"""Loading a library with 75,000 exports: torch's."""

import importlib.util
import statistics
from pathlib import Path

from harness import process, row

_TIMED = """
import ctypes, time
start = time.process_time()
{}
print(time.process_time() - start)
"""


def loading(folder):
    """Each load has a process of its own, since this library is never unmapped."""
    path = str(Path(importlib.util.find_spec("torch").origin).parent / "lib" / "libtorch_cpu.so")
    contenders = {
        "pyrtmod": process(_TIMED.format(f"import pyrtmod; pyrtmod.load_module({path!r})")),
        "`CDLL`": process(_TIMED.format(f"ctypes.CDLL({path!r})")),
    }
    rounds = [{name: float(load()) for name, load in contenders.items()} for _ in range(7)]
    results = {name: statistics.median(each[name] for each in rounds) for name in contenders}
    row("import and `load_module` of libtorch_cpu, CPU time", results)
