"""Libraries built with -fsanitize=, whose runtime must be in the process from its start."""

from __future__ import annotations

import os

from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.binary import Tables

# UBSan is not among them: its runtime loads at any time.
_FLAGS = {"asan": "address", "hwasan": "hwaddress", "tsan": "thread", "lsan": "leak"}


def runtime_problem(tables: Tables) -> Problem | None:
    """gcc links the runtime. Clang leaves it to the program, so only an import shows the need."""
    imports = {symbol.name for symbol in tables.imports() if not symbol.weak}
    libraries = (*tables.needed, tables.soname or "")
    for short, flag in _FLAGS.items():
        prefixes = f"lib{short}.so", f"libclang_rt.{short}"
        runtime = next((name for name in libraries if name.startswith(prefixes)), None)
        entry = f"__{short}_init"
        if not runtime and entry not in imports:
            continue
        if system.symbol(system.global_scope, entry) or (runtime and _may_come_late(runtime)):
            continue
        preload = runtime or f"$(clang -print-file-name=libclang_rt.{short}-$(uname -m).so)"
        options = " ASAN_OPTIONS=detect_leaks=0" if short == "asan" else ""
        relation = "belongs to" if runtime and runtime == tables.soname else "was built with"
        return Problem(
            "sanitizer",
            f"it {relation} -fsanitize={flag}, whose runtime must be loaded before all else",
            f"start Python as: LD_PRELOAD={preload}{options} python ...",
            "or rebuild it without that flag",
        )
    return None


def _may_come_late(runtime: str) -> bool:
    options = os.environ.get("ASAN_OPTIONS", "")
    is_waived = any(f"verify_asan_link_order={no}" in options for no in ("0", "false", "no"))
    return system.is_mapped(runtime) or (is_waived and "asan" in runtime)
