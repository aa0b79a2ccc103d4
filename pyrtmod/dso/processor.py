"""Whether this processor has the instructions that a library's notes ask for."""

from __future__ import annotations

import functools

from pyrtmod.errors import Problem

# What each level of the x86-64 psABI adds, as /proc/cpuinfo spells it.
_LEVELS = {
    2: "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    3: "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    4: "avx512f avx512bw avx512cd avx512dq avx512vl",
}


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


def level_problem(needed: int) -> Problem | None:
    own = x86_level()
    if own is None or needed <= own:
        return None
    name = f"x86-64-v{own}" if own > 1 else "x86-64"
    return Problem(
        "newer-processor",
        f"it was built for a newer processor: it needs x86-64-v{needed}, and this one is {name}",
        f"get a build for this processor, or rebuild it with -march={name}",
    )
