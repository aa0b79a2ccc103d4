"""Which folders under `glibc-hwcaps` hold builds that this processor can run."""

import ctypes

from pyrtmod.dso.systems.posix import bind

_BASIC, _EXTENDED, _AMD = 0, 1, 2  # <sys/platform/x86.h>'s CPUID leaves 1, 7 and 0x80000001
_EBX, _ECX = 1, 2
_ACTIVE = 4  # a leaf has four registers of features that are present, then four of those in use
# The feature bits that each level of the x86-64 psABI adds to the one before.
_LEVELS: dict[str, dict[tuple[int, int], tuple[int, ...]]] = {
    "x86-64-v2": {(_BASIC, _ECX): (0, 9, 13, 19, 20, 23), (_AMD, _ECX): (0,)},
    "x86-64-v3": {(_BASIC, _ECX): (12, 22, 27, 28, 29), (_EXTENDED, _EBX): (3, 5, 8), (_AMD, _ECX): (5,)},
    "x86-64-v4": {(_EXTENDED, _EBX): (16, 17, 28, 30, 31)},
}


def searched_levels() -> list[str]:
    """The best first. glibc is asked, not the processor, since GLIBC_TUNABLES can hide features."""
    read_leaf = bind("__x86_get_cpuid_feature_leaf", ctypes.POINTER(ctypes.c_uint), ctypes.c_uint)
    levels: list[str] = []
    for level, features in _LEVELS.items() if read_leaf else ():
        for (leaf, register), bits in features.items():
            active = read_leaf(leaf)[_ACTIVE + register]
            if not all(active >> bit & 1 for bit in bits):
                return levels
        levels.insert(0, level)
    return levels
