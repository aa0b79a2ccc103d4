"""What a library may require of the process: a sanitizer's runtime, a newer loader, a newer processor."""

import functools
import os

from pyrtmod.binary.symbols import Tables
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

# UBSan is not among them: its runtime loads at any time.
_FLAGS = {"asan": "address", "hwasan": "hwaddress", "tsan": "thread", "lsan": "leak"}
# What each level of the x86-64 psABI adds, as /proc/cpuinfo spells it.
_LEVELS = {
    2: "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    3: "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    4: "avx512f avx512bw avx512cd avx512dq avx512vl",
}


def requirement_problem(tables: Tables) -> Problem | None:
    if tables.may_be_sanitized and (problem := _sanitizer_problem(tables)):
        return problem
    if tables.has_packed_relocations and system.ignores_packed_relocations():
        return Problem(
            "packed-relocations",
            "it has packed relocations (DT_RELR), on which this version of musl would crash",
            "use musl 1.2.4 or newer, or a build linked without -z pack-relative-relocs",
        )
    own = x86_level() if tables.x86_level > 1 else None
    if own is None or tables.x86_level <= own:
        return None
    needed, name = f"x86-64-v{tables.x86_level}", f"x86-64-v{own}" if own > 1 else "x86-64"
    return Problem(
        "newer-processor",
        f"it was built for a newer processor: it needs {needed}, and this one is {name}",
        f"get a build for this processor, or rebuild it with -march={name}",
    )


def _sanitizer_problem(tables: Tables) -> Problem | None:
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


@functools.cache
def x86_level() -> int | None:
    """The N of this processor's x86-64-vN, if the system tells."""
    try:
        with open("/proc/cpuinfo") as file:
            flags = set(next(line for line in file if line.startswith("flags")).split())
    except (OSError, StopIteration):
        return None
    lacking = (level for level, added in _LEVELS.items() if not flags.issuperset(added.split()))
    return min(lacking, default=max(_LEVELS) + 1) - 1
